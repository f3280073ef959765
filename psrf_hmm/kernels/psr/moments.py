"""Adding up the rows of sparse and dense matrices, by group and as outer products."""

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.simd.unpadded import add_to_cells, raise_cells

Sparse = tuple[Indices, Indices, Floats]  # the pointers, columns and values of a CSR matrix


@borrowing_kernel
def pool_rows(matrix: Sparse, groups: Indices, weights: Floats, places: Indices, pooled: Sparse) -> None:
    """Fill a CSR matrix with the weighted sum of the rows in each group.

    Its pointers come in as zeros, two more than there are groups, and ``places`` as a -1 for each column.
    Entries are first dealt out to their groups: fetching them instead would wait for memory at every row.
    """
    (pointers, columns, values), (bounds, sum_columns, sums) = matrix, pooled
    for row in range(len(groups)):
        if weights[row] != 0.0:
            bounds[groups[row] + 2] += pointers[row + 1] - pointers[row]
    for group in range(2, len(bounds)):
        bounds[group] += bounds[group - 1]
    for row in range(len(groups)):
        if weights[row] != 0.0:
            slot = bounds[groups[row] + 1]
            for entry in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
                sum_columns[np.uint64(slot)] = columns[entry]
                sums[np.uint64(slot)] = weights[row] * values[entry]
                slot += 1
            bounds[groups[row] + 1] = slot
    filled = begin = 0
    for group in range(len(bounds) - 2):
        first, stop = filled, bounds[group + 1]
        for entry in range(np.uint64(begin), np.uint64(stop)):
            column, value = np.uint64(sum_columns[entry]), sums[entry]
            if places[column] >= first:
                sums[np.uint64(places[column])] += value
            else:
                places[column], sum_columns[filled], sums[filled] = filled, column, value
                filled += 1
        bounds[group + 1], begin = filled, stop


@borrowing_kernel
def sum_groups_densely(matrix: Sparse, weights: Floats, groups: Indices, sums: Floats) -> None:
    """Add each weighted row of a CSR matrix to the sum of its group."""
    pointers, columns, values = matrix
    for row in range(len(groups)):
        group, weight = np.uint64(groups[row]), weights[row]
        for entry in range(pointers[row], pointers[row + 1] if weight != 0.0 else 0):
            sums[group, np.uint64(columns[np.uint64(entry)])] += weight * values[np.uint64(entry)]


@borrowing_kernel
def sum_products(matrix: Sparse, weights: Floats, sides: Flags, moments: Floats) -> None:
    """Add each row's weighted outer product to ``moments[sides[row]]``, which then lacks its transpose."""
    pointers, columns, values = matrix
    for row in range(len(weights)):
        side, stop = np.uint64(sides[row]), pointers[row + 1]
        for entry in range(pointers[row], stop if weights[row] != 0.0 else 0):
            column, value = np.uint64(columns[np.uint64(entry)]), values[np.uint64(entry)]
            scale = weights[row] * value
            moments[side, column, column] += 0.5 * scale * value
            for later in range(entry + 1, stop):
                other = np.uint64(columns[np.uint64(later)])
                moments[side, column, other] += scale * values[np.uint64(later)]


@borrowing_kernel
def sum_groups(values: Floats, rows: Indices, weights: Floats, groups: Indices, sums: Floats) -> None:
    """Add ``weights[i] * values[rows[i]]`` to ``sums[groups[i]]``."""
    for i in range(len(groups)):
        add_to_cells(sums, groups[i], values, rows[i], values.shape[1], weights[i])


@borrowing_kernel
def widen_reach(values: Floats, weights: Floats, reach: Floats) -> None:
    """Raise ``reach`` to how far each column goes below 0 and above it, in the rows that have a weight."""
    for row in range(len(values)):
        if weights[row] != 0.0:
            raise_cells(reach, 0, values, row, values.shape[1], -1.0)
            raise_cells(reach, 1, values, row, values.shape[1], 1.0)
