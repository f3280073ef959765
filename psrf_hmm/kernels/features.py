"""The stock state functions as programs, and the kernels that run them. Nothing else defines them.

A program has an instruction, which is a row of integers, for each term of f. A term keeps its state in a
stretch of one vector, the memory. That stretch begins with the term's columns of the table that trees read.

============  ===========  ===========  =========================  ========================================
operation     size         count        memory                     numbers
============  ===========  ===========  =========================  ========================================
POSITION      cap                       position
RUN_LENGTH    cap                       length, last code
LAST_SYMBOLS  n            labels       n codes, oldest first
RUNNING_MEAN  readings     values       values, sums, counts       number of powers, powers, and each
                                                                   code's readings (NaN: none)
LINEAR        states       values       values, state, scratch     readout, mass, ones, and for each code
                                                                   its restart state and its operator
COUNTS                     values       values, counts, times,     decay (1: none), horizon
                                        nonzero columns, 3 more
GIVEN         table cells  values       table cells, values
PRODUCT       left width   right width
============  ===========  ===========  =========================  ========================================

A term with an alphabet of its own has its code for each of the data's among its numbers, from ``CODES`` on.
Only Python changes a GIVEN term. A PRODUCT comes after its factors, and replaces their entries.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core.typing import signature
from numba.extending import intrinsic

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.rows import multiply, set_row
from psrf_hmm.kernels.simd.unpadded import copy_cells
from psrf_hmm.kernels.simd.vector_writer import LANES

POSITION, RUN_LENGTH, LAST_SYMBOLS, RUNNING_MEAN, LINEAR, COUNTS, GIVEN, PRODUCT = range(8)
OPERATION, FIRST_COLUMN, FIRST_SLOT, FIRST_NUMBER, SIZE, COUNT, N_SLOTS, TABLE_WIDTH, CODES = range(9)

# A probability this much smaller than the state is rounding error around zero. Masses are at most 1.
CANCELLATION = 1e-12
# Dividing by less could overflow.
SMALLEST_PROBABILITY = 1e-290
# The parts of a LINEAR term's memory are padded to a multiple of this, which is whole vectors on any machine.
PADDING = 8

at = np.uint64  # An unsigned index needs no check for wrapping around, which lets a loop vectorise.


class FeatureProgram(NamedTuple):
    """A state function as data. Its arrays are always writable, so that kernels see one signature."""

    instructions: Indices
    numbers: Floats
    start: Floats  # The memory of the empty history.
    width: int
    max_nonzeros: int


# The arguments of ``project`` that follow ``out``. The first three are those of ``advance_features``.
Reader = tuple[Indices, Floats, Floats, Indices, Floats, Indices, Floats, Floats]


@inlined
def _add_reading(
    numbers: Floats, memory: Floats, slot: int, first: int, size: int, count: int, code: int
) -> None:
    n_powers, first = np.int64(numbers[at(first)]), first + 1
    for i in range(size):
        reading = numbers[at(first + n_powers + code * size + i)]
        total, seen = slot + count + i, slot + count + size + i
        if reading == reading:
            memory[at(total)] += reading
            memory[at(seen)] += 1.0
            mean = memory[at(total)] / memory[at(seen)]
            for j in range(n_powers):
                memory[at(slot + i * n_powers + j)] = mean ** np.int64(numbers[at(first + j)])


@intrinsic
def _matrix(typing: Any, cells: Any, first: Any, height: Any, width: Any) -> Any:
    """``cells[first:]`` as a matrix. Numba's ``reshape`` would take longer than the whole step."""

    def generate(context: Any, builder: Any, site: Any, arguments: Any) -> Any:
        flat = context.make_array(cells)(context, builder, arguments[0])
        matrix = context.make_array(site.return_type)(context, builder)
        strides = [builder.mul(arguments[3], flat.itemsize), flat.itemsize]
        data, shape = builder.gep(flat.data, [arguments[1]]), list(arguments[2:])
        context.populate_array(
            matrix, data=data, shape=shape, strides=strides, itemsize=flat.itemsize, meminfo=None
        )
        return matrix._getvalue()

    return signature(cells.copy(ndim=2), cells, types.int64, types.int64, types.int64), generate


@inlined
def _apply_operator(
    numbers: Floats, memory: Floats, slot: int, first: int, size: int, count: int, code: int
) -> None:
    width, n_values = size + -size % LANES, count + -count % LANES
    place = slot + count + -count % PADDING
    state, moved = _matrix(memory, place, 1, width), _matrix(memory, place + size + -size % PADDING, 1, width)
    fixed, restart = first + size * n_values, 2 + code * (size + 1)
    rows, magnitude = _matrix(numbers, fixed, restart + 1, width), 0.0
    multiply(moved, state, _matrix(numbers, fixed + (restart + 1) * width, size, width), 0, 1, size)
    probability = set_row(state, 0, moved, 0, rows, 0, 1.0)
    for j in range(size):
        magnitude += abs(moved[0, j])
    if probability > CANCELLATION * magnitude and probability > SMALLEST_PROBABILITY:
        set_row(state, 0, moved, 0, rows, 1, 1.0 / probability)
    else:
        set_row(state, 0, rows, restart, rows, 1, 1.0)
    multiply(_matrix(memory, slot, 1, n_values), state, _matrix(numbers, first, size, n_values), 0, 1, size)


