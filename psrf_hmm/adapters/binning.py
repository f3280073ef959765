"""The exact probability of each bin under Gaussian, Poisson and mixed emissions.

Binning each emission leaves the hidden chain as it is, so the result is exactly the binned process.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.sparse.csgraph import connected_components, dijkstra

from psrf_hmm.adapters.parameters import Parameters
from psrf_hmm.arrays import Floats, normalised_rows
from psrf_hmm.errors import Advice, Argument, InputError, Part, warn
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.linear.binned import BinnedHMM, as_edges
from psrf_hmm.models.parameters import as_numbers

Bins = int | ArrayLike | Sequence[int | ArrayLike | None]

_NEGLIGIBLE = 1e-6  # EM shrinks unused transitions to tiny numbers, and never quite to zero.
_BYTES_PER_LABEL = 300


class Components(NamedTuple):
    """The distributions that the states emit from: Gaussians or, without covariances, Poissons."""

    means: Floats  # (n_components, n_features)
    covariances: Floats | None  # (n_components, n_features, n_features)


def require_bins(bins: Bins | None, kind: str, n_features: int) -> Bins:
    """Return ``bins``, or explain how to give it."""
    if bins is not None:
        return bins
    examples: tuple[Part, ...]
    if n_features == 1:
        examples = (
            Argument("bins", 8),
            " for 8 equally likely bins, or edges such as ",
            Argument("bins", [1, 2, 5]),
        )
    else:
        examples = (
            Argument("bins", 3),
            f" for 3 bins on each of its {n_features} features, or a count, a list of edges or None for "
            "each, such as ",
            _first_feature_only(n_features),
        )
    raise InputError(
        f"{kind} emits numbers, which must be put into bins to become symbols. Pass ",
        *examples,
        ". The result",
        Advice("'s discretize(X, lengths)"),
        " then bins your data the same way.",
    )


def refuse_bins(bins: Bins | None) -> None:
    """Refuse ``bins`` for a model of symbols."""
    if bins is not None:
        raise InputError(
            "This model emits symbols already, so there is nothing to bin. Leave ", Argument("bins"), " out."
        )


def binned_hmm(
    parameters: Parameters, components: Components, bins: Bins, alphabet: Sequence[Hashable] | None
) -> BinnedHMM:
    """Bin a model whose ``parameters.emissions`` give each state's chance of using each component."""
    _check(components)
    counts, shares = components.covariances is None, parameters.emissions
    requests = _for_each_feature(bins, components.means.shape[1], counts)
    sizes = [request if isinstance(request, int) else len(request) + 1 for request in requests]
    _check_independent(components, [feature for feature, size in enumerate(sizes) if size > 1])
    check_memory(
        math.prod(sizes) * (_BYTES_PER_LABEL + 64 * sum(shares.shape)),
        "A symbol for each combination of bins",
        "Use fewer bins, or give None for the features that can be ignored.",
    )
    weights = _occupancy(parameters) @ shares
    edges, cells = [], np.ones((len(weights), 1))
    for feature, request in enumerate(requests):
        cuts = _quantiles(components, feature, weights, request) if isinstance(request, int) else request
        cells = (cells[:, :, None] * _masses(components, feature, cuts)[:, None]).reshape(len(weights), -1)
        edges.append(cuts)
    arrays = parameters._replace(emissions=shares @ cells)._asdict()
    return BinnedHMM(**arrays, edges=edges, alphabet=alphabet, counts=counts)


def _first_feature_only(n_features: int) -> Argument:
    text = None if n_features == 2 else f"bins=[8] + [None] * {n_features - 1}"
    return Argument("bins", [8] + [None] * (n_features - 1), text)


def _check(components: Components) -> None:
    means, covariances = components
    as_numbers(means, "The model's means", ("n_components", "n_features"))
    if covariances is None:
        if (means < 0).any():
            raise InputError(f"A Poisson rate is {means.min()}. Rates cannot be negative: set them again.")
        return
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    if not (np.isfinite(covariances).all() and (variances > 0).all()):
        raise InputError(
            "The model has a variance that is not a positive number, as when a state collapses in fitting. "
            "Refit with fewer states or components."
        )


