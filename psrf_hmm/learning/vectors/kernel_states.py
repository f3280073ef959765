"""Choosing what a nonlinear filter's state predicts: the bottleneck between features of past and future."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.learning.bottleneck import Covariance, bottleneck
from psrf_hmm.learning.vectors.random_features import Regression, choose_waves, draw_waves, expand, held_out
from psrf_hmm.learning.vectors.windows import stacked

STEP_WAVES = 20  # features of one future observation
_LONGEST_PAST = 8
_MOST_DIRECTIONS = 10  # of the near future, and again of the whole, when the rank is not given
_NEAR_SHARE = 0.4  # of a given rank
_LEAST_GAIN = 0.002  # of what is predictable, for directions to be kept
_WIDEST_TARGET = 60


class Steps(NamedTuple):
    """The training sequences, joined end to end.

    ``observed`` has each observation, and ``known`` the value of f before it. ``usable`` lists the steps
    that are followed by at least ``window`` more in the same sequence.
    """

    observed: Floats
    known: Floats
    lengths: Indices
    usable: Indices
    window: int

    def futures(self) -> Floats:
        """Return the ``window`` observations after each usable step, side by side."""
        return stacked(self.observed, self.usable + 1, self.window)

    def positions(self) -> Indices:
        """Return each step's place in its own sequence."""
        return np.arange(len(self.observed)) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)


def find_targets(steps: Steps, rank: int | None, n_waves: int, seed: int) -> tuple[Floats, Floats]:
    """Return what the state should predict after each usable step: its actual and its expected values.

    The expected values are regressed on the recent past. The first columns describe the next two
    observations, which a filter needs in order to tell how an observation differs from what it expected.
    The other columns describe what those leave unexplained about the whole window.
    """
    described = expand(draw_waves(steps.observed.shape[1], STEP_WAVES, seed + 1), steps.observed)[:, 1:]
    described[:, -STEP_WAVES:] /= np.sqrt(STEP_WAVES)
    near = stacked(described, steps.usable + 1, min(2, steps.window))
    actual = np.hstack([near, steps.futures()])
    actual -= actual.mean(axis=0)

    pasts = _pasts(steps)
    features = expand(choose_waves(pasts, condensed(actual), n_waves, seed), pasts)
    regression, held = Regression(features, actual, n_waves), held_out(len(actual))
    expected, tried = features @ regression.solve(), features[held] @ regression.trial.weights
    covariance = expected.T @ expected / len(expected)

    def leading(part: Floats, whole: Floats, count: int) -> Floats:
        """Return the most predictable combinations of ``part``, over the predicted spread of ``whole``."""
        size = max(np.trace(whole.T @ covariance @ whole), 1e-12)
        spread = Covariance.of(part.T @ covariance @ part / size)
        directions = part @ bottleneck(spread, count, exact=True)[0]
        if rank is None:
            gains = np.cumsum([0, *_gains(actual[held] @ directions, tried @ directions)])
            slack = _LEAST_GAIN * abs(_gains(actual[held] @ whole, tried @ whole).sum())
            directions = directions[:, : np.argmax(gains >= gains.max() - slack)]
        return directions / np.sqrt(2 * size)

    everything = np.eye(len(covariance))
    soon = everything[:, : near.shape[1]]
    first = leading(soon, soon, _MOST_DIRECTIONS if rank is None else int(np.ceil(_NEAR_SHARE * rank)))
    left_open = everything - first @ np.linalg.solve(first.T @ covariance @ first, first.T @ covariance)
    others = leading(left_open, everything, _MOST_DIRECTIONS if rank is None else rank - first.shape[1])
    directions = np.hstack([first, others])
    if directions.shape[1] == 0:  # Nothing is predictable, and the state stays 0.
        directions = np.zeros((len(covariance), 1))
    return actual @ directions, expected @ directions


def condensed(targets: Floats) -> Floats:
    """Return the main principal components, the largest last. A kernel is chosen faster on these."""
    return targets @ np.linalg.eigh(targets.T @ targets)[1][:, -_WIDEST_TARGET:]


def _gains(actual: Floats, guessed: Floats) -> Floats:
    return np.sum(actual**2 - (actual - guessed) ** 2, axis=0)


def _pasts(steps: Steps) -> Floats:
    """Return f and the last few observations at each usable step. Before a sequence they are 0, the mean."""
    now, positions = steps.usable, steps.positions()[steps.usable, None]
    lags = range(min(_LONGEST_PAST, steps.window))
    return np.hstack([steps.known[now], *(steps.observed[now - lag] * (positions >= lag) for lag in lags)])
