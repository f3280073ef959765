"""Counts."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, xlogy

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.hmm.densities import log_factorials, poisson_logs
from psrf_hmm.kernels.simd.lanes import WIDTH
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.models.emissions.base import STRENGTHS, TINY, Channel, merging_losses
from psrf_hmm.models.emissions.normals import column_moments, plain
from psrf_hmm.models.emissions.ranges import POSITIVE
from psrf_hmm.models.parameters import as_numbers


class Poisson(Channel):
    """Independent counts, with ``rates`` (k, d).

    EM's table is the rates. Its counts are how often each column is seen, and then its total. Priors are
    gamma distributions.
    """

    kind, parameters = "poisson", {"rates": POSITIVE}
    is_discrete, lowest = True, 0.0
    rates: Floats

    def __init__(self, columns: Iterable[int] | None, rates: ArrayLike) -> None:
        rates = as_numbers(rates, "rates", ("n_states", "n_columns"))
        if rates.min() < 0:
            raise InputError(f"rates holds {rates.min()}. A rate cannot be negative.")
        self._set_columns(columns, rates)
        self._set(rates=rates, n_parameters=rates.size)

    @property
    def full_covariances(self) -> Floats:
        return self.rates[..., None] * np.eye(len(self.columns))

    def law(self) -> tuple[str, dict[str, Any]]:
        return "poisson", {"mu": self.rates}

    def log_density(self, y: Floats, rates: Floats) -> Floats:
        """This and ``guess`` serve a regression, as in a ``Parametric``."""
        return y * np.log(rates) - rates + self.log_base(np.fmax(y, 0)[:, None])

    def guess(self, y: Floats, weights: Floats) -> tuple[Floats]:
        return (weights @ y + 0.01,)

    def log_base(self, own: Floats) -> Floats:
        sums = np.empty(len(own))
        log_factorials(*plain(own, sums))
        return -sums

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        logs, chunk = np.empty((len(table), len(values))), zero_rows(table.shape[1], WIDTH)
        poisson_logs(*plain(values, table, xlogy(1, table), chunk, logs))
        return logs

    def statistics(self, table: Floats, values: Floats, posteriors: Floats) -> Floats:
        return column_moments(values, posteriors)[:, :2].reshape(len(table), -1)

    def maximise(self, counts: Floats, prior: Floats, kept: Any = None, names: Any = ()) -> Floats:
        n, totals = _halves(counts + prior)
        return kept if "means" in names else totals / (n + TINY)

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        """The prior holds at most ``strength`` events, so that busy states do not swamp quiet ones."""
        n, totals = _halves(counts.sum(axis=0))
        rates = (totals + 0.5) / (n + 0.5)
        return strength * np.concatenate([1 / np.maximum(rates, 1), np.minimum(rates, 1)])

    def learned_prior(self, counts: Floats) -> Floats:
        n, totals = _halves(counts)
        unit = self.pooled_prior(counts, 1.0)
        rows, events = _halves(STRENGTHS[:, None, None] * unit)
        evidence = gammaln(events + totals) - gammaln(events) + events * np.log(rows)
        evidence -= (events + totals) * np.log(rows + n)
        return unit * np.tile(STRENGTHS[evidence.sum(axis=1).argmax(axis=0)], 2)

    def optimism(self, counts: Floats) -> float:
        return float(np.minimum(np.minimum(*_halves(counts)), 1).sum())

    def jitter(self, table: Floats, rng: np.random.Generator) -> Floats:
        return _shaken(table, 0.1, rng)

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        n, totals = _halves(counts[origins] + self.pooled_prior(counts, 1.0))
        twins = np.hstack([n, n * _shaken(totals / n, 0.5, rng)]) / 2
        return np.where(is_twin[:, None], twins, counts[origins])

    def merge_losses(self, counts: Floats) -> Floats:
        def log_likelihoods(rows: Floats) -> Floats:
            n, totals = _halves(rows)
            return (xlogy(totals, totals) - totals * np.log(n + TINY)).sum(axis=1)

        return merging_losses(counts, log_likelihoods)


def _halves(table: Floats) -> tuple[Floats, Floats]:
    middle = table.shape[-1] // 2
    return table[..., :middle], table[..., middle:]


def _shaken(rates: Floats, size: float, rng: np.random.Generator) -> Floats:
    """Move each rate by about ``size`` of its count's standard deviation, or of itself if that is less."""
    return rates * np.exp(size * rng.standard_normal(rates.shape) / np.sqrt(rates + 0.5))
