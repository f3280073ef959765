"""``load``, and the modules whose classes a file may hold."""

from typing import Any

from psrf_hmm import state
from psrf_hmm.arrays import Immutable
from psrf_hmm.models import ngram, outlook
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.controlled import conditioned
from psrf_hmm.models.ensemble import boosted, mixture, tilted
from psrf_hmm.models.hidden import binned, controlled, driven, driven_vectors, hmm, vectors
from psrf_hmm.models.linear import operator
from psrf_hmm.models.predictive import classes, converted, psr
from psrf_hmm.models.vectors import kernel, linear
from psrf_hmm.state.records import custom_parts
from psrf_hmm.storage.archive import FilePath
from psrf_hmm.storage.records import read_model, remembering

_MODULES = (
    *(hmm, binned, driven, operator, psr, classes, converted, ngram, mixture, tilted, boosted, outlook),
    *(conditioned, controlled),  # Symbols given actions.
    *(linear, vectors, driven_vectors, kernel),  # Vectors.
    state,
)
_MEMBERS = [member for module in _MODULES for member in vars(module).values()]
KINDS = {kind for kind in _MEMBERS if isinstance(kind, type) and "_record_kind" in vars(kind)}


def load(path: FilePath, f: Any = None) -> Any:
    """Read a model that ``save`` wrote, in this release or any earlier one. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
    f : StateFunction, callable, or list of those, optional
        Needed only if the model uses a function of your own. Give the f that it was made with, or just your
        own parts of it. They are checked against values that were stored. Stock functions come from the file.

    Returns
    -------
    model
        The model that was saved. A learner comes back as its ``model_``.

    Raises
    ------
    InputError
        If the file is damaged, foreign or from a newer release. Its subclass ``StateFunctionError`` means
        that f is missing or differs, and ``TooLargeError`` that the model would not fit in memory.

    Examples
    --------
    >>> import tempfile
    >>> import psrf_hmm as ph
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ph.HMM([1], [[1]], [[0.25, 0.75]], alphabet="ht").save(f"{folder}/coin.psrf")
    ...     load(f"{folder}/coin.psrf").top_k()
    [('t', 0.75), ('h', 0.25)]
    """
    model = read_model(path, KINDS, [] if f is None else custom_parts(f), base=Immutable)
    reading = getattr(model, "_reading", None)
    if type(model) is conditioned.ConditionedModel:
        model = type(model)(outlook.OutlookModel.salvaged(model.joint), model.actions_, model.alphabet_)
    elif isinstance(model, SequenceModel) and not isinstance(model, driven.DrivenHMM):
        model = outlook.OutlookModel.salvaged(model)
    return remembering(model, reading)
