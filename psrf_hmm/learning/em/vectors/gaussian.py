"""EM's Gaussian channel, of any covariance type.

Its d columns form g independent groups of m: d groups of one if the covariance is diagonal or spherical, and
otherwise one group. The counts of a group are its number of rows, their sum and their sum of squares
(m, m). Its parameters are 1, the mean and the covariance. All are in standard units, which follow the
data's, so that nothing here depends on the units of a column.
"""

from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.learning.em.vectors.base import STRENGTHS, TINY, ChannelFamily, Direct
from psrf_hmm.learning.em.vectors.correlated import CorrelatedRows
from psrf_hmm.learning.em.vectors.ties import RESOLUTION, Ties, find_ties
from psrf_hmm.models.vectors.channels import Channel, Gaussian

COVARIANCE_TYPES = ("spherical", "diag", "full", "tied")
_LEAST_VARIANCE = RESOLUTION**2  # in standard units
_ROUNDING = 1e-11  # A variance below this share of the mean square would be mostly rounding error.
_SMALLEST_UNIT = 1e-140  # The square of less would underflow.
_MEASURED_ROWS = 5000
_LEAST_UNEXPLAINED = 0.05  # of the variance of a column
_SPLIT_STEP = 0.5  # standard deviations
_SPLIT_BREADTH = 0.3  # The typical logarithm of the factor on a variance.


class _Moments(NamedTuple):
    n: Floats  # (k, g, 1, 1)
    first: Floats  # (k, g, m, 1)
    second: Floats  # (k, g, m, m)


