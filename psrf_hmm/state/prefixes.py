"""Calling a user's function on whole histories. A short history that recurs is evaluated only once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Indices
from psrf_hmm.errors import StateFunctionError, warn
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state.checks import describe

History = tuple[Any, ...]

_LONGEST_SHARED = 12
_SLOW_LABEL_COPIES = 1e10  # About a minute of building tuples.


def call_on(function: Callable[[History], Any], history: History) -> Any:
    """Return ``function(history)``. If it fails, the error says on which history."""
    try:
        return function(history)
    except Exception as error:
        if not history and isinstance(error, IndexError | ZeroDivisionError):
            raise StateFunctionError(
                f"f raised {error!r} for {describe(history)}. Every sequence starts there, so give f a "
                "value for it: write history[-1:], or test `if not history`."
            ) from error
        error.add_note(f"f was called with {describe(history)}.")
        raise


def distinct_prefixes(sequences: Sequences) -> tuple[Iterator[History], int, Indices]:
    """Return the histories to evaluate, their number, and the index of the history at each position.

    The histories have no gaps, and the empty one comes first.
    """
    observed = sequences.codes >= 0
    codes, seen_before = sequences.codes[observed], offsets_of(observed)
    offsets = seen_before[sequences.offsets]
    lengths = np.diff(offsets)
    _warn_if_slow(lengths)

    # From here on, a prefix is identified by the index of its last symbol.
    first_equal = _first_equal_prefixes(codes, offsets, len(sequences.alphabet))
    is_first = first_equal == np.arange(len(codes))
    number = np.append(np.cumsum(is_first)[first_equal], 0)
    owner = np.repeat(np.arange(len(sequences)), sequences.lengths + 1)
    stop = seen_before[np.arange(sequences.n_positions) - owner]
    chosen = number[np.where(stop > offsets[owner], stop - 1, -1)]

    def histories() -> Iterator[History]:
        yield ()
        labels = tuple(map(sequences.alphabet.__getitem__, codes.tolist()))
        starts = np.repeat(offsets[:-1], lengths)[is_first]
        for start, last in zip(starts.tolist(), np.flatnonzero(is_first).tolist(), strict=True):
            yield labels[start : last + 1]

    return histories(), int(is_first.sum()) + 1, chosen


def _first_equal_prefixes(codes: Codes, offsets: Indices, n_symbols: int) -> Indices:
    first_equal, lengths = np.arange(len(codes)), np.diff(offsets)
    for depth in range(_LONGEST_SHARED):
        last = offsets[:-1][lengths > depth] + depth
        keys = codes[last] + (first_equal[last - 1] * n_symbols if depth else 0)
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        first_equal[last] = last[first][group]
    return first_equal


def _warn_if_slow(lengths: Indices) -> None:
    if np.square(lengths, dtype=np.float64).sum() / 2 > _SLOW_LABEL_COPIES:
        warn(
            "f is given the whole history at every step, which will take minutes or more on sequences of up "
            f"to {lengths.max():,} symbols. Write it as a StateFunction, which is given one symbol a step."
        )
