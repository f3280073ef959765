"""Bins, which turn rows of numbers into symbols: their edges, their labels, and the bin of each row."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Indices, frozen
from psrf_hmm.errors import Advice, Argument, InputError, Part, UnknownSymbolError, warn
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.vectors import read_rows

Bins = int | ArrayLike | Sequence[int | ArrayLike | None]

_BYTES_PER_LABEL = 300
_HINT = Argument(
    "discretize",
    text="This model reads bins: pass raw data through the binned model's discretize(X, lengths) first, "
    "or through as_sequences(X, bins=edges)",
)


class BinAlphabet(Alphabet):
    """The labels of bins, and their ``edges``. Any model with it answers a raw number with a hint."""

    edges: tuple[Floats, ...]

    def __new__(cls, labels: Iterable[Any], edges: Iterable[Floats]) -> "BinAlphabet":
        alphabet: Any = super().__new__(cls, tuple(labels))
        alphabet.edges = tuple(map(frozen, edges))
        return alphabet

    def code(self, label: Any) -> int:
        try:
            return super().code(label)
        except UnknownSymbolError as error:
            raise with_binning_hint(error) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return BinAlphabet, (tuple(self), self.edges)


def with_binning_hint(error: InputError) -> InputError:
    """Keep the error's first sentence, and replace its remedy, which is meant for data that are symbols."""
    problem: list[Part] = []
    for part in error.parts:
        if isinstance(part, str) and ". " in part:
            problem.append(part.split(". ")[0])
            break
        problem.append(part)
    return type(error)(*problem, ". ", _HINT, ".")


def read_bins(bins: Any, counts: Sequence[bool]) -> list[int | Floats]:
    """Return each feature's number of bins, or its edges. ``counts`` says which features are counts."""
    n_features = len(counts)
    if not isinstance(bins, Iterable) or isinstance(bins, str) or getattr(bins, "ndim", 1) == 0:
        return [whole_number(bins, "bins", 2)] * n_features
    entries = bins.tolist() if hasattr(bins, "tolist") else list(bins)
    if n_features == 1 and all(isinstance(entry, Real) for entry in entries):
        return [as_edges(entries, "bins", counts[0])]
    has_lone_edge = any(isinstance(entry, Real) and not isinstance(entry, Integral) for entry in entries)
    if len(entries) != n_features or has_lone_edge:
        raise InputError(
            Argument("bins"),
            f" needs an entry for each of the {n_features} features: a count, a list of edges, "
            "or None to ignore it.",
            Advice(f" For the same edges on all, give [edges] * {n_features}."),
        )
    return [
        whole_number(entry, f"bins[{feature}]")
        if isinstance(entry, Integral)
        else as_edges([] if entry is None else entry, f"bins[{feature}]", counts[feature])
        for feature, entry in enumerate(entries)
    ]


def as_edges(values: ArrayLike, name: str, counts: bool) -> Floats:
    """Return one feature's cut points, without infinite ones or, for counts, those at or below 0."""
    try:
        edges = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} holds {values!r}. Give a flat list of numbers as edges.") from None
    if edges.ndim != 1 or np.isnan(edges).any() or (edges[1:] <= edges[:-1]).any():
        raise InputError(f"{name} holds {values!r}. Give a feature's edges as a strictly rising list.")
    edges = edges[np.isfinite(edges)]
    if not counts:
        return edges
    edges = np.ceil(edges[edges > 0])
    if (same := edges[1:] == edges[:-1]).any():
        raise InputError(
            f"{name} has two edges just below {edges[1:][same][0]:.0f}, with no count between. Remove one."
        )
    return edges


def check_size(requests: Sequence[int | Floats], bytes_per_bin: int = 0) -> list[int]:
    """Return each feature's number of bins, unless there would be too many combinations of them."""
    sizes = [request if isinstance(request, int) else len(request) + 1 for request in requests]
    check_memory(
        math.prod(sizes) * (_BYTES_PER_LABEL + bytes_per_bin),
        "A symbol for each combination of bins",
        "Use fewer bins, or give None for the features that can be ignored.",
    )
    return sizes


def warn_if_fewer(cuts: Floats, n_bins: int, feature: int) -> Floats:
    """Return the edges that were found for ``n_bins`` bins, with a warning if they make fewer."""
    if len(cuts) + 1 < n_bins:
        warn(
            f"Feature {feature} has {len(cuts) + 1} bins, not {n_bins}, because some of its quantiles fall "
            "on the same value. Ask for fewer, or give the edges."
        )
    return cuts


