"""The stock state functions as programs, which run here on whole sequences and in ``following`` by symbol.

A program has one instruction for each term of a sum of functions. An instruction is a row of six
integers: the operation, where its columns, its memory and its numbers begin, and then a size and a count.

============  ==========  =========  ===================  =================================================
operation     size        count      memory               numbers
============  ==========  =========  ===================  =================================================
POSITION      cap                    the position
RUN_LENGTH    cap                    length, last code
LAST_SYMBOLS  n           symbols    n digits, old first  each symbol's digit
RUNNING_MEAN  readings    powers     sums, then counts    powers, then each symbol's readings (NaN: none)
LINEAR        state size  outputs    state, then scratch  start, mass, readout, then for each symbol its
                                                          restart state and its operator
============  ==========  =========  ===================  =================================================
"""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.rows import multiply, padded, set_row, zero_rows

POSITION, RUN_LENGTH, LAST_SYMBOLS, RUNNING_MEAN, LINEAR = range(5)
OPERATION, FIRST_COLUMN, FIRST_SLOT, FIRST_NUMBER, SIZE, COUNT = range(6)
_MOVED, _STATE, _START, _MASS, _ONES = range(5)  # the rows in which a LINEAR term is filled

# A probability this much smaller than the state is rounding error around zero. Masses are at most 1.
CANCELLATION = 1e-12
# Dividing by less could overflow.
SMALLEST_PROBABILITY = 1e-290


class FeatureProgram(NamedTuple):
    """A state function as data. Its arrays are always writable, so that kernels see one signature."""

    instructions: Indices
    numbers: Floats
    width: int
    memory_size: int
    max_nonzeros: int


EMPTY_PROGRAM = FeatureProgram(np.zeros((0, 6), np.int64), np.zeros(0), 0, 0, 0)


@borrowing_kernel
def reset_features(program: FeatureProgram, memory: Floats) -> None:
    """Set ``memory`` to the state of the empty history."""
    instructions = program.instructions
    for slot in range(program.memory_size):
        memory[slot] = 0.0
    for term in range(len(instructions)):
        operation, slot = instructions[term, OPERATION], instructions[term, FIRST_SLOT]
        if operation == LAST_SYMBOLS:
            for i in range(instructions[term, SIZE]):
                memory[slot + i] = instructions[term, COUNT]
        elif operation == LINEAR:
            for i in range(instructions[term, SIZE]):
                memory[slot + i] = program.numbers[instructions[term, FIRST_NUMBER] + i]


@inlined
def advance_linear(
    numbers: Floats, memory: Floats, slot: int, first: int, size: int, outputs: int, code: int
) -> None:
    restart = first + (2 + outputs + code * (size + 1)) * size
    scratch = slot + size
    # Unsigned indices need no check for wrapping around, which lets the inner loop vectorise.
    for j in range(size):
        memory[np.uint64(scratch + j)] = 0.0
    for i in range(size):
        weight, row = memory[slot + i], restart + (1 + i) * size
        for j in range(size):
            memory[np.uint64(scratch + j)] += weight * numbers[np.uint64(row + j)]
    probability, magnitude = 0.0, 0.0
    for j in range(size):
        probability += memory[scratch + j] * numbers[first + size + j]
        magnitude += abs(memory[scratch + j])
    possible = probability > CANCELLATION * magnitude and probability > SMALLEST_PROBABILITY
    for j in range(size):
        memory[slot + j] = memory[scratch + j] / probability if possible else numbers[restart + j]


def first_memory(program: FeatureProgram) -> Floats:
    """Return the state of the empty history."""
    memory = np.empty(program.memory_size)
    reset_features(program, memory)
    return memory


def fill_features(
    program: FeatureProgram, codes: Codes, offsets: Indices, memory: Floats, columns: Indices, values: Floats
) -> None:
    """Fill a row of ``values`` and of their ``columns`` at every position, with ``max_nonzeros`` in each.

    The first sequence goes on from ``memory``, which is left at the last state. If no term is one-hot,
    ``columns`` may have no rows. Each term runs through all the data in a loop of its own, which is many
    times faster than interpreting the program at each symbol.
    """
    fresh, place = first_memory(program), 0
    for operation, column, slot, first, size, count in program.instructions.tolist():
        numbers = program.numbers[first:]
        run = codes, offsets, fresh[slot:], memory[slot:]
        if operation <= LAST_SYMBOLS:
            _fill_cells(*run, operation, size, count, numbers, column, columns, place)
            values[:, place] = 1.0
            place += 1
            continue
        n_outputs = count if operation == LINEAR else size * count
        if operation == LINEAR:
            rows, moves, readout = _linear_tables(numbers, size, count, int(codes.max(initial=-1)) + 1)
            rows[_STATE, :size] = memory[slot : slot + size]
            _fill_linear(codes, offsets, rows, moves, readout, zero_rows(1, count), count, values, place)
            memory[slot : slot + size] = rows[_STATE, :size]
        else:
            _fill_means(*run, size, count, numbers, values, place)
        columns[:, place : place + n_outputs] = np.arange(column, column + n_outputs)
        place += n_outputs


