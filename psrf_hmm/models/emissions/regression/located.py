"""EM for any distribution of one column, from its log-density alone."""

from itertools import combinations
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices, normalised_rows
from psrf_hmm.models.emissions.base import TINY, Channel
from psrf_hmm.models.emissions.ranges import ANGLE, GIVEN, REAL
from psrf_hmm.models.emissions.regression.newton import Newton, Quadratic
from psrf_hmm.models.emissions.ties import MEASURED_ROWS, RESOLUTION, Ties, find_ties, measure

_LOCATION_STEP = 1e-4  # for finite differences
_LARGEST_LOG, _MOST_LOG_SHAPE, _MOST_SHAPE = 300.0, 14.0, 1000.0
_OUTSIDE = -1e12  # EM's log-density outside the support, which a start from a sample may have missed.


class Located(Newton):
    """A regression for a ``Parametric`` or one Poisson column. The predictor is the link of its location.

    After the coefficients, EM's table holds the links of the other fitted parameters, and then any mass at 0.
    That needs no step, because the expansion is taken at its maximum. Derivatives are finite differences.
    """

    kind, _suits = "link_regression", "log_density"
    _floor = -np.inf
    _high: Any = np.inf
    _narrowest: float
    _typical: Floats
    _ties: Ties | None
    _unit: float

    def __init__(self, columns: Any, base: Any, intercepts: Any, coefficients: Any, centres: Any) -> None:
        declared = getattr(base, "parameters", {})
        self._fitted = [(name, each) for name, each in declared.items() if each != GIVEN and name != "zeros"]
        self._given = [name for name, each in declared.items() if each == GIVEN]
        self._has_zeros, self._is_angle = "zeros" in declared, ANGLE in declared.values()
        super().__init__(columns, base, intercepts, coefficients, centres)

    @staticmethod
    def _predictors_of(base: Any) -> Floats:
        name, limits = next(iter(base.parameters.items()))
        return np.nan_to_num(limits.link(getattr(base, name)), neginf=-800.0, posinf=800.0)

    def _moved(self, states: Indices, predictors: Floats) -> Channel:
        fields, (name, limits) = self.base.to_fields(), self._fitted[0]
        location = limits.inverse(predictors if limits.low == -np.inf else predictors.clip(-700, 700))
        return self._built({name: each[states] for name, each in fields.items()} | {name: location})

    def _built(self, fields: dict[str, Any]) -> Any:
        return type(self.base)(self.base.columns, **fields)

    def prepared(self, own: Floats, is_smoothed: bool) -> Self:
        """Bound the parameters, and limit how narrow a state can be much as a Gaussian does."""
        channel, y = super().prepared(own, is_smoothed), own[self._is_smooth(own[:, 0]), 0]
        y, q, location = y if len(y) else np.ones(1), 1 + self.n_terms, self._fitted[0][1]
        if self._is_blank:
            channel._set(base=self._built(self.base.to_fields() | self.base._given_by(y)))
        _, unit, gap = measure(y)
        gap = gap if location == REAL else np.diff(np.unique(y)).min(initial=gap)
        channel._narrowest = max(is_smoothed * gap / 2.5, (location == REAL) * RESOLUTION * unit, TINY)
        channel._typical, channel._floor = np.quantile(y, np.linspace(0, 1, 21), method="nearest"), _OUTSIDE
        sample = y[:: len(y) // MEASURED_ROWS + 1, None] / unit
        channel._ties = None if self.is_discrete or self.n_terms else find_ties(sample, False).get(0)
        rest = [_MOST_SHAPE if each.low == -np.inf else _MOST_LOG_SHAPE for _, each in self._fitted[1:]]
        high = [np.inf if location.low == -np.inf else _LARGEST_LOG] * q + rest
        if location == REAL:
            high[q] = _LARGEST_LOG
        channel._high, channel._unit = np.array(high + [1.0] * self._has_zeros), unit
        channel._shrunk = np.arange(len(channel._high)) >= q * (location in (REAL, ANGLE))
        return channel

    def _limits(self, table: Floats) -> tuple[Floats, Floats, Floats]:
        high, q = np.tile(self._high, (len(table), 1)), 1 + self.n_terms
        low, sizes, powers = -high, np.ones(table.shape), getattr(self.base, "spread_powers", None)
        if self._fitted[0][1] == REAL:
            powers, sizes[:, :q] = (0, 1), np.exp(table[:, q, None].clip(np.log(self._narrowest), high[0, q]))
        if powers:
            limit = (np.log(self._narrowest) - powers[0] * table[:, 0]) / powers[1]
            (low if powers[1] > 0 else high)[:, q] = limit.clip(low[:, q], high[:, q])
        return low, high, sizes

    def table(self) -> Floats:
        others = [limits.link(getattr(self.base, name)) for name, limits in self._fitted[1:]]
        zeros = [self.base.zeros] if self._has_zeros else []
        return np.hstack([self._weights()[:, 0], *others, *zeros]).clip(-self._high, self._high)

    def with_table(self, table: Floats) -> Any:
        linked = table[:, :1], *table.T[1 + self.n_terms :, :, None]
        fields = {
            name: limits.inverse(each) for (name, limits), each in zip(self._fitted, linked, strict=False)
        }
        fields |= {name: getattr(self.base, name) + 0 * linked[0] for name in self._given}
        base = self._built(fields | ({"zeros": linked[-1].clip(0, 1)} if self._has_zeros else {}))
        if hasattr(base, "_check_fitted") and (self._is_blank or not np.array_equal(table, self.table())):
            base._check_fitted(self._typical[:0] if self.n_terms else self._typical)
        return self._with_weights(base, table[:, None, : 1 + self.n_terms]) if self.n_terms else base

    def _is_smooth(self, y: Floats) -> Any:
        return y > 0 if self._has_zeros else y == y

    def _linked(self, table: Floats, values: Floats) -> list[Floats]:
        """Return the link of each fitted parameter, of shape (k, 1), or (k, n) if it follows terms."""
        q = 1 + self.n_terms
        location = table[:, :q] @ values[:, 1:].T if self.n_terms else table[:, :1]
        return [location, *table.T[q : q + len(self._fitted) - 1, :, None]]

    def _smooth_logs(self, y: Floats, linked: list[Floats]) -> Floats:
        fitted = (limits.inverse(each) for (_, limits), each in zip(self._fitted, linked, strict=True))
        logs = self.base.log_density(
            y, *fitted, *(getattr(self.base, name)[: len(linked[0])] for name in self._given)
        )
        return np.fmax(logs, self._floor, out=logs)

    @np.errstate(all="ignore")
    def log_densities(self, table: Floats, values: Floats) -> Floats:
        y = values[:, 0].copy()
        logs = self._smooth_logs(y, self._linked(table, values))
        if self._has_zeros:
            logs += np.fmax(np.log1p(-table[:, -1:]), self._floor)
            logs[:, y == 0] = np.fmax(np.log(table[:, -1:]), self._floor)
        logs[:, np.isnan(y)] = 0.0
        return logs

    def _guess(self, values: Floats, posteriors: Floats) -> Floats:
        """A few typical values join in faintly, so that every state has some, and the extremes."""
        is_smooth = self._is_smooth(values[:, 0])
        weights = np.pad(posteriors[is_smooth].T, ((0, 0), (0, len(self._typical))), constant_values=1e-9)
        guess = self.base.guess(np.append(values[is_smooth, 0], self._typical), normalised_rows(weights))
        table = np.zeros((guess[0].size, len(self._high)))
        for place, value in enumerate(guess):
            table[:, place and place + self.n_terms] = self._fitted[place][1].link(np.ravel(value))
        table = np.nan_to_num(table).clip(-self._high, self._high)
        return table.clip(*self._limits(table)[:2])

    def _quadratic(self, table: Floats, values: Floats, posteriors: Floats) -> Quadratic:
        shape, q, n_fitted = table.shape, 1 + self.n_terms, len(self._fitted)
        found = Quadratic(posteriors.sum(axis=0), table.copy(), np.zeros(shape), np.zeros(shape + shape[1:]))
        if self._has_zeros:
            is_zero = values[:, 0] == 0
            found.at[:, -1] = posteriors[is_zero].sum(axis=0) / (found.n + TINY)
            found.information[:, -1, -1] = found.n / 4
            values, posteriors = values[~is_zero], posteriors[~is_zero]
        y, weights, linked = values[:, 0].copy(), posteriors.T.copy(), self._linked(table, values)
        limits = self._limits(found.at)
        steps = [_LOCATION_STEP] + [self.base._shape_step for _ in range(1, n_fitted)]
        shifts: list[Any] = [_LOCATION_STEP * limits[2][:, :1], *steps[1:]]

        def weighted(linked: list[Floats]) -> Floats:
            """Without terms, rows can be summed before they are differenced."""
            logs = self._smooth_logs(y, linked)
            return logs * weights if self.n_terms else np.vecdot(logs, weights)[:, None]

        def both_ways(*moved: int) -> tuple[Floats, ...]:
            return tuple(
                weighted([each + sign * shifts[i] if i in moved else each for i, each in enumerate(linked)])
                - centre
                for sign in (1, -1)
            )

        centre, design = weighted(linked), values[:, 1:] if self.n_terms else np.ones((1, 1))
        spans = [slice(q), *(slice(i, i + 1) for i in range(q, q + n_fitted - 1))]
        designs, bends = [design] + [design[:, :1]] * (n_fitted - 1), {}
        for i in range(n_fitted):
            up, down = both_ways(i)
            found.gradient[:, spans[i]], bends[i, i] = (up - down) @ designs[i] / (2 * steps[i]), up + down
        for i, j in combinations(range(n_fitted), 2):
            bends[i, j] = (np.add(*both_ways(i, j)) - bends[i, i] - bends[j, j]) / 2
        for (i, j), bend in bends.items():
            block = designs[j].T * bend[:, None] @ designs[i] / -(steps[i] * steps[j])
            found.information[:, spans[j], spans[i]] = block  # The lower triangle is enough for eigh.
        curvatures, axes = np.linalg.eigh(found.information)  # Far from a maximum, some are negative.
        found = found._replace(information=axes * abs(curvatures[:, None]) @ axes.mT)
        return found.safeguarded(
            lambda new: (weighted(self._linked(new.step(*limits), values)) - centre).sum(axis=1)
        )

    def rounding_gain(self, table: Floats, counts: Floats) -> float:
        if self._ties is None:
            return 0.0
        y = self._unit * self._ties.values[:, None]
        densities = np.exp(self.log_densities(table, y)).T * self._is_smooth(y)
        return self._ties.gain(counts[:, 0], self._unit * densities)
