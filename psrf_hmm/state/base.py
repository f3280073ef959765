"""The base class of state functions, their sums and products, and the wrapper for plain callables."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, hstack

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputTypeError, StateFunctionError
from psrf_hmm.kernels.features import GIVEN, PRODUCT, FeatureProgram
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.alphabet import Alphabet, is_gap, plain_label
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state import programs
from psrf_hmm.state.checks import (
    History,
    as_vector,
    call_on,
    checked_matrix,
    checked_vector,
    distinct_prefixes,
)
from psrf_hmm.state.programs import Table, check_width
from psrf_hmm.state.rows import UNLISTED, rows_of


class StateFunction(ABC):
    """A function f from a history of symbols to a vector of fixed length m: what you know about the state.

    Write ``initial``, ``update`` and ``value``, and inherit the rest. To read inputs and attributes, write
    ``observe`` too. ``f(history)`` evaluates f, ``f + g`` joins two vectors end to end, and ``f * g`` is
    every product of an entry of f and an entry of g. f is never shown a gap.

    Examples
    --------
    >>> class Depth(StateFunction):
    ...     def initial(self):
    ...         return 0
    ...     def update(self, state, symbol):
    ...         return state + {"(": 1, ")": -1}.get(symbol, 0)
    ...     def value(self, state):
    ...         return [state, state == 0]
    >>> Depth()("(()")
    array([1., 0.])
    >>> (Depth() + len)("(()")
    array([1., 0., 3.])
    """

    _table_holds_codes = False
    _one_hot_name: str | None = None  # What a one-hot f as a whole is called.

    @abstractmethod
    def initial(self) -> Any:
        """Return the state of the empty history."""

    @abstractmethod
    def update(self, state: Any, symbol: Any) -> Any:
        """Return the state after one more label, and leave ``state`` as it was."""

    @abstractmethod
    def value(self, state: Any) -> ArrayLike:
        """Return f for a state, with shape (m,)."""

    def observe(self, state: Any, inputs: Mapping[str, Any]) -> Any:
        """Return the state once the inputs for the next prediction are known, and leave ``state`` as it was.

        It is called at every position, after ``initial`` or ``update`` and before ``value``. ``inputs`` holds
        that position's inputs and the sequence's attributes by name: each a float, a label, a Timestamp, or
        None if it is not known. ``value(initial())`` must still work, since it shows the length of f.
        """
        return state

    def names(self) -> list[str]:
        """Return a name for each entry of a bound f. A subclass may override this."""
        width = self._n_entries()
        check_memory(100 * width, f"The names of {width:,} entries", "Make f shorter.")
        return self._entry_names(np.arange(width))

    def bind(self, sequences: Sequences) -> StateFunction:
        """Return a copy with whatever depends on the training data fixed, such as the alphabet or a cap.

        Learners call this in ``fit``. Binding twice changes nothing, and ``sequences`` may be empty.
        """
        return self

    def values(self, sequences: Sequences) -> csr_array:
        """Return f after every prefix of every sequence, with shape (n_positions, m).

        A sequence of length L has L + 1 rows, and a gap repeats the row before it. A subclass may
        override this with something faster, which may return a dense array.
        """
        sequences = as_sequences(sequences)
        return self.bind(sequences)._values(sequences)

    def __call__(self, history: Iterable[Hashable] = ()) -> Floats:
        """Return f for one history of labels, with shape (m,). It has no inputs; ``values`` reads them."""
        labels = [plain_label(label) for label in history if not is_gap(label)]
        state = self.initial()
        for label in labels:
            state = self.update(state, label)
        return checked_vector(self.value(state), labels)

    def __add__(self, other: StateFunction | Callable[[History], ArrayLike]) -> StateFunction:
        return Sum((*self._terms(), *as_state_function(other)._terms()))

    def __radd__(self, other: Callable[[History], ArrayLike]) -> StateFunction:
        return as_state_function(other) + self

    def __mul__(self, other: StateFunction | Callable[[History], ArrayLike]) -> StateFunction:
        return Product((self, as_state_function(other)))

    def __rmul__(self, other: Callable[[History], ArrayLike]) -> StateFunction:
        return as_state_function(other) * self

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _terms(self) -> tuple[StateFunction, ...]:
        return (self,)

    def _is_compiled(self) -> bool:
        """Say whether kernels run all of f."""
        return False

    def _is_bounded(self) -> bool:
        """Say whether f is known to do nothing on long histories that it does not do on short ones."""
        return False

    def _is_dense(self) -> bool:
        """Say whether f is compiled and fills most of its columns, so that its table is f itself."""
        return False

    def _program(self, alphabet: Alphabet, with_table: bool = False) -> FeatureProgram:
        """Return the program of a bound f for this alphabet. Python fills in what is not compiled."""
        n, has_own_table = self._n_entries(), type(self)._table_row is not StateFunction._table_row
        size = len(self._table_row(self.initial())) if with_table and has_own_table else 0
        return programs.one_instruction(GIVEN, size, n, start=np.zeros(size + n), table_width=size or n)

    def _memory_of(self, state: Any, alphabet: Alphabet) -> Floats:
        """Return the state of a compiled f as the memory of its program."""
        return state

    def _input_names(self) -> tuple[str, ...]:
        """Return the columns that f needs. A user's own f gives ``UNLISTED`` in their place."""
        return () if type(self).observe is StateFunction.observe else (UNLISTED,)

    def _reads_inputs(self) -> bool:
        return bool(self._input_names())

    def _n_entries(self) -> int:
        """Return the length of a bound f."""
        return int(np.size(self.value(self.initial())))

    def _most_nonzeros(self) -> int:
        """Estimate the memory needed to evaluate a bound f at one position, in entries of a sparse matrix."""
        return 3 * self._n_entries()

    def _names(self, columns: ArrayLike) -> list[str]:
        """Return the names of some entries of a bound f, which may be too long to name in full."""
        columns = np.asarray(columns, np.int64)
        if type(self).names is StateFunction.names or not callable(type(self).names):
            return self._entry_names(columns)
        names, width = list(map(str, type(self).names(self))), self._n_entries()
        if len(names) != width:
            raise StateFunctionError(f"f.names gave {len(names)} names for {width} entries. Give one each.")
        return [names[column] for column in columns.tolist()]

    def _entry_names(self, columns: Indices) -> list[str]:
        return [f"{self!r}[{column}]" for column in columns.tolist()]

    def _part_names(self, columns: Indices) -> list[str]:
        """Return the part of f to which each of some rising entries belongs. A one-hot term is one part."""
        return [self._one_hot_name] * len(columns) if self._one_hot_name else self._names(columns)

    def _wholes(self) -> dict[str, str]:
        """Return the input or term behind each column of the table, where one gives several columns."""
        return {}

    def _table(self, sequences: Sequences) -> Table:
        """Return what a bound f knows at each position, in the form that suits decision trees."""
        names = self._table_names()
        programs.check_table(sequences.n_positions, len(names))
        return Table(self._table_values(sequences), np.full(len(names), self._table_holds_codes), names)

    def _table_names(self) -> list[str]:
        return [self._one_hot_name] if self._one_hot_name else self._names(np.arange(self._n_entries()))

    def _table_values(self, sequences: Sequences) -> Floats:
        if self._is_compiled():
            return programs.run_table(program := self._program(sequences.alphabet), sequences, program.start)
        return evaluate(self, sequences).toarray()

    def _table_row(self, state: Any) -> Floats:
        """Return the row of ``_table`` for one state."""
        return np.asarray(self.value(state), float).ravel()

    def _state_after(self, state: Any, history: Sequences) -> Any:
        """Return the state after the symbols of one sequence, before its last row is observed."""
        rows = rows_of(history) if self._reads_inputs() else None
        for label in history[0]:
            state = state if rows is None else self.observe(state, next(rows))
            state = state if label is None else self.update(state, label)
        return state

    def _values(self, sequences: Sequences) -> csr_array:
        return self._values_from(self.initial(), sequences)

    def _values_from(self, state: Any, sequences: Sequences) -> csr_array:
        """Return f at every position, if the first sequence goes on from ``state`` and the others are new."""
        if self._is_compiled():
            memory = self._memory_of(state, sequences.alphabet)
            return programs.run_program(self._program(sequences.alphabet), sequences, memory)
        width = len(checked_vector(self.value(self.initial()), ()))
        values, row = _empty_rows(sequences.n_positions, width), 0
        rows = rows_of(sequences) if self._reads_inputs() else None
        for labels in sequences:
            history = []
            for label in (None, *labels):
                if label is not None:
                    history.append(label)
                    state = self.update(state, label)
                if rows is not None:
                    state = self.observe(state, next(rows))
                values[row] = as_vector(self.value(state), history, width)
                row += 1
            state = self.initial()
        return checked_matrix(values, sequences)


