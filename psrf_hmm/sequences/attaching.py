"""Attaching the user's actions, inputs, attributes and ids to sequences, and checking that they fit."""

import warnings
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.sequences.actions import StepLabels, pair_alphabet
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
    return sequences._with(_actions=StepLabels(codes, alphabet))


def _read_ids(ids: Any, n_sequences: int) -> tuple[Any, ...]:
    if isinstance(ids, str | bytes | Mapping | Set) or not isinstance(ids, Iterable):
        raise InputTypeError(f"ids is of type {type(ids).__name__}. Give a list: a name for each sequence.")
    names = tuple(name.item() if isinstance(name, np.number | np.str_) else name for name in ids)
    _check_count("ids holds {} names", len(names), n_sequences)
    return names


def _check_count(what: str, count: int, n_sequences: int) -> None:
    if count != n_sequences:
        raise InputError(f"{what.format(count)}, and X holds {n_sequences} sequences. Give one for each.")


def _read_attributes(attributes: Any, sequences: Sequences) -> Columns | None:
    table, ids = as_frame(attributes, "attributes"), sequences.ids
    _check_count("attributes has {} rows", len(table), len(sequences))
    index = table.index  # groupby leaves the rows in another order.
    is_named = ids and (index.name is not None or index.dtype.kind not in "iu") and index.is_unique
    if is_named and tuple(index) != ids and index.isin(ids).all():
        raise InputError("attributes is indexed by the ids, in another order. Give attributes.loc[ids].")
    return Columns.of(table, "attributes", sequences._name) if table.shape[1] else None


def read_inputs(inputs: Any, sequences: Ragged) -> Columns | None:
    """Return a row for each position. A last row that was left out is not known."""
    ndim = 2 if isinstance(inputs, Mapping) or hasattr(inputs, "columns") else getattr(inputs, "ndim", None)
    if ndim == 2 or (ndim == 1 and not np.ndim(next(iter(inputs), 0))):  # A Series may hold DataFrames.
        table, n_steps = as_frame(inputs, "inputs"), len(sequences._steps)
        if len(table) not in (n_steps, sequences.n_positions):
            raise InputError(
                f"inputs has {len(table)} rows, and {sequences._name(0) if len(sequences) == 1 else 'X'} has "
                f"{n_steps} symbols. Give a row for each symbol, or a list with a table for each sequence. "
                "One row for each sequence is attributes."
            )
        counts = sequences.lengths + (len(table) == sequences.n_positions)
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


def _end_to_end(inputs: Any, sequences: Ragged) -> tuple[Any, Indices]:
    """Return the tables of all the sequences as one DataFrame, and how many rows each has."""
    import pandas as pd

    if isinstance(inputs, str | bytes | Set) or not isinstance(inputs, Iterable):
        raise InputTypeError(f"inputs is of type {type(inputs).__name__}. Give a table for each sequence.")
    tables = list(inputs)
    _check_count("inputs holds {} tables", len(tables), len(sequences))
    if getattr(inputs, "ndim", 0) == 3 and tables:
        # Rows past a sequence's end are padding, unless even the longest sequence has a row to spare.
        stops = sequences.lengths + (len(tables[0]) == sequences.lengths.max(initial=0) + 1)
        tables = [table[:stop] for table, stop in zip(tables, stops.tolist(), strict=True)]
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
    with warnings.catch_warnings():  # pandas 2 warns about the type of a blank column, which is moot here.
        warnings.simplefilter("ignore", FutureWarning)
        table = pd.concat(filled.values(), ignore_index=True)
    for at in [at for at, frame in filled.items() if frame.shape[1] < table.shape[1]][:1]:
        raise InputError(
            f"The inputs of {sequences._name(at)} lack the column {min({*table} - {*filled[at]})!r}, which "
            "others have. Give all the same columns, with NaN for what is not known."
        )
    # pandas turns categories that differ between the tables into plain numbers.
    kinds = {pair for frame in filled.values() for pair in zip(frame, map(type, frame.dtypes), strict=True)}
    types = {name: "category" for name, kind in kinds if kind is pd.CategoricalDtype}
    return table.astype(types), counts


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
