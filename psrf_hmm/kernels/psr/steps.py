"""The parts of a predictive filter's step, on matrices whose rows are whole vectors."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from psrf_hmm.kernels.simd.vector_writer import INDEX, Value, Writer, constant

_BLOWN_UP = 1e100


@intrinsic
def copy_row(typing: Any, out: Any, row: Any, source: Any, i: Any, count: Any) -> Any:
    """``out[row, :count] = source[i, :count]``, where a vector has only row 0. A loop compiles far slower."""

    def generate(*site: Any) -> None:
        writer = Writer(*site)
        to, row, origin, i, count = writer.arguments
        starts = [
            writer.cell(array, number, INDEX(0)) if kind.ndim == 2 else array.data
            for kind, array, number in ((out, to, row), (source, origin, i))
        ]
        cgutils.raw_memcpy(writer.builder, *starts, count, 8)

    return types.void(out, types.int64, source, types.int64, types.int64), generate


@intrinsic
def read_out(typing: Any, work: Any, source: Any, target: Any, readout: Any, zero: Any) -> Any:
    """``work[target] = work[source] @ readout``, cut at ``zero``. Returns the totals kept and cut."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        writer = Writer(context, builder, signature, arguments)
        work, source, target, readout, zero = writer.arguments
        zeros, totals = writer.spread(zero), [writer.variable(constant(0.0)) for _ in range(2)]

        def finish(_: int, column: Value, weights: Value) -> None:
            kept = builder.select(builder.fcmp_ordered(">", weights, zeros), weights, constant(0.0))
            writer.store(kept, work, target, column)
            writer.accumulate(totals[0], kept)
            writer.accumulate(totals[1], builder.fsub(kept, weights))

        writer.product(1, lambda _, n: (work, source, n), readout, INDEX(0), writer.height(readout), finish)
        sums = [writer.total(builder.load(total)) for total in totals]
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(types.float64, 2)(work, types.int64, types.int64, readout, types.float64), generate


@intrinsic
def move(typing: Any, work: Any, moves: Any, resets: Any, places: Any, factors: Any) -> Any:
    """``work[1 - source] = (work[source] @ moves[slot] + pull * resets[code]) * scale``.

    ``places`` is ``(source, rank, slot, code)``, and ``factors`` is ``(pull, scale)``. The matrices of
    ``moves`` are stacked in two dimensions. Returns whether every entry is of a sane size.
    """

    def generate(*site: Any) -> Value:
        writer = Writer(*site)
        builder, (work, moves, resets, (source, rank, slot, code), numbers) = writer.builder, writer.arguments
        (pull, scale), faults = map(writer.spread, numbers), writer.variable(INDEX(0))

        def finish(_: int, column: Value, sums: Value) -> None:
            pulled = writer.times(pull, writer.load(resets, code, column))
            value = builder.fmul(writer.add(sums, pulled), scale)
            writer.store(value, work, builder.sub(INDEX(1), source), column)
            is_wild = builder.fcmp_unordered(">", builder.fmul(value, value), constant(_BLOWN_UP**2))
            writer.accumulate(faults, writer.bits(is_wild), builder.or_)

        writer.product(1, lambda _, n: (work, source, n), moves, builder.mul(slot, rank), rank, finish)
        return builder.icmp_unsigned("==", builder.load(faults), INDEX(0))

    return types.boolean(work, moves, resets, types.UniTuple(types.int64, 4), factors), generate
