"""The arithmetic of k normal distributions, on rows in which any values may be missing."""

from collections.abc import Callable
from math import isnan
from typing import Any

import numpy as np

from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.hmm.densities import CHUNK, diagonal_moments, full_moments, gaussian_logs
from psrf_hmm.kernels.simd.lanes import WIDTH
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.models.parameters import ROUNDING

_HALF_ROOT, _UNCORRELATED = 0.5**0.5, np.empty((0, 0, 0))


def log_densities(values: Floats, means: Floats, spreads: Floats, correlations: Floats | None) -> Floats:
    """Return the log-density of what each row (n, d) has, shape (k, n).

    ``means`` and ``spreads`` are (k, d). The ``correlations`` (k, d, d) are factored in place of covariances,
    so that the units of the columns cost no precision.
    """
    if correlations is None or is_complete(values):
        return densities_of(means, spreads, correlations)(values)
    logs = np.empty((len(means), len(values)))
    for rows, seen in _patterns(values):  # A marginal has the rows and columns that were seen.
        marginals = means[:, seen], spreads[:, seen], correlations[:, seen][:, :, seen]
        logs[:, rows] = densities_of(*marginals)(values[rows].compress(seen, axis=1))
    return logs


def densities_of(means: Floats, spreads: Floats, correlations: Floats | None) -> Callable[[Floats], Floats]:
    """Return ``log_densities`` as a function of the rows. With correlations, they must be complete."""
    rates = _HALF_ROOT / spreads
    lower: Any = _UNCORRELATED if correlations is None else np.linalg.cholesky(correlations)
    parameters = plain(means, rates, lower, np.log(rates / lower.diagonal(0, 1, 2) if len(lower) else rates))

    def densities(values: Floats) -> Floats:
        logs, chunk = np.empty((len(means), len(values))), zero_rows(2 * means.shape[1], WIDTH)
        gaussian_logs(*plain(values) + parameters + [chunk, logs])
        return logs

    return densities


def column_moments(values: Floats, posteriors: Floats) -> Floats:
    """Return each state's weighted count, sum and sum of squares of each column, shape (k, 3, d)."""
    k, d = posteriors.shape[1], values.shape[1]
    sums, chunks = np.zeros((k, 3, d)), zero_rows(d + k, CHUNK)
    diagonal_moments(*plain(values, posteriors, chunks[:d], chunks[d:], sums))
    return sums


def joint_moments(values: Floats, posteriors: Floats, means: Floats, covariances: Floats) -> Floats:
    """Return each state's expected sum of ``outer([1, *row], [1, *row])``, shape (k, d + 1, d + 1).

    The values that are seen predict the missing ones. A row with no value adds nothing.
    """
    k, d = means.shape
    moments = np.zeros((k, d + 1, d + 1))
    if is_complete(values):
        chunk = zero_rows(d + 1, CHUNK)
        chunk[0] = 1.0
        full_moments(*plain(values, posteriors, chunk, zero_rows(k, CHUNK), moments))
        return moments
    for rows, seen in _patterns(values):
        if not seen.any():
            continue
        among = covariances[:, seen][:, :, seen]
        own = joint_moments(values[rows].compress(seen, axis=1), posteriors[rows], means[:, seen], among)
        if not seen.all():
            slopes, fill = np.linalg.solve(among, covariances[:, seen]).mT, np.zeros((k, d + 1, own.shape[1]))
            fill[:, 0, 0], fill[:, 1:, 1:] = 1.0, slopes
            fill[:, 1:, :1] = means[:, :, None] - slopes @ means[:, seen, None]
            moments[:, 1:, 1:] += own[:, :1, :1] * (covariances - slopes @ covariances[:, seen])
            own = fill @ own @ fill.mT
        moments += own
    return moments


def plain(*arrays: Floats) -> Any:
    """Return the arrays as contiguous and writable ones, so that a kernel is compiled only once."""
    return [array if array.flags.carray else array.copy() for array in arrays]


def is_complete(values: Floats) -> bool:
    """Say whether no value is missing."""
    return not isnan(np.vdot(values, values))


def _patterns(values: Floats) -> list[tuple[Any, Flags]]:
    """Group the rows by which of their columns were seen."""
    seen = values == values
    order = np.lexsort(seen.T)
    changes = np.flatnonzero(np.diff(seen[order], axis=0).any(axis=1)) + 1
    return [(rows, seen[rows[0]]) for rows in np.split(order, changes)]


def checked_correlations(covariances: Floats, spreads: Floats) -> Floats:
    """Each state's checked matrix of correlations. A constant column is correlated with itself alone."""
    is_constant, units = spreads == 0, np.where(spreads == 0, 1.0, spreads)
    with np.errstate(all="ignore"):
        matrices = covariances / units[:, :, None] / units[:, None]
        is_valid = (abs(matrices - matrices.mT) <= ROUNDING) & ~(is_constant[..., None] & (matrices != 0))
    matrices += is_constant[..., None] * np.eye(spreads.shape[1])
    if not (is_valid.all() and _are_definite(matrices)):
        state = next(at for at, own in enumerate(matrices) if not (is_valid[at].all() and _are_definite(own)))
        raise InputError(
            f"The covariance of state {state} is not symmetric and positive definite. Give one that is, and "
            "leave out any column that the others determine."
        )
    return matrices


def _are_definite(matrices: Floats) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrices)).all())
    except np.linalg.LinAlgError:
        return False


def diagonal(matrices: Floats) -> Floats:
    return matrices if matrices.shape[-1] == 1 else matrices.diagonal(0, -2, -1)[..., None]


def log_determinants(matrices: Floats) -> Floats:
    return np.log(matrices[..., 0, 0]) if matrices.shape[-1] == 1 else np.linalg.slogdet(matrices)[1]


def at_least(covariances: Floats, least: Floats) -> Floats:
    """Raise the variance in each direction in which it is below that of ``diag(least)``."""
    if covariances.shape[-1] == 1:
        return np.maximum(covariances, least)
    if _are_definite(covariances - least * np.eye(least.shape[-2])):
        return covariances
    scales = np.sqrt(least) * np.sqrt(least).mT
    values, vectors = np.linalg.eigh(covariances / scales)
    return covariances + (vectors * np.maximum(1 - values, 0)[..., None, :]) @ vectors.mT * scales
