"""A PSR or PSR-f that equals a known linear model."""

import math
from collections.abc import Hashable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.branches import Branches
from psrf_hmm.models.linear.exact import ExactModel, ExactStream
from psrf_hmm.models.linear_form import LinearForm
from psrf_hmm.models.predictive.projection import Projection, describe_projection, restore_projection
from psrf_hmm.models.predictive.psr import FilterRun, PredictiveStateModel
from psrf_hmm.models.predictive.stepper import PredictiveState
from psrf_hmm.models.stream import InPlaceStream, Stream
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import FeatureBatch
from psrf_hmm.state.rows import Row
from psrf_hmm.storage.records import Fields, Record, Writer

# A probability below this may be mostly rounding error, which dividing by it would spread to the state.
_FAINT = 1e-7
_LOG_FAINT = math.log(_FAINT)
_ZERO = 1e-13


class _Unaided(NamedTuple):
    """The source model's state. It replaces f's state from the step at which the source takes over."""

    state: Floats


def change_coordinates(form: LinearForm, down: Floats, up: Floats, n_updated: int) -> tuple[Floats, ...]:
    """Return the start, operators and readout of a ``PredictiveStateModel`` whose state is ``x @ down``."""
    updated, symbols = down[:, :n_updated], form.operators @ form.mass
    readout = symbols if form.ends is None else np.vstack([symbols, form.ends])
    return form.start @ updated, (up @ form.operators @ updated).transpose(0, 2, 1), readout @ up.T


class ConvertedModel(PredictiveStateModel):
    """What ``to_psr`` and ``to_psrf`` return: a linear model in other coordinates.

    It runs as a PSR, but hands over to the source model in two cases. One is a gap, which f never sees, so f
    cannot supply the state after it. The other is a very small probability, which a sum of positive and
    negative terms cannot tell from 0.

    Parameters
    ----------
    source : HMM or OperatorModel
    down : array of shape (k, rank)
        The state is the source's times this. Its last d entries are those that f supplies.
    up : array of shape (rank, k)
        The source's state is the state times this.
    projection : Projection, optional
        With weights of shape (m, d).
    """

    _record_kind = "converted"
    source: ExactModel
    down: Floats
    up: Floats

    def __init__(
        self, source: ExactModel, down: ArrayLike, up: ArrayLike, projection: Projection | None = None
    ) -> None:
        self._set(source=source, down=np.asarray(down, float), up=np.asarray(up, float))
        n_updated = len(self.up) - (0 if projection is None else projection.weights.shape[1])
        start, operators, readout = change_coordinates(self._form, self.down, self.up, n_updated)
        super().__init__(
            source.alphabet_, source.terminates_, start, operators, readout, projection=projection
        )

    @cached_property
    def _form(self) -> LinearForm:
        form = self.source._linear_form()
        assert form is not None
        return form

    def _linear_form(self) -> LinearForm:
        return self._form

    def advance(self, state: PredictiveState, symbol: Hashable) -> PredictiveState:
        code = self.alphabet_.code(symbol)
        if code == GAP or isinstance(state.f_state, _Unaided) or self.next_distribution(state)[code] < _FAINT:
            return self._advance_unaided(state, code)
        return super().advance(state, symbol)

    def _step(self, state: PredictiveState, code: int) -> PredictiveState:
        return self._advance_gap(state) if code == GAP else self.advance(state, self.alphabet_[code])

    def _advance_gap(self, state: PredictiveState) -> PredictiveState:
        return self._advance_unaided(state, GAP)

    def _source_state(self, state: PredictiveState) -> Floats:
        return state.f_state.state if isinstance(state.f_state, _Unaided) else state.vector @ self.up

    def _advance_unaided(self, state: PredictiveState, code: int) -> PredictiveState:
        current = self._source_state(state)
        moved = current @ (self.source._gap_operator() if code == GAP else self._form.operators[code])
        weight = moved @ self._form.mass
        return self._unaided(
            moved / weight if weight > _ZERO else self.source._step(self.source._tables.restart, code)
        )

    def _unaided(self, source_state: Floats) -> PredictiveState:
        return PredictiveState(source_state @ self.down, _Unaided(source_state))

    def predict_next(
        self, history: Any = (), steps: int = 1, *, inputs: Any = None, attributes: Any = None
    ) -> Floats:
        # Looking further ahead is summing over gaps.
        if whole_number(steps, "steps") > 1:
            return self.source.predict_next(history, steps)
        return super().predict_next(history)

    def _run(self, sequences: Sequences, keep: str = "", f_values: csr_array | None = None) -> FilterRun:
        if not sequences.has_gaps:
            run = super()._run(sequences, keep, f_values)
            scored = run.hits[sequences.events() < len(self.alphabet_)]
            if not run.n_repairs and scored.min(initial=1.0) >= _FAINT:
                return run
        source, nothing = self.source, np.zeros((0, 0))
        return FilterRun(
            hits=np.exp(source._step_log_probs(sequences)),
            totals=np.ones(sequences.n_positions),
            guesses=source._best_guesses(sequences) if keep == "guesses" else np.zeros(0, np.int32),
            states=source._states(sequences) @ self.down if keep == "states" else nothing,
            finals=source._final_distributions(sequences) if keep == "finals" else nothing,
            last=self.start.copy(),
            n_repairs=0,
        )

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        if not sequences.has_gaps:
            log_probs = super()._step_log_probs(sequences)
            if log_probs.min(initial=0) >= _LOG_FAINT:
                return log_probs
        return self.source._step_log_probs(sequences)

    def _stream(self, row: Row | None = None) -> Stream:
        source = ExactStream(self.source, self.source.initial_state())
        return _ConvertedStream(self, source, self._course.start(row) if self._course else None, True)

    def _branches(self, history: Sequences, rows: Sequence[Row]) -> Branches:
        return self.source._branches(history, rows)

    def _sample(self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator) -> Sequences:
        return self.source._sample(n, length, prefix, rng)

    def _to_record(self, writer: Writer) -> Fields:
        return {
            "source": writer.record(self.source),
            "down": self.down,
            "up": self.up,
            "projection": describe_projection(self.projection, self.alphabet_, writer),
        }

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        source = record.part("source").build(ExactModel)
        k = len(source.initial_state())
        down = record.array("down", k, None)
        up, projection = record.array("up", down.shape[1], k), restore_projection(record, source.alphabet_)
        n_supplied = 0 if projection is None else projection.weights.shape[1]
        record.require(max(n_supplied, 1) <= len(up) <= k, "the rank does not fit the source and f")
        check_memory(32 * len(source.alphabet_) * k**2, "The converted model", "Load it on a larger machine.")
        return cls(source, down, up, projection)


