"""Outcomes of trials: marks of 0 or 1, a column of categories, and the counts of several trials."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from psrf_hmm.arrays import Flags, Floats, Indices, sum_by
from psrf_hmm.errors import InputError
from psrf_hmm.limits import whole_number
from psrf_hmm.models.emissions.base import TINY, Channel, Tails, draw_indices, standardised
from psrf_hmm.models.emissions.dirichlet import EmittedRows
from psrf_hmm.models.emissions.normals import is_complete
from psrf_hmm.models.emissions.poisson import Poisson
from psrf_hmm.models.emissions.ranges import GIVEN, PROBABILITY, SHARES
from psrf_hmm.models.parameters import as_distributions, as_names, as_numbers, as_probabilities
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields

_MOST_CLUSTERED = 16  # labels
_COUNTS = Poisson(None, [[1]])  # Given their total, Poisson counts are multinomial.


class _Outcomes(EmittedRows, Channel):
    """EM's table is the probability of each outcome, and its ``values`` say how often a row has each."""

    is_discrete = True
    probabilities: Floats

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        if table.all():
            return np.log(table) @ values.T
        return np.where((table == 0) @ values.T > 0, -np.inf, xlogy(table > 0, table) @ values.T)

    def statistics(self, table: Floats, values: Floats, posteriors: Floats) -> Floats:
        return posteriors.T @ values


class Bernoulli(_Outcomes):
    """Independent columns of 0 and 1, with the ``probabilities`` (k, d) of a 1.

    EM's table and counts have a pair of entries for each column: one for 0, and one for 1.
    """

    kind, parameters = "bernoulli", {"probabilities": PROBABILITY}
    lowest = 0.0

    def __init__(self, columns: Iterable[int] | None, probabilities: ArrayLike) -> None:
        chances = as_probabilities(probabilities, "probabilities", ("n_states", "n_columns"))
        if chances.max() > 1 + 1e-14:
            raise InputError(f"probabilities holds {chances.max()}. A probability cannot be above 1.")
        self._set_columns(columns, np.minimum(chances, 1.0))
        self._set(probabilities=self.means, n_parameters=chances.size, n_blocks=chances.shape[1])

    def _allowed(self, values: Floats) -> tuple[Flags, str]:
        return (values == 0) | (values == 1), "0 and 1"

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return (rng.random((len(states), len(self.columns))) < self.means[states]).astype(np.float64)

    def law(self) -> tuple[str, dict[str, Any]]:
        return "bernoulli", {"p": self.means}

    def table(self) -> Floats:
        return np.dstack([1 - self.means, self.means]).reshape(len(self.means), -1)

    def with_table(self, table: Floats) -> Self:
        return type(self)(self.columns, table[:, 1::2])

    def encode(self, own: Floats) -> Floats:
        return np.dstack([own == 0, own == 1]).reshape(len(own), 2 * self.n_blocks).astype(np.float64)

    def points(self, own: Floats) -> Floats:
        marks = self.encode(own)
        return 2 * (marks - marks.mean(axis=0))


