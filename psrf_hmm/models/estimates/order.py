"""The order of an HMM's states."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import InputError
from psrf_hmm.models.estimates.parts import States, parts_of, rebuilt, references

# For ``plot_effects``, a copy of the training data of each driven chain. No file or pickle holds it.
TRAINING: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_TIE = 1e-3  # Means that differ by less than this share of a standard deviation may count as equal.
_STEPS_AHEAD, _MOST_REMEMBERED = 8, 10**6


def remember(hmm: Any, data: Any) -> None:
    """Copy the training data of a chain that reads inputs, unless it has too many values."""
    if data is not None and (hmm.transition_effects or hmm.start_effects) and hmm._input_names():
        tables = (own.values for own in (data._inputs, data._attributes) if own is not None)
        if sum(own.size for own in (data._steps, data.offsets, *tables)) <= _MOST_REMEMBERED:
            TRAINING[hmm] = deepcopy(data._with(_index=None, ids=None))


def standard_order(hmm: Any) -> Indices:
    """Sort the states by their means, then by their spreads, and then by those of the steps that follow."""
    if hasattr(hmm, "channels"):
        means, spreads = hmm.means, np.hstack([channel.spreads for channel in hmm.channels])
        spreads = spreads[:, np.argsort(np.hstack([channel.columns for channel in hmm.channels]))]
    else:
        chances = hmm.observations.mean(axis=0) if hasattr(hmm, "observations") else hmm.emissions
        places = np.arange(chances.shape[1])
        means = chances @ places[:, None]
        spreads = np.sqrt(np.vecdot(chances, (places - means) ** 2))[:, None]
    units = _TIE * (np.median(spreads, axis=0) + 0.01 * np.ptp(means, axis=0)) + 1e-300
    keys = [np.hstack([means - means.min(axis=0), spreads]) / np.tile(units, 2)]
    for moves in [hmm._matrices.stack.mean(axis=0)] * _STEPS_AHEAD:
        keys.append(moves @ keys[-1])
    return np.lexsort([-hmm.start, *np.hstack(keys).round().T[::-1]])


def reordered(hmm: Any, order: Iterable[Any], names: Iterable[Any] | None = None) -> Any:
    """Return the same model with its states in this ``order``, which lists their places or their names.

    The new states get the ``names``, or else keep their own. Unnamed ones are numbered from 0 again.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> hmm = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], np.eye(2)).reordered([1, 0], ["wet", "dry"])
    >>> hmm.start, hmm.states[0]
    (array([0.4, 0.6]), 'wet')
    """
    old, given = list(hmm.states), list(order) if np.iterable(order) else []
    among = list(range(len(old))) if set(given) == set(range(len(old))) else old
    if len(given) != len(old) or set(given) != set(among):
        raise InputError(f"order is {order!r}. List each of the states {old} once, by its name or its place.")
    places, parts, arrays = list(map(among.index, given)), parts_of(hmm), {}
    for key, (values, _, axes, *_) in parts.items():
        for axis in (axis for axis, labels in enumerate(axes) if isinstance(labels, States)):
            values = values.take([*places, *range(len(old), values.shape[axis])], axis)
        arrays[key] = values
    for key in {("start_intercepts", None), ("transition_intercepts", None)} & set(parts):
        intercepts, slopes = arrays[key], arrays[parts[key].partner]
        at, is_possible = references(intercepts, intercepts.ndim > 1), intercepts[..., None] > -np.inf
        arrays[key] = intercepts - intercepts[at].reshape(*at.shape[:-1], 1)
        arrays[parts[key].partner] = (slopes - slopes[at].reshape(*at.shape[:-1], 1, -1)) * is_possible
    if names is None and old != list(range(len(old))):
        names = [old[place] for place in places]
    model = rebuilt(hmm, arrays, states=names)
    if hmm in TRAINING:
        TRAINING[model] = TRAINING[hmm]
    return model