@inlined
def _count(decay: float, horizon: float, memory: Floats, slot: int, count: int, code: int) -> None:
    """Step at a cost that grows with the nonzero values alone. The code ``count`` is not counted.

    The memory ends with the number of those values, a clock, and the time at which the sequence began.
    """
    counts, times, listed, end = slot + count, slot + 2 * count, slot + 3 * count, slot + 4 * count
    n_listed, clock = np.int64(memory[at(end)]), memory[at(end + 1)] + 1.0
    if decay < 1.0:
        kept = np.int64(0)
        for i in range(n_listed):
            column = np.int64(memory[at(listed + i)])
            is_recent = clock - memory[at(times + column)] <= horizon
            memory[at(listed + kept)] = memory[at(listed + i)]
            memory[at(slot + column)] *= decay * is_recent
            kept += is_recent
        n_listed = kept
    if code < count:
        if memory[at(slot + code)] == 0.0:
            place, n_listed = listed + n_listed, n_listed + 1
            while place > listed and memory[at(place - 1)] > code:
                memory[at(place)] = memory[at(place - 1)]
                place -= 1
            memory[at(place)] = code
        last = memory[at(times + code)]
        total = memory[at(counts + code)] if last > memory[at(end + 2)] else 0.0
        total = (total * decay ** (clock - last) if decay < 1.0 else total) + 1.0
        memory[at(counts + code)], memory[at(times + code)] = total, clock
        memory[at(slot + code)] = total if decay < 1.0 else math.log(1.0 + total)
    memory[at(end)], memory[at(end + 1)] = n_listed, clock


@inlined
def advance(instructions: Indices, numbers: Floats, memory: Floats, symbol: Any) -> None:
    """Move ``memory`` past one code. A gap (a negative code) changes nothing."""
    for term in range(len(instructions) if symbol >= 0 else 0):
        operation, slot = instructions[term][OPERATION], instructions[term][FIRST_SLOT]
        if operation == POSITION:
            memory[at(slot)] += 1.0
        elif operation == RUN_LENGTH:
            memory[at(slot)] = memory[at(slot)] * (memory[at(slot + 1)] == symbol) + 1.0
            memory[at(slot + 1)] = symbol
        elif operation < GIVEN:
            first, codes = instructions[term][FIRST_NUMBER], instructions[term][CODES]
            size, count = instructions[term][SIZE], instructions[term][COUNT]
            code: Any = np.int64(symbol if codes < 0 else numbers[at(first + codes + symbol)])
            if operation == LAST_SYMBOLS:
                newer, place = float(code), slot + size
                while place > slot:
                    place -= 1
                    newer, memory[at(place)] = memory[at(place)], newer
            elif operation == COUNTS:
                _count(numbers[at(first)], numbers[at(first + 1)], memory, slot, count, code)
            elif operation == RUNNING_MEAN:
                _add_reading(numbers, memory, slot, first, size, count, code)
            else:
                _apply_operator(numbers, memory, slot, first, size, count, code)


@inlined
def restart(instructions: Indices, start: Floats, memory: Floats) -> None:
    """Put ``memory`` back at the empty history."""
    for term in range(len(instructions)):
        slot, count = instructions[term][FIRST_SLOT], instructions[term][COUNT]
        if instructions[term][OPERATION] == COUNTS:  # The alphabet may be far longer than the sequence.
            end = slot + 4 * count
            for i in range(np.int64(memory[end])):
                memory[slot + np.int64(memory[end - count + i])] = 0.0
            memory[end], memory[end + 2] = 0.0, memory[end + 1]
        else:
            for i in range(slot, slot + instructions[term][N_SLOTS]):
                memory[at(i)] = start[at(i)]


@inlined
def _multiply(
    columns: Indices, values: Floats, begin: int, found: int, first: int, n_left: int, n_right: int
) -> int:
    right = found
    while right > begin and columns[at(right - 1)] >= first + n_left:
        right -= 1
    left = right
    while left > begin and columns[at(left - 1)] >= first:
        left -= 1
    end = found
    for i in range(left, right):
        for j in range(right, found):
            columns[at(end)] = first + (columns[at(i)] - first) * n_right + (columns[at(j)] - first - n_left)
            values[at(end)] = values[at(i)] * values[at(j)]
            end += 1
    for i in range(end - found):
        columns[at(left + i)], values[at(left + i)] = columns[at(found + i)], values[at(found + i)]
    return left + end - found


