"""A Dask bag of sequences as training data. Workers count its partitions, and add the counts in a tree.

Every task is a pure function, so Dask can repeat those of a worker that is lost.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import InputError, UnknownSymbolError
from psrf_hmm.hankel.counted.running import OverBudget, RunningCounts
from psrf_hmm.learning.sources.base import Partition, Picked, Reducer, Result, Source, combine, pick
from psrf_hmm.sequences.joining import end_to_end, united
from psrf_hmm.sequences.ragged import Ragged, is_bag, offsets_of
from psrf_hmm.sequences.repeats import MOST_DISTINCT, Census, compacted, excess, gathered, lightened
from psrf_hmm.sequences.splitting import Weighted

# It gets a partition's items, weights and known states, and returns sequences that carry them.
Reader = Callable[..., Ragged]

_FAN_IN = 4
_FIRST_BATCH, _BATCH_GROWTH = 2**26, 8  # positions, and a factor
_MOST_KEPT_HERE = 4_000_000  # positions, when the workers are threads of the client
_KEPT_BYTES = 32  # for each position, roughly


class Scheduler(NamedTuple):
    """The options for ``compute``, and how many positions of data may stay with the workers."""

    options: dict[str, Any]
    room: float

    def tree(self, join: Callable[..., Any], tasks: list[Any], *arguments: Any) -> Any:
        """Join neighbours until one result is left, which keeps the order, and compute it."""
        while len(tasks) > 1:
            tasks = [
                _task(join, tasks[at : at + _FAN_IN], *arguments) for at in range(0, len(tasks), _FAN_IN)
            ]
        return tasks[0].compute(**self.options)


@contextmanager
def current_scheduler() -> Iterator[Scheduler]:
    """Use Dask's scheduler for one fit. That of processes gets one pool, or it would start one each pass."""
    from dask import base, config, local, multiprocessing, system, threaded

    get = base.get_scheduler()
    if get is multiprocessing.get and config.get("pool", None) is None:
        n_workers = config.get("num_workers", None) or system.CPU_COUNT
        with ProcessPoolExecutor(n_workers, multiprocessing.get_context()) as pool:
            yield Scheduler({"pool": pool, "chunksize": 1}, 0)
    elif get in (None, threaded.get, local.get_sync):
        yield Scheduler({}, _MOST_KEPT_HERE)
    else:  # Only a client's workers can keep results. Any other scheduler would bring them here.
        yield Scheduler({}, np.inf if hasattr(getattr(get, "__self__", None), "persist") else 0)


class Survey(NamedTuple):
    """What is in some partitions. ``blank`` has all the labels, or is None if there is no sequence."""

    blank: Any
    census: Census
    sizes: Indices  # (n_partitions, 2): the sequences and the positions of each
    has_values: bool


def partitions_of(bag: Any, **beside: Any) -> list[Any]:
    """Return a task for each partition of a bag, with that of each of the bags ``beside`` it, or None."""
    for name, other in beside.items():
        if other is not None and not (is_bag(other) and other.npartitions == bag.npartitions):
            raise InputError(
                f"A bag takes {name} only as a bag with the same partitions, and an item for each sequence."
            )
    columns = [
        [None] * bag.npartitions if each is None else each.to_delayed() for each in (bag, *beside.values())
    ]
    return list(map(list, zip(*columns, strict=True)))


def survey(parts: list[Any], read: Reader, scheduler: Scheduler) -> Survey:
    """Find the labels of the partitions, and the size of each."""
    found: Survey = scheduler.tree(_join_surveys, [_task(_survey, part, read) for part in parts])
    return found


