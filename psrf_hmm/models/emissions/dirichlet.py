"""Estimating rows of probabilities from expected counts, under Dirichlet priors.

Transitions and categorical emissions are both such rows. ``base.Channel`` describes the methods.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from psrf_hmm.arrays import Flags, Floats, Indices, frozen, normalised_rows
from psrf_hmm.kernels.hmm.updates import normalise_counts
from psrf_hmm.models.emissions.base import TINY, merging_losses

_CONCENTRATIONS = np.geomspace(0.1, 300, 15)
_LEFT_OUT_PRIOR = 2.0
_BLUR = 0.03
_NOISE = 0.7
_MOST_COMPARED = 200  # When states are compared for merging, rarer labels count as one.


@lru_cache(maxsize=64)
def ones_then(last: float, size: int) -> Floats:
    """Return a vector of ones, but for its last entry."""
    return frozen(np.append(np.ones(size - 1), last))


class MultinomialRows:
    """The M-step and the priors of a matrix whose rows each hold ``n_blocks`` distributions."""

    n_blocks = 1

    def possible(self, n_columns: int) -> Floats:
        """Return 1 for each column whose event can happen, and 0 for the others."""
        return ones_then(1.0, n_columns)

    def normalised(self, table: Floats) -> Floats:
        """Return the probabilities that are proportional to these weights."""
        return normalised_rows(table.reshape(len(table), self.n_blocks, -1)).reshape(table.shape)

    def maximise(self, counts: Floats, prior: Floats, kept: Any = None, names: Any = ()) -> Floats:
        table = np.add(counts, prior, order="C")
        rows = table if self.n_blocks == 1 else table.reshape(len(table) * self.n_blocks, -1)
        normalise_counts(rows, rows)
        return kept if "means" in names else table

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        return strength * normalised_rows((counts.sum(axis=0) + 0.5) * self.possible(counts.shape[1]))

    def flat_prior(self, counts: Floats, pseudocount: float) -> Floats:
        return pseudocount * self.possible(counts.shape[1])

    def allowed(self, table: Floats) -> Flags:
        return table > 0

    def learned_prior(self, counts: Floats) -> Floats:
        shares = self.pooled_prior(counts, 1.0)
        return shares * concentration(counts, shares, counts.sum(axis=1))

    def optimism(self, counts: Floats, prior: Floats | None = None) -> float:
        """Return how far the log-likelihood would fall if each event were left out of its own prediction."""

        def fall(n: Floats, prior: Floats | float) -> float:
            return float((n * np.log1p(np.minimum(n, 1) / (np.maximum(n - 1, 0) + prior + TINY))).sum())

        prior = self.pooled_prior(counts, _LEFT_OUT_PRIOR) if prior is None else prior
        return fall(counts, prior) - fall(counts.sum(axis=-1), _LEFT_OUT_PRIOR)

    def jitter(self, table: Floats, rng: np.random.Generator) -> Floats:
        return self.normalised(table * rng.uniform(0.9, 1.1, table.shape))


class EmittedRows(MultinomialRows):
    """Emissions whose table and counts have such a row for each state."""

    def _blocks(self, table: Floats) -> Floats:
        """Return a view of shape (n_blocks, k, n_labels)."""
        return table.reshape(len(table), self.n_blocks, -1).swapaxes(0, 1)

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        return strength * self.normalised(counts.sum(axis=0, keepdims=True) + 0.5)[0]

    def learned_prior(self, counts: Floats) -> Floats:
        return np.hstack([MultinomialRows().learned_prior(block) for block in self._blocks(counts)])

    def optimism(self, counts: Floats, prior: Floats | None = None) -> float:
        return sum(map(MultinomialRows().optimism, self._blocks(counts)))

    def rounding_gain(self, table: Floats, counts: Floats) -> float:
        return 0.0

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        shared = blurred(counts)[origins] * np.where(is_twin, 0.5, 1.0)[:, None]
        return perturbed(shared, is_twin[:, None], rng)

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second

    def merge_losses(self, counts: Floats) -> Floats:
        return np.sum([pooling_losses(_with_rare_pooled(block)) for block in self._blocks(counts)], axis=0)


def _with_rare_pooled(counts: Floats) -> Floats:
    if counts.shape[1] <= _MOST_COMPARED:
        return counts
    frequent, rare = np.split(np.argsort(-counts.sum(axis=0), kind="stable"), [_MOST_COMPARED])
    return np.column_stack([counts[:, frequent], counts[:, rare].sum(axis=1)])


def blurred(counts: Floats) -> Floats:
    """Add a little of the average row to each row, since EM is slow to raise a probability from near 0."""
    return counts + np.outer(counts.sum(axis=1), counts.sum(axis=0) * (_BLUR / max(counts.sum(), TINY)))


def perturbed(counts: Floats, where: Flags, rng: np.random.Generator) -> Floats:
    """Multiply the marked counts by log-normal noise."""
    return counts * np.exp(_NOISE * rng.standard_normal(counts.shape) * where)


def pooling_losses(rows: Floats) -> Floats:
    """Return the log-likelihood lost by pooling each pair of rows of counts, in ``np.triu_indices`` order."""

    def log_likelihoods(counts: Floats) -> Floats:
        totals = counts.sum(axis=1)
        return np.einsum("ij,ij->i", counts, np.log(counts + TINY)) - xlogy(totals, totals)

    return merging_losses(rows, log_likelihoods)


def concentration(counts: Floats, shares: Floats, totals: Floats) -> float:
    """Return the strength of prior that maximises the Dirichlet-multinomial likelihood of the counts.

    ``totals`` has the count of each distribution. An expected count below 1 is the chance of one event.
    """
    tried = _CONCENTRATIONS[:, None]

    def rising(bases: Floats, n: Floats) -> Floats:
        """Return, for each concentration, the summed log rising factorials of ``bases`` with ``n`` terms."""
        rows, columns = np.nonzero(n > 1)
        repeats = gammaln(bases[:, columns] + n[rows, columns]) - gammaln(bases + 1)[:, columns]
        return np.log(bases) @ np.minimum(n, 1).sum(axis=0) + repeats.sum(axis=1)

    seen = np.where(counts > 0.01, counts, 0.0)[:, shares > 0]
    scores = rising(tried * shares[shares > 0], seen) - rising(tried, totals[:, None])
    return _peak(_CONCENTRATIONS, scores)


def _peak(grid: Floats, scores: Floats) -> float:
    """Return the top of the parabola through the best score and its neighbours, on a geometric grid.

    The best point of the grid would jump, and set two fits of nearly equal counts a few nats apart.
    """
    best = int(np.argmax(scores))
    if best in (0, len(grid) - 1):
        return float(grid[best])
    below, above = scores[best] - scores[[best - 1, best + 1]]
    return float(grid[best] * (grid[1] / grid[0]) ** ((below - above) / (below + above) / 2))
