"""Searching for a good HMM: race several starts, then split and merge states while that pays."""

from collections.abc import Iterator
from math import ceil
from operator import attrgetter

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.learning.closed_form import head
from psrf_hmm.learning.em_climbing import P, Climber, Fit
from psrf_hmm.learning.em_counts import Forest, Tables, hmm_of, tables_of
from psrf_hmm.learning.em_moves import cheapest_merges, merge, split
from psrf_hmm.learning.em_starts import cyclic_start, find_period, random_start, spectral_start
from psrf_hmm.models.hmm import HMM
from psrf_hmm.models.predictive import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences

_SAMPLE_POSITIONS = 60_000
_MOST_POSITIONS = 1_000_000
_MOST_STATES = 256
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
    n_starts: int = 4,
) -> HMM:
    """Return the best HMM that a bounded search finds. It gives nothing probability 0."""
    sample = subsample(sequences, weights, _SAMPLE_POSITIONS, rng)
    climber = Climber(*sample, n_threads)
    climber.forest.check_size(n_states or 1)
    budget = P["budget"] * (0.1 + 3e-5 * len(sample[0].codes))
    size = n_states or int(np.clip(P["wide"] * np.sqrt(len(sample[0].codes)) / 20, P["k0"], 24))
    best = _race(climber, _starts(*sample, size, P["starts"], closed_form, rng))
    fits = list(_split_and_merge(climber, best, n_states, budget, rng))
    if sequences.n_positions > _SAMPLE_POSITIONS:
        sample = subsample(sequences, weights, _MOST_POSITIONS, rng)
        climber = Climber(*sample, n_threads)
        budget = min(6e-5 * len(sample[0].codes), 22)
        batches = _batches(*sample, rng, n_threads)
        fits = list(_grow(climber, batches, max(fits, key=_by_score), n_states, budget, rng))
    fits = sorted(fits, key=_by_score)[-4:]
    if held_out is not None:
        check = Forest(*subsample(*held_out, _SAMPLE_POSITIONS, rng), n_threads)
        fits = [Fit(counts, score + check.log_likelihood(climber.smoothed(counts))) for counts, score in fits]
    best = max(fits, key=_by_score)
    return hmm_of(climber.smoothed(best.counts), sequences.alphabet, bool(sequences.terminates))


def polish_hmm(hmm: HMM, sequences: Sequences, weights: Floats, n_threads: int = 1) -> HMM:
    """Return ``hmm`` after a few more iterations on these sequences."""
    climber = Climber(sequences, weights, n_threads)
    fit = climber.climb(tables_of(hmm), int(np.clip(4 / climber.cost(hmm.n_states), 1, 12)))
    return hmm_of(climber.smoothed(fit.counts), sequences.alphabet, bool(sequences.terminates))


def subsample(
    sequences: Sequences, weights: Floats, n_positions: int, rng: np.random.Generator
) -> tuple[Sequences, Floats]:
    """Return random sequences of at most ``n_positions`` in all."""
    if sequences.n_positions <= n_positions:
        return sequences, weights
    order = rng.permutation(len(sequences))
    order = order[: np.searchsorted(np.cumsum(sequences.lengths[order] + 1), n_positions) + 1]
    return head(sequences[order], weights[order], n_positions)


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
        if closed_form is None or number % 4 == 3:
            yield random_start(sequences, weights, n_states, rng)
        else:
            yield spectral_start(closed_form, sequences, weights, n_states, rng)


def _race(climber: Climber, starts: Iterator[Tables]) -> Fit:
    """Climb a little from each start, and drop the worse half until one is left."""
    fits = [climber.climb(start, P["first"]) for start in starts]
    while True:
        fits = sorted(fits, key=_by_score)[len(fits) // 2 :]
        fits = [climber.climb(climber.model(fit.counts), P["first"]) for fit in fits]
        if len(fits) == 1:
            return fits[0]


def _split_and_merge(
    climber: Climber, best: Fit, n_states: int | None, budget: float, rng: np.random.Generator
) -> Iterator[Fit]:
    """Yield the outcome of each round, in which the best fit gains some states and then loses the idlest."""
    yield (best := _prune(climber, best, n_states, 1))
    n_rounds = n_failures = 0
    while n_failures < P["patience"]:
        n_new = ceil(P["grow"] * best.n_states)
        if climber.spent + P["it"] * climber.cost(best.n_states + n_new) > budget:
            return
        counts = split(best.counts, n_new, rng.random() < P["stick"], rng)
        fit = _prune(climber, climber.climb(climber.model(counts), P["it"]), n_states, n_new)
        yield fit
        n_rounds, n_failures = n_rounds + 1, 0 if fit.score > best.score + 2 else n_failures + 1
        best = max(best, fit, key=_by_score)


def _prune(climber: Climber, fit: Fit, n_states: int | None, n_spare: int) -> Fit:
    """Merge down to ``n_states`` or, without that, while the score rises. Steps shorten when one fails."""
    step = ceil(n_spare / 2)
    while (k := fit.n_states) > (n_states or 1):
        step = min(step, ceil((k - (n_states or 1)) / 2))
        pairs = cheapest_merges(fit.counts)
        climber.spent += 3e-4 + 2e-8 * k**3
        options = [pairs[:step]] if step > 1 else pairs[:2, None]
        smaller = max(
            (climber.climb(climber.model(merge(fit.counts, some)), 2) for some in options), key=_by_score
        )
        if smaller.score < fit.score:
            smaller = climber.climb(climber.model(smaller.counts), 5)
        if n_states or smaller.score >= fit.score:
            fit = smaller
        elif not (step := step // 2):
            break
    return fit


def _batches(sequences: Sequences, weights: Floats, rng: np.random.Generator, n_threads: int) -> list[Forest]:
    order = rng.permutation(len(sequences))
    size = max(P["batch"], 8 * len(sequences.alphabet))
    n_batches = max(min(len(sequences.codes) // size, np.count_nonzero(sequences.lengths) // 20), 1)
    return [Forest(sequences[part], weights[part], n_threads) for part in np.array_split(order, n_batches)]


def _grow(
    climber: Climber,
    batches: list[Forest],
    fit: Fit,
    n_states: int | None,
    budget: float,
    rng: np.random.Generator,
) -> Iterator[Fit]:
    """Carry a sample's fit over to much data, and yield larger ones while they score better."""

    def cost(k):
        return P["steps"] * climber.cost(k, batches[0]) + 3 * climber.cost(k)

    def train(counts):
        return climber.climb(climber.model(climber.stream(counts, batches, P["steps"])), 3)

    yield (fit := climber.climb(climber.smoothed(fit.counts), 3))
    while n_states is None and fit.n_states < _MOST_STATES:
        size = min(ceil(P["big"] * fit.n_states), _MOST_STATES)
        while size > fit.n_states and climber.spent + cost(size) > budget:
            size -= 1
        if size < 1.15 * fit.n_states:
            break
        larger = train(split(fit.counts, size - fit.n_states, rng.random() < P["stick"], rng))
        if P.get("v"):
            print(size, larger.score / climber.forest.n_events, climber.spent)
        if larger.score < fit.score:
            break
        yield (fit := larger)
    n_iter = int(min((budget - climber.spent) / climber.cost(fit.n_states), P["it"]))
    if n_iter > 1:
        yield climber.climb(climber.model(fit.counts), n_iter)
