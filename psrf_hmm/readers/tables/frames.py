"""Making a ``Table`` of text, a spreadsheet, Parquet or a DataFrame, and choosing its reader."""

import re
from collections import Counter
from dataclasses import replace
from importlib.util import find_spec
from io import BytesIO
from itertools import chain, islice
from typing import Any
from unicodedata import normalize
from zipfile import ZipFile

import numpy as np
import pandas as pd

from psrf_hmm.errors import InputError, warn
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.names import is_place, listed, places_of, spelled
from psrf_hmm.readers.options import EVIDENT, Options, refusal
from psrf_hmm.readers.tables import grid
from psrf_hmm.readers.tables.events import read_events, read_spells
from psrf_hmm.readers.tables.grid import Rows
from psrf_hmm.readers.tables.table import NOT_KNOWN, Table
from psrf_hmm.readers.tables.wide import read_cells, read_wide, symbols_in
from psrf_hmm.sequences.ambiguity import is_log_header, usual_column
from psrf_hmm.sequences.ragged import Sequences

_SAMPLED_ROWS = 2000
_BYTES_PER_CELL = 48
_NUMBER = re.compile(rf"{NOT_KNOWN}|[-+−$€£¥]?[.,]?\d[\d.,' ]*(?:e[-+]?\d+)?")


def read_table(table: Table) -> Sequences:
    """Read the symbols of a table, in the layout that its options or its header show."""
    options = table.options
    if options.format in EVIDENT:
        raise refusal(f"A table cannot have `format={options.format!r}`. Give 'long' or 'wide'.")
    if table.frame.empty:
        return Sequences([], [0], ())
    if options.format in ("tokens", "characters") or options.separator is not None:
        return read_cells(table)
    if options.format == "spells":
        return read_spells(table)
    is_long = {"symbol_column", "order_column", "action_column"}.intersection(options.for_tables)
    is_log = options.format == "auto" and options.columns is None and is_log_header(table.names)
    return read_events(table) if options.format == "long" or is_long or is_log else read_wide(table)


def table_of(source: Any, options: Options) -> Table:
    """Return the cells of a text, of the bytes of an .xlsx or Parquet file, or of a DataFrame."""
    if isinstance(source, str):
        return _from_text(source, options)
    return _from_binary(source, options) if isinstance(source, bytes) else _from_frame(source, options)


def _from_frame(frame: pd.DataFrame, options: Options) -> Table:
    """Return a DataFrame as a table, in which the levels of its index are columns if they have a role."""
    is_long = options.symbol_column is not None or is_log_header([*frame, *frame.index.names])
    for level, name in enumerate(frame.index.names):
        cells = frame.index.get_level_values(level)
        is_usual = cells.dtype.kind == "M" or usual_column([name], "id") or usual_column([name], "order")
        if name not in frame and (spelled(name) in options.named or (is_long and is_usual)):
            frame = frame.assign(**{str(name or "index"): cells})
    return Table(frame, options)


def _from_binary(content: bytes, options: Options) -> Table:
    is_parquet = content.startswith(b"PAR1")
    kind, engine, extra = ("Parquet", "pyarrow", "parquet") if is_parquet else (".xlsx", "openpyxl", "excel")
    if not find_spec(engine):
        raise InputError(f"Reading {kind} needs {engine}. Run: pip install {engine}, or psrf-hmm[{extra}].")
    try:
        found = _parquet(BytesIO(content)) if is_parquet else _sheet(BytesIO(content))
    except (InputError, Warning, MemoryError):
        raise
    except Exception as error:  # An engine may raise anything at a damaged file.
        raise InputError(f"This is not a whole {kind} file ({error}). Save it again, or as CSV.") from None
    if isinstance(found, dict):
        return _from_rows(found, options.recalled([*chain(*islice(found.values(), grid.FIRST_ROWS))]), None)
    return Table(found, options.recalled(list(found)))


def _parquet(file: BytesIO) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    size = read_metadata(file)
    check_memory(_BYTES_PER_CELL * size.num_rows * size.num_columns, "The table", "Save fewer columns.")
    frame = pd.read_parquet(file)
    if frame.columns.nlevels > 1:
        frame.columns = _joined_names(list(zip(*frame.columns, strict=True)))
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    return frame.set_axis(range(1, len(frame) + 1))


