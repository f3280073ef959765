"""What every learner shares: checking the training data, and standing in for the fitted model."""

from collections.abc import Callable, Iterable, Mapping, Sized
from functools import cache, partial, update_wrapper
from operator import length_hint
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn import exceptions
from sklearn.base import BaseEstimator

from psrf_hmm import errors
from psrf_hmm.arrays import Flags, Floats, Seed, fresh_generator
from psrf_hmm.errors import InputError, InputTypeError, UnknownSymbolError
from psrf_hmm.kernels.threads import count_threads, with_jobs
from psrf_hmm.learning.logging_policy import with_importance
from psrf_hmm.learning.sources.bags import Bag, agreed
from psrf_hmm.learning.sources.base import InMemory, Source, weighed
from psrf_hmm.models.base import SequenceModel, hidden_states_remedy
from psrf_hmm.models.controlled.conditioned import ConditionedModel
from psrf_hmm.sequences.alphabet import OTHER, Alphabet
from psrf_hmm.sequences.ambiguity import warn_if_channels
from psrf_hmm.sequences.attaching import as_pairs
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.joining import united
from psrf_hmm.sequences.ragged import Ragged, Sequences, checked_terminates, is_bag
from psrf_hmm.sequences.repeats import Census
from psrf_hmm.storage.records import remembering

if TYPE_CHECKING:
    from psrf_hmm.models.summary.layout import Summary

Fitted = TypeVar("Fitted", bound=BaseEstimator)
Class = TypeVar("Class", bound=type)
Reader = Callable[[Any, ArrayLike | None], Any]  # From ``X`` and ``lengths`` to Sequences or Rows.

# What every HMM has, whether it emits symbols or vectors.
HIDDEN_MEMBERS = "aic bic decode estimates posteriors reordered sample_states segments stationary"
_BITS = frozenset((0, 1, OTHER))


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


def forwarded(kind: type, name: str) -> Any:
    """Return a method that calls the one of ``model_``, with the docstring that ``kind`` has."""

    def forward(self: Any, *args: Any, **options: Any) -> Any:
        model = self._fitted_model()
        if options.keys() & {"action", "actions"} and getattr(model, "actions_", ()) is None:
            raise InputTypeError(
                f"This {type(self).__name__} was fitted without actions, so {name} takes none. "
                "Leave them out, or fit it to as_sequences(X, actions=)."
            )
        return with_jobs(self.n_jobs, getattr(model, name), *args, **options)

    return forward if name.startswith("_") else update_wrapper(forward, getattr(kind, name), updated=())


def forwards(kind: type, *, methods: str = "", attributes: str = "") -> Callable[[Class], Class]:
    """Make a class of learner pass these members, whose names stand between spaces, on to ``model_``."""

    def decorate(learner: Class) -> Class:
        for name in methods.split():
            setattr(learner, name, forwarded(kind, name))
        for name in attributes.split():
            getter = partial(lambda name, self: getattr(self._fitted_model(), name), name)
            setattr(learner, name, property(getter, doc=f"``{name}`` of the fitted model."))
        return learner

    return decorate


