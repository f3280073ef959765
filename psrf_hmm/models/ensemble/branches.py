"""The branches of a refined model, which are those of its parts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.models.branches import Branches, first_row, next_rows
from psrf_hmm.state.batch import FeatureBatch
from psrf_hmm.state.rows import Row


@dataclass
class MixedBranches(Branches):
    """Each component's branches, and its weight."""

    parts: Sequence[Branches]
    weights: Floats

    @property
    def cost(self) -> float:
        return sum(part.cost for part in self.parts)

    def distributions(self) -> Floats:
        return np.tensordot(self.weights, [part.distributions() for part in self.parts], 1)

    def extended(self, parents: Indices, codes: Indices) -> Self:
        return replace(self, parts=[part.extended(parents, codes) for part in self.parts])


@dataclass
class CorrectedBranches(Branches):
    """A mixture's branches, whose distributions ``correct`` changes, given f, for ``extra_cost`` each."""

    mixture: Branches
    f: FeatureBatch
    rows: Sequence[Row]
    correct: Callable[[Floats, FeatureBatch], Floats]
    extra_cost: float

    @property
    def cost(self) -> float:
        return self.mixture.cost + self.f.cost + self.extra_cost

    def distributions(self) -> Floats:
        return self.correct(self.mixture.distributions(), self.f)

    def extended(self, parents: Indices, codes: Indices) -> Self:
        rows = next_rows(self.rows)
        f = self.f.extended(parents, codes, first_row(rows))
        return replace(self, mixture=self.mixture.extended(parents, codes), f=f, rows=rows)
