"""Keeping what a table knows beside its symbols: the weights, ids, attributes and inputs of its sequences."""

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.names import listed
from psrf_hmm.readers.options import caution, refusal
from psrf_hmm.readers.tables.table import EPOCH_SECONDS, Table
from psrf_hmm.sequences.columns import Columns
from psrf_hmm.sequences.ragged import Sequences

_BYTES_PER_VALUE = 40


def with_columns(X: Sequences, table: Table, ids: int | None, cases: Indices, steps: Indices) -> Sequences:
    """Add what the other columns hold, given each row's sequence and the step at which it happens."""
    X = X._adopting(ids=table.ids(ids, cases), weights=table.weights(cases))
    attributes, inputs = table.places("attribute_columns"), table.places("input_columns")
    if both := listed([table.names[place] for place in inputs if place in attributes]):
        raise refusal(f"{both} cannot be in both `input_columns=` and `attribute_columns=`. Choose one.")
    check_memory(_BYTES_PER_VALUE * X.n_positions * len(inputs), "The inputs", "Name fewer.")
    X = X._with(_attributes=_attributes(table, attributes, cases, steps, X)) if attributes else X
    return X._with(_inputs=_inputs(table, inputs, cases, steps, X)) if inputs else X


def by_name(table: Table, places: list[int]) -> dict[str, int]:
    """Return the columns by their names, which must differ."""
    names = {str(table.names[place]): place for place in places}
    for place in set(places) - set(names.values()):
        raise refusal(f"Several columns are named {table.names[place]!r}. Give each a name of its own.")
    return names


def _inputs(table: Table, places: list[int], cases: Indices, steps: Indices, X: Sequences) -> Columns:
    """Return a row for each position, with the latest cells of the rows that came before it."""
    starts = X.offsets[:-1] + np.arange(len(X))
    after, columns = starts[cases] + steps + 1, {}  # So no row helps to predict its own symbol.
    for name, place in by_name(table, places).items():
        kind, labels, values = table.column(place)
        if kind == "number" and table.order == (place,):  # Large numbers count from 1970, in some unit.
            while np.nanmax(np.abs(values)) > EPOCH_SECONDS[1]:
                values = values / 1000
            kind = "time" if np.nanmin(values) >= EPOCH_SECONDS[0] else "elapsed"
        cells = np.full(X.n_positions, np.nan, values.dtype)
        cells[after] = values
        is_given = ~np.isnan(cells)
        is_given[starts] = True
        columns[name] = kind, labels, cells[np.maximum.accumulate(is_given * np.arange(len(cells)))]
    return Columns.named(columns, carries=True)


def _attributes(table: Table, places: list[int], cases: Indices, steps: Indices, X: Sequences) -> Columns:
    """Return the one value that each column has for each sequence."""
    columns = {}
    for name, place in by_name(table, places).items():
        kind, labels, values = table.column(place)
        is_known, firsts = ~np.isnan(values), np.full(len(X), np.nan, values.dtype)
        firsts[cases[is_known][::-1]] = values[is_known][::-1]
        for row in np.flatnonzero(is_known & (values != firsts[cases])):
            cause = f"{name!r} changes within {X._name(cases[row])}, in row {table.frame.index[row]}"
            raise refusal(f"{cause}, and an attribute does not. Name it in `input_columns=` instead.")
        if 2 * (is_known & (steps == 0)).sum() < (~np.isnan(firsts)).sum():
            cause = f"{name!r} is mostly filled in after the first row, so it may give away what follows"
            caution(f"{cause}. Unless it was known from the start, name it in `input_columns=`.")
        columns[name] = kind, labels, firsts
    return Columns.named(columns)
