"""Turning a string, a flat list or a flat array of labels into integer codes."""

from array import array
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrf_hmm.arrays import Codes
from psrf_hmm.errors import InputError
from psrf_hmm.sequences.alphabet import (
    GAP,
    Alphabet,
    check_parts,
    fraction_message,
    is_gap,
    plain_label,
    sorted_labels,
    unhashable_error,
)

Run = str | list[Any] | NDArray[Any]
Coded = tuple[Codes, Alphabet]

# Integers are encoded by a lookup table over their range, unless it would be far larger than the data.
_FREE_TABLE_CELLS = 2**17
_EXACT_FLOATS = 2**53


def encode(run: Run, alphabet: Alphabet | None) -> Coded:
    """Return the codes of ``run`` in ``alphabet``, or else in the sorted set of its labels."""
    if not len(run):
        return np.empty(0, np.int32), Alphabet(()) if alphabet is None else alphabet
    if isinstance(run, str):
        points = np.frombuffer(run.encode("utf-32-le", "surrogatepass"), "<u4")
        return _encode_integers(points, alphabet, chr)
    if isinstance(run, list):
        return _encode_list(run, alphabet)
    if run.dtype.kind in "iu":
        return _encode_integers(run, alphabet, int)
    if run.dtype.kind == "b":
        return _encode_integers(run.view(np.uint8), alphabet, bool)
    if run.dtype.kind == "f":
        numbers = run[observed := ~np.isnan(run)]
        if (numbers == np.rint(numbers)).all() and float(np.abs(numbers).max(initial=0)) <= _EXACT_FLOATS:
            codes = np.full(len(run), GAP, np.int32)
            codes[observed], alphabet = encode(numbers.astype(np.int64), alphabet)
            return codes, alphabet
    return _encode_list(labels_of(run), alphabet)


def labels_of(values: NDArray[Any]) -> list[Any]:
    """Return a flat array as a list. Dates stay NumPy's, since ``tolist`` turns some into integers."""
    return list(values) if values.dtype.kind in "mM" else values.tolist()


def _encode_list(run: list[Any], alphabet: Alphabet | None) -> Coded:
    if type(run[0]) is int or isinstance(run[0], np.integer):
        # These constructors read integers several times faster than NumPy's, and refuse all else.
        integers = None
        with suppress(TypeError, OverflowError):
            try:
                integers = np.frombuffer(bytearray(run), np.uint8)
            except ValueError:
                integers = np.frombuffer(array("q", run), np.int64)
        if integers is not None:
            return _encode_integers(integers, alphabet, int)
    return _encode_hashables(run, alphabet)


def _encode_integers(values: NDArray[Any], alphabet: Alphabet | None, label_of: Callable[..., Any]) -> Coded:
    if label_of is int and alphabet is not None and alphabet.is_range:
        # Read without its sign, a negative number is large, so one pass checks both ends of the range.
        largest = int(values.view(values.dtype.str.replace("i", "u")).max())
        if largest < min(len(alphabet), 2 ** (8 * values.itemsize - 1)):
            return values.astype(np.int32, copy=False), alphabet
    low, high = int(values.min()), int(values.max())
    n_cells = _FREE_TABLE_CELLS + 2 * len(values)
    if high - low > n_cells or high >= 2**63:
        return _encode_hashables(list(map(label_of, values.tolist())), alphabet)
    low = 0 if low >= 0 and high <= n_cells else low
    cells = values.astype(np.intp) - low if low else values.astype(np.intp, copy=False)
    occurs = np.zeros(high - low + 1, bool)
    occurs[cells] = True
    used = np.flatnonzero(occurs)
    table = np.empty(len(occurs), np.int32)
    table[used], alphabet = _encode_distinct(list(map(label_of, (used + low).tolist())), alphabet)
    return cells.astype(np.int32) if np.array_equal(table[used], used) else table.take(cells), alphabet


def _encode_hashables(run: list[Any], alphabet: Alphabet | None) -> Coded:
    distinct: dict[Any, int] = defaultdict(count().__next__)  # Numbers each label when it is first met.
    try:
        numbers = np.fromiter(map(distinct.__getitem__, run), np.intp, len(run))
    except TypeError:
        raise unhashable_error(next((item for item in run if type(item).__hash__ is None), run[0])) from None
    if any(hasattr(kind, "detach") for kind in set(map(type, distinct))):  # Tensors hash by identity.
        return _encode_list([item.item() if hasattr(item, "detach") else item for item in run], alphabet)
    codes, alphabet = _encode_distinct(list(map(plain_label, distinct)), alphabet)
    return np.array(codes, np.int32).take(numbers), alphabet


def _encode_distinct(labels: list[Any], alphabet: Alphabet | None) -> tuple[list[int], Alphabet]:
    for label in labels:
        if isinstance(label, tuple) and label not in (alphabet or ()):
            check_parts(label)
    if alphabet is None:
        observed = [label for label in labels if not is_gap(label)]
        for label in observed:
            if isinstance(label, float):
                raise InputError(*fraction_message(label))
        alphabet = Alphabet(sorted_labels(dict.fromkeys(observed)))
    return list(map(alphabet.code, labels)), alphabet
