"""The forward-backward algorithm on a tree of prefixes, so that what sequences share is computed once.

Node 0 is the empty prefix. Nodes are numbered level by level, which makes a step one matrix product.
The passes take a span of levels, whose first level is the last of the span above, or the root.
``prefix_trees`` builds the trees and their spans.

``moves`` has ``k`` rows of transitions, then the start, then the weight of stopping in each state.
``gates`` has a row of emission probabilities per symbol, then ones for a gap.
"""

import math

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.hmm.prefix_trees import BOTTOM, IS_LAST, ROOT, TOP
from psrf_hmm.kernels.simd.rows import add_outer_products, add_to_row, multiply, set_row

# Probabilities are multiplied up along a branch until they fall below this. Only then is a logarithm taken.
LOW = 1e-80
# Moves are counted for this many nodes at a time, while their rows are still in the cache.
_BLOCK = 48

# parents, symbols, passing and stopping from the root on, and where each level of the span begins or ends
Span = tuple[Codes, Codes, Floats, Floats, Indices]


@borrowing_kernel
def sweep(
    visits: Indices,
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
    level_rows: Floats,
    backward: Floats,
    move_sums: Floats,
    symbol_counts: Floats,
) -> float:
    """Make these passes, and return the log-likelihood that those downwards found.

    A row of ``visits`` is a span's row of ``prefix_trees``, and then whether the pass goes up.
    """
    log_likelihood = 0.0
    for visit in range(len(visits)):
        root, bounds = visits[visit, ROOT], levels[visits[visit, TOP] : visits[visit, BOTTOM] + 2]
        tree = parents[root:], symbols[root:], passing[root:], stopping[root:], bounds
        if visits[visit, -1]:
            rows = forward, scales, level_rows, backward
            is_last = visits[visit, IS_LAST]
            _pass_up(tree, is_last, k, moves, moves_back, gates, rows, move_sums, symbol_counts)
        else:
            log_likelihood += _pass_down(tree, k, moves, gates, forward, scales, level_rows)
    return log_likelihood


@inlined
def _pass_down(
    tree: Span, k: int, moves: Floats, gates: Floats, forward: Floats, scales: Floats, level_rows: Floats
) -> float:
    """Fill ``forward`` and ``scales``, and return the span's share of the log-likelihood.

    A node's forward row sums to the probability of its symbol. Its scales are the inverse of that, and the
    product of such probabilities since the last logarithm. ``level_rows`` is scratch for a level and a row.
    """
    parents, symbols, passing, stopping, levels = tree
    start, stop, ones, spare = k, k + 1, len(gates) - 1, len(level_rows) - 1
    log_likelihood = 0.0
    for level in range(1, len(levels) - 1):
        above, first, end = levels[level - 1], levels[level], levels[level + 1]
        if above == 0:
            scales[0, 0] = scales[0, 1] = 1.0
            set_row(level_rows, 0, moves, start, gates, ones, 1.0)
        else:
            multiply(level_rows, forward, moves, above, first - above, k)
        for node in range(np.uint64(first), np.uint64(end)):
            parent = np.uint64(above + parents[node])
            chance = set_row(
                forward, node, level_rows, parents[node], gates, symbols[node], scales[parent, 0]
            )
            product = scales[parent, 1] * chance
            if product < LOW:
                log_likelihood += passing[node] * math.log(product)
                product = 1.0
            scales[node, 0], scales[node, 1] = 1.0 / chance, product
            if stopping[node] > 0:
                mass = set_row(level_rows, spare, forward, node, moves, stop, 1.0)
                log_likelihood += stopping[node] * math.log(product * (mass / chance))
    return log_likelihood


@inlined
def _pass_up(
    tree: Span,
    is_last: int,
    k: int,
    moves: Floats,
    moves_back: Floats,
    gates: Floats,
    rows: tuple[Floats, Floats, Floats, Floats],
    move_sums: Floats,
    symbol_counts: Floats,
) -> None:
    """Fill ``backward``, which holds one span, from its last level up, and add to the expected counts.

    ``move_sums`` is laid out as ``moves``, and gains the counts divided by ``moves``. ``symbol_counts`` is
    laid out as ``gates``.
    """
    parents, symbols, _, stopping, levels = tree
    forward, scales, level_rows, backward = rows
    start, stop, ones, spare = k, k + 1, len(gates) - 1, len(level_rows) - 1
    top, uncounted = levels[0], levels[-2]
    span_forward = forward[top:]
    # The span below left the rows of our last level at the top. They move in an order that spoils none.
    for row in range(levels[-1] - uncounted - 1, -1, -1):
        if is_last:
            set_row(level_rows, row, gates, ones, gates, ones, 0.0)
        else:
            set_row(backward, uncounted - top + row, backward, row, gates, ones, 1.0)
    for level in range(len(levels) - 2, 0, -1):
        above, first, end = levels[level - 1], levels[level], levels[level + 1]
        if not is_last or level < len(levels) - 2:
            multiply(level_rows, backward, moves_back, first - top, end - first, k)
        for row in range(above - top, first - top):
            set_row(backward, row, gates, ones, gates, ones, 0.0)
        for node in range(np.uint64(first), np.uint64(end)):
            parent, symbol, row = above + parents[node], symbols[node], np.int64(node) - first
            if stopping[node] > 0:
                share = stopping[node] / set_row(level_rows, spare, forward, node, moves, stop, 1.0)
                add_to_row(level_rows, row, moves, stop, gates, ones, share)
                add_to_row(move_sums, stop, forward, node, gates, ones, share)
            add_to_row(symbol_counts, symbol, forward, node, level_rows, row, 1.0)
            add_to_row(backward, parent - top, level_rows, row, gates, symbol, scales[np.uint64(parent), 0])
        ready = max(above, 1)
        while uncounted - ready >= (_BLOCK if level > 1 else 1):
            count = min(_BLOCK, uncounted - ready)
            uncounted -= count
            add_outer_products(move_sums, span_forward, backward, uncounted - top, count, k)
    if top == 0:
        add_to_row(move_sums, start, backward, 0, gates, ones, 1.0)
