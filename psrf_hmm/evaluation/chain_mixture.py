"""A quick first guess at clusters: a mixture of Markov chains of low order, from many random starts.

Each sequence is scored by the counts of the other draws alone. So no cluster holds on to a sequence by
having memorised it, and chains of different orders can be compared by their scores.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from psrf_hmm.arrays import Flags, Floats, Indices, normalised_rows, sum_by
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Ragged, Sequences
from psrf_hmm.sequences.repeats import n_draws

# How many events the shorter context counts for, at each context length from 0. The length sets the order.
_SEARCHED = ((2.0,), (2.0, 5.0), (2.0, 5.0, 5.0))
_POLISHED = (
    *_SEARCHED,
    (2.0, 25.0),
    (2.0, 100.0),
    (2.0, 5.0, 25.0),
    (2.0, 5.0, 100.0),
    (2.0, 25.0, 100.0),
)
_N_STARTS = 6
_N_STEPS = 15
_SETTLED = 0.01  # The largest change in a membership.
_PRIOR_MEMBERS = 5.0  # They keep a cluster from dying out before it has found its sequences.
_SAMPLE_POSITIONS, _SAMPLE_PER_CLUSTER, _LONGEST = 30_000, 20, 5_000
_UNDECIDED = 0.6
_ALIKE, _CLOSE = 0.7, 20.0  # An adjusted Rand index, and nats.
_BYTES_PER_CELL = 64
_N_CELLS = 8


def first_memberships(
    sequences: Ragged, weights: Floats, has_symbols: Flags, n_clusters: int, rng: np.random.Generator
) -> Iterator[Floats]:
    """Yield one or two guesses of shape (n_sequences, n_clusters). Sequences outside the sample get 0s."""
    memberships = np.zeros((len(sequences), n_clusters))
    if n_clusters == 1:
        yield memberships + 1
        return
    order, lengths = rng.permutation(np.flatnonzero(has_symbols)), np.minimum(sequences.lengths, _LONGEST)
    # A row of many draws is as many times likelier to come early.
    order = order[np.argsort(np.arange(1, len(order) + 1) / n_draws(weights[order]), kind="stable")]
    n_fitting = int(np.searchsorted(np.cumsum(lengths[order]), _SAMPLE_POSITIONS))
    chosen = order[: max(n_fitting, _SAMPLE_PER_CLUSTER * n_clusters)]
    sample = sequences._pieces(sequences.offsets[chosen], lengths[chosen], chosen)
    check_memory(_BYTES_PER_CELL * n_clusters * sample.n_positions, "The clustering", "Lower n_clusters.")
    if sample._gaps.all():  # The symbols all come late, after long runs of gaps.
        sample = sequences[chosen]
    memberships[~has_symbols] = 1 / n_clusters
    for guess in _Trigrams(_as_symbols(sample, rng), weights[chosen]).search(n_clusters, rng):
        # Clusters that chains cannot tell apart share their members evenly, and would stay alike for ever.
        # Dealing those members out gives the learner a difference to build on.
        found = guess.memberships.T
        is_undecided = found.max(axis=1) < _UNDECIDED
        found[is_undecided] = rng.multinomial(1, normalised_rows(found[is_undecided]))
        memberships[chosen] = found
        yield memberships.copy()


def _as_symbols(data: Ragged, rng: np.random.Generator) -> Sequences:
    """Return symbols as they are, and measurements as the nearest of a few centres from k-means."""
    if isinstance(data, Sequences):
        return data
    is_seen, codes = ~data._gaps, np.full(len(data._steps), GAP)
    points = np.nan_to_num(scale(data._steps[is_seen][:, ~data._missing.all(axis=0)]))
    n_cells = min(_N_CELLS, len(np.unique(points, axis=0)))
    codes[is_seen] = KMeans(n_cells, n_init=1, random_state=int(rng.integers(2**31))).fit_predict(points)
    return Sequences(codes, data.offsets, range(n_cells))


class _Guess(NamedTuple):
    """A mixture's log-likelihood, and the memberships of shape (n_clusters, n_sequences)."""

    score: float
    memberships: Floats

    def differs_from(self, other: "_Guess") -> bool:
        return bool(
            adjusted_rand_score(self.memberships.argmax(axis=0), other.memberships.argmax(axis=0)) < _ALIKE
        )


