"""Running the pieces of long sequences side by side, and in threads.

A chain forgets, so the messages at a cut can be guessed from a short overlap on either side of it. The pieces
then show whether each guess was right. No message is negative, so a guess whose every entry is right to a
factor changes no result by more than that factor. A chain that does not forget is done in series.
"""

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.kernels.hmm.segments import SMOOTH
from psrf_hmm.trellis.layout import Plan, windows
from psrf_hmm.trellis.passes import Job, Pass
from psrf_hmm.trellis.tables import Matrices, Table, Trellis

_TOLERANCE = 1e-13
_OVERLAPS = 1024 >> np.arange(7)  # They are shorter than a piece.
_MOST_KEPT, _MOST_CACHED = 2**21, 2**18  # numbers
_CUTS_TO_A_PROBE, _MOST_PROBES = 25, 8


def run(trellis: Trellis, job: Job) -> Pass:
    """Do a job with the scaled kernel."""
    block, is_fixed = trellis.block, isinstance(trellis.transitions, Matrices)
    if is_fixed and isinstance(trellis.likelihoods, Table):
        # Nothing is computed for a block, and it must be long enough to repay its own table of counts.
        block *= 4 + len(trellis.likelihoods.values) // 2000
    plan = trellis.layout.parallel(block)
    if not len(plan.cuts):
        return Pass(trellis, plan, job).in_parallel()
    if overlap := _overlap(trellis, plan.cuts, job):
        messages = _guess(trellis, plan, overlap, job)
        for _ in range(2):  # What a whole piece has found is a far better guess.
            done = Pass(trellis, plan, job, messages).in_parallel()
            is_given_up = np.isnan(done.log_probs)[plan.cut_owners].repeat(2)
            if (_agree(messages, done.found)[: len(is_given_up)] | is_given_up).all():
                return done
            messages = done.found
            cuts = messages[: len(is_given_up)]
            with np.errstate(all="ignore"):
                cuts[1::2] /= (cuts[::2] * cuts[1::2]).sum(axis=1, keepdims=True)
    # Smoothing goes forwards twice, unless all the messages are kept at once.
    n_steps = trellis.layout.n_steps
    is_kept = job.task == SMOOTH and is_fixed and n_steps * max(trellis.n_states, 8) < _MOST_KEPT
    block = n_steps if is_kept else min(trellis.block, max(_MOST_CACHED // trellis.n_states, _OVERLAPS[0]))
    return Pass(trellis, trellis.layout.serial(int(block)), job).in_series()


def _overlap(trellis: Trellis, cuts: Indices, job: Job) -> int | None:
    """Return twice the overlap after which a few of the cuts have forgotten their start, if they do."""
    probes = cuts[:: max(_CUTS_TO_A_PROBE, len(cuts) // _MOST_PROBES)]
    lengths = _OVERLAPS.repeat(len(probes))
    forward = _forward(trellis, np.tile(probes, len(_OVERLAPS)), lengths, job)
    forward = forward.reshape(len(_OVERLAPS), len(probes), -1)
    n_enough = int(np.cumprod(_agree(forward[1:], forward[0]).all(axis=1)).sum())
    return int(_OVERLAPS[n_enough - 1]) if n_enough else None


def _forward(trellis: Trellis, cuts: Indices, lengths: Indices, job: Job) -> Floats:
    """Return the forward message that a window of each length leads to at each cut."""
    job = Job(n_threads=job.n_threads, floor=job.floor)
    return Pass(trellis, windows(cuts - lengths, lengths, trellis.block), job).in_parallel().found[::2]


def _guess(trellis: Trellis, plan: Plan, overlap: int, job: Job) -> Floats:
    """Return a table of messages, with a guess at each cut."""
    messages, lengths = trellis.messages(len(plan.cuts), plan.n_starts), np.full(len(plan.cuts), overlap)
    cuts = messages[: 2 * len(plan.cuts)]
    cuts[::2] = _forward(trellis, plan.cuts, lengths, job)
    if job.task == SMOOTH:
        after = Pass(trellis, windows(plan.cuts, lengths, trellis.block), Job(SMOOTH, job.n_threads), cuts)
        cuts[1::2] = after.in_parallel().found[1::2]
    return messages


def _agree(guesses: Floats, truths: Floats) -> Flags:
    """Say which rows are the same to rounding in every entry, down to what the kernel's floor outweighs."""
    with np.errstate(all="ignore"):
        return np.asarray((np.abs(guesses - truths) <= _TOLERANCE * truths + 1e-270).all(axis=-1))
