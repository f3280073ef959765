"""A mixture whose predictions are corrected by a state function."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.batches import tilt_rows
from psrf_hmm.kernels.features import project_batch
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.batch import ActionCodes, Batch, Context, ParallelBatch
from psrf_hmm.models.drawing import mixed_sampler, run_sampler
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.predictive.projection import Projection, describe_projection, restore_projection
from psrf_hmm.models.stepping import BatchedModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import FeatureBatch, FeaturePlan, Rows
from psrf_hmm.storage.records import Fields, Record, Writer

_FEWEST_IN_A_BATCH = 32  # Fewer samples are drawn faster one after another.


def tilt(distributions: Floats, log_factors: Floats) -> Floats:
    """Multiply distributions (n, n_events) by ``exp(log_factors)``, of that shape, and normalise them."""
    tilted = np.array(distributions, np.float64, order="C")
    assert tilted.shape == log_factors.shape
    tilt_rows(tilted, np.ascontiguousarray(log_factors, np.float64))
    return tilted


class TiltedModel(BatchedModel, SequenceModel):
    """A mixture reweighted by f: ``P(o | h)`` is proportional to ``mixture(o | h) exp(θ_oᵀ f(h))``.

    ``PSRF(refine=True)`` may learn one. ``transform`` gives the mixture's state.

    Attributes
    ----------
    mixture : MixtureModel
    projection : Projection
        Its weights are θ, with a column for each event.
    components, weights : mapping
        Those of the mixture.
    """

    _record_kind = "tilted"
    mixture: MixtureModel
    projection: Projection

    def __init__(self, mixture: MixtureModel, projection: Projection) -> None:
        self._set(mixture=mixture, projection=projection)
        self._set(alphabet_=mixture.alphabet_, terminates_=mixture.terminates_)

    components = property(lambda self: self.mixture.components)
    weights = property(lambda self: self.mixture.weights)

    @property
    def n_parameters_(self) -> int:
        return self.mixture.n_parameters_ + self.projection.weights.size

    def _input_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.mixture._input_names(), *self.projection.f._input_names())))

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        projection, values = self.projection, csr_array((sequences.n_positions, 0))
        if len(projection.columns):
            values = projection.values(sequences)
            clipped = projection.clipped(values.data, values.indices)
            values = csr_array((clipped, values.indices, values.indptr), values.shape)
        for number, block in enumerate(self.mixture._distribution_blocks(sequences, size)):
            yield tilt(block, values[number * size : (number + 1) * size] @ projection.weights)

    def _states(self, sequences: Sequences) -> Floats:
        return self.mixture._states(sequences)

    def _batch(self, histories: Sequences, rows: Rows) -> Batch:
        return _TiltedBatch(self, [self.mixture._batch(histories, rows)], self._course.after(histories, rows))

    def _sample(self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator) -> Sequences:
        if n < _FEWEST_IN_A_BATCH and not self._course.given:
            f, shifts = self._course.after(prefix), np.zeros((1, self.projection.weights.shape[1]))
            read_out = self.projection.adding(shifts, f), self._forest(f)
            if sampler := mixed_sampler(
                self.mixture._batch(prefix, None).parts, self.mixture._weights, *read_out
            ):
                return run_sampler(sampler, self, n, length, rng)
        return super()._sample(n, length, prefix, rng)

    def _forest(self, f: FeatureBatch) -> Any:
        """What the sampling kernel needs to run any trees."""
        return None

    @property
    def _cost(self) -> float:
        """Roughly the nanoseconds that it takes to correct one distribution."""
        return 50.0 * len(self.alphabet_)

    def _corrected(self, distributions: Floats, f: FeatureBatch) -> Floats:
        project_batch(*self.projection.adding(shifts := np.zeros(distributions.shape), f))
        tilt_rows(distributions, shifts)
        return distributions

    @cached_property
    def _course(self) -> FeaturePlan:
        return FeaturePlan(self.projection.f, self.alphabet_)

    def _count_repairs(self, sequences: Sequences) -> int:
        return self.mixture._count_repairs(sequences)

    def __repr__(self) -> str:
        return f"TiltedModel({self.mixture!r}, f={self.projection.f!r})"

    def _to_record(self, writer: Writer) -> Fields:
        return {
            "mixture": writer.record(self.mixture),
            "projection": describe_projection(self.projection, self.alphabet_, writer),
        }

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        mixture = record.part("mixture").build(MixtureModel)
        projection = restore_projection(record, mixture.alphabet_)
        n_events = len(mixture.alphabet_) + mixture.terminates_
        record.require(
            projection and projection.weights.shape[1] == n_events, "weights do not fit the events"
        )
        assert projection is not None
        return cls(mixture, projection)


@dataclass
class _TiltedBatch(ParallelBatch):
    """The batch of the mixture, and the states of f."""

    f: FeatureBatch

    def predict(self, actions: ActionCodes = None) -> Floats:
        return self.model._corrected(self.parts[0].predict(), self.f)

    def advance(self, codes: Indices, context: Context) -> None:
        self.parts[0].advance(codes, context)
        self.f.advance(codes, context.rows, context.repeats)

    def take(self, parents: Indices) -> Self:
        return type(self)(self.model, [self.parts[0].take(parents)], self.f.take(parents))

    @property
    def cost(self) -> float:
        return super().cost + self.f.cost + self.model._cost

    @property
    def may_fail(self) -> bool:
        return super().may_fail or bool(self.f.plan.given)
