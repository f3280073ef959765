"""The picture of an HMM: a row for each state, with its moves, its numbers and its emissions."""

from typing import Any

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.evaluation.plots.drawing import GREY, PLAIN, Axes, footnote, ink, panels, wrapped
from psrf_hmm.evaluation.plots.emissions import Panel, emission_panels, head_columns
from psrf_hmm.evaluation.plots.hidden import COLOURS, chance_text, flows, hmm_of, names_of, state_order
from psrf_hmm.models.hidden.driven import EFFECTS
from psrf_hmm.models.summary.wording import percent

_CUT_OFFS = (0.001, *np.arange(1, 101) / 100)
_KEY = "Numbers are chances at one step, and shares are long-run. An arrow is wide if it is a main way out."
_TYPICAL = "An f changes these chances from step to step. Typical ones are drawn."
_FEWEST_ARROWS, _ARROWS_A_STATE = 16, 2.2
_NEAREST_ARC, _BETWEEN_ARCS = 0.42, 0.23  # inches


def plot_hmm(model: Any, ax: Axes | None = None) -> Axes:
    """Draw an HMM's transition graph beside its emissions, with a row for each state.

    An arrow's number is the chance of that move at one step. Its width is its share of the moves out of its
    state, so a chain that seldom moves shows its structure too. A note says what is left out.

    Parameters
    ----------
    model : HMM or VectorHMM, a fitted learner of one, or an hmmlearn model
        It may have up to 30 states.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure. Their place is divided among the panels.

    Returns
    -------
    matplotlib.axes.Axes
        Those of the graph. ``ax.figure`` holds the whole picture.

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
    emissions, notes = emission_panels(hmm, order)
    parts = [_graph(hmm, order, shares * drawn), _numbers(hmm, order), *emissions]
    width = sum(widths := [part.width for part in parts]) + 0.15 * len(parts) + 0.3
    notes += [_TYPICAL] * any(getattr(hmm, name, None) is not None for name in (*EFFECTS, "emission_terms"))
    note = wrapped([_KEY, *left_out, *notes], width)
    height = k * np.interp(k, [2, 8, 20], [0.7, 0.48, 0.38]) + max(part.headroom for part in parts)
    made = panels(ax, (width, height + 0.75 + 0.15 * note.count("\n")), widths=widths)
    for part, panel in zip(parts, made, strict=True):
        part.draw(panel)
        panel.set(ylim=(k - 0.5, -0.5), yticks=[])
        panel.set_title(part.title, size=10, **PLAIN)
        for artist in (*panel.texts, *panel.patches):
            artist.set_in_layout(False)  # They lie inside, and measuring them is slow.
        panel.spines[["left", "right", "top"]].set_visible(False)
    if hasattr(hmm, "channels"):
        made[0].xaxis.labelpad = 22  # The note must clear the scales of the measurements.
    footnote(made[0], note)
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
            style: dict[str, Any] = {"color": COLOURS[move[0]], "linewidth": 0.6 + 2.6 * shares[move]}
            ax.add_artist(
                FancyArrowPatch(path=curve, arrowstyle="-|>", mutation_scale=11, joinstyle="miter", **style)
            )
            box = {"boxstyle": "round,pad=0.15", "fc": ax.get_facecolor(), "ec": style["color"], "lw": 0.6}
            text = chance_text(hmm.transitions[move])
            ax.text(edge + reaches[span], (first + last) / 2, text, size=8, bbox=box, **centred)
        ax.set(xlim=(left, right), xticks=[])
        ax.spines["bottom"].set_visible(False)

    return Panel("transitions", right - left, 0.0, draw)


def _numbers(hmm: Any, order: Indices) -> Panel:
    """Each state's chances of being first, of staying and of being last, and a bar for its long-run share."""
    chances = {"start": hmm.start, "stay": hmm.transitions.diagonal()}
    if hmm.ends is not None:
        chances["end"] = hmm.ends
    n, shares = len(chances), hmm.stationary[order]

    def draw(ax: Axes) -> None:
        for place, values in enumerate(chances.values()):
            for row, chance in enumerate(values[order]):
                colour = ink() if chance >= 0.005 else GREY
                ax.text(place, row, chance_text(chance), ha="center", va="center", size=8, color=colour)
        lengths, colours = shares / shares.max(), [COLOURS[state] for state in order]
        ax.barh(range(len(order)), lengths, 0.5, left=n - 0.4, color=colours)
        for row, (share, length) in enumerate(zip(shares, lengths, strict=True)):
            ax.text(n - 0.33 + length, row, percent(share, 0), va="center", size=8, **PLAIN)
        head_columns(ax, [*chances, "share"])
        ax.set_xlim(-0.5, n + 1.3)

    return Panel("states", 0.48 * (n + 1.8), 0.2, draw)
