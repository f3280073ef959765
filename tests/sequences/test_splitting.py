import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.sequences.splitting import hold_out, train_test_split

LENGTHS = st.lists(st.integers(0, 4) | st.integers(0, 300), min_size=1, max_size=8).filter(
    lambda lengths: sum(lengths) >= 4
)


def numbered(lengths, terminates):
    """Each symbol is its own index, so it can be traced."""
    return ph.as_sequences(np.arange(sum(lengths)), lengths).with_terminates(terminates)


@given(LENGTHS, st.booleans())
def test_folds_hold_each_symbol_out_once_with_its_weight(lengths, terminates):
    sequences, weights = numbered(lengths, terminates), np.arange(1.0, len(lengths) + 1)
    splits = hold_out(sequences, weights, 5, np.random.default_rng(0))
    assert sorted(code for fold in splits for code in fold.held_out.codes) == sequences.codes.tolist()
    for fold in splits:
        assert sorted([*fold.train.codes, *fold.held_out.codes]) == sequences.codes.tolist()
        for side, side_weights in (fold[:2], fold[2:]):
            assert len(side.codes)
            assert all((np.diff(row) == 1).all() for row in side)
            assert (np.repeat(side_weights, side.lengths) == np.repeat(weights, lengths)[side.codes]).all()
            assert not side.terminates or all(row in list(sequences) for row in side)


@given(LENGTHS, st.booleans(), st.floats(0.05, 0.95))
def test_train_and_test_share_nothing_and_lose_nothing(lengths, terminates, fraction):
    sequences = numbered(lengths, terminates)
    train, test = train_test_split(sequences, fraction, np.random.default_rng(0))
    assert len(train.codes) and len(test.codes)
    assert sorted([*train.codes, *test.codes]) == sequences.codes.tolist()
