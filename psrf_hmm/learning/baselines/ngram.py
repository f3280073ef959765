"""Learning interpolated n-gram models, with their order and smoothing chosen on held-out data.

After a context ``u``, whose suffix ``v`` lacks its oldest symbol::

    P(x | u) = (c(ux) - d t(ux) + (s + d t(u.)) P(x | v)) / (c(u.) + s),    t = min(c, c ** power)

A dot sums over events, and each context length has its own discount ``d`` and strength ``s``. The longest
grams have their plain counts ``c``. Shorter ones count ``t`` of each gram that they are the suffix of. With
power 0 that is interpolated Kneser-Ney; higher powers suit small alphabets, where every gram is frequent.

The reduced counts are meant for backing off from a long context that was never seen. They are wrong for a
context that is short because of a gap, so after a gap the same formula is used with plain counts.
"""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from itertools import chain, pairwise, takewhile
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import expit, logit

from psrf_hmm.arrays import Floats, Indices, Seed, normalised_rows, sum_by
from psrf_hmm.kernels.ngram import smoothing_slopes
from psrf_hmm.learning.baselines.grams import Grams, Level, count_grams, holding_out
from psrf_hmm.learning.estimator import Learner
from psrf_hmm.learning.sources.base import SAMPLE_POSITIONS, Source, draw_sample
from psrf_hmm.limits import whole_number_or_auto
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.ngram import NGramModel, Trie
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.sequences.splitting import Fold, Weighted, hold_out, n_drawn_symbols, scored_positions

_ORDERS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16)
_POWERS = (0.5, 0.0, 1.0)
_PATIENCE = 2
_N_FOLDS = 5
_ENOUGH_HELD_OUT = 8_000
_MOST_GRAMS = 10_000_000  # Past the sample, no order is tried that is expected to have more.
_ROUNDING = 1e-12
_TUNING_STEPS = 16
# A weak normal prior on each logit and logarithm keeps tiny data from choosing no smoothing at all.
_PRIOR_PRECISION = 0.1


