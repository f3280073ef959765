"""Counting the windows of sequences, which is the only pass that spectral learning makes over data."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Codes, Floats, Indices, sum_by
from psrf_hmm.kernels.counting import AFTER_END, N_MARKS, append_tokens, lay_out, number_keys
from psrf_hmm.limits import check_memory
from psrf_hmm.models.projection import keep_columns
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction, evaluate

_LARGEST_KEY = 2**62
_DENSE_SHARE = 0.25


class WindowShape(NamedTuple):
    """A window is ``history`` symbols before a position and ``test + 1`` after it.

    With ``prefixes``, only the first ``history + 1`` positions of a sequence are counted.
    """

    history: int
    test: int
    prefixes: bool = False

    @property
    def width(self) -> int:
        return self.history + self.test + 1


class FeatureValues(NamedTuple):
    """f at every position of some sequences, in the columns that are not always 0."""

    f: StateFunction
    columns: Indices
    values: csr_array


class WindowFeatures(NamedTuple):
    """The sum of f over each window, and of ``f fᵀ`` over the windows without and with an end.

    ``extremes``, of shape (2, m), is the range of a user's own f, widened to hold 0. Stock ones are bounded.
    """

    f: StateFunction
    columns: Indices
    sums: csr_array
    inner_moments: csr_array
    end_moments: csr_array
    extremes: Floats | None


@dataclass(frozen=True, eq=False)
class WindowCounts:
    """The distinct windows, in order of first appearance. Nothing is pruned, so these add up.

    Attributes
    ----------
    tokens : ndarray of shape (n_windows, shape.width)
        Codes, or the marks of ``kernels.counting``. Positions with a gap in their future are left out.
    counts : ndarray of shape (n_windows,)
    """

    alphabet: Alphabet
    shape: WindowShape
    tokens: Codes
    counts: Floats
    features: WindowFeatures | None


def renumber(keys: Indices, bound: int) -> Indices:
    """Number keys below ``bound`` in place, in order of first appearance, and return those appearances."""
    most = min(len(keys), bound)
    firsts = np.empty(most, np.int64)
    return firsts[: number_keys(keys, np.zeros(1 << (3 * most // 2).bit_length(), np.int32), firsts)]


def number_windows(tokens: Codes, starts: Indices, width: int, n_symbols: int) -> tuple[Indices, Indices]:
    """Return the number of the window at each start, and the first appearance of each number."""
    keys, bound, base, done = np.zeros(len(starts), np.int64), 1, n_symbols + N_MARKS, 0
    while True:
        stop = done
        while stop < width and bound * base <= _LARGEST_KEY:
            stop, bound = stop + 1, bound * base
        append_tokens(keys, tokens, starts, done, stop, base)
        firsts = renumber(keys, bound)
        if stop == width:
            return keys, firsts
        done, bound = stop, max(len(firsts), 1)


def sum_rows(matrix: csr_array, groups: Indices, n_groups: int, weights: Floats) -> csr_array:
    """Return the weighted sum of the rows in each group, of shape (n_groups, n_columns)."""
    members = csr_array((weights, groups, np.arange(len(groups) + 1)), shape=(len(groups), n_groups))
    if _is_dense(matrix):
        return csr_array(members.T @ matrix.toarray())
    return csr_array(members.T.tocsr() @ matrix)


def feature_values(f: StateFunction, sequences: Sequences) -> FeatureValues:
    """Evaluate a bound f."""
    values = evaluate(f, sequences)
    used = values.indices.astype(np.int64)
    columns = np.sort(values.indices[renumber(used, values.shape[1])]).astype(np.int64)
    return FeatureValues(f, columns, keep_columns(values, columns))


def count_windows(
    sequences: Sequences, weights: Floats, shape: WindowShape, f_values: FeatureValues | None = None
) -> WindowCounts:
    """Count the window at every position, with the weight of its sequence.

    Examples
    --------
    >>> counted = count_windows(Sequences([0, 0, 0, 0], [0, 4], "a"), np.ones(1), WindowShape(1, 1))
    >>> counted.tokens.tolist()
    [[-3, 0, 0], [0, 0, 0], [0, 0, -2], [0, -2, -2]]
    >>> counted.counts
    array([1., 2., 1., 1.])
    """
    check_windows(sequences.n_positions, len(sequences.alphabet), shape)
    tokens = np.empty(len(sequences.codes) + len(sequences) * shape.width, np.int32)
    starts = np.empty(sequences.n_positions, np.int64)
    lay_out(sequences.codes, sequences.offsets, shape.history, shape.test + 1, tokens, starts)
    n_positions = sequences.lengths + 1
    weights = np.repeat(weights, n_positions)
    if shape.prefixes:
        first_starts = starts[sequences.offsets[:-1] + np.arange(len(sequences))]
        weights[starts - np.repeat(first_starts, n_positions) > shape.history] = 0.0
    if sequences.has_gaps:
        gaps = np.concatenate([[0], np.cumsum(tokens == GAP)])
        weights[gaps[starts + shape.width] > gaps[starts + shape.history]] = 0.0
    if not weights.all():
        kept = np.flatnonzero(weights)
        starts, weights = starts[kept], weights[kept]
        f_values = f_values and f_values._replace(values=f_values.values[kept])

    numbers, firsts = number_windows(tokens, starts, shape.width, len(sequences.alphabet))
    windows = np.lib.stride_tricks.sliding_window_view(tokens, shape.width)[starts[firsts]]
    features = None
    if f_values is not None:
        values, has_end = f_values.values, (windows[:, -1] == AFTER_END)[numbers]
        inner_moments, end_moments = _moments(values, weights * ~has_end, weights * has_end)
        features = WindowFeatures(
            f_values.f,
            f_values.columns,
            sum_rows(values, numbers, len(firsts), weights),
            inner_moments,
            end_moments,
            None if f_values.f._program() is not None else _extremes(values),
        )
    return WindowCounts(sequences.alphabet, shape, windows, sum_by(numbers, weights), features)


def check_windows(n_positions: int, n_symbols: int, shape: WindowShape) -> None:
    """Refuse windows whose counts might not fit in memory."""
    n_windows = min(n_positions, (n_symbols + 1) ** min(shape.width, 64))
    check_memory(
        48 * n_positions + 64 * n_windows * shape.width,
        f"Counting windows of {shape.width:,} symbols at {n_positions:,} positions",
        "Lower history_length or test_length, or pass the data in parts to partial_fit.",
    )


def _is_dense(matrix: csr_array) -> bool:
    return bool(matrix.nnz > _DENSE_SHARE * matrix.shape[0] * matrix.shape[1])


def _extremes(values: csr_array) -> Floats:
    extremes = np.zeros((2, values.shape[1]))
    np.minimum.at(extremes[0], values.indices, values.data)
    np.maximum.at(extremes[1], values.indices, values.data)
    return extremes


def _moments(values: csr_array, *weightings: Floats) -> list[csr_array]:
    if _is_dense(values):
        full = values.toarray()
        with np.errstate(over="ignore", invalid="ignore"):  # The solver reports an f that is too large.
            return [csr_array((full.T * weights) @ full) for weights in weightings]
    transposed = values.T.tocsr()
    pattern = (transposed.indices, transposed.indptr)
    return [
        csr_array((transposed.data * weights[transposed.indices], *pattern), transposed.shape) @ values
        for weights in weightings
    ]
