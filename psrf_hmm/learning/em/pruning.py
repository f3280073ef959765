"""Making a fit smaller: to a given size, for as long as that helps, or until it beats chance."""

from collections.abc import Iterator
from math import ceil

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.learning.em.family import Counts
from psrf_hmm.learning.em.iterate import AcceleratedEM, Fit, by_score
from psrf_hmm.learning.em.split_merge import cheapest_merges, disjoint, merge, promising_merges

MOST_TRIED = 12  # With more spare states than this, merges are chosen from the counts alone.
_MENDING_ITERATIONS = 6


def merge_down(em: AcceleratedEM, fit: Fit, n_states: int) -> Fit:
    """Merge half of the spare states at a time, until ``n_states`` are left."""
    while (n_spare := fit.n_states - n_states) > 0:
        pairs = _cheapest(em, fit) if n_spare > MOST_TRIED else _tried(em, fit.counts, n_spare + 2)
        fit = em.resume(merge(em.family, fit.counts, pairs[: ceil(n_spare / 2)]), _MENDING_ITERATIONS)
    return fit


def _cheapest(em: AcceleratedEM, fit: Fit) -> Indices:
    em.spent += 3e-4 + 2e-8 * fit.n_states**3
    return cheapest_merges(em.family, fit.counts)


def _tried(em: AcceleratedEM, counts: Counts, n_tried: int) -> Indices:
    """Return pairs that do not overlap, in order of the likelihood that is left when each alone is merged.

    Counts overstate the loss from merging busy twins, and so would sacrifice a rare but real state instead.
    """
    pairs = promising_merges(em.family, counts, n_tried)
    values = np.array([em.log_likelihood(merge(em.family, counts, pair)) for pair in pairs[:, None]])
    return disjoint(pairs[np.argsort(-values, kind="stable")])


def prune(em: AcceleratedEM, fit: Fit, step: int) -> Fit:
    """Merge states, up to ``step`` pairs at once, for as long as the score does not fall."""
    while step := min(step, fit.n_states // 2):
        pairs = _cheapest(em, fit)
        options = [pairs[:step]] if step > 1 else list(pairs[:2, None])
        smaller = max((em.resume(merge(em.family, fit.counts, some), 2) for some in options), key=by_score)
        if smaller.score < fit.score:
            smaller = em.resume(smaller.counts, 5)
        if smaller.score >= fit.score:
            fit = smaller
        else:
            step //= 2
    return fit


def halvings(em: AcceleratedEM, fit: Fit) -> Iterator[Fit]:
    """Yield fits of half as many states, while each is better than the last.

    Where many states share the work of one, no single merge need gain, and so ``prune`` stops early.
    """
    while 1 < fit.n_states <= 2 * MOST_TRIED:
        half = merge_down(em, fit, ceil(fit.n_states / 2))
        if half.score < fit.score:
            return
        yield (fit := prune(em, half, 1))


def unless_chance(em: AcceleratedEM, fits: list[Fit]) -> list[Fit]:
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
        smaller.append(merge_down(em, smaller[-1], 3 * k // 4))
    best = max(smaller, key=sure_gain)
    return [best if sure_gain(best) > 0 else single]
