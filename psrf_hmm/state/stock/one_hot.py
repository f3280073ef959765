"""Stock functions that put each history in one cell."""

import reprlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError, InputTypeError, StateFunctionError
from psrf_hmm.kernels import features
from psrf_hmm.kernels.features import FeatureProgram
from psrf_hmm.limits import whole_number
from psrf_hmm.sequences.alphabet import Alphabet, plain_label, sorted_labels
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import OfHistory
from psrf_hmm.state.checks import History, call_on, describe, on_prefixes, shortest_histories
from psrf_hmm.state.programs import Field, check_width, one_instruction, run_program
from psrf_hmm.state.stock.base import Compiled, Labelled, Stock, zeros

CAP_WITHOUT_DATA = 16
LARGEST_AUTOMATIC_CAP = 100
_SHARE_IN_LAST_CELL = 0.001
_HISTORIES_WITHOUT_DATA = 10_000
_LONGEST_WITHOUT_DATA = 16


class Constant(Compiled):
    """The vector [1] for every history: no knowledge at all, or an intercept in a sum.

    Examples
    --------
    >>> Constant()("abc")
    array([1.])
    """

    _record_kind = "constant"

    def _compile(self) -> FeatureProgram:
        return one_instruction(features.GIVEN, 0, 1, [1])

    def _entry_names(self, columns: Indices) -> list[str]:
        return ["constant"] * len(columns)


class LastSymbols(Labelled):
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
    _saved = "n", "alphabet"

    def __init__(self, n: int = 1, *, alphabet: Iterable[Any] | None = None) -> None:
        self.n = whole_number(n, "n")
        self.alphabet = None if alphabet is None else Alphabet(alphabet)
        check_width((len(self.alphabet or [0]) + 1) ** min(self.n, 64), repr(self))

    def _compile(self) -> FeatureProgram:
        n, mark = self.n, len(self._labels())
        sizes = {"width": check_width((mark + 1) ** n, repr(self)), "table_width": n, "max_nonzeros": 1}
        return one_instruction(features.LAST_SYMBOLS, n, mark, [mark] * n, **sizes)

    def _code(self, label: Any) -> int:
        return self._labels().code(label)

    def _digits(self, columns: Any) -> Indices:
        """Return the symbols that each column stands for, oldest first, along a new last axis."""
        base = len(self._labels()) + 1
        return np.asarray(columns, np.int64)[..., None] // base ** np.arange(self.n)[::-1] % base

    def _entry_names(self, columns: Indices) -> list[str]:
        labels, title = [*map(str, self._labels()), "(start)"], f"last {self.n}" if self.n > 1 else "last"
        return [f"{title} = {', '.join(labels[i] for i in row)}" for row in self._digits(columns).tolist()]

    @property
    def _one_hot_name(self) -> str:  # type: ignore[override]
        return f"last {self.n} symbols" if self.n > 1 else "last symbol"

    def _table_fields(self) -> list[Field]:
        names = [f"symbol {back} back" for back in range(self.n, 1, -1)] + ["last symbol"]
        return [Field(name, self._one_hot_name, True) for name in names]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n})"


class _Capped(Compiled):
    """One-hot over a count from 0 to ``cap``, where the last cell means "or more"."""

    _operation: int
    _saved = ("cap",)

    def __init__(self, cap: int | None = None) -> None:
        self.cap = None if cap is None else check_width(whole_number(cap, "cap") + 1, "This cap") - 1

    def bind(self, sequences: Sequences) -> Self:
        return self if self.cap is not None else self._with(cap=self._choose_cap(as_sequences(sequences)))

    def _compile(self) -> FeatureProgram:
        if self.cap is None:
            raise self._unbound("cap", "give cap=")
        start = [0] * (1 + (self._operation == features.RUN_LENGTH))
        return one_instruction(self._operation, self.cap, 1, start, width=self.cap + 1)

    def _choose_cap(self, sequences: Sequences) -> int:
        if not len(sequences.codes):
            return CAP_WITHOUT_DATA
        program = self._with(cap=LARGEST_AUTOMATIC_CAP)._instruction
        cells = run_program(program, sequences, program.start).indices
        weights = np.repeat(sequences._without_weights()[1], sequences.lengths + 1).astype(float)
        # The last cell stands for all longer histories, so it needs events of its own to learn from.
        if not sequences.terminates:
            weights[sequences.offsets[1:] + np.arange(len(sequences))] = 0.0
        reaching = np.bincount(cells, weights)[::-1].cumsum()[::-1]
        return max(1, int(np.flatnonzero(reaching >= _SHARE_IN_LAST_CELL * reaching[0])[-1]))

    def _entry_names(self, columns: Indices) -> list[str]:
        return [f"{self._one_hot_name} {'≥' if n == self.cap else '='} {n}" for n in columns.tolist()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.cap is None else f'cap={self.cap}'})"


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
    _one_hot_name = "position"
    _operation = features.POSITION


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
    _one_hot_name = "run length"
    _operation = features.RUN_LENGTH

    # With no alphabet of its own, it holds the last label in its state, where its memory holds a code.

    def initial(self) -> tuple[Any, int]:
        return None, 0

    def update(self, state: tuple[Any, int], symbol: Any) -> tuple[Any, int]:
        return symbol, state[1] + 1 if symbol == state[0] else 1

    def value(self, state: tuple[Any, int]) -> Floats:
        return super().value([state[1], 0])

    def _memory_of(self, state: tuple[Any, int], alphabet: Alphabet) -> Floats:
        return np.array([state[1], alphabet.code(state[0]) if state[1] else 0], float)

    def _state_after(self, state: tuple[Any, int], history: Sequences) -> tuple[Any, int]:
        length, code = map(int, super()._state_after(state, history))
        return history.alphabet[code] if length else None, length


