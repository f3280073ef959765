"""An M-step that takes one safeguarded step of Newton's method, from counts that add up."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.models.emissions.base import TINY
from psrf_hmm.models.emissions.ranges import ANGLE
from psrf_hmm.models.emissions.regression.base import Regression

_LONGEST_STEP = 2.0
_RIDGE = 1e-10  # for each row. It keeps steps finite under collinear terms and perfect separation.
_ROUNDING = 1e-10  # nats for each row
_MOST_DAMPINGS, _FIRST_STEPS = 12, 4
_PRIOR_INFORMATION = 0.25  # of one imagined row


class Quadratic(NamedTuple):
    """The expected log-likelihood of ``n`` (k,) rows, near the P parameters ``at`` (k, P) of each of k fits.

    The ``information`` (k, P, P) is minus the Hessian. As ``counts`` they add up over blocks of rows.
    """

    n: Floats
    at: Floats
    gradient: Floats
    information: Floats

    def counts(self) -> Floats:
        n = self.n[:, None]
        return np.hstack([n, n * self.at, self.gradient, self.information.reshape(len(n), -1)])

    @classmethod
    def of_counts(cls, counts: Floats) -> "Quadratic":
        """Read ``counts``. A fit that has no rows is put at the mean of the others."""
        size, n = int(counts.shape[1] ** 0.5) - 1, counts[:, :1]
        sums, gradient = counts[:, 1 : 1 + size], counts[:, 1 + size : 1 + 2 * size]
        at = (sums + 1e-100 * sums.sum(axis=0) / (n.sum() + TINY)) / (n + 1e-100)
        return cls(n[:, 0], at, gradient, counts[:, 1 + 2 * size :].reshape(-1, size, size))

    def added(self, precisions: Floats, pull: Floats | float = 0.0) -> "Quadratic":
        """Return this with ``precisions`` (k, P) on the information's diagonal, and more gradient."""
        diagonal = precisions[..., None] * np.eye(self.at.shape[1])
        return self._replace(gradient=self.gradient + pull, information=self.information + diagonal)

    def step(self, low: Any = -np.inf, high: Any = np.inf, sizes: Any = 1.0) -> Floats:
        """Return the parameters after a step within bounds. Derivatives are in units of ``sizes``.

        The damping is proportional to the gradient, so it bounds a long step and leaves a short one alone.
        """
        slack = 1e-9 * sizes
        is_free = np.where(self.gradient > 0, self.at < high - slack, self.at > low + slack)
        ridge = _RIDGE * (self.n[:, None] + self.information.diagonal(0, 1, 2) / 1000) + 1e-100
        matrices = self.information * (is_free[:, None] == is_free[..., None])
        damped = self._replace(information=matrices).added(abs(self.gradient) / _LONGEST_STEP + ridge)
        steps = np.linalg.solve(damped.information, (self.gradient * is_free)[..., None])[..., 0]
        return np.clip(self.at + sizes * steps, low, high)

    def safeguarded(self, gains: Callable[["Quadratic"], Floats]) -> "Quadratic":
        """Return this with as much more information as makes the ``gains`` (k,) of its step positive.

        Only the rows at hand can be asked, since the M-step sees none. Gradients stay as they are, and so
        EM still converges to the maximum.
        """
        for attempt in range(_MOST_DAMPINGS):
            if not (falls := ~(gains(self) >= -_ROUNDING * self.n)).any():
                break
            self = self.added(4.0**attempt * abs(self.gradient) * falls[:, None])
        return self


