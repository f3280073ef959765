"""Adding up the rows of a matrix, sparse or dense: by group, and as outer products."""

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.hankel.statistics import Rows
from psrf_hmm.kernels.psr import moments as kernels
from psrf_hmm.kernels.simd.rows import zero_rows

_MOST_DENSE_MOMENTS = 2**22
_CELLS_AT_ONCE = 2**15


def sum_rows(matrix: Rows, groups: Indices, n_groups: int, weights: Floats) -> Rows:
    """Return the weighted sum of the rows in each group. It is dense if that is no larger than the matrix."""
    m = matrix.shape[1]
    if isinstance(matrix, np.ndarray) or n_groups * m <= matrix.nnz:
        sums = np.zeros((n_groups or 1, m))  # A row of weight 0 may be in a group that does not exist.
        if isinstance(matrix, np.ndarray):
            kernels.sum_groups(np.ascontiguousarray(matrix), np.arange(len(groups)), weights, groups, sums)
        else:
            kernels.sum_groups_densely(arrays_of(matrix), weights, groups, sums)
        return sums[:n_groups]
    bounds = np.zeros(n_groups + 2, np.int64)
    columns, sums = np.empty(matrix.nnz, np.int64), np.empty(matrix.nnz)
    kernels.pool_rows(arrays_of(matrix), groups, weights, np.full(m, -1), (bounds, columns, sums))
    return csr_array((sums, columns, bounds[:-1]), shape=(n_groups, m))


def second_moments(values: Rows, weights: Floats, has_end: Flags) -> list[csr_array]:
    """Return the weighted sum of the outer products of the rows without an end, and of those with one."""
    m = values.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):  # The solver reports an f that is too large.
        if isinstance(values, np.ndarray):
            ends = np.flatnonzero(has_end)
            return [_dense_moments(values, weights * ~has_end), _dense_moments(values[ends], weights[ends])]
        if m * m <= min(_MOST_DENSE_MOMENTS, 4 * values.nnz + 2**15):
            halves = np.zeros((2, m, m))
            kernels.sum_products(arrays_of(values), weights, has_end, halves)
            return [csr_array(half + half.T) for half in halves]
        sides = [np.flatnonzero((has_end == side) & (weights != 0)) for side in (False, True)]
        return [csr_array(values[rows].T.multiply(weights[rows]).tocsr() @ values[rows]) for rows in sides]


def _dense_moments(values: Floats, weights: Floats) -> csr_array:
    """Work on blocks that stay in the cache."""
    m = values.shape[1]
    moments, roots, step = np.zeros((m, m)), np.sqrt(weights), max(_CELLS_AT_ONCE // (m + 1), 512)
    for first in range(0, len(values), step):
        block = values[first : first + step].T * roots[first : first + step]
        moments += block @ block.T
    return csr_array(moments)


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
