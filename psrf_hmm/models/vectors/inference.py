"""Scores, posteriors and likeliest paths of an endless chain, given each row's log-likelihood in each state.

Every function takes ``start`` (k,), ``transitions`` (k, k), ``log_likelihoods`` (n, k), which may hold -inf,
and ``offsets`` (n_sequences + 1,). The kernels are those of ``HMM``, with each row as a symbol of its own.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices, frozen
from psrf_hmm.kernels.hmm import filtering, hidden
from psrf_hmm.kernels.simd.rows import padded, zero_rows
from psrf_hmm.models.chain import Decoding, refuse_impossible

_LEAST_LOG = -1e290  # A fainter gate counts as 0, so that no sum of logarithms overflows in the filter.


def log_probs(start: Floats, transitions: Floats, log_likelihoods: Floats, offsets: Indices) -> Floats:
    """Return each sequence's log-likelihood, shape (n_sequences,)."""
    (n, k), lengths, peaks = log_likelihoods.shape, np.diff(offsets), _peaks(log_likelihoods)
    gates = zero_rows(n + 1, k)
    with np.errstate(under="ignore"):
        np.exp(np.subtract(log_likelihoods, peaks[:, None], out=gates[:n, :k]), out=gates[:n, :k])
    gates[n, :k] = 1.0
    totals, logs = np.zeros((2, len(lengths)))
    weights = zero_rows(2 * hidden.SLOTS + 1, k)
    weights[-1, :k] = -1.0  # A gate of 0 may be a density that underflowed.
    tables = padded(np.array([start, np.ones(k)])), padded(transitions), gates
    scratch = weights, np.zeros((4, hidden.SLOTS), np.int64)
    hidden.score_sequences(_codes(n), frozen(offsets, np.int64), *tables, *scratch, totals, logs)
    del tables, gates
    unscored = totals == 0  # The fast kernel leaves these to the general filter.
    logs += np.log(totals + unscored)
    if unscored.any():
        rows = np.flatnonzero(np.repeat(unscored, lengths))
        bounds = np.append(0, np.cumsum(lengths[unscored]))
        steps, _ = _walk(start, transitions, _gates(log_likelihoods), frozen(rows, np.int32), bounds, False)
        logs[unscored] = _sums(steps, bounds + np.arange(len(bounds)))
    return logs + _sums(peaks, offsets)


def step_log_probs(start: Floats, transitions: Floats, log_likelihoods: Floats, offsets: Indices) -> Floats:
    """Return each row's log-likelihood given the rows before it, shape (n,)."""
    codes = _codes(len(log_likelihoods))
    steps, _ = _walk(start, transitions, _gates(log_likelihoods), codes, offsets, False)
    return np.delete(steps, offsets[1:] + np.arange(len(offsets) - 1)) + _peaks(log_likelihoods)


def posteriors(
    start: Floats,
    transitions: Floats,
    log_likelihoods: Floats,
    offsets: Indices,
    *,
    smoothed: bool = True,
    ids: Sequence[Any] | None = None,
) -> Floats:
    """Return the distribution of the state that emitted each row, shape (n, k). See ``HMM.posteriors``."""
    (n, k), gates = log_likelihoods.shape, _gates(log_likelihoods)
    steps, logs = _walk(start, transitions, gates, _codes(n), offsets, True)
    refuse_impossible(np.isneginf(_sums(steps, offsets + np.arange(len(offsets)))), ids, "posteriors")
    logs = _logs_before_rows(logs, offsets)
    logs += log_likelihoods - _peaks(log_likelihoods)[:, None]
    if smoothed:  # The backward pass is the forward pass on reversed sequences with transposed moves.
        codes, bounds = frozen(_codes(n)[::-1], np.int32), n - offsets[::-1]
        logs += _logs_before_rows(_walk(np.ones(k), transitions.T, gates, codes, bounds, True)[1], bounds)[
            ::-1
        ]
    logs -= _peaks(logs)[:, None]
    with np.errstate(under="ignore"):
        np.exp(logs, out=logs)
        logs /= logs.sum(axis=1, keepdims=True)
    return logs


def best_paths(start: Floats, transitions: Floats, log_likelihoods: Floats, offsets: Indices) -> Decoding:
    """Return each sequence's joint log-likelihood with its likeliest path, and the paths."""
    (n, k), lengths, peaks = log_likelihoods.shape, np.diff(offsets), _peaks(log_likelihoods)
    with np.errstate(divide="ignore"):
        chain = np.log(frozen(start)), np.log(frozen(transitions))
    # Without its peak, an outlier does not swamp the small differences between the paths that follow it.
    gates = np.subtract(log_likelihoods, peaks[:, None], order="C")
    sources = np.empty((lengths.max(initial=0), k), np.int32)
    logs, paths = np.zeros(len(lengths)), np.empty(n, np.int64)
    hidden.best_paths(_codes(n), frozen(offsets, np.int64), *chain, gates, np.zeros(k), sources, logs, paths)
    return Decoding(logs + _sums(peaks, offsets), paths)


def beliefs(start: Floats, transitions: Floats, log_likelihoods: Floats) -> Floats:
    """Return the distribution of the next state at each position of one sequence, shape (n + 1, k).

    Here and in ``start``, a negative entry is the logarithm of a probability that is too faint for a float.
    An impossible row is read again from the uniform distribution, as an ``HMM`` reads an impossible symbol.
    """
    n = len(log_likelihoods)
    return _walk(start, transitions, _gates(log_likelihoods), _codes(n), np.array([0, n]), True)[1]


def _codes(n: int) -> Codes:
    return frozen(np.arange(n), np.int32)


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


def _gates(log_likelihoods: Floats) -> Floats:
    """The general filter's table: each row's likelihoods over its largest, the faint ones as logarithms."""
    gates = np.zeros((len(log_likelihoods) + 2, log_likelihoods.shape[1]))
    logs = np.subtract(log_likelihoods, _peaks(log_likelihoods)[:, None], out=gates[:-2])
    logs[logs < _LEAST_LOG] = -np.inf
    np.exp(logs, out=logs, where=(logs >= filtering.LOG_FAINT) | np.isneginf(logs))
    gates.flags.writeable = False
    return gates


def _walk(
    start: Floats, transitions: Floats, gates: Floats, codes: Codes, offsets: Indices, keeps_states: bool
) -> tuple[Floats, Floats]:
    """The scaled log-likelihood at each position, and the state there if it is wanted."""
    k, n_positions = len(start), len(codes) + len(offsets) - 1
    steps, states = np.empty(n_positions), np.empty((n_positions * keeps_states, k))
    tables = frozen(np.full(k, 1 / k)), gates, gates, frozen(transitions[None]), frozen(())
    outputs = steps, np.empty(0, np.int32), states, np.empty((0, k))
    filtering.walk(codes, frozen(offsets, np.int64), frozen(start), *tables, False, *outputs)
    return steps, states


def _logs_before_rows(states: Floats, offsets: Indices) -> Floats:
    states = np.delete(states, offsets[1:] + np.arange(len(offsets) - 1), axis=0)
    with np.errstate(divide="ignore"):
        return np.log(states, out=states, where=states >= 0)  # Negative entries are logarithms already.
