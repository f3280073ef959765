"""Drawing samples of the data, and holding data out.

Whole sequences are held out where there are enough of them, and blocks of long ones where there are not.
Samples and splits do not depend on what the symbols are called, so relabelling changes nothing. They treat a
weight of n as n draws, and the *size* of a sample counts the positions that are not gaps.

The place where a sequence is cut must not be learned as an end, so terminating sequences are held out whole.
The exception is a sequence that is most of the data, and so says almost nothing about ends. It is cut, and
both sides of the split have ``terminates=False``. Read ``terminates`` from the parts, not from the whole.
"""

from math import ceil
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.limits import whole_number
from psrf_hmm.sequences.joining import glued
from psrf_hmm.sequences.ragged import Data, Ragged, Sequences, offsets_of, places_in
from psrf_hmm.sequences.repeats import n_draws

# Each cut costs some context and makes a false start, so blocks are few and, where they can be, long.
_BLOCKS_PER_FOLD = 4
_SHORTEST_BLOCK = 32
_MOST_OF_THE_DATA = 0.75
_LONGEST_GAP = 64  # in a sample. Few processes remember more across a gap, and every step costs time.


class Weighted(NamedTuple):
    """Sequences, and the weight of each."""

    sequences: Any  # Sequences or Rows
    weights: Floats

    @property
    def as_one(self) -> Any:
        """The sequences, carrying the weights."""
        return self.sequences._with(weights=self.weights)


class Fold(NamedTuple):
    """One split for cross-validation. Each side has the weight of the draws that fell to it."""

    train: Any
    train_weights: Floats
    held_out: Any
    held_out_weights: Floats


def scored_positions(sequences: Sequences, weights: Floats) -> tuple[Indices, Floats]:
    """Return the positions whose event is predicted, and the weight of each."""
    events = sequences.events()
    scored = np.flatnonzero((events >= 0) & (events < len(sequences.alphabet) + bool(sequences.terminates)))
    return scored, np.repeat(weights, sequences.lengths + 1)[scored]


def n_observed(sequences: Ragged) -> Indices:
    """Return the length of each sequence without its gaps."""
    if not sequences.has_gaps:
        return sequences.lengths
    return sequences.lengths - np.diff(np.flatnonzero(sequences._gaps).searchsorted(sequences.offsets))


def n_drawn_symbols(sequences: Ragged, weights: Floats) -> int:
    """Return how many symbols are observed in all the draws."""
    return int(n_observed(sequences) @ n_draws(weights).astype(float))


def size_of(sequences: Ragged) -> int:
    """Return the number of positions that are not gaps."""
    return int(n_observed(sequences).sum()) + len(sequences)


def head(sequences: Ragged, weights: Floats, n_positions: int) -> Weighted:
    """Return the beginning of the data, up to a size of ``n_positions``. The last may be cut short."""
    if sequences.n_positions <= n_positions:
        return Weighted(sequences, weights)
    return _first(sequences, weights, np.arange(min(len(sequences), n_positions)), n_positions)


def take(sequences: Ragged, weights: Floats, order: Indices, n_positions: int) -> Weighted:
    """Return sequences in ``order``, up to a size of ``n_positions``. Long runs of gaps may be shortened."""
    taken, weights = _first(sequences, weights, order, n_positions)
    is_long = taken.n_positions > n_positions and not taken.terminates  # An end tells of the length.
    return Weighted(_with_short_gaps(taken) if is_long else taken, weights)


def _first(sequences: Ragged, weights: Floats, order: Indices, n_positions: int) -> Weighted:
    bounds = offsets_of(n_observed(sequences)[order] + 1)
    order = order[: bounds.searchsorted(n_positions)]
    starts = sequences.offsets[order]
    lengths = sequences.offsets[order + 1] - starts
    if bounds[len(order)] > n_positions:
        room = n_positions - 1 - bounds[len(order) - 1]
        if sequences.has_gaps:
            gaps = np.flatnonzero(sequences._gaps[starts[-1] : starts[-1] + lengths[-1]])
            room += np.searchsorted(gaps - np.arange(len(gaps)), room)
        lengths[-1] = room
    return Weighted(sequences._pieces(starts, lengths, order), weights[order])


