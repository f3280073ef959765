"""The picture of hidden states along one sequence, or across many."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.evaluation.plots.drawing import (
    GREY,
    PLAIN,
    Blocks,
    Entry,
    count_along,
    footnote,
    ink,
    legend_beside,
    name_symbols,
    panels,
    shading,
    shortened,
    wrapped,
)
from psrf_hmm.evaluation.plots.hidden import (
    COLOURS,
    LONGEST_NAME,
    Column,
    columns_left_out,
    hmm_of,
    names_of,
    state_order,
    telling_columns,
)
from psrf_hmm.models.emissions import Bernoulli, Categorical
from psrf_hmm.models.hidden.chain import SymbolChain
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.vectors import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDTH = 9.0
_MOST_CATEGORIES = 8
_MOST_END_TO_END, _MOST_IDS, _MOST_ROWS = 5, 40, 1000


def plot_states(model: Any, X: Any, lengths: ArrayLike | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw the hidden states of some data, in the colours of ``plot_hmm``.

    One sequence gets its decoded path and each state's posterior, under the data if those are measurements.
    Up to five sequences of measurements are drawn so too, end to end. Otherwise each sequence gets a row of
    decoded states, with like rows together, above the share of each state at each step.

    Parameters
    ----------
    model : HMM or VectorHMM, a fitted learner of one, or an hmmlearn model
        It may have up to 30 states.
    X, lengths
        As in the model's ``decode``. Over 600 steps are drawn in blocks.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure. Their place is divided among the panels.

    Returns
    -------
    matplotlib.axes.Axes
        Those of the top panel, whose x axis the others share. ``ax.figure`` holds the whole picture.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> from matplotlib.figure import Figure
    >>> hmm = ph.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.9, 0.1], [0.1, 0.9]], alphabet="ab")
    >>> plot_states(hmm, ["bbbb", "aaab"], ax=Figure().subplots()).images[0].get_array().tolist()
    [[0, 0, 0, 0], [1, 1, 1, 1]]
    """
    hmm = hmm_of(model)
    data = hmm._read(X, lengths)
    if not data.offsets[-1]:
        raise InputError("X has no step to draw. Give a sequence that is not empty.")
    given = (data, None) if isinstance(data, Sequences) else (X, lengths)
    path = hmm.decode(*given).states
    if path.min() < 0:
        raise InputError(
            f"Sequence {np.searchsorted(data.offsets, path.argmin(), 'right') - 1} has probability 0, so it "
            "has no hidden states. Leave out the sequences whose log_prob is -inf."
        )
    if len(data.offsets) - 1 > (1 if isinstance(data, Sequences) else _MOST_END_TO_END):
        return _across(hmm, path, data.offsets, getattr(data, "ids", None), ax)
    return _along(hmm, path, hmm.posteriors(*given), data, ax)


def _telling_names(hmm: HMM | VectorHMM) -> list[str]:
    """Return the states' names. A mere number is followed by the symbol that the state mostly emits."""
    names = names_of(hmm)
    if isinstance(hmm, SymbolChain) and hmm.states.is_range:
        for state, code in np.argwhere(hmm.emissions > 0.5).tolist():
            names[state] += f" ({shortened(hmm.alphabet_[code], LONGEST_NAME)})"
    return names


