"""Searching for the best HMM of a family, past EM's local optima.

``search`` lists the stages. Budgets are in the nominal seconds of ``AcceleratedEM``.
"""

from collections.abc import Callable
from copy import copy
from itertools import islice
from math import ceil, inf

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Family, Parameters
from psrf_hmm.learning.em.iterate import AcceleratedEM, Fit, by_score
from psrf_hmm.learning.em.regimes import MOST_REGIMES, find_drift, find_period
from psrf_hmm.learning.em.split_merge import (
    MOST_TRIED,
    are_distinct,
    halved,
    in_cycle,
    in_regimes,
    merge_down,
    prune,
    split,
    unless_chance,
)
from psrf_hmm.learning.em.starts import SpectralView, Starts
from psrf_hmm.sequences.ragged import Ragged, Sequences, offsets_of
from psrf_hmm.sequences.splitting import Weighted, subsample

N_STARTS = 4
SAMPLE_POSITIONS, _MOST_POSITIONS = 60_000, 1_000_000
PIECE, _START_PIECE = 1000, 250
MOST_STATES, _MOST_COPIED_STATES = 256, 48
_QUICK_ITERATIONS, _RACE_ITERATIONS, _SPLIT_ITERATIONS, _MOST_ITERATIONS = 20, 10, 25, 150
_SIZED_ITERATIONS = 2000  # A search for a given size may take as long as so many iterations at that size.
_SETTLED, _SAME_OPTIMUM, _REAL_GAIN = 0.02, 0.3, 2.0  # nats
_SHARE_SPLIT, _FEWEST_SPLIT = 0.35, 4
_PATIENCE, _SIZED_PATIENCE = 6, 12  # Splitting stops after so many rounds without gain,
_LEAD = 2  # or once the rounds that return to the best fit outnumber the others by this many.
_SCATTERED_LEAD, _MOST_SCATTERED, _EASY_SECONDS, _SCATTERED_SECONDS = 5, 30, 0.08, 0.6
_LEAST_GROWTH = 1e-3  # nats per event
_BATCH_STEPS, _BATCH_SYMBOLS = 60, 10_000
_SECONDS_PER_SYMBOL, _GROWING_SECONDS_PER_SYMBOL = 3e-5, 8e-5
_LEAST_SECONDS, _SIZED_SECONDS, _MOST_GROWING_SECONDS, _POLISH_SECONDS = 0.1, 1.8, 20.0, 4.0


def search(
    family: Family,
    sequences: Ragged,
    weights: Floats,
    rng: np.random.Generator,
    n_states: int | None = None,
    spectral: Callable[[], SpectralView | None] | None = None,
    n_threads: int = 1,
    n_starts: int = N_STARTS,
    pseudocount: float | None = None,
    grows: bool = True,
) -> Parameters:
    """Return the best HMM that a bounded search finds. It gives nothing probability 0.

    Without ``n_states`` the search chooses the size too. With it, the fits use any ``pseudocount``, which can
    decide where the best optimum lies. ``spectral`` is called only if spectral starts are needed. The effort
    spent on the sample is proportional to ``n_starts``. Only a search that ``grows`` goes on to more data.
    """
    # Heavy weights count for as much as the largest sample of as many rows would.
    total = float(weights @ (sequences.lengths + 1))
    weights = weights / max(total / max(sequences.n_positions, _MOST_POSITIONS), 1)
    if n_states and pseudocount is not None and (mean := float(weights.mean())) < 1:
        # Only the ratio of the two matters to such a fit, but the search judges gains in nats.
        weights, pseudocount = weights / mean, min(pseudocount / mean, _MOST_POSITIONS)
    is_sampled = sequences.n_positions > SAMPLE_POSITIONS
    data = in_pieces(sequences, weights, PIECE) if is_sampled else Weighted(sequences, weights)
    sample = subsample(*data, SAMPLE_POSITIONS, rng)
    em = AcceleratedEM(EStep(family, *sample, n_threads), pseudocount if n_states else None)
    stages = _Stages(em, sample, n_states, n_starts, rng)

    fits, is_easy = stages.quick(n_states) if n_states else ([], False)
    if n_states and n_states > 1 and getattr(sequences, "n_terms", 0):
        fits, is_easy = stages.scattered(fits[0], is_easy)
    if is_easy:
        return em.model_of(fits[0].counts)
    best = max([*fits, stages.race(spectral() if spectral else None)], key=by_score)
    best = stages.split_and_merge(best)
    best = stages.settled(best, stages.tol / 10) if n_states else halved(em, best)
    # This comes later because copies of an unfinished fit would gain anyway, and hide what it lacks.
    has_slopes = any(getattr(part, "has_slopes", False) for part in family)
    if isinstance(sequences, Sequences) and family.transitions.n_starts == 1 and not has_slopes:
        best = stages.with_slow_chain(best)
    if is_sampled and grows and n_states is None:
        more = subsample(*data, _MOST_POSITIONS, rng)
        em = AcceleratedEM(EStep(family, *more, n_threads))
        best = _grow(em, _batches(family, more, n_threads, rng), best, rng)
    return em.model_of((best if n_states else unless_chance(em, best)).counts)


