import pickle

import numpy as np
import pytest

import psrf_hmm as ph
from psrf_hmm.sequences.splitting import train_test_split

BARE = ph.as_sequences([list(text) for text in ("abab", "bbbba", "aaab", "baabb", "aab", "bba")])
WEIGHTS = np.array([3.0, 0, 1, 2, 5, 4])
WEIGHTED = ph.Sequences(BARE.codes, BARE.offsets, BARE.alphabet, weights=WEIGHTS)


def test_weights_stay_with_their_sequences():
    for same in (pickle.loads(pickle.dumps(WEIGHTED)), ph.as_sequences(WEIGHTED, alphabet="ba")):
        assert same[[4, 0]].weights.tolist() == [5, 3]
    assert WEIGHTED != BARE
    for part in train_test_split(WEIGHTED, 0.4, np.random.default_rng(0)):
        assert part.weights.tolist() == [WEIGHTS[list(BARE).index(row)] for row in part]
    for part in train_test_split(WEIGHTED[:1], 0.5, np.random.default_rng(0)):
        assert part.weights.tolist() == [3]


def test_a_fit_multiplies_the_weights_by_sample_weight_and_scoring_ignores_them():
    model = ph.NGram(2).fit(WEIGHTED, sample_weight=[1, 1, 7, 1, 1, 0])
    expected = ph.NGram(2).fit(BARE, sample_weight=[3, 0, 7, 2, 5, 0])
    assert model.log_loss(WEIGHTED) == pytest.approx(expected.log_loss(BARE))


def test_partial_fit_counts_the_weights():
    def learner():
        return ph.PSR(rank=2, history_length=1, test_length=1, random_state=0)

    chunked = learner().partial_fit(WEIGHTED[:3]).partial_fit(WEIGHTED[3:])
    assert chunked.log_prob(BARE) == pytest.approx(learner().fit(BARE, sample_weight=WEIGHTS).log_prob(BARE))
    with pytest.raises(ph.InputError, match="whole sequences"):
        chunked.partial_fit(WEIGHTED, continues=True)


def test_a_classifier_counts_the_weights_once():
    ours = ph.SequenceClassifier(ph.NGram(2)).fit(WEIGHTED, list("xxxyyy"))
    theirs = ph.SequenceClassifier(ph.NGram(2)).fit(BARE, list("xxxyyy"), WEIGHTS)
    assert ours.class_prior_ == pytest.approx([4 / 15, 11 / 15])
    assert ours.predict_proba(BARE) == pytest.approx(theirs.predict_proba(BARE))


def test_compare_fits_with_the_weights():
    found = ph.compare([ph.NGram(2)], WEIGHTED, BARE).table["log_loss"].item()
    assert found == pytest.approx(ph.NGram(2).fit(BARE, sample_weight=WEIGHTS).log_loss(BARE))


def test_compare_holds_out_draws_of_a_table_of_counts():
    rows = BARE[np.repeat(np.arange(len(BARE)), WEIGHTS.astype(int))]
    by_counts, by_rows = (
        ph.compare([ph.NGram(2)], X).table["log_loss"].item() for X in (WEIGHTED[WEIGHTS > 0], rows)
    )
    assert by_counts == pytest.approx(by_rows)
