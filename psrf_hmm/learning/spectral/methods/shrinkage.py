"""Giving each symbol only the parameters that its count supports.

The covariance of past and future across a symbol is shrunk towards 0. In a large alphabet, the rare symbols
have no covariance at all, and are grouped into classes.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, eye_array

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.hankel.counted.row_sums import arrays_of
from psrf_hmm.kernels.simd.rows import project_rows

_BLOCK_ROWS = 1024
_RIDGE_COUNT = 30.0
_NOISE_MARGIN = 1.8

Block = tuple[csr_array | None, Floats]  # the rows of ``matrix @ basis``, or of ``basis`` alone
MANY_SYMBOLS = 750  # Up to this, a readout and an operator for every symbol cost little.
_LEAST_COUNT = 100.0
_FEWEST_OWN = 128
_K_MEANS_STEPS = 3
_K_MEANS_ROWS = 256


def symbol_scatters(members: csr_array, symbols: Indices, shares: Floats, blocks: Sequence[Block]) -> Floats:
    """Return ``Σ share v vᵀ`` over the rows of each of ``symbols``, of shape (n_symbols, width, width).

    ``members`` lists the rows of each symbol, and v is a row of all the blocks side by side.
    """
    edges, roots = np.cumsum([0] + [basis.shape[1] for _, basis in blocks]), np.sqrt(shares)
    parts = [
        (
            *arrays_of(eye_array(len(basis), format="csr") if matrix is None else matrix),
            np.ascontiguousarray(basis),
            edge,
        )
        for (matrix, basis), edge in zip(blocks, edges, strict=False)
        if basis.size
    ]
    (bounds, order, _), scatters = arrays_of(members), np.zeros((len(symbols), edges[-1], edges[-1]))
    for scatter, symbol in zip(scatters, symbols, strict=True):
        for first in range(bounds[symbol], bounds[symbol + 1], _BLOCK_ROWS):
            rows = order[first : min(first + _BLOCK_ROWS, bounds[symbol + 1])]
            vectors = np.zeros((len(rows), edges[-1]))
            for pointers, columns, values, basis, edge in parts:
                project_rows(pointers, columns, values, basis, rows, roots, vectors, edge)
            scatter += vectors.T @ vectors
    return scatters


def shrink(
    cross: Floats, future: Floats, past: Floats, counts: Floats, strengths: Floats, n: float
) -> Floats:
    """Shrink the canonical correlations of each symbol's covariance ``cross``, of shape (n_symbols, a, b).

    Noise alone gives correlations near ``t = sqrt(size / count)``. Each correlation s becomes
    ``s⁵ / (s⁴ + t⁴)``, which is a ratio of polynomials in the matrices and so needs no SVD.

    ``strengths``, of shape (a,), are the singular values of the future's directions and of the last ``a``
    of the past's. A direction that is weak overall gets a larger ridge, and adds less to the size.
    """
    _, n_future, n_past = cross.shape
    weakness = np.append(np.ones(n_past - n_future), (strengths[0] / strengths) ** 2)
    ridges = _RIDGE_COUNT / n * weakness
    past_inverse = np.linalg.inv(past + np.diag(ridges))
    future_inverse = np.linalg.inv(future + np.diag(ridges[-n_future:]))
    sizes = ((past_inverse * past).sum(axis=(1, 2)) + (future_inverse * future).sum(axis=(1, 2))) / 2
    squares = future_inverse @ cross @ past_inverse @ cross.mT
    fourth = squares @ squares
    noise = (_NOISE_MARGIN**2 * np.maximum(sizes, 1.0) / counts) ** 2
    noise = np.maximum(noise, 1e-13)  # That of huge counts would be rounded away.
    return np.linalg.solve(fourth + noise[:, None, None] * np.eye(n_future), fourth).mT @ cross


def rare_symbols(counts: Floats) -> Flags:
    """Flag the symbols that are neither seen often nor among the most frequent."""
    return (counts < _LEAST_COUNT) & (counts <= np.sort(counts)[-_FEWEST_OWN - 1])


def event_classes(
    is_rare: Flags, past_sums: Floats, shares: Floats, n_classes: int, terminates: bool
) -> Indices:
    """Number the frequent symbols, then up to ``n_classes`` classes of the rare ones, and then the end.

    The classes come from k-means on the mean past before each symbol, which is its row of ``past_sums``
    over its entry of ``shares``.
    """
    rare = np.flatnonzero(is_rare)
    classes = np.cumsum(~is_rare) - 1
    classes[rare] = len(is_rare) - len(rare) + _k_means(past_sums[rare], shares[rare], n_classes)
    return np.append(classes, classes.max() + 1) if terminates else classes


def _k_means(sums: Floats, weights: Floats, n_clusters: int) -> Indices:
    """Cluster the points ``sums / weights``, beginning with the heaviest. No cluster is empty."""
    if len(sums) <= n_clusters:
        return np.arange(len(sums))
    points = sums / np.maximum(weights, 1e-300)[:, None]
    centres = points[np.argsort(-weights, kind="stable")[:n_clusters]]
    blocks = np.array_split(np.column_stack([points, np.ones(len(points))]), len(points) // _K_MEANS_ROWS + 1)
    for _ in range(_K_MEANS_STEPS):
        closeness = np.vstack([centres.T, -np.sum(centres**2, axis=1) / 2])
        nearest = np.concatenate([(block @ closeness).argmax(axis=1) for block in blocks])
        clusters = np.unique(nearest, return_inverse=True)[1]
        members = csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))
        centres = (members @ sums) / np.maximum(members @ weights, 1e-300)[:, None]
    return clusters
