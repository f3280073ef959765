"""Reading a table that has an event or a spell in each row."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.labels import typed_labels, with_gaps
from psrf_hmm.readers.names import listed, place_of
from psrf_hmm.readers.options import caution, refusal
from psrf_hmm.readers.tables.columns import with_columns
from psrf_hmm.readers.tables.order import in_order, numbers_rows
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
    symbol, action, *others = (table.place(f"{role}_column") for role in ("symbol", "action", "id", "weight"))
    taken = [place for place in (symbol, action, *others, *table.places("order_column")) if place is not None]
    for place in {place for place in taken if taken.count(place) > 1}:
        raise refusal(f"The column {names[place]!r} is named twice. Give each role a column of its own.")
    is_told = bool(usual_name) or symbol is not None or len(names) == 1
    unclear = f"Of {listed(names)}, name the `id_column=`, the `symbol_column=` and any `order_column=`."
    if symbol is None:
        usual = [names.index(usual_name)] if usual_name in names else usual_column(names, "symbol", taken)
        if len(usual) != 1 < len(names):
            raise refusal(unclear + spells_hint(names))
        symbol = usual[0] if usual else 0
        for at in usual_column(names, "stage")[:1]:
            if len(stages := sorted(set(table.texts(at).str.lower()) - {""})) > 1:
                name, both = str(names[symbol]), f"{names[symbol]}+{names[at]}"
                cause = f"An activity is read once for each of its stages ({', '.join(stages[:5])})"
                caution(f"{cause}. Give `symbol_column={both!r}` to part them, or `symbol_column={name!r}`.")
    taken += [symbol, *table.places("attribute_columns"), *table.places("category_columns")]
    table, ids, cases = in_order(table.filled([action]), taken, is_told)
    if not is_told:
        used = {ids, *taken, *table.places("input_columns"), *usual_column(names, "stage")}
        is_plain = all(place in used or numbers_rows(table, place) for place in range(len(names)))
        has_order = is_plain or table.order or options.order_column == ""
        if (ids is None and options.id_column is None) or not has_order:
            raise refusal(unclear + spells_hint(names))
        options.found["symbol_column"] = table.key(symbol)
    symbols, offsets = table.symbols(table[symbol]), offsets_of(np.bincount(cases))
    steps = np.arange(len(cases)) - offsets[cases]
    sequences = with_columns(Sequences(symbols.codes, offsets, symbols.alphabet), table, ids, cases, steps)
    sequences = sequences._with(_index=table.frame.index) if table.is_given else sequences
    sequences = sequences._with(_index=index_of(table)) if options.keeps_index and table.order else sequences
    if action is None:
        return sequences
    cells = with_gaps(encoded(table[action]), options.missing)
    labels = [*typed_labels(cells.alphabet), None]  # A gap is -1, so it indexes the last.
    return attach_actions(sequences, list(map(labels.__getitem__, cells.codes.tolist())))


def index_of(table: Table) -> Any:
    """Return the times or numbers that the rows are sorted by. Those that are ambiguous stay text."""
    cells = table.texts(place := table.order[0])
    with suppress(InputError):
        kind, labels, values = table.column(place)
        is_whole = kind == "number" and not (values % 1).any()
        cells = values.astype(np.int64) if is_whole else series_of(kind, labels, values)
    return pd.Index(cells, name=table.names[place] or None)


def _with_staged_name(table: Table) -> Table:
    """Add the column that ``symbol_column`` asks for, if it joins an activity and its stage with a plus."""
    name = table.options.symbol_column
    if not isinstance(name, str) or name in table.names or name.count("+") != 1:
        return table
    activity, stage = (table.texts(place_of(half, table.names, "symbol_column")) for half in name.split("+"))
    joined = (activity + "+" + stage).str.removesuffix("+").where(activity != "", "")
    return replace(table, frame=table.frame.assign(**{name: joined.to_numpy()}))


def spells_hint(names: list[Any]) -> str:
    """Return advice for a message, if the columns are named as those of spells are."""
    are_spells = usual_column(names, "begin") and usual_column(names, "end")
    return " If each row is a spell of whole steps, give `format='spells'`." if are_spells else ""


def read_spells(table: Table) -> Sequences:
    """Read a sequence for each id, from its first begin to its last end. Steps between spells are gaps."""
    found = [usual_column(table.names, role) for role in ("id", "status", "begin", "end")]
    for at, place in enumerate(map(table.place, ("id_column", "symbol_column"))):
        found[at] = found[at] if place is None else [place]
    found[2:] = [[place] for place in table.places("columns")] or found[2:]
    if list(map(len, found)) != [1] * 4 or len(set(chain(*found))) != 4:
        raise refusal("Name the spells' `id_column=`, `symbol_column=`, and begin and end in `columns=`.")
    case, symbol, *bounds = chain(*found)
    if bounds[1] in table.places("input_columns"):
        raise refusal("The end would give away when each spell ends. Leave it out of `input_columns=`.")
    table = table.filled([case, *bounds])
    cases = encoded(table[case]).codes.astype(np.int64)
    if any(table.holds(at) != "number" or (table.column(at, "number")[2] % 1).any() for at in bounds):
        raise refusal("Begins and ends must be whole numbers. Write dates as counts, such as of months.")
    begins, ends = (table.column(place, "number")[2] for place in bounds)
    order = np.lexsort((begins, cases))
    table, cases, begins, ends = table.rows(order), cases[order], begins[order], ends[order]
    waits = np.where(np.diff(cases, prepend=-1) > 0, 0, begins - np.roll(ends, 1) - 1)
    for is_wrong, fault in ((ends < begins, "ends before it begins"), (waits < 0, "overlaps the one before")):
        for row in table.frame.index[is_wrong]:
            raise refusal(f"The spell in row {row} {fault}. A spell covers both its begin and its end.")
    runs, symbols = np.column_stack([waits, ends - begins + 1]), table.symbols(table[symbol])
    for row in table.frame.index[np.bincount(cases, symbols.codes != GAP)[cases] == 0][:1]:
        caution(f"Row {row} is read as a sequence of nothing but gaps. Remove it if it is a total.")
    check_memory(_BYTES_PER_STEP * runs.sum(), "Listing every step of the spells", "Count in longer steps.")
    codes = np.column_stack([np.full(len(cases), GAP, np.int32), symbols.codes])
    offsets, lengths = offsets_of(np.bincount(cases, runs.sum(axis=1))), runs.ravel().astype(np.int64)
    sequences = Sequences(np.repeat(codes, lengths), offsets, symbols.alphabet)
    return with_columns(sequences, table, case, cases, offsets_of(lengths)[1::2] - offsets[cases])
