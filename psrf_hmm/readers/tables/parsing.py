"""Each way to read a column of texts as numbers or as times. A text that does not fit is blank."""

import re
import warnings
from functools import reduce

import numpy as np
import pandas as pd

from psrf_hmm.readers.options import refusal
from psrf_hmm.readers.tables.grid import FIRST_ROWS

Readings = dict[str, pd.Series]
MARKS = {".": "a decimal point", ",": "a decimal comma"}
CURRENCY = "[$€£¥₹₩₽₺]"

_ISO = r"\d{4}-\d\d-\d\d(?:[T ][01]\d:\d\d|[T ]2[0-3]:\d\d|$)(?::\d\d(?:\.\d+)?)?"
_COMPACT = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d{6})?"
_CLOCK = re.compile(
    r"(?:^|[ t]|(?<=\d{4}):(?=\d\d:\d\d:))([01]?\d|2[0-3]|24(?=:00))"
    r"(?::([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?|(?= ?[ap]m))"
    r"(?: ?([ap])\.? ?m\.?)?( ?(?:z|utc|gmt|(?:utc|gmt)?([-+])(0?\d|1[0-4])(?::?(\d\d))?(?: utc)?))?(?=,? |$)"
)
_FILLER = r"\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|of|at|de)\b|(?<=\d)(?:st|nd|rd|th|m(?=\d\d$)|[年月日])"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_STEMS = re.compile(  # How each month begins in the languages of western Europe.
    "(j[aä]n|ene|genn)|(f[eé][bv])|(m[aä]r|mrz|maa)|(a[pbv]r)|(m[ae][yi]|magg)|(jui?n|giu)|(jui?l|lug)|"
    "(aug|ago|ao[uû])|(se[pt])|(o[ckut]t)|(nov)|(d[eéi][cz])"
)
# Only these shapes are read, with any punctuation. A lenient parser would find a date in almost any text.
_DATES = ("%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y", "%Y %b %d", "%Y %b")
_ORDERS = {"the day first": ("%d %m %Y", "%d %m %y"), "the month first": ("%m %d %Y", "%m %d %y")}
# What is surely meant as a time, even if it cannot be read: it has a time of day, a month or a week.
_DAY = rf"(?:{'|'.join(_MONTHS)})[- ]+\d\d?(?:,? '?\d\d)?|\d{{4}}-?w\d\d"
_TIMELIKE = rf"(?i){_DAY}|(?:.{{0,12}}(?:{_DAY}|\d{{4}})|\d+[-/.]\d\S*)[ t]\d\d?:\d\d.{{0,16}}"
_WIDEST_SHORT_YEARS = 70  # Years of two digits that lie further apart may rather be of one century.


def share(readings: Readings) -> float:
    """Return the share of the texts that the best reading fits."""
    return max((each.notna().mean() for each in readings.values()), default=0)


def held_by(texts: pd.Series, date_format: str | None) -> str | None:
    """Say whether the first texts are mostly a "number", a "date" or a "clock", or other "digits"."""
    texts = texts.head(FIRST_ROWS)
    if not texts.str.contains(r"\d").mean() > 0.5:
        return None
    is_given = date_format is not None and _parsed(texts, date_format).notna().mean() > 0.5
    if not is_given and share(number_readings(texts)) > 0.5 and not texts.str.fullmatch(_COMPACT).all():
        return "number"
    if np.mean([bool(_CLOCK.fullmatch(" ".join(text.lower().split()))) for text in texts]) > 0.5:
        return "clock"
    is_date = texts.str.fullmatch(_TIMELIKE).all() or share(time_readings(texts, date_format)[0]) > 0.5
    return "date" if is_date else "digits"


def number_readings(texts: pd.Series, may_have_comma: bool = False) -> Readings:
    """Return the numbers under each decimal mark. Plain ones have one reading, unless ``may_have_comma``."""
    if not may_have_comma and (plain := pd.to_numeric(texts, errors="coerce")).notna().all():
        return {MARKS["."]: plain}
    if len(set(re.findall(CURRENCY, "".join(texts)))) == 1:  # Two currencies are not one scale.
        texts = texts.str.replace(rf"^([-−]?){CURRENCY}\s?|\s?{CURRENCY}$", r"\1", regex=True)
    texts, readings = texts.str.replace("^[−–]", "-", regex=True), {}
    for point, group in (".,", ",."):
        groups = f"[{group} '’\u00a0\u202f]"
        whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:{groups}\d{{3}})+)"
        is_number = texts.str.fullmatch(rf"(?i)[-+]?(?:{whole}(?:[{point}]\d*)?(?:e[-+]?\d+)?|inf|infinity)")
        digits = texts.where(is_number, "").str.replace(groups, "", regex=True).str.replace(point, ".")
        readings[MARKS[point]] = pd.to_numeric(digits, errors="coerce")
    return readings


def time_readings(texts: pd.Series, date_format: str | None) -> tuple[Readings, pd.Series]:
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


def _split(text: str) -> tuple[str, float, float]:
    """Return the date as it is written, the seconds since its midnight, and the offset."""
    text = re.sub(r"^(\d{8})[t ]?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4", " ".join(text.lower().split()))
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
    # The format may be of the date alone. If it fits nothing, it is that of another column or file.
    if date_format and (given := _parsed(dates, re.sub(r"[ T]%[HI].*", "", date_format))).notna().any():
        return {"the given format": given}
    words = dates.map(_words).astype(object)
    plain = reduce(pd.Series.fillna, (_parsed(words, each) for each in _DATES))
    readings, orders = {}, dict[str, tuple[str, ...]](_ORDERS if plain.isna().any() else {"a date": ()})
    if dates.str.fullmatch(r"\d\d[-/]\d\d[-/]\d\d").all():
        orders["the year first"] = ("%y %m %d",)
    for name, formats in orders.items():
        days = readings[name] = reduce(pd.Series.fillna, (_parsed(words, each) for each in formats), plain)
        years = days.dt.year
        if years.max() - years.min() > _WIDEST_SHORT_YEARS and not words.str.contains(r"\d{4}").any():
            readings[f"{name} in the 1900s"] = days.mask(years >= 2000, days - pd.DateOffset(years=100))
    return readings


def _words(date: str) -> str:
    """Return a date's numbers and its month between single spaces, so that few formats cover all."""
    date = re.sub(r"^((?:19|20)\d\d)([01]\d)(\d\d)$", r"\1 \2 \3", date)
    date = re.sub(r"^(\d\d)(\d\d)(\d{4})$", r"\1 \2 \3", re.sub(_FILLER, " ", date))
    date = re.sub(r"q([1-4])\b", lambda quarter: f" {3 * int(quarter[1]) - 2} ", date)
    words = re.findall(r"\d+|[^\W\d]+", "" if re.match(r"\d\d?:", date) else date)
    return " ".join(_MONTHS[(m.lastindex or 0) - 1] if (m := _STEMS.match(word)) else word for word in words)


def _parsed(texts: pd.Series, date_format: str, **how: bool) -> pd.Series:
    """Return instants in UTC. pandas would read the words now and today, whatever the format."""
    texts = texts.mask(texts.isin(["now", "today"]), "")
    try:
        with warnings.catch_warnings(action="error", category=FutureWarning):  # pandas 2 drops unknown zones.
            times = pd.to_datetime(texts, format=date_format, utc=True, errors="coerce", **how)
    except (ValueError, re.error, FutureWarning) as error:
        raise refusal(f"The times cannot be read ({error}). Check them and `date_format=`.") from None
    return times.dt.tz_localize(None)
