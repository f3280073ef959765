"""The one type of statistics, counted or exact, that every spectral algorithm solves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csc_array, csr_array

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.psr.moments import sum_groups
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.state.base import StateFunction

# Values of f, or their sums. Those that are seldom 0 are several times quicker to work with as a dense array.
Rows: TypeAlias = csr_array | Floats


@dataclass(frozen=True, eq=False)
class FeatureSums:
    """The sums of a state function f that go with the rows of a ``HankelStatistics``.

    Attributes
    ----------
    f : StateFunction
        Bound to the alphabet.
    columns : ndarray of shape (m,)
        The entries of f that are kept, in increasing order.
    by_row, by_past : sparse or dense array, of shapes (n_rows, m) and (n_pasts, m)
        The weighted sum of f over the positions of each row of the tests, and of the histories.
    totals : ndarray of shape (m,)
    with_tests, with_histories : sparse or dense array of shapes (n_tests, m) and (n_histories, m)
        The weighted sum of f over all positions: alone, times each test, and times each history.
    moments : sparse array of shape (m, m)
        The weighted sum of ``f fᵀ`` over all those positions.
    supports : callable
        For some columns, the total weight of the positions at which each may be nonzero, as far as sums show.
    extremes : ndarray of shape (2, m), optional
        The range in which f was seen, if it might go far outside that.
    """

    f: StateFunction
    columns: Indices
    by_row: Rows
    by_past: Rows
    totals: Floats
    with_tests: Rows
    with_histories: Rows
    moments: csr_array
    supports: Callable[[Indices], Floats]
    extremes: Floats | None = None


class Nesting(NamedTuple):
    """The length of each string, and the column of its stem, which lacks its farthest symbol, or else -1."""

    lengths: Indices
    stems: Indices


class Pools(NamedTuple):
    """The links between the pasts and the futures of many windows that share few of either.

    A million distinct windows of five symbols may hold only a few thousand strings of three. Whatever
    concerns one side alone is then computed on those strings.
    """

    weights: Floats  # (n_pasts,)
    events: Codes  # (n_pasts,)
    counts: Floats  # (n_windows,), like the next three
    pasts: Indices
    futures: Indices
    cells: Indices  # the same number for windows that have the same tests and histories
    hankel: Rows


@dataclass(frozen=True, eq=False)
class HankelStatistics:
    """Hankel matrices in factored form.

    A row is a group of positions with the same history features and the same next event. Counted rows
    are the distinct windows of the data. Exact rows are a history and an event, and hold conditional
    means. Each matrix of the paper is a weighted product of two members, so the tensor ``P_oT,H`` is
    never built. With ``pools``, a row is a distinct future, and ``histories`` has one for each past.

    Attributes
    ----------
    weights : ndarray of shape (n_rows,)
        The count or probability of each row.
    events : ndarray of shape (n_rows,)
        The code of the next symbol, or ``len(alphabet)`` for the end.
    histories : sparse array of shape (n_pasts, n_histories)
    tests : sparse array of shape (n_rows, n_tests)
        The tests on the future that begins with the row's event.
    next_tests : sparse array of shape (n_rows, n_tests)
        The tests on the future that begins after it.
    first_tests : ndarray of shape (n_tests,)
        ``P_T|ε``, the mean of the tests at the start of a sequence.
    features : FeatureSums or None
    n_starts : float
        How many sequences ``first_tests`` is the mean of. Only that of exact statistics is infinite.
    history_nesting, test_nesting : Nesting or None
        Given where the histories and tests are strings.
    """

    alphabet: Alphabet
    terminates: bool
    weights: Floats
    events: Codes
    histories: csr_array
    tests: csr_array
    next_tests: csr_array
    first_tests: Floats
    features: FeatureSums | None = None
    n_starts: float = np.inf
    history_nesting: Nesting | None = None
    test_nesting: Nesting | None = None
    pools: Pools | None = None

    @property
    def n_events(self) -> int:
        return len(self.alphabet) + self.terminates

    @cached_property
    def hankel(self) -> csr_array:
        """``P_T,H``, of shape (n_tests, n_histories), up to the total weight."""
        if self.pools is not None:
            return csr_array(self.pools.hankel)
        weighted = self.tests.T.tocsr(copy=True)
        weighted.data *= self.weights[weighted.indices]
        return weighted @ self.histories

    @cached_property
    def feature_hankel(self) -> csr_array:
        """``P_f,H``, of shape (m, n_histories), on the same scale as ``hankel``."""
        if self.features is None:
            return csr_array((0, self.histories.shape[1]))
        return csr_array(self.features.with_histories.T)

    def histories_by_row(self, basis: Floats) -> Floats:
        """Return the weighted sum of ``histories @ basis`` over the positions of each row."""
        if self.pools is None:
            return (self.histories @ basis) * self.weights[:, None]
        sums = np.zeros((len(self.weights), basis.shape[1]))
        sum_groups(self.histories @ basis, self.pools.pasts, self.pools.counts, self.pools.futures, sums)
        return sums

    def by_event(self, events: Codes, weights: Floats) -> csr_array:
        """Return the matrix, of shape (n_events, len(events)), that adds up weighted rows by their event."""
        return csc_array((weights, events, np.arange(len(events) + 1)), (self.n_events, len(events))).tocsr()

    def operator_sums(self, test_basis: Floats, history_basis: Floats) -> tuple[Floats, Floats]:
        """Return ``Uᵀ P_oT,H M``, of shape (n_symbols, a, b), and ``P_o,H M``, of shape (n_events, b).

        U, of shape (n_tests, a), is ``test_basis``, and M, of shape (n_histories, b), is ``history_basis``.
        """
        past, future = self.histories_by_row(history_basis), self.next_tests @ test_basis
        members = self.by_event(self.events, np.ones(len(past)))
        by_symbol = np.split(members.indices, members.indptr[1:-1])[: len(self.alphabet)]
        return np.array([future[rows].T @ past[rows] for rows in by_symbol]), members @ past
