"""Finding the header of a table, and handing the table to the reader for its layout."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, islice
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from psrf_hmm.errors import Argument, InputError
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.labels import with_gaps
from psrf_hmm.readers.options import Options
from psrf_hmm.readers.tables import grid
from psrf_hmm.readers.tables.cells import encoded, weights_of
from psrf_hmm.readers.tables.columns import chosen_places, id_place, with_row_columns
from psrf_hmm.readers.tables.events import read_events
from psrf_hmm.readers.tables.grid import Rows, listed, place_of, places_of
from psrf_hmm.readers.tables.spells import read_spells
from psrf_hmm.readers.tables.wide import read_wide
from psrf_hmm.readers.text import steps_of
from psrf_hmm.sequences.ambiguity import is_log_header, usual_column
from psrf_hmm.sequences.ragged import Sequences, offsets_of

_SAMPLED_ROWS = 2000
_BYTES_PER_CELL = 48


def read_table(text: str, options: Options) -> Sequences:
    """Read the text of a table."""
    separator = grid.separator_of(text[: 2**20], options.separator)
    is_one_cell = (
        options.separator is not None and options.weight_column is None and not options.keeps_columns
    )
    if (
        separator == " "
        and options.format not in ("wide", "spells")
        and (options.for_tables in (["symbol_column"], []) or is_one_cell)
    ):
        # One column, whose cells may hold spaces.
        separator = "\t" if "," in (options.separator or "") else ","
    rows = grid.read_rows(normalize("NFC", text), separator)
    if not rows:
        return Sequences([], [0], ())
    if options.format == "auto" and options.for_tables in ([], ["attribute_columns"]):
        options = _with_strands(rows, options)
    frame = frame_below(header_line(rows, options, _has_header), rows, separator)
    return read_frame(frame, options, decimal_comma=separator == ";")


def frame_below(line: int | None, rows: Rows, separator: str) -> pd.DataFrame:
    """Return the cells below the header in ``line``, if there is one, indexed by line."""
    names: list[Any] = list(range(max(map(len, rows.values()))))
    if line is not None:
        names = rows[line]
        # Files that were joined repeat their header.
        repeat = names if len({name for name in names if not grid.is_place(name)}) > 1 else None
        rows = {at: cells for at, cells in rows.items() if at > line and cells != repeat}
        for at, cells in rows.items():
            if len(cells) > len(names):
                raise InputError(
                    f"Row {at} has {len(cells)} cells, and the header in row {line} has {len(names)}. Quote "
                    f"cells that hold {separator!r}, name every column, or remove a title above the header."
                )
    check_memory(_BYTES_PER_CELL * len(rows) * len(names), "The table", "Write a sequence a line.")
    for cells in rows.values():
        cells += [""] * (len(names) - len(cells))
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=object)


def read_frame(frame: pd.DataFrame, options: Options, decimal_comma: bool = False) -> Sequences:
    """Read a table whose header is known."""
    if options.format in ("fasta", "fastq", "spice", "xes", "npy"):
        raise InputError(
            "A DataFrame cannot have ", Argument("format", options.format), ". Give 'long' or 'wide'."
        )
    if frame.empty:
        return Sequences([], [0], ())
    chosen = [options.id_column, options.symbol_column, options.order_column, options.weight_column]
    chosen += [options.action_column, *grid.names_in([options.input_columns, options.attribute_columns])]
    if levels := [name for name in frame.index.names if name and name in chosen and name not in frame]:
        frame = frame.reset_index(levels)
    if options.format in ("tokens", "characters"):
        return _read_cells(frame, options, decimal_comma)
    if options.format == "spells":
        return read_spells(frame, options, decimal_comma)
    is_long = {"symbol_column", "order_column", "action_column", "date_format"}.intersection(
        options.for_layout
    )
    is_log = options.format == "auto" and options.columns is None and is_log_header(list(frame))
    if options.format == "long" or is_long or is_log:
        return read_events(frame, options, decimal_comma)
    return read_wide(frame, options, decimal_comma)


def _with_strands(rows: Rows, options: Options) -> Options:
    """Choose a column if it alone holds long runs of letters, as in a table of DNA."""
    strands = {
        tuple(place for place, cell in enumerate(cells) if grid.STRAND.fullmatch(cell))
        for cells in islice(rows.values(), 1, _SAMPLED_ROWS)
    }
    if len(strands) == 1 and len(places := strands.pop()) == 1:
        return replace(options, format="characters", symbol_column=places[0])
    return options


def header_line(
    rows: Rows, options: Options, has_header: Callable[[Rows, int, Options], bool | None]
) -> int | None:
    """Return the line of the header, which may stand below a title, or None if there is no header."""
    if options.header is False:
        return None
    top = dict(islice(rows.items(), grid.FIRST_ROWS))
    named = [options.id_column, options.symbol_column, options.order_column, options.weight_column]
    named += [options.action_column]
    named += grid.names_in([options.columns, options.input_columns, options.attribute_columns])
    names = {str(name).strip().casefold() for name in named if name and not grid.is_place(name)} - {""}
    matches = {line: len(names.intersection(map(str.casefold, cells))) for line, cells in top.items()}
    if any(matches.values()):
        return max(matches, key=matches.__getitem__)
    for line, cells in top.items():
        if is_log_header(cells) and len(set(cells)) == len(cells) and options.format != "wide":
            return line
    # A row under half the table's width is a title if a header follows it, and otherwise a short sequence.
    width = np.median(list(map(len, top.values())))
    line = next(line for line, cells in top.items() if len(cells) > width / 2)
    answer = bool(names or options.header) or has_header(rows, line, options)
    if answer is None:
        raise InputError(
            f"Row {line} ({listed(rows[line])}) could be a header, a title or data. Remove a title, or "
            "say which with ",
            Argument("header", True),
            " or ",
            Argument("header", False),
            ".",
        )
    if answer:
        return line
    below = set(chain.from_iterable(cells for at, cells in rows.items() if at >= line))
    for at, cells in top.items():
        if at < line and len(rows) >= grid.ENOUGH_ROWS and below.isdisjoint(cells):
            raise InputError(
                f"Row {at}, {cells[0][:40]!r}, looks like a title. Remove it or, if it is data, give ",
                Argument("header", False),
                ".",
            )
    return None


def _has_header(rows: Rows, line: int, options: Options) -> bool | None:
    first = rows[line]
    body = list(islice((cells for at, cells in rows.items() if at > line), _SAMPLED_ROWS))
    places: list[Any] = list(range(max(map(len, [first, *body]))))
    if options.symbol_column is not None:
        places = [place_of(options.symbol_column, places, "symbol_column")]
    elif options.columns is not None:
        places = places_of(options.columns, places)
    cells = [first[place] for place in places if place < len(first)]
    below = Counter(row[place] for row in body for place in places if place < len(row))
    del below[""]
    if options.format in ("tokens", "characters"):
        symbols = set(chain.from_iterable(_symbols_in(cell, options) for cell in below))
        found = _symbols_in("".join(cells), options)
        is_like = symbols.issuperset(found) and (options.format == "tokens" or len(found) >= 30)
        is_name = symbols.isdisjoint(found) and not grid.STRAND.fullmatch("".join(cells))
        answer = False if is_like else True if is_name else None
    elif usual_column(first[:1], "id") and not any(row[0] == first[0] for row in body):
        answer = True
    else:
        answer = grid.looks_like_header(cells, below) if body else False
    return answer


def _read_cells(frame: pd.DataFrame, options: Options, decimal_comma: bool) -> Sequences:
    names = list(frame)
    if options.symbol_column is None:
        raise InputError(
            "Give ", Argument("symbol_column", ...), f" the one of {listed(names)} that holds the sequences."
        )
    place = place_of(options.symbol_column, names, "symbol_column")
    if place in chosen_places(names, options, "attribute_columns"):
        raise InputError(
            f"The column {names[place]!r} holds the sequences, and would give them away. Leave it out of ",
            Argument("attribute_columns", ...),
            ".",
        )
    column = encoded(frame.iloc[:, place])
    rows = [[] if cell is None else _symbols_in(str(cell), options) for cell in column[0]]
    symbols = encoded(np.array(list(chain.from_iterable(rows)), object), strip=False)
    lengths = list(map(len, rows))
    weights = weights_of(frame, np.arange(len(frame)), options, decimal_comma)
    sequences = Sequences(symbols.codes, offsets_of(lengths), symbols.alphabet, weights=weights)
    ids = id_place(names, options) if place else None
    return with_row_columns(with_gaps(sequences, options.missing), frame, options, decimal_comma, ids)


def _symbols_in(cell: str, options: Options) -> list[str]:
    if options.separator is not None:
        return steps_of(cell, options.separator)
    return cell.split() if options.format == "tokens" else list(cell)
