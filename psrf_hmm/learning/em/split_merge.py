"""Changing the number of states: splitting some, copying all, or merging pairs while that helps."""

from math import ceil

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.learning.em.family import Counts, Family
from psrf_hmm.learning.em.iterate import AcceleratedEM, Fit
from psrf_hmm.models.emissions.base import pairs_of
from psrf_hmm.models.emissions.dirichlet import blurred, perturbed

MOST_TRIED = 12  # With more spare states than this, merges are chosen from the counts alone.
_MENDING_ITERATIONS = 6
_CLEAR_LOSS, _CLEAR_LOSS_PER_STEP = 20, 0.01  # nats
_SWITCH = 0.003  # At first, the chance that a slow chain takes a random step.


def split(family: Family, counts: Counts, n_new: int, rng: np.random.Generator) -> Counts:
    """Return counts in which ``n_new`` states each have a new twin. Busy states are likelier to be split."""
    visits = family.transitions.visits(counts.transitions) + 1e-9
    chosen = rng.choice(counts.n_states, n_new, replace=False, p=visits / visits.sum())
    origins = np.append(np.arange(counts.n_states), chosen)
    is_twin = np.isin(origins, chosen)
    return Counts(
        family.transitions.split(counts.transitions, origins, is_twin, rng),
        family.emissions.split(counts.emissions, origins, is_twin, rng),
    )


def in_cycle(family: Family, counts: Counts, period: int, rng: np.random.Generator) -> Counts:
    """Return the counts of noisy copies of all the states, which nearly always take turns."""
    everywhere = np.array(True)
    copies = [Counts(*(perturbed(part / period, everywhere, rng) for part in counts)) for _ in range(period)]
    return _joined(family, counts, copies, np.roll(np.eye(period), 1, axis=1))


def in_regimes(family: Family, counts: Counts, regimes: list[Counts]) -> Counts:
    """Return the counts of a copy of all the states for each regime, which the chain seldom leaves."""
    return _joined(family, counts, regimes, np.eye(len(regimes)))


def _joined(family: Family, counts: Counts, copies: list[Counts], usual: Floats) -> Counts:
    chains, emissions = (list(map(blurred, parts)) for parts in zip(*copies, strict=True))
    switches = (1 - _SWITCH) * usual + _SWITCH / len(copies)
    chain = family.transitions.join(counts.transitions, np.array(chains), switches)
    return Counts(chain, np.vstack(emissions))


def merge(family: Family, counts: Counts, pairs: Indices) -> Counts:
    """Return the counts with the second state of each pair added to the first. Pairs must not overlap."""
    kept, gone = pairs.T
    emissions = counts.emissions.copy()
    emissions[kept] = family.emissions.merge(emissions[kept], emissions[gone])
    return Counts(family.transitions.merge(counts.transitions, kept, gone), np.delete(emissions, gone, 0))


def cheapest_merges(em: AcceleratedEM, counts: Counts) -> Indices:
    """Return pairs of states that do not overlap, shape (k // 2, 2), the cheapest to merge first."""
    em.spent += 3e-4 + 2e-8 * counts.n_states**3
    pairs, costs, _ = _merge_costs(em.family, counts)
    return disjoint(pairs[np.argsort(costs, kind="stable")])


def are_distinct(family: Family, counts: Counts) -> bool:
    """Return whether every merge would lose much. In a poor optimum, two states usually share one's work."""
    costs = _merge_costs(family, counts)[1] if counts.n_states > 1 else np.inf
    n_events = family.transitions.pooled(counts.transitions).sum()
    return bool(np.min(costs) > max(_CLEAR_LOSS, _CLEAR_LOSS_PER_STEP * n_events))


def disjoint(pairs: Indices) -> Indices:
    """Return the pairs that share no state with one that was kept before them."""
    kept, used = [], set[int]()
    for pair in pairs.tolist():
        if used.isdisjoint(pair):
            kept.append(pair)
            used.update(pair)
    return np.array(kept)


