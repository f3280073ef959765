"""Laying sequences out for the kernels: long ones are cut into pieces, and all are grouped into blocks.

``kernels.hmm.segments`` describes segments and their table of messages. A layout depends on the data alone,
so the number of threads changes no result.
"""

from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices, frozen
from psrf_hmm.kernels.hmm.segments import END, ENTRY, EXIT, fill_segments

# The steps of a block: a slice of all the data's, or else their indices.
Steps = slice | Indices

BLOCK = 16_000  # Likelihoods are computed for about so many steps at a time, which stay in the cache.
PIECE = 2_000  # It is no power of 2, or the rows of pieces would compete for the same lines of the cache.
_FEW = 256  # The plans of so few sequences or windows are small, and are remembered.


class Block(NamedTuple):
    """Some steps, and the segments within them, longest first. ``places`` numbers those among all blocks'."""

    steps: Steps
    n_steps: int
    segments: Indices
    weights: Floats
    places: slice

    @property
    def longest(self) -> int:
        return int(self.segments[0, 1] - self.segments[0, 0])


class Plan(NamedTuple):
    """Blocks that cover some sequences.

    ``owners`` and ``weights`` are those of each segment. ``cuts`` has the step after each cut, and
    ``cut_owners`` its sequence. The table of messages has a pair of rows for each cut, and ``n_starts`` more.
    """

    blocks: list[Block]
    owners: Indices
    weights: Floats
    cuts: Indices
    cut_owners: Indices
    n_starts: int
    is_in_order: bool = False  # Whether segment n is sequence n.


class Layout:
    """Where sequences begin and end, and their positive weights. Keep one for as long as its data is used.

    With ``own_starts``, each sequence has its own start. With ``is_kept``, the other sequences are skipped.
    """

    def __init__(
        self,
        offsets: Indices,
        weights: Floats | None = None,
        own_starts: bool = False,
        is_kept: Flags | None = None,
    ) -> None:
        self.offsets = frozen(offsets, np.int64) if offsets.flags.writeable else offsets
        self.weights, self.own_starts, self._is_kept = weights, own_starts, is_kept
        self.n_sequences, self.n_steps = len(offsets) - 1, int(offsets[-1])
        # The kernels get weights of at most 1, so that their checks of underflow hold for any.
        self.heaviest = 1.0 if weights is None else float(weights.max(initial=0)) or 1.0
        self.skips = is_kept is not None
        self.trees: tuple[Any, Any] = None, None  # Some codes, and the trees of their prefixes.
        self._plans: dict[tuple[int, int], Plan] = {}

    @staticmethod
    def of(offsets: Indices, weights: Floats | None = None) -> "Layout":
        """Return the layout of these sequences. That of a few without weights is remembered."""
        is_plain = weights is None or (len(weights) == 1 and weights[0] == 1)
        if is_plain and len(offsets) <= _FEW:
            return _remembered(offsets.astype(np.int64, copy=False).tobytes())
        return Layout(offsets, weights)

    def only(self, is_kept: Flags) -> "Layout":
        return Layout(self.offsets, self.weights, self.own_starts, is_kept & (self.lengths > 0))

    @cached_property
    def lengths(self) -> Indices:
        """The length of each sequence, or 0 if it is skipped."""
        lengths = self.offsets[1:] - self.offsets[:-1]
        return lengths if self._is_kept is None else lengths * self._is_kept

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max(initial=0))

    def serial(self, block: int = BLOCK) -> Plan:
        """Return a plan whose cuts all lie between blocks, so that a block can go on from the one before."""
        return self._plan(block, block)

    def parallel(self, block: int) -> Plan:
        """Return a plan with blocks of about this size, whose pieces are to run side by side."""
        return self._plan(PIECE, block) if self.n_steps > BLOCK else self.serial(min(block, BLOCK))

    def _plan(self, piece: int, block: int) -> Plan:
        if (piece, block) not in self._plans:
            self._plans[piece, block] = self._new_plan(piece, block)
        return self._plans[piece, block]

    def _new_plan(self, piece: int, block: int) -> Plan:
        begins, lengths, owners = self.offsets[:-1], self.lengths, np.arange(self.n_sequences)
        after_cuts = owners[:0]
        if self.longest >= 2 * piece or self.skips:
            counts = np.maximum(lengths // piece, lengths > 0)  # The last piece takes the remainder.
            owners = np.repeat(owners, counts)
            ranks = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
            begins, lengths = begins[owners] + ranks * piece, lengths[owners] - ranks * piece
            after_cuts = np.flatnonzero(ranks)
            lengths[after_cuts - 1] = piece
            begins.flags.writeable = False  # Or the kernel would be compiled again.
        n_cuts = len(after_cuts)
        bounds = sorted({*begins.searchsorted(np.arange(0, self.n_steps + 1, block)).tolist(), len(begins)})
        segments = np.empty((len(begins), 4), np.int64)
        weights = np.ones(len(begins)) if self.weights is None else self.weights[owners] / self.heaviest
        cut_owners, blocks, unsorted = owners[after_cuts], [], []
        for number, (first, stop) in enumerate(pairwise(bounds)):
            own, offset = slice(first, stop), int(begins[first])
            if not fill_segments(begins[own], lengths[own], 2 * (n_cuts + number), segments[own]):
                unsorted.append(own)
            size = int(segments[stop - 1, END])
            blocks.append(Block(slice(offset, offset + size), size, segments[own], weights[own], own))
        if self.own_starts:
            segments[:, ENTRY:] = 2 * (n_cuts + owners[:, None]) + [0, 1]
        if n_cuts:
            segments[after_cuts, ENTRY] = 2 * np.arange(n_cuts)
            segments[after_cuts - 1, EXIT] = 2 * np.arange(n_cuts) + 1
        for own in unsorted:
            # Short keys are sorted far more quickly.
            keys: Any = lengths[own].astype(np.uint16 if min(self.longest, 2 * piece) < 2**16 else np.uint64)
            order = np.argsort(~keys, kind="stable")
            for column in (segments, weights, owners):
                column[own] = column[own].take(order, axis=0)
        n_starts = self.n_sequences if self.own_starts else len(blocks)
        is_in_order = not (n_cuts or unsorted or self.skips)
        return Plan(blocks, owners, weights, begins[after_cuts], cut_owners, n_starts, is_in_order)


@lru_cache(maxsize=32)
def _remembered(offsets: bytes) -> Layout:
    return Layout(np.frombuffer(offsets, np.int64))


def windows(begins: Indices, lengths: Indices, block: int) -> Plan:
    """Return a plan for windows of the data, longest first. Window n has the nth pair of messages."""
    build = _windows if len(begins) <= _FEW else _windows.__wrapped__
    return build(np.array([begins, lengths], np.int64).tobytes(), block)


@lru_cache(maxsize=8)
def _windows(key: bytes, block: int) -> Plan:
    begins, lengths = np.frombuffer(key, np.int64).reshape(2, -1)
    ends, blocks = lengths.cumsum(), []
    for first, stop in pairwise([0, *np.flatnonzero(np.diff((ends - 1) // block)) + 1, len(ends)]):
        own, sizes = slice(first, stop), lengths[first:stop]
        stops, rows = sizes.cumsum(), 2 * np.arange(first, stop)
        steps = np.repeat(begins[own] - stops + sizes, sizes) + np.arange(stops[-1])
        segments = np.column_stack([stops - sizes, stops, rows, rows + 1])
        blocks.append(Block(steps, len(steps), segments, np.ones(len(sizes)), own))
    numbers = np.arange(len(begins))
    return Plan(blocks, numbers, np.ones(len(begins)), begins, numbers, 0)