class BaseLearner(BaseEstimator):
    """A scikit-learn estimator of symbols or vectors that, once fitted, behaves as the model in ``model_``.

    ``fit`` reads the data with ``_reader``, merges equal rows, and hands a ``Source`` to ``_fit_source``.
    """

    model_: Any
    n_jobs: int | None = None
    random_state: Seed = None
    _census_: Census | None = None
    _given_: dict[str, Any] | None = None  # The arguments at the time of the fit.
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
            Symbols in any form that ``as_sequences`` reads, or for a learner of vectors an array or DataFrame
            of shape (n_steps, n_features), or a list or dict of those. It may be a Dask bag of sequences.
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
        return self._fit_to(X, lengths, sample_weight)

    def score(self, X: Any, lengths: ArrayLike | None = None, *, y: Any = None) -> float:
        """Return the sum of ``log_prob``, as hmmlearn does. scikit-learn's searches maximise it.

        A ``KernelPSR`` has no likelihood, and gives minus the mean squared error of its next forecasts.
        """
        try:
            return float(with_jobs(self.n_jobs, self._fitted_model().score, X, lengths))
        except UnknownSymbolError as error:
            hint = " In cross-validation, pass as_sequences(X), whose folds all keep the whole alphabet."
            raise UnknownSymbolError(*error.parts, hint * isinstance(self, Learner)) from None

    def summary(self) -> "Summary":
        """Return the fitted model's summary, with the data and the settings that were given or chosen."""
        from psrf_hmm.learning.summary import summarise_learner

        return summarise_learner(self)

    @classmethod
    @cache
    def _get_param_names(cls) -> Any:
        return super()._get_param_names()  # scikit-learn would read the signature at every fit.

    def _reader(self) -> Reader:
        """Return the function that reads training data. Dask's workers call it too, so it must pickle."""
        raise NotImplementedError

    def _settled(self, data: Any, has_values: bool) -> Any:
        """Return the data with the model's labels and ``terminates``. Refuse it if nothing was observed."""
        if not has_values:
            raise InputError("The training data is empty. Give a sequence with values and a weight above 0.")
        return data

    def _fit_source(self, data: Source) -> dict[str, Any]:
        """Return the fitted attributes by name, ``model_`` among them. The weights are positive."""
        raise NotImplementedError

    def _fit_to(self, X: Any, lengths: ArrayLike | None, sample_weight: Any, states: Any = None) -> Self:
        """Do as ``fit``. The data carries any known ``states``, as its ``_states``."""
        if not (self._takes_bags and is_bag(X)):
            sequences, weights, _, census = self._read_for_fit(X, lengths, sample_weight, states)
            set_fitted(self, self._fit_source(InMemory.tallied(sequences, weights)), census)
            remembering(self._fitted_model(), X._reading if isinstance(X, Ragged) else None)
            return self
        if lengths is not None:
            raise InputError("A bag takes no lengths. Make each item one sequence.")
        with Bag(X, sample_weight=sample_weight, states=states) as bag:
            census = bag.survey(partial(_read_partition, self._reader(), self._read_items), self._settled)
            if bag.blank._actions is not None and not isinstance(self, HmmLearner):
                raise InputError("A bag takes no actions. Call fit once, with all the sequences in memory.")
            few = bag.compacted()
            data = bag if few is None else InMemory.tallied(*self._in_memory(*few._without_weights()))
            return set_fitted(self, self._fit_source(data), census)

    def _read_for_fit(
        self, X: Any, lengths: ArrayLike | None = None, sample_weight: Any = None, states: Any = None
    ) -> tuple[Any, Floats, Flags, Census]:
        """Return the settled data in memory, its weights, which sequences those kept, and its census."""
        read = self._reader()
        data, is_kept = weighed(read(X, lengths), sample_weight, states)
        if not is_kept.all() and not isinstance(X, Ragged):
            data = read(data._trimmed(), None)
        data, weights = self._settled(data, not data._gaps.all())._without_weights()
        return *self._in_memory(data, weights), is_kept, Census.of(data, weights)

    def _in_memory(self, data: Any, weights: Floats) -> tuple[Any, Floats]:
        """Do to the data whatever needs all of it at once."""
        return data, weights

    @staticmethod
    def _read_items(read: Reader, items: list[Any]) -> Any:
        """Read a bag's items, each of which is one sequence."""
        raise NotImplementedError

    def _rng(self) -> np.random.Generator:
        return fresh_generator(self.random_state)

    def _fitted_model(self) -> Any:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit(X) first.")
        return self.model_

    def __getattr__(self, name: str) -> Any:
        if name in f"{HIDDEN_MEMBERS} transitions".split() and not hasattr(type(self), name):
            remedy = hidden_states_remedy(getattr(self, "actions_", None) is not None)
            remedy = remedy if isinstance(self, Learner) else "Fit a VectorBaumWelch."
            raise AttributeError(f"{type(self).__name__} has no hidden states, and so no {name}. {remedy}")
        return object.__getattribute__(self, name)  # It fails again, with the original error.

    def __dir__(self) -> list[str]:
        """List the model's attributes only when there is one, since a notebook reads all that are listed."""
        kind, is_fitted = type(self), "model_" in vars(self)
        return [n for n in super().__dir__() if is_fitted or not isinstance(getattr(kind, n, None), property)]

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)


