"""Filtering and sampling with a predictive state."""

from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.features import Reader, advance_features, project
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.psr.steps import copy_row, move, read_out
from psrf_hmm.kernels.simd.rows import clear_row, padded, zero_rows

# The rows of ``work`` are the state before and after a step, in either order, and then these two.
RAW, START = 2, 3  # the cut raw weights, and ``[q; 0]`` at the start of a sequence

# What ``Filter.arrays`` gives.
Predictive = tuple[Floats, Floats, Floats, Floats, Indices, Floats, int, tuple[float, ...], Floats, Floats]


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
    f_weights: Floats  # (m, d)
    frequencies: Floats  # (n_events,)
    floor: float
    damping: float
    caution: float
    zero: float  # a raw weight up to this is rounding error
    n_own: int  # how many symbols have an operator
    event_columns: Indices  # (n_events,)
    splits: Floats  # (n_events,), each event's share of its column
    leaders: Indices  # (n_columns,), the most frequent event of each column, in increasing order

    @property
    def operators(self) -> Floats:
        rank, width = len(self.weighing), self.moves.shape[1]
        return self.moves.reshape(self.n_own + 1, rank, width)[:-1, :, : len(self.start)].mT

    @property
    def readout(self) -> Floats:
        return self.weighing[:, : len(self.leaders)]

    @property
    def fallbacks(self) -> Floats:
        return self.resets[:, : len(self.start)]

    def arrays(self, states: Floats) -> Predictive:
        """Return what steps ``states`` (n, rank). Numba takes a plain tuple far faster than a named one."""
        tables = self.moves, self.weighing, self.resets, self.frequencies, self.event_columns, self.splits
        work = zero_rows(START + 1, max(self.weighing.shape))
        work[START, : len(self.start)] = self.start
        return *tables, self.n_own, (self.floor, self.damping, self.caution, self.zero), work, states

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may be opened where vectors have another width."""
        return _padded_again, tuple(self)


def _padded_again(*fields: Any) -> Filter:
    old = Filter(*fields)
    moves = padded(old.moves[:, : len(old.start)])
    return old._replace(moves=moves, weighing=padded(old.readout), resets=padded(old.fallbacks))


@inlined
def _weight(arrays: Predictive, event: int, floor: float) -> float:
    """Return an event's cut raw weight, after ``read_out``, with its share of a floor."""
    _, _, _, frequencies, event_columns, splits, _, _, work, _ = arrays
    at = np.uint64(event)
    return work[RAW, np.uint64(event_columns[at])] * splits[at] + floor * frequencies[at]


@inlined
def _update(arrays: Predictive, code: int, doubt: float, row: int) -> None:
    """Condition on a code or a gap, after ``read_out``. ``[q; 0]`` goes to row ``1 - row``."""
    moves, weighing, resets, frequencies, event_columns, _, n_own, (_, damping, _, _), work, _ = arrays
    rank, gap = len(weighing), len(resets) - 1
    slot, reset, weight, pull = n_own, gap, 0.0, damping + doubt
    if code >= 0:
        slot, reset = event_columns[np.uint64(code)], code
        weight, pull = work[RAW, np.uint64(slot)], pull * frequencies[np.uint64(code)]
    else:
        stop = event_columns[gap] if len(frequencies) > gap else weighing.shape[1]  # The end is left out.
        for j in range(rank):
            for column in range(np.uint64(stop)):
                weight += work[row, j] * weighing[j, column]
    is_rare, places = code >= 0 and slot >= n_own, (np.int64(row), rank, slot, np.int64(reset))
    is_safe = not is_rare and move(work, moves, resets, places, (pull, 1.0 / (weight + pull)))
    if not (is_safe and weight > 0.0):
        copy_row(work, 1 - row, resets, reset, resets.shape[1])
    for j in range(resets.shape[1], rank):
        work[1 - row, np.uint64(j)] = 0.0


