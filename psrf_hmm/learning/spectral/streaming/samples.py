"""Bounded samples of data that may be too large to hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Indices
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.sequences.splitting import Weighted, head, take

_MOST_PIECES = 64


def _end_to_end(parts: Sequence[Weighted], alphabet: Alphabet) -> Weighted:
    codes = np.concatenate([part.sequences.recode(alphabet).codes for part in parts])
    offsets = offsets_of(np.concatenate([part.sequences.lengths for part in parts]))
    sequences = Sequences(codes, offsets, alphabet, parts[-1].sequences.terminates)
    return Weighted(sequences, np.concatenate([part.weights for part in parts]))


def _glued(data: Weighted, begins: Flags) -> Weighted:
    """Append each sequence for which ``begins`` is False to the sequence before it."""
    sequences = data.sequences
    offsets = sequences.offsets[np.append(begins, True)]
    glued = Sequences(sequences.codes, offsets, sequences.alphabet, sequences.terminates)
    return Weighted(glued, data.weights[begins])


@dataclass(frozen=True, eq=False)
class Head:
    """The first ``limit`` positions of data that comes in pieces. ``n_positions`` is how many were seen."""

    limit: int
    n_positions: int = 0
    pieces: tuple[tuple[Weighted, bool], ...] = ()

    @property
    def is_whole(self) -> bool:
        return self.n_positions <= self.limit

    def add(self, data: Weighted, continues: bool = False) -> "Head":
        """Return the head after more data, whose alphabet has all the labels so far."""
        if not self.is_whole or not len(data.sequences):
            return self
        continues = continues and bool(self.pieces)
        piece = head(*data, self.limit - self.n_positions + 1)
        n_positions = self.n_positions + data.sequences.n_positions - continues
        grown = Head(self.limit, n_positions, (*self.pieces, (piece, continues)))
        if len(grown.pieces) < _MOST_PIECES and grown.is_whole:
            return grown
        return replace(grown, pieces=((grown.joined(data.sequences.alphabet), False),))

    def then(self, other: "Head", alphabet: Alphabet) -> "Head":
        """Return the head of our data followed by the other's."""
        if not self.is_whole or not other.pieces:
            return self
        n_positions = self.n_positions + other.n_positions
        if not other.is_whole:  # What it has dropped is lost, even if our limit is higher.
            n_positions = max(n_positions, self.limit + 1)
        return replace(self.add(other.joined(alphabet)), n_positions=n_positions)

    def joined(self, alphabet: Alphabet) -> Weighted:
        data = _end_to_end([piece for piece, _ in self.pieces], alphabet)
        begins = np.ones(len(data.weights), bool)
        firsts = offsets_of([len(piece.weights) for piece, _ in self.pieces])[:-1]
        begins[firsts] = [not continues for _, continues in self.pieces]
        return head(*_glued(data, begins), self.limit)


class Picked(NamedTuple):
    """Sequences of one part of the data, with the place that each is to have in a sample of the whole."""

    places: Indices
    data: Weighted


def pick(sequences: Sequences, indices: Indices, places: Indices, n_positions: int) -> Picked:
    """Return those of the sequences at ``indices`` that could be within a sample of ``n_positions``."""
    order = np.argsort(places, kind="stable")
    data = take(sequences, np.ones(len(sequences)), indices[order], n_positions)
    return Picked(places[order][: len(data.weights)], data)


def combine(parts: Sequence[Picked], n_positions: int) -> Picked:
    """Keep the first ``n_positions`` of several parts. Pieces with the same place are joined."""
    places = np.concatenate([part.places for part in parts])
    order = np.argsort(places, kind="stable")
    sequences, weights = _end_to_end([part.data for part in parts], parts[0].data.sequences.alphabet)
    begins = np.diff(places[order], prepend=-1) > 0
    data = head(*_glued(Weighted(sequences[order], weights[order]), begins), n_positions)
    return Picked(places[order][begins][: len(data.weights)], data)