def _with_short_gaps(sequences: Data) -> Data:
    """Return the sequences with each run of gaps cut to ``_LONGEST_GAP``."""
    fences = np.union1d(np.flatnonzero(~sequences._gaps) + 1, sequences.offsets)
    stops = fences[1:] - ~sequences._gaps[fences[1:] - 1]
    is_long = stops - fences[:-1] > _LONGEST_GAP
    cuts, resumes = fences[:-1][is_long] + _LONGEST_GAP, stops[is_long]
    owners = np.append(np.arange(len(sequences)), sequences.offsets.searchsorted(cuts, "right") - 1)
    order = np.argsort(owners, kind="stable")
    starts = np.append(sequences.offsets[:-1], resumes)[order]
    lengths = np.sort(np.append(sequences.offsets[1:], cuts)) - starts
    return glued(sequences._pieces(starts, lengths, owners[order]), order < len(sequences))


def subsample(sequences: Ragged, weights: Floats, n_positions: int, rng: np.random.Generator) -> Weighted:
    """Return a random sample of at most this size. A sequence of weight n is n times likelier to be in it."""
    if sequences.n_positions <= n_positions:
        return Weighted(sequences, weights)
    order, times = rng.permutation(len(sequences)), np.empty(len(sequences))
    times[np.roll(order, -np.argmax(n_observed(sequences)[order] > 0))] = np.arange(len(order)) + 0.5
    return thinned(*earliest(sequences, weights, times / len(order), n_positions), n_positions)


def earliest(
    sequences: Ragged, weights: Floats, uniforms: Floats, n_positions: int
) -> tuple[Floats, Weighted]:
    """Give each draw a random arrival time. Return the times and the rows that arrive first, up to this size.

    ``uniforms`` has a number in [0, 1) for each row. Endless rows of nothing but gaps are left out.
    """
    times = -np.log1p(-uniforms) / n_draws(weights)
    order = np.argsort(times, kind="stable")
    if sequences.has_gaps and not sequences.terminates and (is_seen := n_observed(sequences) > 0).any():
        order = order[is_seen[order]]
    rows = take(sequences, weights, order, n_positions)
    return times[order[: len(rows.weights)]], rows


def thinned(times: Floats, rows: Weighted, n_positions: int) -> Weighted:
    """Cut each weight from ``earliest`` to the draws that are expected to arrive before the sample fills."""
    if size_of(rows.sequences) < n_positions:
        return rows
    draws = n_draws(rows.weights)
    later = (draws - 1) * -np.expm1(times - times[-1])
    return Weighted(rows.sequences, rows.weights * (1 + later) / draws)


