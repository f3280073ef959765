"""Calling a user's function on histories, checking what it returns, and saying where it went wrong."""

import reprlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain, islice, product
from numbers import Number
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import StateFunctionError, warn
from psrf_hmm.sequences.ragged import Sequences, offsets_of

_SHOWN_LABELS = 8
History = tuple[Any, ...]

_MOST_SHARED = 12  # symbols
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
        raise StateFunctionError(
            f"f returned {'NaN' if np.isnan(vector).any() else 'infinity'} for {describe(history)}. Make it "
            "return finite numbers for every history, the empty one included."
        )
    return vector


def checked_matrix(returned: Any, sequences: Sequences) -> csr_array:
    """Return the bulk form of f as finite CSR, with a row for each position and no repeated entries."""
    matrix: Any = returned if issparse(returned) else as_floats(returned)
    shape: Any = () if matrix is None or matrix.dtype.kind == "c" else matrix.shape
    if len(shape) not in (1, 2) or shape[0] != sequences.n_positions or 0 in shape[1:]:
        raise StateFunctionError(
            f"f.values returned {f'shape {shape}' if shape else reprlib.repr(returned)}. Give real numbers, "
            f"with a row for each of the {sequences.n_positions} positions: every prefix, from the empty one."
        )
    matrix = matrix.reshape(-1, 1) if len(shape) == 1 else matrix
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
        checked_vector(matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]], history)
    return matrix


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


def on_prefixes(function: Callable[..., Any], sequences: Sequences, history: History = ()) -> tuple[Any, Any]:
    """Return a list of the function's results, and the index among them of that at each position.

    The first sequence goes on from ``history``. Gaps are left out, and a short history is tried only once.
    """
    if np.square(sequences.lengths, dtype=np.float64).sum() / 2 > _SLOW_LABEL_COPIES:
        warn(
            "f is given the whole history at every step, which will take minutes or more on sequences of up "
            f"to {sequences.lengths.max():,} symbols. Write it as a StateFunction, which is given one a step."
        )
    results, chosen, known = list[Any](), [], dict[History, int]()
    for labels in sequences:
        for label in (None, *labels):
            history = history if label is None else (*history, label)
            place = len(results) if len(history) > _MOST_SHARED else known.setdefault(history, len(results))
            if place == len(results):
                results.append(function(history))
            chosen.append(place)
        history = ()
    return results, np.array(chosen, np.int64)


def shortest_histories(labels: Sequence[Any], most: int, longest: int) -> Iterator[History]:
    """Yield histories in order of length, the empty one first."""
    return islice(chain.from_iterable(product(labels, repeat=n) for n in range(longest + 1)), most)
