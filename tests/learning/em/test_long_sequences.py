"""The E-step on sequences that it cuts into pieces, against hmmlearn's passes over each whole sequence."""

import tracemalloc

import numpy as np
import pytest
from hmmlearn import _hmmc

import psrf_hmm as ph
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Parameters
from psrf_hmm.learning.em.symbols import categorical_family
from psrf_hmm.sequences.ragged import Sequences

EYE, EVEN = np.eye(4), np.full((4, 4), 0.25)
CHAINS = {
    "mixing": 0.3 * EYE + 0.7 * EVEN,
    "slow": 0.9 * EYE + 0.1 * EVEN,
    "sticky": (1 - 1e-6) * EYE + 1e-6 * EVEN,
    "periodic": np.kron([[0, 1], [1, 0]], [[0.7, 0.3], [0.4, 0.6]]),
    "reducible": np.kron(np.eye(2), [[0.7, 0.3], [0.4, 0.6]]),
    "left to right": np.eye(4) + 1e-3 * np.eye(4, k=1),
}


def model_of(chain, rng, terminates=False, n_symbols=3):
    k = len(chain)
    table = np.vstack([np.column_stack([chain, terminates * rng.random(k) / 1000]), [*rng.random(k), 0]])
    emissions = rng.dirichlet(np.full(n_symbols, 300), k)
    return Parameters(table / table.sum(axis=1, keepdims=True), emissions)


def data_of(lengths, rng, terminates=False, n_symbols=3):
    codes = rng.integers(-1, n_symbols, sum(lengths))  # -1 is a gap.
    return Sequences(codes, np.cumsum([0, *lengths]), range(n_symbols), terminates)


def expected(model, data, weights):
    (table, emissions), k = model, model.n_states
    start, chain = table[k, :k].copy(), table[:k, :k].copy()
    total, moves, emitted = 0.0, np.zeros_like(table), np.zeros((emissions.shape[1] + 1, k))
    for codes, weight in zip(np.split(data.codes, data.offsets[1:-1]), weights, strict=True):
        gates = np.vstack([emissions.T, np.ones(k)])[codes]
        gates[-1] *= table[:k, k] if data.terminates else 1
        value, forward, scales = _hmmc.forward_scaling(start, chain, gates)
        backward = _hmmc.backward_scaling(start, chain, gates, scales)
        posteriors = weight * forward * backward / scales[:, None]
        total += weight * value
        moves[:k, :k] += weight * chain * (forward[:-1].T @ (gates * backward)[1:])
        moves[k, :k] += posteriors[0]
        moves[:k, k] += posteriors[-1] * data.terminates
        np.add.at(emitted, codes, posteriors)
    return total, moves, emitted[:-1].T


def check(e_step, model, data, weights):
    value, moves, emitted = expected(model, data, weights)
    found, counts = e_step.expect(model)
    assert [found, e_step.log_likelihood(model)] == pytest.approx([value, value], rel=1e-12)
    np.testing.assert_allclose(counts.transitions, moves, rtol=1e-9, atol=1e-200)
    np.testing.assert_allclose(counts.emissions, emitted, rtol=1e-9, atol=1e-200)


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("name", CHAINS)
def test_cutting_changes_nothing_whether_or_not_the_chain_forgets(name, terminates):
    rng = np.random.default_rng(0)
    data, weights = data_of([20_000, 3, 4608, 700, 5631], rng, terminates), rng.random(5) + 0.5
    e_step = EStep(categorical_family(data), data, weights)
    check(e_step, model_of(CHAINS[name], rng, terminates), data, weights)


def test_guesses_that_settle_on_a_state_that_is_never_reached_are_refused():
    data = Sequences(np.zeros(20_000, int), [0, 20_000], range(2), False)
    model = Parameters(np.array([[1.0, 0, 0], [0, 1, 0], [1, 0, 0]]), np.array([[1e-9, 1], [1, 1e-9]]))
    value, counts = EStep(categorical_family(data), data, np.ones(1)).expect(model)
    assert value == pytest.approx(20_000 * np.log(1e-9), rel=1e-12)
    np.testing.assert_allclose(counts.emissions, [[20_000, 0], [0, 0]], rtol=1e-10)


def test_one_e_step_on_two_threads_serves_chains_that_forget_at_different_speeds():
    rng = np.random.default_rng(1)
    data = data_of([80_000], rng)
    e_step = EStep(categorical_family(data), data, np.ones(1), 2)
    for name in ("mixing", "slow", "periodic", "mixing"):
        model = model_of(CHAINS[name], rng)
        check(e_step, model, data, np.ones(1))


