"""The probabilities and derivatives of k multinomial logits, with L outcomes and a ``design`` (q, n)."""

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.simd.lanes import WIDTH, exp, read_across, spread, where_above, write_across


@borrowing_kernel
def unscaled_softmax(
    coefficients: Floats, design: Floats, logits: Floats, odds: Floats, room: Floats
) -> None:
    """Set ``logits`` (k, L, n) to the predictors less their largest, and ``odds`` to their exponentials.

    Unless ``room`` (1, WIDTH) is empty, the odds are then scaled to probabilities.
    """
    for fit in range(len(logits)):
        own, own_odds = logits[fit], odds[fit]
        for first in range(0, design.shape[1], WIDTH):
            peak, sums = spread(-np.inf), spread(0.0)
            for outcome in range(len(own)):
                total = spread(coefficients[fit, outcome, 0])
                for term in range(1, len(design)):
                    total += read_across(design, term, first) * coefficients[fit, outcome, term]
                write_across(own, outcome, first, total)
                peak = where_above(total, peak, total, peak)
            for outcome in range(len(own)):
                total = read_across(own, outcome, first) - peak
                write_across(own, outcome, first, total)
                total = exp(total)
                write_across(own_odds, outcome, first, total)
                sums += total
            if len(room):
                write_across(room, 0, 0, sums)
                for lane in range(WIDTH):
                    room[0, lane] = 1 / room[0, lane]
                for outcome in range(len(own)):
                    total = read_across(own_odds, outcome, first) * read_across(room, 0, 0)
                    write_across(own_odds, outcome, first, total)


@borrowing_kernel
def outcome_moments(design: Floats, chances: Floats, events: Floats, scratch: Floats, sums: Floats) -> None:
    """Add to ``sums`` (2 + q, q, k * L) what each outcome alone says, given its ``events`` (k, L, n).

    Row 0 gets the expected events, and then the gradient. Row 1 + a gets twice the information between term
    a and each later term, and the last row gets the events. ``scratch`` has 2 + k * L rows.
    """
    (k, n_outcomes, n_rows), q = events.shape, len(design)
    totals, row, weights = scratch[0], scratch[1], scratch[2:]
    for first in range(0, n_rows, len(row)):
        start, count = np.uint64(first), np.uint64(min(len(row), n_rows - first))
        for fit in range(k):
            for t in range(count):
                totals[t] = events[fit, 0, start + t]
            for one in range(1, n_outcomes):
                for t in range(count):
                    totals[t] += events[fit, one, start + t]
            for one in range(n_outcomes):
                total, seen, own = 0.0, 0.0, fit * n_outcomes + one
                for t in range(count):
                    expected = totals[t] * chances[fit, one, start + t]
                    total, row[t] = total + expected, events[fit, one, start + t] - expected
                    seen += events[fit, one, start + t]
                    weights[own, t] = 2 * expected * (1 - chances[fit, one, start + t])
                sums[0, 0, own] += total
                sums[-1, 0, own] += seen
                for a in range(1, q):
                    sums[0, a, own] += _dot(row, design[a, first:], count)
        for a in range(q):
            for b in range(a, q):
                for t in range(count):
                    row[t] = design[a, start + t] * design[b, start + t]
                for own in range(len(weights)):
                    sums[1 + a, b, own] += _dot(row, weights[own], count)


@inlined
def _dot(left: Floats, right: Floats, count: np.uint64) -> float:
    total = 0.0
    for t in range(count):
        total += left[t] * right[t]
    return total


@borrowing_kernel
def logit_derivatives(
    design: Floats,
    chances: Floats,
    weights: Floats,
    scratch: Floats,
    n: Floats,
    gradient: Floats,
    blocks: Floats,
) -> None:
    """Add the total weight ``n`` (k,), the ``gradient`` (k, L, q) and the information (k, L, q, L, q).

    The information's blocks are filled only for pairs of different outcomes. ``scratch`` has two rows.
    """
    (k, n_outcomes, n_rows), q, totals, row = weights.shape, len(design), scratch[0], scratch[1]
    for fit in range(k):
        for first in range(0, n_rows, len(row)):
            start, count = np.uint64(first), np.uint64(min(len(row), n_rows - first))
            totals[:] = 0.0
            for one in range(n_outcomes):
                for t in range(count):
                    totals[t] += weights[fit, one, start + t]
            n[fit] += totals.sum()
            for one in range(n_outcomes):
                for t in range(count):
                    row[t] = weights[fit, one, start + t] - totals[t] * chances[fit, one, start + t]
                for i in range(q):
                    total = 0.0
                    for t in range(count):
                        total += row[t] * design[i, start + t]
                    gradient[fit, one, i] += total
                for other in range(one):
                    for t in range(count):
                        row[t] = totals[t] * chances[fit, one, start + t] * chances[fit, other, start + t]
                    for i in range(q):
                        for j in range(i + 1):
                            total = blocks[fit, one, i, other, j]
                            for t in range(count):
                                total -= row[t] * design[i, start + t] * design[j, start + t]
                            blocks[fit, one, i, other, j] = blocks[fit, one, j, other, i] = total
                            blocks[fit, other, i, one, j] = blocks[fit, other, j, one, i] = total
