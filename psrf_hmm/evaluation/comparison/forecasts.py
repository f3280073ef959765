"""Ranking models of vectors by their squared error some steps ahead."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.evaluation.comparison.preparation import Models, Named, Setup, name_models
from psrf_hmm.evaluation.comparison.printing import Result
from psrf_hmm.evaluation.comparison.running import Row, as_text, fault_notes, run, table_of
from psrf_hmm.learning.vectors.windows import mean_and_spread
from psrf_hmm.limits import whole_number
from psrf_hmm.models.vectors.base import VectorModel, finite
from psrf_hmm.sequences.vectors import as_vector_sequences, read_rows

_BASELINE = "last value"


@dataclass(frozen=True, repr=False, eq=False)
class ForecastComparison(Result):
    """The ``table``, best first, and the fitted ``models`` by name. It prints as a table."""

    models: Named


class _LastValue(VectorModel):
    def __init__(self, n_features: int) -> None:
        self.n_features_in_ = n_features

    def initial_state(self) -> Floats:
        return np.zeros(self.n_features_in_)

    def advance(self, state: Floats, observation: Floats) -> Floats:
        return observation

    def forecast_from(self, state: Floats, steps: int) -> Floats:
        return np.tile(state, (steps, 1))


def compare_forecasts(
    models: Models, train: Any, test: Any, horizons: int | Iterable[int] = 1, *, standardize: bool = True
) -> ForecastComparison:
    """Fit learners on the same vectors, and rank them with a baseline that repeats the last value.

    Each model filters every test sequence from its start, and forecasts after every row. If any model takes a
    column as von Mises, the errors of all models there are measured the short way round the circle.

    Parameters
    ----------
    models : dict of name to VectorModel, or list of VectorModel
        An unfitted learner is cloned and fitted, and any other model is scored as it is, as in ``compare``.
    train, test : array of shape (n_steps, n_features), or a list of those
    horizons : int or iterable of int
        How many steps ahead to score.
    standardize : bool, default True
        Whether to divide each column's squared error by its variance in ``train``, so that units do not
        decide the ranking. Columns that are constant in ``train`` are then left out.

    Returns
    -------
    ForecastComparison
        It prints as a table, and has ``models`` and ``table``. The columns are ``mse_1``, ... for the
        horizons; their mean ``mse``, which ranks; ``fit_seconds``; and ``error``.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> X = ph.datasets.wing_flutter(2000)
    >>> list(ph.compare_forecasts([ph.SpectralKalman()], X[:1500], X[1500:], [1, 5]).table.index)
    ['SpectralKalman()', 'last value']
    """
    named = name_models(models, by_settings=True)
    for name in (name for name in named if not isinstance(named[name], VectorModel)):
        raise InputTypeError(f"Model {name!r} is not a VectorModel. Use compare for models of symbols.")
    if _BASELINE in named:
        raise InputError(f"Two rows would be named {_BASELINE!r}. Give a dict with other names.")
    asked = horizons if isinstance(horizons, Iterable) else [horizons]
    ahead = sorted({whole_number(horizon, "A horizon") for horizon in asked})
    data = read_rows(as_vector_sequences(train, name="train"))
    data, n_features = data._with(names=read_rows(train).names), data.rows.shape[1]
    test = as_vector_sequences(test, n_features=n_features, name="test")
    if not ahead or ahead[-1] >= max(map(len, test)):
        raise InputError(
            f"horizons is {ahead}. Give at least one, each shorter than the longest test sequence."
        )
    if standardize and not (data.rows != data.rows[:1]).any():
        raise InputError("train is empty or constant. Give data that vary, or set standardize=False.")
    setup = Setup(named | {_BASELINE: _LastValue(n_features)})
    rows = list(run(setup, lambda: [data], lambda model: _squared_errors(model, test, ahead, data.columns)))
    is_angle = np.isin(range(n_features), [place for row in rows for place in row.get("angles", ())])
    weights = np.full(n_features, 1 / n_features)
    if standardize:
        turns = _turn(data.rows - np.angle(np.exp(1j * data.rows).sum(axis=0)))
        spread = mean_and_spread(np.where(is_angle, turns, data.rows))[1]
        weights = np.where(spread > 0, spread, np.inf) ** -2.0 / np.count_nonzero(spread)
    for row in (row for row in rows if "squares" in row):
        errors = np.where(is_angle, *row["squares"]) @ weights
        row |= {f"mse_{h}": error for h, error in zip(ahead, errors, strict=True)} | {"mse": errors.mean()}
    figures = [*(f"mse_{horizon}" for horizon in ahead), "mse", "fit_seconds"]
    table = table_of(rows, [*figures, "error"]).sort_values("mse", kind="stable")
    cells = as_text(table.index, [(name, table[name], ".4g") for name in figures])
    units = "units of each column's training variance" if standardize else "the data's units"
    notes = [f"mse_h is the mean squared error h steps ahead, in {units}.", *fault_notes(rows)]
    fitted = {row["model"]: row["fitted"] for row in rows if "fitted" in row}
    return ForecastComparison(table, cells, notes, fitted)


def _turn(angles: Floats) -> Floats:
    return (angles + np.pi) % (2 * np.pi) - np.pi


@np.errstate(over="ignore", invalid="ignore")
def _squared_errors(model: Any, test: list[Floats], horizons: list[int], columns: tuple[Any, ...]) -> Row:
    """Return the model's columns of angles, and each column's errors both as an angle and as a number."""
    if model.n_features_in_ != len(columns):
        raise InputError(f"The model has {model.n_features_in_} columns, and the data {len(columns)}.")
    channels = getattr(hmm := getattr(model, "model_", model), "_bases", ())
    own = (channels and hmm.columns) or columns
    places = [columns.index(name) for name in (own if set(own) == set(columns) else columns)]
    ahead, counts = np.array(horizons), np.zeros((len(horizons), 1))
    totals = np.zeros((2, len(horizons), len(columns)))
    for rows in (rows[:, places] for rows in test):
        for n_seen, forecasts in enumerate(model._forecasts(rows, horizons)):
            if n_seen:  # Before the first row there is no last value.
                actual = rows[ahead[ahead <= len(rows) - n_seen] + n_seen - 1]
                errors = forecasts[: len(actual)] - actual
                totals[:, : len(actual)] += np.square([_turn(errors), errors])
                counts[: len(actual)] += 1
    angles = [places[own.columns[0]] for own in channels if own.kind == "von_mises"]
    return {"angles": angles, "squares": finite(totals / counts, "squared error")[..., np.argsort(places)]}
