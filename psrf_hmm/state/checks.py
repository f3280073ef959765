"""Calling a user's function on histories, checking what it returns, and saying where it went wrong."""

import reprlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from numbers import Number
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.errors import StateFunctionError, warn
from psrf_hmm.sequences.ragged import Sequences, offsets_of

_SHOWN_LABELS = 8
_FINITE = "Make it return finite numbers for every history, the empty one included."
History = tuple[Any, ...]

_LONGEST_SHARED = 12
_SLOW_LABEL_COPIES = 1e10  # About a minute of building tuples.


def describe(history: Sequence[Hashable]) -> str:
    """Name a history, by its end if it is long."""
    if not history:
        return "the empty history ()"
    if len(history) <= _SHOWN_LABELS:
        return f"the history {tuple(history)!r}"
    return f"the history of {len(history):,} symbols that ends in {tuple(history[-_SHOWN_LABELS:])!r}"


def as_floats(returned: Any) -> Floats | None:
    """Return what a user's function gave as an array of real numbers, or None if it is not one."""
    # NumPy would read "1.5" as a number and None as NaN, so look at the kind before converting.
    try:
        array = np.asarray(returned)
        if array.dtype.kind in "biuf" or all(isinstance(item, Number) for item in array.astype(object).flat):
            return None if array.dtype.kind == "c" else array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    return None


def as_vector(returned: Any, history: Sequence[Hashable], width: int | None = None) -> Floats:
    """Return a copy of one value of f as a vector, which may yet hold NaN."""
    vector = as_floats(returned)
    if vector is None or vector.ndim > 1 or vector.size == 0:
        raise StateFunctionError(
            f"f returned {reprlib.repr(returned)} for {describe(history)}. Make it return a number or a "
            "flat, non-empty list of numbers. To use categories, wrap it in state.Partition."
        )
    if width is not None and vector.size != width:
        raise StateFunctionError(
            f"f returned a vector of length {vector.size} for {describe(history)}, but of length {width} "
            "before. Make it return the same length for every history, padding short ones with zeros."
        )
    return vector if vector.ndim else vector.reshape(1)


def checked_vector(returned: Any, history: Sequence[Hashable], width: int | None = None) -> Floats:
    """Return one value of f as a finite vector, of length ``width`` if that is given."""
    vector = as_vector(returned, history, width)
    if not np.isfinite(vector).all():
        raise _not_finite(vector, history)
    return vector


def checked_matrix(returned: Any, sequences: Sequences) -> csr_array:
    """Return the bulk form of f as finite CSR, with a row for each position and no repeated entries."""
    matrix: Any = returned if issparse(returned) else as_floats(returned)
    if matrix is None or matrix.dtype.kind == "c":
        raise StateFunctionError(
            f"f.values returned {reprlib.repr(returned)}. Make it return an array of real numbers."
        )
    if matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1)
    if matrix.ndim != 2 or matrix.shape[0] != sequences.n_positions or matrix.shape[1] == 0:
        raise StateFunctionError(
            f"f.values returned shape {matrix.shape}, but the sequences have {sequences.n_positions} "
            "positions. Return a row for every prefix of every sequence, from the empty one to the whole."
        )
    if not isinstance(matrix, csr_array) or matrix.dtype != np.float64:
        matrix = csr_array(matrix, dtype=np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    finite = np.isfinite(matrix.data)
    if not finite.all():
        row = int(np.searchsorted(matrix.indptr, finite.argmin(), side="right")) - 1
        index = int(np.searchsorted(firsts := offsets_of(sequences.lengths + 1), row, side="right")) - 1
        history = [label for label in sequences[index][: row - firsts[index]] if label is not None]
        raise _not_finite(matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]], history)
    return matrix


def _not_finite(values: Floats, history: Sequence[Hashable]) -> StateFunctionError:
    fault = "NaN" if np.isnan(values).any() else "infinity"
    return StateFunctionError(f"f returned {fault} for {describe(history)}. {_FINITE}")


def call_on(function: Callable[[History], Any], history: History) -> Any:
    """Return ``function(history)``. If it fails, the error says on which history."""
    try:
        return function(history)
    except Exception as error:
        if not history and isinstance(error, IndexError | ZeroDivisionError):
            raise StateFunctionError(
                f"f raised {error!r} for {describe(history)}. Every sequence starts there, so give f a "
                "value for it: write history[-1:], or test `if not history`."
            ) from error
        error.add_note(f"f was called with {describe(history)}.")
        raise


def distinct_prefixes(sequences: Sequences) -> tuple[Iterator[History], int, Indices]:
    """Return the histories to evaluate, their number, and the index of the history at each position.

    The histories have no gaps, and the empty one comes first. A short one that recurs is given only once.
    """
    observed = sequences.codes >= 0
    codes, seen_before = sequences.codes[observed], offsets_of(observed)
    offsets = seen_before[sequences.offsets]
    lengths = np.diff(offsets)
    if np.square(lengths, dtype=np.float64).sum() / 2 > _SLOW_LABEL_COPIES:
        warn(
            "f is given the whole history at every step, which will take minutes or more on sequences of up "
            f"to {lengths.max():,} symbols. Write it as a StateFunction, which is given one symbol a step."
        )

    # From here on, a prefix is identified by the index of its last symbol.
    first_equal = _first_equal_prefixes(codes, offsets, len(sequences.alphabet))
    is_first = first_equal == np.arange(len(codes))
    number = np.append(np.cumsum(is_first)[first_equal], 0)
    owner = np.repeat(np.arange(len(sequences)), sequences.lengths + 1)
    stop = seen_before[np.arange(sequences.n_positions) - owner]
    chosen = number[np.where(stop > offsets[owner], stop - 1, -1)]

    def histories() -> Iterator[History]:
        yield ()
        labels = tuple(map(sequences.alphabet.__getitem__, codes.tolist()))
        starts = np.repeat(offsets[:-1], lengths)[is_first]
        for start, last in zip(starts.tolist(), np.flatnonzero(is_first).tolist(), strict=True):
            yield labels[start : last + 1]

    return histories(), int(is_first.sum()) + 1, chosen


def _first_equal_prefixes(codes: Codes, offsets: Indices, n_symbols: int) -> Indices:
    first_equal, lengths = np.arange(len(codes)), np.diff(offsets)
    for depth in range(_LONGEST_SHARED):
        last = offsets[:-1][lengths > depth] + depth
        keys = codes[last] + (first_equal[last - 1] * n_symbols if depth else 0)
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        first_equal[last] = last[first][group]
    return first_equal
