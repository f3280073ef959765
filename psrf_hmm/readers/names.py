"""Finding a table's columns by their names or places."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from psrf_hmm.errors import Argument, InputError

MONTH = (
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|"
    r"oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_COUNTER = re.compile(rf"\d+(st|nd|rd|th)?|(?<![a-z])({MONTH})(?![a-z])")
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
            raise InputError(
                f"{len(places)} columns are named {column!r}. Give ", argument, f" one of {places}."
            )
        if places:
            return places[0]
    if is_place(column) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    raise InputError(f"There is no column {column!r}. Give ", argument, f" one of {listed(names)}.")


def places_of(columns: Any, names: Sequence[Any], option: str) -> list[int]:
    """Return the indices of a list of columns, or of a text such as ``"a,b"`` or ``"first:last"``."""
    if isinstance(columns, slice):
        if not any(isinstance(end, str) for end in (columns.start, columns.stop)):
            return list(range(len(names))[columns])
        return _span(columns.start, columns.stop, names, option)[:: columns.step]
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return [place for column in columns for place in places_of(column, names, option)]
    if isinstance(columns, str) and spelled(columns) not in map(spelled, names):
        if "," in columns:
            return places_of(list(map(str.strip, columns.split(","))), names, option)
        if columns.count(":") == 1:
            first, last = columns.split(":")
            return _span(first or None, last or None, names, option)
    return [place_of(columns, names, option)]


def _span(first: Any, last: Any, names: Sequence[Any], option: str) -> list[int]:
    start = 0 if first is None else place_of(first, names, option)
    stop = len(names) - 1 if last is None else place_of(last, names, option)
    if start > stop:
        raise InputError(
            f"The column {names[start]!r} comes after {names[stop]!r}. Swap them in ",
            Argument(option, ...),
            " or, if the table runs backwards in time, list each step there." if option == "columns" else ".",
        )
    return list(range(start, stop + 1))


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


def series_in(names: Sequence[Any]) -> list[int]:
    """Return the places of the most names that differ only in a number or a month, if there are several."""
    shapes = [_COUNTER.sub("#", spelled(name)) for name in names]
    [(shape, count)] = Counter(each for each in shapes if "#" in each).most_common(1) or [("", 0)]
    return [place for place, each in enumerate(shapes) if each == shape and count > 1]


def listed(names: Sequence[Any]) -> str:
    """Return the names for a message, without the middle of a long list."""
    shown = [repr(name)[:40] for name in names]
    if len(shown) > _NAMES_SHOWN:
        shown[_NAMES_SHOWN - 2 : -2] = ["..."]
    return ", ".join(shown)
