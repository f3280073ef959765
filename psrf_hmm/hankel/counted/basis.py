"""From counts of windows to Hankel statistics, on the frequent strings, given strings or features."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Codes, Floats, Indices, sum_by
from psrf_hmm.hankel.counted.row_sums import sum_rows
from psrf_hmm.hankel.counted.window_features import Features, FeatureTable, feature_table
from psrf_hmm.hankel.counted.windows import WindowCounts, distinct_windows, renumber
from psrf_hmm.hankel.statistics import FeatureSums, HankelStatistics, Nesting, Pools, Rows
from psrf_hmm.kernels.psr.counting import AFTER_END, BEFORE_START, N_MARKS, trace_paths
from psrf_hmm.sequences.alphabet import GAP

Strings = Sequence[tuple[int, ...]]

MOST_STRINGS_PER_LENGTH = 3000
# Fewer windows than this are quick to solve unpooled, which also estimates the spread of f better.
FEWEST_TO_POOL = 20_000
_WINDOWS_PER_STRING = 2.5  # on each side, for pooling to save time
_MOST_POOLED_STRINGS = 50_000  # Each gets a dense row of up to twice the rank.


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
    def nesting(self) -> Nesting:
        used = np.flatnonzero(self.columns >= 0)
        used = used[np.argsort(self.columns[used])]
        return Nesting(self.depths[used], np.where(self.depths > 1, self.columns[self.parents], -1)[used])


_Basis = _Tree | FeatureTable


class _Side(NamedTuple):
    """The strings on one side of the windows, each with the event, and the string that each window has."""

    strings: Codes
    weights: Floats
    numbers: Indices


def hankel_statistics(counted: WindowCounts, basis: Basis, with_ends: bool) -> HankelStatistics | None:
    """Return the statistics of the windows, or None if there is no window to use.

    With ``with_ends`` the end of a sequence is an event. Otherwise it is a cut, past which tests are
    unknown, so the windows that reach it are left out.
    """
    history, n_symbols = counted.shape.history, len(counted.alphabet)
    used = np.arange(len(counted.counts)) if with_ends else np.flatnonzero(counted.tokens[:, -1] != AFTER_END)
    if not len(used):
        return None
    counts = counted.counts[used]
    past, future, is_pooled = _sides(counted, used, counts)
    histories, tests = _history_basis(past, counted, basis), _test_basis(future, counted, basis)
    (now, following), leaves = np.split(tests.leaves, 2), histories.leaves
    events, rows = _events(future.strings[:, 0], n_symbols), future.numbers

    is_first = (past.strings[:, history - 1] == BEFORE_START)[past.numbers]
    starts = sum_by(now[rows[is_first]], counts[is_first])
    opening = starts if starts.any() else sum_by(now, future.weights)
    first_tests = opening[opening > 0] @ tests.rows(np.flatnonzero(opening)) / opening.sum()

    pools = None
    if is_pooled:
        longest_tests, longest_histories = now[rows], leaves[past.numbers]
        hankel = _pooled_hankel(tests, longest_tests, histories, longest_histories, counts)
        cells = longest_tests * histories.size + longest_histories
        pools = Pools(
            past.weights, _events(past.strings[:, -1], n_symbols), counts, past.numbers, rows, cells, hankel
        )
    else:  # Windows that differ only past the basis become one row.
        rows = (now * tests.size + following) * (n_symbols + 1) + events.astype(np.int64)
        n_futures = len(renumber(rows, tests.size**2 * (n_symbols + 1)))
        rows = rows * histories.size + leaves
        firsts = renumber(rows, n_futures * histories.size)
        now, following, leaves, events = now[firsts], following[firsts], leaves[firsts], events[firsts]
    weights = future.weights if pools else sum_by(rows, counts)
    both = histories.rows(leaves), tests.rows(now)
    features = _feature_sums(counted, used, rows, both, pools, with_ends)
    rest = tests.rows(following), first_tests, features, float(starts.sum()), histories.nesting, tests.nesting
    return HankelStatistics(counted.alphabet, with_ends, weights, events, both[0], both[1], *rest, pools)


def _sides(counted: WindowCounts, used: Indices, counts: Floats) -> tuple[_Side, _Side, bool]:
    """Return the pasts and futures of the used windows, and whether they are pooled or one for each."""
    (history, test, _), sides = counted.shape, []
    if len(counted.counts) >= FEWEST_TO_POOL:
        starts = used * counted.shape.width
        for first, width in (0, history + 1), (history, test + 1):
            numbers, strings = distinct_windows(
                counted.tokens.ravel()[first:], starts, width, len(counted.alphabet)
            )
            if len(strings) > min(len(counted.counts) / _WINDOWS_PER_STRING, _MOST_POOLED_STRINGS):
                break
            sides.append(_Side(strings, sum_by(numbers, counts), numbers))
        else:
            return sides[0], sides[1], True
    tokens, numbers = counted.tokens.take(used, axis=0), np.arange(len(used))
    past, future = (_Side(each, counts, numbers) for each in (tokens[:, : history + 1], tokens[:, history:]))
    return past, future, False


def _events(tokens: Codes, n_symbols: int) -> Codes:
    return np.where(tokens == AFTER_END, n_symbols, tokens).astype(np.int32)


def _pooled_hankel(tests: _Basis, rows: Indices, histories: _Basis, columns: Indices, counts: Floats) -> Rows:
    """Return ``P_T,H`` from the table of each window's longest test, ``rows``, by its longest history."""
    by_window = csr_array((counts, columns, np.arange(len(counts) + 1)), (len(counts), histories.size))
    table = sum_rows(by_window, rows, tests.size, np.ones(len(rows)))
    return tests.rows(np.arange(tests.size)).T.tocsr() @ table @ histories.rows(np.arange(histories.size))


