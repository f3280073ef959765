"""Merging sequences into trees of prefixes, which are stored end to end.

A node has its parent's place in the level above, its symbol (``n_symbols`` for a gap), and the weight of the
sequences that pass through it and that stop at it. ``levels`` says where each level begins, counting from
its tree's root, and then where that tree ends.

A span is a run of levels. Its row holds the tree's root, its own top and bottom as places in ``levels``, and
whether it is the last of its tree.
"""

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import kernel

ROOT, TOP, BOTTOM, IS_LAST = range(4)


@kernel
def read_keys(codes: Codes, offsets: Indices, first: int, stop: int, base: int, keys: Indices) -> None:
    """Read the symbols of each sequence from ``first`` to ``stop`` as digits. Past its end they are 0."""
    for sequence in range(len(keys)):
        key = 0
        for index in range(offsets[sequence] + first, offsets[sequence] + stop):
            key = key * base + (codes[np.uint64(index)] + 2 if index < offsets[sequence + 1] else 0)
        keys[sequence] = key


@kernel
def build_trees(
    codes: Codes,
    cursors: Indices,
    ends: Indices,
    weights: Floats,
    bounds: Indices,
    n_symbols: int,
    span_nodes: int,
    parents: Codes,
    symbols: Codes,
    passing: Floats,
    stopping: Floats,
    levels: Indices,
    spans: Indices,
) -> int:
    """Make a tree of the sequences between each two ``bounds``, where neighbours share their prefixes.

    ``cursors``, ``ends`` and ``weights`` describe sequences that are not empty, and are used up. Returns how
    many spans there are.
    """
    nodes = np.zeros(len(cursors), np.int64)
    root = n_levels = n_spans = 0
    for tree in range(len(bounds) - 1):
        first, stop, n_nodes, top = bounds[tree], bounds[tree + 1], 1, n_levels
        levels[n_levels] = 0
        while stop > first:
            above, kept, last, weight = levels[n_levels], first, -1, 0.0
            n_levels += 1
            levels[n_levels] = n_nodes
            for place in range(np.uint64(first), np.uint64(stop)):
                cursor, parent, own = cursors[place], nodes[place], weights[place]
                code = codes[np.uint64(cursor)]
                symbol = code if code >= 0 else n_symbols
                # With no branch here, whether prefixes are shared need not be guessed.
                key = parent * (n_symbols + 1) + symbol
                n_nodes += key != last
                weight, last = weight * (key == last) + own, key
                node = np.uint64(root + n_nodes - 1)
                parents[node], symbols[node], passing[node] = parent - above, symbol, weight
                if cursor + 1 == ends[place]:
                    stopping[node] += own
                    continue
                slot = np.uint64(kept)
                cursors[slot], ends[slot], weights[slot], nodes[slot] = (
                    cursor + 1,
                    ends[place],
                    own,
                    n_nodes - 1,
                )
                kept += 1
            stop = kept
            if stop == first or n_nodes - levels[top + 1] >= span_nodes:
                spans[n_spans, ROOT], spans[n_spans, IS_LAST] = root, stop == first
                spans[n_spans, TOP], spans[n_spans, BOTTOM] = top, n_levels
                n_spans, top = n_spans + 1, n_levels
        levels[n_levels + 1] = n_nodes
        root, n_levels = root + n_nodes, n_levels + 2
    return n_spans
