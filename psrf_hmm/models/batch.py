"""A batch of a model's states, which streams, samples, ``steps > 1``, ``complete`` and ``chance_of`` all use.

Each kind of model has one subclass of ``Batch``, built on arrays. A stream is a batch of one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError, Part, TooLargeError
from psrf_hmm.models.parameters import ROUNDING
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.state.batch import Rows
from psrf_hmm.state.rows import LastingRow, Row, StaleRow

# Work is counted in rough nanoseconds, and never timed, so that an answer is the same on every machine.
USUAL_WORK = 3e8  # What an answer may spend on becoming better.
MOST_WORK = 3e10  # A request that needs more is refused.
MOST_STEPS = 100_000  # For a loop in Python, which takes a few seconds over them.
MOST_CANDIDATES = 2**22  # States times symbols, past which a batch is not widened.

FIRST = np.zeros(1, np.int64)  # The parents that copy a batch of one.

# Takes a batch, its log-probabilities of each next symbol, and how many more may follow that one.
Ceiling = Callable[[Any, Floats, int | None], Floats]
# The action's place in ``actions_``: none, one for a whole batch, or an array with one for each state.
ActionCodes = Any


class Context(NamedTuple):
    """What is given at a step: the actions that came before its symbols, and the inputs that follow them."""

    actions: ActionCodes = None
    rows: Rows = None
    repeats: bool = False  # Whether the rows are those of the last two steps.


NO_CONTEXT = Context()


class Future(NamedTuple):
    """What is known of the steps that follow some histories.

    ``rows`` has, for each coming step, each history's inputs, which are all of one kind. ``plan`` has the
    coming actions. The last of either holds, and each is empty if the model does not need it.
    """

    rows: Sequence[Sequence[Row]] = ()
    plan: Sequence[int] = ()

    @classmethod
    def of(cls, rows: Sequence[Sequence[Row]], plan: Sequence[int] = ()) -> "Future":
        """Return the future in which the last rows go stale, unless they are ``LastingRow``."""
        if rows and not isinstance(rows[-1][0], LastingRow):
            return cls([*rows, [StaleRow(row, row.owner) for row in rows[-1]]], plan)
        return cls([*rows, *rows[-1:]], plan)

    def action_at(self, step: int) -> int | None:
        """Return the action before the coming event number ``step``, counted from 0."""
        return self.plan[min(step, len(self.plan) - 1)] if self.plan else None

    def rows_at(self, step: int, owners: Indices) -> Rows:
        """Return the inputs of that event, for states that continue the histories ``owners``."""
        rows = self.rows[min(step, len(self.rows) - 1)] if self.rows else [None]
        return rows[0] if len(rows) == 1 else list(map(rows.__getitem__, owners.tolist()))

    def context(self, step: int, owners: Indices) -> Context:
        """Return the context in which those states read that event."""
        return Context(self.action_at(step), self.rows_at(step + 1, owners), step + 1 >= len(self.rows))


@dataclass
class Batch(ABC):
    """A model's states after n histories, with n at least 1. ``model._batch(histories, rows)`` makes one."""

    model: Any
    kernel: ClassVar[str | None] = None  # Which part of ``drawing.mixed_sampler`` can step its ``arrays``.
    arrays: ClassVar[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        # Cached arrays are left out, since their padding depends on the processor.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @abstractmethod
    def predict(self, actions: ActionCodes = None) -> Floats:
        """Return each state's distribution of the next event, given any action, of shape (n, n_events)."""

    @abstractmethod
    def advance(self, codes: Indices, context: Context) -> None:
        """Move each state, in place, past its code or ``GAP``."""

    @abstractmethod
    def take(self, parents: Indices) -> Self:
        """Return a new batch with a copy of each of these states."""

    def state(self) -> Any:
        """Return the first state, as the model's three methods take it: by default, as a batch of one."""
        return self.take(FIRST)

    @property
    @abstractmethod
    def cost(self) -> float:
        """Roughly the nanoseconds that a step takes for one state."""

    @property
    def may_fail(self) -> bool:
        """Whether ``advance`` runs Python that can raise, which leaves the batch unfit for use."""
        return False

    def keys(self) -> Indices | None:
        """Return numbers that are equal where states have the same future, if that is known."""
        return None

    def ceiling(self, n_symbols: int | None) -> Ceiling | None:
        """Return any bound on the log-probability of a completion of up to ``n_symbols``, by next symbol."""
        return None

    @property
    def guide(self) -> Any:
        """The ``LinearBatch`` of an HMM that follows the same symbols, if there is one."""
        return None

    def exact_chances(self, is_hit: Flags, within: int | None, future: Future) -> Floats | None:
        """Return each state's chance of a hit ``within`` so many events or the end, if a formula gives it."""
        return None

    def look_ahead(self, steps: int, future: Future) -> Floats:
        """Return the distribution of the event ``steps`` after the only state. The end means "by then".

        By default the symbols between are gaps.
        """
        check_steps(steps)
        batch, going, gap = self.take(FIRST), 1.0, np.array([GAP], np.int64)
        for step in range(steps - 1):
            if self.model.terminates_:
                going *= 1 - batch.predict(future.action_at(step))[0, -1]
            batch.advance(gap, future.context(step, FIRST))
        distribution = going * batch.predict(future.action_at(steps - 1))[0]
        distribution[-1] += 1 - going
        return distribution


class Branches(NamedTuple):
    """Continuations of some histories, each ``step`` symbols into the future of the history that owns it."""

    batch: Batch
    future: Future
    owners: Indices = FIRST
    step: int = 0

    @property
    def cost(self) -> float:
        """The work of a step in one continuation, with that of choosing among its next symbols."""
        return self.batch.cost + 30 * len(self.batch.model.alphabet_)

    def distributions(self) -> Floats:
        """Return the distribution of the next event in each continuation, of shape (n, n_events)."""
        return self.batch.predict(self.future.action_at(self.step))

    def take(self, places: Indices) -> "Branches":
        """Return a copy of these continuations."""
        return self._replace(batch=self.batch.take(places), owners=self.owners[places])

    def extended(self, parents: Indices, codes: Indices) -> "Branches":
        """Return the continuations that add each code to its parent."""
        batch, owners = self.batch.take(parents), self.owners[parents]
        batch.advance(codes, self.future.context(self.step, owners))
        return Branches(batch, self.future, owners, self.step + 1)


def check_steps(steps: int) -> None:
    """Refuse to look further ahead than a loop in Python can in a few seconds."""
    if steps > MOST_STEPS:
        raise InputError(f"steps is {steps}. This model looks at most {MOST_STEPS} steps ahead.")


def check_work(n_steps: int, work_a_step: float, *remedy: Part) -> None:
    """Refuse to follow continuations for so many steps if that would take minutes."""
    most = min(MOST_STEPS, int(MOST_WORK / work_a_step))
    if n_steps > most:
        raise TooLargeError(f"For this request the model looks at most {most:,} events ahead. ", *remedy)


@dataclass
class ParallelBatch(Batch):
    """The batches of several models that read the same symbols. A subclass combines their predictions."""

    parts: list[Batch]

    def advance(self, codes: Indices, context: Context) -> None:
        for part in self.parts:
            part.advance(codes, context)

    def take(self, parents: Indices) -> Self:
        return replace(self, parts=[part.take(parents) for part in self.parts])

    @property
    def cost(self) -> float:
        return sum(part.cost for part in self.parts)

    @property
    def may_fail(self) -> bool:
        return any(part.may_fail for part in self.parts)

    @property
    def guide(self) -> Any:
        return next((part.guide for part in reversed(self.parts) if part.guide is not None), None)


@dataclass
class SteppedBatch(Batch):
    """The batch of a model that has only its three methods, which are called for each state."""

    states: list[Any]
    predicted: Floats | None = None  # Kept so that a step need not ask again whether its symbol is possible.

    cost, may_fail = 20_000.0, True

    def predict(self, actions: ActionCodes = None) -> Floats:
        self.predicted = np.array(list(map(self._distribution, self.states)))
        return self.predicted.copy()

    def _distribution(self, state: Any) -> Floats:
        """Call ``next_distribution`` and check the result, since a user has written it."""
        distribution = np.asarray(self.model.next_distribution(state), dtype=np.float64)
        n_events = len(self.model.alphabet_) + bool(self.model.terminates_)
        total = distribution.sum()
        if distribution.shape != (n_events,) or not (distribution.min() >= 0 and abs(total - 1) <= ROUNDING):
            raise InputError(
                f"{type(self.model).__name__}.next_distribution returned {distribution}. Return {n_events} "
                "numbers that are not negative and sum to 1: one for each label, and one for any end."
            )
        return distribution / total

    def advance(self, codes: Indices, context: Context) -> None:
        """The model's own ``advance`` never gets a gap, or a symbol of probability 0."""
        model, labels = self.model, self.model._alphabet
        chances, self.predicted = self.predict() if self.predicted is None else self.predicted, None
        for i, given in enumerate(codes.tolist()):
            # The likeliest symbol stands in for a gap.
            state, code = self.states[i], chances[i, : len(labels)].argmax() if given == GAP else given
            if not (is_possible := chances[i, code] > 0):
                state = model.initial_state()
                is_possible = given != GAP and self._distribution(state)[code] > 0
            self.states[i] = model.advance(state, labels[code]) if is_possible else state

    def take(self, parents: Indices) -> Self:
        predicted = None if self.predicted is None else self.predicted[parents]
        return type(self)(self.model, [self.states[parent] for parent in parents.tolist()], predicted)

    def state(self) -> Any:
        return self.states[0]

    def keys(self) -> Indices | None:
        places: dict[Any, int] = {}
        try:
            return np.array([places.setdefault(state, len(places)) for state in self.states])
        except TypeError:  # A state such as an array cannot be hashed.
            return None
