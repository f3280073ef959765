"""Splitting the text of a table into cells."""

import csv
import re
from collections import Counter
from contextlib import suppress
from io import StringIO
from itertools import islice

from psrf_hmm.readers.options import refusal

Rows = dict[int, list[str]]  # The cells of each row that is not blank, by the number of its line.

FIRST_ROWS = 50
ENOUGH_ROWS = 10  # With fewer rows, columns of symbols may have none in common by chance.
STRAND = re.compile(r"[A-Za-z]{30,}")  # A cell that holds a whole sequence, as in a table of DNA.
_SEPARATORS = "\t;,|"
_LAST_LINE = "end of the table"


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
            if cells := trimmed(row):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error:
        raise refusal(
            f"Row {line} has a quote that is never closed, or a cell of over {csv.field_size_limit():,} "
            "characters. Close the quote, or write a sequence a line."
        ) from None
    line, last = rows.popitem()
    if separator.join(last) != _LAST_LINE:
        raise refusal(f"Row {line} has a quote that is never closed. Close it or remove it.")
    return rows


def _check_quotes(lines: list[str], row: list[str], separator: str, width: int, line: int) -> None:
    """Refuse a row in which a quote has swallowed cells or rows. ``width`` is that of the rows above."""
    if len(lines) == 1 and (len(row) >= width or separator not in "".join(row)):
        return
    try:
        unspaced = (re.sub(rf'" +(?={re.escape(separator)}|$)', '"', each) for each in lines)
        list(csv.reader(unspaced, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        raise refusal(
            f"Row {line} has a stray quote, which runs on into other cells. Close it or remove it."
        ) from None
    # Two stray quotes can pair up. The lines between them are then whole rows, as those of a note are not.
    in_prose = f"{separator} " not in lines[0].partition('"')[0]
    needed = max(min(len(row), width if width > 1 else len(row)) - 1, 1)
    is_row = [each.count(separator) - in_prose * each.count(f"{separator} ") >= needed for each in lines]
    if lines[0].count(separator) >= needed and any(is_row[1:]):
        raise refusal(
            f"Row {line} opens a quote that runs to line {line + len(lines) - 1}, over what look like rows. "
            "Remove the quote if it is stray, and otherwise the line breaks in that cell."
        )


def trimmed(row: list[str]) -> list[str]:
    """Return the cells without the spaces around them, and without the blank ones at the end."""
    cells = list(map(str.strip, row))
    while cells and not cells[-1]:
        cells.pop()
    return cells
