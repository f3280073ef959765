"""Mixtures of normal distributions."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import squareform

from psrf_hmm.arrays import Flags, Floats, Indices, normalised_rows
from psrf_hmm.errors import InputError
from psrf_hmm.models.emissions.base import TINY, Tails, draw_indices, pairs_of
from psrf_hmm.models.emissions.dirichlet import perturbed
from psrf_hmm.models.emissions.gaussian import COVARIANCE_TYPES, Gaussian
from psrf_hmm.models.emissions.least_squares import LeastSquares
from psrf_hmm.models.emissions.ranges import GIVEN, POSITIVE, REAL, SHARES
from psrf_hmm.models.parameters import as_distributions, as_numbers


class GaussianMixture(LeastSquares):
    """Normal components, with ``weights`` (k, m), ``means`` (k, m, d) and ``covariances`` (k, m, d, d).

    The covariances may also come in hmmlearn's shape for their type: (k, m) if "spherical", (k, m, d) if
    "diag", and (k, d, d) if "tied", where a state's components share one. ``compact`` has that shape. The
    attribute ``means`` is each state's overall mean, and ``component_means`` is the argument.
    """

    kind = "gaussian_mixture"
    parameters = {
        "weights": SHARES,
        "component_means": REAL,
        "covariances": POSITIVE,
        "covariance_type": GIVEN,
    }
    weights: Floats
    component_means: Floats
    covariances: Floats
    compact: Floats
    n_mix: int
    _n_spare = _tied_axis = 1  # In EM's table and counts, each component's row ends with its weight.

    def __init__(
        self,
        columns: Iterable[int] | None,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
    ) -> None:
        weights = as_distributions(weights, "weights", ("n_states", "n_mix"))
        means = as_numbers(means, "means", (*weights.shape, "n_columns"))
        k, m, d = means.shape
        matrices, compact, form = _in_both_shapes(covariances, covariance_type, k, m, d)
        self._set_columns(columns, np.einsum("km,kmd->kd", weights, means))
        each = matrices if form == "tied" else compact
        self._components = Gaussian(self.columns, means.reshape(-1, d), each.reshape(-1, *each.shape[2:]))
        n_spreads = compact.size // d * (d + 1) // 2 if form in ("full", "tied") else compact.size
        self._set(weights=weights, component_means=means, covariances=matrices, compact=compact, n_mix=m)
        self._set(covariance_type=form, n_parameters=k * (m - 1) + means.size + n_spreads)

    @property
    def full_covariances(self) -> Floats:
        return mixed_covariances(self.weights, self.component_means, self.covariances)

    def _logs(self, own: Floats) -> Floats:
        return mixed_logs(self.weights, self._components._logs(own))

    def tails(self, values: Floats) -> Tails:
        values = values + 0 * self.means
        parts = np.array(self._components.tails(values.repeat(self.n_mix, axis=-2)))
        parts = parts.reshape(*parts.shape[:-2], *self.component_means.shape)
        return Tails(*(parts * self.weights[..., None]).sum(axis=-2))

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return self._components.sample(states * self.n_mix + draw_indices(self.weights, states, rng), rng)

    @classmethod
    def blanks(cls, columns: list[int], labels: Mapping[int, Any], settings: Mapping[str, Any]) -> list[Self]:
        m, d = settings.get("n_mix", 1), len(columns)
        parameters = np.full((1, m), 1 / m), np.zeros((1, m, d)), np.tile(np.eye(d), (1, m, 1, 1))
        return [cls(columns, *parameters, settings["covariance_type"])]

    def table(self) -> Floats:
        table = self._table_of(self._components.means[..., None], self._components.full_covariances)
        table[:, self._shares] = self.weights
        return table

    @property
    def _shares(self) -> slice:
        return slice(self._width - 1, None, self._width)

    def with_table(self, table: Floats) -> Self:
        (means, compact), weights = self._in_units(table), table[:, self._shares]
        means, compact = means.reshape(*weights.shape, -1), compact.reshape(weights.shape + compact.shape[1:])
        compact = compact[:, 0] if self.covariance_type == "tied" else compact
        return type(self)(self.columns, weights, means, compact, self.covariance_type)

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        return mixed_logs(table[:, self._shares], super().log_densities(table, values))

    def statistics(self, table: Floats, values: Floats, posteriors: Floats) -> Floats:
        shares = shared_out(table[:, self._shares], super().log_densities(table, values), posteriors)
        rows = np.column_stack([super().statistics(table, values, shares.T), shares.sum(axis=1)])
        return rows.reshape(len(table), -1)

    def maximise(self, counts: Floats, prior: Floats, kept: Any = None, names: Any = ()) -> Floats:
        table, at = super().maximise(counts, prior, kept, names), self._shares
        table[:, at] = kept[:, at] if "weights" in names else normalised_rows((counts + prior)[:, at])
        return table

    def learned_prior(self, counts: Floats) -> Floats:
        prior = super().learned_prior(counts)
        prior[self._shares] = 1.0
        return prior

    def allowed(self, table: Floats) -> Flags:
        return (table > 0) | (np.arange(1, table.shape[1] + 1) % self._width > 0)

    def optimism(self, counts: Floats) -> float:
        return super().optimism(counts) + np.minimum(counts[:, self._shares], 1).sum() * (1 - 1 / self.n_mix)

    def jitter(self, table: Floats, rng: np.random.Generator) -> Floats:
        """Set a state's components well apart. From near each other, EM may take forever to part them."""
        _, means, covariances = self._unpack(table := table.copy())
        noise = rng.normal(size=means.shape)
        noise = (noise - noise.mean(axis=1, keepdims=True)) / (noise.std(axis=1, keepdims=True) + TINY)
        means += 0.8 * np.linalg.cholesky(covariances) @ noise
        covariances *= 1 - 0.8**2
        return table

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        """Split each component of a twin, and share it out unevenly."""
        rows, twins = super().split(counts, origins, is_twin, rng), is_twin[:, None]
        rows[:, self._shares] = counts[origins, self._shares] / (1 + twins)
        return rows * perturbed(np.ones((len(rows), self.n_mix)), twins, rng).repeat(self._width, axis=1)

    def merge(self, first: Floats, second: Floats) -> Floats:
        """Pool the pair of components that loses least until ``n_mix`` are left. Rounding settles ties."""
        merged = []
        for rows in np.hstack([first, second]).reshape(len(first), -1, self._width):
            while len(rows) > self.n_mix:
                kept, gone = pairs_of(len(rows))[:, super().merge_losses(rows).round(6).argmin()]
                rows[kept] += rows[gone]
                rows = np.delete(rows, gone, axis=0)
            merged.append(rows.ravel())
        return np.array(merged)

    def merge_losses(self, counts: Floats) -> Floats:
        """Suppose that each component is pooled with the other state's nearest."""
        losses = squareform(super().merge_losses(counts.reshape(-1, self._width)))
        losses = losses.reshape((len(counts), self.n_mix) * 2).min(axis=3).sum(axis=1)
        return squareform(losses + losses.T, checks=False) / 2


