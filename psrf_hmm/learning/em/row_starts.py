"""Where EM begins on rows: at clusters of the rows, alone or beside the predictive states around them."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import uniform_filter1d

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.learning.em.family import Counts, Family, Parameters
from psrf_hmm.learning.em.rows import RowEmissions
from psrf_hmm.learning.em.starts import cluster
from psrf_hmm.learning.vectors.bayes import canonical_directions
from psrf_hmm.models.emissions.base import standardised
from psrf_hmm.sequences.splitting import take
from psrf_hmm.sequences.vectors import Rows

_PLAIN_EVERY = 4
_REACHES = (3, 16)  # steps either way
_ROWS_PER_STATE, _LEAST_ROWS = 150, 4000
_WINDOW, _MOST_FEATURES = 3, 24
_SETTLING_STEPS = 3
_BLUR = 0.05


def draw_starts(
    family: Family,
    sequences: Rows,
    weights: Floats,
    n_states: int,
    n_starts: int,
    rng: np.random.Generator,
    is_spectral: bool,
) -> Iterator[Parameters]:
    """Yield starts that take clusters of a sample's steps for hidden states.

    Rows of states that overlap do not cluster, but what comes before and after them tells the states apart.
    """
    n_positions = max(_ROWS_PER_STATE * n_states, _LEAST_ROWS)
    order = rng.permutation(np.flatnonzero(sequences.lengths))[:n_positions]
    sample, sample_weights = take(sequences, weights, order, n_positions)
    rows, emissions = sample.rows, family.emissions
    assert isinstance(emissions, RowEmissions)
    points = np.hstack([channel.points(channel.own_columns(rows)) for channel in emissions.channels])
    states = _predictive_states(points, sample, n_states) if is_spectral else None
    for number in range(1, n_starts + 1):
        if number % _PLAIN_EVERY == 2:
            labels = cluster(_surroundings(points, int(rng.integers(*_REACHES))), n_states, rng)
        elif states is None or number % _PLAIN_EVERY == 0:
            labels = cluster(points * rng.uniform(0.5, 1, points.shape[1]), n_states, rng)
        else:
            labels = cluster(np.hstack([rng.uniform(0.2, 1) * points, states]), n_states, rng)
        moves = family.transitions.count_path(sample, sample_weights, labels, n_states)
        counts = Counts(moves, _counts(emissions, rows, np.eye(n_states)[labels]))
        blur = _BLUR * len(rows) / n_states + 1e-3
        prior = Counts(
            family.transitions.pooled_prior(moves, 3 * blur), emissions.pooled_prior(counts.emissions, blur)
        )
        yield family.jitter(family.maximise(counts, prior), rng)


def _counts(emissions: RowEmissions, rows: Floats, members: Floats) -> Floats:
    """Return the counts of clusters. They may depend on the parameters, so those get a few steps."""
    values, table = emissions.values_of(rows), emissions.neutral(members.shape[1])
    for _ in range(_SETTLING_STEPS):
        counts = emissions.statistics(table, values, members)
        table = emissions.maximise(counts, emissions.pooled_prior(counts, 1.0))
    return counts


def _surroundings(points: Floats, reach: int) -> Floats:
    """Return the mean and the spread of the steps around each, which tell apart regimes that last."""
    means, squares = (uniform_filter1d(values, 2 * reach + 1, axis=0) for values in (points, points**2))
    return np.hstack([means, np.log(np.maximum(squares - means**2, 0) + 0.01) / 2])


def _predictive_states(points: Floats, sequences: Rows, rank: int) -> Floats:
    """Return at each step the states of two linear filters that end there, one from each direction.

    A state is the canonical variates of a window, each scaled by its correlation with the next window, as in
    subspace identification. Squares are among the features, since states may differ in spread alone.
    """
    features = np.hstack([points, standardised(points**2)])
    if features.shape[1] > _MOST_FEATURES:
        features = features @ np.linalg.eigh(features.T @ features)[1][:, -_MOST_FEATURES:]
    steps, owners = np.arange(len(points)), np.repeat(np.arange(len(sequences)), sequences.lengths)

    def window(lags: Indices) -> Floats:
        places = (steps[:, None] + lags).clip(-1, len(steps))
        inside = np.append(owners, -1)[places] == owners[:, None]
        return (features[places % len(steps)] * inside[:, :, None]).reshape(len(steps), -1)

    states = []
    for direction in (1, -1):
        past, future = window(-direction * np.arange(_WINDOW)), window(direction * np.arange(1, _WINDOW + 1))
        cross, outer = future.T @ past, future.T @ future
        variates = canonical_directions(past.T @ past, cross, outer, rank)
        explained = cross @ variates
        correlations = np.sqrt(
            np.abs((explained * (np.linalg.pinv(outer, hermitian=True) @ explained)).sum(0))
        )
        states.append(past @ (variates * correlations))
    joined = np.hstack(states)
    return joined * np.sqrt((points**2).sum() / max((joined**2).sum(), 1e-100))
