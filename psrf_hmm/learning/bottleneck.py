"""The few directions of the past that say most about the future."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.learning.subspaces import Singular
from psrf_hmm.limits import check_memory

_SPARE_DIRECTIONS = 5
_POWER_STEPS = 2
_FULL_UP_TO = 3  # times the number of directions sought
_NEGLIGIBLE = 1e-7  # Gram matrices halve the digits, and whitened matrices have a norm near 1.
_ROUNDING = 1e-11


class Covariance(NamedTuple):
    """A whitened covariance of future and past, known by its products with matrices on either side."""

    n_future: int
    n_past: int
    times: Callable[[Floats], Floats]
    transpose_times: Callable[[Floats], Floats]

    @classmethod
    def of(cls, matrix: Floats) -> "Covariance":
        """Wrap a matrix that is held whole, with a row for each feature of the future."""
        return cls(len(matrix), matrix.shape[1], matrix.__matmul__, matrix.T.__matmul__)

    def transposed(self) -> "Covariance":
        return Covariance(self.n_past, self.n_future, self.transpose_times, self.times)


def bottleneck(covariance: Covariance, count: int, exact: bool = False) -> Singular:
    """Return up to ``count`` leading singular triples, leaving out those that are 0.

    A large matrix gets a few steps of subspace iteration, which settle the directions that stand clear
    of the noise. With ``exact``, all are found to rounding error.
    """
    if covariance.n_future > covariance.n_past:
        return Singular(*bottleneck(covariance.transposed(), count, exact)[::-1])
    n_small, n_large = covariance.n_future, covariance.n_past
    size = count + _SPARE_DIRECTIONS
    is_full = exact or n_small <= _FULL_UP_TO * size
    check_memory(
        32 * n_large * (n_small if is_full else size),
        f"Finding {count:,} directions among {n_large:,}",
        "Lower the rank, or use shorter tests and histories.",
    )
    if min(count, n_small) == 0:
        return Singular(np.zeros((n_small, 0)), np.zeros(0), np.zeros((n_large, 0)))
    if is_full:
        basis = np.eye(n_small)
    else:
        basis = np.random.default_rng(0).uniform(-1, 1, (n_small, size))
        for _ in range(_POWER_STEPS):
            basis = _orthonormal(covariance.times(covariance.transpose_times(basis)))
    image = covariance.transpose_times(basis)
    if exact:
        right, values, rotation = np.linalg.svd(image, full_matrices=False)
        count = min(count, int(np.sum(values > _ROUNDING)))
        return Singular(rotation[:count].T, values[:count], right[:, :count])
    squares, rotation = np.linalg.eigh(image.T @ image)
    count = min(count, int(np.sum(squares > _NEGLIGIBLE**2 * squares.max(initial=1.0))))
    values, rotation = np.sqrt(squares[::-1][:count]), np.ascontiguousarray(rotation[:, ::-1][:, :count])
    return Singular(basis @ rotation, values, image @ (rotation / values))


def whitener(covariance: Floats, negligible: float) -> Floats:
    """Return W with ``Wᵀ covariance W = I``, without the directions of less variance than ``negligible``."""
    variances, directions = np.linalg.eigh(covariance)
    kept = variances > negligible
    return directions[:, kept] / np.sqrt(variances[kept])


def _orthonormal(vectors: Floats) -> Floats:
    """Through the Gram matrix, which is several times faster than QR where it is accurate."""
    gram = vectors.T @ vectors
    mixing = whitener(gram, 1e-10 * np.trace(gram))
    return vectors @ mixing if mixing.shape[1] == len(gram) else np.linalg.qr(vectors)[0]
