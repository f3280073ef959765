"""Scores, posteriors and likeliest paths of a hidden chain, whatever it emits.

The fast kernels go first, and the general filter does the sequences that they give up.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices, frozen
from psrf_hmm.kernels.hmm import filtering, forward, seams
from psrf_hmm.kernels.hmm.viterbi import find_paths
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.limits import check_memory
from psrf_hmm.models.chain import Decoding, refuse_impossible
from psrf_hmm.sequences.ragged import offsets_of

_LEAST_LOG = -1e290  # A fainter gate counts as 0, so that no sum of logarithms overflows in the filter.


class Trellis(NamedTuple):
    """A chain of k states, and what the data says of them.

    ``last`` (k,) weighs the state that emits last. ``logs`` (n_rows, k) has log-likelihoods, which are at
    most 0 and may be -inf, and a last row of zeros for a gap. ``codes`` gives each step's row.
    """

    start: Floats
    transitions: Floats
    last: Floats
    logs: Floats
    codes: Codes
    offsets: Indices

    @classmethod
    def of_rows(
        cls, start: Floats, transitions: Floats, log_likelihoods: Floats, offsets: Indices
    ) -> tuple[Self, Floats]:
        """Return the trellis in which each row is a symbol of its own, and the peak that it takes off each.

        Without its peak, an outlier does not swamp the small differences between the paths that follow it.
        """
        (n, k), peaks = log_likelihoods.shape, _peaks(log_likelihoods)
        logs = np.zeros((n + 1, k))
        np.subtract(log_likelihoods, peaks[:, None], out=logs[:n])
        codes = frozen(np.arange(n), np.int32)
        return cls(start, transitions, np.ones(k), logs, codes, frozen(offsets, np.int64)), peaks

    def only(self, is_kept: Flags) -> tuple[Self, Flags]:
        """Return the trellis of some of the sequences, and which steps are theirs."""
        lengths = np.diff(self.offsets)
        steps, offsets = np.repeat(is_kept, lengths), frozen(offsets_of(lengths[is_kept]), np.int64)
        return self._replace(codes=frozen(self.codes[steps], np.int32), offsets=offsets), steps

    def reversed(self) -> Self:
        """Return the trellis whose forward pass is this one's backward pass."""
        codes, offsets = frozen(self.codes[::-1], np.int32), len(self.codes) - self.offsets[::-1]
        return type(self)(self.last, self.transitions.T, self.start, self.logs, codes, offsets)


def log_probs(start: Floats, transitions: Floats, log_likelihoods: Floats, offsets: Indices) -> Floats:
    """Return each sequence's log-likelihood, given each row's in each state, shape (n_sequences,)."""
    trellis, peaks = Trellis.of_rows(start, transitions, log_likelihoods, offsets)
    logs = seams.run(_passes(trellis, False), trellis.codes, trellis.offsets)
    if (unscored := np.isnan(logs)).any():
        rest = trellis.only(unscored)[0]
        logs[unscored] = _sums(_walk(rest, False)[0], rest.offsets + np.arange(len(rest.offsets)))
    return logs + _sums(peaks, offsets)


def step_log_probs(start: Floats, transitions: Floats, log_likelihoods: Floats, offsets: Indices) -> Floats:
    """Return each row's log-likelihood given the rows before it, shape (n,)."""
    trellis, peaks = Trellis.of_rows(start, transitions, log_likelihoods, offsets)
    return _without_ends(_walk(trellis, False)[0], offsets) + peaks


def best_paths(start: Floats, transitions: Floats, log_likelihoods: Floats, offsets: Indices) -> Decoding:
    """Return each sequence's joint log-likelihood with its likeliest path, and the paths."""
    trellis, peaks = Trellis.of_rows(start, transitions, log_likelihoods, offsets)
    logs, paths = viterbi(trellis)
    return Decoding(logs + _sums(peaks, offsets), paths)


def beliefs(start: Floats, transitions: Floats, log_likelihoods: Floats) -> Floats:
    """Return the distribution of the next state at each position of one sequence, shape (n + 1, k).

    Here and in ``start``, a negative entry is the logarithm of a probability that is too faint for a float.
    An impossible row is read again from the uniform distribution, as an ``HMM`` reads an impossible symbol.
    """
    offsets = np.array([0, len(log_likelihoods)])
    return _walk(Trellis.of_rows(start, transitions, log_likelihoods, offsets)[0], True)[1]


def viterbi(trellis: Trellis) -> Decoding:
    """Return the likeliest paths. An empty sequence scores 0."""
    longest, k = int(np.diff(trellis.offsets).max(initial=0)), len(trellis.start)
    check_memory(4 * longest * k, "Decoding", "Cut the longest sequence into pieces.")
    with np.errstate(divide="ignore"):
        tables = np.log(trellis.start), np.log(trellis.transitions), np.log(trellis.last), trellis.logs
    return Decoding(*find_paths(*tables, trellis.codes, trellis.offsets, longest))


