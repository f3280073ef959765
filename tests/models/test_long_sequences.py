"""Long sequences, which are cut into pieces, against hmmlearn's recursions in logarithms."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import psrf_hmm as ph
from psrf_hmm.kernels.hmm import logarithms

_hmmc = pytest.importorskip("hmmlearn._hmmc")

LONG = 21_000
RNG = np.random.default_rng(0)
MOVES, EMISSIONS = RNG.dirichlet(np.ones(4), 4), RNG.dirichlet(np.ones(3), 4)
EVEN = np.full(4, 0.25)
STICKY = (1 - 1e-6) * np.eye(4) + 1e-6 * MOVES


def rows(weights):
    return weights / np.sum(weights, axis=1, keepdims=True)


CHAINS = {
    "forgetful": ph.HMM(EVEN, MOVES, EMISSIONS),
    "sticky": ph.HMM(EVEN, STICKY, EMISSIONS),
    "sticky, with little evidence": ph.HMM(EVEN, STICKY, rows(EMISSIONS + 50)),
    "periodic": ph.HMM([0.5, 0.5, 0, 0], rows(MOVES * np.kron(1 - np.eye(2), np.ones((2, 2)))), EMISSIONS),
    "reducible": ph.HMM(EVEN, rows(MOVES * np.kron(np.eye(2), np.ones((2, 2)))), EMISSIONS),
    "left to right": ph.HMM(np.eye(4)[0], rows(np.eye(4) + 3e-4 * np.eye(4, k=1)), EMISSIONS),
    "sparse": ph.HMM(EVEN, rows(MOVES * (1 - np.eye(4))), rows(EMISSIONS * (1 - np.eye(4, 3)))),
    "faint moves": ph.HMM(EVEN, rows(MOVES * (1 - np.eye(4)) + 1e-300), EMISSIONS),
    "faint symbols": ph.HMM(EVEN, MOVES, rows(EMISSIONS * (1 - np.eye(4, 3)) + 1e-300)),
    "ending": ph.HMM(EVEN, MOVES * [[1], [0.9], [0.5], [1]], EMISSIONS, ends=[0, 0.1, 0.5, 0]),
    "faint ending": ph.HMM(EVEN, MOVES, EMISSIONS, ends=[1e-300, 0, 0, 0]),
}


def check(hmm, *sequences):
    data = ph.Sequences(np.concatenate(sequences), np.cumsum([0, *map(len, sequences)]), hmm.alphabet_)
    scores, decoding = hmm.log_prob(data), hmm.decode(data)
    smoothed, filtered = hmm.posteriors(data), hmm.posteriors(data, smoothed=False)
    chain = hmm.start.copy(), hmm.transitions.copy()
    with np.errstate(divide="ignore", under="ignore"):
        gates, ends = np.log(np.vstack([hmm.emissions.T, np.ones(hmm.n_states)])), 0.0
        if hmm.terminates_:
            ends = np.log(hmm.ends)
        for i, codes in enumerate(sequences):
            steps, logs = slice(*data.offsets[i : i + 2]), gates[codes]
            assert_allclose(filtered[steps], softmax(_hmmc.forward_log(*chain, logs)[1], 1), 1e-7, 1e-199)
            logs[-1] += ends
            score, forward = _hmmc.forward_log(*chain, logs)
            assert scores[i] == pytest.approx(score, rel=1e-12, abs=1e-12)
            expected = softmax(forward + _hmmc.backward_log(*chain, logs), 1)
            assert_allclose(smoothed[steps], expected, 1e-7, 1e-199)
            path = decoding.states[steps]
            joint = np.log([hmm.start[path[0]], *hmm.transitions[path[:-1], path[1:]]]).sum()
            found = [decoding.log_probs[i], joint + logs[np.arange(len(path)), path].sum()]
            assert_allclose(found, _hmmc.viterbi(*chain, logs)[0], 1e-11, 1e-12)


@pytest.mark.parametrize("name", CHAINS)
def test_a_long_sequence_with_gaps_among_short_ones(name):
    hmm = CHAINS[name]
    endless = ph.HMM(hmm.start, rows(hmm.transitions), hmm.emissions)
    codes = endless.sample(1, LONG, random_state=1).codes.copy()
    codes[100::17] = codes[4000:4400] = -1
    check(hmm, codes[:7], codes, codes[:90])


def test_a_cut_whose_guess_settles_on_a_state_that_was_never_reached():
    hmm = ph.HMM([0, 1], [[0.9, 0.1], [0, 1]], [[0.9, 0.1], [0.1, 0.9]])
    assert hmm.log_prob(np.zeros(LONG, int))[0] == pytest.approx(LONG * np.log(0.1), rel=1e-12)
    check(hmm, np.zeros(LONG, int), np.ones(LONG, int))


def test_a_cut_whose_backward_guess_settles_on_a_state_that_cannot_end():
    hmm = ph.HMM([0.5, 0.5], [[1, 0], [0.1, 0.8]], [[0.9, 0.1, 0], [0.1, 0.8, 0.1]], ends=[0, 0.1])
    check(hmm, np.tile([0] * 30 + [1], LONG // 30))


@pytest.mark.parametrize("place", [0, 2099, 2100, LONG - 1])
def test_one_impossible_symbol_makes_a_long_sequence_impossible(place):
    hmm, codes = ph.HMM(EVEN, MOVES, rows(EMISSIONS * [1, 1, 0])), np.zeros((2, LONG), int)
    codes[1, place] = 2
    assert np.isneginf(hmm.log_prob(codes)).tolist() == [False, True]
    with pytest.raises(ValueError, match="Sequence 1 has probability 0"):
        hmm.posteriors(codes)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 29), st.integers(1, 19), st.sampled_from([1, 30, 300]), st.integers(0, 99))
def test_ragged_batches_of_any_size(k, n, power, seed):
    rng = np.random.default_rng(seed)
    with np.errstate(under="ignore"):
        start, moves, emissions = (
            rows(rng.random(shape) ** power + 1e-300) for shape in ((1, k), (k, k), (k, 3))
        )
        hmm = ph.HMM(start[0], moves, emissions)
    check(hmm, *(rng.integers(-1, 3, length) for length in rng.integers(1, 60, n)))


def test_ties_go_to_the_first_state():
    hmm = ph.HMM(np.full(13, 1 / 13), np.full((13, 13), 1 / 13), [[0.25, 0.75]] * 6 + [[0.75, 0.25]] * 7)
    assert hmm.decode([0, 1, None, 0]).states.tolist() == [6, 0, 0, 6]


def threads_and_result(work, *args):
    before = threading.active_count()
    counts = {before}
    threading.setprofile(lambda *_: counts.add(threading.active_count()))
    try:
        result = work(*args)
    finally:
        threading.setprofile(None)
    return 1 + max(counts) - before, result


def test_a_learner_lends_its_threads_and_a_bare_model_follows_joblib():
    hmm, codes = CHAINS["forgetful"], np.random.default_rng(0).integers(3, size=400_000)
    learner = ph.BaumWelch(init=hmm, max_iter=1).fit(codes[:100])
    n_threads, expected = threads_and_result(learner.score, codes)
    assert n_threads == 1
    learner.set_params(n_jobs=2)
    assert threads_and_result(learner.score, codes) == (2, expected)
    assert threads_and_result(learner.log_prob, codes) == (2, expected)
    assert threads_and_result(learner.log_prob, codes[:1000])[0] == 1
    assert threads_and_result(learner.model_.score, codes) == (1, expected)
    alone = hmm.posteriors(codes)
    with parallel_config(n_jobs=2):
        assert threads_and_result(learner.model_.score, codes) == (2, expected)
        assert threads_and_result(learner.set_params(n_jobs=1).score, codes) == (1, expected)
        assert_array_equal(hmm.posteriors(codes), alone)


@pytest.mark.parametrize("name", ["periodic", "reducible", "left to right"])
def test_states_that_die_out_are_scored_without_logarithms(name, monkeypatch):
    hmm = CHAINS[name]
    codes = hmm.sample(1, LONG, random_state=1).codes
    expected = -hmm.surprise(codes).sum()
    monkeypatch.delattr(logarithms, "forward_backward")
    assert hmm.score(codes) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("n_misfits", [5, 35, 45, 70, 80, 400])
def test_a_move_that_would_help_is_not_made_if_the_chain_lacks_it(n_misfits):
    hmm = ph.HMM([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
    codes = np.repeat([0, 1], [1000, n_misfits])
    assert hmm.score(codes) == pytest.approx(np.log([0.5, 0.9, 0.1]) @ [1, 1000, n_misfits], rel=1e-13)
