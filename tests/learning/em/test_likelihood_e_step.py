from itertools import pairwise, product

import numpy as np
import pytest
from psrf_hmm.learning.em.vectors.expectation import LikelihoodEStep

import psrf_hmm as ph


@pytest.mark.parametrize("k", [1, 3, 5])
def test_it_equals_the_sum_over_all_paths_each_time_it_is_run(k):
    rng, offsets = np.random.default_rng(k), np.array([0, 4, 4, 5, 8])
    e_step = LikelihoodEStep(offsets)
    for spread in (1, 30, 3):
        start, moves = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k), k)
        logs = spread * rng.standard_normal((8, k))
        logs[2, 1:2] = -np.inf
        total, starts, counts, posteriors = 0.0, np.zeros(k), np.zeros((k, k)), np.zeros((8, k))
        for steps in (np.arange(*ends) for ends in pairwise(np.unique(offsets))):
            paths = np.array(list(product(range(k), repeat=len(steps))))
            chances = start[paths[:, 0]] * moves[paths[:, :-1], paths[:, 1:]].prod(axis=1)
            chances *= np.exp(logs[steps, paths].sum(axis=1))
            total += np.log(chances.sum())
            for path, share in zip(paths, chances / chances.sum(), strict=True):
                starts[path[0]] += share
                posteriors[steps, path] += share
                np.add.at(counts, (path[:-1], path[1:]), share)
        found = e_step(start, moves, logs - 1000)
        for ours, exact in zip(found, (total - 8000, starts, counts, posteriors), strict=True):
            np.testing.assert_allclose(ours, exact, rtol=1e-11)


def test_a_step_that_no_state_can_emit_gives_minus_infinity():
    logs = np.array([[0.0, 0.0], [-np.inf, -np.inf]])
    assert LikelihoodEStep(np.array([0, 2]))(np.full(2, 0.5), np.eye(2), logs).log_likelihood == -np.inf


def test_sequences_too_long_to_visit_at_once_give_the_posteriors_of_the_model():
    rng, lengths = np.random.default_rng(0), [30_000, 9000, 3]
    marks = {"kind": "bernoulli", "probabilities": rng.random((3, 2))}
    hmm = ph.VectorHMM(rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), 3), marks)
    X = hmm.sample(sum(lengths), random_state=0)
    e_step, posteriors = LikelihoodEStep(np.cumsum([0, *lengths])), hmm.posteriors(X, lengths)
    found = e_step(hmm.start, hmm.transitions, hmm.channels[0].log_likelihoods(X).T)
    assert found.log_likelihood == pytest.approx(hmm.score(X, lengths), rel=1e-12)
    np.testing.assert_allclose(found.posteriors, posteriors, atol=1e-10)
    fitted = ph.VectorBaumWelch(init=hmm, max_iter=1, prior=1).fit(X, lengths)  # Equal rows share a code.
    np.testing.assert_allclose(fitted.means, posteriors.T @ X / posteriors.sum(axis=0)[:, None], rtol=1e-10)
