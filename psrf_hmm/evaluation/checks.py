"""Checking what is given as a model to compare or to plot."""

from psrf_hmm.errors import InputTypeError
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.vectors.base import VectorModel


def check_model(model: object, what: str, vectors: bool = False) -> None:
    """Refuse anything but a ``SequenceModel`` or, with ``vectors``, a ``VectorModel``."""
    if isinstance(model, SequenceModel) or (vectors and isinstance(model, VectorModel)):
        return
    if isinstance(model, VectorModel):
        raise InputTypeError(
            f"{what} is a model of vectors, not of symbols. Use compare or compare_forecasts."
        )
    if isinstance(model, type):
        raise InputTypeError(f"{what} is a class. Give an instance, as in {model.__name__}(...).")
    raise InputTypeError(
        f"{what} is a {type(model).__name__}, not a learner or a SequenceModel. "
        "Load another library's model with from_hmmlearn or from_pomegranate."
    )
