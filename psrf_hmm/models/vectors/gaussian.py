"""An HMM with Gaussian emissions, as a forecaster."""

from typing import Self

import numpy as np

from psrf_hmm.arrays import Floats, Immutable
from psrf_hmm.models.parameters import ROUNDING
from psrf_hmm.models.vectors.base import ReadoutModel
from psrf_hmm.models.vectors.noise import Noise, read_covariances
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
        surprises = ((observation - self.means)[:, None] @ self._whitenings)[:, 0]
        with np.errstate(divide="ignore"):
            logs = np.log(state) + self._log_peaks - np.square(surprises).sum(axis=1) / 2
        weights = np.exp(logs - logs.max())
        return weights @ self.transitions / weights.sum()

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
