"""Following f along one sequence in place: its stock terms in kernels, and any others in Python."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels import features
from psrf_hmm.kernels.features import FeatureProgram
from psrf_hmm.kernels.following import COUNTS, GIVEN, PRODUCT, advance_features, follow_history
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import Product, StateFunction, Sum
from psrf_hmm.state.checks import checked_vector
from psrf_hmm.state.programs import check_entries, join_programs, one_instruction
from psrf_hmm.state.rows import Row
from psrf_hmm.state.stock.counts import Counts

# The new state of each term that Python runs, and what it writes into the memory.
Pending = tuple[list[Any], list[Floats]]


def program_of(f: StateFunction, alphabet: Alphabet, with_table: bool = False) -> FeatureProgram:
    """Return the program with which ``kernels.following`` runs any bound f."""
    if isinstance(f, Sum | Product) and type(f) in (Sum, Product):
        parts = [program_of(term, alphabet, with_table) for term in f.terms]
        joined = join_programs(parts)
        if type(f) is Sum:
            return joined
        left, right = parts
        return joined._replace(
            instructions=np.vstack([joined.instructions, [PRODUCT, 0, 0, 0, left.width, right.width]]),
            width=left.width * right.width,
            max_nonzeros=joined.max_nonzeros + left.max_nonzeros * right.max_nonzeros,
        )
    if (program := f._program()) is not None:
        return program
    n = f._n_entries()
    if type(f) is Counts:
        numbers = [f.decay or 1.0, f._horizon(), *map(f._column, alphabet)]
        return one_instruction(COUNTS, n, width=n, memory_size=3 * n, max_nonzeros=n, numbers=[numbers])
    has_own_table = with_table and type(f)._table_row is not StateFunction._table_row
    n_cells = len(f._table_row(f.initial())) if has_own_table else 0
    return one_instruction(GIVEN, n, n_cells, width=n, memory_size=n + n_cells, max_nonzeros=n)


class _Term(NamedTuple):
    """A function that is no sum or product, and its instruction."""

    f: Any
    operation: int
    slot: int
    size: int
    n_cells: int  # The instruction's count.


def _terms_of(f: Any) -> list[Any]:
    return [inner for term in f.terms for inner in _terms_of(term)] if type(f) in (Sum, Product) else [f]


class Course:
    """How a bound f is followed, which all the followers of one model share.

    With ``with_table``, the memory also holds what ``read_table`` needs.
    """

    def __init__(self, f: StateFunction, alphabet: Alphabet, with_table: bool = False) -> None:
        self.f, self.alphabet, self.program = f, alphabet, program_of(f, alphabet, with_table)
        check_entries(self.program.max_nonzeros, 1)
        rows = (row for row in self.program.instructions.tolist() if row[features.OPERATION] != PRODUCT)
        self.terms = [
            _Term(term, operation, slot, size, count)
            for term, (operation, _, slot, _, size, count) in zip(_terms_of(f), rows, strict=True)
        ]
        self.given = [term for term in self.terms if term.operation == GIVEN]

    def start(self, row: Row | None = None) -> "Follower":
        """Return a follower at the empty history, whose inputs are ``row``."""
        follower = Follower(
            self, features.first_memory(self.program), [term.f.initial() for term in self.given]
        )
        follower.commit(follower.pending(GAP, row))
        return follower

    def after(self, history: Sequences) -> "Follower":
        """Return a follower at the end of ``history``, if no term is given by Python."""
        follower = self.start()
        follow_history(*follower.arrays[:3], history.codes)
        return follower


class Follower:
    """The running state of f.

    A step is ``pending``, which may fail and changes nothing, then ``commit``, and then ``advance_compiled``
    or a kernel that does the same.
    """

    def __init__(self, course: Course, memory: Floats, states: list[Any]) -> None:
        self.course, self.memory, self.states = course, memory.copy(), states
        program = course.program
        entries = np.empty(program.max_nonzeros, np.int64), np.empty(program.max_nonzeros)
        self.arrays = program.instructions, program.numbers, self.memory, *entries
        self._places = [
            self.memory[term.slot : term.slot + term.size + term.n_cells] for term in course.given
        ]
        self._functions = [term.f for term in course.given]
        self._is_compiled = len(course.given) < len(course.terms)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self.course, self.memory, self.states)

    def next_states(self, code: int, row: Row | None) -> list[Any]:
        """Return the states of the terms that Python runs, after a code and the inputs that follow it."""
        states = self.states.copy()
        for i, f in enumerate(self._functions):
            if code != GAP:
                states[i] = f.update(states[i], self.course.alphabet[code])
            if row is not None:
                states[i] = f.observe(states[i], row)
        return states

    def pending(self, code: int, row: Row | None) -> Pending:
        """Return those states, and their values."""
        states, cells = self.next_states(code, row), []
        for i, (f, _, _, size, n_cells) in enumerate(self.course.given):
            values = np.asarray(f.value(states[i]), float).ravel()
            if not len(values) == size == np.count_nonzero(np.isfinite(values)):
                checked_vector(values, ["..."], size)
            cells.append(np.concatenate([values, f._table_row(states[i])]) if n_cells else values)
        return states, cells

    def commit(self, pending: Pending) -> None:
        """Keep what ``pending`` returned."""
        self.states, cells = pending
        for i, place in enumerate(self._places):
            place[:] = cells[i]

    def advance_compiled(self, code: int) -> None:
        """Step the terms that kernels run."""
        if self._is_compiled:
            arrays = self.arrays
            advance_features(arrays[0], arrays[1], arrays[2], code)

    @property
    def state(self) -> Any:
        """The state that f's own ``update`` would have reached."""
        given = iter(self.states)
        states = (next(given) if term.operation == GIVEN else self._read(term) for term in self.course.terms)
        return _nested(self.course.f, states)

    def _read(self, term: _Term) -> Any:
        memory, size = self.memory[term.slot :], term.size
        if term.operation == features.POSITION:
            return int(memory[0]) if size else None
        if term.operation == features.RUN_LENGTH:
            return self.course.alphabet[int(memory[1])] if memory[0] else None, int(memory[0])
        if term.operation == features.LAST_SYMBOLS:
            return sum(int(digit) * (term.n_cells + 1) ** i for i, digit in enumerate(memory[:size][::-1]))
        if term.operation == features.LINEAR:
            return memory[:size].copy()
        if term.operation == features.RUNNING_MEAN:
            return memory[:size].copy(), memory[size : 2 * size].copy()
        return memory[size : 2 * size].copy(), memory[2 * size : 3 * size].astype(np.int64)


def _nested(f: Any, states: Iterator[Any]) -> Any:
    return tuple(_nested(term, states) for term in f.terms) if type(f) in (Sum, Product) else next(states)
