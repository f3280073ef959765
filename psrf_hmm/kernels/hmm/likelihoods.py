"""From log-likelihoods with a column for each step, as emissions give them, to the kernels' rows."""

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.simd.lanes import WIDTH, exp, read_across, spread, where_above, write_across, write_down


@borrowing_kernel
def fill_rows(logs: Floats, as_logs: bool, rows: Floats, peaks: Floats) -> None:
    """Set row t of ``rows`` to the likelihoods in column t of ``logs`` (k, n), over the largest of them.

    ``peaks`` (1, n) gets the logarithm of that, or 0 for an impossible step. The rows hold logarithms if
    ``as_logs``. ``rows`` has k columns, and spare rows at its end, which hold at least a vector.
    """
    for first in range(0, len(rows), WIDTH):
        peak = spread(-np.inf)
        for state in range(len(logs)):
            own = read_across(logs, state, first)
            peak = where_above(own, peak, own, peak)
        peak = where_above(peak, -np.inf, peak, 0.0)
        write_across(peaks, 0, first, peak)
        for state in range(len(logs)):
            own = read_across(logs, state, first) - peak
            write_down(rows, first, state, own if as_logs else exp(own))


@inlined
def sum_of_peaks(peaks: Floats, begin: int, end: int) -> float:
    """Return the logarithm of all that the rows of these steps were divided by."""
    total = 0.0
    for step in range(np.uint64(begin), np.uint64(min(end, len(peaks)))):
        total += peaks[step]
    return total
