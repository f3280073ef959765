"""Joining pieces of data, with all that they carry, and rejoining sequences that were cut."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from psrf_hmm.arrays import Flags
from psrf_hmm.errors import InputError
from psrf_hmm.sequences.actions import Actions
from psrf_hmm.sequences.columns import Columns, common_kinds
from psrf_hmm.sequences.ragged import Sequences, offsets_of

_TABLES = {"_inputs": "inputs", "_attributes": "attributes"}


def join(pieces: Sequence[tuple[Sequences, bool]]) -> Sequences:
    """Concatenate pieces that share an alphabet. With True, a piece goes on with the sequence before it."""
    whole = end_to_end([piece for piece, _ in pieces])
    begins = np.ones(len(whole) + 1, bool)
    firsts = offsets_of([len(piece) for piece, _ in pieces])[:-1]
    begins[firsts] = [not continues for _, continues in pieces]
    return glued(whole, begins[:-1])


def end_to_end(parts: Sequence[Sequences]) -> Sequences:
    """Concatenate parts that share an alphabet. The last says whether they terminate."""
    codes = np.concatenate([part.codes for part in parts])
    offsets = offsets_of(np.concatenate([part.lengths for part in parts]))
    weights = None
    if any(part.weights is not None for part in parts):
        weights = np.concatenate([part._without_weights()[1] for part in parts])
    whole = Sequences(codes, offsets, parts[0].alphabet, parts[-1].terminates, weights)
    for field, name in _TABLES.items():
        if tables := _tables(parts, field):
            whole = whole._with(**{field: Columns.stacked(tables, name)})
    if actions := _actions(parts):
        whole = whole._with(_actions=Actions.joined(actions))
    if ratios := [part._importance for part in parts if part._importance is not None]:
        whole = whole._with(_importance=np.concatenate(ratios))
    if any(part.ids for part in parts):
        whole = whole._with(ids=tuple(chain.from_iterable(part.ids or [None] * len(part) for part in parts)))
    return whole


def glued(sequences: Sequences, begins: Flags) -> Sequences:
    """Append each sequence for which ``begins`` is False to the sequence before it.

    The first piece gives the weight, attributes and id. Where two meet, the later gives the row of inputs.
    """
    if begins.all():
        return sequences
    offsets = sequences.offsets[np.append(begins, True)]
    weights = None if sequences.weights is None else sequences.weights[begins]
    carried = sequences._carried_by(offsets[:-1], np.zeros(len(offsets) - 1, np.int64), begins)
    if sequences._actions is not None:
        carried["_actions"] = sequences._actions
    if sequences._importance is not None:
        carried["_importance"] = sequences._importance
    if sequences._inputs is not None:
        seams = offsets_of(sequences.lengths + 1)[:-1][~begins] - 1
        carried["_inputs"] = sequences._inputs[np.delete(np.arange(sequences.n_positions), seams)]
    whole = Sequences(sequences.codes, offsets, sequences.alphabet, sequences.terminates, weights)
    return whole._with(**carried)


def check_alike(parts: Sequence[Sequences]) -> None:
    """Refuse parts whose actions, inputs or attributes could not be joined, without joining them."""
    _actions(parts)
    for field, name in _TABLES.items():
        if tables := _tables(parts, field):
            common_kinds(tables, name)


def check_continues(before: Sequences, after: Sequences) -> None:
    """Refuse to go on from the last sequence of ``before`` with a sequence that has other attributes."""
    if before._attributes is None or after._attributes is None:
        return
    ours, theirs = before._attributes.row(-1), after._attributes.row(0)
    for name in [name for name in ours if ours[name] != theirs[name]][:1]:
        raise InputError(
            f"The attribute {name!r} of {after._name(0)} is {theirs[name]!r}, and was {ours[name]!r} in the "
            "sequence that it continues. Leave continues out or, if the column changes, make it an input."
        )


def _actions(parts: Sequence[Sequences]) -> list[Actions]:
    """Return the actions of the parts that have them, which must be none or all of those with symbols."""
    found = [part._actions for part in parts if part._actions is not None]
    if found and any(part._actions is None and len(part.codes) for part in parts):
        raise InputError("Some parts of the data have actions and some have none. Give them to all, or none.")
    return found


def _tables(parts: Sequence[Sequences], field: str) -> list[Columns]:
    """Return one table of each part that holds sequences, or nothing if no part has that table."""
    if all(getattr(part, field) is None for part in parts):
        return []
    tables = [getattr(part, field) for part in parts if len(part)]
    if all(table is None for table in tables):
        return []
    return [Columns((), (), (), np.empty((0, 0))) if table is None else table for table in tables]
