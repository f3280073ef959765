"""The records of state functions, and of the projections that hold them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from psrf_hmm.arrays import frozen
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.storage.probes import describe_probes, recognise
from psrf_hmm.models.storage.records import Fields, ForeignModel, Record, UnknownKind, Writer, describe_labels
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import FromCallable, StateFunction, Sum, as_state_function
from psrf_hmm.state.from_models import Belief, Predictions
from psrf_hmm.state.one_hot import Constant, LastSymbols, Position, RunLength
from psrf_hmm.state.partition import Partition
from psrf_hmm.state.running_mean import RunningMean


def describe_projection(projection: Projection | None, alphabet: Alphabet, writer: Writer) -> Fields | None:
    """Return the record of a projection, if there is one, for a model with the given alphabet."""
    if projection is None:
        return None
    return {
        "f": _describe(_bound(projection.f, alphabet), alphabet, writer),
        "columns": projection.columns,
        "weights": projection.weights,
        "limits": None if projection.limits is None else np.asarray(projection.limits, np.float64),
    }


def restore_projection(owner: Record, alphabet: Alphabet) -> Projection | None:
    """Return the projection of the model that ``owner`` describes, if it has one."""
    if not owner.has("projection"):
        return None
    record = owner.part("projection")
    f, columns = _restore(record.part("f"), alphabet), record.array("columns", None, dtype=np.int64)
    inside = columns.min(initial=0) >= 0 and int(columns.max(initial=-1)) < _width(f)
    record.require(inside and (np.diff(columns) > 0).all(), "columns do not rise within the width of f")
    limits = frozen(record.array("limits", 2, len(columns), finite=False)) if record.has("limits") else None
    record.require(limits is None or ((limits[0] <= 0) & (limits[1] >= 0)).all(), "limits exclude 0")
    return Projection(f, columns, record.array("weights", len(columns), None), limits)


def custom_parts(f: Any, writer: Writer) -> list[Any]:
    """Return the user's own functions in what was passed to ``load``. The file has the stock ones."""
    if isinstance(f, list | tuple):
        return [part for term in f for part in custom_parts(term, writer)]
    f = as_state_function(f)
    if type(f) is Sum:
        return custom_parts(f.terms, writer)
    if type(f) is FromCallable:
        return [f.function]
    if type(f) is Partition:
        return [f.fn]
    if type(f) in (Predictions, Belief) and f.model is not None:
        with suppress(ForeignModel):
            inner = Writer(writer.kinds)
            inner.model(f.model)
            return inner.custom
        return [f]
    return [] if type(f) in _STOCK else [f]


def _bound(f: StateFunction, alphabet: Alphabet) -> StateFunction:
    return f.bind(Sequences(np.zeros(0, np.int32), [0], alphabet))


def _width(f: StateFunction) -> int:
    if type(f) is Sum:
        return sum(map(_width, f.terms))
    program = f._program()
    return len(StateFunction.__call__(f)) if program is None else program.width


def _describe(f: Any, alphabet: Alphabet, writer: Writer) -> Fields:
    if type(f) is Sum:
        return {"kind": "sum", "terms": [_describe(term, alphabet, writer) for term in f.terms]}
    if type(f) in _STOCK:
        name, describe, _ = _STOCK[type(f)]
        with suppress(ForeignModel):  # An f that holds a third party's model is as custom as that model.
            return {"kind": name, **describe(f, writer)}
    function = f.fn if type(f) is Partition else f.function if type(f) is FromCallable else f
    writer.custom.append(function)
    probes = describe_probes(f, function, alphabet)
    if type(f) is Partition:
        return {"kind": "partition", "cells": describe_labels(f.cells or ()), "probes": probes}
    return {"kind": "custom", "probes": probes}


def _restore(record: Record, alphabet: Alphabet) -> StateFunction:
    kind = record.value("kind", str)
    if kind == "sum":
        return Sum(tuple(_restore(term, alphabet) for term in record.parts("terms")))
    if kind == "partition":
        cells = record.labels("cells")
        return recognise(record.part("probes"), alphabet, lambda fn: Partition(fn, cells=cells))
    if kind == "custom":
        return recognise(record.part("probes"), alphabet, lambda f: _bound(as_state_function(f), alphabet))
    for name, _, restore in _STOCK.values():
        if name == kind:
            return _bound(restore(record), alphabet)
    raise UnknownKind(f"a state function of kind {kind!r}")


def _describe_mean(f: RunningMean, writer: Writer) -> Fields:
    return {"labels": describe_labels(f.labels or ()), "readings": f.readings, "powers": list(f.powers)}


def _restore_mean(record: Record) -> RunningMean:
    labels, powers = record.alphabet("labels"), record.value("powers", list)
    readings = record.array("readings", len(labels), None, finite=False)
    record.require(all(type(power) is int and power < 2**63 for power in powers), "powers are out of range")
    return RunningMean(dict(zip(labels, readings.tolist(), strict=True)), powers)


def _describe_filter(f: Predictions | Belief, writer: Writer) -> Fields:
    """A filter holds either a whole model or, of a linear one, only the arrays."""
    fields: Fields = {"model_name": f.model_name, "model": None, "linear": None}
    if isinstance(f, Predictions):
        fields["tests"] = describe_labels(f.tests)
    if f.model is not None:
        return fields | {"model": writer.model(f.model)}
    linear = {
        "alphabet": describe_labels(f.alphabet),
        "start": f.start,
        "operators": f.operators,
        "mass": f.mass,
        "mass_scale": f.mass_scale,
        "average": f.average,
        "readout": f.readout,
    }
    return fields | {"linear": linear}


def _restore_filter(record: Record, cls: type[Predictions] | type[Belief]) -> StateFunction:
    own = {"tests": tuple(record.labels("tests"))} if cls is Predictions else {}
    name = record.value("model_name", str)
    if record.has("model"):
        return cls(record.part("model").model(SequenceModel), **own)._with(model_name=name)
    linear = record.part("linear")
    alphabet, start = linear.alphabet(), linear.array("start", None)
    k = len(start)
    n_outputs = len(own["tests"]) if own else k
    linear.require(k and n_outputs, "start or tests are empty")
    # The constructor needs the model, which is gone.
    return object.__new__(cls)._with(
        alphabet=alphabet,
        model_name=name,
        model=None,
        start=frozen(start),
        operators=frozen(linear.array("operators", len(alphabet), k, k)),
        mass=frozen(linear.array("mass", k)),
        mass_scale=linear.number("mass_scale"),
        average=frozen(linear.array("average", k)),
        readout=frozen(linear.array("readout", n_outputs, k)),
        **own,
    )


# For each class: its name in files, its fields, and the way back.
_STOCK: dict[type, tuple[str, Callable[[Any, Writer], Fields], Callable[[Record], StateFunction]]] = {
    Constant: ("constant", lambda f, _: {}, lambda _: Constant()),
    Position: ("position", lambda f, _: {"cap": f.cap}, lambda record: Position(record.count("cap"))),
    RunLength: ("run_length", lambda f, _: {"cap": f.cap}, lambda record: RunLength(record.count("cap"))),
    LastSymbols: (
        "last_symbols",
        lambda f, _: {"n": f.n, "alphabet": describe_labels(f.alphabet)},
        lambda record: LastSymbols(record.count("n"), alphabet=record.alphabet()),
    ),
    RunningMean: ("running_mean", _describe_mean, _restore_mean),
    Predictions: ("predictions", _describe_filter, lambda record: _restore_filter(record, Predictions)),
    Belief: ("belief", _describe_filter, lambda record: _restore_filter(record, Belief)),
}
