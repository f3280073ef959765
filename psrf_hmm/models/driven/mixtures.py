"""Whole rows of some channels, and the mean, covariance and quantiles of a mixture of their states."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy.special import i0e, i1e

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory
from psrf_hmm.models.emissions import Categorical, Channel, mixed_covariances
from psrf_hmm.models.parameters import as_numbers


class Mixture(NamedTuple):
    """The distribution of a coming row. Its n components are the states of plain ``channels``.

    Each has one of the ``weights``, and ``belief`` (k,) is the distribution of the hidden state.
    """

    belief: Floats
    weights: Floats
    channels: Sequence[Channel]


def summarised(summary: Callable[..., Floats], rows: Iterable[Mixture], *arguments: Any) -> Floats:
    """Apply one of the functions below to each row. Rows that have the same channels go together."""
    runs = groupby(rows, lambda row: row.channels)
    return np.vstack([summary(np.array([row.weights for row in run]), own, *arguments) for own, run in runs])


def log_likelihoods(channels: Sequence[Channel], rows: Floats) -> Floats:
    """Return the log-likelihoods (k, n) of whole rows."""
    logs = channels[0].log_likelihoods(rows)
    for channel in channels[1:]:
        logs += channel.log_likelihoods(rows)
    return logs


def drawn(channels: Sequence[Channel], states: Indices, rng: np.random.Generator, *terms: Floats) -> Floats:
    """Draw a row in each of these states."""
    return _joined(channels, [channel.sample(states, rng, *terms) for channel in channels]).astype(float)


def moments(channels: Sequence[Channel]) -> tuple[Floats, Floats]:
    """Return the means (n, d) and covariances (n, d, d) of whole rows."""
    means = _joined(channels, [channel.means for channel in channels])
    covariances = np.zeros((*means.shape, means.shape[1]))
    for channel in channels:
        covariances[:, np.array(channel.columns)[:, None], channel.columns] = channel.full_covariances
    return means, covariances


def _joined(channels: Sequence[Channel], parts: list[Floats]) -> Floats:
    return np.concatenate(parts, axis=-1)[..., np.argsort([at for each in channels for at in each.columns])]


def on_circle(angles: Floats, channel: Any) -> Floats:
    """Return angles as they lie on the circle of a von Mises channel."""
    return (angles - channel.origin[0]) % (2 * np.pi) + channel.origin[0]


def _resultants(channel: Any) -> Any:
    """Return the mean of exp(i angle) in each state of a von Mises channel."""
    return np.exp(1j * channel.directions) * i1e(channel.concentrations) / i0e(channel.concentrations)


def expected(weights: Floats, channels: Sequence[Channel]) -> Floats:
    """Return the means (..., d) of mixtures with ``weights`` (..., n). That of an angle is circular."""
    means = [weights @ (_resultants(own) if own.kind == "von_mises" else own.means) for own in channels]
    for at in (at for at, own in enumerate(channels) if own.kind == "von_mises"):
        means[at] = on_circle(np.angle(means[at]), channels[at])
    return _joined(channels, means)


def covariances(weights: Floats, channels: Sequence[Channel]) -> Floats:
    """Return the covariances (s, d, d) of s mixtures.

    An angle counts as the sine of its distance from the mean, but its variance is the mean squared chord.
    """
    means, within = moments(channels)
    means, angles = np.tile(means, (len(weights), 1, 1)), {}
    for channel in (own for own in channels if own.kind == "von_mises"):
        (at,), resultants = channel.columns, _resultants(channel)
        angles[at] = weights @ resultants
        means[..., at] = (resultants.T * np.exp(-1j * np.angle(angles[at]))).imag
    found = mixed_covariances(weights, means, within)
    for at, resultant in angles.items():
        found[:, at, at] = 2 * (1 - abs(resultant[:, 0]))
    return found


def quantiles(weights: Floats, channels: Sequence[Channel], q: Any) -> Floats:
    """Return the quantiles (s, len(q), d) of s mixtures."""
    levels = as_numbers(np.ravel(q), "q", ("n_levels",))[:, None]
    for level in levels[(levels <= 0) | (levels >= 1)][:1]:
        raise InputError(f"q holds {level:g}. Give probabilities between 0 and 1, such as 0.05 for 5%.")
    size = 64 * weights.size * len(levels) * max(len(channel.columns) for channel in channels)
    check_memory(size, "The quantiles", "Ask for fewer of them, or for fewer steps.")
    return _joined(channels, [_quantiles(weights, channel, levels) for channel in channels])


def _quantiles(weights: Floats, channel: Channel, levels: Floats) -> Floats:
    """Find the least value that reaches each level: widen a bracket until it holds that, and bisect."""
    if isinstance(channel, Categorical):
        order = channel.values.argsort()
        below = (weights @ channel.probabilities[:, order]).cumsum(axis=1)[:, None, :-1]
        return channel.values[order][(below < levels - 1e-14).sum(axis=2, keepdims=True)]

    def is_short(values: Floats) -> Flags:
        below, at, above = np.einsum("sn,tsqnd->tsqd", weights, channel.tails(values[:, :, None]))
        # The smaller tail is the more precise.
        return np.where(levels < 0.5, below + at < levels * (1 - 1e-14), above > 1 - levels + 1e-15)

    centres = (weights @ channel.means)[:, None] + 0 * levels
    reach = unit = 4 * (weights @ channel.spreads)[:, None] + 1e-15 * abs(centres) + 1e-150
    if channel.is_discrete:  # Every point that is tried is then a whole number.
        centres, reach = centres.round(), np.ceil(reach)
    while (is_outside := (is_short(centres + reach) | ~is_short(centres - reach)) & (reach < 1e150)).any():
        reach = np.where(is_outside, 16 * reach, reach)
    low, high = centres - reach, centres + reach
    while (high - low > channel.is_discrete + 1e-13 * abs(high) + 1e-25 * unit).any():
        middle = np.ceil((low + high) / 2) if channel.is_discrete else (low + high) / 2
        low, high = np.where(is_short(middle), (middle, high), (low, middle))
    return np.where((low < 0) & (high >= 0), 0.0, high)  # So that a mass at 0 is found exactly.
