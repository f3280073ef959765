"""Reading a table that has a sequence a row, in a cell for each step or in one cell."""

import re
from collections import Counter
from itertools import chain
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes
from psrf_hmm.errors import Advice, InputError, warn
from psrf_hmm.readers.labels import with_gaps
from psrf_hmm.readers.names import listed, series_in
from psrf_hmm.readers.options import Options, caution, refusal, worded
from psrf_hmm.readers.tables.columns import with_columns
from psrf_hmm.readers.tables.events import spells_hint
from psrf_hmm.readers.tables.grid import ENOUGH_ROWS, trimmed
from psrf_hmm.readers.tables.table import Table, encoded
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ambiguity import usual_column
from psrf_hmm.sequences.ragged import Sequences, offsets_of, without_padding

_USUAL_PADDING = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "None")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_NO_STEP = re.compile(r"weights?|counts?|freq|frequency|outcome", re.IGNORECASE)
_UNNAMED = re.compile(r"(v|x|col|column|unnamed: )?_?\d{1,3}", re.IGNORECASE)  # As programs number columns.


def read_wide(table: Table) -> Sequences:
    """Read a cell for each step. Blanks are gaps, or padding at the end of a row."""
    names, options, ids = table.names, table.options, _id_place(table)
    others = [*table.places("attribute_columns"), table.place("weight_column")]
    chosen = table.places("columns") or [place for place in range(len(names)) if place != ids]
    if not (places := [place for place in chosen if place not in others]):
        raise refusal(f"No column is chosen. Give `columns=` some of {listed(names)}, first to last.")
    cells = table.symbols(table.frame.iloc[:, places].to_numpy(object).ravel())
    codes = cells.codes.reshape(-1, len(places))
    if options.columns is None:
        if options.format == "auto" and (len(places) == 1 or (ids is not None and not table[ids].is_unique)):
            raise refusal(
                f"The table, with columns {listed(names)}, may have an event or a sequence in each row. For "
                "events, give `symbol_column=` and any `id_column=`. For sequences, give `format='wide'`, or "
                "`symbol_column=` with `format='tokens'` or `format='characters'` if one cell holds them."
                + spells_hint(names)
            )
        _check_steps(codes, cells.alphabet, [names[place] for place in places], options)
    for label in filter(cells.alphabet.__contains__, _USUAL_PADDING):
        if (np.diff((codes == cells.alphabet.code(label)).astype(int)) >= 0).all():
            caution(
                f"{label!r} only ends rows, and is read as a symbol. If it pads, give `missing={label!r}`."
            )
    sequences = without_padding(cells, len(places))
    is_kept = sequences.lengths > 0
    for row in np.flatnonzero(~is_kept).tolist():
        is_kept[row] = (encoded(table.frame.iloc[row]).codes != GAP).any()
    if len(empty := table.frame.index[(sequences.lengths == 0) & is_kept]):
        warn(
            f"Rows with no symbol in the chosen columns are read as empty sequences: {listed(list(empty))}. "
            "Remove any that is a note or a total."
        )
    rows, is_step = np.arange(is_kept.sum()), ids in places and options.id_column is None
    return with_columns(sequences[is_kept], table.rows(is_kept), None if is_step else ids, rows, 0 * rows)


def read_cells(table: Table) -> Sequences:
    """Read a whole sequence from each cell of one column."""
    ids, place = _id_place(table), table.place("symbol_column")
    if place is None:
        raise refusal(f"Give `symbol_column=` the one of {listed(table.names)} that holds the sequences.")
    if place in table.places("attribute_columns"):
        raise refusal(
            f"The column {table.names[place]!r} holds the sequences, and would give them away. Leave it out "
            "of `attribute_columns=`."
        )
    steps = [
        [] if cell is None else symbols_in(str(cell), table.options) for cell in encoded(table[place])[0]
    ]
    symbols = encoded(np.array(list(chain.from_iterable(steps)), object), strip=False)
    sequences = Sequences(symbols.codes, offsets_of(list(map(len, steps))), symbols.alphabet)
    rows = np.arange(len(steps))
    return with_columns(
        with_gaps(sequences, table.options.missing), table, ids if place else None, rows, 0 * rows
    )


def symbols_in(cell: str, options: Options) -> list[str]:
    """Return the steps of a cell that holds a whole sequence."""
    if options.separator is not None:
        return trimmed(cell.split(options.separator))
    return cell.split() if options.format == "tokens" else list(cell)