@borrowing_kernel
def run_filter(
    arrays: Predictive,
    codes: Codes,
    offsets: Indices,
    f: tuple[Indices, Indices, Floats, Floats] | None,
    outputs: tuple[Floats, Floats, Floats],
    leaders: Indices,
    guesses: Codes | None,
) -> int:
    """Filter each sequence, and return how many predictions were repaired.

    The outputs are those of ``FilterRun``, and the states of ``arrays``. Empty ones are not filled. f is a
    CSR matrix with a row per position, and then its weights. Numba leaves out the code for what is None.
    """
    _, weighing, resets, frequencies, _, _, _, (floor, _, caution, zero), work, states = arrays
    hits, totals, lasts = outputs
    n_symbols, n_events, rank = len(resets) - 1, len(frequencies), len(weighing)
    n_repairs = row = spent = 0
    cost = rank * (rank + weighing.shape[1] + (0 if f is None else len(f[1]) // (len(hits) + 1)))
    for sequence in range(len(offsets) - 1):
        copy_row(work, row, work, START, rank)
        stop = offsets[sequence + 1]
        for index in range(offsets[sequence], stop + 1):
            spent = poll(spent, cost)
            if spent < 0:
                return reraise()
            position = np.uint64(index + sequence)
            event = codes[np.uint64(index)] if index < stop else n_symbols
            if index == stop and len(lasts):
                copy_row(lasts, sequence, work, row, lasts.shape[1])
            if event >= n_events and guesses is None and len(states) == 0:
                hits[position], totals[position] = 0.0, 1.0
                break
            if f is not None:
                pointers, columns, values, weights = f
                for entry in range(pointers[position], pointers[index + sequence + 1]):
                    first, column, value = rank - weights.shape[1], np.uint64(columns[entry]), values[entry]
                    for j in range(weights.shape[1]):
                        work[np.uint64(row), np.uint64(first + j)] += value * weights[column, j]
            total, cut = read_out(work, row, RAW, weighing, zero)
            doubt, is_scored = caution * cut, 0 <= event < n_events
            hits[position] = _weight(arrays, event, doubt) if is_scored else 0.0
            totals[position] = total + doubt
            if event < 0:  # A gap is anything but the end.
                end = _weight(arrays, n_symbols, doubt) if n_events > n_symbols else 0.0
                hits[position] = total + doubt - end
            n_repairs += is_scored & ((cut > 1e-9) | (not total > 0.0))
            if guesses is not None:
                best = -1.0
                for place in range(len(leaders)):
                    weight = _weight(arrays, leaders[place], floor + doubt)
                    if weight > best:
                        best, guesses[position] = weight, leaders[place]
            if len(states):
                copy_row(states, position, work, row, rank)
            if index < stop:
                _update(arrays, event, doubt, row)
                row = 1 - row
    return n_repairs


@borrowing_kernel
def predict_predictive(arrays: Predictive, distributions: Floats) -> None:
    """Fill a row of ``distributions`` for each state."""
    _, weighing, _, frequencies, _, _, _, (floor, _, caution, zero), work, states = arrays
    for i in range(len(states)):
        copy_row(work, 0, states, i, states.shape[1])
        total, cut = read_out(work, 0, RAW, weighing, zero)
        total += caution * cut
        for event in range(len(frequencies)):
            weight = _weight(arrays, event, floor + caution * cut)
            distributions[i, event] = weight / (total + floor) if 0.0 < total < np.inf else frequencies[event]


@borrowing_kernel
def step_predictive(arrays: Predictive, codes: Indices) -> None:
    """Turn each state, in place, into ``[q; 0]`` after its code."""
    _, weighing, _, _, _, _, _, (_, _, caution, zero), work, states = arrays
    for i in range(len(states)):
        copy_row(work, 0, states, i, len(weighing))
        _update(arrays, codes[i], caution * read_out(work, 0, RAW, weighing, zero)[1], 0)
        copy_row(states, i, work, 1, len(weighing))


@inlined
def _draw_column(work: Floats, shares: Floats, total: float, floor: float, uniform: float) -> int:
    """Count the running sums that a draw passes. Just under the total, rounding cannot pass them all."""
    if not (total > 0.0 and total + floor < np.inf):
        total, floor = 0.0, 1.0
        clear_row(work, RAW)
    column, left = 0, uniform * (total + floor) * (1 - 1e-10)
    for j in range(len(shares) - 1):
        left -= work[RAW, j] + floor * shares[j]
        column += left >= 0.0
    return column


@borrowing_kernel
def draw(
    arrays: Predictive,
    f: tuple[Reader, Floats] | None,
    choices: tuple[Floats, Indices, Floats],
    length: int,
    rng: np.random.Generator,
    codes: Codes,
    offsets: Indices,
    first: int,
    written: int,
) -> tuple[int, int]:
    """Sample as in ``kernels.hmm.sampling``. ``work`` and f's memory hold the state between calls.

    f comes with its memory at the start. ``choices`` is the frequency of each column, the events in the order
    of their columns, and the level at which each begins: its column plus the splits before it there.
    """
    _, weighing, resets, _, _, _, n_own, (floor, _, caution, zero), work, _ = arrays
    (shares, members, levels), n_symbols, rank = choices, len(resets) - 1, len(weighing)
    row = spent = 0
    cost = rank * (rank + len(shares)) + (0 if f is None else (rank + len(f[1])) * (len(f[0][3]) + len(f[1])))
    for sequence in range(first, len(offsets) - 1):
        if written == offsets[sequence]:
            copy_row(work, row, work, START, rank)
            if f is not None:
                copy_row(f[0][2], 0, f[1], 0, len(f[1]))
        while written - offsets[sequence] < length:
            spent = poll(spent, cost)
            if spent < 0:
                return reraise()
            if written == len(codes):
                copy_row(work, 1 - row, work, row, rank)
                return sequence, written
            uniform = rng.random()
            if f is not None:
                project(work[row, :rank], *f[0])
            total, cut = read_out(work, row, RAW, weighing, zero)
            place = _draw_column(work, shares, total, floor + caution * cut, uniform)
            if place >= n_own and n_own < n_symbols:
                level = min(place + rng.random(), np.nextafter(place + 1.0, 0.0))
                place = int(np.searchsorted(levels, level, side="right")) - 1
            event = members[np.uint64(place)]
            if event == n_symbols:
                break
            codes[written] = event
            _update(arrays, event, caution * cut, row)
            written, row = written + 1, 1 - row
            if f is not None:
                advance_features(f[0][0], f[0][1], f[0][2], event)
        offsets[sequence + 1] = written
    return len(offsets) - 1, written
