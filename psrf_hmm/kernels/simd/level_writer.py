"""Writing loops over a whole level of a tree, which has a row for each node and a column for each state.

The code takes a strip of up to three vectors of columns at a time, and all the nodes within that. So the loop
over nodes has no loop over columns inside it, and a strip of the transitions stays in the cache.

``edges`` is the size of a dense matrix, or else the array of a matrix that ``level_edges`` has packed. A
product has a term for each row of the first kind, and for each diagonal of the second.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from psrf_hmm.kernels.simd.vector_writer import BREADTHS, INDEX, LANES, VECTOR, Value, Writer

TILE_ROWS = 4
HEIGHTS = (TILE_ROWS, 1)
N_SCALES = 4  # The columns of ``scales``, of which the intrinsics use the first.


class LevelWriter(Writer):
    """A writer whose arrays are bare addresses, and whose matrices are all equally wide."""

    def __init__(self, builder: Any, width: Value) -> None:
        self.builder, self._width = builder, width

    def plus(self, index: Value, step: int) -> Value:
        return self.builder.add(index, INDEX(step), flags=["nsw"])

    def cell(self, array: Any, row: Value, column: Value) -> Value:
        return self.builder.gep(array, [self.builder.add(self.builder.mul(row, self._width), column)])

    def scale(self, scales: Any, node: Value) -> Value:
        return self.builder.gep(scales, [self.builder.mul(node, INDEX(N_SCALES))])

    def each_width(self, body: Callable[[], None]) -> None:
        """Write ``body`` for any width, and for each width of one strip, whose addresses are simpler."""
        builder, width = self.builder, self._width
        wide, done = builder.append_basic_block(), builder.append_basic_block()
        cases = builder.switch(width, wide)
        for self._width in (*map(INDEX, BREADTHS), width):
            builder.position_at_end(wide if self._width is width else builder.append_basic_block())
            if self._width is not width:
                cases.add_case(self._width, builder.block)
            body()
            builder.branch(done)
        builder.position_at_end(done)

    def each_strip(self, body: Callable[[list[Value]], None]) -> None:
        """Give ``body`` the first column of each vector of each strip."""

        def strip(column: Value, breadth: int) -> None:
            body([self.plus(column, offset) for offset in range(0, breadth, LANES)])

        if isinstance(self._width, ir.Constant):
            strip(INDEX(0), self._width.constant)
        else:
            self.loop(INDEX(0), self._width, BREADTHS, strip)

    def entry(self, array: Any, place: Value) -> Value:
        """Read from a flat array of 32-bit integers."""
        return self.builder.sext(self.builder.load(self.builder.gep(array, [place])), INDEX)

    def _listed(self, edges: Any, columns: list[Value], place: Value) -> Value:
        return self.builder.load(self.cell(edges, self.builder.udiv(columns[0], INDEX(BREADTHS[0])), place))

    def n_terms(self, edges: Any, columns: list[Value]) -> Value:
        return edges if edges.type == INDEX else self._listed(edges, columns, INDEX(0))

    def weights(self, edges: Any, columns: list[Value], rows: Any, row: Value, term: Value) -> list[Value]:
        """Return the numbers of a row that multiply each vector of this term of a matrix."""
        builder = self.builder
        if edges.type == INDEX:
            # Left to itself, LLVM loads all the weights early and runs out of registers.
            builder.fence("acquire", "singlethread")
            return [self.spread(builder.load(self.cell(rows, row, term)))] * len(columns)
        shift = self._listed(edges, columns, self.plus(term, 1))
        return [self._load_within(rows, row, builder.add(column, shift)) for column in columns]

    def _load_within(self, rows: Any, row: Value, column: Value) -> Value:
        """Load a vector that may reach past either end of its row, with zeros there."""
        builder, integers = self.builder, ir.VectorType(INDEX, LANES)
        lanes = builder.add(self.spread(column), integers(list(range(LANES))))
        is_inside = builder.icmp_unsigned("<", lanes, self.spread(self._width))
        address = builder.bitcast(self.cell(rows, row, column), VECTOR.as_pointer())
        arguments = [address, ir.IntType(32)(8), is_inside, VECTOR(None)]
        kind = ir.FunctionType(VECTOR, [argument.type for argument in arguments])
        load = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.load.v{LANES}f64.p0")
        return builder.call(load, arguments)

    def tile(
        self,
        height: int,
        columns: list[Value],
        count: Value,
        right: Callable[[Value], tuple[Any, Value]],
        left: Callable[[int, Value], list[Value]],
    ) -> list[list[Value]]:
        """For each i below ``height``, sum the vectors ``left(i, n)`` times those of the row ``right(n)``."""
        # A lone row would wait for each sum, so it keeps the odd and even terms apart.
        steps = (2, 1) if height == 1 else (1,)
        sums = [[self.variable(VECTOR(None)) for _ in columns] for _ in range(height * steps[0])]

        def add_terms(number: Value, n_terms: int) -> None:
            for offset in range(n_terms):
                n = self.plus(number, offset)
                vectors = [self.load(*right(n), column) for column in columns]
                for i in range(height):
                    for total, weight, vector in zip(sums[offset + i], left(i, n), vectors, strict=True):
                        self.accumulate(total, self.times(weight, vector))

        self.loop(INDEX(0), count, steps, add_terms)
        rows = [[self.builder.load(total) for total in own] for own in sums]
        return [list(map(self.add, *rows))] if height == 1 else rows

    def products(
        self,
        rows: Any,
        row_of: Callable[[Value], Value],
        n_nodes: Value,
        n_levels: Value,
        matrix: Any,
        edges: Any,
        finish: Callable[[Value, list[Value], list[Value]], None],
    ) -> None:
        """Give ``finish`` each strip of each ``rows[row_of(n)] @ matrix``, for one level after another."""

        def level(number: Value, _: int) -> None:
            first = self.builder.mul(number, n_nodes)
            self.each_strip(
                lambda columns: self.loop(
                    first, self.builder.add(first, n_nodes), HEIGHTS, partial(nodes, columns)
                )
            )

        def nodes(columns: list[Value], top: Value, height: int) -> None:
            def left(i: int, term: Value) -> list[Value]:
                return self.weights(edges, columns, rows, row_of(self.plus(top, i)), term)

            tile = self.tile(height, columns, self.n_terms(edges, columns), lambda term: (matrix, term), left)
            for i, vectors in enumerate(tile):
                finish(self.plus(top, i), columns, vectors)

        self.loop(INDEX(0), n_levels, (1,), level)


def level_intrinsic(write: Callable[..., None]) -> Any:
    """Make an intrinsic of a function of a writer and the arguments. It takes those as one tuple.

    The first is a matrix. The code is a function apart, which has all the registers and is compiled once.
    """

    @intrinsic
    def call(typing: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
            site = Writer(context, builder, types.void(*arguments), cgutils.unpack_tuple(builder, given[0]))
            values = [site.width(site.arguments[0]), *(getattr(one, "data", one) for one in site.arguments)]
            kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
            function = cgutils.get_or_insert_function(builder.module, kind, f"level_{write.__name__}")
            if function.is_declaration:
                function.linkage = "internal"
                function.attributes.add("noinline")
                writer = LevelWriter(ir.IRBuilder(function.append_basic_block()), function.args[0])
                writer.each_width(partial(write, writer, *function.args[1:]))
                writer.builder.ret_void()
            builder.call(function, values)

        return types.void(arguments), generate

    return call
