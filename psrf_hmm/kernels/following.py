"""Following f one symbol at a time, by interpreting a program of ``kernels.features``.

Three more operations serve only here, so that every f has a program:

=========  ===========  ===========  ====================  ==============================================
operation  size         count        memory                numbers
=========  ===========  ===========  ====================  ==============================================
COUNTS     labels                    values, counts, ages  decay (1: none), horizon, each symbol's column
GIVEN      values       table cells  values, table cells
PRODUCT    left width   right width
=========  ===========  ===========  ====================  ==============================================

Python writes the memory of a GIVEN term. A PRODUCT comes after its factors, which lie side by side from its
first column on, and it replaces their entries.
"""

import math
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.features import (
    COUNT,
    FIRST_COLUMN,
    FIRST_NUMBER,
    FIRST_SLOT,
    LAST_SYMBOLS,
    LINEAR,
    OPERATION,
    POSITION,
    RUN_LENGTH,
    RUNNING_MEAN,
    SIZE,
    advance_linear,
)
from psrf_hmm.kernels.interrupts import poll, reraise

COUNTS, GIVEN, PRODUCT = range(LINEAR + 1, LINEAR + 4)

# The arguments of ``project`` that follow ``out``. The first three are those of ``advance_features``.
Reader = tuple[Indices, Floats, Floats, Indices, Floats, Indices, Floats, Floats]


@inlined
def _count(numbers: Floats, memory: Floats, slot: int, first: int, size: int, code: int) -> None:
    decay, horizon, column = numbers[first], numbers[first + 1], np.int64(numbers[first + 2 + code])
    counts, ages = slot + size, slot + 2 * size
    for i in range(size):
        memory[np.uint64(ages + i)] += 1.0
        memory[np.uint64(slot + i)] *= decay if memory[np.uint64(ages + i)] <= horizon else 0.0
    if column >= 0:
        count = memory[counts + column] * decay ** memory[ages + column] + 1.0
        memory[counts + column], memory[ages + column] = count, 0.0
        memory[slot + column] = count if decay < 1.0 else math.log1p(count)


@inlined
def _multiply(columns: Indices, values: Floats, found: int, first: int, n_left: int, n_right: int) -> int:
    right = found
    while right and columns[right - 1] >= first + n_left:
        right -= 1
    left = right
    while left and columns[left - 1] >= first:
        left -= 1
    end = found
    for i in range(left, right):
        for j in range(right, found):
            columns[end] = first + (columns[i] - first) * n_right + (columns[j] - first - n_left)
            values[end] = values[i] * values[j]
            end += 1
    for i in range(end - found):
        columns[left + i], values[left + i] = columns[found + i], values[found + i]
    return left + end - found


@borrowing_kernel
def advance_features(instructions: Indices, numbers: Floats, memory: Floats, code: Any) -> None:
    """Move ``memory`` past one symbol. A gap (a negative code) changes nothing."""
    for term in range(len(instructions) if code >= 0 else 0):
        operation, slot = instructions[term, OPERATION], instructions[term, FIRST_SLOT]
        size = instructions[term, SIZE]
        if operation == LAST_SYMBOLS:
            newer = numbers[instructions[term, FIRST_NUMBER] + code]
            for i in range(slot + size - 1, slot - 1, -1):
                newer, memory[i] = memory[i], newer
        elif operation == POSITION:
            memory[slot] += 1.0
        elif operation == RUN_LENGTH:
            memory[slot] = memory[slot] * (memory[slot + 1] == code) + 1.0
            memory[slot + 1] = code
        elif operation == RUNNING_MEAN:
            readings = instructions[term, FIRST_NUMBER] + instructions[term, COUNT] + code * size
            for i in range(size):
                reading = numbers[readings + i]
                if reading == reading:
                    memory[slot + i] += reading
                    memory[slot + size + i] += 1.0
        elif operation == COUNTS:
            _count(numbers, memory, slot, instructions[term, FIRST_NUMBER], size, code)
        elif operation == LINEAR:
            first, outputs = instructions[term, FIRST_NUMBER], instructions[term, COUNT]
            advance_linear(numbers, memory, slot, first, size, outputs, code)


