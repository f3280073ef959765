"""The picture of how an input changes a hidden chain."""

from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.evaluation.plots.drawing import PLAIN, Axes, footnote, legend_beside, panels
from psrf_hmm.evaluation.plots.hidden import COLOURS, hmm_of, names_of
from psrf_hmm.models.driven.terms import step_positions
from psrf_hmm.models.emissions.ranges import PROBABILITY
from psrf_hmm.models.estimates.information import Information, interval, settled
from psrf_hmm.models.estimates.order import TRAINING
from psrf_hmm.models.estimates.parts import Arrays, rebuilt


def plot_effects(model: Any, column: str, X: Any = None, lengths: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the transitions and stationary shares against an input, with 95% intervals as in ``estimates``.

    Other terms are at their means. An input that drives only the start gets the chances of the first state.

    Parameters
    ----------
    model : an HMM that was fitted with ``transition_f`` or ``start_f``, or its learner
    column : str
    X, lengths
        The training data. A fit keeps a copy of up to a million values, but no file or pickle holds that.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure. Their place is divided among the panels, and they are returned.

    Examples
    --------
    >>> import pandas as pd, psrf_hmm as ph
    >>> heat, noise = np.random.default_rng(0).normal(size=(2, 200))
    >>> days = pd.DataFrame({"heat": heat, "sales": np.where(heat + noise > 0, 9, 0) + noise[::-1]})
    >>> plot_effects(ph.VectorBaumWelch(2, transition_f=["heat"]).fit(days), "heat").get_title()
    'from state 0'
    """
    hmm, column = hmm_of(model), str(column)
    driven = {name: getattr(hmm, name) for name in ("transition_effects", "start_effects")}
    name = next((name for name, own in driven.items() if own and column in own.terms.f._input_names()), "")
    if not name:
        raise InputError(f"No input {column!r} drives this chain. Name a column of transition_f or start_f.")
    if (data := TRAINING.get(hmm) if X is None else hmm._read(X, lengths)) is None:
        raise InputError("The intervals need the training data, which this model has not kept. Give X.")
    k, (values, labels, z) = hmm.n_states, _settings(hmm, driven[name].terms, data, column)

    def chances(arrays: Arrays) -> Floats:
        effects = getattr(rebuilt(hmm, arrays), name)
        rows = (effects.at(z) if effects.tables is None else np.tensordot(z, effects.tables, 1))[..., :k]
        return (rows if name == "start_effects" else np.hstack([rows, settled(rows, hmm.start)[:, None]])).T

    found, states = Information(hmm, data), [f"state {state}" for state in names_of(hmm)]
    curves = chances(found.after())
    lows, highs = interval(curves, found.errors(chances), PROBABILITY)
    titles = ["start"] if name == "start_effects" else [*(f"from {at}" for at in states), "stationary share"]
    made = panels(ax, (2.4 + 2.4 * len(titles), 3.2), [1] * len(titles))
    for row, panel in enumerate(made):
        for at, colour in enumerate(COLOURS[:k]):
            places = values + 0.3 * (at - (k - 1) / 2) / k * bool(labels)
            panel.plot(places, curves[at, row], "o" if labels else "-", color=colour)
            shade = panel.vlines if labels else panel.fill_between
            shade(places, lows[at, row], highs[at, row], color=colour, alpha=0.3, linewidth=5 * bool(labels))
        if labels:
            panel.set_xticks(values, labels, rotation=90 * (len("".join(labels)) > 24), **PLAIN)
        panel.set(ylim=(-0.02, 1.02), ylabel="" if row else "probability")
        panel.set_title(titles[row], **PLAIN)
        panel.set_xlabel(column, **PLAIN)
    legend_beside(made[-1], list(zip(made[-1].lines, states, strict=True)), handlelength=1.5)
    footnote(made[0], ["Shading shows 95% intervals. Other terms are at their means."], 5)
    return made[0]


def _settings(hmm: Any, terms: Any, data: Any, column: str) -> tuple[Floats, list[str], Floats]:
    """Return values of the column, any labels, and the mean terms or cells if all the data had each value."""
    sequences = hmm._drivers.sequences(data) if hasattr(hmm, "channels") else data
    field = "_inputs" if column in getattr(sequences._inputs, "names", ()) else "_attributes"
    table, positions, means = getattr(sequences, field), step_positions(sequences), []
    kind, labels, cells = table._column(column)
    if kind not in ("number", "category"):
        raise InputError(f"{column!r} holds times, which act through several terms. Read those in estimates.")
    values = np.unique(cells[cells == cells]) if labels else np.linspace(np.nanmin(cells), np.nanmax(cells))
    for value in values:
        changed = table.with_values(np.where(np.array(table.names) == column, value, table.cells()))
        z = terms.at(sequences._with(**{field: changed}), positions)
        means.append(np.bincount(z, minlength=len(terms) + 1) / len(z) if z.ndim == 1 else z.mean(axis=0))
    return values, [str(labels[int(at)]) for at in values if labels], np.array(means)