def _in_both_shapes(covariances: Any, form: str, k: int, m: int, d: int) -> tuple[Floats, Floats, str]:
    """Return the matrices, their compact form, and their type, which is looser if they lack the given one."""
    if not isinstance(form, str) or form not in COVARIANCE_TYPES:
        raise InputError(f"covariance_type is {form!r}. Give one of {list(COVARIANCE_TYPES)}.")
    if form != "full" and np.array(covariances, object).ndim < 4:
        shape = {"spherical": (k, m), "diag": (k, m, d), "tied": (k, d, d)}[form]
        compact = as_numbers(covariances, f"covariances ({form})", shape)
        matrices = compact[:, None] if form == "tied" else compact.reshape(k, m, -1, 1) * np.eye(d)
        return np.broadcast_to(matrices, (k, m, d, d)), compact, form
    matrices = as_numbers(covariances, "covariances", (k, m, d, d))
    if form == "full":
        return matrices, matrices, form
    forms = {"spherical": matrices[..., 0, 0], "diag": matrices.diagonal(0, 2, 3), "tied": matrices[:, 0]}
    if (_in_both_shapes(forms[form], form, k, m, d)[0] == matrices).all():
        return matrices, forms[form], form
    return _in_both_shapes(matrices, "diag" if form == "spherical" else "full", k, m, d)


def _scaled(weights: Floats, logs: Floats) -> tuple[Floats, Floats]:
    """Return each component's weighted density over its state's largest (k, m, n), and the log of that."""
    logs = logs.reshape(*weights.shape, -1)
    logs += np.log(weights)[..., None]
    peaks = logs.max(axis=1, initial=-1 / TINY)
    logs -= peaks[:, None]
    return np.exp(logs, out=logs), peaks


@np.errstate(all="ignore")
def mixed_logs(weights: Floats, logs: Floats) -> Floats:
    """Return the states' log-densities (k, n), given their components' (k × m, n), which are overwritten."""
    densities, peaks = _scaled(weights, logs)
    peaks += np.log(densities.sum(axis=1))
    return peaks


@np.errstate(all="ignore")
def shared_out(weights: Floats, logs: Floats, posteriors: Floats) -> Floats:
    """Return the components' posteriors (k × m, n) in place of their ``logs``, given the states' (n, k)."""
    densities, _ = _scaled(weights, logs)
    densities *= (posteriors.T / densities.sum(axis=1).clip(1))[:, None]
    return densities.reshape(logs.shape)


def mixed_covariances(weights: Floats, means: Floats, covariances: Floats) -> Floats:
    """Return the covariances (n, d, d) of n mixtures with ``weights`` (n, m).

    The components' ``means`` (m, d) and ``covariances`` (m, d, d) may have a first axis of n too.
    """
    apart = means - weights[:, None] @ means
    within = np.einsum("...m,...mij->...ij", weights, covariances)
    return within + (apart * weights[:, :, None]).mT @ apart