def action_chances(model: SequenceModel, fold: Fold, n_actions: int) -> Floats:
    """Return the probability of each scored event's action, if the sequence goes on. At an end it is 1."""
    pairs, n_pairs = fold.held_out, len(fold.held_out.alphabet)
    blocks = model._distribution_blocks(pairs, model._block_size)
    totals = np.vstack(
        [block[:, :n_pairs].reshape(len(block), n_actions, -1).sum(axis=2) for block in blocks]
    )
    scored = scored_positions(pairs, fold.held_out_weights)[0]
    shares = np.column_stack([normalised_rows(totals[scored] + 1e-200), np.ones(len(scored))])
    return shares[np.arange(len(scored)), pairs.events()[scored] // (n_pairs // n_actions)]


class Smoothing(NamedTuple):
    """The ``power``, and a discount and a strength for each context length from 0. The last ones repeat."""

    power: float = 0.25
    discounts: tuple[float, ...] = (0.7,)
    strengths: tuple[float, ...] = (1.0,)


def _joined(levels: list[Level], power: float) -> tuple[Level, Indices, Floats, Floats]:
    """Return all the grams after a root, the bounds of the levels, and each gram's ``c`` and ``t``."""
    bounds = offsets_of([1, *(len(level.symbols) for level in levels)])
    moved = [
        level._replace(parents=level.parents + low, suffixes=level.suffixes + low)
        for level, low in zip(levels, bounds, strict=False)
    ]
    grams = Level(*(np.concatenate([[0], *column]) for column in zip(*moved, strict=True)))
    # Occurrences that no longer gram contains count in full.
    counts = np.maximum(grams.counts - sum_by(grams.suffixes, grams.counts, bounds[-1]), 0.0)
    parts = np.zeros(bounds[-1])
    for level, before, low, high in reversed(list(zip(levels, bounds, bounds[1:], bounds[2:], strict=False))):
        parts[low:high] = np.minimum(counts[low:high], counts[low:high] ** power)
        counts[before:low] += sum_by(level.suffixes, parts[low:high], low - before) * (before > 0)
    return grams, bounds, counts, parts


def fit_ngram(
    sequences: Sequences, weights: Floats, order: int, smoothing: Smoothing | None = None
) -> NGramModel:
    """Count the grams of up to ``order`` events and smooth them. Nothing is held out or chosen."""
    levels = Grams(Weighted(sequences, weights)).up_to(order)
    return _smoothed(levels, sequences, order, smoothing or Smoothing())


def _smoothed(levels: list[Level], like: Sequences, order: int, smoothing: Smoothing) -> NGramModel:
    """Return the model of these counts, which has the alphabet and the ends of ``like``."""
    (parents, suffixes, symbols, plain, _), bounds, counts, parts = _joined(levels, smoothing.power)
    depths, n, end = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds)), bounds[-1], len(like.alphabet)
    discounts, strengths = (np.take(each, depths, mode="clip") for each in smoothing[1:])
    totals = sum_by(parents, counts, n) + strengths
    backoffs = (strengths + discounts * sum_by(parents, parts, n)) / totals
    chances = (counts - discounts[parents] * parts) / totals[parents]
    chances[0], is_opening = 1 / (end + bool(like.terminates)), symbols > end
    spans = [slice(*pair) for pair in pairwise(bounds[1:])]
    for span in spans:
        chances[span] += backoffs[parents[span]] * chances[suffixes[span]]
        is_opening[span] |= is_opening[parents[span]]
    chances[0] = chances[1 + end + bool(like.terminates) : 3 + end] = 0.0

    # Copies of the grams hang below the end's node, and give back what was taken from the plain counts.
    taken = sum_by(suffixes, (plain - parts) * ~is_opening, n)  # A start mark never follows a gap.
    is_kept = np.append(True, (taken > _ROUNDING * totals[parents])[1:])
    for span in spans:
        is_kept[span] &= is_kept[parents[span]]
    kept = np.flatnonzero(is_kept)
    grams, contexts = kept[1:], kept.searchsorted(parents[kept[1:]])
    sums = totals[kept] + sum_by(contexts, taken[grams], len(kept))
    shares, copies = totals[kept] / sums, np.append(1 + end, n + np.arange(len(grams)))
    backoffs[1 + end] = shares[0]
    # In each level, the copies come just before the grams that open with the start mark.
    nodes = np.argsort(np.append(3 * depths + 2 * is_opening, 3 * depths[grams] + 4), kind="stable")
    places = np.argsort(nodes, kind="stable")
    trie = Trie(
        1 + offsets_of(np.bincount(places[np.append(parents[1:], copies[contexts])], minlength=len(nodes))),
        np.concatenate([[GAP], symbols[1:], symbols[grams]])[nodes],
        np.concatenate([[-1], places[suffixes[1:]], places[grams]])[nodes],
        np.append(backoffs, shares[1:])[nodes],
        np.append(chances, taken[grams] / sums[contexts] + shares[contexts] * chances[grams])[nodes],
    )
    return NGramModel(trie, order, like.alphabet, bool(like.terminates))


