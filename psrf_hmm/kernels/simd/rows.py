"""Arithmetic on the rows of C-ordered matrices. The intrinsics need widths that are whole vectors."""

from ctypes import addressof, c_char
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.simd.vector_writer import INDEX, LANES, Value, Writer, constant

_TILE_ROWS = (4, 1)
# The backward weight of a state that cannot be reached may grow without end, and 0 times infinity is NaN.
_CEILING = 1e290


def zero_rows(n_rows: int, width: int, multiple: int = LANES) -> Floats:
    """Return zeros, widened to whole vectors, of which none straddles two lines of the cache."""
    width += -width % multiple
    cells: Any = np.zeros(n_rows * width + LANES)
    return np.ndarray((n_rows, width), np.float64, cells, -addressof(c_char.from_buffer(cells)) % (8 * LANES))


def padded(matrix: Floats, multiple: int = LANES) -> Floats:
    """Return a copy of ``matrix`` in such rows."""
    rows = zero_rows(len(matrix), matrix.shape[1], multiple)
    rows[:, : matrix.shape[1]] = matrix
    return rows


def _row_product(adds: bool) -> Any:
    @intrinsic
    def product(typing: Any, out: Any, row: Any, left: Any, i: Any, right: Any, j: Any, factor: Any) -> Any:
        def generate(*site: Any) -> Value:
            writer = Writer(*site)
            builder, (out, row, left, i, right, j, factor) = writer.builder, writer.arguments
            factors, total = writer.spread(factor), writer.variable(constant(-0.0))

            def one_vector(column: Value, _: int) -> None:
                scaled = builder.fmul(writer.load(right, j, column), factors)
                value = writer.times(writer.load(left, i, column), scaled)
                if adds:
                    value, ceiling = writer.add(value, writer.load(out, row, column)), constant(_CEILING)
                    value = builder.select(builder.fcmp_ordered("<", value, ceiling), value, ceiling)
                writer.store(value, out, row, column)
                writer.accumulate(total, value)

            writer.loop(INDEX(0), writer.width(out), (LANES,), one_vector)
            return writer.total(builder.load(total))

        return types.float64(out, types.int64, left, types.int64, right, types.int64, types.float64), generate

    return product


@intrinsic
def add_multiple(typing: Any, out: Any, row: Any, source: Any, i: Any, factor: Any) -> Any:
    """``out[row] += source[i] * factor``"""

    def generate(*site: Any) -> None:
        writer = Writer(*site)
        out, row, source, i, factor = writer.arguments

        def one_vector(column: Value, _: int) -> None:
            term = writer.times(writer.load(source, i, column), writer.spread(factor))
            writer.store(writer.add(writer.load(out, row, column), term), out, row, column)

        writer.loop(INDEX(0), writer.width(out), (LANES,), one_vector)

    return types.void(out, types.int64, source, types.int64, types.float64), generate


@intrinsic
def clear_row(typing: Any, out: Any, row: Any) -> Any:
    """``out[row] = 0``"""

    def generate(*site: Any) -> None:
        writer = Writer(*site)
        out, row = writer.arguments
        writer.loop(INDEX(0), out.width, (LANES,), lambda at, _: writer.store(constant(0.0), out, row, at))

    return types.void(out, types.int64), generate


def _matrix_product(transposed: bool) -> Any:
    @intrinsic
    def product(typing: Any, out: Any, left: Any, right: Any, first: Any, count: Any, k: Any) -> Any:
        def generate(*site: Any) -> None:
            writer = Writer(*site)
            builder, (out, left, right, first, count, k) = writer.builder, writer.arguments

            def band(top: Value, height: int) -> None:
                def weight_at(i: int, n: Value) -> tuple[Any, ...]:
                    row, column = (n, writer.plus(top, i)) if transposed else (writer.plus(top, i), n)
                    return left, builder.add(first, row), column

                def finish(i: int, column: Value, vector: Value) -> None:
                    place = out, writer.plus(top, i), column
                    writer.store(writer.add(vector, writer.load(*place)) if transposed else vector, *place)

                terms = (first, count) if transposed else (INDEX(0), k)
                writer.product(height, weight_at, right, *terms, finish)

            writer.loop(INDEX(0), k if transposed else count, _TILE_ROWS, band)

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


@borrowing_kernel
def project_rows(
    pointers: Indices,
    columns: Indices,
    values: Floats,
    basis: Floats,
    rows: Indices,
    scales: Floats,
    out: Floats,
    first: int,
) -> None:
    """Add ``scales[rows, None] * sparse[rows] @ basis`` to ``out``, from its column ``first`` on."""
    for place in range(len(rows)):
        row = rows[place]
        for entry in range(pointers[row], pointers[row + 1]):
            value, column = values[entry] * scales[row], columns[entry]
            for j in range(basis.shape[1]):
                out[place, np.uint64(first + j)] += value * basis[column, j]
