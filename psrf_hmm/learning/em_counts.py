"""The E-step: training data laid out as trees of prefixes, and its expected counts under an HMM."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.em import build_tree, forward_backward
from psrf_hmm.kernels.em_vectors import LANES
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.limits import check_memory
from psrf_hmm.models.hmm import HMM
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences

_TREE_SYMBOLS = 8192  # so that a tree's rows stay in the cache
_SEQUENCES_ABREAST = 16
_MOST_TREE_SYMBOLS = 65_536
_TREES_PER_WAVE = 32
_WORK_WORTH_A_THREAD = 1e7


class Tables(NamedTuple):
    """An HMM's probabilities, or the expected counts of the same events.

    ``moves`` is (k + 1, k + 1): its last row is the start, and its last column the end, which is 0 for an
    endless process. ``emissions`` is (k, n_symbols).
    """

    moves: Floats
    emissions: Floats

    @property
    def n_states(self) -> int:
        return len(self.emissions)


def tables_of(hmm: HMM) -> Tables:
    """Return an HMM's probabilities."""
    ends = np.zeros(hmm.n_states) if hmm.ends is None else hmm.ends
    moves = np.column_stack([np.vstack([hmm.transitions, hmm.start]), np.append(ends, hmm.empty)])
    return Tables(moves, hmm.emissions)


def hmm_of(tables: Tables, alphabet: Alphabet, terminates: bool) -> HMM:
    """Return the HMM that has these probabilities."""
    moves = tables.moves
    ends = moves[:-1, -1] if terminates else None
    return HMM(moves[-1, :-1], moves[:-1, :-1], tables.emissions, alphabet, ends, moves[-1, -1])


class Tree(NamedTuple):
    """The arrays that ``build_tree`` fills, and the size of the widest level."""

    parents: Codes
    symbols: Codes
    passing: Floats
    stopping: Floats
    levels: Indices
    breadth: int


class Forest:
    """Weighted sequences, ready for many E-steps. No result depends on ``n_threads``."""

    def __init__(self, sequences: Sequences, weights: Floats, n_threads: int = 1) -> None:
        self.terminates, self.n_symbols = bool(sequences.terminates), len(sequences.alphabet)
        self.n_threads = n_threads
        self.empty_weight = float(weights[sequences.lengths == 0].sum()) * self.terminates
        self.n_events = float(weights @ (sequences.lengths + self.terminates))
        self.trees = list(_trees(sequences, np.array(weights, np.float64)))
        self.n_nodes = sum(len(tree.parents) for tree in self.trees)
        self._largest = max((len(tree.parents) for tree in self.trees), default=0)
        self._checked_states = 0

    def check_size(self, n_states: int) -> None:
        """Refuse a model whose E-step would not fit in memory."""
        if n_states > self._checked_states:
            n_trees = len(self.trees)
            scratch = 2 * self._largest * min(self.n_threads, n_trees)
            rows = scratch + (10 + min(n_trees, _TREES_PER_WAVE)) * (n_states + self.n_symbols)
            check_memory(
                8 * (n_states + LANES) * rows,
                f"EM with {n_states} states on {self._largest} symbols at once",
                "Use fewer states or jobs, or cut long sequences into pieces.",
            )
            self._checked_states = n_states

    def log_likelihood(self, model: Tables) -> float:
        """Return the weighted log-likelihood alone, in a third of the time."""
        return self._run(model, False)[0]

    def expect(self, model: Tables) -> tuple[float, Tables]:
        """Return the weighted log-likelihood and the expected counts, which mean nothing if it is -inf."""
        k = model.n_states
        log_likelihood, sums = self._run(model, True)
        moves = np.zeros((k + 1, k + 1))
        moves[:, :k], moves[:k, k] = sums[: k + 1, :k], sums[k + 1, :k]
        moves *= model.moves
        moves[k, k] = self.empty_weight
        return log_likelihood, Tables(moves, sums[k + 2 : -1, :k].T)

    def _run(self, model: Tables, wants_counts: bool) -> tuple[float, Floats]:
        k = model.n_states
        self.check_size(k)
        width = k + -k % LANES
        padded = _aligned(2 * k + 3 + self.n_symbols, width)
        padded.fill(0.0)
        moves, moves_back, gates = padded[: k + 2], padded[k + 2 : 2 * k + 2], padded[2 * k + 2 :]
        moves[:-1, :k], moves_back[:, :k] = model.moves[:, :k], model.moves[:k, :k].T
        moves[-1, :k] = model.moves[:k, k] if self.terminates else 1.0
        gates[:-1, :k], gates[-1, :k] = model.emissions.T, 1.0
        shape = k + 2 + len(gates), width

        def visit(tree: Tree) -> tuple[float, Floats]:
            n = len(tree.parents)
            rows, sums = _aligned(2 * n + tree.breadth + 1, width), np.zeros(shape)
            scratch = rows[:n], rows[n : 2 * n], rows[2 * n :]
            value = forward_backward(
                *tree[:5], k, moves, moves_back, gates, *scratch, sums[: k + 2], sums[k + 2 :], wants_counts
            )
            return value, sums

        total, totals = 0.0, np.zeros(shape)
        n_threads = self.n_threads if self.n_nodes * (k + 8) ** 2 > _WORK_WORTH_A_THREAD else 1
        for first in range(0, len(self.trees), _TREES_PER_WAVE):
            for value, sums in map_threads(visit, self.trees[first : first + _TREES_PER_WAVE], n_threads):
                total += value
                totals += sums
        if self.empty_weight:
            total += self.empty_weight * np.log(model.moves[k, k]) if model.moves[k, k] else -np.inf
        return (total if np.isfinite(total) else -np.inf), totals


