"""Putting columns on one scale, and cutting sequences into pasts and futures."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory

_NEGLIGIBLE = 1e-12
_SMALLEST_SPREAD = 1e-100
_LAGS_TESTED = 20
_CHANCE = 5.0  # standard errors


class Components(NamedTuple):
    """The leading principal axes of the standardised columns, and their variances.

    ``left_over`` is the mean variance along the axes that were left out.
    """

    mean: Floats
    spread: Floats
    axes: Floats
    variances: Floats
    left_over: float

    @property
    def weights(self) -> Floats:
        """The map from centred rows to coordinates."""
        return self.axes / np.where(self.spread > 0, self.spread, np.inf)[:, None]


def mean_and_spread(rows: Floats) -> tuple[Floats, Floats]:
    """Return each column's mean and standard deviation, which are exact for a constant column."""
    shifted = rows - rows[0]
    spread = shifted.std(axis=0)
    faint = shifted.any(axis=0) & (spread < _SMALLEST_SPREAD)
    if faint.any():
        raise InputError(f"Column {faint.argmax()} varies by less than {_SMALLEST_SPREAD}. Scale it up.")
    return rows[0] + shifted.mean(axis=0), spread


def principal_components(rows: Floats, most: int) -> Components:
    """Return up to ``most`` components, without those that constant or repeated columns leave empty.

    Of data that are wider than that, the last components are also left out if they look like white noise.
    """
    check_memory(64 * rows.shape[1] ** 2, f"A model of {rows.shape[1]:,} columns", "Use fewer columns.")
    mean, spread = mean_and_spread(rows)
    varies = spread > 0
    standard = (rows - mean)[:, varies] / spread[varies]
    variances, directions = np.linalg.eigh(standard.T @ standard / len(rows))
    count = min(most, int(np.sum(variances > _NEGLIGIBLE * variances[-1])))
    directions = directions[:, ::-1][:, :count]
    if len(variances) > most:
        scores = standard @ directions
        products = [np.sum(scores[lag:] * scores[:-lag], axis=0) for lag in range(1, _LAGS_TESTED + 1)]
        has_memory = np.abs(products).max(axis=0) > _CHANCE * np.sum(scores**2, axis=0) / np.sqrt(len(rows))
        count -= int(np.argmax(has_memory[::-1]))
    axes = np.zeros((len(mean), count))
    axes[varies] = directions[:, :count]
    others = np.maximum(variances[:-count], 0)
    return Components(mean, spread, axes, variances[::-1][:count], float(others.sum() / max(len(others), 1)))


def window_starts(lengths: Indices, span: int) -> Indices:
    """Return the rows of the joined sequences at which ``span`` steps of one sequence begin."""
    left = np.repeat(np.cumsum(lengths), lengths) - np.arange(lengths.sum())
    return np.flatnonzero(left >= span)


def count_windows(lengths: Indices, span: int) -> int:
    """Return how many runs of ``span`` steps there are."""
    return int(np.maximum(lengths - min(span, lengths.max() + 1) + 1, 0).sum())


def stacked(rows: Floats, starts: Indices, span: int) -> Floats:
    """Return the ``span`` rows from each start side by side, oldest first."""
    return rows[starts[:, None] + np.arange(span)].reshape(len(starts), -1)


def check_runs(lengths: Indices, span: int, needed: int, remedy: str) -> None:
    """Refuse data with fewer than ``needed`` runs of ``span`` steps."""
    if (found := count_windows(lengths, span)) < needed:
        raise InputError(
            f"There is too little data: the fit needs {needed:,} runs of {span} steps in a row, and X has "
            f"{found:,}. Each row of X is one step. Give more or longer sequences, or {remedy}."
        )
