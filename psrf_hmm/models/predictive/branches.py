"""The branches of a PSR or PSR-f."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.branches import predict_predictive, step_predictive
from psrf_hmm.models.branches import Branches, first_row, next_rows
from psrf_hmm.models.predictive.stepper import Stepper
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import FeatureBatch, FeaturePlan
from psrf_hmm.state.rows import Row


@dataclass
class PredictiveBranches(Branches):
    """States of shape (n, rank), and those of f if there is one."""

    stepper: Stepper
    states: Floats
    f: FeatureBatch | None
    rows: Sequence[Row]

    @classmethod
    def after(cls, stepper: Stepper, updated: Floats, history: Sequences, rows: Sequence[Row]) -> Self:
        """Begin after ``history``, where the updated part of the state is ``updated``."""
        states = np.zeros((1, stepper.rank))
        states[0, : len(updated)] = updated
        f = (
            None
            if stepper.projection is None
            else FeaturePlan(stepper.projection.f, stepper.alphabet).after(history, first_row(rows))
        )
        return cls(stepper, states, f, rows)._with_f()

    def _with_f(self) -> Self:
        if self.f is not None and self.stepper.projection is not None:
            supplied = self.stepper.projection.of_fork(self.f)
            self.states[:, self.stepper.rank - supplied.shape[1] :] += supplied
        return self

    @property
    def cost(self) -> float:
        rank, n_events = self.stepper.rank, len(self.stepper.tables.frequencies)
        return 200 + rank * (rank + n_events) / 2 + (0 if self.f is None else self.f.cost)

    def distributions(self) -> Floats:
        tables = self.stepper.tables
        distributions = np.tile(tables.frequencies, (len(self.states), 1))
        arrays = tables.event_columns, tables.splits, self.states, distributions
        predict_predictive(tables.weighing, tables.new_work(), tables.zero, tables.floor, *arrays)
        return distributions

    def extended(self, parents: Indices, codes: Indices) -> Self:
        states, rows = self.states[parents], next_rows(self.rows)
        condition = self.stepper.conditioner(self.stepper.tables.new_work())
        arguments: tuple[Any, ...] = (*condition.args, states, codes)
        step_predictive(*arguments)
        f = None if self.f is None else self.f.extended(parents, codes, first_row(rows))
        return replace(self, states=states, f=f, rows=rows)._with_f()
