"""What the pictures of hidden states share: finding the HMM, and each state's colour, name and row."""

from typing import NamedTuple, cast

import numpy as np

from psrf_hmm.adapters.hmmlearn_models import from_hmmlearn
from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.evaluation.events import check_model
from psrf_hmm.evaluation.plots.drawing import shortened
from psrf_hmm.learning.estimator import BaseLearner
from psrf_hmm.models.emissions import Bernoulli, Categorical, Channel
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.models.hidden.driven import DrivenHMM
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.models.summary.parts_of_f import informed

# The first six suit colour-blind readers. Each later one is the farthest in CIELAB from those before it,
# among muted colours that show on both white and black.
COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#664422", "#772299",
    "#ddccaa", "#88ee77", "#bb0044", "#779900", "#005500", "#44eedd", "#9988ff", "#005555",
    "#888877", "#ff8877", "#664466", "#ffbbff", "#dddd55", "#997722", "#cc3399", "#882200",
    "#ff5588", "#2255cc", "#008899", "#ff77dd", "#008822", "#aa5555",
)  # fmt: skip
LONGEST_NAME = 24
_KEPT_IN_ORDER, _ROOM = 4, 36


class Column(NamedTuple):
    """One column of a ``VectorHMM``, which is at ``within`` among the columns of its channel."""

    name: str
    place: int
    channel: Channel
    within: int


def hmm_of(model: object) -> HMM | VectorHMM:
    """Return the HMM that a model, a fitted learner or an hmmlearn model is, if it can be drawn."""
    if any(kind.__module__.startswith("hmmlearn.") for kind in type(model).__mro__):
        model = from_hmmlearn(model)
    check_model(model, "model", vectors=True)
    found = informed(model._fitted_model() if isinstance(model, BaseLearner) else model)
    if isinstance(found, ControlledHMM):
        raise InputTypeError(
            "This model has a chain for each action, so it has no one picture. Draw that of action a with "
            "plot_hmm(HMM(model.start, model.transitions[a], model.observations[a], model.alphabet_))."
        )
    if not isinstance(found, HMM | DrivenHMM | VectorHMM):
        remedy = "BaumWelch, or approximate it with to_hmm(model, n_states)"
        raise InputTypeError(
            f"This {type(model).__name__} has no hidden states to draw. "
            f"Fit a {remedy if hasattr(found, 'alphabet_') else 'VectorBaumWelch'}."
        )
    if found.n_states > len(COLOURS):
        raise InputError(
            f"This model has {found.n_states:,} states, and a picture can tell {len(COLOURS)} apart. Fit "
            "fewer, or read its summary() and segments(X)."
        )
    return cast(HMM | VectorHMM, found)  # A DrivenHMM has the members of its typical HMM.


def names_of(hmm: HMM | VectorHMM) -> list[str]:
    """Return the name of each state, as it is drawn."""
    return [shortened(name, LONGEST_NAME) for name in hmm.states]


def changes(hmm: HMM | VectorHMM) -> Floats:
    """Return the transitions, with 0 for staying in a state."""
    return hmm.transitions * (1 - np.eye(hmm.n_states))


def flows(hmm: HMM | VectorHMM) -> Floats:
    """Return how often each change of state is made. A state that is left for good still counts a little."""
    return (hmm.stationary + 1e-9)[:, None] * changes(hmm)


def state_order(hmm: HMM | VectorHMM) -> Indices:
    """Return the states from top to bottom. If there are many, each is followed by where it tends to go."""
    if hmm.n_states <= _KEPT_IN_ORDER:
        return np.arange(hmm.n_states)
    traffic = flows(hmm)
    order: list[int] = []
    pull = hmm.start * 1e-12
    for _ in range(hmm.n_states):
        pull[order] = -np.inf
        order.append(int(pull.argmax()))
        pull = pull / 2 + traffic[order[-1]]
    return np.array(order)


def telling_columns(hmm: VectorHMM) -> list[Column]:
    """Return the columns, in order. If they need too much room, those that best tell the states apart.

    A column of 0 and 1 takes one unit of room, one of numbers three, and one of categories at most six.
    """
    shares, columns, costs = np.full(hmm.n_states, 1 / hmm.n_states), [], []
    scores: list[float] = []
    for channel in hmm._bases:
        for within, place in enumerate(channel.columns):
            name = shortened(hmm.columns[place], LONGEST_NAME) if hmm.columns else f"column {place}"
            columns.append(Column(name, place, channel, within))
        if isinstance(channel, Categorical):
            means, variances = channel.probabilities, channel.probabilities * (1 - channel.probabilities)
            costs.append(min(len(channel.labels), 6))
        else:
            means, variances = channel.means, channel.spreads**2
            costs += [1 if isinstance(channel, Bernoulli) else 3] * len(channel.columns)
        between = shares @ (means - shares @ means) ** 2
        explained = between / np.maximum(between + shares @ variances, np.finfo(float).tiny)
        scores += [explained.max()] if isinstance(channel, Categorical) else explained.tolist()
    best = np.argsort(np.negative(scores), kind="stable")
    kept = best[np.cumsum(np.array(costs)[best]) <= _ROOM]
    return sorted((columns[index] for index in kept), key=lambda column: column.place)


def columns_left_out(hmm: VectorHMM, columns: list[Column]) -> list[str]:
    """Return a note if these are not all the columns."""
    if len(columns) == hmm.n_features_in_:
        return []
    return [
        f"Of {hmm.n_features_in_:,} columns, the {len(columns)} that best tell the states apart are drawn."
    ]


def chance_text(chance: float) -> str:
    """Write a probability briefly, without rounding it to 0 or 1."""
    if chance < 0.001:
        return f"{chance:.0e}".replace("e-0", "e-") if chance else "0"
    if chance > 1 - 1e-12:
        return "1"
    digits = max(2, int(np.ceil(-np.log10(min(chance, 1 - chance) / 2) - 1e-9)))
    if digits > 7:
        return f"1−{chance_text(1 - chance)}"
    return f"{chance:.{digits}f}"[1:].rstrip("0").ljust(3, "0")