def _tune(
    splits: list[list[Level]], start: Smoothing, n_events: int, scale: float
) -> tuple[float, Smoothing]:
    """Raise the held-out log-likelihood, times ``scale``, by sign-based steps (Rprop) from ``start``."""
    blocks, n_rows = [(np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros((1, 5)))], 0
    for levels in splits:
        grams, bounds, counts, parts = _joined(levels, start.power)
        used = np.flatnonzero(grams.held_out > 0)
        # An event is scored once, at its longest gram.
        scored = (grams.held_out - sum_by(grams.suffixes, grams.held_out, len(counts)))[used].clip(0)
        sums = [sum_by(grams.parents, column)[grams.parents[used]] for column in (counts, parts)]
        rows = np.where(grams.suffixes > 0, n_rows + np.cumsum(grams.held_out > 0)[grams.suffixes], 0)
        table = np.column_stack([counts[used], parts[used], *sums, scale * scored])
        blocks.append((bounds.searchsorted(used, "right") - 2, rows[used], table))
        n_rows += len(used)
    depths, suffixes, facts = map(np.concatenate, zip(*blocks, strict=True))
    parameters = np.column_stack([logit(start.discounts), np.log(start.strengths)])
    parameters = parameters.take(np.arange(depths.max() + 1), axis=0, mode="clip")
    work, steps = np.full((len(depths), 2), 1 / n_events), np.zeros(parameters.shape)
    for _ in range(_TUNING_STEPS + 1):
        parameters, slopes = parameters + steps, np.zeros(parameters.shape)
        values = np.column_stack([expit(parameters[:, 0]), np.exp(parameters[:, 1])])
        smoothing_slopes(depths, suffixes, facts, values, work, slopes)
        slopes[:, 0] *= 1 - values[:, 0]
        signs = np.where(slopes * values > _PRIOR_PRECISION * parameters, 1, -1)
        steps = steps * np.where(signs * steps > 0, 1.2, -0.5) if steps.any() else signs / 2
    return float(facts[:, 4] @ np.log(work[:, 0])), Smoothing(start.power, *map(tuple, values.T.tolist()))


def _best(
    counted: Callable[[int], list[list[Level]]],
    folds: list[Fold],
    candidates: Iterable[int],
    start: Smoothing,
    patience: int,
) -> tuple[int, Smoothing]:
    """Try the orders in turn, tuning from ``start``. ``counted(order)`` gives the levels of each fold."""
    weights = np.concatenate([scored_positions(*fold[2:])[1] for fold in folds])
    n_drawn = max(len(weights), weights.sum())  # However light a row is, it is a draw.
    n_events = len(folds[0].train.alphabet) + bool(folds[0].train.terminates)
    tune = partial(_tune, n_events=n_events, scale=n_drawn / weights.sum())
    best, chosen, smoothing, misses = -np.inf, 1, start._replace(power=_POWERS[0]), 0
    for candidate in candidates:
        score, tuned = tune(counted(candidate), smoothing)
        # More parameters always fit a little better, so a longer context must win by a margin.
        if score > best + 1 + 1e-4 * n_drawn:
            best, smoothing, chosen, misses = score, tuned, candidate, 0
        elif (misses := misses + 1) == patience:
            break
    for power in _POWERS[1:]:
        score, tuned = tune(counted(chosen), smoothing._replace(power=power))
        if score > best:
            best, smoothing = score, tuned
    return chosen, smoothing


