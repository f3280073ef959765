"""A PSR or PSR-f that equals a known linear model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.limits import check_memory
from psrf_hmm.models.batch import Batch
from psrf_hmm.models.linear.batch import LinearBatch
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.parameters import LinearForm
from psrf_hmm.models.predictive.projection import Projection, describe_projection, restore_projection
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.models.stepping import BatchedModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import Rows
from psrf_hmm.storage.records import Fields, Record, Writer

# A probability below this may be mostly rounding error, which dividing by it would spread to the state.
_LOG_FAINT = math.log(1e-7)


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

    It scores as a PSR, but hands over to the source model in two cases. One is a gap, which f never sees, so
    f cannot supply the state after it. The other is a very small probability, which a sum of positive and
    negative terms cannot tell from 0. Its states, streams and samples come from the source.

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
        start, operators, readout = change_coordinates(self._linear_form(), self.down, self.up, n_updated)
        super().__init__(
            source.alphabet_, source.terminates_, start, operators, readout, projection=projection
        )

    def _linear_form(self) -> Any:
        return self.source._linear_form()

    def _states(self, sequences: Sequences) -> Floats:
        return self.source._states(sequences) @ self.down

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        return self.source._distribution_blocks(sequences, size)

    def _best_guesses(self, sequences: Sequences) -> Codes:
        return self.source._best_guesses(sequences)

    def _count_repairs(self, sequences: Sequences) -> int:
        return 0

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
    def _from_record(cls, record: Record, **more: Any) -> Self:
        source = record.part("source").build(ExactModel)
        k = len(source.initial_state())
        down = record.array("down", k, None)
        up, projection = record.array("up", down.shape[1], k), restore_projection(record, source.alphabet_)
        n_supplied = 0 if projection is None else projection.weights.shape[1]
        record.require(max(n_supplied, 1) <= len(up) <= k, "the rank does not fit the source and f")
        check_memory(32 * len(source.alphabet_) * k**2, "The converted model", "Load it on a larger machine.")
        return cls(source, down, up, projection)
