"""The likelihoods of rows of numbers, and their expected statistics, on either side of ``em.sweep``.

In an exponential family a row's log-likelihood is linear in its statistics. So both are matrix products.
"""

from math import factorial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.simd.levels import clear
from psrf_hmm.kernels.simd.rows import add_outer_products, multiply
from psrf_hmm.kernels.simd.vector_writer import INDEX, LANES, VECTOR, Value, Writer, constant

# Stands for the logarithm of 0 where that may be multiplied by 0. Anything near it counts as it.
IMPOSSIBLE = -1e200
# A possible row keeps this log-likelihood ratio, in case the states that suit it better cannot be reached.
LEAST_LOG_RATIO = -460.0
_BLOCK = 64
_LOG_2 = 0.6931471805599453
# Adding this rounds a number, and leaves in its last bits the exponent of that power of 2.
_ROUNDER = 1.5 * 2**52 + 1023
_DEGREE = 12


@intrinsic
def _subtract_largest(typing: Any, rows: Any, row: Any) -> Any:
    """Subtract a row's largest number from it, and return that number."""

    def generate(*site: Any) -> Value:
        writer = Writer(*site)
        builder, (rows, row) = writer.builder, writer.arguments
        largest = writer.variable(constant(IMPOSSIBLE))

        def compare(column: Value, _: int) -> None:
            writer.accumulate(largest, writer.load(rows, row, column), writer.larger)

        writer.loop(INDEX(0), writer.width(rows), (LANES,), compare)
        top = writer.total(builder.load(largest), writer.larger)

        def subtract(column: Value, _: int) -> None:
            writer.store(builder.fsub(writer.load(rows, row, column), writer.spread(top)), rows, row, column)

        writer.loop(INDEX(0), writer.width(rows), (LANES,), subtract)
        return top

    return types.float64(rows, types.int64), generate


@intrinsic
def exponentiate(typing: Any, rows: Any, count: Any, least: Any, impossible: Any) -> Any:
    """Replace the first ``count`` rows, which are at most 0, by their exponentials: 2 ** n times a series.

    A number up to ``impossible`` gives 0, and any other counts as at least ``least``.
    """

    def generate(*site: Any) -> None:
        writer = Writer(*site)
        builder, (rows, count, least, impossible) = writer.builder, writer.arguments
        integers = ir.VectorType(INDEX, LANES)

        def one_vector(cell: Value, _: int) -> None:
            given = writer.load(rows, INDEX(0), cell)
            x = writer.larger(given, writer.spread(least))
            rounded = writer.add(writer.times(x, constant(1 / _LOG_2)), constant(_ROUNDER))
            rest = writer.add(x, writer.times(builder.fsub(rounded, constant(_ROUNDER)), constant(-_LOG_2)))
            terms = [constant(1 / factorial(n)) for n in range(_DEGREE)]
            while len(terms) > 1:  # Summed in pairs, the terms need not wait for each other.
                pairs = zip(terms[::2], terms[1::2], strict=False)
                odd_one = terms[len(terms) // 2 * 2 :]
                terms = [writer.add(low, writer.times(high, rest)) for low, high in pairs] + odd_one
                rest = writer.times(rest, rest)
            power = builder.shl(builder.bitcast(rounded, integers), integers([52] * LANES))
            value = writer.times(terms[0], builder.bitcast(power, VECTOR))
            is_possible = builder.fcmp_ordered(">", given, writer.spread(impossible))
            writer.store(builder.select(is_possible, value, constant(0.0)), rows, INDEX(0), cell)

        writer.loop(INDEX(0), builder.mul(count, writer.width(rows)), (LANES,), one_vector)

    return types.void(rows, types.int64, types.float64, types.float64), generate


@borrowing_kernel
def fill_likelihoods(
    statistics: Floats, coefficients: Floats, others: Floats, weights: Floats, gates: Floats
) -> float:
    """Set ``gates`` to ``exp(statistics @ coefficients + others)``, with each row divided by its largest.

    Returns the weighted sum of the logarithms of the divisors. ``others`` may have no columns.
    """
    total = 0.0
    for first in range(0, len(statistics), _BLOCK):
        count, block = min(_BLOCK, len(statistics) - first), gates[first:]
        multiply(block, statistics, coefficients, first, count, len(coefficients))
        for row in range(count if others.shape[1] else 0):
            for state in range(others.shape[1]):
                block[row, state] += others[first + row, state]
        for row in range(count):
            total += weights[first + row] * _subtract_largest(block, row)
        exponentiate(block, count, LEAST_LOG_RATIO, IMPOSSIBLE / 2)
    return total


@borrowing_kernel
def drain_posteriors(statistics: Floats, posteriors: Floats, sums: Floats) -> None:
    """Add ``statistics.T @ posteriors`` to ``sums``, and clear ``posteriors`` while it is in the cache."""
    for first in range(0, len(statistics), _BLOCK):
        count = min(_BLOCK, len(statistics) - first)
        add_outer_products(sums, statistics, posteriors, first, count, len(sums))
        clear(posteriors[first:], count)
