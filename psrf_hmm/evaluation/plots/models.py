"""Plots of one model: its singular values, the relevance of f, and its surprise along a sequence."""

from typing import Any

import numpy as np

import psrf_hmm.evaluation.plots.drawing as drawing
from psrf_hmm.adapters.oracle import HankelOracle
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.evaluation.events import check_model
from psrf_hmm.evaluation.plots.drawing import GREY, PLAIN, Axes, Blocks, axes, ink, legend_above, say_empty
from psrf_hmm.hankel.exact.relevance import Relevance
from psrf_hmm.learning.spectral.learners import PSR, PSRF
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.summary.wording import shortened
from psrf_hmm.sequences.alphabet import END, GAP
from psrf_hmm.sequences.convert import as_history
from psrf_hmm.sequences.joining import own_index, with_index

_ROUNDING = 1e-16
_COSINE = "cosine of principal angle"
_MOST_NAMED, _LONGEST_NAME = 20, 84
_MOST_LABELS, _MOST_BARS = 50, 400


def plot_spectrum(source: Any, ax: Axes | None = None) -> Axes:
    """Draw the singular values of the Hankel matrix, with a line after the rank.

    The default method takes the constant and the directions of f out before it factorises. They hold the
    first places on the axis, which are shaded, so the line always stands at ``rank_``.

    Parameters
    ----------
    source : fitted PSR or PSRF, or HankelOracle
    ax : matplotlib.axes.Axes, optional
        The axes to draw on, which are returned. By default, those of a new figure.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> from matplotlib.figure import Figure
    >>> oracle = ph.HankelOracle(ph.datasets.random_hmm(4, 6))
    >>> plot_spectrum(oracle, Figure().subplots()).get_legend().get_texts()[-1].get_text()
    'rank 4'
    """
    if isinstance(source, HankelOracle):
        values, rank, n_given = source.singular_values, source.rank(), 0
    elif isinstance(source, PSR | PSRF):
        values, rank = _learned(source, "singular_values_", "the oracle itself"), source.rank_
        n_given = 1 + source.n_relevant_ if source.method == "whitened" else 0
    else:
        raise InputTypeError(f"source is a {type(source).__name__}. Give a PSR, a PSRF or a HankelOracle.")
    ax = axes(ax)
    if n_given:
        label = "constant and f" if n_given > 1 else "constant"
        ax.axvspan(0.5, n_given + 0.5, color=GREY, alpha=0.25, linewidth=0, label=label)
    places = n_given + 1 + np.arange(len(values))
    for chosen, fill, label in ((places <= rank, "full", "kept"), (places > rank, "none", "left out")):
        if chosen.any():
            ax.plot(places[chosen], values[chosen], "o", c=ink(), fillstyle=fill, clip_on=False, label=label)
    ax.axvline(rank + 0.5, color=ink(), linestyle="--", linewidth=1, label=f"rank {rank}")
    drawing.count_along(ax, 1, max(n_given + len(values), rank))
    if not len(values):
        say_empty(ax, "nothing was left to factorise")
    elif values.min() < values.max() / 100:
        # Logarithmic down to rounding error and linear below, so that an exact 0 has a place.
        ax.set_yscale("symlog", linthresh=_ROUNDING)
        ax.set_ylim(values.min() / 3 if values.min() > _ROUNDING else 0, values.max() * 3)
    else:
        ax.set_ylim(0, values.max() * 1.08)
    ax.set(xlabel="direction", ylabel="singular value")
    return legend_above(ax)


