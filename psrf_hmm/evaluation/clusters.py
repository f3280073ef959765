"""Clustering whole sequences by EM over a mixture of models, which starts from a mixture of Markov chains."""

import warnings
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import repeat
from operator import itemgetter, length_hint
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import ClusterMixin, clone
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

from psrf_hmm.arrays import Floats, Indices, Seed, fresh_generator, normalised_rows, sum_by
from psrf_hmm.errors import InputError, PsrfWarning, warn
from psrf_hmm.evaluation.classifier import ModelPerGroup, bayes_rule, fit_group
from psrf_hmm.learning.baum_welch import BaumWelch
from psrf_hmm.learning.em.search import N_STARTS
from psrf_hmm.learning.estimator import BaseLearner, set_fitted
from psrf_hmm.learning.vector_baum_welch import VectorBaumWelch
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.summary.contents import in_a_line
from psrf_hmm.models.summary.layout import Section
from psrf_hmm.models.summary.wording import counted, largest, likeliest, percent
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Ragged, Sequences
from psrf_hmm.sequences.repeats import excess, lightened, n_draws, tallied
from psrf_hmm.sequences.splitting import n_observed, scored_positions

_MOST_CLUSTERS = 100
_LEAST_MEMBERSHIP = 0.01  # Fainter members would cost as much time as full ones, and change little.
# Shares of all the membership that a round moves between clusters.
_SETTLED, _NEARLY_SETTLED = 0.01, 0.05
_PATIENCE = 2

# The smoothing of a chain: how many events the next shorter context counts for, at each length of context.
_SEARCHED = ((2.0,), (2.0, 5.0), (2.0, 5.0, 5.0))
_SMOOTHER = ((2.0, 25.0), (2.0, 100.0), (2.0, 5.0, 25.0), (2.0, 5.0, 100.0), (2.0, 25.0, 100.0))
_N_CHAIN_STARTS, _N_CHAIN_STEPS = 6, 15
_PRIOR_MEMBERS = 5.0  # They keep a cluster from dying out before it has found its sequences.
_SAMPLE_POSITIONS, _SAMPLE_PER_CLUSTER, _LONGEST = 30_000, 20, 5_000
_UNDECIDED = 0.6
_BYTES_PER_CELL = 64
_N_CELLS = 8


class _Round(NamedTuple):
    """A mixture, what it says of the training data, and the warnings of its fits."""

    learners: list[BaseLearner]
    shares: Floats
    memberships: Floats
    score: float
    caught: list[warnings.WarningMessage]


