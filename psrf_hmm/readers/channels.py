"""Reading a file that has a step a row and a channel a column, for the models of vectors."""

from collections.abc import Collection
from functools import partial
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Argument, InputError, warn
from psrf_hmm.readers import files
from psrf_hmm.readers.marks import mark_names, read_marks
from psrf_hmm.readers.options import Options
from psrf_hmm.readers.tables import grid
from psrf_hmm.readers.tables.cells import encoded, filled_rows, weights_of
from psrf_hmm.readers.tables.columns import ids_of
from psrf_hmm.readers.tables.frames import frame_below, header_line
from psrf_hmm.readers.tables.times import cell_at, event_order
from psrf_hmm.readers.tables.values import is_number_or_blank, values_of
from psrf_hmm.sequences.ambiguity import usual_column, warn_if_misspelled
from psrf_hmm.sequences.columns import TRUTHS

_HEAD = 2**16
_BYTES_PER_MARK_CHARACTER = 12
_ROW_NAMES = ("", "Unnamed: 0")  # As pandas and R write the column that numbers the rows.
_CHOOSE = Argument("columns", ...)


class ChannelOptions(Options):
    """The options for a step a row, where ``columns`` are the channels and go with any other option."""

    def __post_init__(self) -> None:
        """Leave out the checks, which are about the layouts of symbols."""


class Channels(NamedTuple):
    """A file's sequences end to end. ``kinds`` has the emission that each column's cells suggest."""

    frame: pd.DataFrame
    lengths: Indices
    kinds: dict[str, str]
    ids: tuple[Any, ...] | None = None
    weights: Floats | None = None


def read_channels(path: Path, options: ChannelOptions, as_text: Collection[str] = ()) -> Channels:
    """Read a table or ChromHMM's marks, gzipped or not. The columns named ``as_text`` stay labels."""
    with files.naming(path), files.opened(path) as stream, TextIOWrapper(stream, "utf-8-sig") as file:
        head = files._read(file, _HEAD)
        rest = iter(partial(files._read, file, files.PIECE_SYMBOLS), "")
        if not (marks := mark_names(head)):
            return _read_table(normalize("NFC", head + files._whole(rest)), options, as_text)
        unused = [name for name in options.for_tables if name != "columns"]
        for name in [*unused, "missing"] if options.missing else unused:
            raise InputError(Argument(name, ...), " has no meaning for ChromHMM's marks. Leave it out.")
        rows, lengths = read_marks(head + files._whole(rest, _BYTES_PER_MARK_CHARACTER), marks)
        names = _names(marks, places := _chosen(marks, options, ()))
        frame = pd.DataFrame(rows if names == marks else rows[:, places], columns=names, copy=False)
        return Channels(frame, lengths, dict.fromkeys(names, "bernoulli"))


def _read_table(text: str, options: Options, as_text: Collection[str]) -> Channels:
    frame, decimal_comma = _cells(text, options)
    names = list(frame)
    roles = _roles(names, options)
    weighted = [] if options.weight_column is None else [options.weight_column]
    taken = [*roles.values(), *(grid.place_of(name, names, "weight_column") for name in weighted)]
    places = _chosen(names, options, taken)
    frame = filled_rows(frame, roles.values()) if roles else _with_blank_steps(frame, text)
    cases = np.zeros(len(frame), np.int64)
    if "id" in roles:
        cases[:] = encoded(frame.iloc[:, roles["id"]]).codes
    if "order" in roles:
        order = event_order(cases, frame.iloc[:, roles["order"]], options.date_format, decimal_comma)
    else:
        order = np.argsort(cases, kind="stable")

    columns, kinds = {}, {}
    for name, place in zip(_names(names, places), places, strict=True):
        cells = frame.iloc[order, place]
        if name in as_text:
            columns[name], kinds[name] = cells.mask(cells.isin({"", *options.missing})), "categorical"
        else:
            columns[name] = values_of(cells, options, decimal_comma, is_order=False)
            kinds[name] = _kind(cells, columns[name])
        if options.columns is None:
            _warn_if_counter(name, columns[name], cases[order])
    lengths = np.bincount(cases)
    for end in (0, -1):
        if lengths[cases[end]] == 1 and np.count_nonzero(lengths == 1) <= 2 < np.median(lengths):
            warn(
                f"Row {frame.index[end]} is read as a sequence of one step. Remove it if it holds units, a "
                "note or a total."
            )
    ids = ids_of(frame.iloc[:, roles["id"]], cases) if "id" in roles else None
    weights = weights_of(frame, cases, options, decimal_comma)
    return Channels(pd.DataFrame(columns).reset_index(drop=True), lengths, kinds, ids, weights)


