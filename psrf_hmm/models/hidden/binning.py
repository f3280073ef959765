"""The probability of each cell under the channels of a ``VectorHMM``, whose hidden chain stays as it is."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.special import chdtri, gammaln, ndtr, ndtri, xlogy

from psrf_hmm.arrays import Floats, normalised_rows
from psrf_hmm.errors import InputError, TooLargeError
from psrf_hmm.models.emissions import Bernoulli, Categorical, Channel, Gaussian, GaussianMixture, Multinomial
from psrf_hmm.models.hidden.binned import BinnedHMM
from psrf_hmm.models.hidden.chain import long_run_shares
from psrf_hmm.sequences.bins import Bins, check_cells, distinct_edges, n_cells, read_bins

_NEGLIGIBLE = 1e-6  # EM shrinks unused transitions to tiny numbers, and never quite to zero.
_REACH = 1e4  # spreads. Edges are sought so far out, for the sake of heavy tails.
_MOST_NODES = 2**20


def binned_hmm(
    start: Floats, moves: Floats, channels: Sequence[Channel], bins: Bins, alphabet: Any, **rest: Any
) -> BinnedHMM:
    """Return the model of the binned rows. The ``rest`` are arguments of ``BinnedHMM``, or ``shares``.

    With those, of shape (n_states, n_components), the channels have a row for each component of a mixture.
    """
    owners = dict(sorted((column, channel) for channel in channels for column in channel.columns))
    labelled = (column for column, channel in owners.items() if isinstance(channel, Categorical | Bernoulli))
    labels = {column: getattr(owners[column], "labels", (0, 1)) for column in labelled}
    counts = [column in labels or (own.is_discrete and own.lowest >= 0) for column, own in owners.items()]
    requests = read_bins(bins, counts, {column: range(len(names)) for column, names in labels.items()})
    shares = np.eye(len(start)) if (given := rest.pop("shares", None)) is None else given
    weights = _occupancy(start, moves, rest.get("ends")) @ shares
    edges = [_edges(channel, column, requests[column], weights) for column, channel in owners.items()]
    cells = reduce(_joint, (_cells(part, [edges[column] for column in part.columns]) for part in channels))
    # The cells are in the order of the channels, and the alphabet in that of the columns.
    cut = [column for channel in channels for column in channel.columns if len(edges[column])]
    cells = cells.reshape(-1, *(len(edges[column]) + 1 for column in cut)).transpose(0, *1 + np.argsort(cut))
    emissions = shares @ cells.reshape(len(weights), -1)
    return BinnedHMM(start, moves, emissions, edges, alphabet, counts=counts, categories=labels, **rest)


def _occupancy(start: Floats, moves: Floats, ends: Floats | None) -> Floats:
    """Return the stationary distribution or, if that would miss transient states, equal shares for all."""
    moves = moves if ends is None else moves + np.outer(ends, start)  # After an end, a sequence starts.
    links = moves > _NEGLIGIBLE
    reached = np.isfinite(dijkstra(links, indices=np.flatnonzero(start > _NEGLIGIBLE), min_only=True))
    shares, inside = reached.astype(float), np.ix_(reached, reached)
    if connected_components(links[inside], connection="strong")[0] == 1:
        shares[reached] = long_run_shares(start[reached], normalised_rows(moves[inside]))
    return normalised_rows(shares)


def _edges(channel: Channel, column: int, request: int | Floats, weights: Floats) -> Floats:
    """Return the given edges, or those that make so many bins as equally likely as whole counts allow."""
    place = channel.columns.index(column)
    if not channel.is_discrete and not getattr(channel, "_components", channel).spreads[:, place].all():
        if not isinstance(request, int) and len(request):
            raise InputError(f"Feature {column} is constant, so it cannot be cut. Give None for it in bins.")
        return np.empty(0)
    if not isinstance(request, int):
        return request
    centres, reach = channel.means[:, place], _REACH * (channel.spreads[:, place] + channel.is_discrete)
    lowest = max((centres - reach).min(), channel.lowest + channel.is_discrete)

    def excess(points: Floats) -> Floats:
        return weights @ _tails(channel, place, points)[0] - np.arange(1, request) / request

    def first_past(threshold: float) -> Floats:
        low, high = np.outer([lowest, (centres + reach).max()], np.ones(request - 1))
        for _ in range(100):
            short = excess(middle := (low + high) / 2) < threshold
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return high

    if channel.is_discrete:
        lower = np.floor(first_past(0.0))
        return distinct_edges(lower + (abs(excess(lower + 1)) < abs(excess(lower))), request, column)
    # Between distant states the distribution function is flat. The edge goes in the middle of that gap.
    cuts = (first_past(-1e-12) + first_past(1e-12)) / 2
    cuts[abs(cuts) < 1e-12 * channel.spreads[:, place].min()] = 0.0
    return distinct_edges(cuts[cuts > channel.lowest], request, column)


def _tails(channel: Channel, place: int, points: Floats) -> tuple[Floats, Floats]:
    """Return P(x < point) and P(x >= point) in one column, each of shape (n_states, n_points)."""
    below, at, above = (part[..., place].T for part in channel.tails(points[:, None, None]))
    return below, at + above


def _masses(below: Floats, above: Floats) -> Floats:
    """Return the chance of each bin from the smaller of the tails at its edges, to avoid cancellation."""
    from_below, from_above = np.diff(below, prepend=0.0, append=1.0), -np.diff(above, prepend=1.0, append=0.0)
    return np.maximum(np.where(np.pad(below > 0.5, ((0, 0), (1, 0))), from_above, from_below), 0.0)


def _joint(first: Floats, second: Floats) -> Floats:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def _cells(channel: Channel, edges: list[Floats]) -> Floats:
    """Return each state's chance of each combination of the bins of a channel's columns."""
    if isinstance(channel, GaussianMixture):
        parts = _cells(channel._components, edges).reshape(*channel.weights.shape, -1)
        return np.einsum("km,kmb->kb", channel.weights, parts)
    cut = [place for place, cuts in enumerate(edges) if len(cuts)]
    if isinstance(channel, Multinomial) and len(cut) > 1:
        return np.array([_multinomial_cells(means, channel.n_trials, edges) for means in channel.means])
    blocks = channel.full_covariances[:, cut][..., cut]
    if isinstance(channel, Gaussian) and np.triu(blocks, 1).any():
        apart = ([edges[place] - means[place] for place in cut] for means in channel.means)
        return np.array(list(map(_normal_cells, blocks, apart)))
    masses = (_masses(*_tails(channel, place, edges[place])) for place in cut)
    return reduce(_joint, masses, np.ones((len(channel.means), 1)))


def _multinomial_cells(means: Floats, n_trials: int, edges: list[Floats]) -> Floats:
    """The counts are independent Poissons, given their total. So each cell follows its sum so far."""
    check_cells(edges)
    if n_cells(edges) * n_trials**2 > 1e11:
        raise TooLargeError(f"{n_trials:,} trials are too many to share among these cells. Use fewer bins.")
    counts, sums = np.arange(n_trials + 1), np.eye(1, n_trials + 1)
    for mean, cuts in zip(means, edges, strict=True):
        chances = np.exp(xlogy(counts, mean) - mean - gammaln(counts + 1))
        parts = chances * (cuts.searchsorted(counts, "right") == np.arange(len(cuts) + 1)[:, None])
        sums = np.array([np.convolve(row, part)[: n_trials + 1] for row in sums for part in parts])
    return normalised_rows(sums[:, -1])


def _normal_cells(covariance: Floats, edges: list[Floats]) -> Floats:
    """Return the chance of each cell under correlated normal columns with mean 0.

    Such a row is a normal centre plus independent noise, whose variance is the least eigenvalue. Given the
    centre a cell's chance is a product, so what remains is a smooth integral over the centre.
    """
    check_cells(edges)
    spreads, half = np.sqrt(covariance.diagonal()), len(edges) // 2
    variances, axes = np.linalg.eigh(covariance / np.outer(spreads, spreads))
    noise = max(variances[0], 1e-16)
    wide = np.flatnonzero(variances >= min(noise + 1e-13, variances[-1]))[::-1]
    nodes, weights = _normal_rule(variances[wide] / noise)
    centres = (axes[:, wide] * np.sqrt(variances[wide] - noise)) @ nodes.T
    cells, size = np.zeros(()), 256 + 2**18 // n_cells(edges)
    for block in (slice(first, first + size) for first in range(0, len(weights), size)):
        columns = zip(edges, spreads, centres[:, block, None], strict=True)
        scores = ((cuts / spread - centre) / np.sqrt(noise) for cuts, spread, centre in columns)
        masses = [_masses(ndtr(each), ndtr(-each)) for each in scores]
        cells = cells + reduce(_joint, masses[:half], weights[block, None]).T @ reduce(_joint, masses[half:])
    return np.maximum(cells.ravel(), 1e-100)  # The rule stops short of far cells, but none is impossible.


def _normal_rule(sharpness: Floats) -> tuple[Floats, Floats]:
    """Return nodes (n, d) and weights (n,) for the mean of a function of d standard normals.

    Times their density, it must be a mixture of normals with these precisions. On such a curve, a grid of
    step h is off by a share of 2 exp(-2π² / (h² precision)). Sobol's points replace a grid that is too large.
    """
    d = len(sharpness)
    for error in (1e-12, 1e-9, 1e-6):
        steps, radius = np.pi * np.sqrt(2 / np.log(4 * d / error) / sharpness), chdtri(d, error / 4) ** 0.5
        if (2 * radius / steps + 1).prod() <= _MOST_NODES:
            lines = (step * np.arange(-(radius // step), radius // step + 1) for step in steps)
            nodes = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, d)
            squares = np.vecdot(nodes, nodes)
            return nodes[squares <= radius**2], normalised_rows(np.exp(-squares[squares <= radius**2] / 2))
    from scipy.stats.qmc import Sobol

    n = _MOST_NODES // 4
    return ndtri(Sobol(d, seed=0).random(n) + 2.0**-31), np.full(n, 1 / n)
