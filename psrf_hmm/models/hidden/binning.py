"""The exact probability of each bin under the channels of a ``VectorHMM``.

Binning each emission leaves the hidden chain as it is, so the result is exactly the binned process.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra

from psrf_hmm.arrays import Floats, normalised_rows
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.models.emissions import (
    Bernoulli,
    Categorical,
    Channel,
    GaussianMixture,
    Multinomial,
)
from psrf_hmm.models.hidden.binned import BinnedHMM
from psrf_hmm.models.hidden.chain import long_run_shares
from psrf_hmm.sequences.bins import Bins, check_size, read_bins, warn_if_fewer

_NEGLIGIBLE = 1e-6  # EM shrinks unused transitions to tiny numbers, and never quite to zero.
_REACH = 1e4  # spreads. Edges are sought so far out, for the sake of heavy tails.


def binned_hmm(
    start: Floats,
    transitions: Floats,
    channels: Sequence[Channel],
    bins: Bins,
    alphabet: Iterable[Any] | None,
    *,
    ends: Floats | None = None,
    shares: Floats | None = None,
    columns: Sequence[Any] | None = None,
    states: Sequence[Any] | None = None,
) -> BinnedHMM:
    """Return the model of the binned rows.

    ``ends`` and ``shares`` serve pomegranate's models that no ``VectorHMM`` holds. With ``shares``, of shape
    (n_states, n_components), the channels have a row for each component of a mixture, not for each state.
    """
    for channel in channels:
        if isinstance(channel, Multinomial):
            raise InputError(f"A {channel.kind} channel has no exact bins. Bin the data, and fit BaumWelch.")
    owners = {column: channel for channel in channels for column in channel.columns}
    labels = {
        column: channel.labels if isinstance(channel, Categorical) else (0, 1)
        for column, channel in owners.items()
        if isinstance(channel, Categorical | Bernoulli)
    }
    counts = [_holds_counts(owners[column]) for column in sorted(owners)]
    requests = read_bins(bins, counts)
    for column, categories in labels.items():
        requests[column] = _between_categories(requests[column], len(categories), column)
    shares = np.eye(len(start)) if shares is None else shares
    n_rows = max(part.weights.size if isinstance(part, GaussianMixture) else 0 for part in channels)
    sizes = check_size(requests, 64 * (sum(shares.shape) + n_rows))
    weights = _occupancy(start, transitions, ends) @ shares
    edges: dict[int, Floats] = {}
    cells = np.ones((len(weights), 1))
    for channel in channels:
        cuts, table = _bin_channel(channel, requests, sizes, weights)
        edges.update(zip(channel.columns, cuts, strict=True))
        cells = _joint(cells, table)
    # The cells are in the order of the channels, and the alphabet in that of the columns.
    cut = [column for column in edges if len(edges[column])]
    cells = cells.reshape(-1, *(len(edges[column]) + 1 for column in cut)).transpose(
        0, *(1 + np.argsort(cut))
    )
    return BinnedHMM(
        start,
        transitions,
        shares @ cells.reshape(len(weights), -1),
        [edges[column] for column in sorted(edges)],
        alphabet,
        ends,
        counts=counts,
        states=states,
        columns=columns,
        categories=labels,
    )


def _holds_counts(channel: Channel) -> bool:
    return channel.is_discrete and (channel.lowest >= 0 or isinstance(channel, Categorical))


def _between_categories(request: int | Floats, n_categories: int, column: int) -> Floats:
    """Return the edges that give each category a bin, or none if the column is to be ignored."""
    each = np.arange(1.0, n_categories)
    if isinstance(request, int):
        return each if request > 1 else np.empty(0)
    if len(request) and not np.array_equal(request, each):
        raise InputError(
            f"Feature {column} holds categories, which keep a bin each. Give a count, or None to ignore it."
        )
    return request


def _bin_channel(
    channel: Any, requests: list[Any], sizes: list[int], weights: Floats
) -> tuple[list[Floats], Floats]:
    """Return the edges of a channel's columns, and each state's chance of each combination of their bins."""
    is_mixed = isinstance(channel, GaussianMixture)
    mixing, parts = (
        (channel.weights, channel._components) if is_mixed else (np.ones((len(weights), 1)), channel)
    )
    _check_independent(parts, sizes)
    edges, cells = [], np.ones((mixing.size, 1))
    for place, column in enumerate(channel.columns):
        cuts = requests[column]
        if not parts.is_discrete and not parts.spreads[:, place].all():
            cuts = _ignored_constant(cuts, column)
        elif isinstance(cuts, int):
            found = _quantiles(parts, place, (weights[:, None] * mixing).ravel(), cuts)
            cuts = warn_if_fewer(found, cuts, column)
        edges.append(cuts)
        cells = _joint(cells, _masses(parts, place, cuts))
    return edges, np.einsum("km,kmb->kb", mixing, cells.reshape(*mixing.shape, -1))


def _ignored_constant(request: int | Floats, column: int) -> Floats:
    if not isinstance(request, int) and len(request):
        raise InputError(f"Feature {column} is constant, so it cannot be cut. Give None for it in bins.")
    return np.empty(0)


def _joint(first: Floats, second: Floats) -> Floats:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def _check_independent(channel: Channel, sizes: list[int]) -> None:
    """Columns that are cut must be independent in each state."""
    is_cut = np.array([sizes[column] > 1 for column in channel.columns])
    linked = np.argwhere(np.triu(channel.full_covariances.any(axis=0) & np.outer(is_cut, is_cut), 1))
    if len(linked):
        first, second = (channel.columns[place] for place in linked[0])
        text = None if len(sizes) == 2 else f"bins=[8] + [None] * {len(sizes) - 1}"
        raise InputError(
            f"Features {first} and {second} are correlated within a state, so a box of bins has no exact "
            "probability. Bin one feature, as in ",
            Argument("bins", [8] + [None] * (len(sizes) - 1), text),
            ", or refit with covariance_type='diag'.",
        )


def _occupancy(start: Floats, moves: Floats, ends: Floats | None) -> Floats:
    """Return the share of its steps that the process spends in each state.

    This is the stationary distribution. That would give transient states no weight, so if the chain is
    not irreducible, all the states that it can reach count equally.
    """
    if ends is not None:
        moves = moves + np.outer(ends, start)  # After an end, the next sequence starts.
    links = moves > _NEGLIGIBLE
    reached = np.isfinite(dijkstra(links, indices=np.flatnonzero(start > _NEGLIGIBLE), min_only=True))
    shares, inside = reached.astype(float), np.ix_(reached, reached)
    if connected_components(links[inside], connection="strong")[0] == 1:
        shares[reached] = long_run_shares(start[reached], normalised_rows(moves[inside]))
    return normalised_rows(shares)


def _tails(channel: Channel, place: int, points: Floats) -> tuple[Floats, Floats]:
    """Return P(x < point) and P(x >= point) in one column, each of shape (n_states, n_points)."""
    below, at, above = (part[..., place].T for part in channel.tails(points[:, None, None]))
    return below, at + above


def _masses(channel: Channel, place: int, cuts: Floats) -> Floats:
    """Return each state's chance of each bin, from the smaller tail to avoid cancellation."""
    below, above = _tails(channel, place, cuts)
    from_below = np.diff(below, prepend=0.0, append=1.0)
    from_above = -np.diff(above, prepend=1.0, append=0.0)
    is_upper = np.pad(below > 0.5, ((0, 0), (1, 0)))
    return np.maximum(np.where(is_upper, from_above, from_below), 0.0)


def _quantiles(channel: Channel, place: int, weights: Floats, n_bins: int) -> Floats:
    """Return the edges that make the bins equally likely, or as nearly so as whole counts allow."""
    centres, spreads = channel.means[:, place], channel.spreads[:, place]
    levels, is_count = np.arange(1, n_bins) / n_bins, _holds_counts(channel)
    reach = _REACH * (spreads + is_count)

    def excess(points: Floats) -> Floats:
        return weights @ _tails(channel, place, points)[0] - levels

    def first_past(threshold: float) -> Floats:
        low = np.full(len(levels), 1.0 if is_count else (centres - reach).min())
        high = np.full(len(levels), (centres + reach).max())
        for _ in range(100):
            middle = (low + high) / 2
            short = excess(middle) < threshold
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return high

    if channel.is_discrete:
        lower = np.floor(first_past(0.0))
        return np.unique(lower + (np.abs(excess(lower + 1)) < np.abs(excess(lower))))
    # Between distant states the distribution function is flat. The edge goes in the middle of that gap.
    cuts = (first_past(-1e-12) + first_past(1e-12)) / 2
    cuts = np.where(np.abs(cuts) < 1e-12 * spreads.min(), 0.0, cuts)
    return np.unique(cuts[cuts > channel.lowest])
