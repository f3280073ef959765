"""``history_features`` and ``test_features``."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph

TRUTH = ph.HMM(
    [0.6, 0.3, 0.1],
    [[0.7, 0.3, 0.0], [0.0, 0.6, 0.4], [0.3, 0.0, 0.7]],
    [[0.7, 0.2, 0.1], [0.1, 0.7, 0.2], [0.2, 0.1, 0.7]],
    alphabet="abc",
)
TRAIN, TEST = TRUTH.sample(1500, 20, random_state=0), TRUTH.sample(200, 20, random_state=1)
STRINGS = [string for length in (1, 2) for string in product("abc", repeat=length)]
WINDOWS = {"history_length": 2, "test_length": 2}


def begins_with(test):
    return [test[: len(string)] == string for string in STRINGS]


def ends_with(history):
    return [history[-len(string) :] == string for string in STRINGS]


def ends_with_or_starts(history):
    return ends_with(history) + [history == start for start in [(), ("a",), ("b",), ("c",)]]


@pytest.mark.parametrize("f", [None, ph.state.RunLength()])
@pytest.mark.parametrize("rank", [3, "auto"])
def test_indicators_reproduce_the_built_in_basis(f, rank):
    def fit(**features):
        learner = ph.PSR() if f is None else ph.PSRF(f)
        return learner.set_params(rank=rank, **WINDOWS, **features).fit(TRAIN)

    featured = fit(history_features=ends_with_or_starts, test_features=begins_with)
    np.testing.assert_allclose(featured.log_prob(TEST), fit().log_prob(TEST), rtol=1e-8)


def test_indicators_reproduce_a_given_basis_in_standard_spectral_learning():
    given = ph.PSR(3, method="svd", tests=STRINGS, histories=STRINGS).fit(TRAIN)
    featured = ph.PSR(3, method="svd", test_features=begins_with, history_features=ends_with, **WINDOWS)
    np.testing.assert_allclose(featured.fit(TRAIN).log_prob(TEST), given.log_prob(TEST), rtol=1e-8)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(1, 100))
def test_the_units_of_features_do_not_matter(exponent, offset):
    def rescaled(test):
        return (np.array(begins_with(test)) + offset) * 10**exponent

    plain, scaled = (ph.PSR(3, test_features=one, **WINDOWS).fit(TRAIN) for one in (begins_with, rescaled))
    np.testing.assert_allclose(scaled.log_prob(TEST), plain.log_prob(TEST), rtol=1e-7)


def test_hashed_features_come_close_to_the_truth_on_a_large_alphabet(tmp_path):
    emissions = np.kron(np.eye(3) * 0.94 + 0.02, np.full(100, 0.01))
    truth = ph.HMM([1, 0, 0], [[0.1, 0.9, 0], [0, 0.1, 0.9], [0.9, 0, 0.1]], emissions)
    train, test = truth.sample(500, 100, random_state=0), truth.sample(50, 100, random_state=1)
    hashed = ph.HashedFeatures(128)
    psr = ph.PSR(history_features=hashed, test_features=hashed).fit(train)
    assert psr.log_loss(test) - truth.log_loss(test) < 0.25 * (np.log(300) - truth.log_loss(test))
    psr.save(tmp_path / "model")
    np.testing.assert_array_equal(ph.load(tmp_path / "model").log_prob(test), psr.log_prob(test))


def test_features_get_labels_in_order_and_stop_at_gaps_and_edges():
    histories, tests = set(), set()
    ph.PSR(
        history_features=lambda history: histories.add(history) or len(history),
        test_features=lambda test: tests.add(test) or len(test),
        terminates=True,
        **WINDOWS,
    ).fit([["x", None, "a", "b", "c"]] * 10)
    assert histories == {(), ("a",), ("a", "b"), ("b", "c")}
    assert tests == {("a", "b"), ("b", "c"), ("c",), ()}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"history_features": lambda history: [history[-1] == "a"]}, r"IndexError.* for \(\)"),
        ({"history_features": lambda history: [1] * (len(history) + 1)}, "same length"),
        ({"test_features": lambda test: [np.nan]}, "finite"),
        ({"test_features": lambda test: test}, "numbers"),
        ({"test_features": begins_with, "tests": STRINGS}, "only one"),
        ({"test_features": 64}, "HashedFeatures"),
        ({"test_features": ph.HashedFeatures}, "HashedFeatures"),
    ],
)
def test_bad_features_are_named(options, cause):
    with pytest.raises((ph.InputError, ph.InputTypeError), match=cause):
        ph.PSR(**options).fit(TEST)


def test_an_oracle_takes_no_features():
    with pytest.raises(ph.InputError, match="not on features"):
        ph.PSR(test_features=begins_with).fit_oracle(ph.HankelOracle(TRUTH))
