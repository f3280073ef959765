"""Finding the distinct windows of sequences."""

import numpy as np

from psrf_hmm.arrays import Codes, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel

# Tokens are codes, GAP (-1), and these two, which keep their values when the alphabet grows.
AFTER_END = -2
BEFORE_START = -3
N_MARKS = 3

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@borrowing_kernel
def lay_out(codes: Codes, offsets: Indices, before: int, after: int, tokens: Codes, starts: Indices) -> None:
    """Write each sequence between its marks, and where in ``tokens`` the window of each position starts."""
    filled = 0
    for sequence in range(len(offsets) - 1):
        first, stop = offsets[sequence], offsets[sequence + 1]
        for index in range(first, stop + 1):
            starts[index + sequence] = filled + index - first
        for index in range(first - before, stop + after):
            tokens[filled] = BEFORE_START if index < first else codes[index] if index < stop else AFTER_END
            filled += 1


@borrowing_kernel
def append_tokens(keys: Indices, tokens: Codes, starts: Indices, first: int, stop: int, base: int) -> None:
    """Append the tokens from ``first`` to ``stop`` of each window to its key, as digits."""
    for window in range(len(keys)):
        key = keys[window]
        for place in range(starts[window] + first, starts[window] + stop):
            key = key * base + tokens[np.uint64(place)] + N_MARKS
        keys[window] = key


@borrowing_kernel
def number_keys(keys: Indices, slots: Codes, firsts: Indices, distinct: Indices) -> int:
    """Replace keys by their rank of first appearance, and return how many differ. Negative keys stay.

    ``slots`` is zeros, of a length that is a power of two above the number of distinct keys. ``firsts``
    gets the place of each first appearance, and ``distinct`` its key.
    """
    mask = np.uint64(len(slots) - 1)
    count = 0
    for place in range(len(keys)):
        key = keys[place]
        if key < 0:
            continue
        mixed = np.uint64(key) * GOLDEN
        slot = (mixed ^ (mixed >> np.uint64(32))) & mask
        while slots[slot] and distinct[slots[slot] - 1] != key:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot]:
            distinct[count] = key
            firsts[count] = place
            count += 1
            slots[slot] = count
        keys[place] = slots[slot] - 1
    return count


@borrowing_kernel
def number_small_keys(keys: Indices, slots: Codes, firsts: Indices) -> int:
    """Do as ``number_keys``, with a slot for every possible key and a spare last place in ``firsts``.

    No branch depends on a slot, so the processor fetches many of them at once.
    """
    count = 0
    for place in range(len(keys)):
        key = keys[place]
        if key >= 0:
            number = slots[np.uint64(key)]
            is_new = number == 0
            firsts[np.uint64(count)] = place
            count += is_new
            number += is_new * count
            slots[np.uint64(key)] = number
            keys[place] = number - 1
    return count


@borrowing_kernel
def trace_paths(
    leaves: Indices, parents: Indices, columns: Indices, pointers: Indices, found: Indices
) -> None:
    """Fill a CSR pattern whose row r lists the columns of node ``leaves[r]`` and of its ancestors."""
    filled = 0
    for row in range(len(leaves)):
        pointers[row] = filled
        node = leaves[row]
        while node >= 0:
            if columns[node] >= 0:
                found[filled] = columns[node]
                filled += 1
            node = parents[node]
    pointers[len(leaves)] = filled
