"""Letting Ctrl-C stop a kernel. Python handles a signal only when asked to, so a long loop must ask::

    spent = 0
    for ...:
        spent = poll(spent, cost)
        if spent < 0:
            return reraise()

Raising in a branch of its own lets Numba release the kernel's arrays first. For the same reason, only a
kernel that Python calls may poll. Such a kernel returns no array: Numba runs Python code to return one, and
turns a Ctrl-C at that moment into a ``SystemError``.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Asking takes the GIL, so it is done once in this many multiplications: every few hundredths of a second.
_PERIOD = 2**25
# What any turn of a loop costs, in the same unit.
_OVERHEAD = 32


@intrinsic
def poll(typing: Any, spent: Any, cost: Any) -> Any:
    """Add ``cost`` to ``spent``. Once a period, run the signal handlers: return 0, or -1 if one raised."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        spent, cost = arguments
        total = builder.add(spent, builder.add(cost, cost.type(_OVERHEAD)))
        result = cgutils.alloca_once_value(builder, total)
        with builder.if_then(builder.icmp_signed(">", total, total.type(_PERIOD)), likely=False):
            python, kind = context.get_python_api(builder), ir.FunctionType(ir.IntType(32), [])
            check_signals = cgutils.get_or_insert_function(builder.module, kind, "PyErr_CheckSignals")
            gil = python.gil_ensure()
            status = builder.call(check_signals, [])
            python.gil_release(gil)
            builder.store(builder.sext(status, total.type), result)
        return builder.load(result)

    return types.int64(types.int64, types.int64), generate


@intrinsic
def reraise(typing: Any) -> Any:
    """Leave the kernel with the exception that the handler raised, such as ``KeyboardInterrupt``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with builder.if_then(cgutils.true_bit):  # Numba goes on writing, and needs an open block for that.
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(), generate
