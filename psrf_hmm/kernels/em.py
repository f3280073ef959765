"""The forward-backward algorithm on a tree of prefixes, so that what sequences share is computed once.

Node 0 is the empty prefix. Nodes are numbered level by level, which makes a step one matrix product.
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

    A node gets its parent, its symbol (``n_symbols`` for a gap), and the weight of the sequences that reach
    it and that stop at it. Level ``t`` is the nodes from ``levels[t]`` up to ``levels[t + 1]``.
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
                parents[n_nodes], symbols[n_nodes] = parent, symbol
                last_parent, last_symbol = parent, symbol
                n_nodes += 1
            passing[n_nodes - 1] += weights[member]
            members[n_kept], nodes[n_kept] = member, n_nodes - 1
            n_kept += 1
        n_alive = n_kept


@kernel
def forward_backward(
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
    backward: Floats,
    level_rows: Floats,
    move_sums: Floats,
    symbol_counts: Floats,
    wants_counts: bool,
) -> float:
    """Return the log-likelihood of a tree's non-empty sequences, and add up what EM needs.

    ``moves`` has ``k`` rows of transitions, then the start, then the weight of stopping in each state.
    ``move_sums`` is laid out alike, and gains the expected counts divided by ``moves``. ``gates`` has a row
    of emission probabilities per symbol, then ones for a gap, and ``symbol_counts`` is laid out alike.
    ``forward`` and ``backward`` are scratch with a row per node, and ``level_rows`` for the widest level.
    """
    start, stop, ones = k, k + 1, len(gates) - 1
    n_levels = len(levels) - 1
    # A node's forward row sums to the probability of its symbol. Its children divide by that.
    inverses, products = np.empty(len(parents)), np.empty(len(parents))
    inverses[0] = products[0] = 1.0
    log_likelihood = 0.0
    set_row(level_rows, 0, moves, start, gates, ones, 1.0)
    for level in range(1, n_levels):
        above, first, end = levels[level - 1], levels[level], levels[level + 1]
        if level > 1:
            multiply(level_rows, forward, moves, above, first - above, k)
        for node in range(np.uint64(first), np.uint64(end)):
            parent = np.uint32(parents[node])
            chance = set_row(
                forward, node, level_rows, parent - above, gates, symbols[node], inverses[parent]
            )
            product = products[parent] * chance
            if product < _LOW:
                log_likelihood += passing[node] * math.log(product)
                product = 1.0
            inverses[node], products[node] = 1.0 / chance, product
            if stopping[node] > 0:
                mass = set_row(backward, 0, forward, node, moves, stop, 1.0)
                log_likelihood += stopping[node] * math.log(product * (mass / chance))
    if not wants_counts:
        return log_likelihood

    uncounted = levels[n_levels - 1]
    for level in range(n_levels - 1, 0, -1):
        above, first, end = levels[level - 1], levels[level], levels[level + 1]
        # The deepest level has no children: with no terms, the product only clears its rows.
        multiply(level_rows, backward, moves_back, first, end - first, k if level < n_levels - 1 else 0)
        for node in range(above, first):
            set_row(backward, node, gates, ones, gates, ones, 0.0)
        for node in range(np.uint64(first), np.uint64(end)):
            parent, symbol, row = np.uint32(parents[node]), symbols[node], np.int64(node) - first
            if stopping[node] > 0:
                share = stopping[node] / set_row(
                    level_rows, len(level_rows) - 1, forward, node, moves, stop, 1.0
                )
                add_to_row(level_rows, row, moves, stop, gates, ones, share)
                add_to_row(move_sums, stop, forward, node, gates, ones, share)
            add_to_row(symbol_counts, symbol, forward, node, level_rows, row, 1.0)
            add_to_row(backward, parent, level_rows, row, gates, symbol, inverses[parent])
        while uncounted - first >= (_BLOCK if level > 1 else 1):
            count = min(_BLOCK, uncounted - first)
            uncounted -= count
            add_outer_products(move_sums, forward, backward, uncounted, count, k)
    if n_levels > 1:
        add_to_row(move_sums, start, backward, 0, gates, ones, 1.0)
    return log_likelihood
