"""Quantile residuals: where each value fell in the forecast that was made just before it."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from psrf_hmm.arrays import Floats, Seed, generator
from psrf_hmm.models.driven.mixtures import on_circle
from psrf_hmm.models.emissions import Multinomial
from psrf_hmm.models.hidden.chain import filtered, framed

_AT_ONCE = 2**18


def residuals(hmm: Any, X: Any, lengths: ArrayLike | None = None, *, random_state: Seed = 0) -> Any:
    """Return the normal quantile of each value under the forecast that was made just before its row.

    If the model is right, each column's residuals are independent standard normals. A value that has a
    probability of its own, such as a count, gets a random place within that, which ``random_state`` sets.

    Returns
    -------
    ndarray of shape (total_length, n_features), or a DataFrame with the index of a pandas ``X``
        It has NaN for a missing value, and for a row that is given as a lag.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> normal = ph.VectorHMM([1], [[1]], {"kind": "gaussian", "means": [[10]], "covariances": [4]})
    >>> normal.residuals([12, np.nan, 4]).ravel()
    array([ 1., nan, -3.])
    """
    trellis = hmm._trellis(data := hmm._read(X, lengths))
    beliefs, rows = np.roll(filtered(trellis, data.ids, "residuals"), 1, axis=0), hmm._emitted(data).rows
    found, is_filled = generator(random_state).random(data.rows.shape), data.lengths > 0
    (n, d), k = found.shape, hmm.n_states
    size = _AT_ONCE // (k * max(k, d * d)) + 1
    blocks = [slice(first, first + size) for first in range(0, n, size)]
    for at in blocks:
        matrices, choices = trellis.moves_into(at)
        beliefs[at] = np.einsum("ni,nij->nj", beliefs[at], matrices[choices])
    beliefs[data.offsets[:-1][is_filled]] = np.broadcast_to(trellis.start, (len(data), k))[is_filled]
    for at, channel in product(blocks, hmm.channels):
        values, uniform = values_of(channel, rows[at]), found[at, channel.columns]
        below, equal, above = np.einsum("nk,tnkd->tnd", beliefs[at], row_tails(channel, rows[at], values))
        lower, upper = below + uniform * equal, above + (1 - uniform) * equal
        # The smaller tail is the more precise, and its floor keeps a wild value finite.
        scores = np.copysign(ndtri(np.minimum(lower, upper).clip(1e-300)), lower - upper)
        found[at, channel.columns] = np.where(np.isnan(values), np.nan, scores)
    names = data.names or getattr(X, "columns", data.columns)
    return found if data._index is None else framed(found, data._index, names)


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
