"""Stock functions that put each history in one numbered cell."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels import features
from psrf_hmm.kernels.features import FeatureProgram
from psrf_hmm.limits import whole_number
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.programs import check_width, one_instruction, run_program
from psrf_hmm.state.stock.base import Stock, one_hot
from psrf_hmm.state.table import Table, table_of
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer

CAP_WITHOUT_DATA = 16
LARGEST_AUTOMATIC_CAP = 100
_SHARE_IN_LAST_CELL = 0.001


class Constant(Stock):
    """The vector [1] for every history: no knowledge at all, or an intercept in a sum.

    Examples
    --------
    >>> Constant()("abc")
    array([1.])
    """

    _record_kind = "constant"

    def initial(self) -> None:
        return None

    def update(self, state: None, symbol: Any) -> None:
        return None

    def value(self, state: None) -> Floats:
        return np.ones(1)

    def _program(self) -> FeatureProgram:
        return one_instruction(features.POSITION, 0, width=1, memory_size=1)

    def _entry_names(self, columns: Indices) -> list[str]:
        return ["constant"] * len(columns)

    def _to_record(self, writer: Writer) -> Fields:
        return {}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        return cls()


class LastSymbols(Stock):
    """One-hot over the last ``n`` symbols taken together, padded with a start mark.

    With V labels there are ``(V + 1) ** n`` columns. Read in base V + 1, a column's digits are the
    symbols' places in the alphabet, oldest first, and V is the start mark.

    Parameters
    ----------
    n : int
    alphabet : iterable of hashable, optional
        The labels in column order. By default, those of the training data.

    Examples
    --------
    >>> f = LastSymbols(1, alphabet="ab")
    >>> f("ab"), f("")
    (array([0., 1., 0.]), array([0., 0., 1.]))
    """

    _record_kind = "last_symbols"

    def __init__(self, n: int = 1, *, alphabet: Iterable[Any] | None = None) -> None:
        self.n = whole_number(n, "n")
        self.alphabet = None if alphabet is None else Alphabet(alphabet)
        self._data_alphabet: Alphabet | None = None
        self._width(self.alphabet or Alphabet([0]))

    def initial(self) -> int:
        return self._width(self._labels()) - 1

    def update(self, state: int, symbol: Any) -> int:
        labels = self._labels()
        base = len(labels) + 1
        return state % base ** (self.n - 1) * base + labels.code(symbol)

    def value(self, state: int) -> Floats:
        return one_hot(state, (len(self._labels()) + 1) ** self.n)  # Binding has checked the width.

    def bind(self, sequences: Sequences) -> Self:
        data_alphabet = as_sequences(sequences).alphabet
        alphabet = data_alphabet if self.alphabet is None else self.alphabet
        bound = self._with(alphabet=alphabet, _data_alphabet=data_alphabet)
        bound._width(alphabet)
        return bound

    def _program(self) -> FeatureProgram | None:
        if self._data_alphabet is None:
            return None
        labels = self._labels()
        return one_instruction(
            features.LAST_SYMBOLS,
            self.n,
            len(labels),
            width=self._width(labels),
            memory_size=self.n,
            numbers=[[labels.code(label) for label in self._data_alphabet]],
        )

    def _digits(self, columns: Any) -> Indices:
        """Return the symbols that each column stands for, oldest first, along a new last axis."""
        base = len(self._labels()) + 1
        return np.asarray(columns, np.int64)[..., None] // base ** np.arange(self.n)[::-1] % base

    def _entry_names(self, columns: Indices) -> list[str]:
        labels, title = [*map(str, self._labels()), "(start)"], f"last {self.n}" if self.n > 1 else "last"
        return [f"{title} = {', '.join(labels[i] for i in row)}" for row in self._digits(columns).tolist()]

    def _table(self, sequences: Sequences) -> Table:
        codes = self._digits(self.values(sequences).indices).astype(float)
        return table_of(codes, self._table_names(), is_category=True)

    def _table_names(self) -> list[str]:
        return [f"symbol {back} back" for back in range(self.n, 1, -1)] + ["last symbol"]

    def _table_row(self, state: int) -> Floats:
        return self._digits(state).astype(float)

    def _n_entries(self) -> int:
        return self._width(self._labels())

    def _labels(self) -> Alphabet:
        if self.alphabet is None:
            raise self._unbound("alphabet", "give alphabet=")
        return self.alphabet

    def _width(self, labels: Alphabet) -> int:
        return check_width((len(labels) + 1) ** min(self.n, 64), f"LastSymbols({self.n})")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n})"

    def _to_record(self, writer: Writer) -> Fields:
        return {"n": self.n, "alphabet": describe_labels(self._labels())}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        return cls(record.count("n"), alphabet=record.alphabet())


class _Capped(Stock):
    """One-hot over a count from 0 to ``cap``, where the last cell means "or more"."""

    _counted: str

    def __init__(self, cap: int | None = None) -> None:
        self.cap = None if cap is None else check_width(whole_number(cap, "cap") + 1, "This cap") - 1

    def bind(self, sequences: Sequences) -> Self:
        return self if self.cap is not None else self._with(cap=self._choose_cap(as_sequences(sequences)))

    @abstractmethod
    def _program_for(self, cap: int) -> FeatureProgram: ...

    def _choose_cap(self, sequences: Sequences) -> int:
        if not len(sequences.codes):
            return CAP_WITHOUT_DATA
        cells = run_program(self._program_for(LARGEST_AUTOMATIC_CAP), sequences).indices
        weights = np.repeat(sequences._without_weights()[1], sequences.lengths + 1).astype(float)
        # The last cell stands for all longer histories, so it needs events of its own to learn from.
        if not sequences.terminates:
            weights[sequences.offsets[1:] + np.arange(len(sequences))] = 0.0
        reaching = np.bincount(cells, weights)[::-1].cumsum()[::-1]
        return max(1, int(np.flatnonzero(reaching >= _SHARE_IN_LAST_CELL * reaching[0])[-1]))

    def _entry_names(self, columns: Indices) -> list[str]:
        return [f"{self._counted} {'≥' if n == self.cap else '='} {n}" for n in columns.tolist()]

    def _table(self, sequences: Sequences) -> Table:
        uncapped = run_program(self._program_for(len(sequences.codes) + 1), sequences)
        return table_of(uncapped.indices[:, None].astype(float), [self._counted])

    def _cell(self, count: int) -> Floats:
        if self.cap is None:
            raise self._unbound("cap", "give cap=")
        return one_hot(min(count, self.cap), self.cap + 1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.cap is None else f'cap={self.cap}'})"

    def _to_record(self, writer: Writer) -> Fields:
        return {"cap": self.cap}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        return cls(record.count("cap"))


class Position(_Capped):
    """One-hot over the number of symbols so far: 0, 1, ..., and lastly "``cap`` or more".

    Parameters
    ----------
    cap : int, optional
        By default, the furthest position at or past which a thousandth of the training events fall, up
        to 100. Without training data it is 16.

    Examples
    --------
    >>> Position(cap=2)("a"), Position(cap=2)("abc")
    (array([0., 1., 0.]), array([0., 0., 1.]))
    """

    _record_kind = "position"
    _counted = "position"

    def initial(self) -> int:
        return 0

    def update(self, state: int, symbol: Any) -> int:
        return state + 1

    def value(self, state: int) -> Floats:
        return self._cell(state)

    def _table_row(self, state: int) -> Floats:
        return np.array([state], float)

    def _program(self) -> FeatureProgram | None:
        return None if self.cap is None else self._program_for(self.cap)

    def _program_for(self, cap: int) -> FeatureProgram:
        return one_instruction(features.POSITION, cap, width=cap + 1, memory_size=1)


class RunLength(_Capped):
    """One-hot over how many times in a row the last symbol has come: 0 at the start, up to "``cap`` or more".

    Parameters
    ----------
    cap : int, optional
        By default, the longest run at or past which a thousandth of the training events fall, up to 100.
        Without training data it is 16.

    Examples
    --------
    >>> RunLength(cap=3)("abb")
    array([0., 0., 1., 0.])
    """

    _record_kind = "run_length"
    _counted = "run length"

    def initial(self) -> tuple[Any, int]:
        return None, 0

    def update(self, state: tuple[Any, int], symbol: Any) -> tuple[Any, int]:
        last, length = state
        return symbol, length + 1 if symbol == last else 1

    def value(self, state: tuple[Any, int]) -> Floats:
        return self._cell(state[1])

    def _table_row(self, state: tuple[Any, int]) -> Floats:
        return np.array([state[1]], float)

    def _program(self) -> FeatureProgram | None:
        return None if self.cap is None else self._program_for(self.cap)

    def _program_for(self, cap: int) -> FeatureProgram:
        return one_instruction(features.RUN_LENGTH, cap, width=cap + 1, memory_size=2)
