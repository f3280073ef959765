"""The total of several tables of window counts, some of which may have a smaller alphabet."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array, vstack

from psrf_hmm.arrays import Codes, Flags, Indices, sum_by
from psrf_hmm.hankel.counted.row_sums import compressed, smallest_form, sum_rows
from psrf_hmm.hankel.counted.windows import WindowCounts, WindowFeatures, WindowShape, distinct_windows
from psrf_hmm.hankel.statistics import Rows
from psrf_hmm.kernels.psr.counting import GOLDEN, N_MARKS
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.chunks import moved_columns


class Scheme(NamedTuple):
    """What is counted: windows of one shape and a bound f, at one position in ``thinning``."""

    alphabet: Alphabet
    shape: WindowShape
    f: StateFunction | None
    thinning: int = 1

    def chosen(self, first: int, count: int) -> Flags | None:
        """Mark the positions to count. Golden-ratio steps spread them evenly, in step with no cycle."""
        if self.thinning == 1:
            return None
        return np.arange(first, first + count, dtype=np.uint64) * GOLDEN < np.uint64(2**64 // self.thinning)


def recoded(tokens: Codes, old: Alphabet, new: Alphabet) -> Codes:
    """Return tokens in an alphabet that has all the old labels. Marks and gaps stay."""
    if old == new:
        return tokens
    return np.array([*map(new.code, old), *range(-N_MARKS, 0)], np.int32)[tokens]


def add_counts(tables: Sequence[WindowCounts], scheme: Scheme, distinct: bool = True) -> WindowCounts:
    """Return the counts of all the data, as one pass over the parts in this order would give them.

    Without ``distinct``, a window may be listed more than once, which changes no solution.
    """
    alphabet, shape, f, _ = scheme
    if len(tables) == 1 and tables[0].alphabet == alphabet:
        return tables[0]
    tokens = np.concatenate([recoded(table.tokens, table.alphabet, alphabet) for table in tables])
    counts = np.concatenate([table.counts for table in tables])
    features = None if f is None else _stacked_features(tables, f, alphabet)
    if distinct:
        starts = np.arange(0, tokens.size, shape.width)
        numbers, tokens = distinct_windows(tokens.ravel(), starts, shape.width, len(alphabet))
        counts = sum_by(numbers, counts)
        if features is not None:
            sums = sum_rows(features.sums, numbers, len(tokens), np.ones(len(numbers)))
            features = features._replace(sums=smallest_form(sums) if isinstance(sums, np.ndarray) else sums)
    return WindowCounts(alphabet, shape, tokens, counts, features)


def _stacked_features(tables: Sequence[WindowCounts], f: StateFunction, alphabet: Alphabet) -> WindowFeatures:
    parts = [(table.features, table.alphabet) for table in tables if table.features is not None]
    own_columns = [
        part.columns if labels == alphabet else moved_columns(part.f, f, part.columns)
        for part, labels in parts
    ]
    columns = np.unique(np.concatenate(own_columns))
    m, places = len(columns), [np.searchsorted(columns, own) for own in own_columns]
    placed = [(part, place) for (part, _), place in zip(parts, places, strict=True)]
    extremes = None if parts[0][0].extremes is None else np.zeros((2, m))
    for part, place in placed:
        if extremes is not None and part.extremes is not None:
            extremes[0, place] = np.minimum(extremes[0, place], part.extremes[0])
            extremes[1, place] = np.maximum(extremes[1, place], part.extremes[1])
    return WindowFeatures(
        f,
        columns,
        _stacked_sums([(part.sums, place) for part, place in placed], m),
        _sum_moments([(part.inner_moments, place) for part, place in placed], m),
        _sum_moments([(part.end_moments, place) for part, place in placed], m),
        extremes,
    )


def _stacked_sums(parts: list[tuple[Rows, Indices]], m: int) -> Rows:
    if all(isinstance(sums, np.ndarray) and len(places) == m for sums, places in parts):
        return np.vstack([sums for sums, _ in parts])
    stacked = vstack([_spread(compressed(sums), places, m) for sums, places in parts], format="csr")
    return smallest_form(stacked) if any(isinstance(sums, np.ndarray) for sums, _ in parts) else stacked


def _spread(matrix: csr_array, places: Indices, m: int) -> csr_array:
    stays = np.array_equal(places, np.arange(len(places)))
    indices = matrix.indices if stays else places[matrix.indices]
    return csr_array((matrix.data, indices, matrix.indptr), shape=(matrix.shape[0], m))


def _sum_moments(parts: list[tuple[csr_array, Indices]], m: int) -> csr_array:
    rows = np.concatenate([np.repeat(places, np.diff(moments.indptr)) for moments, places in parts])
    columns = np.concatenate([places[moments.indices] for moments, places in parts])
    values = np.concatenate([moments.data for moments, _ in parts])
    return coo_array((values, (rows, columns)), shape=(m, m)).tocsr()
