"""Following a linear model along strings, which are given or drawn."""

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import inlined, kernel
from psrf_hmm.kernels.psr.steps import copy_row


@inlined
def _multiply(row: Floats, matrices: Floats, index: int, product: Floats) -> None:
    for j in range(len(product)):
        product[j] = 0.0
    for i in range(len(row)):
        scale = row[i]
        for j in range(len(product)):
            product[j] += scale * matrices[index, i, j]


@kernel
def follow_strings(
    start: Floats, operators: Floats, mass: Floats, zero: float, codes: Codes, offsets: Indices
) -> tuple[Floats, Floats]:
    """Return the normalised state after each string and its probability. Both are 0 if it is impossible."""
    states, probabilities = np.empty((len(offsets) - 1, len(start))), np.ones(len(offsets) - 1)
    following = np.empty(len(start))
    for string in range(len(states)):
        copy_row(states, string, start, 0, len(start))
        for index in range(offsets[string], offsets[string + 1]):
            _multiply(states[string], operators, codes[index], following)
            weight = 0.0
            for j in range(len(start)):
                weight += following[j] * mass[j]
            probabilities[string] *= weight if weight > zero else 0.0
            for j in range(len(start)):
                states[string, j] = following[j] / weight if weight > zero else 0.0
    return states, probabilities


@kernel
def walk(
    start: Floats, operators: Floats, readout: Floats, zero: float, flatness: float, uniforms: Floats
) -> Codes:
    """Draw one possible symbol for each of ``uniforms``, never the end, or fewer where none can follow.

    ``readout`` has shape (1, k, n_symbols). A share ``flatness`` of the draws ignores the probabilities.
    """
    codes = np.empty(len(uniforms), np.int32)
    state, following, weights = start.copy(), np.empty(len(start)), np.empty(len(operators))
    for index in range(len(uniforms)):
        _multiply(state, readout, 0, weights)
        total, n_possible = 0.0, 0
        for weight in weights:
            if weight > zero:
                total += weight
                n_possible += 1
        if n_possible == 0:
            return codes[:index]
        left, code = uniforms[index], 0
        for candidate in range(len(weights)):
            if weights[candidate] > zero and left >= 0.0:
                code = candidate
                left -= (1.0 - flatness) * weights[candidate] / total + flatness / n_possible
        codes[index] = code
        _multiply(state, operators, code, following)
        for j in range(len(state)):
            state[j] = following[j] / weights[code]
    return codes
