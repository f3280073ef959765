"""The arrays and labels that models are built from, and the checks on them."""

import reprlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.sequences.alphabet import Alphabet, is_gap, plain_label

# How far a sum of probabilities may be from 1. This allows for float32, and is what hmmlearn accepts.
ROUNDING = 1e-5


class LinearForm(NamedTuple):
    """A model whose state is a row vector, which each symbol multiplies by its own matrix.

    A prefix has probability ``start @ operators[x1] @ ... @ operators[xn] @ mass``, and a whole string
    has the same with ``ends`` in place of ``mass``.

    Attributes
    ----------
    start : ndarray of shape (k,)
    operators : ndarray of shape (n_symbols, k, k)
    mass : ndarray of shape (k,)
    ends : ndarray of shape (k,) or None
        ``None`` for an endless process.
    """

    start: Floats
    operators: Floats
    mass: Floats
    ends: Floats | None


def precision_of(*parts: Any) -> float:
    """Return the relative rounding error of the coarsest of some arrays or tensors."""
    dtypes = (getattr(part, "dtype", "") for part in parts)
    single = any(str(getattr(dtype, "type", dtype)).count("float32") for dtype in dtypes)
    return float(np.finfo(np.float32 if single else np.float64).eps)


def as_numbers(values: ArrayLike, name: str, shape: tuple[int | str, ...]) -> Floats:
    """Return a finite float64 copy of ``values``. A word in ``shape`` stands for any positive size."""
    wanted = f"an array of shape ({', '.join(map(str, shape))})" if shape else "a single number"
    try:
        if np.iscomplexobj(values):
            raise TypeError("it is complex")
        array = np.asarray(values, dtype=np.float64).copy()
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} does not hold real numbers ({error}). Give {wanted}.") from None
    sizes = zip(array.shape, shape, strict=False)
    if array.ndim != len(shape) or any(n == 0 if isinstance(m, str) else n != m for n, m in sizes):
        raise InputError(f"{name} has shape {array.shape}. Give {wanted}.")
    _refuse_entries(array, ~np.isfinite(array), name, "Every entry must be finite.")
    return array


def as_probabilities(values: ArrayLike, name: str, shape: tuple[int | str, ...]) -> Floats:
    """Like ``as_numbers``, but refuse negative entries. Rounding error just below 0 becomes 0."""
    array = as_numbers(values, name, shape)
    _refuse_entries(array, array < -1e-14, name, "A probability cannot be negative.")
    return np.maximum(array, 0.0)


def _refuse_entries(array: Floats, bad: Any, name: str, rule: str) -> None:
    if bad.any():
        index = np.unravel_index(bad.argmax(), array.shape)
        place = f"[{', '.join(map(str, index))}]" if index else ""
        raise InputError(f"{name}{place} is {array[index]}. {rule}")


def rounding_divisors(sums: Floats, describe: Callable[[int], str], remedy: str) -> Floats:
    """Return the divisors that make each row sum to 1. Refuse a row that is off by over ``ROUNDING``."""
    misses = np.abs(sums - 1)
    if (misses > ROUNDING).any():
        row = int(np.argmax(misses > ROUNDING))
        raise InputError(f"{describe(row)} sums to {sums[row]:.8g}, not 1. {remedy}")
    # Leave rows that sum to 1 to machine precision, so that rebuilding a model changes none of its bits.
    return np.where(misses < 1e-14, 1.0, sums)


def as_alphabet(labels: Iterable[Any] | None, n_symbols: int, source: str) -> Alphabet:
    """Return the alphabet of a model with ``n_symbols`` symbols: by default 0, 1, 2, ..."""
    alphabet = Alphabet(range(n_symbols) if labels is None else labels)
    if len(alphabet) != n_symbols:
        raise InputError(
            f"alphabet has {len(alphabet)} labels, but {source} has {n_symbols} symbols. "
            "Give one label for each."
        )
    return alphabet


def as_distributions(values: ArrayLike, name: str, shape: tuple[int | str, ...]) -> Floats:
    """Like ``as_probabilities``, for a vector or for the rows of a matrix that must sum to 1."""
    array = as_probabilities(values, name, shape)
    sums = np.atleast_2d(array).sum(axis=1)
    divisors = rounding_divisors(
        sums, lambda i: f"Row {i} of {name}" if array.ndim == 2 else name, "Divide it by its sum."
    )
    return array / divisors.reshape(*array.shape[:-1], 1)


def as_stacked_distributions(
    values: ArrayLike, name: str, shape: tuple[int | str, ...], ends: Floats | None = None
) -> Floats:
    """Return an array whose last axis holds distributions, or name the first row that is not one.

    With ``ends``, which has an entry for each row of a matrix, the row and its entry make a distribution.
    """
    array = as_probabilities(values, name, shape)
    sums = array.sum(axis=-1) + (0.0 if ends is None else ends)

    def describe(row: int) -> str:
        place = f"[{', '.join(map(str, np.unravel_index(row, sums.shape)))}]" if sums.shape else ""
        return name + place + ("" if ends is None else ", with its entry of ends,")

    remedy = "Rescale it or, if the axes are in another order, transpose them."
    divisors = rounding_divisors(sums.ravel(), describe, remedy).reshape(sums.shape)
    if ends is not None:  # Several matrices share the ends, so the rows alone take up the rounding error.
        is_off = (divisors != 1) & (sums > ends) & (ends < 1)
        divisors = np.divide(sums - ends, 1 - ends, out=np.ones(sums.shape), where=is_off)
    return array / divisors[..., None]


def as_names(labels: Iterable[Any], count: int | None, name: str) -> tuple[Any, ...]:
    """Return ``count`` distinct labels, or any number of them."""
    try:
        names = tuple(map(plain_label, labels))
        is_valid = (
            len(set(names)) == len(names) and count in (None, len(names)) and not any(map(is_gap, names))
        )
    except TypeError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"{name} is {reprlib.repr(labels)}. Give a list of {count or 'some'} different names."
        )
    return names
