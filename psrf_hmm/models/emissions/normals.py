"""The arithmetic of k normal distributions, on rows in which any values may be missing."""

from typing import Any

import numpy as np

from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.hmm.gaussians import CHUNK, diagonal_logs, diagonal_moments, full_logs, full_moments
from psrf_hmm.models.parameters import ROUNDING

_HALF_ROOT, _ROOT_TAU = 0.5**0.5, (2 * np.pi) ** 0.5


def log_densities(values: Floats, means: Floats, spreads: Floats, correlations: Floats | None) -> Floats:
    """Return the log-density of what each row (n, d) has, shape (k, n).

    ``means`` and ``spreads`` are (k, d). The ``correlations`` (k, d, d) are factored in place of covariances,
    so that the units of the columns cost no precision.
    """
    logs, chunk = np.empty((len(means), len(values))), np.empty((values.shape[1] + 1, CHUNK))
    rates, heights = _HALF_ROOT / spreads, -np.log(_ROOT_TAU * spreads)
    if correlations is None:
        diagonal_logs(*_plain(values, means, rates, heights, chunk, logs))
        return logs
    for rows, seen in _patterns(values):  # A marginal has the rows and columns that were seen.
        whitening = np.linalg.inv(np.linalg.cholesky(correlations[:, seen][:, :, seen]))
        peaks = (heights[:, seen] + np.log(whitening.diagonal(0, 1, 2))).sum(axis=1)
        given = _plain(_part(values, rows, seen), means[:, seen], whitening * rates[:, None, seen], peaks)
        found = np.empty((len(means), len(given[0])))
        full_logs(*given, *_plain(chunk, found))
        logs[:, rows] = np.fmax(found, -np.inf, out=found)  # A NaN comes from a distance that overflowed.
    return logs


def column_moments(values: Floats, posteriors: Floats) -> Floats:
    """Return each state's weighted count, sum and sum of squares of each column, shape (k, 3, d)."""
    k, d = posteriors.shape[1], values.shape[1]
    sums = np.zeros((k, 3, d))
    diagonal_moments(*_plain(values, posteriors, np.empty((d, CHUNK)), np.empty((k, CHUNK)), sums))
    return sums


def joint_moments(values: Floats, posteriors: Floats, means: Floats, covariances: Floats) -> Floats:
    """Return each state's expected sum of ``outer([1, *row], [1, *row])``, shape (k, d + 1, d + 1).

    The values that are seen predict the missing ones. A row with no value adds nothing.
    """
    k, d = means.shape
    moments = np.zeros((k, d + 1, d + 1))
    for rows, seen in _patterns(values):
        if (size := 1 + int(seen.sum())) == 1:
            continue
        own, given = np.zeros((k, size, size)), _plain(_part(values, rows, seen), posteriors[rows])
        full_moments(*given, *_plain(np.ones((size, CHUNK)), np.empty((k, CHUNK)), own))
        if size <= d:
            slopes = np.linalg.solve(covariances[:, seen][:, :, seen], covariances[:, seen]).mT
            fill = np.zeros((k, d + 1, size))
            fill[:, 0, 0], fill[:, 1:, 1:] = 1.0, slopes
            fill[:, 1:, :1] = means[:, :, None] - slopes @ means[:, seen, None]
            moments[:, 1:, 1:] += own[:, :1, :1] * (covariances - slopes @ covariances[:, seen])
            own = fill @ own @ fill.mT
        moments += own
    return moments


def _plain(*arrays: Floats) -> Any:
    """Return the arrays as contiguous and writable ones, so that a kernel is compiled only once."""
    return [array if array.flags.carray else np.array(array, order="C") for array in arrays]


def _patterns(values: Floats) -> list[tuple[Any, Flags]]:
    """Group the rows by which of their columns were seen."""
    seen = values == values
    if seen.all():
        return [(slice(None), np.ones(values.shape[1], bool))]
    order = np.lexsort(seen.T)
    changes = np.flatnonzero(np.diff(seen[order], axis=0).any(axis=1)) + 1
    return [(rows, seen[rows[0]]) for rows in np.split(order, changes)]


def _part(values: Floats, rows: Any, seen: Flags) -> Floats:
    return values[rows] if seen.all() else values[rows].compress(seen, axis=1)


def checked_correlations(covariances: Floats, spreads: Floats) -> Floats:
    """Each state's checked matrix of correlations. A constant column is correlated with itself alone."""
    is_constant, units = spreads == 0, np.where(spreads == 0, 1.0, spreads)
    with np.errstate(over="ignore"):
        matrices = covariances / units[:, :, None] / units[:, None]
    for state, (matrix, constant) in enumerate(zip(matrices, is_constant, strict=True)):
        try:
            if matrix[constant].any() or not np.allclose(matrix, matrix.T, 0, ROUNDING):
                raise np.linalg.LinAlgError
            matrix += np.diag(constant)
            if not np.isfinite(np.linalg.cholesky(matrix)).all():
                raise np.linalg.LinAlgError
        except np.linalg.LinAlgError:
            raise InputError(
                f"The covariance of state {state} is not symmetric and positive definite. Give one that is, "
                "and leave out any column that the others determine."
            ) from None
    return matrices


def diagonal(matrices: Floats) -> Floats:
    return matrices if matrices.shape[-1] == 1 else matrices.diagonal(0, -2, -1)[..., None]


def log_determinants(matrices: Floats) -> Floats:
    return np.log(matrices[..., 0, 0]) if matrices.shape[-1] == 1 else np.linalg.slogdet(matrices)[1]


def noise(covariances: Floats, rng: np.random.Generator) -> Floats:
    return np.linalg.cholesky(covariances) @ rng.standard_normal((*covariances.shape[:-1], 1))


def at_least(covariances: Floats, least: Floats) -> Floats:
    """Raise the variance in each direction in which it is below that of ``diag(least)``."""
    if covariances.shape[-1] == 1:
        return np.maximum(covariances, least)
    scales = np.sqrt(least) * np.sqrt(least).mT
    values, vectors = np.linalg.eigh(covariances / scales)
    return covariances + (vectors * np.maximum(1 - values, 0)[..., None, :]) @ vectors.mT * scales
