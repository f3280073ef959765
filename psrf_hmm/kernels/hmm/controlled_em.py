"""The passes of ``em`` for a chain that actions drive, on the same trees and with the same scratch.

Siblings may differ in their action, so each node has a product of its own. The code of a node, divided by
``stride``, is its action. ``moves`` has ``k`` rows for each action, then the distribution of the state before
the first action, then a row that is not read, since the chain has no ends.
"""

import math

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.hmm.em import LOW
from psrf_hmm.kernels.hmm.prefix_trees import BOTTOM, IS_LAST, ROOT, TOP
from psrf_hmm.kernels.simd.rows import add_multiple, add_outer_products, add_to_row, multiply, set_row


@borrowing_kernel
def controlled_sweep(
    visits: Indices,
    stride: int,
    parents: Codes,
    symbols: Codes,
    passing: Floats,
    stopping: Floats,
    levels: Indices,
    k: int,
    moves: Floats,
    moves_back: Floats,
    gates: Floats,
    forward: Floats,
    scales: Floats,
    spare: Floats,
    backward: Floats,
    move_sums: Floats,
    symbol_counts: Floats,
) -> float:
    """Do as ``em.sweep``. ``moves_back`` holds the transpose of each action's rows."""
    start, ones, log_likelihood = len(moves) - 2, len(gates) - 1, 0.0
    for visit in range(len(visits)):
        root, bounds = visits[visit, ROOT], levels[visits[visit, TOP] : visits[visit, BOTTOM] + 2]
        top, last = bounds[0], bounds[-2]
        if not visits[visit, -1]:
            if top == 0:
                scales[0, 0] = scales[0, 1] = 1.0
                set_row(forward, 0, moves, start, gates, ones, 1.0)
            for level in range(1, len(bounds) - 1):
                for node in range(bounds[level], bounds[level + 1]):
                    place = np.uint64(root + node)
                    parent, symbol = bounds[level - 1] + parents[place], symbols[place]
                    multiply(spare, forward, moves[symbol // stride * k :], parent, 1, k)
                    chance = set_row(forward, node, spare, 0, gates, symbol, scales[parent, 0])
                    product = scales[parent, 1] * chance
                    if product < LOW:
                        log_likelihood += passing[place] * math.log(product)
                        product = 1.0
                    scales[node, 0], scales[node, 1] = 1.0 / chance, product
                    if stopping[place] > 0:
                        log_likelihood += stopping[place] * math.log(product)
            continue
        # The span below left the rows of our last level at the top. They move in an order that spoils none.
        for row in range(bounds[-1] - top - 1, -1, -1):
            if visits[visit, IS_LAST] or row < last - top:
                set_row(backward, row, gates, ones, gates, ones, 0.0)
            else:
                set_row(backward, row, backward, row - (last - top), gates, ones, 1.0)
        for level in range(len(bounds) - 2, 0, -1):
            for node in range(bounds[level], bounds[level + 1]):
                place = np.uint64(root + node)
                parent, symbol = bounds[level - 1] + parents[place], symbols[place]
                block = symbol // stride * k
                add_multiple(backward, node - top, gates, ones, stopping[place] * scales[node, 0])
                add_to_row(symbol_counts, symbol, forward, node, backward, node - top, 1.0)
                set_row(spare, 1, gates, ones, gates, ones, 0.0)  # Only add_to_row guards against overflow.
                add_to_row(spare, 1, backward, node - top, gates, symbol, scales[parent, 0])
                add_outer_products(move_sums[block:], forward[parent:], spare[1:], 0, 1, k)
                multiply(spare, spare[1:], moves_back[block:], 0, 1, k)
                add_to_row(backward, parent - top, spare, 0, gates, ones, 1.0)
        if top == 0:
            add_to_row(move_sums, start, backward, 0, gates, ones, 1.0)
    return log_likelihood
