"""Reading long tables, wide tables, and tables with a sequence in a cell."""

import re
from collections import Counter
from dataclasses import replace
from itertools import chain, islice
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Codes
from psrf_hmm.errors import Argument, InputError, warn
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.labels import with_gaps
from psrf_hmm.readers.options import LOG_COLUMNS, TOKENS_OR_CHARACTERS, Options
from psrf_hmm.readers.tables import grid
from psrf_hmm.readers.tables.grid import Rows, listed, place_of, places_of
from psrf_hmm.readers.tables.times import event_order
from psrf_hmm.readers.text import steps_of
from psrf_hmm.sequences.alphabet import GAP, plain_label
from psrf_hmm.sequences.ambiguity import warn_if_misspelled
from psrf_hmm.sequences.log_columns import is_log_header, usual_column
from psrf_hmm.sequences.ragged import Sequences, offsets_of, without_padding

_ENOUGH_ROWS = 10  # With fewer rows, columns of symbols may have none in common by chance.
_SAMPLED_ROWS = 2000
_BYTES_PER_CELL = 48
_LOST_NA = " pandas reads a name such as NA as blank, unless read_csv is given keep_default_na=False."
_USUAL_PADDING = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "None")


def read_table(text: str, options: Options) -> Sequences:
    """Read the text of a table."""
    separator = grid.separator_of(text[: 2**20])
    if separator == " " and options.format != "wide" and options.for_tables in (["symbol_column"], []):
        separator = ","  # One column, whose cells may hold spaces.
    rows = grid.read_rows(normalize("NFC", text), separator)
    if not rows:
        return Sequences([], [0], ())
    if options.format == "auto" and not options.for_tables:
        options = _with_strands(rows, options)
    line = _header_line(rows, options)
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
    frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=object)
    return read_frame(frame, options, decimal_comma=separator == ";")


def read_frame(frame: pd.DataFrame, options: Options, decimal_comma: bool = False) -> Sequences:
    """Read a table whose header is known."""
    if options.format in ("fasta", "fastq", "spice", "xes", "npy"):
        raise InputError(
            "A DataFrame cannot have ", Argument("format", options.format), ". Give 'long' or 'wide'."
        )
    if frame.empty:
        return Sequences([], [0], ())
    chosen = (options.id_column, options.symbol_column, options.order_column)
    if levels := [name for name in frame.index.names if name and name in chosen and name not in frame]:
        frame = frame.reset_index(levels)
    if options.format in ("tokens", "characters"):
        return _read_cells(frame, options)
    is_long = {"symbol_column", "order_column", "date_format"}.intersection(options.for_tables)
    is_log = options.format == "auto" and options.columns is None and is_log_header(list(frame))
    if options.format == "long" or is_long or is_log:
        return _read_long(frame, options, decimal_comma)
    return _read_wide(frame, options)


def _with_strands(rows: Rows, options: Options) -> Options:
    """Choose a column if it alone holds long runs of letters, as in a table of DNA."""
    strands = {
        tuple(place for place, cell in enumerate(cells) if grid.STRAND.fullmatch(cell))
        for cells in islice(rows.values(), 1, _SAMPLED_ROWS)
    }
    if len(strands) == 1 and len(places := strands.pop()) == 1:
        return replace(options, format="characters", symbol_column=places[0])
    return options


def _header_line(rows: Rows, options: Options) -> int | None:
    """Return the line of the header, which may stand below a title, or None if there is no header."""
    if options.header is False:
        return None
    top = dict(islice(rows.items(), grid.FIRST_ROWS))
    named = [options.id_column, options.symbol_column, options.order_column]
    if isinstance(options.columns, slice):
        named += [options.columns.start, options.columns.stop]
    elif isinstance(options.columns, str):
        named += [options.columns, *re.split("[,:]", options.columns)]
    elif options.columns is not None:
        named += np.ravel(options.columns).tolist()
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
    if names or options.header or _has_header(rows, line, options):
        return line
    below = set(chain.from_iterable(cells for at, cells in rows.items() if at >= line))
    for at, cells in top.items():
        if at < line and len(rows) >= _ENOUGH_ROWS and below.isdisjoint(cells):
            raise InputError(
                f"Row {at}, {cells[0][:40]!r}, looks like a title. Remove it or, if it is data, give ",
                Argument("header", False),
                ".",
            )
    return None


