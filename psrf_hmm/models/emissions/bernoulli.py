"""Marks that are 0 or 1."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.models.emissions.base import Channel, linear_logs
from psrf_hmm.models.emissions.dirichlet import EmittedRows
from psrf_hmm.models.emissions.ranges import PROBABILITY
from psrf_hmm.models.parameters import as_probabilities


class Bernoulli(EmittedRows, Channel):
    """Independent columns of 0 and 1, with the ``probabilities`` (k, d) of a 1.

    EM's table and counts have a pair of entries for each column: one for 0, and one for 1.
    """

    kind, parameters = "bernoulli", {"probabilities": PROBABILITY}
    is_discrete, lowest = True, 0.0
    probabilities: Floats

    def __init__(self, columns: Iterable[int] | None, probabilities: ArrayLike) -> None:
        chances = as_probabilities(probabilities, "probabilities", ("n_states", "n_columns"))
        if chances.max() > 1 + 1e-14:
            raise InputError(f"probabilities holds {chances.max()}. A probability cannot be above 1.")
        self._set_columns(columns, np.minimum(chances, 1.0))
        self._set(probabilities=self.means, n_parameters=chances.size)

    @property
    def n_blocks(self) -> int:  # type: ignore[override]
        return len(self.columns)

    @property
    def full_covariances(self) -> Floats:
        return (self.means * (1 - self.means))[:, :, None] * np.eye(len(self.columns))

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

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        return linear_logs(xlogy(1, table), values)

    def statistics(self, table: Floats, values: Floats, posteriors: Floats) -> Floats:
        return posteriors.T @ values

    def points(self, own: Floats) -> Floats:
        marks = self.encode(own)
        return 2 * (marks - marks.mean(axis=0))
