from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psrf_hmm import FOnly
from psrf_hmm.errors import StateFunctionError
from psrf_hmm.state import Belief, Constant, LastSymbols, Position


def test_a_one_hot_f_gives_smoothed_weighted_counts():
    X, weights = ["abb", "ba", "a", "bbab"], [1, 2, 3, 4]
    fitted = FOnly(LastSymbols(1), terminates=True).fit(X, sample_weight=weights)
    marked = [f"^{text}$" for text, weight in zip(X, weights, strict=True) for _ in range(weight)]
    pairs = Counter(text[i : i + 2] for text in marked for i in range(len(text) - 1))
    counts = np.array([[pairs[last + event] for event in "ab$"] for last in "^ab"])
    shares = (counts.sum(axis=0) + 0.5) / (counts.sum() + 1.5)
    for history, row in zip(["", "ba", "b"], counts, strict=True):
        shrunk = (row + fitted.ridge_ * shares) / (row.sum() + fitted.ridge_)
        assert fitted.predict_next(history) == pytest.approx(
            (shrunk + fitted.floor_ * shares) / (1 + fitted.floor_)
        )


def test_a_whole_state_is_enough(endless_hmm):
    train, test = (endless_hmm.sample(2000, length=10, random_state=seed) for seed in (0, 1))
    belief, constant = (FOnly(f).fit(train).log_loss(test) for f in (Belief(endless_hmm), Constant()))
    assert belief - endless_hmm.log_loss(test) < 0.001 < constant - belief


def test_noise_is_smoothed_more_than_structure():
    noise = np.random.default_rng(0).integers(0, 5, (100, 10))
    cycles = np.tile(np.arange(5), (100, 2))
    noisy, regular = (FOnly(LastSymbols(3)).fit(X) for X in (noise, cycles))
    assert noisy.ridge_ > 10 * regular.ridge_
    assert noisy.log_loss(cycles) == pytest.approx(np.log(5), abs=0.03)


def test_the_units_of_f_do_not_matter(endless_hmm):
    train = endless_hmm.sample(50, length=6, random_state=0)
    plain, scaled = (FOnly(lambda h, c=c: [1, c * sum(h[-2:])]).fit(train) for c in (1, -1e8))
    np.testing.assert_allclose(plain.log_prob(train), scaled.log_prob(train))


@given(
    st.lists(st.lists(st.sampled_from([0, 1, None]), max_size=6), max_size=4),
    st.sampled_from([LastSymbols(2), Position() + Constant(), lambda h: [0.0], lambda h: [-len(h), len(h)]]),
    st.booleans(),
)
def test_every_prediction_is_a_distribution(X, f, terminates):
    fitted = FOnly(f, alphabet=[0, 1, 2], terminates=terminates).fit([[0, 1], *X])
    for history in ([], [2, 2], [0, None, 1] * 5):
        distribution = fitted.predict_next(history)
        assert distribution.min() > 0
        assert distribution.sum() == pytest.approx(1)
    assert np.isfinite(fitted.log_prob(fitted.sample(3, length=4, random_state=0))).all()


def test_a_wide_one_hot_f_stays_sparse():
    X = np.random.default_rng(0).integers(0, 20, (50, 100))
    assert len(FOnly(LastSymbols(6)).fit(X).model_.projection.columns) <= 50 * 101


def test_an_f_that_overflows_is_refused():
    with pytest.raises(StateFunctionError, match="Rescale"):
        FOnly(lambda history: [1e200]).fit("abab")
