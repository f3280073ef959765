"""What the plots share: axes, blocks of steps, marks that differ without colour, and labels that stay text.

Matplotlib is imported only when something is drawn.
"""

import textwrap
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.models.summary.wording import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GREY = "0.55"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
Entry = tuple[Any, str]  # An artist, or None for no mark, and its label in a legend.

_LONGEST_SYMBOL, _CHARACTERS_ACROSS = 18, 75


class Blocks:
    """At most ``most`` runs of ``size`` steps, so that a sequence of any length is quick to draw."""

    def __init__(self, n_steps: int, most: int = 600) -> None:
        self.size = -(-n_steps // most)
        self.starts = np.arange(0, n_steps, self.size)
        self.edges = np.append(self.starts, n_steps) - 0.5
        self.middles = (self.edges[:-1] + self.edges[1:]) / 2

    def means(self, values: Floats) -> Floats:
        """Return each block's mean of the values that are not NaN, or NaN if it has none."""
        seen = ~np.isnan(values)
        counts = np.add.reduceat(seen, self.starts, dtype=np.int64)
        return np.add.reduceat(np.where(seen, values, 0.0), self.starts) / np.where(counts, counts, np.nan)

    def counts(self, steps: Indices, codes: Indices, n_codes: int) -> Floats:
        """Return how often each code is found in each block, shape (n_blocks, n_codes)."""
        cells = steps // self.size * n_codes + codes
        return np.bincount(cells, minlength=len(self.starts) * n_codes).reshape(-1, n_codes).astype(float)

    def fill(self, ax: "Axes", low: Floats, high: Floats, colour: str) -> Any:
        """Fill each block between two heights."""
        outline = np.repeat(self.edges, 2)[1:-1], np.repeat(low, 2), np.repeat(high, 2)
        return ax.fill_between(*outline, color=colour, linewidth=0, rasterized=True)


def axes(ax: "Axes | None", size: tuple[float, float] = (6.4, 3.8)) -> "Axes":
    """Return ``ax`` or, without one, the axes of a new figure of ``size`` inches."""
    from matplotlib.axes import Axes

    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise InputTypeError(f"ax is of type {type(ax).__name__}. Give one Matplotlib Axes, or leave it out.")
    return ax


def panels(
    ax: "Axes | None",
    size: tuple[float, float],
    widths: Sequence[float] = (1,),
    heights: Sequence[float] = (1,),
) -> list["Axes"]:
    """Divide the place of ``axes(ax, size)`` into a row, or a column with one x axis. They come first."""
    first = axes(ax, size)
    place = first.get_subplotspec()
    if place is None:
        raise InputError("ax is not in a grid, so it cannot be divided into panels. Make it with subplots().")
    grid = place.subgridspec(len(heights), len(widths), width_ratios=widths, height_ratios=heights)
    first.set_subplotspec(grid[0])
    shared = first if len(heights) > 1 else None
    others = range(1, len(widths) * len(heights))
    made = [first, *(first.figure.add_subplot(grid[i], sharex=shared) for i in others)]
    for upper in made[: len(heights) - 1]:
        upper.tick_params(labelbottom=False)
    return made


def wrapped(sentences: Sequence[str], width: float) -> str:
    """Return the text of a footnote that is at most ``width`` inches wide."""
    return textwrap.fill(" ".join(sentences), int(15.5 * width))


def footnote(ax: "Axes", text: str) -> None:
    """Write small print under the axes and their label, from their left edge."""
    if text:
        corner: Any = (ax.transAxes, ax.xaxis.label)
        write = partial(ax.annotate, xy=(0, 0), xytext=(0, -6), xycoords=corner, textcoords="offset points")
        # The note runs under other panels too, so the layout sees only blank lines of its height.
        write(" \n" * text.count("\n") + " ", size=8, va="top")
        write(text, size=8, va="top", alpha=0.75, in_layout=False, **PLAIN)


def ink() -> Any:
    """Return the colour of text, so that marks show on a dark theme too."""
    from matplotlib import rcParams

    return rcParams["text.color"]


def shading(colour: Any) -> Any:
    """Return a colour map from nearly clear to this colour, which suits any background."""
    from matplotlib.colors import LinearSegmentedColormap, to_rgba

    return LinearSegmentedColormap.from_list("shading", [to_rgba(colour, 0.03), to_rgba(colour, 0.85)])


def legend_above(ax: "Axes") -> None:
    """Put the labels of the marks, which are few and short, in a row over the axes."""
    if n_labels := len(ax.get_legend_handles_labels()[1]):
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=n_labels, frameon=False)


def legend_beside(ax: "Axes", entries: Sequence[Entry], ncols: int = 1, handlelength: float = 3) -> None:
    """Put the entries right of the axes if the figure's layout will make room, and otherwise inside."""
    from matplotlib.lines import Line2D

    outside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    place = outside if ax.figure.get_layout_engine() else {"loc": "best"}
    handles = [Line2D([], [], linestyle="none") if artist is None else artist for artist, _ in entries]
    # The labels go in afterwards, because a legend may drop one that begins with an underscore.
    legend = ax.legend(handles, ["-"] * len(entries), ncols=ncols, handlelength=handlelength, **place)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, **PLAIN)


def count_along(ax: "Axes", first: int, last: int) -> None:
    """Make the x axis count from ``first`` to ``last`` in whole numbers."""
    from matplotlib.ticker import MaxNLocator

    ax.set_xlim(first - 0.7, last + 0.7)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.xaxis.set_major_formatter("{x:,.0f}")


def name_symbols(ax: "Axes", symbols: Sequence[Any]) -> None:
    """Write the symbols of a short sequence along the x axis, upright if they would touch."""
    names = ["" if label is None else shortened(label, _LONGEST_SYMBOL) for label in symbols]
    spacing = max((len(left + right) + 1) / 2 for left, right in pairwise([*names, ""]))
    ax.set_xticks(
        range(len(names)), names, rotation=90 * (spacing * len(names) > _CHARACTERS_ACROSS), **PLAIN
    )
    ax.set_xlabel("symbol")


def say_empty(ax: "Axes", reason: str) -> None:
    """Write why there is nothing to draw, in place of scales that would mean nothing."""
    ax.text(0.5, 0.5, reason, transform=ax.transAxes, ha="center", va="center", style="italic")
    ax.set(xticks=[], yticks=[])
