"""The picture of hidden states along one sequence, or across many."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import psrf_hmm.evaluation.plots.drawing as drawing
from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.evaluation.plots.drawing import GREY, PLAIN, Axes, Blocks, ink
from psrf_hmm.evaluation.plots.hidden import COLOURS, Column, hmm_of, names_of, state_order, telling_columns
from psrf_hmm.models.hidden.chain import ids_of, refuse_impossible
from psrf_hmm.models.summary.wording import shortened
from psrf_hmm.sequences.joining import own_index, with_index
from psrf_hmm.sequences.vectors import Rows

_MOST_CATEGORIES, _MOST_END_TO_END, _MOST_IDS, _MOST_ROWS = 8, 5, 40, 1000


def plot_states(
    model: Any, X: Any, lengths: ArrayLike | None = None, ax: Axes | None = None, *, smoothed: bool = True
) -> Axes:
    """Draw the hidden states of some data, in the colours of ``plot_hmm``, along any index that it has.

    One sequence gets its decoded path and each state's posterior, under the data if those are measurements.
    Up to five sequences of measurements are drawn so too, end to end. Otherwise each sequence gets a row of
    decoded states, with like rows together, above the share of each state at each step.

    Parameters
    ----------
    model : HMM or VectorHMM, a fitted learner of one, or an hmmlearn model
        It may have up to 30 states.
    X, lengths
        As in the model's ``decode``. A long sequence is drawn in blocks, which keep the data's extremes.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure. Their place is divided among the panels. The top one is returned.
    smoothed : bool
        If false, no later step is used: the probabilities are filtered, and the likeliest state is drawn.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> from matplotlib.figure import Figure
    >>> hmm = ph.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.9, 0.1], [0.1, 0.9]], alphabet="ab")
    >>> plot_states(hmm, ["bbbb", "aaab"], ax=Figure().subplots()).images[0].get_array().tolist()
    [[0, 0, 0, 0], [1, 1, 1, 1]]
    """
    hmm = hmm_of(model)
    data = with_index(hmm._read(X, lengths), X)
    if not data.offsets[-1]:
        raise InputError("X has no step to draw. Give a sequence that is not empty.")
    log_probs, path = hmm.decode(data)
    refuse_impossible(np.flatnonzero(log_probs == -np.inf), data.ids, "hidden states")
    path = path if smoothed else hmm.posteriors(data, smoothed=False).argmax(axis=1)
    names = names_of(hmm)
    if not isinstance(data, Rows) and hmm.states.is_range:  # A mere number gets the state's usual symbol.
        for state, code in np.argwhere(hmm.emissions > 0.5).tolist():
            names[state] += f" ({shortened(hmm.alphabet_[code])})"
    if len(data) > (_MOST_END_TO_END if isinstance(data, Rows) else 1):
        return _across(data, path, names, state_order(hmm), ax)
    return _along(hmm, data, path, names, smoothed, ax)


def _along(hmm: Any, data: Any, path: Indices, names: list[str], smoothed: bool, ax: Axes | None) -> Axes:
    n, k, order, is_rows = len(path), hmm.n_states, state_order(hmm), isinstance(data, Rows)
    index = own_index(data)
    symbols = data[0] if not is_rows and n <= 50 and (index is None or index.dtype.kind == "i") else []
    blocks = Blocks(n, n if n <= 1000 else 600, index, is_scale=len(data) == 1 and not symbols)
    columns, notes = telling_columns(hmm) if is_rows else ([], [])
    numbers = [column for column in columns if column.channel.kind not in ("categorical", "bernoulli")]
    strips = list(_strips(columns, data, blocks))
    if blocks.size > 1:
        notes.append(f"Drawn as means over blocks of {blocks.size:,} steps.")
        notes += ["Measurements show each block's lowest and highest."] * bool(numbers)
    heights = [max(0.7, 1.8 / len(columns) ** 0.5) for _ in numbers]
    heights += [0.1 + 0.17 * len(labels) for _, labels, _ in strips]
    heights += [0.4, k * float(np.interp(k, [2, 12], [0.6, 0.24]))]
    below = 0.08 * max((len(shortened(name)) for name in symbols), default=0) + 0.2 * len(notes)
    made = drawing.panels(ax, (9, sum(heights) + 0.1 * len(heights) + 0.7 + below), heights=heights)

    for column, panel in zip(numbers, made, strict=False):
        kept = blocks.extremes(values := data.rows[:, column.place])
        points, colours = (blocks.places[kept], values[kept]), np.array(COLOURS)[path[kept]]
        panel.plot(*points, color=GREY, linewidth=0.5)
        panel.scatter(*points, 9 if blocks.size == 1 else 5, colours, linewidths=0, zorder=3)
    for (_, labels, shares), panel in zip(strips, made[len(numbers) :], strict=False):
        rows, shades = np.arange(len(labels) + 1), drawing.shading(ink())
        panel.pcolorfast(blocks.edges, rows, shares.T, cmap=shades, vmin=0, vmax=1)
        panel.set_yticks(np.arange(len(labels)) + 0.5, labels, size=9, **PLAIN)
        panel.invert_yaxis()
    _stack(made[-2], blocks, blocks.counts(np.arange(n), path, k), order)
    made[-2].set_yticks([0.5], ["decoded" if smoothed else "likeliest"])
    lanes, posteriors = made[-1], blocks.means(hmm.posteriors(data, smoothed=smoothed))
    for row, state in enumerate(order):
        lanes.axhspan(row - 0.45, row + 0.45, color=GREY, alpha=0.12, linewidth=0)
        floor = np.full(len(posteriors), row + 0.45)
        blocks.fill(lanes, floor, floor - 0.9 * posteriors[:, state], COLOURS[state])
    lanes.set_yticks(range(k), [names[state] for state in order], **PLAIN)
    lanes.set(ylim=(k - 0.5, -0.5), ylabel="posterior" if smoothed else "filtered")

    for title, panel in zip([part[0] for part in (*numbers, *strips)], made, strict=False):
        panel.set_ylabel(title, rotation=0, ha="right", va="center", **PLAIN)
    for panel, border in product(made, data.offsets[1:-1]):
        panel.axvline(border - 0.5, color=ink(), linewidth=1)
    above = made[0].get_xaxis_transform()
    for number, name in enumerate(ids_of(data) if data.ids or len(data) > 1 else ()):
        middle = np.interp(data.offsets[number : number + 2].mean(), [0, n], blocks.edges[[0, -1]])
        name = shortened(name) if data.ids else f"sequence {name}"
        made[0].text(middle, 1.02, name, ha="center", va="bottom", transform=above, **PLAIN)
    blocks.label(lanes, symbols)
    drawing.footnote(lanes, notes, 7)
    return made[0]


def _strips(columns: list[Column], data: Rows, blocks: Blocks) -> Any:
    """Yield a name, labels and their shares for each column of categories, and for all those of 0 and 1."""
    for name, place, channel, _ in (column for column in columns if column.channel.kind == "categorical"):
        labels, seen = channel.labels, np.flatnonzero(~np.isnan(data.rows[:, place]))
        counts = blocks.counts(seen, data.rows[seen, place].astype(np.int64), len(labels))
        kept = np.sort(np.argsort(-counts.sum(axis=0), kind="stable")[:_MOST_CATEGORIES])
        shares = counts[:, kept] / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        cut = f"\n({len(kept)} of {len(labels):,})" * (len(kept) < len(labels))
        yield name + cut, [shortened(labels[code], 16) for code in kept], shares
    if flags := [column for column in columns if column.channel.kind == "bernoulli"]:
        yield "", [flag.name for flag in flags], blocks.means(data.rows[:, [flag.place for flag in flags]])


def _stack(ax: Axes, blocks: Blocks, counts: Floats, order: Indices) -> list[Any]:
    """Draw each block's shares of the states, from the top down, and return each state's area."""
    shares = counts[:, order].T / counts.sum(axis=1)
    ax.set_ylim(0, 1)
    parts = zip(order, 1 - shares.cumsum(axis=0), shares, strict=True)
    return [blocks.fill(ax, floor, floor + share, COLOURS[state]) for state, floor, share in parts]


def _across(data: Any, path: Indices, names: list[str], order: Indices, ax: Axes | None) -> Axes:
    from matplotlib.colors import ListedColormap, NoNorm

    offsets, lengths, n, k = data.offsets, data.lengths, len(data), len(names)
    steps, n_steps = np.arange(len(path)) - np.repeat(offsets[:-1], lengths), int(lengths.max())
    notes = ["Rows are grouped by their commonest state, and sorted by when it comes."]
    if n > _MOST_IDS and n_steps > 2 * (usual := int(np.quantile(lengths[lengths > 0], 0.95))):
        notes.append(f"{(lengths > usual).sum():,} sequences go on past the edge, up to {n_steps:,} steps.")
        n_steps = usual
    if (index := own_index(data)) is not None:  # It can label the steps only if all sequences share it.
        index, first = index.get_level_values(-1), offsets[lengths.argmax()]
        index = index[first : first + n_steps] if index.equals(index[first + steps]) else None
    blocks, rows = Blocks(n_steps, index=index), _like_together(np.argsort(order)[path], steps, lengths, k)
    if n > _MOST_ROWS:
        notes.append(f"The rows are {_MOST_ROWS:,} sequences, evenly spaced in that order. Shares count all.")
        rows = rows[np.linspace(0, n - 1, _MOST_ROWS).round().astype(np.int64)]
    notes += [f"A row shows one step in {blocks.size:,}."] * (blocks.size > 1)
    cells = path.take(offsets[rows, None] + blocks.starts, mode="clip")
    cells = np.ma.masked_array(cells, blocks.starts >= lengths[rows, None])

    ncols = 1 if k <= 20 else 2
    heights = [max(0.19 * n if n <= _MOST_IDS else 4.2, 0.24 * (k + 2) / ncols), 1.6]
    width = 7.5 + ncols * (0.6 + 0.08 * max(map(len, names)))
    top, bottom = drawing.panels(ax, (width, sum(heights) + 1.1), heights=heights)
    extent, colours = (-0.5, len(blocks.starts) * blocks.size - 0.5, n + 0.5, 0.5), ListedColormap(COLOURS)
    top.imshow(cells, colours, NoNorm(), aspect="auto", interpolation="nearest", extent=extent)
    top.set_ylabel("sequence" if n <= _MOST_IDS else f"{n:,} sequences")
    top.grid(False)
    if n <= _MOST_IDS:
        top.set_yticks(range(1, n + 1), [shortened(ids_of(data)[row]) for row in rows], size=9, **PLAIN)
        top.hlines(np.arange(1, n) + 0.5, -0.5, n_steps - 0.5, top.get_facecolor(), linewidth=1.5)
    counts = blocks.counts(steps[steps < n_steps], path[steps < n_steps], k)
    entries = list(zip(_stack(bottom, blocks, counts, order), [names[state] for state in order], strict=True))
    if lengths.min() < n_steps:
        going = counts.sum(axis=1) / np.diff(blocks.edges) / n
        entries += [(bottom.stairs(going, blocks.edges, baseline=None, color=ink(), lw=1.5), "not yet ended")]
        notes.append("Shares are among the sequences that have not yet ended.")
    bottom.yaxis.set_major_formatter("{x:.0%}")
    bottom.set_ylabel("share")
    drawing.legend_beside(top, entries, ncols, handlelength=1.2)
    blocks.label(bottom)
    drawing.footnote(bottom, notes, 6)
    return top


def _like_together(ranks: Indices, steps: Indices, lengths: Indices, k: int) -> Indices:
    """Order the sequences by their commonest state, and then by the mean step at which they are in it."""
    n = len(lengths)
    cells = np.repeat(np.arange(n) * k, lengths) + ranks
    visits = np.bincount(cells, minlength=n * k).reshape(n, k)
    commonest = visits.argmax(axis=1)
    when = np.bincount(cells, steps, n * k)[np.arange(n) * k + commonest] / np.maximum(visits.max(axis=1), 1)
    return np.lexsort((visits @ np.arange(k), lengths, when, commonest))
