"""Conditioning a model of (action, symbol) pairs on the action: one step at a time, and in bulk."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Floats
from psrf_hmm.errors import InputError, TooLargeError
from psrf_hmm.limits import whole_number
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.controlled.plans import no_actions_error, read_plan, required_action
from psrf_hmm.models.controlled.stream import ControlledStream
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.predictive.converted import ConvertedModel
from psrf_hmm.models.stepping import MOST_STEPS, last_positions
from psrf_hmm.sequences.actions import Actions
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.pairs import as_pairs
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import Row, check_columns, rows_of

_SAME = 1e-9


class ConditionedSteps(SequenceModel):
    """The base of ``ConditionedModel``. Its state is that of ``joint``, the model of pairs."""

    joint: SequenceModel
    actions_: Alphabet
    alphabet_: Alphabet

    @abstractmethod
    def filter(self, *, inputs: Any = None, attributes: Any = None) -> ControlledStream:
        """Return a stream that takes an action with each symbol."""

    def initial_state(self) -> Any:
        """Return the state before any action."""
        return self.joint.initial_state()

    def next_distribution(self, state: Any, action: Any = None) -> Floats:
        """Return the probability of each label after ``action``, then of the end if ``terminates_``."""
        code = required_action(action, self.actions_)
        return self._given(np.array([self.joint.next_distribution(state)]), [code])[0]

    def advance(self, state: Any, symbol: Any, action: Any = None) -> Any:
        """Return the state after ``action`` and then ``symbol``, which is ``None`` if it was not observed."""
        return self._act(state, required_action(action, self.actions_), self.alphabet_.code(symbol))

    @property
    def n_parameters_(self) -> int | None:
        """The number of free parameters of the model of pairs."""
        return self.joint.n_parameters_

    @property
    def _block_size(self) -> int:
        return self.joint._block_size

    def _input_names(self) -> tuple[str, ...]:
        return self.joint._input_names()

    def _observe(self, state: Any, inputs: Mapping[str, Any]) -> Any:
        return self.joint._observe(state, inputs)

    def _observe_ahead(self, state: Any, rows: Sequence[Row], step: int) -> Any:
        return self.joint._observe_ahead(state, rows, step)

    @cached_property
    def _moves(self) -> Floats | None:
        """Each action's operator, summed over symbols, if ``joint`` is linear and its policy uniform.

        Only then does summing over a symbol that was not seen commute with conditioning on later actions.
        """
        form = self.joint._linear_form() if isinstance(self.joint, ExactModel | ConvertedModel) else None
        if form is None:
            return None
        moves = form.operators.reshape(len(self.actions_), -1, *form.operators.shape[1:]).sum(axis=1)
        return moves if np.ptp(moves @ form.mass, axis=0).max() <= _SAME * np.abs(form.mass).max() else None

    def _given(self, joint: Floats, actions: Any) -> Floats:
        """Turn distributions of pairs (n, n_pairs), with any end after them, into those given ``actions``."""
        n_actions, n_symbols = len(self.actions_), len(self.alphabet_)
        pairs = joint[:, : n_actions * n_symbols].reshape(len(joint), n_actions, n_symbols)
        symbols = pairs[np.arange(len(joint)), actions]
        totals = symbols.sum(axis=1)
        # Of an action that it rules out, the model knows no more than what follows any action.
        blank = np.flatnonzero((totals <= 0) | (np.asarray(actions) == GAP))
        symbols[blank] = pairs[blank].sum(axis=1)
        totals[blank] = symbols[blank].sum(axis=1)
        symbols /= np.where(totals > 0, totals, 1.0)[:, None]
        if not self.terminates_:
            return symbols
        return np.hstack([symbols * pairs.sum(axis=(1, 2))[:, None], joint[:, -1:]])

    def _distribution_after(self, state: Any, action: int) -> Floats:
        return self._given(self.joint._distribution(state)[None], [action])[0]

    def _act(self, state: Any, action: int, code: int) -> Any:
        if code != GAP:
            return self.joint._step(state, action * len(self.alphabet_) + code)
        if self._moves is None:
            raise InputError(
                "A symbol was not observed, and this controlled model cannot sum over what it might have "
                "been. Cut the sequence there, or use a ControlledHMM, as BaumWelch learns."
            )
        if isinstance(self.joint, ConvertedModel):
            return self.joint._unaided(self._moved(self.joint._source_state(state), action))
        return self._moved(state, action)

    def _moved(self, vector: Floats, action: int) -> Floats:
        assert self._moves is not None
        moved = vector @ self._moves[action]
        total = moved @ self._mass
        return moved / total if total > 0 else vector

    @cached_property
    def _mass(self) -> Floats:
        form = self.joint._linear_form()
        assert form is not None
        return form.mass

    def _foresee(self, state: Any, action: Any, steps: int, rows: Sequence[Row]) -> Floats:
        """The distribution of the event after a plan's last action, summed over the symbols before it."""
        if whole_number(steps, "steps") > MOST_STEPS:
            raise InputError(f"steps is {steps}. This model looks at most {MOST_STEPS} steps ahead.")
        *first, last = read_plan(action, steps, self.actions_)
        n_symbols, branches = len(self.alphabet_), [(1.0, state)]
        if first and self._moves is None and n_symbols ** min(len(first), 64) > MOST_STEPS:
            raise TooLargeError(
                f"This model would have to follow {n_symbols}^{len(first)} runs of symbols. Give a shorter "
                "plan, or estimate the answer from sample(n, prefix=history, actions=plan)."
            )
        for step, code in enumerate(first, 1):
            branches = [
                (weight * chance, self._observe_ahead(self._act(before, code, symbol), rows, step))
                for weight, before in branches
                for symbol, chance in self._outcomes(before, code)
                if chance > 0
            ]
        total = np.zeros(n_symbols + self.terminates_)
        for weight, before in branches:
            total += weight * self._distribution_after(before, last)
        if self.terminates_ and first:
            total[-1] = max(1 - total[:-1].sum(), 0.0)
        return total

    def _outcomes(self, state: Any, action: int) -> list[tuple[int, float]]:
        chances = self._distribution_after(state, action)[: len(self.alphabet_)]
        return list(enumerate(chances.tolist())) if self._moves is None else [(GAP, chances.sum())]

    def _action_codes(self, sequences: Sequences) -> Codes:
        """The action before each symbol, as a place in ``actions_``."""
        if sequences._actions is None:
            if len(sequences.codes):
                raise no_actions_error("Give the data as as_sequences(X, actions=).")
            return np.zeros(0, np.int32)
        return sequences._actions.recode(self.actions_).codes

    def _with_actions(self, sequences: Sequences, codes: Codes) -> Sequences:
        return sequences._with(_actions=Actions(codes, self.actions_))

    def _pairs(self, sequences: Sequences) -> Sequences:
        return as_pairs(sequences, self.actions_)._with(alphabet=self.joint._alphabet)

    def _walk(self, sequences: Sequences) -> Iterator[Any]:
        check_columns(self._input_names(), sequences)
        rows = rows_of(sequences) if self._input_names() else None
        steps = zip(self._action_codes(sequences).tolist(), sequences.codes.tolist(), strict=True)
        for length in sequences.lengths.tolist():
            state = self.initial_state()
            for position in range(length + 1):
                state = self._act(state, *next(steps)) if position else state
                state = state if rows is None else self._observe(state, next(rows))
                yield state

    def _final_state(self, history: Sequences) -> Any:
        if history.has_gaps:
            return super()._final_state(history)
        return self.joint._final_state(self._pairs(history))

    def _states(self, sequences: Sequences) -> Floats:
        if sequences.has_gaps:
            return super()._states(sequences)
        return self.joint._states(self._pairs(sequences))

    def _state_vector(self, state: Any, width: int | None = None) -> Floats:
        return super()._state_vector(getattr(state, "vector", state), width)

    def _count_repairs(self, sequences: Sequences) -> int:
        return self.joint._count_repairs(self._pairs(sequences))

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        """No action follows a sequence's last symbol, so there the policy of ``joint`` chooses one."""
        actions = np.insert(self._action_codes(sequences), sequences.offsets[1:], GAP)
        if sequences.has_gaps:
            states = self._walk(sequences)
            blocks: Iterator[Floats] = (
                np.array([self.joint._distribution(next(states)) for _ in actions[first : first + size]])
                for first in range(0, len(actions), size)
            )
        else:
            blocks = self.joint._distribution_blocks(self._pairs(sequences), size)
        done = 0
        for block in blocks:
            yield self._given(block, actions[done : done + len(block)])
            done += len(block)

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        n_symbols, events = len(self.alphabet_), sequences.events()
        if not sequences.has_gaps and self._moves is not None:
            log_probs = self.joint._step_log_probs(self._pairs(sequences))
            return np.minimum(log_probs + np.log(len(self.actions_)) * (events < n_symbols), 0.0)
        chances, done = np.ones(len(events)), 0
        for block in self._distribution_blocks(sequences, self._block_size):
            here = events[done : done + len(block)]
            going = 1 - block[:, -1] if self.terminates_ else 1.0
            seen = block[np.arange(len(block)), np.minimum(here, block.shape[1] - 1)]
            chances[done : done + len(block)] = np.where(here == GAP, going, seen)
            done += len(block)
        if not self.terminates_:
            chances[last_positions(sequences)] = 1.0
        with np.errstate(divide="ignore"):
            return np.log(np.clip(chances, 0.0, 1.0))