@inlined
def read(instructions: Indices, memory: Floats, columns: Indices, values: Floats, begin: int) -> int:
    """Write f's nonzero entries from ``begin`` on, by rising column, and return where they end.

    This needs room for ``max_nonzeros`` of them.
    """
    found = begin
    for term in range(len(instructions)):
        operation, slot = instructions[term][OPERATION], instructions[term][FIRST_SLOT]
        first = instructions[term][FIRST_COLUMN]
        size, count = instructions[term][SIZE], instructions[term][COUNT]
        if operation <= LAST_SYMBOLS:
            cell = np.int64(memory[at(slot)])
            if operation == LAST_SYMBOLS:
                for i in range(1, size):
                    cell = cell * (count + 1) + np.int64(memory[at(slot + i)])
            else:
                cell = min(cell, size)
            columns[at(found)], values[at(found)] = first + cell, 1.0
            found += 1
        elif operation == COUNTS:
            for i in range(np.int64(memory[at(slot + 4 * count)])):
                column = np.int64(memory[at(slot + 3 * count + i)])
                columns[at(found)], values[at(found)] = first + column, memory[at(slot + column)]
                found += 1
        elif operation == PRODUCT:
            found = _multiply(columns, values, begin, found, first, size, count)
        else:
            for i in range(count):
                value = memory[at(slot + size * (operation == GIVEN) + i)]
                columns[at(found)], values[at(found)] = first + i, value
                found += value != 0.0
    return found


@inlined
def tabulate(row: Floats, instructions: Indices, memory: Floats) -> None:
    """Write f's row of the table that trees read, in which a product gives just its factors."""
    place = 0
    for term in range(len(instructions)):
        slot, width = instructions[term][FIRST_SLOT], instructions[term][TABLE_WIDTH]
        copy_cells(_matrix(row, place, 1, width), 0, _matrix(memory, slot, 1, width), 0, width, 1.0)
        place += width


@borrowing_kernel
def advance_features(instructions: Indices, numbers: Floats, memory: Floats, code: Any) -> None:
    """Move ``memory`` past one code."""
    advance(instructions, numbers, memory, code)


@borrowing_kernel
def read_features(instructions: Indices, memory: Floats, columns: Indices, values: Floats) -> int:
    """Write the nonzero entries of f, and return their number."""
    return read(instructions, memory, columns, values, 0)


@borrowing_kernel
def project(
    out: Floats,
    instructions: Indices,
    numbers: Floats,
    memory: Floats,
    columns: Indices,
    values: Floats,
    used: Indices,
    weights: Floats,
    limits: Floats,
) -> None:
    """Add ``Wᵀf`` to the end of ``out``. The last three arguments are the arrays of a ``Projection``."""
    first = len(out) - weights.shape[1]
    for entry in range(read_features(instructions, memory, columns, values) if len(used) else 0):
        column, place, size = columns[entry], 0, len(used)
        while size > 1:
            half = size >> 1
            place += half * (used[at(place + half)] <= column)
            size -= half
        if used[place] == column:
            value = min(max(values[entry], limits[0, place]), limits[1, place])
            for j in range(weights.shape[1]):
                out[at(first + j)] += value * weights[at(place), j]


@borrowing_kernel
def follow_histories(
    instructions: Indices, numbers: Floats, memories: Floats, codes: Codes, offsets: Indices
) -> None:
    """Move each memory past all the codes of its sequence."""
    spent = 0
    for member in range(len(memories)):
        for index in range(offsets[member], offsets[member + 1]):
            spent = poll(spent, min(memories.shape[1], 1000) ** 2)
            if spent < 0:
                return reraise()
            advance_features(instructions, numbers, memories[member], np.int64(codes[index]))


@borrowing_kernel
def advance_batch(instructions: Indices, numbers: Floats, memories: Floats, codes: Indices) -> None:
    """Move each memory past its code."""
    for member in range(len(memories)):
        advance_features(instructions, numbers, memories[member], codes[member])


@borrowing_kernel
def project_batch(
    out: Floats,
    instructions: Indices,
    numbers: Floats,
    memories: Floats,
    columns: Indices,
    values: Floats,
    used: Indices,
    weights: Floats,
    limits: Floats,
) -> None:
    """Do as ``project`` for each memory and its row of ``out``."""
    for member in range(len(memories)):
        project(out[member], instructions, numbers, memories[member], columns, values, used, weights, limits)


@borrowing_kernel
def fill(
    program: FeatureProgram,
    memory: Floats,
    codes: Codes,
    offsets: Indices,
    table: Floats,
    pointers: Indices,
    columns: Indices,
    values: Floats,
    keeps: bool,
) -> None:
    """Write f at every position: into ``table`` if that has rows, and otherwise into a CSR matrix.

    The first sequence goes on from ``memory``. Without ``keeps``, each row of the matrix overwrites the one
    before, so that the entries are only counted.
    """
    instructions, numbers, spent, total = program.instructions, program.numbers, 0, 0
    cost = 4 * program.max_nonzeros + min(len(memory), 1000) ** 2 // 8
    for sequence in range(len(offsets) - 1):
        if sequence:
            restart(instructions, program.start, memory)
        stop = offsets[sequence + 1]
        for index in range(offsets[sequence], stop + 1):
            spent = poll(spent, cost)
            if spent < 0:
                return reraise()
            if len(table):
                tabulate(table[at(index + sequence)], instructions, memory)
            else:
                total += read(instructions, memory, columns, values, total * keeps) - total * keeps
                pointers[at(index + sequence + 1)] = total
            if index < stop:
                advance(instructions, numbers, memory, np.int64(codes[at(index)]))
