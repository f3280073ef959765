"""The one type of statistics, counted or exact, that every spectral algorithm solves."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.psr.moments import sum_outer_products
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
    sums : sparse or dense array of shape (n_rows, m)
        The weighted sum of f over the positions of each row.
    moments : sparse array of shape (m, m)
        The weighted sum of ``f fᵀ`` over all those positions.
    extremes : ndarray of shape (2, m), optional
        The range in which f was seen, if it might go far outside that.
    """

    f: StateFunction
    columns: Indices
    sums: Rows
    moments: csr_array
    extremes: Floats | None = None


@dataclass(frozen=True, eq=False)
class HankelStatistics:
    """Hankel matrices in factored form.

    A row is a group of positions with the same history features and the same next event. Counted rows
    are the distinct windows of the data. Exact rows are a history and an event, and hold conditional
    means. Each matrix of the paper is a weighted product of two members, so the tensor ``P_oT,H`` is
    never built.

    Attributes
    ----------
    weights : ndarray of shape (n_rows,)
        The count or probability of each row.
    events : ndarray of shape (n_rows,)
        The code of the next symbol, or ``len(alphabet)`` for the end.
    histories : sparse array of shape (n_rows, n_histories)
    tests : sparse array of shape (n_rows, n_tests)
        The tests on the future that begins with the row's event.
    next_tests : sparse array of shape (n_rows, n_tests)
        The tests on the future that begins after it.
    first_tests : ndarray of shape (n_tests,)
        ``P_T|ε``, the mean of the tests at the start of a sequence.
    features : FeatureSums or None
    n_starts : float
        How many sequences ``first_tests`` is the mean of.
    history_lengths, test_lengths : ndarray or None
        The number of symbols in each history and test, where they are strings.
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
    history_lengths: Indices | None = None
    test_lengths: Indices | None = None

    @property
    def n_events(self) -> int:
        return len(self.alphabet) + self.terminates

    @cached_property
    def hankel(self) -> csr_array:
        """``P_T,H``, of shape (n_tests, n_histories), up to the total weight."""
        return csr_array(self.tests.T @ self.histories.multiply(self.weights[:, None]).tocsr())

    @cached_property
    def feature_hankel(self) -> csr_array:
        """``P_f,H``, of shape (m, n_histories), on the same scale as ``hankel``."""
        if self.features is None:
            return csr_array((0, self.histories.shape[1]))
        return csr_array(self.features.sums.T @ self.histories)

    @property
    def feature_totals(self) -> Floats:
        """The weighted sum of f over all positions, of shape (m,)."""
        assert self.features is not None
        return np.ones(len(self.weights)) @ self.features.sums

    @property
    def feature_tests(self) -> csr_array:
        """The weighted sum of each test times each entry of f, of shape (n_tests, m)."""
        assert self.features is not None
        return csr_array(self.tests.T @ self.features.sums)

    def feature_supports(self, columns: Indices) -> Floats:
        """Return, for some columns of f, the total weight of the rows in which each is not 0."""
        assert self.features is not None
        return self.weights @ (self.features.sums[:, columns] != 0)

    @cached_property
    def event_rows(self) -> csr_array:
        """Which rows belong to each event, of shape (n_events, n_rows)."""
        n_rows = len(self.events)
        return csr_array((np.ones(n_rows), (self.events, np.arange(n_rows))), shape=(self.n_events, n_rows))

    def operator_sums(self, test_basis: Floats, history_basis: Floats) -> tuple[Floats, Floats]:
        """Return ``Uᵀ P_oT,H M`` for every symbol and ``P_o,H M`` for every event.

        Parameters
        ----------
        test_basis : ndarray of shape (n_tests, a)
        history_basis : ndarray of shape (n_histories, b)

        Returns
        -------
        ndarray of shape (n_symbols, a, b), and ndarray of shape (n_events, b)
        """
        past = (self.histories @ history_basis) * self.weights[:, None]
        operators = np.zeros((len(self.alphabet), test_basis.shape[1], past.shape[1]))
        sum_outer_products(self.events, self.next_tests @ test_basis, past, operators)
        return operators, self.event_rows @ past
