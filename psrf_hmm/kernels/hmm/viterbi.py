"""An HMM's likeliest paths. A step finds the best way into a whole vector of states at once."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.hmm.segments import BEGIN, END, ENTRY, EXIT, Boundaries, Steps
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.vector_writer import INDEX, LANES, Value, Writer, constant


@intrinsic
def _arrive(typing: Any, scores: Any, matrix: Any, likelihoods: Any, sources: Any) -> Any:
    """Step from one row of scores to the other, and write down each state's best source.

    Each argument is an array and a place in it, and ``matrix`` then has the number of states. The last vector
    of sources spills into the next step's, which are written later.
    """

    def generate(*site: Any) -> None:
        writer = Writer(*site)
        builder, ((rows, row), (matrices, first, k), (table, code), (pointers, at)) = (
            writer.builder,
            writer.arguments,
        )
        integers, numbers = ir.VectorType(INDEX, LANES), ir.VectorType(pointers.data.type.pointee, LANES)

        def strip(columns: list[Value]) -> None:
            bests = [writer.variable(constant(-np.inf)) for _ in columns]
            winners, number = (
                [writer.variable(integers(None)) for _ in columns],
                writer.variable(integers(None)),
            )

            def compare(source: Value, _: int) -> None:
                score = writer.spread(writer.number(rows, row, source))
                for column, best, winner in zip(columns, bests, winners, strict=True):
                    offer = writer.add(score, writer.load(matrices, builder.add(first, source), column))
                    is_better = builder.fcmp_ordered(">", offer, builder.load(best))
                    builder.store(
                        builder.select(is_better, builder.load(number), builder.load(winner)), winner
                    )
                    writer.accumulate(best, offer, writer.larger)
                writer.accumulate(number, integers([1] * LANES), builder.add)

            writer.loop(INDEX(0), k, (1,), compare)
            for column, best, winner in zip(columns, bests, winners, strict=True):
                score = writer.add(builder.load(best), writer.load(table, code, column))
                writer.store(score, rows, builder.sub(INDEX(1), row), column)
                place = builder.bitcast(
                    builder.gep(pointers.data, [builder.add(at, column)]), numbers.as_pointer()
                )
                builder.store(builder.trunc(builder.load(winner), numbers), place, align=1)

        writer.strips(matrices, strip)

    return types.void(scores, matrix, likelihoods, sources), generate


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
    codes, likelihoods, peaks, choices = steps
    cut_rows, moving_rows, messages, _, _ = boundaries
    spent = 0
    for number in range(len(segments)):
        begin, end = segments[number, BEGIN], segments[number, END]
        entry, leaving, total = segments[number, ENTRY], segments[number, EXIT], 0.0
        if begin == end:
            continue
        stays, row = entry >= moving_rows, 0
        for j in range(k):
            scores[0, j] = messages[entry, j] + (likelihoods[codes[begin] + 1, j] if stays else 0.0)
        for j in range(LANES):  # The last step spills into another segment, which may be done already.
            scores[2, j] = sources[(offset + end) * k + j]
        for step in range(begin + stays, end):
            spent = poll(spent, k * k)
            if spent < 0:
                return reraise()
            matrix = matrices, choices[np.uint64(step)] * k if len(choices) else 0, k
            _arrive(
                (scores, row),
                matrix,
                (likelihoods, codes[np.uint64(step)] + 1),
                (sources, (offset + step) * k),
            )
            row = 1 - row
        for j in range(LANES):
            sources[(offset + end) * k + j] = scores[2, j]
        for step in range(np.uint64(begin), np.uint64(end if len(peaks) else begin)):
            total += peaks[np.uint64(codes[step] + 1)]
        best, state = -np.inf, -1
        for j in range(k):
            if leaving < cut_rows:
                messages[leaving - 1, j], best = scores[row, j], 0.0
            elif scores[row, j] + messages[leaving, j] > best:
                best, state = scores[row, j] + messages[leaving, j], j
        log_probs[number], paths[offset + end - 1] = total + best, state
    return None


@borrowing_kernel
def trace_back(offsets: Indices, k: int, sources: NDArray[Any], paths: Indices) -> None:
    """Fill in the paths from their last states."""
    for sequence in range(len(offsets) - 1):
        begin, end = offsets[sequence], offsets[sequence + 1]
        state = paths[end - 1] if end > begin else -1
        for step in range(end - 1, begin, -1):
            if state >= 0:
                state = np.int64(sources[np.uint64(step * k + state)])
            paths[np.uint64(step - 1)] = state
