"""Reading a long table, which has an event a row."""

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.readers.labels import typed_labels, with_gaps
from psrf_hmm.readers.options import LOG_COLUMNS, Options
from psrf_hmm.readers.tables.cells import encoded, filled_rows, symbols_of, weights_of
from psrf_hmm.readers.tables.columns import with_columns, with_ids
from psrf_hmm.readers.tables.grid import listed, place_of
from psrf_hmm.readers.tables.spells import spells_hint
from psrf_hmm.readers.tables.times import event_order
from psrf_hmm.sequences.ambiguity import usual_column
from psrf_hmm.sequences.attaching import attach_actions
from psrf_hmm.sequences.ragged import Sequences, offsets_of


def read_events(frame: pd.DataFrame, options: Options, decimal_comma: bool) -> Sequences:
    """Read a sequence for each id, in the order of time."""
    names = list(frame)
    given = {"id": options.id_column, "symbol": options.symbol_column, "order": options.order_column}
    places = {
        role: place_of(name, names, f"{role}_column") for role, name in given.items() if name is not None
    }
    if options.action_column is not None:
        action = place_of(options.action_column, names, "action_column")
        if action in places.values():
            raise InputError(
                f"The column {names[action]!r} is named twice. Give ",
                Argument("action_column", ...),
                " a column of its own.",
            )
        places["action"] = action
    n_others = (options.weight_column is not None) + ("action" in places)
    if len(names) == 1:
        places.setdefault("symbol", 0)
    if "symbol" not in places:
        for role in [role for role in given if role not in places]:
            usual = [place for place in usual_column(names, role) if place not in places.values()]
            if len(usual) == 1:
                places[role] = usual[0]
            elif usual or role != "order" or len(names) > 2 + n_others:
                raise InputError(
                    f"Say which of the columns {listed(names)} hold the events, with ",
                    Argument("id_column", ...),
                    ", ",
                    Argument("symbol_column", ...),
                    " and, unless the rows are in order, ",
                    Argument("order_column", ...),
                    ".",
                    *spells_hint(names),
                )
    if len(set(places.values())) < len(places):
        raise InputError(
            *LOG_COLUMNS,
            " must be different columns.",
        )
    if options.date_format is not None and "order" not in places and not options.keeps_columns:
        raise InputError(
            Argument("date_format", ...),
            " says how to read ",
            Argument("order_column", ...),
            ". Give that too.",
        )
    frame = filled_rows(frame, [place for role, place in places.items() if role != "symbol"])
    cases = np.zeros(len(frame), np.int64)
    if "id" in places:
        cases[:] = encoded(frame.iloc[:, places["id"]]).codes
    if "order" in places:
        order = event_order(cases, frame.iloc[:, places["order"]], options.date_format, decimal_comma)
    else:
        order = np.argsort(cases, kind="stable")
    symbols = symbols_of(frame.iloc[:, places["symbol"]], options)
    weights = weights_of(frame, cases, options, decimal_comma)
    offsets = offsets_of(np.bincount(cases))
    sequences = Sequences(symbols.codes[order], offsets, symbols.alphabet, weights=weights)
    if "id" in places:
        sequences = with_ids(sequences, frame.iloc[:, places["id"]], cases)
    if "action" in places:
        sequences = _with_actions(sequences, frame.iloc[:, places["action"]], order, options)
    steps = np.empty_like(order)
    steps[order] = np.arange(len(order)) - offsets[cases[order]]
    return with_columns(
        sequences, frame, options, decimal_comma, cases=cases, steps=steps, order_place=places.get("order")
    )


def _with_actions(sequences: Sequences, column: pd.Series, order: Indices, options: Options) -> Sequences:
    cells = with_gaps(encoded(column), options.missing)
    labels = [*typed_labels(cells.alphabet), None]  # A gap is -1, so it indexes the last.
    return attach_actions(sequences, list(map(labels.__getitem__, cells.codes[order].tolist())))