def _feature_sums(
    counted: WindowCounts, used: Indices, rows: Indices, strings: Any, pools: Pools | None, with_ends: bool
) -> FeatureSums | None:
    """``rows`` has the row of each used window, and ``strings`` is the matrices of histories and of tests."""
    if (features := counted.features) is None:
        return None
    (f, columns, sums, inner_moments, end_moments, extremes), (histories, tests) = features, strings
    is_used = np.zeros(len(counted.counts))
    is_used[used] = 1.0

    def summed(sums: Rows, numbers: Indices, n_groups: int) -> Rows:
        groups = np.zeros(len(is_used), np.int64)
        groups[used] = numbers
        return sum_rows(sums, groups, n_groups, is_used)

    def supports(some: Indices) -> Floats:
        cells = (rows if pools is None else pools.cells).copy()
        n_cells = bound if (bound := int(cells.max()) + 1) <= len(cells) else len(renumber(cells, bound))
        by_cell = summed(sums[:, some], cells, n_cells) if pools else by_row[:, some]
        return sum_by(cells, counted.counts[used]) @ (by_cell != 0)

    by_row = summed(sums, rows, tests.shape[0])
    by_past = summed(sums, pools.pasts, histories.shape[0]) if pools else by_row
    products = is_used @ sums, tests.T.tocsr() @ by_row, histories.T.tocsr() @ by_past
    moments = inner_moments + end_moments if with_ends else inner_moments
    return FeatureSums(f, columns, by_row, by_past, *products, moments, supports, extremes)


def _history_basis(past: _Side, counted: WindowCounts, basis: Basis) -> _Basis:
    """Histories are read backwards. A prefix is a history that reaches back to the start."""
    strings, alphabet, (length, _, prefixes) = past.strings[:, -2::-1], counted.alphabet, counted.shape
    if basis.history_features is not None:
        return feature_table(basis.history_features, strings, alphabet, True, basis.standardize)
    if basis.histories is not None:
        marked = [(history[::-1] + (BEFORE_START,) * prefixes)[:length] for history in basis.histories]
        return _given_tree(strings, marked, len(alphabet))
    tree = _frequent_tree(strings, past.weights, len(alphabet), basis.least_count)
    if prefixes:
        whole = np.bincount(tree.leaves, minlength=tree.size) > 0
        return tree._replace(columns=np.where(whole, np.cumsum(whole) - 1, -1))
    return tree._replace(columns=tree.columns + 1) if basis.with_empty else tree


def _test_basis(future: _Side, counted: WindowCounts, basis: Basis) -> _Basis:
    """Half of the leaves are of the tests that begin with the event, and the rest begin after it."""
    strings, n_symbols = np.vstack([future.strings[:, :-1], future.strings[:, 1:]]), len(counted.alphabet)
    if basis.test_features is not None:
        return feature_table(basis.test_features, strings, counted.alphabet, False, basis.standardize)
    if basis.tests is None:
        return _frequent_tree(strings, np.tile(future.weights / 2, 2), n_symbols, basis.least_count)
    marked = [tuple(AFTER_END if code == n_symbols else code for code in test) for test in basis.tests]
    return _given_tree(strings, marked, n_symbols)


def _frequent_tree(
    strings: Codes, counts: Floats, n_symbols: int, least_count: float, is_given: bool = False
) -> _Tree:
    """Return the beginnings of ``strings`` that have ``least_count``, grown one length at a time.

    Unless the basis ``is_given``, every single symbol is kept, and only the commonest of each greater length.
    """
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
        kept = totals >= (least_count if depth or is_given else 0)
        if depth and not is_given and np.count_nonzero(kept) > MOST_STRINGS_PER_LENGTH:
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
    """Return the tree of the ``given`` strings, which are the frequent ones if no other string counts."""
    padded = np.array([string + (GAP,) * (strings.shape[1] - len(string)) for string in given], np.int32)
    counts = np.repeat([1.0, 0.0], [len(given), len(strings)])
    tree = _frequent_tree(np.vstack([padded, strings]), counts, n_symbols, 1.0, is_given=True)
    columns = np.full(tree.size, -1)
    columns[tree.leaves[: len(given)]] = np.arange(len(given))
    return tree._replace(columns=columns, leaves=tree.leaves[len(given) :])
