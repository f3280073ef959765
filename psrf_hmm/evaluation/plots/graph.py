"""The picture of an HMM: a row for each state, with its moves, its numbers and its emissions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.evaluation.plots.drawing import GREY, LETTERS_AN_INCH, PLAIN, Axes, footnote, panels, shading
from psrf_hmm.evaluation.plots.hidden import COLOURS, flows, hmm_of, names_of, state_order, telling_columns
from psrf_hmm.models.hidden.driven import EFFECTS
from psrf_hmm.models.summary.wording import percent, shortened

_CUT_OFFS = (0.001, *np.arange(1, 101) / 100)
_KEY = "Numbers are chances at one step, and shares are long-run. An arrow is wide if it is a main way out."
_TYPICAL = "An f changes these chances from step to step. Typical ones are drawn."
_FEWEST_ARROWS, _ARROWS_A_STATE = 16, 2.2
_NEAREST_ARC, _BETWEEN_ARCS, _CHARACTER = 0.42, 0.23, 0.072  # inches
_FAINT = 0.005
_SHADE = "#6583a8"  # Text shows on it in a light theme and in a dark one.


class Panel(NamedTuple):
    """A part of the picture, with the inches that it needs across and, for its headings, above."""

    title: str
    width: float
    headroom: float
    draw: Callable[[Axes], None]


def plot_hmm(model: Any, ax: Axes | None = None) -> Axes:
    """Draw an HMM's transition graph beside its emissions, with a row for each state.

    An arrow's number is the chance of that move at one step. Its width is its share of the moves out of its
    state, so a chain that seldom moves shows its structure too. A note says what is left out.

    Parameters
    ----------
    model : HMM or VectorHMM, a fitted learner of one, or an hmmlearn model
        It may have up to 30 states.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure. Their place is divided among the panels, and they are returned.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> from matplotlib.figure import Figure
    >>> hmm = ph.HMM([1, 0], [[0.7, 0.3], [0.2, 0.8]], [[0.9, 0.1], [0.4, 0.6]], states=["sun", "rain"])
    >>> [text.get_text() for text in plot_hmm(hmm, Figure().subplots()).texts[:4]]
    ['sun', 'rain', '.30', '.20']
    """
    hmm = hmm_of(model)
    order, k = state_order(hmm), hmm.n_states
    moves = hmm.transitions * (1 - np.eye(k))
    leaving = moves.sum(axis=1) + (0.0 if hmm.ends is None else hmm.ends)
    shares = moves / np.where(leaving > 0, leaving, 1.0)[:, None]  # of the ways out, of which the end is one
    drawn, left_out = _choose_moves(shares, flows(hmm))
    emissions, notes = _emissions(hmm, order)
    parts = [_graph(hmm, order, shares * drawn), _numbers(hmm, order), *emissions]
    width = sum(widths := [part.width for part in parts]) + 0.15 * len(parts) + 0.3
    notes += [_TYPICAL] * any(getattr(hmm, name, None) is not None for name in (*EFFECTS, "emission_terms"))
    notes = [_KEY, *left_out, *dict.fromkeys(notes)]
    height = k * np.interp(k, [2, 8, 20], [0.7, 0.48, 0.38]) + max(part.headroom for part in parts)
    made = panels(
        ax, (width, height + 0.75 + 0.15 * (len(" ".join(notes)) // (LETTERS_AN_INCH * width))), widths=widths
    )
    for part, panel in zip(parts, made, strict=True):
        part.draw(panel)
        panel.set(ylim=(k - 0.5, -0.5), yticks=[])
        panel.set_title(part.title, size=10, **PLAIN)
        for artist in (*panel.texts, *panel.patches):
            artist.set_in_layout(False)  # They lie inside, and measuring them is slow.
        panel.spines[["left", "right", "top"]].set_visible(False)
    if hasattr(hmm, "channels"):
        made[0].xaxis.labelpad = 22  # The note must clear the scales of the measurements.
    footnote(made[0], notes, width)
    return made[0]


def _choose_moves(shares: Floats, traffic: Floats) -> tuple[Flags, list[str]]:
    """Return which moves get an arrow, and a note on the others. Each state keeps its main way in and out."""
    main, states = np.zeros(shares.shape, bool), np.arange(len(shares))
    main[states, shares.argmax(axis=1)] = main[traffic.argmax(axis=0), states] = True
    for cut_off in _CUT_OFFS:
        drawn = (main | (shares >= cut_off)) & (shares > 0)
        if drawn.sum() <= max(_FEWEST_ARROWS, _ARROWS_A_STATE * len(shares)):
            break
    if not (omitted := (shares > 0) & ~drawn).any():
        return drawn, []
    return drawn, [
        f"Not drawn: {omitted.sum()} of {(shares > 0).sum()} moves, each under {100 * cut_off:g}% of those "
        f"out of its state, and together {percent(traffic[omitted].sum() / traffic.sum(), 0)} of all changes."
    ]


def _graph(hmm: Any, order: Indices, shares: Floats) -> Panel:
    """States in a column. Moves down are arcs on the right, and moves up on the left.

    An arc's reach grows with the rows that it spans, so no two have their tip, and number, in one place.
    """
    names, moves = names_of(hmm), np.argwhere(shares[np.ix_(order, order)])
    half, spans = 0.14 + 0.042 * max(map(len, names)), moves[:, 1] - moves[:, 0]
    reaches = {
        int(span): side * (_NEAREST_ARC + _BETWEEN_ARCS * place)
        for side in (-1, 1)
        for place, span in enumerate(sorted(set(spans[spans * side > 0]), key=abs))
    }
    left, right = min([0, *reaches.values()]) - half - 0.25, max([0, *reaches.values()]) + half + 0.25

    def draw(ax: Axes) -> None:
        from matplotlib.colors import to_rgb
        from matplotlib.patches import FancyArrowPatch, Rectangle
        from matplotlib.path import Path

        centred: dict[str, Any] = {"ha": "center", "va": "center", "zorder": 4, **PLAIN}
        for row, state in enumerate(order):
            ax.add_artist(Rectangle((-half, row - 0.34), 2 * half, 0.68, color=COLOURS[state], zorder=3))
            is_light = np.dot(to_rgb(COLOURS[state]), [0.3, 0.59, 0.11]) > 0.52
            ax.text(0, row, names[state], color="black" if is_light else "white", size=10, **centred)
        for (first, last), span in zip(moves, spans, strict=True):
            move, side = (order[first], order[last]), np.sign(span)
            edge, start, end = side * half, first + 0.17 * side, last - 0.17 * side
            bend = edge + reaches[span] / 0.75  # A cubic curve goes three quarters of the way to its handles.
            curve = Path([(edge, start), (bend, start), (bend, end), (edge, end)], [1, 4, 4, 4])
            style: Any = {"color": COLOURS[move[0]], "lw": 0.6 + 2.6 * shares[move], "joinstyle": "miter"}
            ax.add_artist(FancyArrowPatch(path=curve, arrowstyle="-|>", mutation_scale=11, **style))
            box = {"boxstyle": "round,pad=0.15", "fc": ax.get_facecolor(), "ec": style["color"], "lw": 0.6}
            text = chance_text(hmm.transitions[move])
            ax.text(edge + reaches[span], (first + last) / 2, text, size=8, bbox=box, **centred)
        ax.set(xlim=(left, right), xticks=[])
        ax.spines["bottom"].set_visible(False)

    return Panel("transitions", right - left, 0.0, draw)


def _numbers(hmm: Any, order: Indices) -> Panel:
    """Each state's chances of being first, of staying and of being last, and its long-run share."""
    shares = hmm.stationary
    columns = [hmm.start, hmm.transitions.diagonal(), *([] if hmm.ends is None else [hmm.ends])]
    texts = [[*(chance_text(own[at]) for own in columns), percent(shares[at], 0)] for at in order]
    heads = [*("start", "stay", "end")[: len(columns)], "share"]
    return _table("states", np.zeros(np.shape(texts)), heads, texts)


