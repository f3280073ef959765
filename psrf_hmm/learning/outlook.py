"""Learning the model that looks ahead where inputs are not known. See ``models/outlook.py``."""

from collections import UserDict
from collections.abc import Callable
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np

from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.outlook import BlindEndsModel, OutlookModel
from psrf_hmm.models.stepping import first_positions
from psrf_hmm.sequences.attaching import ends_show
from psrf_hmm.sequences.columns import Columns
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import Combination, Product, StateFunction
from psrf_hmm.state.rows import UNLISTED, Row, column_names, rows_of
from psrf_hmm.state.stock.inputs import Inputs

_BLANK_SHARE = 0.1


def with_outlook(
    model: SequenceModel,
    f: StateFunction | None,
    sequences: Sequences,
    fit_blind: Callable[[StateFunction | None, Sequences], SequenceModel],
) -> SequenceModel:
    """Return ``model``, which reads ``f``, with a blind model if it reads any input of ``sequences``.

    ``fit_blind`` gets what is left of f without the inputs that change, and the sequences without them.
    """
    if f is None or sequences._inputs is None or isinstance(model, OutlookModel) or not model._input_names():
        return model
    if (found := without_changes([f], sequences)) is None:
        return model
    blind = fit_blind(found[0][0], found[1])
    if model.terminates_ and ends_show(sequences._inputs, sequences.lengths):
        model = BlindEndsModel(model, blind)
    return OutlookModel(model, blind)


def without_changes(
    functions: list[StateFunction], sequences: Sequences
) -> tuple[list[StateFunction | None], Sequences] | None:
    """Return the bound functions and the data without the inputs that change, or None if none is read."""
    read = {id(term): _columns_read(term, sequences) for f in functions for term in f._leaves()}
    needed = set[str]().union(*read.values())
    if sequences._inputs is None or needed.isdisjoint(sequences._inputs.names):
        return None
    steady = sequences._with(_inputs=None, _attributes=_steady_columns(sequences, sequences._inputs, needed))
    return [_blinded(f, read, column_names(steady)) for f in functions], steady


def _blinded(f: StateFunction, read: dict[int, set[str]], steady: tuple[str, ...]) -> StateFunction | None:
    """Return f with each term that reads a changing column replaced by the steady columns that it reads."""
    if isinstance(f, Combination):
        terms = [kept for term in f.terms if (kept := _blinded(term, read, steady)) is not None]
        return reduce(mul if isinstance(f, Product) else add, terms) if terms else None
    names = [name for name in steady if name in read[id(f)]]
    return f if len(names) == len(read[id(f)]) else Inputs(names) if names else None


def _steady_columns(sequences: Sequences, inputs: Columns, needed: set[str]) -> Columns | None:
    """Return, with a row for each sequence, the needed attributes and the inputs that never change.

    In a log, an input is first known after the first event. One that turns up later is not steady.
    """
    attributes, lengths = sequences._attributes, sequences.lengths
    known = [name for name in getattr(attributes, "names", ()) if name in needed]
    columns = {name: attributes._column(name) for name in known if attributes is not None}
    # Such an input may be blank when the model is asked, so the model must learn what to expect then.
    is_hidden = np.random.default_rng(0).random(len(sequences)) < _BLANK_SHARE
    for name in filter(needed.__contains__, inputs.names):
        kind, labels, values = inputs._column(name)
        early = values[first_positions(sequences) + np.minimum(lengths, 1)]
        if ((values == np.repeat(early, lengths + 1)) | np.isnan(values)).all():
            columns[name] = kind, labels, np.where(is_hidden & np.isnan(values).any(), np.nan, early)
    if not columns:
        return None
    kinds, categories, cells = zip(*columns.values(), strict=True)
    return Columns(columns, kinds, categories, np.column_stack(cells), inputs.carries)


def _columns_read(f: StateFunction, sequences: Sequences) -> set[str]:
    """Return the columns that a bound f reads. A user's own does not list them, so it is watched at work."""
    if UNLISTED not in f._input_names():
        return set(f._input_names())
    read, rows = set[str](), rows_of(sequences)
    for labels in sequences:
        state = f.initial()
        for label in (None, *labels):
            state = f.observe(state if label is None else f.update(state, label), _Watched(next(rows), read))
    return read


class _Watched(UserDict[str, Any]):
    """A row that notes which of its cells are read."""

    def __init__(self, row: Row, read: set[str]) -> None:
        self.data, self._read = dict(row), read

    def __getitem__(self, name: str) -> Any:
        self._read.update({name} & self.data.keys())
        return self.data[name]
