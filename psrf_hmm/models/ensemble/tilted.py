"""A mixture whose predictions are corrected by a state function."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Immutable, Indices
from psrf_hmm.kernels.batches import tilt_rows
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.batch import Batch
from psrf_hmm.models.context import ActionCodes, Context
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.predictive.projection import Projection, describe_projection, restore_projection
from psrf_hmm.models.stepping import last_positions
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import FeatureBatch, FeaturePlan, Rows
from psrf_hmm.storage.records import Fields, Record, Writer


def tilt(distributions: Floats, log_factors: Floats) -> Floats:
    """Multiply distributions (n, n_events) by ``exp(log_factors)``, of that shape, and normalise them."""
    tilted = np.array(distributions, np.float64, order="C")
    assert tilted.shape == log_factors.shape
    tilt_rows(tilted, np.ascontiguousarray(log_factors, np.float64))
    return tilted


class TiltedModel(Immutable, SequenceModel):
    """A mixture reweighted by f: ``P(o | h)`` is proportional to ``mixture(o | h) exp(θ_oᵀ f(h))``.

    ``PSRF(refine=True)`` may learn one. Its state is the pair of the mixture's and f's, and ``transform``
    gives the mixture's.

    Attributes
    ----------
    mixture : MixtureModel
    projection : Projection
        Its weights are θ, with a column for each event.
    components, weights : mapping
        Those of the mixture.
    """

    _record_kind = "tilted"
    alphabet_: Alphabet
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

    def initial_state(self) -> tuple[Any, Any]:
        """Return the state before any symbol."""
        return self.mixture.initial_state(), self.projection.f.initial()

    def next_distribution(self, state: tuple[Any, Any]) -> Floats:
        """Return the probability of each label, then of the end if the model terminates."""
        return tilt(self.mixture.next_distribution(state[0])[None], self.projection.of_state(state[1])[None])[
            0
        ]

    def advance(self, state: tuple[Any, Any], symbol: Any) -> tuple[Any, Any]:
        """Return the state after the label ``symbol``."""
        return self._step(state, self.alphabet_.code(symbol))

    def _step(self, state: tuple[Any, Any], code: int) -> tuple[Any, Any]:
        f_state = state[1] if code == GAP else self.projection.f.update(state[1], self.alphabet_[code])
        return self.mixture._step(state[0], code), f_state

    def _input_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.mixture._input_names(), *self.projection.f._input_names())))

    def _cells(self, sequences: Sequences) -> csr_array:
        if not len(self.projection.columns):
            return csr_array((sequences.n_positions, 0))
        values = self.projection.values(sequences)
        clipped = self.projection.clipped(values.data, values.indices)
        return csr_array((clipped, values.indices, values.indptr), values.shape)

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        values = self._cells(sequences)
        for number, block in enumerate(self.mixture._distribution_blocks(sequences, size)):
            yield tilt(block, values[number * size : (number + 1) * size] @ self.projection.weights)

    def _final_distributions(self, sequences: Sequences) -> Floats:
        values = self._cells(sequences)[last_positions(sequences)]
        return tilt(self.mixture._final_distributions(sequences), values @ self.projection.weights)

    def _states(self, sequences: Sequences) -> Floats:
        return self.mixture._states(sequences)

    def _batch(self, histories: Sequences, rows: Rows) -> Batch:
        return _TiltedBatch(self, self.mixture._batch(histories, rows), self._course.after(histories, rows))

    @property
    def _cost(self) -> float:
        """Roughly the nanoseconds that it takes to correct one distribution."""
        return 50.0 * len(self.alphabet_)

    def _corrected(self, distributions: Floats, f: FeatureBatch) -> Floats:
        return (
            tilt(distributions, self.projection.of_fork(f)) if len(self.projection.columns) else distributions
        )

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
class _TiltedBatch(Batch):
    model: TiltedModel
    mixture: Batch
    f: FeatureBatch

    def predict(self, actions: ActionCodes = None) -> Floats:
        return self.model._corrected(self.mixture.predict(), self.f)

    def advance(self, codes: Indices, context: Context) -> None:
        self.mixture.advance(codes, context)
        self.f.advance(codes, context.rows, context.repeats)

    def take(self, parents: Indices) -> Self:
        return type(self)(self.model, self.mixture.take(parents), self.f.take(parents))

    def state(self) -> tuple[Any, Any]:
        return self.mixture.state(), self.f.state()

    @property
    def cost(self) -> float:
        return self.mixture.cost + self.f.cost + self.model._cost

    @property
    def may_fail(self) -> bool:
        return self.mixture.may_fail or bool(self.f.plan.given)

    @property
    def guide(self) -> Any:
        return self.mixture.guide
