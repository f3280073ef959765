"""The forward-backward algorithm on a tree of prefixes, so that what sequences share is computed once.

Node 0 is the empty prefix. Nodes are numbered level by level, which makes a step one matrix product.
The passes take a span of levels, whose first level is the last of the span above, or the root.

``moves`` has ``k`` rows of transitions, then the start, then the weight of stopping in each state.
``gates`` has a row of emission probabilities per symbol, then ones for a gap.
"""

import math

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import kernel
from psrf_hmm.kernels.em_vectors import add_outer_products, add_to_row, multiply, set_row

# Probabilities are multiplied up along a branch until they fall below this. Only then is a logarithm taken.
_LOW = 1e-80
# Moves are counted for this many nodes at a time, while their rows are still in the cache.
_BLOCK = 48


@kernel
def build_tree(
    codes: Codes,
    offsets: Indices,
    weights: Floats,
    members: Indices,
    n_symbols: int,
    parents: Codes,
    symbols: Codes,
    passing: Floats,
    stopping: Floats,
    levels: Indices,
) -> None:
    """Merge the sequences ``members`` wherever neighbours in that list, which is used up, share a prefix.

    A node gets its parent's place in the level above, its symbol (``n_symbols`` for a gap), and the weight
    of the sequences that reach it and that stop at it. Level ``t`` runs from node ``levels[t]``.
    """
    n_alive, n_nodes = len(members), 1
    nodes = np.zeros(n_alive, np.int64)
    for depth in range(len(levels) - 1):
        levels[depth + 1] = n_nodes
        n_kept, last_parent, last_symbol = 0, -1, -1
        for place in range(n_alive):
            member, parent = members[place], nodes[place]
            index = offsets[member] + depth
            if index == offsets[member + 1]:
                stopping[parent] += weights[member]
                continue
            symbol = codes[index] if codes[index] >= 0 else n_symbols
            if parent != last_parent or symbol != last_symbol:
                parents[n_nodes], symbols[n_nodes] = parent - levels[depth], symbol
                last_parent, last_symbol = parent, symbol
                n_nodes += 1
            passing[n_nodes - 1] += weights[member]
            members[n_kept], nodes[n_kept] = member, n_nodes - 1
            n_kept += 1
        n_alive = n_kept


@kernel
def pass_down(
    parents: Codes,
    symbols: Codes,
    passing: Floats,
    stopping: Floats,
    levels: Indices,
    from_root: bool,
    k: int,
    moves: Floats,
    gates: Floats,
    forward: Floats,
    scales: Floats,
    level_rows: Floats,
) -> float:
    """Fill ``forward`` and ``scales``, and return the span's share of the log-likelihood.

    A node's forward row sums to the probability of its symbol. Its scales are the inverse of that, and the
    product of such probabilities since the last logarithm. ``level_rows`` is scratch for a level and a row.
    """
    start, stop, ones, spare = k, k + 1, len(gates) - 1, len(level_rows) - 1
    log_likelihood = 0.0
    for level in range(1, len(levels) - 1):
        above, first, end = levels[level - 1], levels[level], levels[level + 1]
        if from_root and level == 1:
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
            if product < _LOW:
                log_likelihood += passing[node] * math.log(product)
                product = 1.0
            scales[node, 0], scales[node, 1] = 1.0 / chance, product
            if stopping[node] > 0:
                mass = set_row(level_rows, spare, forward, node, moves, stop, 1.0)
                log_likelihood += stopping[node] * math.log(product * (mass / chance))
    return log_likelihood


@kernel
def pass_up(
    parents: Codes,
    symbols: Codes,
    stopping: Floats,
    levels: Indices,
    from_root: bool,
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
) -> None:
    """Fill ``backward`` from its last level up, and add to the expected counts.

    ``move_sums`` is laid out as ``moves``, and gains the counts divided by ``moves``. ``symbol_counts`` is
    laid out as ``gates``.
    """
    start, stop, ones, spare = k, k + 1, len(gates) - 1, len(level_rows) - 1
    uncounted = levels[-2]
    for level in range(len(levels) - 2, 0, -1):
        above, first, end = levels[level - 1], levels[level], levels[level + 1]
        multiply(level_rows, backward, moves_back, first, end - first, k)
        for node in range(above, first):
            set_row(backward, node, gates, ones, gates, ones, 0.0)
        for node in range(np.uint64(first), np.uint64(end)):
            parent, symbol, row = np.uint64(above + parents[node]), symbols[node], np.int64(node) - first
            if stopping[node] > 0:
                share = stopping[node] / set_row(level_rows, spare, forward, node, moves, stop, 1.0)
                add_to_row(level_rows, row, moves, stop, gates, ones, share)
                add_to_row(move_sums, stop, forward, node, gates, ones, share)
            add_to_row(symbol_counts, symbol, forward, node, level_rows, row, 1.0)
            add_to_row(backward, parent, level_rows, row, gates, symbol, scales[parent, 0])
        ready = first if from_root and level == 1 else above
        while uncounted - ready >= (_BLOCK if level > 1 else 1):
            count = min(_BLOCK, uncounted - ready)
            uncounted -= count
            add_outer_products(move_sums, forward, backward, uncounted, count, k)
    if from_root:
        add_to_row(move_sums, start, backward, 0, gates, ones, 1.0)
