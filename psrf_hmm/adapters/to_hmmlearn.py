"""Handing an HMM to hmmlearn."""

from typing import Any

import numpy as np

from psrf_hmm.adapters.exchange import as_hmm, one_gaussian, ordered_mixture
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.emissions import Bernoulli, Categorical, Gaussian, GaussianMixture, Poisson
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.models.vectors.base import VectorModel


def to_hmmlearn(hmm: SequenceModel | VectorModel) -> Any:
    """Copy an endless ``HMM`` or a ``VectorHMM`` into an hmmlearn model that scores the same.

    Parameters
    ----------
    hmm : HMM, VectorHMM, or a fitted learner of one
        For any other model of symbols, ``to_hmm`` gives an approximation. A ``BinnedHMM`` loses its edges,
        with a warning. The columns of a ``VectorHMM`` must be all Gaussian, all Poisson or one Gaussian
        mixture, or else there must be only one.

    Returns
    -------
    CategoricalHMM, GaussianHMM, GMMHMM or PoissonHMM
        Its ``fit`` goes on from these parameters. Its symbol i is ``hmm.alphabet_[i]``, or label i of the
        categorical column.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> ph.to_hmmlearn(ph.HMM([1], [[1]], [[0.25, 0.75]])).emissionprob_
    array([[0.25, 0.75]])
    """
    source = as_hmm(hmm)
    if isinstance(source, VectorHMM):
        model = _of_channels(source)
    elif source.terminates_:
        raise InputError(
            "This model's sequences end, which hmmlearn cannot express. Use to_pomegranate, or fit with "
            "terminates=False."
        )
    else:
        model = _categorical(source.emissions)
    model.startprob_, model.transmat_ = source.start.copy(), source.transitions.copy()
    return model


def example_hmmlearn_model(n_states: int, n_symbols: int) -> Any:
    """Return a ``CategoricalHMM`` whose states each favour a few successors and a few symbols."""
    rng = np.random.default_rng(0)
    start = rng.dirichlet(np.ones(n_states))
    tables = [rng.dirichlet(np.full(size, 2 / size), n_states) for size in (n_states, n_symbols)]
    return to_hmmlearn(HMM(start, tables[0], tables[1]))


def _categorical(emissions: Floats) -> Any:
    from hmmlearn.hmm import CategoricalHMM

    model = CategoricalHMM(len(emissions), n_features=emissions.shape[1], init_params="")
    model.emissionprob_ = emissions.copy()
    return model


def _of_channels(source: VectorHMM) -> Any:
    from hmmlearn.hmm import GMMHMM, GaussianHMM, PoissonHMM

    kinds, width, first = set(map(type, source.channels)), source.n_features_in_, source.channels[0]
    if width == 1 and isinstance(first, Categorical):
        return _categorical(first.probabilities)
    if width == 1 and isinstance(first, Bernoulli):
        return _categorical(np.column_stack([1 - first.probabilities, first.probabilities]))
    if kinds == {Gaussian}:
        covariances, covariance_type = one_gaussian(source, "hmmlearn")
        model = GaussianHMM(source.n_states, covariance_type, init_params="")
        model.means_, model.covars_ = source.means.copy(), covariances
    elif kinds == {Poisson}:
        model = PoissonHMM(source.n_states, init_params="")
        model.lambdas_ = source.means.copy()
    elif len(source.channels) == 1 and isinstance(first, GaussianMixture):
        weights, means, matrices = ordered_mixture(first)
        covariances, covariance_type = _compact(matrices, first.covariance_type)
        model = GMMHMM(source.n_states, weights.shape[1], covariance_type=covariance_type, init_params="")
        model.weights_, model.means_, model.covars_ = weights, means, covariances
    else:
        raise InputError(
            f"hmmlearn has no model of {width} columns in {' and '.join(sorted(k.__name__ for k in kinds))} "
            "channels. Its columns are all Gaussian, all Poisson or one Gaussian mixture, or there is a "
            "single one of symbols. Use to_pomegranate, or export the model's binned(bins)."
        )
    model.n_features = width
    return model


def _compact(matrices: Floats, covariance_type: str) -> tuple[Floats, str]:
    """Return a mixture's covariances (k, m, d, d) in the form of their type, or as full if they lack it."""
    variances, eye = np.diagonal(matrices, axis1=2, axis2=3), np.eye(matrices.shape[2])
    compact, whole = {
        "spherical": (variances[..., 0], variances[..., :1, None] * eye),
        "diag": (variances, variances[..., None] * eye),
        "tied": (matrices[:, 0], matrices[:, :1]),
        "full": (matrices, matrices),
    }[covariance_type]
    return (compact.copy(), covariance_type) if (whole == matrices).all() else (matrices, "full")
