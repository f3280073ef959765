"""The panels of ``plot_hmm`` that show what each state emits."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.evaluation.plots.drawing import GREY, PLAIN, Axes, shading
from psrf_hmm.evaluation.plots.hidden import COLOURS, Column, chance_text, telling_columns
from psrf_hmm.models.summary.wording import shortened

_FAINT = 0.005
_SHADE = "#6583a8"  # Text shows on it in a light theme and in a dark one.
_CHARACTER = 0.072  # inches


class Panel(NamedTuple):
    """A part of the picture, with the inches that it needs across and, for its headings, above."""

    title: str
    width: float
    headroom: float
    draw: Callable[[Axes], None]


def emission_panels(hmm: Any, order: Indices) -> tuple[list[Panel], list[str]]:
    """Return the panels, with the states in this order, and notes on how to read them."""
    if hasattr(hmm, "alphabet_"):
        labels = [", ".join(map(str, each)) if isinstance(each, tuple) else each for each in hmm.alphabet_]
        notes = ["An empty cell is under .005."] if hmm.emissions.min() < _FAINT else []
        return [_table("emissions", hmm.emissions[order], labels, 26, 6)], notes
    (columns, notes), parts = telling_columns(hmm), []
    for column in columns:
        if (channel := column.channel).kind == "categorical":
            parts.append(_table(column.name, channel.probabilities[order], channel.labels, 8, 2))
        elif channel.kind != "bernoulli":
            width = max(1.15, 3 / len(columns), 1.2 * _CHARACTER * len(column.name))
            parts.append(Panel(column.name, width, 0.3, partial(_draw_spreads, column, order)))
            notes.append("A dot is a mean, and its line reaches two standard deviations each way.")
            notes += ["Each component has a dot, whose area is its weight."] * hasattr(channel, "n_mix")
    if flags := {column.place: column.name for column in columns if column.channel.kind == "bernoulli"}:
        parts.append(_table("chance of a 1", hmm.means[order][:, [*flags]], [*flags.values()], len(flags), 0))
    return parts, list(dict.fromkeys(notes))


def head_columns(ax: Axes, labels: Sequence[str], is_upright: bool = False) -> None:
    """Name the columns at 0, 1, 2, ... above the axes."""
    ax.xaxis.tick_top()
    ax.set_xticks(range(len(labels)), labels, size=9, rotation=90 * is_upright, **PLAIN)
    ax.tick_params(length=0)
    ax.spines["bottom"].set_visible(False)


def _table(title: str, chances: Floats, labels: Sequence[Any], most: int, n_listed: int) -> Panel:
    """A cell for each state and label. Of over ``most`` labels, each state lists its likeliest."""
    if len(labels) <= most:
        heads = list(map(shortened, labels))
        texts = [[_cell_text(chance) for chance in row] for row in chances]
    else:
        heads = [
            *("likeliest", "2nd", "3rd", "4th", "5th", "6th")[:n_listed],
            f"{len(labels) - n_listed:,} others",
        ]
        best = np.argsort(-chances, axis=1, kind="stable")[:, :n_listed]
        texts = [
            [
                f"{shortened(labels[code], 16)}\n{chance_text(row[code])}" if row[code] else ""
                for code in codes
            ]
            + [chance_text(max(1 - row[codes].sum().round(12), 0))]
            for row, codes in zip(chances, best, strict=True)
        ]
        chances = np.pad(np.take_along_axis(chances, best, axis=1), ((0, 0), (0, 1)))
    longest = _CHARACTER * max(
        len(line) for row in [*texts, heads] for text in row for line in text.split("\n")
    )
    is_upright = len(labels) <= most and (longest + 0.1) * len(heads) > 5.5 and max(map(len, heads)) > 4

    def draw(ax: Axes) -> None:
        ax.imshow(
            chances, shading(_SHADE), vmin=0, vmax=chances.max() or 1, aspect="auto", interpolation="nearest"
        )
        for row, place in np.argwhere(texts):
            ax.text(place, row, texts[row][place], ha="center", va="center", size=8, **PLAIN)
        ax.hlines(np.arange(len(chances) + 1) - 0.5, -0.5, len(heads) - 0.5, GREY, linewidth=0.4, alpha=0.5)
        head_columns(ax, heads, is_upright)
        ax.grid(False)

    width = max((0.36 if is_upright else max(longest + 0.1, 0.4)) * len(heads), 1.2 * _CHARACTER * len(title))
    return Panel(title, width, longest if is_upright else 0.2, draw)


def _cell_text(chance: float) -> str:
    if chance < 1 - _FAINT:
        return f"{chance:.2f}"[1:] if chance >= _FAINT else ""
    return "1" if chance_text(chance) == "1" else ">.99"


def _draw_spreads(column: Column, order: Indices, ax: Axes) -> None:
    parts, k = getattr(column.channel, "_components", column.channel), len(order)
    weights = getattr(column.channel, "weights", np.ones((k, 1)))[order]
    centres, spreads = (
        each[:, column.within].reshape(k, -1)[order].ravel() for each in (parts.means, parts.spreads)
    )
    rows = (np.arange(k)[:, None] + np.linspace(-0.4, 0.4, weights.shape[1] + 2)[1:-1]).ravel()
    colours = [COLOURS[state] for state in np.repeat(order, weights.shape[1])]
    ax.hlines(rows, np.maximum(centres - 2 * spreads, parts.lowest), centres + 2 * spreads, colours, lw=2)
    ax.scatter(centres, rows, 55 * weights.ravel(), colours, zorder=3)
    ax.locator_params(axis="x", nbins=3)
    ax.tick_params(labelsize=8)
    ax.grid(axis="x", color=GREY, alpha=0.25)
    ax.margins(x=0.08)
