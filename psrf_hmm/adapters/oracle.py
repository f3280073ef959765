"""The oracle of any model that is linear, whichever library it comes from and whatever it emits."""

from typing import Any, cast

import numpy as np

from psrf_hmm.adapters.from_pomegranate import from_pomegranate
from psrf_hmm.adapters.hmmlearn_models import from_hmmlearn
from psrf_hmm.errors import Advice, Argument, InputError, InputTypeError, TooLargeError, warn
from psrf_hmm.hankel.exact.oracle import Oracle
from psrf_hmm.limits import check_memory
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.controlled.conditioned import ConditionedModel
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.linear.operator import OperatorModel
from psrf_hmm.models.ngram import NGramModel
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.bins import Bins, check_cells
from psrf_hmm.state.rows import refuse_inputs

_REMEDY = Advice("Approximate it first, with to_hmm(model, n_states).", "Run convert --to HMM --states N.")
_MOST_CONTEXTS = 1000


class HankelOracle(Oracle):
    """The exact Hankel matrix of a linear model: its blocks, its rank, and the relevance of an f.

    Parameters
    ----------
    model : SequenceModel, VectorHMM, or an HMM of hmmlearn or pomegranate
        An ``HMM``, an ``OperatorModel``, an exact conversion, or a fitted EM learner, ``NGram`` or ``PSR``.
        A PSR is taken without its smoothing, with a warning if that matters. For a ``ControlledHMM``, the
        labels of tests and histories, and those that f sees, are pairs ``(action, symbol)``.
    bins : int, edges, or a list with one of those or None for each column, optional
        For an HMM of measurements, which needs them. See ``VectorHMM.binned``.
    precision : float, optional
        The relative rounding error of the model's parameters. By default it is that of float64, or of
        float32 for a model that was loaded from such numbers.

    Attributes
    ----------
    model : HMM or OperatorModel
        The linear model that the answers are about. With ``bins``, its ``discretize`` bins raw data.
    tol : float
        The default tolerance of ``rank``: ten times ``precision``, and at least 1e-10.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> hmm = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])
    >>> oracle = HankelOracle(hmm)
    >>> oracle.rank()
    2
    >>> oracle.block(tests=[[], [1, 2]], histories=[[0]])
    array([[0.34  ],
           [0.0401]])
    """

    def __init__(self, model: Any, *, bins: Bins | None = None, precision: float | None = None) -> None:
        model = of_symbols(model, bins, "HankelOracle(model")
        super().__init__(_exact_source(model), model, precision)


def imported(model: Any, bins: Bins | None = None, drop_ends: bool = False) -> Any:
    """Return another library's model as one of ours, and any HMM of measurements in the ``bins``."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "hmmlearn" in libraries:
        return from_hmmlearn(model, bins=bins)
    if "pomegranate" in libraries:
        return from_pomegranate(model, bins=bins, drop_ends=drop_ends)
    if bins is not None and isinstance(model, SequenceModel):
        raise InputError("Symbols leave nothing to bin. Leave ", Argument("bins"), " out.")
    if bins is not None and not hasattr(type(model), "binned"):
        raise InputTypeError(f"A {type(model).__name__} is no HMM, so it has no bins. Fit a VectorBaumWelch.")
    return model if bins is None else model.binned(bins)


def of_symbols(model: Any, bins: Bins | None, call: str) -> SequenceModel:
    """Return a model of symbols. An error shows the ``call``, which is given up to its last argument."""
    try:
        model = imported(model, bins)
    except InputError as error:  # Some of pomegranate's models can be imported only with bins.
        if bins is not None or Argument("bins", 8) not in error.parts:
            raise
    else:
        if isinstance(model, SequenceModel):
            check_cells(() if bins is None else cast(Any, model).edges)
            return model
        if not isinstance(model, VectorModel):
            raise InputTypeError(f"Give a model, as from_hmmlearn does, and not a {type(model).__name__}.")
        if not hasattr(type(model), "binned") or hasattr(getattr(model, "model_", model), "emission_terms"):
            imported(model, 8)  # It says why bins would not help.
    n_bins = max(2, min(8, int(4097 ** (1 / getattr(model, "n_features_in_", 1)))))
    remedy = Argument("bins", n_bins, f"{call}, bins={n_bins})")
    raise InputTypeError(
        "This model emits measurements, and symbols are needed. Cut them into bins: ", remedy
    )


def _exact_source(model: SequenceModel) -> ExactModel:
    """Return the linear model behind one. With actions, it is that of pairs under a uniform policy."""
    form, fitted = model._linear_form(), getattr(model, "model_", model)
    if isinstance(fitted, ConditionedModel):
        if fitted._moves is None:
            raise InputTypeError("Given its actions, this is not a linear model. BaumWelch learns one.")
        return _exact_source(fitted.joint)
    if form is not None:
        if isinstance(source := getattr(fitted, "source", fitted), ExactModel):
            return source
        return OperatorModel(form.start, form.operators, model.alphabet_, form.ends, mass=form.mass)
    if isinstance(fitted, NGramModel):
        return _chain_of_contexts(fitted)
    if isinstance(fitted, PredictiveStateModel) and not fitted._filter.f_weights.size:
        return _bare_operators(fitted)
    refuse_inputs(model._input_names(), "An exact calculation")
    raise InputTypeError(
        f"This {type(model).__name__} is not a linear model, as an HMM or a plain PSR is. ", _REMEDY
    )


def _bare_operators(psr: PredictiveStateModel) -> OperatorModel:
    """Return a PSR's operators without its smoothing and repairs, and warn if predictions change."""
    ends = psr.readout[-1] if psr.terminates_ else None
    try:
        bare = OperatorModel(psr.start, psr.operators.mT, psr.alphabet_, ends, mass=psr.readout.sum(axis=0))
    except InputError as error:
        cause = "This PSR is a distribution only thanks to its repairs, which are not linear. "
        raise InputError(cause, _REMEDY) from error
    sample = psr.sample(100, 40, random_state=0)
    gaps = np.abs(np.exp(bare._step_log_probs(sample)) - np.exp(psr._step_log_probs(sample)))
    if gaps.max() > 1e-8:
        warn(
            "This PSR's smoothing is not linear, so its bare operators are used. Their probabilities "
            f"differ from the PSR's by {gaps.mean():.1e} on average and {gaps.max():.1e} at most."
        )
    return bare


def _chain_of_contexts(ngram: NGramModel) -> OperatorModel:
    """Return an n-gram model with a coordinate for each context that it can reach."""
    n_symbols, numbers, targets = len(ngram.alphabet_), {ngram.initial_state(): 0}, list[list[int]]()
    while (k := len(numbers)) > len(targets):
        if k > _MOST_CONTEXTS:
            raise TooLargeError(f"This n-gram model has over {_MOST_CONTEXTS:,} contexts. ", _REMEDY)
        following = [ngram._step(list(numbers)[len(targets)], code) for code in range(n_symbols)]
        targets.append([numbers.setdefault(context, len(numbers)) for context in following])
    check_memory(48 * n_symbols * k**2, "A matrix for each symbol", _REMEDY)
    chances, operators = ngram._distributions(np.array([*numbers], np.int64)), np.zeros((n_symbols, k, k))
    operators[np.arange(n_symbols), np.arange(k)[:, None], targets] = chances[:, :n_symbols]
    return OperatorModel(
        np.eye(1, k)[0], operators, ngram.alphabet_, chances[:, -1] if ngram.terminates_ else None
    )
