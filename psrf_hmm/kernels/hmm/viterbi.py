"""An HMM's likeliest paths. A step finds the best way into a whole vector of states at once."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.hmm.likelihoods import sum_of_peaks
from psrf_hmm.kernels.hmm.segments import BEGIN, END, ENTRY, EXIT, Boundaries, Steps
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.rows import add_multiple, clear_row
from psrf_hmm.kernels.simd.vector_writer import INDEX, LANES, Value, Writer, constant

_NUMBERS = ir.VectorType(INDEX, LANES)
_SHORT_VECTORS = tuple(length for length in (2, 4, 8) if length <= LANES)
_RUN = 256  # steps between two looks for Ctrl-C

Offer = tuple[Value, Value]  # The scores of the ways into some states, and the sources that they come from


def _better(writer: Writer, first: Offer, second: Offer) -> Offer:
    is_better = writer.builder.fcmp_ordered(">", second[0], first[0])
    return writer.larger(second[0], first[0]), writer.builder.select(is_better, second[1], first[1])


@intrinsic
def _advance(typing: Any, scores: Any, chain: Any, steps: Any, sources: Any, first: Any, stop: Any) -> Any:
    """Take the steps from ``first`` to ``stop``, and write down each state's best source.

    The scores before step t are in row ``t % 2``. ``chain`` is the matrices and k. The last vector of sources
    spills into the next step's, and no further. Those are written later, or begin a sequence and are unused.
    """

    def generate(*site: Any) -> None:
        writer = Writer(*site)
        scores, (matrices, k), (codes, table, _, choices), sources, first, stop = writer.arguments
        builder, zero = writer.builder, INDEX(0)

        def before(step: Value) -> Value:
            return builder.and_(step, INDEX(1))

        def matrix_of(step: Value) -> Value:
            row = writer.variable(zero)
            with builder.if_then(builder.icmp_signed(">", choices.height, zero)):
                builder.store(builder.mul(writer.code(choices, step), k), row)
            return builder.load(row)

        def emit(step: Value, column: Value, best: Value, winners: Value) -> Value:
            numbers = ir.VectorType(sources.data.type.pointee, best.type.count)
            place = builder.gep(sources.data, [builder.add(builder.mul(step, k), column)])
            place = builder.bitcast(place, numbers.as_pointer())
            builder.store(builder.trunc(winners, numbers), place, align=1)
            row = writer.plus(writer.code(codes, step), 1)
            return writer.add(best, writer.load(table, row, column, kind=best.type))

        def in_memory(step: Value, _: int) -> None:
            def strip(columns: list[Value]) -> None:
                bests = [(writer.variable(constant(-np.inf)), writer.variable(_NUMBERS(0))) for _ in columns]
                number = writer.variable(_NUMBERS(0))

                def compare(source: Value, _: int) -> None:
                    score = writer.spread(writer.number(scores, before(step), source))
                    for column, best in zip(columns, bests, strict=True):
                        offer = writer.add(score, writer.load(matrices, builder.add(matrix, source), column))
                        held = builder.load(best[0]), builder.load(best[1])
                        list(map(builder.store, _better(writer, held, (offer, builder.load(number))), best))
                    writer.accumulate(number, _NUMBERS(1), builder.add)

                writer.loop(zero, k, (1,), compare)
                for column, best in zip(columns, bests, strict=True):
                    score = emit(step, column, *map(builder.load, best))
                    writer.store(score, scores, before(writer.plus(step, 1)), column)

            matrix = matrix_of(step)
            writer.strips(matrices, strip)

        def in_a_register(length: int) -> None:
            """Each step waits for the one before, so few states are spared the trip through memory."""
            floats, numbers = ir.VectorType(ir.DoubleType(), length), ir.VectorType(INDEX, length)
            held = writer.variable(writer.load(scores, before(first), zero, kind=floats))

            def best_of(matrix: Value, low: int, count: int) -> Offer:
                if half := count // 2:
                    return _better(writer, best_of(matrix, low, half), best_of(matrix, low + half, half))
                is_state = builder.icmp_signed("<", INDEX(low), k)
                row = builder.select(is_state, writer.plus(matrix, low), matrix)
                moves = writer.load(matrices, row, zero, kind=floats)
                score = writer.spread(builder.extract_element(builder.load(held), INDEX(low)), length)
                return writer.add(score, builder.select(is_state, moves, floats(-np.inf))), numbers(8 * low)

            def one_step(step: Value, _: int) -> None:
                builder.store(emit(step, zero, *best_of(matrix_of(step), 0, length)), held)

            writer.loop(first, stop, (1,), one_step)
            writer.store(builder.load(held), scores, before(stop), zero)

        with ExitStack() as others:
            for length in _SHORT_VECTORS:
                is_enough = builder.icmp_signed("<=", k, INDEX(length))
                fits, other = others.enter_context(builder.if_else(is_enough))
                with fits:
                    in_a_register(length)
                others.enter_context(other)
            writer.loop(first, stop, (1,), in_memory)

    return types.void(scores, chain, steps, sources, types.int64, types.int64), generate


@borrowing_kernel
def viterbi(
    segments: Indices,
    log_probs: Floats,
    steps: Steps,
    boundaries: Boundaries,
    k: int,
    matrices: Floats,
    scores: Floats,
    sources: NDArray[Any],
    offset: int,
    paths: Indices,
) -> None:
    """Find the paths of a block that begins at step ``offset``. Ties go to the first state.

    The arguments are those of ``logarithms``, in padded rows. ``sources`` has k cells for each step of all
    the blocks, which come in order. The best scores at a cut go to its row of ``messages``. ``paths`` gets
    only each sequence's last state, or -1 if it is impossible, and ``trace_back`` does the rest.
    """
    codes, likelihoods, peaks, _ = steps
    cut_rows, moving_rows, messages, _, _ = boundaries
    spent, sources = 0, sources[offset * k :]
    for number in range(len(segments)):
        begin, end = segments[number, BEGIN], segments[number, END]
        entry, leaving = segments[number, ENTRY], segments[number, EXIT]
        if begin == end:
            continue
        stays, row = entry >= moving_rows, end & 1
        clear_row(scores, begin + stays & 1)
        add_multiple(scores, begin + stays & 1, messages, entry, 1.0)
        if stays:
            add_multiple(scores, begin + 1 & 1, likelihoods, codes[np.uint64(begin)] + 1, 1.0)
        for first in range(begin + stays, end, _RUN):
            stop = min(first + _RUN, end)
            spent = poll(spent, (stop - first) * k * k)
            if spent < 0:
                return reraise()
            _advance(scores, (matrices, k), steps, sources, first, stop)
        total = sum_of_peaks(peaks, begin, end)
        best, state = -np.inf, -1
        for j in range(k):
            score = scores[row, j] + messages[np.uint64(leaving), j]
            best, state = (score, j) if score > best else (best, state)
        for j in range(k if leaving < cut_rows else 0):
            messages[leaving - 1, j], best = scores[row, j], 0.0
        log_probs[number], paths[np.uint64(offset + end - 1)] = total + best, state
    return None


@intrinsic
def _word(typing: Any, cells: Any, place: Any) -> Any:
    """Read eight bytes from any place."""

    def generate(*site: Any) -> Value:
        writer = Writer(*site)
        builder, (cells, place) = writer.builder, writer.arguments
        return builder.load(builder.bitcast(builder.gep(cells.data, [place]), INDEX.as_pointer()), align=1)

    return types.int64(cells, types.int64), generate


@borrowing_kernel
def trace_back(offsets: Indices, k: int, sources: NDArray[Any], paths: Indices) -> None:
    """Fill in the paths from their last states.

    Up to ``LANES`` states, a step's sources fit in a word, and each is given as its place there in bits. So
    a step waits only for a shift, and not for memory.
    """
    for sequence in range(len(offsets) - 1):
        begin, end = offsets[sequence], offsets[sequence + 1]
        state = paths[end - 1] if end > begin else -1
        if state < 0:
            for step in range(begin, end):
                paths[step] = -1
        elif k <= LANES:
            bits = 8 * state
            for step in range(end - 1, begin, -1):
                bits = _word(sources, step * k) >> (bits & 63)
                paths[np.uint64(step - 1)] = bits >> 3 & 7
        else:
            for step in range(end - 1, begin, -1):
                paths[np.uint64(step - 1)] = state = np.int64(sources[np.uint64(step * k + state)])