class Newton(Regression):
    """A regression whose counts are a ``Quadratic``. Its table starts with the coefficients of the design.

    A prior is a strength alone. It is that of a normal penalty, which draws slopes towards 0 and the other
    parameters that are ``_shrunk`` towards their mean over the states.
    """

    _shrunk: Any = True
    _is_angle = False

    @abstractmethod
    def _quadratic(self, table: Floats, values: Floats, posteriors: Floats) -> Quadratic:
        """Return the safeguarded expansion around the table."""

    @cached_property
    def _n_weights(self) -> int:
        return self._weights()[0].size

    def _guess(self, values: Floats, posteriors: Floats) -> Floats:
        """Return a table from which a few steps lead to the maximum, or several rivals one below another."""
        return np.zeros((posteriors.shape[1], self._n_weights))

    def _limits(self, table: Floats) -> tuple[Any, Any, Any]:
        """Return each parameter's bounds, and how large a change in it changes the distribution markedly."""
        return -np.inf, np.inf, 1.0

    def _apart(self, first: Floats, second: Floats) -> Floats:
        apart = first - second
        if self._is_angle:
            apart[..., 0] = ANGLE.inverse(apart[..., 0])
        return apart

    def neutral(self, k: int) -> Floats:
        return np.full((k, self.table().shape[1]), np.nan)

    @np.errstate(all="ignore")
    def statistics(self, table: Floats, values: Floats, posteriors: Floats) -> Floats:
        if not (is_seen := values[:, 0] == values[:, 0]).all():
            values, posteriors = values[is_seen], posteriors[is_seen]
        if np.isnan(table[0, 0]):
            k, table = len(table), self._guess(values, posteriors)
            weights = np.tile(posteriors, n_rivals := len(table) // k)
            for _ in range(_FIRST_STEPS * n_rivals**2 * (len(values) > 1)):
                table = self._quadratic(table, values, weights).step(*self._limits(table))
            if n_rivals > 1:
                scores = np.vecdot(self.log_densities(table, values), weights.T).reshape(-1, k)
                table = table[k * scores.argmax(axis=0) + np.arange(k)]
        return self._quadratic(table, values, posteriors).counts()

    def maximise(self, counts: Floats, prior: Floats, kept: Any = None, names: Any = ()) -> Floats:
        found = Quadratic.of_counts(counts)
        typical, (*bounds, sizes) = found.n @ found.at / (found.n.sum() + TINY), self._limits(found.at)
        typical[: self._n_weights].reshape(-1, 1 + self.n_terms)[:, 1:] = 0.0
        precisions = _PRIOR_INFORMATION * prior[..., :1] * self._shrunk * np.ones(found.at.shape)
        if "means" in names:
            bounds = [np.where(np.arange(len(typical)) < self._n_weights, kept, each) for each in bounds]
        return found.added(precisions, precisions * (typical - found.at)).step(bounds[0], bounds[1], sizes)

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        return np.full(counts.shape[1], strength)

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        """Move twins apart by about half of what one row can tell."""
        found, twins = Quadratic.of_counts(counts), counts[origins] / 2
        precisions = abs(found.information.diagonal(0, 1, 2)) / (found.n[:, None] + TINY) + 1
        steps = rng.normal(0, 0.8, found.at.shape) / np.sqrt(precisions * found.at.shape[1])
        sides = np.where(np.arange(len(origins)) < len(counts), 1.0, -1.0)[:, None]
        moved = found.at[origins] + sides * (steps * self._limits(found.at)[2])[origins]
        twins[:, 1 : 1 + moved.shape[1]] = twins[:, :1] * moved
        return np.where(is_twin[:, None], twins, counts[origins])

    def merge(self, first: Floats, second: Floats) -> Floats:
        one, other = Quadratic.of_counts(first), Quadratic.of_counts(second)
        return first + other._replace(at=one.at - self._apart(one.at, other.at)).counts()

    def merge_losses(self, counts: Floats) -> Floats:
        """Each of two states would lose so much by moving to the other, and they meet in between."""
        found = Quadratic.of_counts(counts)
        apart = self._apart(found.at[:, None], found.at) / (self._limits(found.at)[2] + 0 * found.at)[:, None]
        losses = abs((apart @ found.information * apart).sum(axis=2)) / 2
        return (losses * losses.T / (losses + losses.T + TINY))[np.triu_indices(len(counts), 1)]
