"""Making a ``Table`` of text, a spreadsheet, Parquet or a DataFrame, and choosing its reader."""

import re
from collections import Counter
from dataclasses import replace
from importlib.util import find_spec
from io import BytesIO
from itertools import chain, islice, zip_longest
from typing import Any
from unicodedata import normalize
from zipfile import ZipFile

import numpy as np
import pandas as pd

from psrf_hmm.errors import InputError, warn
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.names import is_place, listed, places_of, spelled
from psrf_hmm.readers.options import EVIDENT, Options, caution, refusal
from psrf_hmm.readers.tables import grid
from psrf_hmm.readers.tables.events import read_events, read_spells
from psrf_hmm.readers.tables.grid import Rows
from psrf_hmm.readers.tables.table import NOT_KNOWN, Table
from psrf_hmm.readers.tables.wide import read_cells, read_wide, symbols_in
from psrf_hmm.sequences.ambiguity import is_log_header, usual_column
from psrf_hmm.sequences.ragged import Sequences

_SAMPLED_ROWS = 2000
_BYTES_PER_CELL = 48
_MARK_IN_CELL = re.compile(r"\w ?([-=]*>+|→) ?\w|\w ?([-|;,/]) ?\w+ ?\2 ?\w")
_NUMBER = re.compile(rf"{NOT_KNOWN}|[-+−$€£¥]?[.,]?\d[\d.,' ]*(?:e[-+]?\d+)?")


def read_table(table: Table) -> Sequences:
    """Read the symbols of a table, in the layout that its options or its header show."""
    options = table.options
    if options.format in EVIDENT:
        raise refusal(f"A table cannot have `format={options.format!r}`. Give 'long' or 'wide'.")
    if table.frame.empty:
        return Sequences([], [0], ())
    is_bare = options.format == "tokens" or (options.format == "auto" and len(options.for_tables) == 1)
    if is_bare and options.separator is None and options.symbol_column in table.names:
        cells = set(table.rows(slice(_SAMPLED_ROWS)).texts(table.names.index(options.symbol_column)))
        marks = [found[1] or found[2] for found in map(_MARK_IN_CELL.search, cells) if found]
        if 2 * len(marks) > len(cells):
            remedy = "separator=' '" if options.format == "tokens" else "format='long'"
            caution(f"The cells seem to hold several steps. Give `separator={marks[0]!r}`, or `{remedy}`.")
    if options.format in ("tokens", "characters") or options.separator is not None:
        return read_cells(table)
    if options.format == "spells":
        return read_spells(table)
    is_long = {"symbol_column", "order_column", "action_column"}.intersection(options.for_tables)
    is_log = options.format == "auto" and options.columns is None and is_log_header(table.names)
    return read_events(table) if options.format == "long" or is_long or is_log else read_wide(table)


def table_of(source: Any, options: Options) -> Table:
    """Return the cells of a text, of the bytes of an .xlsx or Parquet file, or of a DataFrame."""
    if isinstance(source, str | bytes):
        return _from_text(source, options) if isinstance(source, str) else _from_binary(source, options)
    is_long = options.symbol_column is not None or is_log_header([*source, *source.index.names])
    for level, name in enumerate(source.index.names):  # A level is a column if it has a role.
        cells = source.index.get_level_values(level)
        is_usual = cells.dtype.kind == "M" or usual_column([name], "id") or usual_column([name], "order")
        if name not in source and (spelled(name) in options.named or (is_long and is_usual)):
            source = source.assign(**{str(name or "index"): cells})
    return Table(source, options, is_given=True)


def _from_binary(content: bytes, options: Options) -> Table:
    is_parquet = content.startswith(b"PAR1")
    kind, engine, extra = ("Parquet", "pyarrow", "parquet") if is_parquet else (".xlsx", "openpyxl", "excel")
    if not find_spec(engine):
        raise InputError(f"Reading {kind} needs {engine}. Run: pip install {engine}, or psrf-hmm[{extra}].")
    try:
        found: Any = (_parquet if is_parquet else _sheet)(BytesIO(content))
    except (InputError, Warning, MemoryError):
        raise
    except Exception as error:  # An engine may raise anything at a damaged file.
        raise InputError(f"This is not a whole {kind} file ({error}). Save it again, or as CSV.") from None
    options = options.recalled([*(found if is_parquet else chain(*islice(found.values(), grid.FIRST_ROWS)))])
    return Table(found, options) if is_parquet else _from_rows(found, options, "")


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
    check_memory(10 * sum(part.file_size for part in ZipFile(file).infolist()), "The workbook", "Use CSV.")
    with pd.ExcelFile(file, engine="openpyxl") as book:
        filled = [name for name in book.sheet_names if len(pd.read_excel(book, name, header=None, nrows=99))]
        if len(filled) > 1:
            warn(f"Of the sheets {listed(filled)}, only the first is read. For another, save it by itself.")
        sheet = pd.read_excel(book, filled[0] if filled else 0, header=None, dtype=object, na_filter=False)
    cells = sheet.where(sheet.notna(), "").map(lambda cell: str(cell).removesuffix(" 00:00:00"))
    cells = cells.loc[:, cells.ne("").any().cummax()]  # The table need not start in the first column.
    rows = (grid.trimmed([normalize("NFC", cell) for cell in row]) for row in cells.to_numpy())
    return {at: row for at, row in enumerate(rows, 1) if row}


