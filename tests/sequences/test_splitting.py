import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.sequences.splitting import head, hold_out, subsample, take, train_test_split

LENGTHS = st.lists(st.integers(0, 4) | st.integers(0, 300), min_size=1, max_size=8).filter(
    lambda lengths: sum(lengths) >= 4
)


def numbered(lengths, terminates):
    """Each symbol is its own index, so it can be traced."""
    return ph.as_sequences(np.arange(sum(lengths)), lengths).with_terminates(terminates)


def weight_by_symbol(sequences, weights):
    return np.bincount(sequences.codes, np.repeat(weights, sequences.lengths), len(sequences.alphabet))


@given(LENGTHS, st.booleans(), st.sampled_from([0.1, 1.0, 1.7, 1e9]))
def test_folds_hold_each_draw_out_once(lengths, terminates, unit):
    sequences, weights = numbered(lengths, terminates), unit * np.arange(1.0, len(lengths) + 1)
    splits, whole = (
        hold_out(sequences, weights, 5, np.random.default_rng(0)),
        weight_by_symbol(sequences, weights),
    )
    np.testing.assert_allclose(sum(weight_by_symbol(*fold[2:]) for fold in splits), whole)
    for fold in splits:
        np.testing.assert_allclose(weight_by_symbol(*fold[:2]) + weight_by_symbol(*fold[2:]), whole)
        for side in fold.train, fold.held_out:
            assert len(side.codes)
            assert all((np.diff(row) == 1).all() for row in side)
            assert not side.terminates or all(row in list(sequences) for row in side)


def test_a_count_is_divided_among_the_folds_by_chance():
    splits = hold_out(numbered([3] * 400, True), np.full(400, 100.0), 5, np.random.default_rng(0))
    counts = np.array([fold.held_out_weights for fold in splits])
    np.testing.assert_allclose([counts.mean(), counts.var()], [100 * 0.2, 100 * 0.2 * 0.8], rtol=0.1)


def test_a_sample_keeps_the_share_of_a_heavy_row():
    weights = np.append(np.ones(10_000), 90_000)
    sample, kept = subsample(numbered([3] * 10_001, True), weights, 4000, np.random.default_rng(0))
    assert abs(kept[sample.codes[::3] == 30_000].sum() / kept.sum() - 0.9) < 0.01


def test_samples_are_measured_in_observed_symbols():
    rows = [[None] * 20] * 500 + [[None] * 5000 + ["a", None, "b"] * 100]
    data, rng = (ph.as_sequences(rows), np.ones(501)), np.random.default_rng(0)
    assert head(*data, 511).sequences[-1] == [None] * 5000 + ["a", None, "b"] * 5
    assert list(subsample(*data, 11, rng).sequences) == [[None] * 64 + ["a", None, "b"] * 5]
    assert all(fold.held_out.codes.max() >= 0 for fold in hold_out(*data, 5, rng))


@given(
    st.lists(st.lists(st.sampled_from([0, 1, 64, 65, 200]), min_size=1, max_size=4), min_size=1, max_size=4)
)
def test_a_sample_cuts_only_long_runs_of_gaps(runs):
    def rows(longest):
        texts = ("a".join("-" * min(run, longest) for run in row) for row in [*runs, [200, 0]])
        return [[None if symbol == "-" else symbol for symbol in text] for text in texts]

    sample = take(ph.as_sequences(rows(200)), np.ones(len(runs) + 1), np.arange(len(runs) + 1), 100)
    assert list(sample.sequences) == rows(64)


@given(LENGTHS, st.booleans(), st.floats(0.05, 0.95))
def test_train_and_test_share_nothing_and_lose_nothing(lengths, terminates, fraction):
    sequences = numbered(lengths, terminates)
    train, test = train_test_split(sequences, fraction, np.random.default_rng(0))
    assert len(train.codes) and len(test.codes)
    assert sorted([*train.codes, *test.codes]) == sequences.codes.tolist()