@forwards(
    SequenceModel,
    methods="""
        chance_of chance_of_each complete filter log_loss log_prob predict_each predict_next prefix_log_prob
        sample save surprise top_k transform _batch _best_guesses _count_repairs _distribution_blocks
        _event_log_probs _final_distributions _input_names _linear_form _log_probs _read _sample
        _scores_ends _states _step_log_probs _resumed
    """,
    attributes="alphabet_ terminates_ actions_ _alphabet _block_size n_parameters_",
)
class Learner(BaseLearner, SequenceModel):
    """A learner of symbols, which is a ``SequenceModel`` once it is fitted.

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
    model_: SequenceModel
    _takes_actions: ClassVar[bool] = True  # Otherwise they are dropped from the training data.
    initial_state = forwarded(SequenceModel, "initial_state")
    next_distribution = forwarded(SequenceModel, "next_distribution")
    advance = forwarded(SequenceModel, "advance")

    def _fit(self, sequences: Sequences, weights: Floats) -> dict[str, Any]:
        """Do as ``_fit_source``, for a learner that needs all the data in memory."""
        raise NotImplementedError

    def _fit_source(self, data: Source) -> dict[str, Any]:
        sequences, weights = data.everything._without_weights()
        return conditioned(self._fit(paired(sequences), weights), sequences)

    def _reader(self) -> Reader:
        return partial(_read_symbols, alphabet=self._given_alphabet())

    @staticmethod
    def _read_items(read: Reader, items: list[Any]) -> Any:
        for item in items:
            if not isinstance(item, Sized) or isinstance(item, dict | set | frozenset | Sequences):
                raise InputTypeError(
                    f"The bag holds a {type(item).__name__}. Make each item a list, string or array, or else "
                    "make every item a Sequences."
                )
        return read([*items, items[0][:0]], None)[:-1]  # Alone, [[0], [1]] could be read as one sequence.

    def _settled(self, data: Any, has_values: bool) -> Any:
        count_threads(self.n_jobs)
        data = super()._settled(data, has_values)
        return data.recode(self._with_other(data.alphabet)).with_terminates(self._terminates(data.terminates))

    def _in_memory(self, data: Any, weights: Floats) -> tuple[Any, Floats]:
        if data._actions is not None:
            data = with_importance(data, weights) if self._takes_actions else data._with(_actions=None)
        return data, weights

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags


@forwards(SequenceModel, attributes=f"{HIDDEN_MEMBERS} start transitions emissions ends empty")
class HmmLearner(Learner):
    """A learner whose model is an ``HMM``. It has that model's methods and parameters."""

    def __getattr__(self, name: str) -> Any:
        if name == "observations" or name.endswith("_effects"):  # Only some HMMs have these.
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


def _read_symbols(X: Any, lengths: ArrayLike | None, alphabet: Alphabet | None) -> Sequences:
    try:
        sequences = as_sequences(X, lengths, alphabet=alphabet)
    except InputError as error:
        # scikit-learn passes y where we take lengths.
        is_y = np.iterable(lengths) and np.iterable(X) and length_hint(lengths) == length_hint(X) > 0
        hint = " A learner takes no y: to predict classes, use SequenceClassifier(learner)."
        raise type(error)(*error.parts, hint * is_y) from None
    if lengths is None and not isinstance(X, Sequences) and _BITS.issuperset(sequences.alphabet):
        warn_if_channels(sequences)
    return sequences


def _read_partition(
    read: Reader, read_items: Callable[..., Any], items: list[Any], sample_weight: Any, states: Any
) -> Any:
    if not all(isinstance(item, Ragged) for item in items):
        return weighed(read_items(read, items), sample_weight, states)[0]
    data = united([read(item, None) for item in items])
    return weighed(data.with_terminates(agreed(item.terminates for item in items)), sample_weight, states)[0]
