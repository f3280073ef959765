"""Exact answers about the Hankel matrix of a known model."""

from collections.abc import Iterable
from functools import cached_property
from numbers import Real
from operator import length_hint
from typing import Any

import numpy as np
from scipy.linalg import qr

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Advice, Argument, InputError, InputTypeError, TooLargeError, warn
from psrf_hmm.hankel.exact import core
from psrf_hmm.hankel.exact.core import Spectrum, find_spectrum, linear_form
from psrf_hmm.hankel.exact.relevance import Examination, Relevance, bound_to, examine, explained_share
from psrf_hmm.hankel.exact.statistics import exact_statistics
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.limits import check_memory
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.controlled.conditioned import ConditionedModel
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.linear.operator import OperatorModel
from psrf_hmm.models.ngram import NGramModel
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.alphabet import END, Alphabet
from psrf_hmm.sequences.convert import as_strings
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import refuse_inputs

LEAST_TOLERANCE = 1e-10
# The singular values on the two sides of the tolerance must be this far apart for the rank to be clear.
_GAP = 100
_REMEDY = Advice(
    "Approximate it first, with to_hmm(model, n_states).", "Run convert --to HMM --states N first."
)
_N_CHECKED, _CHECKED_LENGTH = 100, 40
_ROUNDING = 1e-8
_MOST_CONTEXTS = 1000


