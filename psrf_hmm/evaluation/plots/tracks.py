"""Panels that run along a sequence, in few enough blocks that any length is quick to draw."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.evaluation.plots.drawing import GREY, PLAIN, ink, shading, shortened
from psrf_hmm.evaluation.plots.hidden import COLOURS, Column
from psrf_hmm.models.vectors.channels import Bernoulli, Categorical

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CATEGORIES = 8


class Blocks:
    """At most ``most`` runs of ``size`` steps, of which the last may be shorter."""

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


class Track(NamedTuple):
    """A panel, with its height in inches."""

    height: float
    draw: Callable[["Axes"], None]


def data_tracks(columns: list[Column], rows: Floats, path: Indices, blocks: Blocks) -> list[Track]:
    """Return a track for each column of numbers or categories, and one for all the columns of 0 and 1."""
    tracks = []
    for column in columns:
        values = rows[:, column.place]
        if isinstance(column.channel, Categorical):
            labels, seen = column.channel.labels, np.flatnonzero(~np.isnan(values))
            counts = blocks.counts(seen, values[seen].astype(np.int64), len(labels))
            kept = np.sort(np.argsort(-counts.sum(axis=0), kind="stable")[:_MOST_CATEGORIES])
            shares = counts[:, kept] / np.maximum(counts.sum(axis=1, keepdims=True), 1)
            name = column.name + (f"\n({len(kept)} of {len(labels):,})" if len(kept) < len(labels) else "")
            tracks.append(_strips(name, [shortened(labels[code], 16) for code in kept], shares, blocks))
        elif not isinstance(column.channel, Bernoulli):
            height = max(0.7, 1.8 / len(columns) ** 0.5)
            tracks.append(Track(height, partial(_draw_numbers, column.name, values, path, blocks)))
    if flags := [column for column in columns if isinstance(column.channel, Bernoulli)]:
        shares = np.column_stack([blocks.means(rows[:, column.place]) for column in flags])
        tracks.append(_strips("", [column.name for column in flags], shares, blocks))
    return tracks


def name_track(ax: "Axes", name: str) -> None:
    """Write a track's name level, since a low track has no room for it upright."""
    ax.set_ylabel(name, rotation=0, ha="right", va="center", **PLAIN)


def _strips(name: str, labels: list[str], shares: Floats, blocks: Blocks) -> Track:
    def draw(ax: "Axes") -> None:
        extent = (-0.5, len(shares) * blocks.size - 0.5, len(labels) - 0.5, -0.5)
        ax.imshow(
            shares.T, shading(ink()), vmin=0, vmax=1, aspect="auto", interpolation="nearest", extent=extent
        )
        ax.set_yticks(range(len(labels)), labels, size=9, **PLAIN)
        ax.grid(False)
        name_track(ax, name)

    return Track(0.1 + 0.17 * len(labels), draw)


def _draw_numbers(name: str, values: Floats, path: Indices, blocks: Blocks, ax: "Axes") -> None:
    if blocks.size == 1:
        ax.plot(values, color=GREY, linewidth=0.6)
        ax.scatter(range(len(values)), values, 9, np.array(COLOURS)[path], linewidths=0, zorder=3)
    else:
        low, high = np.fmin.reduceat(values, blocks.starts), np.fmax.reduceat(values, blocks.starts)
        blocks.fill(ax, low, high, GREY).set_alpha(0.45)
        ax.plot(blocks.middles, blocks.means(values), color=ink(), linewidth=0.7)
    ax.tick_params(axis="y", labelsize=8)
    name_track(ax, name)
