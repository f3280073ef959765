"""The passes of ``em`` for a chain that actions drive, on the same trees and with the same scratch.

Siblings may differ in their action, so each node has a product of its own, which comes before its symbol. So
a seam has the weights of the state before the next action. The code of a node, divided by ``stride``, is its
action. ``moves`` has ``k`` rows for each action, and then ones.
"""

import math

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.hmm.em import GOES_UP, INVERSE, LOW, NUMBER, PRODUCT
from psrf_hmm.kernels.hmm.prefix_trees import BOTTOM, ENTRY, EXIT, ROOT, TOP
from psrf_hmm.kernels.simd.levels import clear
from psrf_hmm.kernels.simd.rows import add_multiple, add_outer_products, add_to_row, multiply, set_row


@borrowing_kernel
def controlled_sweep(
    visits: Indices,
    all_parents: Codes,
    all_symbols: Codes,
    all_passing: Floats,
    all_stopping: Floats,
    levels: Indices,
    stride: int,
    k: int,
    moves: Floats,
    moves_back: Floats,
    gates: Floats,
    forward: Floats,
    scales: Floats,
    spare: Floats,
    backward: Floats,
    entering: Floats,
    returning: Floats,
    log_likelihoods: Floats,
    move_sums: Floats,
    symbol_counts: Floats,
) -> None:
    """Do as ``em.sweep``. ``moves_back`` has the transpose of each action's rows, and ``backward`` a span."""
    ones = len(moves_back)
    for visit in range(len(visits)):
        top, bottom = visits[visit, TOP], visits[visit, BOTTOM]
        entry, leaving, zero = visits[visit, ENTRY], visits[visit, EXIT], levels[top]
        shift, n_roots = visits[visit, ROOT] + zero, levels[top + 1] - zero
        parents, symbols = all_parents[shift:], all_symbols[shift:]
        passing, stopping = all_passing[shift:], all_stopping[shift:]
        for row in range(n_roots):
            scales[row, INVERSE] = scales[row, PRODUCT] = 1.0
            set_row(forward, row, entering, entry + row, moves, ones, 1.0)

        total, first, end = 0.0, 0, n_roots
        for level in range(top + 1, bottom + 1):
            above, first, end = first, end, levels[level + 1] - zero
            for node in range(np.uint64(first), np.uint64(end)):
                parent, symbol = above + parents[node], symbols[node]
                multiply(spare, forward, moves[symbol // stride * k :], parent, 1, k)
                chance = set_row(forward, node, spare, 0, gates, symbol, scales[parent, INVERSE])
                product = scales[parent, PRODUCT] * chance
                if product < LOW:
                    total += passing[node] * math.log(product)
                    product = 1.0
                scales[node, INVERSE], scales[node, PRODUCT] = 1.0 / chance, product
                if stopping[node] > 0:
                    total += stopping[node] * math.log(product)

        clear(backward, end)
        for row in range(first, end if leaving >= 0 else first):
            total += (passing[row] - stopping[row]) * math.log(scales[row, PRODUCT])
            set_row(entering, leaving + row - first, forward, row, moves, ones, scales[row, INVERSE])
            add_to_row(backward, row, returning, leaving + row - first, moves, ones, scales[row, INVERSE])
        log_likelihoods[visits[visit, NUMBER]] = total
        if not visits[visit, GOES_UP]:
            continue

        for level in range(bottom, top, -1):
            for node in range(np.uint64(levels[level] - zero), np.uint64(levels[level + 1] - zero)):
                parent, symbol = levels[level - 1] - zero + parents[node], symbols[node]
                block = symbol // stride * k
                add_multiple(backward, node, moves, ones, stopping[node] * scales[node, INVERSE])
                add_to_row(symbol_counts, symbol, forward, node, backward, node, 1.0)
                set_row(spare, 1, moves, ones, moves, ones, 0.0)  # Only add_to_row guards against overflow.
                add_to_row(spare, 1, backward, node, gates, symbol, scales[parent, INVERSE])
                add_outer_products(move_sums[block:], forward[parent:], spare[1:], 0, 1, k)
                multiply(spare, spare[1:], moves_back[block:], 0, 1, k)
                add_to_row(backward, parent, spare, 0, moves, ones, 1.0)
        for row in range(n_roots):
            set_row(returning, entry + row, backward, row, moves, ones, 1.0)
