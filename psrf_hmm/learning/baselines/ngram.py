"""Learning interpolated n-gram models, with their order and smoothing chosen on held-out data.

After a context ``u``, whose suffix ``v`` lacks its oldest symbol::

    P(x | u) = (c(ux) - d t(ux) + (s + d t(u.)) P(x | v)) / (c(u.) + s),    t = min(c, c ** power)

A dot sums over events, and each context length has its own discount ``d`` and strength ``s``. The longest
grams have their plain counts ``c``. Shorter ones count ``t`` of each gram that they are the suffix of. With
power 0 that is interpolated Kneser-Ney; higher powers suit small alphabets, where every gram is frequent.

The reduced counts are meant for backing off from a long context that was never seen. They are wrong for a
context that is short because of a gap, so after a gap the same formula is used with plain counts.
"""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import chain, pairwise, takewhile
from typing import Any, Literal, NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices, Seed, normalised_rows
from psrf_hmm.kernels.ngram import smoothing_slopes
from psrf_hmm.learning.baselines.grams import Grams, Level, SummedGrams, count_grams
from psrf_hmm.learning.estimator import Learner
from psrf_hmm.learning.sources.base import SAMPLE_POSITIONS, Source, draw_sample
from psrf_hmm.limits import whole_number_or_auto
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.ngram import NGramModel, Trie
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Fold, hold_out, n_drawn_symbols, scored_positions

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


def _adjusted_counts(levels: list[Level], power: float) -> list[tuple[Floats, Floats]]:
    """Return ``c`` and ``t`` for each level. Occurrences that no longer gram contains count in full."""
    adjusted: list[tuple[Floats, Floats]] = []
    for index in reversed(range(len(levels))):
        counts = levels[index].counts
        if adjusted:
            longer = levels[index + 1]
            uncovered = np.maximum(counts - np.bincount(longer.suffixes, longer.counts, len(counts)), 0.0)
            counts = uncovered + np.bincount(longer.suffixes, adjusted[-1][1], len(counts))
        adjusted.append((counts, np.minimum(counts, counts**power)))
    return adjusted[::-1]


def _with_grams_after_gaps(trie: Trie, levels: list[Level], parts: list[Floats], totals: Floats) -> Trie:
    """Return the trie with the grams to use after a gap, which have plain counts in place of reduced ones.

    They hang below the node of the end, which has no other children. ``totals`` holds ``c(u.) + s``.
    """
    n_nodes, end_node = len(trie.symbols), len(levels[0].symbols) - 1
    bounds = np.cumsum([1, *(len(level.symbols) for level in levels)])
    parents = np.append(0, np.repeat(np.arange(n_nodes), np.diff(trie.first_children)))
    # The grams that begin with the start mark come last in a level. They never follow a gap, so are skipped.
    firsts, taken = [end_node + 1], np.zeros(n_nodes)
    for level, part, low, high in zip(levels[1:], parts[1:], bounds, bounds[1:], strict=False):
        firsts.append(trie.first_children[firsts[-1]])
        inner = slice(firsts[-1] - high)
        taken[low:high] = np.bincount(level.suffixes[inner], (level.counts - part)[inner], high - low)
    is_kept = taken > _ROUNDING * totals[parents]
    is_kept[0] = True  # The root's copy is the end's node.
    for low, high in pairwise(bounds):
        is_kept[low:high] &= is_kept[parents[low:high]]
    kept = np.flatnonzero(is_kept)
    grams, contexts = kept[1:], np.searchsorted(kept, parents[kept[1:]])
    sums = totals[kept] + np.bincount(contexts, taken[grams], len(kept))
    backoffs = totals[kept] / sums
    probabilities = taken[grams] / sums[contexts] + backoffs[contexts] * trie.probabilities[grams]
    n_children = np.bincount(contexts, minlength=len(kept))

    places = np.array(firsts)[np.searchsorted(bounds, grams, side="right")]
    all_children = np.insert(np.diff(trie.first_children), places, n_children[1:])
    all_backoffs = np.insert(trie.backoffs, places, backoffs[1:])
    all_children[end_node], all_backoffs[end_node] = n_children[0], backoffs[0]
    suffixes = np.insert(trie.suffixes, places, grams)
    shifts = np.cumsum(np.bincount(places, minlength=n_nodes))
    suffixes[1:] += shifts[suffixes[1:]]
    return Trie(
        np.cumsum(np.append(1, all_children)),
        np.insert(trie.symbols, places, trie.symbols[grams]),
        suffixes,
        all_backoffs,
        np.insert(trie.probabilities, places, probabilities),
    )


def fit_ngram(
    sequences: Sequences, weights: Floats, order: int, smoothing: Smoothing | None = None
) -> NGramModel:
    """Count the grams of up to ``order`` events and smooth them. Nothing is held out or chosen."""
    return _smoothed(Grams(sequences, weights).up_to(order), sequences, order, smoothing or Smoothing())


