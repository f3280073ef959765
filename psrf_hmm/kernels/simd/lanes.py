"""A type for kernels that holds a number for each of ``WIDTH`` steps, so that time runs along the lanes.

Such a value takes ``+``, ``-`` and ``*``, with another or a float on the right. It fills four vectors, so
four sums are under way at once. Matrices are C-ordered, and hold floats.
"""

import operator
from collections.abc import Callable
from math import factorial, log
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from psrf_hmm.kernels.simd.vector_writer import INDEX, LANES, Value, Writer

WIDTH = 4 * LANES
_FLOATS, _INTEGERS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(INDEX, WIDTH)
_LEAST_LOG = -700.0  # Less counts as the logarithm of 0, which keeps slow, subnormal numbers out.
# Adding this rounds a number, and leaves in its last bits the exponent of that power of 2.
_ROUNDER = 1.5 * 2**52 + 1023
_LOG_2 = 0.693145751953125, 1.4286068203094173e-06  # A whole number times the first part is exact.
_DEGREE = 13


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _lanewise(emit: Callable[..., Value]) -> Callable[..., Value]:
    """Return what generates ``emit(writer, *arguments)``, with each float spread over the lanes."""

    def generate(*site: Any) -> Value:
        writer = Writer(*site)
        values = (each if each.type == _FLOATS else writer.spread(each, WIDTH) for each in writer.arguments)
        return emit(writer, *values)

    return generate


def _define(emit: Callable[..., Value], *operations: Any) -> None:
    def result(left: Any, right: Any) -> Any:
        return _LANES if left == _LANES and right in (_LANES, types.float64) else None

    for operation in operations:
        type_callable(operation)(lambda _: result)
        lower_builtin(operation, _Lanes, types.Any)(_lanewise(emit))


_define(Writer.add, operator.add, operator.iadd)
_define(Writer.minus, operator.sub, operator.isub)
_define(Writer.times, operator.mul)


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """Put a float in every lane."""
    return _LANES(types.float64), _lanewise(lambda _, value: value)


@intrinsic
def where_above(typing: Any, values: Any, bound: Any, chosen: Any, otherwise: Any) -> Any:
    """``np.where(values > bound, chosen, otherwise)``. NaN is above nothing."""
    return _LANES(values, bound, chosen, otherwise), _lanewise(_where_above)


def _where_above(writer: Writer, values: Value, bound: Value, chosen: Value, otherwise: Value) -> Value:
    return writer.builder.select(writer.builder.fcmp_ordered(">", values, bound), chosen, otherwise)


@intrinsic
def exp(typing: Any, values: Any) -> Any:
    """Return the exponentials of numbers that are at most 0: a power of 2 times a series."""

    def emit(writer: Writer, given: Value) -> Value:
        builder, least = writer.builder, _FLOATS(_LEAST_LOG)
        rest = writer.larger(given, least)
        rounded = writer.add(writer.times(rest, _FLOATS(1 / log(2))), _FLOATS(_ROUNDER))
        whole, series = builder.fsub(rounded, _FLOATS(_ROUNDER)), _FLOATS(1 / factorial(_DEGREE - 1))
        for part in _LOG_2:
            rest = writer.minus(rest, writer.times(whole, _FLOATS(part)))
        for n in reversed(range(_DEGREE - 1)):
            series = writer.add(writer.times(series, rest), _FLOATS(1 / factorial(n)))
        power = builder.bitcast(builder.shl(builder.bitcast(rounded, _INTEGERS), _INTEGERS(52)), _FLOATS)
        return _where_above(writer, given, least, writer.times(series, power), _FLOATS(None))

    return _LANES(values), _lanewise(emit)


def _mover(is_across: bool) -> Callable[..., Value]:
    """Return what generates a read, or with a value a write, which stops at the edge of the matrix."""

    def generate(*site: Any) -> Value:
        writer = Writer(*site)
        builder, (matrix, row, column, *given) = writer.builder, writer.arguments
        room = builder.sub(matrix.width, column) if is_across else builder.sub(matrix.height, row)
        first, stride = writer.cell(matrix, row, column), INDEX(1) if is_across else matrix.width
        result, buffer = writer.variable(_FLOATS(None)), writer.variable(_FLOATS(None))

        def move(lane: Value, _: int) -> None:
            own = builder.gep(builder.bitcast(buffer, first.type), [lane])
            source, target = (own, builder.gep(first, [builder.mul(lane, stride)]))[:: 1 if given else -1]
            builder.store(builder.load(source), target)

        with builder.if_else(builder.icmp_signed(">=", room, INDEX(WIDTH)), likely=True) as (whole, part):
            with whole:
                builder.store(_move_all(builder, first, None if is_across else stride, *given), result)
            with part:
                builder.store(given[0] if given else _FLOATS(None), buffer)
                writer.loop(INDEX(0), room, (1,), move)
                builder.store(builder.load(buffer), result)
        return builder.load(result)

    return generate


def _move_all(builder: Any, first: Value, stride: Value, given: Value = None) -> Value:
    if stride is None:
        cells = builder.bitcast(first, _FLOATS.as_pointer())
        if given is None:
            return builder.load(cells, align=8)
        builder.store(given, cells, align=8)
        return given
    value = _FLOATS(None)
    for lane in map(INDEX, range(WIDTH)):
        if given is None:
            value = builder.insert_element(value, builder.load(first), lane)
        else:
            builder.store(builder.extract_element(given, lane), first)
        first = builder.gep(first, [stride])
    return value


def _reader_and_writer(is_across: bool) -> tuple[Any, Any]:
    @intrinsic
    def read(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
        return _LANES(matrix, types.int64, types.int64), _mover(is_across)

    @intrinsic
    def write(typing: Any, matrix: Any, row: Any, column: Any, values: Any) -> Any:
        return _LANES(matrix, types.int64, types.int64, _LANES), _mover(is_across)

    return read, write


# (matrix, row, column) and (matrix, row, column, values): the cells from there on. Past the edge they read 0.
read_across, write_across = _reader_and_writer(is_across=True)
read_down, write_down = _reader_and_writer(is_across=False)
