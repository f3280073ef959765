"""The E-step: the expected counts of the training data under an HMM.

The sequences are merged into trees of prefixes, so that the work on a shared prefix is done once. The kernel
sees only transitions and a row of likelihoods for each code. ``Emissions`` makes those rows, and turns the
posteriors that come back into its own statistics.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.hmm.em import sweep
from psrf_hmm.kernels.hmm.prefix_trees import BOTTOM, IS_LAST, ROOT, TOP, build_trees, read_keys
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.kernels.simd.vector_writer import LANES
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.learning.em.family import Counts, Family, Parameters
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.ragged import Sequences

_TREE_SYMBOLS = 2048  # Trees are small, so that their rows stay in the cache.
_SEQUENCES_PER_TREE = 16
_MOST_TREE_SYMBOLS = 65_536
_SPAN_NODES = 8192
_COPIES_OF_MODEL = 24
# Work is measured as n_nodes * (n_states + 8) ** 2. A thread does about 1e10 of it in a second.
_WORK_WORTH_A_THREAD = 8e6
_WORK_PER_CALL = 2e9  # Ctrl-C gets through between calls.


class _Trees(NamedTuple):
    """The arrays that ``kernels.hmm.prefix_trees`` describes and fills."""

    parents: Codes
    symbols: Codes
    passing: Floats
    stopping: Floats
    levels: Indices
    spans: Indices


class _Scratch(NamedTuple):
    forward: Floats
    scales: Floats
    level_rows: Floats
    backward: Floats


class Tables(NamedTuple):
    """A model as ``kernels.hmm.em`` reads it."""

    k: int
    moves: Floats
    moves_back: Floats
    emissions: Floats


class EStep:
    """The E-step on one set of weighted sequences, prepared once and then run for many models."""

    def __init__(self, family: Family, sequences: Sequences, weights: Floats, n_threads: int = 1) -> None:
        self.family = family
        self.terminates, self.n_symbols = bool(sequences.terminates), len(sequences.alphabet)
        self.empty_weight = float(weights[sequences.lengths == 0].sum()) * self.terminates
        self.n_events = float(weights @ (sequences.lengths + self.terminates))
        self._trees = _build(sequences, weights, self.n_statistics)
        levels, spans = self._trees.levels, self._trees.spans
        reaches, is_last = levels[spans[:, BOTTOM] + 1], spans[:, IS_LAST] > 0
        self.n_nodes, self._largest_tree = int(reaches[is_last].sum()), int(reaches.max(initial=0))
        self._largest_span = int((reaches - levels[spans[:, TOP]]).max(initial=0))
        self._breadth = int(np.diff(levels).max(initial=0))
        self._n_threads = max(min(n_threads, int(is_last.sum())), 1)
        self._visits, self._visit_nodes = _schedule(spans, reaches - levels[spans[:, TOP] + 1])
        self._plans: dict[tuple[int, bool], list[list[Indices]]] = {}
        self._scratches: list[_Scratch] = []

    @property
    def n_statistics(self) -> int:
        """How many numbers are counted for the emissions of each state."""
        return self.n_symbols

    def emission_nanoseconds(self, n_states: int) -> float:
        """Return the nominal time that an iteration spends on emissions, outside the pass over the trees."""
        return 20 * n_states * self.n_symbols

    def check_size(self, n_states: int) -> None:
        """Refuse a model whose E-step would not fit in memory."""
        scratch = self._largest_tree + self._largest_span + self._breadth
        rows = self._n_threads * scratch + (_COPIES_OF_MODEL + self._n_threads) * (
            n_states * self.family.transitions.n_actions + self.n_statistics
        )
        check_memory(
            8 * (n_states + LANES) * rows,
            f"EM with {n_states:,} states on {self._largest_tree:,} symbols at once",
            "Use fewer states or jobs, or cut long sequences into pieces.",
        )

    def log_likelihood(self, model: Parameters) -> float:
        """Return the weighted log-likelihood alone, in a third of the time of ``expect``."""
        return self._run(model, False)[0]

    def expect(self, model: Parameters) -> tuple[float, Counts]:
        """Return the weighted log-likelihood and the expected counts, which mean nothing if it is -inf."""
        k, start = model.n_states, len(model.transitions) - 1
        log_likelihood, sums = self._run(model, True)
        moves = np.zeros((start + 1, k + 1))
        moves[:, :k], moves[:k, k] = sums[: start + 1, :k], sums[start + 1, :k]
        moves *= model.transitions
        moves[start, k] = self.empty_weight
        return log_likelihood, Counts(moves, self._emission_counts(model, sums[start + 2 : -1, :k]))

    def _emission_table(self, model: Parameters) -> Floats:
        """Return the likelihood of each code in each state."""
        return self.family.emissions.likelihoods(model.emissions)

    def _emission_counts(self, model: Parameters, sums: Floats) -> Floats:
        """Return the emissions' statistics, given what the sweeps summed for each row of that table."""
        return self.family.emissions.counts(sums)

    def _sweep(self, visits: Indices, thread: int, tables: Tables, moves: Floats, emitted: Floats) -> float:
        """Make these visits, add to the sums of ``moves`` and ``emitted``, and return the log-likelihood."""
        return sweep(visits, *self._trees[:-1], *tables, *self._scratches[thread], moves, emitted)

    def _run(self, model: Parameters, wants_counts: bool) -> tuple[float, Floats]:
        k, m = model.n_states, len(model.transitions) - 1  # With actions, there are k rows for each.
        width = k + -k % LANES
        if not self._scratches or self._scratches[0].forward.shape[1] != width:
            self.check_size(k)
            self._scratches.clear()
            self._scratches += [self._new_scratch(width) for _ in range(self._n_threads)]
        if (k, wants_counts) not in self._plans:
            self._plans[k, wants_counts] = self._plan((k + 8) ** 2, wants_counts)
        plan = self._plans[k, wants_counts]
        padded = zero_rows(2 * m + 3 + self.n_symbols, width)
        sums = [zero_rows(m + 3 + self.n_symbols, width) for _ in plan[0]]
        moves, moves_back, likelihoods = padded[: m + 2], padded[m + 2 : 2 * m + 2], padded[2 * m + 2 :]
        moves[:-1, :k] = model.transitions[:, :k]
        moves_back.reshape(-1, k, width)[..., :k] = model.transitions[:m, :k].reshape(-1, k, k).swapaxes(1, 2)
        moves[-1, :k] = model.transitions[:k, k] if self.terminates else 1.0
        likelihoods[:-1, :k], likelihoods[-1, :k] = self._emission_table(model), 1.0
        tables = Tables(k, moves, moves_back, likelihoods)

        def visit(share: tuple[int, Indices]) -> float:
            thread, visits = share
            return self._sweep(visits, thread, tables, sums[thread][: m + 2], sums[thread][m + 2 :])

        total = 0.0
        for calls_at_once in plan:
            total += sum(map_threads(visit, enumerate(calls_at_once), len(calls_at_once)))
        if self.empty_weight:
            total += (
                self.empty_weight * np.log(model.transitions[k, k]) if model.transitions[k, k] else -np.inf
            )
        return (total if np.isfinite(total) else -np.inf), sum(sums[1:], sums[0])

    def _plan(self, work_per_node: int, wants_counts: bool) -> list[list[Indices]]:
        """Divide the visits into rounds, each of one kernel call per thread. A tree stays with one thread."""
        wanted = slice(None) if wants_counts else self._visits[:, -1] == 0
        visits, work = self._visits[wanted], self._visit_nodes[wanted] * work_per_node
        n_threads = self._n_threads if self.n_nodes * work_per_node > _WORK_WORTH_A_THREAD else 1
        owners = visits[:, ROOT] * n_threads // max(self.n_nodes, 1)
        shares = [(visits[owners == n], np.cumsum(work[owners == n])) for n in range(n_threads)]
        most = max(done.max(initial=0) for _, done in shares)
        limits = np.arange(_WORK_PER_CALL, most, _WORK_PER_CALL)
        calls = [np.split(own, np.searchsorted(done, limits)) for own, done in shares]
        return [list(calls_at_once) for calls_at_once in zip(*calls, strict=True)]

    def _new_scratch(self, width: int) -> _Scratch:
        return _Scratch(
            zero_rows(self._largest_tree, width),
            np.empty((self._largest_tree, 2)),
            zero_rows(self._breadth + 1, width),
            zero_rows(self._largest_span, width),
        )


