"""An HMM's likeliest paths. A step finds the best way into a whole vector of states at once."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.rows import padded, zero_rows
from psrf_hmm.kernels.simd.vector_writer import BREADTHS, INDEX, LANES, Value, Writer, constant


def find_paths(
    start: Floats, moves: Floats, last: Floats, gates: Floats, codes: Codes, offsets: Indices, longest: int
) -> tuple[Floats, Indices]:
    """Return each sequence's score and the paths, from tables of logarithms. Ties go to the first state.

    ``gates`` is padded already, and has a last row of zeros for a gap.
    """
    k = len(start)
    borders, scores = np.array([start, last]), zero_rows(2, k)
    sources = np.empty(longest * k + LANES, np.int32)
    log_probs, paths = np.zeros(len(offsets) - 1), np.empty(len(codes), np.int64)
    _viterbi(codes, offsets, borders, padded(moves), gates, scores, sources, log_probs, paths)
    return log_probs, paths


@intrinsic
def _arrive(
    typing: Any, scores: Any, row: Any, moves: Any, gates: Any, code: Any, sources: Any, at: Any
) -> Any:
    """Step from one row of ``scores`` to the other, and write each state's best source from ``at`` on.

    The last vector of sources spills into the next step's, which are written later.
    """

    def generate(*site: Any) -> None:
        writer = Writer(*site)
        builder, (scores, row, moves, gates, code, sources, at) = writer.builder, writer.arguments
        numbers = ir.VectorType(ir.IntType(32), LANES)

        def tile(first: Value, breadth: int) -> None:
            columns = [writer.plus(first, offset) for offset in range(0, breadth, LANES)]
            bests = [writer.variable(constant(-np.inf)) for _ in columns]
            winners, number = (
                [writer.variable(constant(0.0)) for _ in columns],
                writer.variable(constant(0.0)),
            )

            def compare(source: Value, _: int) -> None:
                score = writer.spread(builder.load(writer.cell(scores, row, source)))
                for column, best, winner in zip(columns, bests, winners, strict=True):
                    offer = writer.add(score, writer.load(moves, source, column))
                    is_better = builder.fcmp_ordered(">", offer, builder.load(best))
                    builder.store(
                        builder.select(is_better, builder.load(number), builder.load(winner)), winner
                    )
                    writer.accumulate(best, offer, writer.larger)
                writer.accumulate(number, constant(1.0))

            writer.loop(INDEX(0), writer.height(moves), (1,), compare)
            for column, best, winner in zip(columns, bests, winners, strict=True):
                score = writer.add(builder.load(best), writer.load(gates, code, column))
                writer.store(score, scores, builder.sub(INDEX(1), row), column)
                place = builder.gep(sources.data, [builder.add(at, column)])
                found = builder.fptosi(builder.load(winner), numbers)
                builder.store(found, builder.bitcast(place, numbers.as_pointer()), align=4)

        writer.loop(INDEX(0), writer.width(moves), BREADTHS, tile)

    return types.void(scores, types.int64, moves, gates, types.int64, sources, types.int64), generate


@borrowing_kernel
def _viterbi(
    codes: Codes,
    offsets: Indices,
    borders: Floats,
    moves: Floats,
    gates: Floats,
    scores: Floats,
    sources: Codes,
    log_probs: Floats,
    paths: Indices,
) -> None:
    k, spent = len(moves), 0
    for sequence in range(len(offsets) - 1):
        spent = poll(spent, k)
        if spent < 0:
            return reraise()
        begin, length = offsets[sequence], offsets[sequence + 1] - offsets[sequence]
        if length == 0:
            continue
        for j in range(k):
            scores[0, j] = borders[0, j] + gates[codes[begin], j]
        for t in range(1, length):
            spent = poll(spent, k * k)
            if spent < 0:
                return reraise()
            code = codes[np.uint64(begin + t)]
            _arrive(scores, (t - 1) & 1, moves, gates, code if code >= 0 else len(gates) - 1, sources, t * k)
        best, state = -np.inf, -1
        for j in range(k):
            score = scores[(length - 1) & 1, j] + borders[1, j]
            if score > best:
                best, state = score, j
        log_probs[sequence] = best
        for t in range(length - 1, -1, -1):
            paths[np.uint64(begin + t)] = state
            if state >= 0 and t > 0:
                state = sources[np.uint64(t * k + state)]
    return None
