"""Clustering whole sequences with a mixture of models, which is fitted by EM."""

import warnings
from collections.abc import Iterator
from copy import copy
from operator import length_hint
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin, clone

from psrf_hmm.arrays import Floats, Indices, Seed, fresh_generator, normalised_rows, sum_by
from psrf_hmm.errors import InputError, PsrfWarning, warn
from psrf_hmm.evaluation.chain_mixture import first_memberships
from psrf_hmm.evaluation.classifier import ModelPerGroup, bayes_rule
from psrf_hmm.learning.baum_welch import BaumWelch
from psrf_hmm.learning.em.search import N_STARTS
from psrf_hmm.learning.estimator import BaseLearner, set_fitted
from psrf_hmm.learning.vector_baum_welch import VectorBaumWelch
from psrf_hmm.limits import whole_number
from psrf_hmm.models.summary.contents import in_a_line
from psrf_hmm.models.summary.layout import Section
from psrf_hmm.models.summary.wording import counted, largest, likeliest, percent
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Ragged, Sequences
from psrf_hmm.sequences.repeats import excess, lightened, n_draws, tallied
from psrf_hmm.sequences.splitting import n_observed

_MOST_CLUSTERS = 100
_LEAST_MEMBERSHIP = 0.01  # Fainter members would cost as much time as full ones, and change little.
# Shares of all the membership that a round moves between clusters.
_SETTLED, _NEARLY_SETTLED = 0.01, 0.05
_PATIENCE = 2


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
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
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
        with warnings.catch_warnings(record=True, action="always") as caught:
            sequences, weights, is_kept, census = learner._read_for_fit(X, lengths, sample_weight)
        _check_unused(y, len(is_kept))
        if n_clusters > (n_usable := int(n_draws(weights) @ (n_observed(sequences) > 0))):
            raise InputError(
                f"n_clusters is {n_clusters}, but the number of sequences with symbols and a weight above 0 "
                f"is {n_usable}. Lower n_clusters. A flat X or a single column is one sequence, unless "
                "lengths= cuts it."
            )
        distinct, counts = tallied(sequences, weights)
        start = first_memberships(distinct, counts, n_clusters, rng)
        best, n_iter, converged = _Problem(learner, distinct, counts).solve(start, max_iter)
        order = np.argsort(-best.shares, kind="stable")
        learners, shares = [best.learners[index] for index in order], best.shares[order]
        memberships = best.memberships[:, order]
        if len(distinct) < len(sequences):
            memberships = np.exp(bayes_rule(learners, shares, sequences)[0])
        labels = memberships.argmax(axis=1)
        rows = list(_describe(sequences, lightened(weights, excess(weights.sum())), memberships))
        attributes = {"learners_": learners, "weights_": shares, "n_iter_": n_iter, "converged_": converged}
        attributes |= {"_rows_": rows, **self._labels_of(sequences)}
        _warn_once_each(caught + best.caught)
        if (n_found := len(np.unique(labels))) < n_clusters:
            warn(
                f"The sequences fall into only {n_found} of the {n_clusters} clusters. Lower n_clusters, or "
                "give a learner that can tell more of them apart."
            )
        if not is_kept.all():
            labels = set_fitted(copy(self), attributes, census).predict(X, lengths=lengths)
        return set_fitted(self, attributes | {"labels_": labels}, census)

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Indices:
        """Do as ``fit``, and return ``labels_``."""
        return self.fit(X, y, **options).labels_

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


class _Problem(NamedTuple):
    """A learner, and the data that its mixture is fitted to."""

    learner: BaseLearner
    sequences: Ragged
    weights: Floats

    def solve(self, memberships: Floats, max_iter: int) -> tuple[_Round, int, bool]:
        """Return the best round, the number of rounds, and whether they stopped by themselves.

        The likelihood need not rise, since a learner may choose new sizes in each round.
        """
        best = latest = self._round(memberships, None)
        n_iter, misses = 1, 0
        while (moved := self._moved(memberships, latest.memberships)) >= _SETTLED and misses < _PATIENCE:
            if n_iter == max_iter:
                return best, n_iter, False
            memberships = latest.memberships
            try:
                latest = self._round(memberships, latest if moved < _NEARLY_SETTLED else None)
            except InputError:  # A cluster has shrunk to less than the learner's settings need.
                return best, n_iter, False
            best, misses = (latest, 0) if latest.score > best.score else (best, misses + 1)
            n_iter += 1
        return best, n_iter, True

    def _moved(self, before: Floats, after: Floats) -> float:
        return float(np.average(np.maximum(after - before, 0).sum(axis=1), weights=self.weights))

    def _round(self, memberships: Floats, earlier: _Round | None) -> _Round:
        memberships = memberships + np.finfo(float).tiny  # So that even a deserted cluster has a model.
        with warnings.catch_warnings(record=True, action="always") as caught:
            learners = [
                self._fit_cluster(column, None if earlier is None else earlier.learners[index])
                for index, column in enumerate(memberships.T)
            ]
            shares = normalised_rows(self.weights @ memberships)
            posteriors, totals = bayes_rule(learners, shares, self.sequences)
        return _Round(learners, shares, np.exp(posteriors), float(self.weights @ totals), caught)

    def _fit_cluster(self, memberships: Floats, earlier: BaseLearner | None) -> BaseLearner:
        learner = clone(self.learner)
        if isinstance(earlier, BaumWelch | VectorBaumWelch):  # Going on is far quicker than a new search.
            learner.set_params(init=earlier.model_, n_restarts=N_STARTS)
        relative = np.minimum(memberships / memberships[n_observed(self.sequences) > 0].max(), 1)
        members = relative >= _LEAST_MEMBERSHIP
        try:
            return learner.fit(self.sequences[members], sample_weight=(relative * self.weights)[members])
        except InputError as error:
            where = f"A cluster with {members.sum():,} of the sequences could not be learned. "
            raise type(error)(where, *error.parts) from None


def _describe(sequences: Ragged, weights: Floats, memberships: Floats) -> Iterator[list[str]]:
    """Yield each cluster's cells in the summary, from the sequences for which it is the likeliest."""
    labels = memberships.argmax(axis=1)
    for index, column in enumerate(memberships.T):
        members, counts = sequences[labels == index], weights[labels == index]
        if not len(members):
            yield ["0", "", "", ""]
            continue
        cells = [
            f"{len(members):,}",
            percent(np.average(column[labels == index], weights=counts), 0),
            f"{np.average(members.lengths, weights=counts):,.1f}",
        ]
        if isinstance(members, Sequences):
            shown = sum_by(members.codes - GAP, np.repeat(counts, members.lengths))[1:]
            cells.append(likeliest(members.alphabet, normalised_rows(shown), 3))
        yield cells


def _check_unused(y: Any, n_sequences: int) -> None:
    """A learner takes lengths where we take y, and they must not be ignored in silence."""
    if y is not None and length_hint(y) != n_sequences:
        raise InputError(
            f"The second argument is y, and it has not one entry for each of the {n_sequences} sequences. "
            "Leave it out, and give any lengths as lengths=."
        )


def _warn_once_each(caught: list[warnings.WarningMessage]) -> None:
    for each in {str(each.message): each for each in caught}.values():
        if isinstance(each.message, PsrfWarning):
            warn(*each.message.parts)
        else:  # It keeps its origin, by which Python hides a deprecation inside another library.
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