@dataclass(frozen=True, repr=False)
class Combination(StateFunction):
    """Several functions that run side by side. The state holds the state of each."""

    terms: tuple[StateFunction, ...]

    def initial(self) -> tuple[Any, ...]:
        return tuple(term.initial() for term in self.terms)

    def update(self, state: tuple[Any, ...], symbol: Any) -> tuple[Any, ...]:
        return tuple(term.update(part, symbol) for term, part in zip(self.terms, state, strict=True))

    def observe(self, state: tuple[Any, ...], inputs: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(term.observe(part, inputs) for term, part in zip(self.terms, state, strict=True))

    def bind(self, sequences: Sequences) -> Self:
        sequences = as_sequences(sequences)
        return type(self)(tuple(term.bind(sequences) for term in self.terms))

    @abstractmethod
    def _by_term(self, columns: Indices) -> list[tuple[StateFunction, Indices]]:
        """Return each term with its own columns behind these entries."""

    @abstractmethod
    def _combined(self, blocks: list[csr_array]) -> csr_array:
        """Return f at every position, given each term there."""

    def _values(self, sequences: Sequences) -> csr_array:
        if self._is_compiled():
            return super()._values(sequences)
        return self._combined([evaluate(term, sequences) for term in self.terms])

    def _values_from(self, state: tuple[Any, ...], sequences: Sequences) -> csr_array:
        if self._is_compiled():
            return super()._values_from(state, sequences)
        return self._combined(
            [term._values_from(part, sequences) for term, part in zip(self.terms, state, strict=True)]
        )

    def _state_after(self, state: tuple[Any, ...], history: Sequences) -> tuple[Any, ...]:
        return tuple(term._state_after(part, history) for term, part in zip(self.terms, state, strict=True))

    def _is_compiled(self) -> bool:
        return all(term._is_compiled() for term in self.terms)

    def _memory_of(self, state: tuple[Any, ...], alphabet: Alphabet) -> Floats:
        return np.concatenate(
            [term._memory_of(part, alphabet) for term, part in zip(self.terms, state, strict=True)]
        )

    def _wholes(self) -> dict[str, str]:
        return {column: whole for term in self.terms for column, whole in term._wholes().items()}

    def _input_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for term in self.terms for name in term._input_names()))

    def _table(self, sequences: Sequences) -> Table:
        # Trees form products themselves, so a product too gives just its factors.
        values, are_categories, names = zip(*(term._table(sequences) for term in self.terms), strict=True)
        programs.check_table(sequences.n_positions, 2 * sum(map(len, names)))
        return Table(np.hstack(values), np.concatenate(are_categories), list(chain(*names)))

    def _table_row(self, state: tuple[Any, ...]) -> Floats:
        return np.concatenate([term._table_row(part) for term, part in zip(self.terms, state, strict=True)])


