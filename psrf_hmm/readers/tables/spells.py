"""Reading spells: rows that each say from which step to which a symbol lasts."""

from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, InputError, Part
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.options import Options
from psrf_hmm.readers.tables.cells import encoded, filled_rows, numbers_of, symbols_of, weights_of
from psrf_hmm.readers.tables.columns import chosen_places, with_columns, with_ids
from psrf_hmm.readers.tables.grid import listed, place_of, places_of
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ambiguity import usual_column
from psrf_hmm.sequences.ragged import Sequences, offsets_of

_BYTES_PER_STEP = 16


def spells_hint(names: list[Any]) -> list[Part]:
    """Return advice for a message, if the columns are named as those of spells are."""
    if not (usual_column(names, "begin") and usual_column(names, "end")):
        return []
    return [" If each row is a spell of whole steps, give ", Argument("format", "spells"), "."]


def read_spells(frame: pd.DataFrame, options: Options, decimal_comma: bool) -> Sequences:
    """Read a sequence for each id, from its first begin to its last end. Steps between spells are gaps."""
    case, symbol, *bounds = _places(list(frame), options)
    if bounds[1] in chosen_places(list(frame), options, "input_columns"):
        raise InputError(
            f"The column {frame.columns[bounds[1]]!r} would give away when each spell ends. Leave it out of ",
            Argument("input_columns", ...),
            ".",
        )
    frame = filled_rows(frame, [case, *bounds])
    cases = encoded(frame.iloc[:, case]).codes.astype(np.int64)
    symbols = symbols_of(frame.iloc[:, symbol], options)
    weights = weights_of(frame, cases, options, decimal_comma)
    begins, ends = (_steps(frame.iloc[:, place], decimal_comma) for place in bounds)
    order = np.lexsort((begins, cases))
    cases, begins, ends = cases[order], begins[order], ends[order]
    waits = np.where(np.diff(cases, prepend=-1) > 0, 0, begins - np.roll(ends, 1) - 1)
    for is_wrong, fault in ((ends < begins, "ends before it begins"), (waits < 0, "overlaps the one before")):
        if is_wrong.any():
            raise InputError(
                f"The spell in row {frame.index[order[is_wrong.argmax()]]} {fault}. A spell covers both its "
                "begin and its end, so one that ends at 3 is followed by one that begins at 4."
            )
    runs = np.column_stack([waits, ends - begins + 1])
    check_memory(
        _BYTES_PER_STEP * runs.sum(), "Listing every step of the spells", "Count time in longer steps."
    )
    codes = np.column_stack([np.full(len(cases), GAP, np.int32), symbols.codes[order]])
    offsets = offsets_of(np.bincount(cases, runs.sum(axis=1)))
    lengths = runs.ravel().astype(np.int64)
    sequences = Sequences(np.repeat(codes, lengths), offsets, symbols.alphabet, weights=weights)
    frame, steps = frame.iloc[order], offsets_of(lengths)[1::2] - offsets[cases]
    sequences = with_ids(sequences, frame.iloc[:, case], cases)
    return with_columns(sequences, frame, options, decimal_comma, cases=cases, steps=steps)


def _places(names: list[Any], options: Options) -> list[int]:
    """Return the columns of the id, the symbol, the begin and the end."""
    found = [usual_column(names, role) for role in ("id", "status", "begin", "end")]
    for at, option in enumerate(("id_column", "symbol_column")):
        if getattr(options, option) is not None:
            found[at] = [place_of(getattr(options, option), names, option)]
    if options.columns is not None:
        found[2:] = [[place] for place in places_of(options.columns, names)]
    places = list(chain.from_iterable(found))
    if list(map(len, found)) != [1] * 4 or len(set(places)) != 4:
        raise InputError(
            f"Say which four of the columns {listed(names)} hold the spells, with ",
            Argument("id_column", ...),
            ", ",
            Argument("symbol_column", ...),
            ", and the begin and the end in ",
            Argument("columns", ...),
            ".",
        )
    return places


def _steps(column: pd.Series, decimal_comma: bool) -> Floats:
    with suppress(InputError):
        steps = numbers_of(column, decimal_comma)
        if (steps == np.rint(steps)).all() and np.abs(steps).max() < 2**53:
            return steps
    raise InputError(
        f"The column {column.name!r} must hold only whole numbers, in plain digits. Write dates as counts of "
        "steps, such as months since the start."
    )
