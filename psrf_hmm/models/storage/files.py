"""Saving and loading. To make a class savable, write its ``Kind`` and list it in ``KINDS``."""

from typing import Any

import numpy as np

from psrf_hmm.errors import InputError, StateFunctionError, TooLargeError
from psrf_hmm.models.storage import exact_kinds, ngram_kind, predictive_kinds, vector_kinds
from psrf_hmm.models.storage.archive import Damaged, FilePath, as_path, read_archive, write_archive
from psrf_hmm.models.storage.functions import custom_parts
from psrf_hmm.models.storage.records import Record, UnknownKind, Writer

KINDS = (*exact_kinds.KINDS, *predictive_kinds.KINDS, *ngram_kind.KINDS, *vector_kinds.KINDS)


def save(model: Any, path: FilePath) -> None:
    """Write a model of any kind in ``KINDS``, or a fitted learner of one, to ``path``."""
    path, writer = as_path(path), Writer(KINDS)
    fields = writer.model(model)
    try:  # Better to learn now than on the day when the file is needed.
        _restore(fields, writer.custom)
    except (Damaged, StateFunctionError) as error:
        raise InputError(f"Nothing was saved, because the file would not load: {error}") from None
    write_archive(path, fields)


def load(path: FilePath, f: Any = None) -> Any:
    """Read a model that ``save`` wrote, in this release or any earlier one. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
    f : StateFunction, callable, or list of those, optional
        Needed only if the model uses a function of your own. Give the f that it was made with, or just your
        own parts of it. They are checked against values that were stored. Stock functions come from the file.

    Returns
    -------
    model
        Of the class that was saved. A learner comes back as its ``model_``.

    Raises
    ------
    InputError
        If the file is damaged, foreign or from a newer release. Its subclass ``StateFunctionError`` means
        that f is missing or differs, and ``TooLargeError`` that the model would not fit in memory.

    Examples
    --------
    >>> import tempfile
    >>> import psrf_hmm as ph
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ph.HMM([1], [[1]], [[0.25, 0.75]], alphabet="ht").save(f"{folder}/coin.psrf")
    ...     load(f"{folder}/coin.psrf").top_k()
    [('t', 0.75), ('h', 0.25)]
    """
    path = as_path(path)
    custom = [] if f is None else custom_parts(f, Writer(KINDS))
    try:
        return _restore(read_archive(path), custom)
    except Damaged as error:
        raise InputError(f"{path} is damaged: {error}. Copy it afresh, or save the model again.") from None
    except UnknownKind as error:
        raise InputError(
            f"{path} holds {error}, which only a newer release knows. Upgrade psrf-hmm."
        ) from None


def _restore(fields: Any, custom: list[Any]) -> Any:
    try:
        with np.errstate(all="ignore"):
            return Record(fields, KINDS, custom).model()
    except (StateFunctionError, TooLargeError, UnknownKind):
        raise
    except (ValueError, TypeError, OverflowError, RecursionError) as error:  # A constructor's refusal.
        raise Damaged(f"its parameters are not those of a model ({error})") from None
