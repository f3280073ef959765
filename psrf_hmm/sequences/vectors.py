"""Reading sequences of real vectors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError

_LARGEST = 1e100  # Sums of squares must stay finite.


def as_rows(values: Any, name: str, n_features: int | None = None) -> Floats:
    """Return one sequence as finite numbers of shape (n_steps, n_features). A flat one is one column."""
    try:
        parts = values if isinstance(values, list | tuple) else [values]
        given = np.ma.asarray(values) if any(map(np.ma.isMaskedArray, parts)) else np.asarray(values)
        if given.dtype.kind in "cmM":
            raise TypeError(f"it holds {given.dtype}")
        rows = np.ascontiguousarray(np.ma.filled(given.astype(np.float64), np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not a table of real numbers ({error}). Give an array of shape (n_steps, n_features), "
            "without text, dates or missing values."
        ) from None
    if given.ndim == 1:
        rows = rows[:, None] if len(rows) else np.empty((0, n_features or 1))
    if rows.ndim != 2 or rows.shape[1] == 0 or n_features not in (None, rows.shape[1]):
        raise InputError(
            f"{name} has shape {given.shape}. Give an array of shape (n_steps, {n_features or 'n_features'})."
        )
    usable = np.abs(rows) <= _LARGEST
    if not usable.all():
        row, column = np.argwhere(~usable)[0]
        raise InputError(
            f"{name} holds {rows[row, column]} in row {row}, column {column}. Values must be finite, and at "
            f"most {_LARGEST} in size. Fill the gaps, or cut the sequence there and use the pieces."
        )
    return rows


def as_vector_sequences(
    X: Any, lengths: ArrayLike | None = None, n_features: int | None = None, name: str = "X"
) -> list[Floats]:
    """Read one sequence, one cut by ``lengths``, or several as a list of 2-D arrays or a 3-D array."""
    if _holds_several(X):
        if lengths is not None:
            raise InputError(f"{name} already holds separate sequences. Leave lengths out.")
        n_features = as_rows(X[0], f"{name}[0]", n_features).shape[1]
        return [as_rows(part, f"{name}[{i}]", n_features) for i, part in enumerate(X)]
    if isinstance(X, list | tuple) and len({len(part) for part in X if getattr(part, "ndim", 0) == 1}) > 1:
        raise InputError(
            f"{name} holds flat arrays of different lengths, and each is read as a row. If they are "
            "sequences of one column, give each the shape (n_steps, 1)."
        )
    rows = as_rows(X, name, n_features)
    if lengths is None:
        return [rows]
    sizes = np.asarray(lengths)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 0).any() or sizes.sum() != len(rows):
        raise InputError(
            f"lengths must be whole numbers from 0 up that sum to the {len(rows)} rows of {name}. "
            "Give one for each sequence."
        )
    return np.split(rows, np.cumsum(sizes)[:-1])


def _holds_several(X: Any) -> bool:
    if not isinstance(X, list | tuple):
        return getattr(X, "ndim", 0) == 3 and len(X) > 0
    return len(X) > 0 and np.asarray(X[0], object).ndim == 2
