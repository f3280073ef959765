"""Quantile residuals: where each value fell in the forecast that was made just before it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from psrf_hmm.arrays import Floats
from psrf_hmm.models.driven.mixtures import on_circle
from psrf_hmm.models.emissions import Channel, Multinomial
from psrf_hmm.trellis.tables import Trellis

_AT_ONCE = 2**18


def quantile_residuals(
    trellis: Trellis, filtered: Floats, rows: Floats, channels: Sequence[Channel], rng: np.random.Generator
) -> Floats:
    """Return the residuals (n, d) of rows as the channels read them, given their ``filtered`` beliefs."""
    (n, k), d, offsets = filtered.shape, sum(len(own.columns) for own in channels), trellis.layout.offsets
    found, size, is_filled = rng.random((n, d)), _AT_ONCE // (k * max(k, d * d)) + 1, np.diff(offsets) > 0
    beliefs = np.roll(filtered, 1, axis=0)
    blocks = [slice(first, first + size) for first in range(0, n, size)]
    for at in blocks:
        matrices, choices = trellis.moves_into(at)
        beliefs[at] = np.einsum("ni,nij->nj", beliefs[at], matrices[choices])
    beliefs[offsets[:-1][is_filled]] = np.broadcast_to(trellis.start, (len(is_filled), k))[is_filled]
    for at, channel in ((at, channel) for at in blocks for channel in channels):
        values, uniform = values_of(channel, rows[at]), found[at, channel.columns]
        below, equal, above = np.einsum("nk,tnkd->tnd", beliefs[at], row_tails(channel, rows[at], values))
        lower, upper = below + uniform * equal, above + (1 - uniform) * equal
        # The smaller tail is the more precise, and its floor keeps a wild value finite.
        scores = np.copysign(ndtri(np.minimum(lower, upper).clip(1e-300)), lower - upper)
        found[at, channel.columns] = np.where(np.isnan(values), np.nan, scores)
    return found


def values_of(channel: Any, rows: Floats) -> Floats:
    """Return a channel's columns. An angle just where its circle is cut would look wild, so it is moved."""
    values, base = rows[:, channel.columns], getattr(channel, "base", channel)
    if base.kind != "von_mises":
        return values
    return on_circle(values + 0.01 * (abs(np.sin((values - base.origin[0]) / 2)) < 5e-6), base)


def row_tails(channel: Any, rows: Floats, values: Floats) -> Floats:
    """Return the ``tails`` (3, ..., n, k, d) of values (..., n, d), given each row's terms or its trials."""
    k, d = channel.means.shape
    if isinstance(channel, Multinomial):
        from scipy.stats import binom

        counts, chances = rows[:, None, channel.columns], channel.probabilities
        chances = np.fmin(chances / ((chances * (counts == counts)).sum(2, keepdims=True) + 1e-300), 1)
        law, values = binom(np.nansum(counts, axis=2, keepdims=True), chances), values[..., None, :]
        return np.array([law.cdf(np.ceil(values) - 1), law.pmf(values), law.sf(values)])
    if not getattr(channel, "n_terms", 0):
        return np.array(channel.tails(values[..., None, :]))
    given = channel.given(rows[:, -channel.n_terms :].repeat(k, axis=0), np.tile(np.arange(k), len(rows)))
    return np.reshape(given.tails(values.repeat(k, axis=-2)), (3, *values.shape[:-1], k, d))
