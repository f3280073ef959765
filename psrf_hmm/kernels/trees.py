"""Summing regression trees, which correct the log-probability of each event."""

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.interrupts import poll, reraise

LEAF = -1
_COST_OF_A_TREE = 64
_BLOCK = 256  # rows that pass one tree in turn, so that the processor learns its branches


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
    for first in range(0, n_rows, _BLOCK):
        spent = poll(spent, _COST_OF_A_TREE * _BLOCK * len(roots))
        if spent < 0:
            return reraise()
        for tree in range(len(roots)):
            event = np.uint64(events[tree])
            for row in range(np.uint64(first), np.uint64(min(first + _BLOCK, n_rows))):
                node = roots[tree]
                while columns[np.uint64(node)] != LEAF:
                    at = np.uint64(node)
                    column, low, high = columns[at], code_offsets[at], code_offsets[np.uint64(node + 1)]
                    x = table[row, np.uint64(column)] if column < width else log_probs[row, event]
                    side = int(x > values[at])
                    if low < high:
                        while high - low > 1:
                            middle = (low + high) >> 1
                            low, high = (middle, high) if codes[np.uint64(middle)] <= x else (low, middle)
                        side = int(codes[np.uint64(low)] != x)
                    node = children[at, np.uint64(2 if np.isnan(x) else side)]
                shifts[row, event] += values[np.uint64(node)]
