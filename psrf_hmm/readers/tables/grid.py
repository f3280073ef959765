"""Finding the cells, the header and the chosen columns of a table."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from io import StringIO
from itertools import islice
from numbers import Integral
from typing import Any

from psrf_hmm.errors import Argument, InputError

Rows = dict[int, list[str]]  # The cells of each row that is not blank, by the number of its line.

FIRST_ROWS = 50
ENOUGH_ROWS = 10  # With fewer rows, columns of symbols may have none in common by chance.
STRAND = re.compile(r"[A-Za-z]{30,}")  # A cell that holds a whole sequence, as in a table of DNA.
_SEPARATORS = "\t;,|"
_LAST_LINE = "end of the table"
_NAMES_SHOWN = 20
MONTHS = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
_COUNTER = re.compile(
    rf"\d+(st|nd|rd|th)?|(?<![a-z])({'|'.join(f'{name}|{name[:3]}' for name in MONTHS)}|sept)(?![a-z])"
)


def separator_of(head: str, between_steps: str | None = None) -> str:
    """Return the separator that splits the most rows, with ties going to the most even, or else a space.

    A mark that stands ``between_steps`` separates cells too only if quotes keep it inside some of them.
    """

    def evidence(separator: str) -> tuple[int, int, int]:
        rows = []
        with suppress(csv.Error):
            reader = csv.reader(StringIO(head), delimiter=separator, skipinitialspace=True)
            rows = [row for row in islice(filter(None, reader), FIRST_ROWS) if len(row) > 1]
        if separator in (between_steps or "") and not any(separator in "".join(row) for row in rows):
            rows = []
        widths = list(map(len, rows))
        return len(widths), max(Counter(widths).values(), default=0), sum(widths)

    best = max(_SEPARATORS, key=evidence)
    return best if evidence(best)[0] else " "


def read_rows(text: str, separator: str) -> Rows:
    """Return the rows without the spaces around their cells and the blank cells at their ends."""
    lines = [*StringIO(text), _LAST_LINE]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line, width = {}, 1, 0
    try:
        for row in reader:
            if '"' in lines[line - 1] and reader.line_num < len(lines):
                _check_quotes(lines[line - 1 : reader.line_num], row, separator, width, line)
            width = max(width, len(row))
            cells = list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"Row {line} has a quote that is never closed, or a cell of over {csv.field_size_limit():,} "
            "characters. Close the quote, or write a sequence a line."
        ) from None
    line, last = rows.popitem()
    if separator.join(last) != _LAST_LINE:
        raise InputError(f"Row {line} has a quote that is never closed. Close it or remove it.")
    return rows


def _check_quotes(lines: list[str], row: list[str], separator: str, width: int, line: int) -> None:
    """Refuse a row in which a quote has swallowed cells or rows. ``width`` is that of the rows above."""
    if len(lines) == 1 and (len(row) >= width or separator not in "".join(row)):
        return
    try:
        unspaced = (re.sub(rf'" +(?={re.escape(separator)}|$)', '"', each) for each in lines)
        list(csv.reader(unspaced, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        raise InputError(
            f"Row {line} has a stray quote, which runs on into other cells. Close it or remove it."
        ) from None
    # Two stray quotes can pair up. The lines between them are then whole rows, as those of a note are not.
    in_prose = f"{separator} " not in lines[0].partition('"')[0]
    needed = max(min(len(row), width if width > 1 else len(row)) - 1, 1)
    is_row = [each.count(separator) - in_prose * each.count(f"{separator} ") >= needed for each in lines]
    if lines[0].count(separator) >= needed and any(is_row[1:]):
        raise InputError(
            f"Row {line} opens a quote that runs to line {line + len(lines) - 1}, over what look like rows. "
            "Remove the quote if it is stray, and otherwise the line breaks in that cell."
        )


def series_in(names: Sequence[Any]) -> list[int]:
    """Return the places of the most names that differ only in a number or a month, if there are several."""
    shapes = [_COUNTER.sub("#", str(name).strip().casefold()) for name in names]
    shape, count = max(
        Counter(filter(lambda each: "#" in each, shapes)).items(), key=lambda pair: pair[1], default=("", 0)
    )
    return [place for place, each in enumerate(shapes) if each == shape and count > 1]


def place_of(column: Any, names: Sequence[Any], option: str) -> int:
    """Return the index of a column that is given by name or by index. Errors name the argument ``option``."""
    for spelled in (str, lambda name: str(name).strip().casefold()):
        places = [place for place, name in enumerate(names) if spelled(name) == spelled(column)]
        if len(places) > 1:
            raise InputError(
                f"{len(places)} columns are named {column!r}. Give ",
                Argument(option, ...),
                f" one of {places}.",
            )
        if places:
            return places[0]
    if is_place(column) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    raise InputError(
        f"There is no column {column!r}. Give ", Argument(option, ...), f" one of {listed(names)}."
    )


def places_of(columns: Any, names: Sequence[Any], option: str = "columns") -> list[int]:
    """Return the indices of a list of columns, or of a text such as ``"a,b"`` or ``"first:last"``."""
    if isinstance(columns, slice):
        ends = (columns.start, columns.stop)
        if not any(isinstance(end, str) for end in ends):
            return list(range(len(names))[columns])
        return _span(*ends, names, option)[:: columns.step]
    places = []
    for column in columns if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]:
        if isinstance(column, str) and "," in column and column not in names:
            places += places_of(list(map(str.strip, column.split(","))), names, option)
        elif isinstance(column, str) and column.count(":") == 1 and column not in names:
            first, last = column.split(":")
            places += _span(first or None, last or None, names, option)
        else:
            places.append(place_of(column, names, option))
    return places


def _span(first: Any, last: Any, names: Sequence[Any], option: str) -> list[int]:
    start = 0 if first is None else place_of(first, names, option)
    stop = len(names) - 1 if last is None else place_of(last, names, option)
    if start > stop:
        raise InputError(
            f"The column {names[start]!r} comes after {names[stop]!r}. Swap them in ",
            Argument(option, ...),
            " or, if the table runs backwards in time, list each step there." if option == "columns" else ".",
        )
    return list(range(start, stop + 1))


def names_in(columns: Any) -> list[Any]:
    """Return what may be names of columns, in anything that ``places_of`` takes."""
    if isinstance(columns, slice):
        return [columns.start, columns.stop]
    if isinstance(columns, str):
        return [columns, *columns.split(","), *re.split("[,:]", columns)]
    return (
        [name for each in columns for name in names_in(each)] if isinstance(columns, Iterable) else [columns]
    )


def is_place(column: Any) -> bool:
    """Say whether a column could be an index."""
    return isinstance(column, Integral) or bool(re.fullmatch(r"-?[0-9]{1,9}", str(column).strip()))


def listed(names: Sequence[Any]) -> str:
    """Return the names for a message, without the middle of a long list."""
    shown = [repr(name)[:40] for name in names]
    if len(shown) > _NAMES_SHOWN:
        shown[_NAMES_SHOWN - 2 : -2] = ["..."]
    return ", ".join(shown)


def looks_like_header(first: list[str], below: Counter[str]) -> bool | None:
    """Say whether a row is a header, judging by the symbols below it. Return None if that is unclear."""
    cells = list(filter(None, first))
    known = sum(cell in below for cell in cells)
    if len(set(cells)) < len(cells) and 2 * known >= len(set(cells)):
        return False
    if len(cells) > 2 and any(cells == list(map(str, range(at, at + len(cells)))) for at in (0, 1)):
        return True if known < len(cells) else None  # pandas numbers its columns in this way.
    if 2 * known > len(cells):
        return False
    # If few symbols occur only once, new symbols are unlikely, so a row of them is not data.
    is_closed = 10 * sum(count == 1 for count in below.values()) < below.total()
    if below.total() < ENOUGH_ROWS and all(is_place(cell) and len(cell) < 3 for cell in cells):
        return None  # Small numbers above a few symbols may as well be data.
    is_numbered = sum(bool(re.fullmatch(r"\D+\d+", cell)) for cell in cells) > len(cells) / 2
    return True if not known and (is_closed or is_numbered) else None
