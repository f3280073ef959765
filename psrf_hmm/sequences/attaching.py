"""Attaching the user's actions, inputs, attributes and ids to sequences, and checking that they fit."""

import warnings
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.sequences.actions import Actions, pair_alphabet
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.columns import Columns, as_frame
from psrf_hmm.sequences.encoding import Run, encode
from psrf_hmm.sequences.ragged import Ragged, Sequences, offsets_of


def attach(sequences: Sequences, inputs: Any = None, attributes: Any = None, ids: Any = None) -> Sequences:
    """Return the sequences with whichever of these are given, in the forms that ``as_sequences`` takes."""
    if ids is not None:
        sequences = sequences._with(ids=_read_ids(ids, len(sequences)))
    if inputs is not None:
        sequences = sequences._with(_inputs=read_inputs(inputs, sequences))
    if attributes is not None:
        sequences = sequences._with(_attributes=_read_attributes(attributes, sequences))
    if sequences._inputs is not None and sequences._attributes is not None:
        for name in sorted(set(sequences._inputs.names) & set(sequences._attributes.names))[:1]:
            raise InputError(f"The column {name!r} is in both inputs and attributes. Rename or drop one.")
    return sequences


def attach_actions(sequences: Sequences, run: Run) -> Sequences:
    """Return the sequences with a flat run of actions, one for each symbol."""
    try:
        codes, alphabet = encode(run, None)
    except InputError:
        raise InputError(
            "An action is a fraction, or a tuple with a missing part. Actions are labels: put amounts into "
            "bins, and give every part a value."
        ) from None
    for at in np.flatnonzero(codes < 0)[:1]:
        owner = np.searchsorted(sequences.offsets, at, "right") - 1
        raise InputError(
            f"Action {at - sequences.offsets[owner]} of {sequences._name(owner)} is missing. Every step "
            "needs one: if nothing was done, give that a label, such as 'wait'."
        )
    return sequences._with(_actions=Actions(codes, alphabet))


def _read_ids(ids: Any, n_sequences: int) -> tuple[Any, ...]:
    if isinstance(ids, str | bytes | Mapping | Set) or not isinstance(ids, Iterable):
        raise InputTypeError(f"ids is of type {type(ids).__name__}. Give a list: a name for each sequence.")
    names = tuple(name.item() if isinstance(name, np.number | np.str_) else name for name in ids)
    if len(names) != n_sequences:
        raise InputError(
            f"ids holds {len(names)} names, and X holds {n_sequences} sequences. Give one for each sequence."
        )
    return names


def _read_attributes(attributes: Any, sequences: Sequences) -> Columns | None:
    table = attributes if isinstance(attributes, Columns) else as_frame(attributes, "attributes")
    if len(table) != len(sequences):
        raise InputError(
            f"attributes has {len(table)} rows, and X holds {len(sequences)} sequences. "
            "Give one row for each sequence, in the same order."
        )
    _check_order(table, sequences)
    columns = Columns.of(table, "attributes", sequences._name)
    return columns if columns.names else None


def _check_order(attributes: Any, sequences: Sequences) -> None:
    """Refuse rows that are indexed by the ids in another order, as ``groupby`` leaves them."""
    import pandas as pd

    index, ids = getattr(attributes, "index", None), sequences.ids
    if ids is None or index is None or (index.name is None and pd.api.types.is_integer_dtype(index)):
        return
    if tuple(index) != ids and index.is_unique and index.isin(ids).all():
        raise InputError("attributes is indexed by the ids, in another order. Give attributes.loc[ids].")


def read_inputs(inputs: Any, sequences: Ragged) -> Columns | None:
    """Return a row for each position. A last row that was left out is not known."""
    if isinstance(inputs, Columns | Mapping) or _is_one_table(inputs):
        table = inputs if isinstance(inputs, Columns) else as_frame(inputs, "inputs")
        counts = _flat_counts(len(table), sequences)
    else:
        table, counts = _end_to_end(inputs, sequences)
    starts = offsets_of(counts)

    def place(row: int) -> str:
        owner = int(np.searchsorted(starts, row, "right")) - 1
        return f"row {row - starts[owner]} of {sequences._name(owner)}"

    columns = Columns.of(table, "inputs", place)
    cells = columns.cells()
    values = np.full((sequences.n_positions, len(columns.names)), np.nan, cells.dtype)
    shifts = (offsets_of(sequences.lengths + 1) - starts)[:-1]
    values[np.arange(len(columns)) + np.repeat(shifts, counts)] = cells
    return columns.with_values(values) if columns.names else None


def _is_one_table(inputs: Any) -> bool:
    """Tell a table from a collection of tables, such as a list, a 3-D array or a Series of DataFrames."""
    if hasattr(inputs, "columns") or getattr(inputs, "ndim", None) == 2:
        return True
    return getattr(inputs, "ndim", None) == 1 and not np.ndim(next(iter(inputs), 0))


