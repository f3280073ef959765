"""Reading a caller's history, with its actions and inputs, and what is known of the steps to come."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psrf_hmm.arrays import Flags
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.models.batch import Future
from psrf_hmm.models.plans import action_codes, no_actions_error, read_action
from psrf_hmm.models.stepping import SteppingModel, last_positions, last_rows
from psrf_hmm.sequences.actions import StepLabels
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.attaching import attach
from psrf_hmm.sequences.columns import as_frame
from psrf_hmm.sequences.convert import as_history
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state import rows as columns
from psrf_hmm.state.rows import UNLISTED, LastingRow, Row, StaleRow, check_columns, read_row, rows_of


def read_history(model: SteppingModel, history: Any, actions: Any) -> Sequences:
    """Return one sequence, which carries the action before each symbol if the model takes actions."""
    sequence, known = as_history(history, model._alphabet), model.actions_
    if known is None:
        read_action(actions, known)
    elif actions is None and sequence._actions is None and len(sequence.codes):
        raise no_actions_error("Give actions=, with the action before each symbol of the history.")
    if known is None or actions is None:
        return sequence
    codes = action_codes(actions, known)
    if len(codes) != len(sequence.codes):
        fault = f" holds {len(codes)} actions, and the history has {len(sequence.codes)} symbols."
        raise InputError(Argument("actions"), fault, " Give one for each, and the coming ones as action=.")
    return sequence._with(_actions=StepLabels(codes, known))


def read_future(
    model: SteppingModel, history: Sequences, inputs: Any, attributes: Any, n_rows: int | None
) -> tuple[Sequences, Future]:
    """Return one history with the columns that the model reads, and at most ``n_rows`` coming rows.

    The rows last if all that is read are attributes, or if ``inputs`` is a single row, which stands for every
    position. The only row is stale if none was given for the first coming step.
    """
    if not (names := model._input_names()):
        return history, Future()
    length, whole = len(history.codes), history._with(_actions=None)
    is_left_out = bool(ends_blank(history)[0])
    if attributes is not None:
        whole = attach(whole._with(_attributes=None), attributes=[read_row(attributes, "attributes", names)])
    if inputs is not None:
        table = as_frame([dict(inputs)] * (length + 1) if _is_one_row(inputs) else inputs, "inputs")
        table = table[[name for name in table.columns if name in names or UNLISTED in names]]
        is_left_out, is_open = len(table) == length, n_rows is None or model.actions_ is not None
        if len(table) < length or not (is_open or len(table) - length <= (n_rows or 0)):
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
    rows = list(rows_of(whole._pieces(first + length, whole.lengths - length, first)))
    if _is_one_row(inputs) or _reads_attributes(names, whole):
        rows = [LastingRow(row, row.owner) for row in rows]
    elif is_left_out:
        rows[-1] = StaleRow(rows[-1], rows[-1].owner)
    past = whole._pieces(first, history.lengths, first)._with(_actions=history._actions)
    return past, Future.of([[row] for row in rows])


def own_future(model: SteppingModel, histories: Sequences, plan: Sequence[int]) -> Future:
    """Return the future of histories that bring their own columns, and are alike in ``ends_blank``."""
    if not (names := model._input_names()):
        return Future((), plan)
    kind = (
        LastingRow if _reads_attributes(names, histories) else StaleRow if ends_blank(histories)[0] else Row
    )
    return Future.of([[kind(row, row.owner) for row in last_rows(histories)]], plan)


def ends_blank(histories: Sequences) -> Flags:
    """Say whether the row after each last symbol was left out, which leaves it wholly blank."""
    if histories._inputs is None:
        return np.zeros(len(histories), bool)
    return (histories.lengths > 0) & np.isnan(histories._inputs.values[last_positions(histories)]).all(axis=1)


def _is_one_row(inputs: Any) -> bool:
    """Tell a dict of single values, or a row of a DataFrame, from a table."""
    if isinstance(inputs, dict):
        return not any(map(np.ndim, inputs.values()))
    return getattr(inputs, "ndim", None) == 1 and hasattr(inputs, "index") and inputs.index.dtype.kind == "O"


def _reads_attributes(names: tuple[str, ...], data: Sequences) -> bool:
    given = (getattr(own, "names", ()) for own in (data._inputs, data._attributes))
    return columns.are_attributes(names, *given)
