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
            remedy = "For events, give `symbol_column=` and any `id_column=`. Otherwise give `format='wide'`."
            raise refusal(f"A row of {listed(names)} may be an event. {remedy}{spells_hint(names)}")
        _check_steps(codes, cells.alphabet, [names[place] for place in places], options)
    for label in filter(cells.alphabet.__contains__, _USUAL_PADDING):
        if (np.diff((codes == cells.alphabet.code(label)).astype(int)) >= 0).all():
            caution(f"{label!r} only ends rows, and is a symbol. If it pads, give `missing={label!r}`.")
    sequences = without_padding(cells, len(places))
    is_kept = sequences.lengths > 0
    is_kept[~is_kept] = ~table.rows(~is_kept).blanks()
    if empty := listed(list(table.frame.index[(sequences.lengths == 0) & is_kept])):
        caution(f"Rows with no symbol are read as empty sequences: {empty}. Remove any note or total.")
    rows, is_step = np.arange(is_kept.sum()), ids in places and options.id_column is None
    return with_columns(sequences[is_kept], table.rows(is_kept), None if is_step else ids, rows, 0 * rows)


def read_cells(table: Table) -> Sequences:
    """Read a whole sequence from each cell of one column."""
    ids, place, options = _id_place(table), table.place("symbol_column"), table.options
    if place is None:
        raise refusal(f"Give `symbol_column=` the one of {listed(table.names)} that holds the sequences.")
    if place in table.places("attribute_columns"):
        raise refusal("The sequences would give them away. Leave their column out of `attribute_columns=`.")
    steps = [[] if cell is None else symbols_in(str(cell), options) for cell in encoded(table[place])[0]]
    cells = encoded(np.array(list(chain.from_iterable(steps)), object), strip=False)
    symbols, rows = with_gaps(cells, options.missing), np.arange(len(steps))
    sequences = Sequences(symbols.codes, offsets_of(list(map(len, steps))), symbols.alphabet)
    return with_columns(sequences, table, ids if place else None, rows, 0 * rows)


def symbols_in(cell: str, options: Options) -> list[str]:
    """Return the steps of a cell that holds a whole sequence."""
    if options.separator is not None:
        return trimmed(cell.split(options.separator))
    return cell.split() if options.format == "tokens" else list(cell)


def _id_place(table: Table) -> int | None:
    """Return the column that names the rows, which pandas and R leave without a name, and refuse inputs."""
    if table.options.input_columns is not None:
        raise refusal("`input_columns=` needs an event a row. Name the columns in `attribute_columns=`.")
    is_usual = table.names[0] in ("", "Unnamed: 0") or usual_column(table.names[:1], "id")
    return 0 if is_usual and table.options.id_column is None else table.place("id_column")


def _check_steps(codes: Codes, alphabet: tuple[Any, ...], names: list[Any], options: Options) -> None:
    """Refuse a column whose values are unlike the others', and warn if only few rows or its name say so."""
    labels, series = [set(np.unique(column).tolist()) - {GAP} for column in codes.T], series_in(names)
    outside = {place for place in range(len(names)) if series and labels[place]} - set(series)
    in_series = set[int]().union(*(labels[place] for place in series))
    unlike, plain = _unlike(codes, labels), {at for at in outside if labels[at].isdisjoint(in_series)}
    if len(codes) >= ENOUGH_ROWS:
        plain |= unlike
    else:  # Few rows differ by chance, so only fractions and ids are refused.
        unlike -= {at for at in series if not _UNNAMED.fullmatch(str(names[at]))}
        plain |= {at for at in unlike if any(_FRACTION.fullmatch(str(alphabet[code])) for code in labels[at])}
        plain = set() if options.format == "wide" else plain | (unlike & {0} if len(labels[0]) > 1 else set())
    named = {at for at, name in enumerate(names) if _NO_STEP.fullmatch(str(name))}
    if not (odd := plain or unlike | outside or named):
        return
    # Only a header can vouch for a choice: an unbroken series, most of the table, and unlike the rest.
    is_sure = outside and series[-1] - series[0] < len(series) >= len(outside) and not unlike & set(series)
    is_sure = is_sure and outside == odd and not series_in([names[at] for at in outside])
    choice = repr(f"{names[series[0]]}:{names[series[-1]]}") if is_sure else ""
    message = worded(
        f"Some columns stand out, and may not be steps: {listed([names[at] for at in sorted(odd)])}. Choose "
        f"the steps with `columns={choice}`, or take all with `columns=':'`. A column may be `id_column=`, "
        f"`weight_column=` or in `attribute_columns=`. For logs, give `symbol_column=`.{spells_hint(names)}"
    )
    if plain:
        raise InputError(*message, Advice("", " If each row is a step, fit or compare with --emissions."))
    warn(*message)


def _unlike(codes: Codes, labels: list[set[int]]) -> set[int]:
    """Return the well-filled columns that no value links with the most widespread one, or that hold ids."""
    counts, n_rows = Counter(chain(*labels[::-1])), len(codes)
    shared = {code for code, count in counts.items() if count > 1 and n_rows < ENOUGH_ROWS}
    linked = shared or {max(counts, key=counts.__getitem__)}
    for own in labels + labels[::-1]:
        linked |= own if own & linked else set()
    n_filled, sizes = (codes != GAP).sum(axis=0), list(map(len, labels))
    enough = n_rows if n_rows < ENOUGH_ROWS else min(n_rows // 2 + 1, ENOUGH_ROWS)
    unlike = {at for at, own in enumerate(labels) if not own & linked and n_filled[at] >= enough}
    # Ids that are numbers can equal symbols, but they never repeat.
    return unlike | {at for at, size in enumerate(sizes) if size == n_rows > 2 * sorted(sizes)[-2:][0]}
