"""A Dask bag of sequences as training data. Workers count its partitions, and add the counts in a tree.

Every task is a pure function, so Dask can repeat those of a worker that is lost.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, reduce
from itertools import repeat
from typing import Any, NamedTuple, cast

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import InputError, UnknownSymbolError
from psrf_hmm.hankel.counted.running import OverBudget, RunningCounts
from psrf_hmm.learning.sources.base import Join, Partition, Reducer, Result, Source, combine, pick
from psrf_hmm.sequences.joining import end_to_end, united
from psrf_hmm.sequences.ragged import Ragged, is_bag, offsets_of
from psrf_hmm.sequences.repeats import MOST_DISTINCT, Census, compacted, excess, gathered, lightened
from psrf_hmm.sequences.splitting import Weighted

Reader = Callable[..., Ragged]
_FAN_IN = 4
_FIRST_BATCH, _BATCH_GROWTH = 2**26, 8  # positions, and a factor
_MOST_KEPT_HERE = 4_000_000  # positions, when the workers are threads of the client
_KEPT_BYTES = 32  # for each position, roughly


class Survey(NamedTuple):
    """What is in some partitions. ``blank`` has all the labels, or is None if there is no sequence."""

    blank: Any
    census: Census
    sizes: Indices  # (n_partitions, 2): the sequences and the positions of each
    has_values: bool


class Bag(Source, ExitStack):
    """A bag, and any bags ``beside`` it, for one fit by Dask's current scheduler. Use it in a ``with``."""

    def __init__(self, bag: Any, **beside: Any) -> None:
        from dask import base, config, local, multiprocessing, system, threaded

        super().__init__()
        for name, other in beside.items():
            if other is not None and not (is_bag(other) and other.npartitions == bag.npartitions):
                raise InputError(f"A bag takes {name} only as a bag with the same partitions, item for item.")
        columns = (repeat(None) if each is None else each.to_delayed() for each in beside.values())
        self._parts: list[Any] = list(map(list, zip(bag.to_delayed(), *columns, strict=False)))
        get, self._options, self._room = base.get_scheduler(), dict[str, Any](), 0.0
        if get in (None, threaded.get, local.get_sync):
            self._room = _MOST_KEPT_HERE
        elif hasattr(getattr(get, "__self__", None), "persist"):  # Only a client's workers can keep results.
            self._room = np.inf
        elif get is multiprocessing.get and config.get("pool", None) is None:  # Or each pass starts a pool.
            n_workers = config.get("num_workers", None) or system.CPU_COUNT
            pool = self.enter_context(ProcessPoolExecutor(n_workers, multiprocessing.get_context()))
            self._options = {"pool": pool, "chunksize": 1}

    def survey(self, read: Reader, settle: Callable[[Any, bool], Ragged]) -> Census:
        """Find the labels and the sizes, before any other call. Partitions with no sequence are left out.

        ``read`` gets a partition of each bag, and ``settle(blank, has_values)`` gives the final labels.
        """
        blank, census, sizes, has_values = self._tree(_join_surveys, _tasks(_survey, self._parts, read))
        self.blank, self._sizes = settle(blank, has_values), sizes[sizes[:, 0] > 0]
        self.n_sequences, self.n_positions = sizes.sum(axis=0).tolist()
        self._parts = [
            _task(_read_again, part, read, self.blank, size, excess(census.weight), int(position))
            for part, size, position in zip(
                self._parts, sizes.tolist(), offsets_of(sizes[:, 1]), strict=False
            )
            if size[0]
        ]
        return census

    def reduce(self, function: Callable[..., Result], join: Join[Result], *arguments: Any) -> Result:
        return cast(Result, self._tree(join, _tasks(function, self._parts, *arguments)))

    def count(self, empty: RunningCounts, n_threads: int) -> RunningCounts:
        reach = _FIRST_BATCH if np.isfinite(empty.budget) else self.n_positions
        if (counts := self._unless_too_large(_count, _add, reach, empty)) is None:
            raise OverBudget
        return cast(RunningCounts, counts)

    def compacted(self) -> Any:
        """Return all the data if few of its sequences are distinct, or else None."""
        return self._unless_too_large(_compacted, _gathered, 2 * MOST_DISTINCT)

    def prepared(self, build: Callable[..., Any], *arguments: Any) -> Reducer:
        from dask import persist

        kept = _tasks(_Kept, self._parts, build, arguments)
        kept = persist(*kept) if self.n_positions <= self._room else kept
        return lambda function, join, *more: self._tree(join, _tasks(_use, kept, function, *more))

    def take(self, order: Indices, n_positions: int) -> Weighted:
        places, firsts = np.argsort(order), offsets_of(self._sizes[:, 0])
        bounds = np.searchsorted(order[places], firsts)
        if np.array_equal(order, np.arange(len(order))):  # The beginning needs only the first partitions.
            bounds = bounds[: self._n_partitions_for(n_positions) + 1]
        groups = np.split(places[: bounds[-1]], bounds[1:-1])
        tasks = [
            _task(pick, part, order[group] - first, group, n_positions)
            for part, group, first in zip(self._parts, groups, firsts, strict=False)
            if len(group)
        ]
        return cast(Weighted, self._tree(combine, tasks, n_positions).data)

    def _n_partitions_for(self, n_positions: int) -> int:
        return int(np.searchsorted(np.cumsum(self._sizes[:, 1]), n_positions)) + 1

    def _tree(self, join: Callable[..., Any], tasks: list[Any], *arguments: Any) -> Any:
        """Join neighbours until one result is left, which keeps the order, and compute it."""
        while len(tasks) > 1:
            tasks = _tasks(
                join, (tasks[at : at + _FAN_IN] for at in range(0, len(tasks), _FAN_IN)), *arguments
            )
        return tasks[0].compute(**self._options)

    def _unless_too_large(self, function: Any, join: Any, reach: int, *arguments: Any) -> Any:
        """Reduce in growing batches, so that a result of None comes before the whole bag is read."""
        total, done = None, 0
        while done < len(self._parts) and (total is not None or not done):
            stop = max(self._n_partitions_for(reach), done + 1)
            more = self._tree(join, _tasks(function, self._parts[done:stop], *arguments))
            total, done, reach = join([total, more]) if done else more, stop, reach * _BATCH_GROWTH
        return total


