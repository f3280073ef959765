"""Adding up the rows of a sparse matrix by group."""

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.psr.counting import compress_rows, sum_groups_densely
from psrf_hmm.kernels.psr.moments import pool_rows


def sum_rows(matrix: csr_array, groups: Indices, n_groups: int, weights: Floats) -> csr_array:
    """Return the weighted sum of the rows in each group, of shape (n_groups, n_columns)."""
    m = matrix.shape[1]
    if not n_groups:
        return csr_array((0, m))
    if n_groups * m <= matrix.nnz:  # A dense array is quicker to add into, and is no larger than the matrix.
        sums = np.zeros(n_groups * m)
        pointers, columns = np.empty(n_groups + 1, np.int64), np.empty(len(sums), np.int64)
        sum_groups_densely(*arrays_of(matrix), weights, groups, sums.reshape(n_groups, m))
        compress_rows(m, pointers, columns, sums)
        return csr_array((sums, columns, pointers), shape=(n_groups, m))
    bounds, columns, sums = (
        np.zeros(n_groups + 2, np.int64),
        np.empty(matrix.nnz, np.int64),
        np.empty(matrix.nnz),
    )
    pool_rows(*arrays_of(matrix), groups, weights, np.full(m, -1), bounds, columns, sums)
    return csr_array((sums, columns, bounds[:-1]), shape=(n_groups, m))


def arrays_of(matrix: csr_array) -> tuple[Indices, Indices, Floats]:
    """Return the pointers, columns and values, always of one kind: each kind would be compiled for."""
    pointers, columns = (np.require(part, np.int64, ["C", "W"]) for part in (matrix.indptr, matrix.indices))
    return pointers, columns, np.require(matrix.data, np.float64, ["C", "W"])
