"""Adding up the counts of data that comes in pieces. Large pieces are cut again, and counted on threads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import islice
from math import inf
from operator import add, call
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from psrf_hmm.arrays import Codes, Flags, Floats, Indices, sum_by
from psrf_hmm.hankel.counted.row_sums import sum_rows
from psrf_hmm.hankel.counted.spread import Spread
from psrf_hmm.hankel.counted.windows import (
    WindowCounts,
    WindowFeatures,
    WindowShape,
    count_windows,
    distinct_windows,
    feature_values,
    window_bytes,
)
from psrf_hmm.kernels.psr.counting import GOLDEN, N_MARKS
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.limits import check_memory, memory_limit
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.joining import check_continues, join
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.chunks import Cursor, entries_per_position, has_bulk_form, moved_columns, moved_cursor

PART_POSITIONS = 2**20
_PART_ENTRIES = 12 * PART_POSITIONS
_MOST_TABLES = 48
_SMALL_TABLE = 2**14

Tables = tuple[WindowCounts, ...]


class Scheme(NamedTuple):
    """What is counted: windows of one shape and a bound f, at one position in ``thinning``."""

    alphabet: Alphabet
    shape: WindowShape
    f: StateFunction | None
    thinning: int = 1

    def chosen(self, first: int, count: int) -> Flags | None:
        """Mark the positions to count. Golden-ratio steps spread them evenly, in step with no cycle."""
        if self.thinning == 1:
            return None
        return np.arange(first, first + count, dtype=np.uint64) * GOLDEN < np.uint64(2**64 // self.thinning)


def _recoded(tokens: Codes, old: Alphabet, new: Alphabet) -> Codes:
    """Return tokens in an alphabet that has all the old labels. Marks and gaps stay."""
    if old == new:
        return tokens
    return np.array([*map(new.code, old), *range(-N_MARKS, 0)], np.int32)[tokens]


def add_counts(tables: Sequence[WindowCounts], scheme: Scheme, distinct: bool = True) -> WindowCounts:
    """Return the counts of all the data, as one pass over the parts in this order would give them.

    Without ``distinct``, a window may be listed more than once, which changes no solution.
    """
    alphabet, shape, f, _ = scheme
    if len(tables) == 1 and tables[0].alphabet == alphabet:
        return tables[0]
    tokens = np.concatenate([_recoded(table.tokens, table.alphabet, alphabet) for table in tables])
    counts = np.concatenate([table.counts for table in tables])
    features = None if f is None else _stacked_features(tables, f, alphabet)
    if distinct:
        starts = np.arange(0, tokens.size, shape.width)
        numbers, tokens = distinct_windows(tokens.ravel(), starts, shape.width, len(alphabet))
        counts = sum_by(numbers, counts)
        if features is not None:
            sums = sum_rows(features.sums, numbers, len(tokens), np.ones(len(numbers)))
            features = features._replace(sums=sums)
    return WindowCounts(alphabet, shape, tokens, counts, features)


def _stacked_features(tables: Sequence[WindowCounts], f: StateFunction, alphabet: Alphabet) -> WindowFeatures:
    parts = [table.features for table in tables if table.features is not None]
    own_columns = [
        part.columns if table.alphabet == alphabet else moved_columns(part.f, f, part.columns)
        for part, table in zip(parts, tables, strict=True)
    ]
    columns = np.unique(np.concatenate(own_columns))
    _, _, sums, inner, ends, extremes = zip(*map(partial(_placed, columns), parts, own_columns), strict=True)
    if 2 * sum(part.sums.size for part in parts) >= len(columns) * sum(each.shape[0] for each in sums):
        stacked = np.vstack([each if isinstance(each, np.ndarray) else each.toarray() for each in sums])
    else:
        stacked = vstack(list(map(csr_array, sums)), format="csr")
    widest = None if f._is_bounded() else np.sort(np.vstack(extremes), axis=0)[[0, -1]]
    return WindowFeatures(f, columns, stacked, reduce(add, inner), reduce(add, ends), widest)


def _placed(columns: Indices, part: WindowFeatures, own: Indices) -> WindowFeatures:
    """Return the sums of a part, whose columns are ``own``, with zeros in the rest of ``columns``."""
    if np.array_equal(own, columns):
        return part
    moves = eye_array(len(columns), format="csr")[np.searchsorted(columns, own)]
    inner, ends = (csr_array(moves.T @ each @ moves) for each in (part.inner_moments, part.end_moments))
    extremes = None if part.extremes is None else part.extremes @ moves
    return WindowFeatures(part.f, columns, csr_array(part.sums) @ moves, inner, ends, extremes)


class OverBudget(Exception):
    """The counts have outgrown their budget. Shorter windows, or fewer positions, might not."""


class Tail(NamedTuple):
    """The last symbols of a sequence, which are all that the windows still to come can reach back to."""

    sequence: Sequences  # with its weight
    n_before: int  # how many symbols came before these
    cursor: Cursor | None  # f after those symbols, if there are any


class _Part(NamedTuple):
    """Sequences to count at once. They begin with the tail ``before``, and may go on from ``after``."""

    sequences: Sequences
    position: int  # the number of their first position in all the data
    before: Tail | None
    after: Tail | None
    is_last: bool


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
    position: int = 0
    part_positions: int = PART_POSITIONS
    spread: Spread = field(default_factory=Spread)

    def add(
        self, sequences: Sequences, weights: Floats, continues: bool = False, n_threads: int = 1
    ) -> "RunningCounts":
        """Return the counts with more sequences, in the scheme's alphabet. The first may go on from ours."""
        if not len(sequences):
            return self
        tail, lengths, f = self.tail if continues else None, sequences.lengths, self.scheme.f
        size = float(weights @ (lengths + 1))
        if tail is not None:  # The first sequence keeps its weight, and one of its positions is not new.
            size += tail.sequence._without_weights()[1][0] * lengths[0] - weights[0] * (lengths[0] + 1)
        tables, origin = self.tables + self.ending * (tail is None), self.position - (tail is not None)
        parts = self._parts(sequences._with(weights=weights), tail, origin)
        n_threads = n_threads if f is None or f._is_compiled() else 1
        # Each round merges the earlier tables while it counts more parts. Ctrl-C waits for one round.
        while batch := list(islice(parts, n_threads)):
            jobs = [partial(self._count, part) for part in batch]
            *counted, tables = map_threads(call, [*jobs, partial(self._stacked, tables)], n_threads)
            tables, last = tables + tuple(each[0] for each in counted), batch[-1]
        return replace(
            self,
            tables=self._stacked(tables),
            ending=counted[-1][1:],
            tail=last.after,
            size=self.size + size,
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
            position=filled[-1].position,
            spread=reduce(lambda ours, theirs: ours.then(theirs.spread, alphabet), others, self.spread),
        )

    def widened(self, alphabet: Alphabet, f: StateFunction | None) -> "RunningCounts":
        """Return the same counts for a larger alphabet. Each table is recoded when it is next added up."""
        if (tail := self.tail) is not None:
            cursor = None if f is None or tail.cursor is None else moved_cursor(tail.cursor, f, alphabet)
            tail = Tail(tail.sequence.recode(alphabet), tail.n_before, cursor)
        return replace(self, scheme=self.scheme._replace(alphabet=alphabet, f=f), tail=tail)

    def compacted(self) -> "RunningCounts":
        """Return the same counts in one table."""
        return replace(self, tables=(self._sum(self.tables),)) if self.tables else self

    def total(self) -> WindowCounts:
        """Return the counts if the last sequence stops here. Its last few windows may be listed twice."""
        return add_counts(self.compacted().tables + self.ending, self.scheme, distinct=False)

    def _parts(self, data: Sequences, tail: Tail | None, origin: int) -> Iterator[_Part]:
        """Cut the data into parts whose temporary arrays are of a bounded size."""
        (_, shape, f, _), offsets = self.scheme, data.offsets
        if data._importance is None and (f is None or not f._reads_inputs()):
            data = data._with(**dict.fromkeys(data._carried()))
        entries = shape.width // 4 + (0 if f is None else entries_per_position(f))
        affordable = min(_PART_ENTRIES // max(entries, 1), memory_limit() // window_bytes(2, shape))
        most = max(min(self.part_positions, affordable), 1)
        firsts, first, start = offsets + np.arange(len(offsets)), 0, 0
        for position in [*range(most, data.n_positions - 1, most), data.n_positions - 1]:
            owner, is_last = int(firsts.searchsorted(position, "right")) - 1, position == data.n_positions - 1
            stop = position - owner if is_last or f is None or not has_bulk_form(f) else int(offsets[owner])
            is_open = is_last or bool(stop > offsets[owner])
            if is_open or owner > first:
                piece = _stretch(data, slice(first, owner + is_open), start, stop)
                if tail is not None:
                    check_continues(tail.sequence, piece)
                    piece = join([(tail.sequence, False), (piece, True)])
                    start -= len(tail.sequence.codes)
                after = self._tail_of(piece, tail) if is_open else None
                yield _Part(piece, origin + start + first, tail, after, is_last)
                first, start, tail = owner, stop, after

    def _tail_of(self, piece: Sequences, before: Tail | None) -> Tail:
        """Return the tail of the last sequence of a piece that begins with ``before``."""
        (_, shape, f, _), (start, stop) = self.scheme, piece.offsets[-2:].tolist()
        n_before, cursor = before[1:] if before and len(piece) == 1 else (0, None)
        last, cut = slice(len(piece) - 1, len(piece)), max(stop - shape.history - shape.test, start)
        if f is not None and cut > start:
            cursor = Cursor(f, cursor.states if cursor else None, _stretch(piece, last, start, cut))
        return Tail(_stretch(piece, last, cut, stop), n_before + cut - start, cursor)

    def _count(self, part: _Part) -> Tables:
        """Return the counts of a part and, for the last, those that it has only if it stops there."""
        (_, shape, f, _), (piece, position, before, after, is_last) = self.scheme, part
        values = None if f is None else feature_values(f, piece, before.cursor if before else None)
        chosen = self.scheme.chosen(position, piece.n_positions)

        def count(sequences: Sequences, tail: Tail | None, is_open: bool) -> WindowCounts:
            rows = slice(piece.n_positions - sequences.n_positions, None)
            own = values._replace(values=values.values[rows]) if values and rows.start else values
            n_before, length = (tail.n_before, len(tail.sequence.codes)) if tail else (0, 0)
            skipped = n_before, max(n_before + length - shape.test, 0)
            marks = None if chosen is None else chosen[rows]
            return count_windows(*sequences._without_weights(), shape, own, *skipped, is_open, marks)

        counted = count(piece, before, after is not None)
        return (counted, count(after.sequence, after, False)) if after and is_last else (counted,)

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
        what = f"Solving {len(total.counts):,} distinct windows of {total.shape.width:,} symbols"
        check_memory(total.n_bytes, what, "Start again with a lower history_length or test_length.")
        return total


def _stretch(data: Sequences, owners: slice, start: int, stop: int) -> Sequences:
    """Return a copy of the steps from ``start`` to ``stop``, which lie in the sequences ``owners``."""
    bounds = np.concatenate([[start], data.offsets[owners][1:], [stop]])
    if data._carried():
        return data._pieces(bounds[:-1], np.diff(bounds), owners)
    codes = data.codes[start:stop].copy()
    return data._adopting(codes=codes, offsets=bounds - start, **data._of_sequences(owners))
