"""Drawing sequences from HMMs.

Any sampler draws into ``codes`` from ``offsets[first]`` on, at most ``length`` symbols a sequence. It
returns how many sequences are complete and how many codes are written. When ``codes`` is full it stops,
and can go on from there with a larger array.
"""

import math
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


@inlined
def _add_up(chances: Floats, logs: Floats, factors: Floats, sums: Floats) -> float:
    """Fill ``sums`` with the running sums of ``chances * factors``, and return the log of their unit."""
    total, peak = 0.0, -1e308
    for i in range(len(sums)):
        sums[i] = total = total + chances[i] * factors[i]
    if total > 1e-200:
        return 0.0
    total = 0.0  # Only faint states lead on, and the logarithms of the chances still hold those.
    for i in range(len(sums)):
        peak = max(peak, logs[i] + math.log(factors[i]))
    for i in range(len(sums)):
        sums[i] = total = total + math.exp(logs[i] + math.log(factors[i]) - peak)
    return peak


@borrowing_kernel
def sample_posterior(
    forward: tuple[Floats, Floats, Floats],
    chain: tuple[Floats, Indices, Indices],
    owners: Indices,
    lasts: Floats,
    rng: np.random.Generator,
    paths: Indices,
) -> None:
    """Filter forwards, and then draw a path backwards for each of ``owners``, given its row of ``lasts``.

    ``logs`` come as log-likelihoods (n_steps, k) that include the start. They leave as filtered beliefs, and
    ``chances`` as their exponentials. ``arrivals`` are the transposes of the transition matrices.
    """
    (logs, chances, sums), (arrivals, choices, offsets) = forward, chain
    k, spent, written = len(sums), 0, 0
    for sequence in range(len(offsets) - 1):
        for t in range(offsets[sequence], offsets[sequence + 1]):
            spent, peak = poll(spent, k * (k + 40)), -1e308
            if spent < 0:
                return reraise()
            for j in range(k):
                if t > offsets[sequence] and logs[t, j] > -np.inf:
                    unit = _add_up(chances[t - 1], logs[t - 1], arrivals[choices[t], j], sums)
                    logs[t, j] += unit + math.log(sums[k - 1])
                peak = max(peak, logs[t, j])
            for j in range(k):
                logs[t, j] -= peak
                chances[t, j] = math.exp(logs[t, j])
    for draw, sequence in enumerate(owners):
        factors, end = lasts[draw], offsets[sequence + 1]
        written += end - offsets[sequence]
        for t in range(end - 1, offsets[sequence] - 1, -1):
            spent = poll(spent, 4 * k)
            if spent < 0:
                return reraise()
            _add_up(chances[t], logs[t], factors, sums)
            state, bound = 0, rng.random() * sums[k - 1]
            for i in range(k - 1):
                state += sums[i] <= bound
            paths[written + t - end], factors = state, arrivals[choices[t], state]
    return None
