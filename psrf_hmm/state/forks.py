"""Evaluating f on many continuations of one history at once, without reading the history again."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.branches import read_memories, step_memories
from psrf_hmm.kernels.features import FeatureProgram
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import Combination, Product, StateFunction
from psrf_hmm.state.checks import checked_vector
from psrf_hmm.state.following import Course
from psrf_hmm.state.rows import Row
from psrf_hmm.state.stock.counts import Counts
from psrf_hmm.state.stock.inputs import Inputs
from psrf_hmm.state.stock.one_hot import LastSymbols, Position, RunLength

# Some columns of f in each continuation, and their values, both of shape (n, m). All others are 0.
Entries = tuple[Indices, Floats]


class Fork(ABC):
    """The states of a bound f in n continuations of one history, all of one length."""

    @abstractmethod
    def extended(self, parents: Indices, codes: Indices, row: Row | None) -> Self:
        """Return the continuations that add each code to its parent. ``row`` is the inputs after it."""

    @abstractmethod
    def entries(self) -> Entries:
        """Return f in each continuation."""

    def table(self) -> Floats:
        """Return ``f._table_row`` in each continuation."""
        return self.entries()[1]

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that a step takes in one continuation."""
        return 30.0 * self.entries()[0].shape[1]


def fork(f: StateFunction, history: Sequences, row: Row | None) -> Fork:
    """Return the empty continuation of ``history``. ``row`` is the inputs after it, if any are read."""
    if isinstance(f, Combination):
        terms = [fork(term, history, row) for term in f.terms]
        return _Combined(terms, [term._n_entries() for term in f.terms], isinstance(f, Product))
    if f._program() is not None or type(f) is Counts:
        course = Course(f, history.alphabet)
        return _Compiled(f, course.program, course.after(history).memory[None])
    state = _observed(f, f._state_after(f.initial(), history), row)
    return _Shared(f, state, 1) if type(f) is Inputs else _Stepped(f, history.alphabet, [state])


def _observed(f: StateFunction, state: Any, row: Row | None) -> Any:
    return state if row is None else f.observe(state, row)


def _dense(values: Floats) -> Entries:
    return np.broadcast_to(np.arange(values.shape[1]), values.shape), values


@dataclass
class _Combined(Fork):
    terms: Sequence[Fork]
    widths: Sequence[int]
    is_product: bool

    def extended(self, parents: Indices, codes: Indices, row: Row | None) -> Self:
        return replace(self, terms=[term.extended(parents, codes, row) for term in self.terms])

    def entries(self) -> Entries:
        columns, values = zip(*(term.entries() for term in self.terms), strict=True)
        if self.is_product:
            cells = columns[0][:, :, None] * self.widths[1] + columns[1][:, None, :]
            products = values[0][:, :, None] * values[1][:, None, :]
            return cells.reshape(len(cells), -1), products.reshape(len(cells), -1)
        starts = np.cumsum([0, *self.widths[:-1]])
        return np.hstack(list(map(np.add, columns, starts))), np.hstack(values)

    def table(self) -> Floats:
        return np.hstack([term.table() for term in self.terms])

    @property
    def cost(self) -> float:
        return max(super().cost, sum(term.cost for term in self.terms))


@dataclass
class _Compiled(Fork):
    f: StateFunction
    program: FeatureProgram
    memories: Floats

    def extended(self, parents: Indices, codes: Indices, row: Row | None) -> Self:
        step_memories(self.program, memories := self.memories[parents], codes)
        return replace(self, memories=memories)

    def entries(self) -> Entries:
        shape = len(self.memories), self.program.max_nonzeros
        read_memories(self.program, self.memories, *(entries := (np.zeros(shape, np.int64), np.zeros(shape))))
        return entries

    def table(self) -> Floats:
        if isinstance(self.f, LastSymbols):
            return self.memories
        if isinstance(self.f, Position | RunLength):
            return self.memories[:, :1]
        if isinstance(self.f, Counts):
            return self.memories[:, : self.program.width]
        columns, values = self.entries()
        table = np.zeros((len(values), self.program.width))
        np.add.at(table, (np.arange(len(values))[:, None], columns), values)
        return table


@dataclass
class _Shared(Fork):
    """The inputs are the same in every continuation, so one state serves all."""

    f: Inputs
    state: Any
    n: int

    def extended(self, parents: Indices, codes: Indices, row: Row | None) -> Self:
        return replace(self, state=_observed(self.f, self.state, row), n=len(parents))

    def entries(self) -> Entries:
        columns, values = self.f._entries(self.state.row)
        return np.tile(columns, (self.n, 1)), np.tile(values, (self.n, 1))

    def table(self) -> Floats:
        return np.tile(self.state.row, (self.n, 1))


@dataclass
class _Stepped(Fork):
    """An f that is written in Python, and so is called once for each continuation."""

    f: StateFunction
    alphabet: Alphabet
    states: list[Any]

    def extended(self, parents: Indices, codes: Indices, row: Row | None) -> Self:
        steps = zip(parents.tolist(), codes.tolist(), strict=True)
        states = (self.f.update(self.states[parent], self.alphabet[code]) for parent, code in steps)
        return replace(self, states=[_observed(self.f, state, row) for state in states])

    def entries(self) -> Entries:
        return _dense(np.array([checked_vector(self.f.value(state), ["..."]) for state in self.states]))

    def table(self) -> Floats:
        return np.array([self.f._table_row(state) for state in self.states])

    @property
    def cost(self) -> float:
        return super().cost + 10_000
