"""How PSR and PSRF take their data: at once, in chunks, from other learners or from a cluster."""

from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.kernels.threads import count_threads
from psrf_hmm.learning.blas import one_blas_thread
from psrf_hmm.learning.ensemble.refinement import refine
from psrf_hmm.learning.estimator import Learner, NotFittedError
from psrf_hmm.learning.spectral.closed_form import ClosedForm
from psrf_hmm.learning.spectral.options import read_request
from psrf_hmm.learning.spectral.streaming.bags import InBag, is_bag, survey
from psrf_hmm.learning.spectral.streaming.corpus import Corpus, InMemory
from psrf_hmm.learning.spectral.streaming.growing import add_chunk, empty_like, merge_tallies, union, with_job
from psrf_hmm.learning.spectral.streaming.tally import BUDGET, Job, Tally, start_tally
from psrf_hmm.limits import memory_limit
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.readers.files import join
from psrf_hmm.sequences.alphabet import GAP, OTHER, Alphabet
from psrf_hmm.sequences.convert import as_sequences, longer_label
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction


class _Solved:
    """An attribute that solving sets on the learner, where it then hides this."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, learner: "Incremental | None", owner: type | None = None) -> Any:
        if learner is None:
            return self
        learner._fitted_model()
        if self._name not in vars(learner):
            raise AttributeError(
                f"This {type(learner).__name__} was fitted in a way that sets no {self._name}."
            )
        return vars(learner)[self._name]


class Incremental(Learner):
    """A learner whose statistics add up. After ``partial_fit`` or ``merge``, it solves them on first use."""

    model_: Any = _Solved()
    rank_: Any = _Solved()
    n_relevant_: Any = _Solved()
    history_length_: Any = _Solved()
    test_length_: Any = _Solved()
    smoothing_: Any = _Solved()
    singular_values_: Any = _Solved()
    relevance_: Any = _Solved()
    components_: Any = _Solved()

    _tally_: Tally | None = None
    _waiting_: Sequences | None = None  # What came before the first observed symbol.

    def fit(
        self, X: Any, lengths: ArrayLike | None = None, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from sequences. If this fails or is interrupted, the earlier fit stands.

        Parameters
        ----------
        X : sequences, or a ``dask.bag.Bag`` of them
            In any form that ``as_sequences`` reads. A bag is counted by Dask's workers.
        lengths : array of int, shape (n_sequences,), optional
            The lengths of the sequences in a flat ``X``, as in hmmlearn.
        sample_weight : array, shape (n_sequences,), optional
            How many times each sequence counts. Those of weight 0 are dropped.

        Returns
        -------
        self
        """
        if not is_bag(X):
            return super().fit(X, lengths, sample_weight=sample_weight)
        if lengths is not None or sample_weight is not None:
            raise InputError("A bag takes neither lengths nor sample_weight. Make each item one sequence.")
        found = survey(X, self._given_alphabet())
        alphabet, terminates = self._settled(found.alphabet, None, found.has_symbols)
        return self._fit_corpus(InBag(X, found.sizes, alphabet, terminates), terminates)

    def partial_fit(self, X: Any, lengths: ArrayLike | None = None, *, continues: bool = False) -> Self:
        """Count one more chunk of data. If this fails or is interrupted, the learner stays as it was.

        With both window lengths given, the model is that of ``fit`` on all the chunks. Otherwise the first
        chunk fixes them. The model is solved when it is next used. See docs/large-data.md.

        Parameters
        ----------
        X : sequences
            In any form that ``as_sequences`` reads. It may bring new symbols, unless ``alphabet`` is given.
        lengths : array of int, shape (n_sequences,), optional
            The lengths of the sequences in a flat ``X``, as in hmmlearn.
        continues : bool
            Whether the first sequence of ``X`` goes on from the last one that the learner has seen.

        Returns
        -------
        self

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> psr = ph.PSR(history_length=1, test_length=1).partial_fit("ababa")
        >>> psr.partial_fit("bcdcdcdcd", continues=True).top_k("abcdc", 1)[0][0]
        'd'
        """
        if is_bag(X):
            raise InputTypeError("partial_fit takes no bag. Fit another learner on the bag, and merge it.")
        if not isinstance(continues, bool | np.bool_):
            raise InputError(f"continues is {continues!r}. Give True or False.")
        tally, sequences = self._tally(), as_sequences(X, lengths, alphabet=self._given_alphabet())
        if tally is None:
            return self._begin(sequences, bool(continues))
        _check_text(X, lengths, tally.alphabet)
        carried = tally.job.request.terminates if sequences.terminates is None else sequences.terminates
        with one_blas_thread():
            tally = self._brought_up_to_date(tally, sequences.alphabet, carried)
            sequences = sequences.recode(tally.alphabet).with_terminates(tally.job.request.terminates)
            return self._keep(add_chunk(tally, sequences, bool(continues)) if len(sequences) else tally)

    def merge(self, other: "Incremental") -> Self:
        """Add the counts of another learner, as if its sequences came after ours. ``other`` is not changed.

        Parameters
        ----------
        other : PSR or PSRF
            Fitted, with the same window lengths, ``statistics``, ``terminates`` and f. Other settings
            are ours.

        Returns
        -------
        self

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> ours, theirs = (ph.PSR(history_length=1, test_length=1).partial_fit(X) for X in ("abab", "bcbc"))
        >>> ours.merge(theirs).alphabet_
        ('a', 'b', 'c')
        """
        if not isinstance(other, Incremental):
            raise InputTypeError(
                f"merge got a {type(other).__name__}, which holds no counts. Give it a fitted PSR or PSRF: "
                "the learner itself, and not its model_ or a loaded model."
            )
        ours, theirs = self._tally(), other._tally()
        if theirs is None:
            if other._waiting_ is None:
                raise NotFittedError("The learner to merge has seen no data. Call its partial_fit(X) first.")
            return self.partial_fit(other._waiting_)
        if (OTHER in theirs.alphabet) != (self.unknown == "other") and self.unknown != other.unknown:
            raise InputError(
                f"unknown is {self.unknown!r} and {other.unknown!r}. Give both learners the same."
            )
        terminates = (ours or theirs).job.request.terminates
        with one_blas_thread():
            if ours is None:
                ours = empty_like(theirs, self._job(*self._settled(theirs.alphabet, terminates)))
            ours = self._brought_up_to_date(ours, theirs.alphabet, terminates)
            if self._waiting_ is not None:
                waiting = self._waiting_.recode(ours.alphabet).with_terminates(terminates)
                ours = add_chunk(ours, waiting, False)
            return self._keep(merge_tallies(ours, theirs))

    def _state_function(self) -> StateFunction | None:
        return None

    def _fit(self, sequences: Sequences, weights: Floats) -> SequenceModel:
        return self._solve(self._start(InMemory(sequences, weights), bool(sequences.terminates), _budget()))

    def _fit_corpus(self, corpus: Corpus, terminates: bool, budget: float = np.inf) -> Self:
        with self._draft() as draft:
            draft.model_ = draft._solve(self._start(corpus, terminates, min(budget, _budget())))
        return self

    def _start(self, corpus: Corpus, terminates: bool, budget: float = np.inf) -> Tally:
        with one_blas_thread():
            return start_tally(self._job(corpus.alphabet, terminates), corpus, budget)

    def _begin(self, sequences: Sequences, continues: bool) -> Self:
        if self._waiting_ is not None:
            terminates = self._waiting_.terminates if sequences.terminates is None else sequences.terminates
            pieces = [(self._waiting_.recode(sequences.alphabet), False), (sequences, continues)]
            sequences = join(pieces).with_terminates(terminates) if len(sequences) else self._waiting_
        if sequences.codes.max(initial=GAP) == GAP:
            self._waiting_ = sequences if len(sequences) else None
            return self
        sequences, weights = self._training_data(sequences)
        return self._keep(self._start(InMemory(sequences, weights), bool(sequences.terminates)))

    def _tally(self) -> Tally | None:
        if self._tally_ is None and "model_" in vars(self):
            raise InputError(
                f"This {type(self).__name__} learned from an oracle, and has no counts to add to. Use a new "
                "learner, or fit."
            )
        return self._tally_

    def _keep(self, tally: Tally) -> Self:
        with self._draft() as draft:
            draft._tally_ = tally
        return self

    def _job(self, alphabet: Alphabet, terminates: bool) -> Job:
        request = read_request(self.get_params(deep=False), alphabet, terminates)
        return Job(request, self._state_function(), self._rng(), count_threads(self.n_jobs))

    def _brought_up_to_date(self, tally: Tally, labels: Alphabet, terminates: bool) -> Tally:
        alphabet, terminates = self._settled(union(tally.alphabet, labels), terminates)
        return with_job(tally, self._job(alphabet, terminates), alphabet)

    def _given_alphabet(self) -> Alphabet | None:
        return None if self.alphabet is None else self._with_other(Alphabet(self.alphabet))

    def _settled(
        self, labels: Alphabet, terminates: bool | None, has_symbols: bool = True
    ) -> tuple[Alphabet, bool]:
        """Return the alphabet and ``terminates`` that ``fit`` would settle on for data with these."""
        codes = np.zeros(int(has_symbols), np.int32)
        token, _ = self._training_data(Sequences(codes, [0, len(codes)], labels, terminates))
        return token.alphabet, bool(token.terminates)

    def _solve(self, tally: Tally) -> SequenceModel:
        """Return the model, and set the attributes that describe it."""
        with one_blas_thread():
            self._tally_, (recipe, rng) = tally.chosen()
            fit = self._tally_.solve(recipe)
            self._report(fit)
            if not tally.job.request.refine:
                return fit.model
            data = (tally.reserve or tally.sample).joined(tally.alphabet)
            features = fit.solver.statistics.features
            f = None if features is None else features.f
            mixture = refine(
                fit.model, fit.refit, f, *data, tally.job.request.cv, deepcopy(rng), tally.job.n_threads
            )
        self.components_ = mixture.weights
        return mixture

    def _report(self, fit: ClosedForm) -> None:
        recipe = fit.recipe
        self.rank_, self.n_relevant_ = fit.model.rank_, fit.model.n_relevant_
        self.history_length_, self.test_length_ = recipe.shape.history, recipe.shape.test
        self.smoothing_ = {"ridge": float(recipe.ridge), "damping": recipe.damping, "floor": recipe.floor}
        self.singular_values_ = fit.solver.singular_values(recipe)
        if fit.solver.statistics.features is not None:
            self.relevance_ = fit.solver.relevance(recipe)

    def _fitted_model(self) -> SequenceModel:
        if "model_" not in vars(self) and self._tally_ is not None:
            with self._draft() as draft:
                draft.model_ = draft._solve(self._tally_)
        return super()._fitted_model()

    def __sklearn_is_fitted__(self) -> bool:
        return self._tally_ is not None or super().__sklearn_is_fitted__()


def _check_text(X: Any, lengths: ArrayLike | None, known: Alphabet) -> None:
    """Refuse words that were read as characters, as the model does. They would pass for new symbols."""
    is_flat = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
    first = X if isinstance(X, str) else next(iter(X), None) if is_flat and lengths is None else None
    if isinstance(first, str) and first and (word := longer_label(known)):
        raise InputError(
            "Strings are read as sequences of characters, but earlier chunks have longer labels, such as "
            f"{word!r}. Give a list of sequences, such as [[{word!r}]]."
        )


def _budget() -> float:
    return min(BUDGET, memory_limit())
