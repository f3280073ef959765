"""Normal columns, with any type of covariance."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

import psrf_hmm.models.emissions.normals as normals
from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.models.emissions.base import Tails
from psrf_hmm.models.emissions.least_squares import LeastSquares
from psrf_hmm.models.emissions.ranges import GIVEN, POSITIVE, REAL
from psrf_hmm.models.parameters import as_numbers

COVARIANCE_TYPES = ("spherical", "diag", "full", "tied")


class Gaussian(LeastSquares):
    """Normal columns, with ``means`` (k, d) and ``covariances`` in one of hmmlearn's shapes.

    They are (k,) for "spherical", (k, d) for "diag", (k, d, d) for "full" and (d, d) for "tied". Without a
    ``covariance_type`` the number of axes chooses among the first three. A column with the same mean and no
    variance in every state is constant: it adds nothing to a score, or -inf if it changes.
    """

    kind, parameters = "gaussian", {"means": REAL, "covariances": POSITIVE, "covariance_type": GIVEN}
    covariances: Floats
    _spreads: Floats
    _varies: Flags
    _groups: Floats  # The covariances as ``normals`` takes them, with 1 for a constant column.

    def __init__(
        self,
        columns: Iterable[int] | None,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str | None = None,
    ) -> None:
        self._set_columns(columns, as_numbers(means, "means", ("n_states", "n_columns")))
        k, d = self.means.shape
        if covariance_type is None:
            covariance_type = {1: "spherical", 3: "full"}.get(np.array(covariances, object).ndim, "diag")
        shapes = {"spherical": (k,), "diag": (k, d), "full": (k, d, d), "tied": (d, d)}
        if not isinstance(covariance_type, str) or covariance_type not in shapes:
            raise InputError(f"covariance_type is {covariance_type!r}. Give one of {list(shapes)}.")
        given = as_numbers(covariances, f"covariances ({covariance_type})", shapes[covariance_type])
        has_matrices = covariance_type in ("full", "tied")
        variances = np.diagonal(given, axis1=-2, axis2=-1) if has_matrices else given.reshape(k, -1)
        variances = variances + np.zeros((k, d))
        varies = variances.any(axis=0) | (self.means != self.means[0]).any(axis=0)
        for state, at in zip(*((variances <= 0) & varies).nonzero(), strict=True):
            fault = f"State {state} has variance {variances[state, at]} in column {self.columns[at]}."
            raise InputError(f"{fault} Give a positive one.")
        self._set(covariances=given, covariance_type=covariance_type, _varies=varies)
        self._set(n_parameters=k * d + (given.size // d * (d + 1) // 2 if has_matrices else given.size))
        self._set(_spreads=np.sqrt(variances), _groups=(variances + ~varies)[..., None])
        if has_matrices:
            self._set(_groups=given + np.diag(~varies) + np.zeros((k, 1, 1)))
            normals.check_matrices(self._groups, self._spreads)

    @property
    def spreads(self) -> Floats:
        return self._spreads

    @property
    def full_covariances(self) -> Floats:
        matrices = self._groups if self._groups.shape[2] > 1 else self._groups * np.eye(len(self.columns))
        return matrices * self._varies

    def _logs(self, own: Floats, states: slice = slice(None)) -> Floats:
        means, groups, varies = self.means[states], self._groups[states], self._varies
        if np.count_nonzero(varies) == len(varies):
            return normals.log_densities(own, means, groups)
        logs = normals.log_densities(np.where(varies, own, np.nan), means, groups)
        logs[:, (~np.isnan(own) & (own != means[0]))[:, ~varies].any(axis=1)] = -np.inf
        return logs

    @np.errstate(all="ignore")
    def tails(self, values: Floats) -> Tails:
        scores, at = (values - self.means) / self._spreads, (values == self.means) & ~self._varies
        return Tails(np.where(at, 0.0, ndtr(scores)), 1.0 * at, np.where(at, 0.0, ndtr(-scores)))

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        noise = rng.normal(size=(len(states), len(self.columns)))
        if self._groups.shape[2] == 1:
            return self.means[states] + noise * self._spreads[states]
        for state, lower in enumerate(np.linalg.cholesky(self._groups)):
            noise[states == state] @= lower.T
        return self.means[states] + noise * self._varies

    @classmethod
    def blanks(cls, columns: list[int], labels: Mapping[int, Any], settings: Mapping[str, Any]) -> list[Self]:
        form, eye = settings["covariance_type"], np.eye(len(columns))
        units: Any = {"spherical": [1.0], "diag": [eye.diagonal()], "full": [eye], "tied": eye}
        return [cls(columns, np.zeros((1, len(columns))), units[form], form)]

    def table(self) -> Floats:
        return self._table_of(self.means[..., None], self.full_covariances)

    def with_table(self, table: Floats) -> Self:
        weights, covariances = self._in_units(table)
        return type(self)(self.columns, weights[..., 0], covariances, self.covariance_type)
