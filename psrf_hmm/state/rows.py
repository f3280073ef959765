"""What a state function is shown at a position: the inputs there and the sequence's attributes, by name."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.sequences.alphabet import is_gap
from psrf_hmm.sequences.columns import cell_of, kind_of, number_of
from psrf_hmm.sequences.ragged import Ragged, Sequences

# Stands among the names of the columns that f needs, if f is a user's own and names them only as it reads.
UNLISTED = ""


class Row(dict[str, Any]):
    """Cells by name. Asking for a column that is not there is an error that says so."""

    def __init__(self, cells: Mapping[str, Any], owner: str) -> None:
        super().__init__(cells)
        self.owner = owner

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self), self.owner)

    def __missing__(self, name: str) -> Any:
        raise missing_column(name, self, self.owner)


class LastingRow(Row):
    """A row that is known to hold at every later position too."""


class StaleRow(Row):
    """Stands for the rows that were not given. Only the columns that never change are right."""


def are_attributes(needed: tuple[str, ...], inputs: Iterable[str], attributes: Iterable[str]) -> bool:
    """Say whether all the needed columns come as attributes, given the names of what comes in each way."""
    return set(needed) <= {UNLISTED, *attributes} and not (UNLISTED in needed and set(inputs))


def read_row(given: Any, name: str, needed: tuple[str, ...]) -> dict[str, Any]:
    """Read the needed cells of a dict, a Series, a list or a table of one row. Errors call it ``name``."""
    if given is None:
        return {}
    if not hasattr(given, "items") or hasattr(given, "columns"):
        cells = np.array(given, object, ndmin=2)
        if cells.ndim != 2 or len(cells) != 1:
            raise InputError(f"{name} has shape {cells.shape}. Give one row, such as a dict by column name.")
        given = dict(zip(getattr(given, "columns", range(cells.size)), cells[0], strict=True))
    named = {str(key): cell for key, cell in given.items() if str(key) in needed or UNLISTED in needed}
    return {key: _plain(cell, f"The column {key!r} of {name}") for key, cell in named.items()}


def with_attributes(cells: dict[str, Any], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a live row with the attributes, whose columns a log leaves blank in most of a case's rows."""
    return cells | {name: cell for name, cell in attributes.items() if cells.get(name) is None}


def _plain(cell: Any, column: str) -> Any:
    """Return a cell as ``Columns.row`` would."""
    if is_gap(cell) or (isinstance(cell, str) and not cell.strip()):
        return None
    if not isinstance(cell, Hashable):
        raise InputTypeError(f"{column} holds a {type(cell).__name__}. Give one number, label or time.")
    cell = cell.item() if isinstance(cell, np.number | np.bool_) else cell
    kind = kind_of(cell)
    if kind == "category":
        return cell
    if math.isinf((number := number_of(cell)).real):
        raise InputError(f"{column} is infinite. Give a finite number, or None if it is not known.")
    return cell_of(kind, (), number)


def missing_column(name: str, present: Iterable[str], owner: str) -> InputError:
    """Return the error for a column that is needed and that ``owner`` lacks."""
    listed = ", ".join(map(repr, present))
    return InputError(
        f"f reads the column {name!r}, and {owner} has {f'only {listed}' if listed else 'no inputs'}. "
        "Give that column among the inputs or attributes, with blanks where it is not known."
    )


def column_names(sequences: Ragged) -> tuple[str, ...]:
    """Return the names of the inputs, and then of the attributes."""
    tables = (sequences._inputs, sequences._attributes)
    return tuple(dict.fromkeys(name for table in tables if table is not None for name in table.names))


def refuse_inputs(names: Iterable[str], what: str) -> None:
    """Refuse to do ``what`` with a model or an f that needs these columns, if there are any."""
    for name in names:
        raise InputError(
            f"{what} works on symbols alone, and f reads "
            f"{'inputs' if name == UNLISTED else f'the column {name!r}'}. Use an f that reads no inputs."
        )


def check_columns(names: Iterable[str], sequences: Sequences) -> None:
    """Refuse sequences that lack one of these columns."""
    present = column_names(sequences)
    for name in names:
        if name != UNLISTED and name not in present and len(sequences):
            raise missing_column(name, present, sequences._name(0))


def rows_of(sequences: Sequences) -> Iterator[Row]:
    """Yield the row at every position."""
    inputs, attributes, first = sequences._inputs, sequences._attributes, 0
    for index, length in enumerate(sequences.lengths.tolist()):
        fixed, owner = {} if attributes is None else attributes.row(index), sequences._name(index)
        for position in range(first, first + length + 1):
            yield Row(fixed if inputs is None else fixed | inputs.row(position), owner)
        first += length + 1
