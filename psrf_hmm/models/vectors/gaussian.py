"""An HMM with Gaussian emissions, as a forecaster."""

import numpy as np

from psrf_hmm.arrays import Floats, frozen
from psrf_hmm.models.vectors.base import ReadoutModel
from psrf_hmm.models.vectors.noise import Noise


class GaussianModel(ReadoutModel):
    """The exact filter of a Gaussian HMM. Its state is the distribution of the next hidden state."""

    def __init__(self, start: Floats, transitions: Floats, means: Floats, covariances: Floats) -> None:
        self.start, self.transitions = frozen(start), frozen(transitions)
        self.means, self.covariances = frozen(means), frozen(covariances)
        self.n_states_, self.n_features_in_ = self.means.shape
        self._dynamics, self._readout = self.transitions, self.means
        noises = [Noise(covariance) for covariance in self.covariances]
        self._whitenings = np.stack([noise.whitening for noise in noises])
        self._log_peaks = np.array([noise.log_peak for noise in noises])

    def __repr__(self) -> str:
        return f"GaussianModel(n_states={self.n_states_}, n_features={self.n_features_in_})"

    def initial_state(self) -> Floats:
        return self.start

    def advance(self, state: Floats, observation: Floats) -> Floats:
        surprises = ((observation - self.means)[:, None] @ self._whitenings)[:, 0]
        with np.errstate(divide="ignore"):
            logs = np.log(state) + self._log_peaks - np.square(surprises).sum(axis=1) / 2
        weights = np.exp(logs - logs.max())
        return weights @ self.transitions / weights.sum()

    def _summary(self, state: Floats) -> Floats:
        return state
