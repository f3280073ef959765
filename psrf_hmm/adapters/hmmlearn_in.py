"""Reading an hmmlearn model.

Only attributes are read. Calling the model's methods, even ``score``, would change it.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from psrf_hmm.adapters.parameters import Parameters, as_distributions, check_shape, copy_numbers
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.models.hmm import HMM
from psrf_hmm.models.validation import precision_of

_ROW_TOLERANCE = 1.001e-5  # What hmmlearn itself accepts.
_REFIT = (
    "hmmlearn leaves such a row when the data say nothing about a state: refit with fewer states, or with "
    "transmat_prior and emissionprob_prior above 1, such as 1.001."
)


def from_hmmlearn(model: Any, alphabet: Sequence[Hashable] | None = None, *, normalize: bool = False) -> HMM:
    """Copy an hmmlearn model of symbols into an ``HMM``.

    Parameters
    ----------
    model : hmmlearn.hmm.CategoricalHMM
        Fitted, or with its three arrays set by hand. It is left untouched. ``VariationalCategoricalHMM``
        and a ``MultinomialHMM`` of one trial are read too.
    alphabet : sequence of n_symbols labels, optional
        The label of each column of ``emissionprob_``. The default is 0, 1, 2, ...
    normalize : bool, default False
        Rescale rows that miss 1 by more than rounding error, and make rows of zeros uniform, with a
        warning. By default both are refused.

    Returns
    -------
    HMM
        An endless model, whose ``log_prob`` is hmmlearn's ``score`` of each sequence.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> from hmmlearn.hmm import CategoricalHMM
    >>> model = CategoricalHMM(2)
    >>> model.startprob_ = [0.6, 0.4]
    >>> model.transmat_ = [[0.7, 0.3], [0.2, 0.8]]
    >>> model.emissionprob_ = [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]]
    >>> ph.from_hmmlearn(model, alphabet=["a", "b", "c"]).predict_next(["a"]).round(3)
    array([0.356, 0.364, 0.279])
    """
    hmm = HMM(**_read(model, normalize)._asdict(), alphabet=alphabet)
    hmm._precision = precision_of(*vars(model).values())
    return hmm


def _read(model: Any, normalize: bool) -> Parameters:
    emissions = _read_emissions(model)
    start, transitions = _attribute(model, "startprob_"), _attribute(model, "transmat_")
    n_states = model.n_components
    check_shape(start, (n_states,), "startprob_")
    check_shape(transitions, (n_states, n_states), "transmat_")
    check_shape(emissions, (n_states, emissions.shape[-1]), "emissionprob_")
    checked = partial(as_distributions, tolerance=_ROW_TOLERANCE, normalize=normalize, remedy=_REFIT)
    return Parameters(
        checked(start, "startprob_"), checked(transitions, "transmat_"), checked(emissions, "emissionprob_")
    )


def _read_emissions(model: Any) -> Floats:
    """Return the table of states by symbols. This is the only step that depends on the model's class."""
    from hmmlearn import hmm, vhmm

    # No message holds the model's repr, which raises on objects pickled by hmmlearn 0.2.7.
    kind = type(model).__name__
    if isinstance(model, hmm.GaussianHMM | hmm.GMMHMM | hmm.PoissonHMM | vhmm.VariationalGaussianHMM):
        raise InputTypeError(
            f"A {kind} emits numbers from an unlimited range, not symbols from an alphabet. Bin the data "
            "and fit a CategoricalHMM."
        )
    if not isinstance(model, hmm.CategoricalHMM | hmm.MultinomialHMM | vhmm.VariationalCategoricalHMM):
        raise InputTypeError(
            f"from_hmmlearn takes an hmmlearn CategoricalHMM object, and got {kind}. For a pomegranate "
            "model use from_pomegranate, and for plain arrays use HMM."
        )
    emissions = np.atleast_2d(_attribute(model, "emissionprob_"))
    # Up to 0.2.7 MultinomialHMM meant categorical, and had no n_trials.
    if isinstance(model, hmm.MultinomialHMM) and hasattr(model, "n_trials"):
        _check_one_trial(model.n_trials, emissions.shape[-1])
    return emissions


def _check_one_trial(n_trials: Any, n_columns: int) -> None:
    if n_columns == 1:
        raise InputError(
            "This MultinomialHMM has one column, so it read its symbols as counts and learned nothing. "
            "Fit a CategoricalHMM on the same data."
        )
    if not np.all(np.asarray(n_trials) == 1):
        raise InputError(
            "This MultinomialHMM emits vectors of counts, not symbols, because its n_trials is not 1. "
            "Set n_trials=1 if each row is one symbol, or fit a CategoricalHMM."
        )


def _attribute(model: Any, name: str) -> Floats:
    if not hasattr(model, name):
        raise InputError(f"This {type(model).__name__} has no {name}. Fit it first, or set {name} by hand.")
    return copy_numbers(getattr(model, name), name)
