"""Each way to read a column of texts as numbers or as times. A text that does not fit is blank."""

import re
import warnings
from functools import reduce

import numpy as np
import pandas as pd

from psrf_hmm.readers.names import MONTH
from psrf_hmm.readers.options import refusal

Readings = dict[str, pd.Series]
MARKS = {".": "a decimal point", ",": "a decimal comma"}

_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?"
_CLOCK = re.compile(
    r"(?:^|[ t]|(?<=\d{4}):(?=\d\d:\d\d:))([01]?\d|2[0-3])"
    r"(?::([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?|(?= ?[ap]m))"
    r"(?: ?([ap])\.?m\.?)?( ?(?:z|utc|gmt|(?:utc|gmt)?([-+])(0?\d|1[0-4])(?::?(\d\d))?(?: utc)?))?(?=,? |$)"
)
_FILLER = re.compile(r"\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|of|at)\b|(?<=\d)(?:st|nd|rd|th)\b")
# Only these shapes are read, with any punctuation. A lenient parser would find a date in almost any text.
_DATES = ("%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y", "%Y %b %d", "%Y %b")
_ORDERS = {
    "the day first": ("%d %m %Y", "%d %m %y"),
    "the month first": ("%m %d %Y", "%m %d %y"),
    "the year first": ("%y %m %d",),
}
_WIDEST_SHORT_YEARS = 70  # Years of two digits that lie further apart may rather be of one century.


def number_readings(texts: pd.Series, may_have_comma: bool = False) -> Readings:
    """Return the numbers under each decimal mark. Plain ones have one reading, unless ``may_have_comma``."""
    if not may_have_comma and (plain := pd.to_numeric(texts, errors="coerce")).notna().all():
        return {MARKS["."]: plain}
    if len(signs := set(re.findall("[$€£¥]", "".join(texts)))) == 1:  # Two currencies are not one scale.
        texts = texts.str.replace(
            rf"^([-−]?)[{signs.copy().pop()}]\s?|\s?[{signs.pop()}]$", r"\1", regex=True
        )
    texts, readings = texts.str.replace("^[−–]", "-", regex=True), {}
    for point, group in (".,", ",."):
        groups = f"[{group} '’\u00a0\u202f]"
        whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:{groups}\d{{3}})+)"
        is_number = texts.str.fullmatch(rf"(?i)[-+]?(?:{whole}(?:[{point}]\d*)?(?:e[-+]?\d+)?|inf|infinity)")
        digits = texts.where(is_number, "").str.replace(groups, "", regex=True).str.replace(point, ".")
        readings[MARKS[point]] = pd.to_numeric(digits, errors="coerce")
    return readings


def time_readings(texts: pd.Series, date_format: str | None = None) -> tuple[Readings, pd.Series]:
    """Return the instants under each order of day and month, and each offset in seconds, or NaN for none."""
    if date_format is not None and (instants := _parsed(texts, date_format)).notna().any():
        on_wall = _parsed(texts, re.sub(r" ?%[zZ]$", "", date_format), exact=False)
        offsets = (on_wall - instants).dt.total_seconds()
        return {"the given format": instants}, offsets if "%z" in date_format.lower() else offsets * np.nan
    if texts.str.fullmatch(_ISO).all():
        return {"a date": _parsed(texts, "ISO8601")}, pd.Series(np.nan, texts.index)
    parts = pd.DataFrame(map(_split, texts), texts.index, ["date", "seconds", "offset"])
    codes, dates = pd.factorize(parts["date"])
    days = _date_readings(pd.Series(dates, dtype=object), date_format)
    since = pd.to_timedelta((1e6 * (parts["seconds"] - parts["offset"].fillna(0))).round(), "us")
    return {name: since + each.to_numpy()[codes] for name, each in days.items()}, parts["offset"]


def is_clock(text: str, has_date: bool) -> bool:
    """Say whether a text is a time of day. 18.00.00 is one only if the table ``has_date`` elsewhere."""
    return bool(_CLOCK.fullmatch(text.lower().replace(".", ":", 2 * (has_date and ":" not in text))))


def _split(text: str) -> tuple[str, float, float]:
    """Return the date as it is written, the seconds since its midnight, and the offset."""
    text = " ".join(text.lower().split())
    text = re.sub(r"^(\d{8})[t ]?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4", text)
    text = re.sub(r"(?<=\d) (\d\d?)\.(\d\d)\.(\d\d)$", r" \1:\2:\3", text)
    if not (clock := _CLOCK.search(text)):
        return text, 0, np.nan
    hour, minute, second, half, zone, sign, east, east_minutes = clock.groups("")
    hours = int(hour) % 12 + 12 * (half == "p") if half and int(hour) <= 12 else int(hour)
    seconds = 3600 * hours + 60 * int(minute or 0) + float(second.replace(",", ".") or 0)
    offset = int(f"{sign}1") * (3600 * int(east or 0) + 60 * int(east_minutes or 0)) if zone else np.nan
    return f"{text[: clock.start()]} {text[clock.end() :]}".strip(), seconds, offset


def _date_readings(dates: pd.Series, date_format: str | None) -> Readings:
    if dates.eq("").all():
        return {"a date": _parsed(dates + "2000", "%Y")}
    if date_format is not None:  # It may describe the date alone, or a file that was saved otherwise.
        given = _parsed(dates, re.sub(r"[ T]%[HI].*", "", date_format))
        return {"the given format": given if given.notna().any() else _parsed(dates, "%Y-%m-%d")}
    words = dates.map(_words).astype(object)

    def parsed(formats: tuple[str, ...]) -> pd.Series:
        return reduce(pd.Series.fillna, (_parsed(words, each) for each in formats))

    plain, readings = parsed(_DATES), {}
    for name, formats in _ORDERS.items() if plain.isna().any() else ():
        if name != "the year first" or words.str.fullmatch(r"\d\d \d\d \d\d").all():
            readings[name] = plain.fillna(parsed(formats))
    readings = readings or {"a date": plain}
    for name, days in list(readings.items()) if not words.str.contains(r"\d{4}").any() else ():
        if np.ptp(days.dt.year.to_numpy()) > _WIDEST_SHORT_YEARS:
            readings[f"{name} in the 1900s"] = days.mask(
                days.dt.year >= 2000, days - pd.DateOffset(years=100)
            )
    return readings


def _words(date: str) -> str:
    """Return a date's numbers and its month between single spaces, so that few formats cover all."""
    date = re.sub(r"^((?:19|20)\d\d)([01]\d)(\d\d)$", r"\1 \2 \3", date)
    date = re.sub(r"^(\d\d)(\d\d)(\d{4})$", r"\1 \2 \3", _FILLER.sub(" ", date))
    date = re.sub(r"q([1-4])\b", lambda quarter: f" {3 * int(quarter[1]) - 2} ", date)
    words = [word[:3] if re.fullmatch(MONTH, word) else word for word in re.findall(r"\d+|[^\W\d]+", date)]
    return "" if re.match(r"\d\d?:", date) else " ".join(words)


def _parsed(texts: pd.Series, date_format: str, **how: bool) -> pd.Series:
    """Return instants in UTC. pandas would read the words now and today, whatever the format."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", FutureWarning)  # pandas 2 drops an unknown zone with a warning.
            texts = texts.mask(texts.isin(["now", "today"]), "")
            times = pd.to_datetime(texts, format=date_format, utc=True, errors="coerce", **how)
    except (ValueError, re.error, FutureWarning) as error:
        raise refusal(f"The times cannot be read ({error}). Check them and `date_format=`.") from None
    return times.dt.tz_localize(None)
