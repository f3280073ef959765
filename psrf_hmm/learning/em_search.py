"""Searching for a good HMM: race several starts, then split and merge states while that pays."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.learning.em_counts import Forest, Tables, hmm_of, tables_of
from psrf_hmm.learning.em_moves import cheapest_merges, merge, split
from psrf_hmm.learning.em_priors import learned_prior, maximise, shared_prior, unit_rows
from psrf_hmm.learning.em_starts import random_start, spectral_start
from psrf_hmm.models.hmm import HMM
from psrf_hmm.models.predictive import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences

P = dict(
    pen=1.5,
    mu=0.8,
    weak=0.5,
    k0=12,
    starts=4,
    first=12,
    it=25,
    tol=3e-5,
    budget=1.0,
    patience=6,
    grow=0.35,
    soft=1.0,
)


class Fit(NamedTuple):
    counts: Tables
    log_likelihood: float
    score: float


class Climber:
    def __init__(self, forest: Forest) -> None:
        self.forest, self.spent = forest, 0.0

    def cost(self, k: int) -> float:
        return 1e-9 * (
            self.forest.n_nodes * (12 + 1.0 * k + 0.14 * k * k) + 1e5 + 30 * k * (k + self.forest.n_symbols)
        )

    def model(self, counts: Tables) -> Tables:
        return maximise(counts, shared_prior(counts, self.forest.terminates, P["weak"], P["weak"]))

    def climb(self, model: Tables, n_iter: int) -> Fit:
        previous, best, run, prior = None, None, 0, None
        for _ in range(n_iter):
            value, counts = self.forest.expect(model)
            self.spent += self.cost(model.n_states)
            prior = prior or shared_prior(counts, self.forest.terminates, P["weak"], P["weak"])
            if best is not None and value < best[0] and run > 1:
                model, run = previous, 0
                continue
            done = best is not None and run > 2 and value - best[0] < P["tol"] * self.forest.n_events
            best = value, counts
            if done:
                break
            model = new = maximise(counts, prior)
            if run:
                mu = min(P["mu"], run / (run + 1))
                model = Tables(
                    *(unit_rows(a * ((a + 1e-300) / (b + 1e-300)) ** mu) for a, b in zip(new, previous))
                )
            previous, run = new, run + 1
        value, counts = best
        size = sum((t / (t + P["soft"])).sum() for t in counts)
        return Fit(counts, value, value - P["pen"] * size)

    def prune(self, fit: Fit, n_states: int | None) -> Fit:
        while (k := fit.counts.n_states) > (n_states or 1):
            pairs, losses = cheapest_merges(fit.counts)
            self.spent += 2e-4 + 1e-8 * k**3
            tries = [self.climb(self.model(merge(fit.counts, pair[None])), 2) for pair in pairs[:2]]
            smaller = max(tries, key=lambda fit: fit.score)
            if smaller.score < fit.score:
                smaller = self.climb(self.model(smaller.counts), 6)
            if n_states is None and smaller.score < fit.score:
                break
            fit = smaller
        return fit


def search_hmm(
    sequences: Sequences,
    weights: Floats,
    rng: np.random.Generator,
    *,
    n_states: int | None = None,
    held_out: tuple[Sequences, Floats] | None = None,
    closed_form: PredictiveStateModel | None = None,
    n_threads: int = 1,
) -> HMM:
    """Return the best HMM that a bounded search finds. It gives nothing probability 0."""
    forest = Forest(sequences, weights, n_threads)
    climber = Climber(forest)
    budget = P["budget"] * min(0.1 + 3e-5 * len(sequences.codes), 25)
    k = n_states or P["k0"]
    starts = [
        random_start(sequences, weights, k, rng)
        if closed_form is None
        else spectral_start(closed_form, sequences, weights, k, rng)
        for _ in range(P["starts"])
    ]
    best = max((climber.climb(start, P["first"]) for start in starts), key=lambda fit: fit.score)
    best = climber.prune(climber.climb(climber.model(best.counts), P["it"]), n_states)
    failures = 0
    while climber.spent < budget and failures < P["patience"]:
        k = best.counts.n_states
        fit = climber.climb(climber.model(split(best.counts, int(np.ceil(P["grow"] * k)), rng)), P["it"])
        fit = climber.prune(fit, n_states)
        failures = 0 if fit.score > best.score + 2 else failures + 1
        best = max(best, fit, key=lambda fit: fit.score)
    return hmm_of(_settle(forest, climber.model(best.counts), 10), sequences.alphabet, forest.terminates)


def polish_hmm(hmm: HMM, sequences: Sequences, weights: Floats, n_threads: int = 1) -> HMM:
    """Return ``hmm`` after a few more iterations on these sequences."""
    forest = Forest(sequences, weights, n_threads)
    return hmm_of(_settle(forest, tables_of(hmm), 10), sequences.alphabet, forest.terminates)


def _settle(forest: Forest, model: Tables, n_iter: int) -> Tables:
    climber = Climber(forest)
    counts = climber.climb(model, n_iter).counts
    return maximise(counts, learned_prior(counts, forest.terminates))
