"""Finding a table's columns by their names or places."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from psrf_hmm.errors import Argument, InputError

_MONTH = r"(jan|febr?)(uary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|(sept?|oct|nov|dec)([eo]m?ber)?"
_COUNTER = re.compile(rf"\d+(st|nd|rd|th)?|(?<![a-z])({_MONTH})(?![a-z])")
_NAMES_SHOWN = 20


def spelled(name: Any) -> str:
    """Return a name in the form in which it is matched."""
    return str(name).strip().casefold()


def place_of(column: Any, names: Sequence[Any], option: str) -> int:
    """Return the index of a column that is given by name or by index. Errors name the argument ``option``."""
    argument = Argument(option, ...)
    for spell in (str, spelled):
        places = [place for place, name in enumerate(names) if spell(name) == spell(column)]
        if len(places) > 1:
            raise InputError(f"Several columns are named {column!r}. Give ", argument, f" one of {places}.")
        if places:
            return places[0]
    if is_place(column) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    raise InputError(f"There is no column {column!r}. Give ", argument, f" one of {listed(names)}.")


def places_of(columns: Any, names: Sequence[Any], option: str) -> list[int]:
    """Return the indices of a list of columns, or of a text such as ``"a,b"`` or ``"first:last"``."""
    if isinstance(columns, str) and spelled(columns) not in map(spelled, names):
        if "," in columns:
            columns = list(map(str.strip, columns.split(",")))
        elif columns.count(":") == 1:
            columns = slice(*(end or None for end in columns.split(":")))
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return [place for column in columns for place in places_of(column, names, option)]
    if not isinstance(columns, slice):
        return [place_of(columns, names, option)]
    if not any(isinstance(end, str) for end in (columns.start, columns.stop)):
        return list(range(len(names))[columns])
    start = 0 if columns.start is None else place_of(columns.start, names, option)
    stop = len(names) - 1 if columns.stop is None else place_of(columns.stop, names, option)
    if start > stop:
        raise InputError(f"{names[start]!r} comes after {names[stop]!r}. Mend ", Argument(option, ...), ".")
    return list(range(start, stop + 1, columns.step or 1))


def names_in(columns: Any) -> set[str]:
    """Return what may be names of columns, as ``spelled``, in anything that ``places_of`` takes."""
    if isinstance(columns, slice):
        return names_in([columns.start, columns.stop])
    if isinstance(columns, str):
        parts = [columns, *re.split("[,+]", columns), *re.split("[,:]", columns)]
        return {spelled(part) for part in parts if not is_place(part)} - {""}
    return set().union(*map(names_in, columns)) if isinstance(columns, Iterable) else set()


def is_place(column: Any) -> bool:
    """Say whether a column could be an index."""
    return isinstance(column, Integral) or bool(re.fullmatch(r"-?[0-9]{1,9}", str(column).strip()))


def shape_of(name: Any) -> str:
    """Return a name with # in place of its numbers and months."""
    return _COUNTER.sub("#", spelled(name))


def series_in(names: Sequence[Any]) -> list[int]:
    """Return the places of the most names that differ only in a number or a month, if there are several."""
    shapes = list(map(shape_of, names))
    [(shape, count)] = Counter(each for each in shapes if "#" in each).most_common(1) or [("", 0)]
    return [place for place, each in enumerate(shapes) if each == shape and count > 1]


def listed(names: Sequence[Any]) -> str:
    """Return the names for a message, without the middle of a long list."""
    shown = [repr(name)[:40] for name in names]
    return ", ".join([*shown[: _NAMES_SHOWN - 2], "...", *shown[-2:]] if shown[_NAMES_SHOWN:] else shown)
