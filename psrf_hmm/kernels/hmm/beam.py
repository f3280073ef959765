"""Forward-backward that follows only the likely states, so that its time falls as a chain grows sparse.

It is approximate, so it serves training alone. Every transition and emission must be above 0.
"""

import math

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.simd.rows import add_multiple, clear_row, set_row

_LEAST_BELIEF, _LEAST_POSTERIOR = 1e-4, 5e-4


@borrowing_kernel
def beam_counts(
    data: tuple[Codes, Codes, Indices, Floats],
    model: tuple[Floats, Floats, Floats, Floats],
    counts: tuple[Floats, Floats, Floats],
    forward: Floats,
    rows: Floats,
    kept: Indices,
) -> tuple[float, int]:
    """Add up the expected counts. Return the log-likelihood, and how many rows of the matrices were read.

    ``data`` has each step's code, the first row of the matrix that leads out of it, and the offsets and
    weights of sequences that are not empty. ``model`` has the start, a stack of matrices, their transposes,
    and the likelihoods of each code, with a last row of ones. The ``counts`` are of the start, the transposes
    (divided by their probabilities) and the codes. All rows are padded. ``rows`` has three to work in.
    """
    (codes, choices, offsets, weights), (start, matrices, transposes, likelihoods) = data, model
    (started, moved, emitted), value, n_read, ones = counts, 0.0, 0, len(likelihoods) - 1
    for sequence in range(len(weights)):
        first, last, weight = offsets[sequence], offsets[sequence + 1] - 1, weights[sequence]
        product = total = set_row(forward, 0, start, 0, likelihoods, codes[first], 1.0)
        for t in range(last - first):
            n = _above(forward, t, _LEAST_BELIEF * total, kept)
            clear_row(rows, 0)
            for state in kept[:n]:
                add_multiple(rows, 0, matrices, choices[first + t] + state, forward[t, state])
            total = set_row(forward, t + 1, rows, 0, likelihoods, codes[first + t + 1], 1 / total)
            product, n_read = product * total, n_read + n
            if product < 1e-100:
                product, value = 1.0, value + weight * math.log(product)
        value += weight * math.log(product)
        # Row 0 is the backward message, row 1 the posterior, and row 2 the message times the likelihoods.
        set_row(rows, 0, likelihoods, ones, likelihoods, ones, 1.0)
        total = set_row(rows, 1, rows, 0, forward, last - first, 1.0)
        for t in range(last - first - 1, -1, -1):
            code, matrix = codes[first + t + 1], choices[first + t]
            add_multiple(emitted, code, rows, 1, weight / total)
            n = _above(rows, 1, _LEAST_POSTERIOR * total, kept)
            set_row(rows, 2, rows, 0, likelihoods, code, 1 / total)
            clear_row(rows, 0)
            for state in kept[:n]:
                add_multiple(rows, 0, transposes, matrix + state, rows[2, state])
            total, n_read = set_row(rows, 1, rows, 0, forward, t, 1.0), n_read + 2 * n
            for state in kept[:n]:
                add_multiple(moved, matrix + state, forward, t, rows[2, state] * (weight / total))
        add_multiple(emitted, codes[first], rows, 1, weight / total)
        add_multiple(started, 0, rows, 1, weight / total)
    return value, n_read


@inlined
def _above(rows: Floats, row: int, least: float, kept: Indices) -> int:
    """List the states above ``least`` in ``kept``, with no branch to mispredict, and return their number."""
    n = 0
    for state in range(len(kept)):
        kept[np.uint64(n)] = state
        n += rows[np.uint64(row), np.uint64(state)] > least
    return n