class Sum(Combination):
    """Several functions end to end, as ``+`` makes them."""

    def value(self, state: tuple[Any, ...]) -> Floats:
        return np.hstack([term.value(part) for term, part in zip(self.terms, state, strict=True)])

    def _terms(self) -> tuple[StateFunction, ...]:
        return self.terms

    def _program(self, alphabet: Alphabet, with_table: bool = False) -> FeatureProgram:
        return programs.join_programs([term._program(alphabet, with_table) for term in self.terms])

    def _is_bounded(self) -> bool:
        return all(term._is_bounded() for term in self.terms)

    def _is_dense(self) -> bool:
        return all(term._is_dense() for term in self.terms)

    def _n_entries(self) -> int:
        return sum(term._n_entries() for term in self.terms)

    def _most_nonzeros(self) -> int:
        return sum(term._most_nonzeros() for term in self.terms)

    def _by_term(self, columns: Indices) -> list[tuple[StateFunction, Indices]]:
        starts = offsets_of([term._n_entries() for term in self.terms])
        owners = np.searchsorted(starts, columns, side="right") - 1
        return [(term, columns[owners == i] - starts[i]) for i, term in enumerate(self.terms)]

    def _entry_names(self, columns: Indices) -> list[str]:
        rising, places = np.unique(columns, return_inverse=True)
        names = [name for term, own in self._by_term(rising) for name in term._names(own)]
        return [names[place] for place in places.tolist()]

    def _part_names(self, columns: Indices) -> list[str]:
        return [name for term, own in self._by_term(columns) for name in term._part_names(own)]

    def _combined(self, blocks: list[csr_array]) -> csr_array:
        check_width(sum(block.shape[1] for block in blocks), "This sum of state functions")
        return hstack(blocks, format="csr")

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


