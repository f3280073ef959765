"""The drop-in's M-steps. On a small model, NumPy would take longer over them than over the E-step."""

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


@borrowing_kernel
def fit_gaussians(moments: Floats, prior: float, weight: float, means: Floats, covariances: Floats) -> bool:
    """Set ``means`` (k, d) and ``covariances``, under a ``prior`` scatter of ``weight`` rows.

    The covariances are (k, d) for the moments of columns, and (k, d, d) for joint ones. Say whether every
    state had some weight.
    """
    is_sound = True
    for state, own in enumerate(moments):
        n, sums = own[0, 0], own[1] if covariances.ndim == 2 else own[0, 1:]
        is_sound &= n > 0
        for one in range(len(sums)):
            means[state, one] = sums[one] / n
            if covariances.ndim == 2:
                covariances[state, one] = (prior + own[2, one] - sums[one] ** 2 / n) / max(n + weight, 1e-5)
            else:
                for other in range(len(sums)):
                    scatter = own[1 + one, 1 + other] - sums[one] * sums[other] / n
                    covariances[state, one, other] = (prior + scatter) / (n + weight)
    return is_sound
