"""A partition of histories into named cells."""

import itertools
import reprlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError, InputTypeError, StateFunctionError
from psrf_hmm.sequences.alphabet import Alphabet, plain_label, sorted_labels
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.checks import describe
from psrf_hmm.state.prefixes import History, call_on, distinct_prefixes
from psrf_hmm.state.stock.base import Stock, one_hot
from psrf_hmm.state.table import Table, table_of

_HISTORIES_WITHOUT_DATA = 10_000
_LONGEST_WITHOUT_DATA = 16


class Partition(Stock):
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

    def initial(self) -> History:
        return ()

    def update(self, state: History, symbol: Any) -> History:
        return (*state, symbol)

    def value(self, state: History) -> Floats:
        columns = self._known_columns()
        return one_hot(columns.get(self._cell(state), len(columns)), len(columns) + 1)

    def bind(self, sequences: Sequences) -> Self:
        if self._columns is not None:
            return self
        sequences = as_sequences(sequences)
        histories = distinct_prefixes(sequences)[0] if len(sequences.codes) else _shortest(sequences.alphabet)
        return self._with(_columns=_number_cells(set(map(self._cell, histories))))

    def _step_through(self, sequences: Sequences) -> csr_array:
        known = self._known_columns()
        histories, _, chosen = distinct_prefixes(sequences)
        columns = np.array([known.get(self._cell(history), len(known)) for history in histories])[chosen]
        n_rows = len(columns)
        return csr_array((np.ones(n_rows), columns, np.arange(n_rows + 1)), shape=(n_rows, len(known) + 1))

    def _most_nonzeros(self) -> int:
        return 4

    def _entry_names(self, columns: Indices) -> list[str]:
        cells = [*self._known_columns(), "(other)"]
        return [f"{self._title()} = {cells[column]}" for column in columns.tolist()]

    def _table(self, sequences: Sequences) -> Table:
        codes = self._step_through(sequences).indices[:, None].astype(float)
        return table_of(codes, [self._title()], is_category=True)

    def _table_row(self, state: History) -> Floats:
        return np.array([self.value(state).argmax()], float)

    def _title(self) -> str:
        name = getattr(self.fn, "__name__", "")
        return name if name.isidentifier() else "cell"

    def _known_columns(self) -> dict[Hashable, int]:
        if self._columns is None:
            raise self._unbound("cells", "give cells=")
        return self._columns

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


def _shortest(alphabet: Alphabet) -> Iterator[History]:
    by_length = (itertools.product(alphabet, repeat=n) for n in range(_LONGEST_WITHOUT_DATA + 1))
    return itertools.islice(itertools.chain.from_iterable(by_length), _HISTORIES_WITHOUT_DATA)
