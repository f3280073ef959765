"""Normal columns, with any type of covariance."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, ndtr

import psrf_hmm.models.emissions.normals as normals
from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.models.emissions.base import STRENGTHS, TINY, Channel, Tails
from psrf_hmm.models.emissions.ranges import GIVEN, POSITIVE, REAL
from psrf_hmm.models.emissions.ties import MEASURED_ROWS, RESOLUTION, Ties, find_ties, measure
from psrf_hmm.models.parameters import as_numbers
from psrf_hmm.storage.records import Record

COVARIANCE_TYPES = ("spherical", "diag", "full", "tied")
_LEAST_VARIANCE = RESOLUTION**2  # in standard units
_ROUNDING = 2e-11  # A variance below this share of the mean square would be mostly rounding error.
_SMALLEST_UNIT = 1e-140  # The square of less would underflow.
_NEGLIGIBLE = 1e-30  # So small a share of a count changes nothing.
_SPLIT_STEP = 0.5  # standard deviations
_SPLIT_BREADTH = 0.3  # The typical logarithm of the factor on a variance.


class _Moments(NamedTuple):
    n: Floats  # (k, g, 1, 1)
    first: Floats  # (k, g, m, 1)
    second: Floats  # (k, g, m, m)


class Gaussian(Channel):
    """Normal columns, with ``means`` (k, d) and ``covariances`` in one of hmmlearn's shapes.

    They are (k,) for "spherical", (k, d) for "diag", (k, d, d) for "full" and (d, d) for "tied". Without a
    ``covariance_type`` the number of axes chooses among the first three. A column with the same mean and no
    variance in every state is constant: it adds nothing to a score, or -inf if it changes.

    For EM the columns form g independent groups of m: d groups of one if the covariance is diagonal or
    spherical, and otherwise one group. The counts of a group are its number of rows, their sum and their sum
    of squares (m, m). Its table is 1, the mean and the covariance. All are in standard units, which follow
    the data's, so that no fit depends on the units of a column. Priors shrink covariances alone.
    """

    kind, parameters = "gaussian", {"means": REAL, "covariances": POSITIVE, "covariance_type": GIVEN}
    covariances: Floats
    covariance_type: str
    _spreads: Floats
    _varies: Flags
    _correlations: Floats | None
    _n_terms = 0  # Those of a regression, if these are its residuals.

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
        for state, column in zip(*((variances <= 0) & varies).nonzero(), strict=True):
            raise InputError(
                f"State {state} has variance {variances[state, column]} in column {self.columns[column]}. "
                "Give a positive one."
            )
        self._set(covariances=given, covariance_type=covariance_type, _varies=varies)
        self._set(n_parameters=k * d + (given.size // d * (d + 1) // 2 if has_matrices else given.size))
        self._set(_spreads=np.sqrt(variances))
        self._correlations = normals.checked_correlations(given, self._spreads) if has_matrices else None

    @property
    def spreads(self) -> Floats:
        return self._spreads

    @property
    def full_covariances(self) -> Floats:
        k, d = self.means.shape
        if self._correlations is None:
            return self.covariances.reshape(k, -1, 1) * np.eye(d)
        return np.broadcast_to(self.covariances, (k, d, d)).copy()

    def _logs(self, own: Floats) -> Floats:
        if np.count_nonzero(self._varies) == len(self.columns):
            return normals.log_densities(own, self.means, self._spreads, self._correlations)
        values, spreads = np.where(self._varies, own, np.nan), np.where(self._varies, self._spreads, 1.0)
        logs = normals.log_densities(values, self.means, spreads, self._correlations)
        logs[:, (~np.isnan(own) & (own != self.means[0]))[:, ~self._varies].any(axis=1)] = -np.inf
        return logs

    @np.errstate(all="ignore")
    def tails(self, values: Floats) -> Tails:
        scores, at = (values - self.means) / self._spreads, (values == self.means) & ~self._varies
        return Tails(np.where(at, 0.0, ndtr(scores)), 1.0 * at, np.where(at, 0.0, ndtr(-scores)))

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        noise = rng.normal(size=(len(states), len(self.columns)))
        if self._correlations is not None:
            for state, lower in enumerate(np.linalg.cholesky(self._correlations)):
                noise[states == state] @= lower.T
        return self.means[states] + noise * self._spreads[states]

    @classmethod
    def read_field(cls, record: Record, name: str) -> Any:
        return (
            record.optional(name, "full") if name == "covariance_type" else super().read_field(record, name)
        )

    @classmethod
    def blanks(cls, columns: list[int], labels: Mapping[int, Any], settings: Mapping[str, Any]) -> list[Self]:
        form, eye = settings["covariance_type"], np.eye(len(columns))
        units: Any = {"spherical": [1.0], "diag": [eye.diagonal()], "full": [eye], "tied": eye}
        return [cls(columns, np.zeros((1, len(columns))), units[form], form)]

    def prepared(self, own: Floats, is_smoothed: bool) -> Self:
        """Measure the units. No variance will fall below a millionth of the unit's square.

        If ``is_smoothed``, none will give a value of a rounded column more than a probability of 1 would.
        """
        channel = copy(self)
        channel._measure(own, is_smoothed)
        return channel

    def _measure(self, own: Floats, is_smoothed: bool) -> None:
        self._is_full = self._correlations is not None
        self._m = m = len(self.columns) if self._is_full else 1
        self._g, self._eye = len(self.columns) // m, np.eye(m)
        self._width = self._g * (1 + m + m * m)
        self._centres, units, gaps = np.array(list(map(measure, own.T))).T
        if self.covariance_type == "spherical":
            varies = gaps > 0 if gaps.any() else slice(None)
            units, gaps = np.full_like(units, units[varies].max()), np.full_like(gaps, gaps[varies].min())
        if units.min() < _SMALLEST_UNIT:
            raise InputError(
                f"Column {self.columns[units.argmin()]} varies by about {units.min():.0e}, too little for "
                "its variance to be held. Multiply it by a large number."
            )
        least = np.maximum(is_smoothed * (gaps / units) ** 2 / (2 * np.pi), _LEAST_VARIANCE)
        self._units, self._least = units, least.reshape(-1, m, 1)
        self._sample = self.encode(own[:: len(own) // MEASURED_ROWS + 1])

    def _unpack(self, table: Floats) -> _Moments:
        lead, g, m = table.shape[:-1], self._g, self._m
        return _Moments(
            table[..., :g, None, None],
            table[..., g : g + g * m].reshape(*lead, g, m, 1),
            table[..., g + g * m :].reshape(*lead, g, m, m),
        )

    def _pack(self, n: Floats | float, first: Floats | float, second: Floats) -> Floats:
        table = np.empty((*second.shape[:-3], self._width))
        parts = self._unpack(table)
        parts.n[...], parts.first[...], parts.second[...] = n, first, second
        return table

    def with_table(self, table: Floats) -> Self:
        (_, means, covariances), units = self._unpack(table), self._units.reshape(-1, self._m, 1)
        covariances = (covariances + covariances.mT) / 2 * (units * units.mT)
        compact = {
            "spherical": covariances[:, 0, 0, 0],
            "diag": covariances[:, :, 0, 0],
            "full": covariances[:, 0],
            "tied": covariances[0, 0],
        }[self.covariance_type]
        means = self._centres + self._units * means.reshape(len(means), -1)
        return type(self)(self.columns, means, compact, self.covariance_type)

    def table(self) -> Floats:
        covariances = self.full_covariances / np.outer(self._units, self._units)
        groups = covariances[:, None] if self._is_full else normals.diagonal(covariances)[..., None]
        groups = groups + self._least * self._eye * (groups == 0)  # A model may hold a constant column.
        means = (self.means - self._centres) / self._units
        return self._pack(1.0, means.reshape(*groups.shape[:-1], 1), groups)

    def encode(self, own: Floats) -> Floats:
        values = own - self._centres
        values /= self._units
        return values

    def log_base(self, own: Floats) -> Floats | float:
        logs = -np.log(self._units)
        return float(logs.sum()) if normals.is_complete(own) else (own == own) @ logs

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        g, d = self._g, len(self.columns)
        means, covariances = table[:, g : g + d], table[:, g + d :]
        if self._m == 1:
            return normals.log_densities(values, means, np.sqrt(covariances), None)
        spreads = np.sqrt(covariances[:, :: d + 1])
        correlations = covariances.reshape(-1, d, d) / spreads[:, None] / spreads[..., None]
        return normals.log_densities(values, means, spreads, correlations)

    def statistics(self, table: Floats, values: Floats, posteriors: Floats) -> Floats:
        if self._m == 1:
            return normals.column_moments(values, posteriors).reshape(len(table), -1)
        _, means, covariances = self._unpack(table)
        moments = normals.joint_moments(values, posteriors, means[:, 0, :, 0], covariances[:, 0])[:, None]
        return self._pack(moments[..., :1, :1], moments[..., 1:, :1], moments[..., 1:, 1:])

    def neutral(self, k: int) -> Floats:
        return self._pack(1.0, 0.0, np.tile(self._eye, (k, self._g, 1, 1)))

    def _shared(self, values: Floats) -> Floats:
        """Sum over the states or the groups that share a covariance."""
        axis = {"tied": 0, "spherical": 1}.get(self.covariance_type)
        return values if axis is None else np.broadcast_to(values.sum(axis, keepdims=True), values.shape)

    def _fitted(self, counts: Floats, prior: Floats, means: Floats | None = None) -> _Moments:
        """Return the rows behind each covariance, the means unless they are given, and the covariances."""
        (n, sums, squares), (imagined, _, spread) = self._unpack(counts), self._unpack(prior)
        n = n + TINY
        found = sums / n
        scatter = squares - sums * found.mT + spread
        if means is not None:
            scatter += n * (means - found) * (means - found).mT
        weight = self._shared(n + imagined)
        least = np.maximum(self._least, _ROUNDING * normals.diagonal(self._shared(squares)) / weight)
        covariances = normals.at_least(self._shared(scatter) / weight, least)
        return _Moments(weight, found if means is None else means, covariances)

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        return self._pack(1.0, *self._fitted(counts, prior)[1:])

    def maximise_keeping(self, counts: Floats, prior: Floats, kept: Floats, names: Collection[str]) -> Floats:
        """Do as ``maximise``, with the "means" or "covariances" among ``names`` left as in ``kept``."""
        _, means, covariances = self._fitted(
            counts, prior, self._unpack(kept).first if "means" in names else None
        )
        return self._pack(1.0, means, self._unpack(kept).second if "covariances" in names else covariances)

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        """Aim at the geometric mean of the states' variances, which one broad state does not dominate."""
        if strength < _NEGLIGIBLE and strength < _NEGLIGIBLE * counts[:, : self._g].min():
            return np.zeros(self._width)
        n, _, covariances = self._fitted(counts, np.zeros(self._width))
        shares, spreads = n / n.sum(axis=0), np.sqrt(normals.diagonal(covariances))
        correlations = (shares * covariances / spreads / spreads.mT).sum(axis=0)
        typical = np.exp((shares * np.log(spreads)).sum(axis=0))
        return strength * self._pack(1.0, 0.0, correlations * typical * typical.mT)

    def learned_prior(self, counts: Floats) -> Floats:
        """Choose the strength by the marginal likelihood of an inverse Wishart prior."""
        unit, (n, _, covariances) = (
            self.pooled_prior(counts, 1.0),
            self._fitted(counts, np.zeros(self._width)),
        )

        def log_normaliser(rows: Floats, scatter: Floats) -> Floats:
            freedom = (rows + self._m + 1)[..., 0] / 2
            volumes = freedom * normals.log_determinants(scatter)[..., None]
            return (gammaln(freedom - np.arange(self._m) / 2) - volumes / self._m).sum(axis=(-2, -1))

        rows, _, scatter = self._unpack(STRENGTHS[:, None, None] * unit)
        evidence = log_normaliser(rows + n, scatter + n * covariances) - log_normaliser(rows, scatter)
        return unit * STRENGTHS[evidence.sum(axis=1).argmax()]

    def optimism(self, counts: Floats) -> float:
        """Count the parameters, with the correction for small samples that AICc makes."""
        n, m, q = self._unpack(counts).n, self._m, 1 + self._n_terms
        behind = self._shared(n) + TINY
        n_parameters = m * np.minimum(n, q) + m * (m + 1) / 2 * n / np.maximum(behind, 1)
        return float((n_parameters * (1 + (m + q + 1) / np.maximum(behind - m - q - 1, 1))).sum())

    @cached_property
    def _ties(self) -> dict[int, Ties]:
        return find_ties(self._sample, self._is_full)

    def rounding_gain(self, table: Floats, counts: Floats) -> float:
        if not self._ties:
            return 0.0
        _, means, covariances = self._unpack(table)
        n, variances = self._unpack(counts).n, normals.diagonal(covariances)
        n, means, variances = np.reshape(np.broadcast_arrays(n, means, variances), (3, len(counts), -1)).mT
        gain = 0.0
        for at, ties in self._ties.items():
            densities = np.exp(-((ties.values[:, None] - means[at]) ** 2) / (2 * variances[at]))
            gain += ties.gain(n[at], densities / np.sqrt(2 * np.pi * variances[at]))
        return gain

    def extrapolate(self, before: Floats, after: Floats, momentum: float) -> Floats:
        old, new = self._unpack(before), self._unpack(after)
        variances = normals.diagonal(new.second)
        growth = (variances / normals.diagonal(old.second)).clip(0.5, 2) ** (momentum / 2)
        growth = np.maximum(growth, np.sqrt(self._least / variances))
        return self._pack(
            1.0, new.first + momentum * (new.first - old.first), new.second * growth * growth.mT
        )

    def jitter(self, table: Floats, rng: np.random.Generator) -> Floats:
        _, means, covariances = self._unpack(table)
        return self._pack(1.0, means + 0.05 * normals.noise(covariances, rng), covariances)

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        """Move twins apart in a random direction, and make one broader than the other."""
        _, means, covariances = self._fitted(counts, self.pooled_prior(counts, 1.0))
        sides = np.where(np.arange(len(origins)) < len(counts), 1.0, -1.0)[:, None, None, None]
        steps = normals.noise(covariances, rng)[origins] * _SPLIT_STEP / len(self.columns) ** 0.25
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
        volumes, losses = (n[..., 0, 0] * normals.log_determinants(covariances)).sum(axis=1), []
        for state in range(len(counts) - 1):
            others = slice(state + 1, None)
            both, apart = n[state] + n[others], means[state] - means[others]
            share = n[state] / (both + TINY)
            pooled = share * covariances[state] + (1 - share) * (
                covariances[others] + share * apart * apart.mT
            )
            together = (both[..., 0, 0] * normals.log_determinants(pooled)).sum(axis=1)
            losses.append((together - volumes[state] - volumes[others]) / 2)
        return np.concatenate(losses)
