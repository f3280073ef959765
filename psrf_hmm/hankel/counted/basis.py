"""From counts of windows to Hankel statistics, on the frequent strings, given strings or features."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Codes, Flags, Floats, Indices, sum_by
from psrf_hmm.hankel.counted.row_sums import sum_rows
from psrf_hmm.hankel.counted.window_features import Features, FeatureTable, feature_table
from psrf_hmm.hankel.counted.windows import WindowCounts, renumber
from psrf_hmm.hankel.statistics import FeatureSums, HankelStatistics
from psrf_hmm.kernels.psr.counting import AFTER_END, BEFORE_START, N_MARKS, trace_paths
from psrf_hmm.sequences.alphabet import GAP

Strings = Sequence[tuple[int, ...]]

MOST_STRINGS_PER_LENGTH = 3000


class Basis(NamedTuple):
    """Tests and histories as codes, with ``len(alphabet)`` for the end.

    Where they are None, the basis is every single symbol and each longer string seen ``least_count``
    times. ``with_empty`` adds the empty history to those. Features replace the strings of their side,
    and ``standardize`` gives them the range of indicators.
    """

    least_count: float = 1.0
    tests: Strings | None = None
    histories: Strings | None = None
    with_empty: bool = False
    test_features: Features | None = None
    history_features: Features | None = None
    standardize: bool = False


class _Tree(NamedTuple):
    """Strings as nodes, each a symbol longer than its parent. Node 0 is the empty string."""

    parents: Indices
    depths: Indices
    columns: Indices  # -1 for a node that is only on the way to others
    leaves: Indices  # the longest node that each row begins with

    @property
    def size(self) -> int:
        return len(self.parents)

    def rows(self, leaves: Indices) -> csr_array:
        pointers = np.empty(len(leaves) + 1, np.int64)
        found = np.empty(int(self.depths[leaves].sum()) + len(leaves), np.int64)
        trace_paths(leaves, self.parents, self.columns, pointers, found)
        shape = (len(leaves), int(self.columns.max()) + 1)
        return csr_array((np.ones(pointers[-1]), found[: pointers[-1]], pointers), shape=shape)

    @property
    def lengths(self) -> Indices:
        used = np.flatnonzero(self.columns >= 0)
        return self.depths[used[np.argsort(self.columns[used])]]


def hankel_statistics(counted: WindowCounts, basis: Basis, with_ends: bool) -> HankelStatistics | None:
    """Return the statistics of the windows, or None if there is no window to use.

    With ``with_ends`` the end of a sequence is an event. Otherwise it is a cut, past which tests are
    unknown, so the windows that reach it are left out.
    """
    shape, n_symbols = counted.shape, len(counted.alphabet)
    used = np.full(len(counted.counts), True) if with_ends else counted.tokens[:, -1] != AFTER_END
    if not used.any():
        return None
    tokens, counts = (
        (counted.tokens, counted.counts) if with_ends else (counted.tokens[used], counted.counts[used])
    )
    pasts, futures = tokens[:, : shape.history][:, ::-1], tokens[:, shape.history :]
    tabulate = partial(feature_table, alphabet=counted.alphabet, standardize=basis.standardize)
    history_basis: _Tree | FeatureTable
    if basis.history_features is not None:
        history_basis = tabulate(basis.history_features, pasts, is_past=True)
    else:
        history_basis = history_tree(pasts, counts, n_symbols, basis, shape.prefixes)
    both_futures = np.vstack([futures[:, :-1], futures[:, 1:]])
    test_basis: _Tree | FeatureTable
    if basis.test_features is not None:
        test_basis = tabulate(basis.test_features, both_futures, is_past=False)
    elif basis.tests is None:
        test_basis = frequent_tree(both_futures, np.tile(counts / 2, 2), n_symbols, basis.least_count)
    else:
        marked = [tuple(AFTER_END if code == n_symbols else code for code in test) for test in basis.tests]
        test_basis = _given_tree(both_futures, marked, n_symbols)
    now, following = np.split(test_basis.leaves, 2)
    events = np.where(futures[:, 0] == AFTER_END, n_symbols, futures[:, 0]).astype(np.int32)

    is_first = pasts[:, 0] == BEFORE_START
    n_starts = float(counts[is_first].sum())
    opening = is_first if n_starts else np.full(len(counts), True)
    first_tests = counts[opening] @ test_basis.rows(now[opening]) / counts[opening].sum()

    # Windows that differ only past the basis become one row.
    n_test_nodes, n_history_nodes = test_basis.size, history_basis.size
    rows: Indices = (now * n_test_nodes + following) * (n_symbols + 1) + events.astype(np.int64)
    n_futures = len(renumber(rows, n_test_nodes**2 * (n_symbols + 1)))
    rows = rows * n_history_nodes + history_basis.leaves
    firsts = renumber(rows, n_futures * n_history_nodes)
    return HankelStatistics(
        counted.alphabet,
        with_ends,
        sum_by(rows, counts),
        events[firsts],
        history_basis.rows(history_basis.leaves[firsts]),
        test_basis.rows(now[firsts]),
        test_basis.rows(following[firsts]),
        first_tests,
        _feature_sums(counted, used, rows, len(firsts), with_ends),
        n_starts,
        history_basis.lengths,
        test_basis.lengths,
    )


def _feature_sums(
    counted: WindowCounts, used: Flags, rows: Indices, n_rows: int, with_ends: bool
) -> FeatureSums | None:
    features = counted.features
    if features is None:
        return None
    groups = np.zeros(len(used), np.int64)
    groups[used] = rows
    moments = features.inner_moments + features.end_moments if with_ends else features.inner_moments
    sums = sum_rows(features.sums, groups, n_rows, used.astype(float))
    return FeatureSums(features.f, features.columns, sums, moments, features.extremes)


def history_tree(pasts: Codes, counts: Floats, n_symbols: int, basis: Basis, prefixes: bool) -> _Tree:
    """Histories are read backwards. A prefix is a history that reaches back to the start."""
    width = pasts.shape[1]
    if basis.histories is not None:
        mark = (BEFORE_START,) * prefixes
        return _given_tree(pasts, [(history[::-1] + mark)[:width] for history in basis.histories], n_symbols)
    tree = frequent_tree(pasts, counts, n_symbols, basis.least_count)
    if prefixes:
        whole = np.zeros(len(tree.parents), bool)
        whole[tree.leaves] = True
        return tree._replace(columns=np.where(whole, np.cumsum(whole) - 1, -1))
    return tree._replace(columns=tree.columns + 1) if basis.with_empty else tree


def frequent_tree(strings: Codes, counts: Floats, n_symbols: int, least_count: float) -> _Tree:
    base = n_symbols + N_MARKS
    parents, depths = [np.array([-1])], [np.array([0])]
    leaves, n_nodes, level_start = np.zeros(len(strings), np.int64), 1, 0
    rows = np.arange(len(strings))
    for depth in range(strings.shape[1]):
        symbols = strings[rows, depth]
        # Nothing is read past a gap or a mark.
        alive = symbols != GAP if depth == 0 else (symbols != GAP) & (strings[rows, depth - 1] >= 0)
        rows, symbols = rows[alive], symbols[alive]
        keys = (leaves[rows] - level_start) * base + symbols + N_MARKS
        firsts = renumber(keys, (n_nodes - level_start) * base)
        totals = sum_by(keys, counts[rows])
        kept = np.full(len(totals), True) if depth == 0 else totals >= least_count
        if depth and np.count_nonzero(kept) > MOST_STRINGS_PER_LENGTH:
            kept = totals > np.partition(totals, -MOST_STRINGS_PER_LENGTH - 1)[-MOST_STRINGS_PER_LENGTH - 1]
        if not kept.any():
            break
        parents.append(leaves[rows[firsts[kept]]])
        depths.append(np.full(len(parents[-1]), depth + 1))
        stays = kept[keys]
        rows = rows[stays]
        leaves[rows] = (n_nodes - 1 + np.cumsum(kept))[keys[stays]]
        level_start, n_nodes = n_nodes, n_nodes + len(parents[-1])
    return _Tree(np.concatenate(parents), np.concatenate(depths), np.arange(n_nodes) - 1, leaves)


def _given_tree(strings: Codes, given: Strings, n_symbols: int) -> _Tree:
    base = n_symbols + N_MARKS
    children: dict[int, int] = {}
    parents, depths, columns = [-1], [0], [-1]
    for column, string in enumerate(given):
        node = 0
        for symbol in string:
            child = children.setdefault(node * base + symbol + N_MARKS, len(parents))
            if child == len(parents):
                parents.append(node)
                depths.append(depths[node] + 1)
                columns.append(-1)
            node = child
        columns[node] = column
    edges = np.array([*sorted(children.items()), (np.iinfo(np.int64).max, 0)])
    leaves, rows = np.zeros(len(strings), np.int64), np.arange(len(strings))
    for depth in range(strings.shape[1]):
        keys = leaves[rows] * base + strings[rows, depth] + N_MARKS
        nearest = edges[np.searchsorted(edges[:, 0], keys)]
        found = nearest[:, 0] == keys
        rows = rows[found]
        leaves[rows] = nearest[found, 1]
    return _Tree(np.array(parents), np.array(depths), np.array(columns), leaves)
