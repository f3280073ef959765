"""Scores, posteriors and likeliest paths of a hidden chain, whatever it emits.

The fast kernels go first, and the general filter does the sequences that they give up.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices, frozen
from psrf_hmm.kernels.hmm import bounds, filtering, forward, seams
from psrf_hmm.kernels.hmm.gates import scaled
from psrf_hmm.kernels.hmm.paths import find_paths
from psrf_hmm.limits import check_memory
from psrf_hmm.models.chain import Decoding, refuse_impossible
from psrf_hmm.sequences.ragged import offsets_of

_LEAST_LOG = -1e290  # A fainter gate counts as 0, so that no sum of logarithms overflows in the filter.


class Trellis(NamedTuple):
    """A chain of k states, and what the data says of them.

    ``last`` (k,) weighs the state that emits last. ``logs`` (n_rows, k) has log-likelihoods, which may be
    -inf. ``codes`` gives each step's row, or -1 for a gap.
    """

    start: Floats
    transitions: Floats
    last: Floats
    logs: Floats
    codes: Codes
    offsets: Indices

    @classmethod
    def of_rows(cls, start: Floats, transitions: Floats, log_likelihoods: Floats, offsets: Indices) -> Self:
        """Return the trellis of an endless chain, in which each row is a symbol of its own."""
        codes = frozen(np.arange(len(log_likelihoods), dtype=np.int32), np.int32)
        return cls(start, transitions, np.ones(len(start)), log_likelihoods, codes, frozen(offsets, np.int64))

    @property
    def lengths(self) -> Indices:
        return self.offsets[1:] - self.offsets[:-1]

    def only(self, is_kept: Flags) -> tuple[Self, Flags]:
        """Return the trellis of some of the sequences, and which steps are theirs."""
        lengths = self.lengths
        steps, offsets = np.repeat(is_kept, lengths), frozen(offsets_of(lengths[is_kept]), np.int64)
        return self._replace(codes=frozen(self.codes[steps], np.int32), offsets=offsets), steps

    def reversed(self) -> Self:
        """Return the trellis whose forward pass is this one's backward pass."""
        codes, offsets = frozen(self.codes[::-1], np.int32), len(self.codes) - self.offsets[::-1]
        return type(self)(self.last, self.transitions.T, self.start, self.logs, codes, offsets)


def log_probs(rows: Trellis) -> Floats:
    """Return each sequence's log-likelihood, shape (n_sequences,). ``rows`` comes from ``of_rows``."""
    gates, peaks = scaled(rows.logs, False)
    logs = bounds.log_weights(_passes(rows, gates, False)[0], rows.codes, rows.offsets)
    del gates
    logs[rows.lengths == 0] = 0.0
    if (unscored := np.isnan(logs)).any():
        rest = rows.only(unscored)[0]
        logs[unscored] = _sums(_without_ends(_walk(rest, False)[0], rest.offsets), rest.offsets)
    return logs + _sums(peaks, rows.offsets)


def step_log_probs(rows: Trellis) -> Floats:
    """Return each row's log-likelihood given the rows before it, shape (n,)."""
    steps, _, _, peaks = _walk(rows, False)
    return _without_ends(steps, rows.offsets) + peaks


def best_paths(rows: Trellis) -> Decoding:
    """Return each sequence's joint log-likelihood with its likeliest path, and the paths."""
    # Without its peak, an outlier does not swamp the small differences between the paths that follow it.
    gates, peaks = scaled(rows.logs, True)
    logs, paths = viterbi(rows, gates)
    return Decoding(logs + _sums(peaks, rows.offsets), paths)


def beliefs(start: Floats, transitions: Floats, log_likelihoods: Floats) -> Floats:
    """Return the distribution of the next state at each position of one sequence, shape (n + 1, k).

    Here and in ``start``, a negative entry is the logarithm of a probability that is too faint for a float.
    An impossible row is read again from the uniform distribution, as an ``HMM`` reads an impossible symbol.
    """
    offsets = np.array([0, len(log_likelihoods)])
    return _walk(Trellis.of_rows(start, transitions, log_likelihoods, offsets), True)[1]


def viterbi(trellis: Trellis, gates: Floats) -> Decoding:
    """Return the likeliest paths, given padded log-gates with a gap's last. An empty sequence scores 0."""
    longest, k = int(trellis.lengths.max(initial=0)), len(trellis.start)
    check_memory(4 * longest * k, "Decoding", "Cut the longest sequence into pieces.")
    with np.errstate(divide="ignore"):
        tables = np.log(trellis.start), np.log(trellis.transitions), np.log(trellis.last)
    return Decoding(*find_paths(*tables, gates, trellis.codes, trellis.offsets, longest))


