"""Joining pieces of data, with all that they carry, and rejoining sequences that were cut."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from psrf_hmm.arrays import Flags
from psrf_hmm.errors import InputError
from psrf_hmm.sequences.actions import StepLabels
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.columns import Columns, common_kinds
from psrf_hmm.sequences.ragged import Data, Ragged, offsets_of

_TABLES = {"_inputs": "inputs", "_attributes": "attributes"}


def join(pieces: Sequence[tuple[Data, bool]]) -> Data:
    """Concatenate pieces that share an alphabet. With True, a piece goes on with the sequence before it."""
    whole = end_to_end([piece for piece, _ in pieces])
    begins = np.ones(len(whole) + 1, bool)
    firsts = offsets_of([len(piece) for piece, _ in pieces])[:-1]
    begins[firsts] = [not continues for _, continues in pieces]
    return glued(whole, begins[:-1])


def end_to_end(parts: Sequence[Data]) -> Data:
    """Concatenate parts that share their labels. The last says whether they terminate."""
    changes: dict[str, Any] = dict.fromkeys(parts[0]._carried())
    changes[parts[0]._field] = np.concatenate([part._steps for part in parts])
    if any(part.weights is not None for part in parts):
        changes["weights"] = np.concatenate([part._without_weights()[1] for part in parts], dtype=np.float64)
    for field, name in _TABLES.items():
        if tables := _tables(parts, field):
            changes[field] = Columns.stacked(tables, name)
    if actions := _actions(parts):
        changes["_actions"] = StepLabels.joined(actions)
    if any(part._states for part in parts):
        states = [part._states or StepLabels(np.full(len(part._steps), GAP), Alphabet(())) for part in parts]
        changes["_states"] = StepLabels.joined(states)
    if ratios := [part._importance for part in parts if part._importance is not None]:
        changes["_importance"] = np.concatenate(ratios)
    if all(part._index is not None for part in parts):
        changes["_index"] = joined_index([part._index for part in parts])
    if any(part.ids for part in parts):
        changes["ids"] = tuple(chain.from_iterable(part.ids or [None] * len(part) for part in parts))
    offsets = offsets_of(np.concatenate([part.lengths for part in parts]))
    return parts[0]._adopting(offsets=offsets, terminates=parts[-1].terminates, **changes)


def joined_index(indexes: Sequence[Any]) -> Any:
    """Put the indexes of DataFrames end to end. An empty one has no say in the type."""
    first, *others = [index for index in indexes if len(index)] or indexes[:1]
    return first.append(others)


def with_index(data: Data, X: Any) -> Data:
    """Give the data the index of the Series or DataFrames that it was read from, if they label its steps."""
    parts = list(X.values()) if isinstance(X, Mapping) else X if isinstance(X, list | tuple) else [X]
    if data._index is not None or not parts or not all(hasattr(part, "iloc") for part in parts):
        return data
    index = joined_index([part.index for part in parts])
    return data._with(_index=index) if len(index) == data.offsets[-1] else data


def own_index(data: Ragged) -> Any:
    """Return the index of the data, or None if it merely counts the steps from 0."""
    index, steps = data._index, np.arange(data.offsets[-1])
    if index is None or index.dtype.kind != "i":
        return index
    counts = steps, steps - data.offsets[:-1].repeat(data.lengths)
    return None if any(np.array_equal(index, count) for count in counts) else index


def united(parts: Sequence[Data]) -> Data:
    """Concatenate parts whose labels may differ, coded by labels that cover them all."""
    blank = parts[0][:0]
    for part in parts[1:]:
        blank = blank._widened(part)
    return end_to_end([part._like(blank) for part in parts])


def glued(sequences: Data, begins: Flags) -> Data:
    """Append each sequence for which ``begins`` is False to the sequence before it.

    The first piece gives the weight, attributes and id. Where two meet, the later gives the row of inputs.
    """
    if begins.all():
        return sequences
    changes = sequences._of_sequences(begins)
    if sequences._inputs is not None:
        boundaries = offsets_of(sequences.lengths + 1)[:-1][~begins] - 1
        changes["_inputs"] = sequences._inputs[np.delete(np.arange(sequences.n_positions), boundaries)]
    return sequences._adopting(offsets=sequences.offsets[np.append(begins, True)], **changes)


def check_alike(parts: Sequence[Ragged]) -> None:
    """Refuse parts whose actions, inputs or attributes could not be joined, without joining them."""
    _actions(parts)
    for field, name in _TABLES.items():
        if tables := _tables(parts, field):
            common_kinds(tables, name)


def check_continues(before: Ragged, after: Ragged) -> None:
    """Refuse to go on from the last sequence of ``before`` with a sequence that has other attributes."""
    if before._attributes is None or after._attributes is None:
        return
    ours, theirs = before._attributes.row(-1), after._attributes.row(0)
    for name in [name for name in ours if ours[name] != theirs[name]][:1]:
        raise InputError(
            f"The attribute {name!r} of {after._name(0)} is {theirs[name]!r}, and was {ours[name]!r} in the "
            "sequence that it continues. Leave continues out or, if the column changes, make it an input."
        )


def _actions(parts: Sequence[Ragged]) -> list[StepLabels]:
    """Return the actions of the parts that have them, which must be none or all of those with symbols."""
    found = [part._actions for part in parts if part._actions is not None]
    if found and any(part._actions is None and len(part._steps) for part in parts):
        raise InputError("Some parts of the data have actions and some have none. Give them to all, or none.")
    return found


def _tables(parts: Sequence[Ragged], field: str) -> list[Columns]:
    """Return one table of each part that holds sequences, or nothing if no part has that table."""
    tables = [getattr(part, field) for part in parts if len(part)]
    is_given = any(table is not None for table in tables)
    return [Columns.named({}) if table is None else table for table in tables] if is_given else []
