"""Reading an hmmlearn model.

Only attributes are read. Calling the model's methods, even ``score``, would change it.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from psrf_hmm.adapters.exchange import (
    Emissions,
    as_distributions,
    check_shape,
    check_variances,
    diagonal_gaussian,
    imported,
)
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.models.emissions import Channel, Gaussian, GaussianMixture, Multinomial, Poisson
from psrf_hmm.models.parameters import precision_of
from psrf_hmm.sequences.bins import Bins

_ROW_TOLERANCE = 1.001e-5  # What hmmlearn itself accepts.
_JITTER = 1e-7  # What hmmlearn adds to the diagonal of a singular covariance before it scores.
_REFIT = (
    "hmmlearn leaves such a row when the data say nothing about a state: refit with fewer states, or with "
    "transmat_prior and emissionprob_prior above 1, such as 1.001."
)


def from_hmmlearn(
    model: Any,
    alphabet: Sequence[Hashable] | None = None,
    bins: Bins | None = None,
    *,
    normalize: bool = False,
) -> Any:
    """Copy an hmmlearn model into an ``HMM`` or, if it emits numbers, a ``VectorHMM``.

    Parameters
    ----------
    model : hmmlearn model
        Fitted, or with its arrays set by hand. It is left untouched. A multinomial model of one trial emits
        symbols, and any other emits rows of counts.
    alphabet : sequence of n_symbols labels, optional
        The label of each column of ``emissionprob_``, by default 0, 1, 2, ...; or of each bin, by default
        its range as text.
    bins : int, edges, or a list with one of those or None for each feature
        Turns a model of numbers into one of symbols, as ``VectorHMM.binned`` does.
    normalize : bool, default False
        Rescale rows that miss 1 by more than rounding error, and make rows of zeros uniform, with a
        warning. By default both are refused.

    Returns
    -------
    HMM or VectorHMM
        An endless model, whose ``log_prob`` is hmmlearn's ``score`` of each sequence. With ``bins`` it is
        a ``BinnedHMM``, the exact model of the binned values, whose ``discretize`` bins raw data.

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
    >>> from hmmlearn.hmm import GaussianHMM
    >>> model = GaussianHMM(2)
    >>> model.startprob_, model.transmat_ = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
    >>> model.means_, model.covars_ = [[-1.0], [1.0]], [[1.0], [1.0]]
    >>> ph.from_hmmlearn(model).forecast([[0.9], [1.2]]).round(2)
    array([[0.76]])
    >>> ph.from_hmmlearn(model, bins=4).alphabet_
    ('<-1.051', '[-1.051, 0)', '[0, 1.051)', '>=1.051')
    """
    checked = partial(as_distributions, tolerance=_ROW_TOLERANCE, normalize=normalize, remedy=_REFIT)
    emissions = _read_emissions(model, checked)
    start, transitions = _per_state(model, "startprob_", 1), _attribute(model, "transmat_")
    check_shape(transitions, (model.n_components,) * 2, "transmat_")
    chain = checked(start, "startprob_"), checked(transitions, "transmat_"), None
    found = Emissions(emissions) if isinstance(emissions, np.ndarray) else Emissions(channels=[emissions])
    return imported(chain, found, alphabet, bins, precision_of(*vars(model).values()))


def _read_emissions(model: Any, checked: Callable[..., Floats]) -> Floats | Channel:
    """Return the table of a model of symbols, or the channel of a model of numbers."""
    from hmmlearn import hmm, vhmm

    if isinstance(model, hmm.CategoricalHMM | hmm.MultinomialHMM | vhmm.VariationalCategoricalHMM):
        chances = checked(_per_state(model, "emissionprob_", 2), "emissionprob_")
        # Up to 0.2.7 MultinomialHMM meant categorical, and had no n_trials.
        return _read_multinomial(chances, model.n_trials) if hasattr(model, "n_trials") else chances
    if isinstance(model, hmm.PoissonHMM):
        return Poisson(None, _per_state(model, "lambdas_", 2))
    if isinstance(model, hmm.GaussianHMM | vhmm.VariationalGaussianHMM):
        # The covars_ property raises on a hand-built model, and has the wrong shape for a spherical one.
        means = _per_state(model, "means_", 2)
        stored = _covariances(model, "_covars_", means)
        if model.covariance_type in ("full", "tied"):
            return Gaussian(None, means, stored, model.covariance_type)
        return diagonal_gaussian(None, means, stored, model.covariance_type == "spherical")
    if isinstance(model, hmm.GMMHMM):
        weights, means = checked(_per_state(model, "weights_", 2), "weights_"), _per_state(model, "means_", 3)
        stored = _covariances(model, "covars_", means)
        return GaussianMixture(None, weights, means, stored, model.covariance_type)
    # No message holds the model's repr, which raises on objects pickled by hmmlearn 0.2.7.
    raise InputTypeError(
        "from_hmmlearn takes one of hmmlearn's own models, such as a CategoricalHMM or GaussianHMM "
        f"object, and got {type(model).__name__}. For a pomegranate model use from_pomegranate, and for "
        "plain arrays use HMM."
    )


def _covariances(model: Any, name: str, means: Floats) -> Floats:
    """Return the covariances that hmmlearn scores with, in the shape in which it stores them."""
    stored, d = _attribute(model, name), means.shape[-1]
    has_matrices = model.covariance_type in ("full", "tied")
    allowed = [(d, d)] if has_matrices else [(), (1,), (d,)]
    if stored.shape[-2 if has_matrices else means.ndim - 1 :] not in allowed:
        raise InputError(f"covars_ does not fit means_ of shape {means.shape} and its type. Set it again.")
    if not has_matrices:
        return check_variances(stored)
    check_variances(stored.diagonal(0, -2, -1))
    for place in np.ndindex(stored.shape[:-2]):
        try:
            np.linalg.cholesky(stored[place])
        except np.linalg.LinAlgError:
            stored[place] += _JITTER * np.eye(d)
    return stored


def _read_multinomial(chances: Floats, n_trials: Any) -> Floats | Multinomial:
    if chances.shape[1] == 1:
        raise InputError(
            "This MultinomialHMM has one column, so it read its symbols as counts and learned nothing. "
            "Fit a CategoricalHMM on the same data."
        )
    if n_trials is None:
        raise InputError("This MultinomialHMM has no n_trials. Fit it first, or set n_trials by hand.")
    is_symbolic = np.all(np.asarray(n_trials) == 1)
    return chances if is_symbolic else Multinomial(None, chances, max(round(np.mean(n_trials)), 1))


def _per_state(model: Any, name: str, n_axes: int) -> Floats:
    values = _attribute(model, name)
    check_shape(values, (model.n_components, *(*values.shape, 1, 1, 1)[1:n_axes]), name)
    return values


def _attribute(model: Any, name: str) -> Floats:
    shown = name.lstrip("_")
    if not hasattr(model, name):
        raise InputError(f"This {type(model).__name__} has no {shown}. Fit it first, or set {shown} by hand.")
    try:
        return np.array(getattr(model, name), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{shown} is not an array of numbers. Give rows of equal length.") from error
