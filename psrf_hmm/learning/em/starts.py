"""Where EM begins on symbols: at random, or at clusters of a spectral model's predictive states."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices, normalised_rows, sum_by
from psrf_hmm.learning.em.family import Counts, Family, Parameters
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import take

# Gives a spectral model's state at each position of the sequences: shape (n_positions, rank).
PredictiveStates = Callable[[Sequences], Floats]

_RANDOM_EVERY = 4
_POSITIONS_PER_STATE = 150
_LLOYD_STEPS = 4
_BLUR = 0.15
_ANCHOR_SHARE = 0.5


def draw_starts(
    family: Family,
    sequences: Sequences,
    weights: Floats,
    n_states: int,
    n_starts: int,
    rng: np.random.Generator,
    predictive_states: PredictiveStates | None = None,
) -> Iterator[Parameters]:
    """Yield ``n_starts`` starts."""
    for number in range(1, n_starts + 1):
        # Spectral starts all miss what the spectral model missed, so some starts are always random.
        if predictive_states is None or number % _RANDOM_EVERY == 0:
            yield random_start(family, sequences, weights, n_states, rng)
        else:
            yield spectral_start(family, predictive_states, sequences, weights, n_states, rng)


def random_start(
    family: Family, sequences: Sequences, weights: Floats, n_states: int, rng: np.random.Generator
) -> Parameters:
    """Draw parameters under which every sequence is possible."""
    emissions = family.emissions.maximise(_random_emissions(sequences, weights, n_states, rng), np.zeros(1))
    return Parameters(family.transitions.random(sequences, weights, n_states, rng), emissions)


def _random_emissions(sequences: Sequences, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Draw positive emissions, since EM never raises a probability from 0.

    Each state puts half of its probability on an anchor symbol of its own, which sets the states apart
    from the first step, and the rest on the symbols' frequencies times noise. Frequent symbols are the
    likelier anchors.
    """
    n_symbols, seen = len(sequences.alphabet), sequences.codes >= 0
    counts = sum_by(sequences.codes[seen], np.repeat(weights, sequences.lengths)[seen], n_symbols)
    frequencies = normalised_rows(counts + 0.01 * weights.mean())
    n_anchors = min(k, max(int(np.count_nonzero(counts)), 1))
    anchors = rng.choice(n_symbols, n_anchors, replace=False, p=frequencies)
    emissions = (1 - _ANCHOR_SHARE) * normalised_rows(frequencies * rng.exponential(size=(k, n_symbols)))
    emissions[np.arange(k), np.resize(anchors, k)] += _ANCHOR_SHARE
    return emissions


def spectral_start(
    family: Family,
    predictive_states: PredictiveStates,
    sequences: Sequences,
    weights: Floats,
    n_states: int,
    rng: np.random.Generator,
) -> Parameters:
    """Cluster the symbols by the predictive states around them, and take the clusters for hidden states.

    The predictive state before a symbol says what may be emitted, and the one after it says what follows.
    A hidden state determines both.
    """
    n_positions = _POSITIONS_PER_STATE * max(n_states, 10)
    order = rng.permutation(np.flatnonzero(sequences.lengths))[:n_positions]
    sample, sample_weights = take(sequences, weights, order, n_positions)
    owners = np.repeat(np.arange(len(sample)), sample.lengths)
    before = np.arange(len(owners)) + owners
    states = predictive_states(sample._with(_actions=None))
    states -= np.median(states, axis=0)
    states /= np.maximum(np.linalg.norm(states, axis=1, keepdims=True), 1e-100)
    labels = cluster(np.hstack([rng.uniform(0, 0.8) * states[before], states[before + 1]]), n_states, rng)

    n_codes, seen = len(sequences.alphabet), sample.codes >= 0
    emitted = sum_by(
        (labels * n_codes + sample.codes)[seen], sample_weights[owners[seen]], n_states * n_codes
    )
    counts = Counts(
        family.transitions.count_path(sample, sample_weights, labels, n_states),
        emitted.reshape(n_states, n_codes),
    )
    blur = _BLUR * counts.transitions.sum() / (n_states + 1) + 1e-3 * weights.mean()
    # Without noise, empty clusters would become identical states, which EM cannot separate.
    return family.jitter(family.maximise(counts, family.pooled_prior(counts, blur)), rng)


def cluster(points: Floats, n_clusters: int, rng: np.random.Generator) -> Indices:
    """Return the labels of a few steps of k-means, from centres that are drawn far apart."""
    n, norms = len(points), np.einsum("ij,ij->i", points, points)
    centres, distances = np.empty((n_clusters, points.shape[1])), np.full(n, 4 * norms.max() + 1)
    for centre, draw in zip(centres, rng.random(n_clusters), strict=True):
        bounds = np.cumsum(np.maximum(distances, 1e-9))
        centre[:] = points[np.searchsorted(bounds, draw * bounds[-1])]
        distances = np.minimum(distances, norms - 2 * (points @ centre) + centre @ centre)
    for _ in range(_LLOYD_STEPS):
        labels = np.argmax(points @ centres.T - 0.5 * (centres**2).sum(axis=1), axis=1)
        members = csr_array((np.ones(n), labels, np.arange(n + 1)), shape=(n, n_clusters))
        centres = members.T @ points / np.maximum(np.bincount(labels, minlength=n_clusters), 1)[:, None]
    return labels
