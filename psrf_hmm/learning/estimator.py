"""What every learner shares: checking the training data, and standing in for the fitted model."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, wraps
from inspect import getmembers, isfunction
from operator import length_hint
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import exceptions
from sklearn.base import BaseEstimator

from psrf_hmm import errors
from psrf_hmm.arrays import Floats, Seed, fresh_generator
from psrf_hmm.errors import InputError, UnknownSymbolError
from psrf_hmm.kernels.threads import count_threads
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.linear.hmm import HMM
from psrf_hmm.sequences.alphabet import GAP, OTHER, Alphabet
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences, checked_terminates


class NotFittedError(errors.NotFittedError, exceptions.NotFittedError):
    """Caught as the library's error of this name, and as scikit-learn's."""


class _HmmMember:
    """A member that a learner has if its fitted model is an ``HMM``."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, learner: "Learner | None", owner: type | None = None) -> Any:
        if learner is None:
            return self
        model = learner._fitted_model()
        if not isinstance(model, HMM):
            raise AttributeError(
                f"This {type(learner).__name__} has no hidden states, and so no {self._name}. Fit a "
                "BaumWelch, or approximate it with to_hmm(model, n_states)."
            )
        return getattr(model, self._name)


class Learner(SequenceModel, BaseEstimator):
    """A scikit-learn estimator that, once fitted, behaves as the model in ``model_``.

    If that is an ``HMM``, the learner has its ``decode``, ``posteriors`` and parameters too.
    A subclass lists its constructor arguments, these five among them, and implements ``_fit``.

    Parameters
    ----------
    alphabet : iterable of hashable, optional
        The labels, in column order. By default that of the ``Sequences``, or the sorted training labels.
    terminates : bool, optional
        Whether sequences end by themselves. By default that of the ``Sequences``, or else False.
    unknown : {"error", "other"}
        With "other", the alphabet gains a last label, ``OTHER``, which stands for any label outside it.
    n_jobs : int, optional
        The number of threads, as in scikit-learn.
    random_state : int, Generator, RandomState or None
        A generator is copied, not advanced. Only None gives results that differ from run to run.
    """

    alphabet: Iterable[Any] | None
    terminates: bool | None
    unknown: str
    n_jobs: int | None
    random_state: Seed
    model_: SequenceModel

    decode = _HmmMember()
    posteriors = _HmmMember()
    start = _HmmMember()
    transitions = _HmmMember()
    emissions = _HmmMember()
    ends = _HmmMember()
    empty = _HmmMember()

    def fit(
        self, X: Any, lengths: ArrayLike | None = None, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from sequences. If this fails or is interrupted, the earlier fit stands.

        Parameters
        ----------
        X : sequences
            In any form that ``as_sequences`` reads.
        lengths : array of int, shape (n_sequences,), optional
            The lengths of the sequences in a flat ``X``, as in hmmlearn.
        sample_weight : array, shape (n_sequences,), optional
            How many times each sequence counts. Those of weight 0 are dropped.

        Returns
        -------
        self
        """
        sequences, weights = self._training_data(X, lengths, sample_weight)
        with self._draft() as draft:
            draft.model_ = draft._fit(sequences, weights)
        return self

    def score(self, X: Any, lengths: ArrayLike | None = None) -> float:
        """Return the sum of ``log_prob``, as hmmlearn does. scikit-learn's searches maximise it."""
        try:
            return self._fitted_model().score(X, lengths)
        except UnknownSymbolError as error:
            raise UnknownSymbolError(
                f"{error} In cross-validation, pass as_sequences(X), whose folds all keep the whole alphabet."
            ) from None

    def _fit(self, sequences: Sequences, weights: Floats) -> SequenceModel:
        """Return the model, and set attributes for what was chosen. ``weights`` are positive."""
        raise NotImplementedError

    @contextmanager
    def _draft(self) -> Iterator[Self]:
        """Yield an unfitted shallow copy, whose attributes replace ours in one step if the block succeeds."""
        draft = object.__new__(type(self))
        draft.__dict__ = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        yield draft
        self.__dict__ = draft.__dict__

    def _training_data(
        self, X: Any, lengths: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> tuple[Sequences, Floats]:
        """Return the sequences in their final alphabet, with ``terminates`` settled, and their weights."""
        if self.unknown not in ("error", "other"):
            raise InputError(f"unknown is {self.unknown!r}. Give 'error' or 'other'.")
        terminates = checked_terminates(self.terminates)
        count_threads(self.n_jobs)
        alphabet = None if self.alphabet is None else self._with_other(Alphabet(self.alphabet))
        sequences = _read_training_data(X, lengths, alphabet)
        weights = _checked_weights(sample_weight, len(sequences))
        if not weights.all():
            sequences, weights = sequences[weights > 0], weights[weights > 0]
            if alphabet is None and not isinstance(X, Sequences):
                used = np.unique(sequences.codes[sequences.codes != GAP])
                sequences = sequences.recode(sequences.alphabet[code] for code in used)
        if sequences.codes.max(initial=GAP) == GAP:
            raise InputError(
                "The training data is empty: it holds no observed symbol. Give at least one sequence that "
                "has symbols and a weight above 0."
            )
        sequences = sequences.recode(self._with_other(sequences.alphabet))
        return sequences.with_terminates(
            bool(sequences.terminates if terminates is None else terminates)
        ), weights

    def _with_other(self, alphabet: Alphabet) -> Alphabet:
        return Alphabet((*alphabet, OTHER)) if self.unknown == "other" and OTHER not in alphabet else alphabet

    def _rng(self) -> np.random.Generator:
        return fresh_generator(self.random_state)

    def _fitted_model(self) -> SequenceModel:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit(X) first.")
        return self.model_

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def __repr__(self, *args: Any, **options: Any) -> str:
        return BaseEstimator.__repr__(self, *args, **options)

    def initial_state(self) -> Any:
        """Return the fitted model's state before any symbol."""
        return self._fitted_model().initial_state()

    def next_distribution(self, state: Any) -> Floats:
        """Return the fitted model's distribution of the next event."""
        return self._fitted_model().next_distribution(state)

    def advance(self, state: Any, symbol: Any) -> Any:
        """Return the fitted model's state after ``symbol``."""
        return self._fitted_model().advance(state, symbol)


def _read_training_data(X: Any, lengths: ArrayLike | None, alphabet: Alphabet | None) -> Sequences:
    try:
        return as_sequences(X, lengths, alphabet=alphabet)
    except InputError as error:
        # scikit-learn passes y where we take lengths.
        if np.iterable(lengths) and np.iterable(X) and length_hint(lengths) == length_hint(X) > 0:
            raise type(error)(
                f"{error} A learner takes no y: to predict classes, use SequenceClassifier(learner)."
            ) from None
        raise


def _checked_weights(sample_weight: ArrayLike | None, n_sequences: int) -> Floats:
    if sample_weight is None:
        return np.ones(n_sequences)
    try:
        weights = np.array(sample_weight, np.float64)
    except (TypeError, ValueError):
        raise InputError("sample_weight must be a flat list of numbers, one for each sequence.") from None
    if weights.shape != (n_sequences,):
        raise InputError(
            f"sample_weight has shape {weights.shape}, and X holds {n_sequences} sequences. "
            "Give one weight for each sequence."
        )
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise InputError(
            "sample_weight holds a negative number, NaN or infinity. Give finite weights from 0 up."
        )
    return weights


def _forwarded_method(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def forward(self: Learner, *args: Any, **options: Any) -> Any:
        return getattr(self._fitted_model(), method.__name__)(*args, **options)

    return forward


def _forwarded_attribute(name: str) -> property:
    return property(lambda self: getattr(self._fitted_model(), name), doc=f"``{name}`` of the fitted model.")


def _forward_members() -> None:
    """Forward all of ``SequenceModel``, so that a model's faster or exact versions are the ones used."""
    for name in ("alphabet_", "terminates_"):
        setattr(Learner, name, _forwarded_attribute(name))
    for name, member in getmembers(SequenceModel):
        if name.startswith("__") or name in vars(Learner):
            continue
        if isfunction(member):
            setattr(Learner, name, _forwarded_method(member))
        elif isinstance(member, property | cached_property):
            setattr(Learner, name, _forwarded_attribute(name))


_forward_members()