@borrowing_kernel
def read_features(
    instructions: Indices, numbers: Floats, memory: Floats, columns: Indices, values: Floats
) -> int:
    """Write the nonzero entries of f, at most ``max_nonzeros``, by rising column, and return their count."""
    found = 0
    for term in range(len(instructions)):
        operation, slot = instructions[term, OPERATION], instructions[term, FIRST_SLOT]
        column, size = instructions[term, FIRST_COLUMN], instructions[term, SIZE]
        if operation <= LAST_SYMBOLS:
            cell = np.int64(memory[slot])
            if operation == LAST_SYMBOLS:
                for i in range(1, size):
                    cell = cell * (instructions[term, COUNT] + 1) + np.int64(memory[slot + i])
            elif cell > size:
                cell = np.int64(size)
            columns[found] = column + cell
            values[found] = 1.0
            found += 1
            continue
        first, count = instructions[term, FIRST_NUMBER], instructions[term, COUNT]
        if operation == PRODUCT:
            found = _multiply(columns, values, found, column, size, count)
            continue
        n_outputs = count if operation == LINEAR else size * count if operation == RUNNING_MEAN else size
        for output in range(n_outputs):
            value = 0.0
            if operation >= COUNTS:
                value = memory[np.uint64(slot + output)]
            elif operation == LINEAR:
                row = first + (2 + output) * size
                for i in range(size):
                    value += memory[np.uint64(slot + i)] * numbers[np.uint64(row + i)]
            else:
                reading = output // count
                seen = memory[slot + size + reading]
                mean = memory[slot + reading] / seen if seen > 0.0 else 0.0
                value = mean ** np.int64(numbers[first + output - reading * count])
            if value != 0.0:
                columns[found] = column + output
                values[found] = value
                found += 1
    return found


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
    for entry in range(read_features(instructions, numbers, memory, columns, values) if len(used) else 0):
        column, place, size = columns[entry], 0, len(used)
        while size > 1:
            half = size >> 1
            place += half * (used[np.uint64(place + half)] <= column)
            size -= half
        if used[place] == column:
            value = min(max(values[entry], limits[0, place]), limits[1, place])
            for j in range(weights.shape[1]):
                out[np.uint64(first + j)] += value * weights[np.uint64(place), j]


@borrowing_kernel
def read_table(
    row: Floats, instructions: Indices, numbers: Floats, memory: Floats, columns: Indices, values: Floats
) -> None:
    """Write f's row of the table that trees read, in which a product gives just its factors."""
    place = 0
    for term in range(len(instructions)):
        operation, slot = instructions[term, OPERATION], instructions[term, FIRST_SLOT]
        size, count = instructions[term, SIZE], instructions[term, COUNT]
        if operation in (LINEAR, RUNNING_MEAN) or size == 0:  # With a cap of 0, a position is the constant.
            width = count if operation == LINEAR else max(size * count, 1)
            for i in range(width):
                row[place + i] = 0.0
            for entry in range(
                read_features(instructions[term : term + 1], numbers, memory, columns, values)
            ):
                row[place + columns[entry] - instructions[term, FIRST_COLUMN]] = values[entry]
            place += width
        elif operation != PRODUCT:
            width = 1 if operation <= RUN_LENGTH else size
            if operation == GIVEN and count:
                slot, width = slot + size, count
            for i in range(width):
                row[np.uint64(place + i)] = memory[np.uint64(slot + i)]
            place += width


@borrowing_kernel
def follow_histories(
    instructions: Indices, numbers: Floats, memories: Floats, codes: Codes, offsets: Indices
) -> None:
    """Move each memory past all the codes of its sequence."""
    spent = 0
    for member in range(len(memories)):
        for index in range(offsets[member], offsets[member + 1]):
            spent = poll(spent, memories.shape[1] ** 2)
            if spent < 0:
                return reraise()
            advance_features(instructions, numbers, memories[member], np.int64(codes[index]))


@borrowing_kernel
def advance_batch(instructions: Indices, numbers: Floats, memories: Floats, codes: Indices) -> None:
    """Move each memory past its code."""
    for member in range(len(memories)):
        advance_features(instructions, numbers, memories[member], codes[member])


@borrowing_kernel
def read_batch(
    instructions: Indices, numbers: Floats, memories: Floats, columns: Indices, values: Floats
) -> None:
    """Write each memory's nonzero entries into its row of ``columns`` and ``values``, and then zeros."""
    for member in range(len(memories)):
        found = read_features(instructions, numbers, memories[member], columns[member], values[member])
        for entry in range(found, values.shape[1]):
            columns[member, entry], values[member, entry] = 0, 0.0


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
def tabulate_batch(
    table: Floats, instructions: Indices, numbers: Floats, memories: Floats, columns: Indices, values: Floats
) -> None:
    """Do as ``read_table`` for each memory and its row of ``table``."""
    for member in range(len(memories)):
        read_table(table[member], instructions, numbers, memories[member], columns, values)
