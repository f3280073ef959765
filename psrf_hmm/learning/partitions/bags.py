"""A Dask bag of sequences as training data. Workers count its partitions, and add the counts in a tree.

Every task is a pure function, so Dask can repeat those of a worker that is lost.
"""

from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import InputError, InputTypeError, UnknownSymbolError
from psrf_hmm.learning.partitions.base import Partition, Partitions, Reducer, Result
from psrf_hmm.learning.partitions.picks import Picked, combine, pick
from psrf_hmm.sequences.alphabet import Alphabet, union
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.joining import end_to_end
from psrf_hmm.sequences.ragged import Census, Sequences, offsets_of
from psrf_hmm.sequences.repeats import MOST_DISTINCT, compacted, excess, gathered, lightened
from psrf_hmm.sequences.splitting import Weighted

_FAN_IN = 4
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
    alphabet: Alphabet
    census: Census
    sizes: Indices  # (n_partitions, 2): the sequences and the positions of each
    terminates: bool | None


def survey(bag: Any, alphabet: Alphabet | None, scheduler: Scheduler) -> Survey:
    """Find the labels of a bag, and the size of each partition."""
    found: Survey = scheduler.tree(
        _join_surveys, [_task(_survey, part, alphabet) for part in bag.to_delayed()]
    )
    return found


class Bag(Partitions):
    """A bag that has been surveyed. Its partitions that hold no sequence are left out."""

    def __init__(
        self, bag: Any, found: Survey, alphabet: Alphabet, terminates: bool, scheduler: Scheduler
    ) -> None:
        self.alphabet, self.terminates, self._scheduler = alphabet, terminates, scheduler
        sizes, divisor = found.sizes, excess(found.census.weight)
        self.n_sequences, self.n_positions = sizes.sum(axis=0).tolist()
        pairs = zip(bag.to_delayed(), sizes.tolist(), strict=True)
        self._parts = [
            _task(_read_again, part, alphabet, terminates, size, divisor) for part, size in pairs if size[0]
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

    def prepared(self, build: Callable[..., Any], *arguments: Any) -> Reducer:
        from dask import persist

        kept = [_task(_Kept, part, build, arguments) for part in self._partitions()]
        if self.n_positions <= self._scheduler.room:
            kept = persist(*kept)
        return lambda function, join, *more: self._scheduler.tree(
            join, [_task(_use, part, function, *more) for part in kept]
        )

    def take(self, order: Indices, n_positions: int) -> Weighted:
        """Return the sequences in ``order``, as far as ``n_positions``."""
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

    def compacted(self) -> Sequences | None:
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
    if any(item._actions is not None for item in items):
        raise InputError("A bag takes no actions. Call fit once, with all the sequences in memory.")
    alphabet = reduce(union, (item.alphabet for item in items)) if alphabet is None else alphabet
    terminates = _agreed(item.terminates for item in items)
    sequences = end_to_end([item.recode(alphabet) for item in items]).with_terminates(terminates)
    return sequences if sequences.weights is None else sequences[sequences.weights > 0]


def _agreed(flags: Iterable[bool | None]) -> bool | None:
    stated = set(flags) - {None}
    if len(stated) > 1:
        raise InputError("Some sequences in the bag terminate and some do not. Give all the same terminates.")
    return next(iter(stated), None)


def _survey(partition: Iterable[Any], alphabet: Alphabet | None) -> Survey:
    sequences = _read(partition, alphabet)
    sizes = np.array([[len(sequences), sequences.n_positions]])
    census = Census.of(*sequences._without_weights())
    return Survey(sequences.alphabet, census, sizes, sequences.terminates)


def _join_surveys(surveys: list[Survey]) -> Survey:
    alphabets, censuses, sizes, flags = zip(*surveys, strict=True)
    return Survey(reduce(union, alphabets), reduce(Census.then, censuses), np.vstack(sizes), _agreed(flags))


def _read_again(
    partition: Iterable[Any], alphabet: Alphabet, terminates: bool, size: list[int], divisor: float
) -> Sequences:
    with suppress(UnknownSymbolError):  # The survey met no such symbol.
        sequences = _read(partition, alphabet)
        if [len(sequences), sequences.n_positions] == size:
            weights = lightened(sequences._without_weights()[1], divisor)
            return sequences._with(terminates=terminates, weights=weights)
    raise InputError("The bag gave other data when it was read again. Seed it, or call its persist().")


def _partition(sequences: Sequences, position: int) -> Partition:
    return Partition(*sequences._without_weights(), position)


def _compacted(part: Partition) -> Sequences | None:
    return compacted(part.sequences._with(weights=part.weights))


def _gathered(parts: list[Sequences | None]) -> Sequences | None:
    within = [(part, False) for part in parts if part is not None]
    return gathered(within) if len(within) == len(parts) else None


def _use(kept: _Kept, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(kept.built, *arguments)
