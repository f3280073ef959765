"""Gaussian regression, in closed form. A ``Gaussian`` of the residuals does most of the work."""

from collections.abc import Collection
from functools import cached_property
from typing import Any, Self

import numpy as np

import psrf_hmm.models.emissions.normals as normals
from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.models.emissions.base import TINY
from psrf_hmm.models.emissions.gaussian import Gaussian
from psrf_hmm.models.emissions.regression.base import Regression

_RIDGE = 1e-12  # It settles the coefficients of terms that are collinear within a state.


class Linear(Regression):
    """Normal columns, whose means are the predictors.

    EM's table is the slopes and then the Gaussian's table. For each of its groups of columns, the counts are
    the sum of ``outer([*design, *group], [*design, *group])``. A prior is the Gaussian's, padded with zeros.
    """

    kind, _suits = "linear_regression", "_correlations"

    @staticmethod
    def _predictors_of(base: Any) -> Floats:
        return base.means

    def _moved(self, states: Indices, predictors: Floats) -> Gaussian:
        covariances, form = self.base.covariances, self.base.covariance_type
        return Gaussian(
            self.base.columns, predictors, covariances if form == "tied" else covariances[states], form
        )

    def sample(self, states: Indices, rng: np.random.Generator, z: Floats | None = None) -> Floats:
        drawn = self.base.sample(states, rng)
        return drawn if z is None else drawn - self.means[states] + self.predictors(z, states)

    @cached_property
    def _gaussian(self) -> Gaussian:
        return self.base.prepared(np.zeros((1, len(self.columns))), False)

    def prepared(self, own: Floats, is_smoothed: bool) -> Self:
        """Where the terms explain nearly all of a column, its least variance falls with what is left."""
        channel = super().prepared(own, is_smoothed)
        channel._gaussian = gaussian = self.base.prepared(own[:, : len(self.columns)], is_smoothed)
        counts = channel.statistics(channel.neutral(1), channel.encode(own), np.ones((len(own), 1)))
        n, _, scatter = gaussian._unpack(channel._residual_counts(counts)[0])
        gaussian._least = gaussian._least * (100 * normals.diagonal(scatter) / (n + TINY)).clip(1e-6, 1)
        gaussian._n_terms = self.n_terms
        return channel

    def _parts(self, table: Floats) -> tuple[Floats, Floats]:
        """Return the slopes (k, d, m), and the Gaussian's table."""
        size = self.coefficients[0].size
        return table[:, :size].reshape(len(table), len(self.columns), -1), table[:, size:]

    def _joined(self, weights: Floats, table: Floats) -> Floats:
        _, _, covariances = self._gaussian._unpack(table)
        table = self._gaussian._pack(1.0, weights[..., 0].reshape(*covariances.shape[:-1], 1), covariances)
        return np.hstack([weights[..., 1:].reshape(len(table), -1), table])

    def _grouped(self, table: Floats) -> Floats:
        """Return the coefficients of the design for each group: (k, n_groups, its size, 1 + m)."""
        slopes, rest = self._parts(table)
        means = self._gaussian._unpack(rest).first
        return np.concatenate([means, slopes.reshape(*means.shape[:-1], -1)], axis=-1)

    def table(self) -> Floats:
        weights = self._weights()
        weights[..., 0] -= self._gaussian._centres
        return self._joined(weights / self._gaussian._units[:, None], self._gaussian.table())

    def with_table(self, table: Floats) -> Self:
        slopes, rest = self._parts(table)
        base = self._gaussian.with_table(rest)
        return self._with_weights(base, np.dstack([base.means, slopes * self._gaussian._units[:, None]]))

    def neutral(self, k: int) -> Floats:
        return np.hstack([np.zeros((k, self.coefficients[0].size)), self._gaussian.neutral(k)])

    def encode(self, own: Floats) -> Floats:
        values, d = super().encode(own), len(self.columns)
        values[:, :d] = self._gaussian.encode(own[:, :d])
        return values

    def log_base(self, own: Floats) -> Floats | float:
        return self._gaussian.log_base(own[:, : len(self.columns)])

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        (slopes, rest), d = self._parts(table), len(self.columns)
        residuals = (values[:, :d] - values[:, d + 1 :] @ own.T for own in slopes)
        return np.vstack(list(map(self._gaussian.log_densities, rest[:, None], residuals)))

    def statistics(self, table: Floats, values: Floats, posteriors: Floats) -> Floats:
        """Missing columns are filled in from a joint normal, in which the terms' own spread cancels."""
        k, d, m, moments = len(table), len(self.columns), self.n_terms, []
        means, covariances = np.zeros((k, m + self._gaussian._m)), np.zeros(0)
        for group, columns in enumerate(np.arange(d).reshape(self._gaussian._g, -1)):
            rows, weights = values.take([*range(d + 1, d + 1 + m), *columns], axis=1), posteriors
            if not normals.is_complete(rows):
                is_seen = ~np.isnan(rows[:, m:]).all(axis=1)
                rows, weights, own = rows[is_seen], weights[is_seen], self._grouped(table)[:, group]
                loadings = np.hstack([np.tile(np.eye(m), (k, 1, 1)), own[..., 1:]])
                means[:, m:], covariances = own[..., 0], loadings @ loadings.mT
                covariances[:, m:, m:] += self._gaussian._unpack(self._parts(table)[1]).second[:, group]
            moments.append(normals.joint_moments(rows, weights, means, covariances).reshape(k, -1))
        return np.hstack(moments)

    def _moments(self, counts: Floats) -> Floats:
        size = 1 + self.n_terms + self._gaussian._m
        return counts.reshape(len(counts), -1, size, size)

    def _least_squares(self, counts: Floats) -> Floats:
        moments, q = self._moments(counts), 1 + self.n_terms
        ridge = (_RIDGE * moments[..., :1, :1] + TINY) * np.eye(q)
        return np.asarray(np.linalg.solve(moments[..., :q, :q] + ridge, moments[..., :q, q:])).mT

    def _residual_counts(self, counts: Floats, weights: Floats | None = None) -> Floats:
        """Return the Gaussian's counts of what these coefficients leave, or else the best ones."""
        moments, q = self._moments(counts), 1 + self.n_terms
        weights = self._least_squares(counts) if weights is None else weights
        left = moments[..., q:, :] - weights @ moments[..., :q, :]
        return self._gaussian._pack(moments[..., :1, :1], 0.0, left[..., q:] - left[..., :q] @ weights.mT)

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        return self.maximise_keeping(counts, prior, counts, ())

    def maximise_keeping(self, counts: Floats, prior: Floats, kept: Floats, names: Collection[str]) -> Floats:
        weights = self._grouped(kept) if "means" in names else self._least_squares(counts)
        residuals, prior = self._residual_counts(counts, weights), prior[..., : self._gaussian._width]
        rest = self._parts(kept)[1] if "covariances" in names else self._gaussian.maximise(residuals, prior)
        return self._joined(weights.reshape(len(counts), len(self.columns), -1), rest)

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        prior = self._gaussian.pooled_prior(self._residual_counts(counts), strength)
        return np.append(prior, np.zeros(counts.shape[1] - len(prior)))

    def learned_prior(self, counts: Floats) -> Floats:
        prior = self._gaussian.learned_prior(self._residual_counts(counts))
        return np.append(prior, np.zeros(counts.shape[1] - len(prior)))

    def optimism(self, counts: Floats) -> float:
        return self._gaussian.optimism(self._residual_counts(counts))

    def rounding_gain(self, table: Floats, counts: Floats) -> float:
        """Only a state that ignores the terms can peak at a value, so their effect counts as variance."""
        slopes, (n, means, spread) = (
            self._grouped(table)[..., 1:],
            self._gaussian._unpack(self._parts(table)[1]),
        )
        table = self._gaussian._pack(n, means, spread + slopes @ slopes.mT)
        return self._gaussian.rounding_gain(table, self._residual_counts(counts))

    def jitter(self, table: Floats, rng: np.random.Generator) -> Floats:
        slopes, rest = self._parts(table)
        return np.hstack([slopes.reshape(len(table), -1), self._gaussian.jitter(rest, rng)])

    def _covariances(self, counts: Floats, prior: Floats) -> Floats:
        """Return each state's own covariances, even if they are tied."""
        n, _, scatter = self._gaussian._unpack(self._residual_counts(counts) + prior[: self._gaussian._width])
        return normals.at_least(scatter / n, self._gaussian._least)

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        """Move twins' coefficients apart in a random direction, and stretch the residuals of one."""
        weights, q = self._least_squares(counts)[origins], 1 + self.n_terms
        sides = np.where(np.arange(len(origins)) < len(counts), 1.0, -1.0)[:, None, None, None]
        roots = np.linalg.cholesky(self._covariances(counts, self.pooled_prior(counts, 1.0)))
        steps = (roots @ rng.normal(0, 0.5 / q**0.5, (*roots.shape[:-1], q)))[origins] * sides
        breadths = np.exp(sides * rng.normal(0, 0.15, (len(counts), 1, 1, 1))[origins])
        moments = self._moments(counts[origins])
        maps = np.zeros(moments.shape) + np.eye(moments.shape[-1])
        maps[..., q:, :q], maps[..., q:, q:] = (
            (1 - breadths) * weights + steps,
            breadths * self._gaussian._eye,
        )
        twins = (maps @ moments @ maps.mT / 2).reshape(len(origins), -1)
        return np.where(is_twin[:, None], twins, counts[origins])

    def merge_losses(self, counts: Floats) -> Floats:
        prior, (first, second) = self.pooled_prior(counts, 1.0), np.triu_indices(len(counts), 1)

        def volumes(rows: Floats) -> Floats:
            n = self._moments(rows)[..., 0, 0]
            return (n * normals.log_determinants(self._covariances(rows, prior))).sum(axis=1) / 2

        apart = volumes(counts)
        return volumes(counts[first] + counts[second]) - apart[first] - apart[second]
