"""Arithmetic on rows of a few states, written with vector types: the compiler leaves such short loops scalar.

Every array is a C-ordered matrix of the same width, which is a multiple of ``LANES``.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

# Numba keeps compiled code apart by the processor's features, so this may depend on them.
LANES = 8 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 4
# Four rows of three vectors keep twelve sums in registers, and leave four registers for the operands.
_TILE_ROWS, _TILE_VECTORS = (4, 1), (3, 2, 1)
# The backward weight of a state that cannot be reached may grow without end, and 0 times infinity is NaN.
_CEILING = 1e290
_VECTOR, _INDEX = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(64)
_FLAGS = ("contract", "reassoc")


class _Writer:
    """Shorthand for the instructions that one intrinsic emits."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        self.width = builder.extract_value(self.arguments[0].shape, 1)

    def plus(self, index: Any, step: int) -> Any:
        return self.builder.add(index, _INDEX(step))

    def cell(self, array: Any, row: Any, column: Any) -> Any:
        return self.builder.gep(array.data, [self.builder.add(self.builder.mul(row, self.width), column)])

    def load(self, *place: Any) -> Any:
        return self.builder.load(self.builder.bitcast(self.cell(*place), _VECTOR.as_pointer()), align=8)

    def store(self, value: Any, *place: Any) -> None:
        self.builder.store(value, self.builder.bitcast(self.cell(*place), _VECTOR.as_pointer()), align=8)

    def spread(self, number: Any) -> Any:
        first = self.builder.insert_element(_VECTOR(None), number, _INDEX(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    def accumulate(self, total: Any, term: Any) -> None:
        self.builder.store(self.builder.fadd(self.builder.load(total), term, flags=_FLAGS), total)

    def total(self, vector: Any) -> Any:
        builder, half = self.builder, LANES
        while half := half // 2:
            across = ir.VectorType(ir.IntType(32), LANES)([lane ^ half for lane in range(LANES)])
            vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, across))
        return builder.extract_element(vector, _INDEX(0))

    def loop(self, first: Any, stop: Any, steps: tuple[int, ...], body: Callable[[Any, int], None]) -> None:
        """Cover a range with as many of each step as fit. Unrolling such short loops only slows them."""
        builder = self.builder
        cursor = cgutils.alloca_once_value(builder, first)
        for step in steps:
            test, inside, after = (builder.append_basic_block() for _ in range(3))
            builder.branch(test)
            builder.position_at_end(test)
            index = builder.load(cursor)
            builder.cbranch(builder.icmp_signed("<=", self.plus(index, step), stop), inside, after)
            builder.position_at_end(inside)
            body(index, step)
            builder.store(self.plus(index, step), cursor)
            builder.branch(test).set_metadata("llvm.loop", self._no_unrolling())
            builder.position_at_end(after)

    def _no_unrolling(self) -> Any:
        module = self.builder.module
        hint = module.add_metadata(["llvm.loop.unroll.disable"])
        node = ir.MDValue(module, [], name=str(len(module.metadata)))
        node.operands = (node, hint)  # A loop's node must begin with itself.
        return node


def _row_product(adds: bool) -> Any:
    @intrinsic
    def product(typing: Any, out: Any, row: Any, left: Any, i: Any, right: Any, j: Any, factor: Any) -> Any:
        def generate(*site: Any) -> Any:
            writer = _Writer(*site)
            builder, (out, row, left, i, right, j, factor) = writer.builder, writer.arguments
            factors, total = writer.spread(factor), cgutils.alloca_once_value(builder, _VECTOR(None))

            def one_vector(column: Any, _: int) -> None:
                scaled = builder.fmul(writer.load(right, j, column), factors)
                value = builder.fmul(writer.load(left, i, column), scaled, flags=("contract",))
                if adds:
                    value = builder.fadd(value, writer.load(out, row, column), flags=("contract",))
                    ceiling = _VECTOR([_CEILING] * LANES)
                    value = builder.select(builder.fcmp_ordered("<", value, ceiling), value, ceiling)
                writer.store(value, out, row, column)
                writer.accumulate(total, value)

            writer.loop(_INDEX(0), writer.width, (LANES,), one_vector)
            return writer.total(builder.load(total))

        return types.float64(out, types.int64, left, types.int64, right, types.int64, types.float64), generate

    return product


def _matrix_product(transposed: bool) -> Any:
    @intrinsic
    def product(typing: Any, out: Any, left: Any, right: Any, first: Any, count: Any, k: Any) -> Any:
        def generate(*site: Any) -> None:
            writer = _Writer(*site)
            builder, (out, left, right, first, count, k) = writer.builder, writer.arguments
            n_rows, inner = (k, (first, builder.add(first, count))) if transposed else (count, (_INDEX(0), k))

            def tile(row: Any, height: int, column: Any, breadth: int) -> None:
                rows = [writer.plus(row, n) for n in range(height)]
                columns = [writer.plus(column, n) for n in range(0, breadth, LANES)]
                places = [(out, i, j) for i in rows for j in columns]
                sums = [
                    cgutils.alloca_once_value(builder, writer.load(*place) if transposed else _VECTOR(None))
                    for place in places
                ]

                def one_term(n: Any, _: int) -> None:
                    vectors, totals = [writer.load(right, n, j) for j in columns], iter(sums)
                    for i in rows:
                        place = (n, i) if transposed else (builder.add(first, i), n)
                        weight = writer.spread(builder.load(writer.cell(left, *place)))
                        for vector in vectors:
                            writer.accumulate(next(totals), builder.fmul(weight, vector, flags=_FLAGS))

                writer.loop(*inner, (1,), one_term)
                for total, place in zip(sums, places, strict=True):
                    writer.store(builder.load(total), *place)

            def band(row: Any, height: int) -> None:
                breadths = tuple(LANES * n for n in _TILE_VECTORS)
                writer.loop(_INDEX(0), writer.width, breadths, lambda *span: tile(row, height, *span))

            writer.loop(_INDEX(0), n_rows, _TILE_ROWS, band)

        return types.void(out, left, right, types.int64, types.int64, types.int64), generate

    return product


# (out, row, left, i, right, j, factor): out[row] = left[i] * right[j] * factor. Returns the row's sum.
set_row = _row_product(adds=False)
# The same with +=.
add_to_row = _row_product(adds=True)
# (out, left, right, first, count, k): out[:count] = left[first : first + count, :k] @ right[:k]
multiply = _matrix_product(transposed=False)
# The same arguments: out[:k] += left[first : first + count, :k].T @ right[first : first + count]
add_outer_products = _matrix_product(transposed=True)
