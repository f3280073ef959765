"""Finding the cells, the header and the chosen columns of a table."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from io import StringIO
from itertools import chain, islice
from numbers import Integral
from typing import Any

from psrf_hmm.errors import Argument, InputError

Rows = dict[int, list[str]]  # The cells of each row that is not blank, by the number of its line.

FIRST_ROWS = 50
STRAND = re.compile(r"[A-Za-z]{30,}")  # A cell that holds a whole sequence, as in a table of DNA.
_SEPARATORS = "\t;,|"
_LAST_LINE = "end of the table"
_NAMES_SHOWN = 20


def separator_of(head: str) -> str:
    """Return the separator that splits the most rows, with ties going to the most even, or else a space."""

    def evidence(separator: str) -> tuple[int, int, int]:
        widths = []
        with suppress(csv.Error):
            rows = csv.reader(StringIO(head), delimiter=separator, skipinitialspace=True)
            widths = [len(row) for row in islice(filter(None, rows), FIRST_ROWS) if len(row) > 1]
        return len(widths), max(Counter(widths).values(), default=0), sum(widths)

    best = max(_SEPARATORS, key=evidence)
    return best if evidence(best)[0] else " "


def read_rows(text: str, separator: str) -> Rows:
    """Return the rows without the spaces around their cells and the blank cells at their ends."""
    reader = csv.reader(chain(StringIO(text), [_LAST_LINE]), delimiter=separator, skipinitialspace=True)
    rows, line = {}, 1
    try:
        for row in reader:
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


def places_of(columns: Any, names: Sequence[Any]) -> list[int]:
    """Return the indices of a list of columns, or of a text such as ``"a,b"`` or ``"first:last"``."""
    if isinstance(columns, slice):
        ends = (columns.start, columns.stop)
        if not any(isinstance(end, str) for end in ends):
            return list(range(len(names))[columns])
        return _span(*ends, names)[:: columns.step]
    if isinstance(columns, str) and columns not in names:
        columns = columns.split(",")
    places = []
    for column in columns if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]:
        if isinstance(column, str) and column.count(":") == 1 and column not in names:
            first, last = column.split(":")
            places += _span(first or None, last or None, names)
        else:
            places.append(place_of(column, names, "columns"))
    return places


def _span(first: Any, last: Any, names: Sequence[Any]) -> list[int]:
    start = 0 if first is None else place_of(first, names, "columns")
    stop = len(names) - 1 if last is None else place_of(last, names, "columns")
    if start > stop:
        raise InputError(
            f"The column {names[start]!r} comes after {names[stop]!r}. Swap them in ",
            Argument("columns", ...),
            " or, if the table runs backwards in time, list each step there.",
        )
    return list(range(start, stop + 1))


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
    is_numbered = sum(bool(re.fullmatch(r"\D+\d+", cell)) for cell in cells) > len(cells) / 2
    return True if not known and (is_closed or is_numbered) else None
