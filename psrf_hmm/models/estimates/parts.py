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
    """An array, with the labels along each axis. A learner's ``fixed`` holds it by any name in ``holders``.

    Chances share what the part ``partner`` leaves. Intercepts have their coefficients as ``partner``, and the
    typical terms as ``centres``. An entry is no parameter if it is not ``listed``, or has the label None.
    """

    values: Floats
    limits: Range
    axes: Sequence[Sequence[Any]]
    holders: tuple[str, ...] = ()
    listed: Any = True
    partner: Any = None
    centres: Any = None


def parts_of(hmm: Any) -> dict[Any, Part]:
    """Return all the arrays of an HMM that have parameters or an axis of states."""
    parts, channels = dict[Any, Part](), getattr(hmm, "channels", ())
    for driven in list(_DRIVEN)[: 2 if channels else 3]:
        parts |= {(name, None): part for name, part in _chances(hmm, driven)}
    for number in range(len(channels)):
        parts |= {(name, number): part for name, part in _channel_parts(hmm, number)}
    if (rewards := getattr(hmm, "_rewards", None)) is not None:
        axes = [States(hmm.states) if size > 1 else () for size in rewards.shape[1:3]]
        parts["rewards", None] = Part(rewards, GIVEN, [(), *axes])
    return parts


def references(intercepts: Floats, can_stay: bool) -> Flags:
    """Mark the outcome that the log-odds of each row are set against: staying, or else the first possible."""
    preference = (intercepts > -np.inf) * (1 + np.eye(*intercepts.shape) if can_stay else 1)
    return np.arange(intercepts.shape[-1]) == preference.argmax(axis=-1, keepdims=True)


def _chances(hmm: Any, driven: str) -> Iterator[tuple[str, Part]]:
    (name, end), effects, states = _DRIVEN[driven], getattr(hmm, f"{driven}_effects", None), hmm.states
    axes = [States(states)] * (driven != "start") + [States([*states, "end"]) if end else hmm.alphabet_]
    holders, row, cells = (name,), 0 if driven == "start" else slice(None), []
    ends = None if hmm.ends is None else getattr(hmm, end, None)
    if effects is None:
        chances = getattr(hmm, name := name if hasattr(hmm, name) else "observations")
        actions = [hmm.actions_] if chances.ndim == 3 else []
        yield name, Part(chances, SHARES, actions + axes, holders, partner=(end, None))
    elif effects.tables is not None:
        tables, names = effects.tables[:, row], [*effects.terms.names, None]
        chances = tables if ends is None else tables[..., :-1]
        yield name, Part(chances, SHARES, [names, *axes], holders, partner=(end, None))
        if ends is not None and np.ptp(tables[..., -1], axis=0).any():
            ends, cells = tables[..., -1], [names]
    else:
        logs, key, terms = effects.intercepts[row], f"{driven}_coefficients", effects.terms
        listed, ends = ~references(logs, driven == "transition"), None if effects.ends is None else ends
        yield f"{driven}_intercepts", Part(logs, REAL, axes, holders, listed, (key, None), terms.means)
        listed = (listed & (logs > -np.inf))[..., None]
        yield key, Part(effects.coefficients[row], REAL, [*axes, terms.names], holders, listed)
    if ends is not None:
        yield end, Part(np.asarray(ends), PROBABILITY, cells + axes[:-1], (*holders, end))


def _channel_parts(hmm: Any, number: int) -> Iterator[tuple[str, Part]]:
    """An array has an axis of states, one of any components, and then those of its columns or labels."""
    channel, base = hmm.channels[number], hmm._bases[number]
    columns = [hmm.columns[place] if hmm.columns else place for place in channel.columns]
    columns = [f"{columns[0]}={label}" for label in base.labels] if hasattr(base, "labels") else columns
    location = next(name for name in base.parameters if name != "weights")
    declared = {"intercepts": REAL, "coefficients": REAL, **base.parameters, location: GIVEN}
    for name, limits in (base.parameters if base is channel else declared).items():
        values, listed = getattr(base if name in base.parameters else channel, name), np.array(True)
        axes: list[Any] = [States(hmm.states), *([range(base.n_mix)] if hasattr(base, "n_mix") else [])]
        if name == "covariances":
            values = getattr(base, "compact", values)
            axes = axes[:-1] if base.covariance_type == "tied" else axes
            if base.covariance_type in ("full", "tied"):
                limits, listed = MATRIX, np.tri(len(columns), dtype=bool).T
        if isinstance(values, np.ndarray):
            axes += [columns[-size:] for size in values.shape[len(axes) :]]
            axes[-1] = hmm.emission_terms.names if name == "coefficients" else axes[-1]
            holders = "emissions", "means" if name in (location, "intercepts", "coefficients") else name
            slopes = (("coefficients", number), channel.centres) if name == "intercepts" else ()
            yield name, Part(values, REAL if limits == ANGLE else limits, axes, holders, listed, *slopes)


