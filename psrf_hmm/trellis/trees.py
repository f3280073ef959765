"""Short sequences as trees of prefixes, on which an E-step is quicker if they share enough."""

from math import log2
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.hmm import trees
from psrf_hmm.kernels.scratch import Scratch
from psrf_hmm.kernels.simd.rows import padded, zero_rows
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.trellis.layout import Layout
from psrf_hmm.trellis.tables import Matrices, Table, Trellis

_DEEPEST = 40  # A longer sequence shares little of itself, and would need rescaling.
_LEAST_SEQUENCES = 32
_TREE_STEPS = 1024  # Trees are small, so that their rows stay in the cache.
_MOST_NODES = 0.75  # for each step. With more, sequences side by side are quicker.
_TREES_IN_A_CALL = 32
# With a stack, large trees let many nodes share each reading of a matrix, which repays even deep ones.
_STACK_DEEPEST, _STACK_TREE_STEPS = 80, 16_000


class Trees(NamedTuple):
    """What ``kernels.hmm.trees`` describes, and the layout of the sequences that are not in them."""

    nodes: tuple[Codes, Codes, Floats]
    levels: Indices
    largest: int
    rest: Layout | None
    follows: Codes

    @classmethod
    def of(
        cls, layout: Layout, codes: Codes, choices: Any = None, last_choices: Any = None
    ) -> "Trees | None":
        """Return the trees of the short sequences, or None if those are few or share little.

        Any choice of a matrix must follow from the code before it, as in an automaton.
        """
        follows, deepest, tree_steps = np.zeros(0, np.int32), _DEEPEST, _TREE_STEPS
        if choices is not None:
            after, is_filled = np.roll(choices, -1), layout.lengths > 0
            after[layout.offsets[1:][is_filled] - 1] = last_choices[is_filled]
            follows = np.zeros(codes.max(initial=0) + 2, np.int32)
            deepest, tree_steps = _STACK_DEEPEST, _STACK_TREE_STEPS
            follows[codes + 1] = after
            if (follows[codes + 1] != after).any():
                return None
        short = np.flatnonzero((layout.lengths > 0) & (layout.lengths <= deepest))
        if len(short) < _LEAST_SEQUENCES:
            return None
        lengths, keys, base = layout.lengths[short], np.empty(len(short), np.int64), int(codes.max()) + 3
        n_steps, depth = int(lengths.sum()), int(lengths.max())
        trees.read_keys(codes, layout.offsets[short], lengths, min(int(62 / log2(base)), depth), base, keys)
        short, size = short[keys.argsort()], tree_steps * len(short) // n_steps
        weights = np.ones(len(short)) if layout.weights is None else layout.weights[short] / layout.heaviest
        levels = np.empty((-(-len(short) // size), depth + 2), np.int64)
        room = n_steps + len(levels)
        nodes = np.empty(room, np.int32), np.empty(room, np.int32), np.zeros(room)
        sequences = layout.offsets[short], layout.lengths[short], weights
        trees.build_trees(codes, sequences, size, np.zeros(len(short), np.int64), nodes, levels)
        if len(follows):
            nodes = _by_choice(nodes, levels, follows)
        elif levels[-1, -1] > _MOST_NODES * n_steps:
            return None
        rest = layout.only(layout.lengths > deepest) if layout.longest > deepest else None
        return cls(nodes, levels, int((levels[:, -1] - levels[:, 0]).max()), rest, follows)

    def expect(self, trellis: Trellis, n_threads: int) -> list[Any]:
        """Return the fields of ``Expectations``, in units of the heaviest weight. The first may be NaN."""
        table, matrices, k = trellis.likelihoods, trellis.transitions, trellis.n_states
        assert isinstance(table, Table) and isinstance(matrices, Matrices)
        ends, n_rows = np.ones(k) if trellis.ends is None else trellis.ends, len(matrices.stack) * k
        if trellis.layout.own_starts:  # One sequence stands for all that have its last choice.
            examples = np.zeros(len(matrices.stack), np.int64)
            examples[trellis.last_choices] = np.arange(len(ends))
            ends = ends[examples]
        borders = padded(np.vstack([trellis.start, ends]))
        tables, b = (borders, table.plain, matrices.forward[0], matrices.backward[0]), len(borders)

        def some_trees(first: int) -> tuple[float, Floats]:
            counts, levels = zero_rows(b + n_rows + len(tables[1]), k), self.levels[first:][:n_trees]
            with Scratch.lent() as scratch:
                work = tuple(scratch.array("forward", 3, self.largest, counts.shape[1]))
                parts = counts[:b], counts[b + n_rows :], counts[b : b + n_rows]
                return trees.expect(self.nodes, levels, self.follows, k, tables, parts, work), counts

        n_trees = _TREES_IN_A_CALL + len(tables[1]) // 32  # A call must repay its own table of counts.
        firsts = range(0, len(self.levels), n_trees)
        totals, sums = zip(*map_threads(some_trees, firsts, n_threads), strict=True)
        counts = sum(sums[1:], sums[0])[:, :k]
        start, ends = counts[0], counts[1]
        if trellis.layout.own_starts:
            start, ends = np.zeros((2, trellis.layout.n_sequences, k))
            start[0] = counts[0]
            np.add.at(ends, examples, counts[1:b])
        moves = counts[b : b + n_rows].reshape(-1, k, k) * matrices.stack
        return [sum(totals), start, moves, ends, counts[b + n_rows + 1 :]]


def _by_choice(nodes: tuple[Codes, Codes, Floats], levels: Indices, follows: Codes) -> Any:
    """Return the nodes with those of each level in the order of the matrices that follow them."""
    sizes, n = np.diff(levels), levels[-1, -1]
    parents, codes, stopping = nodes[0][:n], nodes[1][:n], nodes[2][:n]
    parents[levels[:, 0]] = codes[levels[:, 0]] = 0  # A root has neither.
    keys = np.arange(sizes.size).repeat(sizes.ravel()) * (int(follows.max()) + 1) + follows[codes + 1]
    order, roots = np.argsort(keys, kind="stable"), levels[:, 0].repeat(sizes.sum(axis=1))
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return (places[parents + roots] - roots).astype(np.int32)[order], codes[order], stopping[order]
