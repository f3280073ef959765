"""Keeping what a table knows beside its symbols: the weights, ids, attributes and inputs of its sequences."""

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.names import listed
from psrf_hmm.readers.options import caution, refusal
from psrf_hmm.readers.tables.table import EPOCH_SECONDS, Table
from psrf_hmm.sequences.columns import Column, Columns
from psrf_hmm.sequences.ragged import Sequences

_BYTES_PER_VALUE = 40


def with_columns(
    sequences: Sequences, table: Table, ids: int | None, cases: Indices, steps: Indices
) -> Sequences:
    """Add what the other columns hold, given each row's sequence and the step at which it happens."""
    sequences = sequences._adopting(ids=table.ids(ids, cases), weights=table.weights(cases))
    attributes, inputs = table.places("attribute_columns"), table.places("input_columns")
    if both := [table.names[place] for place in inputs if place in attributes]:
        raise refusal(
            f"{listed(both)} cannot be in both `input_columns=` and `attribute_columns=`. An attribute is "
            "known from the start, and an input only after its row."
        )
    if attributes:
        sequences = sequences._with(_attributes=_attributes(table, attributes, cases, steps, sequences))
    if inputs:
        check_memory(_BYTES_PER_VALUE * sequences.n_positions * len(inputs), "The inputs", "Name fewer.")
        sequences = sequences._with(_inputs=_inputs(table, inputs, cases, steps, sequences))
    return sequences


def by_name(table: Table, places: list[int]) -> dict[str, int]:
    """Return the columns by their names, which must differ."""
    names = {str(table.names[place]): place for place in places}
    for place in set(places) - set(names.values()):
        raise refusal(f"Several columns are named {table.names[place]!r}. Give each a name of its own.")
    return names


def _inputs(table: Table, places: list[int], cases: Indices, steps: Indices, sequences: Sequences) -> Columns:
    """Return a row for each position, with the latest cells of the rows that came before it."""
    starts = sequences.offsets[:-1] + np.arange(len(sequences))
    after, columns = starts[cases] + steps + 1, {}  # So no row helps to predict its own symbol.
    for name, place in by_name(table, places).items():
        kind, labels, values = table.column(place)
        if kind == "number" and table.order == (place,):
            kind, labels, values = _as_time(values)
        cells = np.full(sequences.n_positions, np.nan, values.dtype)
        cells[after] = values
        is_given = ~np.isnan(cells)
        is_given[starts] = True
        columns[name] = kind, labels, cells[np.maximum.accumulate(is_given * np.arange(len(cells)))]
    return Columns.named(columns, carries=True)


def _as_time(numbers: np.ndarray) -> Column:
    """Read numbers that order events as seconds since 1970 if they are that large, or else as counts."""
    while np.nanmax(np.abs(numbers)) > EPOCH_SECONDS[1]:
        numbers = numbers / 1000
    return "time" if np.nanmin(numbers) >= EPOCH_SECONDS[0] else "elapsed", (), numbers


def _attributes(
    table: Table, places: list[int], cases: Indices, steps: Indices, sequences: Sequences
) -> Columns:
    """Return the one value that each column has for each sequence."""
    columns = {}
    for name, place in by_name(table, places).items():
        kind, labels, values = table.column(place)
        is_known, firsts = ~np.isnan(values), np.full(len(sequences), np.nan, values.dtype)
        firsts[cases[is_known][::-1]] = values[is_known][::-1]
        if (differs := is_known & (values != firsts[cases])).any():
            row = differs.argmax()
            raise refusal(
                f"The column {name!r} changes within {sequences._name(cases[row])}, in row "
                f"{table.frame.index[row]}. An attribute has one value for each sequence, so name the column "
                "in `input_columns=` instead."
            )
        if 2 * (is_known & (steps == 0)).sum() < (~np.isnan(firsts)).sum():
            caution(
                f"The column {name!r} is mostly filled in after a sequence's first row, but an attribute "
                "counts as known from the start, so it may give away what follows. Unless it was known then, "
                "name it in `input_columns=`."
            )
        columns[name] = kind, labels, firsts
    return Columns.named(columns)
