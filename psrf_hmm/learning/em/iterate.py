"""Running EM from one start: plainly, with momentum, or on one batch after another."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.learning.em.expectation import Forest, Tables
from psrf_hmm.learning.em.priors import learned_prior, maximise, optimism, unit_rows, weak_prior
from psrf_hmm.sequences.ragged import Sequences

_MOMENTUM = 0.8
_LEAST_GAIN = 3e-5  # nats per event
_BATCH_RATE = 0.8
# Leaving events out holds the hidden states fixed, and so misses part of the overfitting.
_CAUTION = 1.2
_TINY = 1e-300


class Run(NamedTuple):
    """The counts for the last update of plain EM, how many it took, and whether it met ``tol``."""

    counts: Tables
    n_iter: int
    converged: bool


def iterate(
    forest: Forest, model: Tables, prior_of: Callable[[Tables], Tables], max_iter: int, tol: float
) -> Run:
    """Run textbook EM until the log-likelihood changes by less than ``tol``."""
    before, converged, n_iter = -np.inf, False, 0
    while n_iter < max_iter and not converged:
        value, counts = forest.expect(model)
        if value == -np.inf:
            raise InputError(
                "The starting HMM gives a training sequence probability 0, so EM cannot begin. Replace its "
                "zeros by small numbers, or leave out the sequences whose log_prob is -inf."
            )
        model, converged = maximise(counts, prior_of(counts)), bool(abs(value - before) < tol)
        before, n_iter = value, n_iter + 1
    return Run(counts, n_iter, converged)


class Fit(NamedTuple):
    """Expected counts, and an estimate of the log-likelihood of as much new data under their model."""

    counts: Tables
    score: float

    @property
    def n_states(self) -> int:
        return self.counts.n_states


class Climber:
    """Accelerated EM on fixed data, with a tally of its work.

    The tally is in nominal seconds, worked out from sizes. No clock is read, so every run is the same.
    """

    def __init__(self, sequences: Sequences, weights: Floats, n_threads: int) -> None:
        self.forest, self.spent = Forest(sequences, weights, n_threads), 0.0

    def cost(self, n_states: int, forest: Forest | None = None) -> float:
        """Return the nominal seconds of one iteration."""
        k, forest = n_states, forest or self.forest
        return 1e-9 * (
            forest.n_nodes * (18 + 0.5 * k + 0.085 * k * k) + 1e5 + 20 * k * (k + forest.n_symbols)
        )

    def smoothed(self, counts: Tables) -> Tables:
        """Return the model to predict with."""
        return maximise(counts, learned_prior(counts, self.forest.terminates))

    def climb(self, model: Tables, most: int) -> Fit:
        """Iterate with momentum on the logarithms, which is dropped whenever it overshoots."""
        best, counts = self._expect(self.forest, model)
        prior, streak = weak_prior(counts, self.forest.terminates), 0
        for _ in range(most - 1):
            before, model = model, maximise(counts, prior)
            momentum = min(_MOMENTUM, streak / (streak + 1))
            value, found = self._expect(self.forest, _beyond(before, model, momentum) if streak else model)
            gain = value - best
            if gain < 0 and streak:
                streak = 0
                continue
            best, counts, streak = value, found, streak + 1
            if gain < _LEAST_GAIN * self.forest.n_events and (streak > 2 or gain < 0):
                break
        return Fit(counts, best - _CAUTION * optimism(counts, self.forest.terminates))

    def resume(self, counts: Tables, most: int) -> Fit:
        return self.climb(maximise(counts, weak_prior(counts, self.forest.terminates)), most)

    def stream(self, counts: Tables, batches: list[Forest], n_steps: int) -> Tables:
        """Update after each batch. Far from an optimum, a batch shows the way as well as all the data."""
        prior = learned_prior(counts, self.forest.terminates)
        for step in range(n_steps):
            batch = batches[step % len(batches)]
            _, found = self._expect(batch, maximise(counts, prior))
            rate = max(_BATCH_RATE * min(1.0, 3 * (1 - step / n_steps)), 1 / len(batches))
            scale = rate * self.forest.n_events / max(batch.n_events, _TINY)
            counts = Tables(*((1 - rate) * old + scale * new for old, new in zip(counts, found, strict=True)))
        return counts

    def _expect(self, forest: Forest, model: Tables) -> tuple[float, Tables]:
        self.spent += self.cost(model.n_states, forest)
        return forest.expect(model)


def _beyond(before: Tables, after: Tables, momentum: float) -> Tables:
    pairs = zip(before, after, strict=True)
    return Tables(*(unit_rows(new * ((new + _TINY) / (old + _TINY)) ** momentum) for old, new in pairs))
