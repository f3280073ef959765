"""Scores, posteriors, likeliest paths and the E-step of a trellis.

The scaled kernel goes first, and the kernel in logarithms does the sequences that it gives up. An empty
sequence has a log-likelihood of 0 and adds to no count.
"""

from functools import reduce
from math import isnan
from operator import add
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.kernels.hmm.segments import FILTER, LEAST_POSTERIOR, SCORE, SMOOTH
from psrf_hmm.kernels.hmm.viterbi import trace_back, viterbi
from psrf_hmm.kernels.scratch import Scratch
from psrf_hmm.kernels.simd.vector_writer import BREADTHS
from psrf_hmm.kernels.threads import default_threads
from psrf_hmm.limits import check_memory
from psrf_hmm.trellis import pieces
from psrf_hmm.trellis.layout import BLOCK
from psrf_hmm.trellis.passes import Job, Pass, Summariser, expect_at_once
from psrf_hmm.trellis.tables import Matrices, Table, Trellis, is_safe
from psrf_hmm.trellis.trees import Trees

_HIGH_FLOOR = 1e-150


class Expectations(NamedTuple):
    """What an E-step finds. The counts are weighted, and mean nothing if the log-likelihood is -inf.

    ``start`` and ``ends`` have shape (k,), or (n_sequences, k) with ``own_starts``. See ``expectations``.
    """

    log_likelihood: float
    start: Floats
    transitions: Any
    ends: Floats
    emissions: Any


def log_probs(trellis: Trellis, n_threads: int | None = None) -> Floats:
    """Return each sequence's log-likelihood, shape (n_sequences,).

    If a state grows faint, the floor of the scaled kernel may matter. The likelihood is a polynomial in the
    floor with no negative coefficient, and its constant term is the true one. So if a far higher floor hardly
    changes it, then the low one has changed nothing.
    """
    job = _forward_job(trellis, SCORE, n_threads)
    done = pieces.run(trellis, job)
    logs = done.log_probs
    if done.is_faint:
        logs = logs if job.floor else pieces.run(trellis, Job(SCORE, job.n_threads)).log_probs
        logs[~(pieces.run(trellis, job._replace(floor=_HIGH_FLOOR)).log_probs - logs < 1)] = np.nan
    if (done.is_faint or done.has_given_up) and (rest := np.isnan(logs)).any():
        logs[rest] = in_logarithms(trellis, job, rest).log_probs[rest]
    return logs


def filtered(trellis: Trellis) -> tuple[Floats, Floats]:
    """Return each step's log-likelihood given the steps before it, and its state's given those and itself.

    The shapes are (n_steps,) and (n_steps, k). From an impossible step on, they hold -inf and zeros.
    """
    posteriors, step_logs = _new_posteriors(trellis), np.empty(trellis.layout.n_steps)
    trellis = trellis._replace(ends=None)
    job = _forward_job(trellis, FILTER, None)._replace(posteriors=posteriors, step_logs=step_logs)
    done = pieces.run(trellis, job)
    if np.count_nonzero(rest := np.isnan(done.log_probs) | done.is_faint):
        in_logarithms(trellis, job, rest)
    return step_logs, without_floor(posteriors)


def smoothed(trellis: Trellis) -> tuple[Floats, Floats]:
    """Return each sequence's log-likelihood, and the distribution of each step's state given all of it.

    The shapes are (n_sequences,) and (n_steps, k). The rows of an impossible sequence mean nothing.
    """
    posteriors = _new_posteriors(trellis)
    job = Job(SMOOTH, _threads(trellis, None), posteriors=posteriors)
    return reduce(add, [done.log_probs for done in _smooth(trellis, job)]), posteriors


def expectations(
    trellis: Trellis, n_threads: int = 1, emitted: Summariser | None = None, moved: Summariser | None = None
) -> Expectations:
    """Return the weighted log-likelihood and the expected counts. This is the E-step.

    ``emitted`` gets a block's steps and their posteriors, of shape (n, k), and the result's ``emissions`` is
    the sum of what it returns. Without it, they are the sum of the posteriors for each row of the table, of
    shape (n_codes, k). Likewise ``moved`` gets a block's steps, the counts for each of its matrices and those
    matrices, both (n, k, k). Without it ``transitions`` is their sum. Both must be linear in the counts,
    and must not keep the arrays that they are given.
    """
    layout, n_threads, sums = trellis.layout, _threads(trellis, n_threads), None
    if not (emitted or moved or layout.n_sequences == 1) and (trees := _trees(trellis)):
        sums, rest = trees.expect(trellis, n_threads), trees.rest
    elif not moved and _is_small(trellis):
        sums, rest = expect_at_once(trellis, layout.serial().blocks[0], emitted), None
    if sums is None or isnan(sums[0]):
        sums, rest = None, layout
    if rest:
        job = Job(SMOOTH, n_threads, counts=True, emitted=emitted, moved=moved)
        for found in map(_sums, _smooth(trellis._replace(layout=rest), job)):
            sums = found if sums is None else list(map(add, sums, found))
    assert sums is not None
    return Expectations._make(sums if layout.heaviest == 1 else (part * layout.heaviest for part in sums))