def hold_out(
    sequences: Ragged,
    weights: Floats,
    n_folds: int,
    rng: np.random.Generator,
    *,
    enough: int | None = None,
    most: int | None = None,
) -> list[Fold]:
    """Return folds for cross-validation, in which each draw is held out once and both sides have symbols.

    Small data gives fewer than ``n_folds`` folds, and a lone sequence of under four symbols gives none.

    Two options save time on large data. With ``most``, the data is divided more finely, so that a fold holds
    out about that many symbols at most, if rows do not repeat. With ``enough``, only as many folds are
    returned as hold out about that many symbols between them.
    """
    n_folds, draws, observed = whole_number(n_folds, "n_folds", 2), n_draws(weights), n_observed(sequences)
    if most is not None:
        n_folds = max(n_folds, int(observed.sum()) // most)
    n_built = None if enough is None else ceil(enough * n_folds / max(n_drawn_symbols(sequences, weights), 1))
    is_cut = _to_cut(observed, bool(sequences.terminates), 1 / n_folds, draws)
    if sequences.terminates and is_cut.any():
        sequences = sequences.with_terminates(False)
    owners, bounds, sizes = _blocks(sequences, is_cut, n_folds)
    starts, draws, units = bounds[:-1], draws[owners], (weights / draws)[owners]
    # One draw of each block is dealt, or more if some fold would get nothing. The others fall at random.
    n_dealt = np.minimum(draws, 1 if np.count_nonzero(sizes) >= n_folds else n_folds)
    n_folds = min(n_folds, int(n_dealt[sizes > 0].sum()))
    if n_folds < 2:
        return []
    # Blocks are dealt in their order, which spreads each fold along a process that drifts.
    order = np.concatenate([np.flatnonzero(is_cut[owners]), _shuffled(~is_cut[owners], sizes, rng)])
    dealt, left = np.repeat(order, n_dealt[order]), draws - n_dealt

    def side(counts: Indices) -> tuple[Ragged, Floats]:
        joined = (counts[:-1] == counts[1:]) & (owners[:-1] == owners[1:])
        first, last = (counts > 0) & ~np.append(False, joined), (counts > 0) & ~np.append(joined, False)
        pieces = sequences._pieces(starts[first], bounds[1:][last] - starts[first], owners[first])
        return pieces, (units * counts)[first]

    folds: list[Fold] = []
    for fold in rng.permutation(n_folds)[:n_built]:
        fallen = rng.binomial(left, 1 / (n_folds - len(folds)))
        held, left = fallen + np.bincount(dealt[fold::n_folds], minlength=len(draws)), left - fallen
        folds.append(Fold(*side(draws - held), *side(held)))
    return folds


def _blocks(sequences: Ragged, is_cut: Flags, n_folds: int) -> tuple[Indices, Indices, Indices]:
    """Return the sequence of each block, the bounds of the blocks, and how many symbols each shows."""
    observed = n_observed(sequences)
    total = int(observed.sum())
    size = max(total // (n_folds * _BLOCKS_PER_FOLD), min(_SHORTEST_BLOCK, total // n_folds), 2)
    counts = np.where(is_cut, np.maximum(observed // size, 1), 1)
    owners = np.repeat(np.arange(len(sequences)), counts)
    places = places_in(counts)
    before = offsets_of(observed)[owners] + places * observed[owners] // counts[owners]
    starts = sequences.offsets[owners]
    inner = before[places > 0]
    starts[places > 0] = np.flatnonzero(~sequences._gaps)[inner] if sequences.has_gaps else inner
    return owners, np.append(starts, len(sequences._steps)), np.diff(before, append=total)


def train_test_split(sequences: Data, test_fraction: float, rng: np.random.Generator) -> tuple[Data, Data]:
    """Return ``(train, test)``. The test set is random sequences or, of a few long ones, the last part."""
    starts, lengths = sequences.offsets[:-1], sequences.lengths
    if not isinstance(test_fraction, Real) or not 0 < float(test_fraction) < 1:
        raise InputError(f"The test fraction is {test_fraction!r}. Give a number between 0 and 1.")
    if lengths.sum() < 2:
        raise InputError("The data holds under two steps, too few to split. Give more, or a test set.")
    is_cut = _to_cut(lengths, bool(sequences.terminates), test_fraction)
    in_test = np.zeros(len(lengths), bool)
    for group in (lengths > 0, lengths == 0):
        members = _shuffled(group & ~is_cut, lengths, rng)
        n_test = round(len(members) * test_fraction)
        if lengths[members].any() and not is_cut.any():
            n_test = min(max(n_test, 1), len(members) - 1)
        in_test[members[:n_test]] = True
    tails = np.where(in_test, lengths, 0)
    tails[is_cut] = np.clip(np.rint(lengths[is_cut] * test_fraction), 1, lengths[is_cut] - 1)
    if sequences.terminates and tails[~in_test].any():
        sequences = sequences.with_terminates(False)
    heads, has_tail = lengths - tails, in_test | (tails > 0)
    return (
        sequences._pieces(starts[~in_test], heads[~in_test], ~in_test),
        sequences._pieces((starts + heads)[has_tail], tails[has_tail], has_tail),
    )


def _to_cut(lengths: Indices, terminates: bool, share: float, draws: Indices | int = 1) -> Flags:
    """Mark the sequences that are too large a share of the data to be held out whole."""
    if np.sum((lengths > 0) * draws) == 1:
        return lengths > 0
    # The slack keeps five sequences of about equal length whole in five folds.
    share = _MOST_OF_THE_DATA if terminates else min(1.2 * share, _MOST_OF_THE_DATA)
    return (lengths > np.sum(share * lengths * draws)) & (lengths >= 2 * _SHORTEST_BLOCK)


def _shuffled(chosen: Flags, sizes: Indices, rng: np.random.Generator) -> Indices:
    """Return the chosen indices in random order, with the empty ones last."""
    order = rng.permutation(np.flatnonzero(chosen))
    return np.concatenate([order[sizes[order] > 0], order[sizes[order] == 0]])
