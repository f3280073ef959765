"""From rows of numbers to the gates of ``forward`` and ``viterbi``. Each row rounds as it does alone."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.hmm.densities import exponentiate
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.rows import padded, zero_rows
from psrf_hmm.kernels.simd.vector_writer import INDEX, LANES, Value, Writer, constant

# A plain gate is 0 below this, which keeps slow, subnormal numbers out of the products.
_LEAST_LOG = -700.0
_BLOCK = 64


def scaled(logs: Floats, as_logs: bool) -> tuple[Floats, Floats]:
    """Return each row of log-likelihoods over its largest, and the logarithm of that, or 0 if it is -inf.

    The gates are padded rows, plain or ``as_logs``, and have one more row for a gap.
    """
    gates, peaks = zero_rows(len(logs) + 1, logs.shape[1]), np.empty(len(logs))
    gates[-1, : logs.shape[1]] = not as_logs
    _scale(np.require(logs, np.float64, ["C", "W"]), as_logs, gates, peaks)
    return gates, peaks


def diagonal_gaussian_logs(values: Floats, means: Floats, spreads: Floats) -> Floats:
    """Return the log-density of each row (n, d) in each state (k, d), shape (n, k). A NaN is summed out."""
    n, k = len(values), len(means)
    cells = np.empty(n * k + LANES)
    logs = cells[: n * k].reshape(n, k)
    rates, heights = padded(np.sqrt(0.5) / spreads.T), padded(-np.log(spreads.T) - np.log(2 * np.pi) / 2)
    _fill_gaussian(np.require(values, np.float64, ["C", "W"]), padded(means.T), rates, heights, logs)
    return logs


@borrowing_kernel
def _scale(logs: Floats, as_logs: bool, gates: Floats, peaks: Floats) -> None:
    for first in range(0, len(logs), _BLOCK):
        count = _BLOCK if first + _BLOCK < len(logs) else len(logs) - first
        for row in range(first, first + count):
            peaks[np.uint64(row)] = _subtract_peak(logs, row, gates)
        if not as_logs:
            exponentiate(gates[first:], count, _LEAST_LOG, _LEAST_LOG)


@intrinsic
def _subtract_peak(typing: Any, logs: Any, row: Any, gates: Any) -> Any:
    """Set a row of ``gates`` to that of ``logs`` less its peak, padded with -inf, and return the peak."""

    def generate(*site: Any) -> Value:
        writer = Writer(*site)
        builder, (logs, row, gates) = writer.builder, writer.arguments
        nothing, k = constant(-np.inf), writer.width(logs)
        largest = writer.variable(nothing.type.element(-np.inf))

        def compare(column: Value, _: int) -> None:
            writer.accumulate(largest, builder.load(writer.cell(logs, row, column)), writer.larger)

        writer.loop(INDEX(0), k, (1,), compare)
        top = builder.load(largest)
        peak = builder.select(builder.fcmp_ordered(">", top, top.type(-np.inf)), top, top.type(0.0))

        def subtract(column: Value, breadth: int) -> None:
            if breadth == 1:
                value = builder.load(writer.cell(logs, row, column))
                builder.store(builder.fsub(value, peak), writer.cell(gates, row, column))
            else:
                writer.store(
                    builder.fsub(writer.load(logs, row, column), writer.spread(peak)), gates, row, column
                )

        writer.store(nothing, gates, row, writer.plus(writer.width(gates), -LANES))
        writer.loop(INDEX(0), k, (LANES, 1), subtract)
        return peak

    return types.float64(logs, types.int64, gates), generate


@intrinsic
def _gaussian_row(typing: Any, values: Any, row: Any, means: Any, rates: Any, heights: Any, logs: Any) -> Any:
    """Sum ``heights - ((value - means) * rates) ** 2`` over the columns that were seen.

    The last vector spills into the next row of ``logs``, which is written later.
    """

    def generate(*site: Any) -> None:
        writer = Writer(*site)
        builder, (values, row, means, rates, heights, logs) = writer.builder, writer.arguments

        def one_vector(state: Value, _: int) -> None:
            total = writer.variable(constant(0.0))

            def add_column(column: Value, _: int) -> None:
                value = builder.load(writer.cell(values, row, column))
                with builder.if_then(builder.fcmp_ordered("==", value, value), likely=True):
                    offset = builder.fsub(writer.spread(value), writer.load(means, column, state))
                    standard = writer.times(offset, writer.load(rates, column, state))
                    square = writer.times(standard, standard)
                    writer.accumulate(total, builder.fsub(writer.load(heights, column, state), square))

            writer.loop(INDEX(0), writer.width(values), (1,), add_column)
            writer.store(builder.load(total), logs, row, state)

        writer.loop(INDEX(0), writer.width(means), (LANES,), one_vector)

    return types.void(values, types.int64, means, rates, heights, logs), generate


@borrowing_kernel
def _fill_gaussian(values: Floats, means: Floats, rates: Floats, heights: Floats, logs: Floats) -> None:
    spent = 0
    for row in range(len(values)):
        spent = poll(spent, means.size)
        if spent < 0:
            return reraise()
        _gaussian_row(values, row, means, rates, heights, logs)
    return None