def _is_small(trellis: Trellis) -> bool:
    layout, is_plain = trellis.layout, trellis.choices is None and not callable(trellis.transitions)
    is_plain &= not (trellis.moves_first or layout.own_starts or layout.skips)
    return is_plain and 0 < layout.n_steps < BLOCK and trellis.n_states <= BREADTHS[0]


def _smooth(trellis: Trellis, job: Job) -> list[Pass]:
    """Return the pass of the scaled kernel, and one in logarithms over the sequences that it gave up."""
    done = pieces.run(trellis, job)
    if not done.has_given_up:
        return [done]
    # Those sequences have spoiled the sums of their blocks, so the rest are done again.
    is_lost = np.zeros(trellis.layout.n_sequences, bool)
    while done.has_given_up:
        is_lost |= np.isnan(done.log_probs)
        done = pieces.run(trellis._replace(layout=trellis.layout.only(~is_lost)), job)
    return [done, in_logarithms(trellis, job, is_lost)]


def _trees(trellis: Trellis) -> Trees | None:
    """Return the trees of the data's prefixes, where they can serve. The layout keeps them."""
    layout, table, codes = trellis.layout, trellis.likelihoods, trellis.codes
    is_plain = trellis.choices is None and not layout.own_starts
    is_automaton = trellis.last_choices is not None and trellis.start.ndim == 1
    if trellis.moves_first or not (is_plain or is_automaton):
        return None
    if callable(trellis.transitions) or codes is None or not isinstance(table, Table) or table.are_logs:
        return None
    if layout.trees[0] is not codes:
        layout.trees = codes, Trees.of(layout, codes, trellis.choices, trellis.last_choices)
    return layout.trees[1]


def best_paths(trellis: Trellis) -> tuple[Floats, Indices]:
    """Return each sequence's joint log-likelihood with its likeliest path, and the paths end to end.

    Ties go to the first state. An impossible sequence has -1 throughout.
    """
    layout, k, plan = trellis.layout, trellis.n_states, trellis.layout.serial(trellis.block)
    kind = np.dtype(np.uint8 if k <= 256 else np.int32)
    check_memory((kind.itemsize * k + 8) * layout.n_steps, "Decoding", "Pass fewer sequences at a time.")
    paths, done = np.empty(layout.n_steps, np.int64), Pass(trellis, plan, Job(floor=None))
    with Scratch.lent() as scratch:
        sources = scratch.array("sources", layout.n_steps * k * kind.itemsize // 8 + 9).view(kind)
        for block in plan.blocks:
            assert isinstance(block.steps, slice)
            matrices, choices = trellis.transitions_of(block)
            steps = *trellis.likelihoods_of(block, True, scratch), choices
            given = block.segments, done.segment_logs[block.places], steps, done.boundaries
            scores = scratch.array("scores", 2, matrices.padded_logs.shape[1])
            viterbi(*given, k, matrices.padded_logs, scores, sources, block.steps.start, paths)
        trace_back(layout.offsets, k, sources, paths)
    return done.log_probs, paths


def in_logarithms(trellis: Trellis, job: Job, is_kept: Flags) -> Pass:
    """Do a job for some of the sequences with the kernel in logarithms."""
    trellis = trellis._replace(layout=trellis.layout.only(is_kept))
    return Pass(trellis, trellis.layout.serial(trellis.block), job._replace(floor=None)).in_series()


def _forward_job(trellis: Trellis, task: int, n_threads: int | None) -> Job:
    """Use no floor where states are ruled out exactly. They would look faint, and cost a second pass."""
    table, matrices, job = trellis.likelihoods, trellis.transitions, Job(task, _threads(trellis, n_threads))
    is_exact = isinstance(table, Table) and table.has_exact_zeros and is_safe(trellis.start)
    is_exact = is_exact and isinstance(matrices, Matrices) and matrices.are_safe
    return job._replace(floor=0.0) if is_exact else job


def _threads(trellis: Trellis, n_threads: int | None) -> int:
    """Less than about a millisecond of work does not repay a thread."""
    if trellis.layout.n_steps <= BLOCK or trellis.layout.n_steps * (trellis.n_states**2 + 64) < 2**24:
        return 1
    return default_threads() if n_threads is None else n_threads


def _new_posteriors(trellis: Trellis) -> Floats:
    shape = trellis.layout.n_steps, trellis.n_states
    check_memory(8 * shape[0] * shape[1], "The posteriors", "Pass fewer sequences.")
    return np.empty(shape)


def without_floor(posteriors: Floats) -> Floats:
    """Clear what the scaled kernel's floor leaves, so that a state that cannot be has exactly 0."""
    if not posteriors.min(initial=1.0) >= LEAST_POSTERIOR:
        posteriors[posteriors < LEAST_POSTERIOR] = 0.0
    return posteriors


def _sums(done: Pass) -> list[Any]:
    counts = done.counts[2 * len(done.plan.cuts) :, : done.trellis.n_states]
    if done.trellis.layout.own_starts:
        start, ends = counts[::2], counts[1::2]
    else:
        start, ends = counts if len(counts) == 2 else counts.reshape(-1, 2, counts.shape[1]).sum(axis=0)
    return [float(done.plan.weights.dot(done.segment_logs)), start, done.moved, ends, done.emitted]
