"""Searching for a good HMM: race several starts, split and merge states on a sample, then grow on the rest.

Budgets are in the nominal seconds of ``Climber``.
"""

from collections.abc import Iterator
from math import ceil
from operator import attrgetter

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.learning.em.expectation import Forest, Tables, hmm_of, tables_of
from psrf_hmm.learning.em.iterate import Climber, Fit
from psrf_hmm.learning.em.moves import cheapest_merges, merge, split
from psrf_hmm.learning.em.priors import flat_prior, maximise
from psrf_hmm.learning.em.starts import cyclic_start, find_period, random_start, spectral_start
from psrf_hmm.models.linear.hmm import HMM
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import subsample

N_STARTS = 4
_SAMPLE_POSITIONS, _MOST_POSITIONS = 60_000, 1_000_000
_PIECE = 2000
_MOST_STATES = 256
_HEAT_ITERATIONS, _ROUND_ITERATIONS, _POLISH_ITERATIONS = 12, 25, 12
_SHARE_SPLIT = 0.35
_PATIENCE, _REAL_GAIN = 6, 2.0
_BATCH_SYMBOLS, _BATCH_STEPS = 10_000, 60
_FINALISTS = 4
_SECONDS_PER_SYMBOL, _GROWING_SECONDS_PER_SYMBOL = 3e-5, 8e-5
_LEAST_SECONDS, _MOST_GROWING_SECONDS, _POLISH_SECONDS = 0.1, 20.0, 4.0
_by_score = attrgetter("score")


def search_hmm(
    sequences: Sequences,
    weights: Floats,
    rng: np.random.Generator,
    *,
    n_states: int | None = None,
    held_out: tuple[Sequences, Floats] | None = None,
    closed_form: PredictiveStateModel | None = None,
    n_threads: int = 1,
    n_starts: int = N_STARTS,
) -> HMM:
    """Return the best HMM that a bounded search finds. It gives nothing probability 0.

    ``held_out`` is other data, which helps to choose among the best few fits. Without ``closed_form``
    all starts are random. The effort spent on the sample is proportional to ``n_starts``.
    """
    sequences, weights = _in_pieces(sequences, weights)
    sample = subsample(sequences, weights, _SAMPLE_POSITIONS, rng)
    climber, n_symbols = Climber(*sample, n_threads), len(sample[0].codes)
    size = n_states or int(np.clip(np.sqrt(n_symbols) / 10, 12, 24))
    climber.forest.check_size(size)
    best = _race(climber, _starts(*sample, size, n_starts, closed_form, rng))
    effort = n_starts / N_STARTS
    budget = effort * (_LEAST_SECONDS + _SECONDS_PER_SYMBOL * n_symbols)
    fits = _best_few(_split_and_merge(climber, best, n_states, budget, effort * _PATIENCE, rng))
    if sequences.n_positions > _SAMPLE_POSITIONS:
        sample = subsample(sequences, weights, _MOST_POSITIONS, rng)
        climber = Climber(*sample, n_threads)
        budget = min(_GROWING_SECONDS_PER_SYMBOL * len(sample[0].codes), _MOST_GROWING_SECONDS)
        batches = _batches(*sample, rng, n_threads)
        fits = _best_few(_grow(climber, batches, fits[0], n_states or _MOST_STATES, budget, rng))
    models = [climber.smoothed(fit.counts) for fit in (fits[:1] if held_out is None else fits)]
    chosen = 0
    if held_out is not None:
        # Both terms estimate the log-likelihood of new data, each from sequences of its own.
        check = Forest(*subsample(*held_out, _SAMPLE_POSITIONS, rng), n_threads)
        totals = [fit.score + check.log_likelihood(model) for fit, model in zip(fits, models, strict=True)]
        chosen = int(np.argmax(totals))
    return hmm_of(models[chosen], sequences.alphabet, bool(sequences.terminates))


def polish_hmm(hmm: HMM, sequences: Sequences, weights: Floats, n_threads: int = 1) -> HMM:
    """Return ``hmm`` after a few more iterations on these sequences, smoothed for them."""
    climber, terminates = Climber(sequences, weights, n_threads), bool(sequences.terminates)
    # A model of cut sequences has no ends yet, and EM never revives a zero.
    tables = tables_of(hmm)
    start = maximise(tables, flat_prior(1e-12, tables, terminates))
    fit = climber.climb(
        start, int(np.clip(_POLISH_SECONDS / climber.cost(hmm.n_states), 1, _POLISH_ITERATIONS))
    )
    return hmm_of(climber.smoothed(fit.counts), sequences.alphabet, terminates)


