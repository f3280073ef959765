"""A PSR or PSR-f that equals a known linear model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.limits import check_memory
from psrf_hmm.models.batch import Batch
from psrf_hmm.models.linear.batch import LinearBatch
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.parameters import LinearForm
from psrf_hmm.models.predictive.projection import Projection, describe_projection, restore_projection
from psrf_hmm.models.predictive.psr import FilterRun, PredictiveStateModel
from psrf_hmm.models.stepping import BatchedModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import Rows
from psrf_hmm.storage.records import Fields, Record, Writer

# A probability below this may be mostly rounding error, which dividing by it would spread to the state.
_FAINT = 1e-7
_LOG_FAINT = math.log(_FAINT)


@dataclass
class _SourceBatch(LinearBatch):
    """The states of the source, which a converted model follows one symbol at a time."""

    down: Floats

    vector = property(lambda self: self.vectors[0] @ self.down, doc="The first state, converted.")
    state = Batch.state

    def take(self, parents: Indices) -> Self:
        return replace(self, states=self.states[parents])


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
            lasts=nothing,
            n_repairs=0,
        )

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        if not sequences.has_gaps:
            log_probs = super()._step_log_probs(sequences)
            if log_probs.min(initial=0) >= _LOG_FAINT:
                return log_probs
        return self.source._step_log_probs(sequences)

    def _batch(self, histories: Sequences, rows: Rows) -> LinearBatch:
        return _SourceBatch(self.source, self.source._batch(histories, rows).states, self.down)

    def _resumed(self, state: Any) -> Batch:
        return BatchedModel._resumed(self.source, state)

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
