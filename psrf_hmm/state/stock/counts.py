"""How often each symbol has occurred, in all or lately."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import csc_array, csr_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.sequences.alphabet import OTHER, Alphabet
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state.programs import check_entries
from psrf_hmm.state.stock.base import Stock
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer

_FORGOTTEN = 1e-3

# For each symbol, its count just after it last occurred, and how many symbols have come since.
State = tuple[Floats, Indices]


class Counts(Stock):
    """For each symbol, ``log(1 + n)`` of how often it has occurred, or a count in which the past fades.

    Parameters
    ----------
    decay : float, optional
        Between 0 and 1. The last symbol then counts 1, the one before it ``decay``, the one before that
        ``decay ** 2``, and so on, and no logarithm is taken. To keep f sparse, a symbol's entry is 0 once it
        has been absent for so long that any count would have faded below 0.001.
    alphabet : iterable of hashable, optional
        The labels to count, in column order. By default, all those of the training data.

    Examples
    --------
    >>> Counts(alphabet="abc")("aba").round(2)
    array([1.1 , 0.69, 0.  ])
    >>> Counts(0.5, alphabet="abc")("aba")
    array([1.25, 0.5 , 0.  ])
    """

    _record_kind = "counts"

    def __init__(self, decay: float | None = None, *, alphabet: Iterable[Any] | None = None) -> None:
        if decay is not None and not (isinstance(decay, Real) and 0 < float(decay) < 1):
            raise InputError(f"decay is {decay!r}. Give a number between 0 and 1, or None for plain counts.")
        self.decay = None if decay is None else float(decay)
        self.alphabet = None if alphabet is None else Alphabet(alphabet)
        if alphabet is not None and not self.alphabet:
            raise InputError("alphabet is empty. List the labels to count, or leave it out to count all.")

    def initial(self) -> State:
        return np.zeros(len(self._labels())), np.zeros(len(self._labels()), np.int64)

    def update(self, state: State, symbol: Any) -> State:
        counts, ages, column = state[0].copy(), state[1] + 1, self._column(symbol)
        if column >= 0:
            counts[column], ages[column] = counts[column] * (self.decay or 1.0) ** int(ages[column]) + 1, 0
        return counts, ages

    def value(self, state: State) -> Floats:
        counts, ages = state
        if self.decay is None:
            return np.log1p(counts)
        vector, recent = np.zeros(len(counts)), ages <= self._horizon()
        vector[recent] = counts[recent] * self.decay ** ages[recent]
        return vector

    def bind(self, sequences: Sequences) -> Self:
        return self if self.alphabet else self._with(alphabet=as_sequences(sequences).alphabet)

    def _labels(self) -> Alphabet:
        if self.alphabet is None:
            raise self._unbound("alphabet", "give alphabet=")
        return self.alphabet

    def _column(self, label: Any) -> int:
        """Return a label's column, or -1 if it is not counted."""
        labels = self._labels()
        return labels.code(label) if label in labels or OTHER in labels else -1

    def _horizon(self) -> int:
        """Return the greatest age at which a count is still shown."""
        if self.decay is None:
            return 2**62
        return int(math.log(_FORGOTTEN * (1 - self.decay)) / math.log(self.decay))

    def _step_through(self, sequences: Sequences) -> csr_array:
        return self._values_from(self.initial(), sequences)

    def _values_from(self, state: State, sequences: Sequences) -> csr_array:
        clock, columns, owners, times, counts = self._occurrences(state, sequences)
        # An occurrence fills its column until the next one, the end of its sequence or the horizon.
        ends = clock[sequences.offsets[1:] + np.arange(len(sequences))] + 1
        stops = np.minimum(ends[owners], times + self._horizon() + 1)
        again = np.flatnonzero((columns[1:] == columns[:-1]) & (owners[1:] == owners[:-1]))
        stops[again] = np.minimum(stops[again], times[again + 1])
        first_rows = np.searchsorted(clock, times)
        lengths = np.maximum(np.searchsorted(clock, stops) - first_rows, 0)
        starts = offsets_of(lengths)
        check_entries(3 * int(starts[-1]), len(clock))
        rows = np.repeat(first_rows - starts[:-1], lengths) + np.arange(starts[-1])
        values = np.repeat(np.log1p(counts) if self.decay is None else counts, lengths)
        if self.decay is not None:
            ages = clock[rows] - np.repeat(times, lengths)
            values *= (self.decay ** np.arange(ages.max(initial=0) + 1))[ages]
        width = len(self._labels())
        pointers = starts[np.searchsorted(columns, np.arange(width + 1))]
        return csc_array((values, rows, pointers), shape=(len(clock), width)).tocsr()

    def _state_after(self, state: State, history: Sequences) -> State:
        clock, columns, _, times, found = self._occurrences(state, history)
        last = np.flatnonzero(np.diff(columns, append=-1))
        counts, ages = self.initial()
        counts[columns[last]], ages[columns[last]] = found[last], clock[-1] - times[last]
        return counts, ages

    def _occurrences(
        self, state: State, sequences: Sequences
    ) -> tuple[Indices, Indices, Indices, Indices, Floats]:
        """Return the time at each position, and the column, sequence, time and count of each occurrence.

        Time stands still in a gap. The occurrences are sorted by column and then by time. They include the
        last one of each symbol in ``state``, from which the first sequence goes on.
        """
        events = sequences.events()
        clock = offsets_of(events >= 0)[:-1]
        columns = np.array([*map(self._column, sequences.alphabet), -1, -1])[events]  # An end, and a gap.
        rows, earlier = np.flatnonzero(columns >= 0), np.flatnonzero(state[0])
        owners = np.repeat(np.arange(len(sequences)), sequences.lengths + 1)[rows]
        columns = np.append(earlier, columns[rows])
        order = np.argsort(columns.astype(np.min_scalar_type(len(state[0]))), kind="stable")
        columns, owners = columns[order], np.append(0 * earlier, owners)[order]
        times = np.append(-state[1][earlier], clock[rows] + 1)[order]
        counts = np.append(state[0][earlier], np.ones(len(rows)))[order]
        # Solve count[i] += kept[i] * count[i - 1] for all at once, by doubling the reach.
        kept, reach = np.zeros(len(counts)), 1
        again = np.flatnonzero((columns[1:] == columns[:-1]) & (owners[1:] == owners[:-1])) + 1
        with np.errstate(under="ignore"):
            kept[again] = (self.decay or 1.0) ** (times[again] - times[again - 1])
            while kept.max(initial=0.0) > 1e-20:
                counts[reach:] += kept[reach:] * counts[:-reach]
                kept[reach:] *= kept[:-reach].copy()
                reach *= 2
        return clock, columns, owners, times, counts

    def _entry_names(self, columns: Indices) -> list[str]:
        ending = "" if self.decay is None else f", decay {self.decay:g}"
        return [f"count of {self._labels()[column]}{ending}" for column in columns.tolist()]

    def _most_nonzeros(self) -> int:
        return min(len(self._labels()), self._horizon() + 1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.decay is None else f'decay={self.decay:g}'})"

    def _to_record(self, writer: Writer) -> Fields:
        return {"decay": self.decay, "alphabet": describe_labels(self._labels())}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        return cls(record.number("decay") if record.has("decay") else None, alphabet=record.alphabet())
