"""The hidden Markov model with discrete emissions."""

from collections.abc import Iterable
from copy import deepcopy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.hmm.sampling import sample_hidden
from psrf_hmm.limits import check_memory
from psrf_hmm.models import parameters
from psrf_hmm.models.drawing import Request, Sampler
from psrf_hmm.models.hidden.chain import Evidence, SymbolChain, state_names
from psrf_hmm.models.hidden.paths import cumulative, draw_paths, draw_posterior_paths
from psrf_hmm.models.linear.exact import ExactModel, Tables
from psrf_hmm.models.parameters import LinearForm, as_alphabet, as_probabilities, rounding_divisors
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.storage.records import Fields, Record, Writer
from psrf_hmm.trellis.tables import Table


class HMM(SymbolChain, ExactModel):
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
    states : sequence of labels, optional
        A name for each hidden state. By default 0, 1, 2, ...

    Examples
    --------
    >>> hmm = HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]], alphabet="abc")
    >>> np.exp(hmm.log_prob(["abc", ["a", None, "c"]]))
    array([0.0401, 0.1155])
    >>> hmm.predict_next("a").round(3)
    array([0.356, 0.364, 0.279])
    """

    _record_kind = "hmm"
    emissions: Floats
    empty: float
    n_states: int
    states: Alphabet

    def __init__(
        self,
        start: ArrayLike,
        transitions: ArrayLike,
        emissions: ArrayLike,
        alphabet: Iterable[Any] | None = None,
        ends: ArrayLike | None = None,
        empty: float = 0.0,
        states: Iterable[Any] | None = None,
    ) -> None:
        self._precision = parameters.precision_of(transitions, emissions)
        start = as_probabilities(start, "start", ("n_states",))
        k = len(start)
        transitions = as_probabilities(transitions, "transitions", (k, k))
        emissions = parameters.as_distributions(emissions, "emissions", (k, "n_symbols"))
        empty = float(as_probabilities(empty, "empty", ()))
        terminates = ends is not None
        if empty and not terminates:
            raise InputError(f"empty is {empty}, but an endless model has no empty sequence. Give ends too.")
        stops = np.zeros(k) if ends is None else as_probabilities(ends, "ends", (k,))
        whole = rounding_divisors(start.sum() + empty, "start, with empty," if empty else "start")
        remedy = "Scale each row to 1 minus its end." if terminates else "Divide it by its sum, or give ends."
        leaving = rounding_divisors(transitions.sum(axis=1) + stops, "transitions", remedy)
        self._set(
            start=start / whole,
            transitions=transitions / leaving[:, None],
            emissions=emissions,
            ends=stops / leaving if terminates else None,
            empty=float(empty / whole),
            n_states=k,
            states=state_names(states, k),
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
        tables = Tables(readout[-1] / k, readout, readout, moves, np.empty(0))
        self._set(_empty=self.empty, _start=np.append(self.start, self.empty)[:size], _tables=tables)

    @cached_property
    def _table(self) -> Table:
        return Table(self.emissions.T)

    def _evidence(self, sequences: Sequences) -> Evidence:
        return self._table, sequences.codes, None

    def __repr__(self) -> str:
        kind = "terminating" if self.terminates_ else "endless"
        return f"<{type(self).__name__}: {self.n_states} states, {len(self.alphabet_)} symbols, {kind}>"

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters, zeros included, as hmmlearn counts them."""
        k, n_symbols = self.emissions.shape
        chain = k - 1 + (self.empty > 0) + k * (k - 1 + self.terminates_) + self._n_chain_effects
        return chain + k * (n_symbols - 1)

    def _samples_and_states(self, request: Request) -> tuple[Sequences, Indices]:
        """The paths are drawn from the same random numbers as the symbols were."""
        n, length, history, rng, *_ = request
        given, replay = len(history.codes), deepcopy(rng)
        self._check_prefix(history)
        request.n_new(self, 40)
        samples = self._samples(request)
        chain, sizes = self._chain_from(self._batch(history, None).state()), samples.lengths - given
        total, k = int(sizes.sum()), self.n_states
        paths = draw_paths(chain, n, total + 1 if length is None else int(length) - given, total, replay)
        if not given:
            return samples, paths
        # The prefix's states are drawn given what follows it: a state, the end, or nothing.
        firsts, following = offsets_of(sizes)[:-1], np.full(n, k)
        following[sizes > 0] = paths[firsts[sizes > 0]]
        lasts = np.ones((n, k)) if length == given else chain[:k].T[following]
        pasts = draw_posterior_paths(self._trellis(history), np.zeros(n, np.int64), lasts, rng)
        return samples, np.insert(paths, np.repeat(firsts, given), pasts)

    def _linear_form(self) -> LinearForm:
        size, n_symbols = len(self._start), len(self.alphabet_)
        check_memory(8 * n_symbols * size**2, "A matrix for each symbol", "Use fewer states or symbols.")
        readout = self._tables.readout
        operators = readout[:n_symbols, :, None] * self._tables.moves
        ends = readout[n_symbols].copy() if self.terminates_ else None
        return LinearForm(self.initial_state(), operators, np.ones(size), ends)

    def _chain_from(self, state: Floats) -> Floats:
        """The transitions, with ``state`` as one more row and the ends as one more column."""
        chain = np.vstack([self._tables.moves[0, : self.n_states], state])
        return np.pad(chain, ((0, 0), (0, int(not self.terminates_))))

    def _sampler(self, state: Floats) -> Sampler:
        tables = cumulative(self._chain_from(state)), cumulative(self.emissions)
        return partial(sample_hidden, *tables, np.array([self.n_states], np.int64))

    def _to_record(self, writer: Writer) -> Fields:
        report = [vars(self).get(name) for name in ("divergence_", "divergence_error_")]  # to_hmm sets these.
        names = "alphabet_ start transitions emissions ends empty _precision"
        names += " states" * (not self.states.is_range) + " stationary_start" * self.stationary_start
        divergence = None if None in report else np.array(report, np.float64)
        return parameters.fields_of(self, names) | {"divergence": divergence}

    @classmethod
    def _from_record(cls, record: Record, **options: Any) -> Self:
        numbers = parameters.saved_arrays(record, start=1, transitions=2, emissions=2, ends=1)
        numbers["empty"] = record.number("empty")
        states = record.labels("states") if "states" in record.fields else None
        hmm = cls(alphabet=record.alphabet(), states=states, **numbers, **options)
        record.require(all(it is None or np.min(it) >= 0 for it in numbers.values()), "a chance is negative")
        # The constructor checks the numbers but also rescales them, so put the saved bits back.
        hmm._set(_precision=record.number("precision"), **numbers)
        hmm._set(stationary_start=record.optional("stationary_start", False))
        hmm._set_tables()
        if record.has("divergence"):
            divergence, error = record.array("divergence", 2, finite=False).tolist()
            hmm._set(divergence_=divergence, divergence_error_=error)
        return hmm