def _sheet(file: BytesIO) -> Rows:
    unpacked = sum(part.file_size for part in ZipFile(file).infolist())
    check_memory(10 * unpacked, "The workbook", "Save it as CSV.")
    with pd.ExcelFile(file, engine="openpyxl") as book:
        filled = [name for name in book.sheet_names if len(pd.read_excel(book, name, header=None, nrows=99))]
        if len(filled) > 1:
            warn(f"Of the sheets {listed(filled)}, only the first is read. For another, save it by itself.")
        sheet = pd.read_excel(book, filled[0] if filled else 0, header=None, dtype=object, na_filter=False)
    cells = sheet.where(sheet.notna(), "").map(
        lambda cell: normalize("NFC", str(cell)).removesuffix(" 00:00:00")
    )
    cells = cells.loc[:, cells.ne("").any().cummax()]  # The table need not start in the first column.
    return {at + 1: row for at, row in enumerate(map(grid.trimmed, cells.to_numpy().tolist())) if row}


def _from_text(text: str, options: Options) -> Table:
    separator, text = grid.separator_of(text[: 2**20], options.separator), normalize("NFC", text)
    if separator == " " and options.format not in ("wide", "spells"):
        widths = list(map(len, grid.read_rows(text, " ").values())) if options.is_measured else []
        is_alone = set(options.for_tables) <= {"symbol_column", "header"} and not options.is_measured
        if is_alone or len(set(widths[text.startswith('"') :])) > 1:  # One column, which may hold spaces.
            separator = "\t" if "," in (options.separator or "") else ","
    rows = grid.read_rows(text, separator)
    if len(rows) > 1:
        _name_row_names(rows, is_quoted=text.lstrip().partition("\n")[2].startswith('"'), separator=separator)
    return _from_rows(rows, options, separator)


def _name_row_names(rows: Rows, is_quoted: bool, separator: str) -> None:
    """Give R's column of row names the blank name that its header leaves out."""
    names, *body = rows.values()
    if all(len(cells) == len(names) + 1 for cells in body):
        firsts = [cells[0] for cells in body]
        is_counted = firsts == list(map(str, range(1, len(body) + 1))) and (is_quoted or separator != ",")
        if is_counted or (is_quoted and len(names) > 1 and len(set(firsts)) == len(body) and firsts[0]):
            names.insert(0, "")


def _joined_names(levels: list[Any]) -> list[str]:
    """Return one name for each column of a header that has several rows. A lone ticker is left out."""
    telling = [levels[0], *(level for level in levels[1:] if len(set(level)) > 1)]
    return [" ".join(map(str, parts)).strip() for parts in zip(*telling, strict=True)]


def _with_one_header(rows: Rows) -> Rows:
    """Join what yfinance and pandas write: a row for each level of columns, and one that names the index."""
    top = list(islice(rows.items(), 3))
    levels = sorted(cells for _, cells in top[:2])
    is_levelled = [cells[0] for cells in levels] in (["Price", "Ticker"], ["", ""])
    if not (is_levelled and len(levels[0]) == len(levels[1]) > 1 == len(top[-1][1])):
        return rows
    names = top[2][1] + _joined_names([cells[1:] for cells in levels])
    return dict(islice(rows.items(), 2, None)) | {top[2][0]: names}


def _from_rows(rows: Rows, options: Options, separator: str | None) -> Table:
    if not rows:
        return Table(pd.DataFrame(), options)
    rows = _with_one_header(rows)
    is_open = options.for_tables in ([], ["attribute_columns"]) and not options.is_measured
    options = _with_strands(rows, options) if is_open and options.format == "auto" else options
    line, names = _header_line(rows, options), list[Any](range(max(map(len, rows.values()))))
    if line is not None:
        names = rows[line]
        # Files that were joined repeat their header.
        repeat = names if len({name for name in names if not is_place(name)}) > 1 else None
        rows = {at: cells for at, cells in rows.items() if at > line and cells != repeat}
    check_memory(_BYTES_PER_CELL * len(rows) * len(names), "The table", "Write a sequence a line.")
    for at, cells in rows.items():
        if len(cells) > len(names):
            raise InputError(
                f"Row {at} has {len(cells)} cells, and the header in row {line} has {len(names)}. Quote "
                f"cells that hold {separator or ','!r}, name every column, or remove a title above the "
                "header."
            )
        cells += [""] * (len(names) - len(cells))
    return Table(pd.DataFrame(list(rows.values()), list(rows), names, object), options, separator)


def _with_strands(rows: Rows, options: Options) -> Options:
    """Choose a column if it alone holds long runs of letters, as in a table of DNA."""
    strands = {
        tuple(place for place, cell in enumerate(cells) if grid.STRAND.fullmatch(cell))
        for cells in islice(rows.values(), 1, _SAMPLED_ROWS)
    }
    if len(strands) == 1 and len(places := strands.pop()) == 1 and options.separator is None:
        options.found["format"] = "characters" if options.attribute_columns else "strands"
        found = options.found if options.attribute_columns else {}  # Alone, they are found again.
        return replace(options, format="characters", symbol_column=places[0], found=found)
    return options


