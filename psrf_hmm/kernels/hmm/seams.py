"""Cutting long sequences into pieces that run side by side, and in threads.

A filter forgets its start, so the weights at a seam can be guessed from a short overlap before it. Each guess
is then checked against the weights that the piece before it ends with. All weights are positive, so a guess
whose every entry is right to a factor changes no later result by more than that factor.

``run`` does all this for scoring. EM makes its passes on trees, with the same ``cut`` and ``agree``.
"""

from collections.abc import Sequence

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices, frozen
from psrf_hmm.kernels.hmm import forward
from psrf_hmm.kernels.simd.rows import zero_rows

_TOLERANCE = 1e-13
# The pieces depend on the data alone, so the number of threads changes no result.
_N_PIECES = 32
_SHORTEST_PIECE, _LONGEST_PIECE = 2**11, 2**15
_SHORTEST_CUT, _SHORTEST_OVERLAP = 20_000, 32
# A try at a seam reads three overlaps, so where nothing is forgotten, all tries add at most a third.
_OVERLAPS_TO_A_PIECE = 12
_LEAST_ENDING = 1e-150


def run(
    passes: Sequence[forward.Tables],
    codes: Codes,
    begins: Indices,
    ends: Indices,
    trail: Floats | None = None,
) -> Floats:
    """Make these passes over each sequence. Return its log-weight, or NaN if any pass gave none.

    ``trail`` is that of ``forward.run``. A sequence with a seam that fails its check is read again, whole.
    """
    if len(codes) < _SHORTEST_CUT:
        return _whole(passes, codes, begins, ends, trail)
    size = min(max(len(codes) // _N_PIECES, _SHORTEST_PIECE), _LONGEST_PIECE)
    is_long = ends - begins >= max(2 * size, _SHORTEST_CUT)
    if not is_long.any():
        return _whole(passes, codes, begins, ends, trail)
    logs = np.full(len(begins), np.nan)
    logs[is_long] = _first(
        [_in_pieces(one, codes, begins[is_long], ends[is_long], size, trail) for one in passes]
    )
    if (rest := np.isnan(logs)).any():
        logs[rest] = _whole(
            passes, codes, frozen(begins[rest], np.int64), frozen(ends[rest], np.int64), trail
        )
    return logs


def cut(begins: Indices, ends: Indices, size: int) -> tuple[Indices, Indices, Flags]:
    """Return each piece's sequence, its first place, and whether a seam lies before it.

    Pieces have this ``size``, but for the last of a sequence, which may be shorter or longer by half.
    """
    counts = (ends - begins + size // 2) // size
    owners = np.repeat(np.arange(len(counts)), counts)
    ranks = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    return owners, begins[owners] + size * ranks, ranks > 0


def guess(chain: forward.Tables, codes: Codes, places: Indices, longest: int) -> tuple[Floats, Flags]:
    """Return the weights with which a pass reaches the seam before each place, and which are settled.

    A guess is settled when two different starts, one overlap and two overlaps away, lead to it. An overlap is
    at most ``longest``, and the sequence must reach twice so far.
    """
    k, overlap = len(chain.moves), _SHORTEST_OVERLAP
    guesses, is_settled = zero_rows(len(places), k), np.zeros(len(places), bool)
    while overlap <= longest and len(tried := np.flatnonzero(~is_settled)):
        n, near = len(tried), np.tile(places[tried], 2)
        far = near - chain.stride * overlap * np.repeat([2, 1], n)
        weights = zero_rows(2 * n, k)
        weights[:n, :k], weights[n:, :k] = 1 / k, np.arange(1, k + 1) / (k * (k + 1) / 2)
        begins, ends = (frozen(bounds, np.int64) for bounds in (far, near)[:: chain.stride])
        logs = forward.run(chain, codes, begins, ends, weights)
        guesses[tried] = weights[:n]
        is_settled[tried] = agree(weights[:n], weights[n:]) & ~np.isnan(logs[:n] + logs[n:])
        overlap *= 4
    return guesses, is_settled


def agree(guesses: Floats, truths: Floats) -> Flags:
    """Say which rows are the same to rounding in every entry, however small. Each row sums to 1."""
    with np.errstate(under="ignore", invalid="ignore"):
        return np.asarray((np.abs(guesses - truths) <= _TOLERANCE * truths).all(axis=1))


def _whole(
    passes: Sequence[forward.Tables], codes: Codes, begins: Indices, ends: Indices, trail: Floats | None
) -> Floats:
    return _first([forward.run(chain, codes, begins, ends, None, trail) for chain in passes])


def _first(results: list[Floats]) -> Floats:
    """The first pass's log-weights, with NaN wherever another has it."""
    for other in results[1:]:
        results[0][np.isnan(other)] = np.nan
    return results[0]


def _in_pieces(
    chain: forward.Tables, codes: Codes, begins: Indices, ends: Indices, size: int, trail: Floats | None
) -> Floats:
    owners, heads, has_seam = cut(begins, ends, size)
    guesses, is_settled = guess(chain, codes, heads[has_seam], size // _OVERLAPS_TO_A_PIECE)
    is_kept = ~has_seam
    is_kept[has_seam] = is_settled
    heads, owners, guesses = heads[is_kept], owners[is_kept], guesses[is_settled]

    right = np.flatnonzero(has_seam[is_kept])
    tails = ends[owners]
    tails[right - 1] = heads[right]
    before, after = (right - 1, right)[:: chain.stride]
    weights = zero_rows(len(heads), len(chain.moves))
    weights[after] = guesses
    logs = forward.run(chain, codes, frozen(heads, np.int64), frozen(tails, np.int64), weights, trail)
    logs[after[~agree(guesses, weights[before])]] = np.nan

    with np.errstate(all="ignore"):
        endings = weights @ chain.borders[forward.LAST]
        endings[before] = 1.0
        logs += np.log(np.where(endings > _LEAST_ENDING, endings, np.nan))
    return np.add.reduceat(logs, np.flatnonzero(~has_seam[is_kept]))
