"""Running EM from one start: plainly, with momentum, or on one batch after another."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.learning.em_counts import Forest, Tables
from psrf_hmm.learning.em_priors import learned_prior, maximise, optimism, shared_prior, unit_rows
from psrf_hmm.sequences.ragged import Sequences

P = dict(
    pen=1.2,
    mu=0.8,
    weak=45,
    soft=2.0,
    k0=12,
    starts=4,
    first=12,
    it=25,
    tol=3e-5,
    budget=1.0,
    patience=6,
    grow=0.35,
    stick=1,
    eta=0.6,
    batch=20000,
    steps=30,
    big=1.5,
    lp=1.0,
    wide=2.0,
)
_TINY = 1e-300


class Run(NamedTuple):
    """Where plain EM stopped, the counts that gave that model, and whether the last gain was below ``tol``."""

    model: Tables
    counts: Tables
    n_iter: int
    converged: bool


def iterate(forest: Forest, model: Tables, pseudocounts: Tables, max_iter: int, tol: float) -> Run:
    """Run textbook EM until the log-likelihood changes by less than ``tol``."""
    before, converged, n_iter = -np.inf, False, 0
    while n_iter < max_iter and not converged:
        value, counts = forest.expect(model)
        if value == -np.inf:
            raise InputError(
                "The starting HMM gives a training sequence probability 0, so EM cannot begin. Replace its "
                "zeros by small numbers, or leave out the sequences whose log_prob is -inf."
            )
        model, converged = maximise(counts, pseudocounts), bool(abs(value - before) < tol)
        before, n_iter = value, n_iter + 1
    return Run(model, counts, n_iter, converged)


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
        self._strength = float(np.clip(P["weak"] / np.sqrt(max(self.forest.n_events, 1)), 0.3, 2.0))

    def cost(self, n_states: int, forest: Forest | None = None) -> float:
        """Return the nominal seconds of one iteration."""
        k, forest = n_states, forest or self.forest
        return 1e-9 * (
            forest.n_nodes * (18 + 0.5 * k + 0.085 * k * k) + 1e5 + 20 * k * (k + forest.n_symbols)
        )

    def prior(self, counts: Tables) -> Tables:
        """Return pseudocounts that are weak enough to let rows become sparse."""
        return shared_prior(counts, self.forest.terminates, self._strength, self._strength)

    def model(self, counts: Tables) -> Tables:
        return maximise(counts, self.prior(counts))

    def smoothed(self, counts: Tables) -> Tables:
        """Return the model to predict with."""
        return maximise(counts, learned_prior(counts, self.forest.terminates))

    def climb(self, model: Tables, most: int) -> Fit:
        """Iterate with momentum on the logarithms, which is dropped whenever it overshoots."""
        best, counts = self._expect(self.forest, model)
        prior, streak = self.prior(counts), 0
        for _ in range(most - 1):
            before, model = model, maximise(counts, prior)
            momentum = min(P["mu"], streak / (streak + 1))
            value, found = self._expect(self.forest, _beyond(before, model, momentum) if streak else model)
            gain = value - best
            if gain < 0 and streak:
                streak = 0
                continue
            best, counts, streak = value, found, streak + 1
            if gain < P["tol"] * self.forest.n_events and (streak > 2 or gain < 0):
                break
        return Fit(counts, best - P["pen"] * optimism(counts, self.forest.terminates, P["soft"]))

    def stream(self, counts: Tables, batches: list[Forest], n_steps: int) -> Tables:
        """Update after each batch. Far from an optimum, a batch shows the way as well as all the data does."""
        prior = learned_prior(counts, self.forest.terminates)
        for step in range(n_steps):
            batch = batches[step % len(batches)]
            _, found = self._expect(batch, maximise(counts, prior))
            rate = max(P["eta"] * min(1.0, 3 * (1 - step / n_steps)), 1 / len(batches))
            scale = rate * self.forest.n_events / batch.n_events
            counts = Tables(*((1 - rate) * old + scale * new for old, new in zip(counts, found, strict=True)))
        return counts

    def _expect(self, forest: Forest, model: Tables) -> tuple[float, Tables]:
        self.spent += self.cost(model.n_states, forest)
        return forest.expect(model)


def _beyond(before: Tables, after: Tables, momentum: float) -> Tables:
    pairs = zip(before, after, strict=True)
    return Tables(*(unit_rows(new * ((new + _TINY) / (old + _TINY)) ** momentum) for old, new in pairs))