class Product(Combination):
    """Every product of an entry of one function and an entry of another, in the order of ``np.kron``."""

    def value(self, state: tuple[Any, ...]) -> Floats:
        left, right = (np.asarray(f.value(part), float) for f, part in zip(self.terms, state, strict=True))
        return np.outer(left, right).ravel()

    def _n_entries(self) -> int:
        return check_width(self.terms[0]._n_entries() * self.terms[1]._n_entries(), "This product")

    def _most_nonzeros(self) -> int:
        return 3 * self.terms[0]._most_nonzeros() * self.terms[1]._most_nonzeros()

    def _program(self, alphabet: Alphabet, with_table: bool = False) -> FeatureProgram:
        left, right = (term._program(alphabet, with_table) for term in self.terms)
        most = left.max_nonzeros * right.max_nonzeros
        last = programs.one_instruction(PRODUCT, left.width, right.width, start=(), table_width=0)
        joined = programs.join_programs([left, right])
        rows, room = np.vstack([joined.instructions, last.instructions]), joined.max_nonzeros + most
        return joined._replace(instructions=rows, width=self._n_entries(), max_nonzeros=room)

    def _by_term(self, columns: Indices) -> list[tuple[StateFunction, Indices]]:
        return list(zip(self.terms, np.divmod(columns, self.terms[1]._n_entries()), strict=True))

    def _entry_names(self, columns: Indices) -> list[str]:
        return list(map("{} × {}".format, *(term._names(own) for term, own in self._by_term(columns))))

    def _part_names(self, columns: Indices) -> list[str]:
        sides = [(term, *np.unique(own, return_inverse=True)) for term, own in self._by_term(columns)]
        names = (np.array(term._part_names(own), object)[places] for term, own, places in sides)
        return list(map("{} × {}".format, *names))

    def _combined(self, blocks: list[csr_array]) -> csr_array:
        return programs.row_products(*blocks)

    def __repr__(self) -> str:
        return " * ".join(f"({term!r})" if isinstance(term, Sum) else repr(term) for term in self.terms)


@dataclass(frozen=True, repr=False)
class FromCallable(StateFunction):
    """A plain function of the whole history, which is therefore the state."""

    function: Callable[[History], ArrayLike]
    width: int | None = field(default=None, compare=False)

    def initial(self) -> History:
        return ()

    def update(self, state: History, symbol: Any) -> History:
        return (*state, symbol)

    def value(self, state: History) -> Floats:
        return checked_vector(call_on(self.function, state), state, self.width)

    def bind(self, sequences: Sequences) -> FromCallable:
        return self if self.width else FromCallable(self.function, len(self.value(())))

    def _values(self, sequences: Sequences) -> csr_array:
        histories, n_histories, chosen = distinct_prefixes(sequences)
        width = self.width or len(self.value(()))
        rows = _empty_rows(n_histories, width)
        for row, history in enumerate(histories):
            rows[row] = as_vector(call_on(self.function, history), history, width)
        distinct = csr_array(rows)
        programs.check_entries(int(np.diff(distinct.indptr)[chosen].sum()), len(chosen))
        return checked_matrix(distinct[chosen], sequences)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))


def _empty_rows(n_histories: int, width: int) -> Floats:
    check_memory(
        48 * n_histories * width,  # The rows, and the copies that SciPy makes on the way to CSR.
        f"{width:,} values of f for each of {n_histories:,} histories",
        "Make f shorter, or use state.Partition if it is one-hot.",
    )
    return np.empty((n_histories, width))


def as_state_function(f: object) -> StateFunction:
    """Return ``f`` itself, or a callable from a tuple of labels to a vector as a ``StateFunction``."""
    if isinstance(f, StateFunction):
        return f
    if isinstance(f, type) and issubclass(f, StateFunction):
        raise InputTypeError(f"f is the class {f.__name__}. Give an instance: {f.__name__}(...).")
    if not callable(f):
        raise InputTypeError(
            f"f is {f!r}. Give a StateFunction, such as state.LastSymbols(1), or a function from a tuple "
            "of labels to a vector. Join several with +."
        )
    return FromCallable(f)


def evaluate(f: StateFunction, sequences: Sequences) -> csr_array:
    """Return ``f.values(sequences)`` as CSR with shape (n_positions, m), checked to be finite."""
    # Look the method up on the class, since a user's f may have an attribute that is also called `values`.
    return checked_matrix(type(f).values(f, sequences), sequences)
