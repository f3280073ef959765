"""The hidden Markov model with discrete emissions."""

from collections.abc import Iterable
from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Seed, frozen, generator
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.hmm import hidden
from psrf_hmm.kernels.hmm.sampling import sample_hidden
from psrf_hmm.kernels.simd.rows import padded, zero_rows
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models import chain
from psrf_hmm.models.linear.exact import ExactModel, Sampler, Tables, run
from psrf_hmm.models.linear_form import LinearForm
from psrf_hmm.models.parameters import as_alphabet, as_probabilities, precision_of, rounding_divisors
from psrf_hmm.models.stepping import last_positions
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
    _padded_transitions: Floats
    _padded_gates: Floats
    _trust_zeros: bool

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
        parts = self.start, self.transitions, self.emissions
        self._set(
            _padded_transitions=self.transitions,
            _padded_gates=np.vstack([self.emissions.T, np.ones(k)]),
            _trust_zeros=all(part[part > 0].min(initial=1) > 1e-90 for part in parts),
            _start=np.append(self.start, self.empty)[:size],
            _tables=Tables(readout[-1] / k, readout, readout, moves, np.empty(0)),
        )

    def _set(self, **attributes: Any) -> None:
        super()._set(**attributes)
        for name in attributes.keys() & {"_padded_transitions", "_padded_gates"}:
            vars(self)[name] = padded(attributes[name])  # The kernels need aligned rows, and a copy has none.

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
        longest = int(sequences.lengths.max(initial=0))
        check_memory(4 * longest * self.n_states, "Decoding", "Cut the longest sequence into pieces.")
        gates = self._padded_gates[:, : self.n_states]
        with np.errstate(divide="ignore"):
            tables = [np.log(part) for part in (self.start, self.transitions, gates, self._last(with_ends))]
            log_probs = np.full(len(sequences), np.log(self.empty) if with_ends else 0.0)
        sources, paths = (
            np.empty((longest, self.n_states), np.int32),
            np.empty(len(sequences.codes), np.int64),
        )
        start, transitions, gates, last = tables
        hidden.best_paths(
            sequences.codes, sequences.offsets, start, transitions, gates, last, sources, log_probs, paths
        )
        return chain.Decoding(log_probs, paths)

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
        check_memory(48 * sequences.n_positions * self.n_states, "The posteriors", "Pass fewer sequences.")
        impossible = np.isneginf(self._log_probs(sequences, with_ends)) & (sequences.lengths > 0)
        chain.refuse_impossible(impossible, sequences.ids, "posteriors")
        with np.errstate(divide="ignore", under="ignore"):
            logs = self._filtered_logs(sequences)
            if smoothed:
                # The backward pass is the forward pass on reversed sequences with transposed moves.
                offsets = len(sequences.codes) - sequences.offsets[::-1]
                backwards = Sequences(sequences.codes[::-1], offsets, self.alphabet_)
                tables = self._tables._replace(moves=frozen(self._tables.moves.mT))
                last = frozen(np.append(self._last(with_ends), 0.0)[: len(self._start)])
                logs += self._logs_before_symbols(backwards, last, tables)[::-1]
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
            return weights / weights.sum(axis=1, keepdims=True)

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

    def _filtered_logs(self, sequences: Sequences) -> Floats:
        """The log-weight of each state as the one that emitted each symbol, given the symbols up to it."""
        with np.errstate(divide="ignore", under="ignore"):
            logs = self._logs_before_symbols(sequences, self._start, self._tables)
            logs += np.log(self._padded_gates[:, : self.n_states])[sequences.codes]
        return logs

    def _logs_before_symbols(self, sequences: Sequences, start: Floats, tables: Tables) -> Floats:
        states = run(sequences, start, tables, False, "states").states
        states = np.delete(states, last_positions(sequences), axis=0)[:, : self.n_states]
        return np.log(states, out=states, where=states >= 0)  # Negative entries are logarithms already.

    def _last(self, with_ends: bool) -> Floats:
        """The weight of each state as the one that emitted last."""
        return self.ends.copy() if with_ends and self.ends is not None else np.ones(self.n_states)

    def _log_probs(self, sequences: Sequences, with_ends: bool) -> Floats:
        totals, log_scales = np.zeros(len(sequences)), np.zeros(len(sequences))
        borders = padded(np.array([self.start, self._last(with_ends)]))
        weights = zero_rows(2 * hidden.SLOTS + 1, self.n_states)
        weights[-1, : self.n_states] = 0.0 if self._trust_zeros else -1.0
        tables = borders, self._padded_transitions, self._padded_gates
        scratch = weights, np.zeros((4, hidden.SLOTS), np.int64)
        hidden.score_sequences(sequences.codes, sequences.offsets, *tables, *scratch, totals, log_scales)
        unscored = totals == 0  # The fast kernel leaves these to the general filter.
        log_probs = np.minimum(np.log(totals + unscored) + log_scales, 0.0)
        if unscored.any():
            log_probs[unscored] = super()._log_probs(sequences[unscored], with_ends)
        return log_probs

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