@borrowing_kernel
def _fill_cells(
    codes: Codes,
    offsets: Indices,
    fresh: Floats,
    memory: Floats,
    operation: int,
    size: int,
    count: int,
    digits: Floats,
    first_column: int,
    columns: Indices,
    place: int,
) -> None:
    base, cell, last = count + 1, 0, 0
    spent = 0
    for sequence in range(len(offsets) - 1):
        start = fresh if sequence else memory
        cell, oldest_place = int(start[0]), 1
        if operation == RUN_LENGTH:
            last = int(start[1])
        for i in range(1, size if operation == LAST_SYMBOLS else 0):
            cell, oldest_place = cell * base + int(start[i]), oldest_place * base
        stop = offsets[sequence + 1]
        for index in range(offsets[sequence], stop + 1):
            spent = poll(spent, 0)
            if spent < 0:
                return reraise()
            shown = cell if operation == LAST_SYMBOLS else min(cell, size)
            columns[np.uint64(index + sequence), place] = first_column + shown
            code = codes[np.uint64(index)] if index < stop else -1
            if code < 0:
                continue
            if operation == POSITION:
                cell += 1
            elif operation == RUN_LENGTH:
                cell, last = cell * (last == code) + 1, code
            else:
                cell = (cell % oldest_place * base if size > 1 else 0) + int(digits[code])
    if operation == RUN_LENGTH:
        memory[1] = last
    for i in range(size - 1 if operation == LAST_SYMBOLS else 0, 0, -1):
        memory[i], cell = cell % base, cell // base
    memory[0] = cell


@borrowing_kernel
def _fill_means(
    codes: Codes,
    offsets: Indices,
    fresh: Floats,
    memory: Floats,
    size: int,
    count: int,
    numbers: Floats,
    values: Floats,
    place: int,
) -> None:
    spent = 0
    for which in range(size):
        total, seen = memory[which], memory[size + which]
        for sequence in range(len(offsets) - 1):
            if sequence:
                total, seen = fresh[which], fresh[size + which]
            stop = offsets[sequence + 1]
            for index in range(offsets[sequence], stop + 1):
                spent = poll(spent, 8 * count)
                if spent < 0:
                    return reraise()
                mean = total / max(seen, 1.0)
                for power in range(count):
                    values[index + sequence, place + which * count + power] = mean ** np.int64(numbers[power])
                if index < stop and codes[index] >= 0:
                    reading = numbers[count + codes[index] * size + which]
                    if reading == reading:
                        total, seen = total + reading, seen + 1.0
        memory[which], memory[size + which] = total, seen


def _linear_tables(numbers: Floats, size: int, count: int, n_codes: int) -> tuple[Floats, Floats, Floats]:
    """Return, in whole vectors, the rows that ``_fill_linear`` works in, the operators and the readout.

    Each code's restart state is one more row, before its operator.
    """
    rows, first = zero_rows(_ONES + 1, size), (2 + count) * size
    rows[_START : _MASS + 1, :size], rows[_ONES] = numbers[: 2 * size].reshape(2, size), 1.0
    by_code = padded(numbers[first : first + n_codes * (size + 1) * size].reshape(-1, size))
    moves = by_code.reshape(n_codes, size + 1, rows.shape[1])
    return rows, moves, padded(numbers[2 * size : first].reshape(count, size).T)


@borrowing_kernel
def _fill_linear(
    codes: Codes,
    offsets: Indices,
    rows: Floats,
    moves: Floats,
    readout: Floats,
    outputs: Floats,
    count: int,
    values: Floats,
    place: int,
) -> None:
    size, spent = len(readout), 0
    for sequence in range(len(offsets) - 1):
        if sequence:
            set_row(rows, _STATE, rows, _START, rows, _ONES, 1.0)
        stop = offsets[sequence + 1]
        for index in range(offsets[sequence], stop + 1):
            spent = poll(spent, size * (size + count))
            if spent < 0:
                return reraise()
            multiply(outputs, rows, readout, _STATE, 1, size)
            for j in range(count):
                values[np.uint64(index + sequence), np.uint64(place + j)] = outputs[0, j]
            if index == stop or codes[index] < 0:
                continue
            move, magnitude = moves[codes[index]], 0.0
            multiply(rows, rows, move[1:], _STATE, 1, size)  # The product goes to the first row, _MOVED.
            probability = set_row(rows, _STATE, rows, _MOVED, rows, _MASS, 1.0)
            for j in range(size):
                magnitude += abs(rows[_MOVED, j])
            if probability > CANCELLATION * magnitude and probability > SMALLEST_PROBABILITY:
                set_row(rows, _STATE, rows, _MOVED, rows, _ONES, 1.0 / probability)
            else:
                set_row(rows, _STATE, move, 0, rows, _ONES, 1.0)


@borrowing_kernel
def drop_zeros(stride: int, row_starts: Indices, columns: Indices, values: Floats) -> None:
    """Turn rows of ``stride`` entries, end to end, into a CSR matrix in place."""
    filled = 0
    for row in range(len(row_starts) - 1):
        row_starts[row] = filled
        for entry in range(row * stride, (row + 1) * stride):
            value = values[np.uint64(entry)]
            columns[np.uint64(filled)], values[np.uint64(filled)] = columns[np.uint64(entry)], value
            filled += value != 0.0
    row_starts[-1] = filled
