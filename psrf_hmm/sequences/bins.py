"""Bins, which turn rows of numbers into symbols. Each combination of the features' bins is a *cell*."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, product
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, frozen
from psrf_hmm.errors import Advice, Argument, InputError, TooLargeError, UnknownSymbolError, warn
from psrf_hmm.limits import whole_number
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.vectors import Rows

Bins = int | ArrayLike | Sequence[int | ArrayLike | None]

MOST_CELLS = 50_000  # for an oracle, a conversion or a comparison, which work on every cell
_MOST_LABELS = 2**20
_HINT = "This model reads bins: pass raw data through its discretize(X), or as_sequences(X, bins=edges)"


class BinAlphabet(Alphabet):
    """The labels of cells, and their ``edges``. Any model with it answers a raw number with a hint."""

    edges: tuple[Floats, ...]

    def __new__(cls, labels: Iterable[Any], edges: Iterable[Floats]) -> "BinAlphabet":
        alphabet: Any = super().__new__(cls, tuple(Alphabet(labels)))
        alphabet.edges = tuple(map(frozen, edges))
        return alphabet

    def code(self, label: Any) -> int:
        try:
            return super().code(label)
        except UnknownSymbolError:
            hint = Argument("discretize", text=_HINT)
            raise UnknownSymbolError(f"{label!r} is not the label of a bin. ", hint, ".") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return BinAlphabet, (tuple(self), self.edges)

    def binned(self, data: Rows) -> Sequences:
        """Return the cell of each row, the last feature changing fastest. A row with NaN is a gap."""
        missing = np.isnan(data.rows[:, [len(cuts) > 0 for cuts in self.edges]])
        codes = np.zeros(len(data.rows), np.int64)
        for values, cuts in zip(data.rows.T, self.edges, strict=True):
            codes = codes * (len(cuts) + 1) + np.searchsorted(cuts, values, side="right")
        codes[missing.any(axis=1)] = GAP
        if n_partial := np.count_nonzero(missing.any(axis=1) & ~missing.all(axis=1)):
            warn(f"Steps that lack only some of their features ({n_partial} in all) became whole gaps.")
        cells = Sequences(codes, data.offsets, self, data.terminates, data.weights)
        return cells._with(ids=data.ids, _inputs=data._inputs)


def read_bins(
    bins: Any, counts: Sequence[bool], categories: Mapping[int, Any], most: int = _MOST_LABELS
) -> list[Any]:
    """Return each feature's number of bins, or its edges, unless they make too many cells.

    ``counts`` says which features are counts. ``categories`` has the values of those that keep a bin each.
    """
    n_features = len(counts)
    if not isinstance(bins, Iterable) or isinstance(bins, str) or getattr(bins, "ndim", 1) == 0:
        bins = [whole_number(bins, "bins", 2)] * n_features
    elif n_features == 1 and all(isinstance(entry, Real) for entry in bins):
        bins = [bins]
    if len(bins) != n_features or any(isinstance(entry, float | np.floating) for entry in bins):
        raise InputError(
            Argument("bins"),
            f" needs an entry for each of the {n_features} features: a count, a list of edges, "
            "or None to ignore it.",
            Advice(f" For the same edges on all, give [edges] * {n_features}."),
        )
    requests: list[Any] = [
        whole_number(entry, "bins") if isinstance(entry, Integral) else as_edges(entry, "bins", is_count)
        for entry, is_count in zip(bins, counts, strict=True)
    ]
    for place, values in categories.items():
        given, is_cut = requests[place], n_cells([requests[place]]) > 1
        if is_cut and np.ndim(given) and [*given.searchsorted(values, "right")] != [*range(len(values))]:
            raise InputError(f"Feature {place} holds categories, which keep a bin each. Give 2 or None.")
        requests[place] = np.array(values[1:] if is_cut else [], float)
    check_cells(requests, most)
    return requests


def check_cells(requests: Sequence[int | Floats], most: int = MOST_CELLS) -> None:
    """Refuse bins, given as each feature's number or edges, that make over so many cells."""
    if n_cells(requests) > most:
        raise TooLargeError(
            f"These bins make {n_cells(requests):,} cells of the {len(requests)}-column rows, and the limit "
            f"is {most:,}. Use fewer bins, or give None for the columns to ignore, as in ",
            Argument("bins", [8] + [None] * (len(requests) - 1) if len(requests) > 1 else 8),
            ".",
        )