class Categorical(_Outcomes):
    """One column of ``labels``, by default 0, 1, 2, ..., with ``probabilities`` (k, n_labels).

    Rows and samples hold a label's index. Means and covariances are those of ``values``: the labels
    themselves if all are numbers, and otherwise their indices.
    """

    kind, parameters = "categorical", {"probabilities": SHARES, "labels": GIVEN}
    labels: tuple[Any, ...]
    column: int
    values: Floats
    is_numeric: bool

    def __init__(self, column: Any, probabilities: ArrayLike, labels: Iterable[Any] | None = None) -> None:
        chances = as_distributions(probabilities, "probabilities", ("n_states", "n_labels"))
        k, m = chances.shape
        names = as_names(range(m) if labels is None else labels, m, "labels")
        is_numeric = all(isinstance(label, Real) for label in names)
        values = as_numbers(names if is_numeric else range(m), "labels", (m,))
        self._set_columns(column, chances @ values[:, None])
        self._set(probabilities=chances, labels=names, column=self.columns[0], n_parameters=k * (m - 1))
        self._set(values=values, is_numeric=is_numeric)

    @property
    def full_covariances(self) -> Floats:
        return (self.probabilities * (self.values - self.means) ** 2).sum(axis=1)[:, None, None]

    def _allowed(self, values: Floats) -> tuple[Flags, str]:
        return np.isin(values, np.arange(len(self.labels))), f"the indices of its {len(self.labels)} labels"

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return draw_indices(self.probabilities, states, rng)[:, None].astype(np.float64)

    def tails(self, values: Floats) -> Tails:
        """The labels are in the order of their indices."""
        sides = np.sign(np.arange(len(self.labels)) - values)
        chances = (np.vecdot(sides == side, self.probabilities) for side in (-1, 0, 1))
        return Tails(*(own[..., None] + 0 * values for own in chances))

    def to_fields(self) -> Fields:
        return {"probabilities": self.probabilities, "labels": describe_labels(self.labels)}

    @classmethod
    def blanks(cls, columns: list[int], labels: Mapping[int, Any], settings: Mapping[str, Any]) -> list[Self]:
        return [cls(at, np.full((1, len(labels[at])), 1 / len(labels[at])), labels[at]) for at in columns]

    def encode(self, own: Floats) -> Indices:
        """A missing value is one more label, which every state is sure to emit."""
        return np.nan_to_num(own[:, 0], nan=len(self.labels)).astype(np.int64)

    def log_densities(self, table: Floats, values: Any) -> Floats:
        return np.column_stack([xlogy(1, table), np.zeros(len(table))]).take(values, axis=1)

    def statistics(self, table: Floats, values: Any, posteriors: Floats) -> Floats:
        return np.array([sum_by(values, weights, len(self.labels) + 1)[:-1] for weights in posteriors.T])

    def points(self, own: Floats) -> Floats:
        """Each of the commonest labels gives a column."""
        totals = np.bincount(self.encode(own), minlength=len(self.labels) + 1)[:-1]
        marks = own == np.argsort(-totals, kind="stable")[:_MOST_CLUSTERED]
        return 2 * (marks - marks.mean(axis=0))


class Multinomial(_Outcomes):
    """A column of counts for each outcome of a trial, whose ``probabilities`` (k, d) sum to 1.

    A row is scored given its own total, so totals may differ. With missing columns, that is the total of the
    others. ``n_trials`` is the total of samples, means and forecasts. EM sets it to the data's mean, rounded.
    """

    kind, parameters = "multinomial", {"probabilities": SHARES, "n_trials": GIVEN}
    lowest = 0.0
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

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return rng.multinomial(self.n_trials, self.probabilities[states]).astype(np.float64)

    def law(self) -> tuple[str, dict[str, Any]]:
        return "binom", {"n": np.full(self.means.shape, self.n_trials), "p": self.probabilities}

    @classmethod
    def blanks(cls, columns: list[int], labels: Mapping[int, Any], settings: Mapping[str, Any]) -> list[Self]:
        return [cls(columns, np.full((1, len(columns)), 1 / len(columns)), 1)]

    def prepared(self, own: Floats, is_smoothed: bool) -> Self:
        total = (np.nansum(own, axis=0) / np.maximum((own == own).sum(axis=0), 1)).sum()
        return type(self)(self.columns, self.probabilities, max(round(total), 1))

    def log_base(self, own: Floats) -> Floats:
        totals = np.fmax(own, 0.0) @ np.ones((own.shape[1], 1))
        return _COUNTS.log_base(own) - _COUNTS.log_base(totals)

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        if is_complete(values):
            return super().log_densities(table, values)
        counts, seen = np.fmax(values, 0.0), values == values
        return super().log_densities(table, counts) - counts.sum(axis=1) * np.log(table @ seen.T + TINY)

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
