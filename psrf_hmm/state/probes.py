"""Checking that ``load`` is given the function that a model was saved with.

A file holds no code. It holds probes instead: the function's values on some fixed histories. The inputs
there are made up, so that no training data enters the file.
"""

import itertools
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, StateFunctionError
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.checks import checked_vector, describe
from psrf_hmm.storage.records import Fields, Record

_N_SHORTEST = 128
_LENGTHS = (*range(2, 17), 24, 32, 64, 128, 256)
_ROUNDS = 6
_MOST_ENTRIES = 50_000  # Keeps the probes of a wide, dense f to about a megabyte.
_LEAST_PROBES = 16
# The difference allowed, relative to a column's largest value. Another machine may round f differently.
TOLERANCE = 1e-6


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


def describe_probes(f: StateFunction, function: Any, alphabet: Alphabet) -> Fields:
    """Return the name of the user's ``function``, and probe values of ``f``, which is made from it."""
    width = len(f(()))
    histories, columns, values, n_entries = [], [], [], 0
    for codes in _histories(len(alphabet)):
        try:
            value = _value(f, [alphabet[code] for code in codes])
        except Exception:  # f need not be defined on histories that cannot occur.
            continue
        if len(value) == width:
            histories.append(np.array(codes, np.int32))
            columns.append(np.flatnonzero(value).astype(np.int64))
            values.append(value[columns[-1]])
            n_entries += len(values[-1])
        if n_entries > _MOST_ENTRIES and len(histories) >= _LEAST_PROBES:
            break
    return {
        "name": name_of(function),
        "width": width,
        "codes": np.concatenate(histories),
        "offsets": offsets_of(np.array([len(codes) for codes in histories])),
        "row_starts": offsets_of(np.array([len(row) for row in values])),
        "columns": np.concatenate(columns),
        "values": np.concatenate(values),
    }


def _histories(n_symbols: int) -> Iterator[tuple[int, ...]]:
    """Yield the shortest histories and random ones in turn, the empty one first."""
    rng = np.random.default_rng(0)
    by_length = (itertools.product(range(n_symbols), repeat=n) for n in itertools.count())
    shortest = itertools.islice(itertools.chain.from_iterable(by_length), _N_SHORTEST)
    # Every other round repeats its symbols, since long runs hardly ever come by chance.
    drawn = (
        tuple(rng.integers(n_symbols, size=length).repeat(1 + turn % 2 * 4 * turn)[:length].tolist())
        for turn in range(_ROUNDS)
        for length in _LENGTHS
    )
    pairs = itertools.zip_longest(shortest, drawn, fillvalue=())
    return iter(dict.fromkeys(itertools.chain.from_iterable(pairs)))


class _MadeUpRow(dict[str, Any]):
    """A row that has a number for every name."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __missing__(self, name: str) -> float:
        return zlib.crc32(f"{self.position} {name}".encode()) % 1000 / 8

    def get(self, name: str, default: Any = None) -> Any:
        return self[name]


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
    codes, offsets = (
        probes.array("codes", None, dtype=np.int32),
        probes.array("offsets", None, dtype=np.int64),
    )
    histories = Sequences(codes, offsets, alphabet)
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
    scales = np.zeros(width)
    np.maximum.at(scales, stored.indices, np.abs(stored.data))
    scales[scales == 0] = TOLERANCE * scales.max()  # Room for rounding error in a column of zeros.
    for history, (first, last) in zip(histories, itertools.pairwise(stored.indptr), strict=True):
        value, expected = _value(f, history), np.zeros(width)
        expected[stored.indices[first:last]] = stored.data[first:last]
        wrong = np.abs(value - expected) > TOLERANCE * scales
        if wrong.any():
            at = wrong.argmax()
            return f"gives {value[at]:.9g}, not {expected[at]:.9g}, in column {at} for {describe(history)}"
    return None
