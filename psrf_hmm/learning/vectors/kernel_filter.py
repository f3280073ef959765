"""Learning a nonlinear filter, and its forecasts, as matrix Bayes rules on random features."""

import numpy as np

from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.learning.bottleneck import whitener
from psrf_hmm.learning.vectors.kernel_states import Steps, condensed, find_targets
from psrf_hmm.learning.vectors.random_features import Regression, choose_waves, expand
from psrf_hmm.models.vectors.kernel import Outlook, Update

_ROUNDS, _KERNEL_EVERY = 8, 4
_BLANK_SHARE = 0.1  # of the first round's states
_PIECE = 100  # mean steps between restarts of the filter
_MARGIN = 0.1  # of the training range, by which states and forecasts may leave it


def learn_filter(steps: Steps, rank: int | None, n_waves: int, seed: int) -> tuple[Update, Floats]:
    """Return the filter's update, and its state after each step.

    In use, the filter's input is its own last state, so each round trains on states that earlier rounds'
    filters produced. A round replaces only half of those states, because replacing all makes the rounds
    oscillate between relying on the state too much and too little.
    """
    actual, expected = find_targets(steps, rank, n_waves, seed)
    # The actual future depends on the whole past, and its prediction from the recent past has less noise.
    targets = (actual + expected) / 2
    rng, now, best = np.random.default_rng(seed), steps.usable, None
    reached = np.roll(expected, 1, axis=0)
    reached[(steps.positions()[now] == 0) | (rng.random(len(now)) < _BLANK_SHARE)] = 0.0
    for number in range(_ROUNDS):
        inputs = np.hstack([reached, steps.known[now], steps.observed[now]])
        if number % _KERNEL_EVERY == 0:
            waves = choose_waves(inputs, targets, n_waves, seed)
        features = expand(waves, inputs)
        weights = Regression(features, targets, n_waves).solve()
        update = Update(waves, weights, _limits(features @ weights))
        restarts = rng.random(len(steps.observed)) < 1 / _PIECE
        before, after = _run(update, steps, restarts)
        error = np.sum((after[now] - targets) ** 2)
        if best is None or error < best[0]:
            best = error, update, after
        renewed = rng.random(len(now)) < 0.5
        reached[renewed] = before[now[renewed]]
    assert best is not None
    return best[1:]


def learn_outlook(contexts: Floats, steps: Steps, n_waves: int, seed: int) -> Outlook:
    """Learn to forecast ``window`` steps from the state and f, and to move the features a window ahead."""
    futures, now = steps.futures(), steps.usable
    waves = choose_waves(contexts[now], condensed(futures), n_waves, seed)
    features = expand(waves, contexts)
    before, after = features[now], features[now + steps.window]
    heads = Regression(before, futures, n_waves).solve()
    leading = condensed(after @ heads)[:, -1:]  # The main component of the forecasts that follow a leap.
    ridge = Regression(before, leading, n_waves).trial.ridges[0]
    heads = heads.reshape(len(heads), steps.window, -1).swapaxes(0, 1)
    return Outlook(waves, heads, _leap(before[:, 1:], after[:, 1:], ridge), _limits(steps.observed))


def _leap(before: Floats, after: Floats, ridge: float) -> Floats:
    """Return the map from 1 and the features to those a window later. It is stable when repeated."""
    mean = (before.mean(axis=0) + after.mean(axis=0)) / 2
    before, after, n = before - mean, after - mean, len(before)
    covariance = (before.T @ before + after.T @ after) / (2 * n) + ridge * np.eye(len(mean))
    white = whitener(covariance, 0.0)
    left, correlations, right = np.linalg.svd(white.T @ (before.T @ after / n) @ white)
    move = white @ (left * np.minimum(correlations, 1.0)) @ right @ white.T @ covariance
    return np.block([[1.0, mean - mean @ move], [np.zeros((len(mean), 1)), move]])


def _limits(values: Floats) -> Floats:
    margin = _MARGIN * np.ptp(values, axis=0)
    return np.array([values.min(axis=0) - margin, values.max(axis=0) + margin])


def _run(update: Update, steps: Steps, restarts: Flags) -> tuple[Floats, Floats]:
    """Return the states before and after each step.

    The sequences are cut into pieces that are filtered side by side. That is fast, and gives the next round
    examples of starting from a blank state.
    """
    before, after = np.zeros((2, len(steps.observed), update.weights.shape[1]))
    is_first = np.append(restarts | (steps.positions() == 0), True)
    now = np.flatnonzero(is_first[:-1])
    while len(now):
        features = expand(update.waves, np.hstack([before[now], steps.known[now], steps.observed[now]]))
        after[now] = np.clip(features @ update.weights, *update.limits)
        now = now[~is_first[now + 1]] + 1
        before[now] = after[now - 1]
    return before, after
