"""Reading a file that has a step a row and a channel a column, for the models of vectors."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from io import TextIOWrapper
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError, warn
from psrf_hmm.readers import files
from psrf_hmm.readers.marks import mark_names, read_marks
from psrf_hmm.readers.names import place_of
from psrf_hmm.readers.options import Options, caution, refusal
from psrf_hmm.readers.tables.columns import by_name
from psrf_hmm.readers.tables.events import index_of
from psrf_hmm.readers.tables.frames import table_of
from psrf_hmm.readers.tables.grid import ENOUGH_ROWS
from psrf_hmm.readers.tables.order import in_order, numbers_rows
from psrf_hmm.readers.tables.table import Table, encoded
from psrf_hmm.sequences.ambiguity import warn_if_misspelled
from psrf_hmm.sequences.columns import TRUTHS, Column, series_of

_BYTES_PER_MARK_CHARACTER = 12
_CHOOSE = "Name it in `order_column=`, or choose the channels with `columns=`."


class Channels(NamedTuple):
    """A file's sequences end to end, typed, in order, and indexed by their time if they have one.

    ``kinds`` has the emission that each channel's cells suggest. The frame's other columns are those of
    ``input_columns``. ``bin_size`` is the usual number of bases in a step, if the format has one.
    """

    frame: pd.DataFrame
    lengths: Indices
    kinds: dict[str, str]
    ids: tuple[Any, ...] | None = None
    weights: Floats | None = None
    bin_size: int | None = None


def read_channels(path: Path, options: Options, asked: Mapping[str, str] | None = None) -> Channels:
    """Read a table or ChromHMM's marks.

    ``asked`` has the kind "number" or "category" that some columns must have, or "any" for labels of any
    type. Under the name "", it asks that some channel be numbers.
    """
    with files.naming(path), files.opened(path) as stream, TextIOWrapper(stream, "utf-8-sig") as file:
        if stream.peek(5).startswith(files.BINARY_TABLES):
            return _read(table_of(stream.read(), options), asked or {})
        head, blocks = files.text_blocks(file, files.PIECE_SYMBOLS)
        options = options.recalled(files.top_cells(head))
        if marks := mark_names(head):
            return _read_marks(files.whole(blocks, _BYTES_PER_MARK_CHARACTER), marks, options)
        return _read(table_of(text := files.whole(blocks), options), asked or {}, text)


def _read_marks(text: str, marks: list[str], options: Options) -> Channels:
    for name in {*options.for_tables, *["missing"] * bool(options.missing)} - {"columns"}:
        raise refusal(f"`{name}=` has no meaning for ChromHMM's marks. Leave it out.")
    rows, lengths, ids = read_marks(text, marks)
    table = Table(pd.DataFrame(rows, columns=marks, copy=False), options)
    names = by_name(table, table.places("columns") or list(range(len(marks))))
    return Channels(table.frame[[*names]], lengths, dict.fromkeys(names, "bernoulli"), ids, bin_size=200)


def _read(table: Table, asked: Mapping[str, str], text: str | None = None) -> Channels:
    if table.frame.empty:
        raise InputError("The data is empty. Give a row for each step.")
    chosen, inputs = table.places("columns"), list(dict.fromkeys(table.places("input_columns")))
    for place in set(chosen) & set(inputs):
        raise refusal(
            f"{table.names[place]!r} is in both `columns=` and `input_columns=`. Leave it out of one."
        )
    kinds = {place_of(name, table.names, "emissions"): kind for name, kind in asked.items() if name}
    table, ids, cases = in_order(table, [*chosen, *kinds, table.place("weight_column")], is_lax=False)
    if ids is None and not table.order:
        table = _with_blank_steps(table, text)
        cases = np.zeros(len(table.frame), np.int64)
    others = {ids, *table.order, *inputs, table.place("weight_column")}
    places = chosen or [place for place in range(len(table.names)) if not numbers_rows(table, place)]
    if not (names := by_name(table, [place for place in places if place not in others])):
        raise refusal("No column is left to be a channel. Name some in `columns=`.")
    table.options.found["columns"] = list(map(table.key, names.values()))
    columns = {name: _channel(table, place, kinds.get(place)) for name, place in names.items()}
    if "" in asked and not kinds and all(kind != "number" for kind, _, _ in columns.values()):
        table.column(next(iter(names.values())), "number")  # This names the cell that is no number.
    suited = {name: _emission(table, names[name], column, cases) for name, column in columns.items()}
    columns |= {name: table.column(place) for name, place in by_name(table, inputs).items()}
    lengths = np.bincount(cases)
    if np.count_nonzero(lengths == 1) <= 2 < np.median(lengths):
        for row in table.frame.index[[0, -1]][lengths[cases[[0, -1]]] == 1]:
            warn(f"Row {row} is read as a sequence of one step. Remove it if it holds units or a total.")
    frame = pd.DataFrame({name: series_of(*column) for name, column in columns.items()})
    frame = frame.set_axis(index_of(table)) if table.order else frame
    return Channels(frame, lengths, suited, table.ids(ids, cases), table.weights(cases))


def _channel(table: Table, place: int, kind: str | None) -> Column:
    if kind == "any":
        with suppress(InputError):
            return _channel(table, place, None)
    column = table.column(place, "category" if kind == "any" else kind)
    if column[0] == "time":
        raise refusal(f"The column {table.names[place]!r} holds times, which are no channel. {_CHOOSE}")
    return column


def _emission(table: Table, place: int, column: Column, cases: Indices) -> str:
    """Return the emission that suits a column, and point out what may not be meant as data."""
    (kind, labels, values), name = column, table.names[place]
    if kind == "category":
        if "NA" in labels:
            caution(f"'NA' in the column {name!r} is a category. If it is a blank, give `missing='NA'`.")
        warn_if_misspelled(encoded(table[place]))
        return "categorical"
    steps = np.diff(values)[np.diff(cases) == 0]
    if table.options.columns is None and len(steps) >= ENOUGH_ROWS and abs(np.sign(steps).mean()) == 1:
        caution(f"The column {name!r} rises or falls at every step, like a time, but is a channel. {_CHOOSE}")
    return "bernoulli" if str(table[place].iloc[np.isnan(values).argmin()]).lower() in TRUTHS else "gaussian"


def _with_blank_steps(table: Table, text: str | None) -> Table:
    """Put back the rows of blank cells between the first step and the last. An empty line has no cells."""
    frame = table.frame
    blank = list(pd.RangeIndex(frame.index[0], frame.index[-1]).difference(frame.index))
    if lines := blank and text and text.split("\n"):
        pattern = r'[\t ,;|"]*' if frame.shape[1] == 1 else r' *[\t,;|"][\t ,;|"]*'
        blank = [at for at in blank if re.fullmatch(pattern, lines[at - 1])]
    for row in blank[:1]:
        warn(f"Row {row} is blank, and is read as a step at which nothing was seen. Remove it if it is none.")
    return replace(table, frame=frame.reindex(frame.index.union(blank), fill_value=""))
