"""Sequences of unequal length, stored end to end."""

import reprlib
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, ClassVar, Self, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psrf_hmm.arrays import Codes, Flags, Floats, Indices, frozen
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.sequences.actions import StepLabels
from psrf_hmm.sequences.alphabet import GAP, Alphabet, translated, union
from psrf_hmm.sequences.columns import Columns

# What sequences carry beside their steps and weights: first what has a value for each step.
PER_STEP = ("_actions", "_states", "_importance", "_index")
_CARRIED = (*PER_STEP, "_inputs", "_attributes", "ids")

Data = TypeVar("Data", bound="Ragged")


class Ragged:
    """Immutable sequences of steps, which are symbols in ``Sequences`` and measurements in ``Rows``.

    Sequence ``i`` has the steps ``offsets[i]`` to ``offsets[i + 1]``. Whatever the sequences carry stays with
    them when they are indexed, cut into pieces or joined.
    """

    _field: ClassVar[str]  # The name of the array that holds the steps.
    offsets: Indices
    terminates: bool | None = None
    weights: Floats | None = None
    ids: tuple[Any, ...] | None = None
    _actions: StepLabels | None = None
    _states: StepLabels | None = None  # The hidden states that are known, in a fit only.
    _importance: Floats | None = None  # In a fit only; see learning/logging_policy.py.
    _index: Any = None  # The index of the DataFrames that the steps came in.
    _reading: Any = None  # The options that their file was read with, for a model to remember.
    _inputs: Columns | None = None  # A row for each position.
    _attributes: Columns | None = None  # A row for each sequence.

    # A subclass defines these. The last three return the same sequences, coded by other labels.
    _missing: Any  # Which values were not observed, in the shape of the steps.
    _one: Any  # (start, stop): those steps, as the user sees a sequence.
    _like: Any  # (other): by the other's labels, which must cover those that occur.
    _widened: Any  # (other): by labels that cover the other's too.
    _trimmed: Any  # (): by just the labels that occur.

    @property
    def _steps(self) -> NDArray[Any]:
        return getattr(self, self._field)

    @property
    def _gaps(self) -> Flags:
        """The steps at which nothing was observed."""
        missing = self._missing
        return missing if missing.ndim == 1 else np.asarray(missing.all(axis=1))

    @cached_property
    def has_gaps(self) -> bool:
        """Whether there is a step at which nothing was observed."""
        return bool(self._gaps.any())

    @property
    def lengths(self) -> Indices:
        """The length of each sequence, gaps included."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def n_positions(self) -> int:
        """The number of prefixes: one more than its length for each sequence."""
        return len(self._steps) + len(self)

    @property
    def shape(self) -> tuple[int]:
        """``(n_sequences,)``. With it, scikit-learn's splitters keep the alphabet and ``terminates``."""
        return (len(self),)

    @property
    def actions(self) -> list[list[Any]] | None:
        """A list for each sequence: action ``t`` is taken, and then symbol ``t`` is seen."""
        if self._actions is None:
            return None
        labels = self._actions.labels()
        return [labels[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    @property
    def inputs(self) -> list[Any] | None:
        """A DataFrame for each sequence, with a row for each symbol and one for what follows the last."""
        if self._inputs is None:
            return None
        frame, bounds = self._inputs.frame(), offsets_of(self.lengths + 1).tolist()
        return [frame.iloc[start:stop].reset_index(drop=True) for start, stop in pairwise(bounds)]

    @property
    def attributes(self) -> Any:
        """A DataFrame with a row for each sequence, or None."""
        return None if self._attributes is None else self._attributes.frame()

    def _name(self, index: int | np.integer[Any]) -> str:
        """Return what a message calls a sequence: by its id if it has one."""
        name = None if self.ids is None else self.ids[index]
        return f"sequence {index}" if name is None else f"sequence {name!r}"

    def _carried(self) -> dict[str, Any]:
        """Return whichever of actions, inputs, attributes and so on there are, as arguments for ``_with``."""
        return {name: value for name in _CARRIED if (value := getattr(self, name)) is not None}

    def with_terminates(self, flag: bool | None) -> Self:
        """Return the same sequences, marked as whole (True), as prefixes (False) or as neither (None)."""
        return self._with(terminates=checked_terminates(flag))

    def _with(self, **changes: Any) -> Self:
        """Return a copy with other attributes, which are not checked."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        if self._field in changes:
            vars(changed).pop("has_gaps", None)
        return changed

    def _adopting(self, **changes: Any) -> Self:
        """Do as ``_with``, and make the arrays read-only, which nothing else may hold."""
        for value in changes.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        return self._with(**changes)

    def _without_weights(self) -> tuple[Self, Floats]:
        """Return the bare sequences and the weight of each, so that no weight can be applied twice."""
        if self.weights is None:
            return self, np.ones(len(self))
        return self._with(weights=None), self.weights

    def _pieces(self, starts: Indices, lengths: Indices, owners: Any) -> Self:
        """Return the runs of steps that have these starts and lengths, each as a sequence.

        ``owners`` indexes the sequence that each run lies in, whose weight, attributes and id it keeps.
        """
        offsets = offsets_of(lengths)
        steps, changes = _ranges(starts, offsets), self._of_sequences(owners)
        for name in (self._field, *PER_STEP):
            if (values := getattr(self, name)) is not None:
                changes[name] = values[steps]
        if self._inputs is not None:
            firsts = starts + np.arange(len(self))[owners]
            changes["_inputs"] = self._inputs[_ranges(firsts, offsets_of(lengths + 1))]
        return self._adopting(offsets=offsets, **changes)

    def _of_sequences(self, chosen: Any) -> dict[str, Any]:
        """Return the weights, attributes and ids of the chosen sequences, as arguments for ``_with``."""
        found: dict[str, Any] = {}
        if self.weights is not None:
            found["weights"] = np.array(self.weights[chosen], np.float64)
        if self._attributes is not None:
            found["_attributes"] = self._attributes[chosen]
        if self.ids is not None:
            found["ids"] = tuple(map(self.ids.__getitem__, np.arange(len(self))[chosen].tolist()))
        return found

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Any]:
        return starmap(self._one, pairwise(self.offsets.tolist()))

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> Any: ...
    @overload
    def __getitem__(self, key: slice | list[int] | NDArray[Any]) -> Self: ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            if len(key) != 2 or key[1] is not Ellipsis:  # scikit-learn writes X[rows, ...].
                raise InputTypeError("Sequences take one index. For a symbol, write sequences[i][t].")
            key = key[0]
        starts, stops = self.offsets[:-1][key], self.offsets[1:][key]
        return self._one(starts, stops) if np.ndim(starts) == 0 else self._pieces(starts, stops - starts, key)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("Sequences cannot be changed. Use recode or with_terminates for a changed copy.")


class Sequences(Ragged):
    """Immutable sequences of symbols. ``as_sequences`` makes them from lists, strings and arrays.

    Iterating, or indexing by an integer, gives lists of labels, with ``None`` at gaps. Indexing by a
    slice, an array of integers or a mask gives ``Sequences``.

    Parameters
    ----------
    codes : array of int, shape (n_symbols,)
        Each symbol's place in the alphabet, or -1 where it was not observed.
    offsets : array of int, shape (n_sequences + 1,)
        Sequence ``i`` is ``codes[offsets[i]:offsets[i + 1]]``.
    alphabet : iterable of hashable
    terminates : bool, optional
        Whether the sequences are whole (True), are prefixes (False), or may be read either way (None).
    weights : array, shape (n_sequences,), optional
        How many times each sequence counts in fitting. Scoring counts each sequence once.

    Attributes
    ----------
    actions : list of lists, or None
        The action that was taken before each symbol.
    inputs : list of DataFrame, or None
        What is known when each symbol is predicted, and in one more row what is known after the last.
    attributes : DataFrame or None
        A row for each sequence.
    ids : tuple or None
        A name for each sequence.

    Examples
    --------
    >>> sequences = Sequences([0, 1, -1, 1], [0, 3, 4], "ab")
    >>> list(sequences)
    [['a', 'b', None], ['b']]
    >>> sequences[[1, 0]].lengths
    array([1, 3])
    """

    _field = "codes"
    codes: Codes
    alphabet: Alphabet

    def __init__(
        self,
        codes: ArrayLike,
        offsets: ArrayLike,
        alphabet: Iterable[Any],
        terminates: bool | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        codes, offsets, alphabet = np.asarray(codes), np.asarray(offsets), Alphabet(alphabet)
        if any(each.ndim != 1 or (each.size and each.dtype.kind not in "iu") for each in (codes, offsets)):
            raise InputError("codes and offsets must be flat and hold integers. as_sequences takes labels.")
        # The kernels do not check their indices, so this check protects all of them.
        lowest, highest = (codes.min(), codes.max()) if codes.size else (0, GAP)
        if lowest < GAP or highest >= len(alphabet):
            raise InputError(
                f"codes run from {lowest} to {highest}, but must be -1 (a gap) or below {len(alphabet)}, "
                "the size of the alphabet. To give labels, use as_sequences."
            )
        if not offsets.size or offsets[0] or offsets[-1] != codes.size or (offsets[1:] < offsets[:-1]).any():
            raise InputError(f"offsets must rise from 0 to {codes.size}, the number of codes.")
        vars(self).update(codes=frozen(codes, np.int32), offsets=frozen(offsets, np.int64), alphabet=alphabet)
        weights = None if weights is None else frozen(checked_weights(weights, len(self), "weights"))
        vars(self).update(terminates=checked_terminates(terminates), weights=weights)

    @property
    def _missing(self) -> Flags:
        return self.codes == GAP

    def events(self) -> Codes:
        """Return the code that follows each position, which is ``len(alphabet)`` at the end of a sequence."""
        events = np.full(self.n_positions, len(self.alphabet), np.int32)
        is_symbol = np.ones(self.n_positions, bool)
        is_symbol[self.offsets[1:] + np.arange(len(self))] = False
        events[is_symbol] = self.codes
        return events

    def recode(self, alphabet: Iterable[Any]) -> Self:
        """Return the same sequences in another alphabet, which must cover the labels that occur."""
        alphabet = Alphabet(alphabet)
        if alphabet is self.alphabet:
            return self
        if alphabet[: len(self.alphabet)] == self.alphabet:
            return self._with(alphabet=alphabet)
        return self._adopting(codes=translated(self.codes, self.alphabet, alphabet.code), alphabet=alphabet)

    def _mapped(self, table: Codes, alphabet: Iterable[Any]) -> "Sequences":
        """Return the sequences with ``table[code]`` for each code. The table's last cell is for gaps."""
        return self._adopting(codes=table.astype(np.int32)[self.codes], alphabet=Alphabet(alphabet))

    def _like(self, other: Self) -> Self:
        return self.recode(other.alphabet)

    def _widened(self, other: Self) -> Self:
        return self.recode(union(self.alphabet, other.alphabet))

    def _trimmed(self) -> Self:
        return self.recode(self.alphabet[code] for code in np.unique(self.codes[self.codes != GAP]))

    def _one(self, start: int, stop: int) -> list[Any]:
        return [None if code == GAP else self.alphabet[code] for code in self.codes[start:stop].tolist()]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequences):
            return NotImplemented
        return (
            (self.alphabet, self.terminates) == (other.alphabet, other.terminates)
            and np.array_equal(self.offsets, other.offsets)
            and np.array_equal(self.codes, other.codes)
            and np.array_equal(self._without_weights()[1], other._without_weights()[1])
            and self.actions == other.actions
            and (self._inputs, self._attributes) == (other._inputs, other._attributes)  # Ids only name them.
        )

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.codes, self.offsets, self.alphabet, self.terminates, self.weights)
        return Sequences, arguments, self._carried() or None

    def __repr__(self) -> str:
        return (
            f"Sequences(n_sequences={len(self)}, n_symbols={len(self.codes)}, "
            f"alphabet_size={len(self.alphabet)}, terminates={self.terminates})"
        )


