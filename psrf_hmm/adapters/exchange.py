"""The one path by which another library's HMM comes in, and the checks before one of ours goes out."""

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
from psrf_hmm.models.parameters import as_probabilities
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.bins import Bins

DROP_ENDS, _ALPHABET, _BINS = Argument("drop_ends", True), Argument("alphabet"), Argument("bins", 8)


class Emissions(NamedTuple):
    """A table of states by symbols, with its labels, or else the channels of a model of numbers.

    Mixtures of Poissons have both: a channel with a row for each component, and each state's shares of them.
    """

    table: Floats | None = None
    labels: list[Any] | None = None
    channels: Sequence[Channel] = ()


class Importer(NamedTuple):
    """The user's options, how far the other library's rounding may take a sum from 1, and what else does."""

    alphabet: Any
    bins: Bins | None
    drop_ends: bool
    normalize: bool
    tolerance: float
    cause: str

    def rows(self, values: Any, name: str, shape: Any = ("n_states", "n_outcomes"), *hint: Part) -> Floats:
        """Return a vector, or each row of a matrix, as a distribution that sums to exactly 1."""
        values = as_probabilities(values, name, shape)
        sums = values.sum(axis=-1, keepdims=True)
        if not self.normalize and (off := abs(sums - 1) > self.tolerance).any():
            place = name if values.ndim == 1 else f"Row {off.argmax()} of {name}"
            fault = f"sums to {sums[off][0]:.8g}, not 1" if sums[off][0] else "is all zeros"
            remedy = Argument("normalize", True), " to rescale it, which changes the scores. ", self.cause
            raise InputError(f"{place} {fault}. Correct it, or pass ", *remedy, *hint)
        if not sums.all():
            warn(f"Each row of zeros in {name} ({(sums == 0).sum()} in all) was made uniform.")
        return normalised_rows(values + (sums == 0))

    def model(self, moves: Floats, emissions: Emissions, precision: float) -> HMM | VectorHMM:
        """Return our model. The last row of ``moves`` is the start, and a column may follow for the end."""
        k, (table, labels, channels) = len(moves) - 1, emissions
        if self.drop_ends and (stuck := ~moves[:, :k].any(axis=1)).any():
            remedy = Advice("or leave drop_ends=False.", "or leave out --drop-ends.")
            raise InputError(f"State {stuck.argmax()} always ends. Give it an edge, ", remedy)
        moves = normalised_rows(moves[:, :k]) if self.drop_ends else moves
        chain, ends = (moves[k, :k], moves[:k, :k]), moves[:k, k] if moves[:, k:].any() else None
        if table is not None and not channels:
            if self.bins is not None:
                raise InputError("Symbols leave nothing to bin. Leave ", Argument("bins"), " out.")
            hmm = HMM(
                *chain, table, labels if self.alphabet is None else self.alphabet, ends, moves[k, k:].sum()
            )
        elif self.bins is not None:
            hmm = binned_hmm(*chain, channels, self.bins, self.alphabet, ends=ends, shares=table)
        elif self.alphabet is not None:
            raise InputError("Numbers have no labels. Leave ", _ALPHABET, " out, or pass ", _BINS, " too.")
        elif table is not None:
            raise InputError("A VectorHMM holds no mixtures of Poissons. Pass ", _BINS, " to bin the counts.")
        elif ends is not None:
            cause = "This model's sequences end, as after every fit in pomegranate, and a VectorHMM's do not."
            remedies = DROP_ENDS, ", which changes the scores, or ", _BINS, ", which keeps the ends."
            raise InputError(cause, " Pass ", *remedies)
        else:
            return VectorHMM(*chain, channels)
        hmm._precision = precision
        return hmm


def gaussian(columns: Any, means: Floats, covariances: Floats, form: str, weights: Any = None) -> Channel:
    """Return the channel of normal states or, with ``weights``, mixtures, from any of hmmlearn's shapes."""
    has_matrices = form in ("full", "tied")
    if not ((covariances.diagonal(0, -2, -1) if has_matrices else covariances) > 0).all():
        raise InputError("A variance is not positive, as when a state collapses. Refit with fewer states.")
    if weights is not None:
        return GaussianMixture(columns, weights, means, covariances, form)
    if has_matrices:
        return Gaussian(columns, means, covariances, form)
    variances = covariances.reshape(len(covariances), -1)
    # Both libraries let a spherical state's variances differ, and one variance serve for all columns.
    is_single = form == "spherical" or variances.shape[1] == 1 < means.shape[1]
    is_spherical = is_single and (variances == variances[:, :1]).all()
    return Gaussian(columns, means, variances[:, 0] if is_spherical else variances)


def as_hmm(model: Any) -> HMM | VectorHMM:
    """Return the HMM to hand to another library: ``model``, or the one it fitted or converted."""
    kind, hmm = type(model).__name__, getattr(model, "model_", model)
    if not isinstance(model, SequenceModel | VectorModel):
        raise InputTypeError(f"A {kind} is not a model of ours. Give an HMM, a VectorHMM or their learner.")
    if hmm is model and hasattr(model, "fit"):
        raise NotFittedError(f"This {kind} has no model yet. Call its fit first.")
    hmm = getattr(hmm, "source", hmm)
    if getattr(hmm, "actions_", None) is not None:
        raise InputTypeError(f"This {kind} has actions, and the other library has no actions. Drop them.")
    if not isinstance(hmm, HMM | VectorHMM):
        remedy = "Fit a VectorBaumWelch" if isinstance(hmm, VectorModel) else "Use ph.to_hmm(model, n_states)"
        raise InputTypeError(f"This {kind} is not an HMM, which the other library needs. {remedy} for one.")
    if hasattr(hmm, "emission_terms"):
        raise InputTypeError(f"The other library cannot hold the f of {hmm!r}. Fit a model without an f.")
    for channel in getattr(hmm, "channels", ()):
        if isinstance(channel, Gaussian | GaussianMixture) and not channel.spreads.all():
            column = channel.columns[channel.spreads[0].argmin()]
            raise InputError(f"Column {column} is constant, and the other library needs a variance. Drop it.")
    if isinstance(hmm, BinnedHMM):
        warn("The other library has no bins, so give it the bin numbers in discretize(X, lengths).codes.")
    return hmm


def ordered_mixture(channel: GaussianMixture) -> GaussianMixture:
    """Return the mixture with its columns in rising order."""
    order = np.argsort(channel.columns)
    means, covariances = channel.component_means[..., order], channel.covariances[..., order, :][..., order]
    return GaussianMixture(None, channel.weights, means, covariances, channel.covariance_type)
