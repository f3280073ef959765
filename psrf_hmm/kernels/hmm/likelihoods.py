"""From log-likelihoods with a column for each step, as emissions give them, to the kernels' rows."""

from math import factorial, log
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.simd.vector_writer import INDEX, LANES, VECTOR, Value, Writer, constant

_CHUNK = 128  # So many steps stay in the cache.
_LEAST_LOG = -700.0  # Less counts as the logarithm of 0, which keeps slow, subnormal numbers out.
# Adding this rounds a number, and leaves in its last bits the exponent of that power of 2.
_ROUNDER = 1.5 * 2**52 + 1023
_DEGREE = 12


@intrinsic
def exponentiate(typing: Any, rows: Any, first: Any, count: Any) -> Any:
    """Replace ``count`` rows, which are at most 0, by their exponentials: a power of 2 times a series.

    The last vector may reach into the rows after them.
    """

    def generate(*site: Any) -> None:
        writer = Writer(*site)
        builder, (rows, first, count) = writer.builder, writer.arguments
        integers = ir.VectorType(INDEX, LANES)

        def one_vector(cell: Value, _: int) -> None:
            given = writer.load(rows, first, cell)
            x = writer.larger(given, constant(_LEAST_LOG))
            rounded = writer.add(writer.times(x, constant(1 / log(2))), constant(_ROUNDER))
            rest = writer.add(x, writer.times(builder.fsub(rounded, constant(_ROUNDER)), constant(-log(2))))
            terms = [constant(1 / factorial(n)) for n in range(_DEGREE)]
            while len(terms) > 1:  # Summed in pairs, the terms need not wait for each other.
                pairs = zip(terms[::2], terms[1::2], strict=False)
                odd_one = terms[len(terms) // 2 * 2 :]
                terms = [writer.add(low, writer.times(high, rest)) for low, high in pairs] + odd_one
                rest = writer.times(rest, rest)
            power = builder.shl(builder.bitcast(rounded, integers), integers([52] * LANES))
            value = writer.times(terms[0], builder.bitcast(power, VECTOR))
            is_large_enough = builder.fcmp_ordered(">", given, constant(_LEAST_LOG))
            writer.store(builder.select(is_large_enough, value, constant(0.0)), rows, first, cell)

        n_cells = builder.mul(count, writer.width(rows))
        writer.loop(INDEX(0), writer.plus(n_cells, LANES - 1), (LANES,), one_vector)

    return types.void(rows, types.int64, types.int64), generate


@borrowing_kernel
def fill_rows(logs: Floats, as_logs: bool, rows: Floats, peaks: Floats) -> None:
    """Set row t of ``rows`` to the likelihoods in column t of ``logs`` (k, n), over the largest of them.

    ``peaks`` gets the logarithm of that, or 0 for an impossible step. The rows hold logarithms if
    ``as_logs``. ``rows`` has k columns, and spare rows at its end, which hold at least a vector.
    """
    k, n = logs.shape
    for row in range(n, len(rows)):
        for state in range(k):
            rows[row, state] = 0.0
    for first in range(0, n, _CHUNK):
        begin, end = np.uint64(first), np.uint64(min(first + _CHUNK, n))
        for step in range(begin, end):
            peaks[step] = logs[0, step]
        for state in range(1, k):
            for step in range(begin, end):
                peaks[step] = logs[state, step] if logs[state, step] > peaks[step] else peaks[step]
        for step in range(begin, end):
            peaks[step] = peaks[step] if peaks[step] > -np.inf else 0.0
        for state in range(np.uint64(k)):
            for step in range(begin, end):
                rows[step, state] = logs[state, step] - peaks[step]
        if not as_logs:
            exponentiate(rows, first, np.int64(end - begin))