def _smoothed(levels: list[Level], like: Sequences, order: int, smoothing: Smoothing) -> NGramModel:
    """Return the model of these counts, which has the alphabet and the ends of ``like``."""
    power, discounts, strengths = smoothing
    n_events = len(like.alphabet) + bool(like.terminates)
    adjusted = _adjusted_counts(levels, power)
    n_children, backoffs, all_totals = [], [], []
    suffixes, probabilities, first = [np.array([-1])], [np.array([1 / n_events])], 0
    for index, (level, (counts, parts)) in enumerate(zip(levels, adjusted, strict=True)):
        discount, strength = (
            discounts[min(index, len(discounts) - 1)],
            strengths[min(index, len(strengths) - 1)],
        )
        n_contexts = len(probabilities[-1])
        totals = np.bincount(level.parents, counts, n_contexts) + strength
        backoffs.append((strength + discount * np.bincount(level.parents, parts, n_contexts)) / totals)
        lower = backoffs[-1][level.parents] * probabilities[-1][level.suffixes]
        probabilities.append((counts - discount * parts) / totals[level.parents] + lower)
        all_totals.append(totals)
        n_children.append(np.bincount(level.parents, minlength=n_contexts))
        suffixes.append(level.suffixes + first)
        first += n_contexts
    probabilities[0][:] = probabilities[1][n_events:] = 0.0
    n_leaves = len(probabilities[-1])
    trie = Trie(
        np.cumsum(np.concatenate([[1], *n_children, np.zeros(n_leaves, np.int64)])),
        np.concatenate([[GAP], *(level.symbols for level in levels)]),
        np.concatenate(suffixes),
        np.concatenate([*backoffs, np.ones(n_leaves)]),
        np.concatenate(probabilities),
    )
    by_context: Floats = np.concatenate([*all_totals, np.ones(n_leaves)])
    trie = _with_grams_after_gaps(trie, levels, [parts for _, parts in adjusted], by_context)
    return NGramModel(trie, order, like.alphabet, bool(like.terminates))


def _tune(
    splits: Sequence[Grams | SummedGrams], order: int, power: float, start: Floats, scale: float
) -> tuple[float, Floats]:
    """Return the best held-out log-likelihood, times ``scale``, and the discounts and strengths for it."""
    depths, suffixes, facts, n_rows = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)], [np.zeros((1, 5))], 1
    for grams in splits:
        levels, rows = grams.up_to(order), np.zeros(1, np.int64)
        for index, (counts, parts) in enumerate(_adjusted_counts(levels, power)):
            level = levels[index]
            held_out, used = level.held_out, np.flatnonzero(level.held_out > 0)
            if index + 1 < len(levels):  # An event is scored once, at its longest gram.
                longer = levels[index + 1]
                held_out = held_out - np.bincount(longer.suffixes, longer.held_out, len(counts))
            contexts = level.parents[used]
            sums = [np.bincount(level.parents, column)[contexts] for column in (counts, parts)]
            facts.append(np.column_stack([counts[used], parts[used], *sums, scale * held_out[used].clip(0)]))
            depths.append(np.full(len(used), index, np.int64))
            suffixes.append(rows[level.suffixes[used]])
            rows = np.zeros(len(counts), np.int64)
            rows[used] = n_rows + np.arange(len(used))
            n_rows += len(used)
    depth = np.concatenate(depths)
    parameters = start[np.minimum(np.arange(depth.max() + 1), len(start) - 1)]
    return _climb(depth, np.concatenate(suffixes), np.concatenate(facts), splits[0].n_events, parameters)


def _climb(
    depths: Indices, suffixes: Indices, facts: Floats, n_events: int, parameters: Floats
) -> tuple[float, Floats]:
    """Raise the held-out log-likelihood by sign-based steps (Rprop). Return it, and the parameters.

    ``parameters`` (order, 2) holds the logit of each level's discount and the log of its strength.
    """
    work = np.full((len(depths), 2), 1 / n_events)

    def rises(parameters: Floats) -> Flags:
        values, slopes = _discounts_and_strengths(parameters), np.zeros(parameters.shape)
        smoothing_slopes(depths, suffixes, facts, values, work, slopes)
        slopes[:, 0] *= 1 - values[:, 0]
        return slopes * values > _PRIOR_PRECISION * parameters

    is_rising = rises(parameters)
    steps = np.where(is_rising, 0.5, -0.5)
    for _ in range(_TUNING_STEPS):
        parameters = parameters + steps
        was_rising, is_rising = is_rising, rises(parameters)
        steps *= np.where(is_rising == was_rising, 1.2, -0.5)
    return float(np.sum(facts[:, 4] * np.log(work[:, 0]))), parameters


def _discounts_and_strengths(parameters: Floats) -> Floats:
    values = np.exp(parameters)
    values[:, 0] /= 1 + values[:, 0]
    return values


