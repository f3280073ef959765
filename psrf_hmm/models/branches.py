"""Many continuations of one history, which grow a symbol at a time, all in one batch.

``complete`` and ``chance_of`` work on these alone. Each kind of model has its own, built on arrays.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Part, TooLargeError
from psrf_hmm.models.stepping import MOST_STEPS, SteppingModel
from psrf_hmm.state.rows import Row

# Work is counted in rough nanoseconds, and never timed, so that an answer is the same on every machine.
USUAL_WORK = 3e8  # What an answer may spend on becoming better.
MOST_WORK = 3e10  # A request that needs more is refused.
MOST_CANDIDATES = 2**22  # Continuations times symbols, past which a batch is not widened.

# Takes branches, their log-probabilities of each next symbol, and how many more may follow that one.
Ceiling = Callable[[Any, Floats, int | None], Floats]


class Branches(ABC):
    """A model's states in n continuations of one history, all of one length."""

    @property
    @abstractmethod
    def cost(self) -> float:
        """Roughly the nanoseconds that a step takes in one continuation."""

    @abstractmethod
    def distributions(self) -> Floats:
        """Return the distribution of the next event in each continuation, of shape (n, n_events)."""

    @abstractmethod
    def extended(self, parents: Indices, codes: Indices) -> Self:
        """Return the continuations that add each code, which must be possible, to its parent."""

    def keys(self) -> Indices | None:
        """Return numbers that are equal where continuations have the same future, if that is known."""
        return None

    def ceiling(self, n_symbols: int | None) -> Ceiling:
        """Return a bound on the log-probability of any one completion that begins with each next symbol.

        Completions have at most ``n_symbols`` symbols. The symbol's own probability is always such a bound.
        """
        return lambda branches, log_probs, left: log_probs

    def exact_chance(self, code: int, within: int) -> float | None:
        """Return the chance that an event comes soon in the only continuation, if a formula gives it."""
        return None


def step_cost(branches: Branches, n_symbols: int) -> float:
    """Return the work of a step in one continuation, with that of choosing among its next symbols."""
    return branches.cost + 30 * n_symbols


def check_work(n_steps: int, work_a_step: float, *remedy: Part) -> None:
    """Refuse to follow continuations for so many steps if that would take minutes."""
    most = min(MOST_STEPS, int(MOST_WORK / work_a_step))
    if n_steps > most:
        raise TooLargeError(f"For this request the model looks at most {most:,} events ahead. ", *remedy)


def next_rows(rows: Sequence[Row]) -> Sequence[Row]:
    """Return the rows of inputs from the next position on. The last row holds."""
    return rows[1:] or rows


def first_row(rows: Sequence[Row]) -> Row | None:
    """Return the row of the present position, if the model reads any."""
    return rows[0] if rows else None


@dataclass
class SteppedBranches(Branches):
    """The branches of a model that has only its three methods, which are called for each continuation."""

    model: SteppingModel
    states: list[Any]
    rows: Sequence[Row]

    @property
    def cost(self) -> float:
        return 20_000.0

    def distributions(self) -> Floats:
        return np.array([self.model._distribution(state) for state in self.states])

    def extended(self, parents: Indices, codes: Indices) -> Self:
        model, alphabet = self.model, self.model._alphabet
        states = [
            model._observe_ahead(model.advance(self.states[parent], alphabet[code]), self.rows, 1)
            for parent, code in zip(parents.tolist(), codes.tolist(), strict=True)
        ]
        return replace(self, states=states, rows=next_rows(self.rows))

    def keys(self) -> Indices | None:
        places: dict[Any, int] = {}
        try:
            return np.array([places.setdefault(state, len(places)) for state in self.states])
        except TypeError:  # A state such as an array cannot be hashed.
            return None
