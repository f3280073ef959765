"""The log-densities and the weighted moments of rows (n, d), with time along the vector lanes.

Rows are transposed into ``chunk`` a few at a time. It is scratch with a row for each column, and is ``WIDTH``
wide for densities and ``CHUNK`` wide for moments. Callers pass a block of rows, so no call takes long.
"""

import math

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.simd.lanes import WIDTH, read_across, read_down, spread, where_above, write_across

CHUNK = 256
_LOG_TWO_PI = math.log(2 * math.pi)
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(1024)])


@inlined
def _transpose(rows: Floats, first: int, chunk: Floats) -> np.uint64:
    """Copy the next rows into the columns of ``chunk``, and return how many there are."""
    count = min(chunk.shape[1], len(rows) - first)
    for step in range(0, count, WIDTH):
        for column in range(rows.shape[1]):
            write_across(chunk, column, step, read_down(rows, first + step, column))
    return np.uint64(count)


@borrowing_kernel
def factor(covariances: Floats, factors: Floats) -> bool:
    """Write the Cholesky factors of ``covariances`` (k, d, m), and say whether all are positive definite.

    m is 1 for independent columns, and otherwise d. A row of ``factors`` (k, d, m + 1) has the entries left
    of the diagonal. It ends with 1 over the diagonal, and log(2π) plus the logarithm of its square.
    """
    m, is_definite = factors.shape[2] - 1, True
    for state in range(len(factors)):
        for column in range(factors.shape[1]):
            row, n_earlier = factors[state, column], column if m > 1 else 0
            variance = rest = covariances[state, column, n_earlier]
            for earlier in range(n_earlier):
                entry = covariances[state, column, earlier]
                for other in range(earlier):
                    entry -= row[other] * factors[state, earlier, other]
                row[earlier] = entry * factors[state, earlier, m - 1]
                rest -= row[earlier] ** 2
            if not rest > 0:
                rest, is_definite = 1e-16 * variance, False
            row[m - 1], row[m] = 1 / math.sqrt(rest), math.log(rest) + _LOG_TWO_PI
    return is_definite


@borrowing_kernel
def gaussian_logs(rows: Floats, means: Floats, factors: Floats, chunk: Floats, logs: Floats) -> None:
    """Set ``logs`` (k, n) to the log-densities. Independent columns may hold NaN, which is skipped.

    ``chunk`` has d more rows, for the whitened columns.
    """
    d, m = rows.shape[1], factors.shape[2] - 1
    for first in range(0, len(rows), WIDTH):
        _transpose(rows, first, chunk)
        for state in range(len(means)):
            total = spread(0.0)
            for column in range(d):
                values = read_across(chunk, column, 0)
                white = values - means[state, column]
                for earlier in range(column if m > 1 else 0):
                    white -= read_across(chunk, d + earlier, 0) * factors[state, column, earlier]
                white = white * factors[state, column, m - 1]
                if m > 1:
                    write_across(chunk, d + column, 0, white)
                term = white * white + factors[state, column, m]
                total = where_above(values, -np.inf, total - term, total)
            # A NaN comes from a distance that overflowed.
            write_across(logs, state, first, where_above(total, -np.inf, total * 0.5, -np.inf))


@borrowing_kernel
def poisson_logs(rows: Floats, rates: Floats, log_rates: Floats, chunk: Floats, logs: Floats) -> None:
    """Set ``logs`` (k, n) to the sum of ``count * log(rate) - rate``, skipping each NaN."""
    for first in range(0, len(rows), WIDTH):
        _transpose(rows, first, chunk)
        for state in range(len(rates)):
            total = spread(0.0)
            for column in range(rows.shape[1]):
                counts = read_across(chunk, column, 0)
                total += where_above(counts, 0.0, counts * log_rates[state, column], 0.0)
                total -= where_above(counts, -1.0, rates[state, column], 0.0)
            write_across(logs, state, first, total)


@borrowing_kernel
def log_factorials(rows: Floats, sums: Floats) -> None:
    """Set ``sums`` (n,) to the sum of the log-factorials of each row's counts, skipping each NaN."""
    for step in range(len(rows)):
        total = 0.0
        for column in range(rows.shape[1]):
            count = rows[step, column]
            if 0 <= count < len(_LOG_FACTORIALS):
                total += _LOG_FACTORIALS[np.uint64(np.int64(count))]
            elif count > 0:
                total += math.lgamma(count + 1)
        sums[step] = total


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
