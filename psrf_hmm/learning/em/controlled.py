"""The family of HMMs that actions drive, in which each action has its own transitions and emissions.

EM reads such data as *steps*, whose code is ``action * (n_symbols + 1) + symbol``. The extra symbol stands
for one that was not seen, so that a gap keeps its action. A step that is itself a gap had an unknown action,
and all actions are taken to be equally likely there.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices, normalised_rows, sum_by
from psrf_hmm.kernels.hmm.controlled_em import controlled_sweep
from psrf_hmm.learning.em.categorical import CategoricalEmissions
from psrf_hmm.learning.em.expectation import Call, EStep, Tables, Work
from psrf_hmm.learning.em.family import Family, Parameters
from psrf_hmm.learning.em.starts import PredictiveStates
from psrf_hmm.learning.em.transitions import Transitions
from psrf_hmm.models.controlled.plans import no_actions_error
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.sequences.actions import pair_alphabet
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences


class Steps(NamedTuple):
    """The actions and the symbols that steps are made of, and the conversions to and from EM's forms."""

    actions: Alphabet
    symbols: Alphabet

    @classmethod
    def in_pairs(cls, pairs: Alphabet, n_actions: int) -> Self:
        """Undo ``pair_alphabet``."""
        n = len(pairs) // n_actions
        return cls(Alphabet(pair[0] for pair in pairs[::n]), Alphabet(pair[1] for pair in pairs[:n]))

    def family(self) -> Family:
        return Family(ControlledTransitions(False, len(self.actions)), ControlledEmissions(len(self.actions)))

    def of_pairs(self, pairs: Sequences) -> Sequences:
        """Return the steps of what ``as_pairs`` made."""
        codes = pairs.codes
        return self._steps(np.where(codes == GAP, GAP, codes + codes // len(self.symbols)), pairs.offsets)

    def of_actions(self, sequences: Sequences) -> Sequences:
        """Return the steps of sequences that carry their actions."""
        if sequences._actions is None:
            raise no_actions_error("Give the data as as_sequences(X, actions=).")
        taken, stride = sequences._actions.recode(self.actions).codes, len(self.symbols) + 1
        return self._steps(taken * stride + sequences.codes % stride, sequences.offsets)

    def _steps(self, codes: Indices, offsets: Indices) -> Sequences:
        return Sequences(codes, offsets, range(len(self.actions) * (len(self.symbols) + 1)), False)

    def is_seen(self, codes: Codes) -> Flags:
        """Mark the steps that have a symbol."""
        return (codes + 1) % (len(self.symbols) + 1) > 0

    def to_pairs(self, steps: Sequences) -> Sequences:
        taken, seen = np.divmod(steps.codes, len(self.symbols) + 1)
        codes = np.where(seen == len(self.symbols), GAP, steps.codes - taken)
        return Sequences(codes, steps.offsets, pair_alphabet(*self), False)

    def reading_steps(self, of_pairs: PredictiveStates) -> PredictiveStates:
        return lambda steps: of_pairs(self.to_pairs(steps))

    def model(self, parameters: Parameters, states: Iterable[Any] | None = None) -> ControlledHMM:
        (chain, emissions), k, n_actions = parameters, parameters.n_states, len(self.actions)
        transitions = chain[:-1, :-1].reshape(n_actions, k, k)
        observations = emissions.reshape(k, n_actions, -1).swapaxes(0, 1)
        return ControlledHMM(chain[-1, :-1], transitions, observations, self.symbols, self.actions, states)


def controlled_parameters(model: ControlledHMM, symbols: Alphabet) -> Parameters:
    """Return a model's probabilities, with its symbols in this order."""
    chain = np.pad(np.vstack([*model.transitions, model.start]), [(0, 0), (0, 1)])
    return Parameters(chain, np.hstack([*model.observations[..., list(map(model.alphabet_.code, symbols))]]))


class ControlledTransitions(Transitions):
    """Transitions whose start is the distribution of the state before the first action."""

    def count_path(self, sequences: Sequences, weights: Floats, states: Indices, k: int) -> Floats:
        """The state before a first step is not given, so the state after it stands in as the start."""
        taken = sequences.codes // (len(sequences.alphabet) // self.n_actions)
        rows, start = taken * k + np.roll(states, 1), self.n_actions * k
        rows[sequences.offsets[:-1][sequences.lengths > 0]] = start
        known, shares = rows >= 0, np.repeat(weights, sequences.lengths)
        counts = sum_by((rows * (k + 1) + states)[known], shares[known], (start + 1) * (k + 1))
        return counts.reshape(start + 1, k + 1)


class ControlledEmissions(CategoricalEmissions):
    """The ``Emissions`` whose parameters and counts are a block of shape (k, n_symbols) for each action."""

    def __init__(self, n_actions: int) -> None:
        self.n_actions, self._plain = n_actions, CategoricalEmissions()

    def _blocks(self, table: Floats) -> Floats:
        """Return a view of shape (n_actions, k, n_symbols)."""
        return table.reshape(len(table), self.n_actions, -1).swapaxes(0, 1)

    def _normalised(self, table: Floats) -> Floats:
        return normalised_rows(table.reshape(len(table), self.n_actions, -1)).reshape(table.shape)

    def likelihoods(self, parameters: Floats) -> Floats:
        k = len(parameters)
        blocks = parameters.T.reshape(self.n_actions, -1, k)
        return np.concatenate([blocks, np.ones((self.n_actions, 1, k))], axis=1).reshape(-1, k)

    def counts(self, posteriors: Floats) -> Floats:
        k = posteriors.shape[1]
        return posteriors.reshape(self.n_actions, -1, k)[:, :-1].reshape(-1, k).T

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        return self._normalised(counts + prior)

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        return np.hstack([self._plain.pooled_prior(block, strength) for block in self._blocks(counts)])

    def learned_prior(self, counts: Floats) -> Floats:
        return np.hstack([self._plain.learned_prior(block) for block in self._blocks(counts)])

    def optimism(self, counts: Floats) -> float:
        return sum(map(self._plain.optimism, self._blocks(counts)))

    def extrapolate(self, before: Floats, after: Floats, momentum: float) -> Floats:
        return self._normalised(super().extrapolate(before, after, momentum))

    def jitter(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        return self._normalised(super().jitter(parameters, rng))

    def random(self, sequences: Sequences, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
        return self._normalised(self.counts(super().random(sequences, weights, k, rng).T))

    def merge_losses(self, counts: Floats) -> Floats:
        return np.sum(list(map(self._plain.merge_losses, self._blocks(counts))), axis=0)


class ControlledEStep(EStep):
    """The E-step on steps. Its log-likelihood is that of the symbols given the actions."""

    @property
    def _n_actions(self) -> int:
        return self.family.transitions.n_actions

    def emission_nanoseconds(self, n_states: int) -> float:
        return super().emission_nanoseconds(n_states) + 20 * (self._n_actions - 1) * n_states**2

    def _backward_rows(self) -> int:
        return self._largest_span

    def _sweep(self, call: Call, tables: Tables, work: Work) -> None:
        sizes = self.n_symbols // self._n_actions, call.model.n_states
        chain = tables.moves, tables.moves_back, tables.emissions
        controlled_sweep(call.visits, *call.forest.trees[:-1], *sizes, *chain, *work[2:])

    def _run(self, model: Parameters, wants_counts: bool) -> tuple[float, Floats]:
        """The code of a gap follows those of the last action. So it is one more action: the average one."""
        chain, k, n_actions = model.transitions, model.n_states, self._n_actions
        average = chain[:-1].reshape(n_actions, k, k + 1).mean(axis=0)
        with_gap = model._replace(transitions=np.vstack([chain[:-1], average, chain[-1]]))
        total, sums = super()._run(with_gap, wants_counts)
        known, unknown, rest = np.split(sums, [n_actions * k, (n_actions + 1) * k])
        return total, np.vstack([known + np.tile(unknown / n_actions, (n_actions, 1)), rest])
