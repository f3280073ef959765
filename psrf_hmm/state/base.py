"""The base class of state functions, their sums and products, and the wrapper for plain callables."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, hstack

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputTypeError, StateFunctionError
from psrf_hmm.kernels.features import GIVEN, PRODUCT, FeatureProgram, follow_histories
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.alphabet import Alphabet, is_gap, plain_label
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state import programs
from psrf_hmm.state.checks import History, as_vector, call_on, checked_matrix, checked_vector, on_prefixes
from psrf_hmm.state.programs import Field, Table, check_size, check_width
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

    _instruction: FeatureProgram  # What kernels run, if f is compiled and is no sum or product.
    _may_grow = False  # Whether a compiled f may do on long histories what it does not do on short ones.
    _one_hot_name: str | None = None  # What a one-hot f as a whole is called.
    _table_row: Any = None  # Gives the row of ``_table`` for a state, if Python runs f and that is not f.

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

    def _leaves(self) -> list[Any]:
        """Return the functions in f that are no sum or product."""
        return [self]

    def _mapped(self, change: Callable[[Any], Any]) -> Any:
        """Return f with each of its leaves changed."""
        return change(self)

    def _is_compiled(self) -> bool:
        """Say whether kernels run all of f."""
        return False

    def _is_bounded(self) -> bool:
        return all(term._is_compiled() and not term._may_grow for term in self._terms())

    def _program(self, alphabet: Alphabet) -> FeatureProgram:
        """Return the program of a bound f for this alphabet. Python fills in what is not compiled."""
        if self._is_compiled():
            return self._instruction
        n, size = self._n_entries(), len(self._table_fields()) if self._table_row else 0
        return programs.one_instruction(GIVEN, size, n, np.zeros(size + n), table_width=size or n)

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
        return self._instruction.width if self._is_compiled() else int(np.size(self.value(self.initial())))

    def _most_nonzeros(self) -> int:
        """Estimate the memory needed to evaluate a bound f at one position, in entries of a sparse matrix."""
        return self._instruction.max_nonzeros if self._is_compiled() else 3 * self._n_entries()

    def _names(self, columns: Indices, as_parts: bool = False) -> list[str]:
        """Name some entries of a bound f, or the parts that they are in. A one-hot term is one part."""
        if as_parts and self._one_hot_name:
            return [self._one_hot_name] * len(columns)
        if type(self).names is StateFunction.names or not callable(type(self).names):
            return self._entry_names(columns)
        names, width = list(map(str, type(self).names(self))), self._n_entries()
        if len(names) != width:
            raise StateFunctionError(f"f.names gave {len(names)} names for {width} entries. Give one each.")
        return [names[column] for column in columns.tolist()]

    def _entry_names(self, columns: Indices) -> list[str]:
        return [f"{self!r}[{column}]" for column in columns.tolist()]

    def _table_fields(self) -> list[Field]:
        """Describe the columns of ``_table``."""
        names = [self._one_hot_name] if self._one_hot_name else self._names(np.arange(self._n_entries()))
        return [Field(name, name) for name in names]

    def _table(self, sequences: Sequences) -> Table:
        """Return what a bound f knows at each position. Trees form products, so those give their factors."""
        fields = self._table_fields()
        check_size(2 * len(fields) * sequences.n_positions, sequences.n_positions)
        values = np.hstack([leaf._table_values(sequences) for leaf in self._leaves()])
        return Table(values, np.array([each.is_category for each in fields]), [each.name for each in fields])

    def _table_values(self, sequences: Sequences) -> Floats:
        if self._is_compiled():
            return programs.run_table(program := self._program(sequences.alphabet), sequences, program.start)
        return evaluate(self, sequences).toarray()

    def _state_after(self, state: Any, history: Sequences) -> Any:
        """Return the state after the symbols of one sequence, before its last row is observed."""
        if self._is_compiled():
            memories = np.array([self._memory_of(state, history.alphabet)])
            follow_histories(*self._program(history.alphabet)[:2], memories, history.codes, history.offsets)
            return memories[0]
        rows = rows_of(history) if self._reads_inputs() else None
        for label in history[0]:
            state = state if rows is None else self.observe(state, next(rows))
            state = state if label is None else self.update(state, label)
        return state

    def _values(self, sequences: Sequences, *before: Any) -> csr_array:
        """Return f at every position. The first sequence goes on from the state ``before``, if given."""
        (state,) = before or (self.initial(),)
        if self._is_compiled():
            memory = self._memory_of(state, sequences.alphabet)
            return programs.run_program(self._program(sequences.alphabet), sequences, memory)
        width = len(checked_vector(self.value(self.initial()), ()))
        check_size(6 * width * sequences.n_positions, sequences.n_positions)  # SciPy makes copies.
        values, row = np.empty((sequences.n_positions, width)), 0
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
    _may_grow = True

    def initial(self) -> tuple[Any, ...]:
        return tuple(term.initial() for term in self.terms)

    def update(self, state: tuple[Any, ...], symbol: Any) -> tuple[Any, ...]:
        return tuple(term.update(part, symbol) for term, part in zip(self.terms, state, strict=True))

    def observe(self, state: tuple[Any, ...], inputs: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(term.observe(part, inputs) for term, part in zip(self.terms, state, strict=True))

    def bind(self, sequences: Sequences) -> StateFunction:
        sequences = as_sequences(sequences)
        return self._mapped(lambda leaf: leaf.bind(sequences))

    @abstractmethod
    def _by_term(self, columns: Indices) -> list[tuple[StateFunction, Indices]]:
        """Return each term with its own columns behind these entries."""

    def _leaves(self) -> list[Any]:
        return [leaf for term in self.terms for leaf in term._leaves()]

    def _mapped(self, change: Callable[[Any], Any]) -> Any:
        return type(self)(tuple(term._mapped(change) for term in self.terms))

    def _values(self, sequences: Sequences, *before: Any) -> csr_array:
        if self._is_compiled():
            return super()._values(sequences, *before)
        check_width(self._n_entries(), "This sum of state functions")
        blocks = [evaluate(term, sequences, *own) for term, *own in zip(self.terms, *before, strict=True)]
        return hstack(blocks, format="csr") if isinstance(self, Sum) else programs.row_products(*blocks)

    def _state_after(self, state: tuple[Any, ...], history: Sequences) -> tuple[Any, ...]:
        return tuple(term._state_after(part, history) for term, part in zip(self.terms, state, strict=True))

    def _is_compiled(self) -> bool:
        return all(term._is_compiled() for term in self.terms)

    def _memory_of(self, state: tuple[Any, ...], alphabet: Alphabet) -> Floats:
        return np.hstack([f._memory_of(part, alphabet) for f, part in zip(self.terms, state, strict=True)])

    def _input_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for term in self.terms for name in term._input_names()))

    def _entry_names(self, columns: Indices) -> list[str]:
        return self._names(columns)

    def _table_fields(self) -> list[Field]:
        return [each for term in self.terms for each in term._table_fields()]


class Sum(Combination):
    """Several functions end to end, as ``+`` makes them."""

    def value(self, state: tuple[Any, ...]) -> Floats:
        return np.hstack([term.value(part) for term, part in zip(self.terms, state, strict=True)])

    def _terms(self) -> tuple[StateFunction, ...]:
        return self.terms

    def _program(self, alphabet: Alphabet) -> FeatureProgram:
        return programs.join_programs([term._program(alphabet) for term in self.terms])

    def _n_entries(self) -> int:
        return sum(term._n_entries() for term in self.terms)

    def _most_nonzeros(self) -> int:
        return sum(term._most_nonzeros() for term in self.terms)

    def _by_term(self, columns: Indices) -> list[tuple[StateFunction, Indices]]:
        starts = offsets_of([term._n_entries() for term in self.terms])
        owners = np.searchsorted(starts, columns, side="right") - 1
        return [(term, columns[owners == i] - starts[i]) for i, term in enumerate(self.terms)]

    def _names(self, columns: Indices, as_parts: bool = False) -> list[str]:
        rising, places = np.unique(columns, return_inverse=True)
        names = [name for term, own in self._by_term(rising) for name in term._names(own, as_parts)]
        return [names[place] for place in places.tolist()]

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

    def _program(self, alphabet: Alphabet) -> FeatureProgram:
        left, right = (term._program(alphabet) for term in self.terms)
        most = left.max_nonzeros * right.max_nonzeros
        last = programs.one_instruction(PRODUCT, left.width, right.width, (), table_width=0)
        joined = programs.join_programs([left, right])
        rows, room = np.vstack([joined.instructions, last.instructions]), joined.max_nonzeros + most
        return joined._replace(instructions=rows, width=self._n_entries(), max_nonzeros=room)

    def _by_term(self, columns: Indices) -> list[tuple[StateFunction, Indices]]:
        return list(zip(self.terms, np.divmod(columns, self.terms[1]._n_entries()), strict=True))

    def _names(self, columns: Indices, as_parts: bool = False) -> list[str]:
        return list(map("{} × {}".format, *(f._names(own, as_parts) for f, own in self._by_term(columns))))

    def __repr__(self) -> str:
        return " * ".join(f"({term!r})" if isinstance(term, Sum) else repr(term) for term in self.terms)


class OfHistory(StateFunction):
    """An f that calls the user's ``fn`` on the whole history, which is therefore the state."""

    fn: Callable[[History], Any]

    def initial(self) -> History:
        return ()

    def update(self, state: History, symbol: Any) -> History:
        return (*state, symbol)


