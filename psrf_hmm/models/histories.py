"""One history together with its inputs, which may reach past its last symbol."""

from typing import Any

import numpy as np

from psrf_hmm.errors import InputError
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.attaching import attach
from psrf_hmm.sequences.columns import as_frame
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import (
    UNLISTED,
    LastingRow,
    Row,
    StaleRow,
    are_attributes,
    check_columns,
    read_row,
    rows_of,
)


def with_inputs(
    history: Sequences, inputs: Any, attributes: Any, names: tuple[str, ...], n_steps: int | None
) -> tuple[Sequences, list[Row]]:
    """Return the history with the columns ``names``, and the rows from the position after it on.

    ``inputs`` may have rows for at most ``n_steps`` coming steps. The last row lasts if all that is read
    are attributes, or if ``inputs`` is a single row, which stands for every position. It is stale
    if none was given for the first coming step.
    """
    length, whole = len(history.codes), history
    is_left_out = length > 0 and _ends_blank(history)
    if attributes is not None:
        whole = attach(whole._with(_attributes=None), attributes=[read_row(attributes, "attributes", names)])
    if inputs is not None:
        table = _table([dict(inputs)] * (length + 1) if _is_one_row(inputs) else inputs, names)
        is_left_out, most = len(table) == length, len(table) if n_steps is None else length + n_steps
        if not length <= len(table) <= most:
            raise InputError(
                f"inputs has {len(table)} rows, and {history._name(0)} has {length} symbols. Give a row for "
                "each symbol, and then at most one for each coming step."
            )
        # Gaps stand for the coming symbols, so that the rows are read as those of any sequence are.
        codes = np.append(history.codes, np.full(max(len(table) - 1 - length, 0), GAP))
        padded = Sequences(codes, [0, len(codes)], history.alphabet)
        whole = attach(padded._with(_attributes=whole._attributes, ids=whole.ids), [table])
    check_columns(names, whole)
    first = np.zeros(1, np.int64)
    ahead = whole._pieces(first + length, whole.lengths - length, first)
    rows = list(rows_of(ahead))
    given = (getattr(columns, "names", ()) for columns in (whole._inputs, whole._attributes))
    if _is_one_row(inputs) or are_attributes(names, *given):
        rows[-1] = LastingRow(rows[-1], rows[-1].owner)
    elif is_left_out:
        rows[-1] = StaleRow(rows[-1], rows[-1].owner)
    return whole._pieces(first, history.lengths, first), rows


def _ends_blank(history: Sequences) -> bool:
    """Say whether the row after the last symbol was left out, which leaves it wholly blank."""
    return history._inputs is not None and bool(np.isnan(history._inputs.values[-1]).all())


def _is_one_row(inputs: Any) -> bool:
    """Tell a dict of single values, or a row of a DataFrame, from a table."""
    if isinstance(inputs, dict):
        return not any(map(np.ndim, inputs.values()))
    return getattr(inputs, "ndim", None) == 1 and hasattr(inputs, "index") and inputs.index.dtype.kind == "O"


def _table(inputs: Any, names: tuple[str, ...]) -> Any:
    """Return the needed columns as a DataFrame."""
    table = as_frame(inputs, "inputs")
    return table if UNLISTED in names else table[[name for name in table.columns if name in names]]
