"""The compiled densities and M-step of Gaussians, beside SciPy and NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import psrf_hmm as ph
from psrf_hmm.models.emissions import Gaussian


@pytest.mark.parametrize("d", [1, 2, 7])
def test_densities_are_scipys_in_any_units(d):
    rng = np.random.default_rng(d)
    roots, means, rows = rng.normal(size=(3, d, d + 2)), rng.normal(size=(3, d)), rng.normal(size=(70, d))
    covariances, units = roots @ roots.mT, np.logspace(-120, 120, d)
    expected = [multivariate_normal(*pair).logpdf(rows) for pair in zip(means, covariances, strict=True)]
    channel = Gaussian(None, means * units, covariances * np.outer(units, units))
    assert_allclose(channel.log_likelihoods(rows * units) + np.log(units).sum(), expected, atol=1e-9)


@pytest.mark.parametrize("form", ["diag", "full"])
def test_an_update_gives_the_weighted_moments(form):
    rng = np.random.default_rng(0)
    rows, first = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 3)), np.ones((2, 3))
    first = first if form == "diag" else first[:, None] * np.eye(3)
    start = ph.VectorHMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], Gaussian(None, rows[:2], first))
    fit = ph.VectorBaumWelch(init=start, max_iter=1, prior=1).fit(rows)
    for state, weights in enumerate(start.posteriors(rows).T):
        expected = np.cov(rows.T, aweights=weights, bias=True)
        assert_allclose(fit.means[state], np.average(rows, axis=0, weights=weights))
        assert_allclose(fit.covariances[state], expected if form == "full" else np.diag(expected.diagonal()))


def test_the_variance_has_a_floor_along_a_direction_without_spread():
    rows = np.random.default_rng(0).normal(size=(100, 1)) * [1, 2]
    start = ph.VectorHMM([1], [[1]], Gaussian(None, [[0, 0]], [np.eye(2)]))
    assert np.linalg.eigvalsh(ph.VectorBaumWelch(init=start, prior=1).fit(rows).covariances).min() > 1e-8
