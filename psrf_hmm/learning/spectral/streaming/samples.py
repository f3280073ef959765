"""Bounded samples of data that may be too large to hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.joining import check_alike, end_to_end, glued, join
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, head, take

_MOST_PIECES = 64


def _weighted(data: Weighted, alphabet: Alphabet) -> Sequences:
    return data.sequences.recode(alphabet)._with(weights=data.weights)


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
        whole = join([(_weighted(piece, alphabet), continues) for piece, continues in self.pieces])
        return head(*whole._without_weights(), self.limit)

    def check_alike(self, sequences: Sequences) -> None:
        """Refuse data whose columns are not those of the data so far."""
        check_alike([*(piece.sequences for piece, _ in self.pieces), sequences])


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
    sequences = end_to_end([_weighted(part.data, parts[0].data.sequences.alphabet) for part in parts])
    begins = np.diff(places[order], prepend=-1) > 0
    data = head(*glued(sequences[order], begins)._without_weights(), n_positions)
    return Picked(places[order][begins][: len(data.weights)], data)
