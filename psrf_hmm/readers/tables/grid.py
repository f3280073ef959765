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
        is_between = separator in (between_steps or "") and not any(separator in "".join(row) for row in rows)
        widths = [] if is_between else list(map(len, rows))
        return len(widths), max(Counter(widths).values(), default=0), sum(widths)

    best = max(_SEPARATORS, key=evidence)
    return best if evidence(best)[0] else " "


def read_rows(text: str, separator: str) -> Rows:
    """Return the rows without the spaces around their cells and the blank cells at their ends."""
    lines = [*StringIO(text), _LAST_LINE]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line, width = {}, 1, 0
    with suppress(csv.Error):
        for row in reader:
            if line < reader.line_num < len(lines):
                _check_quote(lines[line - 1 : reader.line_num], separator, width or len(row), line)
            if cells := trimmed(row):
                rows[line] = cells
            line, width = reader.line_num + 1, max(width, len(row) * (len(row) > 1))
    last, cells = rows.popitem() if line > len(lines) else (line, [])
    if separator.join(cells) != _LAST_LINE:
        limit = f"{csv.field_size_limit():,} characters"
        raise refusal(f"Row {last} has a quote that is never closed, or a cell of over {limit}. Correct it.")
    return rows


def _check_quote(lines: list[str], separator: str, width: int, line: int) -> None:
    """Refuse two stray quotes that pair up. The lines between them are whole rows, as a note's are not."""
    in_prose, needed = f"{separator} " not in lines[0].partition('"')[0], max(width - 1, 1)
    counts = [each.count(separator) - in_prose * each.count(f"{separator} ") for each in lines[1:]]
    if min(lines[0].count(separator), max(counts)) >= needed:
        raise refusal(f"Row {line} opens a quote that runs over other rows. Remove it, or its line breaks.")


def trimmed(row: list[str]) -> list[str]:
    """Return the cells without the spaces around them, and without the blank ones at the end."""
    cells = list(map(str.strip, row))
    while cells and not cells[-1]:
        cells.pop()
    return cells
