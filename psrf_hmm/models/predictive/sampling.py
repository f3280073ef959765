"""Drawing sequences from a PSR, or from a PSR-f whose f is compiled, in one kernel."""

from functools import partial

import numpy as np

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.kernels.features import FeatureProgram
from psrf_hmm.kernels.psr.filtering import Filter, draw
from psrf_hmm.kernels.simd.rows import padded
from psrf_hmm.limits import memory_limit
from psrf_hmm.models.stepping import MOST_STEPS
from psrf_hmm.sequences.ragged import Sequences


def _choices(model: Filter) -> tuple[Floats, Indices, Floats]:
    """Return the ``shares``, ``members`` and ``levels`` from which the kernel draws an event."""
    members = np.argsort(model.event_columns, kind="stable")
    columns, splits = model.event_columns[members], model.splits[members]
    before = np.cumsum(splits) - splits
    levels = columns + (before - before[np.searchsorted(columns, columns)])
    return padded(sum_by(model.event_columns, model.frequencies)[None]), members, levels


def draw_sequences(
    model: Filter,
    program: FeatureProgram,
    first_q: Floats,
    n: int,
    length: int | None,
    prefix: Sequences,
    rng: np.random.Generator,
) -> Sequences:
    """Draw ``n`` continuations of ``prefix``, after which the updated part of the state is ``first_q``."""
    terminates = len(model.frequencies) > len(prefix.alphabet)
    most = memory_limit() // 16 if length is not None else min(memory_limit() // 16, n * MOST_STEPS + 10**7)
    longest = most + 1 if length is None else min(length, most + 1)
    entries = np.empty(program.max_nonzeros, np.int64), np.empty(program.max_nonzeros)
    memories = np.zeros((2, program.memory_size))
    state = model.new_work(), memories, *entries, first_q, prefix.codes
    shares, members, levels = _choices(model)
    sampler = partial(draw, model, program, shares, members, levels, *state, longest, rng)
    codes, offsets = np.empty(0, np.int32), np.zeros(n + 1, np.int64)
    size, complete, written = n * longest if length is not None and not terminates else 1024, 0, 0
    while complete < n:
        if written >= most:
            raise InputError(
                f"The samples had not ended after {most:,} symbols in all. Give ",
                Argument("length"),
                ", or lower ",
                Argument("n"),
                ".",
            )
        codes, earlier = np.empty(min(size, most), np.int32), codes
        codes[:written] = earlier
        complete, written = sampler(codes, offsets, complete, written)
        size *= 2
    return Sequences(codes[:written], offsets, prefix.alphabet)
