"""A linear system with Gaussian noise, and its exact filter."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from psrf_hmm.arrays import Floats, Immutable, Seed, generator
from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.parameters import ROUNDING, as_numbers
from psrf_hmm.models.vectors.base import ReadoutModel, finite
from psrf_hmm.sequences.vectors import as_vector_sequences
from psrf_hmm.storage.records import Fields, Record, Writer

_SETTLED = 1e-15  # A state covariance this small, relative to the noise, is taken as 0.


class Belief(NamedTuple):
    """The distribution of the state that the next observation comes from."""

    mean: Floats
    covariance: Floats


class Modes(NamedTuple):
    """An entry for each real eigenvalue and each conjugate pair, the slowest to decay first."""

    frequency: Floats
    damping: Floats
    eigenvalue: np.ndarray


class KalmanModel(Immutable, ReadoutModel):
    """A linear system in innovation form. ``SpectralKalman`` learns one.

    ``y = offset + observation @ x + e`` and ``x' = drift + transition @ x + gain @ e``, where e has
    covariance ``noise``. The first x is standard normal.
    """

    _record_kind = "kalman"
    transition: Floats
    observation: Floats
    gain: Floats
    noise: Floats
    offset: Floats
    drift: Floats
    rank_: int

    def __init__(
        self,
        transition: Floats,
        observation: Floats,
        gain: Floats,
        noise: Floats,
        offset: Floats,
        drift: Floats,
    ) -> None:
        self._set(transition=transition, observation=observation, gain=gain, noise=noise, offset=offset)
        self._set(drift=drift, n_features_in_=observation.shape[0], rank_=observation.shape[1])
        self._varies = varies = np.diag(noise) != 0
        try:
            lower = np.linalg.cholesky(noise[np.ix_(varies, varies)])
        except np.linalg.LinAlgError:
            raise InputError("A covariance of the noise is not positive definite.") from None
        # The noise is root @ rootᵀ, and times whitening it has the identity as its covariance.
        self._root, self._whitening = np.zeros((2, len(noise), len(lower)))
        self._root[varies] = lower
        self._whitening[varies] = solve_triangular(lower, np.eye(len(lower)), lower=True).T
        self._log_peak = -np.log(np.diag(lower)).sum() - len(lower) * np.log(2 * np.pi) / 2
        self._white_observation = self._whitening.T @ observation
        self._information = self._white_observation.T @ self._white_observation
        self._closed_loop = transition - gain @ observation
        self._leap = np.block([[transition.T, np.zeros((self.rank_, 1))], [drift, np.ones(1)]])
        self._heads = np.vstack([observation.T, offset])[None]

    def __repr__(self) -> str:
        return f"KalmanModel(rank={self.rank_}, n_features={self.n_features_in_})"

    def initial_state(self) -> Belief:
        return Belief(np.zeros(self.rank_), np.eye(self.rank_))

    def advance(self, state: Belief, observation: Floats) -> Belief:
        mean, covariance = state
        centred = observation - self.offset
        if covariance.any():
            widening = np.eye(self.rank_) + covariance @ self._information
            covariance = np.asarray(np.linalg.solve(widening, covariance), np.float64)
            surprise = (centred - self.observation @ mean) @ self._whitening
            mean = mean + covariance @ (surprise @ self._white_observation)
            # Given x and y, e is known, so the step adds no uncertainty and the covariance decays.
            covariance = self._closed_loop @ covariance @ self._closed_loop.T
            if np.abs(covariance).max() * max(np.trace(self._information), 1) < _SETTLED:
                covariance = np.zeros_like(covariance)
        return Belief(self.drift + self._closed_loop @ mean + self.gain @ centred, covariance)

    def _summary(self, state: Belief) -> Floats:
        return np.append(state.mean, 1.0)

    def forecast_covariance(self, history: ArrayLike = (), steps: int = 1) -> Floats:
        """Return the covariance of each row of ``forecast``: shape (steps, n_features, n_features)."""
        steps = whole_number(steps, "steps")
        check_memory(16 * steps * self.noise.size, f"{steps:,} covariances", "Ask for fewer steps.")
        uncertainty = self._state_after(history).covariance
        added = self.gain @ self.noise @ self.gain.T
        covariances = np.empty((steps, *self.noise.shape))
        with np.errstate(over="ignore", invalid="ignore"):
            for step in range(steps):
                covariances[step] = self.observation @ uncertainty @ self.observation.T + self.noise
                uncertainty = self.transition @ uncertainty @ self.transition.T + added
        return finite(covariances, "covariance")

    def log_prob(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return each sequence's log-density. A constant column adds nothing, or ``-inf`` if it changes."""
        sequences = as_vector_sequences(X, lengths, self.n_features_in_)
        return np.array([self._log_densities(rows).sum() for rows in sequences])

    def score(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return the log-likelihood: the sum of ``log_prob``, as in hmmlearn."""
        return float(self.log_prob(X, lengths).sum())

    def _step_log_probs(self, X: Any, lengths: ArrayLike | None) -> Floats:
        sequences = as_vector_sequences(X, lengths, self.n_features_in_)
        return np.concatenate([self._log_densities(rows) for rows in sequences])

    def _log_densities(self, rows: Floats) -> Floats:
        logs = np.where((rows != self.offset)[:, ~self._varies].any(axis=1), -np.inf, self._log_peak)
        for step, (row, (mean, covariance)) in enumerate(zip(rows, self._states(rows), strict=False)):
            surprise = (row - self.offset - self.observation @ mean) @ self._whitening
            if covariance.any():  # Woodbury's identity keeps the matrices at the size of the state.
                widening = np.eye(self.rank_) + self._information @ covariance
                pull = np.linalg.solve(widening, surprise @ self._white_observation)
                surprise = surprise - self._white_observation @ covariance @ pull
                logs[step] -= (np.linalg.slogdet(widening)[1] + pull @ covariance @ pull) / 2
            logs[step] -= surprise @ surprise / 2
        return logs

    def sample(self, length: int, history: ArrayLike = (), random_state: Seed = None) -> Floats:
        """Draw one sequence that continues ``history``: shape (length, n_features)."""
        length, rng = whole_number(length, "length", 0), generator(random_state)
        check_memory(24 * length * self.n_features_in_, f"A sample of {length:,} steps", "Ask for fewer.")
        belief = self._state_after(history)
        state = rng.multivariate_normal(belief.mean, belief.covariance, check_valid="ignore")
        rows = rng.normal(size=(length, self._root.shape[1])) @ self._root.T
        with np.errstate(over="ignore", invalid="ignore"):
            for row in rows:
                following = self.drift + self.transition @ state + self.gain @ row
                row += self.offset + self.observation @ state
                state = following
        return finite(rows, "sample")

    def modes(self, sample_rate: float = 1.0) -> Modes:
        """Return each mode's natural frequency, damping ratio and eigenvalue, the slowest to decay first.

        The frequency is in the units of ``sample_rate``, and is 0 for a mode that does not oscillate.
        A mode that grows has negative damping.
        """
        if as_numbers(sample_rate, "sample_rate", ()) <= 0:
            raise InputError(f"sample_rate is {sample_rate}. Give the number of steps in a unit of time.")
        values = np.linalg.eigvals(self.transition).astype(complex)
        values = values[values.imag >= 0]
        values = values[np.argsort(-np.abs(values))]
        tiny = np.finfo(float).tiny
        decay, turn = -np.log(np.maximum(np.abs(values), tiny)), np.abs(np.angle(values))
        speed = np.hypot(decay, turn)
        return Modes((turn > 0) * speed * sample_rate / (2 * np.pi), decay / np.maximum(speed, tiny), values)

    def _to_record(self, writer: Writer) -> Fields:
        names = "transition", "observation", "gain", "noise", "offset", "drift"
        return {name: getattr(self, name) for name in names}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        observation = record.filled("observation", None, None)
        d, k = observation.shape
        transition, gain = record.array("transition", k, k), record.array("gain", k, d)
        spread = np.sqrt(np.diag(noise := record.array("noise", d, d)))
        is_symmetric = (abs(noise - noise.T) <= ROUNDING * np.outer(spread, spread)).all()
        record.require(is_symmetric, "noise is not valid")
        return cls(transition, observation, gain, noise, record.array("offset", d), record.array("drift", k))
