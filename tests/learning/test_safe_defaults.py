"""On ordinary data, no default learner predicts much worse than a unigram."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.state import LastSymbols, Position

H = ph.datasets.random_hmm()
X = list(H.sample(100, length=20, random_state=0))
TEST = H.sample(200, length=50, random_state=1)
LEARNERS = {
    "PSR": ph.PSR,
    "PSRF": lambda: ph.PSRF(LastSymbols(2)),
    "automatic f": ph.PSRF,
    "refined": lambda: ph.PSR(refine=True),
    "BaumWelch": ph.BaumWelch,
    "NGram": ph.NGram,
    "FOnly": lambda: ph.FOnly(LastSymbols(2)),
}


def loss(learner, train, weights=None, test=TEST):
    learner.set_params(alphabet=test.alphabet).fit(train, sample_weight=weights)
    return -learner.score(test) / len(test.codes)


@pytest.mark.parametrize("seed", range(3))
def test_noise_has_one_state(seed):
    assert ph.BaumWelch().fit([np.random.default_rng(seed).integers(30, size=500).tolist()]).n_states_ == 1


@pytest.mark.parametrize("f", [LastSymbols(2), Position(10)], ids=repr)
def test_cells_that_training_never_reached_do_no_harm(f):
    assert loss(ph.PSRF(f), H.sample(20000, length=2, random_state=2)) < 1.7


@pytest.mark.parametrize("length", [2, 6, 25])
def test_an_automatic_f_is_safe_on_sequences_far_longer_than_those_of_training(length):
    # The states last so long that counts tell them apart, and counts keep growing.
    truth = ph.HMM([0.5, 0.5], [[0.99, 0.01], [0.01, 0.99]], [[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]])
    train, test = truth.sample(20000 // length, length, random_state=0), truth.sample(20, 500, random_state=1)
    assert loss(ph.PSRF(), train, test=test) < loss(ph.PSR(), train, test=test) + 0.01


def test_baum_welch_needs_no_two_symbols_in_a_row():
    learner = ph.BaumWelch(2).fit([["a", None, "b", None, "a"]] * 20)
    assert learner.predict_next([])[0] > 0.6


@pytest.mark.parametrize("kind", ["noise", "tiny", "short"])
@settings(max_examples=2, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000))
def test_no_learner_is_much_worse_than_a_unigram(kind, seed):
    truth = ph.datasets.random_hmm(random_state=seed)
    if kind == "noise":
        truth = ph.HMM([1], [[1]], np.full((1, 20), 0.05))
    count, length = {"noise": (10, 30), "tiny": (3, 10), "short": (500, 2)}[kind]
    train = list(truth.sample(count, length=length, random_state=seed))
    test = truth.sample(50, length=40, random_state=seed + 1)
    unigram = loss(ph.NGram(1), train, test=test)
    for name, make in LEARNERS.items():
        assert loss(make(), train, test=test) < 1.1 * unigram, name
