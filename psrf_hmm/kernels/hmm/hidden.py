"""An HMM's total log-probabilities, at full speed, and its likeliest paths."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined, kernel
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.rows import set_row
from psrf_hmm.kernels.simd.vector_writer import INDEX, LANES, Value, Writer, constant

# So many sequences are scored side by side, since each step of one must wait for the step before.
SLOTS = LANES
# Weights are left to shrink until one falls below LOW. Only then is a logarithm taken.
LOW = 1e-100
_LEAST_TOTAL = 1e-150


def _move_rows(height: int) -> Any:
    """For ``height`` rows: ``weights[target + i] = (weights[source + i] @ transitions) * gates[codes[i]]``.

    The intrinsic returns the bits of each row, ``LANES`` to a row, at which a sum lies between the last row
    of ``weights`` and LOW.
    """

    @intrinsic
    def move(
        typing: Any, weights: Any, source: Any, target: Any, transitions: Any, gates: Any, codes: Any
    ) -> Any:
        def generate(*site: Any) -> Value:
            writer = Writer(*site)
            builder, (weights, source, target, transitions, gates, codes) = writer.builder, writer.arguments
            least, lows = writer.plus(writer.height(weights), -1), writer.variable(INDEX(0))

            def finish(i: int, column: Value, sums: Value) -> None:
                code = builder.load(builder.gep(codes.data, [INDEX(i)]))
                gated = builder.fmul(sums, writer.load(gates, code, column))
                writer.store(gated, weights, writer.plus(target, i), column)
                low = builder.and_(
                    builder.fcmp_ordered("<", sums, constant(LOW)),
                    builder.fcmp_ordered(">", sums, writer.load(weights, least, column)),
                )
                writer.accumulate(lows, builder.shl(writer.bits(low), INDEX(i * LANES)), builder.or_)

            def weight_at(i: int, n: Value) -> tuple[Any, ...]:
                return weights, writer.plus(source, i), n

            breadths = (2 * LANES, LANES) if height > 1 else (4 * LANES, 2 * LANES, LANES)
            k = writer.height(transitions)
            writer.product(height, weight_at, transitions, INDEX(0), k, finish, breadths)
            return builder.load(lows)

        return types.int64(weights, types.int64, types.int64, transitions, gates, codes), generate

    return move


_move_one, _move_all = _move_rows(1), _move_rows(SLOTS)


@inlined
def _row(codes: Codes, index: int, gap_row: int) -> int:
    code = codes[np.uint64(index)]
    return code if code >= 0 else gap_row


@borrowing_kernel
def score_sequences(
    codes: Codes,
    offsets: Indices,
    borders: Floats,
    transitions: Floats,
    gates: Floats,
    weights: Floats,
    places: Indices,
    totals: Floats,
    log_scales: Floats,
) -> None:
    """Find each sequence's probability as ``totals * exp(log_scales)``, which both come in as zeros.

    A total stays 0 where a sequence is empty or plain floats might lose part of its weight. ``borders`` has
    the start, and the weight of the state that emitted last. ``gates`` has a last row of ones for a gap.
    ``weights`` has two rows for each slot, and then a row of -1 for each state whose weight might underflow
    in one step, so that its 0 cannot be trusted. ``places`` is zeros of shape (4, SLOTS), for scratch.
    """
    ones, waiting, n_busy, source = len(gates) - 1, 0, 0, 0
    owners, indices, ends, current = places[0], places[1], places[2], places[3]
    spent = 0
    while True:
        while n_busy < SLOTS and waiting < len(totals):
            spent = poll(spent, len(transitions))
            if spent < 0:
                return reraise()
            index, end = offsets[waiting], offsets[waiting + 1]
            if index < end:
                set_row(weights, source + n_busy, borders, 0, gates, _row(codes, index, ones), 1.0)
                owners[n_busy], indices[n_busy], ends[n_busy] = waiting, index + 1, end
                n_busy += 1
            waiting += 1
        if n_busy == 0:
            return None
        n_steps = len(codes)
        for slot in range(n_busy):
            n_steps = min(n_steps, ends[slot] - indices[slot])
        step, rescaled_at, lows = 0, -1, 0
        while step < n_steps:
            spent = poll(spent, transitions.size)
            if spent < 0:
                return reraise()
            if n_busy > 2:
                for slot in range(n_busy):
                    current[slot] = _row(codes, indices[slot] + step, ones)
                lows = _move_all(weights, source, SLOTS - source, transitions, gates, current)
                lows &= -1 if n_busy == SLOTS else (1 << n_busy * LANES) - 1
            else:
                lows = 0
                for slot in range(n_busy):
                    current[0] = _row(codes, indices[slot] + step, ones)
                    rows = source + slot, SLOTS - source + slot
                    lows |= _move_one(weights, *rows, transitions, gates, current) << slot * LANES
            if not lows:
                source, step = SLOTS - source, step + 1
                continue
            if rescaled_at == step:
                break
            for slot in range(n_busy):
                total = set_row(weights, source + slot, weights, source + slot, gates, ones, 1.0)
                if total > _LEAST_TOTAL:
                    set_row(weights, source + slot, weights, source + slot, gates, ones, 1.0 / total)
                    log_scales[owners[slot]] += math.log(total)
            rescaled_at = step
        n_kept = 0
        for slot in range(n_busy):
            owner, index, end = owners[slot], indices[slot] + step, ends[slot]
            if index == end:
                total = set_row(weights, SLOTS - source, weights, source + slot, borders, 1, 1.0)
                totals[owner] = total if total > _LEAST_TOTAL else 0.0
            elif not lows >> slot * LANES & (1 << LANES) - 1:
                set_row(weights, source + n_kept, weights, source + slot, gates, ones, 1.0)
                owners[n_kept], indices[n_kept], ends[n_kept] = owner, index, end
                n_kept += 1
        n_busy = n_kept
        # Idle slots are multiplied too, and weights left in them would dwindle into slow, subnormal numbers.
        for slot in range(n_busy, SLOTS if waiting == len(totals) else 0):
            set_row(weights, source + slot, gates, ones, gates, ones, 0.0)


@kernel
def best_paths(
    codes: Codes,
    offsets: Indices,
    start: Floats,
    transitions: Floats,
    gates: Floats,
    last: Floats,
    sources: Codes,
    log_probs: Floats,
    paths: Indices,
) -> None:
    """Viterbi's algorithm on tables of logarithms. ``sources`` is scratch, (longest length, k)."""
    k = len(start)
    scores, arrivals = np.empty(k), np.empty(k)
    spent = 0
    for sequence in range(len(offsets) - 1):
        spent = poll(spent, k)
        if spent < 0:
            return reraise()
        begin, length = offsets[sequence], offsets[sequence + 1] - offsets[sequence]
        if length == 0:
            continue
        for j in range(k):
            scores[j] = start[j] + gates[codes[begin], j]
        for t in range(1, length):
            spent = poll(spent, k * k)
            if spent < 0:
                return reraise()
            for j in range(k):
                best, source = -np.inf, 0
                for i in range(k):
                    if scores[i] + transitions[i, j] > best:
                        best, source = scores[i] + transitions[i, j], i
                arrivals[j], sources[t, j] = best, source
            for j in range(k):
                scores[j] = arrivals[j] + gates[codes[begin + t], j]
        best, state = -np.inf, -1
        for j in range(k):
            if scores[j] + last[j] > best:
                best, state = scores[j] + last[j], j
        log_probs[sequence] = best
        for t in range(length - 1, -1, -1):
            paths[begin + t] = state
            if state >= 0 and t > 0:
                state = sources[t, state]
