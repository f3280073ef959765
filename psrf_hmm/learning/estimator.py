"""What every learner shares: checking the training data, and standing in for the fitted model."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, wraps
from inspect import getmembers, isfunction
from operator import length_hint
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn import exceptions
from sklearn.base import BaseEstimator

from psrf_hmm import errors
from psrf_hmm.arrays import Flags, Floats, Indices, Seed, fresh_generator
from psrf_hmm.errors import InputError, UnknownSymbolError
from psrf_hmm.kernels.threads import count_threads, with_jobs
from psrf_hmm.learning.logging_policy import with_importance
from psrf_hmm.learning.partitions.bags import Bag, current_scheduler, survey
from psrf_hmm.models.base import SequenceModel, hidden_states_remedy
from psrf_hmm.models.controlled.conditioned import ConditionedModel
from psrf_hmm.sequences.alphabet import GAP, OTHER, Alphabet
from psrf_hmm.sequences.ambiguity import warn_if_channels
from psrf_hmm.sequences.convert import as_sequences, is_bag
from psrf_hmm.sequences.pairs import as_pairs
from psrf_hmm.sequences.ragged import Census, Sequences, checked_terminates, checked_weights
from psrf_hmm.sequences.repeats import tallied

if TYPE_CHECKING:
    from psrf_hmm.models.summary.layout import Summary

Fitted = TypeVar("Fitted", bound=BaseEstimator)

# What every HMM has, whether it emits symbols or vectors.
HIDDEN_MEMBERS = ("decode", "posteriors", "segments", "aic", "bic", "stationary")
_HMM_MEMBERS = (*HIDDEN_MEMBERS, "start", "transitions", "emissions", "ends", "empty")
_BITS = frozenset((0, 1, OTHER))


class Reading(NamedTuple):
    """The training data, then the length of every sequence that was given and whether its weight keeps it."""

    sequences: Sequences
    weights: Floats
    all_lengths: Indices
    is_kept: Flags


class NotFittedError(errors.NotFittedError, exceptions.NotFittedError):
    """Caught as the library's error of this name, and as scikit-learn's."""


def set_fitted(learner: Fitted, attributes: Mapping[str, Any], census: Census | None = None) -> Fitted:
    """Replace the attributes of an earlier fit, whose names end in an underscore, and return the learner."""
    attributes = {"_census_": census, "_given_": learner.get_params(deep=False), **attributes}
    stale = [name for name in vars(learner) if name.endswith("_") and name not in attributes]
    vars(learner).update(attributes)
    for name in stale:
        delattr(learner, name)
    return learner


class Learner(SequenceModel, BaseEstimator):
    """A scikit-learn estimator that, once fitted, behaves as the model in ``model_``.

    A subclass lists its constructor arguments, these five among them, and implements ``_fit``. If the data
    has actions, ``_fit`` gets the pairs ``(action, symbol)``, and its model is conditioned on the action.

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
    _census_: Census | None = None
    _given_: dict[str, Any] | None = None  # The arguments at the time of the fit.
    _takes_actions: ClassVar[bool] = True  # Otherwise they are dropped from the training data.
    _takes_bags: ClassVar[bool] = False  # Otherwise a Dask bag is read into memory.

    def fit(
        self,
        X: Any,
        lengths: ArrayLike | None = None,
        *,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from sequences. If this fails or is interrupted, the earlier fit stands.

        Parameters
        ----------
        X : sequences
            In any form that ``as_sequences`` reads. ``NGram`` counts a Dask bag on its workers.
        lengths : array of int, shape (n_sequences,), optional
            The lengths of the sequences in a flat ``X``, as in hmmlearn.
        y : ignored
            For scikit-learn's sake.
        sample_weight : array, shape (n_sequences,), optional
            How many times each sequence counts, multiplied by any ``X.weights``. Weight 0 drops it.

        Returns
        -------
        self
        """
        if self._takes_bags and is_bag(X):
            return self._fit_bag(X, lengths, sample_weight)
        sequences, weights = self._training_data(X, lengths, sample_weight)
        attributes = conditioned(self._fit(*tallied(paired(sequences), weights)), sequences)
        return set_fitted(self, attributes, self._census_of(X, sequences, weights))

    def score(self, X: Any, lengths: ArrayLike | None = None, *, y: Any = None) -> float:
        """Return the sum of ``log_prob``, as hmmlearn does. scikit-learn's searches maximise it."""
        try:
            return with_jobs(self.n_jobs, self._fitted_model().score, X, lengths)
        except UnknownSymbolError as error:
            raise UnknownSymbolError(
                f"{error} In cross-validation, pass as_sequences(X), whose folds all keep the whole alphabet."
            ) from None

    def summary(self) -> "Summary":
        """Return the fitted model's summary, with the data and the settings that were given or chosen."""
        from psrf_hmm.learning.summary import summarise_learner

        return summarise_learner(self)

    def _fit(self, sequences: Sequences, weights: Floats) -> dict[str, Any]:
        """Return the fitted attributes by name, ``model_`` among them. ``weights`` are positive."""
        raise NotImplementedError

    def _fit_partitions(self, data: Bag) -> dict[str, Any]:
        """Do as ``_fit``, for a learner that takes bags."""
        raise NotImplementedError

    def _fit_bag(
        self, bag: Any, lengths: ArrayLike | None, sample_weight: ArrayLike | None, reader: Self | None = None
    ) -> Self:
        """Learn from a Dask bag. The arguments of ``reader``, or ours, settle its alphabet and its ends."""
        if lengths is not None or sample_weight is not None:
            raise InputError("A bag takes neither lengths nor sample_weight. Make each item one sequence.")
        reader = self if reader is None else reader
        given = reader._given_alphabet()  # Read once, since it may be an iterator.
        count_threads(self.n_jobs)
        with current_scheduler() as scheduler:
            found = survey(bag, given, scheduler)
            check_has_symbols(found.census.n_steps > found.census.n_missing)
            alphabet = reader._with_other(found.alphabet) if given is None else given
            data = Bag(bag, found, alphabet, reader._terminates(found.terminates), scheduler)
            if (few := data.compacted()) is None:
                return set_fitted(self, self._fit_partitions(data), found.census)
        self.fit(few)._census_ = found.census
        return self

    def _training_data(
        self, X: Any, lengths: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> tuple[Sequences, Floats]:
        """Return the sequences in their final alphabet, with ``terminates`` settled, and their weights."""
        return self._read_for_fit(X, lengths, sample_weight)[:2]

    def _read_for_fit(self, X: Any, lengths: ArrayLike | None, sample_weight: ArrayLike | None) -> Reading:
        given = self._given_alphabet()  # Read once, since it may be an iterator.
        sequences, weights = with_sample_weight(_read_training_data(X, lengths, given), sample_weight)
        if lengths is None and not isinstance(X, Sequences) and _BITS.issuperset(sequences.alphabet):
            warn_if_channels(sequences)
        all_lengths, is_kept = sequences.lengths, weights > 0
        if not is_kept.all():
            sequences, weights = sequences[is_kept], weights[is_kept]
            if given is None and not isinstance(X, Sequences):
                used = np.unique(sequences.codes[sequences.codes != GAP])
                sequences = sequences.recode(sequences.alphabet[code] for code in used)
        alphabet, terminates = self._with_other(sequences.alphabet), self._terminates(sequences.terminates)
        count_threads(self.n_jobs)
        check_has_symbols(sequences.codes.max(initial=GAP) > GAP)
        if sequences._actions is not None:
            takes = self._takes_actions
            sequences = with_importance(sequences, weights) if takes else sequences._with(_actions=None)
        return Reading(sequences.recode(alphabet).with_terminates(terminates), weights, all_lengths, is_kept)

    @staticmethod
    def _census_of(X: Any, sequences: Sequences, weights: Floats) -> Census:
        """Count the training data that was read from ``X``, whose actions may have been dropped."""
        has_actions = isinstance(X, Sequences) and X._actions is not None
        return Census.of(sequences, weights)._replace(has_actions=has_actions)

    def _settle(self, labels: Alphabet, terminates: bool | None) -> tuple[Alphabet, bool]:
        """Return the model's alphabet and ``terminates`` for data that has these. Our arguments win."""
        count_threads(self.n_jobs)
        given = self._given_alphabet()
        return self._with_other(labels) if given is None else given, self._terminates(terminates)

    def _terminates(self, of_data: bool | None) -> bool:
        ours = checked_terminates(self.terminates)
        return bool(of_data if ours is None else ours)

    def _given_alphabet(self) -> Alphabet | None:
        return None if self.alphabet is None else self._with_other(Alphabet(self.alphabet))

    def _with_other(self, alphabet: Alphabet) -> Alphabet:
        if self.unknown not in ("error", "other"):
            raise InputError(f"unknown is {self.unknown!r}. Give 'error' or 'other'.")
        return Alphabet((*alphabet, OTHER)) if self.unknown == "other" and OTHER not in alphabet else alphabet

    def _rng(self) -> np.random.Generator:
        return fresh_generator(self.random_state)

    def _fitted_model(self) -> SequenceModel:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit(X) first.")
        return self.model_

    def __getattr__(self, name: str) -> Any:
        if name in _HMM_MEMBERS and not isinstance(self, HmmLearner):
            remedy = hidden_states_remedy(getattr(self, "actions_", None) is not None)
            raise AttributeError(
                f"This {type(self).__name__} has no hidden states, and so no {name}. {remedy}"
            )
        return object.__getattribute__(self, name)  # It fails again, with the original error.

    def __dir__(self) -> list[str]:
        """List the model's attributes only when there is one, since a notebook reads all that are listed."""
        names = super().__dir__()
        if "model_" in vars(self):
            return list(names)
        return [name for name in names if not isinstance(getattr(Learner, name, None), property)]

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

    def next_distribution(self, state: Any, *args: Any, **options: Any) -> Floats:
        """Return the fitted model's distribution of the next event. A controlled model takes ``action``."""
        return self._fitted_model().next_distribution(state, *args, **options)

    def advance(self, state: Any, symbol: Any, *args: Any, **options: Any) -> Any:
        """Return the fitted model's state after ``symbol``. A controlled model takes ``action``."""
        return self._fitted_model().advance(state, symbol, *args, **options)


class HmmLearner(Learner):
    """A learner whose model is an ``HMM``. It has that model's methods and parameters."""

    def __getattr__(self, name: str) -> Any:
        if name == "observations":  # Only a ControlledHMM has them, so they are not listed as a property.
            return getattr(self._fitted_model(), name)
        return super().__getattr__(name)


def paired(sequences: Sequences) -> Sequences:
    """Return the sequences themselves or, if they have actions, their pairs ``(action, symbol)``."""
    return sequences if sequences._actions is None else as_pairs(sequences, sequences._actions.alphabet)


def conditioned(attributes: dict[str, Any], sequences: Sequences) -> dict[str, Any]:
    """Turn the attributes of a fit to ``paired(sequences)`` into those of a fit to the sequences."""
    if sequences._actions is None:
        return attributes
    model = ConditionedModel(attributes["model_"], sequences._actions.alphabet, sequences.alphabet)
    return attributes | {"model_": model}


def check_has_symbols(has_symbols: bool) -> None:
    """Refuse training data that is empty."""
    if not has_symbols:
        raise InputError(
            "The training data is empty: it holds no observed symbol. Give at least one sequence that "
            "has symbols and a weight above 0."
        )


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


def with_sample_weight(sequences: Sequences, sample_weight: ArrayLike | None) -> tuple[Sequences, Floats]:
    """Return the bare sequences, and the product of their own weights and ``sample_weight``."""
    sequences, weights = sequences._without_weights()
    given = 1.0 if sample_weight is None else checked_weights(sample_weight, len(sequences), "sample_weight")
    with np.errstate(over="ignore"):
        if np.isinf((weights := weights * given).sum()):
            raise InputError("The weights add up to infinity. Divide them all by one number.")
    return sequences, weights


def forwarded_method(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def forward(self: Any, *args: Any, **options: Any) -> Any:
        model = self._fitted_model()
        if options.keys() & {"action", "actions"} and getattr(model, "actions_", ()) is None:
            raise errors.InputTypeError(
                f"This {type(self).__name__} was fitted without actions, so {method.__name__} takes none. "
                "Leave them out, or fit it to as_sequences(X, actions=)."
            )
        return with_jobs(getattr(self, "n_jobs", None), getattr(model, method.__name__), *args, **options)

    return forward


def forwarded_attribute(name: str) -> property:
    return property(lambda self: getattr(self._fitted_model(), name), doc=f"``{name}`` of the fitted model.")


def _forward_members() -> None:
    """Forward all of ``SequenceModel``, so that a model's faster or exact versions are the ones used."""
    for name in ("alphabet_", "terminates_", "actions_"):
        setattr(Learner, name, forwarded_attribute(name))
    for name in _HMM_MEMBERS:
        setattr(HmmLearner, name, forwarded_attribute(name))
    for name, member in getmembers(SequenceModel):
        if name.startswith("__") or name in vars(Learner):
            continue
        if isfunction(member):
            setattr(Learner, name, forwarded_method(member))
        elif isinstance(member, property | cached_property):
            setattr(Learner, name, forwarded_attribute(name))


_forward_members()
