"""The E-step on trees of prefixes, so that what many short sequences share is computed once.

Trees are stored end to end, each numbered level by level from its root, which is node 0. A node has its
parent, the code of its step, and the weight of the sequences that stop at it. Each row of ``levels`` has
where the levels of one tree begin, and then where it ends.
"""

import math

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.rows import (
    add_multiple,
    add_outer_products,
    add_to_row,
    clear_row,
    multiply,
    set_row,
)

# Nothing is rescaled. Beside a probability of this size, whatever underflowed on the way is nothing.
_LEAST_PROBABILITY = 1e-150
START, ENDS = range(2)


@borrowing_kernel
def read_keys(
    codes: Codes, begins: Indices, lengths: Indices, n_digits: int, base: int, keys: Indices
) -> None:
    """Read the first codes of each sequence as the digits of a number. Past its end they are 0."""
    for sequence in range(len(keys)):
        key = 0
        for t in range(n_digits):
            key = key * base + (codes[np.uint64(begins[sequence] + t)] + 2 if t < lengths[sequence] else 0)
        keys[sequence] = key


@borrowing_kernel
def build_trees(
    codes: Codes,
    sequences: tuple[Indices, Indices, Floats],
    size: int,
    reached: Indices,
    nodes: tuple[Codes, Codes, Floats],
    levels: Indices,
) -> None:
    """Make a tree of each ``size`` sequences, in which neighbours share their prefixes.

    ``sequences`` has their beginnings, lengths and weights. ``reached`` is a 0 for each.
    """
    (begins, lengths, weights), (parents, steps, stopping), root = sequences, nodes, 0
    for tree in range(len(levels)):
        levels[tree, 0], n_nodes = root, 1
        for t in range(levels.shape[1] - 2):
            levels[tree, t + 1], last = root + n_nodes, -1
            for own in range(np.uint64(tree * size), np.uint64(min((tree + 1) * size, len(begins)))):
                if t < lengths[own]:
                    code = codes[np.uint64(begins[own] + t)]
                    key = (reached[own] << 32) + code + 1
                    n_nodes, last = n_nodes + (key != last), key  # A branch here could not be predicted.
                    node = np.uint64(root + n_nodes - 1)
                    parents[node], steps[node], reached[own] = reached[own], code, n_nodes - 1
                    stopping[node] += weights[own] if t + 1 == lengths[own] else 0.0
        levels[tree, -1] = root = root + n_nodes


@inlined
def _run(codes: Codes, follows: Codes, first: int, stop: int) -> tuple[int, int]:
    """Return the matrix that follows node ``first``, and how many nodes from there on share it."""
    if not len(follows):
        return 0, stop - first
    choice, last = follows[codes[first] + 1], first + 1
    while last < stop and follows[codes[last] + 1] == choice:
        last += 1
    return int(choice), last - first


@borrowing_kernel
def expect(
    nodes: tuple[Codes, Codes, Floats],
    levels: Indices,
    follows: Codes,
    k: int,
    tables: tuple[Floats, Floats, Floats, Floats],
    counts: tuple[Floats, Floats, Floats],
    work: tuple[Floats, Floats, Floats],
) -> float:
    """Add to the expected counts. Return the log-likelihood, or NaN if a sequence is too unlikely.

    ``tables`` has padded rows: the start and ends, the likelihoods as in ``segments``, the transitions and
    their transpose. ``counts`` is laid out as the first three, and that of transitions is divided by them.
    Unless ``follows`` is empty, ``follows[code + 1]`` picks the matrix, and any ends, after a code.
    Each array of ``work`` has a row for each node of a tree.
    """
    borders, likelihoods, matrix, transpose = tables
    border_counts, code_counts, transition_counts = counts
    (forward, ahead, backward), total, product, spent = work, 0.0, 1.0, 0
    for bounds in levels:
        root, depth = bounds[0], len(bounds) - 2
        parents, codes, stopping = nodes[0][root:], nodes[1][root:], nodes[2][root:]
        spent = poll(spent, 3 * (bounds[-1] - root) * k * k)
        if spent < 0:
            return reraise()
        clear_row(ahead, 0)
        add_multiple(ahead, 0, borders, START, 1.0)
        for t in range(1, depth + 1):
            first, stop = bounds[t] - root, bounds[t + 1] - root
            for node in range(np.uint64(first), np.uint64(stop)):
                set_row(forward, node, ahead, parents[node], likelihoods, codes[node] + 1, 1.0)
            while first < stop and t < depth:
                row, count = _run(codes, follows, first, stop)
                multiply(ahead[first:], forward, matrix[row * k :], first, count, k)
                first += count

        # From here on, ``ahead`` has the backward messages times the likelihoods, summed over the children.
        for t in range(depth, 0, -1):
            above, first, stop = bounds[t - 1] - root, bounds[t] - root, bounds[t + 1] - root
            begin = first
            while begin < stop and t < depth:
                row, count = _run(codes, follows, begin, stop)
                multiply(backward[begin:], ahead, transpose[row * k :], begin, count, k)
                begin += count
            for node in range(above, first):
                clear_row(ahead, node)
            for place in range(np.uint64(first), np.uint64(stop)):
                if t == depth:
                    clear_row(backward, place)
                weight = stopping[place]
                if weight > 0:
                    ends = ENDS + (follows[codes[place] + 1] if len(borders) > 2 else 0)
                    probability = set_row(backward, 0, forward, place, borders, ends, 1.0)
                    if not probability > _LEAST_PROBABILITY:
                        return np.nan
                    add_multiple(backward, place, borders, ends, weight / probability)
                    add_multiple(border_counts, ends, backward, 0, weight / probability)
                    if weight != 1:
                        total += weight * math.log(probability)
                    elif product * probability < _LEAST_PROBABILITY:  # They share a logarithm.
                        total, product = total + math.log(product * probability), 1.0
                    else:
                        product *= probability
                add_to_row(code_counts, codes[place] + 1, forward, place, backward, place, 1.0)
                add_to_row(ahead, parents[place], backward, place, likelihoods, codes[place] + 1, 1.0)
        first, stop = 1, bounds[depth] - root
        while first < stop:
            row, count = _run(codes, follows, first, stop)
            add_outer_products(transition_counts[row * k :], forward, ahead, first, count, k)
            first += count
        add_to_row(border_counts, START, borders, START, ahead, 0, 1.0)
    return total + math.log(product)