class GaussianFamily(ChannelFamily):
    """Gaussian ``columns``, with units measured on ``rows``.

    No variance falls below a millionth of the unit's square. With ``respects_rounding``, none gives one value
    of a rounded column more density than a probability of 1 would. Priors shrink covariances alone.
    """

    def __init__(
        self, columns: list[int], covariance_type: str, rows: Floats, respects_rounding: bool
    ) -> None:
        self.columns, self.covariance_type = columns, covariance_type
        self._is_full = covariance_type in ("full", "tied")
        self._m = m = len(columns) if self._is_full else 1
        self._g, self._eye = len(columns) // m, np.eye(m)
        self.width = self._g * (1 + m + m * m)
        self._centres, units, gaps = np.array([_measure(rows[:, column]) for column in columns]).T
        if covariance_type == "spherical":
            varies = gaps > 0 if gaps.any() else slice(None)
            units, gaps = np.full_like(units, units[varies].max()), np.full_like(gaps, gaps[varies].min())
        if units.min() < _SMALLEST_UNIT:
            raise InputError(
                f"Column {columns[units.argmin()]} varies by about {units.min():.0e}, too little for its "
                "variance to be held. Multiply it by a large number."
            )
        least = np.maximum(respects_rounding * (gaps / units) ** 2 / (2 * np.pi), _LEAST_VARIANCE)
        self._units, self._least = units, least.reshape(-1, m, 1)
        self._sample = self._standard(rows[:: len(rows) // _MEASURED_ROWS + 1])

    def _unpack(self, table: Floats) -> _Moments:
        lead, g, m = table.shape[:-1], self._g, self._m
        return _Moments(
            table[..., :g, None, None],
            table[..., g : g + g * m].reshape(*lead, g, m, 1),
            table[..., g + g * m :].reshape(*lead, g, m, m),
        )

    def _pack(self, n: Floats | float, first: Floats | float, second: Floats) -> Floats:
        table = np.empty((*second.shape[:-3], self.width))
        parts = self._unpack(table)
        parts.n[...], parts.first[...], parts.second[...] = n, first, second
        return table

    def _standard(self, rows: Floats) -> Floats:
        return (rows[:, self.columns] - self._centres) / self._units

    def statistics(self, rows: Floats) -> Floats:
        values = self._standard(rows).T
        is_missing = np.isnan(values)
        np.copyto(values, 0.0, where=is_missing)
        return np.vstack([~is_missing, values, values**2]).T

    def coefficients(self, parameters: Floats) -> Floats:
        _, means, variances = self._unpack(parameters)
        slopes = means / variances
        return self._pack(-(means * slopes + np.log(2 * np.pi * variances)) / 2, slopes, -0.5 / variances)

    def base(self, rows: Floats, weights: Floats) -> float:
        return -float(np.dot(weights, ~np.isnan(rows))[self.columns] @ np.log(self._units))

    def always_one(self, is_complete: Flags) -> Flags:
        return np.outer([True, False, False], is_complete[self.columns]).ravel()

    def direct(self, rows: Floats) -> Direct | None:
        if self._m == 1:
            return None
        correlated = CorrelatedRows(self._standard(rows))

        def normals(parameters: Floats) -> tuple[Floats, Floats]:
            _, means, covariances = self._unpack(parameters)
            return means[:, 0, :, 0], covariances[:, 0]

        def counts(parameters: Floats, posteriors: Floats) -> Floats:
            moments = correlated.moments(*normals(parameters), posteriors)[:, None]
            return self._pack(moments[..., :1, :1], moments[..., 1:, :1], moments[..., 1:, 1:])

        return Direct(
            lambda given: correlated.log_likelihoods(*normals(given)), counts, correlated.nanoseconds
        )

    def neutral(self, k: int) -> Floats:
        return self._pack(1.0, 0.0, np.tile(self._eye, (k, self._g, 1, 1)))

    def _shared(self, values: Floats) -> Floats:
        """Sum over the states or the groups that share a covariance."""
        axis = {"tied": 0, "spherical": 1}.get(self.covariance_type)
        return values if axis is None else np.broadcast_to(values.sum(axis, keepdims=True), values.shape)

    def _fitted(self, counts: Floats, prior: Floats, means: Floats | None = None) -> _Moments:
        """Return the rows behind each covariance, the means unless they are given, and the covariances."""
        (n, sums, squares), (imagined, _, spread) = self._unpack(counts), self._unpack(prior)
        means = sums / (n + TINY) if means is None else means
        cross = means * (sums - n * means / 2).mT
        weight = self._shared(n + imagined) + TINY
        covariances = self._shared(squares - cross - cross.mT + spread) / weight
        least = np.maximum(self._least, _ROUNDING * _diagonal(self._shared(squares + n * means**2) / weight))
        return _Moments(weight, means, _at_least(covariances, least))

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        return self._pack(1.0, *self._fitted(counts, prior)[1:])

    def maximise_keeping(self, counts: Floats, prior: Floats, kept: Floats, names: set[str]) -> Floats:
        """Do as ``maximise``, with the "means" or "covariances" among ``names`` left as in ``kept``."""
        _, means, covariances = self._unpack(kept)
        found = self._fitted(counts, prior, means if "means" in names else None)
        return self._pack(1.0, found.first, covariances if "covariances" in names else found.second)

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        """Aim at the geometric mean of the states' variances, which one broad state does not dominate."""
        n, _, covariances = self._fitted(counts, np.zeros(self.width))
        shares, spreads = n / n.sum(axis=0), np.sqrt(_diagonal(covariances))
        correlations = (shares * covariances / spreads / spreads.mT).sum(axis=0)
        typical = np.exp((shares * np.log(spreads)).sum(axis=0))
        return strength * self._pack(1.0, 0.0, correlations * typical * typical.mT)

    def learned_prior(self, counts: Floats) -> Floats:
        """Choose the strength by the marginal likelihood of an inverse Wishart prior."""
        unit, (n, _, covariances) = self.pooled_prior(counts, 1.0), self._fitted(counts, np.zeros(self.width))

        def log_normaliser(rows: Floats, scatter: Floats) -> Floats:
            freedom = (rows + self._m + 1)[..., 0] / 2
            volumes = freedom * _log_determinants(scatter)[..., None]
            return (gammaln(freedom - np.arange(self._m) / 2) - volumes / self._m).sum(axis=(-2, -1))

        rows, _, scatter = self._unpack(STRENGTHS[:, None, None] * unit)
        evidence = log_normaliser(rows + n, scatter + n * covariances) - log_normaliser(rows, scatter)
        return unit * STRENGTHS[evidence.sum(axis=1).argmax()]

    def optimism(self, counts: Floats) -> float:
        """Count the parameters, with the correction for small samples that AICc makes."""
        n, m = self._unpack(counts).n, self._m
        behind = self._shared(n) + TINY
        n_parameters = m * np.minimum(n, 1) + m * (m + 1) / 2 * n / np.maximum(behind, 1)
        return float((n_parameters * (1 + (m + 2) / np.maximum(behind - m - 2, 1))).sum())

    @cached_property
    def _ties(self) -> dict[int, Ties]:
        """Under a full covariance, a column that the earlier ones all but fix would be charged twice."""
        found = {place: ties for place, column in enumerate(self._sample.T) if (ties := find_ties(column))}
        if self._is_full and len(found) > 1:
            tied = np.nan_to_num(self._sample[:, list(found)])
            tied -= tied.mean(axis=0)
            unexplained = np.linalg.qr(tied).R.diagonal() ** 2
            is_new = unexplained > _LEAST_UNEXPLAINED * (tied**2).sum(axis=0)[: len(unexplained)]
            return dict(compress(found.items(), is_new))
        return found

    def rounding_gain(self, parameters: Floats, counts: Floats) -> float:
        if not self._ties:
            return 0.0
        _, means, covariances = self._unpack(parameters)
        tables = np.broadcast_arrays(self._unpack(counts).n, means, _diagonal(covariances))
        by_column = np.reshape(tables, (3, len(counts), -1))
        return sum(ties.gain(*by_column[..., place]) for place, ties in self._ties.items())

    def extrapolate(self, before: Floats, after: Floats, momentum: float) -> Floats:
        old, new = self._unpack(before), self._unpack(after)
        variances = _diagonal(new.second)
        growth = (variances / _diagonal(old.second)).clip(0.5, 2) ** (momentum / 2)
        growth = np.maximum(growth, np.sqrt(self._least / variances))
        return self._pack(
            1.0, new.first + momentum * (new.first - old.first), new.second * growth * growth.mT
        )

    def jitter(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        _, means, covariances = self._unpack(parameters)
        return self._pack(1.0, means + 0.05 * _noise(covariances, rng), covariances)

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        """Move twins apart in a random direction, and make one broader than the other."""
        _, means, covariances = self._fitted(counts, self.pooled_prior(counts, 1.0))
        sides = np.where(np.arange(len(origins)) < len(counts), 1.0, -1.0)[:, None, None, None]
        steps = _noise(covariances, rng)[origins] * _SPLIT_STEP / len(self.columns) ** 0.25
        breadths = np.exp(
            _SPLIT_BREADTH * sides * rng.standard_normal(len(counts))[origins, None, None, None]
        )
        n, means = self._unpack(counts).n[origins] / 2, means[origins] + sides * steps
        twins = self._pack(n, n * means, n * (covariances[origins] * breadths + means * means.mT))
        return np.where(is_twin[:, None], twins, counts[origins])

    def merge_losses(self, counts: Floats) -> Floats:
        n, (_, means, covariances) = (
            self._unpack(counts).n,
            self._fitted(counts, self.pooled_prior(counts, 1)),
        )
        volumes, losses = (n[..., 0, 0] * _log_determinants(covariances)).sum(axis=1), []
        for state in range(len(counts) - 1):
            others = slice(state + 1, None)
            both, apart = n[state] + n[others], means[state] - means[others]
            share = n[state] / (both + TINY)
            pooled = share * covariances[state] + (1 - share) * (
                covariances[others] + share * apart * apart.mT
            )
            together = (both[..., 0, 0] * _log_determinants(pooled)).sum(axis=1)
            losses.append((together - volumes[state] - volumes[others]) / 2)
        return np.concatenate(losses)

    def channel(self, parameters: Floats) -> Channel:
        (_, means, covariances), units = self._unpack(parameters), self._units.reshape(-1, self._m, 1)
        covariances = (covariances + covariances.mT) / 2 * (units * units.mT)
        compact = {
            "spherical": covariances[:, 0, 0, 0],
            "diag": covariances[:, :, 0, 0],
            "full": covariances[:, 0],
            "tied": covariances[0, 0],
        }[self.covariance_type]
        means = self._centres + self._units * means.reshape(len(means), -1)
        return Gaussian(self.columns, means, compact, self.covariance_type)

    def parameters_of(self, channel: Gaussian) -> Floats:
        covariances = channel.full_covariances / np.outer(self._units, self._units)
        groups = covariances[:, None] if self._is_full else _diagonal(covariances)[..., None]
        groups = groups + self._least * self._eye * (groups == 0)  # A model may hold a constant column.
        means = (channel.means - self._centres) / self._units
        return self._pack(1.0, means.reshape(*groups.shape[:-1], 1), groups)


def _measure(column: Floats) -> tuple[float, float, float]:
    """Return a column's centre, its unit, and the smallest gap between its values (0 if it is constant).

    The unit is the typical change from one step to the next. Outliers do not move it, and neither does the
    distance between states that last.
    """
    values = np.ascontiguousarray(column)
    values = values[~np.isnan(values)]
    changes = np.abs(np.diff(values))
    changes = changes[changes > 0]
    if not len(changes):
        value = float(values[0]) if len(values) else 0.0
        return value, abs(value) or 1.0, 0.0
    stride = len(values) // _MEASURED_ROWS + 1
    unit = max(np.quantile(changes[::stride], 0.25) * 2, 1e-40 * changes.max())
    gaps = np.append(np.diff(np.unique(values[::stride])), changes)
    gap = gaps[gaps > RESOLUTION * unit].min()
    return float(np.median(values[::stride])), float(unit), float(gap)


def _diagonal(matrices: Floats) -> Floats:
    return matrices if matrices.shape[-1] == 1 else matrices.diagonal(0, -2, -1)[..., None]


def _log_determinants(matrices: Floats) -> Floats:
    return np.log(matrices[..., 0, 0]) if matrices.shape[-1] == 1 else np.linalg.slogdet(matrices)[1]


def _noise(covariances: Floats, rng: np.random.Generator) -> Floats:
    return np.linalg.cholesky(covariances) @ rng.standard_normal((*covariances.shape[:-1], 1))


def _at_least(covariances: Floats, least: Floats) -> Floats:
    """Raise the variance in each direction in which it is below that of ``diag(least)``."""
    if covariances.shape[-1] == 1:
        return np.maximum(covariances, least)
    scales = np.sqrt(least) * np.sqrt(least).mT
    values, vectors = np.linalg.eigh(covariances / scales)
    return covariances + (vectors * np.maximum(1 - values, 0)[..., None, :]) @ vectors.mT * scales