def _aligned(n_rows: int, width: int) -> Floats:
    """Return an empty matrix in which no vector straddles two lines of the cache."""
    cells = np.empty(n_rows * width + LANES)
    skip = -cells.ctypes.data // 8 % LANES
    return cells[skip : skip + n_rows * width].reshape(n_rows, width)


def _trees(sequences: Sequences, weights: Floats) -> Iterator[Tree]:
    lengths, n_symbols = sequences.lengths, len(sequences.alphabet)
    order = _by_prefix(sequences)
    if not len(order):
        return
    abreast = min(_SEQUENCES_ABREAST * int(lengths[order].mean()), _MOST_TREE_SYMBOLS)
    size = max(_TREE_SYMBOLS, abreast, 4 * n_symbols)
    batches = (np.cumsum(lengths[order]) - lengths[order]) // size
    for first, stop in pairwise([0, *np.flatnonzero(np.diff(batches)) + 1, len(order)]):
        members = order[first:stop]
        most, levels = lengths[members].sum() + 1, np.zeros(lengths[members].max() + 2, np.int64)
        arrays = np.zeros(most, np.int32), np.zeros(most, np.int32), np.zeros(most), np.zeros(most)
        build_tree(sequences.codes, sequences.offsets, weights, members, n_symbols, *arrays, levels)
        parents, symbols, passing, stopping = (array[: levels[-1]] for array in arrays)
        yield Tree(parents, symbols, passing, stopping, levels, int(np.diff(levels).max()))


def _by_prefix(sequences: Sequences) -> Indices:
    """Return the non-empty sequences, sorted by as many of their first symbols as are likely to be shared."""
    members = np.flatnonzero(sequences.lengths)
    starts, lengths = sequences.offsets[members], sequences.lengths[members]
    base = len(sequences.alphabet) + 2
    per_key = int(62 / np.log2(base))
    keys = []
    for first in range(0, min(lengths.max(initial=0), 3 * per_key), per_key):
        key = np.zeros(len(members), np.int64)
        for depth in range(first, min(first + per_key, lengths.max())):
            key = key * base + (sequences.codes.take(starts + depth, mode="clip") + 2) * (depth < lengths)
        keys.append(key)
    return members[np.lexsort(keys[::-1])] if keys else members
