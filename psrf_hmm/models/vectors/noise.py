"""Gaussian noise, of which constant columns have none."""

import numpy as np
from scipy.linalg import solve_triangular

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError


class Noise:
    """A covariance, factored: ``root @ rootᵀ`` is it, and ``whitening`` takes it to the identity."""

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
