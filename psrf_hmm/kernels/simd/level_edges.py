"""Packing a sparse matrix by its diagonals, so that a product with it costs in proportion to its edges.

The entries of a diagonal multiply neighbouring numbers of a row, so they still fill whole vectors. Each strip
of columns keeps only the diagonals that are not all 0 there, and holds its nth in row n.
"""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.simd.vector_writer import BREADTHS, LANES

# Packed matrices need a kernel of their own, which small ones would not repay.
_LEAST_SIZE = 32
# A diagonal costs about as much as this many rows of a dense matrix.
_COST = 2


class Diagonals(NamedTuple):
    """``edges`` has a row for each strip: its number of diagonals, and then the row less the column of each.

    The other fields give each entry's row in the matrix, its row when packed, and its column in both.
    """

    edges: Indices
    rows: Indices
    packed_rows: Indices
    columns: Indices

    def pack(self, matrix: Floats) -> None:
        entries = matrix[self.rows, self.columns]
        matrix[:] = 0.0
        matrix[self.packed_rows, self.columns] = entries

    def unpack(self, matrix: Floats) -> None:
        entries = matrix[self.packed_rows, self.columns]
        matrix[:] = 0.0
        matrix[self.rows, self.columns] = entries


def diagonals_of(matrix: Floats) -> Diagonals | None:
    """Return those of a square matrix, or None if a dense product would be as quick."""
    k = len(matrix)
    if k < _LEAST_SIZE or _COST * np.count_nonzero(is_edge := matrix != 0) > k * k:
        return None
    rows, columns = np.divmod(np.flatnonzero(is_edge), k)
    places = columns // BREADTHS[0], rows - columns + k
    is_used = np.zeros((-(-k // BREADTHS[0]), 2 * k), bool)
    is_used[places] = True
    ranks = is_used.cumsum(axis=1)
    if _COST * ranks.max() > k:
        return None
    edges = np.zeros((len(is_used), k + -k % LANES), np.int64)
    edges[:, 0], edges[places[0], ranks[places]] = ranks[:, -1], rows - columns
    return Diagonals(edges, rows, ranks[places] - 1, columns)
