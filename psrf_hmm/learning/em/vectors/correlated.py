"""The E-step of correlated Gaussian columns, in which the values that are seen predict the missing ones."""

from collections.abc import Iterator

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.models.vectors.channels import patterns

_BLOCK_CELLS = 2**12  # A block of rows, once for each state, stays in the cache.


class CorrelatedRows:
    """Rows (n, d), grouped by which columns they have. Means are (k, d), and covariances (k, d, d)."""

    def __init__(self, values: Floats) -> None:
        self._n_rows, self._groups = len(values), []
        for rows, seen in patterns(~np.isnan(values)):
            if seen.any():
                # With a 1 before each row, one product takes the mean off, or gives all three moments.
                table = np.vstack([np.ones(len(values[rows])), values[rows][:, seen].T])
                self._groups.append((np.arange(len(values))[rows], np.flatnonzero(seen), table))

    def nanoseconds(self, k: int) -> float:
        """Return the nominal time of an E-step with k states."""
        return sum(1e5 + k * table.size * (3 + 0.1 * len(table)) for _, _, table in self._groups)

    def log_likelihoods(self, means: Floats, covariances: Floats) -> Floats:
        """Return the log-density of what each row has, shape (n, k)."""
        logs = np.zeros((self._n_rows, len(means)))
        for rows, seen, table in self._groups:
            whiten = np.linalg.inv(np.linalg.cholesky(covariances[:, seen[:, None], seen]))
            peaks = np.log(np.diagonal(whiten, axis1=1, axis2=2) / np.sqrt(2 * np.pi)).sum(axis=1)
            affine = np.concatenate([-whiten @ means[:, seen, None], whiten], axis=2).reshape(-1, len(table))
            for some, block in _blocks(rows, table):
                white = (affine @ block).reshape(len(means), len(seen), -1)
                logs[some] = peaks - np.einsum("kdn,kdn->kn", white, white).T / 2
        return logs

    def moments(self, means: Floats, covariances: Floats, posteriors: Floats) -> Floats:
        """Return each state's expected sum of ``outer([1, *row], [1, *row])``, shape (k, d + 1, d + 1)."""
        k, d = means.shape
        moments = np.zeros((k, d + 1, d + 1))
        for rows, seen, table in self._groups:
            own = np.zeros((k, len(table), len(table)))
            for some, block in _blocks(rows, table):
                weighted = posteriors[some].T.copy()[:, None] * block
                own += (weighted.reshape(-1, len(some)) @ block.T).reshape(own.shape)
            if len(seen) < d:
                slopes = np.linalg.solve(covariances[:, seen[:, None], seen], covariances[:, seen]).mT
                fill = np.zeros((k, d + 1, len(table)))
                fill[:, 0, 0], fill[:, 1:, 1:] = 1.0, slopes
                fill[:, 1:, :1] = means[:, :, None] - slopes @ means[:, seen, None]
                moments[:, 1:, 1:] += own[:, :1, :1] * (covariances - slopes @ covariances[:, seen])
                own = fill @ own @ fill.mT
            moments += own
        return moments


def _blocks(rows: Indices, table: Floats) -> Iterator[tuple[Indices, Floats]]:
    size = max(_BLOCK_CELLS // len(table), 256)
    for first in range(0, len(rows), size):
        yield rows[first : first + size], table[:, first : first + size]
