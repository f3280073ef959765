"""Labels as JSON, with their types."""

import math
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from psrf_hmm.errors import InputTypeError
from psrf_hmm.sequences.alphabet import OTHER
from psrf_hmm.storage.archive import Damaged


def describe_labels(labels: Iterable[Any]) -> list[Any]:
    """Return labels as JSON."""
    return [describe_label(label) for label in labels]


def describe_label(label: Any) -> Any:
    """Return a label as JSON. Types are matched exactly, since a subclass would come back as its base."""
    kind = type(label)
    if label is None or kind in (str, int, bool):
        return label
    if kind is float:
        return label if math.isfinite(label) else {"float": repr(label)}
    if kind is tuple:
        return [describe_label(part) for part in label]
    if label is OTHER:
        return {"mark": "other"}
    if kind is bytes:
        return {"bytes": label.hex()}
    if kind in (np.datetime64, np.timedelta64):  # The only NumPy scalars that an alphabet leaves as they are.
        return {kind.__name__: int(label.astype(np.int64)), "unit": list(np.datetime_data(label.dtype))}
    raise InputTypeError(
        f"The label or cell {reprlib.repr(label)} is a {kind.__name__}, which cannot be saved. Use str, int, "
        "float, bool, bytes or tuples of those."
    )


def restore_label(entry: Any) -> Any:
    """Return the label that ``describe_label`` was given."""
    match entry:
        case None | str() | int() | float():
            return entry
        case list():
            return tuple(map(restore_label, entry))
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"mark": "other"}:
            return OTHER
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"datetime64": int(count), "unit": [unit, step]}:
            return np.datetime64(count, (unit, step))
        case {"timedelta64": int(count), "unit": [unit, step]}:
            return np.timedelta64(count, (unit, step))
    raise Damaged(f"{reprlib.repr(entry)} is no label")
