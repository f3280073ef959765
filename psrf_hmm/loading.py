"""``load``, and the list of the classes that a file may hold."""

from typing import Any

from psrf_hmm.arrays import Immutable
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.controlled.conditioned import ConditionedModel
from psrf_hmm.models.ensemble.boosted import BoostedModel
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel
from psrf_hmm.models.hidden.binned import BinnedHMM
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.models.hidden.driven import Automaton, DrivenHMM
from psrf_hmm.models.hidden.driven_vectors import DrivenVectorHMM
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.hidden.vectors import GaussianRecord, VectorHMM
from psrf_hmm.models.linear.operator import OperatorModel
from psrf_hmm.models.ngram import NGramModel
from psrf_hmm.models.outlook import BlindEndsModel, OutlookModel
from psrf_hmm.models.predictive.classes import ClassModel
from psrf_hmm.models.predictive.converted import ConvertedModel
from psrf_hmm.models.predictive.psr import CautiousRecord, PredictiveStateModel
from psrf_hmm.models.vectors.kernel import KernelModel
from psrf_hmm.models.vectors.linear import KalmanModel
from psrf_hmm.state import (
    Belief,
    Constant,
    Counts,
    Inputs,
    LastSymbols,
    Position,
    Predictions,
    RunLength,
    RunningMean,
)
from psrf_hmm.state.records import custom_parts
from psrf_hmm.storage.archive import FilePath
from psrf_hmm.storage.records import read_model, remembering

KINDS: tuple[type[Any], ...] = (
    # Models of symbols.
    HMM,
    BinnedHMM,
    DrivenHMM,
    Automaton,
    OperatorModel,
    PredictiveStateModel,
    ClassModel,
    CautiousRecord,
    ConvertedModel,
    BlindEndsModel,
    NGramModel,
    MixtureModel,
    TiltedModel,
    BoostedModel,
    OutlookModel,
    # Models of symbols given actions.
    ConditionedModel,
    ControlledHMM,
    # Models of vectors.
    KalmanModel,
    VectorHMM,
    DrivenVectorHMM,
    GaussianRecord,
    KernelModel,
    # Stock state functions.
    Constant,
    LastSymbols,
    Position,
    RunLength,
    RunningMean,
    Predictions,
    Belief,
    Counts,
    Inputs,
)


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
    if type(model) is ConditionedModel:
        model = ConditionedModel(OutlookModel.salvaged(model.joint), model.actions_, model.alphabet_)
    elif isinstance(model, SequenceModel) and not isinstance(model, DrivenHMM):
        model = OutlookModel.salvaged(model)
    return remembering(model, reading)
