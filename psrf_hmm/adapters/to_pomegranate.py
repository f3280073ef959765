"""Handing an HMM to pomegranate 1.x."""

from functools import partial
from typing import Any

import numpy as np

from psrf_hmm.adapters import require_pomegranate
from psrf_hmm.adapters.exchange import as_hmm, ordered_mixture
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, warn
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.emissions import Bernoulli, Categorical, Gaussian, GaussianMixture, Poisson
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.models.vectors.base import VectorModel

_TINY = np.finfo(np.float64).tiny  # pomegranate computes 0 * log(0) as NaN, so this stands for 0.


def to_pomegranate(hmm: SequenceModel | VectorModel) -> Any:
    """Copy an ``HMM`` or a ``VectorHMM`` into a pomegranate model that scores the same.

    pomegranate has no empty sequence. If ``hmm.empty`` is positive, the others share its probability,
    with a warning.

    Parameters
    ----------
    hmm : HMM, VectorHMM, or a fitted learner of one
        For any other model of symbols, ``to_hmm`` gives an approximation. A ``BinnedHMM`` loses its edges,
        with a warning. Channels of several kinds become ``IndependentComponents``, which sum in float32.

    Returns
    -------
    pomegranate.hmm.DenseHMM
        In float64. Its category i is ``hmm.alphabet_[i]``. An endless model gets ends of 1, which score
        prefixes but do not suit pomegranate's ``sample`` or ``fit``.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> model = ph.to_pomegranate(ph.HMM([1], [[0.5]], [[0.25, 0.75]], ends=[0.5]))
    >>> model.log_probability([[[1]]]).exp().numpy()
    array([0.375])
    """
    source = as_hmm(hmm)
    require_pomegranate()
    if not source.start.any():
        raise InputError("This model gives only the empty sequence, which pomegranate lacks. Lower empty.")
    if getattr(source, "empty", 0):
        rise = -np.log(source.start.sum())
        warn(f"pomegranate has no empty sequence, so every other log-probability is higher by {rise:.3g}.")
    return build_dense(source)


def build_dense(hmm: HMM | VectorHMM, pseudocount: float = 0.0, check_data: bool = True) -> Any:
    """Return a float64 ``DenseHMM`` that shares no memory with ``hmm``."""
    from pomegranate.distributions import Categorical
    from pomegranate.hmm import DenseHMM

    make = partial(Categorical, pseudocount=pseudocount, check_data=check_data)
    states = list(map(make, hmm.emissions[:, None].copy())) if isinstance(hmm, HMM) else _distributions(hmm)
    ends = np.ones(hmm.n_states) if hmm.ends is None else hmm.ends.copy()  # Ends of 1 score prefixes.
    start = hmm.start / hmm.start.sum()
    return DenseHMM(states, hmm.transitions.copy(), start, ends, check_data=check_data).double()


def _distributions(model: VectorHMM) -> list[Any]:
    """Return a distribution for each state. ``IndependentComponents`` sums in float32, so it comes last."""
    from pomegranate.distributions import IndependentComponents

    kinds, columns = set(map(type, model.channels)), list(range(model.n_features_in_))
    if others := kinds - {Gaussian, GaussianMixture, Poisson, Bernoulli, Categorical}:
        raise InputError(f"We export no {others.pop().__name__} channel to pomegranate. Keep the model here.")
    if len(model.channels) == 1 or kinds in ({Gaussian}, {Poisson}, {Bernoulli}):
        return _of_columns(model, model.channels[0], columns)
    if Categorical in kinds and kinds & {Gaussian, GaussianMixture}:
        raise InputError("pomegranate cannot score categories beside real numbers. Export binned(bins).")
    owners = {column: channel for channel in model.channels for column in channel.columns}
    for column, channel in owners.items():
        is_mixed = isinstance(channel, GaussianMixture) and len(channel.columns) > 1
        if is_mixed or np.delete(model.covariances[:, column], column, axis=1).any():
            raise InputError(
                f"Column {column} depends on another, which mixed kinds forbid. Fit with 'diag'."
            )
    by_column = [_of_columns(model, owners[column], [column]) for column in columns]
    return [IndependentComponents(list(parts)) for parts in zip(*by_column, strict=True)]


def _of_columns(model: VectorHMM, channel: Any, columns: list[int]) -> list[Any]:
    """Return each state's distribution of some columns, which are all of this channel's kind."""
    from pomegranate import distributions, gmm

    means = model.means[:, columns]
    if isinstance(channel, Categorical):
        return [distributions.Categorical(row[None].copy()) for row in channel.probabilities]
    if isinstance(channel, Poisson):
        return list(map(distributions.Poisson, np.maximum(means, _TINY)))
    if isinstance(channel, Bernoulli):
        # The constructor refuses a chance within 1e-7 of 0 or 1, which a fit to a long sequence can give.
        states = list(map(distributions.Bernoulli, np.full(means.shape, 0.5)))
        for state, chances in zip(states, means.clip(_TINY, np.nextafter(1, 0)), strict=True):
            state.probs.detach().numpy()[:] = chances
            state._reset_cache()
        return states
    if isinstance(channel, Gaussian):
        return _normals(means, model.covariances[:, columns][:, :, columns])
    mixture = ordered_mixture(channel)
    components = map(_normals, mixture.component_means, mixture.covariances)
    return list(map(gmm.GeneralMixtureModel, components, mixture.weights.copy()))


def _normals(means: Floats, matrices: Floats) -> list[Any]:
    from pomegranate.distributions import Normal

    form = "full" if np.triu(matrices, 1).any() else "diag"
    covariances = matrices if form == "full" else matrices.diagonal(0, 1, 2)
    return [Normal(mean.copy(), own.copy(), form) for mean, own in zip(means, covariances, strict=True)]
