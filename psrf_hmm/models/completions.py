"""The likeliest ways for a history to go on: a beam search that widens until it has proved its answer."""

import math
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Argument, InputError, TooLargeError, warn
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.batch import MOST_CANDIDATES, MOST_WORK, USUAL_WORK, Branches, Ceiling, check_work
from psrf_hmm.sequences.ragged import Sequences

_MOST_LISTED = 100_000
_NARROWEST = 32
_WIDENING = 8
_LONGEST_UNASKED = 10_000  # Symbols that are added if no length is given.
_ROUNDING = 1e-11

Completion = tuple[tuple[int, ...], float]  # The new codes, and their log-probability.


class _Pass(NamedTuple):
    """What a beam found, the log-probability of the best that it may have missed, and its work."""

    found: list[Completion]
    missed: float
    work: float
    was_cut_short: bool


def likeliest(start: Branches, history: Sequences, k: int, new: int | None) -> list[tuple[list[Any], float]]:
    """Return the ``k`` likeliest ways to add at most ``new`` symbols to a history, with probabilities."""
    k, alphabet, n_symbols = whole_number(k, "k"), history.alphabet, len(history.alphabet)
    if new is not None and new < 64:
        terminates = bool(start.batch.model.terminates_)
        k = min(k, n_symbols**new + terminates * sum(n_symbols**size for size in range(new)))
    if k > _MOST_LISTED:
        raise TooLargeError(f"At most {_MOST_LISTED:,} completions are listed. Lower ", Argument("k"), ".")
    cost = start.cost
    check_work(new or 1, max(k, 128) * cost, "Lower ", Argument("length"), " or ", Argument("k"), ".")
    n_cells = k * (len(history.codes) + 5 * (new or 0) + 6 * n_symbols)
    check_memory(8 * n_cells, "The completions", "Lower ", Argument("k"), ".")
    best, is_proved = _Search(start, start.batch.ceiling(new), n_symbols, k, new, cost).widen()
    if not best:
        raise InputError(
            "The search found no way for this history to end, and the model may never end it. Give ",
            Argument("length"),
            ".",
        )
    if not is_proved:
        warn(
            "There are too many completions to prove that these are the likeliest. They are the best that a "
            "beam search found, and their probabilities are exact. For a proof, give a shorter ",
            Argument("length"),
            ".",
        )
    if not math.exp(best[-1][1]):
        warn(
            "A completion is so long that its probability rounds to 0. The order is still right, and "
            "prefix_log_prob gives the logarithm."
        )
    begun = history[0]
    return [(begun + [alphabet[code] for code in codes], math.exp(log_prob)) for codes, log_prob in best]


class _Search(NamedTuple):
    """A search for ``k`` completions of at most ``new`` symbols."""

    start: Branches
    ceiling: Ceiling
    n_symbols: int
    k: int
    new: int | None
    cost: float

    def widen(self) -> tuple[list[Completion], bool]:
        """Return the best of ever wider beams, and whether nothing likelier can have been missed."""
        width, best, bar = max(self.k, _NARROWEST), list[Completion](), -np.inf
        while True:
            result = self.run(width, bar)
            best = sorted(dict(best + result.found).items(), key=lambda one: (-one[1], len(one[0]), one[0]))
            del best[self.k :]
            bar = best[-1][1] if len(best) == self.k else -np.inf
            is_proved = result.missed <= bar * (1 - _ROUNDING) + _ROUNDING
            growth = min(_WIDENING, USUAL_WORK / result.work, MOST_CANDIDATES / (width * self.n_symbols))
            if is_proved or result.was_cut_short or growth < 2:
                return best, is_proved
            width = int(width * growth)

    def run(self, width: int, bar: float) -> _Pass:
        """Follow at most ``width`` continuations at a time, and only those that might beat ``bar``."""
        branches, scores, missed, work = self.start, np.zeros(1), -np.inf, 0.0
        levels: list[Indices] = []  # For each continuation, its parent times n_symbols plus its code.
        # The best completions so far: their log-probabilities, their lengths and their places in that level.
        best, places = np.zeros(0), np.zeros((0, 2), np.int64)
        for depth in count():
            work += (len(scores) + 16) * self.cost
            if depth == self.new:
                log_probs, ends = np.zeros((len(scores), 0)), scores
            else:
                with np.errstate(divide="ignore"):
                    log_probs = np.log(branches.distributions())
                ends = (scores[:, None] + log_probs[:, self.n_symbols :]).ravel()
            if len(ended := np.flatnonzero(ends > bar)):
                best = np.append(best, ends[ended])
                places = np.vstack([places, np.column_stack([np.full(len(ended), depth), ended])])
                kept = _largest(best, self.k)
                best, places = best[kept], places[kept]
                bar = max(bar, best.min()) if len(best) == self.k else bar
            if depth == self.new:
                break
            left, log_probs = (
                None if self.new is None else self.new - depth - 1,
                log_probs[:, : self.n_symbols],
            )
            bounds = (scores[:, None] + self.ceiling(branches.batch, log_probs, left)).ravel()
            hopeful = np.flatnonzero(bounds > bar)
            if not len(hopeful):
                break
            if self.new is None and (depth == _LONGEST_UNASKED or work > MOST_WORK / 10):
                return _Pass(self._spelled(levels, best, places), max(missed, bounds.max()), work, True)
            chosen = hopeful[_largest(bounds[hopeful], self.k if left == 0 else width)]
            bounds[chosen] = -np.inf
            missed = max(missed, bounds.max())
            parents, codes = np.divmod(chosen, self.n_symbols)
            branches, scores = branches.extended(parents, codes), scores[parents] + log_probs[parents, codes]
            levels.append(chosen)
            if (keys := branches.batch.keys()) is not None:
                scores[_outranked(keys, scores, self.k)] = -np.inf
        return _Pass(self._spelled(levels, best, places), missed, work, False)

    def _spelled(self, levels: list[Indices], scores: Floats, places: Indices) -> list[Completion]:
        """Follow each completion's parents back to the history."""
        lengths, nodes = places.T.copy()
        codes = np.zeros((len(scores), lengths.max(initial=0)), np.int32)
        for depth in reversed(range(codes.shape[1])):
            long = lengths > depth
            nodes[long], codes[long, depth] = np.divmod(levels[depth][nodes[long]], self.n_symbols)
        rows = zip(codes, lengths.tolist(), scores.tolist(), strict=True)
        return [(tuple(row[:length].tolist()), score) for row, length, score in rows]


def _largest(values: Floats, n: int) -> Indices:
    """Return the places of the ``n`` largest values, in rising order of place. The first of equals win."""
    if len(values) <= n:
        return np.arange(len(values))
    least = np.partition(values, -n)[-n]
    kept = values > least
    kept[np.flatnonzero(values == least)[: n - np.count_nonzero(kept)]] = True
    return np.flatnonzero(kept)


def _outranked(keys: Indices, scores: Floats, k: int) -> Indices:
    """Return the continuations for which ``k`` others have the same future and are at least as likely."""
    order = np.lexsort((-scores, keys))
    return order[k:][keys[order[k:]] == keys[order[:-k]]]
