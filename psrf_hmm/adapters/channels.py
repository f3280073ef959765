"""The channels of a ``VectorHMM`` that is exchanged with another library."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.models.vectors.channels import Gaussian, GaussianMixture
from psrf_hmm.sequences.bins import Bins


def refuse_bins(bins: Bins | None) -> None:
    """Refuse ``bins`` for a model of symbols."""
    if bins is not None:
        raise InputError(
            "This model emits symbols already, so there is nothing to bin. Leave ", Argument("bins"), " out."
        )


def refuse_alphabet(alphabet: Any) -> None:
    """Refuse ``alphabet`` for a model of numbers that is not being binned."""
    if alphabet is not None:
        raise InputError(
            "This model emits numbers, which have no labels. Leave ",
            Argument("alphabet"),
            " out, or pass ",
            Argument("bins"),
            " too, to label the bins.",
        )


def check_variances(variances: Floats) -> Floats:
    """Return another library's variances, unless a state has collapsed."""
    if not (np.isfinite(variances) & (variances > 0)).all():
        raise InputError(
            "The model has a variance that is not a positive number, as when a state collapses in fitting. "
            "Refit with fewer states or components."
        )
    return variances


def diagonal_gaussian(columns: Sequence[int], means: Floats, variances: Floats, spherical: bool) -> Gaussian:
    """Return a channel of independent columns. Both libraries let a spherical state's variances differ."""
    if spherical and (variances == variances[:, :1]).all():
        return Gaussian(columns, means, check_variances(variances[:, 0]), "spherical")
    return Gaussian(columns, means, check_variances(variances), "diag")


def kinds_of(model: VectorHMM) -> set[type]:
    """Return the classes of a model's channels."""
    return {type(channel) for channel in model.channels}


def refuse_constant_columns(variances: Floats, library: str) -> None:
    """Refuse Gaussian columns, along the last axis, of which one has no variance."""
    if (constant := np.argwhere(variances == 0)).size:
        raise InputError(
            f"Column {constant[0, -1]} is constant, and {library} has no Gaussian of variance 0. Fit the "
            "model without that column."
        )


def one_gaussian(model: VectorHMM, library: str) -> tuple[Floats, str]:
    """Return the covariances of a model of Gaussian channels as those of one, compact, with their type."""
    full = model.covariances
    variances = np.diagonal(full, axis1=1, axis2=2)
    refuse_constant_columns(variances, library)
    types = {getattr(channel, "covariance_type", "") for channel in model.channels}
    if types == {"tied"}:
        return full[0].copy(), "tied"
    if types == {"spherical"} and len(model.channels) == 1:
        return variances[:, 0].copy(), "spherical"
    return (variances.copy(), "diag") if types <= {"diag", "spherical"} else (full.copy(), "full")


def ordered_mixture(channel: GaussianMixture) -> tuple[Floats, Floats, Floats]:
    """Return copies of a mixture's weights, means and covariances, with its columns in rising order."""
    order = np.argsort(channel.columns)
    covariances = channel.covariances[..., order, :][..., order]
    return channel.weights.copy(), channel.component_means[..., order], covariances
