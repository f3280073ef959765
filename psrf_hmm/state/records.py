"""The record of a whole f in a saved model.

A stock function makes its own record. This module adds sums, products, and the user's own functions, of
which a file holds only some values (see ``probes``).
"""

from contextlib import suppress
from typing import Any

from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import Combination, FromCallable, Product, StateFunction, Sum, as_state_function
from psrf_hmm.state.probes import describe_probes, recognise
from psrf_hmm.state.stock.from_models import Belief, Predictions
from psrf_hmm.state.stock.partition import Partition
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, ForeignModel, Record, Writer, is_storable

_COMBINATIONS: dict[str, Any] = {"sum": Sum, "product": Product}


def describe_function(f: StateFunction, alphabet: Alphabet, writer: Writer) -> Fields:
    """Return the record of f, for a model with the given alphabet."""
    return _describe(_bound(f, alphabet), alphabet, writer)


def _describe(f: Any, alphabet: Alphabet, writer: Writer) -> Fields:
    for kind, combination in _COMBINATIONS.items():
        if type(f) is combination:
            return {"kind": kind, "terms": [_describe(term, alphabet, writer) for term in f.terms]}
    if is_storable(f):
        with suppress(ForeignModel):  # A stock f that holds the user's own model counts as the user's own.
            return writer.record(f)
    function = f.fn if type(f) is Partition else f.function if type(f) is FromCallable else f
    writer.custom.append(function)
    probes = describe_probes(f, function, alphabet)
    if type(f) is Partition:
        return {"kind": "partition", "cells": describe_labels(f.cells or ()), "probes": probes}
    return {"kind": "custom", "probes": probes}


def restore_function(record: Record, alphabet: Alphabet) -> StateFunction:
    """Return the f that a record describes, bound to the alphabet."""
    kind = record.value("kind", str)
    if kind in _COMBINATIONS:
        terms = record.parts("terms")
        record.require(kind == "sum" or len(terms) == 2, "a product does not have two factors")
        return _COMBINATIONS[kind](tuple(restore_function(term, alphabet) for term in terms))
    if kind == "partition":
        cells = record.labels("cells")
        return recognise(record.part("probes"), alphabet, lambda fn: Partition(fn, cells=cells))
    if kind == "custom":
        return recognise(record.part("probes"), alphabet, lambda f: _bound(as_state_function(f), alphabet))
    return _bound(record.build(StateFunction, "state function"), alphabet)


def custom_parts(f: Any) -> list[Any]:
    """Return the user's own functions in what was passed to ``load``. The file has the stock ones."""
    if isinstance(f, list | tuple):
        return [part for term in f for part in custom_parts(term)]
    f = as_state_function(f)
    if isinstance(f, Combination):
        return custom_parts(f.terms)
    if type(f) is FromCallable:
        return [f.function]
    if type(f) is Partition:
        return [f.fn]
    if type(f) in (Predictions, Belief) and f.model is not None:
        with suppress(ForeignModel):
            inner = Writer()
            inner.record(f.model)
            return inner.custom
        return [f]
    return [] if is_storable(f) else [f]


def _bound(f: StateFunction, alphabet: Alphabet) -> StateFunction:
    return f.bind(Sequences([], [0], alphabet))
