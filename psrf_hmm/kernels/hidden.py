"""An HMM's total log-probabilities, at full speed, and its likeliest paths."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import kernel

# States are handled LANES at a time, so tables are padded with zeros to a multiple of it.
LANES = 16
# Weights are left to shrink until one falls below LOW. Only then is a logarithm taken.
LOW = 1e-100


@intrinsic
def _move_block(
    typing_context: Any, weights: Any, source: Any, transitions: Any, gates: Any, code: Any, column: Any
) -> Any:
    """For LANES columns: ``weights[1 - source] = (weights[source] @ transitions) * gates[code]``.

    Returns whether any sum lies between its entry of ``weights[2]`` and LOW. This is written with vector
    types because the compiler does not vectorise loops as short as a model has states.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        weights, transitions, gates = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 2, 3)
        )
        source, code, column = (arguments[i] for i in (1, 4, 5))
        vector = ir.VectorType(ir.DoubleType(), LANES)
        n_states, width = cgutils.unpack_tuple(builder, transitions.shape)

        def cell(array: Any, row: Any, column: Any) -> Any:
            return builder.gep(array.data, [builder.add(builder.mul(row, width), column)])

        def block(array: Any, row: Any) -> Any:
            return builder.bitcast(cell(array, row, column), vector.as_pointer())

        def load(array: Any, row: Any) -> Any:
            return builder.load(block(array, row), align=8)

        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        sums = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, n_states) as loop:
            weight = builder.load(cell(weights, source, loop.index))
            spread = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
            spread = builder.shuffle_vector(spread, spread, first_lane)
            product = builder.fmul(spread, load(transitions, loop.index), flags=["contract"])
            builder.store(builder.fadd(builder.load(sums), product, flags=["contract"]), sums)
        total = builder.load(sums)
        target = block(weights, builder.sub(source.type(1), source))
        builder.store(builder.fmul(total, load(gates, code)), target, align=8)
        low = builder.and_(
            builder.fcmp_ordered("<", total, vector([LOW] * LANES)),
            builder.fcmp_ordered(">", total, load(weights, source.type(2))),
        )
        return builder.icmp_unsigned("!=", builder.bitcast(low, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return types.boolean(weights, types.intp, transitions, gates, types.intp, types.intp), generate


@kernel
def total_log_probs(
    codes: Codes,
    offsets: Indices,
    start: Floats,
    transitions: Floats,
    gates: Floats,
    last: Floats,
    trust_zeros: bool,
    log_probs: Floats,
) -> None:
    """Score each sequence, or leave NaN where it is empty or plain floats might lose part of its weight.

    ``transitions`` is (k, width) and ``gates`` (n_symbols + 1, width), with a last row of ones for a gap.
    ``last`` weighs the state that emitted last. ``trust_zeros`` says that no parameter is small enough
    to make a weight underflow in one step.
    """
    k, width = transitions.shape
    weights = np.zeros((3, width))
    for i in range(k):
        weights[2, i] = 0.0 if trust_zeros else -1.0
    for sequence in range(len(offsets) - 1):
        index, end = offsets[sequence], offsets[sequence + 1]
        log_probs[sequence] = np.nan
        if index == end:
            continue
        for i in range(k):
            weights[0, i] = start[i] * gates[codes[index], i]
        index += 1
        source, rescaled_at, log_scale = 0, -1, 0.0
        while index < end:
            code = codes[index] if codes[index] >= 0 else len(gates) - 1
            low = False
            for column in range(0, width, LANES):
                low |= _move_block(weights, source, transitions, gates, code, column)
            if not low:
                source = 1 - source
                index += 1
                continue
            total = 0.0
            for i in range(k):
                total += weights[source, i]
            if rescaled_at == index or total < 1e-150:
                break
            for i in range(k):
                weights[source, i] /= total
            log_scale += math.log(total)
            rescaled_at = index
        total = 0.0
        for i in range(k):
            total += weights[source, i] * last[i]
        if index == end and total > 1e-150:
            log_probs[sequence] = min(log_scale + math.log(total), 0.0)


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
    for sequence in range(len(offsets) - 1):
        begin, length = offsets[sequence], offsets[sequence + 1] - offsets[sequence]
        if length == 0:
            continue
        for j in range(k):
            scores[j] = start[j] + gates[codes[begin], j]
        for t in range(1, length):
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
