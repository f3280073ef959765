"""Bayes' rule written with covariances."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.learning.estimator import NotFittedError
from psrf_hmm.learning.subspaces import bottleneck, whitener
from psrf_hmm.learning.vectors.windows import mean_and_spread
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.parameters import as_numbers
from psrf_hmm.sequences.vectors import as_rows

_NEGLIGIBLE = 1e-12


class MatrixBayes(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """The matrix Bayes rule: E[y | x] = mean(y) + Σyx (Σxx + ridge I)⁻¹ (x − mean(x)).

    For jointly Gaussian variables this is the conditional mean. For one-hot variables it is the table of
    conditional probabilities, whose rows sum to 1 at any rank and ridge.

    Parameters
    ----------
    rank : int, optional
        Keep only this many canonical directions of Σyx. The means are not counted, so a hidden cause with m
        values needs rank m − 1. Too low a rank can give probabilities below 0.
    ridge : float, default 0
        Added to the variances of x. It shrinks the answer towards the mean of y.

    Attributes
    ----------
    coef_ : array, shape (n_targets, n_features)
    intercept_ : array, shape (n_targets,)
    covariance_ : array, shape (n_targets, n_targets)
        The covariance of the error. For Gaussian variables, it is the covariance of y given x.
    rank_ : int
        The number of directions kept.

    Examples
    --------
    >>> x, y = np.eye(2)[[0, 0, 0, 0, 1]], np.eye(2)[[0, 1, 1, 1, 0]]
    >>> MatrixBayes().fit(x, y).predict([[1, 0]])
    array([[0.25, 0.75]])
    """

    def __init__(self, rank: int | None = None, *, ridge: float = 0.0) -> None:
        self.rank = rank
        self.ridge = ridge

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from X, shape (n, n_features), and y, shape (n, n_targets) or (n,), with weights (n,)."""
        given, wanted = as_rows(X, "X"), as_rows(y, "y")
        n, size = given.shape
        if n != len(wanted) or n < 2:
            raise InputError(f"X has {n} rows and y {len(wanted)}. Give both the same number, at least 2.")
        weights = np.ones(n) if sample_weight is None else as_numbers(sample_weight, "sample_weight", (n,))
        if weights.min() < 0 or not weights.any():
            raise InputError("sample_weight is negative somewhere, or all 0. Give weights from 0 up.")
        weights /= weights.max()
        ridge = as_numbers(self.ridge, "ridge", ())
        if ridge < 0:
            raise InputError(f"ridge is {self.ridge}. Give 0 or more.")
        count = size if self.rank is None else whole_number(self.rank, "rank", 0)
        check_memory(48 * (size + wanted.shape[1]) ** 2, "The covariances", "Use fewer columns.")

        for rows in given, wanted:
            mean_and_spread(rows)  # It refuses a column whose variance would round to 0.
        pairs = np.hstack([given, wanted])
        origin = pairs[weights.argmax()].copy()  # Measured from a row, constant columns are exactly 0.
        pairs -= origin
        mean = origin + np.average(pairs, axis=0, weights=weights)
        joint = np.cov(pairs.T, aweights=weights, ddof=0)
        cross, ridged = joint[size:, :size], joint[:size, :size] + ridge * np.eye(size)
        directions = canonical_directions(ridged, cross, joint[size:, size:], count)
        self.coef_ = cross @ directions @ directions.T
        self.intercept_ = mean[size:] - self.coef_ @ mean[:size]
        error = np.hstack([-self.coef_, np.eye(len(cross))])
        self.covariance_ = error @ joint @ error.T
        self.rank_, self.n_features_in_, self._is_flat = directions.shape[1], size, np.ndim(y) == 1
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return E[y | x] for each row of X: shape (n, n_targets), or (n,) if y was flat."""
        if not hasattr(self, "coef_"):
            raise NotFittedError("This MatrixBayes is not fitted yet. Call fit(X, y) first.")
        expected = as_rows(X, "X", self.n_features_in_) @ self.coef_.T + self.intercept_
        return expected[:, 0] if self._is_flat else expected


def canonical_directions(past: Floats, cross: Floats, future: Floats, count: int) -> Floats:
    """Return up to ``count`` canonical variates of the past, the most correlated with the future first."""
    white_past = unit_free_whitener(past)
    whitened = unit_free_whitener(future).T @ cross @ white_past
    return white_past @ bottleneck(whitened, count, exact=True)[2]


def unit_free_whitener(covariance: Floats) -> Floats:
    """Whiten through correlations, so that a column in small units is not taken for rounding error."""
    spread = np.sqrt(np.maximum(np.diag(covariance), 0))
    spread[spread == 0] = 1.0
    return whitener(covariance / spread / spread[:, None], _NEGLIGIBLE) / spread[:, None]
