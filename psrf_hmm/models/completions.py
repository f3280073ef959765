"""The likeliest ways for a history to go on: a beam search that widens until it has proved its answer."""

import math
from itertools import count
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Argument, InputError, TooLargeError, warn
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.batch import MOST_CANDIDATES, MOST_WORK, USUAL_WORK, Branches, Ceiling, check_work
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.trellis.tables import log

_MOST_LISTED = 100_000
_NARROWEST = 32
_WIDENING = 8
_LONGEST_UNASKED = 10_000  # Symbols that are added if no length is given.
_ROUNDING = 1e-11
_LENGTH = Argument("length")

Completion = tuple[tuple[int, ...], float]  # The new codes, and their log-probability.


def likeliest(start: Branches, history: Sequences, k: int, new: int | None) -> list[tuple[list[Any], float]]:
    """Return the ``k`` likeliest ways to add at most ``new`` symbols to a history, with probabilities."""
    k, alphabet, n_symbols = whole_number(k, "k"), history.alphabet, len(history.alphabet)
    if new is not None and new < 64:
        terminates = bool(start.batch.model.terminates_)
        k = min(k, n_symbols**new + terminates * sum(n_symbols**size for size in range(new)))
    if k > _MOST_LISTED:
        raise TooLargeError(f"At most {_MOST_LISTED:,} completions are listed. Lower ", Argument("k"), ".")
    check_work(new or 1, max(k, 128) * start.cost, "Lower ", _LENGTH, " or ", Argument("k"), ".")
    n_cells = k * (len(history.codes) + 5 * (new or 0) + 6 * n_symbols)
    check_memory(8 * n_cells, "The completions", "Lower ", Argument("k"), ".")
    ceiling = start.batch.ceiling(new)
    width, growth, best, bar, is_proved = max(k, _NARROWEST), 2.0, list[Completion](), -np.inf, False
    while growth >= 2 and not is_proved:
        found, missed, work = _beam(start, ceiling, k, new, width, bar)
        best = sorted(dict(best + found).items(), key=lambda one: (-one[1], len(one[0]), one[0]))[:k]
        bar = best[-1][1] if len(best) == k else -np.inf
        is_proved = missed <= bar * (1 - _ROUNDING) + _ROUNDING
        growth = min(_WIDENING, USUAL_WORK / work, MOST_CANDIDATES / (width * n_symbols))
        width = int(width * growth)
    if not best:
        raise InputError("The search found no way for this history to end. Give ", _LENGTH, ".")
    if not is_proved:
        fault = "There are too many completions to prove that a beam search found the likeliest."
        warn(fault, " Their probabilities are exact. For a proof, give a shorter ", _LENGTH, ".")
    if not math.exp(best[-1][1]):
        warn("A completion is so long that its probability rounds to 0. prefix_log_prob gives its logarithm.")
    begun = history[0]
    return [(begun + [alphabet[code] for code in codes], math.exp(log_prob)) for codes, log_prob in best]


def _beam(
    branches: Branches, ceiling: Ceiling | None, k: int, new: int | None, width: int, bar: float
) -> tuple[list[Completion], float, float]:
    """Follow at most ``width`` continuations at a time, and only those that might beat ``bar``.

    It returns the best ``k``, the log-probability of the best that it may have missed, and its work.
    """
    n_symbols, cost = len(branches.batch.model.alphabet_), branches.cost
    scores, missed, work = np.zeros(1), -np.inf, 0.0
    levels: list[Indices] = []  # For each continuation, its parent times n_symbols plus its code.
    # The best completions so far: their log-probabilities, their lengths and their places in that level.
    best, places = np.zeros(0), np.zeros((0, 2), np.int64)
    for depth in count():
        work += (len(scores) + 16) * cost
        logs = np.zeros((len(scores), 0)) if depth == new else log(branches.distributions())
        ends = scores if depth == new else (scores[:, None] + logs[:, n_symbols:]).ravel()
        if len(ended := np.flatnonzero(ends > bar)):
            best = np.append(best, ends[ended])
            places = np.vstack([places, np.column_stack([np.full(len(ended), depth), ended])])
            best, places = best[kept := _largest(best, k)], places[kept]
            bar = max(bar, best.min()) if len(best) == k else bar
        if depth == new:
            break
        left, logs = None if new is None else new - depth - 1, logs[:, :n_symbols]
        bounds = (scores[:, None] + (ceiling(branches.batch, logs, left) if ceiling else logs)).ravel()
        if not len(hopeful := np.flatnonzero(bounds > bar)):
            break
        if new is None and (depth == _LONGEST_UNASKED or work > MOST_WORK / 10):
            missed, work = max(missed, bounds.max()), np.inf  # No wider beam is worth trying.
            break
        levels.append(chosen := hopeful[_largest(bounds[hopeful], k if left == 0 else width)])
        bounds[chosen] = -np.inf
        missed, (parents, codes) = max(missed, bounds.max()), np.divmod(chosen, n_symbols)
        branches, scores = branches.extended(parents, codes), scores[parents] + logs[parents, codes]
        if (keys := branches.batch.keys()) is not None:  # Only the best k of those with one future go on.
            order = np.lexsort((-scores, keys))
            scores[order[k:][keys[order[k:]] == keys[order[:-k]]]] = -np.inf
    lengths, nodes = places.T.copy()
    spelled = np.zeros((len(best), lengths.max(initial=0)), np.int32)
    for depth in reversed(range(spelled.shape[1])):
        long = lengths > depth
        nodes[long], spelled[long, depth] = np.divmod(levels[depth][nodes[long]], n_symbols)
    rows = zip(spelled, lengths.tolist(), best.tolist(), strict=True)
    return [(tuple(row[:length].tolist()), score) for row, length, score in rows], missed, work


def _largest(values: Floats, n: int) -> Indices:
    """Return the places of the ``n`` largest values, in rising order of place. The first of equals win."""
    if len(values) <= n:
        return np.arange(len(values))
    least = np.partition(values, -n)[-n]
    kept = values > least
    kept[np.flatnonzero(values == least)[: n - np.count_nonzero(kept)]] = True
    return np.flatnonzero(kept)
