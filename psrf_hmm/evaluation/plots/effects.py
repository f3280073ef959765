"""The picture of how an input changes a hidden chain."""

from typing import TYPE_CHECKING, Any

import numpy as np

from psrf_hmm.arrays import Floats, normalised_rows
from psrf_hmm.errors import InputError
from psrf_hmm.evaluation.plots.drawing import GREY, PLAIN, footnote, legend_beside, panels
from psrf_hmm.evaluation.plots.hidden import COLOURS, hmm_of, names_of
from psrf_hmm.models.driven.terms import step_positions
from psrf_hmm.models.emissions.ranges import PROBABILITY
from psrf_hmm.models.estimates.information import Information
from psrf_hmm.models.estimates.order import TRAINING
from psrf_hmm.models.estimates.parts import Arrays, rebuilt
from psrf_hmm.models.estimates.table import interval
from psrf_hmm.models.hidden.chain import long_run_shares

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_effects(
    model: Any, column: str, X: Any = None, lengths: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw the transitions and stationary shares against an input, with 95% intervals as in ``estimates``.

    Other terms are at their means. An input that drives only the start gets the chances of the first state.

    Parameters
    ----------
    model : an HMM that was fitted with ``transition_f`` or ``start_f``, or its learner
    column : str
    X, lengths
        The training data. A fit remembers it, but a model that was saved, pickled or fitted by Dask needs it.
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
    hmm: Any = hmm_of(model)
    driven = [
        at
        for at in ("transition_effects", "start_effects")
        if (it := getattr(hmm, at)) and str(column) in it.terms.f._input_names()
    ]
    if not driven:
        raise InputError(f"No input {column!r} drives this chain. Name a column of transition_f or start_f.")
    if (data := TRAINING.get(hmm) if X is None else hmm._read(X, lengths)) is None:
        raise InputError("This model no longer has its training data, which the intervals need. Give X.")
    values, labels, z = _settings(hmm, getattr(hmm, driven[0]).terms, data, str(column))

    def chances(arrays: Arrays) -> Floats:
        effects = getattr(rebuilt(hmm, arrays), driven[0])
        rows = effects.at(z) if effects.tables is None else np.tensordot(z, effects.tables, 1)
        if driven[0] == "start_effects":
            return rows
        shares = [
            long_run_shares(normalised_rows(hmm.start), normalised_rows(own[:, : len(own)] + 1e-300))
            for own in rows
        ]
        return np.hstack(
            [
                rows,
                np.pad(shares, ((0, 0), (0, rows.shape[2] - hmm.n_states)), constant_values=np.nan)[:, None],
            ]
        )

    found, names = Information(hmm, *data._without_weights()), [f"state {name}" for name in names_of(hmm)]
    curves = chances(found.moved())
    errors = found.errors(lambda arrays: chances(arrays).ravel()).reshape(curves.shape)
    lows, highs = interval(curves, errors, PROBABILITY, 0.95)
    titles = [*(f"from {name}" for name in names), "stationary share"] if curves.shape[1] > 1 else ["start"]
    made = panels(ax, (1.4 + 2.6 * len(titles), 3.2), [1] * len(titles))
    for row, (panel, title) in enumerate(zip(made, titles, strict=True)):
        for at, colour in enumerate([*COLOURS[: len(names)], GREY][: curves.shape[2]]):
            band, places = (
                (lows[:, row, at], highs[:, row, at]),
                values + bool(labels) * 0.3 * (at / len(names) - 0.25),
            )
            panel.plot(places, curves[:, row, at], "o" if labels else "-", color=colour)
            (panel.vlines if labels else panel.fill_between)(
                places, *band, color=colour, alpha=0.3, linewidth=4 * bool(labels)
            )
        if labels:
            panel.set_xticks(values, labels, rotation=90 * (len("".join(labels)) > 24), **PLAIN)
        panel.set(ylim=(-0.02, 1.02), ylabel="" if row else "probability")
        panel.set_title(title, **PLAIN)
        panel.set_xlabel(str(column), **PLAIN)
    legend_beside(made[-1], list(zip(made[-1].lines, [*names, "end"], strict=False)), handlelength=1.5)
    footnote(
        made[0], "Shading shows 95% intervals, where the data gives them. Other terms are at their means."
    )
    return made[0]


def _settings(hmm: Any, terms: Any, data: Any, column: str) -> tuple[Floats, list[str], Floats]:
    """Return values of the column, any labels, and the mean terms or cells if all the data had each value."""
    sequences = hmm._drivers.sequences(data) if hasattr(hmm, "channels") else data
    field = "_inputs" if column in getattr(sequences._inputs, "names", ()) else "_attributes"
    table, positions, means = getattr(sequences, field), step_positions(sequences), []
    kind, labels, cells = table._column(column)
    if kind not in ("number", "category"):
        raise InputError(
            f"{column!r} holds times, which act through several terms. Read them in estimates(X)."
        )
    values = np.unique(cells[cells == cells])
    names = [
        str(labels[int(at)]) if labels else f"{at:g}"
        for at in values[: len(values) * (bool(labels) or len(values) < 3)]
    ]
    values = values if names else np.linspace(values[0], values[-1], 50)
    for value in values:
        changed = table.with_values(np.where(np.array(table.names) == column, value, table.cells()))
        z = terms.at(sequences._with(**{field: changed}), positions)
        means.append(
            np.bincount(z, minlength=len(terms) + 1) / len(z) if terms.is_one_hot else z.mean(axis=0)
        )
    return np.arange(len(names), dtype=float) if names else values, names, np.array(means)
