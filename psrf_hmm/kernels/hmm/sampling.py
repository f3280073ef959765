"""Drawing sequences from HMMs.

Any sampler draws into ``codes`` from ``offsets[first]`` on, at most ``length`` symbols a sequence. It
returns how many sequences are complete and how many codes are written. When ``codes`` is full it stops,
and can go on from there with a larger array.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.vector_writer import INDEX, LANES, Value, Writer

# A search ends by comparing this many bounds at once. Rows of bounds are at least as long.
WINDOW = 24


@intrinsic
def _count_reached(typing: Any, bounds: Any, row: Any, first: Any, uniform: Any) -> Any:
    def generate(*site: Any) -> Value:
        writer = Writer(*site)
        builder, (bounds, row, first, uniform) = writer.builder, writer.arguments
        count = INDEX(0)
        for offset in range(0, WINDOW, LANES):
            vector = writer.load(bounds, row, writer.plus(first, offset))
            reached = builder.fcmp_ordered("<=", vector, writer.spread(uniform))
            count = builder.add(count, builder.ctpop(writer.bits(reached)))
        return count

    return types.int64(bounds, types.int64, types.int64, types.float64), generate


@inlined
def _draw(bounds: Floats, row: int, uniform: float) -> int:
    """The first column whose cumulative probability passes ``uniform``, found with no branch to guess."""
    low, size = 0, bounds.shape[1]
    while size > WINDOW:
        half = size >> 1
        low += half * (bounds[row, low + half - 1] <= uniform)
        size -= half
    low = min(low, bounds.shape[1] - WINDOW)
    return low + _count_reached(bounds, row, low, uniform)


@borrowing_kernel
def sample_hidden(
    transitions: Floats,
    emissions: Floats,
    current: Indices,
    length: int,
    rng: np.random.Generator,
    codes: Codes,
    offsets: Indices,
    first: int,
    written: int,
) -> tuple[int, int]:
    """Follow the hidden chain, whose state ``current[0]`` holds between calls.

    The tables are cumulative. In ``transitions`` (k + 1, k + 1), row k is the start and column k the end.
    """
    k, state = len(emissions), current[0]
    spent = 0
    for sequence in range(first, len(offsets) - 1):
        while written - offsets[sequence] < length:
            spent = poll(spent, WINDOW)
            if spent < 0:
                return reraise()
            if written == len(codes):
                current[0] = state
                return sequence, written
            state = _draw(transitions, state, rng.random())
            if state == k:
                break
            codes[written] = _draw(emissions, state, rng.random())
            written += 1
        offsets[sequence + 1] = written
        state = k
    return len(offsets) - 1, written
