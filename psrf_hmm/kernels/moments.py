"""Sums of outer products, one per symbol."""

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import kernel


@kernel
def sum_outer_products(events: Codes, left: Floats, right: Floats, sums: Floats) -> None:
    """Add ``outer(left[r], right[r])`` to ``sums[events[r]]``. Ends, which have no operator, are skipped."""
    for row in range(len(events)):
        event = events[row]
        if event < sums.shape[0]:
            for i in range(left.shape[1]):
                scale = left[row, i]
                for j in range(right.shape[1]):
                    sums[event, i, j] += scale * right[row, j]


@kernel
def project_rows(
    pointers: Indices,
    columns: Indices,
    values: Floats,
    basis: Floats,
    rows: Indices,
    scales: Floats,
    out: Floats,
    first: int,
) -> None:
    """Add ``scales[rows, None] * sparse[rows] @ basis`` to ``out``, from its column ``first`` on."""
    for place in range(len(rows)):
        row = rows[place]
        for entry in range(pointers[row], pointers[row + 1]):
            value, column = values[entry] * scales[row], columns[entry]
            for j in range(basis.shape[1]):
                out[place, np.uint64(first + j)] += value * basis[column, j]
