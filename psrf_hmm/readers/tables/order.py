"""Sorting a table that has a step a row into sequences, by an id and a time that may not have been named."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import InputError
from psrf_hmm.readers.names import listed, spelled
from psrf_hmm.readers.options import caution, refusal, worded
from psrf_hmm.readers.tables.grid import ENOUGH_ROWS
from psrf_hmm.readers.tables.table import EPOCH_SECONDS, Table, encoded
from psrf_hmm.sequences.ambiguity import usual_column

_PARTS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
_SETTLE = "Name the order in `order_column=`, or keep that of the rows with `order_column=''`."


def id_place(table: Table, taken: Collection[int]) -> int | None:
    """Return the column that says which sequence a row is of, if there is one."""
    if table.options.id_column is not None:
        return table.place("id_column")
    counters = [place for place in range(len(table.names)) if numbers_rows(table, place)]
    usual = usual_column(table.names, "series", [*taken, *counters])
    if len(usual) > 1:
        names = listed([table.names[place] for place in usual])
        raise refusal(f"Each of {names} could name the sequences. Give `id_column=`.")
    if not usual:
        return None
    table.note("id_column", table.names[usual[0]])
    return usual[0]


def numbers_rows(table: Table, place: int) -> bool:
    """Say whether a column only numbers or names the rows, as a database, pandas or R does."""
    name = spelled(table.names[place])
    return name in ("", "unnamed: 0") or (name == "id" and len(table.frame) > 2 and table[place].is_unique)


def in_order(table: Table, ids: int | None, taken: Collection[int], is_lax: bool) -> tuple[Table, Indices]:
    """Return the table with each sequence's rows together and in order, and the sequence of each row.

    If ``is_lax``, a time that was not named may have blanks, as long as it moves no row.
    """
    named = table.places("order_column")
    table = table.filled([*named, *([] if ids is None else [ids])])
    cases = (
        np.zeros(len(table.frame), np.int64) if ids is None else encoded(table[ids]).codes.astype(np.int64)
    )
    free = [place for place in range(len(table.names)) if place not in (ids, *taken, *named)]
    if table.options.order_column is None:
        table, cases, rows = _by_found_time(table, cases, free, is_lax)
    else:
        table = replace(table, order=_completed(table, named, free) if len(named) == 1 else tuple(named))
        table = replace(table, order=tuple(sorted(table.order, key=lambda at: table.holds(at) == "clock")))
        rows = table.sorting(cases)
    if len(table.order) and not np.array_equal(rows, np.argsort(cases, kind="stable")):
        _check_ties(table, cases, rows)
    return table.rows(rows), cases[rows]


def _completed(table: Table, order: list[int], free: list[int]) -> tuple[int, ...]:
    """Add the column that holds the other half of a date and a time of day."""
    other = {"date": "clock", "clock": "date"}.get(table.holds(order[0]) or "")
    halves = [place for place in usual_column(table.names, "order") if place in free and place not in order]
    halves = [place for place in halves if other and table.holds(place) == other][:1]
    if halves and table.texts((order if other == "clock" else halves)[0]).str.contains(r"[1-9]\d?:").any():
        halves = []  # The date has a time of its own.
    return (*order, *halves) if other == "clock" else (*halves, *order)


def _by_found_time(table: Table, cases: Indices, free: list[int], is_lax: bool) -> tuple[Any, ...]:
    """Return the table with its time column as its order, the rows' cases, and the sorted rows."""
    as_written, found = np.argsort(cases, kind="stable"), []
    for order in _candidates(table, cases, free):
        is_timed = (table[order[0]].notna() & table[order[0]].astype(object).ne("")).to_numpy()
        timed = replace(table, order=order).rows(is_timed)
        try:
            rows = timed.sorting(cases[is_timed])
            is_kept = np.array_equal(rows, np.argsort(cases[is_timed], kind="stable"))
            if is_kept and not is_timed.all() and is_lax:
                return table, cases, as_written
            table.rows(~is_timed).filled(order)
        except InputError as error:
            raise InputError(*error.parts, *worded(f" The column is taken for the time. {_SETTLE}")) from None
        found.append((timed, cases[is_timed], rows))
        if is_kept:
            found = found[-1:]
            break
    if not found:
        return table, cases, as_written
    if any(not np.array_equal(rows, found[0][2]) for _, _, rows in found):
        names = listed([table.names[timed.order[0]] for timed, _, _ in found])
        raise refusal(f"The times in {names} put the rows in different orders. {_SETTLE}")
    table.note("order_column", [table._key(place) for place in found[0][0].order])
    return found[0]


