"""The batch of states of a PSR or PSR-f."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.batches import predict_predictive, step_predictive
from psrf_hmm.kernels.features import project_batch
from psrf_hmm.models.batch import Batch
from psrf_hmm.models.context import ActionCodes, Context
from psrf_hmm.state.batch import FeatureBatch


class PredictiveState(NamedTuple):
    """The state ``b`` and the running state of f."""

    vector: Floats
    f_state: Any = None


@dataclass
class PredictiveBatch(Batch):
    """States ``b`` of shape (n, rank), and those of f. Without ``f``, a step leaves out f's part of ``b``."""

    model: Any
    vectors: Floats
    f: FeatureBatch | None = None

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        """The first arguments of ``step_predictive``."""
        tables = self.model._filter
        arrays = tables.moves, tables.weighing, tables.resets, tables.frequencies, tables.event_columns
        return *arrays, tables.damping, tables.zero, tables.new_work(), self.vectors

    @cached_property
    def _projecting(self) -> tuple[Any, ...]:
        """The arguments of ``project_batch``."""
        assert self.f is not None
        instructions, numbers, _, *rest = self.model.projection.reader(self.f)
        return self.vectors, instructions, numbers, self.f.memories, *rest

    def add_f(self) -> None:
        """Turn each ``[q; 0]`` into the whole state."""
        project_batch(*self._projecting)

    def predict(self, actions: ActionCodes = None) -> Floats:
        tables, work = self.model._filter, self._arrays[-2]
        distributions = tables.frequencies[None].repeat(len(self.vectors), axis=0)
        arrays = tables.event_columns, tables.splits, self.vectors, distributions
        predict_predictive(tables.weighing, work, tables.zero, tables.floor, *arrays)
        return distributions

    def advance(self, codes: Indices, context: Context) -> None:
        arguments: tuple[Any, ...] = (*self._arrays, codes)
        step_predictive(*arguments)
        if self.f is not None:
            self.f.advance(codes, context.rows, context.repeats)
            project_batch(*self._projecting)

    def take(self, parents: Indices) -> Self:
        return type(self)(self.model, self.vectors[parents], None if self.f is None else self.f.take(parents))

    def state(self) -> PredictiveState:
        return PredictiveState(self.vectors[0].copy(), None if self.f is None else self.f.state())

    @property
    def cost(self) -> float:
        rank, n_events = self.model.rank_, len(self.model._filter.frequencies)
        return 200 + rank * (rank + n_events) / 6 + (0 if self.f is None else self.f.cost)

    @property
    def may_fail(self) -> bool:
        return self.f is not None and bool(self.f.plan.given)
