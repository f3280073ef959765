"""An f that is seldom 0 is counted as a dense array. Its sums must be those of f taken step by step."""

from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array

import psrf_hmm as ph
from psrf_hmm import state
from psrf_hmm.hankel.counted.row_sums import second_moments
from psrf_hmm.hankel.counted.running import RunningCounts, Scheme
from psrf_hmm.hankel.counted.windows import WindowShape, feature_values

CYCLE = ph.HMM(np.eye(9)[0], np.roll(np.eye(9), 1, axis=1), np.eye(3)[[0, 0, 1, 2, 1, 0, 2, 2, 1]])
MIXING = ph.HMM(*(np.random.default_rng(0).dirichlet(np.ones(k), n) for k, n in [(9, None), (9, 9), (3, 9)]))
FUNCTIONS = [
    state.Belief(MIXING),
    state.Belief(CYCLE),
    state.Predictions(MIXING, [[0], [1, 2]]) + state.RunningMean([(1, 0), (-2, 0), (None, 0)]),
    state.Belief(MIXING) + state.LastSymbols(1),
    state.Predictions(MIXING, list(product(range(3), repeat=4))),
    state.Counts(),
    state.Counts(0.5, alphabet=[7]),
    state.Counts(0.2, alphabet=[2, 7, 0]),
]


@pytest.mark.parametrize("part_positions", [7, 1000])
@pytest.mark.parametrize("f", FUNCTIONS, ids=repr)
def test_sums_and_moments_are_those_of_f_step_by_step(f, part_positions):
    rng, weights = np.random.default_rng(1), np.array([1.0, 2.0, 0.5, 3.0])
    data = ph.Sequences(rng.integers(-1, 3, 90), [0, 70, 70, 73, 90], range(3))
    f = f.bind(data)
    scheme = Scheme(data.alphabet, WindowShape(1, 0), f)
    counts = RunningCounts(scheme, part_positions=part_positions).add(data, weights).total()

    events = data.events()
    shares = np.repeat(weights, data.lengths + 1) * (events >= 0)
    values = np.array([f(row[:t]) for row in data for t in range(len(row) + 1)])
    features = counts.features
    np.testing.assert_array_equal(features.columns, np.flatnonzero(values.any(axis=0)))
    values = values[:, features.columns]
    for symbol in range(3):
        found = (counts.tokens[:, 1] == symbol).astype(float) @ features.sums
        np.testing.assert_allclose(found, (shares * (events == symbol)) @ values, atol=1e-10)
    for moments, rows in ((features.inner_moments, events < 3), (features.end_moments, events == 3)):
        np.testing.assert_allclose(moments.toarray(), values.T * (shares * rows) @ values, atol=1e-10)
    if isinstance(f, state.Counts):
        np.testing.assert_allclose(features.extremes[1], values[shares > 0].max(axis=0))


def test_a_column_that_is_set_once_is_kept():
    data = ph.Sequences([0] * 5000 + [1], [0, 5001], range(3))
    _, columns, values = feature_values(state.Counts().bind(data), data)
    assert columns.tolist() == [0, 1]
    np.testing.assert_allclose(csr_array(values).toarray()[-1], np.log1p([5000, 1]))


@pytest.mark.parametrize("form", [csr_array, np.array])
def test_the_moments_of_f_do_not_depend_on_its_form(form):
    rng = np.random.default_rng(2)
    values = rng.normal(size=(6000, 12)) * (rng.random((6000, 12)) < 0.3)
    weights, has_end = rng.integers(3, size=6000) / 2, rng.random(6000) < 0.2
    found = second_moments(form(values), weights, has_end)
    for moments, rows in zip(found, (~has_end, has_end), strict=True):
        np.testing.assert_allclose(moments.toarray(), values.T * (weights * rows) @ values, atol=1e-9)
