"""The states of f in a batch of histories, stepped one symbol at a time. A stream is a batch of one.

Kernels step the compiled terms of f. Python steps the others, and gives their values to the kernels.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels import features
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import Product, StateFunction, Sum
from psrf_hmm.state.checks import checked_vector
from psrf_hmm.state.programs import check_entries
from psrf_hmm.state.rows import Row
from psrf_hmm.state.stock.inputs import Inputs

# The inputs at the next position: none, one row for the whole batch, or a row for each member.
Rows = Row | Sequence[Row | None] | None
# The state of each term that Python runs, and what it writes into the memory.
Given = tuple[list[Any], list[Floats]]


class _Term(NamedTuple):
    """A function that is no sum or product, with its memory, its length and its own columns of the table."""

    f: Any
    place: slice
    width: int
    n_cells: int


def _terms_of(f: Any) -> list[Any]:
    return [inner for term in f.terms for inner in _terms_of(term)] if type(f) in (Sum, Product) else [f]


class FeaturePlan:
    """How a bound f is stepped over an alphabet. All the batches of one model share it.

    Attributes
    ----------
    given : list
        The terms that Python runs. If there are none, kernels can step f alone, and no step can fail.
    table_slots : list of int
        Where the memory holds the table that trees read, if the plan was made ``with_table``.
    """

    def __init__(self, f: StateFunction, alphabet: Alphabet, with_table: bool = False) -> None:
        self.f, self.alphabet, self.program = f, alphabet, f._program(alphabet, with_table)
        check_entries(self.program.max_nonzeros, 1)
        rows = (row for row in self.program.instructions.tolist() if row[0] != features.PRODUCT)
        self.terms: list[_Term] = []
        self.table_slots: list[int] = []
        for term, (_, _, slot, _, size, count, n_slots, table_width, _) in zip(
            _terms_of(f), rows, strict=True
        ):
            self.terms.append(_Term(term, slice(slot, slot + n_slots), count, size))
            self.table_slots += range(slot, slot + table_width)
        self.given = [term for term in self.terms if not term.f._is_compiled()]
        self.python_reads_symbols = any(type(term.f) is not Inputs for term in self.given)
        self.with_table = with_table

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        # A program is laid out for the vectors of one machine.
        return type(self), (self.f, self.alphabet, self.with_table)

    def start(self, row: Row | None = None) -> "FeatureBatch":
        """Return a batch of one at the empty history, whose inputs are ``row``."""
        batch = FeatureBatch(self, np.array([self.program.start]), [], np.zeros(1, np.int64))
        batch._keep([self.step([term.f.initial() for term in self.given], GAP, row)], batch.groups)
        return batch

    def after(self, histories: Sequences, rows: Rows = None) -> "FeatureBatch":
        """Return a batch with a member at the end of each history. ``rows`` are the inputs there."""
        n, program = len(histories), self.program
        memories = np.tile(program.start, (n, 1))
        features.follow_histories(*program[:2], memories, histories.codes, histories.offsets)
        given = []
        for i, row in enumerate(_each(rows, n) if self.given else ()):
            states = [term.f._state_after(term.f.initial(), histories[i : i + 1]) for term in self.given]
            given.append(self.step(states, GAP, row))
        batch = FeatureBatch(self, memories, [], np.arange(n))
        batch._keep(given, batch.groups)
        return batch

    def step(self, states: list[Any], code: int, row: Row | None) -> Given:
        """Step the terms that Python runs past a code, and show them the inputs that follow it."""
        stepped, cells = [], []
        for i, (f, _, size, n_cells) in enumerate(self.given):
            state = states[i] if code == GAP else f.update(states[i], self.alphabet[code])
            stepped.append(state := state if row is None else f.observe(state, row))
            values = np.asarray(f.value(state), float).ravel()
            if not len(values) == size == np.count_nonzero(np.isfinite(values)):
                checked_vector(values, ["..."], size)
            cells.append(np.concatenate([f._table_row(state), values]) if n_cells else values)
        return stepped, cells


class FeatureBatch:
    """The state of f after each of n histories.

    Attributes
    ----------
    memories : ndarray of shape (n, memory_size)
    states : list
        For each group of members that Python cannot tell apart, the states of the terms that it runs.
    groups : ndarray of shape (n,)
        Each member's group.
    """

    def __init__(self, plan: FeaturePlan, memories: Floats, states: list[list[Any]], groups: Indices) -> None:
        self.plan, self.memories, self.states, self.groups = plan, memories, states, groups

    def __len__(self) -> int:
        return len(self.memories)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self.plan, self.memories.copy(), self.states, self.groups)

    def take(self, parents: Indices) -> "FeatureBatch":
        """Return a batch of copies of these members."""
        return FeatureBatch(self.plan, self.memories[parents], self.states, self.groups[parents])

    def advance(self, codes: Indices, rows: Rows = None, repeats: bool = False) -> None:
        """Move each member past its code or a gap, and show it its inputs. If f fails, nothing changes.

        ``repeats`` says that each member saw the same row at the last two steps, which settles ``Inputs``.
        """
        plan, n = self.plan, len(codes)
        if plan.given and (plan.python_reads_symbols or not repeats):
            firsts: Any = range(n)
            groups, each = np.arange(n), _each(rows, n)
            if n > 1:
                keys = self.groups * (len(plan.alphabet) + 1) + (codes + 1) * plan.python_reads_symbols
                if each is rows:
                    keys = keys * n + np.unique(list(map(id, each)), return_inverse=True)[1]
                _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
            self._keep(
                [plan.step(self.states[self.groups[i]], int(codes[i]), each[i]) for i in firsts], groups
            )
        features.advance_batch(plan.program.instructions, plan.program.numbers, self.memories, codes)

    def _keep(self, given: Sequence[Given], groups: Indices) -> None:
        """Store the states and values of the terms that Python ran. Member i gets ``given[groups[i]]``."""
        self.states, self.groups = [states for states, _ in given], groups
        for i, term in enumerate(self.plan.given if given else ()):
            rows = given[0][1][i] if len(given) == 1 else np.array([cells[i] for _, cells in given])[groups]
            self.memories[:, term.place] = rows

    def projected(self, used: Indices, weights: Floats, limits: Floats) -> Floats:
        """Return ``Wᵀf`` for each member, of shape (n, d), given the arrays of a ``Projection``."""
        out, program = np.zeros((len(self), weights.shape[1])), self.plan.program
        features.project_batch(out, *program[:2], self.memories, *self._scratch, used, weights, limits)
        return out

    def table(self) -> Floats:
        """Return each member's row of the table that trees read, if the plan is ``with_table``."""
        return self.memories.take(self.plan.table_slots, axis=1)

    def state(self, member: int = 0) -> Any:
        """Return the state that f's own ``update`` would have reached in one member."""
        plan, memory = self.plan, self.memories[member]
        given = iter(self.states[self.groups[member]] if plan.given else ())
        states = (
            f._state_of(memory[place].copy(), plan.alphabet) if f._is_compiled() else next(given)
            for f, place, _, _ in plan.terms
        )
        return _nested(plan.f, states)

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that a step takes in one member, if all share their inputs."""
        plan = self.plan
        return 30.0 * plan.program.max_nonzeros + 10_000 * plan.python_reads_symbols * len(plan.given)

    @cached_property
    def _scratch(self) -> tuple[Indices, Floats]:
        return np.empty(self.plan.program.max_nonzeros, np.int64), np.empty(self.plan.program.max_nonzeros)

    @cached_property
    def arrays(self) -> tuple[Indices, Floats, Floats, Indices, Floats]:
        """What kernels need to step and read the first member: the first five arrays of a ``Reader``."""
        return *self.plan.program[:2], self.memories[0], *self._scratch


def _nested(f: Any, states: Iterator[Any]) -> Any:
    return tuple(_nested(term, states) for term in f.terms) if type(f) in (Sum, Product) else next(states)


def _each(rows: Rows, n: int) -> Sequence[Row | None]:
    return [rows] * n if rows is None or isinstance(rows, Row) else rows
