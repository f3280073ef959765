"""Changing the number of states: splitting some in two, and merging those that are not worth having."""

import numpy as np
from scipy.special import xlogy

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.learning.em.expectation import Tables

_BLUR = 0.03
_NOISE = 0.7
_STICKINESS = 0.98


def split(counts: Tables, n_new: int, rng: np.random.Generator) -> Tables:
    """Return counts in which ``n_new`` states, the busier the likelier, are each shared with a new twin.

    At first the process seldom crosses between old and new twins. That invites slow regimes, which EM
    is far slower to find than to give up.
    """
    k = counts.n_states
    visits = counts.moves[:, :k].sum(axis=0) + 1e-9
    chosen = rng.choice(k, n_new, replace=False, p=visits / visits.sum())
    origins = np.concatenate([np.arange(k), chosen, [k]])
    is_twin = np.isin(origins, chosen)
    shares = np.where(is_twin, 0.5, 1.0)
    moves = _blurred(counts.moves)[np.ix_(origins, origins)] * np.outer(shares, shares)
    sides = is_twin * np.where(np.arange(len(origins)) < k, 1.0, -1.0)
    moves *= 1 + _STICKINESS * np.outer(sides, sides)
    emissions = _blurred(counts.emissions)[origins[:-1]] * shares[:-1, None]
    moves *= np.exp(_NOISE * rng.standard_normal(moves.shape) * (is_twin | is_twin[:, None]))
    emissions *= np.exp(_NOISE * rng.standard_normal(emissions.shape) * is_twin[:-1, None])
    return Tables(moves, emissions)


def _blurred(counts: Floats) -> Floats:
    """EM takes long to revive what is nearly 0, so each row gets a little of the average."""
    return counts + np.outer(counts.sum(axis=1), counts.sum(axis=0)) * (_BLUR / max(counts.sum(), 1e-300))


def merge(counts: Tables, pairs: Indices) -> Tables:
    """Return the counts with the second state of each pair, of which no two overlap, added to the first."""
    kept, gone = pairs.T
    moves, emissions = counts.moves.copy(), counts.emissions.copy()
    moves[kept] += moves[gone]
    moves[:, kept] += moves[:, gone]
    emissions[kept] += emissions[gone]
    stays = np.ones(len(moves), bool)
    stays[gone] = False
    return Tables(moves[stays][:, stays], emissions[stays[:-1]])


def cheapest_merges(counts: Tables) -> Indices:
    """Return pairs of states that do not overlap, shape (k // 2, 2), in order of what merging them may lose.

    Two states may differ in where they come from, what they emit and where they go. One difference
    alone is free, since a single state can mix it. So the loss is the information in the lesser two.
    """
    k = counts.n_states
    first, second = np.triu_indices(k, 1)
    views = counts.moves.T[:k], _frequent_columns(counts.emissions), counts.moves[:k]
    informations = np.array([_information(view, first, second) for view in views])
    losses = informations.sum(axis=0) - informations.max(axis=0)
    pairs, free = [], set(range(k))
    for pair in np.column_stack([first, second])[np.argsort(losses, kind="stable")].tolist():
        if free.issuperset(pair):
            pairs.append(pair)
            free.difference_update(pair)
    return np.array(pairs)


def _frequent_columns(counts: Floats, most: int = 200) -> Floats:
    if counts.shape[1] <= most:
        return counts
    order = np.argsort(-counts.sum(axis=0), kind="stable")
    return np.column_stack([counts[:, order[:most]], counts[:, order[most:]].sum(axis=1)])


def _information(rows: Floats, first: Indices, second: Indices) -> Floats:
    def fit(counts: Floats) -> Floats:
        totals = counts.sum(axis=1)
        return np.einsum("ij,ij->i", counts, np.log(counts + 1e-300)) - xlogy(totals, totals)

    apart = fit(rows)
    together = np.concatenate([fit(row + rows[state + 1 :]) for state, row in enumerate(rows)])
    return apart[first] + apart[second] - together
