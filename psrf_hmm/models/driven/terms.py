"""The terms through which a state function drives an HMM: real numbers, or the cell of a one-hot f."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import compress, product
from operator import add
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Immutable, Indices
from psrf_hmm.errors import Argument, StateFunctionError, warn
from psrf_hmm.models.predictive.projection import keep_columns
from psrf_hmm.sequences.ragged import Ragged, Sequences, offsets_of
from psrf_hmm.state.base import Product, StateFunction, Sum, as_state_function, evaluate
from psrf_hmm.state.checks import checked_vector
from psrf_hmm.state.programs import check_size
from psrf_hmm.state.records import describe_function, restore_function
from psrf_hmm.state.stock.inputs import Inputs
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer

_UNSCALED = (-1e300, 0.0, 1e300, 1.0)  # The scales under which Inputs gives a number as it is.
_ROUNDING = 1e-13  # A term that changes by a smaller share of its size is constant.
_COLLINEAR = 1e-11  # A term of which earlier ones leave a smaller share of variance adds nothing.


def as_f(given: Any) -> StateFunction | None:
    """Return what ``transition_f`` or the like stands for. Names mean ``Inputs``, and a list is a sum."""
    if given is None or callable(given):
        return None if given is None else as_state_function(given)
    parts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = [part for part in parts if isinstance(part, str | int | np.integer)]
    others = [as_state_function(part) for part in parts if not isinstance(part, str | int | np.integer)]
    return reduce(add, ([Inputs(names)] if names else []) + others) if parts else None


def step_positions(data: Ragged) -> Indices:
    """Return the position just before each step, where f says what drives that step."""
    return np.arange(data.offsets[-1]) + np.repeat(np.arange(len(data)), data.lengths)


@dataclass(frozen=True, eq=False, repr=False)
class Terms(Immutable):
    """A bound f, as the m terms of a regression or as m cells.

    Terms are in the user's units, and hold no constant. A category is set against its first label. A product
    brings its factors too, so that the model does not depend on their offsets. A blank input counts as the
    mean of training, and has a term of its own if training had blanks.

    Attributes
    ----------
    names : tuple of str
    means : ndarray of shape (m,)
        The mean of each term in training, or the share of each cell.
    is_one_hot : bool
        Whether each position has a cell from 0 up. The cell m stands for all that training did not have.
    text : str
        The f that the user gave.
    f, used, weights
        The terms are ``f(history)[used] @ weights``, and cell i is the entry ``used[i]``.
    """

    f: StateFunction
    used: Indices
    weights: Floats
    names: tuple[str, ...]
    means: Any = None
    text: str = ""
    alphabet: Any = None

    def __post_init__(self) -> None:
        self._set(**vars(self))

    @property
    def is_one_hot(self) -> bool:
        return len(self.weights) < len(self.used)

    @classmethod
    def bind(
        cls, f: StateFunction, sequences: Sequences, positions: Indices, name: str, *, as_cells: bool = False
    ) -> Self:
        """Return the terms of f that vary over the training ``positions``, which are those that it drives.

        With ``as_cells``, an f that is one-hot there gives cells. Messages call f by the argument's ``name``.
        """
        bound, text, alphabet = f.bind(sequences)._mapped(_unscaled), repr(f), sequences.alphabet
        if as_cells and len(positions) and _is_one_hot(values := evaluate(bound, sequences)[positions]):
            used, counts = np.unique(values.indices[values.data != 0].astype(np.int64), return_counts=True)
            names = tuple(bound._names(used))
            return cls(bound, used, np.zeros((0, 0)), names, counts / len(positions), text, alphabet)
        every = _design(bound, sequences, positions)
        kept = _independent(z := every.at(sequences, positions), every.names, name, bound._reads_inputs())
        names, means = tuple(every.names[at] for at in kept), z[:, kept].sum(axis=0) / max(len(z), 1)
        return cls(every.f, every.used, every.weights[:, kept], names, means, text, alphabet)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<{len(self)} {'cells' if self.is_one_hot else 'terms'} of {self.text}>"

    def at(self, sequences: Sequences, positions: Indices | None = None) -> Any:
        """Return the terms at these positions or at all, shape (n, m), or else the cells, shape (n,)."""
        values = evaluate(self.f, sequences)
        values = values if positions is None else values[positions]
        if not self.is_one_hot:
            return _dense(values, self.used) @ self.weights
        if not _is_one_hot(values):
            self._refuse()
        return (len(self) + keep_columns(values, self.used) @ np.arange(-len(self), 0)).astype(np.int32)

    def of_state(self, state: Any) -> Any:
        """Return the terms, shape (m,), or the cell, for one state of ``f``."""
        vector = checked_vector(self.f.value(state), ["..."])
        if not self.is_one_hot:
            return vector[self.used] @ self.weights
        if not np.count_nonzero(vector) == vector.sum() == 1:
            self._refuse()
        return int(np.append(vector[self.used], 1).argmax())

    def centring(self, z: Floats) -> Floats | None:
        """Return the matrix (m, m) that takes each product to that of its factors less their medians in z.

        Without it, an input far from 0 makes its products nearly collinear with their other factors.
        """
        if not self.f._reads_inputs() or not any(" × " in name for name in self.names):
            return None
        matrix, centres = np.eye(len(self)), dict(zip(self.names, np.median(z, axis=0), strict=True))
        for term, factors in enumerate(name.split(" × ") for name in self.names):
            for kept in product((True, False), repeat=len(factors)):
                if (lower := " × ".join(compress(factors, kept))) in self.names[:term]:
                    shifts = np.where(kept, 1.0, [-centres.get(factor, 0.0) for factor in factors])
                    matrix[self.names.index(lower), term] += shifts.prod()
        return matrix

    def _refuse(self) -> None:
        raise StateFunctionError(
            f"{self.text} was one-hot in training, so it chooses among {len(self)} cells, but it is not "
            "one-hot here. Fit to data on which it takes all its kinds of value."
        )

    def to_fields(self, writer: Writer) -> Fields:
        """Return what a file holds of the terms."""
        return {
            "f": describe_function(self.f, self.alphabet, writer),
            "alphabet": describe_labels(self.alphabet),
            "names": list(self.names),
            **{name: getattr(self, name) for name in ("used", "weights", "means", "is_one_hot", "text")},
        }

    @classmethod
    def read(cls, record: Record) -> Self:
        """Return the terms that ``to_fields`` was called on."""
        names, alphabet = list(map(str, record.value("names", list))), record.alphabet()
        f, is_one_hot = restore_function(record.part("f"), alphabet), record.value("is_one_hot", bool)
        used = record.array("used", len(names) if is_one_hot else None, dtype=np.int64)
        bounds = np.concatenate([[-1], used, [f._n_entries()]])
        record.require((np.diff(bounds) > 0).all(), "used does not list entries of f in order")
        weights = record.array("weights", *((0, 0) if is_one_hot else (len(used), len(names))))
        means = record.array("means", len(names))
        return cls(f, used, weights, tuple(names), means, record.value("text", str), alphabet)


def _unscaled(f: Any) -> StateFunction:
    return f._with(_scales=np.tile(_UNSCALED, (len(f._scales), 1))) if type(f) is Inputs else f


def _dense(values: csr_array, used: Indices) -> Floats:
    check_size(4 * (values.shape[0] + len(used)) * len(used), values.shape[0])
    return keep_columns(values, used).toarray()


def _is_one_hot(values: csr_array) -> bool:
    counts = np.diff(offsets_of(values.data != 0)[values.indptr])
    return bool((counts == 1).all() and ((values.data == 0) | (values.data == 1)).all())


def _design(f: Any, sequences: Sequences, positions: Indices) -> Terms:
    """Return all the terms of f, whether they vary or not."""
    if type(f) not in (Sum, Product):
        return _leaf_design(f, evaluate(f, sequences)[positions])
    parts = [_design(term, sequences, positions) for term in f.terms]
    if type(f) is Product:
        left, right = parts
        check_size(4 * (len(left.used) * len(right.used)) ** 2, len(positions))
        used = np.add.outer(left.used * right.f._n_entries(), right.used).ravel()
        names = tuple(f"{one} × {other}" for one in left.names for other in right.names)
        parts.append(Terms(left.f * right.f, used, np.kron(left.weights, right.weights).astype(float), names))
    firsts = offsets_of([part.f._n_entries() for part in parts])
    used = np.concatenate([part.used + first for part, first in zip(parts, firsts, strict=False)])
    names = sum((part.names for part in parts), ())
    return Terms(Sum(tuple(part.f for part in parts)), used, block_diag(*(p.weights for p in parts)), names)


def _leaf_design(f: Any, values: csr_array) -> Terms:
    """Keep the entries that occur, but for the first of each group that is one-hot."""
    is_inputs = type(f) is Inputs
    used = np.arange(values.shape[1]) if is_inputs else np.unique(values.indices).astype(np.int64)
    table = _dense(values, used)
    weights, means = np.eye(len(used)), table.sum(axis=0) / max(len(table), 1)
    is_kept = np.asarray(table.any(axis=0))
    if not is_inputs:
        is_kept[:1] &= not _is_one_hot(values)
    for field in range(len(f._is_number) if is_inputs else 0):
        first, blank = f._starts[field], f._starts[field + 1] - 1
        if f._is_number[field]:  # Even one that is always 0 stays, so that the user hears of it.
            weights[blank, first], is_kept[first] = means[first] / max(1 - means[blank], 1e-300), True
        elif len(table):
            weights[blank, first:blank] = means[first:blank] * (not is_kept[blank])
            is_kept[first + is_kept[first:].argmax()] = False
    return Terms(f, used, weights[:, is_kept], tuple(f._names(used[is_kept])))


def _independent(z: Floats, names: tuple[str, ...], argument: str, warns: bool) -> list[int]:
    """Return the terms that are no linear function of earlier ones, and name the others if it ``warns``.

    Stock functions of the history overlap by design, as the start does with position 0, so they need not.
    """
    if not len(z):
        return []
    centred = np.asfortranarray(z - z[0])
    centred -= centred.mean(axis=0)
    reaches = abs(centred).max(axis=0)
    centred /= np.where(reaches > _ROUNDING * abs(z[0]), reaches, np.inf)
    products, kept, faults = centred.T @ centred, list[int](), []
    left = products.copy()
    for term, name in enumerate(names):
        if left[term, term] > _COLLINEAR * products[term, term]:
            left[term:, term:] -= np.outer(left[term:, term], left[term, term:] / left[term, term])
            kept.append(term)
        elif name not in names[:term] and (products[term, term] or " × " not in name):
            shares = np.linalg.solve(products[np.ix_(kept, kept)], products[kept, term])
            named = [repr(names[kept[at]]) for at in np.flatnonzero(abs(shares) > 1e-5)]
            others = ", ".join(named[:5]) + " and others" * (len(named) > 5)
            faults.append(f"{name!r} is collinear with {others}" if others else f"{name!r} is constant")
    if faults and warns:
        warn(
            "In ",
            Argument(argument),
            f", the term {', and '.join(faults[:5])}{', and so on' * (len(faults) > 5)}. Such a term has no "
            "effect of its own to estimate, so it is left out.",
        )
    return kept
