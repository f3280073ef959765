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

    Each model filters every test sequence from its start, and forecasts after every row.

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
    n_features = data.rows.shape[1]
    test = as_vector_sequences(test, n_features=n_features, name="test")
    if not ahead or ahead[-1] >= max(map(len, test)):
        raise InputError(
            f"horizons is {ahead}. Give at least one, each shorter than the longest test sequence."
        )
    weights = np.full(n_features, 1 / n_features)
    if standardize:
        if not (data.rows != data.rows[:1]).any():
            raise InputError("train is empty or constant. Give data that vary, or set standardize=False.")
        spread = mean_and_spread(data.rows)[1]
        weights = np.where(spread > 0, spread, np.inf) ** -2.0 / np.count_nonzero(spread)
    setup = Setup(named | {_BASELINE: _LastValue(n_features)})
    rows = list(run(setup, lambda: [data], lambda model: _squared_errors(model, test, ahead, weights)))
    figures = [*(f"mse_{horizon}" for horizon in ahead), "mse", "fit_seconds"]
    table = table_of(rows, [*figures, "error"]).sort_values("mse", kind="stable")
    cells = as_text(table.index, [(name, table[name], ".4g") for name in figures])
    units = "units of each column's training variance" if standardize else "the data's units"
    notes = [f"mse_h is the mean squared error h steps ahead, in {units}.", *fault_notes(rows)]
    fitted = {row["model"]: row["fitted"] for row in rows if "fitted" in row}
    return ForecastComparison(table, cells, notes, fitted)


def _squared_errors(model: VectorModel, test: list[Floats], horizons: list[int], weights: Floats) -> Row:
    if model.n_features_in_ != len(weights):
        raise InputError(f"The model has {model.n_features_in_} columns, and the data {len(weights)}.")
    ahead, (totals, counts) = np.array(horizons), np.zeros((2, len(horizons)))
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in test:
            for n_seen, forecasts in enumerate(model._forecasts(rows, horizons)):
                if n_seen:  # Before the first row there is no last value.
                    actual = rows[ahead[ahead <= len(rows) - n_seen] + n_seen - 1]
                    totals[: len(actual)] += (forecasts[: len(actual)] - actual) ** 2 @ weights
                    counts[: len(actual)] += 1
    errors = finite(totals / counts, "squared error")
    return {f"mse_{h}": error for h, error in zip(horizons, errors, strict=True)} | {"mse": errors.mean()}
