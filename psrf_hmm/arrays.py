"""The array types that the packages pass to each other, and random generators."""

from copy import deepcopy
from typing import Any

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


def sum_by(groups: NDArray[np.integer[Any]], weights: Floats, n_groups: int = 0) -> Floats:
    """Return the sum of the weights in each group, of at least ``n_groups``."""
    return np.asarray(np.bincount(groups, weights, n_groups), np.float64)


def unit_rows(weights: Floats) -> Floats:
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
