"""Writing loops over a whole level of a tree, which has a row for each node and a column for each state.

The code takes a strip of up to three vectors of columns at a time, and all the nodes within that. So the loop
over nodes has no loop over columns inside it, and a strip of the transitions stays in the cache.

``edges`` has a row for each strip, with the runs of a matrix's rows that are not all 0 there: twice their
number, and then where each begins and ends. A matrix of one strip must have one run, from row 0.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.simd.vector_writer import BREADTHS, INDEX, LANES, VECTOR, Value, Writer

TILE_ROWS = 4
HEIGHTS = (TILE_ROWS, 1)
N_SCALES = 4  # The columns of ``scales``, of which the intrinsics use the first.

Run = Callable[[Value, Value], None]


def edges_of(matrix: Floats) -> Indices:
    """Return the ``edges`` of a square matrix."""
    k = len(matrix)
    is_used = np.logical_or.reduceat(matrix != 0, np.arange(0, k, BREADTHS[0]), axis=1).T
    changes = np.diff(is_used, axis=1, prepend=False, append=False)
    edges = np.zeros((len(is_used), 2 + k + -k % LANES), np.int64)
    edges[:, 0], edges[:, 1 : k + 2] = changes.sum(axis=1), np.argsort(~changes, axis=1, kind="stable")
    return edges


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

    def each_run(self, edges: Any, column: Value, body: Run) -> None:
        """Give ``body`` the first row and the end of each run in the strip at this column."""
        builder = self.builder
        if isinstance(self._width, ir.Constant):
            body(INDEX(0), builder.load(builder.gep(edges, [INDEX(2)])))
            return
        strip = builder.udiv(column, INDEX(BREADTHS[0]))
        listed = builder.gep(edges, [builder.mul(strip, self.plus(self._width, 2))])

        def one_run(place: Value, _: int) -> None:
            body(*(builder.load(builder.gep(listed, [self.plus(place, n)])) for n in (1, 2)))

        self.loop(INDEX(0), builder.load(listed), (2,), one_run)

    def tile(
        self,
        height: int,
        columns: list[Value],
        runs: Callable[[Run], None],
        term: Callable[[Value], tuple[list[Value], Any, Value]],
    ) -> list[list[Value]]:
        """Sum outer products in registers. ``term(n)`` gives the cells of weights, a matrix and its row."""
        # A lone row would wait for each sum, so it keeps the odd and even terms apart.
        steps = (2, 1) if height == 1 else (1,)
        sums = [[self.variable(VECTOR(None)) for _ in columns] for _ in range(height * steps[0])]

        def add_terms(number: Value, n_terms: int) -> None:
            for offset in range(n_terms):
                cells, matrix, row = term(self.plus(number, offset))
                vectors = [self.load(matrix, row, column) for column in columns]
                for cell, own in zip(cells, sums[offset:], strict=False):
                    # Left to itself, LLVM loads all the weights early and runs out of registers.
                    self.builder.fence("acquire", "singlethread")
                    weight = self.spread(self.builder.load(cell))
                    for total, vector in zip(own, vectors, strict=True):
                        self.accumulate(total, self.times(weight, vector))

        runs(lambda first, stop: self.loop(first, stop, steps, add_terms))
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
            def term(state: Value) -> tuple[list[Value], Any, Value]:
                return (
                    [self.cell(rows, row_of(self.plus(top, i)), state) for i in range(height)],
                    matrix,
                    state,
                )

            for i, vectors in enumerate(
                self.tile(height, columns, partial(self.each_run, edges, columns[0]), term)
            ):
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