@pytest.mark.parametrize("k", [32, 43, 80])
@pytest.mark.parametrize("pattern", ["band", "ring", "scattered"])
def test_a_sparse_chain_gives_the_same_counts(pattern, k):
    rng = np.random.default_rng(k)
    edges = {
        "band": np.eye(k, k=1) + np.eye(k, k=2),
        "ring": np.roll(np.eye(k), 1, axis=1),
        "scattered": rng.random((k, k)) < 0.004,
    }
    data, weights = data_of([1, 40, 40, 40, 40, 40, 25], rng, True), rng.random(7)
    model = model_of((edges[pattern] + np.eye(k)) * rng.random((k, k)), rng, True)
    check(EStep(categorical_family(data), data, weights), model, data, weights)


@pytest.mark.parametrize("rarity", [1e-8, 1e-25, 1e-90])
def test_symbols_so_rare_that_a_few_steps_without_rescaling_would_underflow(rarity):
    rng = np.random.default_rng(2)
    data, model = data_of([300] * 5, rng), model_of(CHAINS["mixing"], rng)
    model.emissions[:, 0] *= rarity
    check(EStep(categorical_family(data), data, np.ones(5)), model, data, np.ones(5))


@pytest.mark.parametrize("n_against", range(250, 281, 6))
def test_a_state_that_falls_nearly_out_of_the_range_of_floats_comes_back(n_against):
    data = Sequences(np.repeat([0, 1], [n_against, 400]), [0, n_against + 400], range(3), False)
    chain = np.array([[1.0, 0, 0], [0, 1, 0], [0.5, 0.5, 0]])
    model = Parameters(chain, np.array([[1e-3, 1e-2, 0.989], [1e-2, 1e-3, 0.989]]))
    counts = EStep(categorical_family(data), data, np.ones(1)).expect(model)[1]
    np.testing.assert_allclose(counts.emissions, [[n_against, 400, 0], [0, 0, 0]], atol=1e-9)


def test_an_impossible_symbol_far_into_a_sequence_gives_minus_infinity():
    rng = np.random.default_rng(3)
    data = Sequences(1 * (np.arange(20_000) == 12_345), [0, 20_000], range(2), False)
    model = model_of(CHAINS["mixing"], rng)._replace(emissions=np.tile([1.0, 0.0], (4, 1)))
    assert EStep(categorical_family(data), data, np.ones(1)).expect(model)[0] == -np.inf


@pytest.mark.parametrize("name", ["mixing", "periodic"])
def test_a_chain_with_one_action_is_the_chain_that_starts_a_step_later(name):
    rng = np.random.default_rng(4)
    data, model = data_of([20_000], rng), model_of(CHAINS[name], rng)
    value, counts = EStep(categorical_family(data, 1), data, np.ones(1)).expect(model)
    later = Sequences(np.append(-1, data.codes), [0, 20_001], range(3), False)
    for ours, exact in zip((value, *counts), expected(model, later, [1.0]), strict=True):
        np.testing.assert_allclose(ours, exact, rtol=1e-9)


@pytest.mark.parametrize("name", ["mixing", "periodic"])
def test_correlated_rows_get_the_means_that_the_posteriors_give(name):
    rng = np.random.default_rng(5)
    channel = {"kind": "gaussian", "means": rng.random((4, 2)), "covariances": [[[1, 0.5], [0.5, 1]]] * 4}
    hmm = ph.VectorHMM(EYE[0], CHAINS[name], channel)
    X = hmm.sample(80_000, random_state=0)
    posteriors = hmm.posteriors(X)
    fitted = ph.VectorBaumWelch(init=hmm, max_iter=1, prior=1, n_jobs=2).fit(X)
    np.testing.assert_allclose(fitted.means, posteriors.T @ X / posteriors.sum(axis=0)[:, None], atol=1e-9)


@pytest.mark.parametrize("name", ["mixing", "sticky", "periodic"])
def test_outliers_that_no_state_could_emit_in_floats(name):
    rng = np.random.default_rng(7)
    channel = {"kind": "gaussian", "means": [[0.0], [2], [0.1], [2.1]], "covariances": np.ones((4, 1))}
    hmm = ph.VectorHMM(EYE[0], CHAINS[name], channel)
    X = hmm.sample(20_000, random_state=0)
    X[rng.integers(20_000, size=200)], X[1020:1030] = rng.choice([-60, 60], (200, 1)), 60
    posteriors = hmm.posteriors(X)
    fitted = ph.VectorBaumWelch(init=hmm, max_iter=1, prior=1).fit(X)
    np.testing.assert_allclose(fitted.means, posteriors.T @ X / posteriors.sum(axis=0)[:, None], atol=1e-8)


@pytest.mark.parametrize("name", ["mixing", "periodic"])
def test_a_longer_sequence_takes_no_more_memory_for_each_state(name):
    rng, peaks = np.random.default_rng(6), []
    model = model_of(np.kron(CHAINS[name], np.full((6, 6), 1 / 6)), rng)
    for length in (20_000, 20_000, 120_000):  # The first may compile.
        data = data_of([length], rng)
        tracemalloc.start()
        EStep(categorical_family(data), data, np.ones(1)).expect(model)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 100_000 * 8 * model.n_states / 2
