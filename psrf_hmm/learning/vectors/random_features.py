"""The matrix Bayes rule on random features, with its kernel and ridges chosen on held-out rows."""

import numpy as np
from sklearn.kernel_approximation import RBFSampler

from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.models.vectors.kernel import Waves

_RIDGES = 10.0 ** np.arange(-7, 4.1, 0.5)
_N_BLOCKS, _HOLD_EVERY = 50, 5
_MOST_ROWS = 6000  # on which a kernel is chosen
_RESHAPINGS = 3


def held_out(n_rows: int) -> Flags:
    """Mark a fifth of the rows, in blocks, since neighbouring steps are alike."""
    return np.arange(n_rows) * _N_BLOCKS // n_rows % _HOLD_EVERY == _HOLD_EVERY // 2


def draw_waves(n_inputs: int, n_waves: int, seed: int) -> Waves:
    """Return scikit-learn's features for the kernel exp(-|x - y|²), as plain arrays."""
    sampler = RBFSampler(gamma=1.0, n_components=n_waves, random_state=seed).fit(np.zeros((1, n_inputs)))
    return Waves(sampler.random_weights_, sampler.random_offset_)


def expand(waves: Waves, inputs: Floats) -> Floats:
    """Return ``waves(inputs)`` to single precision, in which cosines are several times faster."""
    angles = inputs @ waves.frequencies
    angles += waves.phases
    return np.hstack([np.ones((len(inputs), 1)), inputs, np.cos(angles, dtype=np.float32)])


class Regression:
    """Ridge regression of targets on a constant, the inputs and ``n_waves`` random Fourier features.

    ``trial`` holds weights learned without the held-out rows, and ``error`` is their squared error there.
    """

    def __init__(self, features: Floats, targets: Floats, n_waves: int) -> None:
        # The constant gets next to no penalty, and the linear terms little.
        self._unit = np.ones(features.shape[1])
        self._unit[:-n_waves], self._unit[0] = np.sqrt(n_waves), 1000.0
        self._gram, self._cross, self._n_rows = features.T @ features, features.T @ targets, len(features)

        held = held_out(len(features))
        test, test_targets = features[held], targets[held]
        test_gram, test_cross = test.T @ test, test.T @ test_targets
        values, vectors = self._decomposed(self._gram - test_gram)
        rotated = vectors.T @ (self._cross - test_cross)
        test_gram, test_cross = vectors.T @ test_gram @ vectors, vectors.T @ test_cross
        trials = (rotated / (values + ridge * self._n_rows) for ridge in _RIDGES)
        errors = np.array([np.sum(trial * (test_gram @ trial - 2 * test_cross), axis=0) for trial in trials])
        self.ridges = _RIDGES[errors.argmin(axis=0)]
        self.trial = vectors @ (rotated / (values + self.ridges * self._n_rows))
        self.error = errors.min(axis=0).sum() + np.sum(test_targets**2)

    def solve(self) -> Floats:
        """Return the weights from all rows."""
        values, vectors = self._decomposed(self._gram)
        return vectors @ (vectors.T @ self._cross / (values + self.ridges * self._n_rows))

    def _decomposed(self, gram: Floats) -> tuple[Floats, Floats]:
        """Return the eigenvalues and eigenvectors of the scaled Gram matrix, which serve every ridge."""
        values, vectors = np.linalg.eigh(gram * self._unit * self._unit[:, None])
        return np.maximum(values, 0)[:, None], vectors * self._unit[:, None]


def choose_waves(inputs: Floats, targets: Floats, n_waves: int, seed: int) -> Waves:
    """Start from a kernel as wide as the inputs, and narrow it along the directions that matter most."""
    stride = -(-len(inputs) // _MOST_ROWS)
    inputs, targets = inputs[::stride], targets[::stride]
    plain, centred = draw_waves(inputs.shape[1], n_waves, seed), inputs - inputs.mean(axis=0)

    def attempt(shape: Floats, sharpness: float) -> tuple[Regression, Waves, float]:
        variance = max(np.sum((centred @ shape) ** 2) / len(inputs), 1e-12)
        waves = Waves(shape @ plain.frequencies * np.sqrt(sharpness / variance), plain.phases)
        return Regression(expand(waves, inputs), targets, n_waves), waves, sharpness

    best = attempt(np.eye(inputs.shape[1]), 1.0)
    for _ in range(_RESHAPINGS):
        shape = _sensitivity(best[1], best[0].trial, inputs)
        found = min((attempt(shape, best[2] * step) for step in (1, 3)), key=lambda found: found[0].error)
        if found[0].error >= best[0].error:
            break
        best = found
    return best[1]


def _sensitivity(waves: Waves, weights: Floats, inputs: Floats) -> Floats:
    """Return the square root of the mean outer product of the fitted function's gradients."""
    sines = np.sin(inputs @ waves.frequencies + waves.phases, dtype=np.float32)
    slopes = np.hstack([np.ones_like(inputs), -sines])
    directions = np.hstack([np.eye(inputs.shape[1]), waves.frequencies])
    products = directions @ ((slopes.T @ slopes) * (weights[1:] @ weights[1:].T)) @ directions.T
    values, vectors = np.linalg.eigh(products)
    return (vectors * np.sqrt(np.maximum(values, 0) / max(values[-1], 1e-300))) @ vectors.T