def _has_header(rows: Rows, line: int, options: Options) -> bool:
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
    if answer is None:
        raise InputError(
            f"Row {line} ({listed(first)}) could be a header, a title or data. Remove a title, or say which "
            "with ",
            Argument("header", True),
            " or ",
            Argument("header", False),
            ".",
        )
    return answer


def _read_long(frame: pd.DataFrame, options: Options, decimal_comma: bool) -> Sequences:
    names = list(frame)
    given = {"id": options.id_column, "symbol": options.symbol_column, "order": options.order_column}
    places = {
        role: place_of(name, names, f"{role}_column") for role, name in given.items() if name is not None
    }
    if len(names) == 1:
        places.setdefault("symbol", 0)
    if "symbol" not in places:
        for role in [role for role in given if role not in places]:
            usual = [place for place in usual_column(names, role) if place not in places.values()]
            if len(usual) == 1:
                places[role] = usual[0]
            elif usual or role != "order" or len(names) > 2:
                raise InputError(
                    f"Say which of the columns {listed(names)} hold the events, with ",
                    Argument("id_column", ...),
                    ", ",
                    Argument("symbol_column", ...),
                    " and, unless the rows are in order, ",
                    Argument("order_column", ...),
                    ".",
                )
    if len(set(places.values())) < len(places):
        raise InputError(
            *LOG_COLUMNS,
            " must be different columns.",
        )
    if options.date_format is not None and "order" not in places:
        raise InputError(
            Argument("date_format", ...),
            " says how to read ",
            Argument("order_column", ...),
            ". Give that too.",
        )
    filled = {role: _encoded(frame.iloc[:, place]) for role, place in places.items() if role != "symbol"}
    has_blank = np.zeros(len(frame), bool)
    for role, column in filled.items():
        for row in np.flatnonzero(column.codes == GAP).tolist():
            if (_encoded(frame.iloc[row]).codes != GAP).any():
                raise InputError(
                    f"Row {frame.index[row]} has nothing in the column {names[places[role]]!r}. Fill it in, "
                    "or remove the row if it is a note or a total."
                    + _LOST_NA
                    * bool(pd.isna(frame.iloc[row, places[role]]))
                )
            has_blank[row] = True
    frame = frame[~has_blank]
    cases = filled["id"].codes[~has_blank].astype(np.int64) if "id" in places else np.zeros(len(frame), int)
    if "order" in places:
        order = event_order(cases, frame.iloc[:, places["order"]], options.date_format, decimal_comma)
    else:
        order = np.argsort(cases, kind="stable")
    symbols = _symbols(frame.iloc[:, places["symbol"]], options)
    return Sequences(symbols.codes[order], offsets_of(np.bincount(cases)), symbols.alphabet)


def _read_wide(frame: pd.DataFrame, options: Options) -> Sequences:
    names = list(frame)
    if options.id_column is not None:
        ids = [place_of(options.id_column, names, "id_column")]
    else:  # pandas and R leave the column of row names without a name.
        ids = [0] if names[0] in ("", "Unnamed: 0") or usual_column(names[:1], "id") else []
    if options.columns is not None:
        places = places_of(options.columns, names)
    else:
        places = [place for place in range(len(names)) if place not in ids]
    if not places:
        raise InputError(
            "No column is chosen. Give ",
            Argument("columns", ...),
            f" some of {listed(names)}, first to last.",
        )
    cells = _symbols(frame.iloc[:, places].to_numpy(object).ravel(), options)
    table = cells.codes.reshape(len(frame), len(places))
    if options.columns is None:
        if options.format == "auto" and (
            len(places) == 1 or (ids and frame.iloc[:, ids[0]].duplicated().any())
        ):
            raise InputError(
                f"The table, with columns {listed(names)}, may have an event or a sequence in each row. For "
                "events, give ",
                Argument("symbol_column", ...),
                " and any ",
                Argument("id_column", ...),
                ". For sequences, give ",
                Argument("format", "wide"),
                ", or ",
                Argument("symbol_column", ...),
                " with ",
                *TOKENS_OR_CHARACTERS,
                " if one cell holds them.",
            )
        _check_one_process(table, [names[place] for place in places], options)
    _warn_of_padding(table, cells)
    sequences = without_padding(cells, len(places))
    is_blank = sequences.lengths == 0
    for row in np.flatnonzero(is_blank).tolist():
        is_blank[row] = (_encoded(frame.iloc[row]).codes == GAP).all()
    if len(empty := frame.index[(sequences.lengths == 0) & ~is_blank]):
        warn(
            f"Rows with no symbol in the chosen columns are read as empty sequences: {listed(list(empty))}. "
            "Remove any that is a note or a total."
        )
    return sequences[~is_blank]


