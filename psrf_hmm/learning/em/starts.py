"""Where EM begins: at clusters of the steps, which are taken for hidden states, or at random."""

from collections.abc import Callable, Iterator
from itertools import count, cycle
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d

from psrf_hmm.arrays import Floats, Indices, normalised_rows, sum_by
from psrf_hmm.learning.em.family import Counts, Family, Parameters
from psrf_hmm.learning.em.rows import RowEmissions
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.joining import glued
from psrf_hmm.sequences.ragged import Ragged, Sequences
from psrf_hmm.sequences.splitting import Weighted, take

# Given sequences and their steps as points, it places the steps by what comes before and after them.
SpectralView = Callable[[Any, Floats, np.random.Generator], Floats]

_STEPS_PER_STATE, _LEAST_STEPS = 150, 3000
_REACHES = (3, 16)  # steps either way
_RUNS = (30, 1, 0, 10, 3)  # The mean steps in a random start's runs. 0 stands for clusters.
_MOST_MARKS = 16  # Beyond these, symbols share a coordinate.
_MOST_COMPONENTS = 24
_CANDIDATES, _LLOYD_STEPS = 3, 4
_BLUR = 0.1
_ANCHOR_SHARE = 0.5


class Starts:
    """Draws starts of any size for some data.

    Where most steps are gaps, they come from the other steps alone, and the chain is slowed down to match.
    """

    def __init__(self, family: Family, sequences: Ragged, weights: Floats, rng: np.random.Generator) -> None:
        self.family, self.rng, self._data, self._pace = family, rng, Weighted(sequences, weights), 1.0
        self._are_symbols = isinstance(sequences, Sequences)
        if sequences.has_gaps and 0 < (share := 1 - sequences._gaps.mean()) < 0.5:
            self._data, self._pace = _without_gaps(sequences, weights), share

    def quick(self, k: int) -> Iterator[Parameters]:
        """Yield starts that cost little, without end. They suit states that lie apart, or that last."""
        sample, points = self._sample(k)
        for number in count():
            if self._are_symbols:
                view = uniform_filter1d(points, 5 + 2 * number, axis=0) + 0.1 * points
            else:
                view = _surroundings(points, _REACHES[0]) if number % 2 else points
            yield self._of_clusters(sample, view, k)

    def scattered(self, k: int) -> Iterator[Parameters]:
        """Yield without end random partitions of the rows, in runs of several lengths, and some clusters."""
        (sample, points), clusters = self._sample(k), self.thorough(k, principal_windows)
        for length in cycle(_RUNS):
            runs = np.cumsum(self.rng.random(len(points)) * length < 1) - 1
            labels = self.rng.integers(k, size=len(points))[runs]
            yield self._of_clusters(sample, np.eye(k)[labels], k) if length else next(clusters)

    def thorough(self, k: int, spectral: SpectralView | None) -> Iterator[Parameters]:
        """Yield starts without end. Spectral ones all miss what their model missed, so some are not."""
        (sample, points), rng = self._sample(k), self.rng
        for number in count(1):
            if number % 4 == 2 and not self._are_symbols:
                yield self._of_clusters(sample, _surroundings(points, int(rng.integers(*_REACHES))), k)
            elif number % 4 and spectral:
                yield self._of_clusters(sample, spectral(sample.sequences, points, rng), k)
            elif self._are_symbols:
                yield self._slowed(random_start(self.family, *self._data, k, rng))
            else:
                yield self._of_clusters(sample, points * rng.uniform(0.5, 1, points.shape[1]), k)

    def _sample(self, k: int) -> tuple[Weighted, Floats]:
        """Return enough of the data for k clusters, and its steps as points."""
        sample, size, emissions = self._data, max(_STEPS_PER_STATE * k, _LEAST_STEPS), self.family.emissions
        if sample.sequences.n_positions > size:
            order = self.rng.permutation(np.flatnonzero(sample.sequences.lengths))
            sample = take(*sample, order[:size], size)
        if isinstance(emissions, RowEmissions):
            rows = sample.sequences.rows
            return sample, np.hstack([each.points(each.own_columns(rows)) for each in emissions.channels])
        codes, width = sample.sequences.codes, min(len(sample.sequences.alphabet), _MOST_MARKS)
        return sample, np.eye(width)[codes % width] * (codes >= 0)[:, None]

    def _of_clusters(self, sample: Weighted, points: Floats, k: int) -> Parameters:
        (sequences, weights), (transitions, emissions) = sample, self.family
        labels, weights = cluster(points, k, self.rng), weights / weights.mean()
        shares = weights.repeat(sequences.lengths)
        if isinstance(emissions, RowEmissions):
            members = np.eye(k)[labels] * shares[:, None]
            emitted = emissions.statistics(emissions.neutral(k), emissions.values_of(sequences.rows), members)
        else:
            width, seen = len(sequences.alphabet), sequences.codes >= 0
            emitted = sum_by((labels * width + sequences.codes)[seen], shares[seen], k * width).reshape(k, -1)
            emitted = emissions.lifted(emitted)
        counts = Counts(transitions.count_path(sequences, weights, labels, k), emitted)
        blur = self.family.pooled_prior(counts, _BLUR * shares.sum() / k + 1e-3)
        # Without noise, empty clusters would become identical states, which EM cannot separate.
        return self._slowed(self.family.jitter(self.family.maximise(counts, blur), self.rng))

    def _slowed(self, start: Parameters) -> Parameters:
        if self._pace == 1:
            return start
        return Parameters(self.family.transitions.slowed(start.transitions, self._pace), start.emissions)


