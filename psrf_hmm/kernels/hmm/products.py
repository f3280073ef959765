"""The matrix products of forward-backward, for several segments side by side.

They take ``bands``, which has for each strip of columns the range of rows that are not 0 there. So a
banded chain, such as a left-to-right one, costs far less than a dense one.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.hmm.segments import BEGIN, LEAST_POSTERIOR
from psrf_hmm.kernels.simd.specialised import specialised
from psrf_hmm.kernels.simd.vector_writer import BREADTHS, INDEX, LANES, VECTOR, Array, Value, Writer, constant

_WHOLE = [np.array([[0, k]]) for k in range(BREADTHS[0] + 1)]


def bands_of(matrices: Floats) -> Indices:
    """Return the first row and the number of rows that each strip of a stack (n, k, k) needs."""
    k = matrices.shape[1]
    if k <= BREADTHS[0]:
        return _WHOLE[k]
    is_used = np.logical_or.reduceat(matrices.any(axis=0), np.arange(0, k, BREADTHS[0]), axis=1)
    firsts = is_used.argmax(axis=0)
    return np.column_stack([firsts, k - is_used[::-1].argmax(axis=0) - firsts])


def _band(writer: Writer, bands: Any, columns: list[Value]) -> list[Value]:
    strip = writer.builder.udiv(columns[0], INDEX(BREADTHS[0]))
    return [writer.number(bands, strip, INDEX(field)) for field in range(2)]


def _transitions(
    writer: Writer,
    padded: list[Array],
    slots: list[Any],
    chain: list[Any],
    levels: tuple[Value, Value],
    step: Value,
    finish: Callable[[Value, Value, Value, Value], None],
) -> None:
    """Multiply one level of rows by the matrices that lead into a step, and add the floor.

    ``padded`` begins with the rows, the matrices and the floor. ``slots`` is the segments, their number, how
    many of them are active, and a mask: level t begins at row ``(t & mask) * number``. ``finish`` gets a
    slot, its row in the second of the ``levels``, a column and the vector there.
    """
    builder, (rows, matrices, floor, *_) = writer.builder, padded
    (segments, n, n_active, mask), (k, bands, choices) = slots, chain
    source, target = (builder.mul(builder.and_(level, mask), n) for level in levels)
    has_choices = builder.icmp_signed(">", choices.height, INDEX(0))
    n_shared = builder.select(has_choices, INDEX(0), builder.and_(n_active, INDEX(-4)))

    def strip(columns: list[Value]) -> None:
        first, count = _band(writer, bands, columns)
        floors = {column: writer.load(floor, INDEX(0), column) for column in columns}

        def some_slots(top: Value, height: int) -> None:
            own, matrix = [writer.plus(top, i) for i in range(height)], writer.variable(first)
            if height == 1:
                with builder.if_then(has_choices):
                    choice = writer.code(choices, _at(writer, segments, top, step))
                    builder.store(builder.add(first, builder.mul(choice, k)), matrix)

            def weight_at(i: int, state: Value) -> tuple[Any, ...]:
                return rows, builder.add(source, own[i]), builder.add(first, state)

            def add_floor(i: int, column: Value, sums: Value) -> None:
                finish(own[i], builder.add(target, own[i]), column, builder.fadd(sums, floors[column]))

            writer.tile(height, columns, weight_at, matrices, builder.load(matrix), count, add_floor)

        writer.loop(INDEX(0), n_shared, (4,), some_slots)
        writer.loop(n_shared, n_active, (1,), some_slots)

    writer.strips(rows, strip)


def _at(writer: Writer, segments: Array, slot: Value, t: Value) -> Value:
    """Return the place in its block of step t of a slot's segment."""
    return writer.builder.add(writer.number(segments._replace(width=INDEX(4)), slot, INDEX(BEGIN)), t)


def _row_finder(writer: Writer, segments: Array, codes: Array, t: Value) -> Callable[[Value], Value]:
    """Return a function from a slot to its row for step t. It reads a code once for all columns."""
    return cache(lambda slot: writer.plus(writer.code(codes, _at(writer, segments, slot, t)), 1))


