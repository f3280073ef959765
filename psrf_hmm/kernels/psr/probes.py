"""Following a linear model along strings, and the rounding errors of its PSR-f form with it."""

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import inlined, kernel


@inlined
def _multiply(row: Floats, matrices: Floats, index: int, product: Floats) -> None:
    for j in range(len(product)):
        product[j] = 0.0
    for i in range(len(row)):
        scale = row[i]
        for j in range(len(product)):
            product[j] += scale * matrices[index, i, j]


@inlined
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@kernel
def follow_strings(
    start: Floats, operators: Floats, mass: Floats, zero: float, codes: Codes, offsets: Indices
) -> tuple[Floats, Floats]:
    """Return the normalised state after each string and its probability. Both are 0 if it is impossible."""
    states = np.zeros((len(offsets) - 1, len(start)))
    probabilities = np.ones(len(offsets) - 1)
    state, following = np.empty(len(start)), np.empty(len(start))
    for string in range(len(offsets) - 1):
        for j in range(len(state)):
            state[j] = start[j]
        for index in range(offsets[string], offsets[string + 1]):
            _multiply(state, operators, codes[index], following)
            weight = _dot(following, mass)
            probabilities[string] *= weight if weight > zero else 0.0
            for j in range(len(state)):
                state[j] = following[j] / weight if weight > zero else 0.0
        for j in range(len(state)):
            states[string, j] = state[j]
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


@kernel
def spread_errors(
    start: Floats,
    operators: Floats,
    mass: Floats,
    correction: Floats,
    codes: Codes,
    offsets: Indices,
    noise: Floats,
    errors: Floats,
) -> None:
    """Follow the first-order error of a filter that gets a row of ``noise`` at each step.

    ``correction``, of shape (1, k, k), is what reading f does to an error. ``errors`` gets the error
    before each correction. An error that runs away is scaled back, so that it keeps its direction.
    """
    size = len(start)
    state, following, error, moved = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for string in range(len(offsets) - 1):
        for j in range(size):
            state[j] = start[j]
            error[j] = 0.0
        for index in range(offsets[string], offsets[string + 1]):
            _multiply(state, operators, codes[index], following)
            _multiply(error, operators, codes[index], moved)
            scale, shift = 1.0 / _dot(following, mass), _dot(moved, mass)
            row = index % len(noise)
            for j in range(size):
                state[j] = following[j] * scale
                moved[j] = (moved[j] - shift * state[j]) * scale + noise[row, j]
                errors[index, j] = moved[j]
            _multiply(moved, correction, 0, error)
            square = _dot(error, error)
            if not square < 1e24:
                for j in range(size):
                    error[j] = error[j] * 1e8 / np.sqrt(square) if square < np.inf else 0.0