def _along(
    hmm: HMM | VectorHMM, path: Indices, posteriors: Floats, data: Sequences | Rows, ax: "Axes | None"
) -> "Axes":
    blocks, order, k = Blocks(len(path)), state_order(hmm), hmm.n_states
    tracks, notes = [], []
    if isinstance(hmm, VectorHMM) and isinstance(data, Rows):
        columns = telling_columns(hmm)
        tracks, notes = _data_tracks(columns, data.rows, path, blocks), columns_left_out(hmm, columns)
    if blocks.size > 1:
        notes.append(f"Drawn as means over blocks of {blocks.size:,} steps.")
    if len(data.offsets) > 2:
        notes.append("The sequences are drawn end to end, with a line between them.")

    def draw_path(ax: "Axes") -> None:
        _stack(ax, blocks, blocks.counts(np.arange(len(path)), path, k), order)
        _name_track(ax, "decoded")
        ax.set_yticks([])

    lanes = partial(_draw_lanes, hmm, blocks, blocks.means(posteriors))
    tracks += [Track(0.4, draw_path), Track(k * float(np.interp(k, [2, 12], [0.6, 0.24])), lanes)]
    heights, note = [track.height for track in tracks], wrapped(notes, _WIDTH - 2)
    names = data[0] if isinstance(data, Sequences) and len(path) <= 50 else []
    below = 0.08 * max((len(shortened(name, 18)) for name in names), default=0) + 0.2 * len(notes)
    made = panels(ax, (_WIDTH, sum(heights) + 0.1 * len(heights) + 0.6 + below), heights=heights)
    for track, panel in zip(tracks, made, strict=True):
        track.draw(panel)
        for border in data.offsets[1:-1]:
            panel.axvline(border - 0.5, color=ink(), linewidth=1)
    _finish(made, len(path), note)
    if names:
        name_symbols(made[-1], names)
    return made[0]


class Track(NamedTuple):
    """A panel, with its height in inches."""

    height: float
    draw: Callable[["Axes"], None]


def _data_tracks(columns: list[Column], rows: Floats, path: Indices, blocks: Blocks) -> list[Track]:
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


def _name_track(ax: "Axes", name: str) -> None:
    """Write a track's name level, since a low track has no room for it upright."""
    ax.set_ylabel(name, rotation=0, ha="right", va="center", **PLAIN)


def _image(ax: "Axes", cells: Any, blocks: Blocks, top: float, height: int, **colours: Any) -> None:
    """Draw a column of cells for each block, from ``top`` downwards."""
    extent = (-0.5, len(blocks.starts) * blocks.size - 0.5, top + height, top)
    ax.imshow(cells, aspect="auto", interpolation="nearest", extent=extent, **colours)
    ax.grid(False)


def _strips(name: str, labels: list[str], shares: Floats, blocks: Blocks) -> Track:
    def draw(ax: "Axes") -> None:
        _image(ax, shares.T, blocks, -0.5, len(labels), cmap=shading(ink()), vmin=0, vmax=1)
        ax.set_yticks(range(len(labels)), labels, size=9, **PLAIN)
        _name_track(ax, name)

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
    _name_track(ax, name)


def _draw_lanes(hmm: HMM | VectorHMM, blocks: Blocks, posteriors: Floats, ax: "Axes") -> None:
    """A lane for each state, which is full where its posterior is 1."""
    order, names = state_order(hmm), _telling_names(hmm)
    for row, state in enumerate(order):
        ax.axhspan(row - 0.45, row + 0.45, color=GREY, alpha=0.12, linewidth=0)
        floor = np.full(len(posteriors), row + 0.45)
        blocks.fill(ax, floor, floor - 0.9 * posteriors[:, state], COLOURS[state])
    ax.set_yticks(range(len(order)), [names[state] for state in order], **PLAIN)
    ax.set(ylim=(len(order) - 0.5, -0.5), ylabel="posterior")


def _stack(ax: "Axes", blocks: Blocks, counts: Floats, order: Indices) -> list[Any]:
    """Draw each block's shares of the states, from the top down, and return each state's area."""
    shares = counts[:, order] / counts.sum(axis=1, keepdims=True)
    floors = 1 - shares.cumsum(axis=1)
    ax.set_ylim(0, 1)
    return [
        blocks.fill(ax, floor, floor + share, COLOURS[state])
        for state, floor, share in zip(order, floors.T, shares.T, strict=True)
    ]


