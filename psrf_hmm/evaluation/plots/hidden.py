"""What the pictures of hidden states share: finding the HMM, and each state's colour, name and row."""

from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.adapters.hmmlearn_models import from_hmmlearn
from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.evaluation.events import check_model
from psrf_hmm.learning.estimator import BaseLearner
from psrf_hmm.models.hidden.chain import HiddenChain
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.models.summary.parts_of_f import informed
from psrf_hmm.models.summary.wording import shortened

# The first six suit colour-blind readers. Each later one is the farthest in CIELAB from those before it,
# among muted colours that show on both white and black.
COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#664422", "#772299",
    "#ddccaa", "#88ee77", "#bb0044", "#779900", "#005500", "#44eedd", "#9988ff", "#005555",
    "#888877", "#ff8877", "#664466", "#ffbbff", "#dddd55", "#997722", "#cc3399", "#882200",
    "#ff5588", "#2255cc", "#008899", "#ff77dd", "#008822", "#aa5555",
)  # fmt: skip
_KEPT_IN_ORDER = 4


class Column(NamedTuple):
    """One column of a ``VectorHMM``, which is at ``within`` among the columns of its channel."""

    name: str
    place: int
    channel: Any
    within: int


def hmm_of(model: object) -> Any:
    """Return the HMM that a model, a fitted learner or an hmmlearn model is, if it can be drawn."""
    if any(kind.__module__.startswith("hmmlearn.") for kind in type(model).__mro__):
        model = from_hmmlearn(model)
    check_model(model, "model", vectors=True)
    found = informed(model._fitted_model() if isinstance(model, BaseLearner) else model)
    if isinstance(found, ControlledHMM):
        plain = "HMM(model.start, model.transitions[a], model.observations[a], model.alphabet_)"
        raise InputTypeError(f"This model has a chain for each action. For that of action a, draw {plain}.")
    if not isinstance(found, HiddenChain):
        remedy = "BaumWelch, or use to_hmm" if hasattr(found, "alphabet_") else "VectorBaumWelch"
        raise InputTypeError(f"This {type(model).__name__} has no hidden states to draw. Fit a {remedy}.")
    if len(found.start) > len(COLOURS):
        raise InputError(f"{len(found.start)} states are too many to draw. Fit at most 30, or use summary().")
    return found


def names_of(hmm: Any) -> list[str]:
    """Return the name of each state, as it is drawn."""
    return [shortened(name) for name in hmm.states]


def flows(hmm: Any) -> Floats:
    """Return how often each change of state is made. A state that is left for good still counts a little."""
    return (hmm.stationary + 1e-9)[:, None] * hmm.transitions * (1 - np.eye(hmm.n_states))


def state_order(hmm: Any) -> Indices:
    """Return the states from top to bottom. If there are many, each is followed by where it tends to go."""
    if hmm.n_states <= _KEPT_IN_ORDER:
        return np.arange(hmm.n_states)
    traffic, order, pull = flows(hmm), list[int](), hmm.start * 1e-12
    for _ in range(hmm.n_states):
        pull[order] = -np.inf
        order.append(int(pull.argmax()))
        pull = pull / 2 + traffic[order[-1]]
    return np.array(order)


def telling_columns(hmm: Any, room: int = 36) -> tuple[list[Column], list[str]]:
    """Return the columns in order or, with a note, those that best tell the states apart and have room.

    A column of 0 and 1 takes one unit of room, one of numbers three, and one of categories at most six.
    """
    columns, costs, scores = [], [], []
    for channel in hmm._bases:
        for within, place in enumerate(channel.columns):
            name = shortened(hmm.columns[place]) if hmm.columns else f"column {place}"
            columns.append(Column(name, place, channel, within))
        means, variances, cost = channel.means, channel.spreads**2, 1 if channel.kind == "bernoulli" else 3
        if channel.kind == "categorical":
            means, cost = channel.probabilities, min(len(channel.labels), 6)
            variances = means * (1 - means)
        explained = means.var(axis=0) / (means.var(axis=0) + variances.mean(axis=0) + 1e-300)
        scores += explained.reshape(len(channel.columns), -1).max(axis=1).tolist()
        costs += [cost] * len(channel.columns)
    best = np.argsort(np.negative(scores), kind="stable")
    kept = [columns[index] for index in best[np.cumsum(np.array(costs)[best]) <= room]]
    note = f"Of {len(columns):,} columns, the {len(kept)} that best tell the states apart are drawn."
    return sorted(kept, key=lambda column: column.place), [note] * (len(kept) < len(columns))