def _for_each_feature(bins: Any, n_features: int, counts: bool) -> list[int | Floats]:
    """Return each feature's number of bins, or its edges."""
    if not isinstance(bins, Iterable) or isinstance(bins, str) or getattr(bins, "ndim", 1) == 0:
        return [whole_number(bins, "bins", 2)] * n_features
    entries = bins.tolist() if hasattr(bins, "tolist") else list(bins)
    if n_features == 1 and all(isinstance(entry, Real) for entry in entries):
        return [as_edges(entries, "bins", counts)]
    has_lone_edge = any(isinstance(entry, Real) and not isinstance(entry, Integral) for entry in entries)
    if len(entries) != n_features or has_lone_edge:
        raise InputError(
            Argument("bins"),
            f" needs an entry for each of the model's {n_features} features: a count, a list of edges, "
            "or None to ignore it.",
            Advice(f" For the same edges on all, give [edges] * {n_features}."),
        )
    return [
        whole_number(entry, f"bins[{feature}]")
        if isinstance(entry, Integral)
        else as_edges([] if entry is None else entry, f"bins[{feature}]", counts)
        for feature, entry in enumerate(entries)
    ]


def _check_independent(components: Components, cut: list[int]) -> None:
    if components.covariances is None:
        return
    linked = np.argwhere(np.triu(components.covariances[:, cut][:, :, cut].any(axis=0), 1))
    if len(linked):
        first, second = (cut[index] for index in linked[0])
        raise InputError(
            f"Features {first} and {second} are correlated within a state, so a box of bins has no exact "
            "probability. Bin one feature, as in ",
            _first_feature_only(components.means.shape[1]),
            ", or refit with covariance_type='diag'.",
        )


def _occupancy(parameters: Parameters) -> Floats:
    """Return the share of its steps that the process spends in each state.

    This is the stationary distribution. That would give transient states no weight, so if the chain is
    not irreducible, all the states that it can reach count equally.
    """
    start, moves, _, ends, _ = parameters
    if ends is not None:
        moves = moves + np.outer(ends, start)  # After an end, the next sequence starts.
    links = moves > _NEGLIGIBLE
    reached = np.isfinite(dijkstra(links, indices=np.flatnonzero(start > _NEGLIGIBLE), min_only=True))
    shares, inside = reached.astype(float), np.ix_(reached, reached)
    if connected_components(links[inside], connection="strong")[0] == 1:
        size = int(reached.sum())
        shares[reached] = np.linalg.solve(np.eye(size) - normalised_rows(moves[inside]).T + 1, np.ones(size))
    return normalised_rows(np.maximum(shares, 0.0))


def _tails(components: Components, feature: int, points: Floats) -> tuple[Floats, Floats]:
    """Return P(x < point) and P(x >= point), each of shape (n_components, n_points)."""
    means = components.means[:, feature, None]
    if components.covariances is None:
        return special.gammaincc(points, means), special.gammainc(points, means)
    scores = (points - means) / np.sqrt(components.covariances[:, feature, feature, None])
    return special.ndtr(scores), special.ndtr(-scores)


def _masses(components: Components, feature: int, cuts: Floats) -> Floats:
    """Return each component's chance of each bin, from the smaller tail to avoid cancellation."""
    below, above = _tails(components, feature, cuts)
    from_below = np.diff(below, prepend=0.0, append=1.0)
    from_above = -np.diff(above, prepend=1.0, append=0.0)
    is_upper = np.pad(below > 0.5, ((0, 0), (1, 0)))
    return np.maximum(np.where(is_upper, from_above, from_below), 0.0)


def _quantiles(components: Components, feature: int, weights: Floats, n_bins: int) -> Floats:
    """Return the edges that make the bins equally likely, or as nearly so as whole counts allow."""
    means, covariances = components
    centres, levels = means[:, feature], np.arange(1, n_bins) / n_bins
    spreads = np.sqrt(centres + 1 if covariances is None else covariances[:, feature, feature])

    def excess(points: Floats) -> Floats:
        return weights @ _tails(components, feature, points)[0] - levels

    def first_past(threshold: float) -> Floats:
        low = np.full(len(levels), 1.0 if covariances is None else (centres - 10 * spreads).min())
        high = np.full(len(levels), (centres + 10 * spreads).max())
        for _ in range(100):
            middle = (low + high) / 2
            short = excess(middle) < threshold
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return high

    if covariances is None:
        lower = np.floor(first_past(0.0))
        cuts = np.unique(lower + (np.abs(excess(lower + 1)) < np.abs(excess(lower))))
    else:
        # Between distant states the distribution function is flat. The edge goes in the middle of that gap.
        cuts = (first_past(-1e-12) + first_past(1e-12)) / 2
        cuts = np.unique(np.where(np.abs(cuts) < 1e-12 * spreads.min(), 0.0, cuts))
    if len(cuts) < len(levels):
        message = (
            f"Feature {feature} has {len(cuts) + 1} bins, not {n_bins}, because some of its quantiles fall "
            "on the same value. Ask for fewer, or give the edges."
        )
        warn(message)
    return cuts
