"""Sorting a table that has a step a row into sequences, by an id and a time that may not have been named."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import InputError
from psrf_hmm.readers.names import listed, spelled
from psrf_hmm.readers.options import caution, refusal, worded
from psrf_hmm.readers.tables.grid import ENOUGH_ROWS
from psrf_hmm.readers.tables.table import EPOCH_SECONDS, Table, encoded
from psrf_hmm.sequences.ambiguity import usual_column

Sorting = tuple[Table, Indices, Indices]  # A table that has its order, its rows' cases, and the sorted rows.
_PARTS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
_DOTTED = r"[0-2]?\d\.[0-5]\d\.[0-5]\d"
_DIGITS = r"0|[0-2]?\d[0-5]\d(?:[0-5]\d)?"  # Like the dotted form, 930 is a time only beside a date.
_SETTLE = "Name the order in `order_column=`, or keep that of the rows with `order_column=''`."


def numbers_rows(table: Table, place: int) -> bool:
    """Say whether a column only numbers or names the rows, as a database, pandas or R does."""
    name = spelled(table.names[place])
    if name == "id" or (name == "index" and "0" in table.texts(place).to_numpy()):
        return len(table.frame) > 2 and table[place].is_unique
    return bool(re.fullmatch(r"|unnamed: 0(\.\d+)?", name))


def in_order(table: Table, taken: Collection[int | None], is_lax: bool) -> tuple[Table, int | None, Indices]:
    """Return the table with each sequence's rows together and in order, its id column, and each row's case.

    No column that is ``taken`` is found. If ``is_lax``, an unnamed time that moves no row may have blanks.
    """
    options, named, ids = table.options, table.places("order_column"), table.place("id_column")
    free = [place for place in range(len(table.names)) if place not in (ids, *taken, *named)]
    if options.id_column is None:
        others = {at for at in range(len(table.names)) if at not in free or numbers_rows(table, at)}
        if len(usual := usual_column(table.names, "series", [*others, *table.places("input_columns")])) > 1:
            raise refusal(f"Give `id_column=` one of {listed([table.names[place] for place in usual])}.")
        for ids in usual:
            options.found["id_column"] = table.names[free.pop(free.index(ids))]
    table = table.filled([*named, ids])
    cases = np.zeros(len(table.frame), int) if ids is None else encoded(table[ids]).codes.astype(int)
    named = _completed(table, named, free) if len(named) == 1 else named
    is_open = options.order_column is None
    table, cases, rows = _by_found_time(table, cases, free, is_lax) if is_open else _by(table, named, cases)
    is_lost = {"order_column": not table.order, "id_column": ids is None and set(free) - set(table.order)}
    for option in filter(is_lost.get, is_lost):
        if (name := options.memory.get(option)) and getattr(options, option) is None:
            cause = f"The model's own file was arranged by {listed(np.ravel(name).tolist())}, and this is not"
            caution(f"{cause}. Name a column in `{option}=`, or say that there is none with `{option}=''`.")
    if table.order:
        _check_ties(table, cases, rows, has_ids=ids is not None)
    return table.rows(rows), ids, cases[rows]


def _by(table: Table, order: list[int], cases: Indices) -> Sorting:
    """Sort by some columns. Those that together spell a date, as a day and a time do, each get the whole."""
    keys = order = sorted(order, key=lambda place: table.holds(place) == "clock")
    for count in range(len(order), 1, -1) if any(table.holds(at) != "number" for at in order[1:]) else ():
        first, *rest = map(table.texts, order[:count])
        joined = replace(table, frame=table.frame.copy(deep=False))
        for place in order[:count]:
            joined.frame.isetitem(place, first.str.removesuffix(" 00:00:00").str.cat(rest, " "))
        if joined.holds(order[0]) == "date":
            table, keys = joined, order[count - 1 :]
            break
    rows = np.lexsort([*(table.ranks(place, cases) for place in reversed(keys)), cases])
    return replace(table, order=tuple(order)), cases, rows


def _completed(table: Table, order: list[int], free: list[int]) -> list[int]:
    """Add the column that holds the other half of a date and a time of day."""
    halves = [place for place in free if place not in order and usual_column([table.names[place]], "time")]
    for date, clock in [pair for half in halves for pair in ([*order, half], [half, *order])]:
        is_dotted = spelled(table.names[clock]) == "time" and table.texts(clock).str.fullmatch(_DOTTED).all()
        is_pair = table.holds(date) == "date" and (is_dotted or table.holds(clock) == "clock")
        if is_pair and not table.texts(date).str.contains(r"[1-9]\d?:").any():
            return [date, clock]
    return order


def _by_found_time(table: Table, cases: Indices, free: list[int], is_lax: bool) -> Sorting:
    """Sort by the first time that agrees with the rows, or else by what all the times agree on."""
    as_written, found = (table, cases, np.argsort(cases, kind="stable")), []
    for order in _candidates(table, cases, free):
        is_timed = ~table.blanks(order[0])
        try:
            found.append(_by(table.rows(is_timed), order, cases[is_timed]))
            is_kept = np.array_equal(found[-1][2], np.argsort(cases[is_timed], kind="stable"))
            if is_kept and is_lax and not is_timed.all():
                return as_written
            table.rows(~is_timed).filled(order)
        except InputError as error:
            raise InputError(*error.parts, *worded(f" The column is taken for the time. {_SETTLE}")) from None
        if is_kept:
            del found[:-1]
            break
    if any(not np.array_equal(rows, found[0][2]) for _, _, rows in found):
        names = listed([table.names[timed.order[0]] for timed, _, _ in found])
        raise refusal(f"The times in {names} put the rows in different orders. {_SETTLE}")
    table.options.found["order_column"] = list(map(table.key, found[0][0].order)) if found else None
    return found[0] if found else as_written


def _candidates(table: Table, cases: Indices, free: list[int]) -> list[list[int]]:
    """Return the columns that may be the time: those of a usual name or else of dates, with their parts."""
    holds, is_measured = {place: table.holds(place) for place in free}, table.options.is_measured
    usual = [at for at in usual_column(table.names, "time" if is_measured else "order") if holds.get(at)]
    if is_measured:  # There a number such as a response time may be a channel, and the last column is one.
        may_count = len(free) > 1 or table.options.columns is not None
        usual = [at for at in usual if holds[at] != "number" or (may_count and _is_time(table, at, cases))]
    dates, clocks = ([at for at in free if holds[at] == kind] for kind in ("date", "clock"))
    firsts = [at for at in usual if at in dates] or [at for at in usual if at not in clocks] or dates or usual
    parts = {spelled(table.names[place]).strip("<>"): place for place in free}
    counts = [parts[n] for n in _PARTS if n in parts and (holds[parts[n]] == "number" or n in _PARTS[1:3])]
    if counts and not dates and (parts.get("year") in firsts or ("day" in parts and {*firsts} & {*clocks})):
        return [counts + [at for at in usual if at in clocks][:1]]
    steps = [name for name in ("time", "step", "position") if parts.get(name) in usual]
    if "time" in parts and not steps and table.texts(parts["time"]).str.fullmatch(_DIGITS).all():
        steps = ["time"]
    finer = [parts[name] for name in (*_PARTS[-3:], *steps) if holds.get(parts.get(name, -1)) == "number"]
    orders = [_completed(table, [place], free) for place in firsts]
    orders = [order + finer if len(order) == 1 and order[0] in dates else order for order in orders]
    changing = [each for each in orders if any(table[at].groupby(cases).nunique().max() > 1 for at in each)]
    return changing or (orders[:1] if usual or is_measured else [])


def _is_time(table: Table, place: int, cases: Indices) -> bool:
    """Say whether numbers are named as only a time is, or go one way or by even steps in every sequence."""
    if usual_column([table.names[place]], "date"):
        return True
    numbers, is_inside = table.column(place, "number")[2], np.diff(np.sort(cases)) == 0
    steps, gaps = (np.diff(numbers[np.lexsort((key, cases))])[is_inside] for key in (cases, numbers))
    is_steady = len(steps) >= ENOUGH_ROWS and max((steps > 0).mean(), (steps < 0).mean()) == 1
    is_even = len(gaps) > 0 and gaps[0] > 0 and np.allclose(gaps, gaps[0])
    return bool(is_steady or is_even or np.nanmin(numbers) >= EPOCH_SECONDS[0])


def _check_ties(table: Table, cases: Indices, rows: Indices, has_ids: bool) -> None:
    """Point out where the times leave the order of the rows in doubt."""
    name, is_found = table.names[table.order[0]], table.options.order_column is None
    times = np.array([pd.factorize(table[place])[0][rows] for place in table.order])
    is_inside, as_written = np.diff(cases[rows]) == 0, np.lexsort((rows, cases[rows]))
    is_tie, is_moved = ~np.diff(times).any(axis=0) & is_inside, (np.diff(rows)[is_inside] < 0).any()
    if is_moved and is_found and table.holds(table.order[0]) == "clock":
        seconds = table.column(table.order[0])[2].real[rows[as_written]]
        if (np.abs(np.diff(seconds))[is_inside] > 12 * 3600).any():
            raise refusal(f"The times in {name!r} have no date, and may pass midnight. {_SETTLE}")
    for row in table.frame.index[rows[1:][is_tie]][:1]:
        cause = f"Row {row} repeats a time of the column {name!r}"
        if is_found and table.options.is_measured and (is_moved or (not has_ids and 3 * is_tie.mean() > 1)):
            message = f"{cause}. If the table holds several series, give `id_column=`. {_SETTLE}"
            if is_moved:
                raise refusal(message)
            caution(message)
        elif is_moved and (np.diff(np.cumsum(np.append(0, ~is_tie))[as_written])[is_inside] <= 0).all():
            caution(f"{cause}, which runs backwards. Ties keep their order. If they fall too, reverse them.")
