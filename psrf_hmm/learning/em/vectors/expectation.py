"""The E-step on sequences whose codes are the numbers of rows, each of which has its own likelihoods."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.kernels.hmm.densities import IMPOSSIBLE, drain_posteriors, fill_likelihoods
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.learning.em.categorical import categorical_family
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Family, Parameters
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences


class _RowNumbers(Alphabet):
    """The alphabet ``range(n)``, without the time that checking and indexing its labels would take."""

    is_range = True

    def __new__(cls, labels: range) -> "_RowNumbers":
        return tuple.__new__(cls, labels)

    @cached_property
    def _codes(self) -> dict[Any, int]:  # type: ignore[override]
        return dict(zip(self, self, strict=True))


def numbered(codes: Indices, offsets: Indices) -> Sequences:
    """Return endless sequences of these row numbers."""
    return Sequences(codes, offsets, _RowNumbers(range(codes.max() + 1)), False)


class RowEStep(EStep):
    """An E-step with about as many codes as steps. It keeps its tables, since they are as large as the data.

    ``rows`` lists the codes that occur, in the order in which the kernel first reads them. ``row_weights``
    says how often each occurs.
    """

    def __init__(self, family: Family, sequences: Sequences, weights: Floats, n_threads: int = 1) -> None:
        super().__init__(family, sequences, weights, n_threads)
        nodes = np.flatnonzero(self._trees.passing)
        codes, places = self._trees.symbols[nodes], np.empty(self.n_symbols, np.int64)
        places[codes[::-1]] = nodes[::-1]
        self.rows = codes[places[codes] == nodes].astype(np.int64)
        self.n_symbols = len(self.rows)
        places[self.rows] = np.arange(self.n_symbols)
        self._trees.symbols[nodes] = places[codes]
        self.row_weights = sum_by(places[codes], self._trees.passing[nodes])
        self._kept: dict[tuple[int, int], tuple[Floats, list[Floats]]] = {}

    def _tables(self, k: int, n_threads: int) -> tuple[Floats, list[Floats]]:
        """Reuse the last tables. ``_emission_counts`` must leave the first thread's posteriors at 0."""
        if (k, n_threads) not in self._kept:
            self._kept.clear()
            self._kept[k, n_threads] = super()._tables(k, n_threads)
        padded, sums = self._kept[k, n_threads]
        sums[0][: k + 2] = 0.0
        for own in sums[1:]:
            own[:] = 0.0
        return padded, sums

    def _fill(self, statistics: Floats, coefficients: Floats, others: Floats, likelihoods: Floats) -> float:
        """Do as ``fill_likelihoods``. The first statistic is 1 in every row, and shuts out the padding."""
        k = coefficients.shape[1]
        padded = zero_rows(len(coefficients), k)
        padded[:, :k], padded[0, k:] = coefficients, IMPOSSIBLE
        total = fill_likelihoods(statistics, padded, others, self.row_weights, likelihoods)
        return total if total > IMPOSSIBLE / 2 else -np.inf

    def _drain(self, statistics: Floats, posteriors: Floats, k: int) -> Floats:
        """Return the expected statistics, shape (n_statistics, k), and clear the posteriors."""
        sums = zero_rows(statistics.shape[1], k)
        drain_posteriors(statistics, posteriors, sums)
        return sums[:, :k]


class Expectations(NamedTuple):
    """What one E-step finds. The counts mean nothing if the log-likelihood is -inf."""

    log_likelihood: float
    start: Floats  # (k,)
    transitions: Floats  # (k, k)
    posteriors: Floats  # (n_steps, k)


class LikelihoodEStep(RowEStep):
    """The E-step for a caller who computes the log-likelihood of each step in each state.

    It is prepared once, for sequences that begin and end at ``offsets`` and are not all empty. A possible
    step is taken to be at least 1e-200 times as likely in any state as in its best. That changes a result
    only if zeros, or numbers nearly as small, in the chain keep it from the states that suit the data.
    """

    n_statistics = 1

    def __init__(self, offsets: Indices, n_threads: int = 1) -> None:
        sequences = numbered(np.arange(offsets[-1]), offsets)
        super().__init__(categorical_family(sequences), sequences, np.ones(len(sequences)), n_threads)
        self._ones, self._places = np.ones((self.n_symbols, 1)), np.argsort(self.rows)

    def __call__(self, start: Floats, transitions: Floats, log_likelihoods: Floats) -> Expectations:
        """Run it on arrays of shapes (k,), (k, k) and (n_steps, k)."""
        k = len(start)
        chain = np.zeros((k + 1, k + 1))
        chain[:k, :k], chain[k, :k] = transitions, start
        value, (moves, posteriors) = self.expect(Parameters(chain, np.asarray(log_likelihoods, float).T))
        return Expectations(value, moves[k, :k], moves[:k, :k], posteriors.T)

    def _fill_likelihoods(self, model: Parameters, likelihoods: Floats) -> float:
        given = np.take(model.emissions.T, self.rows, axis=0)
        return self._fill(self._ones, np.zeros((1, model.n_states)), given, likelihoods)

    def _emission_counts(self, model: Parameters, posteriors: Floats) -> Floats:
        in_order = np.take(posteriors, self._places, axis=0)[:, : model.n_states]
        posteriors[:] = 0.0
        return in_order.T
