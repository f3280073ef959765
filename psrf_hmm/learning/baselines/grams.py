"""Counting the grams of sequences, and adding up the counts of partitions."""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices, sum_by
from psrf_hmm.hankel.counted.windows import renumber
from psrf_hmm.learning.sources.base import Partition, Source
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted

_BYTES_PER_GRAM = 200


class Level(NamedTuple):
    """The grams of one length, in sorted order. ``parents`` and ``suffixes`` index the level before."""

    parents: Codes
    suffixes: Codes
    symbols: Codes
    counts: Floats
    held_out: Floats


class Grams:
    """The grams of training data, and of any held-out data, counted to greater lengths on demand."""

    def __init__(self, training: Weighted, *held_out: Weighted) -> None:
        parts, base = [_tokens(*part) for part in (training, *held_out)], len(training.sequences.alphabet) + 2
        self.tokens, self.weights = map(np.concatenate, zip(*parts, strict=True))
        self.n_training, self.longest = len(parts[0][0]), 2 + int(training.sequences.lengths.max(initial=0))
        self.is_event = (self.tokens != GAP) & (self.tokens < base - 1)
        self.grams = self.tokens  # The number of the longest gram so far that ends at each token.
        roots = np.zeros(base, np.int32)
        self.levels = [Level(roots, roots, np.arange(base, dtype=np.int32), *self._sums(base))]

    def _sums(self, n_grams: int) -> list[Floats]:
        sides = slice(self.n_training), slice(self.n_training, None)
        return [sum_by(self.grams[side] + np.intp(1), self.weights[side], n_grams + 1)[1:] for side in sides]

    def up_to(self, order: int) -> list[Level]:
        """Return the levels of grams of length 1 to ``order``, or as far as there are any."""
        order, base = min(order, self.longest), len(self.levels[0].symbols)
        sizes = np.exp(np.minimum(np.arange(1, order + 1) * np.log(base), np.log(len(self.tokens) + 1)))
        check_memory(_BYTES_PER_GRAM * sizes.sum(), f"An n-gram of order {order}", "Lower order.")
        while len(self.levels) < order:
            shorter, self.grams = self.grams, np.full_like(self.tokens, GAP)
            places = 1 + np.flatnonzero(self.is_event[1:] & (shorter[:-1] != GAP))
            self.grams[places], firsts = _numbered(shorter[places - 1], self.tokens[places], base)
            at = places[firsts]
            self.levels.append(Level(shorter[at - 1], shorter[at], self.tokens[at], *self._sums(len(at))))
        return self.levels[:order]


def _tokens(sequences: Sequences, weights: Floats) -> tuple[Codes, Floats]:
    """Put a start mark, of weight 0, before each sequence and its end after it."""
    end, starts = len(sequences.alphabet), sequences.offsets + 2 * np.arange(len(sequences) + 1)
    marks = np.tile([end + 1, end if sequences.terminates else GAP], len(sequences))
    tokens = np.insert(sequences.codes, np.repeat(sequences.offsets, 2)[1:-1], marks)
    return tokens, np.repeat(weights, np.diff(starts)) * (tokens <= end)


def _numbered(contexts: Codes, symbols: Codes, base: int) -> tuple[Codes, Indices]:
    """Return the number of each gram in sorted order, and a place at which each number occurs."""
    keys = contexts * np.int64(base) + symbols
    firsts = renumber(keys, int(keys.max(initial=0)) + 1)
    order = np.argsort(contexts[firsts] * np.int64(base) + symbols[firsts])
    ranks = np.empty(len(firsts), np.int32)
    ranks[order] = np.arange(len(order))
    return ranks[keys], firsts[order]


def count_grams(data: Source, order: int) -> list[Level]:
    """Return the levels of grams of length 1 to ``order``, which are counted where the partitions lie."""
    return data.reduce(_count, _add, order)


def holding_out(whole: list[Level], part: list[Level]) -> list[Level]:
    """Return the levels of all the data, with the counts of a part of it moved to ``held_out``."""
    moved = [level._replace(counts=-level.counts, held_out=level.counts) for level in part]
    # A piece of a long sequence has a start that the data lacks, which would count below 0.
    return [level._replace(counts=level.counts.clip(0)) for level in _add([whole, moved])]


def _count(part: Partition, order: int) -> list[Level]:
    return Grams(Weighted(part.sequences, part.weights)).up_to(order)


def _add(parts: list[list[Level]]) -> list[Level]:
    """Return the levels of all the parts together."""
    n_grams = max(sum(len(level.symbols) for level in part) for part in parts)
    check_memory(_BYTES_PER_GRAM * n_grams, f"An n-gram of {n_grams:,} grams", "Lower order.")
    total, numbers = [], [np.zeros(1, np.int32)] * len(parts)  # Each part's new numbers for the last level.
    for levels in zip_longest(*sorted(parts, key=len, reverse=True)):
        moved = [
            level._replace(parents=new[level.parents], suffixes=new[level.suffixes])
            for level, new in zip(filter(None, levels), numbers, strict=False)
        ]
        parents, suffixes, symbols, *counts = map(np.concatenate, zip(*moved, strict=True))
        places, at = _numbered(parents, symbols, len(parts[0][0].symbols))
        total.append(Level(parents[at], suffixes[at], symbols[at], *(sum_by(places, row) for row in counts)))
        numbers = np.split(places, np.cumsum([len(level.symbols) for level in moved])[:-1])
    return total
