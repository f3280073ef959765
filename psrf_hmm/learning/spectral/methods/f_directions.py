"""The directions of f that best predict the tests."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import StateFunctionError
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.subspaces import bottleneck, product, unexplained, whitener

MOST_JOINT_COLUMNS = 1500
_PSEUDOCOUNT = 5.0
_RARE_COUNT = 200
_RARE_SHARE = 0.1


class FDirections(NamedTuple):
    """``g = weightsᵀ f - means`` has mean 0 and unit covariance. The most predictive direction is first."""

    weights: Floats  # (m, d)
    means: Floats  # (d,)
    with_tests: Floats  # (n_tests, d), the covariance of the tests' contrasts with g
    with_histories: Floats  # (n_histories, d), that of the histories themselves


def f_directions(
    statistics: HankelStatistics,
    test_contrasts: csr_array,
    history_means: Floats,
    count: int,
    n: float,
    noise: float = 0.0,
) -> FDirections:
    """Return up to ``count`` directions, from statistics of ``n`` positions, which is infinite if exact.

    Each entry of f counts as if it had noise of variance ``noise / n``, which is a ridge penalty.
    """
    features, total = statistics.features, statistics.weights.sum()
    assert features is not None
    if not np.isfinite(features.moments.data).all():
        raise StateFunctionError("f returns numbers so large that their squares overflow. Rescale it.")
    means, moments = features.totals / total, features.moments / total
    # The share of the data in which each entry is set. Cauchy-Schwarz gives a bound that mostly serves.
    supports = np.divide(means**2, moments.diagonal(), out=np.zeros(len(means)), where=moments.diagonal() > 0)
    if len(unsure := np.flatnonzero((supports < _rare_below(n)) | (len(means) > MOST_JOINT_COLUMNS))):
        supports[unsure] = features.supports(unsure) / total
    if noise:
        moments = csr_array(moments + noise / n * eye_array(moments.shape[0]))
    test_means = statistics.weights @ statistics.tests / total
    cross = unexplained(features.with_tests / total, test_means[:, None], means[:, None])
    whitening = _whitening(moments, means, supports, n)
    covariance = product(test_contrasts, cross, whitening)
    weights = whitening @ bottleneck(covariance, count, np.isinf(n)).right
    # Pseudocounts shape the directions but leave them short. Gram-Schmidt keeps their order.
    centres = means @ weights
    gram = weights.T @ (moments @ weights) - np.outer(centres, centres)
    weights = weights @ np.linalg.inv(np.linalg.cholesky(gram + 1e-15 * np.eye(len(gram)))).T
    centres = means @ weights
    with_histories = features.with_histories @ weights / total - np.outer(history_means, centres)
    return FDirections(weights, centres, test_contrasts @ (cross @ weights), with_histories)


def _rare_below(n: float) -> float:
    return min(_RARE_SHARE, _RARE_COUNT / n)


def _whitening(moments: csr_array, means: Floats, supports: Floats, n: float) -> Floats | csr_array:
    """Return a matrix with a row for each column of f. Rarely set columns count as noisier than they look."""
    squares = moments.diagonal()
    variances = np.maximum(squares - means**2, 0.0)
    negligible = 1e-6 if np.isinf(n) else 1e-11
    varies = variances > negligible * squares
    is_rare = varies & (supports < _rare_below(n))
    ridge = np.divide(
        _PSEUDOCOUNT / n * variances, supports, out=np.zeros(len(means)), where=is_rare & (supports > 0)
    )
    scales = np.divide(1.0, np.sqrt(squares + ridge), out=np.zeros(len(means)), where=varies)
    if len(means) > 1 and moments.count_nonzero() == np.count_nonzero(squares) and np.isfinite(n):
        return csr_array(diags_array(scales))  # One-hot f needs no rotation, however wide it is.
    kept: Indices = np.flatnonzero(varies)
    kept = np.sort(kept[np.argsort(-supports[kept], kind="stable")[:MOST_JOINT_COLUMNS]])
    covariance = moments[kept][:, kept].toarray() - np.outer(means[kept], means[kept]) + np.diag(ridge[kept])
    inner = whitener(covariance * np.outer(scales[kept], scales[kept]), negligible) * scales[kept, None]
    whitening = np.zeros((len(means), inner.shape[1]))
    whitening[kept] = inner
    return whitening
