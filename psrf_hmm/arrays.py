"""The array types that the packages share, ways to keep them read-only, and random generators."""

from copy import deepcopy
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from psrf_hmm.errors import InputError

Floats = NDArray[np.float64]
Codes = NDArray[np.int32]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Seed = int | np.random.Generator | np.random.RandomState | None


def frozen(values: ArrayLike, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Return a contiguous, read-only copy, so that a model cannot change under its user."""
    array = np.array(values, dtype=dtype, order="C")
    array.flags.writeable = False
    return array


class Immutable:
    """An object whose public attributes cannot be assigned, deleted or changed in place.

    A constructor stores its attributes with ``_set``, which keeps read-only copies of arrays and dicts, also
    inside tuples. Copying and unpickling go through ``_set`` too.
    """

    # Private tables that are stored as they are, because a kernel is compiled for writable, aligned arrays.
    _kernel_tables: ClassVar[tuple[str, ...]] = ()

    def _set(self, **attributes: Any) -> None:
        for name, value in attributes.items():
            vars(self)[name] = value if name in self._kernel_tables else _read_only_copy(value)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"Cannot set {name}: a model is immutable. Build a new one instead.")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"Cannot delete {name}: a model is immutable.")

    def __getstate__(self) -> dict[str, Any]:
        # A read-only view of a dict cannot be pickled.
        return {
            name: dict(value) if isinstance(value, MappingProxyType) else value
            for name, value in vars(self).items()
        }

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self._set(**attributes)


def _read_only_copy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return frozen(value, value.dtype)
    if type(value) is dict:
        return MappingProxyType({key: _read_only_copy(entry) for key, entry in value.items()})
    if type(value) is tuple:
        return tuple(map(_read_only_copy, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):  # A NamedTuple.
        return value._make(map(_read_only_copy, value))
    return value


def sum_by(groups: NDArray[np.integer[Any]], weights: Floats, n_groups: int = 0) -> Floats:
    """Return the sum of the weights in each group, of at least ``n_groups``."""
    return np.asarray(np.bincount(groups, weights, n_groups), np.float64)


def normalised_rows(weights: Floats) -> Floats:
    """Scale the last axis to sum to 1."""
    return weights / weights.sum(axis=-1, keepdims=True)


def generator(seed: Seed) -> np.random.Generator:
    """Return a generator for any ``random_state`` that scikit-learn or NumPy accepts."""
    if isinstance(seed, np.random.RandomState):
        return np.random.default_rng(seed.randint(2**31))
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(
            f"random_state is {seed!r}. Give an integer from 0 up, a generator, or None."
        ) from None


def fresh_generator(seed: Seed) -> np.random.Generator:
    """Return a generator, leaving ``seed`` as it is."""
    return generator(deepcopy(seed))
