"""Reading a table that has an event or a spell in each row."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Floats
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.labels import typed_labels, with_gaps
from psrf_hmm.readers.names import listed, place_of
from psrf_hmm.readers.options import caution, refusal
from psrf_hmm.readers.tables.columns import with_columns
from psrf_hmm.readers.tables.order import id_place, in_order, numbers_rows
from psrf_hmm.readers.tables.table import Table, encoded
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ambiguity import usual_column
from psrf_hmm.sequences.attaching import attach_actions
from psrf_hmm.sequences.columns import series_of
from psrf_hmm.sequences.ragged import Sequences, offsets_of

_BYTES_PER_STEP = 16


def read_events(table: Table, usual_name: str | None = None) -> Sequences:
    """Read a sequence for each id, in order. A format may have a ``usual_name`` for the symbols."""
    table = _with_staged_name(table)
    names, options = table.names, table.options
    roles = [table.place(f"{role}_column") for role in ("symbol", "action", "id", "weight")]
    symbol, action = roles[:2]
    taken = [place for place in (*roles, *table.places("order_column")) if place is not None]
    for place in {place for place in taken if taken.count(place) > 1}:
        raise refusal(f"The column {names[place]!r} is named twice. Give each role a column of its own.")
    if symbol is None:
        usual = [names.index(usual_name)] if usual_name in names else usual_column(names, "symbol", taken)
        if len(usual) != 1 < len(names):
            raise _unclear(names)
        symbol = usual[0] if usual else 0
        _warn_of_stages(table, symbol)
    is_told = bool(usual_name) or options.symbol_column is not None or len(names) == 1
    kept = [*table.places("input_columns"), *table.places("attribute_columns")]
    ids = id_place(table, [symbol, *taken, *kept])
    taken += [symbol, *table.places("attribute_columns"), *table.places("category_columns")]
    table, cases = in_order(table.filled([] if action is None else [action]), ids, taken, is_told)
    if not is_told:
        used = {ids, *taken, *kept, *usual_column(names, "stage")}
        unused = [
            place for place in range(len(names)) if place not in used and not numbers_rows(table, place)
        ]
        if (ids is None and options.id_column is None) or (
            unused and not table.order and options.order_column is None
        ):
            raise _unclear(names)
        table.note("symbol_column", table._key(symbol))
    symbols, offsets = table.symbols(table[symbol]), offsets_of(np.bincount(cases))
    sequences = Sequences(symbols.codes, offsets, symbols.alphabet)
    sequences = with_columns(sequences, table, ids, cases, np.arange(len(cases)) - offsets[cases])
    if options.keeps_index:
        sequences = sequences._with(_index=index_of(table))
    if action is None:
        return sequences
    cells = with_gaps(encoded(table[action]), options.missing)
    labels = [*typed_labels(cells.alphabet), None]  # A gap is -1, so it indexes the last.
    return attach_actions(sequences, list(map(labels.__getitem__, cells.codes.tolist())))


def index_of(table: Table) -> Any:
    """Return the times or numbers that the rows are sorted by. Those that are ambiguous stay text."""
    if not table.order:
        return None
    place = table.order[0]
    try:
        kind, labels, values = table.column(place)
        cells = (
            values.astype(np.int64)
            if kind == "number" and not (values % 1).any()
            else series_of(kind, labels, values)
        )
    except ValueError:
        cells = table.texts(place)
    return pd.Index(cells, name=table.names[place] or None)


def _unclear(names: list[Any]) -> Exception:
    return refusal(
        f"Say which of the columns {listed(names)} hold the events, with `id_column=`, `symbol_column=` and, "
        f"unless the rows are in order, `order_column=`.{spells_hint(names)}"
    )


def _with_staged_name(table: Table) -> Table:
    """Add the column that ``symbol_column`` asks for, if it joins an activity and its stage with a plus."""
    name = table.options.symbol_column
    if not isinstance(name, str) or name in table.names or name.count("+") != 1:
        return table
    activity, stage = (table.texts(place_of(half, table.names, "symbol_column")) for half in name.split("+"))
    joined = (activity + "+" + stage).str.removesuffix("+").where(activity != "", "")
    return replace(table, frame=table.frame.assign(**{name: joined.to_numpy()}))


def _warn_of_stages(table: Table, symbol: int) -> None:
    for place in usual_column(table.names, "stage")[:1]:
        if len(stages := set(table.texts(place).str.lower()) - {""}) > 1:
            name = str(table.names[symbol])
            caution(
                f"The events are of several stages ({', '.join(sorted(stages)[:5])}), so an activity is read "
                "once for each. To tell them apart, give "
                f"`symbol_column={f'{name}+{table.names[place]}'!r}`. To read them alike, give "
                f"`symbol_column={name!r}`."
            )


def spells_hint(names: list[Any]) -> str:
    """Return advice for a message, if the columns are named as those of spells are."""
    are_spells = usual_column(names, "begin") and usual_column(names, "end")
    return " If each row is a spell of whole steps, give `format='spells'`." if are_spells else ""


def read_spells(table: Table) -> Sequences:
    """Read a sequence for each id, from its first begin to its last end. Steps between spells are gaps."""
    case, symbol, *bounds = _spell_places(table)
    if bounds[1] in table.places("input_columns"):
        raise refusal(
            f"The column {table.names[bounds[1]]!r} would give away when each spell ends. Leave it out of "
            "`input_columns=`."
        )
    table = table.filled([case, *bounds])
    cases = encoded(table[case]).codes.astype(np.int64)
    begins, ends = (_steps(table, place) for place in bounds)
    order = np.lexsort((begins, cases))
    table, cases, begins, ends = table.rows(order), cases[order], begins[order], ends[order]
    waits = np.where(np.diff(cases, prepend=-1) > 0, 0, begins - np.roll(ends, 1) - 1)
    for is_wrong, fault in ((ends < begins, "ends before it begins"), (waits < 0, "overlaps the one before")):
        if is_wrong.any():
            raise refusal(
                f"The spell in row {table.frame.index[is_wrong.argmax()]} {fault}. A spell covers both its "
                "begin and its end, so one that ends at 3 is followed by one that begins at 4."
            )
    runs, symbols = np.column_stack([waits, ends - begins + 1]), table.symbols(table[symbol])
    for row in table.frame.index[np.bincount(cases, symbols.codes != GAP)[cases] == 0][:1]:
        caution(f"Row {row} is read as a sequence of nothing but gaps. Remove it if it is a total.")
    check_memory(_BYTES_PER_STEP * runs.sum(), "Listing every step of the spells", "Count in longer steps.")
    codes = np.column_stack([np.full(len(cases), GAP, np.int32), symbols.codes])
    offsets, lengths = offsets_of(np.bincount(cases, runs.sum(axis=1))), runs.ravel().astype(np.int64)
    sequences = Sequences(np.repeat(codes, lengths), offsets, symbols.alphabet)
    return with_columns(sequences, table, case, cases, offsets_of(lengths)[1::2] - offsets[cases])


def _spell_places(table: Table) -> list[int]:
    """Return the columns of the id, the symbol, the begin and the end."""
    found = [usual_column(table.names, role) for role in ("id", "status", "begin", "end")]
    for at, place in enumerate(map(table.place, ("id_column", "symbol_column"))):
        found[at] = found[at] if place is None else [place]
    found[2:] = [[place] for place in table.places("columns")] or found[2:]
    places = list(chain.from_iterable(found))
    if list(map(len, found)) != [1] * 4 or len(set(places)) != 4:
        raise refusal(
            f"Say which four of the columns {listed(table.names)} hold the spells, with `id_column=`, "
            "`symbol_column=`, and the begin and the end in `columns=`."
        )
    return places


def _steps(table: Table, place: int) -> Floats:
    steps = table.column(place, "number")[2] if table.holds(place) == "number" else np.array([np.nan])
    if not ((steps == np.rint(steps)).all() and np.abs(steps).max() < 2**53):
        raise refusal(
            f"The column {table.names[place]!r} must hold only whole numbers, in plain digits. Write dates "
            "as counts of steps, such as months since the start."
        )
    return steps
