"""Searching for the best HMM of a family, past EM's local optima.

``search`` lists the stages. Budgets are in the nominal seconds of ``AcceleratedEM``.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Counts, Family, Parameters
from psrf_hmm.learning.em.iterate import AcceleratedEM, Fit, by_score
from psrf_hmm.learning.em.regimes import MOST_REGIMES, find_drift, find_period
from psrf_hmm.learning.em.split_merge import (
    MOST_TRIED,
    halvings,
    in_cycle,
    in_regimes,
    merge_down,
    prune,
    split,
    unless_chance,
)
from psrf_hmm.learning.em.starts import draw_starts
from psrf_hmm.sequences.joining import glued
from psrf_hmm.sequences.ragged import Ragged, Sequences, offsets_of
from psrf_hmm.sequences.splitting import Weighted, n_observed, subsample

N_STARTS = 4
_SAMPLE_POSITIONS, _MOST_POSITIONS = 60_000, 1_000_000
_MOST_STATES = 256
_LAST_ITERATIONS, _POLISH_ITERATIONS = 25, 12
_CONVERGING_ITERATIONS, _FAINT_GAIN = 150, 2e-7
_SETTLED = 0.02  # nats in an iteration
_SHARE_SPLIT, _SPLIT_ITERATIONS = 0.35, 25
_REAL_GAIN, _SAME_OPTIMUM, _SIZED_PATIENCE = 2.0, 0.3, 6
_MOST_COPIED_STATES, _COPIED_ITERATIONS = 48, 30
_BATCH_STEPS, _BATCH_SYMBOLS = 60, 10_000
_FINALISTS = 4
_SECONDS_PER_SYMBOL, _GROWING_SECONDS_PER_SYMBOL = 3e-5, 8e-5
_LEAST_SECONDS, _SIZED_SECONDS, _MOST_GROWING_SECONDS, _POLISH_SECONDS = 0.1, 1.8, 20.0, 4.0


class Pace(NamedTuple):
    """How long the search dwells on each of its steps."""

    piece: int  # Long sequences are cut to about this length.
    race_iterations: int  # before the worse starts are dropped
    patience: int  # A search for the size stops splitting after this many rounds without gain.
    lead: int  # With a given size, it stops when the rounds that return to the best fit lead by this many.


_FOR_SYMBOLS = Pace(piece=2000, race_iterations=12, patience=6, lead=2)
# A row says more about its state than a symbol does, so cuts lose less, and EM shows its course sooner.
_FOR_ROWS = Pace(piece=400, race_iterations=6, patience=2, lead=1)

# Yields starts, given the family, the sequences, their weights, the size, how many, and ``rng=``.
Draw = Callable[..., Iterator[Parameters]]


def search(
    family: Family,
    sequences: Ragged,
    weights: Floats,
    rng: np.random.Generator,
    *,
    n_states: int | None = None,
    held_out: tuple[Ragged, Floats] | None = None,
    draw: Draw = draw_starts,
    n_threads: int = 1,
    n_starts: int = N_STARTS,
    prior_of: Callable[[Counts], Counts] | None = None,
) -> Parameters:
    """Return the best HMM that a bounded search finds. It gives nothing probability 0.

    Without ``n_states`` the search chooses the size too. With it, fits to small data end under ``prior_of``,
    which can decide where the best optimum lies. ``held_out`` is other data, which helps to choose among the
    best few fits. The effort spent on the sample is proportional to ``n_starts``.
    """

    def on(data: tuple[Ragged, Floats]) -> EStep:
        return EStep(family, *data, n_threads)

    are_symbols = isinstance(sequences, Sequences)
    pace = _FOR_SYMBOLS if are_symbols else _FOR_ROWS
    # Heavy weights count for as much as the largest sample of as many rows would.
    weights = weights / max(_n_positions(sequences, weights) / max(sequences.n_positions, _MOST_POSITIONS), 1)
    pieces = _in_pieces(sequences, weights, pace.piece)
    sample = subsample(*pieces, _SAMPLE_POSITIONS, rng)
    is_sampled = _n_positions(*sample) < _n_positions(*pieces)
    prior_of = prior_of if n_states and not is_sampled else None
    # With no prior, the probability of a symbol that reaches 0 stays there, so symbols get theirs only later.
    em = AcceleratedEM(on(sample), None if are_symbols else prior_of)
    stages = _Stages(em, sample, n_states, n_starts, pace, rng)

    best = stages.race(draw)
    fits = stages.split_and_merge(best, stages.budget)
    if n_states is None:
        fits = _best_few([*fits, *halvings(em, fits[0])])
    # This comes later because copies of an unfinished fit would gain anyway, and hide what it lacks.
    if are_symbols and (slow := stages.with_slow_chain(fits[0])) is not fits[0]:
        fits = _best_few(fits + stages.split_and_merge(slow, em.spent + stages.budget / 2))
    if is_sampled:
        more, more_weights = subsample(*pieces, _MOST_POSITIONS, rng)
        em = AcceleratedEM(on((more, more_weights)))
        parts = [on((more[part], more_weights[part])) for part in _batches(more, family.emissions.width, rng)]
        fits = _best_few(_grow(em, parts, fits[0], n_states or _MOST_STATES, rng))
    elif n_states and sequences.offsets[-1] <= _SAMPLE_POSITIONS:
        em = AcceleratedEM(em.e_step if pieces.sequences is sequences else on((sequences, weights)), prior_of)
        fits = stages.converge(em, fits)
    if n_states is None:
        fits = unless_chance(em, fits)
    if held_out is None:
        return em.smoothed(fits[0].counts)
    # A fit's score and its held-out log-likelihood are independent evidence of its quality, so they add.
    check = on(subsample(*held_out, _SAMPLE_POSITIONS, rng))
    best = max(fits, key=lambda fit: fit.score + check.log_likelihood(em.smoothed(fit.counts)))
    return em.smoothed(best.counts)


def polish(e_step: EStep, model: Parameters, is_thorough: bool = False) -> Parameters:
    """Return ``model`` after a few more iterations on other data, smoothed for it.

    If ``is_thorough``, they go on through the small gains of a model whose states show only faintly.
    """
    em, most = AcceleratedEM(e_step), _CONVERGING_ITERATIONS if is_thorough else _POLISH_ITERATIONS
    n_iter = int(np.clip(_POLISH_SECONDS / em.cost(model.n_states), 1, most))
    return em.smoothed((em.run(model, n_iter, _FAINT_GAIN) if is_thorough else em.run(model, n_iter)).counts)


class _Stages:
    """The stages that work on a sample of the data, and what they share."""

    def __init__(
        self,
        em: AcceleratedEM,
        sample: Weighted,
        n_states: int | None,
        n_starts: int,
        pace: Pace,
        rng: np.random.Generator,
    ) -> None:
        self.em, self.sample, self.n_states, self.n_starts = em, sample, n_states, n_starts
        self.pace, self.rng, self.effort = pace, rng, n_starts / N_STARTS
        self.seen = ~sample.sequences._gaps
        evidence = np.repeat(sample.weights, sample.sequences.lengths) @ self.seen
        self.n_symbols = float(np.clip(evidence, 1, _SAMPLE_POSITIONS))
        seconds = _LEAST_SECONDS + _SECONDS_PER_SYMBOL * max(self.n_symbols, self.seen.sum())
        self.budget = self.effort * max(seconds, _SIZED_SECONDS if n_states else 0)
        self.least_gain = _SETTLED / np.clip(em.e_step.n_events, 1, max(_SAMPLE_POSITIONS, len(self.seen)))

    def race(self, draw: Draw) -> Fit:
        """Iterate a little from each start, then keep dropping the worse half of the best few fits.

        EM has fewer poor optima with states to spare, so the starts are larger than a given size.
        """
        em, n_iter, k = self.em, self.pace.race_iterations, self.n_states
        size = k or int(np.clip(np.sqrt(self.n_symbols) / 10, 12, 24))
        if k and 1 < k <= 2 * MOST_TRIED:
            size = k + ceil(k / 2)
        em.e_step.check_size(size)
        fits = _best_few(em.run(start, n_iter) for start in self._starts(draw, size))
        while True:
            fits = _best_few(em.resume(fit.counts, n_iter) for fit in fits[: ceil(len(fits) / 2)])
            if len(fits) == 1:
                return fits[0]

    def _starts(self, draw: Draw, size: int) -> Iterator[Parameters]:
        """Where most steps are gaps, start from the other steps alone, and slow the chain down to match."""
        family, (sequences, weights) = self.em.family, self.sample
        share = self.seen.sum() / max(len(self.seen), 1)
        if not 0 < share < 0.5:
            return draw(family, sequences, weights, size, self.n_starts, rng=self.rng)
        starts = draw(family, *_without_gaps(sequences, weights), size, self.n_starts, rng=self.rng)
        return (Parameters(family.transitions.slowed(chain, share), rows) for chain, rows in starts)

    def split_and_merge(self, fit: Fit, budget: float) -> list[Fit]:
        """Return the best few fits of rounds that each split states of the best so far, and merge again."""
        em, n_failures, lead = self.em, 0, 0
        fits = [self._reduced(fit, 1)]
        patience = self.effort * (_SIZED_PATIENCE if self.n_states else self.pace.patience)
        while n_failures < patience and lead < self.effort * self.pace.lead and self.n_states != 1:
            best, k = fits[0], fits[0].n_states
            n_new = max(ceil(_SHARE_SPLIT * k), min(self.n_states or 0, MOST_TRIED))
            is_too_large = self.n_states is None and k + n_new > _MOST_STATES
            if is_too_large or em.spent + _SPLIT_ITERATIONS * em.cost(k + n_new) > budget:
                break
            grown = em.resume(split(em.family, best.counts, n_new, self.rng), _SPLIT_ITERATIONS)
            fit = self._reduced(grown, ceil(n_new / 2), best.score)
            n_failures = 0 if fit.score > best.score + _REAL_GAIN else n_failures + 1
            if self.n_states:  # Rounds that end elsewhere show that there are many optima.
                lead += 1 if abs(fit.score - best.score) < _SAME_OPTIMUM else -1
            fits = _best_few([*fits, fit])
        return fits

    def _reduced(self, fit: Fit, step: int, rival: float = -np.inf) -> Fit:
        """Merge to the given size and let EM settle, or else prune by up to ``step`` pairs at once."""
        if self.n_states is None:
            return prune(self.em, fit, step)
        return self._settled(self.em, merge_down(self.em, fit, self.n_states), self.least_gain, rival)

    def _settled(self, em: AcceleratedEM, fit: Fit, least_gain: float, rival: float) -> Fit:
        n_iter = int(np.clip(self.budget / 4 / em.cost(fit.n_states), 2, _CONVERGING_ITERATIONS))
        return em.resume(fit.counts, n_iter, least_gain, rival)

    def with_slow_chain(self, best: Fit) -> Fit:
        """Return ``best``, or copies of it under a slow chain, if the data has a period or regimes.

        EM seldom finds these alone: many states must change together before any of them gains.
        """
        em, sample, most = self.em, self.sample, self.n_states or _MOST_COPIED_STATES

        def better(fit: Fit) -> Fit:
            return max(best, self._reduced(fit, ceil(fit.n_states / 6), best.score), key=by_score)

        period = find_period(sample.sequences)
        if period is not None and period <= most:
            fast = merge_down(em, best, ceil(most / period))
            best = better(em.resume(in_cycle(em.family, fast.counts, period, self.rng), _COPIED_ITERATIONS))
        drift = find_drift(sample.sequences)
        if drift is None or most == 1:
            return best
        fast, fits, endless = (
            best,
            list[Fit](),
            type(em.family.transitions)(False, em.family.transitions.n_actions),
        )
        for n_regimes in range(2, min(most, MOST_REGIMES) + 1):
            fast = merge_down(em, fast, ceil(most / n_regimes))
            e_steps = (
                EStep(em.family._replace(transitions=endless), *part)
                for part in drift.regimes(*sample, n_regimes, self.rng)
            )
            regimes = [e_step.expect(em.smoothed(fast.counts))[1] for e_step in e_steps]
            fits.append(em.resume(in_regimes(em.family, fast.counts, regimes), _COPIED_ITERATIONS))
            if fits[-1] is not max(fits, key=by_score):
                break
        return better(max(fits, key=by_score))

    def converge(self, em: AcceleratedEM, fits: list[Fit]) -> list[Fit]:
        """Run ``em`` to convergence from each distinct fit, unless it cannot pass those before it."""
        done = [self._settled(em, fits[0], self.least_gain / 10, -np.inf)]
        for before, fit in pairwise(fits):
            if before.score - fit.score > _SAME_OPTIMUM:
                done = _best_few([*done, self._settled(em, fit, self.least_gain / 10, done[0].score)])
        return done


def _in_pieces(sequences: Ragged, weights: Floats, piece: int) -> Weighted:
    """Cut long endless sequences, so that they can be sampled, batched and run side by side.

    A piece that holds only gaps has probability 1 under every model, so it is left out.
    """
    if sequences.terminates:
        return Weighted(sequences, weights)
    counts = np.maximum(sequences.lengths // piece, 1)
    if counts.max() > 1:
        owners = np.repeat(np.arange(len(sequences)), counts)
        starts = sequences.offsets[owners] + (np.arange(len(owners)) - offsets_of(counts)[owners]) * piece
        sequences, weights = (
            sequences._pieces(starts, np.diff(starts, append=sequences.offsets[-1]), owners),
            weights[owners],
        )
    if not sequences.has_gaps or not (is_kept := n_observed(sequences) > 0).any():
        return Weighted(sequences, weights)
    return Weighted(sequences[is_kept], weights[is_kept])


def _without_gaps(sequences: Ragged, weights: Floats) -> Weighted:
    """Return the steps of each sequence that were seen, closed up."""
    steps = np.flatnonzero(~sequences._gaps)
    owners = sequences.offsets.searchsorted(steps, "right") - 1
    begins = np.diff(owners, prepend=-1) > 0
    return Weighted(
        glued(sequences._pieces(steps, np.ones_like(steps), owners), begins), weights[owners[begins]]
    )


def _batches(sequences: Ragged, n_statistics: int, rng: np.random.Generator) -> list[Indices]:
    """Divide the sequences at random into batches that are each large enough for an update."""
    size = max(_BATCH_SYMBOLS, 4 * n_statistics)
    n_batches = max(min(int(sequences.offsets[-1]) // size, int(np.count_nonzero(sequences.lengths)) // 8), 1)
    return np.array_split(rng.permutation(len(sequences)), n_batches)


def _n_positions(sequences: Ragged, weights: Floats) -> float:
    return float(weights @ (sequences.lengths + 1))


def _best_few(fits: Iterable[Fit]) -> list[Fit]:
    best: list[Fit] = []
    for fit in fits:
        best = sorted([*best, fit], key=by_score, reverse=True)[:_FINALISTS]
    return best


def _grow(
    em: AcceleratedEM, parts: list[EStep], fit: Fit, most_states: int, rng: np.random.Generator
) -> Iterator[Fit]:
    """Yield fits to the larger data, doubling the states while the score rises and the budget lasts."""
    budget = min(
        _GROWING_SECONDS_PER_SYMBOL * max(em.e_step.n_events, em.e_step.n_steps), _MOST_GROWING_SECONDS
    )
    yield (fit := em.run(em.smoothed(fit.counts), 3))
    while True:
        k = fit.n_states
        sizes = [
            size
            for size in range(ceil(1.2 * k), min(2 * k, most_states) + 1)
            if em.spent + _BATCH_STEPS * em.cost(size, parts[0]) + 3 * em.cost(size) < budget
        ]
        if not sizes:
            break
        counts = em.run_on_batches(split(em.family, fit.counts, sizes[-1] - k, rng), parts, _BATCH_STEPS)
        if (larger := em.resume(counts, 3)).score < fit.score:
            break
        yield (fit := larger)
    n_iter = int(min((budget - em.spent) / em.cost(fit.n_states), _LAST_ITERATIONS))
    if n_iter > 1:
        yield em.resume(fit.counts, n_iter)
