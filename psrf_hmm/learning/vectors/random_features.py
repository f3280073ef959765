"""The matrix Bayes rule on random features, with its bandwidth and ridge chosen on held-out rows."""

from typing import NamedTuple

import numpy as np
from sklearn.kernel_approximation import RBFSampler

from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.models.vectors.kernel import Waves

_RIDGES = 10.0 ** np.arange(-5, 2.1, 0.5)
_GAMMAS = (0.1, 0.4, 1.6, 6.4)  # for inputs of total variance near 1
_N_BLOCKS, _HOLD_EVERY = 50, 5


class Regression(NamedTuple):
    """Weights for all rows; those without the held-out rows, and their squared error there."""

    weights: Floats
    trial_weights: Floats
    error: float
    ridge: float


def held_out(n_rows: int) -> Flags:
    """Mark a fifth of the rows, in blocks, since neighbouring steps are alike."""
    return np.arange(n_rows) * _N_BLOCKS // n_rows % _HOLD_EVERY == _HOLD_EVERY // 2


def draw_waves(n_inputs: int, n_waves: int, gamma: float, seed: int) -> Waves:
    """Return scikit-learn's features for a Gaussian kernel, as plain arrays."""
    sampler = RBFSampler(gamma=gamma, n_components=n_waves, random_state=seed).fit(np.zeros((1, n_inputs)))
    return Waves(sampler.random_weights_, sampler.random_offset_)


def penalties(n_features: int, n_waves: int) -> Floats:
    """Return each feature's share of the ridge. The constant has none, and the linear terms little."""
    return np.concatenate([[0.0], np.full(n_features - n_waves - 1, 1 / n_waves), np.ones(n_waves)])


def regress(features: Floats, targets: Floats, n_waves: int) -> Regression:
    """Return the ridge regression that best predicts held-out rows."""
    held = held_out(len(features))
    test, test_targets = features[held], targets[held]
    gram, cross = features.T @ features, features.T @ targets
    test_gram, test_cross = test.T @ test, test.T @ test_targets
    # With the constant's penalty next to nothing, one decomposition serves every ridge.
    unit = np.maximum(penalties(len(gram), n_waves), 1e-4) ** -0.5
    values, vectors = np.linalg.eigh((gram - test_gram) * unit * unit[:, None])
    vectors *= unit[:, None]
    rotated, ridges = vectors.T @ (cross - test_cross), _RIDGES * len(features)
    trials = [vectors @ (rotated / (values + ridge)[:, None]) for ridge in ridges]
    errors = [np.sum(trial * (test_gram @ trial - 2 * test_cross)) for trial in trials]
    best = int(np.argmin(errors))
    weights = np.linalg.solve(gram + np.diag(ridges[best] / unit**2), cross)
    return Regression(weights, trials[best], errors[best] + np.sum(test_targets**2), _RIDGES[best])


def choose_waves(inputs: Floats, targets: Floats, n_waves: int, seed: int) -> tuple[Waves, Regression]:
    """Narrow the kernel for as long as that predicts held-out rows better."""
    best = None
    for gamma in _GAMMAS:
        waves = draw_waves(inputs.shape[1], n_waves, gamma, seed)
        fit = regress(waves(inputs), targets, n_waves)
        if best is not None and fit.error >= best[1].error:
            break
        best = waves, fit
    assert best is not None
    return best
