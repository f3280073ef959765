"""The chance that an event comes soon: a sum over the continuations that avoid it, sampled if they are many.

At each step every continuation adds its weight times its own probability of the event, so even a rare event
is never left to luck. When there are too many, the heavy ones are all kept and the light ones are sampled
evenly and weighted up, which leaves the sum unbiased (Fearnhead and Clifford, 2003).
"""

from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.errors import Argument, InputError, UnknownSymbolError, warn
from psrf_hmm.models.batch import MOST_CANDIDATES, USUAL_WORK, Branches, check_work
from psrf_hmm.models.stepping import SteppingModel
from psrf_hmm.sequences.alphabet import END, is_gap, plain_label

_N_SAMPLES = 8  # Independent samples, whose spread gives the standard error.
_NARROWEST = 128  # Continuations, in all the samples together.
_ALWAYS_SUMMED = 1000
# The standard error that is sought, and that above which the user is warned: in all, and as a share.
_SOUGHT, _WORRYING = (0.002, 0.05), (0.01, 0.25)
_WORK_IF_ROUGH = 10 * USUAL_WORK


class _Estimate(NamedTuple):
    chance: float
    error: float
    n_followed: int

    def is_within(self, size: float, share: float) -> bool:
        return self.error <= min(size, share * self.chance)


def event_code(model: SteppingModel, symbol: Any) -> int:
    """Return the column of a label, or of ``END``, in the model's predictions."""
    if symbol is END and not model.terminates_:
        raise InputError(
            "This model never ends a sequence, so END cannot occur. Fit it with ",
            Argument("terminates", True),
            ".",
        )
    if symbol is END:
        return len(model.alphabet_)
    if is_gap(symbol):
        raise InputError(f"symbol is {symbol!r}, which stands for a gap. Give a label, or END.")
    # Data may hold any label, but the chance of OTHER is not that of the one label that was asked about.
    if plain_label(symbol) not in model._alphabet:
        labels = {str(label): label for label in model._alphabet}
        (nearest,) = get_close_matches(str(symbol), labels, 1, 0.0)
        raise UnknownSymbolError(
            f"The symbol {symbol!r} is not in the alphabet, so the model has no chance for it. Give a label "
            f"from alphabet_: the nearest is {labels[nearest]!r}."
        )
    return model._alphabet.code(symbol)