def n_cells(requests: Iterable[int | Floats]) -> int:
    """Return the number of cells, given each feature's number of bins or its edges."""
    return math.prod(each if isinstance(each, int) else len(each) + 1 for each in requests)


def as_edges(values: Any, name: str, counts: bool) -> Floats:
    """Return one feature's cut points, without infinite ones or, for counts, those at or below 0."""
    try:
        edges = np.array([] if values is None else values, dtype=np.float64)
    except (TypeError, ValueError):
        edges = np.array(np.nan)
    if edges.ndim != 1 or np.isnan(edges).any() or (edges[1:] <= edges[:-1]).any():
        raise InputError(f"{name} holds {values!r}. Give a feature's edges as a strictly rising list.")
    edges = edges[np.isfinite(edges)]
    edges = np.ceil(edges[edges > 0]) if counts else edges
    for edge in edges[1:][edges[1:] == edges[:-1]]:
        raise InputError(f"{name} has two edges just below {edge:.0f}, with no count between. Remove one.")
    return edges


def distinct_edges(quantiles: Floats, n_bins: int, feature: int) -> Floats:
    """Return the quantiles that were found for ``n_bins`` bins, with a warning if they make fewer."""
    if len(cuts := np.unique(quantiles)) + 1 < n_bins:
        warn(
            f"Feature {feature} has {len(cuts) + 1} bins, not {n_bins}, because some of its quantiles fall "
            "on the same value. Ask for fewer, or give the edges."
        )
    return cuts


def bins_of_data(
    data: Rows, bins: Bins, alphabet: Any = None, categories: Iterable[int] = (), most: int = _MOST_LABELS
) -> BinAlphabet:
    """Return bins that are as equally full as ties allow. Text, and the ``categories``, keep a bin each."""
    columns, counts = data.rows.T, [False] * data.rows.shape[1]
    values = {place: np.unique(columns[place][~np.isnan(columns[place])]) for place in categories}
    values |= {place: np.arange(len(labels)) for place, labels in data.labels.items()}
    edges = read_bins(bins, counts, values, most)
    for place, n_bins in enumerate(edges):
        if isinstance(n_bins, int):
            distinct, tallies = np.unique(columns[place][~np.isnan(columns[place])], return_counts=True)
            below = np.cumsum(tallies)[:-1]  # How many values lie below each possible edge, distinct[1:].
            wanted = tallies.sum() * np.arange(1, n_bins) / n_bins
            nearest = np.searchsorted((below[1:] + below[:-1]) / 2, wanted)
            edges[place] = distinct_edges(distinct[1 + nearest] if len(below) else np.empty(0), n_bins, place)
    return bin_alphabet(edges, counts, alphabet, data.labels)


def bin_alphabet(edges: Sequence[Floats], counts: Sequence[bool], labels: Any, known: Any) -> BinAlphabet:
    """Return the ``labels`` with the edges. By default they are each bin's range or ``known`` category."""
    if not any(map(len, edges)):
        raise InputError("No feature is cut into bins. Give at least one edge, or 2 bins.")
    if labels is None:
        names = [known.get(at) or _ranges(cuts, counts[at]) for at, cuts in enumerate(edges) if len(cuts)]
        labels = names[0] if len(names) == 1 else list(product(*names))
    alphabet = BinAlphabet(labels, edges)
    if len(alphabet) != n_cells(edges):
        raise InputError(f"alphabet has {len(alphabet)} labels for {n_cells(edges)} bins. Give one for each.")
    return alphabet


def _ranges(cuts: Floats, is_count: bool) -> list[str]:
    """Name the bins with the fewest digits that place each edge within a hundredth of the narrowest."""
    if is_count:
        bounds = pairwise([0, *map(int, cuts)])
        return [*(f"{low}" + f"..{high - 1}" * (high > low + 1) for low, high in bounds), f">={cuts[-1]:.0f}"]
    slack = np.diff(cuts).min() / 100 if len(cuts) > 1 else abs(cuts[0]) / 10_000
    roundings = ([float(f"{cut:.{digits}g}") for cut in cuts] for digits in range(4, 18))
    rounded = next(each for each in roundings if abs(each - cuts).max() <= slack)
    shown = [repr(cut + 0.0).removesuffix(".0") for cut in rounded]
    return [f"<{shown[0]}", *(f"[{low}, {high})" for low, high in pairwise(shown)), f">={shown[-1]}"]
