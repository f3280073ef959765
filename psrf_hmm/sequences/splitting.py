"""Holding data out: whole sequences where there are enough, and blocks of long ones where there are not.

Splits depend on lengths and the generator alone, so relabelling changes nothing.

A cut is not an end. Terminating sequences are therefore kept whole unless one of them is most of the data.
Then it is cut, and both sides of the split come back with ``terminates=False``: such data says next to
nothing about ends, and none is learned or scored. Read ``terminates`` from the parts, not from the whole.
"""

from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.sequences.ragged import Sequences

# Each cut costs some context and makes a false start, so blocks are few and, where they can be, long.
_BLOCKS_PER_FOLD = 4
_SHORTEST_BLOCK = 32
_MOST_OF_THE_DATA = 0.75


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


def folds(
    sequences: Sequences, weights: Floats, n_folds: int, rng: np.random.Generator, most: int | None = None
) -> list[Fold]:
    """Split ``sequences`` so that each symbol is held out once, and both sides of each fold have symbols.

    Small data gives fewer than ``n_folds`` folds, and a lone sequence of under four symbols gives none.
    With ``most``, only that many of the folds are built.
    """
    if not isinstance(n_folds, Integral) or n_folds < 2:
        raise InputError(f"Cross-validation needs a whole number of folds, 2 or more, and got {n_folds!r}.")
    lengths = sequences.lengths
    counts = np.ones(len(sequences), np.int64)
    if (is_cut := _to_cut(sequences, 1 / n_folds)).any():
        total = len(sequences.codes)
        size = max(total // (n_folds * _BLOCKS_PER_FOLD), min(_SHORTEST_BLOCK, total // n_folds), 2)
        counts[is_cut] = np.maximum(lengths[is_cut] // size, 1)
        sequences = _as_prefixes(sequences)
    owners = np.repeat(np.arange(len(sequences)), counts)
    places = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
    starts = sequences.offsets[owners] + places * lengths[owners] // counts[owners]
    bounds = np.append(starts, len(sequences.codes))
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
        return sequences._pieces(starts[first], bounds[1:][last] - starts[first]), weights[owners[first]]

    return [Fold(*side(fold_of != fold), *side(fold_of == fold)) for fold in rng.permutation(n_folds)[:most]]


def train_test_split(
    sequences: Sequences, test_fraction: float, rng: np.random.Generator
) -> tuple[Sequences, Sequences]:
    """Return ``(train, test)``. The test set is random sequences or, of a few long ones, the last part."""
    if not isinstance(test_fraction, Real) or not 0 < float(test_fraction) < 1:
        raise InputError(f"The test fraction is {test_fraction!r}. Give a number between 0 and 1.")
    starts, lengths = sequences.offsets[:-1], sequences.lengths
    if len(sequences.codes) < 2:
        raise InputError("The data holds under two symbols, too few to split. Give more, or a test set.")
    is_cut = _to_cut(sequences, test_fraction)
    in_test = np.zeros(len(sequences), bool)
    for group in (lengths > 0, lengths == 0):
        members = _shuffled(group & ~is_cut, lengths, rng)
        n_test = round(len(members) * test_fraction)
        if lengths[members].any() and not is_cut.any():
            n_test = min(max(n_test, 1), len(members) - 1)
        in_test[members[:n_test]] = True
    tails = np.where(in_test, lengths, 0)
    if is_cut.any():
        tails[is_cut] = np.clip(np.rint(lengths[is_cut] * test_fraction), 1, lengths[is_cut] - 1)
        sequences = _as_prefixes(sequences)
    heads, has_tail = lengths - tails, in_test | is_cut
    return (
        sequences._pieces(starts[~in_test], heads[~in_test]),
        sequences._pieces((starts + heads)[has_tail], tails[has_tail]),
    )


def _to_cut(sequences: Sequences, share: float) -> Flags:
    """Mark the sequences that are too large a share of the data to be held out whole."""
    lengths = sequences.lengths
    if np.count_nonzero(lengths) == 1:
        return lengths > 0
    # The slack keeps five sequences of about equal length whole in five folds.
    share = _MOST_OF_THE_DATA if sequences.terminates else min(1.2 * share, _MOST_OF_THE_DATA)
    return (lengths > share * len(sequences.codes)) & (lengths >= 2 * _SHORTEST_BLOCK)


def _as_prefixes(sequences: Sequences) -> Sequences:
    return sequences.with_terminates(False) if sequences.terminates else sequences


def _shuffled(chosen: Flags, sizes: Indices, rng: np.random.Generator) -> Indices:
    """Return the chosen indices in random order, with the empty ones last."""
    order = rng.permutation(np.flatnonzero(chosen))
    return np.concatenate([order[sizes[order] > 0], order[sizes[order] == 0]])
