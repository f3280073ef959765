"""Counting the windows of sequences, which is the only pass that spectral learning makes over data."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_array

from psrf_hmm.arrays import Codes, Flags, Floats, Indices, sum_by
from psrf_hmm.hankel.counted.row_sums import extremes_of, second_moments, sum_rows
from psrf_hmm.hankel.statistics import Rows
from psrf_hmm.kernels.psr import counting
from psrf_hmm.kernels.psr.counting import AFTER_END, N_MARKS
from psrf_hmm.limits import check_memory, memory_limit
from psrf_hmm.models.predictive.projection import keep_columns
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import head
from psrf_hmm.state.base import StateFunction, evaluate
from psrf_hmm.state.chunks import Cursor, comes_dense, dense_values

_LARGEST_KEY = 2**62
_SLOTS_PER_KEY = 32  # Up to here, a slot for every possible key is faster than hashing.
_MOST_SLOTS = 2**24
_FEW_KEYS = 2**14  # So few are hashed at once, and are not worth compiling a second kernel for.
_PROBE_TOKENS, _PROBE_ROWS = 2**22, 1000
_FULL = 0.25  # With this share of nonzero values, f is quicker to add up as a dense array.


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
    values: Rows


class WindowFeatures(NamedTuple):
    """The sum of f over each window, and of ``f fᵀ`` over the windows without and with an end.

    ``extremes``, of shape (2, m), is the range of a user's own f, widened to hold 0. Stock ones are bounded.
    """

    f: StateFunction
    columns: Indices
    sums: Rows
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

    @property
    def n_bytes(self) -> int:
        """About how much memory it takes to solve these counts."""
        sums = np.zeros(0) if self.features is None else self.features.sums
        sum_bytes = 24 * sums.size if isinstance(sums, np.ndarray) else 48 * sums.nnz
        return window_bytes(len(self.counts), self.shape) + sum_bytes

    def divided(self, divisor: float) -> "WindowCounts":
        """Return the counts as they would be with every weight divided by this."""
        if divisor == 1:
            return self
        if (features := self.features) is not None:
            sums = ("sums", "inner_moments", "end_moments")
            features = features._replace(**{name: getattr(features, name) / divisor for name in sums})
        return replace(self, counts=self.counts / divisor, features=features)


def window_bytes(n_windows: int, shape: WindowShape) -> int:
    """Return about how much memory it takes to solve the counts of so many distinct windows."""
    return n_windows * (56 + 48 * shape.width)


def renumber(keys: Indices, bound: int) -> Indices:
    """Number keys below ``bound`` in place, in order of first appearance, and return those appearances."""
    most = min(len(keys), bound)
    firsts = np.empty(most + 1, np.int64)
    if len(keys) > _FEW_KEYS and bound <= min(_SLOTS_PER_KEY * len(keys), _MOST_SLOTS):
        return firsts[: counting.number_small_keys(keys, np.zeros(bound, np.int32), firsts)]
    slots = np.zeros(1 << (3 * most // 2).bit_length(), np.int32)
    return firsts[: counting.number_keys(keys, slots, firsts, np.empty(most, np.int64))]


def number_windows(tokens: Codes, starts: Indices, width: int, n_symbols: int) -> tuple[Indices, Indices]:
    """Return the number of the window at each start, and the first appearance of each number."""
    keys, bound, base, done = np.zeros(len(starts), np.int64), 1, n_symbols + N_MARKS, 0
    while True:
        stop = done
        while stop < width and bound * base <= _LARGEST_KEY:
            stop, bound = stop + 1, bound * base
        counting.append_tokens(keys, tokens, starts, done, stop, base)
        firsts = renumber(keys, bound)
        if stop == width:
            return keys, firsts
        done, bound = stop, max(len(firsts), 1)


def distinct_windows(tokens: Codes, starts: Indices, width: int, n_symbols: int) -> tuple[Indices, Codes]:
    """Return the number of the window at each start, and the window of each number."""
    numbers, firsts = number_windows(tokens, starts, width, n_symbols)
    if not len(firsts):
        return numbers, np.empty((0, width), np.int32)
    return numbers, sliding_window_view(tokens, width)[starts[firsts]]


def feature_values(f: StateFunction, sequences: Sequences, cursor: Cursor | None = None) -> FeatureValues:
    """Evaluate a bound f in the form that is quickest to add up. The first sequence may go on."""
    if comes_dense(f):
        values = dense_values(f.bind(sequences), sequences, cursor)
        some = values[:: len(values) // _PROBE_ROWS + 1]
        if np.count_nonzero(some) > _FULL * some.size:
            if some.any(axis=0).all():
                return FeatureValues(f, np.arange(values.shape[1]), values)
            columns = np.flatnonzero(extremes_of(values, np.ones(len(values))).any(axis=0))
            return FeatureValues(f, columns, values.take(columns, axis=1))
    columns, used = sparse_values(f, sequences, cursor)
    is_full = used.nnz > max(_FULL * len(columns), 1) * used.shape[0]  # A one-hot f stays sparse.
    return FeatureValues(f, columns, used.toarray() if is_full else used)


def sparse_values(f: StateFunction, sequences: Sequences, cursor: Cursor | None = None) -> tuple[Any, Any]:
    """Return the columns of a bound f that are not always 0, and its values in them as a CSR matrix."""
    values = evaluate(f, sequences) if cursor is None else cursor.values(sequences)
    if values.shape[1] <= values.nnz:
        is_used = np.zeros(values.shape[1], bool)
        is_used[values.indices] = True
        columns = np.flatnonzero(is_used)
    else:
        columns = np.unique(values.indices).astype(np.int64)
    return columns, keep_columns(values, columns)


def count_windows(
    sequences: Sequences,
    weights: Floats,
    shape: WindowShape,
    f_values: FeatureValues | None = None,
    n_before: int = 0,
    n_counted: int = 0,
    is_open: bool = False,
    chosen: Flags | None = None,
) -> WindowCounts:
    """Count the window at every position, with the weight of its sequence.

    The first sequence may have lost ``n_before`` symbols from its front. The first ``n_counted`` positions
    of the whole of it are left out. So are the windows that reach the end of a last one that ``is_open``,
    and the positions that are not ``chosen``. Pairs of action and symbol that carry their importance are
    weighted so that the future of each window is that of a policy that ignores the history.

    Examples
    --------
    >>> counted = count_windows(Sequences([0, 0, 0, 0], [0, 4], "a"), np.ones(1), WindowShape(1, 1))
    >>> counted.tokens.tolist()
    [[-3, 0, 0], [0, 0, 0], [0, 0, -2], [0, -2, -2]]
    >>> counted.counts
    array([1., 2., 1., 1.])
    """
    _check_windows(_most_windows(sequences, sequences.n_positions, shape), shape)
    tokens = np.empty(len(sequences.codes) + len(sequences) * shape.width, np.int32)
    starts = np.empty(sequences.n_positions, np.int64)
    counting.lay_out(sequences.codes, sequences.offsets, shape.history, shape.test + 1, tokens, starts)
    n_positions = sequences.lengths + 1
    weights = np.repeat(weights, n_positions)
    weights[: n_positions[0] if shape.prefixes and n_before else n_counted - n_before] = 0.0
    if chosen is not None:
        weights *= chosen
    if sequences._importance is not None:
        weights *= importance_products(sequences, range(shape.test + 1))
    if is_open:
        weights[-min(shape.test + 1, n_positions[-1]) :] = 0.0
    if shape.prefixes:
        first_starts = starts[sequences.offsets[:-1] + np.arange(len(sequences))]
        weights[starts - np.repeat(first_starts, n_positions) > shape.history] = 0.0
    if sequences.has_gaps:
        gaps = np.concatenate([[0], np.cumsum(tokens == GAP)])
        weights[gaps[starts + shape.width] > gaps[starts + shape.history]] = 0.0

    kept = np.flatnonzero(weights != 0)
    numbers, windows = distinct_windows(tokens, starts[kept], shape.width, len(sequences.alphabet))
    counts, features = sum_by(numbers, weights[kept]), None
    if f_values is not None:
        groups, has_end = np.zeros(len(weights), np.int64), np.zeros(len(weights), bool)
        groups[kept], has_end[kept] = numbers, (windows[:, -1] == AFTER_END)[numbers]
        f, columns, values = f_values
        sums = sum_rows(values, groups, len(windows), weights)
        extremes = None if f._is_bounded() else extremes_of(values, weights)
        inner_moments, end_moments = second_moments(values, weights, has_end)
        features = WindowFeatures(f, columns, sums, inner_moments, end_moments, extremes)
    return WindowCounts(sequences.alphabet, shape, windows, counts, features)


def importance_products(sequences: Sequences, shifts: range) -> Floats:
    """Return, for each position, the product of the importance of the steps that are ``shifts`` from it."""
    assert sequences._importance is not None
    ratios = np.insert(sequences._importance, sequences.offsets[1:], 1.0)
    owners = np.repeat(np.arange(len(sequences)), sequences.lengths + 1)
    places, products = np.arange(len(ratios)), np.ones(len(ratios))
    for shift in shifts:
        # A place past either edge of the data reads the last one, which is an end and has the ratio 1.
        others = np.clip(places + shift, -1, len(ratios) - 1)
        products *= np.where(owners[others] == owners, ratios[others], 1.0)
    return products


def _most_windows(like: Sequences, n_positions: int, shape: WindowShape) -> int:
    return int(min(n_positions, (len(like.alphabet) + 1) ** min(shape.width, 64)))


def _check_windows(n_windows: int, shape: WindowShape) -> None:
    what = f"Up to {n_windows:,} distinct windows of {shape.width:,} symbols"
    check_memory(window_bytes(n_windows, shape), what, "Lower history_length or test_length.")


def check_growth(sample: Sequences, n_positions: int, shape: WindowShape) -> None:
    """Refuse, before counting, windows that ``n_positions`` like the sample would have too many of."""
    _check_windows(_most_windows(sample, sample.n_positions, shape), shape)
    if window_bytes(most := _most_windows(sample, n_positions, shape), shape) > memory_limit():
        probe = head(sample, np.ones(len(sample)), _PROBE_TOKENS // shape.width)
        counts = count_windows(*probe, shape).counts
        # Their number grows as a power of the data, and the exponent is the share of them seen only once.
        growth = (n_positions / probe.sequences.n_positions) ** (np.sum(counts == 1) / max(len(counts), 1))
        _check_windows(min(most, round(len(counts) * growth)), shape)