def _merge_costs(family: Family, counts: Counts) -> tuple[Indices, Floats, Floats]:
    """Return all pairs of states, the cost of merging each, and that of pooling its emissions alone.

    Two states may differ in where they come from, what they emit and where they go. If they differ in only
    one of these, a single state with the mixed distribution loses nothing. So the cost of a merge is the sum
    of the two smaller differences.
    """
    arriving, leaving = family.transitions.merge_losses(counts.transitions)
    emitting = family.emissions.merge_losses(counts.emissions)
    differences = np.array([arriving, emitting, leaving])
    return pairs_of(counts.n_states).T, differences.sum(axis=0) - differences.max(axis=0), emitting


def merge_down(em: AcceleratedEM, fit: Fit, n_states: int) -> Fit:
    """Merge half of the spare states at a time, until ``n_states`` are left."""
    while (n_spare := fit.n_states - n_states) > 0:
        counts = fit.counts
        pairs = cheapest_merges(em, counts) if n_spare > MOST_TRIED else _tried(em, counts, n_spare + 2)
        fit = em.resume(merge(em.family, counts, pairs[: ceil(n_spare / 2)]), _MENDING_ITERATIONS)
    return fit


def _tried(em: AcceleratedEM, counts: Counts, n_tried: int) -> Indices:
    """Return pairs that do not overlap, in order of the likelihood that is left when each alone is merged.

    Those tried are the ``n_tried`` cheapest to merge, and as many whose emissions are most alike.
    Counts overstate the loss from merging busy twins, and so would sacrifice a rare but real state instead.
    """
    pairs, *costs = _merge_costs(em.family, counts)
    pairs = pairs[np.unique(np.argsort(costs, kind="stable")[:, :n_tried])]
    values = np.array([em.log_likelihood(merge(em.family, counts, pair)) for pair in pairs[:, None]])
    return disjoint(pairs[np.argsort(-values, kind="stable")])


def prune(em: AcceleratedEM, fit: Fit, step: int, budget: float = np.inf) -> Fit:
    """Merge states, up to ``step`` pairs at once, for as long as the score does not fall and time lasts."""
    while (step := min(step, fit.n_states // 2)) and em.spent < budget:
        smaller = em.resume(merge(em.family, fit.counts, cheapest_merges(em, fit.counts)[:step]), 2)
        if smaller.score < fit.score:
            smaller = em.resume(smaller.counts, _MENDING_ITERATIONS)
        if smaller.score >= fit.score:
            fit = smaller
        else:
            step //= 2
    return fit


def halved(em: AcceleratedEM, fit: Fit) -> Fit:
    """Halve the number of states for as long as the score does not fall.

    Where many states share the work of one, no single merge need gain, and so ``prune`` stops early.
    """
    while 1 < fit.n_states <= 2 * MOST_TRIED:
        half = merge_down(em, fit, ceil(fit.n_states / 2))
        if half.score < fit.score:
            break
        fit = prune(em, half, 1)
    return fit


def unless_chance(em: AcceleratedEM, fit: Fit) -> Fit:
    """Return the fit, or a smaller one if it gains no more over one state than it could from noise.

    A search finds patterns in noise too, and the score does not charge for the search. What it finds grows
    with the number of parameters, which the optimism measures. The bound is above what noise gave in trials.
    """
    counts = fit.counts
    while counts.n_states > 1:
        counts = merge(em.family, counts, np.arange(counts.n_states // 2 * 2).reshape(-1, 2))
    single = em.resume(counts, 2)

    def sure_gain(fit: Fit) -> float:
        n_parameters = max(em.family.optimism(fit.counts) - em.family.optimism(single.counts), 1.0)
        return fit.score - single.score - 5 - min(0.6 * n_parameters, 10 * n_parameters**0.5)

    if sure_gain(fit) > 0:
        return fit
    smaller = [fit]
    while (k := smaller[-1].n_states) > 2:
        smaller.append(merge_down(em, smaller[-1], 3 * k // 4))
    best = max(smaller, key=sure_gain)
    return best if sure_gain(best) > 0 else single
