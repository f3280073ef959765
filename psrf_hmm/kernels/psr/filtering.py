"""Filtering and sampling with a predictive state."""

from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.features import Reader, advance_features, project
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.psr.steps import copy_row, count_reached, move, read_out
from psrf_hmm.kernels.simd.rows import padded, zero_rows

# The rows of ``work`` are the state before and after a step, in either order, and then the cut raw weights.
RAW = 2

# What ``Filter.arrays`` gives.
Predictive = tuple[
    Floats, Floats, Floats, Floats, Indices, Floats, float, float, float, float, Floats, Floats
]


class Filter(NamedTuple):
    """The parameters of a PSR-f. The state is ``b = [q; 0] + [0; Wᵀf]``, and only q is updated.

    ``moves``, ``weighing`` and ``resets`` are widened with zeros to whole vectors. A gap is the last code.
    Each event has a column of ``weighing``: first the symbols with an operator of their own, then any classes
    of rare symbols, then the end. The state after a rare symbol is its row of ``resets``.
    """

    start: Floats  # (n_updated,)
    moves: Floats  # ((n_own + 1) * rank, n_updated), the transposed operators and the sum of all
    weighing: Floats  # (rank, n_columns)
    resets: Floats  # (n_symbols + 1, n_updated), the mean state after each code
    f_columns: Indices  # (m,)
    f_weights: Floats  # (m, d)
    frequencies: Floats  # (n_events,)
    floor: float
    damping: float
    caution: float
    zero: float  # a raw weight up to this is rounding error
    event_columns: Indices  # (n_events,)
    splits: Floats  # (n_events,), each event's share of its column
    leaders: Indices  # (n_columns,), the most frequent event of each column, in increasing order

    @property
    def operators(self) -> Floats:
        return self.moves.reshape(
            len(self.moves) // len(self.weighing), len(self.weighing), self.moves.shape[1]
        )[:-1, :, : len(self.start)].mT

    @property
    def readout(self) -> Floats:
        return self.weighing[:, : len(self.leaders)]

    @property
    def fallbacks(self) -> Floats:
        return self.resets[:, : len(self.start)]

    def new_work(self) -> Floats:
        return zero_rows(RAW + 1, max(self.weighing.shape))

    def arrays(self, states: Floats) -> Predictive:
        """Return what steps ``states`` (n, rank). Numba takes a plain tuple far faster than a named one."""
        tables = self.moves, self.weighing, self.resets, self.frequencies, self.event_columns, self.splits
        return *tables, self.floor, self.damping, self.caution, self.zero, self.new_work(), states

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may be opened where vectors have another width."""
        return _padded_again, tuple(self)


def _padded_again(*fields: Any) -> Filter:
    old = Filter(*fields)
    moves = padded(old.moves[:, : len(old.start)])
    return old._replace(moves=moves, weighing=padded(old.readout), resets=padded(old.fallbacks))


@inlined
def _load_state(q: Floats, rank: int, work: Floats, row: int) -> None:
    copy_row(work, row, q, 0, len(q))
    for j in range(len(q), rank):
        work[row, np.uint64(j)] = 0.0


@inlined
def _add_feature(f_weights: Floats, feature: int, value: float, rank: int, work: Floats, row: int) -> None:
    first = rank - f_weights.shape[1]
    for j in range(f_weights.shape[1]):
        work[np.uint64(row), np.uint64(first + j)] += value * f_weights[np.uint64(feature), j]


@inlined
def _weight_of_any(weighing: Floats, event_columns: Indices, n_symbols: int, work: Floats, row: int) -> float:
    weight, stop = 0.0, event_columns[n_symbols] if len(event_columns) > n_symbols else weighing.shape[1]
    for j in range(len(weighing)):
        for column in range(np.uint64(stop)):
            weight += work[row, j] * weighing[j, column]
    return weight


@inlined
def _update(
    moves: Floats,
    resets: Floats,
    rank: int,
    slot: int,
    code: int,
    weight: float,
    pull: float,
    work: Floats,
    row: int,
) -> None:
    """Condition on a code of the given raw weight, pulled towards the mean state after that code.

    ``slot`` is the place of its operator, or -1 if it has none. ``[q; 0]`` goes to row ``1 - row``.
    """
    is_safe = slot >= 0 and move(work, row, rank, moves, slot, resets, code, pull, 1.0 / (weight + pull))
    if not (is_safe and weight > 0.0):
        copy_row(work, 1 - row, resets, code, resets.shape[1])
    for j in range(resets.shape[1], rank):
        work[1 - row, np.uint64(j)] = 0.0


@borrowing_kernel
def run_filter(
    model: Filter,
    codes: Codes,
    offsets: Indices,
    f_pointers: Indices | None,
    f_rows: Indices,
    f_values: Floats,
    work: Floats,
    lasts: Floats,
    hits: Floats,
    totals: Floats,
    guesses: Codes | None,
    states: Floats,
) -> int:
    """Filter each sequence from ``model.start``, and return how many predictions were repaired.

    At each position ``hits`` gets the cut raw weight of the event and ``totals`` that of all events, each
    with its share of what ``caution`` adds to the floor.
    ``states`` and ``lasts`` (each sequence's last updated state) are filled unless they are empty. f is a
    sparse matrix with a row per position. Where ``f_pointers`` or ``guesses`` is None, Numba leaves out the
    code for it.
    """
    moves, weighing, resets, f_weights = model.moves, model.weighing, model.resets, model.f_weights
    start, frequencies = model.start, model.frequencies
    n_symbols, n_events, rank = len(resets) - 1, len(frequencies), len(weighing)
    event_columns, splits, leaders = model.event_columns, model.splits, model.leaders
    n_own = len(moves) // rank - 1
    n_repairs = row = 0
    spent, f_cost = 0, rank * len(f_rows) // (len(hits) + 1)
    for sequence in range(len(offsets) - 1):
        _load_state(start, rank, work, row)
        stop = offsets[sequence + 1]
        for index in range(offsets[sequence], stop + 1):
            spent = poll(spent, rank * (rank + weighing.shape[1]) + f_cost)
            if spent < 0:
                return reraise()
            position = np.uint64(index + sequence)
            event = codes[np.uint64(index)] if index < stop else n_symbols
            if index == stop and len(lasts):
                copy_row(lasts, sequence, work, row, lasts.shape[1])
            if event >= n_events and guesses is None and len(states) == 0:
                hits[position] = 0.0
                totals[position] = 1.0
                break
            if f_pointers is not None:
                for entry in range(f_pointers[position], f_pointers[index + sequence + 1]):
                    _add_feature(f_weights, f_rows[entry], f_values[entry], rank, work, row)
            total, cut = read_out(work, row, RAW, weighing, model.zero)
            scored = 0 <= event < n_events
            column = event_columns[np.uint64(event)] if scored else 0
            weight = work[RAW, np.uint64(column)] if scored else 0.0
            doubt, share = model.caution * cut, frequencies[np.uint64(event)] if scored else 1.0
            hits[position] = weight * splits[np.uint64(event)] + doubt * share if scored else 0.0
            totals[position] = total + doubt
            n_repairs += scored & ((cut > 1e-9) | (not total > 0.0))
            if guesses is not None:
                best = -1.0
                for place in range(len(leaders)):
                    candidate = np.uint64(leaders[place])
                    floored = work[RAW, np.uint64(event_columns[candidate])] * splits[candidate]
                    floored += (model.floor + doubt) * frequencies[candidate]
                    if floored > best:
                        best = floored
                        guesses[position] = candidate
            if len(states):
                copy_row(states, position, work, row, rank)
            if index == stop:
                break
            if event >= 0:
                slot = column if column < n_own else -1
            else:
                end = work[RAW, len(leaders) - 1] + doubt * frequencies[-1] if n_events > n_symbols else 0.0
                hits[position], slot, event = total + doubt - end, n_own, n_symbols
                weight = _weight_of_any(weighing, event_columns, n_symbols, work, row)
            _update(moves, resets, rank, slot, event, weight, (model.damping + doubt) * share, work, row)
            row = 1 - row
    return n_repairs


@borrowing_kernel
def predict_predictive(arrays: Predictive, distributions: Floats) -> None:
    """Fill a row of ``distributions`` for each state."""
    _, weighing, _, frequencies, event_columns, splits, floor, _, caution, zero, work, states = arrays
    for i in range(len(states)):
        copy_row(work, 0, states, i, states.shape[1])
        total, cut = read_out(work, 0, RAW, weighing, zero)
        total += caution * cut
        for event in range(len(frequencies)):
            weight = work[RAW, np.uint64(event_columns[event])] * splits[event]
            weight += (floor + caution * cut) * frequencies[event]
            distributions[i, event] = weight / (total + floor) if 0.0 < total < np.inf else frequencies[event]


@borrowing_kernel
def step_predictive(arrays: Predictive, codes: Indices) -> None:
    """Turn each state, in place, into ``[q; 0]`` after its code."""
    moves, weighing, resets, frequencies, event_columns, _, _, damping, caution, zero, work, states = arrays
    n_symbols, rank = len(resets) - 1, len(weighing)
    n_own = len(moves) // rank - 1
    for i in range(len(states)):
        copy_row(work, 0, states, i, rank)
        code, pull = codes[i], damping + caution * read_out(work, 0, RAW, weighing, zero)[1]
        if code < 0:
            slot, code = n_own, n_symbols
            weight = _weight_of_any(weighing, event_columns, n_symbols, work, 0)
        else:
            column = event_columns[code]
            slot = column if column < n_own else -1
            weight, pull = work[RAW, column], pull * frequencies[code]
        _update(moves, resets, rank, slot, code, weight, pull, work, 0)
        copy_row(states, i, work, 1, rank)


@inlined
def draw_column(
    work: Floats, shares: Floats, n_columns: int, total: float, floor: float, uniform: float
) -> int:
    if not (total > 0.0 and total + floor < np.inf):
        total, floor = 0.0, 1.0
        for j in range(n_columns):
            work[RAW, j] = 0.0
    column = min(count_reached(work, RAW, shares, floor, uniform * (total + floor)), n_columns - 1)
    # Rounding may land on a column that has no weight. The nearest one before it serves.
    for _ in range(n_columns):
        if work[RAW, np.uint64(column)] + floor * shares[0, np.uint64(column)] > 0.0:
            break
        column = column - 1 if column else n_columns - 1
    return column


@borrowing_kernel
def draw(
    model: Filter,
    reader: Reader,
    shares: Floats,
    members: Indices,
    levels: Floats,
    work: Floats,
    first_q: Floats,
    opening: Floats,
    length: int,
    rng: np.random.Generator,
    codes: Codes,
    offsets: Indices,
    first: int,
    written: int,
) -> tuple[int, int]:
    """Sample from the updated state ``first_q`` and f's memory ``opening``, as in ``kernels.hmm.sampling``.

    ``shares`` is the frequencies of the columns as one row of whole vectors. ``members`` lists the events by
    column, and ``levels`` is where each begins: its column plus the splits before it there. ``work`` and f's
    memory in ``reader`` hold the state between calls.
    """
    moves, weighing, resets = model.moves, model.weighing, model.resets
    frequencies, f_columns = model.frequencies, model.f_columns
    n_symbols, n_columns, rank, row = len(resets) - 1, len(model.leaders), len(weighing), 0
    n_own = len(moves) // rank - 1
    instructions, numbers, memory = reader[0], reader[1], reader[2]
    spent, f_cost = 0, len(memory) ** 2 + len(reader[3]) * (rank + len(memory))
    for sequence in range(first, len(offsets) - 1):
        if written == offsets[sequence]:
            _load_state(first_q, rank, work, row)
            for i in range(len(memory)):
                memory[i] = opening[i]
        while written - offsets[sequence] < length:
            spent = poll(spent, rank * (rank + weighing.shape[1]) + f_cost)
            if spent < 0:
                return reraise()
            if written == len(codes):
                for j in range(rank):
                    work[0, j] = work[row, j]
                return sequence, written
            uniform = rng.random()
            if len(f_columns):
                project(work[row, :rank], *reader)
            total, cut = read_out(work, row, RAW, weighing, model.zero)
            doubt = model.caution * cut
            column = place = draw_column(work, shares, n_columns, total, model.floor + doubt, uniform)
            if column >= n_own and n_own < n_symbols:
                level = min(column + rng.random(), np.nextafter(column + 1.0, 0.0))
                place = int(np.searchsorted(levels, level, side="right")) - 1
            event = members[np.uint64(place)]
            if event == n_symbols:
                break
            codes[written] = event
            written += 1
            pull = (model.damping + doubt) * frequencies[np.uint64(event)]
            slot = column if column < n_own else -1
            _update(moves, resets, rank, slot, event, work[RAW, np.uint64(column)], pull, work, row)
            row = 1 - row
            if len(f_columns):
                advance_features(instructions, numbers, memory, event)
        offsets[sequence + 1] = written
    return len(offsets) - 1, written