def posteriors(trellis: Trellis, smoothed: bool = True, ids: Sequence[Any] | None = None) -> Floats:
    """Return the distribution of the hidden state at each step, shape (n, k). See ``HMM.posteriors``."""
    shape = len(trellis.codes), len(trellis.start)
    check_memory(8 * shape[0] * shape[1], "The posteriors", "Pass fewer sequences.")
    found = np.empty(shape)
    passes = _passes(trellis, scaled(trellis.logs, False)[0], smoothed)
    unscored = np.isnan(seams.run(passes, trellis.codes, trellis.offsets[:-1], trellis.offsets[1:], found))
    del passes
    unscored &= trellis.lengths > 0
    if unscored.any():
        rest, steps = trellis.only(unscored)
        check_memory(48 * len(rest.codes) * shape[1], "The posteriors", "Pass fewer sequences.")
        logs, impossible = filtered_logs(rest)
        unscored[unscored] = impossible
        refuse_impossible(unscored, ids, "posteriors")
        if smoothed:
            logs += _state_logs(_walk(back := rest.reversed(), True)[1], back.offsets)[::-1]
        with np.errstate(under="ignore"):
            found[steps] = _normalised(np.exp(logs - logs.max(axis=1, keepdims=True)))
    return found if smoothed else _normalised(found)


def filtered_logs(trellis: Trellis) -> tuple[Floats, Flags]:
    """Return each state's log-weight at each step, given the steps up to it, and the impossible sequences."""
    steps, states, gates, _ = _walk(trellis, True)
    logs, steps = _state_logs(states, trellis.offsets), _without_ends(steps, trellis.offsets)
    logs += gates[trellis.codes]
    impossible, filled = np.isneginf(_sums(steps, trellis.offsets)), trellis.lengths > 0
    finals = logs[trellis.offsets[1:][filled] - 1]
    impossible[filled] |= np.isneginf(finals[:, trellis.last > 0]).all(axis=1)
    return logs, impossible


def _passes(trellis: Trellis, gates: Floats, both_ways: bool) -> list[forward.Tables]:
    start, transitions, last, logs, *_ = trellis
    # Only a move that cannot be made leaves a weight of 0 in a possible sequence.
    safe = not transitions.all() and forward.are_safe(gates)
    safe = safe and np.count_nonzero(gates[:-1]) == np.count_nonzero(logs > -np.inf)
    passes = [forward.tables(start, transitions, last, gates, safe, 1)]
    return [*passes, forward.tables(last, transitions.T, start, gates, safe, -1)] if both_ways else passes


def _normalised(rows: Floats) -> Floats:
    with np.errstate(under="ignore"):
        rows /= np.einsum("ij->i", rows)[:, None]
    return rows


def _sums(values: Floats, offsets: Indices) -> Floats:
    """The sum of each sequence's values."""
    sums, filled = np.zeros(len(offsets) - 1), np.diff(offsets) > 0
    with np.errstate(over="ignore"):
        sums[filled] = np.add.reduceat(values, offsets[:-1][filled])
    return sums


def _walk(trellis: Trellis, keeps_states: bool) -> tuple[Floats, Floats, Floats, Floats]:
    """The general filter's log-likelihood at each position, and its state there if that is wanted.

    It reads each row of logarithms less its peak. Those rows and peaks are returned too.
    """
    start, transitions, _, logs, codes, offsets = trellis
    k, n_positions = len(start), len(codes) + len(offsets) - 1
    logs, peaks = scaled(logs, True)
    gates = np.vstack(
        [logs[:, :k], logs[-1, :k]]
    )  # The filter has a row for the end, which is not read here.
    gates[gates < _LEAST_LOG] = -np.inf
    np.exp(gates, out=gates, where=(gates >= filtering.LOG_FAINT) | np.isneginf(gates))
    gates.flags.writeable = False
    steps, states = np.empty(n_positions), np.empty((n_positions * keeps_states, k))
    tables = frozen(np.full(k, 1 / k)), gates, gates, frozen(transitions[None]), frozen(())
    outputs = steps, np.empty(0, np.int32), states, np.empty((0, k))
    filtering.walk(codes, frozen(offsets, np.int64), frozen(start), *tables, False, *outputs)
    return steps, states, logs[:, :k], peaks


def _state_logs(states: Floats, offsets: Indices) -> Floats:
    """The logarithm of the general filter's state before each step."""
    states = _without_ends(states, offsets)
    with np.errstate(divide="ignore"):
        return np.log(states, out=states, where=states >= 0)  # Negative entries are logarithms already.


def _without_ends(values: Floats, offsets: Indices) -> Floats:
    return np.delete(values, offsets[1:] + np.arange(len(offsets) - 1), axis=0)