def _from_text(text: str, options: Options) -> Table:
    separator, text = grid.separator_of(text[: 2**20], options.separator), normalize("NFC", text)
    if separator == " " and options.format not in ("wide", "spells"):
        widths = list(map(len, grid.read_rows(text, " ").values())) if options.is_measured else []
        is_alone = set(options.for_tables) <= {"symbol_column", "header"} and not options.is_measured
        if is_alone or len(set(widths[text.startswith('"') :])) > 1:  # One column, which may hold spaces.
            separator = "\t" if "," in (options.separator or "") else ","
    rows = grid.read_rows(text, separator)
    # R gives its row names no cell in the header. Their count, quotes or tabs tell them from decimal commas.
    names, *body = rows.values() or [[]]
    if body and all(len(cells) == len(names) + 1 for cells in body):
        firsts, is_quoted = [cells[0] for cells in body], text.lstrip().partition("\n")[2].startswith('"')
        is_counted = firsts == list(map(str, range(1, len(body) + 1))) and separator != ","
        is_named = firsts[0] and len(set(firsts)) == len(body) and (is_quoted or separator == "\t")
        if is_counted or (is_named and (len(names) > 1 or firsts[0].isdecimal())):
            names.insert(0, "")
    return _from_rows(rows, options, separator)


def _joined_names(levels: list[Any]) -> list[str]:
    """Return one name for each column of a header that has several rows. A lone ticker is left out."""
    telling = [levels[0], *(level for level in levels[1:] if len(set(level)) > 1)]
    return [" ".join(map(str, parts)).strip() for parts in zip_longest(*telling, fillvalue="")]


def _from_rows(rows: Rows, options: Options, separator: str) -> Table:
    if not rows:
        return Table(pd.DataFrame(), options)
    # yfinance and pandas write a row for each of two levels of columns, and then one that names the index.
    *levels, index = islice(rows.values(), 3)
    if sorted(cells[0] for cells in levels) in (["Price", "Ticker"], ["", ""]) and len(index) == 1:
        index += _joined_names([cells[1:] for cells in sorted(levels)])
        rows = dict(islice(rows.items(), 2, None))
    is_open = options.for_tables in ([], ["attribute_columns"]) and options.format == "auto"
    sample = list(rows.values())[1:_SAMPLED_ROWS] if is_open and not options.is_measured else []
    strands = {tuple(at for at, cell in enumerate(cells) if grid.STRAND.fullmatch(cell)) for cells in sample}
    if len(strands) == 1 and len(places := strands.pop()) == 1 and not options.separator:  # As of DNA.
        options.found["format"] = "characters" if options.attribute_columns else "strands"
        found = options.found if options.attribute_columns else {}  # Alone, they are found again.
        options = replace(options, format="characters", symbol_column=places[0], found=found)
    line, names = _header_line(rows, options), list[Any](range(max(map(len, rows.values()))))
    if line is not None:  # Files that were joined repeat their header.
        names = rows[line]
        is_wordy = len({name for name in names if not is_place(name)}) > 1
        rows = {at: cells for at, cells in rows.items() if at > line and not (is_wordy and cells == names)}
    check_memory(_BYTES_PER_CELL * len(rows) * len(names), "The table", "Write a sequence a line.")
    for at, cells in rows.items():
        if len(cells) > len(names):
            cause = f"Row {at} has {len(cells)} cells, and the header in row {line} has {len(names)}"
            raise InputError(f"{cause}. Quote cells that hold {separator or ','!r}, or remove any title.")
        cells += [""] * (len(names) - len(cells))
    return Table(pd.DataFrame(list(rows.values()), list(rows), names, object), options, separator)


def _header_line(rows: Rows, options: Options) -> int | None:
    """Return the line of the header, which may stand below a title, or None if there is no header."""
    if options.header is not None and not options.header:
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
    is_short = answer is False and min(rows) < line and (options.is_measured or len(rows) >= grid.ENOUGH_ROWS)
    if is_short and set(rows[min(rows)]).isdisjoint(chain(rows[line], *body)):
        answer, line = None, min(rows)
    if answer is None:
        remedy = "Remove a title, quote numbers that hold a comma, or give `header=True` or `header=False`."
        raise refusal(f"Row {line} ({listed(rows[line])}) could be a header, a title or data. {remedy}")
    return line if answer else None


def _names_numbers(first: list[str], body: list[list[str]], _: Options) -> bool | None:
    """Look for a name above numbers. Return None if the table does not show the answer."""
    below = [[row[at] for row in body[: grid.FIRST_ROWS] if at < len(row)] for at in range(len(first))]
    counts = [sum(map(bool, map(_NUMBER.fullmatch, cells))) for cells in below]
    above = [name for name, cells, count in zip(first, below, counts, strict=True) if 2 * count > len(cells)]
    if not above:
        return None if any(map(list.__contains__, below, first)) else True
    numbers = list(filter(None, first))
    if numbers == list(map(str, range(len(numbers)))):  # pandas names columns in this way.
        return True if re.search(r"\d[.,]\d", " ".join(chain(*below))) else None
    return not all(map(_NUMBER.fullmatch, above))


def _names_symbols(first: list[str], body: list[list[str]], options: Options) -> bool | None:
    """Say whether a row is a header, judging by the symbols below it. Return None if that is unclear."""
    option = "columns" if options.symbol_column is None else "symbol_column"
    chosen = ":" if getattr(options, option) is None else getattr(options, option)
    places = places_of(chosen, range(max(map(len, [first, *body]))), option)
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
    if known or (below.total() < grid.ENOUGH_ROWS and all(is_place(c) and len(c) < 3 for c in cells)):
        return False if 2 * known > len(cells) else None  # Small numbers above few symbols may well be data.
    # If few symbols occur only once, new symbols are unlikely, so a row of them is not data.
    is_closed = 10 * list(below.values()).count(1) < below.total()
    is_numbered = sum(bool(re.fullmatch(r"\D+\d+", cell)) for cell in cells) > len(cells) / 2
    return is_closed or is_numbered or None