def _emissions(hmm: Any, order: Indices) -> tuple[list[Panel], list[str]]:
    """Return the panels of what the states emit, and notes on how to read them."""
    if hasattr(hmm, "alphabet_"):
        labels = [", ".join(map(str, each)) if isinstance(each, tuple) else each for each in hmm.alphabet_]
        notes = ["An empty cell is under .005."] if hmm.emissions.min() < _FAINT else []
        return [_chances("emissions", hmm.emissions[order], labels, 26, 6)], notes
    (columns, notes), parts = telling_columns(hmm), []
    for column in columns:
        if (channel := column.channel).kind == "categorical":
            parts.append(_chances(column.name, channel.probabilities[order], channel.labels, 8, 2))
        elif channel.kind != "bernoulli":
            width = max(1.15, 3 / len(columns), 1.2 * _CHARACTER * len(column.name))
            parts.append(Panel(column.name, width, 0.3, partial(_draw_spreads, column, order)))
            notes.append("A dot is a mean, and its line reaches two standard deviations each way.")
            notes += ["Each component has a dot, whose area is its weight."] * hasattr(channel, "n_mix")
    if flags := {column.place: column.name for column in columns if column.channel.kind == "bernoulli"}:
        parts.append(_chances("chance of a 1", hmm.means[order][:, [*flags]], [*flags.values()], 36, 0))
    return parts, notes


