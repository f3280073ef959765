"""Following how often each symbol has occurred, in all or lately."""

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.unpadded import copy_cells

_LONG_AGO = -(2**62)


@inlined
def _tally(counts: Floats, times: Indices, column: int, clock: int, origin: int, decay: float) -> float:
    """Count one more occurrence in a sequence that began at ``origin``, and return the entry of f."""
    count = counts[column] if times[column] > origin else 0.0
    count = (count * decay ** float(clock - times[column]) if decay < 1.0 else count) + 1.0
    counts[column], times[column] = count, clock
    return count if decay < 1.0 else np.log(1.0 + count)


@borrowing_kernel
def fill_tallies(
    codes: Codes,
    offsets: Indices,
    column_of: Indices,
    decay: float,
    horizon: int,
    counts: Floats,
    times: Indices,
    n_listed: int,
    listed: Indices,
    shown: Floats,
    pointers: Indices,
    columns: Indices,
    values: Floats,
) -> int:
    """Fill a CSR matrix with ``state.Counts`` at every position, and return how many symbols were read.

    Without ``columns`` and ``values``, only ``pointers`` is filled.
    The first sequence goes on from each column's last occurrence, in ``counts`` and ``times``, and from the
    ``n_listed`` nonzero entries in ``listed`` and ``shown``. Time starts at 0, and stands still in a gap.
    """
    clock, origin, spent = 0, _LONG_AGO, 0
    for sequence in range(len(offsets) - 1):
        if sequence:
            n_listed, origin = 0, clock
        stop = offsets[sequence + 1]
        for index in range(offsets[sequence], stop + 1):
            spent = poll(spent, 4 * n_listed)
            if spent < 0:
                return reraise()
            position = index + sequence
            first = pointers[position]
            pointers[position + 1] = first + n_listed
            for i in range(n_listed if len(columns) else 0):
                columns[np.uint64(first + i)], values[np.uint64(first + i)] = listed[i], shown[i]
            if index == stop or codes[index] < 0:
                continue
            clock, column, kept = clock + 1, column_of[codes[index]], 0
            if decay < 1.0:
                for i in range(n_listed):
                    listed[np.uint64(kept)], shown[np.uint64(kept)] = listed[i], shown[i] * decay
                    kept += clock - times[np.uint64(listed[i])] <= horizon
                n_listed = kept
            if column < 0:
                continue
            place = 0
            for i in range(n_listed):
                place += listed[i] < column
            if place == n_listed or listed[place] != column:
                for i in range(n_listed, place, -1):
                    listed[i], shown[i] = listed[i - 1], shown[i - 1]
                listed[place] = column
                n_listed += 1
            shown[place] = _tally(counts, times, column, clock, origin, decay)
    return clock


@borrowing_kernel
def fill_tallies_densely(
    codes: Codes,
    offsets: Indices,
    column_of: Indices,
    decay: float,
    horizon: int,
    counts: Floats,
    times: Indices,
    values: Floats,
) -> None:
    """Do the same for a dense array, which is given as its first row and then zeros."""
    clock, origin, spent, width = 0, _LONG_AGO, 0, len(counts)
    for sequence in range(len(offsets) - 1):
        if sequence:
            origin = clock
        for index in range(offsets[sequence], offsets[sequence + 1]):
            spent = poll(spent, 4 * width)
            if spent < 0:
                return reraise()
            row, code = index + sequence + 1, codes[index]
            copy_cells(values, row, values, row - 1, width, decay if code >= 0 else 1.0)
            if code < 0:
                continue
            clock, column = clock + 1, column_of[code]
            for j in range(width if decay < 1.0 else 0):
                values[row, j] *= clock - times[j] <= horizon
            if column >= 0:
                values[row, column] = _tally(counts, times, column, clock, origin, decay)
