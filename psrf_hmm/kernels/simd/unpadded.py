"""Arithmetic on rows that are too many to pad. Each is covered by whole vectors and then by shorter ones."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from psrf_hmm.kernels.simd.vector_writer import INDEX, LANES, Value, Writer

_LENGTHS = tuple(length for length in (8, 4, 2, 1) if length <= LANES)


def _row_update(combine: Callable[[Any, Value, Value], Value]) -> Any:
    @intrinsic
    def update(typing: Any, out: Any, row: Any, source: Any, i: Any, count: Any, factor: Any) -> Any:
        def generate(*site: Any) -> None:
            writer = Writer(*site)
            builder, (out, row, source, i, count, factor) = writer.builder, writer.arguments
            factors = writer.spread(factor)

            def one_vector(column: Value, length: int) -> None:
                pointer = ir.VectorType(ir.DoubleType(), length).as_pointer()
                target = builder.bitcast(writer.cell(out, row, column), pointer)
                given = builder.load(builder.bitcast(writer.cell(source, i, column), pointer), align=8)
                scale = builder.shuffle_vector(factors, factors, ir.VectorType(ir.IntType(32), length)(None))
                value = combine(writer, builder.load(target, align=8), writer.times(given, scale))
                builder.store(value, target, align=8)

            writer.loop(INDEX(0), count, _LENGTHS, one_vector)

        return types.void(out, types.int64, source, types.int64, types.int64, types.float64), generate

    return update


# (out, row, source, i, count, factor): out[row, :count] = source[i, :count] * factor
copy_cells = _row_update(lambda writer, old, new: new)
# The same with +=.
add_to_cells = _row_update(Writer.add)
# The same, where that makes a cell larger.
raise_cells = _row_update(Writer.larger)
