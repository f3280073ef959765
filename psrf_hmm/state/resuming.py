"""Evaluating f on a sequence that comes in pieces."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, hstack, vstack

from psrf_hmm.kernels.features import first_memory
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction, evaluate
from psrf_hmm.state.programs import run_program
from psrf_hmm.state.stock.partition import Partition


@dataclass(frozen=True, eq=False)
class Cursor:
    """The state of a bound f after it has read the one sequence in ``passed``, starting from ``before``.

    Most sequences are never continued, so the states are worked out only when they are asked for.
    """

    f: StateFunction
    before: tuple[Any, ...] | None
    passed: Sequences

    @cached_property
    def states(self) -> tuple[Any, ...]:
        """For each term of f, the memory of its program or else its own state."""
        terms = self.f._terms()
        before = self.before or tuple(map(_first_state, terms))
        return tuple(_advanced(term, state, self.passed) for term, state in zip(terms, before, strict=True))

    def settled(self) -> "Cursor":
        """Return a cursor with the same states, which no longer holds the symbols that led to them."""
        return Cursor(self.f, self.states, Sequences([], [0, 0], self.passed.alphabet))

    def values(self, sequences: Sequences) -> csr_array:
        """Return f at every position, if the first sequence goes on from here and the others are new."""
        if (program := self.f._program()) is not None:
            return run_program(program, sequences, np.concatenate(self.states))
        pairs = zip(self.f._terms(), self.states, strict=True)
        return hstack([_values(term, state, sequences) for term, state in pairs], format="csr")


def has_bulk_form(f: StateFunction) -> bool:
    """Say whether a user wrote ``values``, which is fast but takes only whole sequences."""
    return any(type(term).values is not StateFunction.values for term in f._terms())


def width_of(term: StateFunction) -> int:
    """Return the length of a bound f."""
    program = term._program()
    return int(np.size(term.value(term.initial()))) if program is None else program.width


def entries_per_position(f: StateFunction) -> int:
    """Estimate the memory needed to evaluate a bound f at one position, in entries of a sparse matrix."""

    def entries(term: StateFunction) -> int:
        if (program := term._program()) is not None:
            return program.max_nonzeros
        return 4 if isinstance(term, Partition) else 3 * width_of(term)

    return sum(map(entries, f._terms()))


class _Resumed(StateFunction):
    def __init__(self, term: StateFunction, state: Any) -> None:
        self.term, self.state = term, state

    def initial(self) -> Any:
        return self.state

    def update(self, state: Any, symbol: Any) -> Any:
        return self.term.update(state, symbol)

    def value(self, state: Any) -> ArrayLike:
        return self.term.value(state)


def _first_state(term: StateFunction) -> Any:
    program = term._program()
    return term.initial() if program is None else first_memory(program)


def _advanced(term: StateFunction, state: Any, passed: Sequences) -> Any:
    if (program := term._program()) is not None:
        run_program(program, passed, state := state.copy())
        return state
    for label in passed[0]:
        state = state if label is None else term.update(state, label)
    return state


def _values(term: StateFunction, state: Any, sequences: Sequences) -> csr_array:
    if (program := term._program()) is not None:
        return run_program(program, sequences, state.copy())
    first = evaluate(_Resumed(term, state), sequences[:1])
    return first if len(sequences) == 1 else vstack([first, evaluate(term, sequences[1:])], format="csr")
