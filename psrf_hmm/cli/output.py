"""What commands print. Results go to standard output, and all else to standard error, as plain text."""

import csv
import io
import json
import math
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from psrf_hmm.cli.flags import Group
from psrf_hmm.errors import InputError

# A cell that starts with one of these gets an apostrophe, so that a spreadsheet reads it as text. The
# apostrophe is in the list too, so that removing the first one always gives back the label.
_FORMULA_STARTS = tuple("=+-@'")
_CLOSED_PIPE = 141  # What a shell reports for any program that a closed pipe ends.


@dataclass(frozen=True)
class Style(Group):
    """How results are printed. Without either flag, they are a table."""

    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, unrounded.")] = False
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, unrounded.")] = False

    def __post_init__(self) -> None:
        if self.as_json and self.as_csv:
            raise typer.BadParameter("Give --json or --csv, not both.")

    @property
    def as_table(self) -> bool:
        return not (self.as_json or self.as_csv)

    def for_file(self, output: Path | None) -> "Style":
        """Return the style that was asked for, or else the one that the file's suffix names."""
        suffix = output.suffix.lower() if output else ""
        return Style(suffix == ".json", suffix == ".csv") if self.as_table else self


def visible(text: str) -> str:
    """Escape control characters and others that a terminal would not show."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def complain(kind: str, message: str) -> None:
    """Print an error or a warning as one line."""
    typer.echo(f"{kind}: {visible(' '.join(message.split()))}", err=True)


def emit(text: str) -> None:
    """Print a result, and stop quietly if nobody is reading any more."""
    try:
        typer.echo(text)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
        raise typer.Exit(_CLOSED_PIPE) from None


def write(text: str, output: Path | None) -> None:
    """Print a result or, given a path, write it there whole or not at all."""
    from psrf_hmm.writing import replacing

    if output is None:
        emit(text)
    else:
        with replacing(output) as file:
            file.write(f"{text}\n".encode())


def rows_text(style: Style, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return a table, which in JSON is a list of objects."""
    if style.as_json:
        return json_text([dict(zip(headings, row, strict=True)) for row in rows], indent=2)
    return (csv_text if style.as_csv else _aligned)([headings, *rows])


def print_rows(
    style: Style, headings: Sequence[str], rows: Iterable[Sequence[Any]], ids: Sequence[Any] | None = None
) -> None:
    """Print a table. Given ``ids``, each row begins with a sequence's number, and gets its id at the end."""
    if ids is not None:
        headings, rows = [*headings, free("id", headings)], ((*row, ids[row[0] - 1]) for row in rows)
    emit(rows_text(style, headings, rows))


def free(heading: str, taken: Sequence[str]) -> str:
    """Return a heading that no column of the user's has."""
    return free(f"{heading}_", taken) if heading in taken else heading


def print_record(style: Style, record: dict[str, Any]) -> None:
    """Print named values: one a line, as one JSON object, or as one row of CSV."""
    if style.as_json:
        print_json(record)
    elif style.as_csv:
        emit(csv_text([list(record), list(record.values())]))
    else:
        emit(_aligned([(name, shown(value)) for name, value in record.items()]))


def print_json(value: Any) -> None:
    """Print strict JSON, in which a missing number is null and an infinite one is a string."""
    emit(json_text(value, indent=2))


def json_text(value: Any, indent: int | None = None) -> str:
    """Return strict JSON in ASCII."""
    return json.dumps(_strict(value), indent=indent, allow_nan=False, default=str)


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Return CSV in which no cell is a formula, without the last line's end."""
    text = io.StringIO()
    # All text is quoted, since a spreadsheet may split an unquoted cell at a semicolon.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue().removesuffix("\n")


def _csv_cell(value: Any) -> Any:
    if isinstance(value, int | float | None):
        return value if value == value else None
    text = json_text(value) if isinstance(value, list | dict) else visible(str(value))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _aligned(rows: Sequence[Sequence[Any]]) -> str:
    from rich.cells import cell_len

    columns = []
    for values in zip(*rows, strict=True):
        cells = list(map(shown, values))
        width = max(map(cell_len, cells))
        is_numbers = len(values) > 1 and all(isinstance(value, int | float | None) for value in values[1:])
        pad = str.rjust if is_numbers else str.ljust
        columns.append([pad(cell, width + len(cell) - cell_len(cell)) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def shown(value: Any) -> str:
    """Return a value as a table shows it."""
    if isinstance(value, list):
        return ", ".join(map(shown, value))
    if isinstance(value, float):
        return f"{value:.2e}" if 0 < abs(value) < 1e-3 else f"{value:z.4f}"
    return "-" if value is None else visible(str(value))


def check_output(output: Path | None, *sources: Path | None, flag: str = "--output") -> None:
    """Refuse, before any work is done, an output that is an input or that cannot be written."""
    if output is None:
        return
    if output.exists():
        if any(source and source.exists() and output.samefile(source) for source in sources):
            raise InputError(f"{flag} {output} is the input, which would be lost. Choose another path.")
        if not output.is_file() or not os.access(output, os.W_OK):
            raise InputError(f"{flag} {output} is not a file that can be written. Choose another path.")
    try:
        tempfile.TemporaryFile(dir=output.resolve().parent).close()
    except OSError as error:
        raise InputError(f"{flag} {output} cannot be written: {error.strerror}. Choose another.") from None
