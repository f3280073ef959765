"""Mixtures of normal distributions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.models.emissions.base import Channel, draw_indices
from psrf_hmm.models.emissions.gaussian import Gaussian
from psrf_hmm.models.parameters import as_distributions, as_numbers
from psrf_hmm.storage.records import Record


class GaussianMixture(Channel):
    """Normal components, with ``weights`` (k, m), ``means`` (k, m, d) and ``covariances`` (k, m, d, d).

    The attribute ``means`` is each state's overall mean, and ``component_means`` is the argument. The
    ``covariance_type`` is the form to which the matrices were held, which sets the number of parameters.
    With "tied", the components of a state share one.
    """

    kind, parameters = "gaussian_mixture", ("weights", "component_means", "covariances", "covariance_type")
    weights: Floats
    component_means: Floats
    covariances: Floats
    covariance_type: str

    def __init__(
        self,
        columns: Iterable[int] | None,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
    ) -> None:
        weights = as_distributions(weights, "weights", ("n_states", "n_components"))
        means = as_numbers(means, "means", (*weights.shape, "n_columns"))
        k, m, d = means.shape
        covariances = as_numbers(covariances, "covariances", (k, m, d, d))
        self._set_columns(columns, np.einsum("km,kmd->kd", weights, means))
        self._components = Gaussian(self.columns, means.reshape(-1, d), covariances.reshape(-1, d, d), "full")
        self._set(weights=weights, component_means=means, covariances=covariances)
        sizes = {"spherical": m, "diag": m * d, "full": m * d * (d + 1) // 2, "tied": d * (d + 1) // 2}
        if not isinstance(covariance_type, str) or covariance_type not in sizes:
            raise InputError(f"covariance_type is {covariance_type!r}. Give one of {list(sizes)}.")
        self._set(covariance_type=covariance_type, n_parameters=k * (m - 1 + m * d + sizes[covariance_type]))

    @property
    def full_covariances(self) -> Floats:
        return mixed_covariances(self.weights, self.component_means, self.covariances)

    def _logs(self, own: Floats) -> Floats:
        logs = self._components._logs(own).reshape(*self.weights.shape, len(own))
        return logsumexp(logs + np.log(self.weights)[..., None], axis=1)

    @classmethod
    def read_field(cls, record: Record, name: str) -> Any:
        return Gaussian.read_field(record, name)

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return self._components.sample(
            states * self.weights.shape[1] + draw_indices(self.weights, states, rng), rng
        )


def mixed_covariances(weights: Floats, means: Floats, covariances: Floats) -> Floats:
    """Return the covariances (n, d, d) of n mixtures with ``weights`` (n, m).

    The components' ``means`` (m, d) and ``covariances`` (m, d, d) may have a first axis of n too.
    """
    apart = means - weights[:, None] @ means
    within = np.einsum("...m,...mij->...ij", weights, covariances)
    return within + (apart * weights[:, :, None]).mT @ apart
