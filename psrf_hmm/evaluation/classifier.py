"""Classifying whole sequences by Bayes' rule over a model for each group, as clustering does too."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from psrf_hmm.arrays import Floats, sum_by
from psrf_hmm.errors import InputError, InputTypeError, PsrfWarning, UnknownSymbolError, warn
from psrf_hmm.evaluation.events import without_new_categories
from psrf_hmm.learning.estimator import BaseLearner, NotFittedError, set_fitted
from psrf_hmm.models.driven.rows import with_inputs
from psrf_hmm.models.parameters import as_distributions
from psrf_hmm.sequences.alphabet import GAP, OTHER, Alphabet, is_gap
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Ragged, Sequences
from psrf_hmm.sequences.repeats import Census
from psrf_hmm.sequences.vectors import read_rows

if TYPE_CHECKING:
    from psrf_hmm.models.summary.layout import Summary


def bayes_rule(
    learners: list[Any], priors: Floats, X: Any, lengths: ArrayLike | None = None
) -> tuple[Floats, Floats]:
    """Return the log-posteriors, shape (n_sequences, n_groups), and each sequence's log-probability.

    A sequence that every group finds impossible gets the priors.
    """
    with np.errstate(divide="ignore"):
        log_priors = np.log(priors)
    joint = np.column_stack([learner.log_prob(X, lengths) for learner in learners]) + log_priors
    totals = np.logaddexp.reduce(joint, axis=1)
    joint[np.isneginf(totals)] = log_priors
    return log_softmax(joint, axis=1), totals


def fit_group(learner: BaseLearner, sequences: Ragged, weights: Floats, name: str) -> BaseLearner:
    """Fit a learner to one class or cluster, whose ``name`` begins any error."""
    try:
        return learner.fit(sequences, sample_weight=weights)
    except InputError as error:
        raise type(error)(f"{name} could not be learned. ", *error.parts) from None


class ModelPerGroup(BaseEstimator):
    """An estimator that fits a copy of ``learner`` to each group, with the same labels for all."""

    learner: BaseLearner
    learners_: list[Any]
    alphabet_: Alphabet
    _census_: Census
    _sections: Callable[..., list[Any]]  # What the summary says of the groups.
    _priors: ClassVar[str]  # The attribute that holds the probability of each group.

    def predict_log_proba(self, X: Any, *, lengths: ArrayLike | None = None) -> Floats:
        """Return the logarithm of ``predict_proba``. It is never NaN."""
        return self._apply_rule(X, lengths)[0]

    def predict_proba(self, X: Any, *, lengths: ArrayLike | None = None) -> Floats:
        """Return the probability of each class or cluster, shape (n_sequences, len(learners_))."""
        return np.exp(self.predict_log_proba(X, lengths=lengths))

    def summary(self) -> "Summary":
        """Return the data, and each class or cluster with its model, as text or as tables in a notebook."""
        from psrf_hmm.learning.summary import data_section
        from psrf_hmm.models.summary.layout import Summary

        first = self._fitted_learners()[0]
        *sections, last = data_section(self._census_, first.model_), *self._sections()
        last = last._replace(notes=[*last.notes, "Each learner in learners_ has a summary of its own."])
        return Summary(f"{type(self).__name__} of {type(first).__name__}", [*sections, last])

    def _apply_rule(self, X: Any, lengths: ArrayLike | None) -> tuple[Floats, Floats]:
        model = self._fitted_learners()[0].model_
        if hasattr(self, "alphabet_"):
            X, lengths = self._read(X, lengths), None
        elif categories := getattr(model, "_labels", None):
            rows = read_rows(X, lengths, model.columns, n_features=model.n_features_in_)
            X, lengths = with_inputs(without_new_categories(rows, categories), X, model._input_names()), None
        return bayes_rule(self.learners_, getattr(self, self._priors), X, lengths)

    def _check_learner(self) -> None:
        if not isinstance(self.learner, BaseLearner) or not hasattr(self.learner, "log_prob"):
            raise InputTypeError(
                f"learner is {self.learner!r}. Give a learner whose model has a likelihood, such as PSR(), "
                "NGram(2) or VectorBaumWelch(2)."
            )

    @staticmethod
    def _labels_of(data: Ragged) -> dict[str, Any]:
        """Return the fitted attribute ``alphabet_``, which measurements do not have."""
        return {"alphabet_": data.alphabet} if isinstance(data, Sequences) else {}

    def _fitted_learners(self) -> list[Any]:
        if "learners_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.learners_

    def _read(self, X: Any, lengths: ArrayLike | None) -> Sequences:
        """Return the sequences in our alphabet. No model has met a symbol outside it, so that is a gap."""
        known = self.alphabet_
        if OTHER in known or self.learners_[0].alphabet is not None:
            return as_sequences(X, lengths, alphabet=known)
        sequences = as_sequences(X, lengths, alphabet=(*known, OTHER))
        is_new = sequences.codes == len(known)
        codes = np.where(is_new, GAP, sequences.codes)
        if is_new.any() and codes.max() == GAP:
            raise UnknownSymbolError(f"No symbol of X was in the training data. Give one like {known[0]!r}.")
        if is_new.any():
            warn(
                f"X holds symbols that were not in the training data, at {is_new.sum():,} of its "
                f"{len(codes):,} places. They are read as not observed. To score them, give the learner "
                "unknown='other', or an alphabet= that lists them."
            )
        return sequences._adopting(codes=codes, alphabet=known)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags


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
    _priors = "class_prior_"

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
        shares = sum_by(members, weights, len(classes)) / weights.sum()
        priors = as_distributions(shares if self.priors is None else self.priors, "priors", shares.shape)
        groups = ((members == index, f"Class {label!r}") for index, label in enumerate(classes.tolist()))
        learners = [fit_group(clone(self.learner), sequences[i], weights[i], name) for i, name in groups]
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

    def _sections(self) -> list[Any]:
        from psrf_hmm.learning.summary import members_section

        headings = ["class", "prior"]
        return [members_section("Classes", headings, self.classes_, self.class_prior_, self.learners_)]


def _checked_classes(y: ArrayLike) -> NDArray[Any]:
    try:
        if any(map(is_gap, np.asarray(y, object).ravel())):  # NumPy turns a NaN among strings into "nan".
            raise ValueError("It has a missing value. Leave out the sequences that have no class.")
        check_classification_targets(labels := column_or_1d(y))
    except (TypeError, ValueError) as error:
        raise InputError(f"y needs one class for each sequence, all text or integers. {error}") from None
    return labels
