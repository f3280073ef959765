import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array, random_array

import psrf_hmm as ph
from psrf_hmm.hankel.counted import basis
from psrf_hmm.hankel.counted.basis import Basis, hankel_statistics
from psrf_hmm.hankel.counted.row_sums import sum_rows
from psrf_hmm.hankel.counted.windows import WindowShape, count_windows, feature_values
from psrf_hmm.learning.spectral.methods.whitened_solver import WhitenedSolver
from psrf_hmm.learning.spectral.options import Settings


@given(st.integers(0, 999), st.integers(0, 30), st.integers(1, 6))
def test_rows_are_summed_by_group(seed, n_rows, n_groups):
    rng = np.random.default_rng(seed)
    matrix = random_array((n_rows, 5), density=0.4, format="csr", random_state=rng)
    groups, weights = rng.integers(n_groups, size=n_rows), rng.integers(3, size=n_rows).astype(float)
    expected = (np.arange(n_groups)[:, None] == groups) * weights @ matrix.toarray()
    sums = sum_rows(matrix, groups, n_groups, weights)
    np.testing.assert_allclose(csr_array(sums).toarray(), expected)
    assert csr_array(sums).nnz == np.count_nonzero(expected)
    np.testing.assert_allclose(sum_rows(matrix.toarray(), groups, n_groups, weights), expected)


@pytest.mark.parametrize("form", [None, csr_array, csr_array.toarray], ids=["no f", "sparse f", "dense f"])
@pytest.mark.parametrize("with_ends", [False, True])
@pytest.mark.parametrize("shape", [WindowShape(1, 1), WindowShape(3, 2), WindowShape(2, 2, True)])
def test_pooled_windows_give_the_model_of_the_windows(shape, with_ends, form, monkeypatch):
    rng = np.random.default_rng(0)
    codes = ph.datasets.random_hmm(6, 5).sample(1, length=6000, random_state=0).codes
    offsets = np.sort([0, *rng.integers(6000, size=500), 6000])
    # After a gap the window does not determine f, whose spread the two forms then share out differently.
    data = ph.Sequences(codes if form else np.where(rng.random(6000) < 0.02, -1, codes), offsets, range(5))
    weights = rng.integers(1, 4, len(data)).astype(float)
    last = feature_values(ph.state.LastSymbols(1).bind(data), data)
    counted = count_windows(data, weights, shape, form and last._replace(values=form(last.values)))
    settings = Settings(shape, with_ends, n_relevant=2, rank=6, ridge=0.01)
    unpooled = hankel_statistics(counted, Basis(3.0), with_ends)
    monkeypatch.setattr(basis, "FEWEST_TO_POOL", 0)
    monkeypatch.setattr(basis, "_WINDOWS_PER_STRING", 1)
    pooled = hankel_statistics(counted, Basis(3.0), with_ends)
    assert unpooled.pools is None is not pooled.pools
    solvers = [WhitenedSolver(statistics, 2, with_ends) for statistics in (unpooled, pooled)]
    identities = [np.eye(size) for size in pooled.hankel.shape]
    for ours, theirs in zip(*(each.operator_sums(*identities) for each in (pooled, unpooled)), strict=True):
        np.testing.assert_allclose(ours, theirs)
    models = [solver.model(settings) for solver in solvers]
    assert models[0].n_relevant_ == (2 if form else 0)
    if form:
        plain, from_pools = (solver.relevance(2, 6)[1] for solver in solvers)
        np.testing.assert_allclose(abs(from_pools.weights), abs(plain.weights), atol=1e-8)
    for history in data[:20]:
        np.testing.assert_allclose(*(model.raw_weights(history) for model in models), atol=1e-9)


def test_windows_that_share_little_are_not_pooled():
    data = ph.as_sequences(np.random.default_rng(0).integers(30, size=60_000))
    counted = (
        count_windows(data, np.ones(1), WindowShape(1, 1)),
        count_windows(data, np.ones(1), WindowShape(3, 1)),
    )
    assert [hankel_statistics(counts, Basis(), False).pools is None for counts in counted] == [False, True]