def _cells(text: str, options: Options) -> tuple[pd.DataFrame, bool]:
    """Return the table as text, and whether its numbers may have a decimal comma."""
    separator = grid.separator_of(text[: 2**20])
    rows = grid.read_rows(text, separator)
    if separator == " " and rows and len(set(map(len, rows.values()))) > 1:
        separator, rows = ",", grid.read_rows(text, ",")  # One column, whose name or cells hold spaces.
    line = header_line(rows, options, _has_header) if rows else None
    if not rows or line == max(rows):
        raise InputError("The data is empty. Give a row for each step.")
    return frame_below(line, rows, separator), separator == ";"


def _has_header(rows: grid.Rows, line: int, options: Options) -> bool | None:
    """Look for a name above numbers. Return None if the table does not show the answer."""
    first = rows[line]
    body = islice((cells for at, cells in rows.items() if at > line), grid.FIRST_ROWS)
    below = pd.DataFrame([(cells + [""] * len(first))[: len(first)] for cells in body])
    if below.empty:
        return not is_number_or_blank(pd.Series(first)).all()
    of_numbers = np.array([is_number_or_blank(below[place]).mean() > 0.5 for place in below])
    if not of_numbers.any():
        return None if below.eq(first).any().any() else True
    if not is_number_or_blank(pd.Series(first))[of_numbers].all():
        return True
    numbers = [cell for cell in first if cell]
    if numbers == list(map(str, range(len(numbers)))):  # pandas names columns in this way.
        return True if below.stack().str.contains(r"\d[.,]\d").any() else None
    return False


def _roles(names: list[Any], options: Options) -> dict[str, int]:
    """Return the columns that say which sequence a row is of, and where in it the row belongs."""
    given = {"id": options.id_column, "order": options.order_column}
    roles = {
        role: grid.place_of(name, names, f"{role}_column") for role, name in given.items() if name is not None
    }
    taken = [*roles.values(), *([] if options.columns is None else grid.places_of(options.columns, names))]
    usual = [place for place in usual_column(names, "series") if place not in taken]
    if "id" not in roles and len(usual) > 1:
        raise InputError(
            f"Each of {grid.listed([names[place] for place in usual])} could name the sequences. Give ",
            Argument("id_column", ...),
            ".",
        )
    return roles if "id" in roles or not usual else roles | {"id": usual[0]}


def _chosen(names: list[Any], options: Options, taken: Collection[int]) -> list[int]:
    if options.columns is not None:
        places = list(dict.fromkeys(grid.places_of(options.columns, names)))
    else:
        places = list(range(names[0] in _ROW_NAMES, len(names)))
    if not (places := [place for place in places if place not in taken]):
        raise InputError("No column is left to be a channel. Name some in ", _CHOOSE, ".")
    return places


def _names(names: list[Any], places: list[int]) -> list[str]:
    chosen = [str(names[place]) for place in places]
    for name in chosen:
        if chosen.count(name) > 1:
            raise InputError(f"Several columns are named {name!r}. Give each a name of its own.")
    return chosen


def _with_blank_steps(frame: pd.DataFrame, text: str) -> pd.DataFrame:
    """Put back the rows of blank cells between the first step and the last. An empty line has no cells."""
    absent = pd.RangeIndex(frame.index[0], frame.index[-1]).difference(frame.index)
    lines = text.split("\n") if len(absent) else []
    blank = [at for at in absent if not lines[at - 1].strip('\t ,;|"')]
    blank = [at for at in blank if lines[at - 1].strip(" ") or frame.shape[1] == 1]
    if not blank:
        return frame
    warn(
        f"Row {blank[0]} is blank, and is read as a step at which nothing was seen. If it is none, remove it."
    )
    return frame.reindex(frame.index.union(blank), fill_value="")


def _kind(cells: pd.Series, values: pd.Series) -> str:
    """Return the emission that suits a column, and refuse a column that no emission suits."""
    if values.dtype.kind == "M":
        raise InputError(
            f"The column {cells.name!r} holds times, which are no channel. Name it in ",
            Argument("order_column", ...),
            ", or choose the channels with ",
            _CHOOSE,
            ".",
        )
    if values.dtype.kind != "f":
        if values.eq("NA").any():
            warn(
                f"'NA' in the column {cells.name!r} is read as a category. If it is a blank, give ",
                Argument("missing", "NA"),
                ".",
            )
        warn_if_misspelled(encoded(values))
        return "categorical"
    if (is_infinite := np.isinf(values.to_numpy())).any():
        raise InputError(
            f"{cell_at(cells, int(is_infinite.argmax()))} is infinite. Give a number, or a blank."
        )
    return "bernoulli" if cells[values.notna()].iloc[:1].str.lower().isin(list(TRUTHS)).any() else "gaussian"


def _warn_if_counter(name: str, values: pd.Series, cases: Indices) -> None:
    if values.dtype.kind == "f":
        rises = np.diff(values.to_numpy())[np.diff(cases) == 0]
        if len(rises) >= grid.ENOUGH_ROWS and (rises > 0).all():
            warn(
                f"The column {name!r} rises at every step, like a time, and is read as a channel. "
                "Name it in ",
                Argument("order_column", ...),
                ", or choose the channels with ",
                _CHOOSE,
                ".",
            )
