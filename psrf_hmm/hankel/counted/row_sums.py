"""Adding up the rows of a matrix, sparse or dense: by group, and as outer products."""

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.hankel.statistics import Rows
from psrf_hmm.kernels.psr import moments as kernels
from psrf_hmm.kernels.simd.rows import zero_rows

_MOST_DENSE_MOMENTS = 2**22
_PROBE_ROWS = 1000
_BLOCK_ROWS, _WIDE_BLOCK_ROWS = 64, 512
_MOST_NARROW_COLUMNS = 64  # Past this, BLAS is quicker than our kernel.


def some_rows(matrix: Floats) -> Floats:
    """Return a few rows, evenly spaced."""
    return matrix[:: len(matrix) // _PROBE_ROWS + 1]


def quickest_form(matrix: Rows) -> Rows:
    """Return values of f in the form that is quickest to add up. Those of a one-hot f stay sparse."""
    return _dense_above(max(matrix.shape[1] / 4, 1.0), matrix)


def smallest_form(matrix: Rows) -> Rows:
    """Return sums of f, which are kept within a budget, in the form that takes less memory."""
    return _dense_above(matrix.shape[1] / 2, matrix)


def _dense_above(per_row: float, matrix: Rows) -> Rows:
    if isinstance(matrix, np.ndarray):
        rows = some_rows(matrix)
        return matrix if np.count_nonzero(rows) > per_row * len(rows) else compressed(matrix)
    return matrix.toarray() if matrix.nnz > per_row * matrix.shape[0] else matrix


def compressed(matrix: Rows) -> csr_array:
    """Return a matrix in the sparse format. SciPy's own conversion is several times slower."""
    if not isinstance(matrix, np.ndarray):
        return matrix
    size, pointers = np.count_nonzero(matrix) + 1, np.empty(len(matrix) + 1, np.int64)
    columns, values = np.empty(size, np.int64), np.empty(size)
    kernels.compress_rows(np.ascontiguousarray(matrix), pointers, columns, values)
    return csr_array((values[:-1], columns[:-1], pointers), shape=matrix.shape)


def sum_rows(matrix: Rows, groups: Indices, n_groups: int, weights: Floats) -> Rows:
    """Return the weighted sum of the rows in each group. It is dense if that is no larger than the matrix."""
    m = matrix.shape[1]
    if isinstance(matrix, np.ndarray) or n_groups * m <= matrix.nnz:
        sums = np.zeros((n_groups, m))
        if n_groups and isinstance(matrix, np.ndarray):
            kernels.sum_groups(np.ascontiguousarray(matrix), np.arange(len(groups)), weights, groups, sums)
        elif n_groups:
            kernels.sum_groups_densely(*arrays_of(matrix), weights, groups, sums)
        return sums
    bounds = np.zeros(n_groups + 2, np.int64)
    columns, sums = np.empty(matrix.nnz, np.int64), np.empty(matrix.nnz)
    kernels.pool_rows(*arrays_of(matrix), groups, weights, np.full(m, -1), bounds, columns, sums)
    return csr_array((sums, columns, bounds[:-1]), shape=(n_groups, m))


def sum_projected(
    matrix: csr_array, groups: Indices, n_groups: int, weights: Floats, basis: Floats
) -> Floats:
    """Return ``sum_rows(...) @ basis`` without those sums, which are slow to find if they are wide."""
    sums = np.zeros((n_groups, basis.shape[1]))
    kernels.sum_projected(*arrays_of(matrix), weights, groups, np.ascontiguousarray(basis), sums)
    return sums


def second_moments(values: Rows, weights: Floats, has_end: Flags) -> list[csr_array]:
    """Return the weighted sum of the outer products of the rows without an end, and of those with one."""
    m = values.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):  # The solver reports an f that is too large.
        if isinstance(values, np.ndarray):
            ends = np.flatnonzero(has_end)
            return [_dense_moments(values, weights * ~has_end), _dense_moments(values[ends], weights[ends])]
        if m * m <= min(_MOST_DENSE_MOMENTS, 4 * values.nnz + 2**15):
            halves = np.zeros((2, m, m))
            kernels.sum_products(*arrays_of(values), weights, has_end, halves)
            return [csr_array(half + half.T) for half in halves]
        sides = [np.flatnonzero((has_end == side) & (weights != 0)) for side in (False, True)]
        return [csr_array(values[rows].T.multiply(weights[rows]).tocsr() @ values[rows]) for rows in sides]


def _dense_moments(values: Floats, weights: Floats) -> csr_array:
    m = values.shape[1]
    moments = zero_rows(m, m)
    if m <= _MOST_NARROW_COLUMNS:
        kernels.sum_outer_products(np.ascontiguousarray(values), weights, zero_rows(_BLOCK_ROWS, m), moments)
    else:
        for first in range(0, len(values), _WIDE_BLOCK_ROWS):
            rows = slice(first, first + _WIDE_BLOCK_ROWS)
            block = values[rows] * np.sqrt(weights[rows, None])
            moments[:, :m] += block.T @ block
    return csr_array((moments[:, :m] + moments[:, :m].T) / 2)


def extremes_of(values: Rows, weights: Floats) -> Floats:
    """Return the range of each column over the rows that have a weight, widened to hold 0: shape (2, m)."""
    m = values.shape[1]
    if isinstance(values, np.ndarray):
        kernels.widen_reach(np.ascontiguousarray(values), weights, reach := zero_rows(2, m))
        return np.array([-reach[0, :m], reach[1, :m]])
    extremes, entries = np.zeros((2, m)), values.data * np.repeat(weights != 0, np.diff(values.indptr))
    np.minimum.at(extremes[0], values.indices, entries)
    np.maximum.at(extremes[1], values.indices, entries)
    return extremes


def arrays_of(matrix: csr_array) -> tuple[Indices, Indices, Floats]:
    """Return the pointers, columns and values, always of one kind: each kind would be compiled for."""
    pointers, columns = (np.require(part, np.int64, ["C", "W"]) for part in (matrix.indptr, matrix.indices))
    return pointers, columns, np.require(matrix.data, np.float64, ["C", "W"])
