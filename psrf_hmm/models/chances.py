"""The chance that an event comes soon: a sum over the continuations that avoid it, sampled if they are many.

At each step every continuation adds its weight times its own probability of the event, so even a rare event
is never left to luck. The heavy ones are all followed. The light ones are sampled evenly and weighted up,
which leaves the sum unbiased (Fearnhead and Clifford, 2003). If the model holds an HMM, that HMM's exact
chances are a control variate, so only the model's differences from it are sampled.
"""

from collections.abc import Collection
from difflib import get_close_matches
from itertools import count
from typing import Any
from zlib import crc32

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices, sum_by
from psrf_hmm.errors import Advice, Argument, InputError, UnknownSymbolError, warn
from psrf_hmm.limits import whole_number
from psrf_hmm.models.batch import MOST_CANDIDATES, USUAL_WORK, Branches, check_work
from psrf_hmm.models.stepping import SteppingModel
from psrf_hmm.sequences.alphabet import END, Alphabet, is_gap, plain_label
from psrf_hmm.sequences.ragged import Sequences

_N_GROUPS = 8  # Sampled continuations are dealt into groups, whose spread gives the standard error.
_NARROWEST, _WIDENING = 24, 3
_ALWAYS_SUMMED = 1000
_WORK_A_CASE = 2.5e6
_STATES_AT_ONCE = 2**14
_MOST_NAMED = 20
_WITHIN = Argument("within")
_SOUGHT = 0.002, 0.05  # A standard error, in all and as a share of the answer.
# The work to spend on a chance, the most if it is still rough, and the standard error that is rough.
FOR_ONE = USUAL_WORK, 10 * USUAL_WORK, (0.01, 0.25)
FOR_EACH = _WORK_A_CASE, USUAL_WORK, (0.04, 0.0)


def read_question(model: SteppingModel, symbol: Any, within: int | None) -> tuple[Flags, int | None]:
    """Return which columns of the model's predictions are the outcome, and ``within``, checked."""
    alphabet, wanted = model._alphabet, [symbol]
    if isinstance(symbol, Collection) and not isinstance(symbol, str | bytes) and symbol not in alphabet:
        is_label = isinstance(symbol, tuple) and any(isinstance(label, tuple) for label in alphabet)
        wanted = wanted if is_label else list(symbol)
    if not wanted or any(map(is_gap, wanted)):
        raise InputError(f"symbol is {symbol!r}, which is empty or holds a gap. Give labels, or END.")
    if not model.terminates_ and (within is None or any(label is END for label in wanted)):
        remedy = _WITHIN, " some number of events, or fit it with ", Argument("terminates", True), "."
        raise InputError("This model never ends a sequence. Ask about a label ", *remedy)
    is_hit = np.zeros(len(alphabet) + bool(model.terminates_), bool)
    for label in wanted:
        # Data may hold any label, but the chance of OTHER is not that of the one label that was asked about.
        if label is not END and plain_label(label) not in alphabet:
            labels = {str(known): known for known in alphabet}
            (nearest,) = get_close_matches(str(label), labels, 1, 0.0)
            raise UnknownSymbolError(
                f"The symbol {label!r} is not in the alphabet, so the model has no chance for it. Give a "
                f"label from alphabet_: the nearest is {labels[nearest]!r}."
            )
        is_hit[-1 if label is END else alphabet.code(label)] = True
    return is_hit, None if within is None else whole_number(within, "within", 0, ", or None")


def known_cases(cases: Sequences, alphabet: Alphabet) -> Flags:
    """Say which sequences hold only labels of the alphabet, and name the others in a warning."""
    is_new = np.array([*(label not in alphabet for label in cases.alphabet), False])
    if not len(places := np.flatnonzero(is_new[cases.codes])):
        return np.ones(len(cases), bool)
    owners, firsts = np.unique(cases.offsets.searchsorted(places, "right") - 1, return_index=True)
    pairs = zip(owners[:_MOST_NAMED], cases.codes[places[firsts]], strict=False)
    named = ", ".join(f"{cases._name(owner)} holds {cases.alphabet[code]!r}" for owner, code in pairs)
    more = f", and {len(owners) - _MOST_NAMED:,} more hold such labels" * (len(owners) > _MOST_NAMED)
    warn(
        f"A sequence with a label outside the alphabet gets no answer: {named}{more}. ",
        Advice("Correct it, or fit with unknown='other'.", "Correct it, or fit with --other."),
    )
    return ~np.isin(np.arange(len(cases)), owners)