def _without_gaps(sequences: Ragged, weights: Floats) -> Weighted:
    """Return the steps of each sequence that were seen, closed up."""
    steps = np.flatnonzero(~sequences._gaps)
    owners = sequences.offsets.searchsorted(steps, "right") - 1
    begins = np.diff(owners, prepend=-1) > 0
    seen = glued(sequences._pieces(steps, np.ones_like(steps), owners), begins)
    return Weighted(seen, weights[owners[begins]])


def random_start(
    family: Family, sequences: Sequences, weights: Floats, k: int, rng: np.random.Generator
) -> Parameters:
    """Draw parameters under which every sequence of symbols is possible.

    Each state puts half of its probability on an anchor symbol of its own, which sets the states apart
    from the first step, and the rest on the symbols' frequencies times noise. Frequent symbols are the
    likelier anchors.
    """
    n_symbols, seen = len(sequences.alphabet), sequences.codes >= 0
    counts = sum_by(sequences.codes[seen], np.repeat(weights, sequences.lengths)[seen], n_symbols)
    frequencies = normalised_rows(counts + 0.01 * weights.mean())
    n_anchors = min(k, max(int(np.count_nonzero(counts)), 1))
    anchors = rng.choice(n_symbols, n_anchors, replace=False, p=frequencies)
    emitted = (1 - _ANCHOR_SHARE) * normalised_rows(frequencies * rng.exponential(size=(k, n_symbols)))
    emitted[np.arange(k), np.resize(anchors, k)] += _ANCHOR_SHARE
    emissions = family.emissions.maximise(family.emissions.lifted(emitted), np.zeros(1))
    return Parameters(family.transitions.random(sequences, weights, k, rng), emissions)


def cluster(points: Floats, k: int, rng: np.random.Generator) -> Indices:
    """Return the labels of a few steps of k-means, from centres that are drawn far apart (k-means++)."""
    columns, norms = np.ascontiguousarray(points.T), np.einsum("ij,ij->i", points, points)
    centres, distances = np.empty((k, len(columns))), np.full(len(points), 4 * norms.max() + 1)
    for centre, draws in zip(centres, rng.random((k, _CANDIDATES)), strict=True):
        bounds = np.maximum(distances, 1e-9).cumsum()
        drawn = bounds.searchsorted(draws * bounds[-1])
        options = np.minimum(distances, norms - np.dot(2 * points[drawn], columns) + norms[drawn, None])
        best = options.sum(axis=1).argmin()
        centre[:], distances = points[drawn[best]], options[best]
    for _ in range(_LLOYD_STEPS):
        nearness = np.dot(centres, columns) - (centres**2).sum(axis=1, keepdims=True) / 2
        members = (nearness == nearness.max(axis=0)).astype(float)
        centres = members @ points / np.maximum(members.sum(axis=1, keepdims=True), 1)
    return nearness.argmax(axis=0)


def _surroundings(points: Floats, reach: int) -> Floats:
    """Return the mean and the spread of the steps around each, which tell apart regimes that last."""
    means, squares = (uniform_filter1d(values, 2 * reach + 1, axis=0) for values in (points, points**2))
    return np.hstack([means, np.log(np.maximum(squares - means**2, 0) + 0.01) / 2])


def principal_windows(sequences: Ragged, points: Floats, rng: np.random.Generator) -> Floats:
    """The ``SpectralView`` of rows: the principal components of each step beside its two neighbours."""
    share = rng.uniform(0.2, 0.8)
    windows = np.hstack([share * np.roll(points, 1, axis=0), points, share * np.roll(points, -1, axis=0)])
    return windows @ np.linalg.eigh(windows.T @ windows).eigenvectors[:, -_MOST_COMPONENTS:]


def predictive_states(
    model: SequenceModel,
    sequences: Sequences,
    points: Floats,
    rng: np.random.Generator,
    is_automaton: bool = False,
) -> Floats:
    """A ``SpectralView`` of symbols: the states of a spectral model before and after each.

    The first says what may be emitted, and the second what follows. A hidden state determines both, except
    in an automaton, where what follows depends on the symbol.
    """
    states = model._states(sequences._with(_actions=None))
    states -= np.median(states, axis=0)
    states /= np.maximum(np.linalg.norm(states, axis=1, keepdims=True), 1e-100)
    before = np.arange(len(points)) + np.repeat(np.arange(len(sequences)), sequences.lengths)
    if is_automaton:
        return np.hstack([states[before], rng.uniform(0, 0.3) * states[before + 1]])
    return np.hstack([rng.uniform(0, 0.8) * states[before], states[before + 1]])
