"""The arrays and labels that models are built from, and the checks on them."""

import reprlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.sequences.alphabet import Alphabet, is_gap, plain_label
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record

# How far a sum of probabilities may be from 1. This allows for float32, and is what hmmlearn accepts.
ROUNDING = 1e-5


class LinearForm(NamedTuple):
    """A model whose state is a row vector, which each symbol multiplies by its own matrix.

    A prefix has probability ``start @ operators[x1] @ ... @ operators[xn] @ mass``, and a whole string
    has the same with ``ends`` in place of ``mass``.

    ``operators`` has shape (n_symbols, k, k), and the rest (k,). An endless process has no ``ends``.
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
    for index in np.argwhere(bad)[:1].tolist() if bad.any() else ():
        raise InputError(f"{name}{index or ''} is {array[*index]}. {rule}")


def rounding_divisors(sums: Any, name: str, remedy: str = "Divide it by its sum.") -> Floats:
    """Return the divisors that make each row sum to 1. Refuse a row that is off by over ``ROUNDING``."""
    misses = np.abs(sums - 1)
    if (misses > ROUNDING).any():
        index = np.argwhere(misses > ROUNDING)[0].tolist()
        row = f"Row {index[0]} of {name}" if len(index) == 1 else f"{name}{index or ''}"
        raise InputError(f"{row} sums to {np.asarray(sums)[*index]:.8g}, not 1. {remedy}")
    # Leave rows that sum to 1 to machine precision, so that rebuilding a model changes none of its bits.
    return np.where(misses < 1e-14, 1.0, sums)


def as_alphabet(labels: Iterable[Any] | None, size: int, source: str) -> Alphabet:
    """Return the alphabet of a model with ``size`` symbols: by default 0, 1, 2, ..."""
    if len(alphabet := Alphabet(range(size) if labels is None else labels)) != size:
        raise InputError(f"alphabet has {len(alphabet)} labels, but {source} has {size}. Make them agree.")
    return alphabet


def as_distributions(values: ArrayLike, name: str, shape: tuple[int | str, ...], ends: Any = None) -> Floats:
    """Like ``as_probabilities``, for rows that must sum to 1, together with their entry of any ``ends``."""
    array = as_probabilities(values, name, shape)
    sums = array.sum(axis=-1) + (0.0 if ends is None else ends)
    remedy = "Divide it by its sum." if ends is None else "Scale it to 1 minus its entry of ends."
    divisors = rounding_divisors(sums, name, remedy + " Are the axes in order?" * (array.ndim > 2))
    if ends is not None:  # Several matrices share the ends, so the rows alone take up the rounding error.
        is_off = (divisors != 1) & (sums > ends) & (ends < 1)
        divisors = np.divide(sums - ends, 1 - ends, out=np.ones(sums.shape), where=is_off)
    return array / divisors[..., None]


def as_names(labels: Iterable[Any], count: int | None, name: str) -> tuple[Any, ...]:
    """Return ``count`` distinct labels, or any number of them."""
    with suppress(TypeError):
        names = tuple(map(plain_label, labels))
        if len(set(names)) == len(names) and count in (None, len(names)) and not any(map(is_gap, names)):
            return names
    raise InputError(f"{name} is {reprlib.repr(labels)}. Give a list of {count or 'some'} different names.")


def fields_of(model: Any, names: str) -> Fields:
    """Return the named attributes as a file holds them, without the underscores at their ends."""
    fields = {name.strip("_"): getattr(model, name) for name in names.split()}
    return {name: describe_labels(own) if isinstance(own, Alphabet) else own for name, own in fields.items()}


def saved_arrays(record: Record, **n_axes: int) -> Fields:
    """Return the named arrays of a record, or None for a null. A constructor must check their shapes."""
    return {name: record.array(name, *[None] * n) if record.has(name) else None for name, n in n_axes.items()}