def _check_one_process(table: Codes, names: list[Any], options: Options) -> None:
    """Refuse to read every column as a step if the first ones hold something else, such as ids."""
    is_small = len(table) < _ENOUGH_ROWS
    if is_small and options.format == "wide":
        return
    labels = [set(np.unique(column).tolist()) - {GAP} for column in table.T]
    start, shared = len(labels), set[int]()
    while start and (not shared or not labels[start - 1] or shared & labels[start - 1]):
        start -= 1
        shared |= labels[start]
    if not start and not is_small and len(labels[0]) == len(table) > 2 * max(map(len, labels[1:]), default=0):
        start = 1
    if start and (not is_small or labels[start - 1].isdisjoint(set().union(*labels[: start - 1]))):
        raise InputError(
            f"The column {names[start - 1]!r} holds other values than those after it. For a sequence a row, "
            "choose its steps, as in ",
            Argument("columns", f"{names[start]}:{names[-1]}"),
            ", or all with ",
            Argument("columns", ":"),
            ". For an event a row, give ",
            *LOG_COLUMNS,
            f" from {listed(names)}.",
        )


def _warn_of_padding(table: Codes, cells: Sequences) -> None:
    for label in _USUAL_PADDING:
        if label in cells.alphabet:
            found = table == cells.alphabet.code(label)
            if (found[:, :-1] <= found[:, 1:]).all():
                warn(
                    f"{label!r} only ends rows, and is read as a symbol. If it pads, give ",
                    Argument("missing", label),
                    ".",
                )


def _read_cells(frame: pd.DataFrame, options: Options) -> Sequences:
    names = list(frame)
    if options.symbol_column is None:
        raise InputError(
            "Give ", Argument("symbol_column", ...), f" the one of {listed(names)} that holds the sequences."
        )
    column = _encoded(frame.iloc[:, place_of(options.symbol_column, names, "symbol_column")])
    rows = [[] if cell is None else _symbols_in(str(cell), options) for cell in column[0]]
    symbols = _encoded(np.array(list(chain.from_iterable(rows)), object), strip=False)
    lengths = list(map(len, rows))
    return with_gaps(Sequences(symbols.codes, offsets_of(lengths), symbols.alphabet), options.missing)


def _symbols_in(cell: str, options: Options) -> list[str]:
    if options.separator is not None:
        return steps_of(cell, options.separator)
    return cell.split() if options.format == "tokens" else list(cell)


def _symbols(cells: Any, options: Options) -> Sequences:
    symbols = with_gaps(_encoded(cells), options.missing)
    for label in symbols.alphabet:
        if isinstance(label, str) and "\n" in label:
            raise InputError(f"The symbol {label[:40]!r} runs over lines. Look for a stray quote before it.")
    if not symbols.alphabet:
        raise InputError(
            "The chosen cells are all blank or missing. Check ",
            Argument("symbol_column", ...),
            " or ",
            Argument("columns", ...),
            ".",
        )
    warn_if_misspelled(symbols)
    return symbols


def _encoded(cells: Any, strip: bool = True) -> Sequences:
    """Return cells as one sequence, with codes in the order of first sight and gaps for blanks."""
    try:
        numbers, distinct = pd.factorize(cells)
    except TypeError:
        raise InputError("A cell holds a list. Pass a column of lists to as_sequences instead.") from None
    codes: dict[Any, int] = {"": GAP}
    labels = (label.strip() if strip and isinstance(label, str) else plain_label(label) for label in distinct)
    table = np.array([*(codes.setdefault(label, len(codes) - 1) for label in labels), GAP])
    return Sequences(table[numbers], [0, len(numbers)], list(codes)[1:])
