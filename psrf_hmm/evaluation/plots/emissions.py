"""The panels of ``plot_hmm`` that show what each state emits."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.evaluation.plots.drawing import GREY, PLAIN, shading, shortened
from psrf_hmm.evaluation.plots.hidden import (
    COLOURS,
    LONGEST_NAME,
    Column,
    chance_text,
    columns_left_out,
    telling_columns,
)
from psrf_hmm.models.emissions import Bernoulli, Categorical, GaussianMixture
from psrf_hmm.models.hidden.chain import SymbolChain
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.hidden.vectors import VectorHMM

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SYMBOLS, _LISTED_SYMBOLS = 26, 6
_MOST_CATEGORIES, _LISTED_CATEGORIES = 8, 2
_FAINT = 0.005
_SHADE = "#6583a8"  # Text shows on it in a light theme and in a dark one.
_CHARACTER = 0.072  # inches


class Panel(NamedTuple):
    """A part of the picture, with the inches that it needs across and, for its headings, above."""

    title: str
    width: float
    headroom: float
    draw: Callable[["Axes"], None]


def emission_panels(hmm: HMM | VectorHMM, order: Indices) -> tuple[list[Panel], list[str]]:
    """Return the panels, with the states in this order, and notes on how to read them."""
    if isinstance(hmm, SymbolChain):
        chances = hmm.emissions[order]
        labels = [
            ", ".join(map(str, label)) if isinstance(label, tuple) else label for label in hmm.alphabet_
        ]
        if len(labels) > _MOST_SYMBOLS:
            return [_likeliest("emissions", chances, labels, _LISTED_SYMBOLS)], []
        notes = [f"An empty cell is under {chance_text(_FAINT)}."] if chances.min() < _FAINT else []
        return [_table("emissions", chances, labels)], notes
    columns = telling_columns(hmm)
    parts, notes = [], columns_left_out(hmm, columns)
    for column in columns:
        if isinstance(channel := column.channel, Categorical):
            is_few = len(channel.labels) <= _MOST_CATEGORIES
            make = _table if is_few else partial(_likeliest, count=_LISTED_CATEGORIES)
            parts.append(make(column.name, channel.probabilities[order], channel.labels))
        elif not isinstance(channel, Bernoulli):
            width = max(1.15, 3 / len(columns), 1.2 * _CHARACTER * len(column.name))
            parts.append(Panel(column.name, width, 0.3, partial(_draw_spreads, column, order)))
            notes.append("A dot is a mean, and its line reaches two standard deviations each way.")
            if isinstance(channel, GaussianMixture):
                notes.append("Each component has a dot, whose area is its weight.")
    if flags := [column for column in columns if isinstance(column.channel, Bernoulli)]:
        chances = hmm.means[order][:, [column.place for column in flags]]
        parts.append(_table("chance of a 1", chances, [column.name for column in flags]))
    return parts, list(dict.fromkeys(notes))


def head_columns(ax: "Axes", labels: Sequence[str], cell: float) -> None:
    """Name the columns at 0, 1, 2, ... above the axes, upright if they are wider than ``cell`` inches."""
    ax.xaxis.tick_top()
    rotation = 90 * (_CHARACTER * max(map(len, labels)) > cell)
    ax.set_xticks(range(len(labels)), labels, size=9, rotation=rotation, **PLAIN)
    ax.tick_params(length=0)
    ax.spines["bottom"].set_visible(False)


def _table(title: str, chances: Floats, labels: Sequence[Any]) -> Panel:
    """A cell for each state and label."""
    names = [shortened(label, LONGEST_NAME) for label in labels]
    longest = _CHARACTER * max(map(len, names))
    is_level = (longest + 0.1) * len(names) <= 5.5
    cell = max(longest + 0.1, 0.5) if is_level else 0.36
    texts = [[_cell_text(chance) if chance >= _FAINT else "" for chance in row] for row in chances]
    width = max(cell * len(names), 1.2 * _CHARACTER * len(title))
    return Panel(
        title, width, 0.2 if is_level else longest, partial(_draw_cells, chances, texts, names, cell)
    )


def _likeliest(title: str, chances: Floats, labels: Sequence[Any], count: int) -> Panel:
    """Each state's likeliest labels, and the chance of all its others."""
    best = np.argsort(-chances, axis=1, kind="stable")[:, :count]
    top = np.take_along_axis(chances, best, axis=1)
    rest = np.maximum(1 - top.sum(axis=1), 0).round(12)
    texts = [
        [f"{shortened(labels[code], 16)}\n{chance_text(row[code])}" if row[code] else "" for code in codes]
        + [chance_text(others)]
        for row, codes, others in zip(chances, best, rest, strict=True)
    ]
    heads = [*("likeliest", "2nd", "3rd", "4th", "5th", "6th")[:count], f"{len(labels) - count:,} others"]
    cell = _CHARACTER * max(len(line) for row in [*texts, heads] for text in row for line in text.split("\n"))
    shades = np.column_stack([top, np.zeros(len(top))])
    return Panel(title, (cell + 0.05) * len(heads), 0.2, partial(_draw_cells, shades, texts, heads, np.inf))


def _cell_text(chance: float) -> str:
    if chance < 1 - _FAINT:
        return f"{chance:.2f}"[1:]
    return "1" if chance_text(chance) == "1" else ">.99"


def _draw_cells(chances: Floats, texts: list[list[str]], heads: list[str], cell: float, ax: "Axes") -> None:
    ax.imshow(
        chances, shading(_SHADE), vmin=0, vmax=chances.max() or 1, aspect="auto", interpolation="nearest"
    )
    for row, line in enumerate(texts):
        for place, text in enumerate(line):
            if text:
                ax.text(place, row, text, ha="center", va="center", size=8, **PLAIN)
    ax.hlines(np.arange(len(chances) + 1) - 0.5, -0.5, len(heads) - 0.5, GREY, linewidth=0.4, alpha=0.5)
    head_columns(ax, heads, cell)
    ax.grid(False)


def _draw_spreads(column: Column, order: Indices, ax: "Axes") -> None:
    channel, at = column.channel, column.within
    if isinstance(channel, GaussianMixture):
        means, spreads = channel.component_means[:, :, at], np.sqrt(channel.covariances[:, :, at, at])
        weights = channel.weights
    else:
        means, spreads = channel.means[:, [at]], channel.spreads[:, [at]]
        weights = np.ones(means.shape)
    m = means.shape[1]
    rows = (np.arange(len(order))[:, None] + np.linspace(-0.4, 0.4, m + 2)[1:-1]).ravel()
    centres, reach = means[order].ravel(), 2 * spreads[order].ravel()
    colours = [COLOURS[state] for state in np.repeat(order, m)]
    lowest = np.maximum(centres - reach, channel.lowest)
    ax.hlines(rows, lowest, centres + reach, colours, linewidth=2)
    ax.scatter(centres, rows, 55 * weights[order].ravel(), colours, zorder=3)
    ax.locator_params(axis="x", nbins=3)
    ax.tick_params(labelsize=8)
    ax.grid(axis="x", color=GREY, alpha=0.25)
    ax.margins(x=0.08)