class _ConvertedStream(InPlaceStream):
    """The source's stream, whose state is given in the model's coordinates.

    f is followed only so that ``state`` can show it, and only until the source would take over.
    """

    _model: ConvertedModel

    def __init__(
        self, model: ConvertedModel, source: ExactStream, follower: FeatureBatch | None, is_aided: bool
    ) -> None:
        super().__init__(model)
        self._source, self._follower, self._is_aided = copy(source), copy(follower), is_aided
        self._may_fail = follower is not None and bool(follower.plan.given)

    def _arguments(self) -> tuple[Any, ...]:
        return self._model, self._source, self._follower, self._is_aided

    @property
    def state(self) -> PredictiveState:
        if not self._is_aided:
            return self._model._unaided(self._source.state)
        f_state = None if self._follower is None else self._follower.state()
        return PredictiveState(self._source.state @ self._model.down, f_state)

    def _move(self, code: int, row: Row | None) -> None:
        follower = self._follower if self._is_aided else None
        if follower is not None:
            try:
                if self._may_fail:
                    follower.commit(follower.pending(code, row))
            except Exception:
                if self.predict_next()[code] >= _FAINT:  # f need not expect a symbol that is impossible.
                    raise
            follower.advance_compiled(code)
        self._source._move(code, None)
        if code == GAP or self._source._last_log_prob < _LOG_FAINT:
            self._is_aided = False

    def _predict(self, out: Floats) -> None:
        self._source._predict(out)

    def predict_next(self, steps: int = 1) -> Floats:
        return self._source.predict_next(steps)