def moved(parts: Mapping[Any, Part], shifts: Arrays) -> dict[Any, Floats]:
    """Return the values after some parts shift, on the scale of their links. Other rows keep every bit."""
    arrays = {key: part.values for key, part in parts.items()}
    for key, shift in shifts.items():
        values, limits = parts[key][:2]
        if limits == SHARES:
            gains, totals = values * np.expm1(shift), values.sum(axis=-1, keepdims=True) + 1e-300
            arrays[key] = (values + gains) / (1 + gains.sum(axis=-1, keepdims=True) / totals)
        elif limits == MATRIX:
            is_constant = np.eye(values.shape[-1]) * (values == 0)
            lower = np.linalg.cholesky(values + is_constant) - is_constant
            arrays[key] = values + lower @ (shift + shift.mT) @ lower.mT
        else:
            arrays[key] = np.where(shift, limits.inverse(limits.link(values) + shift), values)
    for key, part in parts.items():
        if part.partner in shifts and part.centres is not None:  # Slopes turn about the typical terms.
            arrays[key] = arrays[key] - shifts[part.partner] @ part.centres
        elif part.partner in shifts:
            left = (1 - arrays[part.partner] + 1e-300) / (1 - parts[part.partner].values + 1e-300)
            arrays[key] = arrays[key] * left[..., None]
    return arrays


def rebuilt(hmm: Any, arrays: Arrays, **changes: Any) -> Any:
    """Return the HMM whose parts have these values. It keeps any channel that has none among them."""
    changes |= {name: values for (name, number), values in arrays.items() if number is None}
    for driven, (name, end) in _DRIVEN.items():
        if (effects := getattr(hmm, f"{driven}_effects", None)) is None:
            continue
        if effects.tables is None:
            fields = {at: changes[f"{driven}_{at}"] for at in ("intercepts", "coefficients")}
            fields |= {"ends": changes[end]} if end in changes else {}
        else:
            ends = [changes[end][..., None] + 0 * changes[name][..., :1]] if end in changes else []
            fields = {"tables": np.concatenate([changes[name], *ends], axis=-1)}
        fields = {at: own.reshape(getattr(effects, at).shape) for at, own in fields.items()}
        changes[f"{driven}_effects"] = effects = effects._replace(**fields)
        typical, n = effects.typical[0 if driven == "start" else ...], getattr(hmm, name).shape[-1]
        changes |= {name: typical[..., :n]} | ({end: typical[..., n]} if typical.shape[-1] > n else {})
    changes["channels"] = list(getattr(hmm, "channels", ()))
    for number in {number for _, number in arrays} - {None}:
        own = {name: values for (name, at), values in arrays.items() if at == number}
        changes["channels"][number] = _channel_like(hmm.channels[number], own)
    return _like(hmm, changes)


def _channel_like(channel: Any, changes: dict[str, Any]) -> Any:
    if hasattr(channel, "base"):
        changes["base"] = _channel_like(channel.base, changes)
    values = (changes.get(name, getattr(channel, name)) for name in channel.parameters)
    return type(channel)(channel.columns, *values)


def _like(hmm: Any, changes: dict[str, Any]) -> Any:
    """Call the constructor. Each of its other arguments is an attribute, perhaps with an underscore."""
    known = {name.strip("_"): value for name, value in vars(hmm).items()} | changes
    if "typical" in known:
        model = type(hmm)(_like(hmm.typical, changes), *(known[f"{at}_effects"] for at in _DRIVEN))
    else:
        model = type(hmm)(**{name: known[name] for name in _arguments(type(hmm))})  # type: ignore[arg-type]
    vars(model).update({name: vars(hmm)[name] for name in _CARRIED if name in vars(hmm)})
    return model


@cache
def _arguments(kind: Any) -> set[str]:
    names = set(signature(kind).parameters)
    return names - {"options"} | _arguments(kind.__base__) if "options" in names else names
