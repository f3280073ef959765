"""Sorting the events of a log by a column of numbers, dates or times."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import Argument, InputError

Keys = NDArray[Any]

_SHORT_DATE = r"^(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d{2})(?!\d),?"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
# Only whole dates are parsed, because the parser would invent a missing year.
_WHOLE_DATE = r"\d{4}|^\d{1,2}[- ][A-Za-z]{3,9}[- ]\d\d\b"
_ZONE = r"\d:?\d\d(?:\.\d+)?(?: ?[AaPp][Mm])? ?(?:Z|UTC|GMT)$|(?::|T\d).*[-+]\d\d?(?::?\d\d)?$"
_LAST_SHORT_YEAR = 68  # As in strptime, 68 is 2068 and 69 is 1969.
_SAY_DATE_ORDER = (
    "Say which, as in ",
    Argument("date_format", "%d/%m/%Y %H:%M"),
    " or ",
    Argument("date_format", "%m/%d/%Y"),
    ".",
)


def event_order(cases: Indices, times: pd.Series, date_format: str | None, decimal_comma: bool) -> Indices:
    """Return the rows by case and then by time, with ties in the order of the table.

    Text that can be read in several ways is accepted if all give the same order. ``decimal_comma`` says that
    the table may come from a place where 1.234 is a whole number.
    """
    if isinstance(times.dtype, pd.CategoricalDtype):
        times = times.cat.codes if times.cat.ordered else times.astype(object)
    times = times.infer_objects()
    if times.dtype.kind in "biufmM" or isinstance(times.dtype, pd.PeriodDtype):
        return np.lexsort((pd.factorize(times, sort=True)[0], cases))
    texts = times.astype(str).str.strip()
    distinct = texts.drop_duplicates()
    places = pd.Index(distinct).get_indexer(texts)
    if date_format is not None:
        readings = {date_format: _instants(distinct, date_format)}
    else:
        readings = _number_readings(distinct, decimal_comma) or _date_readings(distinct)
    complete = {name: keys for name, keys in readings.items() if keys.notna().all()}
    if not complete:
        nearest = min(readings.values(), key=lambda keys: keys.isna().sum())
        raise InputError(
            f"{_cell(distinct, int(nearest.isna().argmax()))} is not a number or a time like the others. "
            "Correct it, or say how times are written, as in ",
            Argument("date_format", "%d/%m/%Y %H:%M"),
            ".",
        )
    orders = [np.lexsort((pd.factorize(keys, sort=True)[0][places], cases)) for keys in complete.values()]
    for other in orders[1:]:
        if (differs := other != orders[0]).any():
            are_dates = "the day first" in complete or "the month first" in complete
            raise InputError(
                f"{_cell(texts, orders[0][differs.argmax()])} is ambiguous: it could have "
                f"{' or '.join(complete)}, and the order of events depends on which. ",
                *(_SAY_DATE_ORDER if are_dates else ["Write the numbers without separators of thousands."]),
            )
    return orders[0]


def _cell(texts: pd.Series, place: int) -> str:
    return f"In row {texts.index[place]}, {texts.iloc[place][:40]!r} in the column {texts.name!r}"


def _number_readings(texts: pd.Series, decimal_comma: bool) -> dict[str, pd.Series]:
    """Return the readings as numbers, or none if most texts are not numbers."""
    if not decimal_comma and (plain := pd.to_numeric(texts, errors="coerce")).notna().all():
        return {"a decimal point": plain}
    readings = {}
    for name, point, group in (("a decimal point", ".", ","), ("a decimal comma", ",", ".")):
        groups = f"[{group} '\u00a0\u202f]"
        whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:{groups}\d{{3}})+)"
        is_number = texts.str.fullmatch(rf"[-+]?{whole}(?:{re.escape(point)}\d*)?(?:[eE][-+]?\d+)?")
        if is_number.mean() > 0.5:
            digits = texts.where(is_number).str.replace(groups, "", regex=True).str.replace(point, ".")
            readings[name] = pd.to_numeric(digits, errors="coerce")
    return readings


def _date_readings(texts: pd.Series) -> dict[str, pd.Series]:
    has_zone = texts.str.contains(_ZONE)
    if has_zone.any() and not has_zone.all():
        raise InputError(
            f"{_cell(texts, int(has_zone.argmin()))} has no time zone, and others have one. Give every time "
            "its offset, such as +01:00."
        )
    if texts.str.fullmatch(_CLOCK).all():
        return {"a clock": _dates("2000-01-01 " + texts)}
    # Parsers read GMT+2 as POSIX does, two hours behind, where people mean two hours ahead.
    texts = texts.str.replace(r"(?:UTC|GMT)(?=[-+]\d)", "", regex=True)
    if not texts.str.match(_SHORT_DATE).any():
        return {"a date": _dates(texts)}

    def reading(year: int, month: int, day: int) -> pd.Series:
        def iso(date: re.Match[str]) -> str:
            number = int(date[year])
            if len(date[year]) <= 2:
                number += 2000 if number <= _LAST_SHORT_YEAR else 1900
            return f"{number}-{date[month]:0>2}-{date[day]:0>2}"

        return _dates(texts.str.replace(_SHORT_DATE, iso, regex=True))

    readings = {"the day first": reading(3, 2, 1), "the month first": reading(3, 1, 2)}
    if texts.str.match(r"\d\d[-/.]\d\d[-/.]\d\d(?!\d)").all():
        readings["the year first"] = reading(1, 2, 3)
    return readings


def _dates(texts: pd.Series) -> pd.Series:
    """Read dates that have the year first or name the month. Others give NaT."""
    texts = texts.where(texts.str.contains(_WHOLE_DATE))
    instants = _instants(texts, "ISO8601")
    if instants.notna().all():
        return instants
    # The lenient parser would swap a month past 12 with the day.
    return _instants(texts.mask(texts.str.match(r"\d{4}[-/.](?:1[3-9]|[2-9]\d)", na=False)), "mixed")


def _instants(texts: pd.Series, date_format: str) -> pd.Series:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", FutureWarning)  # pandas 2 drops an unknown zone with a warning.
            return pd.to_datetime(texts, format=date_format, utc=True, errors="coerce")
    except (ValueError, re.error, FutureWarning) as error:
        raise InputError(
            f"The times cannot be read ({error}). Check them and ", Argument("date_format", ...), "."
        ) from None