def _in_pieces(sequences: Sequences, weights: Floats) -> tuple[Sequences, Floats]:
    """Cut long endless sequences, so that they can be sampled, batched and run side by side."""
    counts = np.maximum(sequences.lengths // _PIECE, 1)
    if sequences.terminates or counts.max() == 1:
        return sequences, weights
    owners = np.repeat(np.arange(len(sequences)), counts)
    places = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    offsets = np.append(sequences.offsets[owners] + places * _PIECE, len(sequences.codes))
    return Sequences(sequences.codes, offsets, sequences.alphabet, sequences.terminates), weights[owners]


def _best_few(fits: Iterator[Fit]) -> list[Fit]:
    best: list[Fit] = []
    for fit in fits:
        best = sorted([*best, fit], key=_by_score, reverse=True)[:_FINALISTS]
    return best


def _starts(
    sequences: Sequences,
    weights: Floats,
    n_states: int,
    n_starts: int,
    closed_form: PredictiveStateModel | None,
    rng: np.random.Generator,
) -> Iterator[Tables]:
    period = find_period(sequences)
    if period is not None and period <= n_states:
        yield cyclic_start(sequences, weights, n_states, period, rng)
    for number in range(n_starts):
        # Spectral starts share their blind spots, so some are random all the same.
        if closed_form is None or number % N_STARTS == N_STARTS - 1:
            yield random_start(sequences, weights, n_states, rng)
        else:
            yield spectral_start(closed_form, sequences, weights, n_states, rng)


def _race(climber: Climber, starts: Iterator[Tables]) -> Fit:
    """Climb a little from each start, and drop the worse half of the best few until one is left."""
    fits = _best_few(climber.climb(start, _HEAT_ITERATIONS) for start in starts)
    while True:
        fits = _best_few(climber.resume(fit.counts, _HEAT_ITERATIONS) for fit in fits[: ceil(len(fits) / 2)])
        if len(fits) == 1:
            return fits[0]


def _split_and_merge(
    climber: Climber,
    best: Fit,
    n_states: int | None,
    budget: float,
    patience: float,
    rng: np.random.Generator,
) -> Iterator[Fit]:
    """Yield the outcome of each round, in which the best fit gains some states and then loses the idlest."""
    yield (best := _prune(climber, best, n_states, 1))
    n_failures = 0
    while n_failures < patience:
        n_new = ceil(_SHARE_SPLIT * best.n_states)
        size = best.n_states + n_new
        if climber.spent + _ROUND_ITERATIONS * climber.cost(size) > budget or (
            n_states is None and size > _MOST_STATES
        ):
            return
        grown = climber.resume(split(best.counts, n_new, rng), _ROUND_ITERATIONS)
        yield (fit := _prune(climber, grown, n_states, ceil(n_new / 2)))
        n_failures = 0 if fit.score > best.score + _REAL_GAIN else n_failures + 1
        best = max(best, fit, key=_by_score)


def _prune(climber: Climber, fit: Fit, n_states: int | None, step: int) -> Fit:
    """Merge down to ``n_states`` or, without that, while the score holds, up to ``step`` pairs at once."""
    while step and (n_spare := fit.n_states - (n_states or 1)) > 0:
        step = min(step, ceil(n_spare / 2))
        pairs = cheapest_merges(fit.counts)
        climber.spent += 3e-4 + 2e-8 * fit.n_states**3
        options = [pairs[:step]] if step > 1 else list(pairs[:2, None])
        smaller = max((climber.resume(merge(fit.counts, some), 2) for some in options), key=_by_score)
        if smaller.score < fit.score:
            smaller = climber.resume(smaller.counts, 5)
        if n_states or smaller.score >= fit.score:
            fit = smaller
        else:
            step //= 2
    return fit


def _batches(sequences: Sequences, weights: Floats, rng: np.random.Generator, n_threads: int) -> list[Forest]:
    size = max(_BATCH_SYMBOLS, 4 * len(sequences.alphabet))
    n_batches = max(min(len(sequences.codes) // size, int(np.count_nonzero(sequences.lengths)) // 8), 1)
    parts = np.array_split(rng.permutation(len(sequences)), n_batches)
    return [Forest(sequences[part], weights[part], n_threads) for part in parts]


def _grow(
    climber: Climber,
    batches: list[Forest],
    fit: Fit,
    most_states: int,
    budget: float,
    rng: np.random.Generator,
) -> Iterator[Fit]:
    """Carry a sample's fit over to much data, and double its states while that pays and can be afforded."""
    yield (fit := climber.climb(climber.smoothed(fit.counts), 3))
    while True:
        k = fit.n_states
        sizes = [
            size
            for size in range(ceil(1.2 * k), min(2 * k, most_states) + 1)
            if climber.spent + _BATCH_STEPS * climber.cost(size, batches[0]) + 3 * climber.cost(size) < budget
        ]
        if not sizes:
            break
        counts = climber.stream(split(fit.counts, sizes[-1] - k, rng), batches, _BATCH_STEPS)
        if (larger := climber.resume(counts, 3)).score < fit.score:
            break
        yield (fit := larger)
    n_iter = int(min((budget - climber.spent) / climber.cost(fit.n_states), _ROUND_ITERATIONS))
    if n_iter > 1:
        yield climber.resume(fit.counts, n_iter)
