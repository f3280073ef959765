"""The record of a whole f in a saved model.

A stock function makes its own record. This module adds sums, products, and the user's own functions. A file
holds no code, so it holds probes of those: their values on some fixed histories, by which ``load`` checks the
function that it is given. The inputs there are made up, so that no training data enters the file.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise, zip_longest
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, StateFunctionError
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state.base import Combination, FromCallable, Product, StateFunction, Sum, as_state_function
from psrf_hmm.state.checks import checked_vector, describe, shortest_histories
from psrf_hmm.state.stock.from_models import Belief, Predictions
from psrf_hmm.state.stock.one_hot import Partition
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, ForeignModel, Record, Writer, is_storable

_COMBINATIONS: dict[str, Any] = {"sum": Sum, "product": Product}
_N_SHORTEST = 128
_LENGTHS = (*range(2, 17), 24, 32, 64, 128, 256)
_ROUNDS = 6
_MOST_ENTRIES = 50_000  # Keeps the probes of a wide, dense f to about a megabyte.
_LEAST_PROBES = 16
# The difference allowed, relative to a column's largest value. Another machine may round f differently.
TOLERANCE = 1e-6


def describe_function(f: Any, alphabet: Alphabet, writer: Writer) -> Fields:
    """Return the record of f, for a model with the given alphabet."""
    for kind, combination in _COMBINATIONS.items():
        if type(f) is combination:
            return {"kind": kind, "terms": [describe_function(term, alphabet, writer) for term in f.terms]}
    if is_storable(f := _bound(f, alphabet)):
        with suppress(ForeignModel):  # A stock f that holds the user's own model counts as the user's own.
            return writer.record(f)
    writer.custom.append(_users_code(f))
    if type(f) is Partition:
        return {"kind": "partition", "cells": describe_labels(f.cells or ()), "probes": _probes(f, alphabet)}
    return {"kind": "custom", "probes": _probes(f, alphabet)}


def _users_code(f: Any) -> Any:
    return f.fn if type(f) in (Partition, FromCallable) else f


def restore_function(record: Record, alphabet: Alphabet) -> StateFunction:
    """Return the f that a record describes, bound to the alphabet."""
    kind = record.value("kind", str)
    if kind in _COMBINATIONS:
        terms = record.parts("terms")
        record.require(kind == "sum" or len(terms) == 2, "a product does not have two factors")
        return _COMBINATIONS[kind](tuple(restore_function(term, alphabet) for term in terms))
    if kind == "partition":
        return recognise(record.part("probes"), alphabet, partial(Partition, cells=record.labels("cells")))
    if kind == "custom":
        return recognise(record.part("probes"), alphabet, lambda f: _bound(as_state_function(f), alphabet))
    f = _bound(record.build(StateFunction, "state function"), alphabet)
    f._program(alphabet)  # This refuses an f that lacks one of the labels.
    return f


def custom_parts(f: Any) -> list[Any]:
    """Return the user's own functions in what was passed to ``load``. The file has the stock ones."""
    if isinstance(f, list | tuple):
        return [part for term in f for part in custom_parts(term)]
    f = as_state_function(f)
    if isinstance(f, Combination):
        return custom_parts(f.terms)
    if type(f) in (Predictions, Belief) and f.model is not None:
        with suppress(ForeignModel):
            inner = Writer()
            inner.record(f.model)
            return inner.custom
        return [f]
    return [] if is_storable(f) else [_users_code(f)]


def _bound(f: StateFunction, alphabet: Alphabet) -> StateFunction:
    return f.bind(Sequences([], [0], alphabet))


def name_of(function: Any) -> str:
    """Return a function's name, or that of its class."""
    return str(getattr(function, "__name__", type(function).__name__))


def missing_function(name: str) -> StateFunctionError:
    """Return the error for a file that was opened without the function that it needs."""
    return StateFunctionError(
        f"This model uses the custom function {name!r}, and a model file holds no code. Pass the f that "
        "it was made with: ",
        Argument("f", "module:function", text="load(path, f=...)"),
        ".",
    )


def _probes(f: StateFunction, alphabet: Alphabet) -> Fields:
    """Return the name of the user's function in f, and the values of f on some histories."""
    width, found, size = len(f(())), {}, 0
    for codes in _histories(len(alphabet)):
        with suppress(Exception):  # f need not be defined on histories that cannot occur.
            found[codes] = _value(f, [alphabet[code] for code in codes]).reshape(width)
            size += int(np.count_nonzero(found[codes])) + width // 200  # Zeros take memory until all are in.
        if size > _MOST_ENTRIES and len(found) >= _LEAST_PROBES:
            break
    matrix = csr_array(np.array([*found.values()]))
    return {
        "name": name_of(_users_code(f)),
        "width": width,
        "codes": np.fromiter(chain(*found), np.int32),
        "offsets": offsets_of(list(map(len, found))),
        "row_starts": matrix.indptr.astype(np.int64),
        "columns": matrix.indices.astype(np.int64),
        "values": matrix.data,
    }


