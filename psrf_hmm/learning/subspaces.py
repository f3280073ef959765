"""Singular vectors, whitening, least squares and pivots, for sparse, implicit or badly scaled matrices."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, svd
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, lsmr, norm, svds

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.limits import check_memory

ROUNDING = 1e-13  # a singular value this far below the size of its matrix is zero
_SMALL_CELLS = 250_000
_SMALL_SIDE = 100
_TRUSTED_SPREAD = 1e-3
_SPARE_DIRECTIONS = 5
_POWER_STEPS = 2
_FULL_UP_TO = 3  # times the number of directions sought
_NEGLIGIBLE = 1e-7  # Gram matrices halve the digits, and whitened matrices have a norm near 1.
_ROUNDING = 1e-11


class Singular(NamedTuple):
    """A truncated SVD, ``left @ diag(values) @ right.T``, largest first."""

    left: Floats
    values: Floats
    right: Floats


def is_small(matrix: csr_array) -> bool:
    n_rows, n_columns = matrix.shape
    return n_rows * n_columns <= _SMALL_CELLS or min(n_rows, n_columns) <= _SMALL_SIDE


def dense(matrix: csr_array) -> Floats:
    n_rows, n_columns = matrix.shape
    check_memory(
        40 * n_rows * n_columns,
        f"Factoring a matrix of {n_rows:,} by {n_columns:,}",
        "Lower the rank, or use shorter tests, histories or f.",
    )
    return matrix.toarray()


def leading_singular(
    matrix: csr_array, count: int, *, outside: Floats | None = None, zero: float | None = None
) -> Singular:
    """Return up to ``count`` singular triples, with values above ``zero`` (by default, rounding error).

    The orthonormal columns of ``outside`` are first projected out of the rows of the matrix.
    """
    n_rows, n_columns = matrix.shape
    outside = np.zeros((n_columns, 0)) if outside is None else outside
    zero = ROUNDING * norm(matrix) if zero is None else zero
    found = Singular(np.zeros((n_rows, 0)), np.zeros(0), np.zeros((n_columns, 0)))
    if count == 0 or not matrix.count_nonzero():
        return found
    if is_small(matrix) or 2 * count >= min(n_rows, n_columns):
        left, values, right = svd(dense(matrix) - (matrix @ outside) @ outside.T, full_matrices=False)
        kept = min(count, int(np.sum(values > zero)))
        return Singular(left[:, :kept], values[:kept], right[:kept].T)
    # ARPACK squares the matrix, which blurs values far below the first. Those wait for a later round.
    rng = np.random.default_rng(0)
    while len(found.values) < count:
        known = np.hstack([outside, found.right])
        rest = unexplained(matrix, matrix @ known, known)
        size = np.linalg.norm(rest @ rng.standard_normal((n_columns, 4)))
        if size <= zero:
            break
        first_guess = rng.standard_normal(min(n_rows, n_columns))
        left, values, right = svds(rest / size, count - len(found.values), v0=first_guess, random_state=0)
        order = np.argsort(-values)
        order = order[values[order] > max(zero / size, _TRUSTED_SPREAD * values.max())]
        if not len(order):
            break
        more = left[:, order], size * values[order], right[order].T
        found = Singular(*map(np.hstack, zip(found, more, strict=True)))
    return found


def _row_scales(lengths: Floats) -> Floats:
    """Return what brings each row to unit length, or 0 for a row that is only rounding error."""
    real = lengths > 1e-15 * lengths.max(initial=0.0)
    return np.divide(1.0, lengths, out=np.zeros(len(lengths)), where=real)


def unit_rows(matrix: Floats) -> Floats:
    return matrix * _row_scales(np.linalg.norm(matrix, axis=1))[:, None]


def pseudo_inverse(matrix: Floats) -> Floats:
    """Return the Moore-Penrose inverse, judging the rank with every row at unit length."""
    lengths = np.linalg.norm(matrix, axis=1)
    scales = _row_scales(lengths)
    left, values, right = svd(matrix * scales[:, None], full_matrices=False)
    rank = int(np.sum(values > ROUNDING * np.linalg.norm(values)))
    inverse = (right[:rank].T / values[:rank]) @ (left[:, :rank].T * scales)
    if rank < np.count_nonzero(scales):
        span = np.linalg.qr(left[:, :rank] * lengths[:, None])[0]
        inverse = inverse @ span @ span.T
    return inverse


def row_combinations(matrix: csr_array, targets: Floats) -> Floats:
    """Return the weights C, of shape (n_rows, n_targets), that bring ``matrix.T @ C`` nearest to targets."""
    if is_small(matrix):
        return pseudo_inverse(dense(matrix)).T @ targets
    scales = _row_scales(norm(matrix, axis=1))
    design = matrix.multiply(scales[:, None]).T.tocsr()
    most = 10 * min(matrix.shape)
    weights = [lsmr(design, target, atol=1e-14, btol=1e-14, maxiter=most)[0] for target in targets.T]
    return np.column_stack(weights) * scales[:, None]


def independent_columns(matrix: Floats) -> Indices:
    """Return, in increasing order, well-conditioned columns that span all the others."""
    if not matrix.size:
        return np.zeros(0, np.int64)
    triangle, order = qr(matrix, mode="r", pivoting=True)
    rank = int(np.sum(np.abs(np.diag(triangle)) > ROUNDING * np.linalg.norm(matrix)))
    return np.sort(order[:rank]).astype(np.int64)


def unexplained(matrix: Floats | csr_array, left: Floats, right: Floats) -> LinearOperator:
    """Return ``matrix - left @ right.T`` without building it, since that would be dense."""
    times, back = partial(_product, matrix, left, right), partial(_product, matrix.T, right, left)
    return LinearOperator(matrix.shape, times, back, times, float, back)


def product(*factors: Floats | csr_array | LinearOperator) -> LinearOperator:
    """Return the product of the factors without building it. SciPy's own copies each to transpose it."""
    orders = factors[::-1], [factor.T for factor in factors]
    times, back = (partial(reduce, lambda block, factor: factor @ block, order) for order in orders)
    return LinearOperator((factors[0].shape[0], factors[-1].shape[1]), times, back, times, float, back)


def _product(matrix: Floats | csr_array, left: Floats, right: Floats, block: Floats) -> Floats:
    return matrix @ block - left @ (right.T @ block)


def bottleneck(covariance: Floats | LinearOperator, count: int, exact: bool = False) -> Singular:
    """Return up to ``count`` leading singular triples, leaving out those that are 0.

    A large matrix gets a few steps of subspace iteration, which settle the directions that stand clear
    of the noise. With ``exact``, all are found to rounding error.
    """
    n_small, n_large = covariance.shape
    if n_small > n_large:
        return Singular(*bottleneck(covariance.T, count, exact)[::-1])
    size = count + _SPARE_DIRECTIONS
    is_full = exact or n_small <= _FULL_UP_TO * size
    check_memory(
        32 * n_large * (n_small if is_full else size),
        f"Finding {count:,} directions among {n_large:,}",
        "Lower the rank, or use shorter tests and histories.",
    )
    if min(count, n_small) == 0:
        return Singular(np.zeros((n_small, 0)), np.zeros(0), np.zeros((n_large, 0)))
    basis = np.eye(n_small) if is_full else np.random.default_rng(0).uniform(-1, 1, (n_small, size))
    for _ in range(0 if is_full else _POWER_STEPS):
        basis = _orthonormal(covariance @ (covariance.T @ basis))
    image = covariance.T @ basis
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
