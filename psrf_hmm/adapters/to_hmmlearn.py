"""Handing an HMM to hmmlearn."""

from typing import Any

import numpy as np

from psrf_hmm.adapters.exchange import as_hmm, ordered_mixture
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.emissions import Bernoulli, Categorical, Gaussian, GaussianMixture, Multinomial, Poisson
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.models.vectors.base import VectorModel


def to_hmmlearn(hmm: SequenceModel | VectorModel) -> Any:
    """Copy an endless ``HMM`` or a ``VectorHMM`` into an hmmlearn model that scores the same.

    Parameters
    ----------
    hmm : HMM, VectorHMM, or a fitted learner of one
        For any other model of symbols, ``to_hmm`` gives an approximation. A ``BinnedHMM`` loses its edges,
        with a warning. The columns of a ``VectorHMM`` must be all Gaussian, all Poisson, one Gaussian
        mixture or one multinomial, or else there must be only one.

    Returns
    -------
    CategoricalHMM, GaussianHMM, GMMHMM, MultinomialHMM or PoissonHMM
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
    from hmmlearn.hmm import GMMHMM, GaussianHMM, MultinomialHMM, PoissonHMM

    kinds, width, first = set(map(type, source.channels)), source.n_features_in_, source.channels[0]
    if width == 1 and isinstance(first, Categorical):
        return _categorical(first.probabilities)
    if width == 1 and isinstance(first, Bernoulli):
        return _categorical(np.column_stack([1 - first.probabilities, first.probabilities]))
    if kinds == {Gaussian}:
        covariances, covariance_type = _one_gaussian(source)
        model = GaussianHMM(source.n_states, covariance_type, init_params="")
        model.means_, model.covars_ = source.means.copy(), covariances
    elif kinds == {Poisson}:
        model = PoissonHMM(source.n_states, init_params="")
        model.lambdas_ = source.means.copy()
    elif len(source.channels) == 1 and isinstance(first, GaussianMixture):
        mixture = ordered_mixture(first)
        model = GMMHMM(source.n_states, first.n_mix, covariance_type=first.covariance_type, init_params="")
        parameters = mixture.weights, mixture.component_means, mixture.compact
        model.weights_, model.means_, model.covars_ = map(np.array, parameters)
    elif len(source.channels) == 1 and isinstance(first, Multinomial):
        model = MultinomialHMM(source.n_states, first.n_trials, init_params="")
        model.emissionprob_ = first.probabilities[:, np.argsort(first.columns)]
    else:
        raise InputError(
            f"hmmlearn has no model of {width} columns in {' and '.join(sorted(k.__name__ for k in kinds))} "
            "channels. Its columns are all Gaussian, all Poisson, one Gaussian mixture or one multinomial, "
            "or there is a single one of symbols. Use to_pomegranate, or export the model's binned(bins)."
        )
    model.n_features = width
    return model


def _one_gaussian(model: Any) -> tuple[Floats, str]:
    """Return the covariances of a model of Gaussian channels as those of one, compact, with their type."""
    full, types = model.covariances, {channel.covariance_type for channel in model.channels}
    if types == {"tied"}:
        return full[0], "tied"
    if types == {"spherical"} and len(model.channels) == 1:
        return full[:, 0, 0], "spherical"
    return (full.diagonal(0, 1, 2), "diag") if types <= {"diag", "spherical"} else (full, "full")
