"""Drawing samples of the data, and holding data out.

Whole sequences are held out where there are enough of them, and blocks of long ones where there are not.
Samples and splits do not depend on what the symbols are called, so relabelling changes nothing.

The place where a sequence is cut must not be learned as an end, so terminating sequences are held out whole.
The exception is a sequence that is most of the data, and so says almost nothing about ends. It is cut, and
both sides of the split have ``terminates=False``. Read ``terminates`` from the parts, not from the whole.
"""

from math import ceil
from numbers import Real
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.limits import whole_number
from psrf_hmm.sequences.ragged import Sequences, offsets_of

# Each cut costs some context and makes a false start, so blocks are few and, where they can be, long.
_BLOCKS_PER_FOLD = 4
_SHORTEST_BLOCK = 32
_MOST_OF_THE_DATA = 0.75


class Weighted(NamedTuple):
    """Sequences, and the weight of each."""

    sequences: Sequences
    weights: Floats


class Fold(NamedTuple):
    """One split for cross-validation. A block has the weight of the sequence that it was cut from."""

    train: Sequences
    train_weights: Floats
    held_out: Sequences
    held_out_weights: Floats


def scored_positions(sequences: Sequences, weights: Floats) -> tuple[Indices, Floats]:
    """Return the positions whose event is predicted, and the weight of each."""
    events = sequences.events()
    scored = np.flatnonzero((events >= 0) & (events < len(sequences.alphabet) + bool(sequences.terminates)))
    return scored, np.repeat(weights, sequences.lengths + 1)[scored]


def head(sequences: Sequences, weights: Floats, n_positions: int) -> Weighted:
    """Return the sequences within the first ``n_positions`` positions. The last may be cut short."""
    if sequences.n_positions <= n_positions:
        return Weighted(sequences, weights)
    return take(sequences, weights, np.arange(min(len(sequences), n_positions)), n_positions)


def take(sequences: Sequences, weights: Floats, order: Indices, n_positions: int) -> Weighted:
    """Return the sequences in ``order``, as far as ``n_positions``. The last may be cut short."""
    starts = sequences.offsets[order]
    lengths = sequences.offsets[order + 1] - starts
    firsts = offsets_of(lengths + 1)[:-1]
    count = int(np.searchsorted(firsts, n_positions))
    lengths = np.minimum(lengths[:count], n_positions - 1 - firsts[:count])
    return Weighted(sequences._pieces(starts[:count], lengths, order[:count]), weights[order[:count]])


def subsample(sequences: Sequences, weights: Floats, n_positions: int, rng: np.random.Generator) -> Weighted:
    """Return random sequences, not all empty, of at most ``n_positions`` in all."""
    if sequences.n_positions <= n_positions:
        return Weighted(sequences, weights)
    order = rng.permutation(len(sequences))
    return take(sequences, weights, np.roll(order, -np.argmax(sequences.lengths[order] > 0)), n_positions)


def _places(sequences: Sequences) -> Indices:
    """Return the place of each symbol in its sequence."""
    return np.arange(len(sequences.codes)) - np.repeat(sequences.offsets[:-1], sequences.lengths)


def sequence_hashes(sequences: Sequences) -> Indices:
    """Return a random 64-bit number for each sequence, the same for equal symbols, actions and columns."""
    keys = np.random.default_rng(0).integers(2**63, size=sequences.lengths.max(initial=0))
    steps = sequences.codes + np.int64(2)
    if sequences._actions is not None:
        steps += sequences._actions.codes * np.int64(len(sequences.alphabet) + 1)
    sums = offsets_of(keys[_places(sequences)] * steps)
    hashes = np.diff(sums[sequences.offsets])
    if sequences._inputs is not None:
        bounds = offsets_of(sequences.lengths + 1)
        places = np.arange(bounds[-1]) - np.repeat(bounds[:-1], sequences.lengths + 1)
        hashes += np.diff(offsets_of(_row_hashes(sequences._inputs.values, places))[bounds])
    if sequences._attributes is not None:
        hashes += _row_hashes(sequences._attributes.values, np.full(len(sequences), -1))
    return hashes


def _row_hashes(values: Floats, places: Indices) -> Indices:
    """Return a 64-bit number for each row, which depends on its values and its place."""
    from pandas.util import hash_array

    hashes = hash_array(places)
    for column in values.T:  # Zero and NaN can each be written with several patterns of bits.
        hashes = hash_array(hashes ^ np.nan_to_num(column + 0.0, nan=np.inf).view(np.uint64))
    return np.asarray(hashes).view(np.int64)


