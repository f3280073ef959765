"""The part of a predictive state that is read from a state function."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Immutable, Indices, frozen
from psrf_hmm.kernels.features import Reader
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction, evaluate
from psrf_hmm.state.batch import FeatureBatch
from psrf_hmm.state.records import describe_function, restore_function
from psrf_hmm.storage.records import Fields, Record, Writer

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
    if kept.all():
        return csr_array((values.data, places, values.indptr), shape=(values.shape[0], len(columns)))
    pointers = np.concatenate([[0], np.cumsum(kept)])[values.indptr]
    return csr_array((values.data[kept], places[kept], pointers), shape=(values.shape[0], len(columns)))


@dataclass(frozen=True, eq=False)
class Projection(Immutable):
    """The map from a history h to ``Wᵀ f(h)``.

    Attributes
    ----------
    f : StateFunction
        Bound to the model's alphabet.
    columns : ndarray of shape (m,)
        The entries of f that are used, in increasing order.
    weights : ndarray of shape (m, d)
    limits : ndarray of shape (2, m), optional
        The lower and upper bound to which each entry is clipped. 0 lies between them.
    importances : ndarray of shape (m,), optional
        What each entry contributed on the training data, for ``summary``. No prediction uses them.
    """

    f: StateFunction
    columns: Indices
    weights: Floats
    limits: Floats | None = None
    importances: Floats | None = None

    def __post_init__(self) -> None:
        columns, weights = np.asarray(self.columns, np.int64), np.asarray(self.weights, np.float64)
        self._set(columns=columns, weights=weights, limits=self.limits, importances=self.importances)

    def values(self, sequences: Sequences) -> csr_array:
        """Return the used entries of f at each position, of shape (n_positions, m)."""
        return keep_columns(evaluate(self.f, sequences), self.columns)

    def adding(self, out: Floats, f: FeatureBatch) -> tuple[Any, ...]:
        """Return the arguments with which ``project_batch`` adds ``Wᵀ f`` to the end of ``out``."""
        instructions, numbers, _, *rest = self.reader(f)
        return out, instructions, numbers, f.memories, *rest

    def reader(self, follower: FeatureBatch) -> Reader:
        """Return the arrays from which kernels compute ``Wᵀ f`` in the state of ``follower``."""
        return *follower.arrays, self.columns, self.weights, self._bounds

    @cached_property
    def _bounds(self) -> Floats:
        unlimited = np.repeat([[-np.inf], [np.inf]], len(self.columns), axis=1)
        return frozen(unlimited if self.limits is None else self.limits)

    def clipped(self, values: Floats, places: Indices | slice) -> Floats:
        """Clip ``values`` to their limits. ``places`` says which used entry each value belongs to."""
        return values if self.limits is None else np.clip(values, *(row[places] for row in self.limits))


def describe_projection(projection: Projection | None, alphabet: Alphabet, writer: Writer) -> Fields | None:
    """Return the record of a projection, if there is one, for a model with the given alphabet."""
    if projection is None:
        return None
    return {
        "f": describe_function(projection.f, alphabet, writer),
        "columns": projection.columns,
        "weights": projection.weights,
        "limits": None if projection.limits is None else np.asarray(projection.limits, np.float64),
    } | ({} if projection.importances is None else {"importances": projection.importances})


def restore_projection(owner: Record, alphabet: Alphabet) -> Projection | None:
    """Return the projection of the model that ``owner`` describes, if it has one."""
    if not owner.has("projection"):
        return None
    record = owner.part("projection")
    f, columns = restore_function(record.part("f"), alphabet), record.array("columns", None, dtype=np.int64)
    inside = columns.min(initial=0) >= 0 and int(columns.max(initial=-1)) < f._n_entries()
    record.require(inside and (np.diff(columns) > 0).all(), "columns do not rise within the width of f")
    limits = record.array("limits", 2, len(columns), finite=False) if record.has("limits") else None
    record.require(limits is None or ((limits[0] <= 0) & (limits[1] >= 0)).all(), "limits exclude 0")
    importances = record.array("importances", len(columns)) if "importances" in record.fields else None
    return Projection(f, columns, record.array("weights", len(columns), None), limits, importances)
