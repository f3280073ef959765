"""The picture of how well an HMM fits measurements."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtr, ndtri

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.evaluation.plots.drawing import GREY, PLAIN, Axes, footnote, ink, legend_beside, panels
from psrf_hmm.evaluation.plots.hidden import COLOURS, Column, hmm_of, names_of, telling_columns
from psrf_hmm.models.hidden.residuals import row_tails, values_of
from psrf_hmm.models.summary.wording import shortened

_BAND: dict[str, Any] = {"color": GREY, "alpha": 0.3, "linewidth": 0}
_KEY = "If the model is right, each residual and autocorrelation has a 95% chance to lie in its grey band."
_MOST_BINS, _MOST_LAGS, _MOST_ROWS = 60, 25, 1000


def plot_fit(model: Any, X: Any, lengths: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """Draw each column's histogram and densities, and a QQ plot and autocorrelations of its ``residuals``.

    Parameters
    ----------
    model : VectorHMM, a fitted learner of one, or an hmmlearn model of measurements
    X, lengths, ax
        As in ``plot_states``. The axes of the first histogram are returned.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> from matplotlib.figure import Figure
    >>> hmm = ph.VectorHMM([1], [[1]], {"kind": "poisson", "rates": [[3]]})
    >>> len(plot_fit(hmm, hmm.sample(100), ax=Figure().subplots()).figure.axes)
    3
    """
    if not hasattr(hmm := hmm_of(model), "residuals"):
        raise InputTypeError("plot_fit checks a model of measurements. For symbols, use plot_surprise.")
    data, (columns, notes) = hmm._read(X, lengths), telling_columns(hmm, room=18)
    residuals, rows, posteriors = (
        np.asarray(hmm.residuals(data)),
        hmm._emitted(data).rows,
        hmm.posteriors(data),
    )
    if not (columns := [column for column in columns if not np.isnan(residuals[:, column.place]).all()]):
        raise InputError("X has no value to check. Give at least one row that is scored.")
    made = panels(ax, (11, 0.6 + 2.5 * len(columns)), (5, 3, 3), [1] * len(columns))
    for column, left, middle, right in zip(columns, made[::3], made[1::3], made[2::3], strict=True):
        seen = ~np.isnan(own := residuals[:, column.place])
        channel = next(channel for channel in hmm.channels if column.place in channel.columns)
        lines = _densities(left, column, channel, rows[seen], posteriors[seen])
        _quantiles(middle, np.sort(own[seen]))
        _autocorrelations(right, own - own[seen].mean(), np.repeat(np.arange(len(data)), data.lengths))
    entries = list(zip(lines, [*names_of(hmm), "all states"], strict=True))
    legend_beside(made[2], entries, 1 + len(entries) // (8 * len(columns) + 1), handlelength=1.2)
    footnote(made[-3], [_KEY, *notes], 10)
    return made[0]


def _densities(ax: Axes, column: Column, channel: Any, rows: Floats, posteriors: Floats) -> list[Any]:
    """Each state's density is weighted by its posterior, and averaged over the rows' terms or trials."""
    values, name = values_of(channel, rows)[:, column.within], column.name
    if hasattr(channel, "base") or channel.kind == "multinomial":
        some = np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]
        rows, weights = rows[some], posteriors[some] / len(some)
    else:
        rows, weights = rows[:1], posteriors.mean(axis=0, keepdims=True)

    def tails(value: float) -> Floats:
        each = row_tails(channel, rows, np.full((len(rows), len(channel.columns)), value))
        return (each[..., column.within] * weights).sum(axis=1)

    if (is_atom := (values == 0) & hasattr(column.channel, "zeros")).any():
        name += f" (0 is not drawn: {is_atom.mean():.1%} of the data, {tails(0)[1].sum():.1%} of the model)"
    low, middle, high = np.quantile(values[is_atom == is_atom.all()], [0.001, 0.5, 0.999], method="nearest")
    is_log = not channel.is_discrete and low > 0 and high > 10 * middle
    edges, grid = (
        np.geomspace(low, high, n + 1) if is_log else np.histogram_bin_edges([low, high], n)
        for n in (min(10 + int(len(values) ** 0.5), _MOST_BINS), 200)
    )
    if channel.is_discrete:
        size = (high - low) // _MOST_BINS + 1
        edges = grid = np.arange(low, high + size + 1, size) - 0.5
    widths, steps = (np.diff(np.log(each) if is_log else each) for each in (edges, grid))
    heights = np.histogram(values[~is_atom], edges)[0] / widths / len(values)
    ax.bar(edges[:-1], heights, np.diff(edges), align="edge", **_BAND)
    curves = np.diff([tails(value)[0] for value in grid], axis=0) / steps[:, None]
    ax.set_prop_cycle(color=COLOURS)
    lines = ax.plot((grid[1:] + grid[:-1]) / 2, np.c_[curves, curves.sum(1)], "." * channel.is_discrete + "-")
    lines[-1].set(color=ink(), linestyle="--", linewidth=1)
    ax.set(xscale="log" if is_log else "linear", ylabel="density" + " of the logarithm" * int(is_log))
    ax.set_ylim(0, min(ax.get_ylim()[1], 2 * heights.max() or np.inf))  # A pole would flatten all else.
    ax.set_xlabel(name, **PLAIN)
    labels = getattr(column.channel, "labels", "01" * (column.channel.kind == "bernoulli"))
    if 0 < len(labels) <= 12:
        ax.set_xticks(range(len(labels)), [shortened(label, 60 // len(labels)) for label in labels], **PLAIN)
    return lines


def _quantiles(ax: Axes, ordered: Floats) -> None:
    """Of many residuals, all in the tails are drawn, and some between."""
    n = len(ordered)
    ranks = np.arange(n) if n <= 10_000 else np.unique((n * ndtr(np.linspace(-6, 6, 3000))).astype(np.int64))
    normal, band = ndtri((ranks + 0.5) / n), ndtri(betaincinv(ranks + 1, n - ranks, [[0.025], [0.975]]))
    ax.fill_between(normal, *band, **_BAND)
    ax.plot(normal, ordered[ranks], ".", color=ink(), markersize=3)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    ax.set(xlabel="normal quantile", ylabel="residual")


def _autocorrelations(ax: Axes, centred: Floats, owners: Indices) -> None:
    """Only pairs within a sequence count, so the band widens where those are few."""
    lags = np.arange(1, min(_MOST_LAGS, np.bincount(owners).max() - 1) + 1)
    products = ((centred[lag:] * centred[:-lag])[owners[lag:] == owners[:-lag]] for lag in lags)
    sums, counts = np.reshape([(np.nansum(at), np.sum(at == at) or np.nan) for at in products], (-1, 2)).T
    ax.fill_between(lags, -1.96 / np.sqrt(counts), 1.96 / np.sqrt(counts), **_BAND)
    ax.bar(lags, sums / counts / (np.nanvar(centred) or 1), 0.4, color=ink())
    ax.set(xlabel="lag", ylabel="autocorrelation")
    ax.locator_params("x", integer=True)
