"""A small interpreter for the stock state functions, so that other kernels can follow f symbol by symbol.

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
from psrf_hmm.kernels.compiler import inlined, kernel

POSITION, RUN_LENGTH, LAST_SYMBOLS, RUNNING_MEAN, LINEAR = range(5)
OPERATION, FIRST_COLUMN, FIRST_SLOT, FIRST_NUMBER, SIZE, COUNT = range(6)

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


@kernel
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
def _advance_linear(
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


@kernel
def advance_features(program: FeatureProgram, memory: Floats, code: int) -> None:
    """Move ``memory`` past one symbol. A gap (a negative code) changes nothing."""
    instructions, numbers = program.instructions, program.numbers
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
        else:
            first, outputs = instructions[term, FIRST_NUMBER], instructions[term, COUNT]
            _advance_linear(numbers, memory, slot, first, size, outputs, code)


@kernel
def read_features(program: FeatureProgram, memory: Floats, columns: Indices, values: Floats) -> int:
    """Write the nonzero entries of f, at most ``max_nonzeros``, by rising column, and return their count."""
    instructions, numbers = program.instructions, program.numbers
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
        for output in range(count if operation == LINEAR else size * count):
            value = 0.0
            if operation == LINEAR:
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


@kernel
def fill_features(
    program: FeatureProgram,
    codes: Codes,
    offsets: Indices,
    memory: Floats,
    row_starts: Indices,
    columns: Indices,
    values: Floats,
) -> None:
    """Fill the three arrays of a CSR matrix with f at every position."""
    row, filled = 0, 0
    for sequence in range(len(offsets) - 1):
        reset_features(program, memory)
        for index in range(offsets[sequence], offsets[sequence + 1] + 1):
            if index > offsets[sequence]:
                advance_features(program, memory, codes[index - 1])
            row_starts[row] = filled
            filled += read_features(program, memory, columns[filled:], values[filled:])
            row += 1
    row_starts[row] = filled
