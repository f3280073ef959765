"""The batch of states of a controlled model, which is that of its model of (action, symbol) pairs."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import TooLargeError
from psrf_hmm.limits import check_memory
from psrf_hmm.models.batch import Batch, Branches, check_steps, check_work
from psrf_hmm.models.chances import summed_ahead
from psrf_hmm.models.context import ActionCodes, Context, Future
from psrf_hmm.models.linear.batch import LinearBatch
from psrf_hmm.models.stepping import MOST_STEPS
from psrf_hmm.sequences.alphabet import GAP


@dataclass
class ConditionedBatch(Batch):
    """The states of a ``ConditionedModel``."""

    model: Any
    joint: Batch

    def predict(self, actions: ActionCodes = None) -> Floats:
        return self.model._given(self.joint.predict(), actions)

    def advance(self, codes: Indices, context: Context) -> None:
        joint, pairs = self.joint, context.actions * len(self.model.alphabet_) + codes
        if codes.min() != GAP:
            joint.advance(pairs, context)
            return
        self.model._check_sums_gaps()
        assert isinstance(joint, LinearBatch)
        gaps, actions = np.flatnonzero(codes == GAP), np.broadcast_to(context.actions, len(codes))
        skipped = [
            self.model._skipped(joint.take(np.array([place])).vectors[0], actions[place])
            for place in gaps.tolist()
        ]
        joint.advance(pairs, context)
        joint.states[gaps] = skipped

    def take(self, parents: Indices) -> Self:
        return type(self)(self.model, self.joint.take(parents))

    def state(self) -> Any:
        return self.joint.state()

    @property
    def cost(self) -> float:
        return self.joint.cost + 10 * len(self.model.joint.alphabet_)

    @property
    def may_fail(self) -> bool:
        return self.joint.may_fail

    def keys(self) -> Indices | None:
        return self.joint.keys()

    def look_ahead(self, steps: int, future: Future) -> Floats:
        """A linear model skips the symbols between exactly. Any other follows every run of them."""
        if self.model._moves is not None:
            return super().look_ahead(steps, future)
        check_steps(steps)
        n_symbols = len(self.model.alphabet_)
        if (n_runs := n_symbols ** min(steps - 1, 64)) > MOST_STEPS:
            raise TooLargeError(
                f"This model would have to follow {n_symbols}^{steps - 1} runs of symbols. Give a shorter "
                "plan, or estimate the answer from sample(n, prefix=history, actions=plan)."
            )
        check_memory(
            32 * n_runs * len(self.model.joint.alphabet_), "The runs of symbols", "Give a shorter plan."
        )
        return summed_ahead(Branches(self, future), steps, n_runs)

    def exact_chances(self, is_hit: Flags, within: int | None, future: Future) -> Floats | None:
        joint, n_symbols, plan = self.joint, len(self.model.alphabet_), future.plan
        if self.model._moves is None or not isinstance(joint, LinearBatch):
            return None
        check_work(len(plan), joint.cost, "Give a shorter plan.")
        actions = np.repeat(np.arange(n_actions := len(self.model.actions_)), n_symbols)
        hits = np.append(np.tile(is_hit[:n_symbols], n_actions), is_hit[n_symbols:])
        chains = {action: joint.chain(hits, n_actions * (actions == action)) for action in set(plan)}
        runs = [(chains[action], len(list(run))) for action, run in groupby(plan[:-1])]
        return joint.vectors @ joint.values([*runs, (chains[plan[-1]], within and within - len(plan) + 1)])