def choose_ngram(splits: list[Fold], order: int | None = None) -> tuple[int, Smoothing]:
    """Return the order, unless it is given, and the smoothing that predict the held-out data best.

    Only as many folds are used as give enough events. With none, the choice is a bigram, smoothed plainly.
    """
    counted, n_events, weight = [], 0, 0.0
    for fold in splits:
        if max(n_events, weight) < _ENOUGH_HELD_OUT:
            counted.append(Grams(fold.train, fold.train_weights, (fold.held_out, fold.held_out_weights)))
            n_events += int(np.count_nonzero(counted[-1].by_token >= counted[-1].n_training))
            weight += counted[-1].levels[0].held_out.sum()
    if not n_events:
        return order or 2, Smoothing()
    # A gram longer than the sequences is seen only at their start, and says nothing of longer ones.
    longest = np.inf if splits[0].train.terminates else max(splits[0].train.lengths.max(), 2)
    candidates = (order,) if order else (each for each in _ORDERS if each <= longest)
    return _best(counted, candidates, n_events, weight, np.zeros((1, 2)), _PATIENCE)


def _best(
    counted: Sequence[Grams | SummedGrams],
    candidates: Iterable[int],
    n_events: int,
    weight: float,
    parameters: Floats,
    patience: int,
) -> tuple[int, Smoothing]:
    """Try the orders in turn, tuning from ``parameters``. ``n_events`` of this ``weight`` are held out."""
    n_drawn = max(n_events, weight)  # However light a row is, it is a draw.
    scale, power = n_drawn / weight, _POWERS[0]
    best, chosen, misses = -np.inf, 1, 0
    for candidate in candidates:
        score, tuned = _tune(counted, candidate, power, parameters, scale)
        # More parameters always fit a little better, so a longer context must win by a margin.
        if score > best + 1 + 1e-4 * n_drawn:
            best, parameters, chosen, misses = score, tuned, candidate, 0
        elif (misses := misses + 1) == patience:
            break
    for other in _POWERS[1:]:
        score, tuned = _tune(counted, chosen, other, parameters, scale)
        if score > best:
            best, parameters, power = score, tuned, other
    discounts, strengths = _discounts_and_strengths(parameters).T
    return chosen, Smoothing(power, tuple(discounts.tolist()), tuple(strengths.tolist()))


def _fit_past_sample(
    data: Source, fold: Fold, order: int, smoothing: Smoothing, may_grow: bool
) -> NGramModel:
    """Go on from the sample's choice, since more data may bear a longer order and needs other smoothing.

    What ``fold`` holds out is predicted from the counts of all the other data.
    """
    scored, weights = scored_positions(*fold[2:])
    if not len(scored):
        return _smoothed(count_grams(data, order), data.blank, order, smoothing)
    grams = SummedGrams(data, fold[2:])
    longest = np.inf if data.terminates else fold.train.lengths.max()
    longer = (each for each in _ORDERS if may_grow and order < each <= longest)
    candidates = chain([order], takewhile(lambda each: grams.expected_size(each) <= _MOST_GRAMS, longer))
    discounts = np.array(smoothing.discounts)
    start = np.column_stack([np.log(discounts / (1 - discounts)), np.log(smoothing.strengths)])
    chosen, smoothing = _best([grams], candidates, len(scored), weights.sum(), start, patience=1)
    return _smoothed(grams.whole[:chosen], data.blank, chosen, smoothing)


def choose_ngram_given_actions(splits: list[Fold], n_actions: int) -> tuple[int, Smoothing]:
    """Do as ``choose_ngram``. With several actions the symbols are pairs, and only symbols are scored.

    The best order for pairs also covers what the policy looked at, so a lower one may be better.
    """
    longest = choose_ngram(splits)
    if n_actions == 1 or not splits:
        return longest
    n_used = 1 + _ENOUGH_HELD_OUT // max(n_drawn_symbols(*splits[0][2:]), 1)

    def score(choice: tuple[int, Smoothing]) -> float:
        total = 0.0
        for fold in splits[:n_used]:
            model, (scored, weights) = fit_ngram(*fold[:2], *choice), scored_positions(*fold[2:])
            of_pairs = model._step_log_probs(fold.held_out)[scored]
            total += float(weights @ (of_pairs - np.log(action_chances(model, fold, n_actions))))
        return total

    return max(
        [*(choose_ngram(splits, order) for order in _ORDERS if order < longest[0]), longest], key=score
    )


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
        order = whole_number_or_auto(self.order, "order")
        splits = hold_out(sequences, weights, _N_FOLDS, self._rng())
        n_actions = len({action for action, _ in sequences.alphabet})
        order, smoothing = (
            choose_ngram(splits, order) if order else choose_ngram_given_actions(splits, n_actions)
        )
        return {"model_": fit_ngram(sequences, weights, order, smoothing), "order_": order}

    def _fit_source(self, data: Source) -> dict[str, Any]:
        if data.blank._actions is not None:
            return super()._fit_source(data)
        given, is_whole = whole_number_or_auto(self.order, "order"), data.n_positions <= SAMPLE_POSITIONS
        sample = draw_sample(data, self._rng())
        splits = hold_out(*sample, _N_FOLDS, self._rng())
        order, smoothing = choose_ngram(splits, given)
        if is_whole or not splits:
            model = _smoothed(count_grams(data, order), data.blank, order, smoothing)
        else:
            model = _fit_past_sample(data, splits[0], order, smoothing, may_grow=given is None)
        return {"model_": model, "order_": model.order}
