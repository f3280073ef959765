"""A Dask bag of sequences as training data. Workers count its partitions, and add the counts in a tree.

Every task is a pure function, so Dask can repeat those of a worker that is lost.
"""

from collections.abc import Callable, Iterable, Sized
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import InputError, InputTypeError, UnknownSymbolError
from psrf_hmm.hankel.counted.running import OverBudget, RunningCounts
from psrf_hmm.learning.spectral.controlled import refuse_actions
from psrf_hmm.learning.spectral.streaming.chunks import union
from psrf_hmm.learning.spectral.streaming.samples import Picked, combine, pick
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.joining import end_to_end
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.sequences.splitting import Weighted

_FAN_IN = 4
_BATCH_GROWTH = 8


class Survey(NamedTuple):
    alphabet: Alphabet
    has_symbols: bool
    sizes: Indices  # (n_partitions, 2): the sequences and the positions of each
    terminates: bool | None


def survey(bag: Any, alphabet: Alphabet | None) -> Survey:
    """Find the labels of a bag, and the size of each partition."""
    return _tree(_join_surveys, [_task(_survey, part, alphabet) for part in bag.to_delayed()])


class InBag:
    """``Data`` in a bag that has been surveyed. Under a budget, ``first_batch`` positions are tried first."""

    everything = None

    def __init__(
        self, bag: Any, sizes: Indices, alphabet: Alphabet, terminates: bool, first_batch: int = 2**26
    ) -> None:
        self.alphabet, self._sizes, self._first_batch = alphabet, sizes, first_batch
        self.n_sequences, self.n_positions = sizes.sum(axis=0).tolist()
        pairs = zip(bag.to_delayed(), sizes.tolist(), strict=True)
        self._parts = [_task(_read_again, part, alphabet, terminates, size) for part, size in pairs]

    def take(self, order: Indices, n_positions: int) -> Weighted:
        places, firsts = np.argsort(order), offsets_of(self._sizes[:, 0])
        bounds = np.searchsorted(order[places], firsts)
        if np.array_equal(order, np.arange(len(order))):  # The beginning needs only the first partitions.
            bounds = bounds[: self._n_parts_for(n_positions) + 1]
        groups = np.split(places[: bounds[-1]], bounds[1:-1])
        tasks = [
            _task(pick, part, order[group] - first, group, n_positions)
            for part, group, first in zip(self._parts, groups, firsts, strict=False)
            if len(group)
        ]
        picked: Picked = _tree(combine, tasks, n_positions)
        return picked.data

    def count(self, empty: RunningCounts, n_threads: int) -> RunningCounts:
        firsts = offsets_of(self._sizes[:, 1]).tolist()
        tasks = [_task(_count, part, empty, first) for part, first in zip(self._parts, firsts, strict=False)]
        # Under a budget, batches grow, so that an attempt that fails has not read the whole bag.
        counts, done, reach = empty, 0, self._first_batch if np.isfinite(empty.budget) else self.n_positions
        while done < len(tasks):
            stop = max(self._n_parts_for(reach), done + 1)
            if (more := _tree(_add, tasks[done:stop])) is None:
                raise OverBudget
            counts, done, reach = counts.then(more), stop, reach * _BATCH_GROWTH
        return counts

    def _n_parts_for(self, n_positions: int) -> int:
        return int(np.searchsorted(np.cumsum(self._sizes[:, 1]), n_positions)) + 1


class _Step:
    """A function with its last arguments, hidden from Dask, which would take tuples and dataclasses apart.

    If the arguments were tasks of their own, Dask would move every partition to the worker that held them.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments, self.__name__ = function, arguments, function.__name__.strip("_")

    def __call__(self, data: Any) -> Any:
        return self.function(data, *self.arguments)


def _task(function: Callable[..., Any], data: Any, *arguments: Any) -> Any:
    from dask import delayed

    return delayed(_Step(function, *arguments), pure=False)(data)


def _tree(join: Callable[..., Any], tasks: list[Any], *arguments: Any) -> Any:
    """Join neighbours until one result is left, which keeps the order, and compute it."""
    while len(tasks) > 1:
        tasks = [_task(join, tasks[at : at + _FAN_IN], *arguments) for at in range(0, len(tasks), _FAN_IN)]
    return tasks[0].compute()


def _read(partition: Iterable[Any], alphabet: Alphabet | None) -> Sequences:
    items = list(partition)
    if items and all(isinstance(item, Sequences) for item in items):
        return _joined(items, alphabet)
    for item in items:
        if not isinstance(item, Sized) or isinstance(item, dict | set | frozenset | Sequences):
            raise InputTypeError(
                f"The bag holds a {type(item).__name__}. Make each item a list, string or array, or else "
                "make every item a Sequences."
            )
    if items and all(len(item) == 1 for item in items):  # Alone, [[0], [1]] could be read as one sequence.
        return as_sequences([*items, items[0][:0]], alphabet=alphabet)[:-1]
    return as_sequences(items, alphabet=alphabet)


def _joined(items: list[Sequences], alphabet: Alphabet | None) -> Sequences:
    for item in items:
        refuse_actions(item, "A bag")
    if any(item.weights is not None for item in items):
        raise InputError("The bag holds sequences with weights. Give those to partial_fit, one at a time.")
    alphabet = reduce(union, (item.alphabet for item in items)) if alphabet is None else alphabet
    terminates = _agreed(item.terminates for item in items)
    return end_to_end([item.recode(alphabet) for item in items]).with_terminates(terminates)


def _agreed(flags: Iterable[bool | None]) -> bool | None:
    stated = set(flags) - {None}
    if len(stated) > 1:
        raise InputError("Some sequences in the bag terminate and some do not. Give all the same terminates.")
    return next(iter(stated), None)


def _survey(partition: Iterable[Any], alphabet: Alphabet | None) -> Survey:
    sequences = _read(partition, alphabet)
    sizes = np.array([[len(sequences), sequences.n_positions]])
    return Survey(
        sequences.alphabet, bool(sequences.codes.max(initial=GAP) > GAP), sizes, sequences.terminates
    )


def _join_surveys(surveys: list[Survey]) -> Survey:
    alphabets, have_symbols, sizes, flags = zip(*surveys, strict=True)
    return Survey(reduce(union, alphabets), any(have_symbols), np.vstack(sizes), _agreed(flags))


def _read_again(partition: Iterable[Any], alphabet: Alphabet, terminates: bool, size: list[int]) -> Sequences:
    with suppress(UnknownSymbolError):  # The survey met no such symbol.
        sequences = _read(partition, alphabet)
        if [len(sequences), sequences.n_positions] == size:
            return sequences.with_terminates(terminates)
    raise InputError("The bag gave other data when it was read again. Seed it, or call its persist().")


def _count(sequences: Sequences, empty: RunningCounts, position: int) -> RunningCounts | None:
    """Return None for counts past the budget. Dask would log an exception as a failure."""
    try:
        return replace(empty, position=position).add(sequences, np.ones(len(sequences))).compacted()
    except OverBudget:
        return None


def _add(parts: list[RunningCounts | None]) -> RunningCounts | None:
    within = [part for part in parts if part is not None]
    try:
        return within[0].then(*within[1:]).compacted() if len(within) == len(parts) else None
    except OverBudget:
        return None
