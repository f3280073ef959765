"""What every model of vectors can do, given a filter and a forecast from its state."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, repeat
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
        """Return the state at each of the ``len(rows) + 1`` positions."""
        return accumulate(chain([self.initial_state()], rows), self.advance)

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
        """Return, for each position, the forecasts at ``horizons``: shape (n_horizons, n_features)."""
        return (self._look_ahead(at, max(horizons))[np.subtract(horizons, 1)] for at in self._states(rows))


class ReadoutModel(VectorModel):
    """A filter whose state begins with a vector, and whose forecasts are linear in a summary of that state.

    ``_heads[i]`` maps the summary to i + 1 steps ahead, and ``_leap`` to the summary after all the heads.
    """

    _heads: Floats
    _leap: Floats

    @abstractmethod
    def _summary(self, state: Any) -> Floats: ...

    def _observations(self, read: Floats) -> Floats:
        return read

    def transform(self, history: ArrayLike) -> Floats:
        """Return the state, or its mean, after each row of one sequence: shape (n_steps, rank)."""
        rows = as_rows(history, "history", self.n_features_in_)
        return np.array([state[0] for state in self._states(rows)])[1:]

    def forecast_from(self, state: Any, steps: int) -> Floats:
        leaps = repeat(self._leap, (steps - 1) // len(self._heads))
        summaries = np.array([*accumulate(leaps, np.matmul, initial=self._summary(state))])
        read = (summaries @ self._heads[:steps]).swapaxes(0, 1)
        return self._observations(read.reshape(-1, read.shape[2])[:steps])

    def _forecasts(self, rows: Floats, horizons: Sequence[int]) -> Iterator[Floats]:
        places = (divmod(horizon - 1, len(self._heads)) for horizon in horizons)
        chosen = np.stack([np.linalg.matrix_power(self._leap, n) @ self._heads[step] for n, step in places])
        return (self._observations(self._summary(state) @ chosen) for state in self._states(rows))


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
        self._check(observation)
        row = as_rows(np.asanyarray(observation).reshape(1, -1), "observation")[0]
        self._state = self._model.advance(self._state, row)
        return self

    def _check(self, observation: Any) -> None:
        shape, n_features = np.array(observation, object).shape, self._model.n_features_in_
        if (shape or (1,)) != (n_features,):
            raise InputError(f"observation has shape {shape}. Give shape ({n_features},).")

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
