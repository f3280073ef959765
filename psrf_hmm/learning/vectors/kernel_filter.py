"""Learning a nonlinear filter as a chain of matrix Bayes rules."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.learning.bottleneck import Covariance, bottleneck
from psrf_hmm.learning.vectors.random_features import (
    Regression,
    choose_waves,
    draw_waves,
    held_out,
    penalties,
    regress,
)
from psrf_hmm.learning.vectors.windows import stacked, window_starts
from psrf_hmm.models.vectors.kernel import Update, Waves

STEP_WAVES = 20  # features of one future observation
_MOST_STATES = 20
_LEAST_SHARE = 0.002  # of what is predictable, for a direction to be kept
_ROUNDS = 3
_MARGIN = 0.1


class Steps(NamedTuple):
    """The joined sequences: each observation, and f of the history before it."""

    observed: Floats
    known: Floats
    lengths: Indices


def learn_filter(
    steps: Steps, rank: int | None, window: int, n_waves: int, seed: int
) -> tuple[Update, Floats]:
    """Return the filter's update, and its state before each step."""
    now = window_starts(steps.lengths, window + 1)
    described = draw_waves(steps.observed.shape[1], STEP_WAVES, 1.0, seed + 1)(steps.observed)[:, 1:]
    described[:, -STEP_WAVES:] /= np.sqrt(STEP_WAVES)
    described -= described.mean(axis=0)
    futures = np.hstack(
        [described[now + 1], described[now + min(2, window)], stacked(steps.observed, now + 1, window)]
    )
    futures -= futures.mean(axis=0)

    def inputs(states: Floats) -> Floats:
        return np.hstack([states, steps.known, steps.observed])

    # There is no filter yet, so the first states come from a window of the past.
    past = _past_features(steps, described, window)
    fit = regress(past[now], futures, past.shape[1] - 1)
    states = _shifted(past @ fit.weights @ _directions(past[now], futures, fit, _MOST_STATES), steps.lengths)
    waves, fit = choose_waves(inputs(states)[now], futures, n_waves, seed)
    features = waves(inputs(states))
    directions = _directions(features[now], futures, fit, rank)
    states, targets = _shifted(features @ fit.weights @ directions, steps.lengths), futures @ directions

    # Each round learns from the states that the last one's filter reached, as it will have to in use.
    waves, fit = choose_waves(inputs(states)[now], targets, n_waves, seed)
    features, rounds = waves(inputs(states)[now]), []
    for number in range(_ROUNDS):
        if number:
            features = waves(inputs(states)[now])
            fit = regress(features, targets, n_waves)
        reached = features @ fit.weights
        margin = _MARGIN * np.ptp(reached, axis=0)
        limits = np.array([reached.min(axis=0) - margin, reached.max(axis=0) + margin])
        update = Update(waves, fit.weights, limits)
        states = _run(update, steps)
        rounds.append((np.sum((states[now + 1] - targets) ** 2), update, states))
    return min(rounds, key=lambda found: found[0])[1:]


def learn_forecasts(
    contexts: Floats, steps: Steps, rows: Floats, n_waves: int, seed: int
) -> tuple[Waves, Floats, Floats]:
    """Return features of the state, their expected values a step later, and the expected centred row."""
    waves, fit = choose_waves(contexts, steps.observed, n_waves, seed)
    features, now = waves(contexts), window_starts(steps.lengths, 2)
    penalty = np.diag(penalties(features.shape[1], n_waves)) * len(features)
    readout = np.linalg.solve(features.T @ features + fit.ridge * penalty, features.T @ rows)
    before, after = features[now], features[now + 1]
    mean = (before.mean(axis=0) + after.mean(axis=0)) / 2
    mean[0] = 0.0
    before, after = before - mean, after - mean
    gram = before.T @ before
    dynamics = np.linalg.solve(gram + 1e-6 * penalty, before.T @ after)
    dynamics[:, 0] = np.eye(len(gram))[0]
    dynamics[1:, 1:] /= max(1.0, np.abs(np.linalg.eigvals(dynamics[1:, 1:])).max())
    dynamics[0, 1:] += mean[1:] - mean[1:] @ dynamics[1:, 1:]
    return waves, dynamics, readout


def _past_features(steps: Steps, described: Floats, window: int) -> Floats:
    """Return, for each step, 1, f, and the last ``window`` observations up to that step's."""
    columns, lagged = [np.ones((len(described), 1)), steps.known, described], steps.observed
    for _ in range(window - 1):
        lagged = _shifted(lagged, steps.lengths)
        columns.append(lagged)
    return np.hstack(columns)


def _shifted(values: Floats, lengths: Indices) -> Floats:
    """Move each row to the next step. A sequence begins with 0, the mean."""
    moved = np.roll(values, 1, axis=0)
    moved[np.cumsum(lengths) - lengths] = 0.0
    return moved


def _directions(features: Floats, futures: Floats, fit: Regression, rank: int | None) -> Floats:
    """Return the best predicted directions of the future, scaled to give states of total variance 1."""
    expected = features @ fit.weights / np.sqrt(len(features))
    root = np.linalg.qr(expected, mode="r")
    size = max(float(np.linalg.norm(root)), 1e-6)
    directions, values, _ = bottleneck(Covariance.of(root.T / size), rank or _MOST_STATES, exact=True)
    if len(values) == 0:
        return np.zeros((futures.shape[1], 1))
    if rank is None:
        held = held_out(len(features))
        actual, guessed = futures[held] @ directions, features[held] @ fit.trial_weights @ directions
        gains = np.cumsum(np.sum(actual**2 - (actual - guessed) ** 2, axis=0))
        directions = directions[:, : 1 + np.argmax(gains >= gains.max() - _LEAST_SHARE * abs(gains.max()))]
    return directions / size


def _run(update: Update, steps: Steps) -> Floats:
    """Filter all the sequences in step with each other."""
    states = np.zeros((len(steps.observed), update.weights.shape[1]))
    order = np.argsort(-steps.lengths)
    starts, lengths = (np.cumsum(steps.lengths) - steps.lengths)[order], steps.lengths[order]
    for step, n_running in enumerate(np.searchsorted(-lengths, -np.arange(1, lengths[0]))):
        now = starts[:n_running] + step
        states[now + 1] = update(states[now], steps.known[now], steps.observed[now])
    return states
