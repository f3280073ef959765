"""The entries of f that weigh most in each of some directions, by which a picture names them."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.state.base import StateFunction

_MOST_ENTRIES = 3
_LEAST_OF_LARGEST = 0.3


class Loadings(NamedTuple):
    """Some ``columns`` of a bound f for each direction, and their ``weights``. Both are (d, at most 3)."""

    f: StateFunction
    columns: Indices
    weights: Floats

    @classmethod
    def largest(cls, f: StateFunction, columns: Indices, weights: Floats) -> "Loadings":
        """Keep the largest of ``weights`` (len(columns), d), which are for entries scaled to one size."""
        best = np.argsort(-abs(weights.T), axis=1, kind="stable")[:, :_MOST_ENTRIES]
        return cls(f, columns[best], np.take_along_axis(weights.T, best, axis=1))

    def named(self) -> tuple[tuple[tuple[str, float], ...], ...]:
        """Return each direction's weightiest entries by name, with weights relative to the first one's."""
        directions = []
        for columns, weights in zip(self.columns, self.weights, strict=True):
            pairs = zip(self.f._names(columns), (weights / (weights[0] or 1.0)).tolist(), strict=True)
            directions.append(tuple(pair for pair in pairs if abs(pair[1]) >= _LEAST_OF_LARGEST))
        return tuple(directions)