def offsets_of(lengths: ArrayLike) -> Indices:
    """Return where each sequence starts when they are stored end to end, and where the last one stops."""
    lengths = np.asarray(lengths, np.int64)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def places_in(lengths: Indices) -> Indices:
    """Return how many steps of its sequence come before each."""
    return _ranges(np.zeros_like(lengths), offsets_of(lengths))


def _ranges(starts: Indices, offsets: Indices) -> Indices:
    """Return runs of consecutive indices from each start, laid end to end at these offsets."""
    return np.repeat(starts - offsets[:-1], offsets[1:] - offsets[:-1]) + np.arange(offsets[-1])


def without_padding(cells: Sequences, width: int) -> Sequences:
    """Cut one sequence of cells into rows of ``width``, and drop the gaps that end each row."""
    rows = cells.codes.reshape(-1, width)
    lengths = ((rows >= 0) * np.arange(1, width + 1)).max(axis=1)
    return Sequences(rows[np.arange(width) < lengths[:, None]], offsets_of(lengths), cells.alphabet)


def is_bag(X: Any) -> bool:
    """Say whether ``X`` is a Dask bag, without importing Dask."""
    return isinstance(X, getattr(sys.modules.get("dask.bag"), "Bag", ()))


def checked_terminates(flag: object) -> bool | None:
    """Return ``flag`` as True, False or None, and refuse anything else."""
    if flag is not None and not isinstance(flag, bool | np.bool_):
        raise InputError(f"terminates is {flag!r}. Give True if sequences end by themselves, else False.")
    return None if flag is None else bool(flag)


def checked_weights(given: ArrayLike, n_sequences: int, name: str) -> Floats:
    """Return a finite weight from 0 up for each sequence. ``name`` is what errors call them."""
    try:
        weights = np.array(given, np.float64)
    except (TypeError, ValueError):
        weights = np.array(np.nan)
    if weights.shape != (n_sequences,) or not np.isfinite(weights).all() or (weights < 0).any():
        raise InputError(
            f"{name} is {reprlib.repr(given)}, and X holds {n_sequences} sequences. Give a flat list of one "
            "weight for each sequence: a finite number that is not negative."
        )
    return weights
