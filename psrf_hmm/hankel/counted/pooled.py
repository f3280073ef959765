"""Statistics of many windows that share few pasts and futures: a table of each, and the links between them.

A million positions can show nearly a million windows of five symbols, yet only a few thousand strings of
three. Whatever concerns one side alone is then computed on the table of that side.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Codes, Floats, Indices, sum_by
from psrf_hmm.hankel.counted.basis import Basis, frequent_tree, history_tree
from psrf_hmm.hankel.counted.row_sums import arrays_of, sum_rows, sum_rows_densely
from psrf_hmm.hankel.counted.windows import WindowCounts, renumber
from psrf_hmm.hankel.statistics import FeatureSums, HankelStatistics, Rows
from psrf_hmm.kernels.psr.counting import AFTER_END, BEFORE_START, N_MARKS
from psrf_hmm.kernels.psr.moments import add_projected_rows, number_strings
from psrf_hmm.kernels.simd.rows import padded, zero_rows

# Fewer windows than this are quick to solve unpooled, which also estimates the spread of f better.
FEWEST_TO_POOL = 20_000
_MOST_STRINGS = 50_000  # Each gets a dense row of up to twice the rank.
_MOST_SLOTS = 2**24


class Side(NamedTuple):
    """The distinct strings on one side of the windows. Each includes the event."""

    strings: Codes
    weights: Floats
    events: Codes
    numbers: Indices  # the string of each window, or one past the last for a window that is left out

    def sums(self, pointers: Indices, columns: Indices, values: Floats, basis: Floats) -> Floats:
        """Return ``matrix @ basis`` summed by string, for a sparse matrix with a row for each window."""
        sums = zero_rows(len(self.strings) + 1, basis.shape[1])
        if basis.size:
            add_projected_rows(pointers, columns, values, padded(basis), self.numbers, sums)
        return sums[:-1, : basis.shape[1]]


class PooledStatistics:
    """What ``hankel_statistics`` finds on the frequent strings, without a row for each window.

    Attributes
    ----------
    marginal : HankelStatistics
        A row for each future, in which the histories and the sums of f are left as 0.
    histories : sparse array of shape (n_pasts, n_histories)
    """

    def __init__(
        self,
        counted: WindowCounts,
        basis: Basis,
        with_ends: bool,
        past: Side,
        future: Side,
        cells_per_window: float,
    ) -> None:
        self.counted, self.past, self.future = counted, past, future
        n_symbols, backwards = len(counted.alphabet), past.strings[:, -2::-1]
        self._history_tree = history_tree(backwards, past.weights, n_symbols, basis, counted.shape.prefixes)
        self.histories = self._history_tree.rows(self._history_tree.leaves)
        self.history_lengths = self._history_tree.lengths
        both = np.vstack([future.strings[:, :-1], future.strings[:, 1:]])
        self._test_tree = frequent_tree(both, np.tile(future.weights / 2, 2), n_symbols, basis.least_count)
        tests, next_tests = map(self._test_tree.rows, np.split(self._test_tree.leaves, 2))
        n_cells = self._test_tree.size * self._history_tree.size
        self._is_crowded = n_cells <= cells_per_window * len(counted.counts)
        self._sums_by_side: dict[bool, Floats] = {}

        firsts = np.flatnonzero(counted.tokens[:, counted.shape.history - 1] == BEFORE_START)
        starts = sum_by(future.numbers[firsts], counted.counts[firsts], len(future.strings) + 1)[:-1]
        opening, features = starts if starts.any() else future.weights, None
        if (f := counted.features) is not None:
            moments = f.inner_moments + f.end_moments if with_ends else f.inner_moments
            no_sums = csr_array((len(future.strings), len(f.columns)))
            features = FeatureSums(f.f, f.columns, no_sums, moments, f.extremes)
        self.marginal = HankelStatistics(
            counted.alphabet,
            with_ends,
            future.weights,
            future.events,
            csr_array((len(future.strings), self.histories.shape[1])),
            tests,
            next_tests,
            opening @ tests / opening.sum(),
            features,
            float(starts.sum()),
            test_lengths=self._test_tree.lengths,
        )

    def histories_by_future(self, basis: Floats) -> Floats:
        """Return the weighted sum of ``histories @ basis`` over each future."""
        counts, projected = self.counted.counts, np.vstack([self.histories @ basis, np.zeros(basis.shape[1])])
        return self.future.sums(np.arange(len(counts) + 1), self.past.numbers, counts, projected)

    def features_by(self, side: Side, basis: Floats) -> Floats:
        """Return the weighted sum of ``f @ basis`` over each string of a side."""
        if self.counted.features is None:
            return np.zeros((len(side.strings), 0))
        if (sums := self._features_by_string(side)) is not None:
            return sums @ basis
        return side.sums(*arrays_of(self.counted.features.sums), basis)

    def _features_by_string(self, side: Side) -> Floats | None:
        """Return the sum of f over each string of a side, unless that is larger than its sums by window."""
        sums, n_strings, key = self._feature_sums, len(side.strings), side is self.past
        if key not in self._sums_by_side and n_strings * sums.shape[1] <= sums.size:
            ones = np.ones(len(side.numbers))
            self._sums_by_side[key] = sum_rows_densely(sums, side.numbers, n_strings + 1, ones)[:-1]
        return self._sums_by_side.get(key)

    def _features_by_node(self, side: Side, leaves: Indices, n_nodes: int) -> Rows:
        """Return the sum of f over the strings of a side that have each leaf."""
        if (sums := self._features_by_string(side)) is not None:
            return sum_rows(sums, leaves, n_nodes, np.ones(len(leaves)))
        nodes = np.append(leaves, n_nodes).take(side.numbers)
        return sum_rows(self._feature_sums, nodes, n_nodes + 1, np.ones(len(nodes)))[:-1]

    @property
    def _feature_sums(self) -> Rows:
        assert self.counted.features is not None
        return self.counted.features.sums

    @cached_property
    def _features_by_test(self) -> Rows:
        tree = self._test_tree
        return self._features_by_node(self.future, tree.leaves[: len(self.future.strings)], tree.size)

    @property
    def feature_totals(self) -> Floats:
        """As in ``HankelStatistics``, like the next two."""
        return self._features_by_test.sum(axis=0)

    @property
    def feature_tests(self) -> csr_array:
        return csr_array(self._test_tree.rows(np.arange(self._test_tree.size)).T @ self._features_by_test)

    @property
    def feature_hankel(self) -> csr_array:
        tree = self._history_tree
        by_history = self._features_by_node(self.past, tree.leaves, tree.size)
        return csr_array(by_history.T @ tree.rows(np.arange(tree.size)))

    def feature_supports(self, columns: Indices) -> Floats:
        """Return, for some columns of f, the weight of the cells of test and history where each is not 0."""
        numbers, weights, _ = self._cells
        sums = sum_rows(self._feature_sums[:, columns], numbers, len(weights), np.ones(len(numbers)))
        return weights @ (sums != 0)

    @cached_property
    def _cells(self) -> tuple[Indices, Floats, Indices]:
        """Number the cells that may occur in a table of longest tests by longest histories.

        Return each window's number, and the weight and place of each. A spare row holds what is left out.
        """
        n_tests, n_histories = self._test_tree.size, self._history_tree.size
        tests = np.append(self._test_tree.leaves[: len(self.future.strings)], n_tests)
        numbers = (tests * n_histories).take(self.future.numbers)
        numbers += np.append(self._history_tree.leaves, 0).take(self.past.numbers)
        if self._is_crowded:
            places = np.arange((n_tests + 1) * n_histories)
        else:
            places = numbers.copy()[renumber(numbers, (n_tests + 1) * n_histories)]
        weights = sum_by(numbers, self.counted.counts, len(places))
        weights[places >= n_tests * n_histories] = 0.0
        return numbers, weights, places

    @cached_property
    def hankel(self) -> csr_array | Floats:
        """``P_T,H``, as in ``HankelStatistics``. It is dense where the windows could fill much of it."""
        trees, (_, weights, places) = (self._test_tree, self._history_tree), self._cells
        test_paths, history_paths = (tree.rows(np.arange(tree.size)) for tree in trees)
        n_tests, n_histories = (tree.size for tree in trees)
        if self._is_crowded:
            return test_paths.T @ weights.reshape(-1, n_histories)[:-1] @ history_paths
        tests, histories = np.divmod(places, n_histories)
        by_history = csr_array((weights, histories, np.arange(len(weights) + 1)), (len(weights), n_histories))
        table = sum_rows(by_history, tests, n_tests + 1, np.ones(len(weights)))[:-1]
        return csr_array(test_paths.T.tocsr() @ table @ history_paths)


def pooled_statistics(
    counted: WindowCounts,
    basis: Basis,
    with_ends: bool,
    windows_per_string: float = 2.5,
    cells_per_window: float = 2,
) -> PooledStatistics | None:
    """Return the statistics in this form, or None where that would save nothing or the basis is given.

    Pooling needs at least ``windows_per_string`` distinct windows for each string of a side. The table of
    tests by histories is dense if it has at most ``cells_per_window`` cells for each window.
    """
    given = basis.tests, basis.histories, basis.test_features, basis.history_features
    if any(part is not None for part in given):
        return None
    history, width = counted.shape.history, counted.shape.width
    past = _side(counted, with_ends, 0, history + 1, windows_per_string)
    future = past and _side(counted, with_ends, history, width, windows_per_string)
    return (
        PooledStatistics(counted, basis, with_ends, past, future, cells_per_window)
        if past and future
        else None
    )


def _side(
    counted: WindowCounts, with_ends: bool, first: int, stop: int, windows_per_string: float
) -> Side | None:
    n_symbols, n_windows = len(counted.alphabet), len(counted.counts)
    base, most = n_symbols + N_MARKS, min(int(n_windows / windows_per_string), _MOST_STRINGS)
    if base ** (stop - first) > _MOST_SLOTS:
        return None
    slots, numbers = np.zeros(base ** (stop - first), np.int32), np.empty(n_windows, np.int64)
    firsts, weights = np.empty(most, np.int64), np.zeros(most)
    tokens = np.ascontiguousarray(counted.tokens)
    size = number_strings(
        tokens, counted.counts, first, stop, base, with_ends, slots, numbers, firsts, weights
    )
    if size <= 0:
        return None
    events = tokens[firsts[:size], counted.shape.history]
    events = np.where(events == AFTER_END, n_symbols, events).astype(np.int32)
    return Side(tokens[firsts[:size], first:stop], weights[:size], events, numbers)
