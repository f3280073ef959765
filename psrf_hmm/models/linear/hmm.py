"""The hidden Markov model with discrete emissions."""

import math
from collections.abc import Iterable
from copy import deepcopy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Seed, frozen, generator
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.hmm import bounds, forward
from psrf_hmm.kernels.hmm.filtering import plain_chain, plain_log_probs
from psrf_hmm.kernels.hmm.sampling import sample_hidden
from psrf_hmm.kernels.simd.rows import padded, zero_rows
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models import chain, inference
from psrf_hmm.models.linear.exact import ExactModel, Sampler, Tables
from psrf_hmm.models.linear_form import LinearForm
from psrf_hmm.models.parameters import as_alphabet, as_probabilities, precision_of, rounding_divisors
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.convert import as_history
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer


class HMM(ExactModel, chain.HiddenStates):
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
    start: Floats
    transitions: Floats
    emissions: Floats
    ends: Floats | None
    empty: float
    n_states: int
    _names: Alphabet | None = None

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
        self._precision = precision_of(transitions, emissions)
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
            _names=chain.state_names(states, k),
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

    @cached_property
    def _passes(self) -> list[forward.Tables]:
        """The tables of the forward pass, without the ends and with them."""
        gates = padded(np.vstack([self.emissions.T, np.ones(self.n_states)]))
        are_safe, lasts = forward.are_safe(self.emissions), map(self._last, (False, True))
        return [forward.tables(self.start, self.transitions, last, gates, are_safe, 1) for last in lasts]

    @cached_property
    def _plain_chain(self) -> Floats | None:
        return plain_chain(self._start, self._tables.moves, self.n_states)

    def __getstate__(self) -> dict[str, Any]:
        # The kernels need aligned rows, and a copy has none.
        aligned = "_passes", "_plain_chain"
        return {name: value for name, value in super().__getstate__().items() if name not in aligned}

    def __repr__(self) -> str:
        kind = "terminating" if self.terminates_ else "endless"
        return f"<{type(self).__name__}: {self.n_states} states, {len(self.alphabet_)} symbols, {kind}>"

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters, zeros included, as hmmlearn counts them."""
        k, n_symbols = self.emissions.shape
        return k - 1 + (self.empty > 0) + k * (k - 1 + self.terminates_) + k * (n_symbols - 1)

    @property
    def states(self) -> Alphabet:
        """The names of the hidden states. State ``i`` of ``decode`` is called ``states[i]``."""
        return chain.state_names(self._names, self.n_states)

    @property
    def stationary(self) -> Floats:
        """The expected share of steps spent in each hidden state in the long run, shape (n_states,).

        The chain begins at ``start``, which settles the answer if it has several stationary distributions.
        A model that ends begins again, so this is the share of all symbols in many sequences.

        Examples
        --------
        >>> HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[1], [1]]).stationary
        array([0.4, 0.6])
        """
        if not self.start.any():
            raise InputError("This model gives only the empty sequence, so it spends no step in any state.")
        start = self.start / self.start.sum()
        restarts = 0.0 if self.ends is None else np.outer(self.ends, start)
        return frozen(chain.long_run_shares(start, self.transitions + restarts))

    def _decode(self, sequences: Sequences) -> chain.Decoding:
        with_ends = self._scores_ends(sequences)
        trellis = self._trellis(sequences, with_ends)
        gates = zero_rows(len(trellis.logs) + 1, self.n_states)
        gates[:-1, : self.n_states] = trellis.logs
        decoding = inference.viterbi(trellis, gates)
        if with_ends:
            decoding.log_probs[sequences.lengths == 0] = math.log(self.empty) if self.empty else -np.inf
        return decoding

    def posteriors(self, X: Any, lengths: ArrayLike | None = None, *, smoothed: bool = True) -> Floats:
        """Return the distribution of the hidden state that emitted each symbol.

        Parameters
        ----------
        X, lengths
            As in ``log_prob``. An impossible sequence has no posterior, and is refused.
        smoothed : bool
            Whether to use the whole sequence, with its end if that is scored, as hmmlearn's
            ``predict_proba`` does. Otherwise only the symbols up to and including each one are used.

        Returns
        -------
        ndarray of shape (total_length, n_states)

        Examples
        --------
        >>> hmm = HMM([0.5, 0.5], [[1, 0], [0, 1]], [[0.5, 0.5], [1, 0]])
        >>> hmm.posteriors([0, 1], smoothed=False)[:, 0].round(3), hmm.posteriors([0, 1])[:, 0]
        (array([0.333, 1.   ]), array([1., 1.]))
        """
        sequences = self._read(X, lengths)
        with_ends = bool(smoothed) and self._scores_ends(sequences)
        return inference.posteriors(self._trellis(sequences, with_ends), bool(smoothed), sequences.ids)

    def sample(
        self,
        n: int = 1,
        length: int | None = None,
        prefix: Any = (),
        random_state: Seed = None,
        *,
        inputs: Any = None,
        attributes: Any = None,
        return_states: bool = False,
    ) -> Any:
        """Draw sequences as ``SequenceModel.sample`` does. ``return_states`` does not change their symbols.

        Returns
        -------
        samples : Sequences
        states : ndarray of shape (total_length,)
            If ``return_states``, the hidden paths, laid out as in ``decode``. They cover the prefix too.

        Examples
        --------
        >>> samples, states = HMM([1, 0], [[0, 1], [1, 0]], np.eye(2), "ab").sample(1, 3, return_states=True)
        >>> samples[0], states
        (['a', 'b', 'a'], array([0, 1, 0]))
        """
        if not return_states:
            return super().sample(n, length, prefix, random_state)
        history, rng = as_history(prefix, self.alphabet_), generator(random_state)
        given, replay = len(history.codes), deepcopy(rng)
        if np.isneginf(self._log_probs(history, False)[0]):
            raise InputError("prefix has probability 0, so it has no hidden states. Give a possible one.")
        self._n_to_draw(whole_number(n, "n", 0), length, given, 40)
        samples = super().sample(n, length, history, rng)
        moves, sizes = self._chain_from(self._final_state(history)), samples.lengths - given
        total = int(sizes.sum())
        paths = chain.draw_paths(
            moves, n, total + 1 if length is None else int(length) - given, total, replay
        )
        if given:
            paths = chain.with_pasts(paths, sizes, moves, self._filtered_logs(history), length == given, rng)
        return samples, paths

    def _log_likelihood(self, sequences: Sequences) -> tuple[float, float]:
        with_ends = self._scores_ends(sequences)
        return chain.weighted_totals(sequences, self._log_probs(sequences, with_ends), with_ends)

    def _trellis(self, sequences: Sequences, with_ends: bool) -> inference.Trellis:
        with np.errstate(divide="ignore"):
            logs = np.log(self.emissions.T)
        tables = self.start, self.transitions, self._last(with_ends), logs
        return inference.Trellis(*tables, sequences.codes, sequences.offsets)

    def _filtered_logs(self, sequences: Sequences) -> Floats:
        """The log-weight of each state as the one that emitted each symbol, given the symbols up to it."""
        return inference.filtered_logs(self._trellis(sequences, False))[0]

    def _last(self, with_ends: bool) -> Floats:
        """The weight of each state as the one that emitted last."""
        return self.ends.copy() if with_ends and self.ends is not None else np.ones(self.n_states)

    def _log_probs(self, sequences: Sequences, with_ends: bool) -> Floats:
        logs = bounds.log_weights(self._passes[with_ends], sequences.codes, sequences.offsets)
        log_probs, unscored = np.minimum(logs, 0.0), np.isnan(logs)  # Those are left to the general filter.
        if np.count_nonzero(unscored):
            log_probs[unscored] = super()._log_probs(sequences[unscored], with_ends)
        return log_probs

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        log_probs = None
        if self._plain_chain is not None:
            tables = self._tables.gates, self._plain_chain, self.terminates_
            log_probs = plain_log_probs(sequences.codes, sequences.offsets, *tables)
        return super()._step_log_probs(sequences) if log_probs is None else log_probs

    def _gap_operator(self) -> Floats:
        return self._tables.moves[0]

    def _linear_form(self) -> LinearForm:
        size, n_symbols = len(self._start), len(self.alphabet_)
        check_memory(8 * n_symbols * size**2, "A matrix for each symbol", "Use fewer states or symbols.")
        readout = self._tables.readout
        operators = readout[:n_symbols, :, None] * self._tables.moves
        ends = readout[n_symbols].copy() if self.terminates_ else None
        return LinearForm(self.initial_state(), operators, np.ones(size), ends)

    def _chain_from(self, state: Floats) -> Floats:
        """The transitions, with ``state`` as one more row and the ends as one more column."""
        return np.pad(
            np.vstack([self._tables.moves[0, : self.n_states], state]),
            ((0, 0), (0, int(not self.terminates_))),
        )

    def _sampler(self, state: Floats) -> Sampler:
        tables = chain.cumulative(self._chain_from(state)), chain.cumulative(self.emissions)
        return partial(sample_hidden, *tables, np.array([self.n_states], np.int64))

    def _to_record(self, writer: Writer) -> Fields:
        report = [vars(self).get(name) for name in ("divergence_", "divergence_error_")]  # to_hmm sets these.
        return {
            "alphabet": describe_labels(self.alphabet_),
            "start": self.start,
            "transitions": self.transitions,
            "emissions": self.emissions,
            "ends": self.ends,
            "empty": self.empty,
            "precision": self._precision,
            "divergence": None if None in report else np.array(report, np.float64),
        } | ({} if self.states.is_range else {"states": describe_labels(self.states)})

    @classmethod
    def _from_record(cls, record: Record, **options: Any) -> Self:
        numbers = {
            "start": record.array("start", None),
            "transitions": record.array("transitions", None, None),
            "emissions": record.array("emissions", None, None),
            "ends": record.array("ends", None) if record.has("ends") else None,
            "empty": record.number("empty"),
        }
        states = record.labels("states") if "states" in record.fields else None
        hmm = cls(alphabet=record.alphabet(), states=states, **numbers, **options)
        record.require(
            all(part is None or np.min(part) >= 0 for part in numbers.values()), "a chance is negative"
        )
        # The constructor checks the numbers but also rescales them, so put the saved bits back.
        hmm._set(_precision=record.number("precision"), **numbers)
        hmm._set_tables()
        if record.has("divergence"):
            divergence, error = record.array("divergence", 2, finite=False).tolist()
            hmm._set(divergence_=divergence, divergence_error_=error)
        return hmm
