"""Saying in a line what a learner chose, and what it was given but did not use."""

from collections.abc import Iterator
from typing import Any

from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.ragged import Sequences

_SIZES = {"rank_": "rank {}", "n_states_": "{} states", "order_": "order {}"}
_NAMES_SHOWN = 5


def describe_choices(model: Any, data: Sequences | None) -> str | None:
    """Return the sizes, the shares of a refined model and the use of f, inputs and actions, or None."""
    uses = [] if data is None else [*_use_of_f(model), *_unused_columns(model, data)]
    if data is not None and data._actions is not None and model.actions_ is None:
        uses.append("the actions were ignored")
    return "; ".join([*_sizes(model), *uses]) or None


def _sizes(model: SequenceModel) -> Iterator[str]:
    sizes = (text.format(getattr(model, name)) for name, text in _SIZES.items() if hasattr(model, name))
    yield from ("1 state" if size == "1 states" else size for size in sizes)
    if hasattr(model, "history_length_") and hasattr(model, "test_length_"):
        yield f"histories of {model.history_length_} and tests of {model.test_length_}"
    if shares := getattr(model, "components_", None):
        yield ", ".join(f"{share:.0%} {name}" for name, share in shares.items())


def _use_of_f(learner: SequenceModel) -> Iterator[str]:
    if not (hasattr(learner, "f") and hasattr(learner, "model_")):
        return
    model = learner.model_
    closed_form = getattr(model, "components", {}).get("spectral", model)
    in_state = getattr(closed_form, "n_relevant_", 0) > 0
    in_readout = hasattr(model, "components") and hasattr(model, "projection")
    if in_state:
        yield f"f = {closed_form.projection.f!r} in the state"
    if in_readout:
        yield "f in the read-out"
    if not (in_state or in_readout):
        yield "f went unused"


def _unused_columns(model: SequenceModel, data: Sequences) -> Iterator[str]:
    given = [name for table in (data._inputs, data._attributes) if table is not None for name in table.names]
    used = model._input_names()
    unused = [name for name in given if name not in used]
    if unused and not used:
        yield "the inputs went unused"
    elif unused:
        more = f" and {len(unused) - _NAMES_SHOWN} more" * (len(unused) > _NAMES_SHOWN)
        yield f"the inputs {', '.join(map(repr, unused[:_NAMES_SHOWN]))}{more} went unused"
