"""The branches of a controlled model that follows a plan."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.models.branches import Branches, check_work
from psrf_hmm.models.controlled.stepping import ConditionedSteps
from psrf_hmm.models.linear.branches import LinearBranches
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.predictive.converted import ConvertedModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import Row


@dataclass
class PlannedBranches(Branches):
    """The branches of the model of pairs, ``step`` actions into a plan whose last action holds."""

    model: ConditionedSteps
    joint: Branches
    plan: list[int]
    step: int = 0

    @classmethod
    def after(cls, model: ConditionedSteps, history: Sequences, rows: list[Row], plan: list[int]) -> Self:
        """Begin after ``history``, which carries its actions."""
        if not history.has_gaps:
            return cls(model, model.joint._branches(model._pairs(history), rows), plan)
        joint, state = model.joint, model._final_state(history)  # Only a linear model gets past a gap.
        if isinstance(joint, ConvertedModel):
            state, joint = joint._source_state(state), joint.source
        assert isinstance(joint, ExactModel)
        return cls(model, LinearBranches(joint._tables, joint.terminates_, np.array([state])), plan)

    @property
    def cost(self) -> float:
        return self.joint.cost + 10 * len(self.model.joint.alphabet_)

    @property
    def _action(self) -> int:
        return self.plan[min(self.step, len(self.plan) - 1)]

    def distributions(self) -> Floats:
        pairs = self.joint.distributions()
        return self.model._given(pairs, np.full(len(pairs), self._action))

    def extended(self, parents: Indices, codes: Indices) -> Self:
        joint = self.joint.extended(parents, self._action * len(self.model.alphabet_) + codes)
        return replace(self, joint=joint, step=self.step + 1)

    def keys(self) -> Indices | None:
        return self.joint.keys()

    def exact_chance(self, code: int, within: int) -> float | None:
        joint, n_symbols = self.joint, len(self.model.alphabet_)
        if self.model._moves is None or not isinstance(joint, LinearBranches):
            return None
        check_work(len(self.plan), joint.cost, "Give a shorter plan.")

        def chain(action: int) -> Floats:
            pairs = action * n_symbols + np.arange(n_symbols)
            return joint.chain(pairs, np.append(pairs, joint.n_symbols)[code], len(self.model.actions_))

        chains = {action: chain(action) for action in set(self.plan)}
        runs = [(chains[action], len(list(run))) for action, run in groupby(self.plan[:-1])]
        return joint.chance_along([*runs, (chains[self.plan[-1]], within - len(self.plan) + 1)])
