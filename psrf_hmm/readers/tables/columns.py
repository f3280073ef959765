"""Keeping what a table knows beside its symbols: the ids, attributes and inputs of its sequences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import Argument, InputError, warn
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.labels import value_of
from psrf_hmm.readers.options import Options
from psrf_hmm.readers.tables.cells import encoded
from psrf_hmm.readers.tables.grid import listed, place_of, places_of
from psrf_hmm.readers.tables.values import values_of
from psrf_hmm.sequences.ambiguity import usual_column
from psrf_hmm.sequences.columns import Columns
from psrf_hmm.sequences.ragged import Sequences

_BYTES_PER_VALUE = 40


def id_place(names: list[Any], options: Options) -> int | None:
    """Return the column that names the rows of a table that has a sequence a row, if there is one."""
    if options.id_column is not None:
        return place_of(options.id_column, names, "id_column")
    # pandas and R leave the column of row names without a name.
    return 0 if names[0] in ("", "Unnamed: 0") or usual_column(names[:1], "id") else None


def chosen_places(names: list[Any], options: Options, option: str) -> list[int]:
    """Return the columns that ``option``, which is "input_columns" or "attribute_columns", names."""
    given = getattr(options, option)
    return [] if given is None else list(dict.fromkeys(places_of(given, names, option)))


def with_ids(sequences: Sequences, column: pd.Series, cases: Indices) -> Sequences:
    """Name each sequence by the cell in its first row."""
    return sequences._with(ids=ids_of(column, cases))


def ids_of(column: pd.Series, cases: Indices) -> tuple[Any, ...]:
    """Return the cell in each sequence's first row. Ids are integers if all of them spell integers."""
    ids = encoded(column.iloc[np.unique(cases, return_index=True)[1]])[0]
    numbers = list(map(value_of, ids))
    return tuple(numbers if set(map(type, numbers)) == {int} else ids)


def with_row_columns(
    sequences: Sequences, frame: pd.DataFrame, options: Options, decimal_comma: bool, ids: int | None
) -> Sequences:
    """Add the ids and attributes of a table that has a sequence a row."""
    if options.input_columns is not None:
        raise InputError(
            Argument("input_columns", ...),
            " is for tables that have an event a row, and this is read as a sequence a row. Name the "
            "columns in ",
            Argument("attribute_columns", ...),
            ".",
        )
    rows = np.arange(len(frame))
    if ids is not None:
        sequences = with_ids(sequences, frame.iloc[:, ids], rows)
    return with_columns(sequences, frame, options, decimal_comma, cases=rows, steps=0 * rows)


def with_columns(
    sequences: Sequences,
    frame: pd.DataFrame,
    options: Options,
    decimal_comma: bool,
    *,
    cases: Indices,
    steps: Indices,
    order_place: int | None = None,
) -> Sequences:
    """Add the attributes and inputs, given the sequence of each row and the step at which the row happens."""
    names = list(frame)
    attributes = chosen_places(names, options, "attribute_columns")
    inputs = chosen_places(names, options, "input_columns")
    for place in (*attributes, *inputs):
        if names.count(names[place]) > 1:
            raise InputError(f"Several columns are named {names[place]!r}. Give each a name of its own.")
    if both := [names[place] for place in inputs if place in attributes]:
        raise InputError(
            f"{listed(both)} cannot be in both ",
            Argument("input_columns", ...),
            " and ",
            Argument("attribute_columns", ...),
            ". An attribute is known from the start, and an input only after its row.",
        )

    def table(places: Sequence[int]) -> pd.DataFrame:
        columns = {}
        for place in places:
            column = values_of(frame.iloc[:, place], options, decimal_comma, place == order_place)
            if column.dtype.kind == "f" and (is_infinite := np.isinf(column.to_numpy())).any():
                row = int(is_infinite.argmax())
                raise InputError(
                    f"Row {frame.index[row]}, of {sequences._name(cases[row])}, is infinite in the column "
                    f"{names[place]!r}. Give a finite number, or leave the cell blank."
                )
            columns[str(names[place])] = column.reset_index(drop=True)
        return pd.DataFrame(columns)

    if attributes:
        found = _attributes(table(attributes), cases, steps, sequences, frame.index)
        sequences = sequences._with(_attributes=Columns.of(found))
    if inputs:
        check_memory(_BYTES_PER_VALUE * sequences.n_positions * len(inputs), "The inputs", "Name fewer.")
        sequences = sequences._with(_inputs=_inputs(table(inputs), cases, steps, sequences))
    return sequences


def _inputs(table: pd.DataFrame, cases: Indices, steps: Indices, sequences: Sequences) -> Columns:
    """Return a row for each position, with the latest cells of the rows that came before it."""
    after = sequences.offsets[cases] + cases + steps + 1  # So no row helps to predict its own symbol.
    owners = np.repeat(np.arange(len(sequences)), sequences.lengths + 1)
    filled = Columns.of(table.set_axis(after).reindex(range(len(owners))).groupby(owners).ffill())
    return Columns(filled.names, filled.kinds, filled.categories, filled.values, carries=True)


def _attributes(
    table: pd.DataFrame, cases: Indices, steps: Indices, sequences: Sequences, rows: pd.Index
) -> pd.DataFrame:
    """Return the one value that each column has for each sequence."""
    firsts = table.groupby(cases).first()
    for name, column in table.items():
        is_known = column.notna().to_numpy()
        differs = is_known & (column.to_numpy() != firsts[name].to_numpy()[cases])
        if differs.any():
            row = int(differs.argmax())
            raise InputError(
                f"The column {name!r} changes within {sequences._name(cases[row])}, in row {rows[row]}. An "
                "attribute has one value for each sequence, so name the column in ",
                Argument("input_columns", ...),
                " instead.",
            )
        if 2 * (is_known & (steps == 0)).sum() < firsts[name].count():
            warn(
                f"The column {name!r} is mostly filled in after a sequence's first row, but an attribute "
                "counts as known from the start, so it may give away what follows. Unless it was known then, "
                "name it in ",
                Argument("input_columns", ...),
                ".",
            )
    return firsts
