"""EM on chains with zeros, where a path whose weight underflows could be lost for good."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import norm

import psrf_hmm as ph

PATTERNS = {
    "left to right": np.triu(np.ones((4, 4))),
    "periodic": np.kron([[0, 1], [1, 0]], np.ones((2, 2))),
    "reducible": np.kron(np.eye(2), np.ones((2, 2))),
}


def reference(start, transitions, logs):
    """Return the posteriors and the expected transitions, by forward-backward in logarithms."""
    with np.errstate(divide="ignore"):
        start, transitions = np.log(start), np.log(transitions)
    forward, backward = [start + logs[0]], [np.zeros(len(start))]
    for ahead, behind in zip(logs[1:], logs[:0:-1], strict=True):
        forward.append(np.logaddexp.reduce(forward[-1][:, None] + transitions) + ahead)
        backward.append(np.logaddexp.reduce(transitions + behind + backward[-1], axis=1))
    forward, backward = np.array(forward) - logsumexp(forward[-1]), np.array(backward[::-1])
    moves = np.exp(forward[:-1, :, None] + transitions + (logs + backward)[1:, None])
    return np.exp(forward + backward), moves.sum(axis=0)


def test_an_early_outlier_does_not_move_a_change_point():
    X = np.random.default_rng(0).normal(np.repeat([0.0, 5], [1000, 500]))[:, None]
    X[100:102] = 100
    channel = {"kind": "gaussian", "means": [[0], [5]], "covariances": [1, 1]}
    learner = ph.VectorBaumWelch(init=ph.VectorHMM([1, 0], [[0.999, 0.001], [0, 1]], channel)).fit(X)
    np.testing.assert_allclose(learner.means[:, 0], [0.15, 5.05], atol=0.01)
    assert np.argmax(learner.decode(X).states) == 1000
    assert learner.score(X) == pytest.approx(-3662, abs=1)


def test_a_run_of_unlikely_symbols_does_not_lose_the_first_state():
    emissions, data = np.array([[0.999, 0.001], [0.001, 0.999]]), [0] * 5 + [1] * 150 + [0] * 300
    start = ph.HMM([1, 0], [[0.9, 0.1], [0, 1]], emissions)
    moves = reference(start.start, start.transitions, np.log(emissions.T[data]))[1]
    learner = ph.BaumWelch(init=start, max_iter=1, prior=1).fit(data)
    np.testing.assert_allclose(learner.transitions[0], moves[0] / moves[0].sum(), atol=1e-12)


@settings(max_examples=25)
@given(st.sampled_from(list(PATTERNS)), st.integers(0, 2**16), st.sampled_from([30, 100, 1000]))
def test_an_update_equals_the_reference_and_the_likelihood_never_falls(pattern, seed, size):
    rng = np.random.default_rng(seed)
    chain = PATTERNS[pattern] * rng.uniform(0.1, 1, (4, 4)) * (1 + 20 * np.eye(4))
    means = rng.normal(0, 3, 4)
    channel = {"kind": "gaussian", "means": means[:, None], "covariances": np.ones(4)}
    models = [ph.VectorHMM([0.5, 0, 0.5, 0], chain / chain.sum(axis=1, keepdims=True), channel)]
    X = models[0].sample(120, random_state=rng)
    X[rng.integers(120, size=4), 0] = size * rng.choice([-1, 1], 4)
    for _ in range(3):
        models.append(ph.VectorBaumWelch(init=models[-1], max_iter=1, prior=1).fit(X).model_)
    posteriors, moves = reference(models[0].start, models[0].transitions, norm.logpdf(X, means))
    found = (
        models[1].transitions * moves.sum(axis=1, keepdims=True),
        models[1].means[:, 0] * posteriors.sum(0),
    )
    np.testing.assert_allclose(found[0], moves, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(found[1], X[:, 0] @ posteriors, rtol=1e-6, atol=1e-6)
    for before, after in pairwise(model.score(X) for model in models):
        assert after >= before - 1e-6
