"""What a learner may ask of its training data: a sample of it, or a reduction over its parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.hankel.counted.running import RunningCounts
from psrf_hmm.learning.state_labels import read_states
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.joining import end_to_end, glued
from psrf_hmm.sequences.ragged import Ragged, checked_weights, offsets_of
from psrf_hmm.sequences.repeats import excess, lightened, tallied
from psrf_hmm.sequences.splitting import Weighted, earliest, n_observed, size_of, take, thinned

Result = TypeVar("Result")
Join = Callable[[list[Result]], Result]
# Called as ``Source.reduce`` is, but its function gets what was built from each partition.
Reducer = Callable[..., Any]
SAMPLE_POSITIONS = 1_000_000
_PIECE = 20_000  # Long sequences are sampled in pieces, so that the sample is not just their beginning.


class Partition(NamedTuple):
    """Whole sequences and their weights. ``position`` is how many positions come before them in the data."""

    sequences: Any  # Sequences or Rows, with any actions and known states
    weights: Floats
    position: int


class Source(ABC):
    """Weighted sequences of symbols or of rows, of which a learner sees a sample, or what it reduces them to.

    Attributes
    ----------
    blank : Sequences or Rows
        No sequences, with the ``terminates``, columns and labels that every part has. Those are the labels of
        the symbols or categories, of the actions and of the known states.
    everything : Sequences, Rows or None
        All the sequences with their weights, if they are in memory.
    """

    blank: Any
    n_sequences: int
    n_positions: int
    everything: Any = None

    @property
    def alphabet(self) -> Alphabet:
        return Alphabet(self.blank.alphabet)

    @property
    def terminates(self) -> bool:
        return bool(self.blank.terminates)

    @abstractmethod
    def take(self, order: Indices, n_positions: int) -> Weighted:
        """Return the sequences in ``order``, as far as ``n_positions``."""

    def reduce(self, function: Callable[..., Result], join: Join[Result], *arguments: Any) -> Result:
        """Call ``function(partition, *arguments)`` on each, and join neighbours until one result is left."""
        raise NotImplementedError

    @abstractmethod
    def count(self, empty: RunningCounts, n_threads: int) -> RunningCounts:
        """Count the windows of all the data, by the scheme and within the budget of ``empty``."""

    def prepared(self, build: Callable[..., Any], *arguments: Any) -> Reducer:
        """Prepare for many passes. ``build(partition, *arguments)`` is kept wherever there is room."""
        raise NotImplementedError


class InMemory(Source):
    """Data that is at hand, as one partition. ``last`` is its last row before equal ones were merged."""

    def __init__(self, sequences: Any, weights: Floats) -> None:
        self.sequences, self.weights, self.everything = sequences, weights, sequences._with(weights=weights)
        self.blank, self.n_sequences, self.n_positions = sequences[:0], len(sequences), sequences.n_positions
        self.last: Any = None

    @classmethod
    def tallied(cls, sequences: Ragged, weights: Floats) -> Self:
        """Return the data with equal rows merged, and with no huge weight."""
        data = cls(*tallied(sequences, weights))
        last = sequences[-1:] if len(sequences) > 1 else sequences
        data.last = last._with(weights=lightened(weights[-1:], excess(weights.sum())))
        return data

    def take(self, order: Indices, n_positions: int) -> Weighted:
        return take(self.sequences, self.weights, order, n_positions)

    def reduce(self, function: Callable[..., Result], join: Join[Result], *arguments: Any) -> Result:
        return function(Partition(self.sequences, self.weights, 0), *arguments)

    def count(self, empty: RunningCounts, n_threads: int) -> RunningCounts:
        return empty.add(self.sequences, self.weights, False, n_threads)

    def prepared(self, build: Callable[..., Any], *arguments: Any) -> Reducer:
        built = build(Partition(self.sequences, self.weights, 0), *arguments)
        return lambda function, join, *more: function(built, *more)


class InPieces(Source):
    """Data that ``read`` yields as ``(sequences, continues)``, each time from the start, as a file does.

    A sequence may not fit in memory, so there are no partitions to reduce. Only the spectral fit takes it.
    """

    def __init__(
        self, read: Callable[[], Iterator[Any]], blank: Ragged, n_sequences: int, n_positions: int
    ) -> None:
        self._read, self.blank, self.n_sequences, self.n_positions = read, blank, n_sequences, n_positions

    def take(self, order: Indices, n_positions: int) -> Weighted:
        places = np.argsort(order)
        wanted, stop, kept = order[places], 0, list[Picked]()
        for piece, continues in self._pieces():
            first, stop = stop - continues, stop - continues + len(piece.weights)
            here = slice(*np.searchsorted(wanted, [first, stop]))
            if here.start == here.stop:
                continue
            picked = pick(piece, wanted[here] - first, places[here], n_positions)
            kept = [combine([*kept, picked], n_positions)]
            is_full = size_of(kept[0].data.sequences) == n_positions
            # The last sequence read may go on, which matters unless it is the last of a full sample.
            if is_full and (places[np.searchsorted(wanted, stop - 1) :] >= kept[0].places[-1]).all():
                break
        return kept[0].data

    def count(self, empty: RunningCounts, n_threads: int) -> RunningCounts:
        counts = empty
        for piece, continues in self._pieces():
            counts = counts.add(*piece, continues, n_threads)
        return counts

    def _pieces(self) -> Iterator[tuple[Weighted, bool]]:
        ends = self.terminates
        for piece, continues in self._read():
            yield Weighted(*piece._like(self.blank).with_terminates(ends)._without_weights()), continues


def weighed(data: Ragged, sample_weight: Any, states: Any) -> tuple[Any, Flags]:
    """Return the sequences of positive weight, with their weights and known states, and which they are."""
    weights = data._without_weights()[1]
    given = 1.0 if sample_weight is None else checked_weights(sample_weight, len(data), "sample_weight")
    with np.errstate(over="ignore"):
        if np.isinf((weights := weights * given).sum()):
            raise InputError("The weights add up to infinity. Divide them all by one number.")
    is_kept = weights > 0
    kept = data._with(weights=weights) if is_kept.all() else data._with(weights=weights)[is_kept]
    return kept if states is None else kept._with(_states=read_states(states, data.lengths, is_kept)), is_kept


class Picked(NamedTuple):
    """Sequences of one part of the data, with the place that each is to have in a sample of the whole."""

    places: Indices
    data: Weighted


def pick(part: Partition | Weighted, indices: Indices, places: Indices, n_positions: int) -> Picked:
    """Return those of the sequences at ``indices`` that could be within a sample of ``n_positions``."""
    order = np.argsort(places, kind="stable")
    data = take(part.sequences, part.weights, indices[order], n_positions)
    return Picked(places[order][: len(data.weights)], data)


def combine(parts: list[Picked], n_positions: int) -> Picked:
    """Keep the first ``n_positions`` of several parts. Pieces with the same place are joined."""
    places = np.concatenate([part.places for part in parts])
    order = np.argsort(places, kind="stable")
    sequences = end_to_end([part.data.as_one for part in parts])
    begins = np.diff(places[order], prepend=-1) > 0
    whole, weights = glued(sequences[order], begins)._without_weights()
    data = take(whole, weights, np.arange(len(whole)), n_positions)
    return Picked(places[order][begins][: len(data.weights)], data)


def draw_sample(data: Source, rng: np.random.Generator) -> Weighted:
    """Return all the data, or the random ``SAMPLE_POSITIONS`` on which EM and n-grams make their choices.

    Each piece gets a random number that depends only on its place in the data, and those with the lowest
    numbers are kept. So the sample is the same however the data is partitioned.
    """
    if data.n_positions > SAMPLE_POSITIONS:
        times, rows = data.reduce(_random_pieces, _join_pieces, int(rng.integers(2**62)))
        return thinned(times.view(np.float64), rows, SAMPLE_POSITIONS)
    return data.take(np.arange(data.n_sequences), SAMPLE_POSITIONS)


def _random_pieces(part: Partition, seed: int) -> Picked:
    """Return the earliest pieces, whose times come from their positions. A sequence that ends is not cut."""
    from pandas.util import hash_array

    pieces, offsets = part.sequences, part.sequences.offsets
    counts = np.maximum(pieces.lengths // _PIECE * (not pieces.terminates), 1)
    owners = np.repeat(np.arange(len(pieces)), counts)
    starts = offsets[owners] + (np.arange(len(owners)) - offsets_of(counts)[owners]) * _PIECE
    if len(owners) > len(pieces):
        pieces = pieces._pieces(starts, np.diff(starts, append=offsets[-1]), owners)
    uniforms = (hash_array(seed + part.position + starts + owners) >> np.uint64(11)) / 2.0**53
    times, rows = earliest(pieces, part.weights[owners], uniforms, SAMPLE_POSITIONS)
    return Picked(times.view(np.int64), rows)  # Positive floats sort as their bits do.


def _join_pieces(parts: list[Picked]) -> Picked:
    telling = [each for each in parts if each.data[0].terminates or n_observed(each.data[0]).any()]
    return combine(telling or parts, SAMPLE_POSITIONS)
