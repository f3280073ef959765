"""Summing regression trees, which correct the log-probability of each event."""

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.interrupts import poll, reraise

LEAF = -1
BLOCK = 256  # Rows that pass a tree together.
FEWEST_TOGETHER = 24
_COST_OF_A_TREE = 64

# The fields of ``models.ensemble.boosted.Trees``, which explains them.
Forest = tuple[Indices, Indices, Indices, Floats, Indices, Indices, Floats]


@borrowing_kernel
def add_trees(trees: Forest, cells: Floats, shifts: Floats) -> None:
    """Add each tree's leaf to ``shifts[event, row]``, for a few rows.

    ``cells`` has a row for each column of the table, and then one for each event's log-probability.
    """
    roots, events, columns, values, children, code_offsets, codes = trees
    width = len(cells) - len(shifts)
    for tree in range(len(roots)):
        for row in range(cells.shape[1]):
            node, event = np.uint64(roots[tree]), events[tree]
            while columns[node] != LEAF:
                column, low, high = columns[node], code_offsets[node], code_offsets[node + np.uint64(1)]
                x = cells[np.uint64(column if column < width else width + event), row]
                side = int(x > values[node])
                if low < high:
                    while high - low > 1:
                        middle = (low + high) >> 1
                        low, high = (middle, high) if codes[np.uint64(middle)] <= x else (low, middle)
                    side = int(codes[np.uint64(low)] != x)
                node = np.uint64(children[node, np.uint64(2 if np.isnan(x) else side)])
            shifts[np.uint64(event), row] += values[node]


@borrowing_kernel
def add_trees_together(trees: Forest, cells: Floats, shifts: Floats, work: Floats) -> None:
    """Do the same for many rows. ``work`` has ``BLOCK`` cells for each node of the largest tree.

    Every node is evaluated for a block of rows, from the leaves up. That has no branches, and so vectorises.
    """
    roots, events, columns, values, children, code_offsets, codes = trees
    spent, width = 0, len(cells) - len(shifts)
    for first in range(0, cells.shape[1], BLOCK):
        spent, n = poll(spent, _COST_OF_A_TREE * BLOCK * len(roots)), min(BLOCK, cells.shape[1] - first)
        if spent < 0:
            return reraise()
        for tree in range(len(roots)):
            root, event = roots[tree], events[tree]
            for node in range((roots[tree + 1] if tree + 1 < len(roots) else len(columns)) - 1, root - 1, -1):
                out, column, value = work[node - root], columns[node], values[node]
                if column == LEAF:
                    for i in range(n):
                        out[i] = value
                    continue
                x = cells[column if column < width else width + event, first:]
                yes, no = work[children[node, 0] - root], work[children[node, 1] - root]
                unknown = work[children[node, 2] - root]
                bound = value if code_offsets[node] == code_offsets[node + 1] else np.nan
                for i in range(n):
                    below, above, neither = yes[i], no[i], unknown[i]
                    out[i] = below if x[i] <= bound else above if x[i] == x[i] else neither
                for place in range(code_offsets[node], code_offsets[node + 1]):
                    code = codes[place]
                    for i in range(n):
                        listed, other = yes[i], out[i]
                        out[i] = listed if x[i] == code else other
            total = shifts[event, first:]
            for i in range(n):
                total[i] += work[0, i]