class SequenceClusters(ClusterMixin, ModelPerGroup):
    """A mixture of models that sorts sequences into clusters, with a probability of belonging to each.

    The first guess is a mixture of Markov chains. Each round of EM then fits a copy of ``learner`` to each
    cluster, with memberships as weights, and gives new memberships by Bayes' rule. Clusters are numbered from
    the largest down. New symbols and impossible sequences are treated as in ``SequenceClassifier``.

    Parameters
    ----------
    learner : learner
        Such as ``BaumWelch(3)``, ``NGram()`` or ``VectorBaumWelch(2)``. It is cloned, and left as it is.
    n_clusters : int
        At most 100, and at most the number of sequences.
    max_iter : int
        The most rounds. They stop sooner once one moves under 1% of the membership, or two in a row fail to
        raise the likelihood. The round of highest likelihood is kept.
    random_state : int, Generator, RandomState or None
        It seeds the first guess, and a learner that has no seed of its own.

    Attributes
    ----------
    labels_ : ndarray of int, shape (n_sequences,)
        The likeliest cluster of each training sequence.
    weights_ : ndarray of shape (n_clusters,)
        Each cluster's share of the mixture, largest first.
    learners_ : list of fitted learners
        One for each cluster.
    alphabet_ : sequence of labels
        With a learner of symbols.
    n_iter_ : int
    converged_ : bool
        Whether the rounds stopped by themselves within ``max_iter``.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> X = ["abababab", "aaaabbbb", "bababa", "bbbbaaaa", "ababab"]
    >>> SequenceClusters(ph.NGram(2), 2).fit_predict(X)
    array([0, 1, 0, 1, 0])
    """

    labels_: Indices
    weights_: Floats
    n_iter_: int
    converged_: bool
    _rows_: list[list[str]]
    _priors = "weights_"

    def __init__(
        self, learner: BaseLearner, n_clusters: int, *, max_iter: int = 30, random_state: Seed = 0
    ) -> None:
        self.learner = learner
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None, *, lengths: Any = None
    ) -> Self:
        """Find the clusters. If this fails or is interrupted, the earlier fit stands.

        Parameters
        ----------
        X : sequences
            In any form that the learner's ``fit`` takes.
        y : ignored
            For scikit-learn's sake.
        sample_weight : array of shape (n_sequences,), optional
            How many times each sequence counts, multiplied by any ``X.weights``. A sequence of weight 0
            still gets a label.
        lengths : array of int, shape (n_sequences,), optional
            The lengths of the sequences in a flat ``X``, as in hmmlearn.

        Returns
        -------
        self
        """
        self._check_learner()
        n_clusters = whole_number(self.n_clusters, "n_clusters")
        max_iter = whole_number(self.max_iter, "max_iter")
        if n_clusters > _MOST_CLUSTERS:
            raise InputError(f"n_clusters is {n_clusters}. Give at most {_MOST_CLUSTERS}.")
        rng, learner = fresh_generator(self.random_state), clone(self.learner)
        if learner.random_state is None:
            learner.random_state = int(rng.integers(2**31))
        X = list(X) if isinstance(X, Iterator) else X  # It may be read twice.
        sequences, weights, is_kept, census = learner._read_for_fit(X, lengths, sample_weight)
        _check_unused(y, len(is_kept))
        if n_clusters > (n_usable := int(n_draws(weights) @ (n_observed(sequences) > 0))):
            raise InputError(
                f"n_clusters is {n_clusters}, but the sequences with symbols and weight number {n_usable}. "
                "Lower n_clusters. A flat X or a single column is one sequence, unless lengths= cuts it."
            )
        distinct, counts = tallied(sequences, weights)
        start = _first_memberships(distinct, counts, n_clusters, rng)
        best, n_iter, converged = _solve(learner, distinct, counts, start, max_iter)
        order = np.argsort(-best.shares, kind="stable")
        learners, shares = [best.learners[index] for index in order], best.shares[order]
        memberships = np.exp(bayes_rule(learners, shares, sequences)[0])
        labels = memberships.argmax(axis=1)
        rows = list(_describe(sequences, lightened(weights, excess(weights.sum())), memberships))
        attributes = {"learners_": learners, "weights_": shares, "n_iter_": n_iter, "converged_": converged}
        attributes |= {"_rows_": rows, **self._labels_of(sequences)}
        for each in {str(each.message): each for each in best.caught}.values():
            if isinstance(each.message, PsrfWarning):
                warn(*each.message.parts)
            else:  # It keeps its origin, by which Python hides a deprecation inside another library.
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
        if (n_found := len(np.unique(labels))) < n_clusters:
            warn(f"The sequences fall into only {n_found} of the {n_clusters} clusters. Lower n_clusters.")
        if not is_kept.all():
            labels = set_fitted(copy(self), attributes, census).predict(X, lengths=lengths)
        return set_fitted(self, attributes | {"labels_": labels}, census)

    def predict(self, X: Any, *, lengths: ArrayLike | None = None) -> Indices:
        """Return the likeliest cluster of each sequence, shape (n_sequences,)."""
        return self.predict_proba(X, lengths=lengths).argmax(axis=1)

    def score(self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None) -> float:
        """Return the total log-probability of ``X`` under the mixture. ``y`` is ignored.

        On held-out sequences, it compares numbers of clusters, and a mixture with a single learner.
        """
        totals = self._apply_rule(X, lengths)[1]
        _check_unused(y, len(totals))
        return float(totals.sum())

    def _sections(self) -> list[Section]:
        shown, notes = largest(self.weights_, "cluster")
        headings = ["cluster", "weight", "sequences", "certainty", "mean length"]
        headings += ["commonest symbols"] * hasattr(self, "alphabet_")
        rows = [[str(i), percent(self.weights_[i]), *self._rows_[i]][: len(headings)] for i in shown]
        notes.append("Certainty is the mean probability with which its sequences belong to the cluster.")
        ending = "settled" if self.converged_ else "had not settled"
        rounds = [f"The clusters {ending} after {counted(self.n_iter_, 'round')}."]
        models = [[str(i), in_a_line(self.learners_[i].model_)] for i in shown]
        return [Section("Clusters", rows, headings, "<>>>>", notes), Section("Models", models, notes=rounds)]


