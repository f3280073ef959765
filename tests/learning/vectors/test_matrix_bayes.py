"""The matrix Bayes rule against exact conditionals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import Ridge

import psrf_hmm as ph

seeds = st.integers(0, 10**6)


def fit_table(joint, **settings):
    """Fit on every pair of one-hot values, weighted by its probability."""
    rows, columns = np.indices(joint.shape).reshape(2, -1)
    x, y = np.eye(len(joint))[rows], np.eye(joint.shape[1])[columns]
    return ph.MatrixBayes(**settings).fit(x, y, joint.ravel()).predict(np.eye(len(joint)))


@given(seeds, st.integers(2, 4))
def test_a_hidden_cause_with_m_values_needs_rank_m_minus_one(seed, m):
    rng = np.random.default_rng(seed)
    joint = rng.dirichlet(np.ones(6), m).T @ rng.dirichlet(np.ones(5), m) / m
    exact = joint / joint.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(fit_table(joint), exact, atol=1e-9)
    np.testing.assert_allclose(fit_table(joint, rank=m - 1), exact, atol=1e-9)
    too_low = fit_table(joint, rank=m - 2, ridge=0.1)
    np.testing.assert_allclose(too_low.sum(axis=1), 1)
    assert np.abs(too_low - exact).max() > 1e-4


@given(seeds)
def test_gaussian_conditionals_in_any_units(seed):
    rng = np.random.default_rng(seed)
    root, mean, units = rng.normal(size=(5, 9)), rng.normal(size=5), 10.0 ** rng.integers(-30, 30, 5)
    points = (
        mean + 3 * np.vstack([root.T, -root.T])
    ) * units  # Their covariance is exactly that of the root.
    precision = np.linalg.inv(root @ root.T)
    covariance, x = np.linalg.inv(precision[3:, 3:]), rng.normal(size=3)
    rule = ph.MatrixBayes().fit(points[:, :3], points[:, 3:])
    expected = mean[3:] - covariance @ precision[3:, :3] @ (x - mean[:3])
    np.testing.assert_allclose(rule.predict([x * units[:3]])[0] / units[3:], expected, atol=1e-8)
    np.testing.assert_allclose(rule.covariance_ / units[3:] / units[3:, None], covariance, atol=1e-8)


def test_the_ridge_is_that_of_scikit_learn_and_constant_columns_do_nothing():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    padded = np.c_[x, np.full(40, 0.1)]
    for ridge in 0, 0.5:
        found = clone(ph.MatrixBayes(ridge=ridge)).fit(padded, y).predict(padded)
        np.testing.assert_allclose(found, Ridge(40 * ridge).fit(x, y).predict(x))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, ([1, np.nan], [1, 2]), "nan in row 1"),
        ({}, ([1, 2, 3], [1, 2]), "same number"),
        ({}, ([1], [1]), "at least 2"),
        ({}, ([1, 2], [1, 2], [1, -1]), "negative"),
        ({"ridge": -1}, ([1, 2], [1, 2]), "ridge is -1"),
    ],
)
def test_bad_input_is_refused(settings, arguments, message):
    with pytest.raises(ph.InputError, match=message):
        ph.MatrixBayes(**settings).fit(*arguments)


def test_extreme_scales_give_the_line_or_an_error():
    x = np.arange(5.0)
    for weight in 1e-320, 1e308:
        assert ph.MatrixBayes().fit(x, 2 * x, np.full(5, weight)).predict([7]) == pytest.approx(14)
    with pytest.raises(ph.InputError, match="Scale it up"):
        ph.MatrixBayes().fit(1e-170 * x, 2 * x)
