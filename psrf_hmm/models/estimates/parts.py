"""Any HMM as labelled arrays of parameters, and the HMM that has other such arrays."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.models.emissions.ranges import ANGLE, GIVEN, PROBABILITY, REAL, SHARES, Range

MATRIX = Range("covariance matrix", 0.0)
Arrays = Mapping[Any, Floats]  # By the key of a part, which is its name and the number of any channel.

# What an f may drive, with the attributes that hold its chances, and those of the end.
_DRIVEN = {"start": ("start", "empty"), "transition": ("transitions", "ends"), "emission": ("emissions", "")}
_CARRIED = ("stationary_start", "divergence_", "divergence_error_", "_precision", "_reading", "_fixed")


class States(tuple[Any, ...]):
    """The labels of an axis that runs over the states, and then perhaps the end."""


class Part(NamedTuple):
    """An array of parameters, with the labels along each axis. Any name in ``holders`` can fix it.

    The chances in a row share what is left by the part ``partner``. Intercepts have their coefficients as
    ``partner``, and the typical terms as ``centres``. Only the entries that are ``listed`` are parameters.
    """

    values: Floats
    limits: Range
    axes: Sequence[Sequence[Any]]
    holders: tuple[str, ...] = ()
    partner: Any = None
    centres: Any = None
    listed: Any = True


def parts_of(hmm: Any) -> dict[Any, Part]:
    """Return all the arrays of an HMM that have parameters or an axis of states."""
    states, is_symbolic = States(hmm.states), not hasattr(hmm, "channels")
    parts = {}
    for driven in list(_DRIVEN)[: 2 + is_symbolic]:
        parts |= {(name, None): part for name, part in _chances(hmm, driven, states)}
    for number, channel in enumerate(() if is_symbolic else hmm.channels):
        parts |= {(name, number): part for name, part in _channel_parts(hmm, channel, number, states)}
    if (rewards := getattr(hmm, "_rewards", None)) is not None:
        axes = [states if size > 1 else () for size in rewards.shape[1:3]]
        parts["rewards", None] = Part(rewards, GIVEN, [(), *axes])
    return parts


def references(intercepts: Floats, can_stay: bool) -> Flags:
    """Mark the outcome that the log-odds of each row are set against: staying, or else the first possible."""
    preference = (intercepts > -np.inf) * (1 + np.eye(*intercepts.shape) if can_stay else 1)
    return np.arange(intercepts.shape[-1]) == preference.argmax(axis=-1, keepdims=True)


def _chances(hmm: Any, driven: str, states: States) -> Iterator[tuple[str, Part]]:
    (name, end), effects = _DRIVEN[driven], getattr(hmm, f"{driven}_effects", None)
    rows, outcomes = [states] * (driven != "start"), states if end else hmm.alphabet_
    holders, n = ("transitions" if name == "start" and hmm.stationary_start else name,), len(outcomes)
    listed, cells, ends = np.True_, [], None if hmm.ends is None else getattr(hmm, end, None)
    if effects is None:
        chances = getattr(hmm, name := name if hasattr(hmm, name) else "observations")
        cells = [hmm.actions_] if chances.ndim == 3 else []
    elif effects.tables is not None:
        tables, cells = effects.tables if rows else effects.tables[:, 0], [[*effects.terms.names, None]]
        chances, listed = tables[..., :n], np.arange(len(tables)) < len(effects.terms)
        if ends is not None and np.ptp(tables[..., -1], axis=0).any():
            ends = tables[..., -1]
    else:
        intercepts, slopes = (
            each if rows else each[0] for each in (effects.intercepts, effects.coefficients)
        )
        axes = [*rows, States([*states, "end"][: intercepts.shape[-1]]) if end else outcomes]
        key, is_free = f"{driven}_coefficients", ~references(intercepts, driven == "transition")
        yield (
            f"{driven}_intercepts",
            Part(intercepts, REAL, axes, holders, (key, None), effects.terms.means, is_free),
        )
        is_free = (is_free & (intercepts > -np.inf))[..., None]
        yield key, Part(slopes, REAL, [*axes, effects.terms.names], holders, listed=is_free)
        chances, ends = None, None if effects.ends is None else ends
    if chances is not None:
        shown = listed.reshape(-1, *[1] * (chances.ndim - 1))
        yield name, Part(chances, SHARES, [*cells, *rows, outcomes], holders, (end, None), listed=shown)
    if ends is not None:
        by_cell = np.ndim(ends) > len(rows)
        part = Part(np.asarray(ends), PROBABILITY, cells * by_cell + rows, (_DRIVEN[driven][0], end))
        yield end, part._replace(listed=shown[..., 0] if by_cell else True)


def _channel_parts(hmm: Any, channel: Any, number: int, states: States) -> Iterator[tuple[str, Part]]:
    """An array has an axis of states, one of any components, and then those of its columns or labels."""
    base, names = getattr(channel, "base", channel), hmm.columns or range(hmm.n_features_in_)
    columns = [names[place] for place in channel.columns]
    columns = [f"{columns[0]}={label}" for label in base.labels] if hasattr(base, "labels") else columns
    leading = [states, range(base.n_mix)] if hasattr(base, "n_mix") else [states]
    declared = dict(base.parameters)
    location = next(name for name in declared if name != "weights")
    if base is not channel:
        declared = {"intercepts": REAL, "coefficients": REAL} | declared | {location: GIVEN}
    for name, limits in declared.items():
        values = getattr(base if name in base.parameters else channel, name)
        if not isinstance(values, np.ndarray):
            continue
        is_location = name in (location, "intercepts", "coefficients")
        part = Part(
            values,
            REAL if limits == ANGLE else limits,
            leading,
            ("emissions", "means" if is_location else name),
        )
        if name == "covariances":
            part = part._replace(values=getattr(base, "compact", values))
            if base.covariance_type in ("full", "tied"):
                axes = leading[:-1] if base.covariance_type == "tied" else leading
                part = part._replace(limits=MATRIX, axes=axes, listed=np.tri(len(columns), dtype=bool).T)
        axes = [*part.axes, *(columns[-size:] for size in part.values.shape[len(part.axes) :])]
        if name == "coefficients":
            axes[-1] = hmm.emission_terms.names
        if name == "intercepts":
            part = part._replace(partner=("coefficients", number), centres=channel.centres)
        yield name, part._replace(axes=axes)


def rebuilt(hmm: Any, arrays: Arrays, **changes: Any) -> Any:
    """Return the HMM whose parts have these values. It keeps any channel that has none among them."""
    changes |= {name: values for (name, number), values in arrays.items() if number is None}
    for driven, (name, end) in _DRIVEN.items():
        if (effects := getattr(hmm, f"{driven}_effects", None)) is None:
            continue
        if effects.tables is None:
            fields = {field: changes[f"{driven}_{field}"] for field in ("intercepts", "coefficients")}
            fields |= {"ends": changes[end]} if end in changes else {}
        else:
            ends = [changes[end][..., None] + 0 * changes[name][..., :1]] if end in changes else []
            fields = {"tables": np.concatenate([changes[name], *ends], axis=-1)}
        effects = effects._replace(
            **{at: own.reshape(getattr(effects, at).shape) for at, own in fields.items()}
        )
        typical, n = effects.typical[0 if driven == "start" else ...], getattr(hmm, name).shape[-1]
        changes |= {f"{driven}_effects": effects, name: typical[..., :n]}
        changes |= {end: typical[..., n]} if typical.shape[-1] > n else {}
    if hasattr(hmm, "channels"):
        changes["channels"] = [
            _rebuilt_channel(
                channel, {name: values for (name, own), values in arrays.items() if own == number}
            )
            for number, channel in enumerate(hmm.channels)
        ]
    if hasattr(hmm, "typical"):
        model = type(hmm)(_like(hmm.typical, changes), *(changes.get(f"{at}_effects") for at in _DRIVEN))
        return _carrying(hmm, model)
    return _like(hmm, changes)


def _rebuilt_channel(channel: Any, arrays: Arrays) -> Any:
    if not arrays:
        return channel
    base = {"base": _rebuilt_channel(channel.base, arrays)} if hasattr(channel, "base") else {}
    values = ({**arrays, **base}.get(name, getattr(channel, name)) for name in channel.parameters)
    return type(channel)(channel.columns, *values)


def _like(hmm: Any, changes: Mapping[str, Any]) -> Any:
    """Call the constructor. Each of its other arguments is an attribute, perhaps with an underscore."""
    known = {name.strip("_"): value for name, value in vars(hmm).items() if name[0] == "_"}
    known |= {name.strip("_"): value for name, value in vars(hmm).items() if name[0] != "_"} | {**changes}
    return _carrying(hmm, type(hmm)(**{name: known[name] for name in _arguments(type(hmm))}))


def _carrying(old: Any, new: Any) -> Any:
    vars(new).update({name: vars(old)[name] for name in _CARRIED if name in vars(old)})
    return new


@cache
def _arguments(kind: Any) -> set[str]:
    names = set(signature(kind).parameters)
    return names - {"options"} | _arguments(kind.__base__) if "options" in names else names