def _chances(title: str, chances: Floats, labels: Sequence[Any], most: int, n_listed: int) -> Panel:
    """A cell for each state and label. Of over ``most`` labels, each state lists its likeliest."""
    if len(labels) <= most:
        texts = [[chance_text(chance) if chance >= _FAINT else "" for chance in row] for row in chances]
        return _table(title, chances, list(map(shortened, labels)), texts)
    best, texts = np.argsort(-chances, axis=1, kind="stable")[:, :n_listed], []
    for row, codes in zip(chances, best, strict=True):
        cells = [f"{shortened(labels[at], 16)}\n{chance_text(row[at])}" if row[at] else "" for at in codes]
        texts.append([*cells, chance_text(max(1 - row[codes].sum().round(12), 0))])
    heads = ["likeliest", "2nd", "3rd", "4th", "5th", "6th"][:n_listed]
    heads.append(f"{len(labels) - n_listed:,} others")
    return _table(title, np.pad(np.take_along_axis(chances, best, axis=1), ((0, 0), (0, 1))), heads, texts)


def _table(title: str, shades: Floats, heads: list[str], texts: list[list[str]]) -> Panel:
    lines = [line for row in texts for text in row for line in text.split("\n")]
    cell, head = (0.1 + _CHARACTER * max(4, *map(len, own)) for own in (lines, heads))
    is_upright = head * len(heads) > 5.5 and head > cell and len(heads) > 7

    def draw(ax: Axes) -> None:
        ax.imshow(
            shades, shading(_SHADE), vmin=0, vmax=shades.max() or 1, aspect="auto", interpolation="none"
        )
        for row, place in np.argwhere(texts):
            ax.text(place, row, texts[row][place], ha="center", va="center", size=8, **PLAIN)
        ax.hlines(np.arange(len(shades) + 1) - 0.5, -0.5, len(heads) - 0.5, GREY, linewidth=0.4, alpha=0.5)
        ax.xaxis.tick_top()
        ax.set_xticks(range(len(heads)), heads, size=9, rotation=90 * is_upright, **PLAIN)
        ax.tick_params(length=0)
        ax.spines["bottom"].set_visible(False)
        ax.grid(False)

    width = max((cell if is_upright else max(cell, head)) * len(heads), 1.2 * _CHARACTER * len(title))
    return Panel(title, width, head if is_upright else 0.2, draw)


def _draw_spreads(column: Any, order: Indices, ax: Axes) -> None:
    parts, k = getattr(column.channel, "_components", column.channel), len(order)
    weights = getattr(column.channel, "weights", np.ones((k, 1)))[order]
    both = np.array([parts.means, parts.spreads])[..., column.within]
    centres, spreads = both.reshape(2, k, -1)[:, order].reshape(2, -1)
    rows = (np.arange(k)[:, None] + np.linspace(-0.4, 0.4, weights.shape[1] + 2)[1:-1]).ravel()
    colours = [COLOURS[state] for state in np.repeat(order, weights.shape[1])]
    ax.hlines(rows, np.maximum(centres - 2 * spreads, parts.lowest), centres + 2 * spreads, colours, lw=2)
    ax.scatter(centres, rows, 55 * weights.ravel(), colours, zorder=3)
    ax.locator_params(axis="x", nbins=3)
    ax.tick_params(labelsize=8)
    ax.grid(axis="x", color=GREY, alpha=0.25)
    ax.margins(x=0.08)


def chance_text(chance: float) -> str:
    """Write a probability briefly, without rounding it to 0 or 1."""
    if chance < 0.001:
        return f"{chance:.0e}".replace("e-0", "e-") if chance else "0"
    if chance > 1 - 1e-7:
        return "1" if chance > 1 - 1e-12 else f"1−{chance_text(1 - chance)}"
    digits = max(2, int(np.ceil(-np.log10(min(chance, 1 - chance) / 2) - 1e-9)))
    return f"{chance:.{digits}f}"[1:].rstrip("0").ljust(3, "0")