def chances_within(
    start: Branches, histories: Sequences, is_hit: Flags, within: int | None, effort: Any
) -> Floats:
    """Return each history's chance of a hit among its next ``within`` events, and warn if any is rough."""
    if within == 0:
        return np.zeros(len(histories))
    if (exact := start.batch.exact_chances(is_hit, within, start.future)) is not None:
        return np.clip(exact, 0.0, 1.0)
    (usual, most, rough), cost, n_symbols, depth = effort, start.cost, len(histories.alphabet), within or 200
    check_work(depth, 128 * cost, "Lower ", _WITHIN, ".")
    widest = max(MOST_CANDIDATES // n_symbols, _NARROWEST)
    n_runs = int(np.count_nonzero(~is_hit[:n_symbols])) ** min(depth - 1, 64)
    lifetime = 12 * depth / (depth + 16)  # Roughly the steps that a continuation lasts.
    width = max(min(int(_WORK_A_CASE / (cost * lifetime)), widest), _NARROWEST)
    if within and n_runs <= max(min(usual / (cost * depth), widest), _ALWAYS_SUMMED):
        width = max(n_runs, 1)
    # A history has its own random numbers, so its answer does not depend on the others.
    seeds = np.array([crc32(it.data) + 1.0 for it in np.split(histories.codes, histories.offsets[1:-1])])
    chances, errors, n_followed = found = np.zeros((3, len(histories)))
    cases = np.arange(len(histories))
    while len(cases):
        size = max(min(_STATES_AT_ONCE, widest) // width, 1)
        for part in np.split(cases, range(size, len(cases), size)):
            found[:, part] = _follow(start.take(part), seeds[part], is_hit, within, width)
        is_rough, width = _exceeds(errors, chances, *rough), _WIDENING * width
        budgets = np.where(is_rough & (chances > 0), most, usual) * (width <= widest)
        goes_on = _exceeds(errors, chances, *_SOUGHT) & (_WIDENING * cost * n_followed <= budgets)
        cases = cases[goes_on[cases]]
    if is_rough.any():
        worst = int(np.argmax(errors * is_rough))
        whose = f" of {histories._name(worst)}, the roughest of {len(chances):,}" * (len(chances) > 1)
        fault = f"{chances[worst]:.3g}, is an estimate with a standard error of about {errors[worst]:.1g}"
        warn(f"The chance{whose}, {fault}. Lower ", _WITHIN, ", or use an HMM or an NGram, which are exact.")
    return chances


def _exceeds(errors: Floats, chances: Floats, size: float, share: float) -> Flags:
    """Say which errors are above ``size``, or above any ``share`` of their chance."""
    return (errors > size) | (errors > share * chances) if share else errors > size


def _follow(branches: Branches, seeds: Floats, is_hit: Flags, within: int | None, width: int) -> Floats:
    """Return each case's chance, its standard error and the continuations followed, of shape (3, n).

    All of a case's continuations are followed until there are over ``width``. From then on, one is kept with
    a probability of ``width`` times its weight, or less if the HMM has little doubt of its outcome.
    """
    n, n_symbols, rng = len(seeds), len(branches.batch.model.alphabet_), np.random.default_rng(0)
    # Group 0 holds the continuations that were certain to be followed.
    cases, groups, weights = np.arange(n), np.zeros(n, np.int64), np.ones(n)
    sums, is_exact = np.zeros((n, 1 + _N_GROUPS)), np.ones(n, bool)
    n_followed, n_dealt = np.zeros((2, n), int)
    values = None
    for step in count(1):
        flows = weights[:, None] * branches.distributions()
        np.add.at(sums, (cases, groups), flows @ is_hit)
        n_followed += np.bincount(cases, minlength=n)
        if step == within:
            break
        check_work(step, 128 * branches.cost, "This model may never end. Give ", _WITHIN, ".")
        flows = flows[:, :n_symbols] * ~is_hit[:n_symbols]
        flows[(sum_by(cases, flows.sum(axis=1), n) <= 1e-17 * sums[:, 0] + 1e-100)[cases]] = 0.0
        is_exact &= sum_by(cases, np.count_nonzero(flows, axis=1), n) <= width
        prospects, keeping = np.zeros(flows.shape), width * flows
        if (guide := branches.batch.guide) is not None and not is_exact.all():
            if within or values is None:
                values = guide.values([(guide.chain(is_hit), within and within - step)])
            prospects = guide.prospects(values)
            keeping *= np.maximum(2 * np.sqrt(prospects * (1 - prospects)), 0.2)
        keeping = np.where(is_exact[cases, None], flows > 0, np.minimum(keeping, 1.0))
        parents, codes = _sampled(keeping, cases, seeds * rng.random() % 1)
        # What the HMM expects of the light continuations is added here, and taken back from those sampled.
        prospects *= keeping < 1
        np.add.at(sums, (cases, groups), (flows * prospects).sum(axis=1))
        if not len(parents):
            break
        kept = keeping[parents, codes]
        cases, groups, weights = cases[parents], groups[parents], flows[parents, codes] / kept
        fresh = cases[is_fresh := (groups == 0) & (kept < 1)]
        ranks = n_dealt[fresh] + np.arange(len(fresh)) - fresh.searchsorted(fresh)
        groups[is_fresh] = 1 + ranks % _N_GROUPS
        n_dealt += np.bincount(fresh, minlength=n)
        np.add.at(sums, (cases, groups), -weights * prospects[parents, codes])
        branches = branches.extended(parents, codes)
        if (keys := branches.batch.keys()) is not None:  # One continuation stands for all with its future.
            keys = (cases * (1 + _N_GROUPS) + groups) * (keys.max() + 1) + keys
            _, firsts, merged = np.unique(keys, return_index=True, return_inverse=True)
            branches, weights = branches.take(firsts), sum_by(merged, weights)
            cases, groups = cases[firsts], groups[firsts]
    chances, errors = sums.sum(axis=1).clip(0, 1), _N_GROUPS**0.5 * sums[:, 1:].std(axis=1, ddof=1)
    # A sample that missed the event does not show that it is impossible.
    return np.array([chances, np.where(is_exact | (chances > 0), errors, errors + 0.1 / width), n_followed])


def _sampled(keeping: Floats, cases: Indices, uniforms: Floats) -> tuple[Indices, ...]:
    """Return the rows and columns of a systematic sample of each case, given each cell's probability.

    It goes down one column after another, so that it is spread evenly over the last symbols.
    """
    light = keeping * (keeping < 1)
    reached = np.vstack([np.zeros(light.shape[1]), light]).cumsum(axis=0)
    bounds = reached[cases.searchsorted(np.arange(len(uniforms) + 1))]
    shifts = uniforms[:, None] + np.diff(bounds, axis=0).cumsum(axis=1) - bounds[1:]
    reached = reached[1:] + shifts[cases]
    return np.nonzero((keeping == 1) | (reached - np.floor(reached) < light))


def summed_ahead(branches: Branches, steps: int, width: int) -> Floats:
    """Return the distribution of the event ``steps`` ahead, summed over at most ``width`` runs of symbols."""
    n_symbols, rng = len(branches.batch.model.alphabet_), np.random.default_rng(0)
    flows, ended = branches.distributions(), 0.0
    for _ in range(1, steps):
        weights = flows[:, :n_symbols].T.ravel()
        if not len(kept := np.flatnonzero(weights)):  # Every run has ended.
            break
        if len(weights := weights[kept]) > width:
            # A weight above this level is kept for certain, so the chances of being kept sum to the width.
            level = (np.sort(weights).cumsum()[-width:] / np.arange(1, width + 1)).min()
            passed = np.floor(np.cumsum(np.minimum(weights, level) / level) + rng.random())
            is_kept = np.diff(passed, prepend=0.0) > 0
            kept, weights = kept[is_kept], np.maximum(weights[is_kept], level)
        ended += flows[:, n_symbols:].sum()
        branches = branches.extended(kept % len(flows), kept // len(flows))
        flows = weights[:, None] * branches.distributions()
    distribution = flows.sum(axis=0)
    distribution[-1] += ended
    return distribution / distribution.sum()
