"""Looking ahead under a driven model of rows, whose next step may depend on what the last ones emitted.

The future is followed as weighted branches, each with its own latest rows. They are exact where those rows
are discrete or act linearly, and are drawn at random elsewhere.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats, Indices, normalised_rows, sum_by
from psrf_hmm.models.driven.mixtures import Mixture, drawn, log_likelihoods, moments
from psrf_hmm.models.driven.rows import Drivers, Point, reads_symbols
from psrf_hmm.models.emissions import Bernoulli, Categorical, Channel, Gaussian
from psrf_hmm.models.vectors.base import finite
from psrf_hmm.state.rows import Row

_MOST_BRANCHES = 4096
_MOST_PATHS = 256  # for one lag of one column
_NEGLIGIBLE = 1e-14

# n pasts, and the weights (n, k) of each together with the hidden state of its last row.
Branches = tuple[Sequence[Point], Floats]


def walk(
    model: Any, branches: Branches, steps: Iterable[tuple[Floats, Row]], is_shaped: bool = False
) -> Iterator[tuple[Branches, Mixture]]:
    """Yield the branches before each step and its row's distribution, given its known cells and inputs.

    With linear lags, a row is normal given its path of hidden states. For its moments, paths that end in the
    same state can be pooled. If it ``is_shaped`` right too, only those with the same latest states are.
    """
    rng, drivers, k = np.random.default_rng(0), model._drivers, model.n_states
    paths, n_paths = np.zeros(1, np.int64), k
    while is_shaped and n_paths < k * n_paths <= _MOST_PATHS / max(branches[0][0].recent.size, 1):
        n_paths *= k
    is_linear = drivers.is_linear and all(channel.kind == "linear_regression" for channel in model.channels)
    for seen, inputs in steps:
        points, weights = branches
        points, terms = zip(*(drivers.shown(point, inputs) for point in points), strict=True)
        weights = np.einsum("ni,nij->nj", weights / weights.sum(), model._moves(points[0].n, terms))
        (owners, states), belief = np.nonzero(weights), weights.sum(axis=0)
        shares, given = weights[owners, states], model._given([terms[owner] for owner in owners], states)
        row = Mixture(belief, shares, given) if given else Mixture(belief, belief, model._bases)
        if is_linear and given:
            paths, groups = np.unique((paths[owners] * k + states) % n_paths, return_inverse=True)
            means, covariances = moments(given)
            if is_shaped:
                centres, spreads = _pooled(groups, shares, means, covariances)
                normals = Gaussian(None, centres, spreads.diagonal(0, 1, 2))
                row = Mixture(belief, sum_by(groups, shares, len(paths)), [normals])
        yield branches, row
        if not any(map(drivers.reads_rows, terms[0])):
            branches = [drivers.after(points[0], np.zeros(len(seen)))], weights
            continue
        channels, kinds = (given, np.arange(len(states))) if given else (model._bases, states)
        if points[0].n >= drivers.n_lags and not np.isnan(seen).all():
            logs = np.clip(log_likelihoods(channels, seen[None])[kinds, 0], -1e300, None)
            shares = normalised_rows(shares * np.exp(logs - logs.max()))
        if is_linear:
            recent, is_open = np.array([point.recent for point in points])[owners], np.isnan(seen)
            lags = np.hstack([np.where(is_open, means, seen), recent[:, :-1].reshape(len(means), -1)])
            pasts = _sigma_points(*_pooled(groups, shares, lags, covariances * np.outer(is_open, is_open)))
            paths, totals = paths.repeat(pasts.shape[1]), np.bincount(groups, shares).repeat(pasts.shape[1])
            weights, pasts = np.eye(k)[paths % k] * totals[:, None], pasts.reshape(-1, *recent.shape[1:])
            after = [drivers.after(points[0]._replace(recent=past[1:]), past[0]) for past in pasts]
        else:
            if not (outcomes := _outcomes(channels, kinds, shares, seen)):
                levels = (np.arange(_MOST_BRANCHES) + rng.random()) / _MOST_BRANCHES
                some = shares.cumsum()[:-1].searchsorted(levels)
                outcomes = some, drawn(channels, kinds[some], rng), np.ones(_MOST_BRANCHES)
            parents, rows, shares = outcomes
            rows, owners = np.where(np.isnan(seen), rows, seen), owners[parents]
            firsts, groups = _alike(drivers, points, owners, rows)
            after = [drivers.after(points[owners[at]], rows[at]) for at in firsts]
            weights = np.zeros((len(firsts), k))
            np.add.at(weights, (groups.ravel(), states[parents]), shares)
        branches = after, weights


def _pooled(groups: Indices, shares: Floats, points: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    """Return each group's mean and covariance. ``covariances`` are those of the points' first entries."""
    members = normalised_rows((groups == np.unique(groups)[:, None]) * (shares + 1e-300))
    centres, d = members @ points, len(covariances.T)
    apart = np.nan_to_num(points - centres[groups])  # A lag from before the first row is NaN, and stays so.
    spreads = apart.T * members[:, None] @ apart
    spreads[:, :d, :d] += np.tensordot(members, covariances, 1)
    return centres, finite(spreads, "forecast")


def _sigma_points(centres: Floats, spreads: Floats) -> Floats:
    """Return 2m points for each of g groups, shape (g, 2m, m). They have its mean and covariance."""
    units = np.sqrt(spreads.diagonal(0, 1, 2))[:, None] + 1e-150
    variances, axes = np.linalg.eigh(spreads / (units * units.mT))
    reaches = (axes * np.sqrt(variances.clip(0) * centres.shape[1])[:, None]).mT * units
    return centres[:, None] + np.hstack([reaches, -reaches])


def _outcomes(channels: Sequence[Channel], kinds: Indices, weights: Floats, seen: Floats) -> Any:
    """Pair each component with every row that it may emit, and weigh the pairs, unless they are too many."""
    sizes = np.ones(len(seen))
    for channel in channels:
        most = (channel.means + 8 * channel.spreads).max(axis=0) + 12 if channel.is_discrete else np.inf
        is_finite = isinstance(channel, Bernoulli | Categorical)
        sizes[list(channel.columns)] = len(getattr(channel, "labels", "01")) if is_finite else most
    sizes[~np.isnan(seen)] = 1
    if not sizes.prod() * len(weights) <= 16 * _MOST_BRANCHES:
        return None
    rows = np.where(np.isnan(seen), list(product(*map(range, sizes.astype(int)))), np.nan)
    chances = normalised_rows(np.exp(log_likelihoods(channels, rows)))[kinds] * weights[:, None]
    components, outcomes = np.nonzero(chances > _NEGLIGIBLE)
    return components, rows[outcomes], chances[components, outcomes]


def _alike(drivers: Drivers, points: Sequence[Point], owners: Indices, rows: Floats) -> Any:
    """Group the rows whose pasts no f can tell apart. Return each group's first, and each row's group."""
    pasts = np.array([point.recent[:-1].ravel() for point in points])
    if any(reads_symbols(terms.f) for terms in drivers.terms.values()):
        pasts = np.arange(len(points))[:, None]
    keys = np.nan_to_num(np.hstack([rows, pasts[owners]]), nan=np.inf)
    return np.unique(keys, axis=0, return_index=True, return_inverse=True)[1:]
