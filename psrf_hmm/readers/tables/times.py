"""Sorting the events of a log by a column of numbers, dates or times."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.readers.tables.grid import MONTHS

Keys = NDArray[Any]

# Only these shapes are read. A lenient parser would find some date in almost any text.
_DATES = (
    r"(?P<year>\d{4})(?:[-/.:] ?(?P<month>\d\d?)(?:[-/.:] ?(?P<day>\d\d?)\.?)?|-?q(?P<quarter>[1-4]))?",
    r"(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)",
    r"(?P<year>\d{4})(?P<month>[01]\d)(?P<day>\d\d)",
    r"(?P<first>\d\d)(?P<second>\d\d)(?P<year>\d{4})",
    r"(?P<month>\d\d?)[-/.](?P<year>\d{4})",
    r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?(?: of)?[-/ ]?(?P<month>[a-z]{3,9})\.?,?[-/ ]?(?P<year>\d{4}|\d\d)",
    r"(?P<month>[a-z]{3,9})\.?[-/ ]?(?:(?P<day>\d\d?)(?:st|nd|rd|th)?,?[-/ ])?(?P<year>\d{4})",
    r"(?P<year>\d{4})[-/ ](?P<month>[a-z]{3,9})(?:[-/ ](?P<day>\d\d?))?",
)
_CLOCK = (
    r"(?P<hour>\d\d?)(?:(?:(?P<colon>:)|(?<=\d\d))(?P<minute>\d\d)(?:(?(colon):)(?P<seconds>\d\d(?:[.,]\d+)?))?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
    r"(?(minute) ?(?P<zone>z|utc|gmt|"
    r"(?:utc|gmt)?(?P<east>[-+](?:0?\d|1[0-4]))(?::?(?P<east_minutes>\d\d))?(?: utc)?)?)"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_SHAPES = [
    *(re.compile(rf"{_WEEKDAY}{date}(?:(?:t|,? (?:at |- )?|(?<=\d{{4}}):){_CLOCK})?") for date in _DATES),
    *(re.compile(rf"(?=\d\d?:){_CLOCK},? {_WEEKDAY}{date}") for date in _DATES),
    re.compile(
        rf"{_WEEKDAY}(?P<month>[a-z]{{3}}) (?P<day>\d\d?) {_CLOCK} (?P<year>\d{{4}})"
    ),  # As ctime writes.
]
_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?"
_ONLY_CLOCK = r"\d\d?:\d\d.*"
_NUMBER_OR_DATE = r"\d\d?\.(?:19|20)\d\d|[0-3]\d[0-3]\d(?:19|20)\d\d"
_MONTH_OF = {name[:size]: at for at, name in enumerate(MONTHS, 1) for size in (3, 4, 9)}
_WIDEST_SHORT_YEARS = 70  # Years of two digits that lie further apart may rather be of one century.
_LAST_SHORT_YEAR = 68  # As in strptime, 68 is 2068 and 69 is 1969.
_SAY_DATE_ORDER = (
    "Say which, as in ",
    Argument("date_format", "%d/%m/%Y %H:%M"),
    " or ",
    Argument("date_format", "%m/%d/%Y"),
    ", and write years with four digits.",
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
        readings = number_readings(distinct, decimal_comma) or _date_readings(distinct)
        if distinct.str.fullmatch(_NUMBER_OR_DATE).all():
            readings |= _date_readings(distinct)
    complete = {name: keys for name, keys in readings.items() if keys.notna().all()}
    if not complete:
        nearest = min(readings.values(), key=lambda keys: keys.isna().sum())
        raise InputError(
            f"{cell_at(distinct, int(nearest.isna().argmax()))} is not a number or a time like the others. "
            "Correct it, or say how times are written, as in ",
            Argument("date_format", "%d/%m/%Y %H:%M"),
            ".",
        )
    orders = [np.lexsort((pd.factorize(keys, sort=True)[0][places], cases)) for keys in complete.values()]
    for other in orders[1:]:
        if (differs := other != orders[0]).any():
            are_dates = not all("decimal" in name for name in complete)
            raise InputError(
                f"{cell_at(texts, orders[0][differs.argmax()])} is ambiguous: it could have "
                f"{' or '.join(complete)}, and the order of events depends on which. ",
                *(_SAY_DATE_ORDER if are_dates else ["Write the numbers without separators of thousands."]),
            )
    return orders[0]


def clock_times(texts: pd.Series, date_format: str | None) -> pd.Series:
    """Return the times as the clock on the wall showed them, with NaT for a text that is not a time."""
    if date_format is not None:
        return _instants(texts, date_format, on_wall=True)
    readings = _date_readings(texts, on_wall=True)
    best, *others = sorted(readings, key=lambda name: readings[name].isna().sum())
    for other in others:
        if readings[other].notna().all() and (differs := readings[other] != readings[best]).any():
            raise InputError(
                f"{cell_at(texts, int(differs.argmax()))} is ambiguous: it could have {best} or {other}. ",
                *_SAY_DATE_ORDER,
            )
    return readings[best]


def cell_at(texts: pd.Series, place: int) -> str:
    """Name a cell, for the start of a message."""
    return f"In row {texts.index[place]}, {texts.iloc[place][:40]!r} in the column {texts.name!r}"


def number_readings(texts: pd.Series, decimal_comma: bool) -> dict[str, pd.Series]:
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


def _date_readings(texts: pd.Series, on_wall: bool = False) -> dict[str, pd.Series]:
    """Return each way to read the texts as times. A text of no known shape gives NaT."""
    if texts.str.fullmatch(_ISO).all() or texts.str.fullmatch(_ISO + r"(?<=:\d\d)(?:Z|[-+]\d\d:\d\d)").all():
        return {"a date": _instants(texts, "ISO8601", on_wall)}
    on_day = "2000-01-01 " * bool(texts.str.fullmatch(_ONLY_CLOCK).all())
    fields = [_fields(on_day + text) for text in texts]
    if not on_wall and any("zone" in each for each in fields):
        for place, each in enumerate(fields):
            if each and "zone" not in each:
                raise InputError(
                    f"{cell_at(texts, place)} has no time zone, and others have one. Give every time its "
                    "offset, such as +01:00."
                )
    orders = {"a date": ("year", "month", "day")}
    if any("first" in each for each in fields):
        orders = {
            "the day first": ("year", "second", "first"),
            "the month first": ("year", "first", "second"),
        }
        if texts.str.match(r"\d\d[-/.]\d\d[-/.]\d\d(?!\d)").all():
            orders["the year first"] = ("first", "second", "year")

    def reading(order: tuple[str, ...], last_short_year: int) -> pd.Series:
        written = [_iso(each, order, last_short_year) for each in fields]
        return _instants(pd.Series(written, texts.index, object), "ISO8601", on_wall)

    readings = {name: reading(order, _LAST_SHORT_YEAR) for name, order in orders.items()}
    for name, order in orders.items():
        if np.ptp(readings[name].dt.year.to_numpy()) > _WIDEST_SHORT_YEARS:
            readings[f"{name} in the 1900s"] = reading(order, -1)
    return readings


def _fields(text: str) -> dict[str, str]:
    text = " ".join(text.lower().split())
    found = next(filter(None, (shape.fullmatch(text) for shape in _SHAPES)), None)
    fields = {name: value for name, value in found.groupdict().items() if value} if found else {}
    # A clock follows only a whole date, so that no part of a date can pass for an hour.
    return {} if "hour" in fields and fields.keys().isdisjoint(("day", "first")) else fields


def _iso(fields: dict[str, str], order: tuple[str, ...], last_short_year: int) -> str | None:
    """Write a time as ISO 8601 does. ``order`` names the year, month and day of a date like 01/02/03."""
    year, month, day = (
        fields.get(name, "1") for name in (order if "first" in fields else ("year", "month", "day"))
    )
    if "quarter" in fields:
        month = str(3 * int(fields["quarter"]) - 2)
    hour = int(fields.get("hour", 0))
    if not fields or (fields.get("half") == "a" and hour > 12) or ("half" in fields and hour > 23):
        return None
    if "half" in fields:
        hour = hour % 12 + 12 * (fields["half"] == "p")
    if len(year) == 2:
        year = ("20" if int(year) <= last_short_year else "19") + year
    east = fields.get("east", "+0")
    return (
        f"{year}-{_MONTH_OF.get(month, month):0>2}-{day:0>2}T{hour:02}:{fields.get('minute', '00')}:"
        f"{fields.get('seconds', '00').replace(',', '.')}"
        f"{east[0]}{east[1:]:0>2}:{fields.get('east_minutes', '00')}"
    )


def _instants(texts: pd.Series, date_format: str, on_wall: bool = False) -> pd.Series:
    """Parse times. ``on_wall`` leaves out the offsets that end them, in place of converting to UTC."""
    zoneless = re.sub(r" ?%[zZ]$", "", date_format) if on_wall else date_format
    loose = {} if zoneless == date_format else {"exact": False}
    if on_wall and date_format == "ISO8601":
        texts = texts.replace(r"(?:Z|[-+]\d\d:\d\d)$", "", regex=True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", FutureWarning)  # pandas 2 drops an unknown zone with a warning.
            times = pd.to_datetime(texts, format=zoneless, utc=True, errors="coerce", **loose)
            return times.dt.tz_localize(None)
    except (ValueError, re.error, FutureWarning) as error:
        raise InputError(
            f"The times cannot be read ({error}). Check them and ", Argument("date_format", ...), "."
        ) from None
