"""Classifying whole sequences with a model for each class and Bayes' rule."""

import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from psrf_hmm.arrays import Floats, sum_by
from psrf_hmm.errors import InputError, PsrfWarning
from psrf_hmm.evaluation.bayes_rule import ModelPerGroup
from psrf_hmm.learning.estimator import BaseLearner, set_fitted
from psrf_hmm.sequences.alphabet import is_gap
from psrf_hmm.sequences.ragged import Census, Ragged

if TYPE_CHECKING:
    from psrf_hmm.models.summary.layout import Summary


class SequenceClassifier(ClassifierMixin, ModelPerGroup):
    """A scikit-learn classifier that fits a copy of ``learner`` to each class, and applies Bayes' rule.

    All classes share one alphabet. A symbol outside it is read as not observed, with a warning, unless the
    learner sets ``alphabet`` or ``unknown="other"``. A sequence that every class finds impossible gets
    the priors.

    Parameters
    ----------
    learner : learner
        Such as ``PSRF(f)``, ``NGram()`` or ``VectorBaumWelch(2)``. It is cloned, and left as it is.
    priors : array of shape (n_classes,), optional
        The probability of each class, in sorted order. By default, its weighted share of the training data.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted. A class whose weights are all 0 is left out.
    class_prior_ : ndarray of shape (n_classes,)
    learners_ : list of fitted learners
        One for each class.
    alphabet_ : sequence of labels
        With a learner of symbols.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> X, y = ["abababab", "bababa", "aaaabbbb", "bbbaaa"], ["flips", "flips", "stays", "stays"]
    >>> SequenceClassifier(ph.NGram(2)).fit(X, y).predict(["ababa", "aaabb"]).tolist()
    ['flips', 'stays']
    """

    classes_: NDArray[Any]
    class_prior_: Floats
    _census_: Census

    def __init__(self, learner: BaseLearner, *, priors: ArrayLike | None = None) -> None:
        self.learner = learner
        self.priors = priors

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
    ) -> Self:
        """Learn each class. If this fails or is interrupted, the earlier fit stands.

        Parameters
        ----------
        X : sequences
            In any form that the learner's ``fit`` takes.
        y : array of shape (n_sequences,)
            The class of each sequence.
        sample_weight : array of shape (n_sequences,), optional
            How many times each sequence counts, in its class's model and in the priors. It is multiplied
            by any ``X.weights``.
        lengths : array of int, shape (n_sequences,), optional
            The lengths of the sequences in a flat ``X``, as in hmmlearn.

        Returns
        -------
        self
        """
        self._check_learner()
        labels = _checked_classes(y)
        # y has a class for each row, so the warning that rows might be single symbols does not apply.
        with warnings.catch_warnings(action="ignore", category=PsrfWarning):
            sequences, weights, kept, census = self.learner._read_for_fit(X, lengths, sample_weight)
        if len(labels) != len(kept):
            raise InputError(
                f"y has {len(labels)} entries, and X holds {len(kept)} sequences. Give one class for each "
                "sequence. A flat X or a single column is one sequence, unless lengths= cuts it."
            )
        classes, members = np.unique(labels[kept], return_inverse=True)
        priors = self._checked_priors(classes, sum_by(members, weights, len(classes)))
        learners = [
            self._fit_class(label, sequences[members == index], weights[members == index])
            for index, label in enumerate(classes.tolist())
        ]
        attributes = {"classes_": classes, "class_prior_": priors, "learners_": learners}
        return set_fitted(self, attributes | self._labels_of(sequences), census)

    def predict(self, X: Any, *, lengths: ArrayLike | None = None) -> NDArray[Any]:
        """Return the likeliest class of each sequence, shape (n_sequences,)."""
        likeliest = self.predict_log_proba(X, lengths=lengths).argmax(axis=1)
        return self.classes_[likeliest]

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
    ) -> float:
        """Return the weighted share of sequences whose class is predicted correctly."""
        return float(accuracy_score(y, self.predict(X, lengths=lengths), sample_weight=sample_weight))

    def summary(self) -> "Summary":
        """Return the data, and each class with its prior and model, as text or as tables in a notebook."""
        from psrf_hmm.learning.summary import data_section, members_section
        from psrf_hmm.models.summary.layout import Summary

        self._check_fitted()
        learners, title = self.learners_, f"SequenceClassifier of {type(self.learners_[0]).__name__}"
        classes = members_section("Classes", ["class", "prior"], self.classes_, self.class_prior_, learners)
        notes = [*classes.notes, "Each class's learner, in learners_, has a summary of its own."]
        return Summary(
            title, [data_section(self._census_, learners[0].model_), classes._replace(notes=notes)]
        )

    def _priors(self) -> Floats:
        return self.class_prior_

    def _fit_class(self, label: Any, sequences: Ragged, weights: Floats) -> BaseLearner:
        try:
            return clone(self.learner).fit(sequences, sample_weight=weights)
        except InputError as error:
            raise type(error)(f"Class {label!r} could not be learned. ", *error.parts) from None

    def _checked_priors(self, classes: NDArray[Any], totals: Floats) -> Floats:
        if self.priors is None:
            return totals / totals.sum()
        priors = np.asarray(self.priors)
        if (
            priors.shape != classes.shape
            or priors.dtype.kind not in "iuf"
            or not (priors.min() >= 0 and np.isclose(priors.sum(), 1))
        ):
            raise InputError(
                f"priors is {self.priors!r}. Give {len(classes)} probabilities that sum to 1, in the order "
                f"of the classes {classes.tolist()}."
            )
        return priors / priors.sum()


def _checked_classes(y: ArrayLike) -> NDArray[Any]:
    remedy = "Give one class for each sequence: all strings or all whole numbers"
    try:
        labels = column_or_1d(y)
        # As objects, since NumPy turns a NaN among strings into the text "nan".
        is_missing = any(map(is_gap, np.asarray(y, object).ravel()))
        if not is_missing:
            check_classification_targets(labels)
    except (TypeError, ValueError) as error:
        raise InputError(f"y is not a list of classes. {remedy}. {error}") from None
    if is_missing:
        raise InputError(f"y has a missing value. {remedy}, and leave out the sequences that have none.")
    return labels
