"""The forward-backward algorithm on a tree of prefixes, so that what sequences share is computed once.

Nodes are numbered level by level, which makes a step one matrix product. The passes take one span of levels
at a time, and count its nodes from its top. ``prefix_trees`` builds the trees and their spans.

Rescaling costs as much as a small product. So a run of plain levels goes without it, and the next level does
it for all of them. If that finds the numbers too small, the run is taken back and made shorter.

Spans meet at seams. For a node there, ``entering`` has the weights of the state at the next step, and
``returning`` the derivative of the log-likelihood by those.

``moves`` has the rows of transitions, then ones, then the weight of stopping in each state if there are ends.
``gates`` has a row of emission probabilities per symbol, then ones for a gap. ``level_writer`` describes
``edges``, which say how the transitions are stored.
"""

import math

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.hmm.prefix_trees import BOTTOM, ENTRY, EXIT, ROOT, TOP
from psrf_hmm.kernels.simd.level_writer import N_SCALES
from psrf_hmm.kernels.simd.levels import ascend, clear, count_moves, descend, move, move_back
from psrf_hmm.kernels.simd.rows import add_multiple, add_to_row, set_row

# A visit is a span's row of ``prefix_trees``, then the span's number, and whether to come back up.
NUMBER, GOES_UP = 5, 6
# A node's scales: 1 over the probability of its symbol, the product of such probabilities since the last
# logarithm, the sum of the logarithms so far, and the weight that stops there over the chance of stopping.
INVERSE, PRODUCT, LOGS, SHARE = range(N_SCALES)  # ``descend`` first leaves a row's sum in INVERSE.
# Probabilities are multiplied up until they fall below this. Only then is a logarithm taken.
LOW = 1e-80
# Rows are rescaled to this sum, about 1 / LOW. So a run has room to shrink them, and loses no faint state.
_FULL = 2.0**266
# Moves are counted for up to this many nodes at a time, while their rows are still in the cache.
BLOCK = 64
# The most levels, and the most nodes, in a run that is not rescaled.
_RUN_LEVELS, RUN_NODES = 15, 256