def _across(
    hmm: HMM | VectorHMM, path: Indices, offsets: Indices, ids: tuple[Any, ...] | None, ax: "Axes | None"
) -> "Axes":
    from matplotlib.colors import ListedColormap

    lengths, order, names, k = np.diff(offsets), state_order(hmm), _telling_names(hmm), hmm.n_states
    n, n_steps, notes = len(lengths), int(lengths.max()), []
    if n > _MOST_IDS and n_steps > 2 * (usual := int(np.quantile(lengths[lengths > 0], 0.95))):
        notes.append(f"{(lengths > usual).sum():,} sequences go on past the edge, up to {n_steps:,} steps.")
        n_steps = usual
    blocks, steps = Blocks(n_steps), np.arange(len(path)) - np.repeat(offsets[:-1], lengths)
    rows = _like_together(np.argsort(order)[path], steps, lengths, k)
    if n > _MOST_ROWS:
        notes.append(f"The rows are {_MOST_ROWS:,} sequences, evenly spaced in that order. Shares count all.")
        rows = rows[np.linspace(0, n - 1, _MOST_ROWS).round().astype(np.int64)]
    if blocks.size > 1:
        notes.append(f"A row shows one step in {blocks.size:,}.")
    cells = path.take(offsets[rows, None] + blocks.starts, mode="clip")
    cells = np.ma.masked_array(cells, blocks.starts >= lengths[rows, None])

    if lengths.min() < n_steps:
        notes.append("Shares are among the sequences that have not yet ended.")
    note = wrapped(["Rows are grouped by their commonest state, and sorted by when it comes.", *notes], 6)
    ncols = 1 if k <= 20 else 2
    heights = [max(0.19 * n if n <= _MOST_IDS else 4.2, 0.24 * (k + 2) / ncols), 1.6]
    width = _WIDTH - 1.5 + ncols * (0.6 + 0.08 * max(map(len, names)))
    top, bottom = made = panels(ax, (width, sum(heights) + 1.1), heights=heights)
    _image(top, cells, blocks, 0.5, n, cmap=ListedColormap(COLOURS[:k]), vmin=-0.5, vmax=k - 0.5)
    if n <= _MOST_IDS:
        labels = [shortened(row if ids is None else ids[row], LONGEST_NAME) for row in rows]
        top.set_yticks(range(1, n + 1), labels, size=9, **PLAIN)
        top.hlines(np.arange(1, n) + 0.5, -0.5, n_steps - 0.5, top.get_facecolor(), linewidth=1.5)
    else:
        top.yaxis.set_major_formatter("{x:,.0f}")
    top.set_ylabel("sequence" if n <= _MOST_IDS else f"{n:,} sequences")

    counts = blocks.counts(steps[steps < n_steps], path[steps < n_steps], k)
    areas = _stack(bottom, blocks, counts, order)
    entries: list[Entry] = [(area, names[state]) for area, state in zip(areas, order, strict=True)]
    if lengths.min() < n_steps:
        going = counts.sum(axis=1) / np.diff(blocks.edges) / n
        line = bottom.stairs(going, blocks.edges, baseline=None, color=ink(), lw=1.5)
        entries.append((line, "not yet ended"))
    bottom.yaxis.set_major_formatter("{x:.0%}")
    bottom.set_ylabel("share")
    legend_beside(top, entries, ncols, handlelength=1.2)
    _finish(made, n_steps, note)
    return top


def _like_together(ranks: Indices, steps: Indices, lengths: Indices, k: int) -> Indices:
    """Order the sequences by their commonest state, and then by the mean step at which they are in it."""
    n = len(lengths)
    cells = np.repeat(np.arange(n) * k, lengths) + ranks
    visits = np.bincount(cells, minlength=n * k).reshape(n, k)
    commonest = visits.argmax(axis=1)
    chosen = np.arange(n) * k + commonest
    when = np.bincount(cells, steps, n * k)[chosen] / np.maximum(visits.max(axis=1), 1)
    return np.lexsort((visits @ np.arange(k), lengths, when, commonest))


def _finish(made: list["Axes"], n_steps: int, note: str) -> None:
    count_along(made[-1], 0, n_steps - 1)
    made[-1].set(xlim=(-0.5, n_steps - 0.5), xlabel="step")
    footnote(made[-1], note)
