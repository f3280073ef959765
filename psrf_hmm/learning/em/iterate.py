"""Running EM quickly from one start: with momentum, or on mini-batches."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Counts, Parameters

_MOMENTUM = 0.8
_LEAST_GAIN = 3e-5  # nats per event
_HOPE = 30  # A run stops if this many more gains like its last would not reach its rival.
_BATCH_RATE = 0.8
# The estimate of optimism holds the hidden states fixed, so it misses part of the overfitting.
_CAUTION = 1.2
_TINY = 1e-300


class Fit(NamedTuple):
    """Expected counts, and an estimate of the log-likelihood of as much new data under their model."""

    counts: Counts
    score: float

    @property
    def n_states(self) -> int:
        return self.counts.n_states


by_score = attrgetter("score")


class AcceleratedEM:
    """EM with momentum on fixed data, which keeps count of the time that it has ``spent``.

    Time is in nominal seconds, estimated from sizes. No clock is read, so every run gives the same result.
    ``prior_of`` takes the place of both the weak prior and the learned one.
    """

    def __init__(self, e_step: EStep, prior_of: Callable[[Counts], Counts] | None = None) -> None:
        self.e_step, self.family, self.spent = e_step, e_step.family, 0.0
        self._prior_of = prior_of or self.family.weak_prior
        self._last_prior_of = prior_of or self.family.learned_prior

    def cost(self, n_states: int, e_step: EStep | None = None) -> float:
        """Return the nominal seconds of one iteration."""
        return (e_step or self.e_step).seconds(n_states)

    def smoothed(self, counts: Counts) -> Parameters:
        """Return the model to predict with, which is smoothed by the learned prior."""
        return self.family.maximise(counts, self._last_prior_of(counts))

    def log_likelihood(self, counts: Counts) -> float:
        """Return the log-likelihood of the model of these counts, less what it owes to rounded values."""
        self.spent += self.cost(counts.n_states) / 2
        model = self.family.maximise(counts, self._prior_of(counts))
        gain = self.family.emissions.rounding_gain(model.emissions, counts.emissions)
        return self.e_step.log_likelihood(model) - gain

    def run(
        self, model: Parameters, most: int, least_gain: float = _LEAST_GAIN, rival: float = -np.inf
    ) -> Fit:
        """Make up to ``most`` iterations from ``model``, or fewer if it cannot pass the score ``rival``.

        Momentum restarts whenever the likelihood falls.
        """
        best, counts = self._expect(self.e_step, model)
        prior, streak, scored = self._prior_of(counts), 0, model
        goal = rival + self._charge(model, counts) if rival > -np.inf else rival
        for _ in range(most - 1):
            before, model = model, self.family.maximise(counts, prior)
            momentum = min(_MOMENTUM, streak / (streak + 1))
            tried = self.family.extrapolate(before, model, momentum) if streak else model
            value, found = self._expect(self.e_step, tried)
            gain = value - best
            if gain < 0 and streak:
                streak = 0
                continue
            best, counts, scored, streak = value, found, tried, streak + 1
            is_slow = gain < max(least_gain * self.e_step.n_events, (goal - best) / _HOPE)
            if is_slow and (streak > 2 or gain < 0):
                break
        return Fit(counts, best - self._charge(scored, counts))

    def resume(
        self, counts: Counts, most: int, least_gain: float = _LEAST_GAIN, rival: float = -np.inf
    ) -> Fit:
        """Do as ``run``, from the model of these counts."""
        return self.run(self.family.maximise(counts, self._prior_of(counts)), most, least_gain, rival)

    def _charge(self, model: Parameters, counts: Counts) -> float:
        """Return how far the score is below the log-likelihood."""
        gain = self.family.emissions.rounding_gain(model.emissions, counts.emissions)
        return _CAUTION * self.family.optimism(counts) + gain

    def run_on_batches(self, counts: Counts, batches: list[EStep], n_steps: int) -> Counts:
        """Run stepwise EM. Far from an optimum, a small batch gives as good an update as all the data."""
        prior = self.family.learned_prior(counts)
        for step in range(n_steps):
            batch = batches[step % len(batches)]
            _, found = self._expect(batch, self.family.maximise(counts, prior))
            rate = max(_BATCH_RATE * min(1.0, 3 * (1 - step / n_steps)), 1 / len(batches))
            scale = rate * self.e_step.n_events / max(batch.n_events, _TINY)
            counts = Counts(*((1 - rate) * old + scale * new for old, new in zip(counts, found, strict=True)))
        return counts

    def _expect(self, e_step: EStep, model: Parameters) -> tuple[float, Counts]:
        self.spent += self.cost(model.n_states, e_step)
        return e_step.expect(model)
