"""Laying sequences out for the E-step: short ones as trees of prefixes, and long ones in pieces."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices
from psrf_hmm.kernels.hmm import seams
from psrf_hmm.kernels.hmm.em import GOES_UP
from psrf_hmm.kernels.hmm.prefix_trees import BOTTOM, ENTRY, EXIT, ROOT, TOP, build_trees, read_keys
from psrf_hmm.kernels.simd.level_writer import TILE_ROWS
from psrf_hmm.sequences.ragged import Sequences

_TREE_SYMBOLS = 2048  # Trees are small, so that their rows stay in the cache.
_SEQUENCES_PER_TREE = 16
_MOST_TREE_SYMBOLS = 8192
SPAN_NODES = 16_384
_LONGEST_UNCUT = SPAN_NODES // TILE_ROWS
_PIECE = 1024
_UNCUT_SPAN = 2048  # These spans are computed twice anyway, so they may as well fit in the cache.
_LEAST_OVERLAP, _MOST_OVERLAP = 32, _PIECE // 2
_MOST_PATIENCE = 64
# Work is measured as n_nodes * (n_states + 8) ** 2. A thread does about 2e10 of it in a second.
_WORK_WORTH_A_THREAD = 1e7
_WORK_PER_CALL = 4e9  # Ctrl-C gets through between calls.


class Stretches(NamedTuple):
    """Runs of codes, none of which is empty."""

    starts: Indices
    ends: Indices
    weights: Floats

    def at(self, chosen: Any) -> "Stretches":
        return Stretches(self.starts[chosen], self.ends[chosen], self.weights[chosen])


class Trees(NamedTuple):
    """The arrays that ``kernels.hmm.prefix_trees`` describes and fills."""

    parents: Codes
    symbols: Codes
    passing: Floats
    stopping: Floats
    levels: Indices
    is_plain: Flags


class Forest:
    """The trees of some stretches, and the order in which to visit their spans.

    With ``own_roots``, each stretch has its own row among the first seams. If they also ``go_on``, they do
    not stop, they are equally long, and their last nodes have the remaining seams.
    """

    def __init__(
        self,
        sequences: Sequences,
        stretches: Stretches,
        own_roots: bool = False,
        go_on: bool = False,
        span_nodes: int = SPAN_NODES,
    ) -> None:
        lengths = stretches.ends - stretches.starts
        n, total = len(lengths), int(lengths.sum())
        size = max(_TREE_SYMBOLS, min(_SEQUENCES_PER_TREE * total // max(n, 1), _MOST_TREE_SYMBOLS))
        firsts = np.searchsorted(np.cumsum(lengths) - lengths, np.arange(0, total, size))
        bounds = np.unique(np.append(np.minimum(firsts + -firsts % TILE_ROWS, n), n))
        self.n_trees = n_trees = len(bounds) - 1
        n_roots = np.diff(bounds) if own_roots else np.ones(n_trees, np.int64)
        roots = _count_within(n_roots) if own_roots else np.zeros(n, np.int64)
        self.n_roots = n if own_roots else n_trees
        most_nodes = total + self.n_roots
        levels = np.zeros(int(np.maximum.reduceat(lengths, bounds[:-1]).sum()) + 2 * n_trees, np.int64)
        (parents, symbols), (passing, stopping) = (
            np.zeros((2, most_nodes), np.int32),
            np.zeros((2, most_nodes)),
        )
        self.trees = Trees(parents, symbols, passing, stopping, levels, np.zeros(len(levels), bool))
        spans = np.empty((total // span_nodes + n_trees, 5), np.int64)
        used_up = stretches.starts.copy(), stretches.ends.copy(), stretches.weights.copy(), roots
        sizes = bounds, n_roots, len(sequences.alphabet), span_nodes
        n_spans = build_trees(*(sequences.codes, *used_up, *sizes, *self.trees, spans))
        self.spans = spans = spans[:n_spans]
        tops, reaches = levels[spans[:, TOP]], levels[spans[:, BOTTOM] + 1]
        is_last = np.append(tops[1:] == 0, True)[:n_spans]
        widths = (reaches - levels[spans[:, BOTTOM]]) * (go_on | ~is_last)
        spans[:, EXIT] = np.where(widths, self.n_roots + np.cumsum(widths) - widths, -1)
        spans[1:, ENTRY] = spans[:-1, EXIT]
        spans[tops == 0, ENTRY] = np.cumsum(n_roots) - n_roots
        if go_on:
            self.trees.stopping[
                np.repeat(spans[:, ROOT] + reaches - widths, widths) + _count_within(widths)
            ] = 0
        self.n_seams, self.n_nodes = self.n_roots + int(widths.sum()), int(reaches[is_last].sum())
        self._sizes, self._is_last = reaches - tops, is_last
        self.largest_span, self.breadth = int(self._sizes.max(initial=0)), int(np.diff(levels).max(initial=0))
        self._plans: dict[tuple[int, bool, int], list[list[Indices]]] = {}

    def plan(self, n_states: int, goes_up: bool, n_threads: int) -> list[list[Indices]]:
        """Return the visits in rounds, each of one kernel call per thread. A tree stays with one thread."""
        key = n_states, goes_up, n_threads
        if key not in self._plans:
            numbers, visits = self._visits(goes_up)
            work = self._sizes[numbers] * (n_states + 8) ** 2
            n_threads = min(n_threads, self.n_trees) if work.sum() > _WORK_WORTH_A_THREAD else 1
            owners = np.cumsum(np.diff(visits[:, ROOT], prepend=0) > 0) * n_threads // max(self.n_trees, 1)
            shares = [(visits[owners == n], np.cumsum(work[owners == n])) for n in range(n_threads)]
            limits = np.arange(_WORK_PER_CALL, max(done.max(initial=0) for _, done in shares), _WORK_PER_CALL)
            calls = [np.split(own, np.searchsorted(done, limits)) for own, done in shares]
            self._plans[key] = [list(calls_at_once) for calls_at_once in zip(*calls, strict=True)]
        return self._plans[key]

    def _visits(self, goes_up: bool) -> tuple[Indices, Indices]:
        """Only one span's rows are held. So a tree's spans are passed down in turn, and again in reverse."""
        down = np.flatnonzero(~(self._is_last & goes_up))
        numbers = np.append(down, np.arange(len(self.spans) * goes_up)[::-1])
        visits = np.column_stack([self.spans[numbers], numbers, np.zeros_like(numbers)])
        visits[len(down) :, GOES_UP] = 1
        order = np.argsort(visits[:, ROOT], kind="stable")
        return numbers[order], visits[order]


class Pieces:
    """Long sequences, cut so that the pieces of one can be worked on side by side and in several threads.

    A chain forgets, so the vectors at a cut can be guessed from an ``overlap`` on either side. The pieces
    then show whether each guess was right. If one was not, the overlap grows. Beyond its limit the
    sequences are taken ``whole``. The model changes from call to call, so a shorter one is tried at times.
    """

    def __init__(self, sequences: Sequences, long: Stretches) -> None:
        self._sequences, self._long = sequences, long
        owners, heads, has_seam = seams.cut(long.starts, long.ends, _PIECE)
        pieces, goes_on = long.at(owners)._replace(starts=heads), np.append(has_seam[1:], False)
        self._cuts, self._weights = heads[has_seam], pieces.weights[has_seam]
        self.inner = Forest(
            sequences, pieces.at(goes_on)._replace(ends=self._cuts), own_roots=True, go_on=True
        )
        self.last = Forest(sequences, pieces.at(~goes_on), own_roots=True)
        # Number the pieces of ``inner`` and then those of ``last``. Piece n ends at cut n.
        numbers = np.argsort(np.argsort(~goes_on, kind="stable"))
        self.firsts, self.after_cuts = numbers[~has_seam], numbers[has_seam]
        self._overlaps: dict[tuple[int, bool], Forest] = {}
        self._overlap, self._patience, self._n_calls = _LEAST_OVERLAP, 4, 0
        self.is_trusted = False  # Whether this overlap was enough the last time.

    @cached_property
    def whole(self) -> Forest:
        return Forest(self._sequences, self._long, span_nodes=_UNCUT_SPAN)

    def are_worth_a_try(self) -> bool:
        """Settle the overlap for one try, and say whether it is within its limit."""
        self._n_calls += 1
        if self._n_calls > self._patience and self._overlap > _LEAST_OVERLAP:
            self._overlap, self._n_calls, self.is_trusted = self._overlap // 2, 0, False
        return self._overlap <= _MOST_OVERLAP

    def overlap(self, is_before: bool) -> Forest:
        """Return the forest of what comes just before the cuts, or just after them."""
        key, starts = (self._overlap, is_before), self._cuts - self._overlap * is_before
        if key not in self._overlaps:
            stretches = Stretches(starts, starts + self._overlap, self._weights)
            self._overlaps[key] = Forest(self._sequences, stretches, own_roots=True, go_on=is_before)
        return self._overlaps[key]

    def accept(self, guessed: Floats, found: Floats) -> bool:
        """Return whether these vectors at the cuts agree, but for scale. If not, lengthen the overlap."""
        with np.errstate(all="ignore"):
            guessed, found = (rows / rows.sum(axis=1, keepdims=True) for rows in (guessed, found))
        self.is_trusted = bool(seams.agree(guessed, found).all())
        if not self.is_trusted:
            self._overlap, self._n_calls = 2 * self._overlap, 0
            self._patience = min(2 * self._patience, _MOST_PATIENCE)
        return self.is_trusted


def short_and_long(sequences: Sequences, weights: Floats) -> tuple[Stretches, Stretches]:
    """Return the sequences that are not empty, sorted by prefix: those to leave whole, and those to cut."""
    order = _by_prefix(sequences)
    offsets = sequences.offsets
    every = Stretches(offsets[order], offsets[order + 1], np.asarray(weights, np.float64)[order])
    lengths = every.ends - every.starts
    is_long = lengths > _LONGEST_UNCUT
    if lengths[is_long].sum() <= SPAN_NODES:
        return every, every.at(slice(0))
    return every.at(~is_long), every.at(is_long)


def _count_within(sizes: Indices) -> Indices:
    """Count from 0 within each of some groups."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def _by_prefix(sequences: Sequences) -> Indices:
    """Return the non-empty sequences, sorted by as many of their first symbols as are likely to be shared."""
    lengths, base = sequences.lengths, len(sequences.alphabet) + 2
    longest, per_key = int(lengths.max(initial=0)), int(62 / np.log2(base))

    def read(first: int) -> Indices:
        keys = np.empty(len(sequences), np.int64)
        read_keys(sequences.codes, sequences.offsets, first, min(first + per_key, longest), base, keys)
        return keys

    keys = read(0)
    order = np.argsort(keys)
    if longest > per_key and not np.diff(keys[order]).all():
        order = np.lexsort([read(2 * per_key), read(per_key), keys])
    return order[len(order) - np.count_nonzero(lengths) :]
