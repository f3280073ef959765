"""One step in each state of a batch. The callers keep a batch to a fraction of a second."""

import math

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.hmm.filtering import predict, step
from psrf_hmm.kernels.ngram import follow
from psrf_hmm.kernels.psr.filtering import condition, weigh_events


@borrowing_kernel
def step_linear(
    restart: Floats,
    readout: Floats,
    gates: Floats,
    moves: Floats,
    noise: Floats,
    work: Floats,
    states: Floats,
    codes: Indices,
) -> None:
    """Advance each row of ``states`` in place by its code."""
    for i in range(len(states)):
        step(states[i], codes[i], restart, readout, gates, moves, noise, work)


@borrowing_kernel
def predict_linear(states: Floats, readout: Floats, noise: Floats, distributions: Floats) -> None:
    """Fill a row of ``distributions`` for each state."""
    for i in range(len(states)):
        predict(states[i], readout, noise, distributions[i])


@borrowing_kernel
def step_contexts(
    first_children: Indices,
    symbols: Codes,
    suffixes: Codes,
    backoffs: Floats,
    after_gap: int,
    states: Indices,
    codes: Indices,
) -> None:
    """Advance each context of an n-gram model in place by its code."""
    for i in range(len(states)):
        if codes[i] < 0:
            states[i] = after_gap
        else:
            states[i] = follow(first_children, symbols, suffixes, backoffs, states[i], codes[i])[2]


@borrowing_kernel
def step_predictive(
    moves: Floats,
    weighing: Floats,
    resets: Floats,
    frequencies: Floats,
    event_columns: Indices,
    damping: float,
    zero: float,
    work: Floats,
    states: Floats,
    codes: Indices,
) -> None:
    """Turn each predictive state, in place, into ``[q; 0]`` after its code."""
    for i in range(len(states)):
        for j in range(states.shape[1]):
            work[0, j] = states[i, j]
        condition(moves, weighing, resets, frequencies, event_columns, damping, zero, work, codes[i])
        for j in range(states.shape[1]):
            states[i, j] = work[0, j]


@borrowing_kernel
def predict_predictive(
    weighing: Floats,
    work: Floats,
    zero: float,
    floor: float,
    event_columns: Indices,
    splits: Floats,
    states: Floats,
    distributions: Floats,
) -> None:
    """Turn each row of ``distributions``, which holds the frequencies, into its state's prediction."""
    for i in range(len(states)):
        for j in range(states.shape[1]):
            work[0, j] = states[i, j]
        weigh_events(weighing, work, zero, floor, distributions[i], event_columns, splits)


@borrowing_kernel
def tilt_rows(distributions: Floats, log_factors: Floats) -> None:
    """Multiply each row of ``distributions``, in place, by ``exp(log_factors)``, and normalise it."""
    for i in range(len(distributions)):
        largest, total = -math.inf, 0.0
        for event in range(distributions.shape[1]):
            if distributions[i, event] > 0.0:
                largest = max(largest, log_factors[i, event])
        for event in range(distributions.shape[1]):
            distributions[i, event] *= math.exp(min(log_factors[i, event] - largest, 0.0))
            total += distributions[i, event]
        for event in range(distributions.shape[1]):
            distributions[i, event] /= total