def _candidates(table: Table, cases: Indices, free: list[int]) -> list[tuple[int, ...]]:
    """Return the columns that may be the time: those of a usual name or else of dates, with their parts."""
    holds = {place: table.holds(place) for place in free}
    role = "time" if table.options.is_measured else "order"
    usual = [place for place in usual_column(table.names, role) if holds.get(place)]
    if table.options.is_measured:  # There a number such as a response time may be a channel.
        is_last = len(free) == 1 and table.options.columns is None
        usual = [
            at for at in usual if holds[at] != "number" or (not is_last and _counts_time(table, at, cases))
        ]
    dates = [place for place in free if holds[place] == "date"]
    firsts = [place for place in usual if holds[place] != "clock"] or dates or usual
    parts = {spelled(table.names[place]): place for place in free if holds[place] == "number"}
    if "year" in parts and parts["year"] in firsts and not dates:
        return [tuple(parts[name] for name in _PARTS if name in parts)]
    hours = [parts[name] for name in _PARTS[-3:] if name in parts]
    orders = [_completed(table, [place], free) for place in sorted(firsts, key=lambda at: at not in dates)]
    orders = [(*order, *hours) if len(order) == 1 and order[0] in dates else order for order in orders]
    changing = [order for order in orders if table[order[0]].groupby(cases).nunique().max() > 1]
    return changing or (orders[:1] if usual or table.options.is_measured else [])


def _counts_time(table: Table, place: int, cases: Indices) -> bool:
    """Say whether numbers are named as only a time is, or go one way or by even steps in every sequence."""
    if usual_column([table.names[place]], "date"):
        return True
    numbers = table.column(place, "number")[2]
    is_inside = np.diff(np.sort(cases)) == 0
    steps, gaps = (np.diff(numbers[np.lexsort((key, cases))])[is_inside] for key in (cases, numbers))
    is_steady = len(steps) >= ENOUGH_ROWS and max((steps > 0).mean(), (steps < 0).mean()) == 1
    is_even = len(gaps) > 0 and gaps[0] > 0 and np.allclose(gaps, gaps[0])
    return bool(is_steady or is_even or np.nanmin(numbers) >= EPOCH_SECONDS[0])


def _check_ties(table: Table, cases: Indices, rows: Indices) -> None:
    """Point out where sorting, which has moved rows, leaves their order in doubt."""
    name, is_found = table.names[table.order[0]], table.options.order_column is None
    times = table.frame.iloc[rows, list(table.order)].to_numpy(object)
    is_inside = np.diff(cases[rows]) == 0
    is_tie = (times[1:] == times[:-1]).all(axis=1) & is_inside
    as_written = np.lexsort((rows, cases[rows]))
    if is_found and table.holds(table.order[0]) == "clock":
        seconds = table.column(table.order[0])[2].real[rows[as_written]]
        if (np.abs(np.diff(seconds))[is_inside] > 12 * 3600).any():
            raise refusal(f"The times in {name!r} have no date, and may pass midnight. {_SETTLE}")
    if is_tie.any():
        cause = f"Row {table.frame.index[rows[1:][is_tie][0]]} repeats a time of the column {name!r}"
        if is_found and table.options.is_measured:
            raise refusal(f"{cause}. If the table holds several series, give `id_column=`. {_SETTLE}")
        ranks = np.cumsum(np.append(0, ~is_tie))[as_written]
        if (np.diff(ranks)[is_inside] <= 0).all():
            caution(
                f"{cause}, which runs backwards, and rows of one time keep their order. If they run "
                "backwards too, reverse the table."
            )
