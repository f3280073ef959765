"""A ``VectorHMM``'s channels from a user's dicts, and to and from records."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from inspect import signature
from pathlib import Path
from pkgutil import walk_packages
from typing import Any

import numpy as np

from psrf_hmm.errors import InputError
from psrf_hmm.models.emissions.base import Channel
from psrf_hmm.models.emissions.distributions.from_scipy import FromScipy, scipy_kind
from psrf_hmm.models.emissions.regression.base import Regression
from psrf_hmm.storage.records import Fields, Record, UnknownKind

_OURS = {"t": "student_t", "lognorm": "lognormal", "vonmises": "von_mises", "nbinom": "negative_binomial"}


@cache
def _import_folder() -> None:
    for module in walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        import_module(module.name)


def kinds() -> dict[str, Any]:
    """Return the class of each kind of emission, by its name, without those made from ``scipy.stats``."""
    _import_folder()
    classes = Channel.__subclasses__()
    for kind in classes:
        classes += kind.__subclasses__()
    return {kind.kind: kind for kind in classes if "kind" in vars(kind) and not issubclass(kind, FromScipy)}


def kind_of(given: Any) -> Any:
    """Return the class for a name or a distribution of ``scipy.stats``, or None. Ours come before SciPy's."""
    name = given if isinstance(given, str) else getattr(given, "name", None)
    if not isinstance(name, str):
        return None
    if name is not given and type(given) is not type(getattr(scipy_kind(name), "_distribution", None)):
        return None
    return kinds().get(_OURS.get(name, name)) or scipy_kind(name)


def is_learnable(kind: Any) -> bool:
    """Say whether this is a class that ``emissions`` may ask for."""
    return kind is not None and not issubclass(kind, Regression)


def learnable_kinds() -> list[str]:
    """Return the names of our own such classes."""
    return sorted(name for name, kind in kinds().items() if is_learnable(kind))


def as_channels(given: Any, n_states: int, names: tuple[Any, ...] | None) -> tuple[Channel, ...]:
    """Return channels that hold each column once. ``names`` are those of the columns."""
    channels: list[Channel] = []
    places: list[int] = []
    for entry in given if isinstance(given, list | tuple) else [given]:
        channel = entry if isinstance(entry, Channel) else _from_dict(entry, len(places), names or ())
        if len(channel.means) != n_states:
            raise InputError(
                f"Channel {len(channels)} has parameters for {len(channel.means)} states, but start has "
                f"{n_states}. Give a row for each state."
            )
        channels.append(channel)
        places += channel.columns
    if not places or sorted(places) != list(range(len(places))):
        raise InputError(f"The channels hold the columns {places}. Put each of 0, 1, 2, ... in exactly one.")
    return tuple(channels)


def _from_dict(entry: Any, first: int, names: tuple[Any, ...]) -> Channel:
    """The channel that a dict describes. Without "columns" it takes those from ``first`` on."""
    if not isinstance(entry, Mapping) or kind_of(entry.get("kind")) is None:
        raise InputError(
            f"A channel must be a dict whose 'kind' is one of {learnable_kinds()}, or is in scipy.stats."
        )
    arguments = dict(entry)
    kind, columns = kind_of(arguments.pop("kind")), arguments.pop("columns", None)
    try:
        signature(kind).bind(None, **arguments)
    except TypeError as error:
        keys = list(signature(kind).parameters)[1:]
        raise InputError(f"A {kind.kind} channel takes {keys} and 'columns' ({error}).") from None
    if columns is None:
        columns = np.add(first, kind(None, **arguments).columns)
    places = []
    for column in np.atleast_1d(np.array(columns, object)):
        if isinstance(column, str) and column not in names:
            raise InputError(f"A channel has the column {column!r}. Give the model columns= with that name.")
        places.append(names.index(column) if isinstance(column, str) else column)
    return kind(places, **arguments)


def channel_fields(channel: Channel) -> Fields:
    """Return what a file holds of a channel."""
    base = {"base": channel_fields(channel.base)} if isinstance(channel, Regression) else {}
    return {"emissions": channel.kind, "columns": list(channel.columns), **channel.to_fields(), **base}


def read_channel(record: Record) -> Channel:
    """Return the channel that ``channel_fields`` was given. Its constructor checks the parameters."""
    name = record.value("emissions", str)
    if (kind := kind_of(name)) is None:
        raise UnknownKind(f"a channel of kind {name!r}")
    readers: Any = {
        "base": lambda field: read_channel(record.part(field)),
        "covariance_type": lambda field: record.optional(field, "full"),
        "labels": record.labels,
        "n_trials": record.count,
    }
    fields = (readers[at](at) if at in readers else record.value(at, np.ndarray) for at in kind.parameters)
    return kind(record.value("columns", list), *fields)
