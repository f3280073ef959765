"""The hidden Markov model with discrete emissions."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.sampling import sample_hidden
from psrf_hmm.limits import check_memory
from psrf_hmm.models.exact import ExactModel, Sampler, Tables
from psrf_hmm.models.linear_form import LinearForm
from psrf_hmm.models.validation import as_alphabet, as_probabilities, rounding_divisors
from psrf_hmm.sequences.ragged import Sequences


class HMM(ExactModel):
    """An immutable hidden Markov model. A state emits a symbol, then moves or ends.

    Its state, as ``transform`` and ``filter`` give it, is the belief in the hidden state that emits
    next. A terminating model has one more entry, last, for having ended.

    Parameters
    ----------
    start : array-like of shape (n_states,)
        With ``empty``, it sums to 1.
    transitions : array-like of shape (n_states, n_states)
        From the row's state to the column's. With its entry of ``ends``, each row sums to 1.
    emissions : array-like of shape (n_states, n_symbols)
        Each row sums to 1.
    alphabet : sequence of labels, optional
        By default 0, 1, 2, ...
    ends : array-like of shape (n_states,), optional
        The chance of ending after each state has emitted. Without it the process is endless.
    empty : float
        The probability of the empty sequence, for a model with ``ends``.

    Examples
    --------
    >>> hmm = HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]], alphabet="abc")
    >>> np.exp(hmm.log_prob(["abc", ["a", None, "c"]]))
    array([0.0401, 0.1155])
    >>> hmm.predict_next("a").round(3)
    array([0.356, 0.364, 0.279])
    """

    start: Floats
    transitions: Floats
    emissions: Floats
    ends: Floats | None
    empty: float
    n_states: int

    def __init__(
        self,
        start: ArrayLike,
        transitions: ArrayLike,
        emissions: ArrayLike,
        alphabet: Iterable[Any] | None = None,
        ends: ArrayLike | None = None,
        empty: float = 0.0,
    ) -> None:
        start = as_probabilities(start, "start", ("n_states",))
        k = len(start)
        transitions = as_probabilities(transitions, "transitions", (k, k))
        emissions = as_probabilities(emissions, "emissions", (k, "n_symbols"))
        empty = float(as_probabilities(empty, "empty", ()))
        terminates = ends is not None
        if empty and not terminates:
            raise InputError(f"empty is {empty}, but an endless model has no empty sequence. Give ends too.")
        stops = np.zeros(k) if ends is None else as_probabilities(ends, "ends", (k,))

        remedy = "Divide it by its sum."
        whole = rounding_divisors(
            np.array([start.sum() + empty]), lambda _: "start, with empty," if empty else "start", remedy
        )[0]
        leaving = rounding_divisors(
            transitions.sum(axis=1) + stops,
            lambda i: f"Row {i} of transitions" + (f", with ends[{i}]," if terminates else ""),
            "Scale each row to 1 minus its end." if terminates else "Divide it by its sum, or give ends.",
        )
        emitting = rounding_divisors(emissions.sum(axis=1), lambda i: f"Row {i} of emissions", remedy)
        self._set(
            start=start / whole,
            transitions=transitions / leaving[:, None],
            emissions=emissions / emitting[:, None],
            ends=stops / leaving if terminates else None,
            empty=float(empty / whole),
            n_states=k,
            alphabet_=as_alphabet(alphabet, emissions.shape[1], "emissions"),
            terminates_=terminates,
        )
        self._set_tables()

    def _set_tables(self) -> None:
        k, n_symbols = self.emissions.shape
        size = k + self.terminates_
        readout, moves = np.zeros((n_symbols + 2, size)), np.zeros((1, size, size))
        readout[:n_symbols, :k] = self.emissions.T
        readout[n_symbols, k:] = readout[-1, :k] = 1.0
        moves[0, :k, :k] = self.transitions
        if self.ends is not None:
            moves[0, :k, k] = self.ends
        self._set(
            _start=np.append(self.start, self.empty)[:size],
            _tables=Tables(readout[-1] / k, readout, readout, moves, np.empty(0)),
        )

    def __repr__(self) -> str:
        kind = "terminating" if self.terminates_ else "endless"
        return f"<{type(self).__name__}: {self.n_states} states, {len(self.alphabet_)} symbols, {kind}>"

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters, zeros included, as hmmlearn counts them."""
        k, n_symbols = self.emissions.shape
        return k - 1 + (self.empty > 0) + k * (k - 1 + self.terminates_) + k * (n_symbols - 1)

    def _gap_operator(self) -> Floats:
        return self._tables.moves[0]

    def _linear_form(self) -> LinearForm:
        size, n_symbols = len(self._start), len(self.alphabet_)
        check_memory(8 * n_symbols * size**2, "A matrix for each symbol", "Use fewer states or symbols.")
        readout = self._tables.readout
        operators = readout[:n_symbols, :, None] * self._tables.moves
        ends = readout[n_symbols].copy() if self.terminates_ else None
        return LinearForm(self.initial_state(), operators, np.ones(size), ends)

    def _sampler(self, state: Floats) -> Sampler:
        k = self.n_states
        chain = np.zeros((k + 1, k + 1))
        chain[:k, : len(state)] = self._tables.moves[0, :k]
        chain[k, : len(state)] = state
        transitions, emissions = _cumulative(chain), _cumulative(self.emissions)
        current = np.array([k], np.int64)
        return lambda *request: sample_hidden(transitions, emissions, *request, current)


def _cumulative(rows: Floats) -> Floats:
    """Running sums that end at exactly 1, so that rounding never draws an entry of probability 0."""
    bounds = rows.cumsum(axis=1)
    return bounds / bounds[:, -1:]
