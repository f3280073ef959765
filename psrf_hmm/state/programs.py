"""Building, joining and running the compiled form of state functions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import TooLargeError
from psrf_hmm.kernels import features
from psrf_hmm.kernels.features import FeatureProgram
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.ragged import Sequences, offsets_of

MAX_WIDTH = 2**63 - 1


def check_width(width: int, what: str) -> int:
    """Return ``width``, or refuse it if its columns cannot be numbered."""
    if width > MAX_WIDTH:
        raise TooLargeError(
            f"{what} would have more than 2**63 - 1 columns, which cannot be numbered. Use fewer symbols "
            "of history or a smaller cap, or add shorter functions together."
        )
    return width


def check_entries(n_entries: int, n_positions: int) -> None:
    """Refuse a sparse matrix of values that would not fit in memory."""
    check_memory(
        16 * n_entries + 8 * n_positions,
        f"The values of f at {n_positions:,} positions",
        "Use an f with fewer nonzero values, or pass the data in parts.",
    )


def row_products(left: csr_array, right: csr_array) -> csr_array:
    """Return the Kronecker product of each row of ``left`` with the same row of ``right``."""
    shape = left.shape[0], check_width(int(left.shape[1]) * int(right.shape[1]), "This product")
    n_left, n_right = np.diff(left.indptr).astype(np.int64), np.diff(right.indptr).astype(np.int64)
    pointers = offsets_of(n_left * n_right)
    check_entries(3 * int(pointers[-1]), shape[0])
    # Each entry on the left is repeated along the entries of its row on the right.
    repeats = np.repeat(n_right, n_left)
    partners = np.repeat(np.repeat(right.indptr[:-1], n_left) - offsets_of(repeats)[:-1], repeats)
    partners += np.arange(pointers[-1])
    columns = np.repeat(left.indices.astype(np.int64) * right.shape[1], repeats) + right.indices[partners]
    with np.errstate(over="ignore"):  # The caller reports infinity.
        return csr_array(
            (np.repeat(left.data, repeats) * right.data[partners], columns, pointers), shape=shape
        )


def one_instruction(
    operation: int,
    size: int,
    count: int = 0,
    *,
    width: int,
    memory_size: int,
    max_nonzeros: int = 1,
    numbers: Sequence[ArrayLike] = (),
) -> FeatureProgram:
    """Return the program of a single function. ``kernels.features`` gives the layout of ``numbers``."""
    instructions = np.array([[operation, 0, 0, 0, size, count]], np.int64)
    flat = np.concatenate([np.zeros(0), *map(np.ravel, numbers)])
    return FeatureProgram(instructions, flat, width, memory_size, max_nonzeros)


def join_programs(programs: Sequence[FeatureProgram]) -> FeatureProgram:
    """Return the program whose columns are those of ``programs``, side by side."""
    check_width(sum(program.width for program in programs), "This sum of state functions")
    joined = features.EMPTY_PROGRAM
    for program in programs:
        moved = program.instructions.copy()
        moved[:, features.FIRST_COLUMN] += joined.width
        moved[:, features.FIRST_SLOT] += joined.memory_size
        moved[:, features.FIRST_NUMBER] += len(joined.numbers)
        joined = FeatureProgram(
            np.concatenate([joined.instructions, moved]),
            np.concatenate([joined.numbers, program.numbers]),
            joined.width + program.width,
            joined.memory_size + program.memory_size,
            joined.max_nonzeros + program.max_nonzeros,
        )
    return joined


def run_program(program: FeatureProgram, sequences: Sequences, memory: Floats | None = None) -> csr_array:
    """Return the program's value at every position, with shape (n_positions, width).

    The first sequence goes on from ``memory`` if that is given, and it is left at the last state.
    """
    n_positions = sequences.n_positions
    most = n_positions * program.max_nonzeros
    check_entries(most, n_positions)
    row_starts, columns, values = (
        np.empty(n_positions + 1, np.int64),
        np.empty(most, np.int64),
        np.empty(most),
    )
    memory = features.first_memory(program) if memory is None else memory
    features.fill_features(program, sequences.codes, sequences.offsets, memory, row_starts, columns, values)
    filled = row_starts[-1]
    return csr_array((values[:filled], columns[:filled], row_starts), shape=(n_positions, program.width))
