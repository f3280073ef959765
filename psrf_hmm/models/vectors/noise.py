"""Gaussian noise. A column with variance 0 is constant, and is left out of the density."""

import numpy as np
from scipy.linalg import solve_triangular

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.models.parameters import ROUNDING
from psrf_hmm.storage.records import Record


class Noise:
    """A covariance factored as ``root @ rootᵀ``. ``noise @ whitening`` has the identity as its covariance."""

    def __init__(self, covariance: Floats) -> None:
        self.varies = np.diag(covariance) != 0
        try:
            lower = np.linalg.cholesky(covariance[np.ix_(self.varies, self.varies)])
        except np.linalg.LinAlgError:
            raise InputError("A covariance of the noise is not positive definite.") from None
        self.root, self.whitening = np.zeros((2, len(covariance), len(lower)))
        self.root[self.varies] = lower
        self.whitening[self.varies] = solve_triangular(lower, np.eye(len(lower)), lower=True).T
        self.log_peak = -np.log(np.diag(lower)).sum() - len(lower) * np.log(2 * np.pi) / 2


def read_covariances(record: Record, name: str, *shape: int) -> Floats:
    """Return a record's covariance matrices, which must be symmetric."""
    array = record.array(name, *shape)
    spread = np.sqrt(np.diagonal(array, axis1=-2, axis2=-1))
    skew = np.abs(array - array.swapaxes(-2, -1))
    record.require(
        (skew <= ROUNDING * spread[..., None] * spread[..., None, :]).all(), f"{name} is not valid"
    )
    return array
