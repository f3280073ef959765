"""Reading an hmmlearn model.

Only attributes are read. Calling the model's methods, even ``score``, would change it.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from psrf_hmm.adapters.binning import Bins, Components, binned_hmm, refuse_bins, require_bins
from psrf_hmm.adapters.parameters import Parameters, as_distributions, check_shape, copy_numbers
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.models.linear.hmm import HMM
from psrf_hmm.models.parameters import precision_of

_ROW_TOLERANCE = 1.001e-5  # What hmmlearn itself accepts.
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
) -> HMM:
    """Copy an hmmlearn model into an ``HMM``.

    Parameters
    ----------
    model : hmmlearn model
        Fitted, or with its arrays set by hand. It is left untouched. Categorical and one-trial multinomial
        models are read as they are, and Gaussian, Gaussian-mixture and Poisson models through ``bins``.
    alphabet : sequence of n_symbols labels, optional
        The label of each column of ``emissionprob_``, by default 0, 1, 2, ...; or of each bin, by default
        its range as text.
    bins : int, edges, or a list with one of those or None for each feature
        Needed for a model of numbers. An int asks for that many equally likely bins on each feature. k
        edges make k + 1 bins, the outer two unbounded. None ignores a feature.
    normalize : bool, default False
        Rescale rows that miss 1 by more than rounding error, and make rows of zeros uniform, with a
        warning. By default both are refused.

    Returns
    -------
    HMM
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
    >>> ph.from_hmmlearn(model, bins=4).alphabet_
    ('<-1.051', '[-1.051, 0)', '[0, 1.051)', '>=1.051')
    """
    parameters, components = _read(model, normalize)
    if components is None:
        refuse_bins(bins)
        hmm = HMM(**parameters._asdict(), alphabet=alphabet)
    else:
        bins = require_bins(bins, f"A {type(model).__name__}", components.means.shape[1])
        hmm = binned_hmm(parameters, components, bins, alphabet)
    hmm._precision = precision_of(*vars(model).values())
    return hmm


def _read(model: Any, normalize: bool) -> tuple[Parameters, Components | None]:
    """Return the arrays. For a model of numbers, the emissions are each state's shares of the components."""
    from hmmlearn import hmm, vhmm

    checked = partial(as_distributions, tolerance=_ROW_TOLERANCE, normalize=normalize, remedy=_REFIT)
    components = None
    if isinstance(model, hmm.CategoricalHMM | hmm.MultinomialHMM | vhmm.VariationalCategoricalHMM):
        emissions = _per_state(model, "emissionprob_", 2)
        # Up to 0.2.7 MultinomialHMM meant categorical, and had no n_trials.
        if isinstance(model, hmm.MultinomialHMM) and hasattr(model, "n_trials"):
            _check_one_trial(model.n_trials, emissions.shape[-1])
        emissions = checked(emissions, "emissionprob_")
    elif isinstance(model, hmm.PoissonHMM):
        emissions, components = np.eye(model.n_components), Components(_per_state(model, "lambdas_", 2), None)
    elif isinstance(model, hmm.GaussianHMM | vhmm.VariationalGaussianHMM):
        emissions, components = np.eye(model.n_components), _read_gaussians(model)
    elif isinstance(model, hmm.GMMHMM):
        components, weights = _read_mixtures(model), _attribute(model, "weights_")
        check_shape(weights, (model.n_components, len(components.means) // model.n_components), "weights_")
        emissions = block_diag(*checked(weights, "weights_"))
    else:
        # No message holds the model's repr, which raises on objects pickled by hmmlearn 0.2.7.
        raise InputTypeError(
            "from_hmmlearn takes one of hmmlearn's own models, such as a CategoricalHMM or GaussianHMM "
            f"object, and got {type(model).__name__}. For a pomegranate model use from_pomegranate, and for "
            "plain arrays use HMM."
        )
    start, transitions = _attribute(model, "startprob_"), _attribute(model, "transmat_")
    check_shape(start, (model.n_components,), "startprob_")
    check_shape(transitions, (model.n_components,) * 2, "transmat_")
    return Parameters(checked(start, "startprob_"), checked(transitions, "transmat_"), emissions), components


def _read_gaussians(model: Any) -> Components:
    means = _per_state(model, "means_", 2)
    # The covars_ property raises on a hand-built model, and has the wrong shape for a fitted spherical one.
    stored = _attribute(model, "_covars_")
    tied = model.covariance_type == "tied"
    return Components(means, _full_covariances(stored[None] if tied else stored, model, means.shape))


def _read_mixtures(model: Any) -> Components:
    means, stored = _per_state(model, "means_", 3), _attribute(model, "covars_")
    tied = model.covariance_type == "tied"
    covariances = _full_covariances(stored[:, None] if tied else stored, model, means.shape)
    return Components(means.reshape(-1, means.shape[-1]), covariances)


def _full_covariances(stored: Floats, model: Any, means_shape: tuple[int, ...]) -> Floats:
    """Return a matrix for each mean. A tied matrix comes with an axis of length 1 to be repeated along."""
    *leading, n_features = means_shape
    try:
        if model.covariance_type in ("diag", "spherical"):
            stored = np.broadcast_to(stored.reshape(*leading, -1), means_shape)[..., None] * np.eye(
                n_features
            )
        matrices = stored.reshape(*stored.shape[: len(leading)], n_features, n_features)
        return np.broadcast_to(matrices, (*means_shape, n_features)).reshape(-1, n_features, n_features)
    except ValueError:
        raise InputError(
            f"covars_ does not fit means_ of shape {means_shape} with covariance_type="
            f"{model.covariance_type!r}. Set it again."
        ) from None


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
    return copy_numbers(getattr(model, name), shown)
