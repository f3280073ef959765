"""Running a PSR or PSR-f one symbol at a time."""

from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.following import Reader, project
from psrf_hmm.kernels.psr.filtering import RAW, Filter, condition, weigh_events
from psrf_hmm.kernels.psr.streams import condition_with_f
from psrf_hmm.kernels.simd.vector_writer import LANES
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.stepping import SteppingModel
from psrf_hmm.models.stream import InPlaceStream
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.state.batch import FeatureBatch
from psrf_hmm.state.rows import UNLISTED, Row


class PredictiveState(NamedTuple):
    """The state ``b`` and the running state of f."""

    vector: Floats
    f_state: Any = None


class _Unobserved(PredictiveState):
    """A state that waits for its position's inputs, and so lacks the part that comes from f."""


class Stepper(NamedTuple):
    """A model's kernel tables and its f, with the single steps that they make."""

    tables: Filter
    projection: Projection | None
    alphabet: Alphabet
    rank: int
    input_names: tuple[str, ...]

    def first_state(self) -> PredictiveState:
        """Return the state before any symbol."""
        vector = np.zeros(self.rank)
        vector[: len(self.tables.start)] = self.tables.start
        return self._with_f(vector, None if self.projection is None else self.projection.f.initial())

    def distribution(self, state: PredictiveState) -> Floats:
        """Return the distribution of the next event."""
        tables, distribution = self.tables, self.tables.frequencies.copy()
        work, layout = self.workspace(state), (tables.event_columns, tables.splits)
        weigh_events(tables.weighing, work, tables.zero, tables.floor, distribution, *layout)
        return distribution

    def next_state(self, state: PredictiveState, code: int) -> PredictiveState:
        """Return the state after a symbol's code, or after ``GAP``."""
        work, f_state = self.workspace(state), state.f_state
        self.conditioner(work)(code)
        if self.projection is not None and code != GAP:
            f_state = self.projection.f.update(f_state, self.alphabet[code])
        return self._with_f(work[0, : self.rank], f_state)

    def whole_state(self, updated: Floats, reader: Reader) -> Floats:
        """Return the state ``b``, given its updated part and f."""
        vector = np.zeros(self.rank)
        vector[: len(updated)] = updated
        if self.projection is not None:
            project(vector, *reader)
        return vector

    def observed(self, state: PredictiveState, inputs: Mapping[str, Any]) -> PredictiveState:
        """Return the whole state, given the row of its position."""
        f_state = None if self.projection is None else self.projection.f.observe(state.f_state, inputs)
        return self._completed(state.vector.copy(), f_state)

    def workspace(self, state: PredictiveState) -> Floats:
        """Return the kernels' scratch array, with the state in its first row."""
        if type(state) is _Unobserved:
            name = self.input_names[0]
            raise InputError(
                f"This model needs {'inputs' if name == UNLISTED else f'the column {name!r}'}, which advance "
                "and next_distribution cannot take. Step with filter(inputs=...) and its update."
            )
        if np.shape(state.vector) != (self.rank,):
            raise InputError(
                "This state is not one of this model. Begin with initial_state(), and use advance."
            )
        work = np.empty((RAW + 1, max(self.tables.weighing.shape) + LANES))
        work[0, : self.rank] = state.vector
        return work

    def conditioner(self, work: Floats) -> partial[None]:
        """Return a function of a code that updates the state in ``work`` in place, without f's part."""
        tables = self.tables
        arrays = tables.moves, tables.weighing, tables.resets, tables.frequencies, tables.event_columns
        return partial(condition, *arrays, tables.damping, tables.zero, work)

    def _with_f(self, vector: Floats, f_state: Any) -> PredictiveState:
        return _Unobserved(vector, f_state) if self.input_names else self._completed(vector, f_state)

    def _completed(self, vector: Floats, f_state: Any) -> PredictiveState:
        if self.projection is not None:
            vector[self.rank - self.projection.weights.shape[1] :] += self.projection.of_state(f_state)
        return PredictiveState(vector, f_state)


class PredictiveStream(InPlaceStream):
    """The stream of a PSR or PSR-f, which takes one kernel call a symbol."""

    def __init__(
        self, model: SteppingModel, stepper: Stepper, vector: Floats, follower: FeatureBatch | None
    ) -> None:
        super().__init__(model)
        self._stepper, self._follower = stepper, copy(follower)
        self._work, tables = stepper.workspace(PredictiveState(vector)), stepper.tables
        self._weigh = partial(weigh_events, tables.weighing, self._work, tables.zero, tables.floor)
        self._condition = stepper.conditioner(self._work)
        if self._follower is not None and stepper.projection is not None:
            arrays: tuple[Any, ...] = (*self._condition.args, *stepper.projection.reader(self._follower))
            self._condition = partial(condition_with_f, *arrays)
            self._may_fail = bool(self._follower.plan.given)

    def _arguments(self) -> tuple[Any, ...]:
        return self._model, self._stepper, self._work[0, : self._stepper.rank], self._follower

    @property
    def state(self) -> PredictiveState:
        f_state = None if self._follower is None else self._follower.state()
        return PredictiveState(self._work[0, : self._stepper.rank].copy(), f_state)

    def _move(self, code: int, row: Row | None) -> None:
        if self._may_fail and (follower := self._follower) is not None:
            follower.commit(follower.pending(code, row))
        self._condition(code)

    def _predict(self, out: Floats) -> None:
        tables = self._stepper.tables
        out[:] = tables.frequencies
        self._weigh(out, tables.event_columns, tables.splits)