def polish(e_step: EStep, model: Parameters) -> Parameters:
    """Return ``model`` after more iterations on other data, smoothed by the prior that is learned there.

    With actions they go on for longer, through the small gains of states that show only faintly.
    """
    em, family = AcceleratedEM(e_step), e_step.family
    most = _MOST_ITERATIONS if family.transitions.n_tables > 1 else _RACE_ITERATIONS
    counts = em.run(model, int(np.clip(_POLISH_SECONDS / em.cost(model.n_states), 1, most)), _SETTLED).counts
    return family.maximise(counts, family.learned_prior(counts))


class _Stages:
    """The stages that work on a sample of the data, and what they share."""

    def __init__(
        self,
        em: AcceleratedEM,
        sample: Weighted,
        n_states: int | None,
        n_starts: int,
        rng: np.random.Generator,
    ) -> None:
        self.em, self.sample, self.n_states, self.n_starts, self.rng = em, sample, n_states, n_starts, rng
        self.starts = Starts(em.family, *in_pieces(*sample, _START_PIECE), rng)
        self.n_events, self.effort = min(em.e_step.n_events, SAMPLE_POSITIONS), n_starts / N_STARTS
        seconds = _SECONDS_PER_SYMBOL * max(self.n_events, min(em.e_step.n_steps, SAMPLE_POSITIONS))
        sized = min(_SIZED_ITERATIONS * em.cost(n_states or 1), _SIZED_SECONDS)
        self.budget = self.effort * (sized if n_states else _LEAST_SECONDS + seconds)
        self.tol = _SETTLED * max(em.e_step.n_events / SAMPLE_POSITIONS, 1)

    def quick(self, k: int) -> tuple[list[Fit], bool]:
        """Return fits from cheap starts, the best first, and whether the data is so easy that it will do.

        It will if half of the starts reach it, EM settles there quickly, and no two of its states are alike.
        """
        self.em.e_step.check_size(k)
        fits: list[Fit] = []
        for start in islice(self.starts.quick(k), self.n_starts):
            fits = sorted([*fits, self.em.run(start, _QUICK_ITERATIONS, self.tol)], key=by_score)[::-1]
            same = [fit for fit in fits if fit.score > fits[0].score - _REAL_GAIN / 2]
            if 2 * len(same) >= self.n_starts and any(fit.is_settled for fit in same):
                return fits, are_distinct(self.em.family, fits[0].counts)
            if len(fits) > 1 and not any(fit.is_settled for fit in fits):
                break
        return fits, False

    def scattered(self, best: Fit, is_easy: bool) -> tuple[list[Fit], bool]:
        """Go on from ``quick`` with many starts, since regressions on little data have many optima.

        It stops once the starts that reach the best fit clearly outnumber the others, or the time is up.
        """
        em, lead, n_starts = self.em, self.n_starts // 2 * is_easy, 0
        for start in self.starts.scattered(best.n_states):
            is_late = em.spent > self.effort * (_EASY_SECONDS if is_easy else _SCATTERED_SECONDS)
            if is_late or lead >= self.effort * _SCATTERED_LEAD or n_starts >= self.effort * _MOST_SCATTERED:
                break
            # No rival is given, since a start near the mean of all the states begins on a plateau.
            fit, n_starts = em.run(start, _MOST_ITERATIONS // 2, self.tol / 4), n_starts + 1
            is_same = abs(fit.score - best.score) < _SAME_OPTIMUM
            if fit.score > best.score and not is_same:
                lead, is_easy = -n_starts, False
            best, lead = max(best, fit, key=by_score), lead + (1 if is_same else -1)
        return [best], is_easy

    def race(self, spectral: SpectralView | None) -> Fit:
        """Iterate a little from each start, go on from the best, and merge its spare states.

        EM has fewer poor optima with states to spare, so the starts are larger than a given size.
        """
        em, k = self.em, self.n_states
        size = k or int(np.clip(np.sqrt(self.n_events) / 10, 12, 24))
        if k and 1 < k <= 2 * MOST_TRIED:
            size = k + ceil(k / 2)
        em.e_step.check_size(size)
        starts = islice(self.starts.thorough(size, spectral), self.n_starts)
        best = max((em.run(start, _RACE_ITERATIONS) for start in starts), key=by_score)
        return self._reduced(em.resume(best.counts, _SPLIT_ITERATIONS), 1)

    def split_and_merge(self, best: Fit) -> Fit:
        """Return the best fit of rounds that each split states of the best so far, and merge again."""
        em, n_failures, lead = self.em, 0, 0
        patience = self.effort * (_SIZED_PATIENCE if self.n_states else _PATIENCE)
        while n_failures < patience and lead < self.effort * _LEAD and self.n_states != 1:
            k, n_new = best.n_states, ceil(_SHARE_SPLIT * best.n_states)
            # Some twins gain only together, as along a chain that counts steps, so some rounds split more.
            if self.n_states:
                n_new = max(n_new, min(k, _FEWEST_SPLIT if n_failures % 2 else MOST_TRIED))
            elif n_failures % 2 and (k <= 2 * MOST_TRIED or n_failures + 1 >= patience):
                n_new = k
            is_too_large = self.n_states is None and k + n_new > MOST_STATES
            if is_too_large or em.spent + _SPLIT_ITERATIONS * em.cost(k + n_new) > self.budget:
                break
            grown = em.resume(split(em.family, best.counts, n_new, self.rng), _SPLIT_ITERATIONS)
            fit = self._reduced(grown, ceil(n_new / 2), best.score)
            n_failures = 0 if fit.score > best.score + _REAL_GAIN else n_failures + 1
            if self.n_states:  # Rounds that end elsewhere show that there are many optima.
                lead += 1 if abs(fit.score - best.score) < _SAME_OPTIMUM else -1
            best = max(best, fit, key=by_score)
        return best

    def _reduced(self, fit: Fit, step: int, rival: float = -inf) -> Fit:
        """Merge to the given size and let EM settle, or else prune by up to ``step`` pairs at once."""
        if self.n_states is None:
            return prune(self.em, fit, step)
        return self.settled(merge_down(self.em, fit, self.n_states), self.tol, rival)

    def settled(self, fit: Fit, tol: float, rival: float = -inf) -> Fit:
        """Go on until EM converges, within a quarter of the budget."""
        n_iter = int(np.clip(self.budget / 4 / self.em.cost(fit.n_states), 2, _MOST_ITERATIONS))
        return self.em.resume(fit.counts, n_iter, tol, rival)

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
            best = better(em.resume(in_cycle(em.family, fast.counts, period, self.rng), _SPLIT_ITERATIONS))
        drift = find_drift(sample.sequences)
        if drift is None or most == 1:
            return best
        fast, fits, endless = best, list[Fit](), em.family._replace(transitions=copy(em.family.transitions))
        endless.transitions.terminates = False
        for n_regimes in range(2, min(most, MOST_REGIMES) + 1):
            fast = merge_down(em, fast, ceil(most / n_regimes))
            e_steps = (EStep(endless, *part) for part in drift.regimes(*sample, n_regimes, self.rng))
            regimes = [e_step.expect(em.model_of(fast.counts))[1] for e_step in e_steps]
            fits.append(em.resume(in_regimes(em.family, fast.counts, regimes), _SPLIT_ITERATIONS))
            if fits[-1] is not max(fits, key=by_score) or em.spent > 2 * self.budget:
                break
        return better(max(fits, key=by_score))


def in_pieces(sequences: Ragged, weights: Floats, piece: int) -> Weighted:
    """Cut long endless sequences to about this length, so that a sample draws on all of each."""
    counts = np.maximum(sequences.lengths // piece, 1)
    if sequences.terminates or counts.max() == 1:
        return Weighted(sequences, weights)
    owners = np.repeat(np.arange(len(sequences)), counts)
    starts = sequences.offsets[owners] + (np.arange(len(owners)) - offsets_of(counts)[owners]) * piece
    lengths = np.diff(starts, append=sequences.offsets[-1])
    return Weighted(sequences._pieces(starts, lengths, owners), weights[owners])


def _batches(family: Family, data: Weighted, n_threads: int, rng: np.random.Generator) -> list[EStep]:
    """Divide the sequences at random into batches that are each large enough for an update."""
    (sequences, weights), size = data, max(_BATCH_SYMBOLS, 4 * family.emissions.width)
    n_batches = max(min(int(sequences.offsets[-1]) // size, int(np.count_nonzero(sequences.lengths)) // 8), 1)
    parts = np.array_split(rng.permutation(len(sequences)), n_batches)
    return [EStep(family, sequences[part], weights[part], n_threads) for part in parts]


def _grow(em: AcceleratedEM, batches: list[EStep], fit: Fit, rng: np.random.Generator) -> Fit:
    """Return a fit to the larger data, doubling the states while that gains enough and the budget lasts."""
    n_events = em.e_step.n_events
    budget = min(_GROWING_SECONDS_PER_SYMBOL * max(n_events, em.e_step.n_steps), _MOST_GROWING_SECONDS)
    fit = em.resume(fit.counts, 3)
    while sizes := [
        size
        for size in range(ceil(1.2 * fit.n_states), min(2 * fit.n_states, MOST_STATES) + 1)
        if em.spent + _BATCH_STEPS * batches[0].seconds(size) + 3 * em.cost(size) < budget
    ]:
        twins = split(em.family, fit.counts, sizes[-1] - fit.n_states, rng)
        larger = em.resume(em.run_on_batches(twins, batches, _BATCH_STEPS, em.family.learned_prior(twins)), 3)
        if larger.score < fit.score + _LEAST_GROWTH * n_events:
            break
        fit = larger
    n_iter = int(min((budget - em.spent) / em.cost(fit.n_states), _SPLIT_ITERATIONS))
    return em.resume(fit.counts, n_iter) if n_iter > 1 else fit