class HankelOracle:
    """The exact Hankel matrix of a linear model: its blocks, its rank, and the relevance of an f.

    Parameters
    ----------
    model : SequenceModel
        An ``HMM``, an ``OperatorModel``, an exact conversion, or a fitted EM learner, ``NGram`` or ``PSR``.
        A PSR is taken without its smoothing, with a warning if that matters. For a ``ControlledHMM``, the
        labels of tests and histories, and those that f sees, are pairs ``(action, symbol)``.
    precision : float, optional
        The relative rounding error of the model's parameters. By default it is that of float64, or of
        float32 for a model that was loaded from such numbers.

    Attributes
    ----------
    model : HMM or OperatorModel
        The linear model that the answers are about. With actions, it is that of pairs under a uniform policy.
    tol : float
        The default tolerance of ``rank``: ten times ``precision``, and at least 1e-10.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> hmm = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])
    >>> oracle = HankelOracle(hmm)
    >>> oracle.rank()
    2
    >>> oracle.block(tests=[[], [1, 2]], histories=[[0]])
    array([[0.34  ],
           [0.0401]])
    """

    def __init__(self, model: SequenceModel, *, precision: float | None = None) -> None:
        self.model = _exact_source(model)
        self._form = linear_form(self.model)
        self._actions, self._symbols = model.actions_, model._alphabet
        if precision is None:
            precision = getattr(self.model, "_precision", 0.0)
        self.tol = max(10 * _fraction(precision, "precision", 0.1), LEAST_TOLERANCE)

    def _given_actions(self, model: SequenceModel) -> SequenceModel:
        """Return a model of the source's labels as one that takes any actions that the source took."""
        return model if self._actions is None else ConditionedModel(model, self._actions, self._symbols)

    @cached_property
    def _spectrum(self) -> Spectrum:
        return find_spectrum(self._form)

    @property
    def singular_values(self) -> Floats:
        """The singular values of ``[P(t | h)]`` with each test scaled to length 1, over the largest."""
        return self._spectrum.values.copy()

    def block(self, tests: Any, histories: Any) -> Floats:
        """Return the prefix probabilities P(ht): with actions, those of the symbols given the actions.

        Parameters
        ----------
        tests, histories : list of sequences of labels
            If the model terminates, a test may close with ``END``.

        Returns
        -------
        ndarray of shape (n_tests, n_histories)
        """
        _check_block(length_hint(tests), length_hint(histories))  # Reading so many strings takes seconds.
        coded_tests, coded_histories = self._coded_tests(tests), as_strings(histories, self.model.alphabet_)
        _check_block(len(coded_tests), len(coded_histories))
        form = self._form
        if self._actions is not None:  # Take out the uniform policy's chance of each action.
            form = form._replace(operators=form.operators * len(self._actions))
        states, probabilities = core.follow(form, coded_histories)
        return np.maximum(core.vectors_of_tests(form, coded_tests) @ states.T * probabilities, 0.0)

    def rank(self, tol: float | None = None) -> int:
        """Return the numerical rank of the whole Hankel matrix, and warn if the spectrum has no gap there.

        Parameters
        ----------
        tol : float, optional
            Only ``singular_values`` above this count. By default, the attribute ``tol``.
        """
        tol = self.tol if tol is None else _fraction(tol, "tol", 1.0)
        values, rank = self._spectrum.values, self._spectrum.rank(tol)
        if rank < len(values) and values[rank - 1] < _GAP * values[rank]:
            warn(
                f"The spectrum has no gap at tol={tol:.1e}: singular value {rank} is {values[rank - 1]:.1e} "
                f"and the next is {values[rank]:.1e}. The rank depends on tol; see singular_values."
            )
        return rank

    def core_tests(self, f: Any = None) -> list[list[Any]]:
        """Return a minimal set of core tests, with respect to ``f`` if it is given.

        There are rank(M) of them, or ``relevance(f).min_tests``. A test may close with ``END``.
        """
        states, rank = self._spectrum.states, self._spectrum.rank(self.tol)
        known = np.zeros((len(states), 0))
        if f is not None:
            found = self._examine(f)
            states, known = found.states, np.linalg.qr(found.values @ found.weights)[0]
        tests = core.spanning_tests(self._form, states, core.INDEPENDENCE / 100)
        predictions = states @ core.vectors_of_tests(self._form, tests).T
        predictions /= np.linalg.norm(predictions, axis=0)
        chosen = _pivots(predictions - known @ (known.T @ predictions), rank - known.shape[1])
        return self._labelled(tests[index] for index in chosen)

    def core_histories(self, f: Any = None) -> list[list[Any]]:
        """Return a minimal set of core histories, with respect to ``f`` if it is given.

        There are rank(M) of them, or ``relevance(f).min_histories``. Likely ones are preferred.
        """
        rank = self._spectrum.rank(self.tol)
        found = None if f is None else self._examine(f)
        histories = core.probe_histories(self._form) if found is None else found.probes.histories
        states, probabilities = core.follow(self._form, histories)
        basis = np.linalg.qr(states @ self._spectrum.directions[:, :rank])[0]
        if found is not None:
            rank_f = found.span.basis.shape[1]
            check_memory(64.0 * len(basis) * (rank + rank_f), "The core histories", "Use a shorter f.")
            both = np.hstack([basis, found.span.basis @ np.eye(rank_f)])
            basis = np.linalg.svd(both, full_matrices=False)[0][:, : rank + rank_f - found.weights.shape[1]]
        # The floor keeps rounding error in a likely history from outweighing what a rare one adds.
        chosen = _pivots(basis.T * np.maximum(probabilities, 1e-6), basis.shape[1])
        return self._labelled(histories[index] for index in chosen)

    def relevance(self, f: Any) -> Relevance:
        """Measure how much of the model's state ``f`` holds.

        Parameters
        ----------
        f : StateFunction, or a callable from a tuple of labels to a vector

        Returns
        -------
        Relevance
            With ``rank_model``, ``rank_f``, ``rank_relevant``, ``cosines``, ``min_tests``,
            ``min_histories``, ``explained``, and the ``histories`` that were examined.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> hmm = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])
        >>> found = HankelOracle(hmm).relevance(ph.state.Predictions(hmm, [[0]]))
        >>> found.rank_relevant, found.min_tests, round(found.explained, 6)
        (1, 1, 1.0)
        """
        found = self._examine(f)
        return Relevance(
            rank_model=self.rank(),
            rank_f=found.span.basis.shape[1],
            rank_relevant=found.weights.shape[1],
            cosines=found.cosines,
            explained=explained_share(self.model, self._spectrum, found.loadings.f),
            histories=Sequences(*core.flatten(found.probes.histories), self.model.alphabet_),
            complete_to=found.probes.complete_to,
            doubt=found.doubt,
            loadings=found.loadings.named(),
        )

    def statistics(
        self, f: Any = None, tests: Any = None, histories: Any = None, *, stationary: bool = False
    ) -> HankelStatistics:
        """Return the exact statistics that the spectral algorithms solve.

        Parameters
        ----------
        f : StateFunction or callable, optional
        tests, histories : list of sequences of labels, optional
            By default, ``core_tests()`` and ``core_histories(f)``.
        stationary : bool
            Whether histories begin in the stationary distribution, and not at the model's start.
        """
        alphabet = self.model.alphabet_
        f = None if f is None else bound_to(f, alphabet)
        coded_tests = self._coded_tests(self.core_tests() if tests is None else tests)
        coded_histories = as_strings(self.core_histories(f) if histories is None else histories, alphabet)
        return exact_statistics(self.model, f, coded_tests, coded_histories, stationary=stationary)

    def _examine(self, f: Any) -> Examination:
        alphabet = self.model.alphabet_
        return examine(self._form, alphabet, self._spectrum, self.tol, bound_to(f, alphabet))

    def _coded_tests(self, tests: Any) -> list[core.String]:
        return as_tests(tests, self.model.alphabet_, self.model.terminates_)

    def _labelled(self, strings: Iterable[core.String]) -> list[list[Any]]:
        labels = (*self.model.alphabet_, END)
        return [[labels[code] for code in string] for string in sorted(strings, key=lambda s: (len(s), s))]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"


