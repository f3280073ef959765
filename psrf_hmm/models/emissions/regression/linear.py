"""Gaussian regression, in closed form."""

from typing import Any, Self

import numpy as np

import psrf_hmm.models.emissions.normals as normals
from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.models.emissions.gaussian import Gaussian
from psrf_hmm.models.emissions.least_squares import LeastSquares
from psrf_hmm.models.emissions.regression.base import Regression


class Linear(Regression, LeastSquares):
    """Normal columns, whose means are the predictors."""

    kind, _suits = "linear_regression", "_groups"

    @property
    def covariance_type(self) -> str:  # type: ignore[override]
        return self.base.covariance_type

    @staticmethod
    def _predictors_of(base: Any) -> Floats:
        return base.means

    def _moved(self, states: Indices, predictors: Floats) -> Gaussian:
        covariances = self.base.covariances[... if self.covariance_type == "tied" else states]
        return Gaussian(self.base.columns, predictors, covariances, self.covariance_type)

    def sample(self, states: Indices, rng: np.random.Generator, z: Floats | None = None) -> Floats:
        drawn = self.base.sample(states, rng)
        return drawn if z is None else drawn - self.means[states] + self.predictors(z, states)

    def _logs(self, own: Floats) -> Floats:
        y, z = own[:, : len(self.columns)], own[:, len(self.columns) :] - self.centres
        residuals = (y - z @ slopes.T for slopes in self.coefficients)
        return np.vstack([self.base._logs(each, slice(at, at + 1)) for at, each in enumerate(residuals)])

    def prepared(self, own: Floats, is_smoothed: bool) -> Self:
        """Where the terms explain nearly all of a column, its least variance falls with what is left."""
        channel = super().prepared(own, is_smoothed)
        counts = channel.statistics(channel.neutral(1), channel.encode(own), np.ones((len(own), 1)))
        n, _, scatter = channel._solved(*channel._unpack(counts))
        channel._least = channel._least * (100 * normals.diagonal(scatter) / n)[0, 0].clip(1e-6, 1)
        return channel

    def table(self) -> Floats:
        return self._table_of(self._weights(), self.full_covariances)

    def with_table(self, table: Floats) -> Self:
        weights, covariances = self._in_units(table)
        base = Gaussian(self.columns, weights[..., 0], covariances, self.covariance_type)
        return self._with_weights(base, weights)

    def encode(self, own: Floats) -> Floats:
        values, d = super().encode(own), len(self.columns)
        values[:, :d] = LeastSquares.encode(self, own[:, :d])
        return values

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        d = len(self.columns)
        slopes = self._unpack(table)[1][..., 1:].reshape(len(table), d, self.n_terms)
        residuals = (values[:, :d] - values[:, d + 1 :] @ own.T for own in slopes)
        return np.vstack(list(map(super().log_densities, table[:, None], residuals)))

    def statistics(self, table: Floats, values: Floats, posteriors: Floats) -> Floats:
        """Missing columns are filled in from a joint normal, in which the terms' own spread cancels."""
        (_, fitted, spread), k, d, m = self._unpack(table), len(table), len(self.columns), self.n_terms
        means, covariances, found = np.zeros((k, m + self._m)), np.zeros(0), []
        for group, columns in enumerate(np.arange(d).reshape(self._g, -1)):
            rows, weights = values.take([*range(d + 1, d + 1 + m), *columns], axis=1), posteriors
            if not normals.is_complete(rows):
                is_seen = ~np.isnan(rows[:, m:]).all(axis=1)
                rows, weights, own = rows[is_seen], weights[is_seen], fitted[:, 0, group]
                loadings = np.hstack([np.tile(np.eye(m), (k, 1, 1)), own[..., 1:]])
                means[:, m:], covariances = own[..., 0], loadings @ loadings.mT
                covariances[:, m:, m:] += spread[:, 0, group]
            found.append(normals.joint_moments(rows, weights, means, covariances))
        moments, q = np.stack(found, axis=1)[:, None], self._q
        return self._pack(moments[..., :q, :q], moments[..., q:, :q], moments[..., q:, q:])
