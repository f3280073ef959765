"""EM's channels of categories, of marks that are 0 or 1, and of counts."""

from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.learning.em.categorical import CategoricalEmissions
from psrf_hmm.learning.em.vectors.base import STRENGTHS, TINY, ChannelFamily, finite_logs
from psrf_hmm.models.vectors.channels import Bernoulli, Categorical, Channel, Poisson


class CategoricalFamily(CategoricalEmissions, ChannelFamily):
    """One column of ``labels``, which is estimated as the symbols of an ``HMM`` are."""

    def __init__(self, column: int, labels: tuple[Any, ...]) -> None:
        self.columns, self.labels, self.width = [column], labels, len(labels)

    def statistics(self, rows: Floats) -> Floats:
        return (rows[:, self.columns] == np.arange(self.width)).astype(np.float64)

    def coefficients(self, parameters: Floats) -> Floats:
        return finite_logs(parameters)

    def allowed(self, parameters: Floats) -> Flags:
        return parameters > 0

    def flat_prior(self, counts: Floats, pseudocount: float) -> Floats:
        return np.full(self.width, pseudocount)

    def channel(self, parameters: Floats) -> Channel:
        return Categorical(self.columns[0], parameters, self.labels)

    def parameters_of(self, channel: Categorical) -> Floats:
        return channel.probabilities


class BernoulliFamily(CategoricalFamily):
    """One column whose labels are 0 and 1."""

    def __init__(self, column: int) -> None:
        super().__init__(column, (0, 1))

    def channel(self, parameters: Floats) -> Channel:
        return Bernoulli(self.columns, parameters[:, 1:])

    def parameters_of(self, channel: Any) -> Floats:
        chances = channel.probabilities[:, channel.columns.index(self.columns[0])]
        return np.column_stack([1 - chances, chances])


class PoissonFamily(ChannelFamily):
    """Independent counts. The statistics are how often each column is seen, and then its total.

    The parameters are the statistics of one average row: ones, and then the rates. Priors are gamma.
    """

    def __init__(self, columns: list[int]) -> None:
        self.columns, self.width = columns, 2 * len(columns)

    def statistics(self, rows: Floats) -> Floats:
        values = rows[:, self.columns]
        return np.hstack([~np.isnan(values), np.nan_to_num(values)])

    def coefficients(self, parameters: Floats) -> Floats:
        rates = _halves(parameters)[1]
        return np.hstack([-rates, finite_logs(rates)])

    def base(self, rows: Floats, weights: Floats) -> float:
        return -float(weights @ np.nansum(gammaln(rows[:, self.columns] + 1), axis=1))

    def always_one(self, is_complete: Flags) -> Flags:
        return np.append(is_complete[self.columns], np.zeros(len(self.columns), bool))

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        n, totals = _halves(counts + prior)
        return _with_ones(totals / (n + TINY))

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        """The prior holds at most ``strength`` events, so that busy states do not swamp quiet ones."""
        n, totals = _halves(counts.sum(axis=0))
        rates = (totals + 0.5) / (n + 0.5)
        return strength * _with_ones(rates) / np.tile(np.maximum(rates, 1), 2)

    def learned_prior(self, counts: Floats) -> Floats:
        n, totals = _halves(counts)
        unit = self.pooled_prior(counts, 1.0)
        rows, events = _halves(STRENGTHS[:, None, None] * unit)
        evidence = gammaln(events + totals) - gammaln(events) + events * np.log(rows)
        evidence -= (events + totals) * np.log(rows + n)
        return unit * np.tile(STRENGTHS[evidence.sum(axis=1).argmax(axis=0)], 2)

    def optimism(self, counts: Floats) -> float:
        return float(np.minimum(np.minimum(*_halves(counts)), 1).sum())

    def extrapolate(self, before: Floats, after: Floats, momentum: float) -> Floats:
        return after * np.clip((after + TINY) / (before + TINY), 0.1, 10) ** momentum

    def jitter(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        return _with_ones(_shaken(_halves(parameters)[1], 0.1, rng))

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        n, totals = _halves(counts[origins] + self.pooled_prior(counts, 1.0))
        twins = np.hstack([n, n * _shaken(totals / n, 0.5, rng)]) / 2
        return np.where(is_twin[:, None], twins, counts[origins])

    def merge_losses(self, counts: Floats) -> Floats:
        def log_likelihoods(rows: Floats) -> Floats:
            n, totals = _halves(rows)
            return (xlogy(totals, totals) - totals * np.log(n + TINY)).sum(axis=1)

        first, second = np.triu_indices(len(counts), 1)
        apart = log_likelihoods(counts)
        return apart[first] + apart[second] - log_likelihoods(counts[first] + counts[second])

    def channel(self, parameters: Floats) -> Channel:
        return Poisson(self.columns, _halves(parameters)[1])

    def parameters_of(self, channel: Poisson) -> Floats:
        return _with_ones(channel.rates)


def _halves(table: Floats) -> tuple[Floats, Floats]:
    middle = table.shape[-1] // 2
    return table[..., :middle], table[..., middle:]


def _with_ones(rates: Floats) -> Floats:
    return np.concatenate([np.ones_like(rates), rates], axis=-1)


def _shaken(rates: Floats, size: float, rng: np.random.Generator) -> Floats:
    """Move each rate by about ``size`` of its count's standard deviation, or of itself if that is less."""
    return rates * np.exp(size * rng.standard_normal(rates.shape) / np.sqrt(rates + 0.5))
