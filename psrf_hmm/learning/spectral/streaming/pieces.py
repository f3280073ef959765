"""Training data that is read a piece at a time, such as a large file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.hankel.counted.running import RunningCounts
from psrf_hmm.learning.partitions.picks import Picked, combine, pick
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, size_of


@dataclass(frozen=True)
class InPieces:
    """``Data`` that ``read`` yields as ``(sequences, continues)``, each time from the start."""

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
            is_full = size_of(kept[0].data.sequences) == n_positions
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