def _id_place(table: Table) -> int | None:
    """Return the column that names the rows, which pandas and R leave without a name, and refuse inputs."""
    if table.options.input_columns is not None:
        raise refusal(
            "`input_columns=` is for tables that have an event a row, and this is read as a sequence a row. "
            "Name the columns in `attribute_columns=`."
        )
    if table.options.id_column is not None:
        return table.place("id_column")
    return 0 if table.names[0] in ("", "Unnamed: 0") or usual_column(table.names[:1], "id") else None


def _check_steps(codes: Codes, alphabet: tuple[Any, ...], names: list[Any], options: Options) -> None:
    """Refuse a column that is plainly no step, such as an id or a weight, and warn of one that may be none.

    The evidence is that its values are unlike the others', or that its name is not that of a step.
    """
    labels, series = [set(np.unique(column).tolist()) - {GAP} for column in codes.T], series_in(names)
    outside = {place for place in range(len(names)) if series and labels[place]} - set(series)
    in_series = set[int]().union(*(labels[place] for place in series))
    foreign = {place for place in outside if labels[place].isdisjoint(in_series)}
    unlike = _unlike(codes, labels)
    plain = foreign | unlike
    if len(codes) < ENOUGH_ROWS:  # Few rows differ by chance, so only fractions and ids are refused.
        measured = {
            at for at in unlike if any(_FRACTION.fullmatch(str(alphabet[code])) for code in labels[at])
        }
        unlike = measured | (unlike - {at for at in series if not _UNNAMED.fullmatch(str(names[at]))})
        is_id = 0 in unlike and (len(labels[0]) > 1 or len(codes) == 1 or len(names) == 2)
        plain = set() if options.format == "wide" else foreign | measured | ({0} if is_id else set())
    if not (
        odd := unlike | outside or {at for at, name in enumerate(names) if _NO_STEP.fullmatch(str(name))}
    ):
        return
    fault = "hold other values than the rest" if plain or not outside else "are not numbered as the rest are"
    fault = fault if unlike or outside else "are named as weights or outcomes are"
    # Only a header can vouch for a choice: an unbroken series, most of the table, and unlike the rest.
    is_sure = outside and series[-1] - series[0] < len(series) >= len(outside) and not unlike & set(series)
    is_sure = is_sure and outside == (plain or outside) and not series_in([names[at] for at in outside])
    choice = repr(f"{names[series[0]]}:{names[series[-1]]}") if is_sure else ""
    message = [
        f"Some columns {fault}, and may not be steps: {listed([names[at] for at in sorted(plain or odd)])}. ",
        Advice("", "If each row is a step, fit or compare with --emissions. "),
        *worded(
            f"Choose the steps with `columns={choice}`, or take all with `columns=':'`. A column can also be "
            "named in `id_column=`, `attribute_columns=` or `weight_column=`."
        ),
    ]
    if plain:
        raise InputError(
            *message, *worded(f" For an event a row, give `symbol_column=`.{spells_hint(names)}")
        )
    warn(*message)


def _unlike(codes: Codes, labels: list[set[int]]) -> set[int]:
    """Return the well-filled columns that share no value with the main group of columns, or that hold ids."""
    groups: list[tuple[set[int], list[int]]] = []
    for place, own in enumerate(labels):
        linked = [group for group in groups if not own.isdisjoint(group[0])]
        merged = own.union(*(values for values, _ in linked)), [place, *chain(*(some for _, some in linked))]
        groups = [group for group in groups if own.isdisjoint(group[0])] + [merged] * bool(own)
    members = sorted((places for _, places in groups), key=len)
    if len(members) == 1 or len(members[-1]) > len(members[-2]):
        members.pop()
    n_rows, n_filled = len(codes), (codes != GAP).sum(axis=0)
    if n_rows < ENOUGH_ROWS:
        unlike = {places[0] for places in members if len(places) == 1 and n_filled[places[0]] == n_rows}
    else:
        unlike = {at for at in chain(*members) if 2 * n_filled[at] > n_rows or n_filled[at] >= ENOUGH_ROWS}
    sizes = Counter(map(len, labels))  # Ids that are numbers can equal symbols, but they never repeat.
    if sizes[n_rows] == 1 and n_rows > 2 * max(sizes.keys() - {n_rows}, default=n_rows):
        unlike.add(list(map(len, labels)).index(n_rows))
    return unlike