class Bag(Source):
    """Partitions that have been surveyed. Those that hold no sequence are left out."""

    def __init__(self, parts: list[Any], read: Reader, found: Survey, scheduler: Scheduler) -> None:
        self.blank, self._scheduler = found.blank, scheduler
        sizes, divisor = found.sizes, excess(found.census.weight)
        self.n_sequences, self.n_positions = sizes.sum(axis=0).tolist()
        pairs = zip(parts, sizes.tolist(), strict=True)
        self._parts = [
            _task(_read_again, part, read, self.blank, size, divisor) for part, size in pairs if size[0]
        ]
        self._sizes, self.n_partitions = sizes[sizes[:, 0] > 0], len(self._parts)

    def reduce(
        self,
        function: Callable[..., Result],
        join: Callable[[list[Result]], Result],
        *arguments: Any,
        among: slice = slice(None),
    ) -> Result:
        tasks = [_task(function, part, *arguments) for part in self._partitions()[among]]
        result: Result = self._scheduler.tree(join, tasks)
        return result

    def count(self, empty: RunningCounts, n_threads: int) -> RunningCounts:
        # Under a budget, batches grow, so that an attempt that fails has not read the whole bag.
        counts, done, reach = empty, 0, _FIRST_BATCH if np.isfinite(empty.budget) else self.n_positions
        while done < self.n_partitions:
            stop = max(self.n_partitions_for(reach), done + 1)
            if (more := self.reduce(_count, _add, empty, among=slice(done, stop))) is None:
                raise OverBudget
            counts, done, reach = counts.then(more), stop, reach * _BATCH_GROWTH
        return counts

    def prepared(self, build: Callable[..., Any], *arguments: Any) -> Reducer:
        from dask import persist

        kept = [_task(_Kept, part, build, arguments) for part in self._partitions()]
        if self.n_positions <= self._scheduler.room:
            kept = persist(*kept)
        return lambda function, join, *more: self._scheduler.tree(
            join, [_task(_use, part, function, *more) for part in kept]
        )

    def take(self, order: Indices, n_positions: int) -> Weighted:
        places, firsts = np.argsort(order), offsets_of(self._sizes[:, 0])
        bounds = np.searchsorted(order[places], firsts)
        if np.array_equal(order, np.arange(len(order))):  # The beginning needs only the first partitions.
            bounds = bounds[: self.n_partitions_for(n_positions) + 1]
        groups = np.split(places[: bounds[-1]], bounds[1:-1])
        tasks = [
            _task(pick, part, order[group] - first, group, n_positions)
            for part, group, first in zip(self._parts, groups, firsts, strict=False)
            if len(group)
        ]
        picked: Picked = self._scheduler.tree(combine, tasks, n_positions)
        return picked.data

    def compacted(self) -> Ragged | None:
        """Return all the data if few of its sequences are distinct. Its beginning mostly settles that."""
        n_first = self.n_partitions_for(2 * MOST_DISTINCT)
        first = self.reduce(_compacted, _gathered, among=slice(n_first))
        if first is None or n_first >= self.n_partitions:
            return first
        return _gathered([first, self.reduce(_compacted, _gathered, among=slice(n_first, None))])

    def n_partitions_for(self, n_positions: int) -> int:
        """Return how many partitions hold the first ``n_positions``."""
        return int(np.searchsorted(np.cumsum(self._sizes[:, 1]), n_positions)) + 1

    def _partitions(self) -> list[Any]:
        pairs = zip(self._parts, offsets_of(self._sizes[:, 1]).tolist(), strict=False)
        return [_task(_partition, part, position) for part, position in pairs]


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


def _read_again(partition: list[Any], read: Reader, blank: Ragged, size: list[int], divisor: float) -> Ragged:
    with suppress(UnknownSymbolError):  # The survey met no such symbol.
        data = _read(partition, read)
        if data is not None and [len(data), data.n_positions] == size:
            data = data._like(blank)._with(weights=lightened(data._without_weights()[1], divisor))
            # Joining gives it the blank's actions and states, and the last part says whether they terminate.
            return end_to_end([data, blank])
    raise InputError("The bag gave other data when it was read again. Seed it, or call its persist().")


def _partition(sequences: Ragged, position: int) -> Partition:
    return Partition(*sequences._without_weights(), position)


def _compacted(part: Partition) -> Ragged | None:
    return compacted(Weighted(part.sequences, part.weights).as_one)


def _gathered(parts: list[Ragged | None]) -> Ragged | None:
    within = [(part, False) for part in parts if part is not None]
    return gathered(within) if len(within) == len(parts) else None


def _count(part: Partition, empty: RunningCounts) -> RunningCounts | None:
    """Return None for counts past the budget. Dask would log an exception as a failure."""
    try:
        return replace(empty, position=part.position).add(part.sequences, part.weights).compacted()
    except OverBudget:
        return None


def _add(parts: list[RunningCounts | None]) -> RunningCounts | None:
    within = [part for part in parts if part is not None]
    try:
        return within[0].then(*within[1:]).compacted() if len(within) == len(parts) else None
    except OverBudget:
        return None


def _use(kept: _Kept, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(kept.built, *arguments)
