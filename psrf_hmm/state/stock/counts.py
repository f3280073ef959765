"""How often each symbol has occurred, in all or lately."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.sequences.alphabet import OTHER, Alphabet
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.programs import check_entries
from psrf_hmm.state.stock.base import Stock
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer

_FORGOTTEN = 1e-3
_MOST_DENSE_COLUMNS = 64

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

    def _columns(self, alphabet: Alphabet) -> Indices:
        return np.array([*map(self._column, alphabet)], np.int64)

    def _horizon(self) -> int:
        """Return the greatest age at which a count is still shown."""
        if self.decay is None:
            return 2**62
        return int(math.log(_FORGOTTEN * (1 - self.decay)) / math.log(self.decay))

    def _step_through(self, sequences: Sequences) -> csr_array:
        return self._values_from(self.initial(), sequences)

    def _values_from(self, state: State, sequences: Sequences) -> csr_array:
        n_entries = int(self._follow(state, sequences)[0][-1])
        check_entries(n_entries, sequences.n_positions)
        columns, values = np.empty(n_entries, np.int64), np.empty(n_entries)
        pointers, _ = self._follow(state, sequences, values, columns)
        return csr_array((values, columns, pointers), shape=(sequences.n_positions, len(self._labels())))

    def _is_dense(self) -> bool:
        return len(self._labels()) <= min(2 * self._most_nonzeros(), _MOST_DENSE_COLUMNS)

    def _dense_values(self, sequences: Sequences, states: tuple[Any, ...] | None) -> tuple[Indices, Floats]:
        from psrf_hmm.kernels.tallies import fill_tallies_densely

        counts, ages = state = self.initial() if states is None else states[0]
        occurs = np.zeros(len(sequences.alphabet) + 1, bool)  # The last is for gaps.
        occurs[sequences.codes] = True
        columns = np.where(occurs[:-1], self._columns(sequences.alphabet), -1)
        used = np.union1d(columns[columns >= 0], np.flatnonzero(counts))
        check_entries(sequences.n_positions * len(used) // 2, sequences.n_positions)
        values = np.zeros((sequences.n_positions, len(used)))
        values[:1] = self.value(state)[used]
        places = np.where(columns >= 0, np.searchsorted(used, columns), -1)
        fading = self.decay or 1.0, self._horizon()
        fill_tallies_densely(
            sequences.codes, sequences.offsets, places, *fading, counts[used], -ages[used], values
        )
        return used, values

    def _state_after(self, state: State, history: Sequences) -> State:
        return self._follow(state, history)[1]

    def _follow(
        self, state: State, sequences: Sequences, values: Floats | None = None, columns: Indices | None = None
    ) -> tuple[Indices, State]:
        """Fill what is given, as ``fill_tallies`` does. Return the pointers, and a lone sequence's state."""
        from psrf_hmm.kernels.tallies import fill_tallies

        counts, times, shown = state[0].copy(), -state[1], self.value(state)
        listed = np.argsort(shown == 0, kind="stable")
        pointers = np.zeros(sequences.n_positions + 1, np.int64)
        clock = fill_tallies(
            sequences.codes,
            sequences.offsets,
            self._columns(sequences.alphabet),
            self.decay or 1.0,
            self._horizon(),
            counts,
            times,
            int(np.count_nonzero(shown)),
            listed,
            shown[listed],
            pointers,
            np.zeros(0, np.int64) if columns is None else columns,
            np.zeros(0) if values is None else values,
        )
        return pointers, (counts, clock - times)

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
