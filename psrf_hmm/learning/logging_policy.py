"""The policy that chose the actions of a log: what it looked at, what it left untried, and how to undo it."""

from functools import cache
from itertools import chain, product
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, pdtr

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.errors import warn
from psrf_hmm.hankel.counted.windows import renumber
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.repeats import excess, lightened, tallied
from psrf_hmm.sequences.splitting import subsample

_SAMPLE_POSITIONS = 250_000
_LONGEST_MEMORY = 8
_PATIENCE = 2  # A policy may depend on several symbols together, and on none of them alone.
_MOST_PLACES = 64
_PSEUDOCOUNT = 0.5
_HARDLY_EVER = 0.1  # of an action's even share
_SIGNIFICANCE = 0.05
_ENOUGH_VISITS = 10  # for each action, for a situation to show whether the policy varies
_RATIO_LIMIT = 2.0  # times the root of the count that a ratio rests on


class Memory(NamedTuple):
    """What makes a situation: the last few symbols, the last few actions, and perhaps the step's number."""

    n_symbols: int
    n_actions: int
    has_place: bool = False


class _Log:
    """The steps of sequences that have actions."""

    def __init__(self, sequences: Sequences, weights: Floats) -> None:
        assert sequences._actions is not None
        self.sequences, self.actions = sequences, sequences._actions
        self.weights = np.repeat(weights, sequences.lengths)
        self.places = np.arange(len(self.weights)) - np.repeat(sequences.offsets[:-1], sequences.lengths)

    def situations(self, memory: Memory) -> Indices:
        """Return the number of each step's situation."""
        pasts = (self.sequences.codes, memory.n_symbols), (self.actions.codes, memory.n_actions)
        # An earlier code is 0 before the start, and 1 for a gap.
        seen = ((np.roll(of, lag) + 2) * (self.places >= lag) for of, n in pasts for lag in range(1, n + 1))
        numbers = np.zeros(len(self.places), np.int64)
        for values in chain(seen, [np.minimum(self.places, _MOST_PLACES)] * memory.has_place):
            numbers = numbers * (int(values.max()) + 1) + values
            renumber(numbers, int(numbers.max()) + 1)
        return numbers

    def table(self, situations: Indices) -> Floats:
        """Return how often each action was taken in each situation, of shape (n_situations, n_actions)."""
        shape = int(situations.max()) + 1, len(self.actions.alphabet)
        return sum_by(situations * shape[1] + self.actions.codes, self.weights, prod(shape)).reshape(shape)

    def evidence(self, memory: Memory) -> float:
        """Return the log-probability of the actions, if each situation drew its policy from a Dirichlet."""
        situations, n_actions = self.situations(memory), len(self.actions.alphabet)
        if situations.max() * n_actions > 2 * max(len(situations), self.weights.sum(), 50):
            return -np.inf  # Most cells would be empty.
        table, whole = self.table(situations), _PSEUDOCOUNT * n_actions
        cells = gammaln(table[table > 0] + _PSEUDOCOUNT) - gammaln(_PSEUDOCOUNT)
        return float(cells.sum() - np.sum(gammaln(table.sum(axis=1) + whole) - gammaln(whole)))


def with_importance(sequences: Sequences, weights: Floats) -> Sequences:
    """Attach to each step the ratio of its action's probability in the whole log to that in its situation.

    The weighted log is then that of a policy that ignores the history, and a rare action stays as rare.

    It warns if some action has no support in some situation. There the ratios are held down, since a few
    steps cannot stand for many, and they always have the mean 1 in each situation.
    """
    sample = subsample(*tallied(sequences, weights), _SAMPLE_POSITIONS, np.random.default_rng(0))
    memory, log = _choose_memory(_Log(*sample)), _Log(sequences, lightened(weights, excess(weights.sum())))
    table = log.table(situations := log.situations(memory))
    _warn_if_untried(log, memory, situations, table)
    visits = table.sum(axis=1, keepdims=True)
    blind = visits * (table.sum(axis=0) / table.sum()) / np.where(table > 0, table, np.inf)
    ratios = np.minimum(blind, _RATIO_LIMIT * np.sqrt(np.maximum(table, 1)))
    ratios *= visits / (ratios * table).sum(axis=1, keepdims=True)
    return sequences._with(_importance=ratios[situations, log.actions.codes])


def _choose_memory(log: _Log) -> Memory:
    """Return the memory that explains the actions best."""
    evidence, best, before = cache(log.evidence), Memory(0, 0), None
    while best != before:
        near = product(*(range(min(n + _PATIENCE, _LONGEST_MEMORY) + 1) for n in best[:2]))
        before, best = best, max((Memory(symbols, actions) for symbols, actions in near), key=evidence)
    return max([best, Memory(0, 0, True), best._replace(has_place=True)], key=evidence)


def _warn_if_untried(log: _Log, memory: Memory, situations: Indices, table: Floats) -> None:
    """Warn of an action that is clearly rare in a situation, or if most situations lack some action."""
    visits, n_actions = table.sum(axis=1), table.shape[1]
    is_untried = pdtr(table, _HARDLY_EVER / n_actions * visits[:, None]) < _SIGNIFICANCE
    is_common = visits >= _ENOUGH_VISITS * n_actions
    is_lacking = (table == 0) & is_common[:, None]
    if visits @ is_lacking.any(axis=1) > max(visits @ is_common / 2, 3 * _ENOUGH_VISITS * n_actions):
        is_untried |= is_lacking
    if not is_untried.any():
        return
    situation, action = divmod(int(np.argmax(is_untried * visits[:, None] / (table + 1))), n_actions)
    step = int(np.argmax(situations == situation))
    place, words = int(log.places[step]), ""
    pasts = ("symbols", log.sequences, memory.n_symbols), ("actions", log.actions, memory.n_actions)
    for name, of, n_back in pasts:
        if codes := of.codes[step - min(n_back, place) : step].tolist():
            words += f" after the {name} {[of.alphabet[code] if code >= 0 else None for code in codes]},"
    if place < max(memory.n_symbols, memory.n_actions, _MOST_PLACES * memory.has_place):
        words += f" at position {place},"
    warn(
        f"The action {log.actions.alphabet[action]!r} was taken in {table[situation, action]:,.0f} of "
        f"{visits[situation]:,.0f} steps{words or ','} so predictions for it have no support. Pairs of "
        f"situation and action without support: {is_untried.sum():,}. Trust the model only under policies "
        "like that of the log, or log a policy that explores."
    )
