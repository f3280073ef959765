"""Running EM from one start: plainly, with acceleration, or on mini-batches."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from math import inf, sqrt
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from psrf_hmm.learning.em.expectation import EStep, Expect
from psrf_hmm.learning.em.family import Counts, Parameters

_FIRST_LEAP, _SHORTEST_LEAP = 4.0, 1.2  # in plain updates
_SLACK = 1.0  # A leap may lose so many nats, which the next update usually wins back.
_LEAST_GAIN = 3e-5  # nats per event
_HOPE = 30  # A run stops if this many more gains like its last would not reach its rival.
_BATCH_RATE = 0.8
_LEAST_PSEUDOCOUNT = 0.01  # With none, a probability that reaches 0 would stay there.
# The estimate of optimism holds the hidden states fixed, so it misses part of the overfitting.
_CAUTION = 1.2
_TINY = 1e-300


class Update(NamedTuple):
    """A model, its log-likelihood and expected counts, and how much the log-likelihood is still changing."""

    model: Parameters
    value: float
    counts: Counts
    change: float = inf


def updates(
    expect: Expect, maximise: Callable[[Counts], Parameters], model: Parameters, is_accelerated: bool = True
) -> Iterator[Update]:
    """Yield ``model``, and then the models that EM goes through, without end.

    The acceleration is SQUAREM (Varadhan and Roland, 2008): two plain updates, and then a leap along the
    curve through them. It leaps in the counts, so the M-step keeps the model valid, whatever its kind.
    """
    value, counts = expect(model)
    yield Update(model, value, counts)
    recent, longest, leap_change = [counts], _FIRST_LEAP, 0.0
    while True:
        model, before = maximise(counts), value
        value, counts = expect(model)
        # On a plateau plain updates gain little, but leaps still do.
        yield Update(model, value, counts, max(abs(value - before), leap_change))
        recent = [*recent[-2:], counts]
        if len(recent) < 3 or not is_accelerated:
            continue
        (length, target), leap_change = _leap(recent, longest), 0.0
        if length > _SHORTEST_LEAP:
            reached, found = expect(model := maximise(target))
            if reached > value - _SLACK:
                leap_change, longest = abs(reached - value), max(longest, 2 * length)
                value, counts = reached, found
                yield Update(model, value, counts)
            else:
                longest = max(length / 2, 2)
        recent = [counts]


def _leap(recent: list[Counts], longest: float) -> tuple[float, Counts]:
    """Return how many updates a leap from three successive counts is worth, and where it lands."""
    first, second, third = (np.concatenate(counts, axis=None) for counts in recent)
    step, bend, precisions = second - first, third - 2 * second + first, 1 / (abs(third) + 1)
    length = min(sqrt(float(step**2 @ precisions) / (float(bend**2 @ precisions) + _TINY)), longest)
    target = first + 2 * length * step + length**2 * bend
    target = np.where(target * third > 0, target, third)  # No count may change its sign.
    (moves, emitted), size = recent[0], recent[0].transitions.size
    return length, Counts(target[:size].reshape(moves.shape), target[size:].reshape(emitted.shape))


class Fit(NamedTuple):
    """Expected counts, and an estimate of the log-likelihood of as much new data under their model."""

    counts: Counts
    score: float
    is_settled: bool  # Otherwise EM was stopped while it still gained.

    @property
    def n_states(self) -> int:
        return self.counts.n_states


by_score = attrgetter("score")


class AcceleratedEM:
    """Accelerated EM on fixed data, which keeps count of the time that it has ``spent``.

    Time is in nominal seconds, estimated from sizes. No clock is read, so every run gives the same result.
    A ``pseudocount`` takes the place of the weak prior.
    """

    def __init__(self, e_step: EStep, pseudocount: float | None = None) -> None:
        self.e_step, self.family, self.spent = e_step, e_step.family, 0.0
        self._prior_of: Callable[[Counts], Counts] = self.family.weak_prior
        self._wants_maximum = pseudocount is not None and pseudocount < _LEAST_PSEUDOCOUNT
        if pseudocount is not None:
            self._prior_of = partial(self.family.flat_prior, pseudocount=max(pseudocount, _LEAST_PSEUDOCOUNT))

    def cost(self, n_states: int) -> float:
        """Return the nominal seconds of one iteration."""
        return self.e_step.seconds(n_states)

    def model_of(self, counts: Counts) -> Parameters:
        return self.family.maximise(counts, self._prior_of(counts))

    def log_likelihood(self, counts: Counts) -> float:
        """Return the log-likelihood of the model of these counts, less what it owes to rounded values."""
        self.spent += self.cost(counts.n_states) / 2
        model = self.model_of(counts)
        gain = self.family.emissions.rounding_gain(model.emissions, counts.emissions)
        return self.e_step.log_likelihood(model) - gain

    def run(self, model: Parameters, most: int, tol: float | None = None, rival: float = -inf) -> Fit:
        """Iterate from ``model`` until the log-likelihood changes by less than ``tol``.

        It stops sooner after ``most`` iterations, or once it cannot hope to pass the score ``rival``.
        """
        tol = _LEAST_GAIN * self.e_step.n_events if tol is None else tol
        # The prior stays as the first counts make it, so that all the updates climb the same hill.
        run = updates(partial(self._expect, self.e_step), lambda new: self.family.maximise(new, prior), model)
        last = next(run)
        prior, goal = self._prior_of(last.counts), rival + self._charge(last) if rival > -inf else rival
        for last in islice(run, most - 1):
            if last.change < max(tol, (goal - last.value) / _HOPE):
                break
        return Fit(last.counts, last.value - self._charge(last), last.change < tol)

    def resume(self, counts: Counts, most: int, tol: float | None = None, rival: float = -inf) -> Fit:
        """Do as ``run``, from the model of these counts."""
        return self.run(self.model_of(counts), most, tol, rival)

    def _charge(self, update: Update) -> float:
        """Return how far the score is below the log-likelihood."""
        gain = self.family.emissions.rounding_gain(update.model.emissions, update.counts.emissions)
        if self._wants_maximum:  # Emissions are still charged, which keeps a state from fitting a few rows.
            return _CAUTION * self.family.emissions.optimism(update.counts.emissions) + gain
        return _CAUTION * self.family.optimism(update.counts) + gain

    def run_on_batches(self, counts: Counts, batches: list[EStep], n_steps: int, prior: Counts) -> Counts:
        """Run stepwise EM. Far from an optimum, a small batch gives as good an update as all the data."""
        for step in range(n_steps):
            batch = batches[step % len(batches)]
            _, found = self._expect(batch, self.family.maximise(counts, prior))
            rate = max(_BATCH_RATE * min(1.0, 3 * (1 - step / n_steps)), 1 / len(batches))
            scale = rate * self.e_step.n_events / max(batch.n_events, _TINY)
            counts = Counts(*((1 - rate) * old + scale * new for old, new in zip(counts, found, strict=True)))
        return counts

    def _expect(self, e_step: EStep, model: Parameters) -> tuple[float, Counts]:
        self.spent += e_step.seconds(model.n_states)
        return e_step.expect(model)
