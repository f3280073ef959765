"""The part of a predictive state that is read from a state function."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices, frozen
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction, evaluate

_LARGEST_LOOKUP = 1 << 22


def keep_columns(values: csr_array, columns: Indices) -> csr_array:
    """Return the given columns of a sparse matrix, which may be too wide for SciPy to index."""
    if len(columns) == values.shape[1]:
        return values
    if values.shape[1] <= _LARGEST_LOOKUP:
        lookup = np.full(max(values.shape[1], columns.max(initial=0) + 1), -1)
        lookup[columns] = np.arange(len(columns))
        places = lookup[values.indices]
        kept = places >= 0
    else:
        places = np.searchsorted(columns, values.indices)
        kept = np.append(columns, -1)[places] == values.indices
    pointers = np.concatenate([[0], np.cumsum(kept)])[values.indptr]
    return csr_array((values.data[kept], places[kept], pointers), shape=(values.shape[0], len(columns)))


@dataclass(frozen=True, eq=False)
class Projection:
    """The map from a history h to ``Wᵀ f(h)``.

    Attributes
    ----------
    f : StateFunction
        Bound to the model's alphabet.
    columns : ndarray of shape (m,)
        The entries of f that are used, in increasing order.
    weights : ndarray of shape (m, d)
    limits : ndarray of shape (2, m), optional
        The least and the greatest value that each entry counts as. They have 0 between them.
    """

    f: StateFunction
    columns: Indices
    weights: Floats
    limits: Floats | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", frozen(self.columns, np.int64))
        object.__setattr__(self, "weights", frozen(self.weights))

    def values(self, sequences: Sequences) -> csr_array:
        """Return the used entries of f at each position, of shape (n_positions, m)."""
        return keep_columns(evaluate(self.f, sequences), self.columns)

    def of_state(self, f_state: Any) -> Floats:
        """Return ``Wᵀ f``, of shape (d,), for one running state of f."""
        values = np.asarray(self.f.value(f_state), dtype=float).ravel()[self.columns]
        return self.clipped(values, slice(None)) @ self.weights

    def clipped(self, values: Floats, places: Indices | slice) -> Floats:
        """Return ``values``, of the used entries at ``places``, within their limits."""
        return values if self.limits is None else np.clip(values, *self.limits[:, places])