def _solve(
    learner: BaseLearner, data: Ragged, weights: Floats, memberships: Floats, max_iter: int
) -> tuple[_Round, int, bool]:
    """Return the best round, the number of rounds, and whether they stopped by themselves.

    The likelihood need not rise, since a learner may choose new sizes in each round.
    """

    def fit_cluster(column: Floats, earlier: Any) -> BaseLearner:
        fresh, relative = clone(learner), np.minimum(column / column[n_observed(data) > 0].max(), 1)
        if isinstance(earlier, BaumWelch | VectorBaumWelch):  # Going on is far quicker than a new search.
            fresh.set_params(init=earlier.model_, n_restarts=N_STARTS)
        members = relative >= _LEAST_MEMBERSHIP
        name = f"A cluster with {members.sum():,} of the sequences"
        return fit_group(fresh, data[members], (relative * weights)[members], name)

    def play(memberships: Floats, earlier: Iterable[Any]) -> _Round:
        memberships = memberships + np.finfo(float).tiny  # So that even a deserted cluster has a model.
        with warnings.catch_warnings(record=True, action="always") as caught:
            learners = list(map(fit_cluster, memberships.T, earlier))
            posteriors, totals = bayes_rule(learners, shares := normalised_rows(weights @ memberships), data)
        return _Round(learners, shares, np.exp(posteriors), float(weights @ totals), caught)

    best = latest = play(memberships, repeat(None))
    n_iter, misses = 1, 0
    while True:
        moved = np.average(np.maximum(latest.memberships - memberships, 0).sum(axis=1), weights=weights)
        if (has_settled := bool(moved < _SETTLED or misses == _PATIENCE)) or n_iter == max_iter:
            return best, n_iter, has_settled
        memberships = latest.memberships
        try:
            latest = play(memberships, latest.learners if moved < _NEARLY_SETTLED else repeat(None))
        except InputError:  # A cluster has shrunk to less than the learner's settings need.
            return best, n_iter, False
        best, misses = (latest, 0) if latest.score > best.score else (best, misses + 1)
        n_iter += 1


def _describe(sequences: Ragged, weights: Floats, memberships: Floats) -> Iterator[list[str]]:
    """Yield each cluster's cells in the summary, from the sequences for which it is the likeliest."""
    labels = memberships.argmax(axis=1)
    for index, column in enumerate(memberships.T):
        members, counts = sequences[is_own := labels == index], weights[is_own]
        if not len(members):
            yield ["0", "", "", ""]
            continue
        certainty, length = np.average([column[is_own], members.lengths], axis=1, weights=counts)
        cells = [f"{len(members):,}", percent(certainty, 0), f"{length:,.1f}"]
        if isinstance(members, Sequences):
            shown = sum_by(members.codes - GAP, np.repeat(counts, members.lengths))[1:]
            cells.append(likeliest(members.alphabet, normalised_rows(shown), 3))
        yield cells


def _check_unused(y: Any, n_sequences: int) -> None:
    """A learner takes lengths where we take y, and they must not be ignored in silence."""
    if y is not None and length_hint(y) != n_sequences:
        raise InputError("The second argument is y, which is ignored. Give any lengths as lengths=.")


