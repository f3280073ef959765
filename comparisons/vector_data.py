"""Random linear systems and Gaussian HMMs, for the comparisons on vectors."""

from typing import NamedTuple

import numpy as np
from hmmlearn.hmm import GaussianHMM
from scipy import linalg


class LinearSystem(NamedTuple):
    """x' = transition x + noise, y = observation x + noise."""

    transition: np.ndarray
    observation: np.ndarray
    state_noise: np.ndarray
    sensor_noise: np.ndarray

    def sample(self, n_steps: int, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        states = rng.multivariate_normal(np.zeros(len(self.transition)), self.state_noise, n_steps + 500)
        for step in range(1, len(states)):
            states[step] += self.transition @ states[step - 1]
        noise = rng.multivariate_normal(np.zeros(len(self.observation)), self.sensor_noise, n_steps)
        return states[500:] @ self.observation.T + noise

    def predictions(self, X: np.ndarray) -> np.ndarray:
        """Return the steady Kalman filter's prediction of each row from those before it."""
        A, C, Q, R = self
        error = linalg.solve_discrete_are(A.T, C.T, Q, R)
        gain = A @ error @ C.T @ np.linalg.inv(C @ error @ C.T + R)
        state, predicted = np.zeros(len(A)), np.empty_like(X)
        for step, row in enumerate(X):
            predicted[step] = C @ state
            state = A @ state + gain @ (row - predicted[step])
        return predicted


def linear_system(seed: int) -> LinearSystem:
    """Draw 6 states, as three oscillations, and 3 sensors whose noise is half the size of their signal."""
    rng = np.random.default_rng(seed)
    poles = rng.uniform(0.7, 0.98, 3) * np.exp(1j * rng.uniform(0.1, 2.5, 3))
    transition = linalg.block_diag(*([[p.real, -p.imag], [p.imag, p.real]] for p in poles))
    observation, mixing = rng.normal(size=(3, 6)), rng.normal(size=(6, 12))
    state_noise = mixing @ mixing.T / 12
    signal = observation @ linalg.solve_discrete_lyapunov(transition, state_noise) @ observation.T
    return LinearSystem(transition, observation, state_noise, np.diag(np.diag(signal)) / 4)


def gaussian_hmm(seed: int, n_states: int = 5, n_features: int = 3) -> GaussianHMM:
    """Draw states that last a few steps, with overlapping, correlated emissions."""
    rng = np.random.default_rng(seed)
    model = GaussianHMM(n_states, covariance_type="full")
    model.n_features = n_features
    model.startprob_ = np.full(n_states, 1 / n_states)
    model.transmat_ = 0.7 * np.eye(n_states) + 0.3 * rng.dirichlet(np.full(n_states, 0.3), n_states)
    model.transmat_ = 0.95 * model.transmat_ + 0.05 / n_states
    model.means_ = 1.5 * rng.normal(size=(n_states, n_features))
    mixing = rng.normal(size=(n_states, n_features, 2 * n_features))
    model.covars_ = mixing @ mixing.transpose(0, 2, 1) / (2 * n_features)
    return model
