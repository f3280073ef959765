"""One pass of a forward-backward kernel over the blocks of a plan."""

from collections.abc import Callable
from functools import cache, lru_cache
from math import isnan
from threading import get_ident
from typing import Any, NamedTuple, cast

import numpy as np

from psrf_hmm.arrays import Codes, Floats, sum_by
from psrf_hmm.kernels.hmm import logarithms, scaled, segments
from psrf_hmm.kernels.hmm.products import bands_of
from psrf_hmm.kernels.hmm.segments import SCORE, SMOOTH, Boundaries, Outputs
from psrf_hmm.kernels.scratch import Scratch
from psrf_hmm.kernels.simd.rows import padded, zero_rows
from psrf_hmm.kernels.simd.vector_writer import LANES
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.trellis.layout import Block, Plan
from psrf_hmm.trellis.tables import NO_CODES, SAFE, Matrices, Trellis, log

# Given a block's steps and the expected counts at each, it returns statistics that can be added up.
Summariser = Callable[..., Any]

_BLOCKS_AT_ONCE = 32  # The counts of so many are held before they are added.
_FAINT = 1e50  # A weight of less than so many floors may owe something to them.
_NO_ROWS, _NO_CELLS = np.empty((0, 0)), np.empty(0)
_NO_OWN = np.empty((0, 0, 0)), np.empty((0, 0, 0)), np.empty(0, np.int32)


class Job(NamedTuple):
    """What a pass is to compute, and how. ``kernels.hmm.segments`` describes the tasks.

    ``posteriors`` and ``step_logs`` are filled if they are given. With ``counts``, the E-step's sums are
    made, and ``emitted`` and ``moved`` are as in ``inference.expectations``. A ``floor`` of None asks for the
    kernel in logarithms.
    """

    task: int = SCORE
    n_threads: int = 1
    floor: float | None = scaled.FLOOR
    posteriors: Floats | None = None
    step_logs: Floats | None = None
    counts: bool = False
    emitted: Summariser | None = None
    moved: Summariser | None = None


class Pass:
    """A pass, and what it has found. Its counts are in units of the layout's heaviest weight."""

    def __init__(self, trellis: Trellis, plan: Plan, job: Job, messages: Floats | None = None) -> None:
        self.trellis, self.plan, self.job = trellis, plan, job
        self.messages = trellis.messages(len(plan.cuts), plan.n_starts) if messages is None else messages
        if job.floor is None:
            self.messages = log(self.messages)
        self.found, self.counts = self.messages, np.zeros(self.messages.shape)
        self.segment_logs, self.is_faint, self.has_given_up = np.zeros(len(plan.owners)), False, False
        self.emitted: Any = 0.0
        self.moved: Any = 0.0

    @property
    def log_probs(self) -> Floats:
        """Each sequence's log-likelihood, which is NaN if the scaled kernel gave it up."""
        if self.plan.is_in_order:
            return self.segment_logs
        return sum_by(self.plan.owners, self.segment_logs, self.trellis.layout.n_sequences)

    @property
    def boundaries(self) -> Boundaries:
        cut_rows = 2 * len(self.plan.cuts)
        moving_rows = len(self.messages) if self.trellis.moves_first else cut_rows
        return cut_rows, moving_rows, self.messages, self.found, self.counts

    def in_parallel(self) -> "Pass":
        """Do all the blocks from the messages that were given, and keep what they find for those apart."""
        blocks, self.found = self.plan.blocks, self.messages.copy() if len(self.plan.cuts) else self.messages
        if len(blocks) == 1:
            self.emitted, self.moved = self._block(blocks[0])
            return self
        for first in range(0, len(blocks), _BLOCKS_AT_ONCE):
            for sums in map_threads(self._block, blocks[first : first + _BLOCKS_AT_ONCE], self.job.n_threads):
                self._add(*sums)
        return self

    def in_series(self) -> "Pass":
        """Do each block of a serial plan from the messages that its neighbours have found."""
        job, blocks = self.job, self.plan.blocks
        if not len(self.plan.cuts):
            return self.in_parallel()
        if job.task == SMOOTH:
            self.job = Job(floor=job.floor)
            self.in_series()
            self.job, self.has_given_up, blocks = job, False, blocks[::-1]
        for block in blocks:
            self._add(*self._block(block))
        return self

    def _add(self, emitted: Any, moved: Any) -> None:
        if self.job.counts:
            self.emitted, self.moved = self.emitted + emitted, self.moved + moved

    def _block(self, block: Block) -> tuple[Any, Any]:
        """Run the kernel on one block, and return the sums of its emissions and of its transitions."""
        trellis, job, k = self.trellis, self.job, self.trellis.n_states
        with Scratch.lent() as scratch:
            (matrices, choices), own = trellis.transitions_of(block), _NO_OWN
            stack = matrices.stack
            if callable(trellis.transitions) and job.floor is not None:
                matrices, choices, own = self._by_step(block, stack, scratch)
            steps = *trellis.likelihoods_of(block, job.floor is None, scratch), choices
            outputs, logs = self._outputs(block, steps, matrices, scratch), self.segment_logs[block.places]
            given = job.task, block.segments, block.weights, logs, steps, self.boundaries, outputs
            if job.floor is None:
                work = scratch.array("logarithms", block.longest + 1, k), np.zeros((3, k))
                logarithms.forward_backward(*given, *matrices.logs, *work)
            else:
                backward = matrices.backward if job.task == SMOOTH else matrices.forward
                chain = k, *matrices.forward, *backward, *_constants(k, job.floor), own
                is_faint, is_lost = scaled.forward_backward(*given, chain, _work(block, job.task, k, scratch))
                if is_faint:  # Threads share these flags, so they are only ever raised.
                    self.is_faint = True
                if is_lost:
                    self.has_given_up = True
            if not job.counts or self.has_given_up:
                return 0.0, 0.0
            _, posteriors, _, moves = outputs
            if own is _NO_OWN:
                moves = moves[:, :k].reshape(-1, k, k) * (1.0 if job.floor is None else stack)
            else:
                moves = own[1].transpose(2, 0, 1) if job.moved else own[1].transpose(2, 0, 1).copy()
            return (
                job.emitted(block.steps, posteriors) if job.emitted else posteriors[1:, :k],
                job.moved(block.steps, moves, stack) if job.moved else moves,
            )

    def _by_step(self, block: Block, stack: Floats, scratch: Scratch) -> tuple[Matrices, Codes, scaled.Own]:
        """Return blank matrices for the scaled kernel to copy those of the steps to, as it needs them."""
        k, choices = stack.shape[1], np.empty(block.n_steps, np.int32)
        counts, read_only = scratch.array("moves", k, k, block.n_steps * self.job.counts), choices.view()
        read_only.flags.writeable = False
        if counts.size:  # The kernel skips the first step of a sequence.
            firsts = block.segments[:, 0].clip(max=len(choices) - 1)
            counts[..., slice(None) if self.trellis.layout.skips else firsts] = 0.0
        own = np.require(stack.transpose(1, 2, 0), np.float64, ["C", "W"])
        return Matrices(np.ones((scaled.OWN_MATRICES, k, k))), read_only, (own, counts, choices)

    def _outputs(self, block: Block, steps: segments.Steps, matrices: Matrices, scratch: Scratch) -> Outputs:
        job, k = self.job, self.trellis.n_states
        if job.task == SCORE:
            return False, _NO_ROWS, _NO_CELLS, _NO_ROWS
        if job.posteriors is not None:
            step_logs = _NO_CELLS if job.step_logs is None else job.step_logs[block.steps]
            return False, job.posteriors[block.steps], step_logs, _NO_ROWS
        moves = zero_rows(len(matrices.stack) * k, k) if job.counts else _NO_ROWS
        if job.counts and not job.emitted:
            return True, zero_rows(len(steps[1]), k), _NO_CELLS, moves
        posteriors = scratch.array("posteriors", block.n_steps, k)
        if self.trellis.layout.skips:
            posteriors.fill(0.0)
        return False, posteriors, _NO_CELLS, moves


