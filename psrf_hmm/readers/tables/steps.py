"""Checking that every column of a wide table is a step, when the user has not chosen them."""

import re
from collections import Counter
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes
from psrf_hmm.errors import Advice, Argument, InputError, Part, warn
from psrf_hmm.readers.options import LOG_COLUMNS, Options
from psrf_hmm.readers.tables.grid import ENOUGH_ROWS, listed, series_in
from psrf_hmm.readers.tables.spells import spells_hint
from psrf_hmm.sequences.alphabet import GAP, Alphabet

_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_NO_STEP = re.compile(r"weights?|counts?|freq|frequency|outcome", re.IGNORECASE)
_UNNAMED = re.compile(r"(v|x|col|column|unnamed: )?_?\d{1,3}", re.IGNORECASE)  # As programs number columns.


def check_steps(table: Codes, alphabet: Alphabet, names: list[Any], options: Options) -> None:
    """Refuse a column that is plainly no step, such as an id or a weight, and warn of one that may be none.

    The evidence is that its values are unlike the others', or that its name is not that of a step.
    """
    labels = [set(np.unique(column).tolist()) - {GAP} for column in table.T]
    series = series_in(names)
    is_named = not all(_UNNAMED.fullmatch(str(names[place])) for place in series)
    outside = {place for place in range(len(names)) if series and labels[place]} - set(series)
    in_series = set[int]().union(*(labels[place] for place in series))
    foreign = {place for place in outside if labels[place].isdisjoint(in_series)}
    unlike = _unlike(table, labels)
    measured = {at for at in unlike if any(_FRACTION.fullmatch(str(alphabet[code])) for code in labels[at])}
    if len(table) >= ENOUGH_ROWS:
        plain = foreign | unlike
    else:  # Few rows differ by chance, so only fractions and what looks like an id are refused.
        unlike = measured | {at for at in unlike if not (is_named and at in series)}
        is_id = 0 in unlike and (len(labels[0]) > 1 or len(table) == 1 or len(names) == 2)
        plain = set() if options.format == "wide" else foreign | measured | ({0} if is_id else set())
    if not (
        odd := unlike | outside or {at for at, name in enumerate(names) if _NO_STEP.fullmatch(str(name))}
    ):
        return
    fault = "hold other values than the rest" if plain or not outside else "are not numbered as the rest are"
    if not (unlike or outside):
        fault = "are named as weights or outcomes are"
    message: list[Part] = [
        f"Some columns {fault}, and may not be steps: {listed([names[at] for at in sorted(plain or odd)])}. ",
        Advice("", "If each row is a step, fit or compare with --emissions. "),
        "Choose the steps with ",
        Argument("columns", ...),
    ]
    # Only a header can vouch for a choice: an unbroken series, most of the table, and unlike the rest.
    is_whole = (
        bool(series) and series[-1] - series[0] < len(series) >= len(outside) and not unlike & set(series)
    )
    if (
        is_whole
        and outside
        and outside == (plain or outside)
        and not series_in([names[at] for at in outside])
    ):
        message[-1] = Argument("columns", f"{names[series[0]]}:{names[series[-1]]}")
    message += [", or take all with ", Argument("columns", ":"), ". A column can also be named in "]
    message += [Argument("id_column", ...), ", ", Argument("attribute_columns", ...), " or "]
    message += [Argument("weight_column", ...), "."]
    if plain:
        raise InputError(*message, " For an event a row, give ", *LOG_COLUMNS, ".", *spells_hint(names))
    warn(*message)


def _unlike(table: Codes, labels: list[set[int]]) -> set[int]:
    """Return the well-filled columns that share no value with the main group of columns, or that hold ids."""
    n_rows = len(table)
    groups: list[tuple[set[int], list[int]]] = []
    for place, own in enumerate(labels):
        if own:
            linked = [group for group in groups if not own.isdisjoint(group[0])]
            groups = [group for group in groups if own.isdisjoint(group[0])]
            groups.append(
                (
                    own.union(*(codes for codes, _ in linked)),
                    [place, *(at for _, some in linked for at in some)],
                )
            )
    members = sorted((places for _, places in groups), key=len)
    if len(members) == 1 or len(members[-1]) > len(members[-2]):
        members.pop()
    n_filled = (table != GAP).sum(axis=0)
    if n_rows < ENOUGH_ROWS:
        unlike = {places[0] for places in members if len(places) == 1 and n_filled[places[0]] == n_rows}
    else:
        unlike = {
            at
            for places in members
            for at in places
            if 2 * n_filled[at] > n_rows or n_filled[at] >= ENOUGH_ROWS
        }
    # Ids that are numbers can equal symbols. They show by never repeating, where symbols do.
    sizes = Counter(map(len, labels))
    if sizes[n_rows] == 1 and n_rows > 2 * max(sizes.keys() - {n_rows}, default=n_rows):
        unlike.add(list(map(len, labels)).index(n_rows))
    return unlike
