"""Changing the number of states in expected counts: splitting some, copying all, or merging pairs."""

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.learning.em.family import Counts, Family
from psrf_hmm.learning.em.multinomial import blurred, perturbed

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
    return Counts(
        family.transitions.join(counts.transitions, np.array(chains), switches), np.vstack(emissions)
    )


def merge(family: Family, counts: Counts, pairs: Indices) -> Counts:
    """Return the counts with the second state of each pair added to the first. Pairs must not overlap."""
    kept, gone = pairs.T
    emissions = counts.emissions.copy()
    emissions[kept] += emissions[gone]
    return Counts(
        family.transitions.merge(counts.transitions, kept, gone), np.delete(emissions, gone, axis=0)
    )


def cheapest_merges(family: Family, counts: Counts) -> Indices:
    """Return pairs of states that do not overlap, shape (k // 2, 2), the cheapest to merge first."""
    pairs, costs, _ = _merge_costs(family, counts)
    return disjoint(pairs[np.argsort(costs, kind="stable")])


def promising_merges(family: Family, counts: Counts, n: int) -> Indices:
    """Return the ``n`` pairs that are cheapest to merge, and the ``n`` whose emissions are most alike."""
    pairs, *costs = _merge_costs(family, counts)
    return pairs[np.unique(np.argsort(costs, kind="stable")[:, :n])]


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
    pairs = np.column_stack(np.triu_indices(counts.n_states, 1))
    return pairs, differences.sum(axis=0) - differences.max(axis=0), emitting
