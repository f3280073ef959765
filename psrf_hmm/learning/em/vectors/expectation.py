"""The E-step on sequences whose codes are the numbers of rows, each of which has its own likelihoods."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.kernels.hmm.densities import IMPOSSIBLE, drain_posteriors, fill_likelihoods
from psrf_hmm.kernels.hmm.em import GOES_UP, NUMBER
from psrf_hmm.kernels.hmm.prefix_trees import BOTTOM, ROOT, TOP
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.learning.em.categorical import categorical_family
from psrf_hmm.learning.em.expectation import Call, EStep, Tables, Work
from psrf_hmm.learning.em.family import Family, Parameters
from psrf_hmm.learning.em.forests import Forest
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences

_COPIES_OF_SHEET = 3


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


class Sheet(NamedTuple):
    """The codes of some spans, one span after another, and how often each occurs there."""

    rows: Indices
    weights: Floats


class RowEStep(EStep, ABC):
    """An E-step with up to as many codes as steps, whose likelihoods would not stay in the cache.

    So each span of the trees numbers its own codes, and gets their likelihoods just before it is visited.
    Their logarithms are ``statistics @ _emission_table(model) + others``, and the sums that come back are
    those of the statistics. The first statistic is always 1. The others are held for one sheet at a time,
    which ends with the span that brings it to ``sheet_rows``.
    """

    def __init__(
        self, family: Family, sequences: Sequences, weights: Floats, n_threads: int, sheet_rows: int = 1
    ) -> None:
        super().__init__(family, sequences, weights, n_threads)
        self._numbers, self._sheet_rows, self.n_symbols = np.empty(self.n_symbols, np.int32), sheet_rows, 1
        # For each span of a forest: the number of its sheet, and its place there.
        self._places: dict[Forest, list[tuple[int, slice]]] = {}
        self._sheets: list[Sheet] = []
        self._statistics: list[Floats] = []
        self._buffers: dict[int, tuple[Floats, Floats]] = {}
        for forest in self._forests:
            self._add_sheets(forest)

    @abstractmethod
    def _tabulate(self, rows: Indices) -> Floats:
        """Return the statistics of the next sheet, which has these rows."""

    @abstractmethod
    def _others(self, sheet: int, model: Parameters) -> Floats:
        """Return what the statistics leave out of the log-likelihoods: shape (n_rows, k), or (n_rows, 0)."""

    @abstractmethod
    def _use_posteriors(self, sheet: int, model: Parameters, posteriors: Floats, sums: Floats) -> None:
        """Take the posteriors of a sheet that has others. They are 0 in spans that were not visited."""

    def _rows_per_thread(self) -> int:
        sheet = min(self._sheet_rows, self.n_nodes) + self._largest_span
        return super()._rows_per_thread() + 2 * self._largest_span + _COPIES_OF_SHEET * sheet

    def _prepare(self, forest: Forest) -> None:
        if forest not in self._places:
            self._add_sheets(forest)
        for sheet in self._sheets[len(self._statistics) :]:
            self._statistics.append(self._tabulate(sheet.rows))

    def _add_sheets(self, forest: Forest) -> None:
        trees, numbers = forest.trees, self._numbers
        self._places[forest], rows, totals, n_rows = [], [], [], 0
        for n_spans, (root, top, bottom) in enumerate(forest.spans[:, [ROOT, TOP, BOTTOM]].tolist(), 1):
            nodes = slice(root + trees.levels[top + 1], root + trees.levels[bottom + 1])
            codes, order = trees.symbols[nodes].astype(np.int64), np.arange(nodes.stop - nodes.start)
            numbers[codes] = order
            rows.append(codes[numbers[codes] == order])
            numbers[rows[-1]] = order[: len(rows[-1])]
            trees.symbols[nodes] = numbers[codes]
            totals.append(sum_by(trees.symbols[nodes], trees.passing[nodes]))
            self._places[forest].append((len(self._sheets), slice(n_rows, n_rows + len(rows[-1]))))
            n_rows += len(rows[-1])
            if n_rows >= self._sheet_rows or n_spans == len(forest.spans):
                self._sheets.append(Sheet(np.concatenate(rows), np.concatenate(totals)))
                rows, totals, n_rows = [], [], 0

    def _sweep(self, call: Call, tables: Tables, work: Work) -> None:
        k, thread, places = call.model.n_states, call.thread, self._places[call.forest]
        if thread not in self._buffers or self._buffers[thread][0].shape != work.forward.shape:
            self._buffers[thread] = zero_rows(*work.forward.shape), zero_rows(*work.forward.shape)
        gates, shares = self._buffers[thread]
        tables.emissions[0, k:] = IMPOSSIBLE
        own = tables._replace(emissions=gates), work._replace(emitted=shares)
        for sheet, visits in groupby(call.visits, lambda visit: places[visit[NUMBER]][0]):
            others, posteriors = self._others(sheet, call.model), None
            for visit in visits:
                rows = places[visit[NUMBER]][1]
                statistics, weights = self._statistics[sheet][rows], self._sheets[sheet].weights[rows]
                tabled = slice(statistics.shape[1])
                scale = fill_likelihoods(statistics, tables.emissions[tabled], others[rows], weights, gates)
                super()._sweep(call._replace(visits=visit[None]), *own)
                work.log_likelihoods[visit[NUMBER]] += scale if scale > IMPOSSIBLE / 2 else np.nan
                if visit[GOES_UP]:
                    if others.size:
                        posteriors = np.zeros(others.shape) if posteriors is None else posteriors
                        posteriors[rows] = shares[: len(statistics), :k]
                    drain_posteriors(statistics, shares, work.emitted[tabled])
            if posteriors is not None:
                self._use_posteriors(sheet, call.model, posteriors, work.emitted)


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

    def __call__(self, start: Floats, transitions: Floats, log_likelihoods: Floats) -> Expectations:
        """Run it on arrays of shapes (k,), (k, k) and (n_steps, k)."""
        k = len(start)
        chain = np.zeros((k + 1, k + 1))
        chain[:k, :k], chain[k, :k] = transitions, start
        self._given, self._posteriors = (
            np.asarray(log_likelihoods, float),
            np.empty(np.shape(log_likelihoods)),
        )
        value, (moves, _) = self.expect(Parameters(chain, np.zeros((k, 1))))
        return Expectations(value, moves[k, :k], moves[:k, :k], self._posteriors)

    def _tabulate(self, rows: Indices) -> Floats:
        return np.ones((len(rows), 1))

    def _others(self, sheet: int, model: Parameters) -> Floats:
        return self._given.take(self._sheets[sheet].rows, axis=0)

    def _use_posteriors(self, sheet: int, model: Parameters, posteriors: Floats, sums: Floats) -> None:
        """A sheet is one span, and the last visit to a step is the one that counts."""
        self._posteriors[self._sheets[sheet].rows] = posteriors
