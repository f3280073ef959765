"""What the exchange of an HMM with any other library needs: checks of its arrays, and its channels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, normalised_rows
from psrf_hmm.errors import Advice, Argument, InputError, InputTypeError, NotFittedError, Part, warn
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.emissions import Channel, Gaussian, GaussianMixture
from psrf_hmm.models.hidden.binned import BinnedHMM
from psrf_hmm.models.hidden.binning import binned_hmm
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.bins import Bins


class Emissions(NamedTuple):
    """A table of states by symbols, with its labels, or else the channels of a model of numbers.

    No channel is a mixture of Poissons. For those, the channel has a row for each component, and the table
    holds each state's shares of them.
    """

    table: Floats | None = None
    labels: list[Any] | None = None
    channels: Sequence[Channel] = ()


def imported(
    chain: tuple[Floats, Floats, Floats | None],
    emissions: Emissions,
    alphabet: Any,
    bins: Bins | None,
    precision: float,
) -> HMM | VectorHMM:
    """Return our model for another library's start, transitions and ends, and its emissions."""
    (start, transitions, ends), (table, labels, channels) = chain, emissions
    if table is not None and not channels:
        refuse_bins(bins)
        hmm = HMM(start, transitions, table, labels if alphabet is None else alphabet, ends)
    elif bins is not None:
        hmm = binned_hmm(start, transitions, channels, bins, alphabet, ends=ends, shares=table)
    else:
        _check_needs_no_bins(alphabet, table, ends)
        return VectorHMM(start, transitions, channels)
    hmm._precision = precision
    return hmm


def without_ends(transitions: Floats) -> Floats:
    """Rescale each row of a chain that may end to sum to 1."""
    if (stuck := ~transitions.any(axis=1)).any():
        raise InputError(
            f"State {np.argmax(stuck)} always ends, so without ends it has nowhere to go. Give it an edge, ",
            Advice("or leave drop_ends=False.", "or leave out --drop-ends."),
        )
    return normalised_rows(transitions)


def as_hmm(model: Any) -> HMM | VectorHMM:
    """Return the HMM to hand to another library: ``model``, or the one it fitted or converted."""
    kind = type(model).__name__
    if not isinstance(model, SequenceModel | VectorModel):
        raise InputTypeError(
            f"A {kind} is not a model of ours. Give an HMM, a VectorHMM or a fitted EM learner."
        )
    hmm = getattr(model, "model_", model)
    if hmm is model and hasattr(model, "fit"):
        raise NotFittedError(f"This {kind} has no model yet. Call its fit first.")
    hmm = getattr(hmm, "source", hmm)
    if getattr(hmm, "actions_", None) is not None:
        raise InputTypeError(
            f"This {kind} predicts symbols given actions, and the other library has no actions. For a plain "
            "HMM, fit a BaumWelch to the symbols without their actions."
        )
    if not isinstance(hmm, HMM | VectorHMM):
        remedy = (
            "Fit a VectorBaumWelch to the data."
            if isinstance(hmm, VectorModel)
            else "ph.to_hmm(model, n_states) gives an HMM that approximates it."
        )
        raise InputTypeError(
            f"This {kind} is not an HMM, and the other library can express nothing else. {remedy}"
        )
    for channel in getattr(hmm, "channels", ()):
        if isinstance(channel, Gaussian | GaussianMixture) and not channel.spreads.all():
            raise InputError(
                f"Column {channel.columns[channel.spreads[0].argmin()]} is constant, and the other library "
                "has no Gaussian of variance 0. Fit the model without that column."
            )
    if isinstance(hmm, BinnedHMM):
        warn(
            "The other library has no bins, so the result is categorical and cannot read raw data. Give it "
            "the bin numbers in discretize(X, lengths).codes."
        )
    return hmm


def check_shape(values: Floats, shape: tuple[int, ...], name: str) -> None:
    """Refuse an array that does not fit the number of states, which is ``shape[0]``."""
    if values.shape != shape or values.size == 0:
        raise InputError(
            f"{name} has shape {values.shape}, and a model with {shape[0]} states needs {shape}, with at "
            "least one entry. Set it again."
        )


