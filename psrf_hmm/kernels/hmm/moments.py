"""The moments of the complete-data score under the posterior, in one forward sweep (Louis, 1982).

The score of a hidden path is a sum over the logs of the trellis that it passes. ``sums[j]`` is the expected
sum so far, given the data and that the path is now in state j. It has an entry for each parameter, after a
first one that is always 1. So the first column of the moments holds the E-step's expected counts.
"""

from typing import Any

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined

START, MOVES, EMISSIONS, ENDS = range(4)  # The terms of the logs. Each has a row for each state.


@inlined
def _add(target: Floats, row: int, scale: float, sums: Floats, state: int) -> None:
    for parameter in range(sums.shape[1]):
        target[row, parameter] += scale * sums[state, parameter]


@inlined
def _visit(
    logs: Any, row: int, cell: int, mass: float, share: float, sums: Floats, after: Floats, state: int
) -> None:
    """Count a log with the sum that led to it, and add a share of its changes to the sum after it."""
    firsts, owners, changes, moments = logs
    _add(moments, firsts[row] + cell, mass, sums, row % len(sums))
    for group in range(len(changes)):
        if owners[row, group]:
            after[state, owners[row, group]] += share * changes[group, firsts[row] + cell]


@inlined
def _in_each_state(logs: Any, term: int, cell: int, weight: float, chances: Floats, sums: Floats) -> None:
    for state in range(len(sums) if cell >= 0 else 0):
        _visit(logs, term * len(sums) + state, cell, weight * chances[state], 1.0, sums, sums, state)


@borrowing_kernel
def score_moments(
    offsets: Indices, weights: Floats, chain: Any, cells: Any, logs: Any, events: Any, work: Any
) -> None:
    """Add up each log's expected count times the sum before it, and the scores of sequences and events.

    ``cells`` says which log of a row each sequence or step meets, for each term, or has -1 for none. In a row
    of ``logs``, each group of ``changes`` has one owner. An event adds its signed score to a bin.
    """
    (stack, filtered, smoothed), (bins, signs, binned, totals), (sums, after) = chain, events, work
    starts, choices, codes, ends = cells
    for sequence, weight in enumerate(weights):
        first, stop, k = offsets[sequence], offsets[sequence + 1], len(sums)
        sums[:], sums[:, 0] = 0.0, 1.0
        _in_each_state(logs, START, starts[sequence], weight, smoothed[first], sums)
        for step in range(first, stop + 1):
            if first < step < stop:
                after[:], choice = 0.0, choices[step]
                for j in range(k):
                    total = 1e-300
                    for i in range(k):
                        total += filtered[step - 1, i] * stack[choice, i, j]
                    for i in range(k):
                        share = filtered[step - 1, i] * stack[choice, i, j] / total
                        mass = weight * share * smoothed[step, j]
                        _visit(logs, MOVES * k + i, j * len(stack) + choice, mass, share, sums, after, j)
                        _add(after, j, share, sums, i)
                sums, after = after, sums
            if step < stop:
                _in_each_state(logs, EMISSIONS, codes[step], weight, smoothed[step], sums)
            else:
                _in_each_state(logs, ENDS, ends[sequence], weight, smoothed[step - 1], sums)
            at, beliefs = step + sequence, filtered[step] if step < stop else smoothed[step - 1]
            _add(binned, bins[at], -signs[at], totals, sequence)
            totals[sequence] = 0.0
            for state in range(k):
                _add(totals, sequence, beliefs[state], sums, state)
            _add(binned, bins[at], signs[at], totals, sequence)
