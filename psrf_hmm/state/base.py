"""The base class of state functions, their sums, and the wrapper for plain callables."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, hstack

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputTypeError
from psrf_hmm.kernels.features import FeatureProgram
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.alphabet import is_gap, plain_label
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.checks import as_vector, checked_matrix, checked_vector
from psrf_hmm.state.prefixes import History, call_on, distinct_prefixes
from psrf_hmm.state.programs import check_entries, check_width, join_programs, run_program


class StateFunction(ABC):
    """A function f from a history of symbols to a vector of fixed length m: what you know about the state.

    Write ``initial``, ``update`` and ``value``, and inherit the rest. ``f(history)`` evaluates it, and
    ``f + g`` joins two vectors end to end. f is never shown a gap.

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

    @abstractmethod
    def initial(self) -> Any:
        """Return the state of the empty history."""

    @abstractmethod
    def update(self, state: Any, symbol: Any) -> Any:
        """Return the state after one more label, and leave ``state`` as it was."""

    @abstractmethod
    def value(self, state: Any) -> ArrayLike:
        """Return f for a state, with shape (m,)."""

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
        bound = self.bind(sequences)
        program = bound._program()
        return bound._step_through(sequences) if program is None else run_program(program, sequences)

    def __call__(self, history: Iterable[Hashable] = ()) -> Floats:
        """Return f for one history of labels, with shape (m,)."""
        labels = [plain_label(label) for label in history if not is_gap(label)]
        state = self.initial()
        for label in labels:
            state = self.update(state, label)
        return checked_vector(self.value(state), labels)

    def __add__(self, other: StateFunction | Callable[[History], ArrayLike]) -> StateFunction:
        return Sum((*self._terms(), *as_state_function(other)._terms()))

    def __radd__(self, other: Callable[[History], ArrayLike]) -> StateFunction:
        return as_state_function(other) + self

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _terms(self) -> tuple[StateFunction, ...]:
        return (self,)

    def _program(self) -> FeatureProgram | None:
        """Return the compiled form, for the alphabet to which this function is bound, if it has one."""
        return None

    def _step_through(self, sequences: Sequences) -> csr_array:
        first = checked_vector(self.value(self.initial()), ())
        width, n_positions = len(first), sequences.n_positions
        rows = _empty_rows(n_positions, width)
        row = 0
        for labels in sequences:
            state, history = self.initial(), []
            rows[row] = first
            for label in labels:
                row += 1
                if label is None:
                    rows[row] = rows[row - 1]
                    continue
                history.append(label)
                state = self.update(state, label)
                rows[row] = as_vector(self.value(state), history, width)
            row += 1
        return checked_matrix(rows, sequences)


@dataclass(frozen=True, repr=False)
class Sum(StateFunction):
    """Several functions end to end, as ``+`` makes them."""

    terms: tuple[StateFunction, ...]

    def initial(self) -> tuple[Any, ...]:
        return tuple(term.initial() for term in self.terms)

    def update(self, state: tuple[Any, ...], symbol: Any) -> tuple[Any, ...]:
        return tuple(term.update(part, symbol) for term, part in zip(self.terms, state, strict=True))

    def value(self, state: tuple[Any, ...]) -> Floats:
        return np.hstack([term.value(part) for term, part in zip(self.terms, state, strict=True)])

    def bind(self, sequences: Sequences) -> Sum:
        sequences = as_sequences(sequences)
        return Sum(tuple(term.bind(sequences) for term in self.terms))

    def _terms(self) -> tuple[StateFunction, ...]:
        return self.terms

    def _program(self) -> FeatureProgram | None:
        programs = [program for term in self.terms if (program := term._program()) is not None]
        return join_programs(programs) if len(programs) == len(self.terms) else None

    def _step_through(self, sequences: Sequences) -> csr_array:
        blocks = [evaluate(term, sequences) for term in self.terms]
        check_width(sum(block.shape[1] for block in blocks), "This sum of state functions")
        return hstack(blocks, format="csr")

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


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

    def _step_through(self, sequences: Sequences) -> csr_array:
        histories, n_histories, chosen = distinct_prefixes(sequences)
        width = self.width or len(self.value(()))
        rows = _empty_rows(n_histories, width)
        for row, history in enumerate(histories):
            rows[row] = as_vector(call_on(self.function, history), history, width)
        distinct = csr_array(rows)
        check_entries(int(np.diff(distinct.indptr)[chosen].sum()), len(chosen))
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
