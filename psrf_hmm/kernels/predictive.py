"""Filtering and sampling with a predictive state."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import inlined, kernel
from psrf_hmm.kernels.features import FeatureProgram, advance_features, read_features, reset_features


class Filter(NamedTuple):
    """The parameters of a PSR-f. The state is ``b = [q; 0] + [0; Wᵀf]``, and only q is updated."""

    start: Floats  # (n_updated,)
    operators: Floats  # (n_symbols, n_updated, rank)
    gap_operator: Floats  # (1, n_updated, rank), the sum over symbols
    readout: Floats  # (rank, n_events)
    f_columns: Indices  # (m,)
    f_weights: Floats  # (m, d)
    frequencies: Floats  # (n_events,)
    fallbacks: Floats  # (n_symbols + 1, n_updated); the last follows a gap
    floor: float
    damping: float
    zero: float  # a raw weight up to this is rounding error
    bound: float  # a state with a larger entry has blown up


@inlined
def _load_state(q: Floats, state: Floats) -> None:
    for j in range(len(state)):
        state[j] = q[j] if j < len(q) else 0.0


@inlined
def _add_feature(f_weights: Floats, row: int, value: float, state: Floats) -> None:
    first = len(state) - f_weights.shape[1]
    for j in range(f_weights.shape[1]):
        state[first + j] += value * f_weights[row, j]


@inlined
def _read_out(readout: Floats, state: Floats, zero: float, raw: Floats) -> tuple[float, float]:
    """Fill ``raw`` with the weights, cut at zero. Return their total, and the total of what was cut."""
    for event in range(len(raw)):
        raw[event] = 0.0
    for j in range(len(state)):
        scale = state[j]
        for event in range(len(raw)):
            raw[event] += scale * readout[j, event]
    total = 0.0
    cut = 0.0
    for event in range(len(raw)):
        weight = raw[event]
        kept = weight if weight > zero else 0.0
        raw[event] = kept
        total += kept
        cut += kept - weight
    return total, cut


@inlined
def _update(
    operators: Floats,
    symbol: int,
    fallbacks: Floats,
    fallback: int,
    state: Floats,
    weight: float,
    pull: float,
    bound: float,
    q: Floats,
) -> None:
    """Condition on a symbol of the given raw weight, pulled towards the mean state after that symbol."""
    safe = weight > 0.0
    if safe:
        scale = 1.0 / (weight + pull)
        for i in range(len(q)):
            value = 0.0
            for j in range(len(state)):
                value += operators[symbol, i, j] * state[j]
            value = (value + pull * fallbacks[fallback, i]) * scale
            q[i] = value
            safe &= abs(value) <= bound
    if not safe:
        for i in range(len(q)):
            q[i] = fallbacks[fallback, i]


@kernel
def run_filter(
    model: Filter,
    codes: Codes,
    offsets: Indices,
    f_pointers: Indices,
    f_rows: Indices,
    f_values: Floats,
    q: Floats,
    hits: Floats,
    totals: Floats,
    guesses: Codes,
    states: Floats,
    finals: Floats,
) -> int:
    """Filter each sequence from ``model.start``, and return how many predictions were repaired.

    At each position ``hits`` gets the cut raw weight of the event and ``totals`` that of all events.
    ``guesses``, ``states`` and ``finals`` (the last cut weights of each sequence) are filled unless
    they are empty. f is a sparse matrix with a row per position. ``q`` ends as the last updated state.
    """
    operators, readout, fallbacks, f_weights = (
        model.operators,
        model.readout,
        model.fallbacks,
        model.f_weights,
    )
    start, frequencies, gap_operator = model.start, model.frequencies, model.gap_operator
    n_symbols = operators.shape[0]
    state = np.empty(readout.shape[0])
    raw = np.empty(readout.shape[1])
    n_repairs = 0
    for sequence in range(len(offsets) - 1):
        for i in range(len(q)):
            q[i] = start[i]
        stop = offsets[sequence + 1]
        for index in range(offsets[sequence], stop + 1):
            position = index + sequence
            event = codes[index] if index < stop else n_symbols
            if event >= len(raw) and len(guesses) + len(states) + len(finals) == 0:
                hits[position] = 0.0
                totals[position] = 1.0
                break
            _load_state(q, state)
            if len(f_pointers):
                for entry in range(f_pointers[position], f_pointers[position + 1]):
                    _add_feature(f_weights, f_rows[entry], f_values[entry], state)
            total, cut = _read_out(readout, state, model.zero, raw)
            scored = 0 <= event < len(raw)
            hits[position] = raw[event] if scored else 0.0
            totals[position] = total
            n_repairs += scored and (cut > 1e-9 or not total > 0.0)
            if len(guesses):
                best = -1.0
                for candidate in range(len(raw)):
                    weight = raw[candidate] + model.floor * frequencies[candidate]
                    if weight > best:
                        best = weight
                        guesses[position] = candidate
            if len(states):
                for j in range(len(state)):
                    states[position, j] = state[j]
            if index == stop:
                if len(finals):
                    for candidate in range(len(raw)):
                        finals[sequence, candidate] = raw[candidate]
            elif event >= 0:
                pull = model.damping * frequencies[event]
                _update(operators, event, fallbacks, event, state, raw[event], pull, model.bound, q)
            else:
                hits[position] = total - (raw[n_symbols] if len(raw) > n_symbols else 0.0)
                uncut = 0.0
                for j in range(len(state)):
                    for symbol in range(n_symbols):
                        uncut += state[j] * readout[j, symbol]
                _update(gap_operator, 0, fallbacks, n_symbols, state, uncut, model.damping, model.bound, q)
    return n_repairs


@kernel
def weigh_events(readout: Floats, state: Floats, zero: float, floor: float, frequencies: Floats) -> Floats:
    """Return the distribution of the next event in one state."""
    raw = np.empty(readout.shape[1])
    total, _ = _read_out(readout, state, zero, raw)
    if not 0.0 < total < np.inf:
        return frequencies.copy()
    for event in range(len(raw)):
        raw[event] = (raw[event] + floor * frequencies[event]) / (total + floor)
    return raw


@kernel
def condition(
    operators: Floats,
    readout: Floats,
    fallbacks: Floats,
    state: Floats,
    symbol: int,
    pull: float,
    zero: float,
    bound: float,
) -> Floats:
    """Return ``[q; 0]`` after one symbol."""
    weight = 0.0
    for j in range(len(state)):
        weight += state[j] * readout[j, symbol]
    following = np.zeros(len(state))
    q = following[: operators.shape[1]]
    _update(operators, symbol, fallbacks, symbol, state, weight if weight > zero else 0.0, pull, bound, q)
    return following


@kernel
def draw(
    model: Filter,
    program: FeatureProgram,
    first: Floats,
    prefix: Codes,
    n: int,
    length: int,
    most: int,
    rng: np.random.Generator,
) -> tuple[Codes, Indices]:
    """Sample ``n`` continuations of up to ``length`` symbols, from the updated state after ``prefix``.

    The offsets come back empty if more than ``most`` symbols would be needed.
    """
    operators, readout, fallbacks, f_weights = (
        model.operators,
        model.readout,
        model.fallbacks,
        model.f_weights,
    )
    frequencies, f_columns = model.frequencies, model.f_columns
    opening = np.zeros(program.memory_size)
    reset_features(program, opening)
    for code in prefix:
        if code >= 0:
            advance_features(program, opening, code)
    memory = opening.copy()
    columns = np.empty(program.max_nonzeros, np.int64)
    values = np.empty(program.max_nonzeros)
    state = np.empty(readout.shape[0])
    raw = np.empty(readout.shape[1])
    q = first.copy()
    codes = np.empty(1024, np.int32)
    offsets = np.zeros(n + 1, np.int64)
    size = 0
    for sequence in range(n):
        for i in range(len(q)):
            q[i] = first[i]
        for i in range(len(memory)):
            memory[i] = opening[i]
        for _ in range(length):
            _load_state(q, state)
            if len(f_columns):
                for entry in range(read_features(program, memory, columns, values)):
                    row = np.searchsorted(f_columns, columns[entry])
                    if row < len(f_columns) and f_columns[row] == columns[entry]:
                        _add_feature(f_weights, row, values[entry], state)
            total, _ = _read_out(readout, state, model.zero, raw)
            usable = 0.0 < total < np.inf
            left = rng.random() * (total + model.floor if usable else 1.0)
            event = 0
            for candidate in range(len(raw)):
                weight = frequencies[candidate]
                if usable:
                    weight = raw[candidate] + model.floor * weight
                if weight > 0.0:
                    event = candidate
                    left -= weight
                    if left < 0.0:
                        break
            if event == operators.shape[0]:
                break
            if size == most:
                return codes[:0], offsets[:0]
            if size == len(codes):
                grown = np.empty(2 * size, np.int32)
                for i in range(size):
                    grown[i] = codes[i]
                codes = grown
            codes[size] = event
            size += 1
            pull = model.damping * frequencies[event]
            _update(operators, event, fallbacks, event, state, raw[event], pull, model.bound, q)
            if len(f_columns):
                advance_features(program, memory, event)
        offsets[sequence + 1] = size
    return codes[:size], offsets
