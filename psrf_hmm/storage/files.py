"""Saving an object's record to a file, and rebuilding the object from that file."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from psrf_hmm.errors import InputError, StateFunctionError, TooLargeError
from psrf_hmm.storage.archive import Damaged, FilePath, as_path, read_archive, write_archive
from psrf_hmm.storage.records import Record, Storable, UnknownKind, Writer


def write_model(model: Any, path: FilePath) -> None:
    """Write a model's record to ``path``, after checking that the model can be rebuilt from it."""
    path, writer = as_path(path), Writer()
    fields = writer.record(model)
    try:
        _rebuild(fields, writer.kinds, writer.custom, object)
    except (Damaged, StateFunctionError) as error:
        raise InputError(f"Nothing was saved, because the file would not load: {error}") from None
    write_archive(path, fields)


def read_model(path: FilePath, classes: Iterable[type[Storable]], custom: list[Any], base: type) -> Any:
    """Return the instance of ``base`` in a file, built from ``classes`` and the ``custom`` functions."""
    path, kinds = as_path(path), {cls._record_kind: cls for cls in classes}
    try:
        return _rebuild(read_archive(path), kinds, custom, base)
    except Damaged as error:
        raise InputError(f"{path} is damaged: {error}. Copy it afresh, or save the model again.") from None
    except UnknownKind as error:
        raise InputError(
            f"{path} holds {error}, which only a newer release knows. Upgrade psrf-hmm."
        ) from None


def _rebuild(fields: Any, kinds: Mapping[str, type[Storable]], custom: list[Any], base: type) -> Any:
    try:
        with np.errstate(all="ignore"):
            return Record(fields, kinds, custom).build(base)
    except (StateFunctionError, TooLargeError, UnknownKind):
        raise
    except (ValueError, TypeError, OverflowError, RecursionError) as error:  # A constructor refused them.
        raise Damaged(f"its parameters are not those of a model ({error})") from None
