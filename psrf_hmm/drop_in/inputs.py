"""Reading ``X`` and ``lengths`` by hmmlearn's rules, and refusing what hmmlearn would misread in silence."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError, NotWholeError, UnknownSymbolError


def read_stacked(X: ArrayLike, lengths: ArrayLike | None) -> tuple[NDArray[Any], Indices]:
    """Return the rows, and the offsets at which each sequence begins or ends."""
    if np.ma.is_masked(X):
        raise InputError(
            "X has masked values, and hmmlearn's classes ignore a mask. Fit a BaumWelch or a "
            "VectorBaumWelch, which sum missing values out."
        )
    rows = check_array(X)
    sizes = np.ravel(len(rows) if lengths is None else lengths)
    if sizes.sum() != len(rows):
        raise InputError(f"lengths doesn't sum to {len(rows)} samples, the rows of X, but to {sizes.sum()}.")
    if sizes.dtype.kind not in "iu":
        raise NotWholeError(f"lengths has dtype {sizes.dtype}. Give integers.")
    if sizes.min() < 1:
        raise InputError(f"lengths holds {sizes.min()}. Give lengths of at least 1: drop empty sequences.")
    return rows, np.append(0, np.cumsum(sizes, dtype=np.int64))


def as_symbols(rows: NDArray[Any], offsets: Indices, n_symbols: int | None) -> tuple[Indices, Indices]:
    """Return one column of symbols, and its offsets."""
    if rows.dtype.kind not in "iu":
        raise InputError(f"Symbols should be integers, and X has dtype {rows.dtype}. Use X.astype(int).")
    if rows.min() < 0:
        raise InputError(f"Symbols should be nonnegative, and X holds {rows.min()}. Number them from 0.")
    if n_symbols is not None and rows.max() >= n_symbols:
        raise UnknownSymbolError(
            f"Largest symbol is {rows.max()} but the model only emits symbols up to {n_symbols - 1}. "
            "Fit with a larger n_features."
        )
    if rows.shape[1] > 1:
        if len(offsets) <= len(rows):
            raise InputError(
                f"X has shape {rows.shape}, and its rows would be joined into one sequence. If each row is "
                f"a sequence, give X.reshape(-1, 1) and lengths=[{rows.shape[1]}] * {len(rows)}. If the "
                "columns are channels, fit a VectorBaumWelch."
            )
        warnings.warn("Inputs of shape other than (n_samples, 1) are deprecated.", DeprecationWarning, 4)
    return rows.astype(np.int64, copy=False).reshape(-1, 1), offsets * rows.shape[1]


def as_counts(rows: NDArray[Any]) -> Floats:
    """Return the rows as floats, if they are all counts."""
    counts = np.ascontiguousarray(rows, np.float64)
    wrong = (counts < 0) | (counts != np.floor(counts))
    if wrong.any():
        raise InputError(
            f"X holds {counts[wrong][0]:g}, which is no count. Give whole numbers of at least 0, or fit a "
            "GaussianHMM."
        )
    return counts
