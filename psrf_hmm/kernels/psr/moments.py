"""The sums from which spectral learning finds its operators."""

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.psr.counting import AFTER_END, N_MARKS
from psrf_hmm.kernels.simd.rows import add_multiple


@borrowing_kernel
def sum_outer_products(events: Codes, left: Floats, right: Floats, sums: Floats) -> None:
    """Add ``outer(left[r], right[r])`` to ``sums[events[r]]``. Ends, which have no operator, are skipped."""
    for row in range(len(events)):
        event = events[row]
        if event < sums.shape[0]:
            for i in range(left.shape[1]):
                scale = left[row, i]
                for j in range(right.shape[1]):
                    sums[event, i, j] += scale * right[row, j]


@borrowing_kernel
def number_strings(
    windows: Codes,
    counts: Floats,
    first: int,
    stop: int,
    base: int,
    with_ends: bool,
    slots: Codes,
    numbers: Indices,
    firsts: Indices,
    weights: Floats,
) -> int:
    """Number the strings ``windows[:, first:stop]`` as they appear, and add up the counts of each.

    ``slots`` is zeros, one for each possible string. Returns how many there are, or -1 if ``firsts`` is too
    short. Without ``with_ends``, the windows that reach an end are left out, and get that count as a number.
    """
    size = 0
    for window in range(len(windows)):
        numbers[window] = -1
        if not with_ends and windows[window, -1] == AFTER_END:
            continue
        key = 0
        for place in range(first, stop):
            key = key * base + windows[window, np.uint64(place)] + N_MARKS
        if not slots[np.uint64(key)]:
            if size == len(firsts):
                return -1
            firsts[size] = window
            size += 1
            slots[key] = size
        number = slots[np.uint64(key)] - 1
        numbers[window] = number
        weights[np.uint64(number)] += counts[window]
    for window in range(0 if with_ends else len(windows)):
        numbers[window] = size if numbers[window] < 0 else numbers[window]
    return size


@borrowing_kernel
def add_projected_rows(
    pointers: Indices, columns: Indices, values: Floats, basis: Floats, groups: Indices, sums: Floats
) -> None:
    """Add row r of ``sparse @ basis`` to ``sums[groups[r]]``. The dense rows are whole vectors."""
    for row in range(len(groups)):
        for entry in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
            add_multiple(sums, groups[row], basis, columns[entry], values[entry])


@borrowing_kernel
def pool_rows(
    pointers: Indices,
    columns: Indices,
    values: Floats,
    groups: Indices,
    weights: Floats,
    places: Indices,
    bounds: Indices,
    sum_columns: Indices,
    sums: Floats,
) -> None:
    """Fill a CSR matrix with the weighted sum of the rows in each group.

    ``bounds`` comes in as zeros, two more than there are groups, and ``places`` as a -1 for each column.
    Entries are first dealt out to their groups: fetching them instead would wait for memory at every row.
    """
    for row in range(len(groups)):
        if weights[row] != 0.0:
            bounds[groups[row] + 2] += pointers[row + 1] - pointers[row]
    for group in range(2, len(bounds)):
        bounds[group] += bounds[group - 1]
    for row in range(len(groups)):
        if weights[row] != 0.0:
            slot = bounds[groups[row] + 1]
            for entry in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
                sum_columns[np.uint64(slot)], sums[np.uint64(slot)] = (
                    columns[entry],
                    weights[row] * values[entry],
                )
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
