"""The learner of nonlinear filters."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Seed, fresh_generator, frozen
from psrf_hmm.errors import InputTypeError
from psrf_hmm.learning.vectors.estimator import VectorLearner
from psrf_hmm.learning.vectors.kernel_filter import STEP_WAVES, Steps, learn_filter, learn_outlook
from psrf_hmm.learning.vectors.windows import (
    count_windows,
    mean_and_spread,
    principal_components,
    too_little_data,
    window_starts,
)
from psrf_hmm.limits import check_memory, whole_number, whole_number_or_auto
from psrf_hmm.models.vectors.kernel import Affine, HistoryFunction, KernelModel, Known, along, evaluate
from psrf_hmm.state.base import StateFunction

_USUAL_WINDOW = 20
_LEAST_RUNS = 50
_PROBE_STEPS = 32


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
        if count_windows(lengths, window + 1) < _LEAST_RUNS:
            raise too_little_data(lengths, window + 1, _LEAST_RUNS, "lower window")
        components = principal_components(rows, whole_number(self.n_components, "n_components"))
        width = n_waves + (window + 10) * components.axes.shape[1] + 2 * STEP_WAVES
        check_memory(
            48 * width * (len(rows) + 4 * width),
            f"KernelPSR on {len(rows):,} steps",
            "Lower n_random_features or window, or use fewer steps.",
        )
        size = np.sqrt(((rows - components.mean) @ components.weights).var(axis=0).sum())
        coordinates = Affine(components.mean, components.weights / size)
        known, later = (None, np.empty((len(rows), 0))) if self.f is None else _apply(self.f, sequences)
        values = np.roll(later, 1, axis=0)
        values[np.cumsum(lengths) - lengths] = 0.0  # The mean stands in for f of an empty history.

        steps = Steps(coordinates(rows), values, lengths, window_starts(lengths, window + 1), window)
        update, states = learn_filter(steps, rank, n_waves, seed)
        outlook = learn_outlook(np.hstack([states, later]), steps, n_waves, seed + 2)
        model = KernelModel(coordinates, update, outlook, components.axes.T * components.spread * size, known)
        return {"model_": model, "rank_": states.shape[1], "window_": window}

    def transform(self, history: ArrayLike) -> Floats:
        """Return the predictive state after each row of one sequence: shape (n_steps, rank)."""
        return self._fitted_model().transform(history)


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
    mean, spread = mean_and_spread(values)
    weights = np.diag(1 / np.where(spread > 0, spread * np.sqrt(size), np.inf))
    scaling = Affine(frozen(mean), frozen(weights))
    return Known(f, scaling, frozen(probe), frozen(along(f, probe, size))), scaling(values)