# Prepares an E-step, given what ``EStep`` takes.
NewEStep = Callable[[Family, Sequences, Floats, int], EStep]


def _schedule(spans: Indices, sizes: Indices) -> tuple[Indices, Indices]:
    """Return the visits to spans, down each tree and then back up, and the number of nodes in each."""
    numbers, goes_up = np.tile(np.arange(len(spans)), 2), np.repeat([0, 1], len(spans))
    order = np.lexsort((np.where(goes_up, -numbers, numbers), goes_up, spans[numbers, ROOT]))
    return np.column_stack([spans[numbers], goes_up])[order], sizes[numbers[order]]


def _build(sequences: Sequences, weights: Floats, n_statistics: int) -> _Trees:
    n_symbols, order = len(sequences.alphabet), _by_prefix(sequences)
    starts, ends = sequences.offsets[order], sequences.offsets[order + 1]
    lengths, total = ends - starts, len(sequences.codes)
    wide_enough = min(_SEQUENCES_PER_TREE * total // max(len(order), 1), _MOST_TREE_SYMBOLS)
    size = max(_TREE_SYMBOLS, wide_enough, 4 * n_statistics)
    firsts = np.searchsorted(np.cumsum(lengths) - lengths, np.arange(0, total, size))
    bounds = np.unique(np.append(firsts, len(order)))
    n_trees = len(bounds) - 1
    most_nodes, most_levels = (
        total + n_trees,
        int(np.maximum.reduceat(lengths, bounds[:-1]).sum()) + 2 * n_trees,
    )
    trees = _Trees(
        np.zeros(most_nodes, np.int32),
        np.zeros(most_nodes, np.int32),
        np.zeros(most_nodes),
        np.zeros(most_nodes),
        np.empty(most_levels, np.int64),
        np.empty((total // _SPAN_NODES + n_trees, 4), np.int64),
    )
    weights = np.asarray(weights, np.float64)[order]
    n_spans = build_trees(sequences.codes, starts, ends, weights, bounds, n_symbols, _SPAN_NODES, *trees)
    return trees._replace(spans=trees.spans[:n_spans])


def _by_prefix(sequences: Sequences) -> Indices:
    """Return the non-empty sequences, sorted by as many of their first symbols as are likely to be shared."""
    lengths, base = sequences.lengths, len(sequences.alphabet) + 2
    longest, per_key = int(lengths.max(initial=0)), int(62 / np.log2(base))

    def read(first: int) -> Indices:
        keys = np.empty(len(sequences), np.int64)
        read_keys(sequences.codes, sequences.offsets, first, min(first + per_key, longest), base, keys)
        return keys

    keys = read(0)
    order = np.argsort(keys)
    if longest > per_key and not np.diff(keys[order]).all():
        order = np.lexsort([read(2 * per_key), read(per_key), keys])
    return order[len(order) - np.count_nonzero(lengths) :]
