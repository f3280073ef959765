"""Training data that can be sampled and counted more than once, wherever it is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.hankel.counted.running import RunningCounts
from psrf_hmm.learning.spectral.streaming.samples import Picked, combine, pick
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, take


class Corpus(Protocol):
    """Sequences in their final alphabet, with ``terminates`` settled."""

    @property
    def alphabet(self) -> Alphabet: ...

    @property
    def n_sequences(self) -> int: ...

    @property
    def n_positions(self) -> int: ...

    @property
    def everything(self) -> Sequences | None:
        """All the data, if it is at hand."""

    def take(self, order: Indices, n_positions: int) -> Weighted:
        """Return the sequences in ``order``, as far as ``n_positions``."""

    def count(self, empty: RunningCounts, n_threads: int) -> RunningCounts:
        """Return the counts of all the data, by the scheme and within the budget of ``empty``."""


class InMemory:
    """A corpus that is at hand."""

    def __init__(self, sequences: Sequences, weights: Floats) -> None:
        self.everything, self.weights, self.alphabet = sequences, weights, sequences.alphabet
        self.n_sequences, self.n_positions = len(sequences), sequences.n_positions

    def take(self, order: Indices, n_positions: int) -> Weighted:
        return take(self.everything, self.weights, order, n_positions)

    def count(self, empty: RunningCounts, n_threads: int) -> RunningCounts:
        return empty.add(self.everything, self.weights, False, n_threads)


@dataclass(frozen=True)
class InPieces:
    """A corpus that ``read`` yields as ``(sequences, continues)``, each time from the start."""

    read: Callable[[], Iterator[tuple[Sequences, bool]]]
    alphabet: Alphabet
    terminates: bool
    n_sequences: int
    n_positions: int
    everything: Sequences | None = None

    def take(self, order: Indices, n_positions: int) -> Weighted:
        places = np.argsort(order)
        wanted, stop, kept = order[places], 0, list[Picked]()
        for piece, continues in self._pieces():
            first, stop = stop - continues, stop - continues + len(piece)
            here = slice(*np.searchsorted(wanted, [first, stop]))
            if here.start == here.stop:
                continue
            picked = pick(piece, wanted[here] - first, places[here], n_positions)
            kept = [combine([*kept, picked], n_positions)]
            is_full = kept[0].data.sequences.n_positions == n_positions
            # The last sequence read may go on, which matters unless it is the last of a full sample.
            if is_full and (places[np.searchsorted(wanted, stop - 1) :] >= kept[0].places[-1]).all():
                break
        return kept[0].data

    def count(self, empty: RunningCounts, n_threads: int) -> RunningCounts:
        counts = empty
        for piece, continues in self._pieces():
            counts = counts.add(piece, np.ones(len(piece)), continues, n_threads)
        return counts

    def _pieces(self) -> Iterator[tuple[Sequences, bool]]:
        for piece, continues in self.read():
            yield piece.recode(self.alphabet).with_terminates(self.terminates), continues
