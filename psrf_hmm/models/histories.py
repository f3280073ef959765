"""One history together with its inputs, which may reach past its last symbol."""

from typing import Any

import numpy as np

from psrf_hmm.errors import InputError
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.attaching import attach
from psrf_hmm.sequences.columns import as_frame
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import UNLISTED, Row, check_columns, read_row, rows_of


def with_inputs(
    history: Sequences, inputs: Any, attributes: Any, names: tuple[str, ...], n_steps: int | None
) -> tuple[Sequences, list[Row]]:
    """Return the history with the columns ``names``, and the rows from the position after it on.

    ``inputs`` may have rows for at most ``n_steps`` coming steps.
    """
    length, whole = len(history.codes), history
    if attributes is not None:
        whole = attach(whole._with(_attributes=None), attributes=[read_row(attributes, "attributes", names)])
    if inputs is not None:
        table = _table(inputs, names, length)
        most = len(table) if n_steps is None else length + n_steps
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
    return whole._pieces(first, history.lengths, first), list(rows_of(ahead))


def _table(inputs: Any, names: tuple[str, ...], length: int) -> Any:
    """Return the needed columns as a DataFrame. A dict of single values is the same row at every position."""
    if isinstance(inputs, dict) and not any(map(np.ndim, inputs.values())):
        inputs = [inputs] * (length + 1)
    elif getattr(inputs, "ndim", None) == 1 and hasattr(inputs, "index") and inputs.index.dtype.kind == "O":
        inputs = [dict(inputs)] * (length + 1)  # A row of a DataFrame.
    table = as_frame(inputs, "inputs")
    return table if UNLISTED in names else table[[name for name in table.columns if name in names]]