@dataclass(frozen=True, repr=False)
class FromCallable(OfHistory):
    """A plain function from a history to a vector."""

    fn: Callable[[History], ArrayLike]
    width: int | None = field(default=None, compare=False)

    def value(self, state: History) -> Floats:
        return checked_vector(call_on(self.fn, state), state, self.width)

    def bind(self, sequences: Sequences) -> FromCallable:
        return self if self.width else FromCallable(self.fn, len(self.value(())))

    def _values(self, sequences: Sequences, *before: Any) -> csr_array:
        width = self.width or len(self.value(()))
        check_size(6 * width * sequences.n_positions, sequences.n_positions)
        rows, chosen = on_prefixes(lambda h: as_vector(call_on(self.fn, h), h, width), sequences, *before)
        return checked_matrix(csr_array(np.reshape(rows, (-1, width)))[chosen], sequences)

    def __repr__(self) -> str:
        return getattr(self.fn, "__name__", repr(self.fn))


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


def evaluate(f: StateFunction, sequences: Sequences, *before: Any) -> csr_array:
    """Return ``f.values(sequences)`` as finite CSR. The first sequence may go on from a state ``before``."""
    # Look the method up on the class, since a user's f may have an attribute that is also called `values`.
    values = f._values(sequences, *before) if before else type(f).values(f, sequences)
    return checked_matrix(values, sequences)
