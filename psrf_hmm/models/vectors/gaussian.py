"""An HMM with Gaussian emissions, as a forecaster."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Immutable
from psrf_hmm.models.parameters import ROUNDING
from psrf_hmm.models.vectors.base import ReadoutModel
from psrf_hmm.models.vectors.noise import Noise, read_covariances
from psrf_hmm.sequences.vectors import as_vector_sequences
from psrf_hmm.storage.records import Fields, Record, Writer


class GaussianModel(Immutable, ReadoutModel):
    """The exact filter of a Gaussian HMM. Its state is the distribution of the next hidden state."""

    _record_kind = "gaussian_hmm"
    start: Floats
    transitions: Floats
    means: Floats
    covariances: Floats
    n_states_: int

    def __init__(self, start: Floats, transitions: Floats, means: Floats, covariances: Floats) -> None:
        self._set(start=start, transitions=transitions, means=means, covariances=covariances)
        self._set(n_states_=means.shape[0], n_features_in_=means.shape[1])
        self._dynamics, self._readout = self.transitions, self.means
        noises = [Noise(covariance) for covariance in self.covariances]
        self._whitenings = np.stack([noise.whitening for noise in noises])
        self._log_peaks = np.array([noise.log_peak for noise in noises])

    def __repr__(self) -> str:
        return f"GaussianModel(n_states={self.n_states_}, n_features={self.n_features_in_})"

    def initial_state(self) -> Floats:
        return self.start

    def advance(self, state: Floats, observation: Floats) -> Floats:
        logs = self._joint_logs(state, observation)
        weights = np.exp(logs - logs.max())
        return weights @ self.transitions / weights.sum()

    def score(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return the log-likelihood. A constant column adds nothing, or ``-inf`` if it changes."""
        constant, total = ~self._whitenings.any(axis=(0, 2)), 0.0
        for rows in as_vector_sequences(X, lengths, self.n_features_in_):
            if (rows != self.means[0])[:, constant].any():
                return -np.inf
            for row, state in zip(rows, self._states(rows), strict=False):
                total += np.logaddexp.reduce(self._joint_logs(state, row))
                if total == -np.inf:  # The density has underflowed, and no state follows.
                    return -np.inf
        return float(total)

    def _joint_logs(self, state: Floats, observation: Floats) -> Floats:
        """The log-density of the observation together with each hidden state."""
        surprises = ((observation - self.means)[:, None] @ self._whitenings)[:, 0]
        with np.errstate(divide="ignore", over="ignore"):
            return np.log(state) + self._log_peaks - np.square(surprises).sum(axis=1) / 2

    def _summary(self, state: Floats) -> Floats:
        return state

    def _to_record(self, writer: Writer) -> Fields:
        return {name: getattr(self, name) for name in ("start", "transitions", "means", "covariances")}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        means = record.filled("means", None, None)
        k, d = means.shape
        start, transitions = record.array("start", k), record.array("transitions", k, k)
        rows = np.vstack([start, transitions])
        is_valid = rows.min() >= 0 and np.abs(rows.sum(axis=1) - 1).max() <= ROUNDING
        record.require(is_valid, "start or transitions are not distributions")
        return cls(start, transitions, means, read_covariances(record, "covariances", k, d, d))