@specialised
def run_forward(
    writer: Writer,
    padded: list[Array],
    slots: list[Any],
    chain: list[Any],
    codes: Array,
    likelihoods: Array,
    first: Value,
    stop: Value,
) -> Value:
    """Take each level t from ``first`` to ``stop`` through a transition and step t, to level t + 1.

    Returns about the least weight above 0 that a state had between the two.
    """
    builder, least, integers = writer.builder, writer.variable(constant(1.0)), ir.VectorType(INDEX, LANES)

    def smaller(new: Value, old: Value) -> Value:
        return builder.select(builder.fcmp_ordered("<", new, old), new, old)

    def level(t: Value, _: int) -> None:
        row_of = _row_finder(writer, slots[0], codes, t)

        def finish(slot: Value, row: Value, column: Value, sums: Value) -> None:
            emitted = builder.fmul(sums, writer.load(likelihoods, row_of(slot), column))
            writer.store(emitted, padded[0], row, column)
            # The float before 0 is NaN, which is never the smaller.
            before = builder.sub(builder.bitcast(sums, integers), integers([1] * LANES))
            builder.store(smaller(builder.bitcast(before, VECTOR), builder.load(least)), least)

        _transitions(writer, padded, slots, chain, (t, writer.plus(t, 1)), t, finish)

    writer.loop(first, stop, (1,), level)
    return writer.total(builder.load(least), smaller)


@specialised
def run_backward(
    writer: Writer,
    padded: list[Array],
    slots: list[Any],
    chain: list[Any],
    codes: Array,
    likelihoods: Array,
    by_code: Value,
    posteriors: Array,
    top: Value,
    bottom: Value,
) -> Value:
    """Go down from level ``top`` to ``bottom``. Level t is step t's backward message times its likelihoods.

    The last of ``padded`` has the forward messages. ``segments`` says where the posteriors go.
    """
    builder, (segments, n, _, _) = writer.builder, slots

    def level(n_done: Value, _: int) -> None:
        after = builder.sub(top, n_done)
        t, own = writer.plus(after, -1), builder.mul(after, n)
        row_of = _row_finder(writer, segments, codes, t)

        def finish(slot: Value, row: Value, column: Value, sums: Value) -> None:
            emitted = builder.fmul(sums, writer.load(likelihoods, row_of(slot), column))
            writer.store(emitted, padded[0], row, column)
            posterior = writer.times(sums, writer.load(padded[-1], builder.add(own, slot), column))
            with builder.if_else(by_code) as (shared, apart):
                with shared:
                    place = posteriors, row_of(slot), column
                    writer.store(writer.add(posterior, writer.load(*place)), *place)
                with apart:
                    is_real = builder.fcmp_ordered(">=", posterior, constant(LEAST_POSTERIOR))
                    place = posteriors, _at(writer, segments, slot, t), column
                    writer.store_within(builder.select(is_real, posterior, constant(0.0)), *place)

        _transitions(writer, padded, slots, chain, (after, t), after, finish)

    writer.loop(INDEX(0), builder.sub(top, bottom), (1,), level)
    return VECTOR.element(0.0)


@specialised
def add_transitions(
    writer: Writer, padded: list[Array], firsts: list[Value], n: Value, bands: Array
) -> Value:
    """Add ``before[:n].T @ after[:n]`` to ``sums``. They are ``padded``, each from its row in ``firsts``."""
    builder, (sums, before, after) = writer.builder, padded

    def strip(columns: list[Value]) -> None:
        first, count = _band(writer, bands, columns)

        def some_states(top: Value, height: int) -> None:
            def weight_at(i: int, row: Value) -> tuple[Any, ...]:
                return before, builder.add(firsts[1], row), writer.plus(top, i)

            def finish(i: int, column: Value, vector: Value) -> None:
                place = sums, builder.add(firsts[0], writer.plus(top, i)), column
                writer.store(writer.add(vector, writer.load(*place)), *place)

            writer.tile(height, columns, weight_at, after, firsts[2], n, finish)

        writer.loop(first, builder.add(first, count), (4, 2, 1), some_states)

    writer.strips(sums, strip)
    return VECTOR.element(0.0)
