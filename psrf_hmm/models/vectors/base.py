"""What every model of vectors can do, given a filter and a forecast from its state."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.errors import Advice, InputError
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.sequences.vectors import Rows, as_rows
from psrf_hmm.storage.records import write_model

if TYPE_CHECKING:
    from psrf_hmm.models.summary.layout import Summary


class VectorModel(ABC):
    """A model of a sequence of real vectors. A 2-D array is one sequence, with a row for each step.

    A subclass sets ``n_features_in_``, and implements ``initial_state``, ``advance`` and ``forecast_from``.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> X = ph.datasets.wing_flutter(500)
    >>> ph.SpectralKalman().fit(X).forecast(X[-50:], steps=4).shape
    (4, 3)
    """

    n_features_in_: int

    @abstractmethod
    def initial_state(self) -> Any:
        """Return the state before any observation."""

    @abstractmethod
    def advance(self, state: Any, observation: Floats) -> Any:
        """Return the state after an observation of shape (n_features,), leaving ``state`` as it is."""

    @abstractmethod
    def forecast_from(self, state: Any, steps: int) -> Floats:
        """Return the expected next observations, of shape (steps, n_features)."""

    def forecast(self, history: ArrayLike = (), steps: int = 1) -> Floats:
        """Return the expected observations after a history.

        Parameters
        ----------
        history : array, shape (n_steps, n_features)
            One sequence, which may be empty.
        steps : int

        Returns
        -------
        array, shape (steps, n_features)
        """
        return self._look_ahead(self._state_after(history), steps)

    def filter(self) -> "VectorStream":
        """Return a stream, which reads one observation at a time."""
        return VectorStream(self)

    def summary(self) -> "Summary":
        """Return a short description, which prints as text and shows as tables in a notebook."""
        from psrf_hmm.models.summary.contents import summarise

        return summarise(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to ``path`` as arrays and JSON, for ``load``. A learner saves its ``model_``."""
        write_model(self, path)

    def _step_log_probs(self, X: Any, lengths: ArrayLike | None) -> Floats:
        """Return the log-likelihood of each row, given the rows before it in its sequence."""
        raise InputError(
            f"A {type(self).__name__} forecasts, but has no likelihood. Rank it with compare_forecasts",
            Advice(".", ", in Python."),
        )

    def _input_names(self) -> tuple[str, ...]:
        """Return the columns that the model reads beside those that it forecasts."""
        return ()

    def _unscored(self, data: Rows) -> Flags:
        """Mark the rows that the model takes as given."""
        return np.zeros(len(data.rows), bool)

    def _states(self, rows: Floats) -> Iterator[Any]:
        """Yield the state at each of the ``len(rows) + 1`` positions."""
        state = self.initial_state()
        yield state
        for row in rows:
            state = self.advance(state, row)
            yield state

    def _state_after(self, history: ArrayLike) -> Any:
        return deque(self._states(as_rows(history, "history", self.n_features_in_)), maxlen=1)[0]

    def _look_ahead(self, state: Any, steps: int) -> Floats:
        steps = whole_number(steps, "steps")
        check_memory(16 * steps * self.n_features_in_, f"A forecast of {steps:,} steps", "Ask for fewer.")
        with np.errstate(over="ignore", invalid="ignore"):
            expected = np.asarray(self.forecast_from(state, steps))
        if expected.shape != (steps, self.n_features_in_):
            raise InputError(
                f"{type(self).__name__}.forecast_from returned shape {expected.shape}. Make it return a row "
                f"for each step: shape {steps, self.n_features_in_}."
            )
        return finite(expected, "forecast")

    def _forecasts(self, rows: Floats, horizons: Sequence[int]) -> Iterator[Floats]:
        """Yield, for each position, the forecasts at ``horizons``: shape (n_horizons, n_features)."""
        for state in self._states(rows):
            yield self._look_ahead(state, max(horizons))[np.subtract(horizons, 1)]


class ReadoutModel(VectorModel):
    """Forecasts h steps ahead as ``summary(state) @ dynamics ** (h - 1) @ readout``."""

    _dynamics: Floats
    _readout: Floats

    @abstractmethod
    def _summary(self, state: Any) -> Floats:
        """Return the vector in which all forecasts are linear."""

    def forecast_from(self, state: Any, steps: int) -> Floats:
        summary, expected = self._summary(state), np.empty((steps, self.n_features_in_))
        for step in range(steps):
            expected[step] = summary @ self._readout
            summary = summary @ self._dynamics
        return expected

    def _forecasts(self, rows: Floats, horizons: Sequence[int]) -> Iterator[Floats]:
        readouts = np.stack([np.linalg.matrix_power(self._dynamics, h - 1) @ self._readout for h in horizons])
        for state in self._states(rows):
            yield self._summary(state) @ readouts


class VectorStream:
    """A model's state, kept up to date one observation at a time. ``model.filter()`` makes one."""

    def __init__(self, model: VectorModel) -> None:
        self._model = model
        self._state = model.initial_state()

    @property
    def state(self) -> Any:
        """The model's state after the observations so far."""
        return self._state

    def update(self, observation: ArrayLike) -> Self:
        """Read one observation of shape (n_features,), and return the stream. A refused one is not read."""
        n_features = self._model.n_features_in_
        if np.shape(observation) != (n_features,) and (np.ndim(observation), n_features) != (0, 1):
            raise InputError(f"observation has shape {np.shape(observation)}. Give shape ({n_features},).")
        row = as_rows(np.asanyarray(observation).reshape(1, -1), "observation")[0]
        self._state = self._model.advance(self._state, row)
        return self

    def forecast(self, steps: int = 1) -> Floats:
        """Return what ``VectorModel.forecast`` does for the observations so far."""
        return self._model._look_ahead(self._state, steps)


def finite(values: Floats, what: str) -> Floats:
    """Return ``values``, unless they have overflowed."""
    if not np.isfinite(values).all():
        raise InputError(
            f"The {what} is not finite: the model is unstable. Ask for fewer steps. A SpectralKalman can "
            "be fitted with stable=True."
        )
    return values