def chance_within(start: Branches, code: int, within: int) -> float:
    """Return the chance that the event ``code`` is among the next ``within``, and warn if it is rough."""
    if within == 0:
        return 0.0
    if (exact := start.batch.exact_chance(code, within, start.future)) is not None:
        return min(max(exact, 0.0), 1.0)
    cost, n_symbols = start.cost, len(start.batch.model.alphabet_)
    check_work(within, _NARROWEST * cost, "Lower ", Argument("within"), ".")
    widest = max(MOST_CANDIDATES // n_symbols, _NARROWEST)
    affordable = min(int(USUAL_WORK / (cost * within)), widest)
    n_runs = (n_symbols - (code < n_symbols)) ** min(within - 1, 64)
    width = n_runs if n_runs <= max(affordable, _ALWAYS_SUMMED) else max(affordable // 16, _NARROWEST)
    while not (estimate := _follow(start, n_symbols, code, within, width)).is_within(*_SOUGHT):
        is_rough = estimate.chance > 0 and not estimate.is_within(*_WORRYING)
        budget = _WORK_IF_ROUGH if is_rough else USUAL_WORK
        growth = min(4, budget / (cost * estimate.n_followed), widest / width)
        if growth < 2:
            break
        width = int(width * growth)
    if not estimate.is_within(*_WORRYING):
        warn(
            f"This chance, {estimate.chance:.3g}, is an estimate with a standard error of about "
            f"{estimate.error:.1g}. Lower ",
            Argument("within"),
            ", or use an HMM or an NGram, whose answers are exact.",
        )
    return min(estimate.chance, 1.0)


def _follow(branches: Branches, n_symbols: int, code: int, within: int, width: int) -> _Estimate:
    """Follow all continuations while there are at most ``width``, and then several samples of them."""
    rng, totals, n_followed = np.random.default_rng(0), np.zeros(_N_SAMPLES), 0
    # A sample holds places among the branches, which all samples share, and a weight for each.
    samples = [(np.zeros(1, np.int64), np.ones(1))]
    for left in reversed(range(within)):
        distributions = branches.distributions()
        n, n_followed = len(distributions), n_followed + len(distributions)
        totals += [weights @ distributions[places, code] for places, weights in samples]
        if not left:
            break
        # Candidates are listed by their last symbol, so that an even sample of them is spread over contexts.
        onward = distributions[:, :n_symbols].T.copy()
        onward[code : code + 1] = 0.0
        flows = [(places, (onward[:, places] * weights).ravel()) for places, weights in samples]
        negligible = (1e-17 if len(flows) == 1 else 1e-6) * totals.mean()
        if max(flow.sum() for _, flow in flows) <= negligible:
            break
        if len(flows) == 1 and np.count_nonzero(flows[0][1]) > width:
            flows *= _N_SAMPLES
        samples = []
        for places, flow in flows:
            kept, weights = thinned(flow, width // len(flows), rng)
            samples.append((kept // max(len(places), 1) * n + places[kept % max(len(places), 1)], weights))
        chosen = np.unique(np.concatenate([candidates for candidates, _ in samples]))
        branches = branches.extended(chosen % n, chosen // n)
        samples = [(np.searchsorted(chosen, candidates), weights) for candidates, weights in samples]
        if (keys := branches.batch.keys()) is not None:
            samples = [_merged(keys, *sample) for sample in samples]
    if len(samples) == 1:
        return _Estimate(float(totals[0]), 0.0, n_followed)
    # Samples that all missed the event agree, but do not show that it is impossible.
    error = totals.std(ddof=1) / np.sqrt(_N_SAMPLES) if totals.any() else 1 / width
    return _Estimate(float(totals.mean()), float(error), n_followed)


def summed_ahead(branches: Branches, steps: int, width: int) -> Floats:
    """Return the distribution of the event ``steps`` ahead, summed over at most ``width`` runs of symbols."""
    n_symbols, rng = len(branches.batch.model.alphabet_), np.random.default_rng(0)
    flows, ended = branches.distributions(), 0.0
    for _ in range(1, steps):
        kept, weights = thinned(flows[:, :n_symbols].T.ravel(), width, rng)
        if not len(kept):  # Every run has ended.
            break
        ended += flows[:, n_symbols:].sum()
        branches = branches.extended(kept % len(flows), kept // len(flows))
        flows = weights[:, None] * branches.distributions()
    distribution = flows.sum(axis=0)
    distribution[-1] += ended
    return distribution / distribution.sum()


def thinned(weights: Floats, n: int, rng: np.random.Generator) -> tuple[Indices, Floats]:
    """Return at most ``n`` places, with new weights whose expected values are the old ones."""
    places = np.flatnonzero(weights)
    weights = weights[places]
    if len(places) <= n:
        return places, weights
    # Find the level above which a weight is kept for certain, so that the chances of being kept sum to n.
    rising = np.sort(weights)
    levels = np.cumsum(rising)[-n:] / np.arange(1, n + 1)
    level = levels.min()
    passed = np.floor(np.cumsum(np.minimum(weights, level) / level) + rng.random())
    kept = np.diff(passed, prepend=0.0) > 0
    return places[kept], np.maximum(weights[kept], level)


def _merged(keys: Indices, places: Indices, weights: Floats) -> tuple[Indices, Floats]:
    """Let one continuation carry the weight of all that have the same future."""
    _, firsts, groups = np.unique(keys[places], return_index=True, return_inverse=True)
    return places[firsts], sum_by(groups, weights)
