"""Running counts of data that comes in pieces. Large pieces are cut again, and counted on threads."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats
from psrf_hmm.hankel.counted.spread import Spread
from psrf_hmm.hankel.counted.totals import Scheme, add_counts, recoded
from psrf_hmm.hankel.counted.windows import (
    WindowCounts,
    WindowShape,
    count_windows,
    feature_values,
    window_bytes,
)
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.limits import check_memory, memory_limit
from psrf_hmm.sequences.joining import check_continues, join
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.chunks import Cursor, entries_per_position, has_bulk_form, moved_cursor

PART_POSITIONS = 2**20
_PART_ENTRIES = 12 * PART_POSITIONS
_MOST_TABLES = 48
_SMALL_TABLE = 2**14

Tables = tuple[WindowCounts, ...]


class OverBudget(Exception):
    """The counts have outgrown their budget. Shorter windows, or fewer positions, might not."""


class Tail(NamedTuple):
    """The last symbols of a sequence, which are all that the windows still to come can reach back to."""

    codes: Codes
    weight: float
    n_before: int = 0
    cursor: Cursor | None = None  # f before ``codes``, unless they begin the sequence
    carried: dict[str, Any] | None = None  # what ``codes`` carry, if f reads inputs or they have importance

    def place(self, shape: WindowShape) -> dict[str, Any]:
        """Return what ``count_windows`` needs to go on from here."""
        return {"n_before": self.n_before, "n_counted": max(self.n_before + len(self.codes) - shape.test, 0)}


class _Part(NamedTuple):
    """The codes from ``start`` to ``stop``, which belong to the sequences from ``first`` to ``last``."""

    first: int
    last: int
    start: int
    stop: int
    is_open: bool


@dataclass(frozen=True, eq=False)
class RunningCounts:
    """The counts of some sequences, the last of which may yet go on. It never changes.

    Attributes
    ----------
    tables : tuple of WindowCounts
        The windows that later data cannot change. Tables are merged only now and then, so that the work
        stays linear in the data.
    ending : tuple of WindowCounts
        The windows that the last sequence has only if it stops here.
    size : float
        The weighted number of positions.
    position : int
        The number of the next position in all the data.
    budget : float
        Past this many bytes, ``OverBudget`` is raised.
    part_positions : int
        The most positions to count at once, which bounds the temporary memory.
    spread : Spread
        A random sample of the sequences.
    """

    scheme: Scheme
    budget: float = inf
    tables: Tables = ()
    ending: Tables = ()
    tail: Tail | None = None
    size: float = 0.0
    longest: int = 0
    position: int = 0
    part_positions: int = PART_POSITIONS
    spread: Spread = field(default_factory=Spread)

    def add(
        self, sequences: Sequences, weights: Floats, continues: bool = False, n_threads: int = 1
    ) -> "RunningCounts":
        """Return the counts with more sequences, in the scheme's alphabet. The first may go on from ours."""
        if not len(sequences):
            return self
        tail, lengths = self.tail if continues else None, sequences.lengths
        size, longest = float(weights @ (lengths + 1)), int(lengths.max())
        if tail is not None:
            size += tail.weight * int(lengths[0]) - float(weights[0] * (lengths[0] + 1))
            longest = max(longest, tail.n_before + len(tail.codes) + int(lengths[0]))
        earlier, origin = self.tables + self.ending * (tail is None), self.position - (tail is not None)

        parts, tails = list(_parts(sequences, self.scheme, self.part_positions)), [tail]
        for part in parts:
            tails.append(self._tail_after(sequences, weights, part, tails[-1]) if part.is_open else None)

        def count(lane: tuple[Tables, int]) -> tuple[Tables, Tables]:
            tables, at = lane
            last_tail = tails[-1] if at == len(parts) - 1 else None
            counted, *ending = self._count(sequences, weights, origin, parts[at], tails[at], last_tail)
            return self._stacked((*tables, counted)), tuple(ending)

        # Each thread has a run of consecutive parts, and counts one of them in each round.
        # An interrupt therefore waits for one part at most.
        is_compiled = self.scheme.f is None or self.scheme.f._is_compiled()
        n_lanes = min(n_threads if is_compiled else 1, len(parts))
        bounds = [len(parts) * lane // n_lanes for lane in range(n_lanes + 1)]
        runs, stacks = [range(*pair) for pair in pairwise(bounds)], [earlier] + [()] * (n_lanes - 1)
        for step in range(len(runs[-1])):  # The last run is a longest one.
            lanes = [lane for lane in range(n_lanes) if step < len(runs[lane])]
            results = map_threads(count, [(stacks[lane], runs[lane][step]) for lane in lanes], n_lanes)
            for lane, (tables, _) in zip(lanes, results, strict=True):
                stacks[lane] = tables
        return replace(
            self,
            tables=self._stacked(sum(stacks, ())),
            ending=results[-1][1],
            tail=tails[-1],
            size=self.size + size,
            longest=max(self.longest, longest),
            position=origin + sequences.n_positions,
            spread=self.spread.add(sequences, weights, tail is not None),
        )

    def then(self, *others: "RunningCounts") -> "RunningCounts":
        """Return the counts of our sequences followed by theirs, which were taken by the same scheme."""
        alphabet = self.scheme.alphabet
        filled = [counts for counts in (self, *others) if counts.tail is not None] or [self]
        tables = sum((counts.tables + counts.ending for counts in filled[:-1]), ()) + filled[-1].tables
        return replace(
            self,
            tables=self._stacked(tables),
            ending=filled[-1].ending,
            tail=filled[-1].tail,
            size=sum(counts.size for counts in filled),
            longest=max(counts.longest for counts in filled),
            position=filled[-1].position,
            spread=reduce(lambda ours, theirs: ours.then(theirs.spread, alphabet), others, self.spread),
        )

    def widened(self, scheme: Scheme) -> "RunningCounts":
        """Return the same counts for a larger alphabet. Each table is recoded when it is next added up."""
        tail = self.tail
        if tail is not None:
            cursor = (
                moved_cursor(tail.cursor, scheme.f, scheme.alphabet)
                if tail.cursor and scheme.f is not None
                else None
            )
            tail = tail._replace(
                codes=recoded(tail.codes, self.scheme.alphabet, scheme.alphabet), cursor=cursor
            )
        return replace(self, scheme=scheme, tail=tail)

    def compacted(self) -> "RunningCounts":
        """Return the same counts in one table."""
        return replace(self, tables=(self._sum(self.tables),)) if self.tables else self

    def total(self) -> WindowCounts:
        """Return the counts if the last sequence stops here. Its last few windows may be listed twice."""
        return add_counts(self.compacted().tables + self.ending, self.scheme, distinct=False)

    def _tail_after(self, sequences: Sequences, weights: Floats, part: _Part, tail: Tail | None) -> Tail:
        if tail is None or part.first < part.last:
            tail = Tail(sequences.codes[:0], float(weights[part.last]))
        start = max(part.start, int(sequences.offsets[part.last]))
        piece = self._piece(sequences, part._replace(first=part.last, start=start), tail)
        (_, shape, f, _), codes = self.scheme, piece.codes
        n_passed, cursor = max(len(codes) - shape.history - shape.test, 0), tail.cursor
        if f is not None and n_passed:
            cursor = Cursor(f, cursor.states if cursor else None, _stretch(piece, 0, n_passed))
            cursor = cursor if part.stop == len(sequences.codes) else cursor.settled()
        carried = _stretch(piece, n_passed, len(codes))._carried() if piece._carried() else None
        return Tail(codes[n_passed:].copy(), tail.weight, tail.n_before + n_passed, cursor, carried)

    def _piece(self, sequences: Sequences, part: _Part, tail: Tail) -> Sequences:
        """Return the sequences of a part, the first of which goes on from ``tail``."""
        alphabet, _, f, _ = self.scheme
        inner = sequences.offsets[part.first + 1 : part.last + 1]
        if sequences._importance is None and (f is None or not f._reads_inputs()):
            codes = np.concatenate([tail.codes, sequences.codes[part.start : part.stop]])
            offsets = np.concatenate([[0], inner - part.start + len(tail.codes), [len(codes)]])
            return Sequences(codes, offsets, alphabet, sequences.terminates)
        bounds = np.concatenate([[part.start], inner, [part.stop]])
        piece = sequences._pieces(bounds[:-1], np.diff(bounds), slice(part.first, part.last + 1))
        if tail.carried is None:
            return piece
        before = Sequences(tail.codes, [0, len(tail.codes)], alphabet)._with(**tail.carried)
        check_continues(before, piece)
        return join([(before, False), (piece, True)])

    def _count(
        self,
        sequences: Sequences,
        weights: Floats,
        origin: int,
        part: _Part,
        tail: Tail | None,
        last_tail: Tail | None,
    ) -> Iterator[WindowCounts]:
        """Yield the counts of a part that goes on from ``tail``, and then the ending of ``last_tail``."""
        alphabet, shape, f, _ = self.scheme
        tail = tail or Tail(sequences.codes[:0], float(weights[part.first]))
        piece = self._piece(sequences, part, tail)
        weights = np.append(tail.weight, weights[part.first + 1 : part.last + 1])
        f_values = None if f is None else feature_values(f, piece, tail.cursor)
        chosen = self.scheme.chosen(origin + part.start + part.first - len(tail.codes), piece.n_positions)
        yield count_windows(
            piece, weights, shape, f_values, **tail.place(shape), is_open=part.is_open, chosen=chosen
        )
        if last_tail is not None:
            length = len(last_tail.codes)
            piece, weights = Sequences(last_tail.codes, [0, length], alphabet), np.array([last_tail.weight])
            piece = piece._with(**last_tail.carried or {})
            f_values = f_values and f_values._replace(values=f_values.values[-length - 1 :])
            chosen = None if chosen is None else chosen[-length - 1 :]
            yield count_windows(piece, weights, shape, f_values, **last_tail.place(shape), chosen=chosen)

    def _stacked(self, tables: Tables) -> Tables:
        """Keep the tables few: merge a table with all later ones once they are together as large as it."""
        if sum(table.n_bytes for table in tables) > min(self.budget, memory_limit()):
            return (self._sum(tables),)
        sizes = np.array([len(table.counts) + 1 for table in tables])
        later = sizes.sum() - np.cumsum(sizes)
        if len(tables) > _MOST_TABLES or (len(tables) > 1 and later[0] >= max(sizes[0], _SMALL_TABLE)):
            first = int(np.argmax(later >= sizes))
            return (*tables[:first], self._sum(tables[first:]))
        return tables

    def _sum(self, tables: Tables) -> WindowCounts:
        total = add_counts(tables, self.scheme)
        if total.n_bytes > self.budget:
            raise OverBudget
        check_memory(
            total.n_bytes,
            f"Solving {len(total.counts):,} distinct windows of {total.shape.width:,} symbols",
            "Start again with a lower history_length or test_length.",
        )
        return total


def _stretch(one: Sequences, start: int, stop: int) -> Sequences:
    """Return a stretch of a lone sequence."""
    if one._carried():
        return one._pieces(np.array([start]), np.array([stop - start]), [0])
    return Sequences(one.codes[start:stop], [0, stop - start], one.alphabet)


def _parts(sequences: Sequences, scheme: Scheme, part_positions: int) -> Iterator[_Part]:
    """Cut the data into parts whose temporary arrays are of a bounded size."""
    entries = scheme.shape.width // 4 + (0 if scheme.f is None else entries_per_position(scheme.f))
    most = memory_limit() // window_bytes(1, scheme.shape)
    size = max(min(part_positions, _PART_ENTRIES // max(entries, 1), most // 2), 1)
    offsets, may_cut = sequences.offsets, scheme.f is None or not has_bulk_form(scheme.f)
    first, start = 0, 0
    if sequences.n_positions > size:
        first_positions = offsets + np.arange(len(offsets))
        for position in range(size, sequences.n_positions, size):
            sequence = int(np.searchsorted(first_positions, position, "right")) - 1
            stop = position - sequence if may_cut else int(offsets[sequence])
            is_open = stop > offsets[sequence]
            if is_open or sequence > first:
                yield _Part(first, sequence - 1 + int(is_open), start, stop, bool(is_open))
                first, start = sequence, stop
    yield _Part(first, len(sequences) - 1, start, len(sequences.codes), True)
