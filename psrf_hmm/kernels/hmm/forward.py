"""An HMM's forward pass in plain floats, on several sequences or pieces at once, each in a row.

The backward pass is the same pass from right to left, with the moves transposed. Whatever plain floats might
lose part of is given up, and left to ``filtering``.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.rows import padded, set_row, zero_rows
from psrf_hmm.kernels.simd.vector_writer import INDEX, LANES, Value, Writer, constant
from psrf_hmm.kernels.threads import default_threads, map_threads

# So many rows move side by side, since each step of one must wait for the step before.
SLOTS = 8
_BAND = 4
# Weights begin with this sum, and shrink until one falls below 1. Only then is a logarithm taken.
_FULL = 2.0**332
_LEAST_TOTAL = 1e-50
# A weight of 1 times two such chances does not underflow.
_SAFE_CHANCE = 1e-140
# The rows of the kernel's weights: two sets of slots that take turns, and then the slots before their gates.
_UNGATED = 2 * SLOTS
_FIRST, LAST, _FLOOR = range(3)
# Work, in multiplications. Less than a millisecond of it does not repay a thread.
_STEP_OVERHEAD, _LEAST_SHARED, _FOUR_PARTS = 32, 2**24, 2**28


class Tables(NamedTuple):
    """A chain as the kernel takes it, in padded rows. ``tables`` builds it."""

    borders: Floats
    moves: Floats
    gates: Floats
    stride: int


def are_safe(chances: Floats) -> bool:
    """Say whether no product with these chances can underflow, so that a weight of 0 can be trusted."""
    return bool(np.count_nonzero(chances) == np.count_nonzero(chances >= _SAFE_CHANCE))


def tables(
    first: Floats, moves: Floats, last: Floats, gates: Floats, safe_gates: bool, stride: int
) -> Tables:
    """Return the tables of a pass that reads from left to right if ``stride`` is 1, and backwards if -1.

    ``first`` and ``last`` weigh the states that emit first and last. ``gates`` is padded already, and has a
    last row of ones for a gap. ``safe_gates`` says that they ``are_safe``, and that each 0 in them is exact.
    """
    floor = np.full(len(first), 0.0 if safe_gates and are_safe(first) and are_safe(moves) else -1.0)
    return Tables(padded(np.array([first, last, floor])), padded(moves), gates, stride)


def run(
    chain: Tables,
    codes: Codes,
    begins: Indices,
    ends: Indices,
    seams: Floats | None = None,
    trail: Floats | None = None,
) -> Floats:
    """Return the log-weight of each span of ``codes``, or NaN if it is empty, impossible or given up.

    ``codes``, ``begins`` and ``ends`` are read-only. Much work is shared between the default threads.

    ``seams`` has a padded row for each span. It comes in as zeros to begin a sequence, or else as the weights
    to go on from, which sum to 1. It is left as those after the span, and ``last`` is not applied.

    ``trail`` has a row for each code. A pass to the right fills it with the weights after that code. A pass
    to the left then turns them into posteriors.
    """
    logs = np.zeros(len(begins))

    def read(part: slice) -> None:
        weights, slots = zero_rows(3 * SLOTS, len(chain.moves)), np.zeros((3, SLOTS), np.int64)
        exits = weights[:0] if seams is None else seams[part]
        _read(codes, begins[part], ends[part], *chain, weights, slots, logs[part], exits, trail)

    cost = chain.moves.size + _STEP_OVERHEAD
    if len(codes) * cost < _LEAST_SHARED or (work := np.cumsum(ends - begins) * cost)[-1] < _LEAST_SHARED:
        read(slice(None))
        return logs
    # Neighbours affect the rounding, so the parts are the same for any number of threads.
    n_parts = 4 * (1 + int(work[-1]) // _FOUR_PARTS)
    bounds = work.searchsorted(np.arange(1, n_parts) / n_parts * work[-1])
    cuts = np.unique((bounds + SLOTS // 2) // SLOTS * SLOTS).tolist()
    map_threads(read, map(slice, [0, *cuts], [*cuts, None]), default_threads())
    return logs


@intrinsic
def _move(
    typing: Any,
    weights: Any,
    source: Any,
    count: Any,
    borders: Any,
    moves: Any,
    gates: Any,
    codes: Any,
    indices: Any,
    shift: Any,
    trail: Any,
) -> Any:
    """Move ``count`` slots to the other set, each through the gate of ``codes[indices[slot] + shift]``.

    Returns ``LANES`` bits for each slot, which are set where a weight before its gate lies between its floor
    and 1. Those weights are kept only if there is a ``trail``.
    """

    def generate(*site: Any) -> Value:
        writer = Writer(*site)
        weights, source, count, borders, moves, gates, codes, indices, shift, _ = writer.arguments
        builder = writer.builder
        target, gap = builder.sub(INDEX(SLOTS), source), writer.plus(writer.height(gates), -1)
        lows = writer.variable(INDEX(0))

        def smaller(left: Value, right: Value) -> Value:
            return builder.select(builder.icmp_unsigned("<", left, right), left, right)

        def band(top: Value, height: int) -> None:
            # A band that is a row short does its last row twice.
            slots = [writer.plus(top, i) for i in range(height - 1)]
            slots.append(smaller(writer.plus(top, height - 1), writer.plus(count, -1)))
            places = [builder.add(builder.load(builder.gep(indices.data, [slot])), shift) for slot in slots]
            read = [builder.sext(builder.load(builder.gep(codes.data, [place])), INDEX) for place in places]
            rows = [smaller(code, gap) for code in read]  # Without its sign, -1 is the largest number.

            def weight_at(i: int, n: Value) -> tuple[Any, ...]:
                return weights, builder.add(source, slots[i]), n

            def finish(i: int, column: Value, sums: Value) -> None:
                gated = builder.fmul(sums, writer.load(gates, rows[i], column))
                writer.store(gated, weights, builder.add(target, slots[i]), column)
                if trail != types.none:
                    writer.store(sums, weights, writer.plus(slots[i], _UNGATED), column)
                is_above = builder.fcmp_ordered(">", sums, writer.load(borders, INDEX(_FLOOR), column))
                is_low = builder.and_(builder.fcmp_ordered("<", sums, constant(1.0)), is_above)
                bits = builder.shl(writer.bits(is_low), builder.mul(slots[i], INDEX(LANES)))
                writer.accumulate(lows, bits, builder.or_)

            writer.product(height, weight_at, moves, INDEX(0), writer.height(moves), finish)

        banded = builder.and_(writer.plus(count, 1), INDEX(-_BAND))
        writer.loop(INDEX(0), banded, (_BAND,), band)
        writer.loop(banded, count, (1,), band)
        return builder.load(lows)

    whole = types.int64
    return whole(weights, whole, whole, borders, moves, gates, codes, indices, whole, trail), generate


@inlined
def _record(trail: Floats, index: int, weights: Floats, source: int, slot: int, stride: int) -> None:
    place = np.uint64(index)
    if stride > 0:
        for state in range(np.uint64(trail.shape[1])):
            trail[place, state] = weights[np.uint64(source + slot), state]
    else:
        total = 0.0
        for state in range(np.uint64(trail.shape[1])):
            trail[place, state] *= weights[np.uint64(_UNGATED + slot), state]
            total += trail[place, state]
        factor = 1.0 / total
        for state in range(np.uint64(trail.shape[1])):
            trail[place, state] *= factor


@borrowing_kernel
def _read(
    codes: Codes,
    begins: Indices,
    ends: Indices,
    borders: Floats,
    moves: Floats,
    gates: Floats,
    stride: int,
    weights: Floats,
    slots: Indices,
    logs: Floats,
    seams: Floats,
    trail: Floats | None,
) -> None:
    """See ``run``. ``slots`` and ``logs`` come in as zeros. Without a trail, no code is compiled for it."""
    # Each slot's span, counted from 1 so that 0 is none; the index that it reads next; and the codes left
    owners, indices, lefts = slots[0], slots[1], slots[2]
    ones, waiting, n_busy, source = len(gates) - 1, 0, SLOTS, 0
    spent = 0
    while n_busy:
        slot, n_steps = 0, len(codes)
        while slot < n_busy:
            if lefts[slot]:
                slot, n_steps = slot + 1, lefts[slot] if lefts[slot] < n_steps else n_steps
                continue
            row, span = source + slot, owners[slot] - 1
            if span >= 0:
                if len(seams):
                    total = set_row(weights, row, weights, row, gates, ones, 1.0)
                    set_row(seams, span, weights, row, gates, ones, 1.0 / total)
                else:
                    total = set_row(weights, row, weights, row, borders, LAST, 1.0)
                logs[span] += math.log(total / _FULL) if total > _LEAST_TOTAL else np.nan
            if waiting == len(logs):
                n_busy -= 1
                set_row(weights, row, weights, source + n_busy, gates, ones, 1.0)
                owners[slot], indices[slot], lefts[slot] = owners[n_busy], indices[n_busy], lefts[n_busy]
                continue
            spent = poll(spent, len(moves))
            if spent < 0:
                return reraise()
            span, waiting = waiting, waiting + 1
            index, left = begins[span] if stride > 0 else ends[span] - 1, ends[span] - begins[span]
            owners[slot] = waiting
            if left == 0:
                owners[slot], logs[span] = 0, np.nan
            elif len(seams) == 0 or set_row(weights, row, seams, span, gates, ones, _FULL) == 0:
                code = codes[index]
                set_row(weights, row, borders, _FIRST, gates, code if code >= 0 else ones, _FULL)
                if trail is not None:
                    set_row(weights, _UNGATED + slot, borders, _FIRST, gates, ones, _FULL)
                    _record(trail, index, weights, source, slot, stride)
                index, left = index + stride, left - 1
            indices[slot], lefts[slot] = index, left

        step, rescaled_at, lows = 0, -1, 0
        while n_busy and step < n_steps:
            spent = poll(spent, n_busy * moves.size)
            if spent < 0:
                return reraise()
            lows = _move(weights, source, n_busy, borders, moves, gates, codes, indices, step * stride, trail)
            if not lows:
                source = SLOTS - source
                if trail is not None:
                    for slot in range(n_busy):
                        _record(trail, indices[slot] + step * stride, weights, source, slot, stride)
                step += 1
            elif rescaled_at == step:
                break
            else:
                rescaled_at = step
                for slot in range(n_busy):
                    total = set_row(weights, source + slot, weights, source + slot, gates, ones, 1.0)
                    if total > _LEAST_TOTAL:
                        set_row(weights, source + slot, weights, source + slot, gates, ones, _FULL / total)
                        logs[owners[slot] - 1] += math.log(total / _FULL)

        for slot in range(n_busy):
            indices[slot] += step * stride
            lefts[slot] -= step
            if lows >> slot * LANES & (1 << LANES) - 1:
                logs[owners[slot] - 1] = np.nan
                owners[slot] = lefts[slot] = 0
    return None