def posteriors(trellis: Trellis, smoothed: bool = True, ids: Sequence[Any] | None = None) -> Floats:
    """Return the distribution of the hidden state at each step, shape (n, k). See ``HMM.posteriors``."""
    shape = len(trellis.codes), len(trellis.start)
    check_memory(8 * shape[0] * shape[1], "The posteriors", "Pass fewer sequences.")
    found = np.empty(shape)
    unscored = np.isnan(seams.run(_passes(trellis, smoothed), trellis.codes, trellis.offsets, found))
    unscored &= np.diff(trellis.offsets) > 0
    if unscored.any():
        rest, steps = trellis.only(unscored)
        check_memory(48 * len(rest.codes) * shape[1], "The posteriors", "Pass fewer sequences.")
        logs, impossible = filtered_logs(rest)
        unscored[unscored] = impossible
        refuse_impossible(unscored, ids, "posteriors")
        if smoothed:
            logs += _logs_before_steps(rest.reversed())[0][::-1]
        with np.errstate(under="ignore"):
            found[steps] = _normalised(np.exp(logs - _peaks(logs)[:, None]))
    return found if smoothed else _normalised(found)


def filtered_logs(trellis: Trellis) -> tuple[Floats, Flags]:
    """Return each state's log-weight at each step, given the steps up to it, and the impossible sequences."""
    logs, steps = _logs_before_steps(trellis)
    logs += trellis.logs[trellis.codes]
    impossible, filled = np.isneginf(_sums(steps, trellis.offsets)), np.diff(trellis.offsets) > 0
    finals = logs[trellis.offsets[1:][filled] - 1]
    impossible[filled] |= np.isneginf(finals[:, trellis.last > 0]).all(axis=1)
    return logs, impossible


def _passes(trellis: Trellis, both_ways: bool) -> list[forward.Tables]:
    start, transitions, last, logs, *_ = trellis
    gates = zero_rows(*logs.shape)
    with np.errstate(under="ignore"):
        plain = np.exp(logs, out=gates[:, : len(start)])
    # Only a move that cannot be made leaves a weight of 0 in a possible sequence.
    safe = not transitions.all() and forward.are_safe(plain) and bool(np.isneginf(logs[plain == 0]).all())
    passes = [forward.tables(start, transitions, last, gates, safe, 1)]
    return [*passes, forward.tables(last, transitions.T, start, gates, safe, -1)] if both_ways else passes


def _normalised(rows: Floats) -> Floats:
    with np.errstate(under="ignore"):
        rows /= np.einsum("ij->i", rows)[:, None]
    return rows


def _peaks(logs: Floats) -> Floats:
    """Each row's largest entry, or 0 for an impossible row."""
    peaks = logs.max(axis=1)
    peaks[np.isneginf(peaks)] = 0.0
    return peaks


def _sums(values: Floats, offsets: Indices) -> Floats:
    """The sum of each sequence's values."""
    sums, filled = np.zeros(len(offsets) - 1), np.diff(offsets) > 0
    with np.errstate(over="ignore"):
        sums[filled] = np.add.reduceat(values, offsets[:-1][filled])
    return sums


def _walk(trellis: Trellis, keeps_states: bool) -> tuple[Floats, Floats]:
    """The general filter's log-likelihood at each position, and its state there if that is wanted."""
    start, transitions, _, logs, codes, offsets = trellis
    k, n_positions = len(start), len(codes) + len(offsets) - 1
    gates = np.vstack([logs, logs[-1]])  # The filter has a row for the end, which is not read here.
    gates[gates < _LEAST_LOG] = -np.inf
    np.exp(gates, out=gates, where=(gates >= filtering.LOG_FAINT) | np.isneginf(gates))
    gates.flags.writeable = False
    steps, states = np.empty(n_positions), np.empty((n_positions * keeps_states, k))
    tables = frozen(np.full(k, 1 / k)), gates, gates, frozen(transitions[None]), frozen(())
    outputs = steps, np.empty(0, np.int32), states, np.empty((0, k))
    filtering.walk(codes, frozen(offsets, np.int64), frozen(start), *tables, False, *outputs)
    return steps, states


def _logs_before_steps(trellis: Trellis) -> tuple[Floats, Floats]:
    """Each state's log-weight before each step, and the step's log-likelihood."""
    steps, states = (_without_ends(values, trellis.offsets) for values in _walk(trellis, True))
    with np.errstate(divide="ignore"):
        return np.log(states, out=states, where=states >= 0), steps  # Negative ones are logarithms already.


def _without_ends(values: Floats, offsets: Indices) -> Floats:
    return np.delete(values, offsets[1:] + np.arange(len(offsets) - 1), axis=0)
