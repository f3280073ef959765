"""Reading the hidden states that are known, which come in the shape of the data."""

from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrf_hmm.arrays import Flags, Indices
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.sequences.actions import StepLabels
from psrf_hmm.sequences.alphabet import GAP, is_gap
from psrf_hmm.sequences.convert import as_container, as_sequences
from psrf_hmm.sequences.encoding import Run
from psrf_hmm.sequences.ragged import Sequences, offsets_of

_REMEDY = "Give a state for each step of X, with None or NaN where it is not known."


def read_states(states: Any, lengths: Indices, is_kept: Flags) -> StepLabels | None:
    """Return the states of sequences of these lengths, with a gap wherever the state is not known.

    ``states`` is flat, a column, a padded table, or a list of sequences in which None stands for a whole
    one. The lengths settle which. The alphabet holds the labels that occur in the sequences that are kept.
    If there are none, the result is None.
    """
    known = states if isinstance(states, Sequences) else _from_container(states, lengths)
    _check_lengths(known.lengths, lengths)
    known = known[is_kept]
    known = known.recode([known.alphabet[code] for code in np.unique(known.codes) if code != GAP])
    return StepLabels(known.codes, known.alphabet) if len(known.alphabet) else None


def _from_container(states: Any, lengths: Indices) -> Sequences:
    run, total = as_container(states, "states"), int(lengths.sum())
    if isinstance(run, np.ndarray) and run.ndim > 1:
        if run.shape[1:] != (1,) or (len(run) != total and len(run) == len(lengths)):
            return _from_table(run, lengths)
    elif not isinstance(run, str) and _is_nested(run, lengths):
        rows = [
            [None] * length if is_gap(row) else as_container(row, "Each sequence of states")
            for row, length in zip(run, lengths.tolist(), strict=True)
        ]
        return _encoded([label for row in rows for label in row], np.array(list(map(len, rows))))
    if len(run) != total:
        raise InputError(f"states has length {len(run)}, but X has {total} steps. {_REMEDY}")
    return _encoded(run, lengths)


def _is_nested(items: list[Any] | NDArray[Any], lengths: Indices) -> bool:
    """Say whether each item is a sequence. A string or tuple is a label if there is one for each step."""
    if len(items) != len(lengths) or not all(is_gap(item) or isinstance(item, Sized) for item in items):
        return False
    return len(items) != lengths.sum() or any(isinstance(item, list | np.ndarray) for item in items)


def _from_table(table: NDArray[Any], lengths: Indices) -> Sequences:
    n_rows, width = table.shape[:2]
    if table.shape[2:] not in ((), (1,)) or n_rows != len(lengths) or width < lengths.max(initial=0):
        raise InputError(f"states has shape {table.shape}, which is not that of X. {_REMEDY}")
    cells = _encoded(table.reshape(-1), np.full(n_rows, width))
    codes, places = cells.codes.reshape(n_rows, width), np.arange(width)
    found = np.maximum(((codes != GAP) * (places + 1)).max(axis=1, initial=0), lengths)
    return Sequences(codes[places < found[:, None]], offsets_of(found), cells.alphabet)


def _encoded(run: Run, lengths: Indices) -> Sequences:
    try:
        known = as_sequences(run, lengths)
    except (InputError, InputTypeError):
        raise InputError(f"states must hold labels, not fractions or lists. {_REMEDY}") from None
    table = [GAP if label == "" else code for code, label in enumerate(known.alphabet)]  # A blank cell.
    return known._mapped(np.array([*table, GAP], np.int32), known.alphabet)


def _check_lengths(found: Indices, lengths: Indices) -> None:
    if len(found) != len(lengths):
        raise InputError(f"states has {len(found)} sequences, but X has {len(lengths)}. {_REMEDY}")
    for index in np.flatnonzero(found != lengths)[:1]:
        raise InputError(
            f"Sequence {index} has {found[index]} steps in states, but {lengths[index]} in X. {_REMEDY}"
        )
