"""Values that recur in a column of measurements, because it was rounded, clipped or filled in.

A density can grow without bound at such a value, so narrow states on them would beat any true model. Each
value is therefore taken to stand for an interval, to which no state can give a probability above 1.
"""

from itertools import compress
from math import ceil, floor
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, normalised_rows
from psrf_hmm.models.emissions.base import TINY
from psrf_hmm.models.emissions.normals import is_complete

RESOLUTION = 1e-3  # in standard units. Closer values are one value, but for the error of arithmetic.
_MOST_VALUES = 1000
_FEWEST_TIES = 5
MEASURED_ROWS = 5000
_LEAST_UNEXPLAINED = 0.05  # of the variance of a column


class Ties(NamedTuple):
    """The recurring values, the width of the interval of each, and its share of the column."""

    values: Floats
    widths: Floats
    shares: Floats

    def gain(self, n_rows: Floats, densities: Floats) -> float:
        """Return the log-likelihood that states owe to giving the intervals more than 1 in all.

        ``densities`` has a row for each value, and a column for each state.
        """
        tied_rows = n_rows.sum() * self.shares @ normalised_rows(n_rows * densities + TINY)
        return float(tied_rows @ np.log(np.maximum(self.widths @ densities, 1)))


def measure(column: Floats) -> tuple[float, float, float]:
    """Return a column's centre, its unit, and the smallest gap between its values (0 if it is constant).

    The unit is the typical change from one step to the next. Outliers do not move it, and neither does the
    distance between states that last.
    """
    values = np.ascontiguousarray(column)
    values = values if is_complete(values) else values[~np.isnan(values)]
    changes = np.abs(values[1:] - values[:-1])
    changes = changes[changes > 0]
    if not len(changes):
        value = float(values[0]) if len(values) else 0.0
        return value, abs(value) or 1.0, 0.0
    stride = len(values) // MEASURED_ROWS + 1
    ordered, unit = np.sort(values[::stride]), 2 * _quantile(np.sort(changes[::stride]), 0.25)
    unit = max(unit, 1e-40 * changes.item(changes.argmax()))
    gaps = np.concatenate([ordered[1:] - ordered[:-1], changes])
    gaps = gaps[gaps > RESOLUTION * unit]
    return _quantile(ordered, 0.5), unit, gaps.item(gaps.argmin())


def _quantile(ordered: Floats, share: float) -> float:
    """NumPy's own takes as long as an iteration of EM on small data."""
    place = share * (len(ordered) - 1)
    low, high = ordered.item(floor(place)), ordered.item(ceil(place))
    return low + (high - low) * (place % 1)


def find_ties(values: Floats, are_correlated: bool) -> dict[int, Ties]:
    """Return the ties of each column that has any.

    Among correlated columns, one that the earlier ones all but fix is left out, or it would be charged twice.
    """
    found = {place: ties for place, column in enumerate(values.T) if (ties := _ties_of(column))}
    if not are_correlated or len(found) < 2:
        return found
    tied = np.nan_to_num(values[:, list(found)])
    tied -= tied.mean(axis=0)
    unexplained = np.linalg.qr(tied).R.diagonal() ** 2
    is_new = unexplained > _LEAST_UNEXPLAINED * (tied**2).sum(axis=0)[: len(unexplained)]
    return dict(compress(found.items(), is_new))


def _ties_of(column: Floats) -> Ties | None:
    """Return the ties of a column in standard units, if it has any."""
    ordered = np.sort(column[~np.isnan(column)])
    (bounds,) = np.concatenate([[ordered.size], ordered[1:] - ordered[:-1] > RESOLUTION, [True]]).nonzero()
    values, counts = ordered[bounds[:-1]], bounds[1:] - bounds[:-1]
    if len(values) < 2:
        return None
    is_tight = ordered[bounds[1:] - 1] - values <= RESOLUTION
    if is_tight.all() and len(values) <= _MOST_VALUES and 4 * np.count_nonzero(counts == 1) <= len(ordered):
        return _on_grid(values, counts / len(ordered))
    recurring = ordered[: 1 - _FEWEST_TIES][ordered[: 1 - _FEWEST_TIES] == ordered[_FEWEST_TIES - 1 :]]
    if not len(recurring):
        return None
    values, counts = np.unique(recurring, return_counts=True)
    counts += _FEWEST_TIES - 1
    # Among untied values, one that occurs n times stands for the interval that holds the n nearest others.
    ranks = np.minimum(2 * counts, len(ordered)) - 1
    radii = [np.partition(abs(ordered - value), at)[at] for value, at in zip(values, ranks, strict=True)]
    return Ties(values, 2 * np.array(radii), counts / len(ordered))


def _on_grid(values: Floats, shares: Floats) -> Ties:
    """Each value stands for the gap to its nearest neighbour. The grid goes on for a step past each end."""
    values = np.pad(values, 1, mode="reflect", reflect_type="odd")
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    return Ties(values, np.minimum(gaps[:-1], gaps[1:]), np.pad(shares, 1))
