"""Adding up the rows of a sparse matrix by group."""

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.moments import pool_rows


def sum_rows(matrix: csr_array, groups: Indices, n_groups: int, weights: Floats) -> csr_array:
    """Return the weighted sum of the rows in each group, of shape (n_groups, n_columns)."""
    bounds, columns, sums = (
        np.zeros(n_groups + 2, np.int64),
        np.empty(matrix.nnz, np.int64),
        np.empty(matrix.nnz),
    )
    pool_rows(*arrays_of(matrix), groups, weights, np.full(matrix.shape[1], -1), bounds, columns, sums)
    return csr_array((sums, columns, bounds[:-1]), shape=(n_groups, matrix.shape[1]))


def arrays_of(matrix: csr_array) -> tuple[Indices, Indices, Floats]:
    """Return the pointers, columns and values, always of one kind: each kind would be compiled for."""
    pointers, columns = (np.require(part, np.int64, ["C", "W"]) for part in (matrix.indptr, matrix.indices))
    return pointers, columns, np.require(matrix.data, np.float64, ["C", "W"])
