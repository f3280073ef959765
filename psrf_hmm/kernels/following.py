"""Running a program of ``kernels.features``: for one step, for a batch of states, or over whole sequences."""

from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.features import FeatureProgram, advance, read, restart, tabulate
from psrf_hmm.kernels.interrupts import poll, reraise

# The arguments of ``project`` that follow ``out``. The first three are those of ``advance_features``.
Reader = tuple[Indices, Floats, Floats, Indices, Floats, Indices, Floats, Floats]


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
            place += half * (used[np.uint64(place + half)] <= column)
            size -= half
        if used[place] == column:
            value = min(max(values[entry], limits[0, place]), limits[1, place])
            for j in range(weights.shape[1]):
                out[np.uint64(first + j)] += value * weights[np.uint64(place), j]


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
                tabulate(table[np.uint64(index + sequence)], instructions, memory)
            else:
                total += read(instructions, memory, columns, values, total * keeps) - total * keeps
                pointers[np.uint64(index + sequence + 1)] = total
            if index < stop:
                advance(instructions, numbers, memory, np.int64(codes[np.uint64(index)]))
