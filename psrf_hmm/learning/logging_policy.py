"""The policy that chose the actions of a log: what it looked at, what it left untried, and how to undo it."""

from itertools import count
from textwrap import shorten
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

    def lagged(self, codes: np.ndarray, lag: int) -> np.ndarray:
        """Return the codes of so many steps earlier, with 0 before the start and 1 for a gap."""
        return (np.roll(codes, lag) + 2) * (self.places >= lag)

    def split(self, situations: Indices, values: np.ndarray) -> Indices:
        """Number the situations that are also told apart by these values."""
        base = int(values.max(initial=0)) + 1
        keys = situations * base + values
        renumber(keys, int(keys.max(initial=0)) + 1)
        return keys

    def situations(self, memory: Memory) -> Indices:
        numbers = np.zeros(len(self.places), np.int64)
        for codes, n_back in (self.sequences.codes, memory.n_symbols), (self.actions.codes, memory.n_actions):
            for lag in range(1, n_back + 1):
                numbers = self.split(numbers, self.lagged(codes, lag))
        return self.split(numbers, np.minimum(self.places, _MOST_PLACES)) if memory.has_place else numbers

    def table(self, situations: Indices) -> Floats:
        """Return how often each action was taken in each situation, of shape (n_situations, n_actions)."""
        n_actions = len(self.actions.alphabet)
        n_cells = (int(situations.max(initial=0)) + 1) * n_actions
        return sum_by(situations * n_actions + self.actions.codes, self.weights, n_cells).reshape(
            -1, n_actions
        )

    def evidence(self, situations: Indices) -> float:
        """Return the log-probability of the actions, if each situation drew its policy from a Dirichlet."""
        n_steps = max(len(situations), self.weights.sum())
        if situations.max(initial=0) * len(self.actions.alphabet) > max(2 * n_steps, 100):
            return -np.inf  # Most cells would be empty.
        table, whole = self.table(situations), _PSEUDOCOUNT * len(self.actions.alphabet)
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
    situations = log.situations(memory)
    table = log.table(situations)
    _warn_if_untried(log, memory, situations, table)
    visits = table.sum(axis=1, keepdims=True)
    blind = np.divide(
        visits * (table.sum(axis=0) / table.sum()), table, out=np.zeros(table.shape), where=table > 0
    )
    ratios = np.minimum(blind, _RATIO_LIMIT * np.sqrt(np.maximum(table, 1)))
    ratios *= visits / (ratios * table).sum(axis=1, keepdims=True)
    return sequences._with(_importance=ratios[situations, log.actions.codes])


def _choose_memory(log: _Log) -> Memory:
    """Return the memory that explains the actions best."""
    scores: dict[Memory, float] = {}
    by_actions = log.situations(Memory(0, 0))
    for n_actions in count():
        situations, row = by_actions, list[float]()
        for n_symbols in count():
            row.append(log.evidence(situations))
            scores[Memory(n_symbols, n_actions)] = row[-1]
            if n_symbols == _LONGEST_MEMORY or n_symbols - np.argmax(row) >= _PATIENCE:
                break
            situations = log.split(situations, log.lagged(log.sequences.codes, n_symbols + 1))
        best = max(scores, key=scores.__getitem__)
        if n_actions == _LONGEST_MEMORY or n_actions - best.n_actions >= _PATIENCE:
            break
        by_actions = log.split(by_actions, log.lagged(log.actions.codes, n_actions + 1))
    for timed in dict.fromkeys([Memory(0, 0, True), best._replace(has_place=True)]):
        scores[timed] = log.evidence(log.situations(timed))
    return max(scores, key=scores.__getitem__)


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
    n_others = np.count_nonzero(is_untried.any(axis=1)) - 1
    also = [log.actions.alphabet[code] for code in np.flatnonzero(is_untried[situation]) if code != action]
    warn(
        f"The action {log.actions.alphabet[action]!r} was taken in {table[situation, action]:,.0f} of "
        f"{visits[situation]:,.0f} steps{_describe(log, memory, step)}, so predictions for it have no support"
        + (f". The same holds there for {shorten(repr(also), 200, placeholder=' ...]')}" if also else "")
        + (f". Other situations that lack an action: {n_others:,}" if n_others else "")
        + ". Trust the model only under policies like that of the log, or log a policy that explores."
    )


def _describe(log: _Log, memory: Memory, step: int) -> str:
    """Return the situation of a step in words."""
    place, parts = int(log.places[step]), []
    for name, of, n_back in (
        ("symbols", log.sequences, memory.n_symbols),
        ("actions", log.actions, memory.n_actions),
    ):
        if codes := of.codes[step - min(n_back, place) : step].tolist():
            parts.append(f"after the {name} {[of.alphabet[code] if code >= 0 else None for code in codes]}")
    if place < max(memory.n_symbols, memory.n_actions, _MOST_PLACES * memory.has_place):
        parts.append(f"at position {place}")
    return " " * bool(parts) + " and ".join(parts)
