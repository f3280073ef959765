"""The read-out of a refined model for one event, and drawing sequences from such a model."""

import math
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels import ngram
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.following import Reader, advance_features, project, read_table
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.psr.filtering import RAW, Filter, condition, draw_column, weigh_events
from psrf_hmm.kernels.psr.steps import move, read_out
from psrf_hmm.kernels.trees import add_trees

_IMPOSSIBLE = 1e-290  # Dividing by less could overflow.
_COST_OF_A_STEP = 4096  # For ``poll``: the n-gram, and the logarithms of a read-out.
# The places of the components in ``shares``. The HMMs come last.
PREDICTIVE, NGRAM, FIRST_HMM = range(3)


class Chains(NamedTuple):
    """n HMMs, padded with zeros to k states each and to whole vectors. The end is a state that emits it."""

    moves: Floats  # (n * k, k)
    gates: Floats  # (n, n_events, k)
    readouts: Floats  # (n, k, n_events)
    restarts: Floats  # (n, k), the state from which an impossible symbol is read again
    firsts: Floats  # (n, k), the state in which every sample begins
    works: Floats  # (n, RAW + 1, max(k, n_events)), each with its state in row 0


@inlined
def _tilt(distribution: Floats, shifts: Floats) -> None:
    """Multiply by ``exp(shifts)`` and normalise, and set the shifts back to 0."""
    largest, total = -np.inf, 0.0
    for event in range(len(distribution)):
        if distribution[event] > 0.0:
            largest = max(largest, shifts[event])
    for event in range(len(distribution)):
        distribution[event] *= math.exp(min(shifts[event] - largest, 0.0))
        total += distribution[event]
        shifts[event] = 0.0
    for event in range(len(distribution)):
        distribution[event] /= total


@borrowing_kernel
def correct(
    distribution: Floats,
    instructions: Indices,
    numbers: Floats,
    memory: Floats,
    columns: Indices,
    values: Floats,
    used: Indices,
    weights: Floats,
    limits: Floats,
    table: Floats,
    log_probs: Floats,
    shifts: Floats,
    *trees: Any,
) -> None:
    """Correct a mixture's distribution in place, by the factors of a ``Reader`` and then by ``trees``.

    ``table``, ``log_probs`` and ``shifts`` are one row each to work in. ``shifts`` is zeros between calls.
    """
    if len(used):
        project(shifts[0], instructions, numbers, memory, columns, values, used, weights, limits)
        _tilt(distribution, shifts[0])
    roots, events, tested, edges, children, code_offsets, codes = trees
    if len(roots):
        read_table(table[0], instructions, numbers, memory, columns, values)
        for event in range(len(distribution)):
            log_probs[0, event] = math.log(distribution[event])
        add_trees(roots, events, tested, edges, children, code_offsets, codes, table, log_probs, shifts)
        _tilt(distribution, shifts[0])


@inlined
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inlined
def _step_chain(
    moves: Floats, k: int, which: int, gates: Floats, restart: Floats, work: Floats, code: int
) -> None:
    for _ in range(2):
        total = 0.0
        for i in range(k):
            work[1, i] = work[0, i] * gates[code, i]
            total += work[1, i]
        if total > _IMPOSSIBLE:
            move(work, 1, k, moves, which, gates, code, 0.0, 1.0 / total)
            break
        for i in range(k):
            work[0, i] = restart[i]


@borrowing_kernel
def draw_mixed(
    shares: Floats,
    model: Filter,
    reader: Reader,
    work: Floats,
    trie: tuple[Any, ...],
    contexts: Indices,
    chains: Chains,
    readout: tuple[Any, ...],
    firsts: tuple[Floats, Floats, Floats, int],
    mixed: Floats,
    part: Floats,
    length: int,
    rng: np.random.Generator,
    codes: Codes,
    offsets: Indices,
    first: int,
    written: int,
) -> tuple[int, int]:
    """Sample from a mixture of a PSR-f, an n-gram and HMMs, as in ``kernels.hmm.sampling``.

    The PSR-f is ``model``, ``reader`` and ``work``, and the n-gram is ``trie`` and ``contexts[0]``.
    ``readout`` is the arguments of ``correct`` after the first. ``firsts`` is where every sample begins:
    the PSR-f's state, the memories of its f and of the read-out's, and the context. ``mixed``, of whole
    vectors, and ``part``, of shape (1, n_events), are to work in.
    """
    moves, weighing, resets, frequencies = model.moves, model.weighing, model.resets, model.frequencies
    event_columns, splits = model.event_columns, model.splits
    first_children, symbols, suffixes, backoffs, probabilities = trie
    chain_moves, gates, readouts, restarts, chain_firsts, works = chains
    n_symbols, n_events, rank, k = len(resets) - 1, len(frequencies), len(weighing), restarts.shape[1]
    is_corrected = len(readout[0]) > 0
    spent, cost = 0, _COST_OF_A_STEP + rank * (rank + n_events) + len(works) * k * (k + n_events)
    cost += len(reader[2]) ** 2 + len(readout[2]) ** 2 + 64 * len(readout[11])
    for sequence in range(first, len(offsets) - 1):
        if written == offsets[sequence]:
            _copy(firsts[0], work[0])
            _copy(firsts[1], reader[2])
            _copy(firsts[2], readout[2])
            contexts[0] = firsts[3]
            for which in range(len(works)):
                _copy(chain_firsts[which], works[which, 0])
        while written - offsets[sequence] < length:
            spent = poll(spent, cost)
            if spent < 0:
                return reraise()
            if written == len(codes):
                return sequence, written
            # A read-out needs every component's prediction. Without one, it is enough to draw a component.
            low, high = 0, len(shares)
            if not is_corrected:
                rest = rng.random()
                for component in range(len(shares) - 1):
                    rest -= shares[component]
                    low += rest >= 0.0
                while shares[low] == 0.0:  # Only rounding leads here.
                    low -= 1
                high = low + 1
            for event in range(n_events):
                mixed[RAW, event] = 0.0
            total = 0.0
            for component in range(low, high):
                share = shares[component]
                if share == 0.0:
                    continue
                total += share
                row = part[0]
                if component == PREDICTIVE:
                    _copy(frequencies, row)
                    weigh_events(weighing, work, model.zero, model.floor, row, event_columns, splits)
                elif component == NGRAM:
                    for event in range(n_events):
                        row[event] = 0.0
                    ngram.predict(first_children, symbols, suffixes, backoffs, probabilities, contexts, part)
                else:
                    which = component - FIRST_HMM
                    read_out(works[which], 0, RAW, readouts[which], 0.0)
                    row = works[which, RAW]
                for event in range(n_events):
                    mixed[RAW, event] += share * row[event]
            if is_corrected:
                correct(mixed[RAW, :n_events], *readout)
            code = draw_column(mixed, mixed, n_events, total, 0.0, rng.random())
            if code == n_symbols:
                break
            codes[written] = code
            written += 1
            if written - offsets[sequence] == length:
                break
            for which in range(len(works)):
                _step_chain(chain_moves, k, which, gates[which], restarts[which], works[which], code)
            condition(
                moves, weighing, resets, frequencies, event_columns, model.damping, model.zero, work, code
            )
            if len(reader[0]):
                advance_features(reader[0], reader[1], reader[2], code)
                project(work[0, :rank], *reader)
            if shares[NGRAM] > 0.0:
                contexts[0] = ngram.follow(first_children, symbols, suffixes, backoffs, contexts[0], code)[2]
            if is_corrected:
                advance_features(readout[0], readout[1], readout[2], code)
        offsets[sequence + 1] = written
    return len(offsets) - 1, written
