"""Writing loops in LLVM's vector types. LLVM does not vectorise loops as short as a state, so we do."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

# The target's features are read from the key of Numba's cache, so no kernel is loaded with another width.
*_, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
LANES = 8 if "+avx512f" in _FEATURES else 4
VECTOR, INDEX = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(64)
# Four rows of three vectors keep twelve sums in registers, and leave four registers for the operands.
BREADTHS = (3 * LANES, 2 * LANES, LANES)
_FLAGS = ("contract",)

Value = Any  # of LLVM


class Array(NamedTuple):
    """A C-ordered matrix in an intrinsic. A flat array has one column."""

    data: Value
    height: Value
    width: Value


class Writer:
    """Shorthand for the instructions that one intrinsic emits. Its arrays are C-ordered float matrices.

    A place is an array, a row and a column.
    """

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def unpacked(kind: Any, value: Value) -> Any:
            if isinstance(kind, types.BaseTuple):
                return list(map(unpacked, kind, cgutils.unpack_tuple(builder, value)))
            if not isinstance(kind, types.Array):
                return value
            array = context.make_array(kind)(context, builder, value)
            shape = cgutils.unpack_tuple(builder, array.shape)
            return Array(array.data, shape[0], shape[1] if len(shape) > 1 else INDEX(1))

        self.builder, self.arguments = builder, list(map(unpacked, signature.args, arguments))

    def height(self, array: Any) -> Value:
        return array.height

    def width(self, array: Any) -> Value:
        return array.width

    def plus(self, index: Value, step: int) -> Value:
        return self.builder.add(index, INDEX(step), flags=["nsw"])

    def cell(self, array: Any, row: Value, column: Value) -> Value:
        builder = self.builder
        return builder.gep(array.data, [builder.add(builder.mul(row, self.width(array)), column)])

    def number(self, *place: Any) -> Value:
        return self.builder.load(self.cell(*place))

    def code(self, codes: Any, index: Value) -> Value:
        """Read from a flat array of 32-bit integers."""
        return self.builder.sext(self.builder.load(self.builder.gep(codes.data, [index])), INDEX)

    def load(self, *place: Any, kind: Any = VECTOR) -> Value:
        return self.builder.load(self.builder.bitcast(self.cell(*place), kind.as_pointer()), align=8)

    def store(self, value: Value, *place: Any) -> None:
        self.builder.store(value, self.builder.bitcast(self.cell(*place), value.type.as_pointer()), align=8)

    def store_within(self, value: Value, array: Any, row: Value, column: Value) -> None:
        """Store only the lanes that lie within the row."""
        builder, room = self.builder, self.spread(self.builder.sub(array.width, column))
        place = builder.bitcast(self.cell(array, row, column), VECTOR.as_pointer())
        given = value, place, ir.IntType(32)(8), builder.icmp_signed("<", room.type(list(range(LANES))), room)
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        builder.call(builder.module.declare_intrinsic(f"llvm.masked.store.v{LANES}f64.p0", (), kind), given)

    def spread(self, number: Value, n_lanes: int = LANES) -> Value:
        first = self.builder.insert_element(ir.VectorType(number.type, n_lanes)(None), number, INDEX(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), n_lanes)(None))

    def add(self, left: Value, right: Value) -> Value:
        return self.builder.fadd(left, right, flags=_FLAGS)

    def minus(self, left: Value, right: Value) -> Value:
        return self.builder.fsub(left, right, flags=_FLAGS)

    def times(self, left: Value, right: Value) -> Value:
        return self.builder.fmul(left, right, flags=_FLAGS)

    def larger(self, left: Value, right: Value) -> Value:
        return self.builder.select(self.builder.fcmp_ordered(">", left, right), left, right)

    def variable(self, value: Value) -> Value:
        return cgutils.alloca_once_value(self.builder, value)

    def accumulate(self, variable: Value, term: Value, how: Callable[..., Value] | None = None) -> None:
        self.builder.store((how or self.add)(self.builder.load(variable), term), variable)

    def total(self, vector: Value, how: Callable[..., Value] | None = None) -> Value:
        builder, half = self.builder, LANES
        while half := half // 2:
            across = ir.VectorType(ir.IntType(32), LANES)([lane ^ half for lane in range(LANES)])
            vector = (how or builder.fadd)(vector, builder.shuffle_vector(vector, vector, across))
        return builder.extract_element(vector, INDEX(0))

    def bits(self, flags: Value) -> Value:
        """Return a vector of flags as an integer."""
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(LANES)), INDEX)

    def loop(
        self, first: Value, stop: Value, steps: Sequence[int], body: Callable[[Value, int], None]
    ) -> None:
        """Cover a range with as many of each step as fit. Unrolling such short loops only slows them."""
        builder, cursor = self.builder, self.variable(first)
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

    def product(
        self,
        height: int,
        weight_at: Callable[[int, Value], tuple[Any, ...]],
        right: Any,
        first: Value,
        count: Value,
        finish: Callable[[int, Value, Value], None],
        breadths: Sequence[int] = BREADTHS,
    ) -> None:
        """Multiply ``height`` rows of weights by ``count`` rows of ``right``, from ``first`` on.

        ``weight_at(i, n)`` is the place of row i's weight number n. ``finish(i, column, vector)`` gets each
        vector of the result while it is still in a register.
        """
        self.strips(
            right,
            lambda columns: self.tile(height, columns, weight_at, right, first, count, finish),
            breadths,
        )

    def strips(
        self, array: Any, body: Callable[[list[Value]], None], breadths: Sequence[int] = BREADTHS
    ) -> None:
        """Cover the columns of ``array`` in strips, and give ``body`` the first column of each vector."""

        def strip(column: Value, breadth: int) -> None:
            body([self.plus(column, offset) for offset in range(0, breadth, LANES)])

        if isinstance(array.width, ir.Constant):
            strip(INDEX(0), array.width.constant)
        else:
            self.loop(INDEX(0), array.width, breadths, strip)

    def tile(
        self,
        height: int,
        columns: list[Value],
        weight_at: Callable[[int, Value], tuple[Any, ...]],
        right: Any,
        first: Value,
        count: Value,
        finish: Callable[[int, Value, Value], None],
    ) -> None:
        """Do as ``product`` for one strip of columns."""
        builder = self.builder
        # A lone row would wait for each sum, so it keeps the odd and even terms apart.
        steps = (2, 1) if height == 1 else (1,)
        cells = [(i, j) for i in range(height) for j in range(len(columns))]
        chains = [{cell: self.variable(VECTOR(None)) for cell in cells} for _ in range(steps[0])]

        def add_terms(number: Value, n_terms: int) -> None:
            for offset, sums in enumerate(chains[:n_terms]):
                n = self.plus(number, offset)
                vectors = [self.load(right, builder.add(first, n), j) for j in columns]
                for i in range(height):
                    # Left to itself, LLVM loads all the weights early and runs out of registers.
                    builder.fence("acquire", "singlethread")
                    weight = self.spread(self.number(*weight_at(i, n)))
                    for j, vector in enumerate(vectors):
                        self.accumulate(sums[i, j], self.times(weight, vector))

        self.loop(INDEX(0), count, steps, add_terms)
        for i, j in cells:
            for other in chains[1:]:
                self.accumulate(chains[0][i, j], builder.load(other[i, j]))
            finish(i, columns[j], builder.load(chains[0][i, j]))

    def _no_unrolling(self) -> Any:
        module = self.builder.module
        hint = module.add_metadata(["llvm.loop.unroll.disable"])
        node = ir.MDValue(module, [], name=str(len(module.metadata)))
        node.operands = (node, hint)  # A loop's node must begin with itself.
        return node


def constant(number: float) -> Value:
    """Return a vector that holds ``number`` in every lane."""
    return VECTOR([number] * LANES)
