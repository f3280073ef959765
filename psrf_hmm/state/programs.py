"""Building, joining and running the compiled form of state functions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices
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
    column_grid, value_grid = _filled(program, sequences, memory, sequences.n_positions)
    columns, values = column_grid.ravel(), value_grid.ravel()
    row_starts = np.empty(sequences.n_positions + 1, np.int64)
    features.drop_zeros(program.max_nonzeros, row_starts, columns, values)
    filled, shape = row_starts[-1], (sequences.n_positions, program.width)
    return csr_array((values[:filled], columns[:filled], row_starts), shape=shape)


def is_dense(program: FeatureProgram) -> bool:
    """Say whether every term fills all its columns, as no one-hot term does."""
    return bool((program.instructions[:, features.OPERATION] > features.LAST_SYMBOLS).all())


def run_densely(program: FeatureProgram, sequences: Sequences, memory: Floats | None) -> Floats:
    """Do as ``run_program`` for a program that ``is_dense``, and return a dense array."""
    return _filled(program, sequences, memory, 0)[1]


def _filled(
    program: FeatureProgram, sequences: Sequences, memory: Floats | None, n_rows_of_columns: int
) -> tuple[Indices, Floats]:
    n_positions, stride = sequences.n_positions, program.max_nonzeros
    check_entries((n_positions + n_rows_of_columns) * stride // 2, n_positions)
    columns, values = np.empty((n_rows_of_columns, stride), np.int64), np.empty((n_positions, stride))
    memory = features.first_memory(program) if memory is None else memory
    features.fill_features(program, sequences.codes, sequences.offsets, memory, columns, values)
    return columns, values
