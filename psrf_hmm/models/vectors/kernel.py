"""A predictive state that is updated, and read, through random features."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, frozen
from psrf_hmm.errors import InputError, StateFunctionError
from psrf_hmm.models.parameters import as_numbers
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.vectors import as_rows

HistoryFunction = Callable[[Floats], ArrayLike]


class Affine(NamedTuple):
    """Maps rows to ``(rows - centre) @ weights``."""

    centre: Floats
    weights: Floats

    def __call__(self, rows: Floats) -> Floats:
        return (rows - self.centre) @ self.weights


class Waves(NamedTuple):
    """Random Fourier features. A row becomes 1, the row itself, and a cosine for each wave."""

    frequencies: Floats
    phases: Floats

    def __call__(self, rows: Floats) -> Floats:
        cosines = np.cos(rows @ self.frequencies + self.phases)
        return np.concatenate([np.ones((*rows.shape[:-1], 1)), rows, cosines], axis=-1)


class Update(NamedTuple):
    """One step of the filter. The state stays between ``limits[0]`` and ``limits[1]``."""

    waves: Waves
    weights: Floats
    limits: Floats

    def __call__(self, state: Floats, known: Floats, observed: Floats) -> Floats:
        expected = self.waves(np.concatenate([state, known, observed], axis=-1)) @ self.weights
        return np.minimum(np.maximum(expected, self.limits[0]), self.limits[1])


class Outlook(NamedTuple):
    """Features of the state and f; weights from them to each coming step; and to themselves after those."""

    waves: Waves
    heads: Floats
    leap: Floats
    limits: Floats


class Known(NamedTuple):
    """The user's f, the scaling of its values, and a history with its value, by which to recognise it."""

    f: HistoryFunction
    scaling: Affine
    probe: Floats
    probe_values: Floats


class KernelState(NamedTuple):
    """The predictive state, the scaled value of f, and the history if f needs it."""

    predictive: Floats
    known: Floats
    history: Floats


class KernelModel(VectorModel):
    """A nonlinear filter whose state is the expected features of the future. ``KernelPSR`` learns one."""

    def __init__(
        self, coordinates: Affine, update: Update, outlook: Outlook, back: Floats, known: Known | None = None
    ) -> None:
        self._coordinates, self._back, self._known = Affine(*map(frozen, coordinates)), frozen(back), known
        self._update = Update(Waves(*map(frozen, update.waves)), *map(frozen, update[1:]))
        self._outlook = Outlook(Waves(*map(frozen, outlook.waves)), *map(frozen, outlook[1:]))
        self.n_features_in_, self.rank_ = back.shape[1], update.weights.shape[1]

    def __repr__(self) -> str:
        return f"KernelModel(rank={self.rank_}, n_features={self.n_features_in_})"

    def initial_state(self) -> KernelState:
        n_known = len(self._outlook.waves.frequencies) - self.rank_
        return KernelState(np.zeros(self.rank_), np.zeros(n_known), np.empty((0, self.n_features_in_)))

    def advance(self, state: KernelState, observation: Floats) -> KernelState:
        history = state.history if self._known is None else np.vstack([state.history, observation])
        return self._step(state, observation, history)

    def _step(self, state: KernelState, observation: Floats, history: Floats) -> KernelState:
        predictive = self._update(state.predictive, state.known, self._coordinates(observation))
        if self._known is None:
            return KernelState(predictive, state.known, state.history)
        scaling = self._known.scaling
        return KernelState(
            predictive, scaling(evaluate(self._known.f, history, len(scaling.centre))), history
        )

    def _states(self, rows: Floats) -> Iterator[KernelState]:
        state = self.initial_state()
        yield state
        for step, row in enumerate(rows):  # Views of the history, where advance has to copy it.
            state = self._step(state, row, rows[: step + 1])
            yield state

    def forecast_from(self, state: KernelState, steps: int) -> Floats:
        _, heads, leap, _ = self._outlook
        features, expected = self._features(state), np.empty((steps, len(self._back)))
        for first in range(0, steps, len(heads)):
            if first:
                features = features @ leap
            expected[first : first + len(heads)] = features @ heads[: steps - first]
        return self._observations(expected)

    def _forecasts(self, rows: Floats, horizons: Sequence[int]) -> Iterator[Floats]:
        _, heads, leap, _ = self._outlook
        places = (divmod(horizon - 1, len(heads)) for horizon in horizons)
        chosen = np.stack([np.linalg.matrix_power(leap, n_leaps) @ heads[step] for n_leaps, step in places])
        for state in self._states(rows):
            yield self._observations(self._features(state) @ chosen)

    def _observations(self, coordinates: Floats) -> Floats:
        return self._coordinates.centre + coordinates.clip(*self._outlook.limits) @ self._back

    def _features(self, state: KernelState) -> Floats:
        return self._outlook.waves(np.concatenate([state.predictive, state.known]))

    def transform(self, history: ArrayLike) -> Floats:
        """Return the predictive state after each row of one sequence: shape (n_steps, rank)."""
        rows = as_rows(history, "history", self.n_features_in_)
        return np.array([state.predictive for state in self._states(rows)])[1:]


def along(f: HistoryFunction, rows: Floats, size: int) -> Floats:
    """Return f's value after each row: shape (n_steps, size)."""
    return np.array([evaluate(f, rows[: step + 1], size) for step in range(len(rows))])


def evaluate(f: HistoryFunction, history: Floats, size: int | None = None) -> Floats:
    """Return f's finite vector for a history, which f cannot change."""
    view = history.view()
    view.flags.writeable = False
    value = f(view)
    try:
        return as_numbers([value] if np.isscalar(value) else value, "its value", (size or "n_values",))  # type: ignore[arg-type]
    except InputError as error:
        raise StateFunctionError(f"f fails on a history of {len(history)} steps: {error}") from None
