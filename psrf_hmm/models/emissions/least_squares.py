"""EM for everything normal: a Gaussian, a mixture of them, and a linear regression."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

import psrf_hmm.models.emissions.normals as normals
from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.hmm.updates import ROUNDING, fit_gaussians
from psrf_hmm.models.emissions.base import STRENGTHS, TINY, Channel, merging_losses
from psrf_hmm.models.emissions.ties import MEASURED_ROWS, RESOLUTION, Ties, find_ties, measure

_RIDGE = 1e-12  # It settles the coefficients of terms that are collinear within a state.
_SMALLEST_UNIT = 1e-140  # The square of less would underflow.
_NEGLIGIBLE = 1e-30  # So weak a prior matters only to a state without rows.
_SPLIT_STEP = 0.5  # standard deviations
_SPLIT_BREADTH = 0.3  # The typical logarithm of the factor on a variance.


class LeastSquares(Channel):
    """Normal columns whose means are linear in a design of q columns, which is just a 1 without terms.

    A state has c components, whose columns form g independent groups of m: d groups of one if the covariance
    is diagonal or spherical, and otherwise one group. A group's counts are the sums of design × design
    (q, q), values × design (m, q) and values × values (m, m). A table has ones, the coefficients and the
    covariance there. Both are in standard units, so no fit depends on a column's. Only covariances shrink.
    """

    covariance_type: str
    _n_spare = 0  # Each component's row ends with so many entries for a subclass, which ``_pack`` sets to 1.
    _jitter = 0.05  # standard deviations
    _tied_axis = 0

    def check(self, rows: Floats, names: Any = None) -> None:
        """Any number can be emitted."""

    def prepared(self, own: Floats, is_smoothed: bool) -> Self:
        channel = object.__new__(type(self))
        vars(channel).update(vars(self))  # ``copy`` would copy every array too.
        channel._measure(own[:, : len(self.columns)], is_smoothed, 1 + own.shape[1] - len(self.columns))
        return channel

    def _measure(self, y: Floats, is_smoothed: bool, q: int) -> None:
        """Measure the units. No variance will fall below a millionth of the unit's square.

        If ``is_smoothed``, none will give a value of a rounded column more than a probability of 1 would.
        """
        m = len(self.columns) if self.covariance_type in ("full", "tied") else 1
        self._g, self._m, self._q = len(self.columns) // m, m, q
        self._ends = self._g * q * q, self._g * q * (q + m), self._g * (q * q + m * q + m * m)
        self._width = self._ends[2] + self._n_spare
        self._origins, units, gaps = np.array(list(map(measure, y.T))).T
        if self.covariance_type == "spherical":
            varies = gaps > 0 if gaps.any() else slice(None)
            units, gaps = np.full_like(units, units[varies].max()), np.full_like(gaps, gaps[varies].min())
        if units[units.argmin()] < _SMALLEST_UNIT:
            raise InputError(
                f"Column {self.columns[units.argmin()]} varies by about {units.min():.0e}, too little for "
                "its variance to be held. Multiply it by a large number."
            )
        least = np.maximum(is_smoothed * (gaps / units) ** 2 / (2 * np.pi), RESOLUTION**2)
        self._units, self._least = units, least.reshape(-1, m, 1)
        self._sample = y[:: len(y) // MEASURED_ROWS + 1]

    def _unpack(self, table: Floats) -> tuple[Floats, Floats, Floats]:
        """Return views of the three parts, each with the leading axes (k, c, g)."""
        rows, (first, second, third) = table.reshape((*table.shape[:-1], -1, self._width)), self._ends
        lead, m, q = (*rows.shape[:-1], self._g), self._m, self._q
        return (
            rows[..., :first].reshape((*lead, q, q)),
            rows[..., first:second].reshape((*lead, m, q)),
            rows[..., second:third].reshape((*lead, m, m)),
        )

    def _n_rows(self, counts: Floats) -> Floats:
        return counts.reshape(len(counts), -1, self._width)[..., : self._ends[0] : self._q**2]

    def _pack(self, first: Floats | float, second: Floats | float, third: Floats) -> Floats:
        table = (np.ones if self._n_spare else np.empty)((*third.shape[:-4], third.shape[-4] * self._width))
        parts = self._unpack(table)
        parts[0][...], parts[1][...], parts[2][...] = first, second, third
        return table

    def _table_of(self, weights: Floats, covariances: Floats) -> Floats:
        """Return the table of n components' coefficients (n, d, q) and ``covariances`` (n, d, d)."""
        units, weights = self._units[:, None], weights.copy()
        weights[..., 0] -= self._origins
        covariances = covariances / (units * units.T)
        groups = covariances[:, None] if self._g == 1 else normals.diagonal(covariances)[..., None]
        groups = groups + self._least * np.eye(self._m) * (groups == 0)  # A model may hold a constant column.
        table = self._pack(1.0, (weights / units).reshape(*groups.shape[:-1], -1), groups)
        return table.reshape(len(self.means), -1)

    def _in_units(self, table: Floats) -> tuple[Floats, Floats]:
        """Return n components' coefficients (n, d, q), and their covariances in hmmlearn's shape."""
        _, weights, matrices = self._unpack(table.reshape(1, -1))
        units, d = self._units.reshape(-1, self._m, 1), len(self.columns)
        weights, matrices = (weights * units).reshape(-1, d, self._q), (matrices + matrices.mT)[0] / 2
        weights[..., 0] += self._origins
        shared = 0 if self.covariance_type == "tied" and self._tied_axis == 0 else slice(None)
        at: Any = {"spherical": (..., 0, 0, 0), "diag": (..., 0, 0)}.get(self.covariance_type, (shared, 0))
        return weights, (matrices * (units * units.mT))[at]

    def neutral(self, k: int) -> Floats:
        return self._pack(1.0, 0.0, np.eye(self._m) + np.zeros((k, getattr(self, "n_mix", 1), self._g, 1, 1)))

    def encode(self, own: Floats) -> Floats:
        values = own - self._origins
        values /= self._units
        return values

    def log_base(self, own: Floats) -> Floats | float:
        logs, y = -np.log(self._units), own[:, : len(self.columns)]
        return float(logs.sum()) if normals.is_complete(own) else (y == y) @ logs

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        """Return a row for each component, as if every term were 0."""
        rows, (first, second, third) = table.reshape(-1, self._width), self._ends
        covariances = rows[:, second:third].reshape(len(rows), -1, self._m)
        return normals.log_densities(values, rows[:, first : second : self._q], covariances)

    def statistics(self, table: Floats, values: Floats, posteriors: Floats) -> Floats:
        """Return a row for each component, without its spare entries. There are no terms."""
        k, d = posteriors.shape[1], len(self.columns)
        if self._m == 1:
            return normals.column_moments(values, posteriors).reshape(k, -1)
        rows, (first, second, third) = table.reshape(k, -1), self._ends
        means, covariances = rows[:, first:second], rows[:, second:third].reshape(k, d, d)
        return normals.in_rows(normals.joint_moments(values, posteriors, means, covariances))

    def _shared(self, values: Floats) -> Floats:
        """Sum over all that share a covariance."""
        axis = {"tied": self._tied_axis, "spherical": 2}.get(self.covariance_type)
        return values if axis is None else np.broadcast_to(values.sum(axis, keepdims=True), values.shape)

    def _solved(self, design: Floats, sums: Floats, squares: Floats, weights: Any = None) -> Any:
        """Return the rows of each group, its best coefficients unless they are given, and what they leave."""
        n = design[..., :1, :1] + TINY
        if weights is None and self._q == 1:
            return n, (means := sums / n), squares - means * sums.mT
        if weights is None:
            weights = np.linalg.solve(design + (_RIDGE * n + TINY) * np.eye(self._q), sums.mT).mT
        return n, weights, squares - sums @ weights.mT - weights @ (sums - weights @ design).mT

    def _fitted(self, counts: Floats, prior: Floats | None = None, weights: Any = None) -> tuple[Floats, ...]:
        """Return the rows behind each covariance, the coefficients and the covariances."""
        design, sums, squares = self._unpack(counts)
        n, weights, scatter = self._solved(design, sums, squares, weights)
        if prior is not None:
            imagined, _, spread = self._unpack(prior)
            n, scatter = n + imagined[..., :1, :1], scatter + spread
        n, squares = self._shared(n), self._shared(normals.diagonal(squares))
        least = np.maximum(self._least, ROUNDING * squares / n)
        return n, weights, normals.at_least(self._shared(scatter) / n, least)

    def _counts_of(self, design: Floats, weights: Floats, covariances: Floats) -> Floats:
        """Return the counts that these parameters would be expected to give on this design."""
        sums = weights @ design
        return self._pack(design, sums, design[..., :1, :1] * covariances + sums @ weights.mT)

    def maximise(self, counts: Floats, prior: Floats, kept: Any = None, names: Any = ()) -> Floats:
        if self._q == 1 and self.covariance_type in ("diag", "full") and not names:
            given = normals.plain(
                counts.reshape(-1, self._width), prior.reshape(-1, self._width), self._least
            )
            table, work = np.empty(given[0].shape), np.empty((1, len(self.columns), self._m + 1))
            if fit_gaussians(given[0], given[1], given[2].ravel(), work, table):
                return table.reshape(counts.shape)
        _, weights, found = self._fitted(counts, prior, self._unpack(kept)[1] if "means" in names else None)
        return self._pack(1.0, weights, self._unpack(kept)[2] if "covariances" in names else found)

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        """Aim at the geometric mean of the variances, which one broad state does not dominate."""
        if strength < _NEGLIGIBLE:
            return strength * self.neutral(1)[0]
        n, _, covariances = self._fitted(counts)
        shares, spreads = n / n.sum(axis=(0, 1)), np.sqrt(normals.diagonal(covariances))
        correlations = (shares * covariances / spreads / spreads.mT).sum(axis=(0, 1))
        typical = np.exp((shares * np.log(spreads)).sum(axis=(0, 1)))
        return strength * self._pack(1.0, 0.0, np.array(n.shape[1] * [correlations * typical * typical.mT]))

    def learned_prior(self, counts: Floats) -> Floats:
        """Choose the strength by the marginal likelihood of an inverse Wishart prior."""

        def log_normaliser(rows: Floats, scatter: Floats) -> Floats:
            freedom = (rows + self._m + 1)[..., 0] / 2
            volumes = freedom * normals.log_determinants(scatter)[..., None]
            return (gammaln(freedom - np.arange(self._m) / 2) - volumes / self._m).sum(axis=(-3, -2, -1))

        unit, (n, _, covariances) = self.pooled_prior(counts, 1.0), self._fitted(counts)
        design, _, scatter = self._unpack(STRENGTHS[:, None, None] * unit)
        rows = design[..., :1, :1]
        evidence = log_normaliser(rows + n, scatter + n * covariances) - log_normaliser(rows, scatter)
        return unit * STRENGTHS[evidence.sum(axis=1).argmax()]

    def optimism(self, counts: Floats) -> float:
        n, m, q = self._n_rows(counts), self._m, self._q
        behind = self._shared(n) + TINY
        n_parameters = m * np.minimum(n, q) + m * (m + 1) / 2 * n / np.maximum(behind, 1)
        return float((n_parameters * (1 + (m + q + 1) / np.maximum(behind - m - q - 1, 1))).sum())

    @cached_property
    def _ties(self) -> dict[int, Ties]:
        return find_ties(LeastSquares.encode(self, self._sample), self._m > 1)

    def rounding_gain(self, table: Floats, counts: Floats) -> float:
        """Only a state that ignores the terms can peak at a value, so their effect counts as variance."""
        if not self._ties:
            return 0.0
        (_, weights, covariances), gain = self._unpack(table), 0.0
        variances = normals.diagonal(covariances)[..., 0] + (weights[..., 1:] ** 2).sum(axis=-1)
        parts = np.broadcast_arrays(self._n_rows(counts)[..., None], weights[..., 0], variances)
        n, means, variances = np.reshape(parts, (3, -1, len(self.columns))).mT
        for at, ties in self._ties.items():
            densities = np.exp(-((ties.values[:, None] - means[at]) ** 2) / (2 * variances[at]))
            gain += ties.gain(n[at], densities / np.sqrt(2 * np.pi * variances[at]))
        return gain

    def _noise(self, covariances: Floats, rng: np.random.Generator) -> Floats:
        """Draw changes to the coefficients that move each mean by about a standard deviation."""
        return np.linalg.cholesky(covariances / self._q) @ rng.normal(size=(*covariances.shape[:-1], self._q))

    def jitter(self, table: Floats, rng: np.random.Generator) -> Floats:
        _, weights, covariances = self._unpack(table := table.copy())
        weights += self._jitter * self._noise(covariances, rng)
        return table

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        """Move twins apart in a random direction, and make one broader than the other."""
        _, weights, covariances = self._fitted(counts, self.pooled_prior(counts, 1.0))
        sides = np.where(np.arange(len(origins)) < len(counts), 1.0, -1.0).reshape(-1, 1, 1, 1, 1)
        steps = sides * self._noise(covariances, rng)[origins] * _SPLIT_STEP / len(self.columns) ** 0.25
        breadths = np.exp(sides * rng.normal(0, _SPLIT_BREADTH, (*weights.shape[:2], 1, 1, 1))[origins])
        design = self._unpack(counts)[0][origins] / 2
        twins = self._counts_of(design, weights[origins] + steps, covariances[origins] * breadths)
        return np.where(is_twin[:, None], twins, counts[origins])

    def merge_losses(self, counts: Floats) -> Floats:
        def log_likelihoods(rows: Floats) -> Floats:
            n, _, scatter = self._solved(*self._unpack(rows))
            volumes = normals.log_determinants(normals.at_least(scatter / n, self._least))
            return (n[..., 0, 0] * volumes).sum(axis=(1, 2)) / -2

        _, weights, covariances = self._fitted(counts, self.pooled_prior(counts, 1.0))
        return merging_losses(self._counts_of(self._unpack(counts)[0], weights, covariances), log_likelihoods)
