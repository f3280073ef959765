"""Reading a wide table, which has a sequence a row."""

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Codes
from psrf_hmm.errors import Argument, InputError, warn
from psrf_hmm.readers.options import TOKENS_OR_CHARACTERS, Options
from psrf_hmm.readers.tables.cells import encoded, symbols_of, weights_of
from psrf_hmm.readers.tables.columns import chosen_places, id_place, with_row_columns
from psrf_hmm.readers.tables.grid import listed, place_of, places_of
from psrf_hmm.readers.tables.spells import spells_hint
from psrf_hmm.readers.tables.steps import check_steps
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Sequences, without_padding

_USUAL_PADDING = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "None")


def read_wide(frame: pd.DataFrame, options: Options, decimal_comma: bool) -> Sequences:
    """Read a sequence a row. Blanks are gaps, or padding at the end of a row."""
    names = list(frame)
    ids = id_place(names, options)
    others = chosen_places(names, options, "attribute_columns") + chosen_places(
        names, options, "input_columns"
    )
    if options.weight_column is not None:
        others.append(place_of(options.weight_column, names, "weight_column"))
    if options.columns is not None:
        places = [place for place in places_of(options.columns, names) if place not in others]
    else:
        places = [place for place in range(len(names)) if place not in (ids, *others)]
    if not places:
        raise InputError(
            "No column is chosen. Give ",
            Argument("columns", ...),
            f" some of {listed(names)}, first to last.",
        )
    cells = symbols_of(frame.iloc[:, places].to_numpy(object).ravel(), options)
    table = cells.codes.reshape(len(frame), len(places))
    if options.columns is None:
        if options.format == "auto" and (
            len(places) == 1 or (ids is not None and frame.iloc[:, ids].duplicated().any())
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
                *spells_hint(names),
            )
        check_steps(table, cells.alphabet, [names[place] for place in places], options)
    _warn_of_padding(table, cells)
    sequences = without_padding(cells, len(places))
    is_blank = sequences.lengths == 0
    for row in np.flatnonzero(is_blank).tolist():
        is_blank[row] = (encoded(frame.iloc[row]).codes == GAP).all()
    if len(empty := frame.index[(sequences.lengths == 0) & ~is_blank]):
        warn(
            f"Rows with no symbol in the chosen columns are read as empty sequences: {listed(list(empty))}. "
            "Remove any that is a note or a total."
        )
    kept = sequences[~is_blank]
    weights = weights_of(frame[~is_blank], np.arange(len(kept)), options, decimal_comma)
    sequences = Sequences(kept.codes, kept.offsets, kept.alphabet, weights=weights)
    is_step = ids in places and options.id_column is None
    return with_row_columns(sequences, frame[~is_blank], options, decimal_comma, None if is_step else ids)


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
