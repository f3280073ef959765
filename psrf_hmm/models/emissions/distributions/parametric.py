"""The base class of distributions that are known by their density."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError, warn
from psrf_hmm.models.emissions.base import Channel, Tails
from psrf_hmm.models.emissions.ranges import GIVEN
from psrf_hmm.models.emissions.regression.located import Located
from psrf_hmm.models.parameters import as_numbers


class Parametric(Channel):
    """One column, whose parameters each have a number for each state, and are kept in shape (k, 1).

    A kind declares its ``parameters``, of which the first is the location. If that is real, the second is its
    scale. One called ``zeros`` is a mass at 0, which ``log_density``, ``guess`` and ``law`` leave out.
    Checks, moments, samples, derivatives, EM and regression all follow from these.
    """

    optional: ClassVar[Mapping[str, float]] = {"zeros": 0.0}  # The value of each that may be left out.
    # The spread is about the location to the first of these powers, times the next parameter to the second.
    spread_powers: ClassVar[tuple[float, float] | None] = None
    _shape_step = 3e-3  # for finite differences. It is long, since large shapes magnify rounding errors.
    _is_blank = False

    def __init__(self, column: Any, *values: Any, **named: Any) -> None:
        given = dict(zip(self.parameters, values, strict=False)) | named
        if not {*self.parameters} - {*self.optional} <= {*given} <= {*self.parameters}:
            raise InputError(f"A {self.kind} channel takes {list(self.parameters)}, and got {list(given)}.")
        k: int | str = "n_states"
        for name, limits in self.parameters.items():
            entries = given[name] if name in given else np.full(int(k), self.optional[name])
            shape = (k, 1) if np.array(entries, object).ndim > 1 else (k,)
            array = as_numbers(entries, name, shape).reshape(-1, 1)
            for value in array[(array < limits.low) | (array > limits.high)][:1]:
                raise InputError(f"{name} holds {value}. Give numbers from {limits.low} to {limits.high}.")
            self._set(**{name: array})
            k = len(array)
        self._zeros: Any = getattr(self, "zeros", 0.0)
        for state in np.flatnonzero(np.isnan(self._scipy("support")[0] + 0 * array))[:1]:
            found = {name: getattr(self, name)[state].item() for name in self.parameters}
            raise InputError(f"State {state} has {found}, which no {self.kind} has. Correct them.")
        self._set_columns(column, self._means())
        n_fitted = sum(limits != GIVEN for name, limits in self.parameters.items() if name != "zeros")
        self._set(n_parameters=len(array) * (n_fitted + bool(np.any(self._zeros))))

    @abstractmethod
    def log_density(self, y: Floats, *values: Any, **named: Any) -> Floats:
        """Return the log-density (k, n) of ``y`` (n,) under parameters of shape (k, 1) or (k, n)."""

    @abstractmethod
    def guess(self, y: Floats, weights: Floats) -> tuple[Any, ...]:
        """Return rough values (k,) of the fitted parameters, for ``weights`` (k, n) whose rows sum to 1.

        Values of shape (n_guesses, k) are rivals, of which EM keeps the best.
        """

    def _given_by(self, y: Floats) -> dict[str, Any]:
        """Return the parameters that are not fitted, as the data suggests them."""
        return {}

    def _check_fitted(self, y: Floats) -> None:
        """Refuse these parameters if EM cannot be trusted to have reached a maximum on values like ``y``."""

    def check(self, rows: Floats, names: Any = None) -> None:
        super().check(rows, names)
        if "zeros" in self.parameters and not (self._is_blank or self._zeros.any()):
            for row in np.flatnonzero(rows[:, self.columns[0]] == 0)[:1]:
                warn(
                    f"Column {names[self.columns[0]] if names else self.columns[0]!r} holds 0 in row {row}. "
                    f"That scores -inf, because this {self.kind} channel has no mass at 0, "
                    "as when its training data had no zeros. Fit it on some, or give NaN for a missing value."
                )

    def _means(self) -> Floats:
        """The median stands in for a mean that does not exist."""
        means = self._scipy("mean")
        if not np.isfinite(means).all():
            means = np.where(np.isfinite(means), means, self._scipy("median"))
        return (1 - self._zeros) * means

    @property
    def full_covariances(self) -> Floats:
        variances = self._scipy("var")
        if np.any(self._zeros):
            variances = (1 - self._zeros) * (variances + self._zeros * self._scipy("mean") ** 2)
        return np.where(np.isnan(variances), np.inf, variances)[..., None]

    @property
    def spreads(self) -> Floats:
        """Half the width of the middle 68% stands in for an infinite standard deviation."""
        if np.isfinite(spreads := super().spreads).all():
            return spreads
        return np.where(spreads < np.inf, spreads, (self._scipy("ppf", 0.84) - self._scipy("ppf", 0.16)) / 2)

    def tails(self, values: Floats) -> Tails:
        sides = values > 0, values == 0, values < 0
        parts = zip(super().tails(values), sides, strict=True)
        return Tails(*((1 - self._zeros) * part + self._zeros * side for part, side in parts))

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        drawn = super().sample(states, rng)
        if "zeros" not in self.parameters:
            return drawn
        return np.where(rng.random(drawn.shape) < self._zeros[states], 0.0, np.maximum(drawn, 1e-300))

    @cached_property
    def _without_terms(self) -> Located:
        return Located.of(self, 0)

    def _logs(self, own: Floats) -> Floats:
        return self._without_terms._logs(own)

    @classmethod
    def blanks(cls, columns: list[int], labels: Mapping[int, Any], settings: Mapping[str, Any]) -> list[Self]:
        blanks = [cls(column, *cls._example(1)) for column in columns]
        for blank in blanks:
            blank._is_blank = True
        return blanks

    def prepared(self, own: Floats, is_smoothed: bool) -> Any:
        """To EM, this is a regression on no terms."""
        return self._without_terms.prepared(own, is_smoothed)


def moments(y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the variance of ``y`` (n,) under each row of ``weights`` (k, n)."""
    means = weights @ y
    return means, (weights * (y - means[:, None]) ** 2).sum(axis=1)


def median_and_scale(y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Do likewise for the median and a scale that outliers barely move."""
    order = y.argsort()
    medians = y[order[(weights[:, order].cumsum(axis=1) > 0.5).argmax(axis=1)]]
    return medians, 1.4 * (weights * np.sqrt(abs(y - medians[:, None]))).sum(axis=1) ** 2
