"""What all regressions share: their coefficients, and the standard form of their terms."""

from abc import abstractmethod
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory
from psrf_hmm.models.emissions.base import Channel, Tails, standardised
from psrf_hmm.models.emissions.ranges import GIVEN, REAL
from psrf_hmm.models.parameters import as_numbers

_COLLINEAR = 1e-13  # A combination of standardised terms that has less variance is constant.


class Regression(Channel):
    """A ``base`` channel with p linear predictors, ``intercepts`` (k, p) + ``coefficients`` (k, p, m) @ z.

    ``centres`` (m,) are typical terms: after a fit, their means. The attribute ``base`` is the distribution
    there, and gives ``means``, ``full_covariances`` and ``tails``. ``given`` returns it at any other terms.

    EM sees the terms centred and whitened, so it does not depend on their units, offsets or correlations.
    Its ``values`` are the modelled columns and then the design, which is a 1 and those terms.
    """

    parameters = {"base": GIVEN, "intercepts": REAL, "coefficients": REAL, "centres": GIVEN}
    _suits: ClassVar[str]  # An attribute that the base must have.
    _is_blank = False
    base: Any
    intercepts: Floats
    coefficients: Floats
    centres: Floats
    n_terms: int

    def __init__(
        self, columns: Any, base: Any, intercepts: ArrayLike, coefficients: ArrayLike, centres: ArrayLike
    ) -> None:
        if not hasattr(base, self._suits) or (columns is not None and tuple(columns) != base.columns):
            raise InputError(f"A {self.kind} cannot have {base!r} as its base. Build it with regressed.")
        (k, p), m = self._predictors_of(base).shape, np.size(centres)
        self._set(base=base, n_terms=m, is_discrete=base.is_discrete, lowest=base.lowest)
        self._set(coefficients=as_numbers(coefficients, "coefficients", (k, p, m)))
        self._set(intercepts=as_numbers(intercepts, "intercepts", (k, p)))
        self._set(centres=as_numbers(centres, "centres", (m,)), n_parameters=base.n_parameters + k * p * m)
        if m:
            self._set(base=self.given(np.tile(self.centres, (k, 1)), np.arange(k)))
        self._set_columns(base.columns, self.base.means)
        self._centres, self._whitening = self.centres, np.eye(m)

    @classmethod
    def of(cls, base: Any, n_terms: int) -> Self:
        """Return the regression that emits as ``base`` does, whatever its terms."""
        predictors = cls._predictors_of(base)
        size = 64 * (predictors.shape[1] * (n_terms + 1)) ** 2
        check_memory(size, f"A regression on {n_terms:,} terms", "Use fewer terms or labels.")
        regression = cls(None, base, predictors, np.zeros((*predictors.shape, n_terms)), np.zeros(n_terms))
        regression._is_blank = getattr(base, "_is_blank", False)
        return regression

    @staticmethod
    @abstractmethod
    def _predictors_of(base: Any) -> Floats:
        """Return the linear predictors (k, p) under which each state emits as in ``base``."""

    @abstractmethod
    def _moved(self, states: Indices, predictors: Floats) -> Channel:
        """Return a channel of n states, which are these of the base with new ``predictors`` (n, p)."""

    def predictors(self, z: Floats, states: Indices) -> Floats:
        """Return the linear predictors (n, p) of n states at as many rows of terms (n, m)."""
        return self.intercepts[states] + np.einsum("npm,nm->np", self.coefficients[states], z)

    def given(self, z: Floats, states: Indices) -> Channel:
        """Return a plain channel whose state i emits as ``states[i]`` does at the terms ``z[i]``.

        Its ``means``, ``full_covariances``, ``tails`` and ``sample`` are then those of each row.
        """
        return self._moved(states, self.predictors(z, states))

    @property
    def full_covariances(self) -> Floats:
        return self.base.full_covariances

    @property
    def spreads(self) -> Floats:
        return self.base.spreads

    def tails(self, values: Floats) -> Tails:
        return self.base.tails(values)

    def sample(self, states: Indices, rng: np.random.Generator, z: Floats | None = None) -> Floats:
        """Draw the columns for n states, at as many rows of terms or else at ``centres``."""
        if z is None or not len(states):
            return self.base.sample(states, rng)
        return self.given(z, states).sample(np.arange(len(states)), rng)

    def check(self, rows: Floats, names: Any = None) -> None:
        self.base.check(rows, names)

    def own_columns(self, rows: Floats) -> Floats:
        return rows.take([*self.columns, *range(-self.n_terms, 0)], axis=1)

    def prepared(self, own: Floats, is_smoothed: bool) -> Self:
        channel, z = copy(super().prepared(own, is_smoothed)), own[:, len(self.columns) :]
        centres, units = z.mean(axis=0), z.std(axis=0)
        units = np.where(np.ptp(z, axis=0) > 1e-15 * abs(centres), units, 1e6 * abs(centres) + 1)
        standard = (z - centres) / units
        variances, axes = np.linalg.eigh(standard.T @ standard / len(z))
        whitening = axes / np.sqrt(np.where(variances > _COLLINEAR, variances, 1.0)) @ axes.T
        channel._centres, channel._whitening = centres, whitening / units[:, None]
        return channel

    def encode(self, own: Floats) -> Floats:
        d = len(self.columns)
        return np.hstack([own[:, :d], np.ones((len(own), 1)), (own[:, d:] - self._centres) @ self._whitening])

    def _weights(self) -> Floats:
        """Return the coefficients of the design, shape (k, p, 1 + m)."""
        slopes = np.linalg.solve(self._whitening, self.coefficients.mT).mT
        return np.dstack([self.intercepts + self.coefficients @ self._centres, slopes])

    def _with_weights(self, base: Channel, weights: Floats) -> Self:
        coefficients = weights[..., 1:] @ self._whitening.T
        intercepts = weights[..., 0] - coefficients @ self._centres
        return type(self)(None, base, intercepts, coefficients, self._centres)

    def points(self, own: Floats) -> Floats:
        """Add residuals and their products with the terms, which tell intercepts and slopes apart."""
        d = len(self.columns)
        points, design = self.base.points(own[:, :d]), Regression.encode(self, own)[:, d:]
        if not self.n_terms:
            return points
        residuals = standardised(points - design @ np.linalg.lstsq(design, points, 1e-6)[0])
        products = standardised((residuals[:, :, None] * design[:, None, 1:]).reshape(len(own), -1))
        return np.hstack([points / 4, residuals, products / self.n_terms**0.5])
