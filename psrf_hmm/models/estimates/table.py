"""The table of an HMM's estimates."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from psrf_hmm.errors import InputError
from psrf_hmm.models.emissions.ranges import GIVEN, POSITIVE, REAL, Range
from psrf_hmm.models.estimates.information import Information
from psrf_hmm.models.estimates.parts import MATRIX
from psrf_hmm.sequences.ragged import checked_weights

if TYPE_CHECKING:
    import pandas as pd


def estimates(
    hmm: Any, X: Any, lengths: ArrayLike | None = None, *, sample_weight: Any = None, level: float = 0.95
) -> "pd.DataFrame":
    """Return every parameter with its standard error and an interval at this level; see docs/estimates.md.

    Parameters
    ----------
    X, lengths, sample_weight
        The training data, as ``fit`` was given it.

    Returns
    -------
    DataFrame with a row for each parameter
        The columns are ``estimate``, ``std_error``, ``lower``, ``upper`` and ``status``. That is "estimated",
        or else "fixed", "boundary" or "not identified", and then the error and the interval are NaN.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> table = ph.HMM([1], [[1]], [[0.8, 0.2]], "ab").estimates(["aaaab" * 20])
    >>> table.loc["emissions[0, b]", :"upper"].astype(float).round(3).tolist()
    [0.2, 0.04, 0.133, 0.29]
    """
    import pandas as pd

    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level is {level!r}. Give a number between 0 and 1, such as 0.95.")
    data, weights = hmm._read(X, lengths)._without_weights()
    if sample_weight is not None:
        weights = weights * checked_weights(sample_weight, len(data), "sample_weight")
    found, rows = Information(hmm, data, weights), []
    parts = {key: part for key, part in found.parts.items() if part.limits != GIVEN}
    is_open = {key: found.is_open(key) for key in parts}
    listed = [
        (key, tuple(at)) for key, part in parts.items() for at in np.argwhere(is_open[key] | part.listed)
    ]
    errors = found.errors(lambda arrays: np.array([arrays[key][index] for key, index in listed]))
    for (key, index), error in zip(listed, errors, strict=True):
        part, status = parts[key], "estimated" if error > 0 else "not identified"
        status = found.marks.get(
            (key, index), status if error else "boundary" if is_open[key][index] else "fixed"
        )
        limits = part.limits if part.limits != MATRIX else POSITIVE if index[-1] == index[-2] else REAL
        value, error = part.values[index], error if status == "estimated" else np.nan
        labels = ", ".join(str(axis[at]) for axis, at in zip(part.axes, index, strict=True))
        name = f"{key[0]}[{labels}]" if index else key[0]
        rows.append((name, value, error, *interval(value, error, limits, level), status))
    columns = ["parameter", "estimate", "std_error", "lower", "upper", "status"]
    return pd.DataFrame(rows, columns=columns).set_index("parameter")


@np.errstate(all="ignore")
def interval(values: Any, errors: Any, limits: Range, level: float) -> tuple[Any, Any]:
    """Return the ends of intervals that are symmetric on the scale of the link."""
    slopes = 1 if limits.low == -np.inf else 1 / (values - limits.low) + 1 / (limits.high - values)
    linked, reach = limits.link(values), ndtri((1 + level) / 2) * errors * slopes
    return limits.inverse(linked - reach), limits.inverse(linked + reach)
