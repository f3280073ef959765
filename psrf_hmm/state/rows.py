"""What a state function is shown at a position: the inputs there and the sequence's attributes, by name."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from psrf_hmm.errors import InputError
from psrf_hmm.sequences.ragged import Sequences

# Stands among the names of the columns that f needs, if f is a user's own and names them only as it reads.
UNLISTED = ""


class Row(dict[str, Any]):
    """Cells by name. Asking for a column that is not there is an error that says so."""

    def __init__(self, cells: Mapping[str, Any], owner: str) -> None:
        super().__init__(cells)
        self.owner = owner

    def __reduce__(self) -> tuple[Any, ...]:
        return Row, (dict(self), self.owner)

    def __missing__(self, name: str) -> Any:
        raise missing_column(name, self, self.owner)


def missing_column(name: str, present: Iterable[str], owner: str) -> InputError:
    """Return the error for a column that is needed and that ``owner`` lacks."""
    listed = ", ".join(map(repr, present))
    return InputError(
        f"f reads the column {name!r}, and {owner} has {f'only {listed}' if listed else 'no inputs'}. "
        "Give that column among the inputs or attributes, with blanks where it is not known."
    )


def column_names(sequences: Sequences) -> tuple[str, ...]:
    """Return the names of the inputs, and then of the attributes."""
    tables = (sequences._inputs, sequences._attributes)
    return tuple(dict.fromkeys(name for table in tables if table is not None for name in table.names))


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
