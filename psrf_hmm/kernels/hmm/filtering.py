"""Exact filtering for HMMs and operator models.

Both are given as four tables, in which a gap (code -1) finds the last row:

- ``readout`` (n_symbols + 2, k): a state times a row is the probability of a symbol, the end, or a gap;
- ``gates`` (n_symbols + 2, k) and ``moves`` (1, k, k) for an HMM, whose state is multiplied by the
  symbol's gate and then by the one move; ``gates`` (1, k) of ones and a move per code otherwise;
- ``noise`` (k,): the rounding error that each unit of state puts into a probability. It is empty unless
  the model has negative entries.

With no negative entries, a part of the state that is too faint for a float is held as its logarithm,
which its sign gives away. So a hidden state that the data spoke against for ages can still come back.
"""

import math

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.interrupts import poll, reraise

# A sum above SAFE has lost nothing that matters by leaving out terms below exp(LOG_FAINT), about 1e-250.
SAFE = 1e-200
LOG_FAINT = -575.0
# Clipping more than this from a distribution is a repair, and not rounding.
NEGATIVE = 1e-9

# Callers wrap codes in np.int64, so that each kernel is compiled once.
Index = int | np.int64
# ``restart``, the four tables, k + n_symbols + 1 cells to work in, and states of shape (n, k).
Linear = tuple[Floats, Floats, Floats, Floats, Floats, Floats, Floats]


@inlined
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@borrowing_kernel
def _log_sum(state: Floats, gate: Floats, matrix: Floats, column: Index) -> float:
    """The logarithm of ``(state * gate) @ matrix[:, column]``, however small. -1 stands for ones."""
    largest, total = -np.inf, 0.0
    for i in range(len(state)):
        entry = 1.0 if column < 0 else matrix[i, column]
        if state[i] != 0 and gate[i] != 0 and entry > 0:
            # A term is factor * exp(term), so that few logarithms are taken.
            term, part = (state[i], 1.0) if state[i] < 0 else (0.0, state[i])
            factor = part * gate[i] * entry
            if factor < SAFE:
                term, factor = term + math.log(part) + math.log(gate[i]) + math.log(entry), 1.0
            if term > largest:
                total = total * math.exp(largest - term) + factor if total else factor
                largest = term
            else:
                total += factor * math.exp(term - largest)
    return largest + math.log(total) if total > 0 else -np.inf


@borrowing_kernel
def predict(state: Floats, readout: Floats, noise: Floats, distribution: Floats) -> float:
    """Fill ``distribution``, and return how much negative weight was clipped from it."""
    signed = len(noise) > 0
    floor = total = clipped = 0.0
    for i in range(len(noise)):
        floor += abs(state[i]) * noise[i]
    for event in range(len(distribution)):
        weight = 0.0
        for i in range(len(state)):
            weight += (state[i] if signed or state[i] > 0 else 0.0) * readout[event, i]
        clipped -= min(weight, 0.0)
        distribution[event] = weight if weight > floor else 0.0
        total += distribution[event]
    if not 0 < total < np.inf:
        for event in range(len(distribution)):
            distribution[event] = 1 / len(distribution)
        return 1.0
    for event in range(len(distribution)):
        distribution[event] /= total
    return clipped


@inlined
def _move(state: Floats, code: Index, readout: Floats, gates: Floats, moves: Floats, work: Floats) -> float:
    """Advance a state with no negative entries, if ``code`` is possible, and return its log-probability."""
    k = len(state)
    gate = code if len(gates) > 1 else 0
    move = code if len(moves) > 1 else 0
    probability = 0.0
    for j in range(k):
        work[j] = 0.0
    for i in range(k):
        if state[i] > 0:
            probability += state[i] * readout[code, i]
            weight = state[i] * gates[gate, i]
            for j in range(k):
                work[j] += weight * moves[move, i, j]
    if probability > SAFE:
        log_prob = math.log(probability)
    else:
        log_prob = _log_sum(state, readout[code], moves[move], -1)
        if log_prob == -np.inf:
            return log_prob
    for j in range(k):
        if work[j] > SAFE and probability > SAFE:
            work[j] /= probability
            continue
        reached = False
        for i in range(k):
            reached |= (state[i] != 0) & (gates[gate, i] != 0) & (moves[move, i, j] > 0)
        if reached:
            log_part = _log_sum(state, gates[gate], moves[move], j) - log_prob
            work[j] = log_part if log_part < LOG_FAINT else math.exp(log_part)
    _copy(work, state)
    return log_prob


