"""Drawing sequences from a PSR, or from a PSR-f whose f is compiled, in one kernel."""

from functools import partial

import numpy as np

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.kernels.features import Reader
from psrf_hmm.kernels.psr.filtering import Filter, draw
from psrf_hmm.kernels.simd.rows import padded
from psrf_hmm.limits import memory_limit
from psrf_hmm.models.linear.exact import Sampler
from psrf_hmm.models.predictive.projection import Projection, no_reader
from psrf_hmm.models.stepping import MOST_STEPS
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import FeaturePlan


def _choices(model: Filter) -> tuple[Floats, Indices, Floats]:
    """Return the ``shares``, ``members`` and ``levels`` from which the kernel draws an event."""
    members = np.argsort(model.event_columns, kind="stable")
    columns, splits = model.event_columns[members], model.splits[members]
    before = np.cumsum(splits) - splits
    levels = columns + (before - before[np.searchsorted(columns, columns)])
    return padded(sum_by(model.event_columns, model.frequencies)[None]), members, levels


def reader_after(projection: Projection | None, course: FeaturePlan | None, prefix: Sequences) -> Reader:
    """Return the arrays with which kernels follow any projection from the end of ``prefix``."""
    return no_reader() if projection is None or course is None else projection.reader(course.after(prefix))


def predictive_sampler(model: Filter, reader: Reader, first_q: Floats) -> Sampler:
    """Return a kernel that draws from the state whose updated part is ``first_q``."""
    return partial(draw, model, reader, *_choices(model), model.new_work(), first_q, reader[2].copy())


def draw_sequences(
    sampler: Sampler,
    n: int,
    length: int | None,
    alphabet: Alphabet,
    terminates: bool,
    rng: np.random.Generator,
) -> Sequences:
    """Draw ``n`` sequences of at most ``length`` symbols, giving the kernel more room as it needs it."""
    most = memory_limit() // 16 if length is not None else min(memory_limit() // 16, n * MOST_STEPS + 10**7)
    longest = most + 1 if length is None else min(length, most + 1)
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
        complete, written = sampler(longest, rng, codes, offsets, complete, written)
        size *= 2
    return Sequences(codes[:written], offsets, alphabet)