def _histories(n_symbols: int) -> Iterator[tuple[int, ...]]:
    """Yield the shortest histories and random ones in turn, the empty one first."""
    rng = np.random.default_rng(0)
    # Every other round repeats its symbols, since long runs hardly ever come by chance.
    drawn = (
        tuple(rng.integers(n_symbols, size=length).repeat(1 + turn % 2 * 4 * turn)[:length].tolist())
        for turn in range(_ROUNDS)
        for length in _LENGTHS
    )
    pairs = zip_longest(shortest_histories(range(n_symbols), _N_SHORTEST, _N_SHORTEST), drawn, fillvalue=())
    return iter(dict.fromkeys(chain.from_iterable(pairs)))


class _MadeUpRow(dict[str, Any]):
    """A row that has a number for every name."""

    def __init__(self, position: int) -> None:
        self.position = position

    def get(self, name: str, default: Any = None) -> Any:
        return zlib.crc32(f"{self.position} {name}".encode()) % 1000 / 8

    __missing__ = get


def _value(f: StateFunction, history: list[Any]) -> Floats:
    with np.errstate(all="ignore"):
        if f._reads_inputs():
            with suppress(Exception):  # An f that needs labels or times is probed without inputs.
                state = f.observe(f.initial(), _MadeUpRow(0))
                for position, label in enumerate(history, 1):
                    state = f.observe(f.update(state, label), _MadeUpRow(position))
                return checked_vector(f.value(state), history)
        return StateFunction.__call__(f, history)


def recognise(probes: Record, alphabet: Alphabet, build: Callable[[Any], StateFunction]) -> StateFunction:
    """Return ``build(function)`` for the one of the user's functions that gives the stored values."""
    name = probes.value("name", str)
    codes = probes.array("codes", None, dtype=np.int32)
    histories = Sequences(codes, probes.array("offsets", None, dtype=np.int64), alphabet)
    probes.require(len(histories) and not histories.has_gaps, "the histories are missing or have gaps")
    columns = probes.array("columns", None, dtype=np.int64)
    starts = probes.array("row_starts", len(histories) + 1, dtype=np.int64)
    shape = len(histories), probes.count("width", 1)
    stored = csr_array((probes.array("values", len(columns)), columns, starts), shape, copy=True)
    probes.require((np.diff(starts) >= 0).all() and starts[-1] == len(columns), "row_starts do not rise")
    stored.check_format()
    if not probes.custom:
        raise missing_function(name)

    def unlikeliness(function: Any) -> tuple[bool, bool]:
        return name_of(function) != name, any(function is other for other in probes.used)

    faults = []
    # Probes may not tell two functions apart, so their names and then their order decide.
    for function in sorted(probes.custom, key=unlikeliness):
        try:
            f = build(function)
            fault = _difference(f, histories, stored)
        except Exception as error:
            fault = f"raised {error!r}"
        if fault is None:
            probes.used.append(function)
            return f
        faults.append(f"{name_of(function)!r} {fault}")
    raise StateFunctionError(
        f"f is not the function {name!r} that this model was saved with: {'; '.join(faults)}. Pass the same "
        "f, which must depend on the history alone. If it learns from data in bind, pass f.bind(X_train)."
    )


def _difference(f: StateFunction, histories: Sequences, stored: csr_array) -> str | None:
    width = len(_value(f, []))
    if width != stored.shape[1]:
        return f"gives {width} values, not {stored.shape[1]}"
    scales = abs(stored).max(axis=0).toarray().ravel()
    scales[scales == 0] = TOLERANCE * scales.max()  # Room for rounding error in a column of zeros.
    for history, (first, last) in zip(histories, pairwise(stored.indptr), strict=True):
        value, expected = _value(f, history), np.zeros(width)
        expected[stored.indices[first:last]] = stored.data[first:last]
        wrong = np.abs(value - expected) > TOLERANCE * scales
        if wrong.any():
            at = wrong.argmax()
            return f"gives {value[at]:.9g}, not {expected[at]:.9g}, in column {at} for {describe(history)}"
    return None