def hold_out(
    sequences: Sequences,
    weights: Floats,
    n_folds: int,
    rng: np.random.Generator,
    *,
    enough: int | None = None,
    most: int | None = None,
) -> list[Fold]:
    """Return folds for cross-validation, in which each symbol is held out once and both sides have symbols.

    Small data gives fewer than ``n_folds`` folds, and a lone sequence of under four symbols gives none.

    Two options save time on large data. With ``most``, the data is divided more finely, so that a fold holds
    out about that many symbols at most. With ``enough``, only as many folds are returned as hold out about
    that many symbols between them.
    """
    n_folds, total = whole_number(n_folds, "n_folds", 2), len(sequences.codes)
    if most is not None:
        n_folds = max(n_folds, total // most)
    n_built = None if enough is None else ceil(enough * n_folds / max(total, 1))
    lengths = sequences.lengths
    counts = np.ones(len(sequences), np.int64)
    if (is_cut := _to_cut(lengths, bool(sequences.terminates), 1 / n_folds)).any():
        size = max(total // (n_folds * _BLOCKS_PER_FOLD), min(_SHORTEST_BLOCK, total // n_folds), 2)
        counts[is_cut] = np.maximum(lengths[is_cut] // size, 1)
        sequences = _as_prefixes(sequences)
    owners = np.repeat(np.arange(len(sequences)), counts)
    places = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
    starts = sequences.offsets[owners] + places * lengths[owners] // counts[owners]
    bounds = np.append(starts, total)
    sizes = np.diff(bounds)
    n_folds = min(n_folds, int(np.count_nonzero(sizes)))
    if n_folds < 2:
        return []
    # Blocks are dealt in their order, which spreads each fold along a process that drifts.
    whole = _shuffled(~is_cut[owners], sizes, rng)
    fold_of = np.empty(len(owners), np.int64)
    fold_of[np.concatenate([np.flatnonzero(is_cut[owners]), whole])] = np.arange(len(owners)) % n_folds

    def side(chosen: Flags) -> tuple[Sequences, Floats]:
        joined = chosen[:-1] & chosen[1:] & (owners[:-1] == owners[1:])
        first, last = chosen & ~np.append(False, joined), chosen & ~np.append(joined, False)
        pieces = sequences._pieces(starts[first], bounds[1:][last] - starts[first], owners[first])
        return pieces, weights[owners[first]]

    return [
        Fold(*side(fold_of != fold), *side(fold_of == fold)) for fold in rng.permutation(n_folds)[:n_built]
    ]


def train_test_split(
    sequences: Sequences, test_fraction: float, rng: np.random.Generator
) -> tuple[Sequences, Sequences]:
    """Return ``(train, test)``. The test set is random sequences or, of a few long ones, the last part."""
    starts, lengths = sequences.offsets[:-1], sequences.lengths
    in_test, tails = held_out_tails(lengths, bool(sequences.terminates), test_fraction, rng)
    if tails[~in_test].any():
        sequences = _as_prefixes(sequences)
    heads, has_tail = lengths - tails, in_test | (tails > 0)
    return (
        sequences._pieces(starts[~in_test], heads[~in_test], ~in_test),
        sequences._pieces((starts + heads)[has_tail], tails[has_tail], has_tail),
    )


def held_out_tails(
    lengths: Indices, terminates: bool, test_fraction: float, rng: np.random.Generator
) -> tuple[Flags, Indices]:
    """Return which sequences are held out whole, and how many steps at the end of each are held out."""
    if not isinstance(test_fraction, Real) or not 0 < float(test_fraction) < 1:
        raise InputError(f"The test fraction is {test_fraction!r}. Give a number between 0 and 1.")
    if lengths.sum() < 2:
        raise InputError("The data holds under two symbols, too few to split. Give more, or a test set.")
    is_cut = _to_cut(lengths, terminates, test_fraction)
    in_test = np.zeros(len(lengths), bool)
    for group in (lengths > 0, lengths == 0):
        members = _shuffled(group & ~is_cut, lengths, rng)
        n_test = round(len(members) * test_fraction)
        if lengths[members].any() and not is_cut.any():
            n_test = min(max(n_test, 1), len(members) - 1)
        in_test[members[:n_test]] = True
    tails = np.where(in_test, lengths, 0)
    tails[is_cut] = np.clip(np.rint(lengths[is_cut] * test_fraction), 1, lengths[is_cut] - 1)
    return in_test, tails


def _to_cut(lengths: Indices, terminates: bool, share: float) -> Flags:
    """Mark the sequences that are too large a share of the data to be held out whole."""
    if np.count_nonzero(lengths) == 1:
        return lengths > 0
    # The slack keeps five sequences of about equal length whole in five folds.
    share = _MOST_OF_THE_DATA if terminates else min(1.2 * share, _MOST_OF_THE_DATA)
    return (lengths > share * lengths.sum()) & (lengths >= 2 * _SHORTEST_BLOCK)


def _as_prefixes(sequences: Sequences) -> Sequences:
    return sequences.with_terminates(False) if sequences.terminates else sequences


def _shuffled(chosen: Flags, sizes: Indices, rng: np.random.Generator) -> Indices:
    """Return the chosen indices in random order, with the empty ones last."""
    order = rng.permutation(np.flatnonzero(chosen))
    return np.concatenate([order[sizes[order] > 0], order[sizes[order] == 0]])
