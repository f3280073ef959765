"""The log-densities and the weighted moments of Gaussian rows.

Rows are transposed a chunk at a time, so that the innermost loops run along time, and vectorise. ``chunk``
and ``weights`` are scratch with ``CHUNK`` columns. Callers pass a block of rows, so no call takes long.
"""

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined

CHUNK = 256


@inlined
def _transpose(rows: Floats, first: int, chunk: Floats) -> np.uint64:
    """Copy the next rows into the columns of ``chunk``, and return how many there are."""
    count = np.uint64(min(CHUNK, len(rows) - first))
    for column in range(np.uint64(rows.shape[1])):
        for step in range(count):
            chunk[column, step] = rows[np.uint64(first) + step, column]
    return count


@borrowing_kernel
def diagonal_logs(
    rows: Floats, means: Floats, rates: Floats, heights: Floats, chunk: Floats, logs: Floats
) -> None:
    """Set ``logs`` (k, n) to the sum of ``heights - ((value - means) * rates) ** 2``, skipping each NaN."""
    for first in range(0, len(rows), CHUNK):
        count = _transpose(rows, first, chunk)
        for state in range(len(means)):
            own = logs[state, first:]
            for step in range(count):
                own[step] = 0.0
            for column in range(rows.shape[1]):
                mean, rate, height = means[state, column], rates[state, column], heights[state, column]
                for step in range(count):
                    value = chunk[column, step]
                    distance = (value - mean) * rate
                    own[step] += height - distance * distance if value == value else 0.0


@borrowing_kernel
def full_logs(
    rows: Floats, means: Floats, whitening: Floats, heights: Floats, chunk: Floats, logs: Floats
) -> None:
    """Set ``logs`` (k, n) to ``heights`` less the squared length of ``whitening @ (row - means)``.

    ``whitening`` (k, d, d) is lower triangular, no value is missing, and ``chunk`` has a spare row.
    """
    white = chunk[rows.shape[1]]
    for first in range(0, len(rows), CHUNK):
        count = _transpose(rows, first, chunk)
        for state in range(len(means)):
            own = logs[state, first:]
            for step in range(count):
                own[step], white[step] = heights[state], 0.0
            for direction in range(rows.shape[1]):
                for column in range(direction + 1):
                    mean, factor = means[state, column], whitening[state, direction, column]
                    for step in range(count):
                        white[step] += (chunk[column, step] - mean) * factor
                for step in range(count):
                    own[step] -= white[step] * white[step]
                    white[step] = 0.0


@borrowing_kernel
def diagonal_moments(rows: Floats, posteriors: Floats, chunk: Floats, weights: Floats, sums: Floats) -> None:
    """Add each column's weighted count, sum and sum of squares to ``sums`` (k, 3, d), skipping each NaN."""
    for first in range(0, len(rows), CHUNK):
        count = _transpose(rows, first, chunk)
        _transpose(posteriors, first, weights)
        for state in range(len(sums)):
            for column in range(rows.shape[1]):
                n = total = squares = 0.0
                for step in range(count):
                    value, weight = chunk[column, step], weights[state, step]
                    is_seen = value == value
                    value = value if is_seen else 0.0
                    n += weight if is_seen else 0.0
                    total += weight * value
                    squares += weight * value * value
                sums[state, 0, column] += n
                sums[state, 1, column] += total
                sums[state, 2, column] += squares


@borrowing_kernel
def full_moments(rows: Floats, posteriors: Floats, chunk: Floats, weights: Floats, sums: Floats) -> None:
    """Add the weighted ``outer([1, *row], [1, *row])`` to ``sums`` (k, d + 1, d + 1).

    No value is missing, and the first row of ``chunk`` holds ones.
    """
    for first in range(0, len(rows), CHUNK):
        count = _transpose(rows, first, chunk[1:])
        _transpose(posteriors, first, weights)
        for state in range(len(sums)):
            for one in range(len(chunk)):
                for other in range(one + 1):
                    total = 0.0
                    for step in range(count):
                        total += weights[state, step] * chunk[one, step] * chunk[other, step]
                    sums[state, one, other] += total
                    sums[state, other, one] = sums[state, one, other]
