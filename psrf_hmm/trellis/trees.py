"""Short sequences as trees of prefixes, on which an E-step is quicker if they share enough."""

from math import log2
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.hmm import trees
from psrf_hmm.kernels.scratch import Scratch
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.trellis.layout import Layout
from psrf_hmm.trellis.tables import Matrices, Table, Trellis

_DEEPEST = 40  # A longer sequence shares little of itself, and would need rescaling.
_LEAST_SEQUENCES = 32
_TREE_STEPS = 1024  # Trees are small, so that their rows stay in the cache.
_MOST_NODES = 0.75  # for each step. With more, sequences side by side are quicker.
_TREES_IN_A_CALL = 32


class Trees(NamedTuple):
    """What ``kernels.hmm.trees`` describes, and the layout of the sequences that are not in them."""

    nodes: tuple[Codes, Codes, Floats]
    levels: Indices
    largest: int
    rest: Layout | None

    @classmethod
    def of(cls, layout: Layout, codes: Codes) -> "Trees | None":
        """Return the trees of the short sequences, or None if those are few or share little."""
        short = np.flatnonzero((layout.lengths > 0) & (layout.lengths <= _DEEPEST))
        if len(short) < _LEAST_SEQUENCES:
            return None
        lengths, keys, base = layout.lengths[short], np.empty(len(short), np.int64), int(codes.max()) + 3
        n_steps, depth = int(lengths.sum()), int(lengths.max())
        trees.read_keys(codes, layout.offsets[short], lengths, min(int(62 / log2(base)), depth), base, keys)
        short, size = short[keys.argsort()], _TREE_STEPS * len(short) // n_steps
        weights = np.ones(len(short)) if layout.weights is None else layout.weights[short] / layout.heaviest
        levels = np.empty((-(-len(short) // size), depth + 2), np.int64)
        room = n_steps + len(levels)
        nodes = np.empty(room, np.int32), np.empty(room, np.int32), np.zeros(room)
        sequences = layout.offsets[short], layout.lengths[short], weights
        trees.build_trees(codes, sequences, size, np.zeros(len(short), np.int64), nodes, levels)
        if levels[-1, -1] > _MOST_NODES * n_steps:
            return None
        rest = layout.only(layout.lengths > _DEEPEST) if layout.longest > _DEEPEST else None
        return cls(nodes, levels, int((levels[:, -1] - levels[:, 0]).max()), rest)

    def expect(self, trellis: Trellis, n_threads: int) -> list[Any]:
        """Return the fields of ``Expectations``, in units of the heaviest weight. The first may be NaN."""
        table, matrices, k = trellis.likelihoods, trellis.transitions, trellis.n_states
        assert isinstance(table, Table) and isinstance(matrices, Matrices)
        tables = trellis.messages(0, 1), table.plain, matrices.forward[0], matrices.backward[0]

        def some_trees(first: int) -> tuple[float, Floats]:
            counts = zero_rows(2 + k + len(tables[1]), k)
            with Scratch.lent() as scratch:
                work = tuple(scratch.array("forward", 3, self.largest, counts.shape[1]))
                parts = counts[:2], counts[2 + k :], counts[2 : 2 + k]
                return trees.expect(self.nodes, self.levels[first:][:n_trees], k, tables, parts, work), counts

        n_trees = _TREES_IN_A_CALL + len(tables[1]) // 32  # A call must repay its own table of counts.
        totals, sums = zip(
            *map_threads(some_trees, range(0, len(self.levels), n_trees), n_threads), strict=True
        )
        counts = sum(sums[1:], sums[0])[:, :k]
        return [sum(totals), counts[0], counts[2 : 2 + k] * matrices.stack, counts[1], counts[3 + k :]]