def binned_sequences(
    X: Any, lengths: ArrayLike | None, bins: Bins, alphabet: Iterable[Any] | None
) -> Sequences:
    """Put rows of numbers into bins. A count of bins makes them as equally full as ties allow."""
    data = read_rows(X, lengths, labels={})
    rows, offsets, ids = data.rows, data.offsets, data.ids
    counts = [False] * rows.shape[1]
    requests = read_bins(bins, counts)
    check_size(requests)
    edges = [
        warn_if_fewer(_data_quantiles(values, request), request, feature)
        if isinstance(request, int)
        else request
        for feature, (values, request) in enumerate(zip(rows.T, requests, strict=True))
    ]
    labels = bin_alphabet(edges, counts, alphabet)
    return Sequences(bin_codes(rows, edges), offsets, labels)._with(ids=ids)


def _data_quantiles(values: Floats, n_bins: int) -> Floats:
    distinct, tallies = np.unique(values[~np.isnan(values)], return_counts=True)
    below = np.cumsum(tallies)[:-1]  # How many values lie below each possible edge, distinct[1:].
    if not len(below):
        return np.empty(0)
    wanted = tallies.sum() * np.arange(1, n_bins) / n_bins
    return np.unique(distinct[1 + np.searchsorted((below[1:] + below[:-1]) / 2, wanted)])


def bin_codes(rows: Floats, edges: Sequence[Floats]) -> Indices:
    """Return the code of each row's bin, the last feature changing fastest. A row with NaN is a gap."""
    missing = np.isnan(rows[:, [len(cuts) > 0 for cuts in edges]])
    codes = np.zeros(len(rows), np.int64)
    for values, cuts in zip(rows.T, edges, strict=True):
        codes = codes * (len(cuts) + 1) + np.searchsorted(cuts, values, side="right")
    codes[missing.any(axis=1)] = GAP
    if n_partial := np.count_nonzero(missing.any(axis=1) & ~missing.all(axis=1)):
        warn(f"Steps that lack only some of their features ({n_partial} in all) became whole gaps.")
    return codes


def bin_alphabet(
    edges: Sequence[Floats],
    counts: Sequence[bool],
    alphabet: Iterable[Any] | None,
    categories: Mapping[int, Sequence[Any]] | None = None,
) -> BinAlphabet:
    """Return ``alphabet`` with the edges or, by default, each bin's range or categories as its label."""
    if not any(map(len, edges)):
        raise InputError("No feature is cut into bins. Give at least one edge, or 2 bins.")
    if alphabet is not None:
        labels, n_bins = Alphabet(alphabet), math.prod(len(cuts) + 1 for cuts in edges)
        if len(labels) != n_bins:
            raise InputError(
                f"alphabet has {len(labels)} labels, but there are {n_bins} bins. Give one label for each."
            )
        return BinAlphabet(labels, edges)
    names = [
        (categories or {}).get(feature) or (_count_names if counts[feature] else _interval_names)(cuts)
        for feature, cuts in enumerate(edges)
        if len(cuts)
    ]
    return BinAlphabet(names[0] if len(names) == 1 else itertools.product(*names), edges)


def _count_names(cuts: Floats) -> list[str]:
    bounds = [0, *map(int, cuts)]
    inner = [
        f"{low}" if high == low + 1 else f"{low}..{high - 1}" for low, high in itertools.pairwise(bounds)
    ]
    return [*inner, f">={bounds[-1]}"]


def _interval_names(cuts: Floats) -> list[str]:
    """Name the bins with the fewest digits that place each edge within a hundredth of the narrowest."""
    slack = np.diff(cuts).min() / 100 if len(cuts) > 1 else abs(cuts[0]) / 10_000
    for digits in range(4, 18):
        rounded = np.array([float(f"{cut:.{digits}g}") for cut in cuts])
        if np.abs(rounded - cuts).max() <= slack:
            break
    shown = [repr(float(cut) + 0.0).removesuffix(".0") for cut in rounded]
    inner = [f"[{low}, {high})" for low, high in itertools.pairwise(shown)]
    return [f"<{shown[0]}", *inner, f">={shown[-1]}"]
