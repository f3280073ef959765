"""Counts of the outcomes of several trials."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.limits import whole_number
from psrf_hmm.models.emissions.base import TINY, Channel, linear_logs, standardised
from psrf_hmm.models.emissions.dirichlet import EmittedRows
from psrf_hmm.models.emissions.normals import is_complete
from psrf_hmm.models.emissions.poisson import Poisson
from psrf_hmm.models.emissions.ranges import GIVEN, PROBABILITY
from psrf_hmm.models.parameters import as_distributions
from psrf_hmm.storage.records import Record

_COUNTS = Poisson(None, [[1]])  # Given their total, Poisson counts are multinomial.


class Multinomial(EmittedRows, Channel):
    """A column of counts for each outcome of a trial, whose ``probabilities`` (k, d) sum to 1.

    A row is scored given its own total, so totals may differ. With missing columns, that is the total of the
    others. ``n_trials`` is the total of samples, means and forecasts. EM sets it to the data's mean, rounded.
    """

    kind, parameters = "multinomial", {"probabilities": PROBABILITY, "n_trials": GIVEN}
    is_discrete, lowest = True, 0.0
    probabilities: Floats
    n_trials: int

    def __init__(self, columns: Iterable[int] | None, probabilities: ArrayLike, n_trials: int) -> None:
        chances = as_distributions(probabilities, "probabilities", ("n_states", "n_columns"))
        if chances.shape[1] == 1:
            raise InputError(
                "A multinomial of one column says nothing, since that column is its total. Give a column of "
                "counts for each outcome, or call a column of labels 'categorical'."
            )
        self._set(probabilities=chances, n_trials=whole_number(n_trials, "n_trials"))
        self._set_columns(columns, self.n_trials * chances)
        self._set(n_parameters=chances.size - len(chances))

    @property
    def full_covariances(self) -> Floats:
        return self.means[:, :, None] * (np.eye(len(self.columns)) - self.probabilities[:, None])

    def _allowed(self, values: Floats) -> tuple[Flags, str]:
        return _COUNTS._allowed(values)

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return rng.multinomial(self.n_trials, self.probabilities[states]).astype(np.float64)

    def law(self) -> tuple[str, dict[str, Any]]:
        return "binom", {"n": np.full(self.means.shape, self.n_trials), "p": self.probabilities}

    @classmethod
    def read_field(cls, record: Record, name: str) -> Any:
        return record.count(name, 1) if name == "n_trials" else super().read_field(record, name)

    @classmethod
    def blanks(cls, columns: list[int], labels: Mapping[int, Any], settings: Mapping[str, Any]) -> list[Self]:
        return [cls(columns, np.full((1, len(columns)), 1 / len(columns)), 1)]

    def prepared(self, own: Floats, is_smoothed: bool) -> Self:
        total = (np.nansum(own, axis=0) / np.maximum((own == own).sum(axis=0), 1)).sum()
        return type(self)(self.columns, self.probabilities, max(round(total), 1))

    def table(self) -> Floats:
        return self.probabilities

    def with_table(self, table: Floats) -> Self:
        return type(self)(self.columns, table, self.n_trials)

    def log_base(self, own: Floats) -> Floats:
        totals = np.fmax(own, 0.0) @ np.ones((own.shape[1], 1))
        return _COUNTS.log_base(own) - _COUNTS.log_base(totals)

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        if is_complete(values):
            return linear_logs(xlogy(1, table), values)
        counts, seen = np.fmax(values, 0.0), values == values
        return linear_logs(xlogy(1, table), counts) - counts.sum(axis=1) * np.log(table @ seen.T + TINY)

    def statistics(self, table: Floats, values: Floats, posteriors: Floats) -> Floats:
        """A missing column is expected to hold its share of the trials that the other columns imply."""
        if is_complete(values):
            return posteriors.T @ values
        counts, seen = np.fmax(values, 0.0), values == values
        trials = posteriors.T * counts.sum(axis=1) / (table @ seen.T + TINY)
        return posteriors.T @ counts + trials @ ~seen * table

    def points(self, own: Floats) -> Floats:
        """Square roots give all shares the same variance."""
        return standardised(np.sqrt(own / np.maximum(np.nansum(own, axis=1, keepdims=True), 1)))