def as_tests(tests: Any, alphabet: Alphabet, may_end: bool) -> list[core.String]:
    """Return tests as codes. If they ``may_end``, a closing ``END`` becomes ``len(alphabet)``."""
    if not may_end or not isinstance(tests, list | tuple):
        return as_strings(tests, alphabet)
    ends = [isinstance(test, list | tuple) and len(test) > 0 and test[-1] is END for test in tests]
    bodies = as_strings([test[:-1] if end else test for test, end in zip(tests, ends, strict=True)], alphabet)
    return [body + (len(alphabet),) * end for body, end in zip(bodies, ends, strict=True)]


def _check_block(n_tests: int, n_histories: int) -> None:
    check_memory(16.0 * n_tests * n_histories, "This block", "Give fewer tests or histories.")


def _pivots(matrix: Floats, count: int) -> Indices:
    return qr(matrix, mode="r", pivoting=True)[1][:count]


def _fraction(value: Any, name: str, limit: float) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < limit:
        raise InputError(f"{name} is {value!r}. Give a number from 0 to below {limit:g}, such as 1e-7.")
    return float(value)


def _exact_source(model: Any) -> ExactModel:
    """Return the ``HMM`` or ``OperatorModel`` behind a model, a fitted learner or a conversion.

    For a controlled model, that is its process of (action, symbol) pairs under a uniform policy.
    """
    if not hasattr(model, "_linear_form"):
        raise InputTypeError(
            f"This needs a model of psrf_hmm, and got a {type(model).__name__}. Convert other libraries' "
            "models with from_hmmlearn or from_pomegranate."
        )
    form, fitted = model._linear_form(), getattr(model, "model_", model)
    if isinstance(fitted, ConditionedModel):
        if fitted._moves is None:
            raise InputTypeError(
                f"Given its actions, this {type(model).__name__} is not a linear model. Give a "
                "ControlledHMM, such as BaumWelch learns from data with actions."
            )
        return _exact_source(fitted.joint)
    if form is not None:
        source = getattr(fitted, "source", fitted)
        if isinstance(source, ExactModel):
            return source
        return OperatorModel(form.start, form.operators, model.alphabet_, form.ends, mass=form.mass)
    if isinstance(fitted, NGramModel):
        return _chain_of_contexts(fitted)
    if isinstance(fitted, PredictiveStateModel) and not fitted._filter.f_weights.size:
        return _bare_operators(fitted)
    refuse_inputs(model._input_names(), "An exact calculation")
    raise InputTypeError(
        f"This {type(model).__name__} is not a linear model: its state does not move by one matrix per "
        "symbol, as that of an HMM or of a PSR without f or refine does. ",
        _REMEDY,
    )


def _bare_operators(psr: PredictiveStateModel) -> OperatorModel:
    """Return a PSR's operators without its smoothing and repairs, and warn if predictions change."""
    ends = psr.readout[-1] if psr.terminates_ else None
    try:
        bare = OperatorModel(psr.start, psr.operators.mT, psr.alphabet_, ends, mass=psr.readout.sum(axis=0))
    except InputError as error:
        raise InputError(
            "This PSR is a distribution only thanks to its repairs, which are not linear: its bare operators "
            "give negative probabilities, or ones that do not sum to 1. ",
            _REMEDY,
        ) from error
    sample = psr.sample(_N_CHECKED, _CHECKED_LENGTH, random_state=0)
    gaps = np.abs(np.exp(bare._step_log_probs(sample)) - np.exp(psr._step_log_probs(sample)))
    if gaps.max() > _ROUNDING:
        warn(
            "This PSR's smoothing is not linear, so its bare operators are used. On samples, their "
            f"predicted probabilities differ from the PSR's by {gaps.mean():.1e} on average and "
            f"{gaps.max():.1e} at most. ",
            Argument("to_hmm", text="to_hmm(model, n_states)"),
            " approximates the smoothed model.",
        )
    return bare


def _chain_of_contexts(ngram: NGramModel) -> OperatorModel:
    """Return an n-gram model with a coordinate for each context that it can reach."""
    n_symbols, contexts = len(ngram.alphabet_), [ngram.initial_state()]
    numbers, targets = {contexts[0]: 0}, []
    for context in contexts:
        for code in range(n_symbols):
            following = ngram._step(context, code)
            if following not in numbers:
                numbers[following] = len(contexts)
                contexts.append(following)
            targets.append(numbers[following])
        if len(contexts) > _MOST_CONTEXTS:
            raise TooLargeError(
                f"This n-gram model has over {_MOST_CONTEXTS:,} contexts, each of which is a state. ", _REMEDY
            )
    k = len(contexts)
    check_memory(48 * n_symbols * k**2, "A matrix for each symbol", _REMEDY)
    chances, operators = ngram._distributions(np.array(contexts, np.int64)), np.zeros((n_symbols, k, k))
    rows, codes = np.indices((k, n_symbols))
    operators[codes, rows, np.reshape(targets, (k, n_symbols))] = chances[:, :n_symbols]
    ends = chances[:, -1] if ngram.terminates_ else None
    return OperatorModel(np.eye(1, k)[0], operators, ngram.alphabet_, ends)
