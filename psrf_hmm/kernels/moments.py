"""Sums of outer products, one per symbol."""

from psrf_hmm.arrays import Codes, Floats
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