class Partition(Stock, OfHistory):
    """One-hot over the cells into which a function of yours sorts histories.

    There is a column for each cell, and a last one that all other cells share.

    Parameters
    ----------
    fn : callable
        From a tuple of labels, perhaps empty, to any hashable value that names a cell.
    cells : iterable of hashable, optional
        The cells in column order. By default, those met in the training data, sorted. Without training
        data, those of the 10,000 shortest histories of at most 16 symbols.

    Examples
    --------
    >>> f = Partition(lambda history: history.count("a") % 2).bind(["ab", "ba"])
    >>> f.cells, f("aab")
    ((0, 1), array([1., 0., 0.]))
    """

    def __init__(self, fn: Callable[[History], Hashable], *, cells: Iterable[Hashable] | None = None) -> None:
        if not callable(fn):
            raise InputTypeError(f"fn is {fn!r}. Give a function from a tuple of labels to a cell's name.")
        self.fn = fn
        self._columns = None if cells is None else _number_cells(cells)

    @property
    def cells(self) -> tuple[Hashable, ...] | None:
        """The cells in column order, or None if they are still to be found."""
        return None if self._columns is None else tuple(self._columns)

    def value(self, state: History) -> Floats:
        vector = zeros(len(self._known_columns()) + 1)
        vector[self._column(state)] = 1.0
        return vector

    def bind(self, sequences: Sequences) -> Self:
        if self._columns is not None:
            return self
        sequences = as_sequences(sequences)
        short = shortest_histories(sequences.alphabet, _HISTORIES_WITHOUT_DATA, _LONGEST_WITHOUT_DATA)
        cells = on_prefixes(self._cell, sequences)[0] if len(sequences.codes) else map(self._cell, short)
        return self._with(_columns=_number_cells(set(cells)))

    def _values(self, sequences: Sequences, *before: Any) -> csr_array:
        columns, chosen = on_prefixes(self._column, sequences, *before)
        entries = np.ones(len(chosen)), np.array(columns, np.int64)[chosen], np.arange(len(chosen) + 1)
        return csr_array(entries, shape=(len(chosen), len(self._known_columns()) + 1))

    def _column(self, history: History) -> int:
        return (known := self._known_columns()).get(self._cell(history), len(known))

    def _table_fields(self) -> list[Field]:
        return [Field(self._one_hot_name, self._one_hot_name, True)]

    def _most_nonzeros(self) -> int:
        return 4

    def _entry_names(self, columns: Indices) -> list[str]:
        cells = [*self._known_columns(), "(other)"]
        return [f"{self._one_hot_name} = {cells[column]}" for column in columns.tolist()]

    def _table_values(self, sequences: Sequences) -> Floats:
        return self._values(sequences).indices[:, None].astype(float)

    def _table_row(self, state: History) -> Floats:
        return np.array([self._column(state)], float)

    def _known_columns(self) -> dict[Hashable, int]:
        if self._columns is None:
            raise self._unbound("cells", "give cells=")
        return self._columns

    @property
    def _one_hot_name(self) -> str:  # type: ignore[override]
        name = getattr(self.fn, "__name__", "")
        return name if name.isidentifier() else "cell"

    def _cell(self, history: History) -> Hashable:
        cell = call_on(self.fn, history)
        if not _names_a_cell(cell):
            raise StateFunctionError(
                f"The partition's function returned {reprlib.repr(cell)} for {describe(history)}. Make it "
                "return a hashable value other than NaN, such as a string, an integer or a tuple."
            )
        return cell

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self.fn, '__name__', None) or repr(self.fn)})"


def _names_a_cell(cell: Any) -> bool:
    try:
        hash(cell)
        return bool(cell == cell)
    except TypeError:
        return False


def _number_cells(cells: Iterable[Hashable]) -> dict[Hashable, int]:
    listed = sorted_labels(cells) if isinstance(cells, set | frozenset) else list(cells)
    if not all(map(_names_a_cell, listed)) or len(set(listed)) != len(listed):
        raise InputError(f"cells is {reprlib.repr(listed)}. List each cell once, as a hashable value.")
    return {plain_label(cell): column for column, cell in enumerate(listed)}
