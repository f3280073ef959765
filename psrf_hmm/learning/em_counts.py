"""The E-step: training data laid out as trees of prefixes, and its expected counts under an HMM."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.em import build_tree, pass_down, pass_up
from psrf_hmm.kernels.em_vectors import LANES
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.limits import check_memory
from psrf_hmm.models.hmm import HMM
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences

_TREE_SYMBOLS = 8192  # so that a tree's rows stay in the cache
_SEQUENCES_ABREAST = 16
_MOST_TREE_SYMBOLS = 65_536
_SPAN_NODES = 8192  # A kernel returns after so many nodes, which lets Ctrl-C through.
_COPIES_OF_MODEL = 24
# Work is nodes times (states + 8) squared, of which a thread does about 1e10 a second.
_WORK_WORTH_A_THREAD = 8e6
_WORK_PER_WAVE = 2e9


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


class Span(NamedTuple):
    """Some levels of a tree, as ``build_tree`` fills them, and the number in the tree of their first node."""

    parents: Codes
    symbols: Codes
    passing: Floats
    stopping: Floats
    levels: Indices
    first: int


Tree = list[Span]


class _Scratch(NamedTuple):
    forward: Floats
    scales: Floats
    backward: Floats
    level_rows: Floats


class Forest:
    """Weighted sequences, ready for many E-steps."""

    def __init__(self, sequences: Sequences, weights: Floats, n_threads: int = 1) -> None:
        self.terminates, self.n_symbols = bool(sequences.terminates), len(sequences.alphabet)
        self.empty_weight = float(weights[sequences.lengths == 0].sum()) * self.terminates
        self.n_events = float(weights @ (sequences.lengths + self.terminates))
        self._trees = list(_trees(sequences, np.array(weights, np.float64)))
        sizes = [tree[-1].first + len(tree[-1].parents) for tree in self._trees]
        self.n_nodes, self._largest_tree = sum(sizes), max(sizes, default=0)
        spans = [span for tree in self._trees for span in tree]
        self._largest_span = max((len(span.parents) for span in spans), default=0)
        self._breadth = max((int(np.diff(span.levels).max()) for span in spans), default=0)
        self._n_threads = max(min(n_threads, len(sizes)), 1)
        self._scratches: list[_Scratch] = []

    def check_size(self, n_states: int) -> None:
        """Refuse a model whose E-step would not fit in memory."""
        scratch = self._largest_tree + self._largest_span + self._breadth
        rows = self._n_threads * scratch + (_COPIES_OF_MODEL + self._n_threads) * (n_states + self.n_symbols)
        check_memory(
            8 * (n_states + LANES) * rows,
            f"EM with {n_states:,} states on {self._largest_tree:,} symbols at once",
            "Use fewer states or jobs, or cut long sequences into pieces.",
        )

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
        width = k + -k % LANES
        if not self._scratches or self._scratches[0].forward.shape[1] != width:
            self.check_size(k)
            self._scratches.clear()
            self._scratches += [self._new_scratch(width) for _ in range(self._n_threads)]
        padded = _aligned(2 * k + 3 + self.n_symbols, width)
        moves, moves_back, gates = padded[: k + 2], padded[k + 2 : 2 * k + 2], padded[2 * k + 2 :]
        moves[:-1, :k], moves_back[:, :k] = model.moves[:, :k], model.moves[:k, :k].T
        moves[-1, :k] = model.moves[:k, k] if self.terminates else 1.0
        gates[:-1, :k], gates[-1, :k] = model.emissions.T, 1.0
        n_threads = self._n_threads if self.n_nodes * (k + 8) ** 2 > _WORK_WORTH_A_THREAD else 1
        sums = [_aligned(k + 2 + len(gates), width) for _ in range(n_threads)]
        values = np.zeros(n_threads)

        def visit(thread: int, trees: list[Tree]) -> None:
            for tree in trees:
                values[thread] += _down(tree, k, moves, gates, self._scratches[thread])
                if wants_counts:
                    _up(tree, k, moves, moves_back, gates, self._scratches[thread], sums[thread])

        # Ctrl-C cannot stop other threads, so they get a little at a time.
        wave = n_threads * max(int(_WORK_PER_WAVE / ((k + 8) ** 2 * max(self._largest_tree, 1))), 1)
        for first in range(0, len(self._trees), wave):
            shares = [(n, self._trees[first + n : first + wave : n_threads]) for n in range(n_threads)]
            map_threads(lambda share: visit(*share), shares, n_threads)
        total = float(values.sum())
        if self.empty_weight:
            total += self.empty_weight * np.log(model.moves[k, k]) if model.moves[k, k] else -np.inf
        return (total if np.isfinite(total) else -np.inf), sum(sums[1:], sums[0])

    def _new_scratch(self, width: int) -> _Scratch:
        return _Scratch(
            _aligned(self._largest_tree, width),
            np.empty((self._largest_tree, 2)),
            _aligned(self._largest_span, width),
            _aligned(self._breadth + 1, width),
        )


def _down(tree: Tree, k: int, moves: Floats, gates: Floats, scratch: _Scratch) -> float:
    forward, scales, _, level_rows = scratch
    return sum(
        pass_down(
            *span[:5],
            not span.first,
            k,
            moves,
            gates,
            forward[span.first :],
            scales[span.first :],
            level_rows,
        )
        for span in tree
    )


def _up(
    tree: Tree, k: int, moves: Floats, moves_back: Floats, gates: Floats, scratch: _Scratch, sums: Floats
) -> None:
    forward, scales, backward, level_rows = scratch
    for span in reversed(tree):
        parents, symbols, _, stopping, levels, first = span
        last_level = backward[levels[-2] : levels[-1]]
        last_level[:] = 0.0 if span is tree[-1] else backward[: len(last_level)]
        rows, totals = (forward[first:], scales[first:], level_rows, backward), (sums[: k + 2], sums[k + 2 :])
        pass_up(parents, symbols, stopping, levels, not first, k, moves, moves_back, gates, *rows, *totals)


def _aligned(n_rows: int, width: int) -> Floats:
    """Return zeros in which no vector straddles two lines of the cache."""
    cells = np.zeros(n_rows * width + LANES)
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
        yield list(_spans(*arrays, levels))


def _spans(
    parents: Codes, symbols: Codes, passing: Floats, stopping: Floats, levels: Indices
) -> Iterator[Span]:
    cuts = np.searchsorted(levels[:-2], np.arange(_SPAN_NODES, levels[-2], _SPAN_NODES))
    for top, bottom in pairwise(sorted({0, *cuts.tolist(), len(levels) - 2})):
        first = int(levels[top])
        nodes = slice(first, levels[bottom + 1])
        bounds = levels[top : bottom + 2] - first
        yield Span(parents[nodes], symbols[nodes], passing[nodes], stopping[nodes], bounds, first)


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