def _work(block: Block, task: int, k: int, scratch: Scratch) -> scaled.Work:
    width = k + -k % LANES
    n_rows = min(len(block.segments), scaled.SLOTS) * (block.longest + 1 if task == SMOOTH else 2)
    return (
        scratch.array("forward", n_rows, width),
        scratch.array("scales", n_rows),
        scratch.array("backward", scaled.BACKWARD_ROWS, width),
        scratch.array("slots", scaled.SLOTS),
    )


@cache
def _constants(k: int, floor: float) -> tuple[Floats, float]:
    return padded(np.array([[floor], [1.0]]).repeat(k, axis=1)), _FAINT * floor or SAFE


def expect_at_once(trellis: Trellis, block: Block, emitted: Summariser | None) -> list[Any]:
    """Do an E-step for a small matrix and a lone block, where setting up a ``Pass`` would take longest.

    Returns the fields of ``Expectations``, in units of the heaviest weight. The first may be NaN.
    """
    k, stack = trellis.n_states, cast(Matrices, trellis.transitions).stack
    (start, ends, matrix, transpose), sums, boundaries, moves, chain = _small_tables(get_ident(), k)
    start[:], ends[:] = trellis.start, 1.0 if trellis.ends is None else trellis.ends
    matrix[:], transpose[:], logs = stack, stack.mT, np.zeros(len(block.segments))
    sums.fill(0.0)
    with Scratch.lent() as scratch:
        steps = *trellis.likelihoods_of(block, False, scratch), NO_CODES
        posteriors = scratch.array("posteriors", block.n_steps, k) if emitted else zero_rows(len(steps[1]), k)
        given = block.segments, block.weights, logs, steps, boundaries
        outputs, work = (not emitted, posteriors, _NO_CELLS, moves), _work(block, SMOOTH, k, scratch)
        scaled.forward_backward(SMOOTH, *given, outputs, chain, work)
        value, counts = float(block.weights.dot(logs)), sums[:, :k].copy()
        found = emitted(block.steps, posteriors) if emitted and not isnan(value) else posteriors[1:, :k]
    return [value, counts[0], counts[None, 2:] * stack, counts[1], found]


@lru_cache(maxsize=32)
def _small_tables(thread: int, k: int) -> tuple[Any, ...]:
    """Return one thread's views to fill, its table of sums, and the kernel's arguments that hold them."""
    (messages, matrix, transpose), sums = np.split(zero_rows(2 + 2 * k, k), [2, 2 + k]), zero_rows(2 + k, k)
    views = *messages[:, :k], matrix[None, :, :k], transpose[None, :, :k]
    bands = bands_of(np.ones((1, k, k)))
    chain = k, matrix, bands, transpose, bands, *_constants(k, scaled.FLOOR), _NO_OWN
    return views, sums, (0, 0, messages, messages, sums[:2]), sums[2:], chain
