"""A column of categories."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from psrf_hmm.arrays import Flags, Floats, Indices, sum_by
from psrf_hmm.models.emissions.base import Channel, Tails, draw_indices
from psrf_hmm.models.emissions.dirichlet import EmittedRows
from psrf_hmm.models.emissions.ranges import GIVEN, PROBABILITY
from psrf_hmm.models.parameters import as_distributions, as_names, as_numbers
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record

_MOST_CLUSTERED = 16  # labels


class Categorical(EmittedRows, Channel):
    """One column of ``labels``, by default 0, 1, 2, ..., with ``probabilities`` (k, n_labels).

    Rows and samples hold a label's index. Means and covariances are those of ``values``: the labels
    themselves if all are numbers, and otherwise their indices.
    """

    kind, parameters = "categorical", {"probabilities": PROBABILITY, "labels": GIVEN}
    is_discrete = True
    probabilities: Floats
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
        return Tails(
            *(np.vecdot(sides == side, self.probabilities)[..., None] + 0 * values for side in (-1, 0, 1))
        )

    def to_fields(self) -> Fields:
        return {"probabilities": self.probabilities, "labels": describe_labels(self.labels)}

    @classmethod
    def read_field(cls, record: Record, name: str) -> Any:
        return record.labels(name) if name == "labels" else super().read_field(record, name)

    @classmethod
    def blanks(cls, columns: list[int], labels: Mapping[int, Any], settings: Mapping[str, Any]) -> list[Self]:
        return [cls(at, np.full((1, len(labels[at])), 1 / len(labels[at])), labels[at]) for at in columns]

    def table(self) -> Floats:
        return self.probabilities

    def with_table(self, table: Floats) -> Self:
        return type(self)(self.column, table, self.labels)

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
