"""Bayes' rule over one model for each group of sequences, which classes and clusters share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import BaseEstimator

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputTypeError, UnknownSymbolError, warn
from psrf_hmm.learning.estimator import BaseLearner, Learner, NotFittedError
from psrf_hmm.sequences.alphabet import GAP, OTHER, Alphabet
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Ragged, Sequences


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


class ModelPerGroup(BaseEstimator):
    """An estimator that fits a copy of ``learner`` to each group, with the same labels for all."""

    learner: BaseLearner
    learners_: list[Any]
    alphabet_: Alphabet

    def predict_log_proba(self, X: Any, *, lengths: ArrayLike | None = None) -> Floats:
        """Return the logarithm of ``predict_proba``. It is never NaN."""
        return self._apply_rule(X, lengths)[0]

    def predict_proba(self, X: Any, *, lengths: ArrayLike | None = None) -> Floats:
        """Return the probability of each class or cluster, shape (n_sequences, len(learners_))."""
        return np.exp(self.predict_log_proba(X, lengths=lengths))

    def _priors(self) -> Floats:
        raise NotImplementedError

    def _apply_rule(self, X: Any, lengths: ArrayLike | None) -> tuple[Floats, Floats]:
        self._check_fitted()
        if isinstance(self.learners_[0], Learner):
            X, lengths = self._read(X, lengths), None
        return bayes_rule(self.learners_, self._priors(), X, lengths)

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

    def _check_fitted(self) -> None:
        if "learners_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _read(self, X: Any, lengths: ArrayLike | None) -> Sequences:
        """Return the sequences in our alphabet. No model has met a symbol outside it, so that is a gap."""
        known = self.alphabet_
        if OTHER in known or self.learners_[0].alphabet is not None:
            return as_sequences(X, lengths, alphabet=known)
        sequences = as_sequences(X, lengths, alphabet=(*known, OTHER))
        is_new = sequences.codes == len(known)
        codes = np.where(is_new, GAP, sequences.codes)
        if is_new.any():
            if codes.max() == GAP:
                raise UnknownSymbolError(
                    f"No symbol of X was in the training data, which has labels such as {known[0]!r}. "
                    "Check their type and spelling, or give the learner unknown='other'."
                )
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
