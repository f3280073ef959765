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

from psrf_hmm.arrays import Flags, Floats, Indices, sum_by
from psrf_hmm.errors import InputError
from psrf_hmm.limits import whole_number
from psrf_hmm.sequences.ragged import Sequences, offsets_of

# Each cut costs some context and makes a false start, so blocks are few and, where they can be, long.
_BLOCKS_PER_FOLD = 4
_SHORTEST_BLOCK = 32
_MOST_OF_THE_DATA = 0.75
# In nats: how much less likely than one in the number of sequences a sequence is.
_UNLIKELY, _FAR_TOO_UNLIKELY = 4.0, 12.0
_MANY_COPIES, _MANY_KINDS = 1.1, 10
HEAVIEST = 1e6  # Larger weights would round the smoothing away.
_WIDEST_GAP = 1e3
_PHRASE = 8
_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)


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


def tempered(sequences: Sequences, weights: Floats) -> Floats:
    """Return the weights, with any that dwarf all the lighter ones together scaled down as a group.

    The lighter sequences are the only evidence about whatever the heavy ones do not show, and would be lost
    in the smoothing. They gain at most a thousandth of the total weight. Weights that redundancy
    accounts for are left to ``without_copies``.
    """
    if weights.max(initial=0) <= HEAVIEST or _merged(sequences, weights)[0].weights.max() <= HEAVIEST:
        return weights
    ordered = np.sort(weights[weights > 0])
    limits = _WIDEST_GAP * np.maximum(np.cumsum(ordered[:-1]), 1)
    for gap in np.flatnonzero(ordered[1:] > np.maximum(limits, HEAVIEST))[:1]:
        return np.where(weights > ordered[gap], weights * (limits[gap] / ordered[gap + 1]), weights)
    return weights


def without_copies(sequences: Sequences, weights: Floats) -> tuple[Weighted, float]:
    """Return the data with copies merged and weights divided by its redundancy, and that redundancy.

    Oversampling and large weights add no evidence, but the real repeats of an event log do. Chance repeats
    only likely sequences, so the weight on the unlikely ones tells the two apart. Data whose repeats are real
    comes back as it is, with a redundancy of 1. Only ``tempered`` changes the proportions.
    """
    (sequences, weights), redundancy = _merged(sequences, tempered(sequences, weights))
    excess = max(float(weights.max(initial=0)) / HEAVIEST, 1.0)
    return Weighted(sequences, weights / excess), redundancy * excess


def rows_to_keep(distinct: Sequences, totals: Floats, n_rows: Indices, n_all: int) -> tuple[Indices, float]:
    """Return how many of its ``n_rows`` each distinct sequence keeps, and the redundancy.

    ``totals`` is the weight of all the rows of each. They may be only some of ``n_all`` rows.
    """
    if totals.max(initial=0) <= _MANY_COPIES:
        return n_rows, 1.0
    n_draws, redundancy = _draws(distinct, totals, n_all)
    return np.clip(n_draws, 1, n_rows).astype(np.int64), redundancy


def _merged(sequences: Sequences, weights: Floats) -> tuple[Weighted, float]:
    """Do the work of ``without_copies``, with no limit on the weights."""
    _, firsts, kinds = np.unique(sequence_hashes(sequences), return_index=True, return_inverse=True)
    totals, n_rows = sum_by(kinds, weights), np.bincount(kinds)
    n_kept, redundancy = rows_to_keep(sequences[firsts], totals, n_rows, len(sequences))
    if (n_kept < n_rows).any():
        places = np.argsort(np.argsort(kinds, kind="stable")) - offsets_of(n_rows)[kinds]
        is_kept = places < n_kept[kinds]
        sequences, weights = sequences[is_kept], (totals / n_kept)[kinds[is_kept]]
    return Weighted(sequences, weights / redundancy), redundancy


def _draws(distinct: Sequences, totals: Floats, n_rows: int) -> tuple[Floats, float]:
    """Return how many independent draws the total weight of each sequence stands for, and the redundancy."""
    unit = float(totals.min())
    multiples = np.rint(totals / unit)
    # Chance does not make many unequal counts all multiples of the smallest.
    if (
        unit > 1
        and len(totals) >= _MANY_KINDS
        and multiples.max() > 1
        and np.allclose(totals / unit, multiples, 1e-9)
    ):
        n_draws, redundancy = _draws(distinct, multiples, min(n_rows, int(multiples.sum())))
        return np.minimum(n_draws, multiples), unit * redundancy
    # A table of counts stands for many more draws than it has rows. One huge weight does not.
    n_counted = np.minimum(totals, _WIDEST_GAP * np.median(totals)).sum() / max(unit, 1)
    rarities = _surprises(distinct) - np.log(max(n_rows, n_counted))
    is_unlikely = rarities >= np.clip(np.median(rarities), _UNLIKELY, _FAR_TOO_UNLIKELY)
    telling = totals[is_unlikely]
    if telling.sum() <= _MANY_COPIES * len(telling):
        return np.full(len(totals), np.inf), 1.0
    n_copies = np.average(telling, weights=telling / telling.max())
    # The quantile matters where a few sequences have nearly all the weight.
    bulk = np.quantile(telling, 0.1, weights=telling, method="inverted_cdf")
    return np.where(is_unlikely, 1, np.rint(totals / n_copies)), float(max(telling.mean(), bulk))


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


def _surprises(sequences: Sequences) -> Floats:
    """Return minus the log-probability of each sequence, under the Markov chain that fits them all.

    A phrase that its sequence has used before costs nothing, so a simple pattern is likely at any length.
    """
    codes, places, base = sequences.codes + np.int64(2), _places(sequences), len(sequences.alphabet) + 2
    if sequences._actions is not None:  # A copy repeats the actions too.
        codes += sequences._actions.codes * np.int64(base)
        base *= len(sequences._actions.alphabet)
    owners = np.repeat(np.arange(len(sequences)), sequences.lengths)
    before = np.roll(codes, 1) * (places > 0)
    _, pairs, counts = np.unique(before * base + codes, return_inverse=True, return_counts=True)
    costs = np.log(np.bincount(before)[before] / counts[pairs])
    late = np.flatnonzero(places >= _PHRASE)
    phrases = owners[late].astype(np.uint64)
    for lag in range(_PHRASE):
        phrases = phrases * _HASH_BASE + codes[late - lag].astype(np.uint64)
    costs[np.delete(late, np.unique(phrases, return_index=True)[1])] = 0.0
    return sum_by(owners, costs, len(sequences))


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

    Copies would fall on both sides and reward memorising, so pass the data through ``without_copies`` first.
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
