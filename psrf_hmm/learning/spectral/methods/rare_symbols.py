"""Which symbols of a large alphabet are too rare for parameters of their own, and their classes."""

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Flags, Floats, Indices

MANY_SYMBOLS = 750  # Up to this, a readout and an operator for every symbol cost little.
_LEAST_COUNT = 100.0
_FEWEST_OWN = 128
_K_MEANS_STEPS = 3
_BLOCK_ROWS = 256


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
    blocks = np.array_split(np.column_stack([points, np.ones(len(points))]), len(points) // _BLOCK_ROWS + 1)
    for _ in range(_K_MEANS_STEPS):
        closeness = np.vstack([centres.T, -np.sum(centres**2, axis=1) / 2])
        nearest = np.concatenate([(block @ closeness).argmax(axis=1) for block in blocks])
        clusters = np.unique(nearest, return_inverse=True)[1]
        members = csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))
        centres = (members @ sums) / np.maximum(members @ weights, 1e-300)[:, None]
    return clusters