def _flat_counts(n_rows: int, sequences: Ragged) -> Indices:
    """Return how many rows of one table for all the sequences belong to each."""
    if n_rows not in (len(sequences._steps), sequences.n_positions):
        holder = sequences._name(0) if len(sequences) == 1 else "X"
        raise InputError(
            f"inputs has {n_rows} rows, and {holder} has {len(sequences._steps)} symbols. Give a row for "
            "each symbol, or a list with a table for each sequence. One row for each sequence is attributes."
        )
    return sequences.lengths + (n_rows == sequences.n_positions)


def _end_to_end(inputs: Any, sequences: Ragged) -> tuple[Any, Indices]:
    """Return the tables of all the sequences as one DataFrame, and how many rows each has."""
    import pandas as pd

    if isinstance(inputs, str | bytes | Set) or not isinstance(inputs, Iterable):
        raise InputTypeError(
            f"inputs is of type {type(inputs).__name__}. Give a DataFrame or 2-D array for each sequence."
        )
    tables = list(inputs)
    if getattr(inputs, "ndim", 0) == 3 and 0 < len(tables) == len(sequences):
        # Rows past a sequence's end are padding, unless even the longest sequence has a row to spare.
        stops = sequences.lengths + (len(tables[0]) == sequences.lengths.max(initial=0) + 1)
        tables = [table[:stop] for table, stop in zip(tables, stops.tolist(), strict=True)]
    if len(tables) != len(sequences):
        raise InputError(
            f"inputs holds {len(tables)} tables, and X holds {len(sequences)} sequences. "
            "Give a DataFrame or 2-D array for each sequence."
        )
    frames = [as_frame(table, f"the inputs of {sequences._name(at)}") for at, table in enumerate(tables)]
    counts = np.array([len(frame) for frame in frames], np.int64)
    for at in np.flatnonzero((counts != sequences.lengths) & (counts != sequences.lengths + 1))[:1]:
        raise InputError(
            f"The inputs of {sequences._name(at)} have {counts[at]} rows, and it has {sequences.lengths[at]} "
            "symbols. Give a row for each symbol and, if you like, one more for what follows the last."
        )
    filled = {at: frame for at, frame in enumerate(frames) if len(frame)}
    if not filled:
        return max(frames, key=lambda frame: frame.shape[1], default=pd.DataFrame()), counts
    _check_same_columns(filled, sequences)
    with warnings.catch_warnings():  # pandas 2 warns about the type of a blank column, which is moot here.
        warnings.simplefilter("ignore", FutureWarning)
        table = pd.concat(filled.values(), ignore_index=True)
    # pandas turns categories that differ between the tables into plain numbers.
    kinds = {pair for frame in filled.values() for pair in zip(frame, map(type, frame.dtypes), strict=True)}
    types = {name: "category" for name, kind in kinds if kind is pd.CategoricalDtype}
    return table.astype(types), counts


def _check_same_columns(frames: dict[int, Any], sequences: Ragged) -> None:
    first = min(frames)
    names = set(frames[first].columns.tolist())
    for at, frame in frames.items():
        for name in sorted(names.symmetric_difference(frame.columns.tolist()))[:1]:
            has, lacks = (first, at) if name in names else (at, first)
            raise InputError(
                f"The inputs of {sequences._name(lacks)} lack the column {name!r}, which those of "
                f"{sequences._name(has)} have. Give all the same columns, with NaN for what is not known."
            )


def ends_show(inputs: Columns, lengths: Indices) -> bool:
    """Say whether the inputs stop at the last symbol, so that a blank would give away the end.

    They do if some column is never given after it, or if whole rows are left out there more than elsewhere.
    """
    is_known, lasts = ~np.isnan(inputs.values), offsets_of(lengths + 1)[1:] - 1
    is_known = np.column_stack([is_known, is_known.any(axis=1)])
    at_ends = is_known[lasts[lengths > 0]].sum(axis=0)
    shares = np.delete(is_known, lasts, axis=0).mean(axis=0)
    expected = shares * np.count_nonzero(lengths)
    is_short = expected - at_ends > 3 * np.sqrt(np.maximum(expected * (1 - shares), 1))
    is_absent = at_ends <= 1  # A sample of the data may cut one sequence short of its end.
    return bool(is_short[-1] or (is_short & is_absent).any() or at_ends[-1] == 0 < expected[-1])


def as_pairs(sequences: Sequences, actions: Iterable[Any]) -> Sequences:
    """Return sequences without actions, whose labels are pairs. A gap stays a gap, and loses its action."""
    known, codes = Alphabet(actions), sequences.codes
    if sequences._actions is not None:
        taken = sequences._actions.recode(known).codes
        codes = np.where(codes == GAP, GAP, taken * len(sequences.alphabet) + codes)
    elif len(codes):
        raise InputError(
            "The model predicts symbols given actions, and the data has none. Give them with "
            "as_sequences(X, actions=), or name the action column of an event log."
        )
    alphabet = pair_alphabet(known, sequences.alphabet)
    return sequences._adopting(codes=codes.astype(np.int32), alphabet=alphabet, _actions=None)
