"""Intrinsics whose code is a function apart, with a copy for each small width.

Such a function has all the registers to itself, and at a known width its addresses cost almost nothing.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from psrf_hmm.kernels.simd.vector_writer import BREADTHS, INDEX, Array, Value, Writer


def specialised(write: Callable[..., Value]) -> Any:
    """Make an intrinsic of ``write(writer, padded, *others)``, which returns a float.

    The intrinsic takes ``padded``, a tuple of matrices that are equally wide, and a tuple of the others.
    """

    @intrinsic
    def call(typing: Any, padded: Any, others: Any) -> Any:
        def generate(*site: Any) -> Value:
            outside = Writer(*site)
            values = list(_flattened(outside.arguments))
            kind = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
            function = cgutils.get_or_insert_function(outside.builder.module, kind, write.__name__)
            if function.is_declaration:
                function.linkage = "internal"
                function.attributes.add("noinline")
                _define(function, write, *_refilled(outside.arguments, iter(function.args)))
            return outside.builder.call(function, values)

        return types.float64(padded, others), generate

    return call


def _define(function: Any, write: Callable[..., Value], padded: list[Array], others: list[Any]) -> None:
    writer = Writer(None, ir.IRBuilder(function.append_basic_block()), types.void(), ())
    any_width, given = function.append_basic_block(), padded[0].width
    cases = writer.builder.switch(given, any_width)
    for width in (*map(INDEX, BREADTHS), given):
        writer.builder.position_at_end(any_width if width is given else function.append_basic_block())
        if width is not given:
            cases.add_case(width, writer.builder.block)
        writer.builder.ret(write(writer, [array._replace(width=width) for array in padded], *others))


def _flattened(tree: Any) -> Iterator[Value]:
    for part in tree:
        yield from _flattened(part) if isinstance(part, list | Array) else [part]


def _refilled(tree: Any, values: Iterator[Value]) -> Any:
    if not isinstance(tree, list | Array):
        return next(values)
    parts = [_refilled(part, values) for part in tree]
    return Array(*parts) if isinstance(tree, Array) else parts
