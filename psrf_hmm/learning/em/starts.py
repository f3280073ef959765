"""Where EM begins: at random, in a cycle, or at clusters of a spectral model's predictive states."""

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.learning.em.expectation import Tables
from psrf_hmm.learning.em.priors import maximise, shared_prior, unit_rows
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import head

_ANCHOR_SHARE = 0.5
_POSITIONS_PER_STATE = 150
_LLOYD_STEPS = 4
_BLUR = 0.15
_LONGEST_LAG, _LONGEST_PERIOD = 50, 12
_CLEAR_PERIOD = 4.0  # standard errors
_OUT_OF_TURN = 0.003


def random_start(sequences: Sequences, weights: Floats, n_states: int, rng: np.random.Generator) -> Tables:
    """Draw strictly positive parameters, since EM never revives a zero.

    Each state puts half of its emissions on an anchor symbol of its own, which sets the states apart from
    the first step, and the rest on the symbols' frequencies times noise. Anchors are drawn by frequency.
    """
    n_symbols, seen = len(sequences.alphabet), sequences.codes >= 0
    counts = sum_by(sequences.codes[seen], np.repeat(weights, sequences.lengths)[seen], n_symbols)
    frequencies = unit_rows(counts + 0.01 * weights.mean())
    n_anchors = min(n_states, max(int(np.count_nonzero(counts)), 1))
    anchors = rng.choice(n_symbols, n_anchors, replace=False, p=frequencies)
    emissions = (1 - _ANCHOR_SHARE) * unit_rows(frequencies * rng.exponential(size=(n_states, n_symbols)))
    emissions[np.arange(n_states), np.resize(anchors, n_states)] += _ANCHOR_SHARE

    arrivals = np.vstack([rng.dirichlet(np.ones(n_states), n_states), np.full(n_states, 1 / n_states)])
    end = 1 / (2 + float(np.average(sequences.lengths, weights=weights))) if sequences.terminates else 0.0
    return Tables(np.column_stack([arrivals * (1 - end), np.full(n_states + 1, end)]), emissions)


def spectral_start(
    closed_form: PredictiveStateModel,
    sequences: Sequences,
    weights: Floats,
    n_states: int,
    rng: np.random.Generator,
) -> Tables:
    """Label each symbol by a cluster of the predictive states around it, and count the labels.

    The state before a symbol says what may be emitted, and the state after it what follows. A hidden
    state settles both.
    """
    n_positions = _POSITIONS_PER_STATE * max(n_states, 10)
    order = rng.permutation(np.flatnonzero(sequences.lengths))[:n_positions]
    sample, sample_weights = head(sequences[order], weights[order], n_positions)
    owners = np.repeat(np.arange(len(sample)), sample.lengths)
    before = np.arange(len(owners)) + owners
    states = closed_form._states(sample)
    states -= np.median(states, axis=0)
    states /= np.maximum(np.linalg.norm(states, axis=1, keepdims=True), 1e-100)
    labels = _cluster(np.hstack([rng.uniform(0, 0.8) * states[before], states[before + 1]]), n_states, rng)

    size, n_symbols = n_states + 1, len(sequences.alphabet)
    sources, targets = np.full((2, sample.n_positions), n_states)
    sources[before + 1] = targets[before] = labels
    moves = sum_by(sources * size + targets, np.repeat(sample_weights, sample.lengths + 1), size**2)
    moves = moves.reshape(size, size)
    moves[:, -1] *= bool(sequences.terminates)
    seen = sample.codes >= 0
    emissions = sum_by(
        (labels * n_symbols + sample.codes)[seen], sample_weights[owners[seen]], n_states * n_symbols
    )
    counts = Tables(moves, emissions.reshape(n_states, n_symbols))
    blur = _BLUR * moves.sum() / size + 1e-3 * weights.mean()
    model = maximise(counts, shared_prior(counts, bool(sequences.terminates), blur))
    # Empty clusters would be twins, which EM cannot part.
    return Tables(*(unit_rows(table * rng.uniform(0.9, 1.1, table.shape)) for table in model))


def _cluster(points: Floats, n_clusters: int, rng: np.random.Generator) -> Indices:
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


def find_period(sequences: Sequences) -> int | None:
    """Return the period, if there is one, at whose multiples a symbol recurs more than at the lags nearby."""
    codes, places = sequences.codes, np.arange(len(sequences.codes))
    room = np.repeat(sequences.offsets[1:], sequences.lengths) - places
    lags = np.arange(1, min(_LONGEST_LAG, int(room.max(initial=0)) // 2))
    if len(lags) < 6:
        return None
    n_pairs = np.array([np.count_nonzero(room > lag) for lag in lags])
    matches = [np.count_nonzero((codes[lag:] == codes[:-lag]) & (room[:-lag] > lag)) for lag in lags]
    rates = matches / n_pairs
    errors = np.sqrt((rates * (1 - rates) + 1e-3) / n_pairs)
    peaks = (rates[1:-1] - (rates[:-2] + rates[2:]) / 2) / errors[1:-1]
    periods = range(2, min(_LONGEST_PERIOD, len(lags) // 3) + 1)
    evidence = [np.median(at := peaks[period - 2 :: period]) * np.sqrt(len(at)) for period in periods]
    return periods[int(np.argmax(evidence))] if max(evidence) > _CLEAR_PERIOD else None


def cyclic_start(
    sequences: Sequences, weights: Floats, n_states: int, period: int, rng: np.random.Generator
) -> Tables:
    """Draw a start whose states take turns in ``period`` phases. EM is slow to find a long cycle alone."""
    moves, emissions = random_start(sequences, weights, n_states, rng)
    phases = np.arange(n_states) * period // n_states
    in_turn = (phases[:, None] + 1) % period == phases
    inner = unit_rows((moves[:-1, :-1] + 1 / n_states) * np.where(in_turn, 1.0, _OUT_OF_TURN))
    moves[:-1, :-1] = inner * (1 - moves[:-1, -1:])
    return Tables(moves, emissions)
