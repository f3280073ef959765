"""The steps of forward-backward on whole levels of a tree. ``level_writer`` describes the arrays."""

from functools import partial
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from psrf_hmm.kernels.simd.level_writer import HEIGHTS, LevelWriter, level_intrinsic
from psrf_hmm.kernels.simd.vector_writer import INDEX, Value, Writer, constant

# A state that is dying out is set to 0 here, because arithmetic on subnormal numbers is very slow.
_FLOOR = 1e-305
# The backward weight of a state that cannot be reached may grow without end, and 0 times infinity is NaN.
_CEILING = 1e290


@intrinsic
def clear(typing: Any, rows: Any, count: Any) -> Any:
    """Set the first ``count`` rows to 0."""

    def generate(*site: Any) -> None:
        writer = Writer(*site)
        rows, count = writer.arguments
        n_bytes = writer.builder.mul(writer.builder.mul(count, writer.width(rows)), INDEX(8))
        cgutils.memset(writer.builder, rows.data, n_bytes, 0)

    return types.void(rows, types.int64), generate


@level_intrinsic
def move(
    writer: LevelWriter,
    out: Any,
    row: Value,
    rows: Any,
    first: Value,
    n_nodes: Value,
    n_levels: Value,
    matrix: Any,
    edges: Any,
    symbols: Any,
    gates: Any,
) -> None:
    """Set ``out[row + n] = (rows[first + n] @ matrix) * gates[symbols[row + n]]``, level after level."""
    builder = writer.builder

    def finish(n: Value, columns: list[Value], vectors: list[Value]) -> None:
        symbol = writer.entry(symbols, builder.add(row, n))
        for vector, column in zip(vectors, columns, strict=True):
            writer.store(
                builder.fmul(vector, writer.load(gates, symbol, column)), out, builder.add(row, n), column
            )

    writer.products(rows, partial(builder.add, first), n_nodes, n_levels, matrix, edges, finish)


@level_intrinsic
def move_back(
    writer: LevelWriter,
    backward: Any,
    base: Value,
    end: Value,
    n_nodes: Value,
    n_levels: Value,
    matrix: Any,
    edges: Any,
    symbols: Any,
    gates: Any,
    forward: Any,
    counts: Any,
) -> None:
    """Go up the plain levels before node ``end``, as ``move`` and ``ascend`` would if every scale were 1.

    Row 0 of ``backward`` is node ``base``.
    """
    builder, last = writer.builder, writer.plus(end, -1)

    def row_of(n: Value) -> Value:
        return builder.sub(builder.sub(last, base), n)

    def finish(n: Value, columns: list[Value], vectors: list[Value]) -> None:
        node, parent = builder.sub(last, n), builder.sub(row_of(n), n_nodes)
        symbol = writer.entry(symbols, node)
        for vector, column in zip(vectors, columns, strict=True):
            posterior, count = (
                writer.times(vector, writer.load(forward, node, column)),
                (counts, symbol, column),
            )
            writer.store(writer.add(posterior, writer.load(*count)), *count)
            writer.store(builder.fmul(vector, writer.load(gates, symbol, column)), backward, parent, column)

    writer.products(backward, row_of, n_nodes, n_levels, matrix, edges, finish)


@level_intrinsic
def count_moves(
    writer: LevelWriter, sums: Any, left: Any, first: Value, right: Any, row: Value, count: Value, edges: Any
) -> None:
    """``sums += left[first : first + count].T @ right[row : row + count]``, packed as ``edges`` says."""
    builder = writer.builder

    def strip(columns: list[Value]) -> None:
        def some_terms(top: Value, height: int) -> None:
            terms = [writer.plus(top, i) for i in range(height)]

            def weights(i: int, n: Value) -> list[Value]:
                return writer.weights(edges, columns, left, builder.add(first, n), terms[i])

            tile = writer.tile(height, columns, count, lambda n: (right, builder.add(row, n)), weights)
            for term, vectors in zip(terms, tile, strict=True):
                for vector, column in zip(vectors, columns, strict=True):
                    writer.store(writer.add(vector, writer.load(sums, term, column)), sums, term, column)

        writer.loop(INDEX(0), writer.n_terms(edges, columns), HEIGHTS, some_terms)

    writer.each_strip(strip)


@level_intrinsic
def descend(
    writer: LevelWriter,
    forward: Any,
    parents: Any,
    symbols: Any,
    above: Value,
    first: Value,
    end: Value,
    gates: Any,
    scales: Any,
    ahead: Any,
) -> None:
    """Set ``forward[node] = ahead[parent] * gates[symbol] * scales[above + parent, 0]``.

    The sum of that row goes into ``scales[node, 0]``.
    """
    builder = writer.builder

    def strip(columns: list[Value]) -> None:
        def one_node(node: Value, _: int) -> None:
            parent, symbol = writer.entry(parents, node), writer.entry(symbols, node)
            scale = writer.spread(builder.load(writer.scale(scales, builder.add(above, parent))))
            total = constant(-0.0)
            for column in columns:
                gate = builder.fmul(writer.load(gates, symbol, column), scale)
                value = builder.fmul(writer.load(ahead, parent, column), gate)
                is_dead = builder.fcmp_ordered("<", value, constant(_FLOOR))
                writer.store(builder.select(is_dead, constant(0.0), value), forward, node, column)
                total = builder.fadd(total, value)
            cell, total = writer.scale(scales, node), writer.total(total)
            is_first = builder.icmp_signed("==", columns[0], INDEX(0))
            builder.store(builder.select(is_first, total, builder.fadd(builder.load(cell), total)), cell)

        writer.loop(first, end, (1,), one_node)

    writer.each_strip(strip)


@level_intrinsic
def ascend(
    writer: LevelWriter,
    forward: Any,
    parents: Any,
    symbols: Any,
    above: Value,
    first: Value,
    end: Value,
    gates: Any,
    scales: Any,
    behind: Any,
    counts: Any,
    backward: Any,
    row: Value,
) -> None:
    """Add ``behind[node - first] * gates[symbol] * scales[above + parent, 0]`` to ``backward[row + parent]``.

    Add the posteriors, ``forward[node] * behind[node - first]``, to ``counts[symbol]``.
    """
    builder = writer.builder

    def strip(columns: list[Value]) -> None:
        def one_node(n_done: Value, _: int) -> None:
            # Levels come last to first. If nodes do too, the processor can fetch their rows early.
            node = builder.sub(writer.plus(end, -1), n_done)
            parent, symbol = writer.entry(parents, node), writer.entry(symbols, node)
            scale = writer.spread(builder.load(writer.scale(scales, builder.add(above, parent))))
            results = []
            for column in columns:
                weight = writer.load(behind, builder.sub(node, first), column)
                count, own = (counts, symbol, column), (backward, builder.add(row, parent), column)
                posterior = writer.times(weight, writer.load(forward, node, column))
                gate = builder.fmul(writer.load(gates, symbol, column), scale)
                value, ceiling = writer.add(writer.times(weight, gate), writer.load(*own)), constant(_CEILING)
                value = builder.select(builder.fcmp_ordered("<", value, ceiling), value, ceiling)
                results += [(value, *own), (writer.add(posterior, writer.load(*count)), *count)]
            for result in results:
                writer.store(*result)

        writer.loop(INDEX(0), builder.sub(end, first), (1,), one_node)

    writer.each_strip(strip)
