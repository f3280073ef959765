"""The weighted multinomial logit: k fits at once, each of L outcomes on a design with q columns.

Every outcome has coefficients, so that none is special. The functions serve any probabilities that follow
terms. Their ``design`` has shape (q, n), and its first row holds ones.
"""

from functools import cache, partial
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.kernels.hmm.densities import CHUNK
from psrf_hmm.kernels.hmm.logits import logit_derivatives, unscaled_softmax
from psrf_hmm.kernels.scratch import Scratch
from psrf_hmm.kernels.simd.lanes import WIDTH
from psrf_hmm.models.emissions.base import Channel
from psrf_hmm.models.emissions.normals import plain
from psrf_hmm.models.emissions.regression.newton import Newton, Quadratic

_SURE_STEP = 1.7  # A Newton step that moves no log-odds by more than this is sure to gain.
_LEAST_CHANCE = 1e-15  # So that rounding never makes an outcome impossible.


def _softmax(coefficients: Floats, design: Floats, offsets: Floats, out: Any = None) -> tuple[Floats, Floats]:
    """If ``out`` is one array twice, it gets the probabilities."""
    coefficients, design = coefficients.copy(), plain(design)[0]
    coefficients[..., 0] += offsets
    logits, odds = np.empty((2, *coefficients.shape[:2], design.shape[1])) if out is None else out
    unscaled_softmax(coefficients, design, logits, odds, np.empty((int(logits is odds), WIDTH)))
    return logits, odds


def logit_chances(coefficients: Floats, design: Floats, allowed: Flags | bool = True) -> Floats:
    """Return the probabilities (k, L, n), given ``coefficients`` (k, L, q). They are 0 unless ``allowed``."""
    odds = np.empty((*coefficients.shape[:2], design.shape[1]))
    _softmax(coefficients, design, np.where(allowed, 0.0, -np.inf), (odds, odds))
    return odds


def logit_logs(coefficients: Floats, design: Floats, allowed: Flags | bool = True) -> Floats:
    """Return their logarithms, which never underflow."""
    logits, odds = _softmax(coefficients, design, np.where(allowed, 0.0, -np.inf))
    logits -= np.log(odds.sum(axis=1, keepdims=True))
    return logits


def logit_quadratic(
    coefficients: Floats, design: Floats, weights: Floats, allowed: Flags | bool = True, chances: Any = None
) -> Quadratic:
    """Return the safeguarded expansion of ``sum(weights * logit_logs(...))``, for ``weights`` (k, L, n).

    Its ``step()`` gives new coefficients, flattened. Give ``chances`` if they are at hand.
    """
    (k, n_outcomes, q), size = coefficients.shape, coefficients[0].size
    chances = logit_chances(coefficients, design, allowed) if chances is None else chances
    n, gradient, blocks = np.zeros(k), np.zeros((k, n_outcomes, q)), np.zeros((k, *2 * (n_outcomes, q)))
    design, chances, weights = plain(design, chances, weights)
    logit_derivatives(design, chances, weights, np.empty((2, CHUNK)), n, gradient, blocks)
    for outcome in range(n_outcomes):  # Probabilities sum to 1, so the blocks of a row sum to 0.
        blocks[:, outcome, :, outcome] = -blocks[:, outcome].sum(axis=2)
    found = Quadratic(n, coefficients.reshape(k, -1), gradient.reshape(k, -1), blocks.reshape(k, size, -1))
    reach = np.maximum(design.max(axis=1, initial=0), -design.min(axis=1, initial=0))

    def value(at: Floats) -> Floats:
        with Scratch.lent() as scratch:
            out = scratch.array("logits", 2, *weights.shape)
            logits, odds = _softmax(at, design, np.where(allowed, 0.0, -1e100), out)
            logits -= np.log(odds.sum(axis=1, keepdims=True))
            return np.vecdot(logits, weights).sum(axis=1)

    before = cache(partial(value, coefficients))

    def gains(damped: Quadratic) -> Floats:
        new = damped.step().reshape(coefficients.shape)
        change = new - coefficients
        is_sure = (abs(change[:, None] - change[:, :, None]) @ reach).max() < _SURE_STEP
        return np.zeros(k) if is_sure else value(new) - before()

    return found.safeguarded(gains)


class Logit(Newton):
    """A column of categories, or of 0 and 1. The predictors are each label's log-odds against the first.

    A label that has probability 0 in the base keeps it.
    """

    kind, _suits = "logit_regression", "n_blocks"

    @staticmethod
    def _predictors_of(base: Any) -> Floats:
        logs = np.log(np.where(base.table() > 0, base.table(), _LEAST_CHANCE))
        return logs[:, 1:] - logs[:, :1]

    def _moved(self, states: Indices, predictors: Floats) -> Channel:
        allowed = self.base.table()[states] > 0
        chances = softmax(np.where(allowed, np.pad(predictors, ((0, 0), (1, 0))), -np.inf), axis=1)
        return self.base.with_table(self.base.normalised(chances + _LEAST_CHANCE * allowed))

    def _weights(self) -> Floats:
        weights = np.pad(super()._weights(), ((0, 0), (1, 0), (0, 0)))
        return weights - weights.mean(axis=1, keepdims=True)

    def table(self) -> Floats:
        return self._weights().reshape(len(self.means), -1)

    def _shaped(self, table: Floats) -> Floats:
        return table.reshape(len(table), -1, 1 + self.n_terms)

    def with_table(self, table: Floats) -> Self:
        weights = self._shaped(table)
        base = self.base.with_table(self.base.table() + 0 * weights[..., 0])
        return self._with_weights(base, weights[:, 1:] - weights[:, :1])

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        logs = logit_logs(self._shaped(table), values[:, 1:].T, self.base.table() > 0)
        labels = np.nan_to_num(values[:, 0]).astype(np.int64)
        return np.where(np.isnan(values[:, 0]), 0.0, logs[:, labels, np.arange(len(labels))]).copy()

    def _quadratic(self, table: Floats, values: Floats, posteriors: Floats) -> Quadratic:
        allowed = self.base.table()[: len(table)] > 0
        weights = posteriors.T.copy()[:, None] * (values[:, 0] == np.arange(allowed.shape[1])[:, None])
        return logit_quadratic(self._shaped(table), values[:, 1:].T.copy(), weights, allowed)