@borrowing_kernel
def sweep(
    visits: Indices,
    all_parents: Codes,
    all_symbols: Codes,
    all_passing: Floats,
    all_stopping: Floats,
    levels: Indices,
    is_plain: Flags,
    ones: int,
    stop: int,
    moves: Floats,
    moves_back: Floats,
    edges: int | Indices,
    edges_back: int | Indices,
    gates: Floats,
    runs: Indices,
    zeros: Codes,
    forward: Floats,
    scales: Floats,
    level_rows: Floats,
    backward: Floats,
    entering: Floats,
    returning: Floats,
    log_likelihoods: Floats,
    move_sums: Floats,
    symbol_counts: Floats,
) -> None:
    """Pass down each span and set its share of the log-likelihood. On the way up, add to the expected counts.

    ``ones`` and ``stop`` are rows of ``moves``. ``move_sums`` is laid out as ``moves``, and gains the counts
    divided by it. It may overflow where ``moves`` is 0. ``symbol_counts`` is laid out as ``gates``.
    ``level_rows`` is scratch for a level and a row, and ``backward`` for a level and a run. ``runs`` gets the
    length of the run before each level. ``zeros`` are the symbols of a product that has no gates.
    """
    no_gates = zeros, moves[ones:]
    for visit in range(len(visits)):
        top, bottom = visits[visit, TOP], visits[visit, BOTTOM]
        entry, leaving, zero = visits[visit, ENTRY], visits[visit, EXIT], levels[top]
        shift, n_roots = visits[visit, ROOT] + zero, levels[top + 1] - zero
        parents, symbols = all_parents[shift:], all_symbols[shift:]
        passing, stopping = all_passing[shift:], all_stopping[shift:]
        for row in range(n_roots):
            scales[row, INVERSE], scales[row, PRODUCT], scales[row, LOGS] = _FULL, 1.0, 0.0
            set_row(level_rows, row, entering, entry + row, moves, ones, 1.0)

        # Go down by a run and a level at a time. The nodes from ``above`` to ``end`` were rescaled last.
        total, stopped, level, above, end, longest = 0.0, 1.0, top, 0, n_roots, _RUN_LEVELS
        while level < bottom:
            run, breadth = 0, end - above
            if level > top:
                while run < longest and level + run + 1 < bottom and is_plain[level + run + 1]:
                    run += 1
                run = run if run * breadth <= RUN_NODES else RUN_NODES // breadth
                if run:
                    move((forward, end, forward, above, breadth, run, moves, edges, symbols, gates))
                move((level_rows, 0, forward, above + run * breadth, breadth, 1, moves, edges, *no_gates))
            first, beyond = end + run * breadth, levels[level + run + 2] - zero
            descend((forward, parents, symbols, above, first, beyond, gates, scales, level_rows))
            is_safe = True  # Whether each row summed to at least 1 before it was rescaled.
            for node in range(np.uint64(first), np.uint64(beyond if run else first)):
                is_safe &= scales[node, INVERSE] >= scales[np.uint64(above + parents[node]), INVERSE]
            if not is_safe:
                longest = run // 2
                continue
            level, end, longest = level + run + 1, beyond, longest + (longest < _RUN_LEVELS)
            runs[level - top] = run
            for node in range(np.uint64(first), np.uint64(end)):
                parent, chance = np.uint64(above + parents[node]), scales[node, INVERSE] / _FULL
                inverse = 1.0 / chance
                product, logs = scales[parent, PRODUCT] * chance, scales[parent, LOGS]
                if product < LOW:
                    product, logs = 1.0, logs + math.log(product)
                scales[node, INVERSE], scales[node, PRODUCT], scales[node, LOGS] = inverse, product, logs
                weight = stopping[node]
                if weight > 0:
                    if stop != ones:
                        mass = set_row(level_rows, len(level_rows) - 1, forward, node, moves, stop, 1 / _FULL)
                        product, inverse = product * (mass * inverse), 1.0 / mass
                    total, scales[node, SHARE] = total + weight * logs, weight * (inverse / _FULL)
                    # Sequences of weight 1 share their last logarithm.
                    if weight != 1 or product < LOW:
                        total += weight * math.log(product)
                    elif (stopped := stopped * product) < LOW:
                        total, stopped = total + math.log(stopped), 1.0
            above = first

        # Cross the seam below the span, in both directions.
        first, n_leaving = above, end - above if leaving >= 0 else 0
        move((level_rows, 0, forward, first, n_leaving, 1, moves, edges, *no_gates))
        clear(backward, n_leaving)
        for row in range(n_leaving):
            last = first + row
            inverse = scales[last, INVERSE] / _FULL
            total += (passing[last] - stopping[last]) * (scales[last, LOGS] + math.log(scales[last, PRODUCT]))
            set_row(entering, leaving + row, level_rows, row, moves, ones, inverse)
            add_to_row(backward, row, returning, leaving + row, moves, ones, inverse)  # It cannot overflow.
        log_likelihoods[visits[visit, NUMBER]] = total + math.log(stopped)
        if not visits[visit, GOES_UP]:
            continue

        # Go back up. Row 0 of ``backward`` is node ``base``. The moves from the nodes before ``uncounted``
        # are yet to count.
        base, uncounted = first, first + n_leaving
        while level > top:
            run, first, end = int(runs[level - top]), levels[level] - zero, levels[level + 1] - zero
            parent_row, above = levels[level - 1] - zero, levels[level - 1 - run] - zero
            if first < uncounted:
                move(
                    (level_rows, 0, backward, first - base, end - first, 1, moves_back, edges_back, *no_gates)
                )
            else:
                clear(level_rows, end - first)
            if above < base or above == 0:
                for node in range(first, uncounted, BLOCK):
                    count = BLOCK if uncounted - node > BLOCK else uncounted - node
                    count_moves((move_sums, forward, node, backward, node - base, count, edges))
                base, uncounted = first - BLOCK if first > BLOCK else 0, first
                base = base if base < above else above
            clear(backward[parent_row - base :], first - parent_row)
            for place in range(np.uint64(first), np.uint64(end)):
                if stopping[place] > 0:
                    add_multiple(level_rows, np.int64(place) - first, moves, stop, scales[place, SHARE])
                    if stop != ones:
                        add_multiple(move_sums, stop, forward, place, scales[place, SHARE])
            nodes = forward, parents, symbols, above, first, end, gates, scales
            ascend((*nodes, level_rows, symbol_counts, backward, parent_row - base))
            if run:
                chain = moves_back, edges_back, symbols, gates
                move_back((backward, base, first, first - parent_row, run, *chain, forward, symbol_counts))
            level -= run + 1
        for row in range(n_roots):
            set_row(returning, entry + row, backward, row, moves, ones, 1.0)