class _Kept:
    """A partition and what is built from it. If Dask moves or spills it, that is built again."""

    def __init__(self, part: Partition, build: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.part, self.build, self.arguments = part, build, arguments

    @cached_property
    def built(self) -> Any:
        return self.build(self.part, *self.arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Kept, (self.part, self.build, self.arguments)

    def __sizeof__(self) -> int:
        """Dask moves what looks small, and spills by size."""
        return _KEPT_BYTES * self.part.sequences.n_positions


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


def _tasks(function: Callable[..., Any], parts: Iterable[Any], *arguments: Any) -> Any:
    return [_task(function, part, *arguments) for part in parts]


def _read(partition: list[Iterable[Any] | None], read: Reader) -> Any:
    items, *beside = (None if each is None else list(each) for each in partition)
    return read(items, *beside) if items else None


def agreed(flags: Iterable[bool | None]) -> bool | None:
    """Return the ``terminates`` of some parts of a bag, which may not differ."""
    stated = set(flags) - {None}
    if len(stated) > 1:
        raise InputError("Some sequences in the bag terminate and some do not. Give all the same terminates.")
    return next(iter(stated), None)


def _survey(partition: list[Any], read: Reader) -> Survey:
    if (data := _read(partition, read)) is None:
        return Survey(None, Census(), np.zeros((1, 2), np.int64), False)
    sizes = np.array([[len(data), data.n_positions]])
    return Survey(data[:0], Census.of(*data._without_weights()), sizes, not data._gaps.all())


def _join_surveys(surveys: list[Survey]) -> Survey:
    blanks, censuses, sizes, have_values = zip(*surveys, strict=True)
    found = [blank for blank in blanks if blank is not None]
    if len({each.has_actions for each in censuses if each.n_steps}) > 1:
        raise InputError("Some parts of the data have actions and some have none. Give them to all, or none.")
    blank = united(found).with_terminates(agreed(each.terminates for each in found)) if found else None
    return Survey(blank, reduce(Census.then, censuses), np.vstack(sizes), any(have_values))


def _read_again(items: Any, read: Reader, blank: Ragged, size: Any, divisor: float, start: int) -> Partition:
    with suppress(UnknownSymbolError):  # The survey met no such symbol.
        data = _read(items, read)
        if data is not None and [len(data), data.n_positions] == size:
            # Joining gives it the blank's actions and states, and the last part says whether they terminate.
            sequences, weights = end_to_end([data._like(blank), blank])._without_weights()
            return Partition(sequences, lightened(weights, divisor), start)
    raise InputError("The bag gave other data when it was read again. Seed it, or call its persist().")


def _compacted(part: Partition) -> Ragged | None:
    return compacted(part.sequences._with(weights=part.weights))


def _gathered(parts: list[Any]) -> Ragged | None:
    return None if any(part is None for part in parts) else gathered(zip(parts, repeat(False)))


def _count(part: Partition, empty: RunningCounts) -> RunningCounts | None:
    with suppress(OverBudget):  # Dask would log an exception as a failure.
        return replace(empty, position=part.position).add(part.sequences, part.weights).compacted()
    return None


def _add(parts: list[Any]) -> Any:
    with suppress(OverBudget):
        return None if any(part is None for part in parts) else parts[0].then(*parts[1:]).compacted()


def _use(kept: _Kept, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(kept.built, *arguments)
