"""Counting the grams of sequences, and adding up the counts of partitions."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices, sum_by
from psrf_hmm.kernels.ngram import lengthen_grams
from psrf_hmm.learning.sources.base import Partition, Source
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Sequences

_BYTES_PER_GRAM = 200


class Level(NamedTuple):
    """The grams of one length. ``parents`` and ``suffixes`` index the level before."""

    parents: Codes
    suffixes: Codes
    symbols: Codes
    counts: Floats
    held_out: Floats


class Grams:
    """The grams of training data, and of any held-out data, counted to greater lengths on demand."""

    def __init__(
        self, sequences: Sequences, weights: Floats, held_out: tuple[Sequences, Floats] | None = None
    ):
        self.end = len(sequences.alphabet)
        self.n_events = self.end + bool(sequences.terminates)
        parts = [_tokens(sequences, weights)] + ([_tokens(*held_out)] if held_out else [])
        self.tokens, self.weights = map(np.concatenate, zip(*parts, strict=True))
        self.n_training = len(parts[0][0])
        self.longest = 2 + int(sequences.lengths.max(initial=0))
        places = np.flatnonzero((self.tokens != GAP) & (self.tokens <= self.end))
        keys = self.tokens[places].astype(np.min_scalar_type(self.end))  # NumPy radix-sorts short keys.
        self.by_token: Indices = places[np.argsort(keys, kind="stable")]
        self.grams: Codes = self.tokens
        roots = np.zeros(self.end + 2, np.int32)
        self.levels = [Level(roots, roots, np.arange(len(roots), dtype=np.int32), *self._sums(len(roots)))]

    def _sums(self, n_grams: int) -> tuple[Floats, Floats]:
        cells, cut = self.grams + np.intp(1), self.n_training
        return (
            np.bincount(cells[:cut], self.weights[:cut], n_grams + 1)[1:].astype(float, copy=False),
            np.bincount(cells[cut:], self.weights[cut:], n_grams + 1)[1:].astype(float, copy=False),
        )

    def up_to(self, order: int) -> list[Level]:
        """Return the levels of grams of length 1 to ``order``, or as far as there are any."""
        order, n_places = min(order, self.longest), len(self.by_token)
        n_grams = np.exp(np.minimum(np.arange(1, order + 1) * np.log(self.end + 2), np.log(n_places + 1)))
        check_memory(_BYTES_PER_GRAM * n_grams.sum(), f"An n-gram of order {order}", "Lower order.")
        while len(self.levels) < order:
            shorter, self.grams = self.grams, np.full(len(self.tokens), GAP, np.int32)
            cursors = np.zeros(len(self.levels[-1].symbols) + 1, np.int64)
            ordered, places = np.empty(n_places, np.int64), np.empty(n_places, np.int64)
            count = lengthen_grams(self.tokens, self.by_token, shorter, cursors, ordered, self.grams, places)
            places = places[:count]
            self.levels.append(
                Level(shorter[places - 1], shorter[places], self.tokens[places], *self._sums(count))
            )
        return self.levels[:order]


def _tokens(sequences: Sequences, weights: Floats) -> tuple[Codes, Floats]:
    """Put a start mark, of weight 0, before each sequence and its end after it."""
    end = len(sequences.alphabet)
    starts = sequences.offsets + 2 * np.arange(len(sequences) + 1)
    is_symbol = np.ones(starts[-1], bool)
    is_symbol[starts[:-1]] = is_symbol[starts[1:] - 1] = False
    tokens = np.full(starts[-1], end if sequences.terminates else GAP, np.int32)
    tokens[is_symbol], tokens[starts[:-1]] = sequences.codes, end + 1
    token_weights = np.repeat(weights, np.diff(starts))
    token_weights[starts[:-1]] = 0.0
    return tokens, token_weights


class SummedGrams:
    """Does as ``Grams`` for data in partitions, of which ``held_out`` is a small part.

    Attributes
    ----------
    whole : list of Level
        The counts of all the data so far, which include what is held out.
    """

    def __init__(self, data: Source, held_out: tuple[Sequences, Floats]) -> None:
        self.n_events = len(data.alphabet) + data.terminates
        self.whole: list[Level] = []
        self._data, self._held_out, self._order = data, Grams(*held_out), 0
        self._levels: list[Level] = []

    def up_to(self, order: int) -> list[Level]:
        """Return the levels of grams of length 1 to ``order``. A longer order reads the data again."""
        if order > self._order:
            self._order, self.whole = order, count_grams(self._data, order)
            moved = [
                level._replace(counts=-level.counts, held_out=level.counts)
                for level in self._held_out.up_to(order)
            ]
            # A piece of a long sequence has a start that the data lacks, which would count below 0.
            self._levels = [
                level._replace(counts=level.counts.clip(0)) for level in _add([self.whole, moved])
            ]
        return self._levels[:order]

    def expected_size(self, order: int) -> float:
        """Return how many grams there are up to ``order``, if the levels go on growing as the last did."""
        sizes = [1, *(len(level.symbols) for level in self.whole)]
        while len(sizes) <= order:
            sizes.append(min(sizes[-1] ** 2 // max(sizes[-2], 1), self._data.n_positions))
        return sum(sizes)


def count_grams(data: Source, order: int) -> list[Level]:
    """Return the levels of grams of length 1 to ``order``, which are counted where the partitions lie."""
    return data.reduce(_count, _add, order)


def _count(part: Partition, order: int) -> list[Level]:
    return Grams(part.sequences, part.weights).up_to(order)


def _add(parts: list[list[Level]]) -> list[Level]:
    """Return the levels of all the parts together, whose grams are again sorted by context and then event."""
    order, base = max(map(len, parts)), len(parts[0][0].symbols)
    n_grams = max(sum(len(level.symbols) for level in part) for part in parts)
    check_memory(_BYTES_PER_GRAM * n_grams, f"An n-gram of order {order}", "Lower order.")
    numbered = [(part, np.zeros(1, np.int64)) for part in parts]  # with new numbers for the level before
    total = []
    for index in range(order):
        rows = [(part[index], numbers) for part, numbers in numbered if index < len(part)]
        keys = np.concatenate([numbers[level.parents] * base + level.symbols for level, numbers in rows])
        distinct, places = np.unique(keys, return_inverse=True)
        suffixes = np.empty(len(distinct), np.int32)
        suffixes[places] = np.concatenate([numbers[level.suffixes] for level, numbers in rows])
        counts = sum_by(places, np.concatenate([level.counts for level, _ in rows]), len(distinct))
        held_out = sum_by(places, np.concatenate([level.held_out for level, _ in rows]), len(distinct))
        parents, symbols = (column.astype(np.int32) for column in np.divmod(distinct, base))
        total.append(Level(parents, suffixes, symbols, counts, held_out))
        bounds = np.cumsum([len(level.symbols) for level, _ in rows])[:-1]
        parts = [part for part in parts if index < len(part)]
        numbered = list(zip(parts, np.split(places, bounds), strict=True))
    return total