def _first_memberships(data: Ragged, weights: Floats, n_clusters: int, rng: np.random.Generator) -> Floats:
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
    found = _chain_memberships(_as_symbols(sample, rng), weights[chosen], n_clusters, rng).T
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


def _trigrams(sequences: Sequences, weights: Floats) -> tuple[Indices, Floats, list[Indices]]:
    """Return the owner and count of each distinct trigram of each sequence, and its keys.

    For each length of context there are two keys, with the event and without. A context includes the action.
    """
    events, scored = sequences.events().astype(np.int64), scored_positions(sequences, weights)[0]
    owners = np.repeat(np.arange(len(sequences)), sequences.lengths + 1)[scored]
    is_symbol, context = events < len(sequences.alphabet), np.zeros(len(events), np.int64)
    if sequences._actions is not None:
        context[is_symbol] = sequences._actions.codes + 1
    context, keys = context[scored], []
    for length in range(len(_SEARCHED)):
        if length:  # The end of the sequence before serves as a mark of the start.
            has_past = np.roll(is_symbol, length - 1)[scored] | (length == 1)
            context = _paired(context, has_past * (np.roll(events, length)[scored] + 2))
        keys += [_paired(context, events[scored]), context]
    _, firsts, counts = np.unique(_paired(owners, keys[-2]), return_index=True, return_counts=True)
    return owners[firsts], counts.astype(float), [each[firsts] for each in keys]


def _chain_memberships(data: Sequences, weights: Floats, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Return the memberships, shape (n_clusters, n_sequences), in the best of many mixtures of Markov chains.

    Each sequence is scored by the others' counts alone. So no cluster keeps a sequence by having memorised
    it, and chains of different orders can be compared.
    """
    (owners, counts, keys), draws = _trigrams(data, weights), n_draws(weights)
    weights = weights * (draws.sum() / weights.sum())
    tables = [csr_array((counts, (own, owners)), shape=(own.max() + 1, len(data))) for own in keys]
    tallies = [(own, table, table[own, owners]) for own, table in zip(keys, tables, strict=True)]

    def step(memberships: Floats, strengths: tuple[float, ...]) -> tuple[float, Floats]:
        shares = memberships * weights
        of_owners, chances = (shares / draws).take(owners, axis=1), np.array(1 / (len(data.alphabet) + 1))
        totals = (((table @ shares.T).T.take(own, axis=1), held) for own, table, held in tallies)
        others = (np.maximum(total - of_owners * held, 0.0) for total, held in totals)
        for strength, grams, contexts in zip(strengths, others, others, strict=False):
            chances = (grams + strength * chances) / (contexts + strength)
        joint = np.array([sum_by(owners, row, len(data)) for row in counts * np.log(chances)])
        sizes = shares.sum(axis=1, keepdims=True) - shares / draws + _PRIOR_MEMBERS
        logs = np.logaddexp.reduce(joint := joint + np.log(sizes / sizes.sum(axis=0)), axis=0)
        return float(logs @ weights), np.exp(joint - logs)

    def run(memberships: Floats, strengths: tuple[float, ...]) -> tuple[float, Floats]:
        for number in range(_N_CHAIN_STEPS):
            before, (score, memberships) = memberships, step(memberships, strengths)
            if number > 4 and np.abs(memberships - before).max() < _SETTLED:
                break
        return score, memberships

    orders = [strengths for strengths in _SEARCHED for _ in range(_N_CHAIN_STARTS)]
    starts = rng.dirichlet(np.ones(n_clusters), (len(orders), len(data))).swapaxes(1, 2)
    best = max(map(run, starts, orders), key=itemgetter(0))[1]
    # From there, other orders and stronger smoothing may do better still.
    return max(map(run, repeat(best), _SEARCHED + _SMOOTHER), key=itemgetter(0))[1]


def _paired(first: Indices, second: Indices) -> Indices:
    """Number the distinct pairs of two arrays of integers from 0 up."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
