"""Exact answers about the Hankel matrix of a known model."""

from collections.abc import Iterable
from functools import cached_property
from numbers import Real
from operator import length_hint
from typing import Any

import numpy as np
from scipy.linalg import qr

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError, warn
from psrf_hmm.hankel.exact import core
from psrf_hmm.hankel.exact.relevance import Examination, Relevance, bound_to, explained_share
from psrf_hmm.hankel.exact.statistics import exact_statistics
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.limits import check_memory
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.controlled.conditioned import ConditionedModel
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.sequences.alphabet import END, Alphabet
from psrf_hmm.sequences.convert import as_strings
from psrf_hmm.sequences.ragged import Sequences

_GAP = 100  # The singular values on the two sides of the tolerance must be this far apart for a clear rank.


class Oracle:
    """What ``HankelOracle`` answers about a linear ``model``, which stands for the one that was ``given``."""

    def __init__(self, model: ExactModel, given: SequenceModel, precision: float | None) -> None:
        self.model, self._form = model, core.linear_form(model)
        self._actions, self._symbols = given.actions_, given._alphabet
        precision = getattr(model, "_precision", 0.0) if precision is None else precision
        self.tol = max(10 * _fraction(precision, "precision", 0.1), 1e-10)

    def _given_actions(self, model: SequenceModel) -> SequenceModel:
        """Return a model of the source's labels as one that takes any actions that the source took."""
        return model if self._actions is None else ConditionedModel(model, self._actions, self._symbols)

    @cached_property
    def _spectrum(self) -> core.Spectrum:
        return core.Spectrum(self._form)

    @property
    def singular_values(self) -> Floats:
        """The singular values of ``[P(t | h)]`` with each test scaled to length 1, over the largest."""
        return self._spectrum.values.copy()

    def block(self, tests: Any, histories: Any) -> Floats:
        """Return the prefix probabilities P(ht), of shape (n_tests, n_histories).

        Both arguments are lists of sequences of labels. If the model terminates, a test may close with
        ``END``. With actions, the probabilities are those of the symbols given the actions.
        """
        check_memory(16.0 * length_hint(tests) * length_hint(histories), "This block", "Give fewer strings.")
        coded_tests, coded_histories = self._coded_tests(tests), as_strings(histories, self.model.alphabet_)
        form = self._form
        if self._actions is not None:  # Take out the uniform policy's chance of each action.
            form = form._replace(operators=form.operators * len(self._actions))
        states, probabilities = core.follow(form, coded_histories)
        return np.maximum(core.vectors_of_tests(form, coded_tests) @ states.T * probabilities, 0.0)

    def rank(self, tol: float | None = None) -> int:
        """Return how many ``singular_values`` are above ``tol``, and warn if they have no gap there."""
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
        tests = core.spanning_tests(self._form, states)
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
        histories = (found or core.find_probes(self._form)).histories
        states, probabilities = core.follow(self._form, histories)
        basis = np.linalg.qr(states @ self._spectrum.directions[:, :rank])[0]
        if found is not None:
            rank_f = found.basis.shape[1]
            check_memory(64.0 * len(basis) * (rank + rank_f), "The core histories", "Use a shorter f.")
            both = np.hstack([basis, found.basis @ np.eye(rank_f)])
            basis = np.linalg.svd(both, full_matrices=False)[0][:, : rank + rank_f - found.weights.shape[1]]
        # The floor keeps rounding error in a likely history from outweighing what a rare one adds.
        chosen = _pivots(basis.T * np.maximum(probabilities, 1e-6), basis.shape[1])
        return self._labelled(histories[index] for index in chosen)

    def relevance(self, f: Any) -> Relevance:
        """Measure how much of the model's state ``f`` holds. ``Relevance`` describes the result.

        ``f`` is a ``StateFunction``, or a callable from a tuple of labels to a vector.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> hmm = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])
        >>> found = ph.HankelOracle(hmm).relevance(ph.state.Predictions(hmm, [[0]]))
        >>> found.rank_relevant, found.min_tests, round(found.explained, 6)
        (1, 1, 1.0)
        """
        found = self._examine(f)
        ranks = self.rank(), found.basis.shape[1], found.weights.shape[1]
        shares = found.cosines, explained_share(self.model, self._spectrum, found.f)
        histories = Sequences(*core.flatten(found.histories), self.model.alphabet_)
        return Relevance(*ranks, *shares, histories, found.complete_to, found.doubt, found.loadings.named())

    def statistics(
        self, f: Any = None, tests: Any = None, histories: Any = None, *, stationary: bool = False
    ) -> HankelStatistics:
        """Return the exact statistics that the spectral algorithms solve.

        The ``tests`` and ``histories`` are by default ``core_tests()`` and ``core_histories(f)``. Histories
        begin at the model's start or, if ``stationary``, in its stationary distribution.
        """
        alphabet = self.model.alphabet_
        f = None if f is None else bound_to(f, alphabet)
        coded_tests = self._coded_tests(self.core_tests() if tests is None else tests)
        coded_histories = as_strings(self.core_histories(f) if histories is None else histories, alphabet)
        return exact_statistics(self.model, f, coded_tests, coded_histories, stationary=stationary)

    def _examine(self, f: Any) -> Examination:
        return Examination(self._form, self.model.alphabet_, self._spectrum, self.tol, f)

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


def _pivots(matrix: Floats, count: int) -> Indices:
    return qr(matrix, mode="r", pivoting=True)[1][:count]


def _fraction(value: Any, name: str, limit: float) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < limit:
        raise InputError(f"{name} is {value!r}. Give a number from 0 to below {limit:g}, such as 1e-7.")
    return float(value)
