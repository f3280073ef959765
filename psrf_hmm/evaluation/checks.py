"""Checking what is given as a model to compare or to plot."""

from psrf_hmm.errors import InputTypeError
from psrf_hmm.models.base import SequenceModel


def check_model(model: object, what: str) -> None:
    """Refuse anything but a ``SequenceModel``, and say how to get one."""
    if isinstance(model, SequenceModel):
        return
    if isinstance(model, type):
        raise InputTypeError(f"{what} is a class. Give an instance, as in {model.__name__}(...).")
    raise InputTypeError(
        f"{what} is a {type(model).__name__}, not a learner or a SequenceModel. "
        "Load another library's model with from_hmmlearn or from_pomegranate. For models of vectors, use "
        "compare_forecasts."
    )
