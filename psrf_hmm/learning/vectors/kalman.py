"""The learner of linear systems."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Seed
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.kernels.threads import one_blas_thread
from psrf_hmm.learning.vectors import subspace
from psrf_hmm.learning.vectors.estimator import VectorLearner
from psrf_hmm.learning.vectors.windows import principal_components
from psrf_hmm.limits import whole_number, whole_number_or_auto
from psrf_hmm.models.vectors.linear import Modes


class SpectralKalman(VectorLearner):
    """Learn a linear system and its Kalman filter in closed form, by subspace identification.

    Parameters
    ----------
    rank : int or "auto"
        The dimension of the state. An oscillation takes two. "auto" keeps the dimensions that predict
        clearly better than chance.
    window : int or "auto"
        How many steps of past, and of future, are correlated. The filter's memory is not limited to it.
    stable : bool, default False
        Whether to force every mode to decay, so that long forecasts and samples stay bounded.
    n_components : int, default 30
        Wider data are reduced to this many principal components. The rest counts as white noise.

    Attributes
    ----------
    model_ : KalmanModel
        It has the matrices ``transition``, ``observation``, ``gain`` and ``noise``.
    rank_, window_ : int
        What was used. ``rank_`` is below ``rank`` if noiseless data have fewer dimensions.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> learner = ph.SpectralKalman().fit(ph.datasets.wing_flutter(10_000))
    >>> learner.rank_, learner.modes(sample_rate=100).frequency.round(1)
    (2, array([8.6]))
    """

    def __init__(
        self,
        rank: int | str = "auto",
        *,
        window: int | str = "auto",
        stable: bool = False,
        n_components: int = 30,
    ) -> None:
        self.rank = rank
        self.window = window
        self.stable = stable
        self.n_components = n_components

    @one_blas_thread()
    def _fit(self, sequences: list[Floats]) -> dict[str, Any]:
        rank, window = whole_number_or_auto(self.rank, "rank"), whole_number_or_auto(self.window, "window")
        if self.stable not in (True, False):
            raise InputError(f"stable is {self.stable!r}. Give True or False.")
        rows, lengths = np.concatenate(sequences), np.array([len(part) for part in sequences])
        components = principal_components(rows, whole_number(self.n_components, "n_components"))
        rows = (rows - components.mean) @ components.weights
        window = window or subspace.choose_window(rows, lengths, rank or 1)
        subspace.check_window(lengths, rows.shape[1], window)
        if rank and rank > window * rows.shape[1]:
            raise InputError(
                Argument("rank"),
                f" is {rank}, but a window of {window} holds only {window * rows.shape[1]} independent "
                "numbers. Lower the rank or lengthen the window.",
            )
        moments = subspace.run_moments(rows, lengths, 2 * window)
        states = subspace.find_states(moments, rank)
        model = subspace.solve_system(moments, states, components, self.stable)
        return {"model_": model, "rank_": states.shape[1], "window_": window}

    def transform(self, history: ArrayLike) -> Floats:
        """Return the mean of the state after each row of one sequence: shape (n_steps, rank)."""
        return self._fitted_model().transform(history)

    def forecast_covariance(self, history: ArrayLike = (), steps: int = 1) -> Floats:
        """Return the covariance of each row of ``forecast``: shape (steps, n_features, n_features)."""
        return self._fitted_model().forecast_covariance(history, steps)

    def log_prob(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return each sequence's log-density. A constant column adds nothing, or ``-inf`` if it changes."""
        return self._fitted_model().log_prob(X, lengths)

    def sample(self, length: int, history: ArrayLike = (), random_state: Seed = None) -> Floats:
        """Draw one sequence that continues ``history``: shape (length, n_features)."""
        return self._fitted_model().sample(length, history, random_state)

    def modes(self, sample_rate: float = 1.0) -> Modes:
        """Return arrays ``frequency``, ``damping`` and ``eigenvalue``, the slowest mode to decay first.

        The natural frequency is in the units of ``sample_rate``, and is 0 for a mode that does not
        oscillate. The damping ratio is negative for a mode that grows.
        """
        return self._fitted_model().modes(sample_rate)