def plot_relevance(source: PSRF | Relevance, ax: Axes | None = None) -> Axes:
    """Draw a bar for each direction of f. It is solid if it is in the state, or is exactly relevant.

    Up to 20 directions are named, by the entries of f that weigh most in them.

    Parameters
    ----------
    source : fitted PSRF, or the result of ``HankelOracle.relevance(f)``
        The bars are its ``relevance_`` or its ``cosines``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on, which are returned. By default, those of a new figure.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> from matplotlib.figure import Figure
    >>> hmm = ph.datasets.random_hmm(4, 6)
    >>> found = ph.HankelOracle(hmm).relevance(ph.state.Belief(hmm))
    >>> [f"{bar.get_width():.2f}" for bar in plot_relevance(found, Figure().subplots()).patches]
    ['1.00', '1.00', '1.00', '1.00']
    """
    if isinstance(source, Relevance):
        values, n_solid, loadings = source.cosines, source.rank_relevant, source.loadings
        labels = "exactly relevant", "not exactly relevant"
        measure = f"{_COSINE}\nIn all, f explains {source.explained:.1%} of the state's variance."
    elif isinstance(source, PSRF):
        if "f_" in vars(source) and not hasattr(source, "relevance_"):
            raise InputError(
                "No direction of f is in the state: no term of the automatic f helped or, with refine=True, "
                "it went to the read-out alone. summary() ranks its parts. To plot, give an f of your own."
            )
        values = _learned(source, "relevance_", "oracle.relevance(f)")
        loadings = found.named() if (found := getattr(source, "_loadings_", None)) else ()
        n_solid, labels = source.n_relevant_, ("in the state", "left out")
        measure = _COSINE if source.method == "angles" else "share of predictable variance"
        if source.method not in ("whitened", "angles"):  # The others do not choose among these directions.
            n_solid, labels = len(values), (f"offered whole to method='{source.method}'", "")
    else:
        raise InputTypeError(f"source is a {type(source).__name__}. Give a PSRF, or oracle.relevance(f).")
    names = list(map(_direction_name, loadings)) if len(values) <= _MOST_NAMED else []
    ax = axes(ax, (8, 1.4 + 0.4 * (len(names) or 6)))
    places = np.arange(1, len(values) + 1)
    for chosen, fill, label in ((places <= n_solid, True, labels[0]), (places > n_solid, False, labels[1])):
        if chosen.any():
            ax.barh(places[chosen], values[chosen], 0.3, fill=fill, fc=ink(), ec=ink(), label=label)
    if len(values):
        ax.set(xlim=(0, 1.05), ylim=(len(values) + 0.4, 0.25))
        ax.locator_params(axis="y", integer=True, min_n_ticks=1)
    else:
        say_empty(ax, "f has no relevant direction")
    for place, name in enumerate(names, 1):
        ax.text(0.005, place - 0.2, name, size=9, va="bottom", clip_on=True, **PLAIN)
    ax.set(xlabel=measure, ylabel="direction of f")
    return legend_above(ax)


def _direction_name(entries: tuple[tuple[str, float], ...]) -> str:
    """Write a direction as a weighted sum of its entries."""
    terms = [f"{weight:+.1f} [{shortened(name, _LONGEST_NAME // len(entries))}]" for name, weight in entries]
    return "  ".join(terms).partition(" ")[2]  # The first weight is 1.


def _learned(learner: PSR | PSRF, attribute: str, instead: str) -> Floats:
    learner._fitted_model()
    if not hasattr(learner, attribute):
        raise InputError(f"This learner has no {attribute}, as after fit_oracle. Plot {instead}.")
    return getattr(learner, attribute)


def plot_surprise(model: SequenceModel, sequence: Any, ax: Axes | None = None) -> Axes:
    """Draw the loss at each event of one sequence, and mark its gaps and impossible symbols.

    If the model predicts ends, the end has the last bar, unless the sequence is marked as a prefix.
    Up to 50 symbols are named on the axis. Over 400 are drawn in blocks, each with its mean and its highest.

    Parameters
    ----------
    model : SequenceModel
        Any model or fitted learner.
    sequence : one sequence of labels
    ax : matplotlib.axes.Axes, optional
        The axes to draw on, which are returned. By default, those of a new figure.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> from matplotlib.figure import Figure
    >>> coin = ph.HMM([1], [[1]], [[0.9, 0.1]], alphabet="ht")
    >>> [label.get_text() for label in plot_surprise(coin, "hht", Figure().subplots()).get_xticklabels()]
    ['h', 'h', 't']
    """
    check_model(model, "model")
    read = model._read(as_history(sequence, model.alphabet_), None)
    labels = read[0] + [END] * model._scores_ends(read)
    if not (n_events := len(labels)):
        raise InputError("The sequence is empty. Give at least one symbol.")
    losses = 0.0 - model._event_log_probs(read)[:n_events]
    is_impossible, is_gap = np.isinf(losses), read.events()[:n_events] == GAP

    ax = axes(ax, (8, 3.4))
    if (index := own_index(with_index(read, sequence))) is not None:
        index = index[np.arange(n_events).clip(0, len(index) - 1)]
    blocks = Blocks(n_events, _MOST_BARS, index)
    finite = np.where(is_gap | is_impossible, np.nan, losses)
    highest = np.maximum.reduceat(np.nan_to_num(finite), blocks.starts)
    if blocks.size == 1:
        ax.bar(blocks.starts, highest, 0.7 if n_events <= _MOST_LABELS else 1, color=GREY, linewidth=0)
    else:
        ax.stairs(highest, blocks.edges, fill=True, color=GREY, alpha=0.5, label="highest")
        label = f"mean of {blocks.size:,} symbols"
        ax.stairs(blocks.means(finite), blocks.edges, baseline=None, color=ink(), label=label)
    marked = (is_impossible, 0.96, "^", "impossible"), (is_gap, 0.04, "x", "not observed")
    for flags, height, marker, label in marked:
        if len(places := np.flatnonzero(flags)[:: flags.sum() // _MOST_BARS + 1]):
            heights = np.full(len(places), height)
            ax.plot(places, heights, marker, color=ink(), transform=ax.get_xaxis_transform(), label=label)
    blocks.label(ax, labels if n_events <= _MOST_LABELS else ())
    ax.set(ylabel="surprise (nats)", ylim=(0, 1.12 * (highest.max() or 1)))
    return legend_above(ax)