@inlined
def _move_signed(
    state: Floats, code: Index, readout: Floats, moves: Floats, noise: Floats, work: Floats
) -> float:
    """The same as ``_move`` where entries may be negative."""
    k, n_symbols = len(state), len(readout) - 2
    distribution = work[k : k + n_symbols + 1]
    predict(state, readout, noise, distribution)
    probability = distribution[code] if code >= 0 else 0.0
    if code < 0:
        for symbol in range(n_symbols):
            probability += distribution[symbol]
    weight = 0.0
    for i in range(k):
        weight += state[i] * readout[code, i]
    if not (probability > 0 and 0 < weight < np.inf):
        return -np.inf
    for j in range(k):
        work[j] = 0.0
    for i in range(k):
        part = state[i] / weight
        for j in range(k):
            work[j] += part * moves[code, i, j]
    _copy(work, state)
    return math.log(probability)


@inlined
def _step(state: Floats, code: Index, arrays: Linear, noise: Floats | None) -> float:
    """Advance ``state`` in place and return the log-probability.

    An impossible code is read again from ``restart``, where the state stays if that is impossible too.
    """
    restart, readout, gates, moves, _, work, _ = arrays
    for attempt in range(2):
        if noise is not None and len(noise):
            log_prob = _move_signed(state, code, readout, moves, noise, work)
        else:
            log_prob = _move(state, code, readout, gates, moves, work)
        if log_prob > -np.inf:
            return -np.inf if attempt else log_prob if log_prob < 0 else 0.0
        _copy(restart, state)
    return -np.inf


@borrowing_kernel
def step_linear(arrays: Linear, codes: Indices) -> None:
    """Advance each state in place by its code."""
    for i in range(len(codes)):
        _step(arrays[6][i], codes[i], arrays, arrays[4])


@borrowing_kernel
def predict_linear(arrays: Linear, distributions: Floats) -> None:
    """Fill a row of ``distributions`` for each state."""
    for i in range(len(distributions)):
        predict(arrays[6][i], arrays[1], arrays[4], distributions[i])


@borrowing_kernel
def walk(
    arrays: Linear,
    noise: Floats | None,
    codes: Codes,
    offsets: Indices,
    distribution: Floats,
    log_probs: Floats,
    guesses: Codes,
    states: Floats,
) -> int:
    """Move each state past its sequence, fill the outputs that are not empty, and count the repairs.

    The last three have a row for each position, and a gap's log-probability is that of not ending. Repairs
    are counted only with ``guesses``. ``noise`` is None if no whole ``distribution`` is needed, and Numba
    then leaves out the code for them.
    """
    _, readout, _, moves, _, _, finals = arrays
    k, n_symbols = finals.shape[1], len(readout) - 2
    terminates = len(distribution) > n_symbols
    repairs = spent = 0
    for sequence in range(len(offsets) - 1):
        state, end = finals[sequence], offsets[sequence + 1]
        for index in range(offsets[sequence], end + 1):
            spent = poll(spent, 4 * k * (k if noise is None else k + n_symbols))
            if spent < 0:
                return reraise()
            position = index + sequence
            if len(states):
                _copy(state, states[position])
            if noise is not None and len(guesses):
                clipped = predict(state, readout, noise, distribution)
                repairs += clipped > NEGATIVE and (index < end or terminates)
                best = 0
                for event in range(len(distribution)):
                    if distribution[event] > distribution[best]:
                        best = event
                guesses[position] = best
            log_prob = 0.0
            if index < end:
                log_prob = _step(state, np.int64(codes[index]), arrays, noise)
            elif noise is not None and len(noise) and terminates:
                predict(state, readout, noise, distribution)
                log_prob = math.log(distribution[n_symbols]) if distribution[n_symbols] > 0 else -np.inf
            elif terminates:
                log_prob = _log_sum(state, readout[n_symbols], moves[0], -1)
            if len(log_probs):
                log_probs[position] = 0.0 if log_prob > 0 else log_prob
    return repairs
