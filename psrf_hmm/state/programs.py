"""Building and running programs, and the two forms of their results: a sparse matrix and a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import TooLargeError
from psrf_hmm.kernels import features
from psrf_hmm.kernels.features import FeatureProgram, fill
from psrf_hmm.kernels.simd.rows import padded
from psrf_hmm.limits import check_memory, memory_limit
from psrf_hmm.sequences.ragged import Sequences, offsets_of

MAX_WIDTH = 2**63 - 1


class Field(NamedTuple):
    """A column of the table, and the term or input that it is from. A code there is for one of ``cells``."""

    name: str
    whole: str
    is_category: bool = False
    cells: tuple[Any, ...] | None = None


class Table(NamedTuple):
    """What f knows at each position, in the p columns that trees read. NaN is "not known".

    Where f itself is one-hot, a column holds codes from 0 up. It ``is_category`` if they have no order.
    """

    values: Floats
    is_category: Flags
    names: list[str]


def check_width(width: int, what: str) -> int:
    """Return ``width``, or refuse it if its columns cannot be numbered."""
    if width > MAX_WIDTH:
        raise TooLargeError(
            f"{what} would have more than 2**63 - 1 columns, which cannot be numbered. Use fewer symbols "
            "of history or a smaller cap, or add shorter functions together."
        )
    return width


def check_size(n_numbers: int, n_positions: int) -> None:
    """Refuse values of f that would not fit in memory. An entry of a sparse matrix is two numbers."""
    what = f"The values of f at {n_positions:,} positions"
    check_memory(8 * (n_numbers + n_positions), what, "Make f shorter or sparser, or use less data.")


def row_products(left: csr_array, right: csr_array) -> csr_array:
    """Return the Kronecker product of each row of ``left`` with the same row of ``right``."""
    shape = left.shape[0], check_width(int(left.shape[1]) * int(right.shape[1]), "This product")
    repeats = np.repeat(np.diff(right.indptr), np.diff(left.indptr))
    check_size(6 * int(repeats.sum()), shape[0])
    partners = right[np.repeat(np.arange(shape[0]), np.diff(left.indptr))]  # A row for each left entry.
    columns = np.repeat(left.indices.astype(np.int64) * right.shape[1], repeats) + partners.indices
    with np.errstate(over="ignore"):  # The caller reports infinity.
        values = np.repeat(left.data, repeats) * partners.data
    return csr_array((values, columns, partners.indptr[left.indptr]), shape=shape)


def one_instruction(
    operation: int, size: int, count: int, start: ArrayLike, *numbers: ArrayLike, **sizes: int
) -> FeatureProgram:
    """Return one term, laid out as ``kernels.features`` says.

    ``sizes`` are ``width``, ``table_width`` and ``max_nonzeros``, each of which is ``count`` by default.
    """
    memory, flat = np.array(start, float), np.concatenate([np.zeros(0), *map(np.ravel, numbers)])
    row = [operation, 0, 0, 0, size, count, len(memory), sizes.pop("table_width", count), -1]
    return FeatureProgram(np.array([row], np.int64), flat, memory, count, count)._replace(**sizes)  # type: ignore[arg-type]


def join_programs(programs: Sequence[FeatureProgram]) -> FeatureProgram:
    """Return the program whose columns are those of ``programs``, side by side."""
    instructions, numbers, starts, widths, nonzeros = zip(*programs, strict=True)
    width, joined = check_width(sum(widths), "This sum of state functions"), np.concatenate(instructions)
    firsts = [offsets_of(list(sizes))[:-1] for sizes in (widths, map(len, starts), map(len, numbers))]
    shifts = np.repeat(np.transpose(firsts), list(map(len, instructions)), axis=0)
    joined[:, [features.FIRST_COLUMN, features.FIRST_SLOT, features.FIRST_NUMBER]] += shifts
    return FeatureProgram(joined, np.concatenate(numbers), np.concatenate(starts), width, sum(nonzeros))


def _fill(program: FeatureProgram, memory: Floats, sequences: Sequences, *outputs: Any) -> None:
    """Call ``fill`` on copies that begin on a line of the cache, where vector arithmetic is quickest."""
    rows: Any = program.instructions
    rows = rows if len(rows) > 1 else (tuple(rows[0].tolist()),)  # A lone instruction stays in registers.
    numbers, memory = padded(program.numbers[None])[0], padded(memory[None])[0]
    program = program._replace(instructions=rows, numbers=numbers)
    fill(program, memory, sequences.codes, sequences.offsets, *outputs)


def run_program(program: FeatureProgram, sequences: Sequences, memory: Floats) -> csr_array:
    """Return f, with shape (n_positions, width). The first sequence goes on from ``memory``."""
    n_positions = sequences.n_positions

    def filled(room: int, keeps: bool) -> tuple[Floats, Indices, Indices]:
        check_size(2 * (room := room + program.max_nonzeros), n_positions)
        pointers, columns = np.zeros(n_positions + 1, np.int64), np.empty(room, np.int64)
        values = np.empty(room)
        _fill(program, memory, sequences, np.empty((0, 0)), pointers, columns, values, keeps)
        return values[: pointers[-1]], columns[: pointers[-1]], pointers

    # Room that is never written costs nothing, so the entries are counted first only if they might not fit.
    room = n_positions * program.max_nonzeros
    if 32 * room > memory_limit():
        room = int(filled(0, False)[2][-1])
    matrix = csr_array(filled(room, True), shape=(n_positions, program.width))
    matrix.has_canonical_format = True
    return matrix


def run_table(program: FeatureProgram, sequences: Sequences, memory: Floats) -> Floats:
    """Do the same for the table that trees read. If no term is one-hot or a product, that is f itself."""
    shape = sequences.n_positions, int(program.instructions[:, features.TABLE_WIDTH].sum())
    check_size(shape[0] * shape[1], shape[0])
    table, unused = np.empty(shape), np.empty(0, np.int64)
    _fill(program, memory, sequences, table, unused, unused, np.empty(0), False)
    return table
