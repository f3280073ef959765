"""What the learners of vectors share: reading the data, and standing in for the fitted model."""

from collections.abc import Iterator, Sequence
from inspect import getmembers, isfunction
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.threads import with_jobs
from psrf_hmm.learning.estimator import (
    HIDDEN_MEMBERS,
    NotFittedError,
    forwarded_attribute,
    forwarded_method,
    set_fitted,
)
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.models.vectors.base import VectorModel, VectorStream
from psrf_hmm.sequences.ragged import Census
from psrf_hmm.sequences.vectors import as_vector_sequences

if TYPE_CHECKING:
    from psrf_hmm.models.summary.layout import Summary

_ATTRIBUTES = (
    "start",
    "transitions",
    "channels",
    "means",
    "covariances",
    "columns",
    "stationary",
    "n_parameters_",
)


class VectorLearner(VectorModel, BaseEstimator):
    """A scikit-learn estimator that, once fitted, behaves as the model in ``model_``."""

    model_: Any
    _census_: Census | None = None
    _given_: dict[str, Any] | None = None  # The arguments at the time of the fit.

    def fit(self, X: Any, lengths: ArrayLike | None = None, *, y: Any = None) -> Self:
        """Learn from sequences of vectors. If this fails, the earlier fit stands.

        Parameters
        ----------
        X : array of shape (n_steps, n_features), or a list of those
            A flat array is one column.
        lengths : array of int, shape (n_sequences,), optional
            The lengths of the sequences in a single array, as in hmmlearn.
        y : ignored
            For scikit-learn's sake.

        Returns
        -------
        self
        """
        sequences = [rows for rows in as_vector_sequences(X, lengths) if len(rows)]
        if not any((rows != sequences[0][0]).any() for rows in sequences):
            raise InputError("X is empty, or every column is constant. Give more steps of data that vary.")
        return set_fitted(self, self._fit(sequences), Census.of_lengths(list(map(len, sequences))))

    def score(self, X: Any, lengths: ArrayLike | None = None, *, y: Any = None) -> float:
        """Return what scikit-learn's searches maximise. The arguments are those of ``fit``.

        It is the total log-likelihood, as in hmmlearn. A ``KernelPSR`` has no likelihood, and gives minus
        the mean squared error of its forecasts one step ahead.
        """
        return with_jobs(getattr(self, "n_jobs", None), self._fitted_model().score, X, lengths)

    def summary(self) -> "Summary":
        """Return the fitted model's summary, with the data and the settings that were given or chosen."""
        from psrf_hmm.learning.summary import summarise_learner

        return summarise_learner(self)

    def _fit(self, sequences: list[Floats]) -> dict[str, Any]:
        """Return the fitted attributes by name, ``model_`` among them."""
        raise NotImplementedError

    def _fitted_model(self) -> Any:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit(X) first.")
        return self.model_

    def __getattr__(self, name: str) -> Any:
        if name in HIDDEN_MEMBERS and not isinstance(self, VectorHmmLearner):
            raise AttributeError(
                f"This {type(self).__name__} has no discrete hidden states, and so no {name}. "
                "Fit a VectorBaumWelch."
            )
        return object.__getattribute__(self, name)  # It fails again, with the original error.

    @property
    def n_features_in_(self) -> int:  # type: ignore[override]
        """The number of columns."""
        return self._fitted_model().n_features_in_

    def initial_state(self) -> Any:
        """Return the fitted model's state before any observation."""
        return self._fitted_model().initial_state()

    def advance(self, state: Any, observation: Floats) -> Any:
        """Return the fitted model's state after ``observation``."""
        return self._fitted_model().advance(state, observation)

    def forecast_from(self, state: Any, steps: int) -> Floats:
        """Return the fitted model's forecast from ``state``."""
        return self._fitted_model().forecast_from(state, steps)

    def filter(self) -> VectorStream:
        """Return a stream of the model as it is now, which a later ``fit`` leaves alone."""
        return self._fitted_model().filter()

    def _step_log_probs(self, X: Any, lengths: ArrayLike | None) -> Floats:
        return self._fitted_model()._step_log_probs(X, lengths)

    def _states(self, rows: Floats) -> Iterator[Any]:
        return self._fitted_model()._states(rows)

    def _state_after(self, history: ArrayLike) -> Any:
        return self._fitted_model()._state_after(history)

    def _forecasts(self, rows: Floats, horizons: Sequence[int]) -> Iterator[Floats]:
        return self._fitted_model()._forecasts(rows, horizons)


class VectorHmmLearner(VectorLearner):
    """A learner of a ``VectorHMM``, whose methods and parameters it has once it is fitted."""

    def __dir__(self) -> list[str]:
        """List the model's attributes only when there is one, since a notebook reads all that are listed."""
        hidden = () if "model_" in vars(self) else (*_ATTRIBUTES, "n_features_in_")
        return [name for name in super().__dir__() if name not in hidden]


def _forward_members() -> None:
    for name in _ATTRIBUTES:
        setattr(VectorHmmLearner, name, forwarded_attribute(name))
    for name, method in getmembers(VectorHMM, isfunction):
        if not name.startswith("_") and name not in vars(VectorLearner):
            setattr(VectorHmmLearner, name, forwarded_method(method))


_forward_members()
