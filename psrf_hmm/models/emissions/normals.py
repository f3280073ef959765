"""The arithmetic of k normal distributions, on rows in which any values may be missing."""

from functools import lru_cache
from math import isnan
from threading import get_ident
from typing import Any

import numpy as np

from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.hmm.densities import CHUNK, diagonal_moments, factor, full_moments, gaussian_logs
from psrf_hmm.kernels.simd.lanes import WIDTH
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.models.parameters import ROUNDING


@lru_cache(maxsize=16)
def _chunk(thread: int, n_rows: int, width: int) -> Floats:
    """Return scratch that is one thread's own."""
    return zero_rows(n_rows, width)


def log_densities(values: Floats, means: Floats, covariances: Floats) -> Floats:
    """Return the log-density of what each row (n, d) has, shape (k, n).

    ``means`` is (k, d). ``covariances`` is (k, d, d), or (k, d, 1) for independent columns.
    """
    if covariances.shape[2] == 1 or is_complete(values):
        return factored_densities(means, factored(covariances)[0], values)
    logs = np.zeros((len(means), len(values)))
    for rows, seen in _patterns(values):  # A marginal has the rows and columns that were seen.
        marginals = means[:, seen], covariances[:, seen][:, :, seen]
        logs[:, rows] = log_densities(values[rows].compress(seen, axis=1), *marginals)
    return logs


def factored(covariances: Floats) -> tuple[Floats, bool]:
    """Return the factors of such covariances, and whether they are all positive definite."""
    k, d, m = covariances.shape
    factors = np.empty((k, d, m + 1))
    return factors, factor(covariances.copy(), factors)


def factored_densities(means: Floats, factors: Floats, values: Floats) -> Floats:
    """Do as ``log_densities``. Correlated columns must be complete."""
    logs, chunk = np.empty((len(means), len(values))), _chunk(get_ident(), 2 * means.shape[1], WIDTH)
    values, means = plain(values, means)
    gaussian_logs(values, means, factors, chunk, logs)
    return logs


def column_moments(values: Floats, posteriors: Floats) -> Floats:
    """Return each state's weighted count, sum and sum of squares of each column, shape (k, 3, d)."""
    k, d = posteriors.shape[1], values.shape[1]
    sums, chunks = np.zeros((k, 3, d)), _chunk(get_ident(), d + k, CHUNK)
    values, posteriors = plain(values, posteriors)
    diagonal_moments(values, posteriors, chunks[:d], chunks[d:], sums)
    return sums


def joint_moments(values: Floats, posteriors: Floats, means: Floats, covariances: Floats) -> Floats:
    """Return each state's expected sum of ``outer([1, *row], [1, *row])``, shape (k, d + 1, d + 1).

    The values that are seen predict the missing ones. A row with no value adds nothing.
    """
    k, d = means.shape
    moments = np.zeros((k, d + 1, d + 1))
    if is_complete(values):
        chunks = _chunk(get_ident(), d + 1 + k, CHUNK)
        chunks[0] = 1.0
        full_moments(*plain(values, posteriors, chunks[: d + 1], chunks[d + 1 :], moments))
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


def in_rows(moments: Floats) -> Floats:
    """Return joint moments as a row for each state: the weight, the sums, and then the sums of products."""
    return np.concatenate([moments[:, 0], moments[:, 1:, 1:].reshape(len(moments), -1)], axis=1)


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


def check_matrices(covariances: Floats, spreads: Floats) -> None:
    """Refuse matrices that are no covariances. A constant column has a spread of 0, and a variance of 1."""
    sizes = spreads[:, :, None] * spreads[:, None]
    may_covary = (sizes > 0) | (covariances == np.eye(spreads.shape[1]))
    is_valid = may_covary & (abs(covariances - covariances.mT) <= ROUNDING * sizes)
    for state in range(0 if is_valid.all() and _are_definite(covariances) else len(covariances)):
        if not (is_valid[state].all() and _are_definite(covariances[state])):
            raise InputError(
                f"The covariance of state {state} is not symmetric and positive definite. Give one that is, "
                "and leave out any column that the others determine."
            )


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
