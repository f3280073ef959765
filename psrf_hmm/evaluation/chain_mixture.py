"""A quick first guess at clusters: a mixture of Markov chains of low order, from many random starts.

Each sequence is scored by the counts of the other draws alone. So no cluster holds on to a sequence by
having memorised it, and chains of different orders can be compared by their scores.
"""

from operator import itemgetter

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

from psrf_hmm.arrays import Floats, Indices, normalised_rows, sum_by
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Ragged, Sequences
from psrf_hmm.sequences.repeats import n_draws
from psrf_hmm.sequences.splitting import n_observed, scored_positions

# How many events the shorter context counts for, at each context length from 0. The length sets the order.
_SEARCHED = ((2.0,), (2.0, 5.0), (2.0, 5.0, 5.0))
_SMOOTHER = ((2.0, 25.0), (2.0, 100.0), (2.0, 5.0, 25.0), (2.0, 5.0, 100.0), (2.0, 25.0, 100.0))
_N_STARTS = 6
_N_STEPS = 15
_SETTLED = 0.01  # The largest change in a membership.
_PRIOR_MEMBERS = 5.0  # They keep a cluster from dying out before it has found its sequences.
_SAMPLE_POSITIONS, _SAMPLE_PER_CLUSTER, _LONGEST = 30_000, 20, 5_000
_UNDECIDED = 0.6
_BYTES_PER_CELL = 64
_N_CELLS = 8


def first_memberships(data: Ragged, weights: Floats, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Return a guess of shape (n_sequences, n_clusters). Sequences outside the sample get 0s."""
    memberships, has_symbols = np.zeros((len(data), n_clusters)), n_observed(data) > 0
    if n_clusters == 1:
        return memberships + 1
    order, lengths = rng.permutation(np.flatnonzero(has_symbols)), np.minimum(data.lengths, _LONGEST)
    # A row of many draws is as many times likelier to come early.
    order = order[np.argsort(np.arange(1, len(order) + 1) / n_draws(weights[order]), kind="stable")]
    n_fitting = int(np.searchsorted(np.cumsum(lengths[order]), _SAMPLE_POSITIONS))
    chosen = order[: max(n_fitting, _SAMPLE_PER_CLUSTER * n_clusters)]
    sample = data._pieces(data.offsets[chosen], lengths[chosen], chosen)
    check_memory(_BYTES_PER_CELL * n_clusters * sample.n_positions, "The clustering", "Lower n_clusters.")
    if sample._gaps.all():  # The symbols all come late, after long runs of gaps.
        sample = data[chosen]
    found = _Trigrams(_as_symbols(sample, rng), weights[chosen]).search(n_clusters, rng).T
    # Clusters that chains cannot tell apart share their members evenly, and would stay alike for ever.
    # Dealing those members out gives the learner a difference to build on.
    is_undecided = found.max(axis=1) < _UNDECIDED
    found[is_undecided] = rng.multinomial(1, normalised_rows(found[is_undecided]))
    memberships[chosen], memberships[~has_symbols] = found, 1 / n_clusters
    return memberships


def _as_symbols(data: Ragged, rng: np.random.Generator) -> Sequences:
    """Return symbols as they are, and measurements as the nearest of a few centres from k-means."""
    if isinstance(data, Sequences):
        return data
    is_seen, codes = ~data._gaps, np.full(len(data._steps), GAP)
    points = np.nan_to_num(scale(data._steps[is_seen][:, ~data._missing.all(axis=0)]))
    n_cells = min(_N_CELLS, len(np.unique(points, axis=0)))
    codes[is_seen] = KMeans(n_cells, n_init=1, random_state=int(rng.integers(2**31))).fit_predict(points)
    return Sequences(codes, data.offsets, range(n_cells))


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
        scored = scored_positions(sequences, weights)[0]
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

    def search(self, n_clusters: int, rng: np.random.Generator) -> Floats:
        """Return the memberships, of shape (n_clusters, n_sequences), in the best mixture of many starts."""
        starts = rng.dirichlet(np.ones(n_clusters), (len(_SEARCHED) * _N_STARTS, len(self.weights)))
        runs = (self._run(start.T, _SEARCHED[place // _N_STARTS]) for place, start in enumerate(starts))
        _, best = max(runs, key=itemgetter(0))
        # From there, other orders and stronger smoothing may do better still.
        return max((self._run(best, strengths) for strengths in _SEARCHED + _SMOOTHER), key=itemgetter(0))[1]

    def _run(self, memberships: Floats, strengths: tuple[float, ...]) -> tuple[float, Floats]:
        """Run EM, and return the log-likelihood and the memberships."""
        for step in range(_N_STEPS):
            before, (score, memberships) = memberships, self._step(memberships, strengths)
            if step > 4 and np.abs(memberships - before).max() < _SETTLED:
                break
        return score, memberships

    def _step(self, memberships: Floats, strengths: tuple[float, ...]) -> tuple[float, Floats]:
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
        return float(totals @ self.weights), np.exp(joint - totals)


def _paired(first: Indices, second: Indices) -> Indices:
    """Number the distinct pairs of two arrays of integers from 0 up."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
