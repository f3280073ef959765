"""Reading the cells of a table as symbols, ids and weights."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.readers.labels import with_gaps
from psrf_hmm.readers.options import Options
from psrf_hmm.readers.tables.grid import place_of
from psrf_hmm.readers.tables.times import cell_at, number_readings
from psrf_hmm.sequences.alphabet import GAP, check_parts, plain_label
from psrf_hmm.sequences.ambiguity import warn_if_misspelled
from psrf_hmm.sequences.ragged import Sequences

_LOST_NA = " pandas reads a name such as NA as blank, unless read_csv is given keep_default_na=False."


def symbols_of(cells: Any, options: Options) -> Sequences:
    symbols = with_gaps(encoded(cells), options.missing)
    for label in symbols.alphabet:
        check_parts(label)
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


def encoded(cells: Any, strip: bool = True) -> Sequences:
    """Return cells as one sequence, with codes in the order of first sight and gaps for blanks."""
    try:
        numbers, distinct = pd.factorize(cells)
    except TypeError:
        raise InputError("A cell holds a list. Pass a column of lists to as_sequences instead.") from None
    codes: dict[Any, int] = {"": GAP}
    labels = (label.strip() if strip and isinstance(label, str) else plain_label(label) for label in distinct)
    table = np.array([*(codes.setdefault(label, len(codes) - 1) for label in labels), GAP])
    return Sequences(table[numbers], [0, len(numbers)], list(codes)[1:])


def filled_rows(frame: pd.DataFrame, places: Iterable[int]) -> pd.DataFrame:
    """Return the table without its blank rows. Every other row must have a cell in each of these columns."""
    is_blank = np.zeros(len(frame), bool)
    for place in places:
        for row in np.flatnonzero(encoded(frame.iloc[:, place]).codes == GAP).tolist():
            if (encoded(frame.iloc[row]).codes != GAP).any():
                raise InputError(
                    f"Row {frame.index[row]} has nothing in the column {frame.columns[place]!r}. Fill it in, "
                    "or remove the row if it is a note or a total."
                    + _LOST_NA
                    * bool(pd.isna(frame.iloc[row, place]))
                )
            is_blank[row] = True
    return frame[~is_blank]


def numbers_of(column: pd.Series, decimal_comma: bool) -> Floats:
    """Return a column as finite numbers, and refuse one that can be read in two ways."""
    texts = column.astype(str).str.strip()
    readings = [each.to_numpy(float) for each in number_readings(texts, decimal_comma).values()]
    readings = readings or [pd.to_numeric(texts, errors="coerce").to_numpy(float)]
    numbers, *others = sorted(readings, key=lambda each: np.isnan(each).sum())
    if not (is_number := np.isfinite(numbers)).all():
        raise InputError(
            f"{cell_at(texts, int(is_number.argmin()))} is not a number like the others. Correct it."
        )
    for other in others:
        if not np.isnan(other).any() and (differs := other != numbers).any():
            raise InputError(
                f"{cell_at(texts, int(differs.argmax()))} could have a decimal mark or a separator of "
                "thousands. Write it without the separator, or with one more decimal."
            )
    return numbers


def weights_of(frame: pd.DataFrame, cases: Indices, options: Options, decimal_comma: bool) -> Floats | None:
    """Return the weight of each case, given the case of each row. It may stand in one row or in all."""
    if options.weight_column is None:
        return None
    column = frame.iloc[:, place_of(options.weight_column, list(frame), "weight_column")]
    is_given = encoded(column).codes != GAP
    given = numbers_of(column[is_given], decimal_comma)
    weights = np.full(cases.max(initial=-1) + 1, np.nan)
    weights[cases[is_given][::-1]] = given[::-1]
    differs = np.zeros(len(cases), bool)
    differs[is_given] = weights[cases[is_given]] != given
    for is_wrong, fault in (
        (np.isnan(weights[cases]), "no weight"),
        (differs, "another weight than an earlier row of its sequence"),
        (is_given & (weights[cases] < 0), "a negative weight"),
    ):
        if is_wrong.any():
            raise InputError(
                f"Row {frame.index[is_wrong.argmax()]} has {fault} in the column {column.name!r}. ",
                Argument("weight_column", ...),
                " needs one number from 0 up for each sequence.",
            )
    return weights
