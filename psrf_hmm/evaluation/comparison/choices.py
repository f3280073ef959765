"""Saying in a line what a learner chose, and what it was given but did not use."""

from collections.abc import Iterator
from typing import Any

from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.summary.parts_of_f import closed_form_with_f, read_out, unused_columns
from psrf_hmm.models.summary.wording import listed
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import column_names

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
    in_state, in_readout = closed_form_with_f(learner.model_), read_out(learner.model_)
    if in_state:
        yield f"f = {in_state.projection.f!r} in the state"
    if in_readout:
        yield "f in the read-out"
    if not (in_state or in_readout):
        yield "f went unused"


def _unused_columns(model: SequenceModel, data: Sequences) -> Iterator[str]:
    given = column_names(data)
    unused = unused_columns(model, given)
    if unused and len(unused) == len(given):
        yield "the inputs went unused"
    elif unused:
        yield f"the inputs {listed(list(map(repr, unused)), _NAMES_SHOWN)} went unused"
