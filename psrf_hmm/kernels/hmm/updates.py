"""The commonest M-steps. On a small model, NumPy would take longer over them than over the E-step."""

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.hmm.densities import factor
from psrf_hmm.kernels.hmm.segments import LEAST_POSTERIOR

ROUNDING = 2e-11  # A variance below this share of the mean square would be mostly rounding error.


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


@borrowing_kernel
def fit_gaussians(counts: Floats, prior: Floats, least: Floats, work: Floats, table: Floats) -> bool:
    """Fit a Gaussian to each row of ``counts``. Rows are laid out as ``LeastSquares`` has them without terms.

    ``prior`` has one row, or one for each. Unless it is empty, ``least`` has the floor of each variance.
    ``work`` has shape (1, d, m + 1). Return False if a row has hardly any weight, or a matrix is too narrow.
    """
    d, m, is_usual = work.shape[1], work.shape[2] - 1, True
    g = d // m
    for state in range(len(counts)):
        own, imagined = counts[state], prior[state % len(prior)]
        for column in range(d):
            group, first = column // m, g + d + column * m
            mean, n = own[g + column] / own[group], own[group] + imagined[group]
            table[state, group], table[state, g + column] = 1.0, mean
            is_usual &= own[group] > 1e-5
            for other in range(m):
                scatter = own[first + other] - mean * own[g + group * m + other]
                table[state, first + other] = work[0, column, other] = (scatter + imagined[first + other]) / n
            if len(least):
                floor = max(least[column], ROUNDING * own[first + column % m] / n)
                table[state, first + column % m] = max(work[0, column, column % m], floor)
                work[0, column, column % m] -= floor
        if len(least) and m > 1:
            is_usual &= factor(work, work)
    return is_usual
