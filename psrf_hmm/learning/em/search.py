"""Searching for the best HMM of a family, past EM's local optima.

Several starts race on a sample of the data. The winner's states are split and merged while that helps, and
then copied if the data has a period or slow regimes. If there is more data than the sample, the model then
grows on it. Budgets are in the nominal seconds of ``AcceleratedEM``.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import ceil
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.learning.em.expectation import EStep, NewEStep
from psrf_hmm.learning.em.family import Family, Parameters
from psrf_hmm.learning.em.iterate import AcceleratedEM, Fit
from psrf_hmm.learning.em.regimes import MOST_REGIMES, find_drift, find_period
from psrf_hmm.learning.em.split_merge import cheapest_merges, in_cycle, in_regimes, merge, split
from psrf_hmm.learning.em.starts import PredictiveStates, draw_starts
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, subsample

N_STARTS = 4
_SAMPLE_POSITIONS, _MOST_POSITIONS = 60_000, 1_000_000
_MOST_STATES = 256
_LAST_ITERATIONS, _POLISH_ITERATIONS = 25, 12
_CONVERGING_ITERATIONS, _FAINT_GAIN = 150, 2e-7
_SHARE_SPLIT = 0.35
_REAL_GAIN = 2.0
_MOST_COPIED_STATES, _COPIED_ITERATIONS = 48, 30
_BATCH_SYMBOLS, _BATCH_STEPS = 10_000, 60
_FINALISTS = 4
_SECONDS_PER_SYMBOL, _GROWING_SECONDS_PER_SYMBOL = 3e-5, 8e-5
_LEAST_SECONDS, _MOST_GROWING_SECONDS, _POLISH_SECONDS = 0.1, 20.0, 4.0
_by_score = attrgetter("score")


class Pace(NamedTuple):
    """How long the search dwells on each of its steps."""

    piece: int  # Long sequences are cut to about this length.
    race_iterations: int  # before the worse starts are dropped
    round_iterations: int  # after a split
    patience: int  # Splitting stops after this many rounds without gain.


_FOR_SYMBOLS = Pace(piece=2000, race_iterations=12, round_iterations=25, patience=6)
# A row says more about its state than a symbol does, so cuts lose less, and EM shows its course sooner.
FOR_ROWS = Pace(piece=400, race_iterations=6, round_iterations=10, patience=2)


def search(
    family: Family,
    sequences: Sequences,
    weights: Floats,
    rng: np.random.Generator,
    *,
    n_states: int | None = None,
    held_out: tuple[Sequences, Floats] | None = None,
    predictive_states: PredictiveStates | None = None,
    n_threads: int = 1,
    n_starts: int = N_STARTS,
    new_e_step: NewEStep = EStep,
    draw: Callable[..., Iterator[Parameters]] | None = None,
    pace: Pace = _FOR_SYMBOLS,
) -> Parameters:
    """Return the best HMM that a bounded search finds. It gives nothing probability 0.

    Without ``n_states`` the search chooses the size too. ``held_out`` is other data, which helps to choose
    among the best few fits. Without ``predictive_states`` all starts are random. The effort spent on the
    sample is proportional to ``n_starts``. Observations that are not symbols bring their own
    ``new_e_step``, and their own way to ``draw`` starts.
    """
    sequences, weights = _in_pieces(sequences, weights, pace.piece)
    sample = subsample(sequences, weights, _SAMPLE_POSITIONS, rng)
    em, n_symbols = AcceleratedEM(new_e_step(family, *sample, n_threads)), len(sample[0].codes)
    size = n_states or int(np.clip(np.sqrt(n_symbols) / 10, 12, 24))
    em.e_step.check_size(size)
    has_symbols = draw is None
    draw = draw or partial(draw_starts, predictive_states=predictive_states)
    best = _race(em, draw(family, *sample, size, n_starts, rng=rng), pace.race_iterations)
    effort = n_starts / N_STARTS
    budget = effort * (_LEAST_SECONDS + _SECONDS_PER_SYMBOL * n_symbols)

    def rounds(fit: Fit, until: float) -> list[Fit]:
        patience = effort * pace.patience
        return _best_few(_split_and_merge(em, fit, n_states, until, patience, pace.round_iterations, rng))

    fits = rounds(best, budget)
    # This comes last because copies of an unfinished fit would gain anyway, and hide what it lacks.
    slow = _with_slow_chain(em, fits[0], n_states, sample, new_e_step, rng) if has_symbols else fits[0]
    if slow is not fits[0]:
        fits = _best_few(fits + rounds(slow, em.spent + budget / 2))
    if sequences.n_positions > _SAMPLE_POSITIONS:
        sample = subsample(sequences, weights, _MOST_POSITIONS, rng)
        em = AcceleratedEM(new_e_step(family, *sample, n_threads))
        budget = min(_GROWING_SECONDS_PER_SYMBOL * len(sample[0].codes), _MOST_GROWING_SECONDS)
        parts = _batches(sample[0], em.e_step.n_statistics, rng)
        batches = [new_e_step(family, sample[0][part], sample[1][part], n_threads) for part in parts]
        fits = _best_few(_grow(em, batches, fits[0], n_states or _MOST_STATES, budget, rng))
    if n_states is None:
        fits = _unless_chance(em, fits)
    if held_out is None:
        return em.smoothed(fits[0].counts)
    # A fit's score and its held-out log-likelihood are independent evidence of its quality, so they add.
    check = new_e_step(family, *subsample(*held_out, _SAMPLE_POSITIONS, rng), n_threads)
    best = max(fits, key=lambda fit: fit.score + check.log_likelihood(em.smoothed(fit.counts)))
    return em.smoothed(best.counts)


def polish(
    family: Family, model: Parameters, sequences: Sequences, weights: Floats, n_threads: int = 1
) -> Parameters:
    """Return ``model`` after a few more iterations on these sequences, smoothed for them."""
    em = AcceleratedEM(EStep(family, sequences, weights, n_threads))
    n_iter = int(np.clip(_POLISH_SECONDS / em.cost(model.n_states), 1, _POLISH_ITERATIONS))
    return em.smoothed(em.run(model, n_iter).counts)


def converge(e_step: EStep, model: Parameters) -> Parameters:
    """Do as ``polish``, but go on through the small gains of a model whose states show only faintly."""
    em = AcceleratedEM(e_step)
    n_iter = int(np.clip(_POLISH_SECONDS / em.cost(model.n_states), 1, _CONVERGING_ITERATIONS))
    return em.smoothed(em.run(model, n_iter, _FAINT_GAIN).counts)


def _in_pieces(sequences: Sequences, weights: Floats, piece: int) -> tuple[Sequences, Floats]:
    """Cut long endless sequences, so that they can be sampled, batched and run side by side."""
    counts = np.maximum(sequences.lengths // piece, 1)
    if sequences.terminates or counts.max() == 1:
        return sequences, weights
    owners = np.repeat(np.arange(len(sequences)), counts)
    places = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    offsets = np.append(sequences.offsets[owners] + places * piece, len(sequences.codes))
    return Sequences(sequences.codes, offsets, sequences.alphabet, sequences.terminates), weights[owners]


def _best_few(fits: Iterable[Fit]) -> list[Fit]:
    best: list[Fit] = []
    for fit in fits:
        best = sorted([*best, fit], key=_by_score, reverse=True)[:_FINALISTS]
    return best


def _race(em: AcceleratedEM, starts: Iterator[Parameters], n_iter: int) -> Fit:
    """Iterate a little from each start, then keep dropping the worse half of the best few fits."""
    fits = _best_few(em.run(start, n_iter) for start in starts)
    while True:
        fits = _best_few(em.resume(fit.counts, n_iter) for fit in fits[: ceil(len(fits) / 2)])
        if len(fits) == 1:
            return fits[0]


def _with_slow_chain(
    em: AcceleratedEM,
    best: Fit,
    n_states: int | None,
    sample: Weighted,
    new_e_step: NewEStep,
    rng: np.random.Generator,
) -> Fit:
    """Return ``best``, or copies of it under a slow chain, if the data has a period or regimes and they help.

    EM seldom finds these alone: many states must change together before any of them gains.
    """
    most = n_states or _MOST_COPIED_STATES

    def better(fit: Fit) -> Fit:
        return max(best, _prune(em, fit, n_states, ceil(fit.n_states / 6)), key=_by_score)

    period = find_period(sample.sequences)
    if period is not None and period <= most:
        fast = _prune(em, best, ceil(most / period), most)
        best = better(em.resume(in_cycle(em.family, fast.counts, period, rng), _COPIED_ITERATIONS))
    drift = find_drift(sample.sequences)
    if drift is None or most == 1:
        return best
    fast, fits = best, list[Fit]()
    for n_regimes in range(2, min(most, MOST_REGIMES) + 1):
        fast = _prune(em, fast, ceil(most / n_regimes), most)
        e_steps = (new_e_step(em.family, *part, 1) for part in drift.regimes(*sample, n_regimes, rng))
        regimes = [e_step.expect(em.smoothed(fast.counts))[1] for e_step in e_steps]
        fits.append(em.resume(in_regimes(em.family, fast.counts, regimes), _COPIED_ITERATIONS))
        if fits[-1] is not max(fits, key=_by_score):
            break
    return better(max(fits, key=_by_score))


def _split_and_merge(
    em: AcceleratedEM,
    best: Fit,
    n_states: int | None,
    budget: float,
    patience: float,
    n_iter: int,
    rng: np.random.Generator,
) -> Iterator[Fit]:
    """Yield the fit of each round, which splits some states of the best fit so far and then prunes."""
    yield (best := _prune(em, best, n_states, 1))
    n_failures = 0
    while n_failures < patience:
        n_new = ceil(_SHARE_SPLIT * best.n_states)
        size = best.n_states + n_new
        if em.spent + n_iter * em.cost(size) > budget or (n_states is None and size > _MOST_STATES):
            return
        grown = em.resume(split(em.family, best.counts, n_new, rng), n_iter)
        yield (fit := _prune(em, grown, n_states, ceil(n_new / 2)))
        n_failures = 0 if fit.score > best.score + _REAL_GAIN else n_failures + 1
        best = max(best, fit, key=_by_score)


def _prune(em: AcceleratedEM, fit: Fit, n_states: int | None, step: int) -> Fit:
    """Merge states, up to ``step`` pairs at once, until ``n_states`` are left.

    Without ``n_states``, merge for as long as the score does not fall.
    """
    while step and (n_spare := fit.n_states - (n_states or 1)) > 0:
        step = min(step, ceil(n_spare / 2))
        pairs = cheapest_merges(em.family, fit.counts)
        em.spent += 3e-4 + 2e-8 * fit.n_states**3
        options = [pairs[:step]] if step > 1 else list(pairs[:2, None])
        smaller = max((em.resume(merge(em.family, fit.counts, some), 2) for some in options), key=_by_score)
        if smaller.score < fit.score:
            smaller = em.resume(smaller.counts, 5)
        if n_states or smaller.score >= fit.score:
            fit = smaller
        else:
            step //= 2
    return fit


def _unless_chance(em: AcceleratedEM, fits: list[Fit]) -> list[Fit]:
    """Return the fits, or a smaller one if the best gains no more over one state than it could from noise.

    A search finds patterns in noise too, and the score does not charge for the search. What it finds grows
    with the number of parameters, which the optimism measures. The bound is above what noise gave in trials.
    """
    counts = fits[0].counts
    while counts.n_states > 1:
        counts = merge(em.family, counts, np.arange(counts.n_states // 2 * 2).reshape(-1, 2))
    single = em.resume(counts, 2)

    def sure_gain(fit: Fit) -> float:
        n_parameters = max(em.family.optimism(fit.counts) - em.family.optimism(single.counts), 1.0)
        return fit.score - single.score - 5 - min(0.6 * n_parameters, 10 * n_parameters**0.5)

    if sure_gain(fits[0]) > 0:
        return fits
    smaller = [fits[0]]
    while (k := smaller[-1].n_states) > 2:
        smaller.append(_prune(em, smaller[-1], 3 * k // 4, k))
    best = max(smaller, key=sure_gain)
    return [best if sure_gain(best) > 0 else single]


def _batches(sequences: Sequences, n_statistics: int, rng: np.random.Generator) -> list[Indices]:
    size = max(_BATCH_SYMBOLS, 4 * n_statistics)
    n_batches = max(min(len(sequences.codes) // size, int(np.count_nonzero(sequences.lengths)) // 8), 1)
    return np.array_split(rng.permutation(len(sequences)), n_batches)


def _grow(
    em: AcceleratedEM,
    batches: list[EStep],
    fit: Fit,
    most_states: int,
    budget: float,
    rng: np.random.Generator,
) -> Iterator[Fit]:
    """Yield fits to the larger data, doubling the states while the score rises and the budget lasts."""
    yield (fit := em.run(em.smoothed(fit.counts), 3))
    while True:
        k = fit.n_states
        sizes = [
            size
            for size in range(ceil(1.2 * k), min(2 * k, most_states) + 1)
            if em.spent + _BATCH_STEPS * em.cost(size, batches[0]) + 3 * em.cost(size) < budget
        ]
        if not sizes:
            break
        counts = em.run_on_batches(split(em.family, fit.counts, sizes[-1] - k, rng), batches, _BATCH_STEPS)
        if (larger := em.resume(counts, 3)).score < fit.score:
            break
        yield (fit := larger)
    n_iter = int(min((budget - em.spent) / em.cost(fit.n_states), _LAST_ITERATIONS))
    if n_iter > 1:
        yield em.resume(fit.counts, n_iter)
