"""Learning a nonlinear filter, and its forecasts, as matrix Bayes rules on random features."""

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.learning.vectors.kernel_states import Steps, condensed, find_targets
from psrf_hmm.learning.vectors.random_features import Regression, choose_waves, expand
from psrf_hmm.models.vectors.kernel import Outlook, Update

_ROUNDS, _KERNEL_EVERY = 8, 4
_BLANK_SHARE = 0.1  # of the first round's states
_PIECE = 100  # steps between restarts of the filter
_MARGIN = 0.1  # of a state's range, by which it may leave that range


def learn_filter(steps: Steps, rank: int | None, n_waves: int, seed: int) -> tuple[Update, Floats]:
    """Return the filter's update, and its state after each step.

    Each round learns from states that earlier rounds' filters reached, as the filter will have to in use.
    Only half of them are renewed at a time, or the rounds would swing between too much trust and too little.
    """
    actual, expected = find_targets(steps, rank, n_waves, seed)
    targets = (actual + expected) / 2  # The first has no limit to its memory, and the second less noise.
    rng, now, best = np.random.default_rng(seed), steps.usable, None
    reached = np.roll(expected, 1, axis=0)
    reached[(steps.positions()[now] == 0) | (rng.random(len(now)) < _BLANK_SHARE)] = 0.0
    for number in range(_ROUNDS):
        inputs = np.hstack([reached, steps.known[now], steps.observed[now]])
        if number % _KERNEL_EVERY == 0:
            waves = choose_waves(inputs, targets, n_waves, seed)
        features = expand(waves, inputs)
        weights = Regression(features, targets, n_waves).solve()
        fitted = features @ weights
        margin = _MARGIN * np.ptp(fitted, axis=0)
        update = Update(waves, weights, np.array([fitted.min(axis=0) - margin, fitted.max(axis=0) + margin]))
        before, after = _run(update, steps, int(rng.integers(_PIECE)))
        error = np.sum((after[now] - targets) ** 2)
        if best is None or error < best[0]:
            best = error, update, after
        renewed = rng.random(len(now)) < 0.5
        reached[renewed] = before[now[renewed]]
    assert best is not None
    return best[1:]


def learn_outlook(contexts: Floats, steps: Steps, n_waves: int, seed: int) -> Outlook:
    """Learn the next ``window`` observations from the state and f after each step, and how to go further."""
    futures, now = steps.futures(), steps.usable
    waves = choose_waves(contexts[now], condensed(futures), n_waves, seed)
    features = expand(waves, contexts)
    before, mean = features[now], features.mean(axis=0)
    heads = Regression(before, futures, n_waves).solve()
    leap = Regression(before, features[now + steps.window], n_waves).solve()
    # However often the leap is repeated, nothing may grow, and what decays must decay to the mean.
    leap[1:, 1:] /= max(1.0, np.abs(np.linalg.eigvals(leap[1:, 1:])).max())
    leap[0, 1:] = mean[1:] - mean[1:] @ leap[1:, 1:]
    leap[:, 0] = np.eye(len(leap))[0]
    return Outlook(waves, heads.reshape(len(heads), steps.window, -1).swapaxes(0, 1), leap)


def _run(update: Update, steps: Steps, shift: int) -> tuple[Floats, Floats]:
    """Return the states before and after each step.

    The sequences are cut into pieces and filtered abreast. That is fast, and teaches the filter to start.
    """
    before, after = np.zeros((2, len(steps.observed), update.weights.shape[1]))
    positions = steps.positions()
    is_first = np.append((positions == 0) | (positions % _PIECE == shift) & (positions > _PIECE // 2), True)
    now = np.flatnonzero(is_first[:-1])
    while len(now):
        features = expand(update.waves, np.hstack([before[now], steps.known[now], steps.observed[now]]))
        after[now] = np.clip(features @ update.weights, *update.limits)
        now = now[~is_first[now + 1]] + 1
        before[now] = after[now - 1]
    return before, after