def as_distributions(
    values: Floats,
    name: str,
    *,
    tolerance: float,
    normalize: bool,
    remedy: str,
    other_way: Sequence[Part] = (),
    cause: str = "",
) -> Floats:
    """Return a vector, or each row of a matrix, as a distribution that sums to exactly 1.

    A sum within ``tolerance`` of 1 is rounding error. Any other is refused unless ``normalize`` is set.
    ``remedy`` is the advice for a row of zeros or NaN, and ``other_way`` an alternative to ``normalize``.
    ``cause`` is a sentence on how the other library comes to miss 1.
    """
    rows = np.atleast_2d(values).copy()

    def first(flags: Any) -> str:
        return name if values.ndim == 1 else f"Row {np.argmax(flags)} of {name}"

    if (broken := ~np.isfinite(rows).all(axis=1)).any():
        raise InputError(f"{first(broken)} holds NaN or infinity. {remedy}")
    if (negative := (rows < 0).any(axis=1)).any():
        raise InputError(f"{first(negative)} holds a negative number. Give probabilities, not their logs.")
    sums = rows.sum(axis=1)
    if (blank := sums == 0).any():
        if not normalize:
            raise InputError(
                f"{first(blank)} is all zeros. {remedy} Or pass ",
                Argument("normalize", True),
                ", which makes it uniform.",
            )
        warn(f"{first(blank)} is all zeros. Every such row ({blank.sum()} in all) was made uniform.")
        rows[blank] = 1.0
    if not normalize and (off := np.abs(sums - 1) > tolerance).any():
        raise InputError(
            f"{first(off)} sums to {sums[np.argmax(off)]:.8g}, not 1. Correct it, or pass ",
            Argument("normalize", True),
            " to rescale it, which changes the scores",
            *other_way,
            f". {cause}".rstrip(),
        )
    return normalised_rows(rows).reshape(values.shape)


def refuse_bins(bins: Bins | None) -> None:
    """Refuse ``bins`` for a model of symbols."""
    if bins is not None:
        raise InputError(
            "This model emits symbols already, so there is nothing to bin. Leave ", Argument("bins"), " out."
        )


def _check_needs_no_bins(alphabet: Any, shares: Floats | None, ends: Floats | None) -> None:
    """Refuse what a ``VectorHMM`` cannot hold."""
    if alphabet is not None:
        raise InputError(
            "This model emits numbers, which have no labels. Leave ",
            Argument("alphabet"),
            " out, or pass ",
            Argument("bins"),
            " too, to label the bins.",
        )
    if shares is not None:
        raise InputError(
            "A VectorHMM holds no mixtures of Poissons. Pass ",
            Argument("bins", 8),
            " or edges, for the exact model of the binned counts.",
        )
    if ends is not None:
        raise InputError(
            "This model's sequences end, as they do after every fit in pomegranate, and a VectorHMM's never "
            "do. Pass ",
            Argument("drop_ends", True),
            " for the same states without ends, which changes the scores, or ",
            Argument("bins", 8),
            " for the exact model of the binned values, with its ends.",
        )


def check_variances(variances: Floats) -> Floats:
    """Return another library's variances, unless a state has collapsed."""
    if not (np.isfinite(variances) & (variances > 0)).all():
        raise InputError(
            "The model has a variance that is not a positive number, as when a state collapses in fitting. "
            "Refit with fewer states or components."
        )
    return variances


def diagonal_gaussian(columns: Any, means: Floats, variances: Floats, spherical: bool) -> Gaussian:
    """Return a channel of independent columns. Both libraries let a spherical state's variances differ."""
    variances = variances.reshape(len(variances), -1)
    if (spherical or variances.shape != means.shape) and (variances == variances[:, :1]).all():
        return Gaussian(columns, means, variances[:, 0], "spherical")
    return Gaussian(columns, means, variances, "diag")


def ordered_mixture(channel: GaussianMixture) -> GaussianMixture:
    """Return the mixture with its columns in rising order."""
    order = np.argsort(channel.columns)
    means, covariances = channel.component_means[..., order], channel.covariances[..., order, :][..., order]
    return GaussianMixture(None, channel.weights, means, covariances, channel.covariance_type)