def _enough(splits: list[Fold]) -> list[Fold]:
    """Return as many of the folds as hold out enough events."""
    return splits[: 1 + _ENOUGH_HELD_OUT // max(n_drawn_symbols(*splits[0][2:]), 1)]


def choose_ngram(splits: list[Fold], order: int | None = None) -> tuple[int, Smoothing]:
    """Return the order, unless it is given, and the smoothing that predict the held-out data best."""
    if not splits:
        return order or 2, Smoothing()
    folds = _enough(splits)
    grams = [Grams(Weighted(*fold[:2]), Weighted(*fold[2:])) for fold in folds]
    candidates, start = [order] if order else _orders(folds[0].train), Smoothing(discounts=(0.5,))
    return _best(lambda order: [each.up_to(order) for each in grams], folds, candidates, start, _PATIENCE)


def _orders(train: Sequences) -> list[int]:
    """A gram longer than the sequences is seen only at their start, and says nothing of longer ones."""
    return [each for each in _ORDERS if train.terminates or each <= max(train.lengths.max(), 2)]


def _fit_past_sample(
    data: Source, fold: Fold, order: int, smoothing: Smoothing, may_grow: bool
) -> NGramModel:
    """Go on from the sample's choice, since more data may bear a longer order and needs other smoothing.

    What ``fold`` holds out is predicted from the counts of all the other data.
    """
    whole, held_out = cache(partial(count_grams, data)), Grams(Weighted(*fold[2:]))
    counted = cache(lambda order: [holding_out(whole(order), held_out.up_to(order))])

    def is_affordable(orders: tuple[int, int]) -> bool:
        """Suppose that the levels go on growing as the last of the lower order did."""
        sizes = [1, *(len(level.symbols) for level in whole(orders[0]))]
        while len(sizes) <= orders[1]:
            sizes.append(min(sizes[-1] ** 2 // max(sizes[-2], 1), data.n_positions))
        return sum(sizes) <= _MOST_GRAMS

    steps = pairwise([order, *(each for each in _orders(fold.train) if may_grow and each > order)])
    candidates = chain([order], (longer for _, longer in takewhile(is_affordable, steps)))
    order, smoothing = _best(counted, [fold], candidates, smoothing, patience=1)
    return _smoothed(whole(order), data.blank, order, smoothing)


def choose_ngram_given_actions(splits: list[Fold], n_actions: int) -> tuple[int, Smoothing]:
    """Do as ``choose_ngram``. With several actions the symbols are pairs, and only symbols are scored.

    The best order for pairs also covers what the policy looked at, so a lower one may be better.
    """
    longest = choose_ngram(splits)
    if n_actions == 1 or not splits:
        return longest

    def score(choice: tuple[int, Smoothing]) -> float:
        total = 0.0
        for fold in _enough(splits):
            model, (scored, weights) = fit_ngram(*fold[:2], *choice), scored_positions(*fold[2:])
            of_pairs = model._step_log_probs(fold.held_out)[scored]
            total += float(weights @ (of_pairs - np.log(action_chances(model, fold, n_actions))))
        return total

    shorter = [choose_ngram(splits, order) for order in _ORDERS if order < longest[0]]
    return max([*shorter, longest], key=score)


@dataclass(eq=False, repr=False)
class NGram(Learner):
    """An interpolated n-gram model in the manner of Kneser and Ney, smoothed to suit held-out training data.

    The start of a sequence counts as a symbol of context. A gap clears the context, so the
    next symbol is predicted from plain frequencies. With actions, the context is the next action and the
    pairs ``(action, symbol)`` before it.

    Parameters
    ----------
    order : int or "auto"
        The n of the n-gram: each event is predicted from the ``order - 1`` symbols before it. So 1 gives
        plain frequencies, and 2 a first-order Markov chain. "auto" chooses, up to 16.
    alphabet, terminates, unknown, n_jobs, random_state
        As for every learner. ``random_state`` picks the held-out data. Fitting uses one thread.

    Attributes
    ----------
    order_ : int
        The order of the fitted model.
    model_ : SequenceModel

    Examples
    --------
    >>> learner = NGram().fit(["aabaabaabaab"] * 5)
    >>> learner.order_, learner.top_k("abaa", 1)[0][0]
    (3, 'b')
    """

    _takes_bags = True

    order: int | Literal["auto"] = "auto"
    _: KW_ONLY
    alphabet: Iterable[Any] | None = None
    terminates: bool | None = None
    unknown: str = "error"
    n_jobs: int | None = None
    random_state: Seed = 0

    def _fit(self, sequences: Sequences, weights: Floats) -> dict[str, Any]:
        """Fit the pairs of action and symbol."""
        given = whole_number_or_auto(self.order, "order")
        splits = hold_out(sequences, weights, _N_FOLDS, self._rng())
        n_actions = len({action for action, _ in sequences.alphabet})
        choice = choose_ngram(splits, given) if given else choose_ngram_given_actions(splits, n_actions)
        return {"model_": fit_ngram(sequences, weights, *choice), "order_": choice[0]}

    def _fit_source(self, data: Source) -> dict[str, Any]:
        if data.blank._actions is not None:
            return super()._fit_source(data)
        given = whole_number_or_auto(self.order, "order")
        splits = hold_out(*draw_sample(data, self._rng()), _N_FOLDS, self._rng())
        order, smoothing = choose_ngram(splits, given)
        if data.n_positions <= SAMPLE_POSITIONS or not splits:
            model = _smoothed(count_grams(data, order), data.blank, order, smoothing)
        else:
            model = _fit_past_sample(data, splits[0], order, smoothing, may_grow=given is None)
        return {"model_": model, "order_": model.order}
