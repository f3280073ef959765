"""The probabilities and derivatives of k multinomial logits, with L outcomes and a ``design`` (q, n)."""

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.simd.lanes import WIDTH, exp, read_across, spread, where_above, write_across


@borrowing_kernel
def unscaled_softmax(coefficients: Floats, design: Floats, logits: Floats, odds: Floats) -> None:
    """Set ``logits`` (k, L, n) to the predictors less their largest, and ``odds`` to their exponentials."""
    for fit in range(len(logits)):
        own, own_odds = logits[fit], odds[fit]
        for first in range(0, design.shape[1], WIDTH):
            peak = spread(-np.inf)
            for outcome in range(len(own)):
                total = spread(coefficients[fit, outcome, 0])
                for term in range(1, len(design)):
                    total += read_across(design, term, first) * coefficients[fit, outcome, term]
                write_across(own, outcome, first, total)
                peak = where_above(total, peak, total, peak)
            for outcome in range(len(own)):
                total = read_across(own, outcome, first) - peak
                write_across(own, outcome, first, total)
                write_across(own_odds, outcome, first, exp(total))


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
