"""The states of f in a batch of histories, stepped one symbol at a time. A stream is a batch of one.

Kernels step the compiled terms of f. Python steps the others, and gives their values to the kernels.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels import features
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.checks import checked_vector
from psrf_hmm.state.programs import check_size
from psrf_hmm.state.rows import Row
from psrf_hmm.state.stock.inputs import Inputs

# The inputs at the next position: none, one row for the whole batch, or a row for each member.
Rows = Row | Sequence[Row | None] | None
# The state of each term that Python runs, and what it writes into the memory.
Given = tuple[list[Any], list[Floats]]


class FeaturePlan:
    """How a bound f is stepped over an alphabet. All the batches of one model share it.

    Attributes
    ----------
    given : list
        The terms that Python runs, each with its memory and length. If there are none, no step can fail.
    table_slots : list of int
        Where the memory holds the table that trees read, if the plan was made ``with_table``.
    """

    def __init__(self, f: StateFunction, alphabet: Alphabet, with_table: bool = False) -> None:
        self.f, self.alphabet, self.with_table, self.program = f, alphabet, with_table, f._program(alphabet)
        check_size(2 * self.program.max_nonzeros, 1)
        rows = (row for row in self.program.instructions.tolist() if row[0] != features.PRODUCT)
        self.given: list[tuple[Any, slice, int]] = []
        self.table_slots: list[int] = []
        for leaf, (_, _, slot, _, _, width, n_slots, n_cells, _) in zip(f._leaves(), rows, strict=True):
            self.table_slots += range(slot, slot + n_cells)
            if not leaf._is_compiled():
                end = slot + n_slots
                self.given.append((leaf, slice(slot if with_table else end - width, end), width))
        self.python_reads_symbols = any(type(leaf) is not Inputs for leaf, _, _ in self.given)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        # A program is laid out for the vectors of one machine.
        return type(self), (self.f, self.alphabet, self.with_table)

    def after(self, histories: Sequences, rows: Rows = None) -> "FeatureBatch":
        """Return a batch with a member at the end of each history. ``rows`` are the inputs there."""
        n, program = len(histories), self.program
        memories = np.tile(program.start, (n, 1))
        features.follow_histories(*program[:2], memories, histories.codes, histories.offsets)
        given = []
        for i, row in enumerate(_each(rows, n) if self.given else ()):
            states = [f._state_after(f.initial(), histories[i : i + 1]) for f, _, _ in self.given]
            given.append(self.step(states, GAP, row))
        batch = FeatureBatch(self, memories, [], np.arange(n))
        batch._keep(given, batch.groups)
        return batch

    def step(self, states: list[Any], code: int, row: Row | None) -> Given:
        """Step the terms that Python runs past a code, and show them the inputs that follow it."""
        stepped, cells = [], []
        for i, (f, _, size) in enumerate(self.given):
            state = states[i] if code == GAP else f.update(states[i], self.alphabet[code])
            stepped.append(state := state if row is None else f.observe(state, row))
            values = np.asarray(f.value(state), float).ravel()
            if not len(values) == size == np.count_nonzero(np.isfinite(values)):
                checked_vector(values, ["..."], size)
            has_cells = self.with_table and f._table_row
            cells.append(np.concatenate([f._table_row(state), values]) if has_cells else values)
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
        for i, (_, place, _) in enumerate(self.plan.given if given else ()):
            rows = given[0][1][i] if len(given) == 1 else np.array([cells[i] for _, cells in given])[groups]
            self.memories[:, place] = rows

    def projected(self, used: Indices, weights: Floats, limits: Floats) -> Floats:
        """Return ``Wᵀf`` for each member, of shape (n, d), given the arrays of a ``Projection``."""
        out, program = np.zeros((len(self), weights.shape[1])), self.plan.program
        scratch = np.empty(program.max_nonzeros, np.int64), np.empty(program.max_nonzeros)
        features.project_batch(out, *program[:2], self.memories, *scratch, used, weights, limits)
        return out

    def table(self) -> Floats:
        """Return each member's row of the table that trees read, if the plan is ``with_table``."""
        return self.memories.take(self.plan.table_slots, axis=1)

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that a step takes in one member, if all share their inputs."""
        plan = self.plan
        return 30.0 * plan.program.max_nonzeros + 10_000 * plan.python_reads_symbols * len(plan.given)

    @cached_property
    def arrays(self) -> tuple[Indices, Floats, Floats, Indices, Floats]:
        """What kernels need to step and read the first member: the first five arrays of a ``Reader``."""
        room = self.plan.program.max_nonzeros
        return *self.plan.program[:2], self.memories[0], np.empty(room, np.int64), np.empty(room)


def _each(rows: Rows, n: int) -> Sequence[Row | None]:
    return [rows] * n if rows is None or isinstance(rows, Row) else rows
