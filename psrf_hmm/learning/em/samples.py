"""The forms in which the search reads its data: in pieces, in batches, and without gaps."""

from collections.abc import Callable

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.sequences.splitting import Weighted

# Marks the codes at which something was observed.
IsSeen = Callable[[Codes], Flags]

_BATCH_SYMBOLS = 10_000


def is_symbol(codes: Codes) -> Flags:
    """The ``IsSeen`` of plain sequences, whose gaps have a negative code."""
    return codes >= 0


def in_pieces(sequences: Sequences, weights: Floats, piece: int, is_seen: IsSeen) -> Weighted:
    """Cut long endless sequences, so that they can be sampled, batched and run side by side.

    A piece that holds only gaps has probability 1 under every model, so it is left out.
    """
    if sequences.terminates:
        return Weighted(sequences, weights)
    counts, seen = np.maximum(sequences.lengths // piece, 1), is_seen(sequences.codes)
    if counts.max() > 1:
        owners = np.repeat(np.arange(len(sequences)), counts)
        places = np.arange(len(owners)) - offsets_of(counts)[owners]
        offsets = np.append(sequences.offsets[owners] + places * piece, len(sequences.codes))
        sequences, weights = Sequences(sequences.codes, offsets, sequences.alphabet, False), weights[owners]
    if seen.all() or not seen.any():
        return Weighted(sequences, weights)
    is_kept = np.diff(offsets_of(seen)[sequences.offsets]) > 0
    return Weighted(sequences[is_kept], weights[is_kept])


def without_gaps(sequences: Sequences, seen: Flags) -> Sequences:
    """Return the ``seen`` steps of each sequence, closed up."""
    offsets = offsets_of(seen)[sequences.offsets]
    return Sequences(sequences.codes[seen], offsets, sequences.alphabet, sequences.terminates)


def batches(sequences: Sequences, n_statistics: int, rng: np.random.Generator) -> list[Indices]:
    """Divide the sequences at random into batches that are each large enough for an update."""
    size = max(_BATCH_SYMBOLS, 4 * n_statistics)
    n_batches = max(min(len(sequences.codes) // size, int(np.count_nonzero(sequences.lengths)) // 8), 1)
    return np.array_split(rng.permutation(len(sequences)), n_batches)
