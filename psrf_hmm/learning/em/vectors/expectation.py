"""The E-step on sequences whose codes are the numbers of rows, each of which has its own likelihoods."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.kernels.hmm.densities import IMPOSSIBLE, drain_posteriors, fill_likelihoods
from psrf_hmm.kernels.hmm.prefix_trees import TOP
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.learning.em.categorical import categorical_family
from psrf_hmm.learning.em.expectation import EStep, Tables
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
    """An E-step with up to as many codes as steps, whose likelihoods would not stay in the cache.

    So each span of the trees numbers its own codes, and gets their likelihoods just before it is visited.
    ``rows`` lists the original codes, span after span, and ``row_weights`` how often each occurs there.

    The log-likelihoods of those rows are ``_statistics @ _emission_table(model) + _others``, and the sums
    that come back are those of the statistics. The first statistic is always 1.
    """

    def __init__(self, family: Family, sequences: Sequences, weights: Floats, n_threads: int = 1) -> None:
        super().__init__(family, sequences, weights, n_threads)
        trees, places = self._trees, np.empty(self.n_symbols, np.int32)
        rows, totals, n_rows, n_above = [], [], 0, 0
        # By each span's top: its place in ``rows``, and how many rows the spans above it in its tree have.
        self._rows_of: dict[int, tuple[slice, int]] = {}
        for root, top, bottom, is_last in trees.spans.tolist():
            nodes = slice(root + trees.levels[top + 1], root + trees.levels[bottom + 1])
            codes, order = trees.symbols[nodes].astype(np.int64), np.arange(nodes.stop - nodes.start)
            places[codes] = order
            rows.append(codes[places[codes] == order])
            places[rows[-1]] = order[: len(rows[-1])]
            trees.symbols[nodes] = places[codes]
            totals.append(sum_by(trees.symbols[nodes], trees.passing[nodes]))
            self._rows_of[top] = slice(n_rows, n_rows + len(rows[-1])), n_above
            n_rows, n_above = n_rows + len(rows[-1]), 0 if is_last else n_above + len(rows[-1])
        self.rows, self.row_weights = np.concatenate(rows), np.concatenate(totals)
        self._buffers: dict[int, tuple[Floats, Floats]] = {}
        self._others: Floats = np.empty((n_rows, 0))
        self._posteriors: Floats | None = None  # If there is room here, they are kept.
        self._set_statistics(np.ones((n_rows, 1)))

    def _set_statistics(self, statistics: Floats) -> None:
        self._statistics, self.n_symbols = statistics, statistics.shape[1]

    def _sweep(self, visits: Indices, thread: int, tables: Tables, moves: Floats, emitted: Floats) -> float:
        k, width = tables.k, moves.shape[1]
        if thread not in self._buffers or self._buffers[thread][0].shape[1] != width:
            self._buffers[thread] = zero_rows(self._largest_tree, k), zero_rows(self._largest_span, k)
        gates, posteriors = self._buffers[thread]
        gates[-1], coefficients, total = np.arange(width) < k, tables.emissions[:-1], 0.0
        coefficients[0, k:] = IMPOSSIBLE
        for place, (top, goes_up) in enumerate(visits[:, [TOP, -1]].tolist()):
            rows, n_above = self._rows_of[top]
            statistics, own = self._statistics[rows], Tables(*tables[:-1], gates[n_above:])
            if not goes_up:
                others, weights = self._others[rows], self.row_weights[rows]
                total += fill_likelihoods(statistics, coefficients, others, weights, own.emissions)
            total += super()._sweep(visits[place : place + 1], thread, own, moves, posteriors)
            if goes_up:
                if self._posteriors is not None:
                    self._posteriors[rows] = posteriors[: len(statistics), :k]
                drain_posteriors(statistics, posteriors, emitted[:-1])
        return total if total > IMPOSSIBLE / 2 else -np.inf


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
        self._places = np.argsort(self.rows)

    def __call__(self, start: Floats, transitions: Floats, log_likelihoods: Floats) -> Expectations:
        """Run it on arrays of shapes (k,), (k, k) and (n_steps, k)."""
        k = len(start)
        chain = np.zeros((k + 1, k + 1))
        chain[:k, :k], chain[k, :k] = transitions, start
        # A span's log-likelihoods have been read for the last time when its posteriors take their place.
        self._others = self._posteriors = np.take(np.asarray(log_likelihoods, float), self.rows, axis=0)
        value, (moves, _) = self.expect(Parameters(chain, np.zeros((k, 1))))
        return Expectations(value, moves[k, :k], moves[:k, :k], np.take(self._others, self._places, axis=0))
