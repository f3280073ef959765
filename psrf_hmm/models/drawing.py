"""Drawing sequences from a model whose f runs in Python, with a stream or, for many, with branches."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from psrf_hmm.arrays import Codes, Indices
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.branches import Branches, step_cost
from psrf_hmm.models.stepping import MOST_STEPS, unended_sample
from psrf_hmm.models.stream import Stream
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state.rows import Row, rows_of

_FEWEST_BRANCHES = 64  # A step of a batch costs as much as a few dozen of a stream.
_WORK_AT_ONCE = 2e7  # For one step of a batch, in the unit of ``Branches.cost``.
_SYMBOLS_AT_ONCE = 2**22


def draw_stepwise(
    model: SequenceModel,
    n: int,
    length: int | None,
    prefix: Sequences,
    rng: np.random.Generator,
    rows: Sequence[Row],
) -> Sequences:
    """Do as ``model._sample_by_steps``, for a model with a stream and branches of its own."""
    # One sample shows sooner than a batch that the model never ends.
    n_single = n if n < _FEWEST_BRANCHES else int(length is None)
    start = _stream_after(model, prefix) if n_single else None
    pieces = [
        _draw_one(copy(start), len(prefix.alphabet), length, rng, rows) for _ in range(n_single) if start
    ]
    lengths = list(map(len, pieces))
    if n_single < n:
        root = model._branches(prefix, rows)
        affordable = int(_WORK_AT_ONCE / step_cost(root, len(prefix.alphabet)))
        size = max(
            min(affordable, _SYMBOLS_AT_ONCE // (length or max(lengths, default=0) + 1)), _FEWEST_BRANCHES
        )
        for first in range(n_single, n, size):
            codes, counts = _draw_many(model, root, min(size, n - first), length, rng)
            pieces.append(codes)
            lengths += counts.tolist()
    return Sequences(np.concatenate([prefix.codes[:0], *pieces]), offsets_of(lengths), prefix.alphabet)


def _stream_after(model: SequenceModel, history: Sequences) -> Stream:
    rows = rows_of(history) if model._input_names() else iter(())
    stream = model._stream(next(rows, None))
    for code in history.codes.tolist():
        stream._move(code, next(rows, None))
    return stream


def _draw_one(
    stream: Stream, end: int, length: int | None, rng: np.random.Generator, rows: Sequence[Row]
) -> Codes:
    codes = []
    for step in range(1, 1 + (MOST_STEPS if length is None else length)):
        bounds = stream.predict_next().cumsum()
        if (code := int(bounds.searchsorted(rng.random() * bounds[-1], "right"))) == end:
            break
        codes.append(code)
        stream._move(code, rows[min(step, len(rows) - 1)] if rows else None)
    else:
        if length is None:
            raise unended_sample()
    return np.array(codes, np.int32)


def _draw_many(
    model: SequenceModel, branches: Branches, n: int, length: int | None, rng: np.random.Generator
) -> tuple[Codes, Indices]:
    """Return the codes of ``n`` continuations, end to end, and their lengths."""
    # Where their number is known, the random numbers go to the samples as they would one by one.
    table = None if model.terminates_ or length is None else rng.random((n, length))
    going, parents = np.arange(n), np.zeros(n, np.int64)
    owners, codes = [going[:0]], [going[:0]]
    for step in range(MOST_STEPS if length is None else length):
        if step:
            branches, parents = branches.extended(parents, codes[-1]), np.arange(len(going))
        bounds = branches.distributions().cumsum(axis=1)[parents]
        levels = (rng.random(len(going)) if table is None else table[:, step]) * bounds[:, -1]
        events = (bounds <= levels[:, None]).sum(axis=1)
        goes_on = events < len(model.alphabet_)
        going, parents = going[goes_on], parents[goes_on]
        if not len(going):
            break
        owners.append(going)
        codes.append(events[goes_on])
    else:
        if length is None:
            raise unended_sample()
    owned = np.concatenate(owners)
    return np.concatenate(codes)[owned.argsort(kind="stable")].astype(np.int32), np.bincount(
        owned, minlength=n
    )
