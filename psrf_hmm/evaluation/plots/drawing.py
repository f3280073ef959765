"""What the plots share: axes, blocks of steps, and labels that stay text. Matplotlib is imported late."""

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
    from matplotlib.axes import Axes as Axes
else:
    Axes = Any

GREY, LETTERS_AN_INCH = "0.55", 15.5
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
Entry = tuple[Any, str]  # An artist, or None for no mark, and its label in a legend.


class Blocks:
    """At most ``most`` runs of ``size`` steps, so that a sequence of any length is quick to draw.

    With an ``index`` of rising dates or numbers, steps lie at those if it ``is_scale``. Otherwise they lie at
    0, 1, 2, ..., and an index only labels them.
    """

    def __init__(self, n_steps: int, most: int = 600, index: Any = None, is_scale: bool = False) -> None:
        from matplotlib.dates import date2num

        self.size = -(-n_steps // most)
        self.starts, self.places = np.arange(0, n_steps, self.size), np.arange(float(n_steps))
        self.index, self.scale = index if index is None else index.get_level_values(-1), None
        scale: Any = getattr(self.index, "to_timestamp", lambda: self.index)()
        is_scale = is_scale and index is not None and n_steps > 1 and scale.dtype.kind in "Miuf"
        if is_scale and scale.is_monotonic_increasing and scale.is_unique:
            self.scale = scale
            self.places = date2num(scale.values) if scale.dtype.kind == "M" else scale.to_numpy(float)
        padded = np.pad(self.places, 1, "reflect", reflect_type="odd") if n_steps > 1 else np.arange(-1, 2)
        self.edges = ((padded[:-1] + padded[1:]) / 2)[np.append(self.starts, n_steps)]

    def means(self, values: Floats) -> Floats:
        """Return each block's mean of the values that are not NaN, or NaN if it has none."""
        seen = ~np.isnan(values)
        counts = np.add.reduceat(seen, self.starts, dtype=np.int64)
        return np.add.reduceat(np.where(seen, values, 0.0), self.starts) / np.where(counts, counts, np.nan)

    def counts(self, steps: Indices, codes: Indices, n_codes: int) -> Floats:
        """Return how often each code is found in each block, shape (n_blocks, n_codes)."""
        cells = steps // self.size * n_codes + codes
        return np.bincount(cells, minlength=len(self.starts) * n_codes).reshape(-1, n_codes).astype(float)

    def extremes(self, values: Floats) -> Indices:
        """Return the steps of each block's lowest and highest value, in order."""
        rows = np.pad(values, (0, -len(values) % self.size), "edge").reshape(-1, self.size)
        return np.unique([self.starts + np.fmax(sign * rows, -np.inf).argmax(axis=1) for sign in (-1, 1)])

    def fill(self, ax: Axes, low: Floats, high: Floats, colour: str) -> Any:
        """Fill each block between two heights."""
        outline = np.repeat(self.edges, 2)[1:-1], np.repeat(low, 2), np.repeat(high, 2)
        return ax.fill_between(*outline, color=colour, linewidth=0, rasterized=True)

    def label(self, ax: Axes, symbols: Sequence[Any] = ()) -> None:
        """Label the x axis with the symbols of a short sequence, or else with the index or the steps."""
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        ticks, name = np.arange(len(symbols)), "symbol" if symbols else "step"
        if self.index is not None and not symbols:
            name = "" if self.index.name is None else shortened(self.index.name)
            ticks = np.unique(np.linspace(0, len(self.places) - 1, 6).astype(np.int64))
            symbols = list(self.index[ticks].astype(str)) if self.scale is None else ()
        if names := ["" if label is None else shortened(label, 20) for label in symbols]:
            spacing = max((len(left + right) + 1) / 2 for left, right in pairwise([*names, ""]))
            ax.set_xticks(ticks, names, rotation=90 * (spacing * len(names) > 75), **PLAIN)
        elif self.scale is None:
            count_along(ax, 0, len(self.places) - 1)
        elif self.scale.dtype.kind == "M":
            ax.xaxis_date(self.scale.tz)
            ax.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator(), self.scale.tz))
        ax.set_xlim(self.edges[0], self.edges[-1])
        ax.set_xlabel(name, **PLAIN)


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 3.8)) -> Axes:
    """Return ``ax`` or, without one, the axes of a new figure of ``size`` inches."""
    from matplotlib import pyplot

    if ax is not None and not isinstance(ax, pyplot.Axes):
        raise InputTypeError(f"ax is of type {type(ax).__name__}. Give one Matplotlib Axes, or leave it out.")
    return ax or pyplot.subplots(figsize=size, layout="constrained")[1]


def panels(ax: Axes | None, size: tuple[float, float], widths: Any = (1,), heights: Any = (1,)) -> list[Axes]:
    """Divide the place of ``axes(ax, size)``, which come first, into a grid. One column has one x axis."""
    first, n = axes(ax, size), len(widths) * len(heights)
    if (place := first.get_subplotspec()) is None:
        raise InputError("ax is not in a grid, so it cannot be divided into panels. Make it with subplots().")
    grid = place.subgridspec(len(heights), len(widths), width_ratios=widths, height_ratios=heights)
    first.set_subplotspec(grid[0])
    shared = first if len(widths) == 1 else None
    made = [first, *(first.figure.add_subplot(grid[i], sharex=shared) for i in range(1, n))]
    for upper in made[:-1] if shared else ():
        upper.tick_params(labelbottom=False)
    return made


def footnote(ax: Axes, sentences: Sequence[str], width: float) -> None:
    """Write small print, at most ``width`` inches wide, under the axes and their label."""
    if text := textwrap.fill(" ".join(sentences), int(LETTERS_AN_INCH * width)):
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


def legend_above(ax: Axes) -> Axes:
    """Put the labels of the marks, which are few and short, in a row over the axes, and return those."""
    if n_labels := len(ax.get_legend_handles_labels()[1]):
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=n_labels, frameon=False)
    return ax


def legend_beside(ax: Axes, entries: Sequence[Entry], ncols: int = 1, handlelength: float = 3) -> None:
    """Put the entries right of the axes if the figure's layout will make room, and otherwise inside."""
    outside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    place = outside if ax.figure.get_layout_engine() else {"loc": "best"}
    handles = [artist or ax.plot([], linestyle="none", color=GREY)[0] for artist, _ in entries]
    # The labels go in afterwards, because a legend may drop one that begins with an underscore.
    legend = ax.legend(handles, ["-"] * len(entries), ncols=ncols, handlelength=handlelength, **place)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, **PLAIN)


def count_along(ax: Axes, first: int, last: int) -> None:
    """Make the x axis count from ``first`` to ``last`` in whole numbers."""
    ax.set_xlim(first - 0.7, last + 0.7)
    ax.locator_params("x", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
    ax.xaxis.set_major_formatter("{x:,.0f}")


def say_empty(ax: Axes, reason: str) -> None:
    """Write why there is nothing to draw, in place of scales that would mean nothing."""
    ax.text(0.5, 0.5, reason, transform=ax.transAxes, ha="center", va="center", style="italic")
    ax.set(xticks=[], yticks=[])
