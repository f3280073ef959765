"""Finding the linear model behind whatever is given to the oracle."""

from typing import Any

import numpy as np

from psrf_hmm.errors import Advice, Argument, InputError, InputTypeError, TooLargeError, warn
from psrf_hmm.limits import check_memory
from psrf_hmm.models.controlled.conditioned import ConditionedModel
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.linear.operator import OperatorModel
from psrf_hmm.models.ngram import NGramModel
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.state.rows import refuse_inputs

_REMEDY = Advice(
    "Approximate it first, with to_hmm(model, n_states).", "Run convert --to HMM --states N first."
)
_N_CHECKED, _CHECKED_LENGTH = 100, 40
_ROUNDING = 1e-8
_MOST_CONTEXTS = 1000


def exact_source(model: Any) -> ExactModel:
    """Return the ``HMM`` or ``OperatorModel`` behind a model, a fitted learner or a conversion.

    For a controlled model, that is its process of (action, symbol) pairs under a uniform policy.
    """
    if not hasattr(model, "_linear_form"):
        raise InputTypeError(
            f"This needs a model of psrf_hmm, and got a {type(model).__name__}. Convert other libraries' "
            "models with from_hmmlearn or from_pomegranate."
        )
    form, fitted = model._linear_form(), getattr(model, "model_", model)
    if isinstance(fitted, ConditionedModel):
        if fitted._moves is None:
            raise InputTypeError(
                f"Given its actions, this {type(model).__name__} is not a linear model. Give a "
                "ControlledHMM, such as BaumWelch learns from data with actions."
            )
        return exact_source(fitted.joint)
    if form is not None:
        source = getattr(fitted, "source", fitted)
        if isinstance(source, ExactModel):
            return source
        return OperatorModel(form.start, form.operators, model.alphabet_, form.ends, mass=form.mass)
    if isinstance(fitted, NGramModel):
        return _chain_of_contexts(fitted)
    if isinstance(fitted, PredictiveStateModel) and not fitted._filter.f_weights.size:
        return _bare_operators(fitted)
    refuse_inputs(model._input_names(), "An exact calculation")
    raise InputTypeError(
        f"This {type(model).__name__} is not a linear model: its state does not move by one matrix per "
        "symbol, as that of an HMM or of a PSR without f or refine does. ",
        _REMEDY,
    )


def _bare_operators(psr: PredictiveStateModel) -> OperatorModel:
    """Return a PSR's operators without its smoothing and repairs, and warn if predictions change."""
    ends = psr.readout[-1] if psr.terminates_ else None
    try:
        bare = OperatorModel(psr.start, psr.operators.mT, psr.alphabet_, ends, mass=psr.readout.sum(axis=0))
    except InputError as error:
        raise InputError(
            "This PSR is a distribution only thanks to its repairs, which are not linear: its bare operators "
            "give negative probabilities, or ones that do not sum to 1. ",
            _REMEDY,
        ) from error
    sample = psr.sample(_N_CHECKED, _CHECKED_LENGTH, random_state=0)
    gaps = np.abs(np.exp(bare._step_log_probs(sample)) - np.exp(psr._step_log_probs(sample)))
    if gaps.max() > _ROUNDING:
        warn(
            "This PSR's smoothing is not linear, so its bare operators are used. On samples, their "
            f"predicted probabilities differ from the PSR's by {gaps.mean():.1e} on average and "
            f"{gaps.max():.1e} at most. ",
            Argument("to_hmm", text="to_hmm(model, n_states)"),
            " approximates the smoothed model.",
        )
    return bare


def _chain_of_contexts(ngram: NGramModel) -> OperatorModel:
    """Return an n-gram model with a coordinate for each context that it can reach."""
    n_symbols, contexts = len(ngram.alphabet_), [ngram.initial_state()]
    numbers, targets = {contexts[0]: 0}, []
    for context in contexts:
        for code in range(n_symbols):
            following = ngram._step(context, code)
            if following not in numbers:
                numbers[following] = len(contexts)
                contexts.append(following)
            targets.append(numbers[following])
        if len(contexts) > _MOST_CONTEXTS:
            raise TooLargeError(
                f"This n-gram model has over {_MOST_CONTEXTS:,} contexts, each of which is a state. ", _REMEDY
            )
    k = len(contexts)
    check_memory(48 * n_symbols * k**2, "A matrix for each symbol", _REMEDY)
    chances, operators = ngram._distributions(np.array(contexts, np.int64)), np.zeros((n_symbols, k, k))
    rows, codes = np.indices((k, n_symbols))
    operators[codes, rows, np.reshape(targets, (k, n_symbols))] = chances[:, :n_symbols]
    ends = chances[:, -1] if ngram.terminates_ else None
    return OperatorModel(np.eye(1, k)[0], operators, ngram.alphabet_, ends)
