"""The M-step of rows of probabilities, which on a small model would otherwise take longer than the E-step."""

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.hmm.segments import LEAST_POSTERIOR


@borrowing_kernel
def normalise_counts(counts: Floats, before: Floats) -> None:
    """Set negative counts to 0, and those where ``before`` is 0. Then scale each row to sum to 1, or 0."""
    for row in range(len(counts)):
        total = 0.0
        for column in range(counts.shape[1]):
            if counts[row, column] < LEAST_POSTERIOR or before[row, column] == 0:
                counts[row, column] = 0.0
            total += counts[row, column]
        for column in range(counts.shape[1]):
            counts[row, column] /= total if total else 1.0
