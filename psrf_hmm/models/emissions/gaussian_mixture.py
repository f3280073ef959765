"""Mixtures of normal distributions. A ``Gaussian`` with a state for each component does most of the work."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Flags, Floats, Indices, normalised_rows
from psrf_hmm.errors import InputError
from psrf_hmm.models.emissions.base import TINY, Channel, Tails, draw_indices
from psrf_hmm.models.emissions.dirichlet import MultinomialRows, perturbed
from psrf_hmm.models.emissions.gaussian import COVARIANCE_TYPES, Gaussian
from psrf_hmm.models.emissions.ranges import GIVEN, POSITIVE, PROBABILITY, REAL
from psrf_hmm.models.parameters import as_distributions, as_numbers
from psrf_hmm.storage.records import Record

_WEIGHTS = MultinomialRows()
_JITTER = 12  # times that of a state


class _Components(Gaussian):
    """Gaussians of which each ``n_tied`` in a row share a covariance."""

    n_tied = 1

    def _shared(self, values: Floats) -> Floats:
        if self.n_tied == 1:
            return super()._shared(values)
        return values.reshape(-1, self.n_tied, *values.shape[1:]).sum(axis=1).repeat(self.n_tied, axis=0)


class GaussianMixture(Channel):
    """Normal components, with ``weights`` (k, m), ``means`` (k, m, d) and ``covariances`` (k, m, d, d).

    The covariances may also come in hmmlearn's shape for their type: (k, m) if "spherical", (k, m, d) if
    "diag", and (k, d, d) if "tied", where a state's components share one. ``compact`` has that shape. The
    attribute ``means`` is each state's overall mean, and ``component_means`` is the argument.

    For each component in turn, EM's table and counts hold its weight and then its row as a ``Gaussian``.
    """

    kind = "gaussian_mixture"
    parameters = {
        "weights": PROBABILITY,
        "component_means": REAL,
        "covariances": POSITIVE,
        "covariance_type": GIVEN,
    }
    weights: Floats
    component_means: Floats
    covariances: Floats
    compact: Floats
    covariance_type: str
    n_mix: int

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
        self._components = _Components(self.columns, means.reshape(-1, d), each.reshape(-1, *each.shape[2:]))
        self._components._set(n_tied=m if form == "tied" else 1)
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

    @classmethod
    def read_field(cls, record: Record, name: str) -> Any:
        return Gaussian.read_field(record, name)

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return self._components.sample(states * self.n_mix + draw_indices(self.weights, states, rng), rng)

    @classmethod
    def blanks(cls, columns: list[int], labels: Mapping[int, Any], settings: Mapping[str, Any]) -> list[Self]:
        m, d = settings.get("n_mix", 1), len(columns)
        parameters = np.full((1, m), 1 / m), np.zeros((1, m, d)), np.tile(np.eye(d), (1, m, 1, 1))
        return [cls(columns, *parameters, settings["covariance_type"])]

    def prepared(self, own: Floats, is_smoothed: bool) -> Self:
        channel = copy(self)
        channel._components = self._components.prepared(own, is_smoothed)
        return channel

    def _parts(self, table: Floats) -> tuple[Floats, Floats]:
        """Return the weights (k, m), and a row for each of the k × m components."""
        rows = table.reshape(-1, table.shape[-1] // self.n_mix)
        return rows[:, 0].reshape(-1, self.n_mix), rows[:, 1:]

    def _joined(self, weights: Floats, rows: Floats) -> Floats:
        return np.concatenate([weights.reshape(-1, 1), rows], axis=1).reshape(len(weights), -1)

    def table(self) -> Floats:
        return self._joined(self.weights, self._components.table())

    def with_table(self, table: Floats) -> Self:
        weights, rows = self._parts(table)
        found, shape = self._components.with_table(rows), (*weights.shape, len(self.columns))
        means, matrices = found.means.reshape(shape), found.full_covariances.reshape(*shape, -1)
        matrices = matrices[:, 0] if self.covariance_type == "tied" else matrices
        return type(self)(self.columns, weights, means, matrices, self.covariance_type)

    def encode(self, own: Floats) -> Floats:
        return self._components.encode(own)

    def log_base(self, own: Floats) -> Floats | float:
        return self._components.log_base(own)

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        weights, rows = self._parts(table)
        return mixed_logs(weights, self._components.log_densities(rows, values))

    def statistics(self, table: Floats, values: Floats, posteriors: Floats) -> Floats:
        weights, rows = self._parts(table)
        shares = shared_out(weights, self._components.log_densities(rows, values), posteriors)
        totals = shares.sum(axis=1).reshape(weights.shape)
        return self._joined(totals, self._components.statistics(rows, values, shares.T))

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        return self.maximise_keeping(counts, prior, counts, ())

    def maximise_keeping(self, counts: Floats, prior: Floats, kept: Floats, names: Collection[str]) -> Floats:
        (n, sums), (imagined, priors) = self._parts(counts), self._parts(prior + 0 * counts)
        weights, rows = self._parts(kept)
        weights = weights if "weights" in names else normalised_rows(n + imagined)
        return self._joined(weights, self._components.maximise_keeping(sums, priors, rows, names))

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        prior = self._components.pooled_prior(self._parts(counts)[1], strength)
        return np.tile(np.append(strength / self.n_mix, prior), self.n_mix)

    def learned_prior(self, counts: Floats) -> Floats:
        return np.tile(np.append(1.0, self._components.learned_prior(self._parts(counts)[1])), self.n_mix)

    def allowed(self, table: Floats) -> Flags:
        weights, rows = self._parts(table)
        return self._joined(weights, np.ones(rows.shape)) > 0

    def optimism(self, counts: Floats) -> float:
        n, sums = self._parts(counts)
        return self._components.optimism(sums) + float(np.minimum(n, 1).sum()) * (1 - 1 / self.n_mix)

    def rounding_gain(self, table: Floats, counts: Floats) -> float:
        return self._components.rounding_gain(self._parts(table)[1], self._parts(counts)[1])

    def extrapolate(self, before: Floats, after: Floats, momentum: float) -> Floats:
        weights, rows = zip(self._parts(before), self._parts(after), strict=True)
        return self._joined(
            _WEIGHTS.extrapolate(*weights, momentum), self._components.extrapolate(*rows, momentum)
        )

    def neutral(self, k: int) -> Floats:
        m = self.n_mix
        return self._joined(np.full((k, m), 1 / m), self._components.neutral(k * m))

    def jitter(self, table: Floats, rng: np.random.Generator) -> Floats:
        """A start's components are all alike, and EM would be slow to part them after the usual noise."""
        weights, rows = self._parts(table)
        return self._joined(weights, rows + _JITTER * (self._components.jitter(rows, rng) - rows))

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        """Split each component of a twin, and share it out unevenly."""
        (n, sums), m = self._parts(counts), self.n_mix
        places = (m * origins[:, None] + np.arange(m)).ravel()
        sums = self._components.split(sums, places, is_twin.repeat(m), rng)
        factors = perturbed(np.ones((len(origins), m)), is_twin[:, None], rng)
        return self._joined(n[origins] * factors / (1 + is_twin[:, None]), sums * factors.reshape(-1, 1))

    def merge(self, first: Floats, second: Floats) -> Floats:
        """Of two states' components, pool the pair that loses least, until ``n_mix`` are left."""
        untied, merged = copy(self._components), []
        untied._set(n_tied=1)
        for both in np.hstack([first, second]):
            rows = both.reshape(2 * self.n_mix, -1)
            while len(rows) > self.n_mix:
                pairs = np.transpose(np.triu_indices(len(rows), 1))
                kept, gone = pairs[untied.merge_losses(rows[:, 1:]).argmin()]
                rows[kept] += rows[gone]
                rows = np.delete(rows, gone, axis=0)
            merged.append(rows.ravel())
        return np.array(merged)

    def merge_losses(self, counts: Floats) -> Floats:
        """Suppose that each component is pooled with the other state's nearest."""
        n, sums = self._parts(counts)
        losses = np.zeros((n.size, n.size))
        losses[np.triu_indices(n.size, 1)] = self._components.merge_losses(sums)
        losses = (losses + losses.T).reshape(n.shape * 2).min(axis=3).sum(axis=1)
        return (losses + losses.T)[np.triu_indices(len(n), 1)] / 2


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