def _header_line(rows: Rows, options: Options) -> int | None:
    """Return the line of the header, which may stand below a title, or None if there is no header."""
    if options.header is False:
        return None
    top, names = dict(islice(rows.items(), grid.FIRST_ROWS)), options.named
    matches = {line: len(names.intersection(map(spelled, cells))) for line, cells in top.items()}
    if any(matches.values()):
        return max(matches, key=lambda line: (matches[line], len(top[line]) * options.is_measured))
    for line, cells in top.items():
        if is_log_header(cells) and len(set(cells)) == len(cells) and options.format != "wide":
            return line
    # A row under half the table's width is a title if a header follows it, and otherwise a short sequence.
    width = np.median(list(map(len, top.values())))
    line = next(line for line, cells in top.items() if len(cells) > width / 2)
    body = list(islice((cells for at, cells in rows.items() if at > line), _SAMPLED_ROWS))
    is_header = _names_numbers if options.is_measured else _names_symbols
    answer = bool(names or options.header) or is_header(rows[line], body, options)
    if answer is None:
        raise refusal(
            f"Row {line} ({listed(rows[line])}) could be a header, a title or data. Remove a title, or say "
            "which with `header=True` or `header=False`."
        )
    first, cells = next(iter(top.items()))
    is_told = first < line and not answer and (options.is_measured or len(rows) >= grid.ENOUGH_ROWS)
    if is_told and set(cells).isdisjoint(chain(rows[line], *body)):
        raise refusal(
            f"Row {first}, {cells[0][:40]!r}, has fewer cells than the rest, like a title. Remove it, put "
            "quotes around numbers that hold a comma or, if it is data, give `header=False`."
        )
    return line if answer else None


def _names_numbers(first: list[str], body: list[list[str]], _: Options) -> bool | None:
    """Look for a name above numbers. Return None if the table does not show the answer."""
    below = [[row[at] for row in body[: grid.FIRST_ROWS] if at < len(row)] for at in range(len(first))]
    above = [
        name
        for name, cells in zip(first, below, strict=True)
        if 2 * sum(map(bool, map(_NUMBER.fullmatch, cells))) > len(cells)
    ]
    if not above:
        return None if any(map(list.__contains__, below, first)) else True
    if not all(map(_NUMBER.fullmatch, above)):
        return True
    numbers = list(filter(None, first))
    if numbers == list(map(str, range(len(numbers)))):  # pandas names columns in this way.
        return True if re.search(r"\d[.,]\d", " ".join(chain(*below))) else None
    return False


def _names_symbols(first: list[str], body: list[list[str]], options: Options) -> bool | None:
    """Say whether a row is a header, judging by the symbols below it. Return None if that is unclear."""
    places: Any = range(max(map(len, [first, *body])))
    for option in {"symbol_column", "columns"}.intersection(options.for_tables):
        places = places_of(getattr(options, option), range(max(map(len, [first, *body]))), option)
    cells = [first[place] for place in places if place < len(first) and first[place]]
    below = Counter(row[place] for row in body for place in places if place < len(row) and row[place])
    if options.format in ("tokens", "characters") or options.separator is not None:
        symbols = set(chain.from_iterable(symbols_in(cell, options) for cell in below))
        found = symbols_in("".join(cells), options)
        if symbols.issuperset(found) and (options.format != "characters" or len(found) >= 30):
            return False
        return True if symbols.isdisjoint(found) and not grid.STRAND.fullmatch("".join(cells)) else None
    if usual_column(first[:1], "id") and not any(row[0] == first[0] for row in body):
        return True
    known = sum(cell in below for cell in cells)
    if not body or (len(set(cells)) < len(cells) and 2 * known >= len(set(cells))):
        return False
    if len(cells) > 2 and any(cells == list(map(str, range(at, at + len(cells)))) for at in (0, 1)):
        return True if known < len(cells) else None  # pandas numbers its columns in this way.
    if 2 * known > len(cells):
        return False
    if below.total() < grid.ENOUGH_ROWS and all(is_place(cell) and len(cell) < 3 for cell in cells):
        return None  # Small numbers above a few symbols may as well be data.
    # If few symbols occur only once, new symbols are unlikely, so a row of them is not data.
    is_closed = 10 * list(below.values()).count(1) < below.total()
    is_numbered = sum(bool(re.fullmatch(r"\D+\d+", cell)) for cell in cells) > len(cells) / 2
    return True if not known and (is_closed or is_numbered) else None
