"""Summing regression trees, which correct the log-probability of each event."""

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.interrupts import poll, reraise

LEAF = -1
_COST_OF_A_TREE = 64


@borrowing_kernel
def add_trees(
    roots: Indices,
    events: Indices,
    columns: Indices,
    values: Floats,
    children: Indices,
    code_offsets: Indices,
    codes: Floats,
    table: Floats,
    log_probs: Floats,
    shifts: Floats,
) -> None:
    """Add each tree's leaf to ``shifts[row, event]``. ``models.ensemble.trees.Trees`` explains the arrays."""
    spent, n_rows, width = 0, len(table), table.shape[1]
    for row in range(n_rows):
        spent = poll(spent, _COST_OF_A_TREE * len(roots))
        if spent < 0:
            return reraise()
        for tree in range(len(roots)):
            node, event = roots[tree], events[tree]
            while columns[node] != LEAF:
                x = table[row, columns[node]] if columns[node] < width else log_probs[row, event]
                low, high = code_offsets[node], code_offsets[node + 1]
                if np.isnan(x):
                    side = 2
                elif low == high:
                    side = int(x > values[node])
                else:
                    while high - low > 1:
                        middle = (low + high) // 2
                        low, high = (middle, high) if codes[middle] <= x else (low, middle)
                    side = int(codes[low] != x)
                node = children[node, side]
            shifts[row, event] += values[node]