class _Tally:
    """How often each sequence holds each key. It is built from entries: an owner, a key and a count."""

    def __init__(self, owners: Indices, keys: Indices, counts: Floats, n_sequences: int) -> None:
        self.owners, self.keys = owners, keys
        self.table = csr_array((counts, (keys, owners)), shape=(keys.max() + 1, n_sequences))
        self.own = self.table[keys, owners]

    def of_others(self, shares: Floats, of_owners: Floats) -> Floats:
        """Return each cluster's count of each entry's key, without the entry's own draw."""
        totals = (self.table @ shares.T).T.take(self.keys, axis=1)
        return np.maximum(totals - of_owners * self.own, 0.0)


class _Trigrams:
    """The distinct trigrams of each sequence, on which mixtures are fitted. A context includes the action."""

    def __init__(self, sequences: Sequences, weights: Floats) -> None:
        self.n_draws, self.n_events = n_draws(weights), len(sequences.alphabet) + 1
        self.weights = weights * (self.n_draws.sum() / weights.sum())
        events, n = sequences.events().astype(np.int64), len(sequences)
        is_symbol = events < len(sequences.alphabet)
        scored = np.flatnonzero((events != GAP) & (is_symbol | bool(sequences.terminates)))
        owners = np.repeat(np.arange(n), sequences.lengths + 1)[scored]
        context = np.zeros(len(events), np.int64)
        if sequences._actions is not None:
            context[is_symbol] = sequences._actions.codes + 1
        context, levels = context[scored], []
        for length in range(len(_SEARCHED)):
            if length:  # The end of the sequence before serves as a mark of the start.
                has_past = np.roll(is_symbol, length - 1)[scored] | (length == 1)
                context = _paired(context, has_past * (np.roll(events, length)[scored] + 2))
            levels.append((_paired(context, events[scored]), context))
        _, firsts, counts = np.unique(_paired(owners, levels[-1][0]), return_index=True, return_counts=True)
        self.owners, self.counts = owners[firsts], counts.astype(float)
        self.levels = [
            [_Tally(self.owners, keys[firsts], self.counts, n) for keys in pair] for pair in levels
        ]

    def search(self, n_clusters: int, rng: np.random.Generator) -> list[_Guess]:
        """Return the best mixture from many starts, and any close rival, for the learner to judge."""
        guesses = [
            self._run(rng.dirichlet(np.ones(n_clusters), len(self.weights)).T, strengths)
            for strengths in _SEARCHED
            for _ in range(_N_STARTS)
        ]
        guesses.sort(key=lambda guess: -guess.score)
        other = next((guess for guess in guesses if guess.differs_from(guesses[0])), None)
        if other is None:
            return [self._polish(guesses[0])]
        best, rival = sorted(map(self._polish, (guesses[0], other)), key=lambda guess: -guess.score)
        return [best, rival] if rival.score > best.score - _CLOSE and rival.differs_from(best) else [best]

    def _polish(self, guess: _Guess) -> _Guess:
        """Return the best mixture near this one, of any order and smoothing."""
        polished = [self._run(guess.memberships, strengths) for strengths in _POLISHED]
        return max(polished, key=lambda guess: guess.score)

    def _run(self, memberships: Floats, strengths: tuple[float, ...]) -> _Guess:
        for step in range(_N_STEPS):
            before, (score, memberships) = memberships, self._step(memberships, strengths)
            if step > 4 and np.abs(memberships - before).max() < _SETTLED:
                break
        return _Guess(score, memberships)

    def _step(self, memberships: Floats, strengths: tuple[float, ...]) -> _Guess:
        shares = memberships * self.weights
        own = shares / self.n_draws
        of_owners, chances = own.take(self.owners, axis=1), np.array(1 / self.n_events)
        for (grams, contexts), strength in zip(self.levels, strengths, strict=False):
            chances = grams.of_others(shares, of_owners) + strength * chances
            chances /= contexts.of_others(shares, of_owners) + strength
        joint = np.array(
            [sum_by(self.owners, row, len(self.weights)) for row in self.counts * np.log(chances)]
        )
        sizes = shares.sum(axis=1, keepdims=True) - own + _PRIOR_MEMBERS
        joint += np.log(sizes / sizes.sum(axis=0))
        totals = np.logaddexp.reduce(joint, axis=0)
        return _Guess(float(totals @ self.weights), np.exp(joint - totals))


def _paired(first: Indices, second: Indices) -> Indices:
    """Number the distinct pairs of two arrays of integers from 0 up."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
