"""Reading a column of a table as numbers, times or categories."""

import numpy as np
import pandas as pd

from psrf_hmm.errors import Argument, warn
from psrf_hmm.readers.options import Options
from psrf_hmm.readers.tables.cells import numbers_of
from psrf_hmm.readers.tables.times import cell_at, clock_times, number_readings
from psrf_hmm.sequences.columns import TRUTHS

_NOT_KNOWN = r"(?i)n/?a|n\.a\.|#n/a|#(?:div/0|value|num|ref)!|<na>|nan|nat|null|none|[-–.?]"
_INFINITE = r"(?i)[-+]?inf(?:inity)?"
_CODE = r"0\d+"  # As among labels, 007 is a name.
_AMOUNT = r"-?[$€£¥] ?-?\d[\d.,]*|-?\d[\d.,]*(?:\s?[%$€£¥]|\s[^\W\d]{1,4})"
_COMPACT_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
_MOST_SECONDS = 9e9  # The year 2255. A larger count since 1970 is of milliseconds or a finer unit.


def values_of(column: pd.Series, options: Options, decimal_comma: bool, is_order: bool) -> pd.Series:
    """Return the cells as floats, times or labels, with NaN where nothing is known.

    A DataFrame's numbers, times and categoricals keep their types. The column that orders events is a time.
    """
    column = column.infer_objects()
    if options.missing:
        spelled = column.astype(str).str.strip()
        column = column.mask(
            spelled.isin(options.missing)
            | spelled.str.replace(r"\.0+$", "", regex=True).isin(options.missing)
        )
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "M" or (
        isinstance(column.dtype, pd.CategoricalDtype) and (column.cat.ordered or not is_order)
    ):
        return column
    if column.dtype.kind == "m":
        values = column.dt.total_seconds()
    elif column.dtype.kind in "biuf" and not is_order:
        values = column.astype(float)
    else:
        texts = column.astype(object).where(column.notna(), "").astype(str).str.strip()
        distinct = texts[texts != ""].drop_duplicates()
        meanings = _meanings(distinct, options, decimal_comma, is_order)
        values = meanings.reindex(texts).set_axis(column.index)
    return _as_times(values) if is_order and values.dtype.kind == "f" else values


def is_number_or_blank(texts: pd.Series) -> pd.Series:
    """Mark the texts that could stand in a column of numbers, with either decimal mark."""
    return texts.str.fullmatch(rf"{_NOT_KNOWN}|(?:[-+]?[.,]?\d[\d.,' ]*(?:e[-+]?\d+)?)?").astype(bool)


def _meanings(texts: pd.Series, options: Options, decimal_comma: bool, is_order: bool) -> pd.Series:
    """Return what each distinct text stands for, indexed by the text. Those left out are not known."""
    known = texts[~texts.str.fullmatch(_NOT_KNOWN).astype(bool)]
    if known.str.lower().isin(list(TRUTHS)).all():
        return known.str.lower().map(TRUTHS).astype(float).set_axis(known)
    if options.date_format and (times := clock_times(known, options.date_format)).notna().all():
        return times.set_axis(known)
    is_infinite = known.str.fullmatch(_INFINITE).to_numpy(bool)
    finite = known[~is_infinite]
    readings = list(number_readings(finite, decimal_comma).values())
    is_date = is_order and known.str.fullmatch(_COMPACT_DATE).all()
    if not is_date and any(reading.notna().all() for reading in readings):
        if not is_order and known.str.fullmatch(_CODE).any():
            return known.set_axis(known)
        numbers = np.full(len(known), np.inf)
        numbers[~is_infinite] = numbers_of(finite, decimal_comma)
        return pd.Series(numbers, known)
    times = clock_times(known, None)
    if times.notna().all():
        return times.set_axis(known)
    _warn_of_categories([*(("number", finite, each) for each in readings), ("time", known, times)], known)
    return texts.set_axis(texts)


def _warn_of_categories(readings: list[tuple[str, pd.Series, pd.Series]], texts: pd.Series) -> None:
    """Point out categories that were probably meant as numbers or times, and nearly read as such."""
    for kind, cells, reading in readings:
        if reading.notna().mean() > 0.5:
            odd = int(reading.isna().argmax())
            warn(
                f"{cell_at(cells, odd)} is not a {kind} like the others, so the column is read as "
                "categories. Correct it or, if it means that nothing is known, give ",
                Argument("missing", cells.iloc[odd][:40]),
                ".",
            )
            return
    if texts.str.fullmatch(_AMOUNT).all() and texts.str.replace(r"[-\d.,]", "", regex=True).nunique() == 1:
        warn(
            f"{cell_at(texts, 0)} has a unit, so the column is read as categories. For numbers, take the "
            "unit out of the cells."
        )


def _as_times(numbers: pd.Series) -> pd.Series:
    """Read numbers that order events as seconds since 1970, which keeps the waits between them."""
    if np.isinf(numbers).any():
        return numbers
    while numbers.abs().max() > _MOST_SECONDS:
        numbers = numbers / 1000
    return pd.to_datetime(numbers, unit="s")
