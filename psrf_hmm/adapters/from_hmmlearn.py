"""Reading an hmmlearn model.

Only attributes are read. Calling the model's methods, even ``score``, would change it.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cholesky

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
from psrf_hmm.models.emissions import Channel, Gaussian, GaussianMixture, Poisson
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
        Fitted, or with its arrays set by hand. It is left untouched. It may be categorical,
        multinomial with one trial, Gaussian, a Gaussian mixture or Poisson.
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
    start, transitions = _attribute(model, "startprob_"), _attribute(model, "transmat_")
    check_shape(start, (model.n_components,), "startprob_")
    check_shape(transitions, (model.n_components,) * 2, "transmat_")
    chain = checked(start, "startprob_"), checked(transitions, "transmat_"), None
    found = Emissions(emissions) if isinstance(emissions, np.ndarray) else Emissions(channels=[emissions])
    return imported(chain, found, alphabet, bins, precision_of(*vars(model).values()))


def _read_emissions(model: Any, checked: Callable[..., Floats]) -> Floats | Channel:
    """Return the table of a model of symbols, or the channel of a model of numbers."""
    from hmmlearn import hmm, vhmm

    if isinstance(model, hmm.CategoricalHMM | hmm.MultinomialHMM | vhmm.VariationalCategoricalHMM):
        emissions = _per_state(model, "emissionprob_", 2)
        # Up to 0.2.7 MultinomialHMM meant categorical, and had no n_trials.
        if isinstance(model, hmm.MultinomialHMM) and hasattr(model, "n_trials"):
            _check_one_trial(model.n_trials, emissions.shape[-1])
        return checked(emissions, "emissionprob_")
    if isinstance(model, hmm.PoissonHMM):
        rates = _per_state(model, "lambdas_", 2)
        return Poisson(range(rates.shape[1]), rates)
    if isinstance(model, hmm.GaussianHMM | vhmm.VariationalGaussianHMM):
        return _read_gaussian(model)
    if isinstance(model, hmm.GMMHMM):
        return _read_mixture(model, checked)
    # No message holds the model's repr, which raises on objects pickled by hmmlearn 0.2.7.
    raise InputTypeError(
        "from_hmmlearn takes one of hmmlearn's own models, such as a CategoricalHMM or GaussianHMM "
        f"object, and got {type(model).__name__}. For a pomegranate model use from_pomegranate, and for "
        "plain arrays use HMM."
    )


def _read_gaussian(model: Any) -> Gaussian:
    means, kind = _per_state(model, "means_", 2), model.covariance_type
    columns = range(means.shape[1])
    # The covars_ property raises on a hand-built model, and has the wrong shape for a fitted spherical one.
    covariances = _covariances(_attribute(model, "_covars_"), kind, means.shape)
    if kind in ("diag", "spherical"):
        return diagonal_gaussian(columns, means, covariances, kind == "spherical")
    return Gaussian(columns, means, covariances[0] if kind == "tied" else covariances, kind)


def _read_mixture(model: Any, checked: Callable[..., Floats]) -> GaussianMixture:
    means, weights = _per_state(model, "means_", 3), _attribute(model, "weights_")
    check_shape(weights, means.shape[:2], "weights_")
    covariances = _covariances(_attribute(model, "covars_"), model.covariance_type, means.shape)
    if covariances.shape == means.shape:
        covariances = check_variances(covariances)[..., None] * np.eye(means.shape[2])
    weights = checked(weights, "weights_")
    return GaussianMixture(range(means.shape[2]), weights, means, covariances, model.covariance_type)


def _covariances(stored: Floats, kind: str, means_shape: tuple[int, ...]) -> Floats:
    """Return for each mean its variances or, if the type is full or tied, the matrix that hmmlearn uses."""
    *leading, width = means_shape
    try:
        if kind in ("diag", "spherical"):
            return np.broadcast_to(stored.reshape(*leading, -1), means_shape)
        matrices = stored.reshape(*leading[:-1], 1 if kind == "tied" else leading[-1], width, width)
    except ValueError:
        raise InputError(
            f"covars_ does not fit means_ of shape {means_shape} with covariance_type={kind!r}. Set it again."
        ) from None
    check_variances(np.diagonal(matrices, axis1=-2, axis2=-1))
    for place in np.ndindex(matrices.shape[:-2]):
        try:
            cholesky(matrices[place], lower=True)
        except LinAlgError:
            matrices[place] += _JITTER * np.eye(width)
    return np.broadcast_to(matrices, (*means_shape, width))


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
