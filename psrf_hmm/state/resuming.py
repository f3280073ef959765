"""Evaluating f on a sequence that comes in pieces."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from psrf_hmm.kernels.features import first_memory
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import Combination, StateFunction, evaluate
from psrf_hmm.state.checks import checked_matrix
from psrf_hmm.state.programs import run_program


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
    if isinstance(f, Combination):
        return any(map(has_bulk_form, f.terms))
    return type(f).values is not StateFunction.values


def comes_dense(f: StateFunction) -> bool:
    """Say whether a bound f is counted from its ``_dense_values``."""
    return not has_bulk_form(f) and f._is_dense()


def entries_per_position(f: StateFunction) -> int:
    """Estimate the memory needed to evaluate a bound f at one position, in entries of a sparse matrix."""
    return (f._n_entries() + 1) // 2 if comes_dense(f) else f._most_nonzeros()  # Half an entry is its column.


def _first_state(f: StateFunction) -> Any:
    if isinstance(f, Combination):
        return tuple(map(_first_state, f.terms))
    program = f._program()
    return f.initial() if program is None else first_memory(program)


def _advanced(f: StateFunction, state: Any, passed: Sequences) -> Any:
    if isinstance(f, Combination):
        return tuple(_advanced(term, part, passed) for term, part in zip(f.terms, state, strict=True))
    if (program := f._program()) is None:
        return f._state_after(state, passed)
    run_program(program, passed, state := state.copy())
    return state


def _values(f: StateFunction, state: Any, sequences: Sequences) -> csr_array:
    if isinstance(f, Combination):
        blocks = [_values(term, part, sequences) for term, part in zip(f.terms, state, strict=True)]
        return checked_matrix(f._combined(blocks), sequences)
    if (program := f._program()) is not None:
        return run_program(program, sequences, state.copy())
    first = f._values_from(state, sequences[:1])
    return first if len(sequences) == 1 else vstack([first, evaluate(f, sequences[1:])], format="csr")
