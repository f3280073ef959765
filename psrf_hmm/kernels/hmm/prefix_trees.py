"""Merging sequences into trees of prefixes, which are stored end to end.

A node has its parent's place in the level above, its symbol (``n_symbols`` for a gap), and the weight of the
sequences that pass through it and that stop at it. ``levels`` says where each level begins, counting from
its tree's root, and then where that tree ends. A level ``is_plain`` if each node of the level above has one
child, and no sequence stops in either.

A span is a run of levels, whose top is the bottom of the span above, or else the roots. Its row holds the
tree's first node, its own top and bottom as places in ``levels``, and its first rows in a table of seams,
which has a vector for each node of those two levels. The roots come first in that table. The exit is -1 if
nothing goes on below the span.
"""

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel

ROOT, TOP, BOTTOM, ENTRY, EXIT = range(5)


@borrowing_kernel
def read_keys(codes: Codes, offsets: Indices, first: int, stop: int, base: int, keys: Indices) -> None:
    """Read the symbols of each sequence from ``first`` to ``stop`` as digits. Past its end they are 0."""
    for sequence in range(len(keys)):
        key = 0
        for index in range(offsets[sequence] + first, offsets[sequence] + stop):
            key = key * base + (codes[np.uint64(index)] + 2 if index < offsets[sequence + 1] else 0)
        keys[sequence] = key


@borrowing_kernel
def build_trees(
    codes: Codes,
    cursors: Indices,
    ends: Indices,
    weights: Floats,
    nodes: Indices,
    bounds: Indices,
    n_roots: Indices,
    n_symbols: int,
    span_nodes: int,
    parents: Codes,
    symbols: Codes,
    passing: Floats,
    stopping: Floats,
    levels: Indices,
    is_plain: Flags,
    spans: Indices,
) -> int:
    """Make a tree of the sequences between each two ``bounds``, where neighbours share their prefixes.

    ``cursors``, ``ends``, ``weights`` and ``nodes`` describe sequences that are not empty, and are used up.
    A sequence's node is its root, among the ``n_roots`` of its tree. Fills the spans as far as their
    bottoms, and returns how many there are.
    """
    root = n_levels = n_spans = 0
    for tree in range(len(bounds) - 1):
        first, stop, n_nodes, top = bounds[tree], bounds[tree + 1], n_roots[tree], n_levels
        levels[n_levels], all_went_on = 0, True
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
            is_as_broad = n_nodes - levels[n_levels] == levels[n_levels] - above
            is_plain[n_levels] = is_as_broad and all_went_on and kept == stop
            stop, all_went_on = kept, kept == stop
            if stop == first or n_nodes - levels[top + 1] >= span_nodes:
                spans[n_spans, ROOT], spans[n_spans, TOP], spans[n_spans, BOTTOM] = root, top, n_levels
                n_spans, top = n_spans + 1, n_levels
        levels[n_levels + 1] = n_nodes
        root, n_levels = root + n_nodes, n_levels + 2
    return n_spans
