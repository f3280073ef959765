"""Learning a nonlinear filter's state, update and forecasts, as matrix Bayes rules on random features."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices, Seed, fresh_generator, frozen
from psrf_hmm.errors import InputTypeError
from psrf_hmm.learning.estimator import forwards
from psrf_hmm.learning.subspaces import bottleneck, whitener
from psrf_hmm.learning.vectors import windows
from psrf_hmm.learning.vectors.estimator import VectorLearner
from psrf_hmm.learning.vectors.random_features import Regression, choose_waves, draw_waves, expand, held_out
from psrf_hmm.limits import check_memory, whole_number, whole_number_or_auto
from psrf_hmm.models.vectors.kernel import (
    Affine,
    HistoryFunction,
    KernelModel,
    Known,
    Outlook,
    Update,
    along,
    evaluate,
)
from psrf_hmm.state.base import StateFunction

_USUAL_WINDOW = 20
_LEAST_RUNS = 50
_PROBE_STEPS = 32
STEP_WAVES = 20  # features of one future observation
_LONGEST_PAST = 8
_MOST_DIRECTIONS = 10  # of the near future, and again of the whole, when the rank is not given
_NEAR_SHARE = 0.4  # of a given rank
_WIDEST_TARGET = 60
_ROUNDS, _KERNEL_EVERY = 8, 4
_PIECE = 100  # mean steps between restarts of the filter
_MARGIN = 0.1  # of the training range, by which states and forecasts may leave it


@forwards(KernelModel, methods="transform")
@dataclass(eq=False, repr=False)
class KernelPSR(VectorLearner):
    """Learn a nonlinear filter whose state predicts random features of the future.

    Parameters
    ----------
    rank : int or "auto"
        The dimension of the state. "auto" keeps the directions that help on held-out steps, up to 20.
    f : callable, optional
        What you know to matter: it maps a history of shape (n_steps, n_features), never empty, to a number
        or a vector. The update and the forecasts get its value beside the state.
    window : int or "auto"
        How many steps of future the state predicts. Set it to the horizon that matters, or more.
        "auto" is 20, or less for short sequences.
    n_random_features : int, default 400
        The number of scikit-learn's random Fourier features. More are slower and more exact.
    n_components : int, default 30
        The filter reads at most this many principal components of wider data.
    random_state : int, Generator or None, default 0
        The seed of the features.

    Attributes
    ----------
    model_ : KernelModel
    rank_, window_ : int
        What was used. ``rank_`` is below ``rank`` if the future has fewer predictable directions.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> x = [0.3]
    >>> for _ in range(500):
    ...     x.append(3.9 * x[-1] * (1 - x[-1]))
    >>> forecast = ph.KernelPSR(window=2, n_random_features=100).fit(x).forecast(x[:20], steps=2)
    >>> np.allclose(forecast[:, 0], x[20:22], atol=0.02)
    True
    """

    rank: int | str = "auto"
    _: KW_ONLY
    f: HistoryFunction | None = None
    window: int | str = "auto"
    n_random_features: int = 400
    n_components: int = 30
    random_state: Seed = 0

    def _fit(self, sequences: list[Floats]) -> dict[str, Any]:
        rank, window = whole_number_or_auto(self.rank, "rank"), whole_number_or_auto(self.window, "window")
        n_waves = whole_number(self.n_random_features, "n_random_features")
        seed = int(fresh_generator(self.random_state).integers(2**31))
        rows, lengths = np.concatenate(sequences), np.array([len(part) for part in sequences])
        window = window or int(np.clip(lengths @ lengths // len(rows) // 3, 1, _USUAL_WINDOW))
        windows.check_runs(lengths, window + 1, _LEAST_RUNS, "lower window")
        components = windows.principal_components(rows, whole_number(self.n_components, "n_components"))
        width = n_waves + (window + 10) * components.axes.shape[1] + 2 * STEP_WAVES
        check_memory(
            48 * width * (len(rows) + 4 * width),
            f"KernelPSR on {len(rows):,} steps",
            "Lower n_random_features or window, or use fewer steps.",
        )
        size = np.sqrt(((rows - components.mean) @ components.weights).var(axis=0).sum())
        coordinates = Affine(components.mean, components.weights / size)
        known, later = (None, np.empty((len(rows), 0))) if self.f is None else _apply(self.f, sequences)
        places = np.concatenate([np.arange(length) for length in lengths])
        values = np.roll(later, 1, axis=0) * (places > 0)[:, None]  # The mean stands in for f of no history.
        observed, usable = coordinates(rows), windows.window_starts(lengths, window + 1)
        steps = Steps(observed, values, places, usable, windows.stacked(observed, usable + 1, window), window)
        update, states = learn_filter(steps, rank, n_waves, seed)
        outlook = learn_outlook(np.hstack([states, later]), steps, n_waves, seed + 2)
        model = KernelModel(coordinates, update, outlook, components.axes.T * components.spread * size, known)
        return {"model_": model, "rank_": states.shape[1], "window_": window}


def _apply(f: HistoryFunction, sequences: list[Floats]) -> tuple[Known, Floats]:
    """Return f with its scaling, and its scaled value after each step."""
    if not callable(f) or isinstance(f, StateFunction):
        raise InputTypeError(
            f"f is {f!r}. Give a function from an array of shape (n_steps, n_features) to a vector. "
            "The functions in psrf_hmm.state are for symbols."
        )
    probe = max(sequences, key=len)[:_PROBE_STEPS]
    size = len(evaluate(f, probe))
    values = np.concatenate([along(f, rows, size) for rows in sequences])
    mean, spread = windows.mean_and_spread(values)
    weights = np.diag(1 / np.where(spread > 0, spread * np.sqrt(size), np.inf))
    scaling = Affine(frozen(mean), frozen(weights))
    return Known(f, scaling, frozen(probe), frozen(along(f, probe, size))), scaling(values)


class Steps(NamedTuple):
    """The training sequences, joined end to end.

    ``observed`` has each observation, ``known`` the value of f before it, and ``places`` its place in its
    sequence. ``usable`` lists the steps that have ``window`` more after them, which ``futures`` holds.
    """

    observed: Floats
    known: Floats
    places: Indices
    usable: Indices
    futures: Floats
    window: int


def find_targets(steps: Steps, rank: int | None, n_waves: int, seed: int) -> tuple[Floats, Floats]:
    """Return what the state should predict after each usable step: its actual and its expected values.

    The expected values are regressed on the recent past. The first columns describe the next two
    observations, which a filter needs in order to tell how an observation differs from what it expected.
    The other columns describe what those leave unexplained about the whole window.
    """
    described = expand(draw_waves(steps.observed.shape[1], STEP_WAVES, seed + 1), steps.observed)[:, 1:]
    described[:, -STEP_WAVES:] /= np.sqrt(STEP_WAVES)
    near = windows.stacked(described, steps.usable + 1, min(2, steps.window))
    actual = np.hstack([near, steps.futures])
    actual -= actual.mean(axis=0)

    now, lags = steps.usable, range(min(_LONGEST_PAST, steps.window))
    recent = (steps.observed[now - lag] * (steps.places[now, None] >= lag) for lag in lags)
    pasts = np.hstack([steps.known[now], *recent])  # Before a sequence they are 0, the mean.
    features = expand(choose_waves(pasts, condensed(actual), n_waves, seed), pasts)
    regression, held = Regression(features, actual, n_waves), held_out(len(actual))
    expected, tried = features @ regression.solve(), features[held] @ regression.trial
    covariance = expected.T @ expected / len(expected)

    def leading(part: Floats, whole: Floats, count: int) -> Floats:
        """Return the most predictable combinations of ``part``, over the predicted spread of ``whole``."""
        size = max(np.trace(whole.T @ covariance @ whole), 1e-12)
        spread = part.T @ covariance @ part / size
        directions = part @ bottleneck(spread, count, exact=True)[0]
        if rank is None:
            came, guessed = actual[held] @ directions, tried @ directions
            gains = np.sum(came**2 - (came - guessed) ** 2, axis=0)
            directions = directions[:, : np.argmax(np.cumsum([0, *gains]))]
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


def learn_filter(steps: Steps, rank: int | None, n_waves: int, seed: int) -> tuple[Update, Floats]:
    """Return the filter's update, and its state after each step.

    In use, the filter's input is its own last state, so each round trains on states that earlier rounds'
    filters produced. A round replaces only half of those states, because replacing all makes the rounds
    oscillate between relying on the state too much and too little.
    """
    actual, expected = find_targets(steps, rank, n_waves, seed)
    # The actual future depends on the whole past, and its prediction from the recent past has less noise.
    targets = (actual + expected) / 2
    rng, now = np.random.default_rng(seed), steps.usable
    reached = np.roll(expected, 1, axis=0) * (steps.places[now, None] > 0)
    for number in range(_ROUNDS):
        inputs = np.hstack([reached, steps.known[now], steps.observed[now]])
        if number % _KERNEL_EVERY == 0:
            waves = choose_waves(inputs, targets, n_waves, seed)
        features = expand(waves, inputs)
        weights = Regression(features, targets, n_waves).solve()
        update = Update(waves, weights, _limits(features @ weights))
        before, after = _run(update, steps, rng.random(len(steps.observed)) < 1 / _PIECE)
        renewed = rng.random(len(now)) < 0.5
        reached[renewed] = before[now[renewed]]
    return update, after


def learn_outlook(contexts: Floats, steps: Steps, n_waves: int, seed: int) -> Outlook:
    """Learn to forecast ``window`` steps from the state and f, and to move the features a window ahead."""
    futures, now = steps.futures, steps.usable
    waves = choose_waves(contexts[now], condensed(futures), n_waves, seed)
    features = expand(waves, contexts)
    before, after = features[now], features[now + steps.window]
    heads = Regression(before, futures, n_waves).solve()
    leading = condensed(after @ heads)[:, -1:]  # The main component of the forecasts that follow a leap.
    ridge = Regression(before, leading, n_waves).ridges[0]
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
    is_first = np.append(restarts | (steps.places == 0), True)
    now = np.flatnonzero(is_first[:-1])
    while len(now):
        features = expand(update.waves, np.hstack([before[now], steps.known[now], steps.observed[now]]))
        after[now] = np.clip(features @ update.weights, *update.limits)
        now = now[~is_first[now + 1]] + 1
        before[now] = after[now - 1]
    return before, after
