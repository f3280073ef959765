"""The model of symbols given actions that any model of (action, symbol) pairs implies."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices
from psrf_hmm.errors import Argument, InputError, TooLargeError
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.batch import MOST_STEPS, Batch, Branches, Context, Future, ParallelBatch, check_work
from psrf_hmm.models.chances import summed_ahead
from psrf_hmm.models.context import read_future
from psrf_hmm.models.drawing import Request, gathered, responder, with_prefix
from psrf_hmm.models.linear.batch import LinearBatch
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.parameters import fields_of
from psrf_hmm.models.plans import Policy, Responder, no_actions_error
from psrf_hmm.models.predictive.converted import ConvertedModel
from psrf_hmm.models.stepping import BatchedModel
from psrf_hmm.sequences.actions import StepLabels, pair_alphabet
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.attaching import as_pairs
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state.batch import Rows
from psrf_hmm.storage.records import Fields, Record, Writer

_SAME = 1e-9

# What a model of pairs may report that is just as true given the actions.
_SHARED = ("rank_", "n_relevant_", "operators", "readout", "start")


class ConditionedModel(BatchedModel, SequenceModel):
    """A model of pairs, conditioned on the action: P(o | h, a) = joint(a, o | h) / joint(a | h).

    Action t is taken, and then symbol t is seen. Any end is predicted before the action is chosen. The
    state is that of ``joint``.

    Parameters
    ----------
    joint : SequenceModel
        Its labels are ``pair_alphabet(actions, symbols)``.
    actions, symbols : sequence of labels
        They become ``actions_`` and ``alphabet_``.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> pairs = ph.HMM([1], [[1]], [[0.1, 0.1, 0.2, 0.6]], alphabet=pair_alphabet("ab", "xy"))
    >>> ConditionedModel(pairs, "ab", "xy").predict_next(action="b")
    array([0.25, 0.75])
    """

    _record_kind = "conditioned"
    joint: SequenceModel
    actions_: Alphabet

    def __init__(self, joint: SequenceModel, actions: Iterable[Any], symbols: Iterable[Any]) -> None:
        actions, symbols = Alphabet(actions), Alphabet(symbols)
        is_whole = joint.actions_ is None and len(joint.alphabet_) == len(actions) * len(symbols)
        if not is_whole or joint._alphabet != pair_alphabet(actions, symbols):
            raise InputError("The labels of joint must be every (action, symbol), listed action by action.")
        self._set(joint=joint, actions_=actions, alphabet_=symbols, terminates_=bool(joint.terminates_))

    def __getattr__(self, name: str) -> Any:
        if name in _SHARED and type(self) is ConditionedModel:
            return getattr(self.joint, name)
        return object.__getattribute__(self, name)  # It fails again, with the original error.

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.actions_)} actions, from {self.joint!r}>"

    @property
    def n_parameters_(self) -> int | None:
        """The number of free parameters of the model of pairs."""
        return self.joint.n_parameters_

    def _samples(self, request: Request) -> Sequences:
        n, length, history, rng, inputs, attributes, actions = request
        policy, given = Policy(actions, self.actions_), len(history.codes)
        if policy.plan is not None:
            if history._actions is not None:
                policy.plan = np.append(self._action_codes(history), policy.plan)
            length = max(len(policy.plan), given) if length is None else whole_number(length, "length", 0)
            if len(policy.plan) != length:
                fault = f" covers {len(policy.plan)} steps, and a sample has {length}."
                raise InputError(Argument("actions"), fault, " Give one for each symbol.")
            history = self._with_actions(history, policy.plan[:given])
        new = request._replace(length=length).n_new(self, 32)
        history, future = read_future(self, history, inputs, attributes, None)
        before, n_symbols = self._action_codes(history), len(self.alphabet_)
        steps = policy.play(self._responder(n, history, future, rng), n, before, history, rng)
        pairs, lengths = gathered(steps, n, new, len(self.actions_) * n_symbols)
        taken, _ = with_prefix(before, pairs // n_symbols, offsets_of(lengths))
        seen = with_prefix(history.codes, pairs % n_symbols, offsets_of(lengths))
        return self._with_actions(Sequences(*seen, self.alphabet_, length is None), taken)

    def _responder(self, n: int, prefix: Sequences, future: Future, rng: np.random.Generator) -> Responder:
        return responder(self._branches(prefix, future), n, rng)

    def _batch(self, histories: Sequences, rows: Rows) -> Batch:
        joint: Any = self.joint._batch(self._pairs(histories), rows)
        if histories.has_gaps:  # Among pairs, a gap has lost its action.
            ends: list[Any] = self._walked(histories)
            joint.states[:] = [batch.joint.states[0] for batch in ends]
        return ConditionedBatch(self, [joint])

    def _resumed(self, state: Any) -> Batch:
        return ConditionedBatch(self, [self.joint._resumed(state)])

    @property
    def _block_size(self) -> int:
        return self.joint._block_size

    def _input_names(self) -> tuple[str, ...]:
        return self.joint._input_names()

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

    def _check_sums_gaps(self) -> None:
        if self._moves is None:
            fault = "A symbol was not observed, and this controlled model cannot sum over what it was."
            raise InputError(fault, " Cut the sequence there, or use a ControlledHMM, as BaumWelch learns.")

    def _action_codes(self, sequences: Sequences) -> Codes:
        if sequences._actions is None:
            if len(sequences.codes):
                raise no_actions_error("Give the data as as_sequences(X, actions=).")
            return np.zeros(0, np.int32)
        return sequences._actions.recode(self.actions_).codes

    def _with_actions(self, sequences: Sequences, codes: Codes) -> Sequences:
        return sequences._with(_actions=StepLabels(codes, self.actions_))

    def _pairs(self, sequences: Sequences) -> Sequences:
        return as_pairs(sequences, self.actions_)._with(alphabet=self.joint._alphabet)

    def _walk(self, sequences: Sequences) -> Iterator[tuple[Batch, int]]:
        """Only sequences with gaps are walked in Python."""
        if sequences.has_gaps:
            self._check_sums_gaps()
        return super()._walk(sequences)

    def _states(self, sequences: Sequences) -> Floats:
        if sequences.has_gaps:
            return super()._states(sequences)
        return self.joint._states(self._pairs(sequences))

    def _count_repairs(self, sequences: Sequences) -> int:
        return self.joint._count_repairs(self._pairs(sequences))

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        """No action follows a sequence's last symbol, so there the policy of ``joint`` chooses one."""
        if sequences.has_gaps:
            return super()._distribution_blocks(sequences, size)
        actions = np.insert(self._action_codes(sequences), sequences.offsets[1:], GAP)
        blocks = self.joint._distribution_blocks(self._pairs(sequences), size)
        return map(self._given, blocks, np.split(actions, range(size, len(actions), size)))

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        if sequences.has_gaps or self._moves is None:
            return super()._step_log_probs(sequences)
        is_symbol = sequences.events() < len(self.alphabet_)
        log_probs = self.joint._step_log_probs(self._pairs(sequences))
        return np.minimum(log_probs + np.log(len(self.actions_)) * is_symbol, 0.0)

    def _to_record(self, writer: Writer) -> Fields:
        return {"joint": writer.record(self.joint), **fields_of(self, "actions_ alphabet_")}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        return cls(record.part("joint").build(SequenceModel), record.alphabet("actions"), record.alphabet())


class ConditionedBatch(ParallelBatch):
    """The states of a ``ConditionedModel``, which are those of its model of pairs."""

    joint = property(lambda self: self.parts[0])
    guide = None  # An HMM of pairs cannot guide the search among symbols.

    def predict(self, actions: Any = None) -> Floats:
        return self.model._given(self.joint.predict(), actions)

    def advance(self, codes: Indices, context: Context) -> None:
        joint, pairs = self.joint, context.actions * len(self.model.alphabet_) + codes
        if codes.min() != GAP:
            joint.advance(pairs, context)
            return
        self.model._check_sums_gaps()
        assert isinstance(joint, LinearBatch)
        gaps = np.flatnonzero(codes == GAP)
        before, actions = joint.vectors[gaps], np.broadcast_to(context.actions, len(codes))[gaps]
        moved = np.einsum("ni,nij->nj", before, self.model._moves[actions])
        totals = (moved @ joint.mass)[:, None]
        joint.advance(pairs, context)
        joint.states[gaps] = np.divide(moved, totals, out=before, where=totals > 0)

    def state(self) -> Any:
        return self.joint.state()

    @property
    def cost(self) -> float:
        return self.joint.cost + 10 * len(self.model.joint.alphabet_)

    def keys(self) -> Indices | None:
        return self.joint.keys()

    def look_ahead(self, steps: int, future: Future) -> Floats:
        """A linear model skips the symbols between exactly. Any other follows every run of them."""
        if self.model._moves is not None:
            return super().look_ahead(steps, future)
        n_symbols = len(self.model.alphabet_)
        check_work(steps, 1.0, "Give a shorter plan.")
        if (n_runs := n_symbols ** min(steps - 1, 64)) > MOST_STEPS:
            raise TooLargeError(
                f"This model would have to follow {n_symbols}^{steps - 1} runs of symbols. Give a shorter "
                "plan, or estimate the answer from sample(n, prefix=history, actions=plan)."
            )
        check_memory(32 * n_runs * len(self.model.joint.alphabet_), "The runs", "Give a shorter plan.")
        return summed_ahead(Branches(self, future), steps, n_runs)

    def exact_chances(self, is_hit: Flags, within: int | None, future: Future) -> Floats | None:
        joint, n_symbols, plan = self.joint, len(self.model.alphabet_), future.plan
        if self.model._moves is None or not isinstance(joint, LinearBatch):
            return None
        check_work(len(plan), joint.cost, "Give a shorter plan.")
        actions = np.repeat(np.arange(n_actions := len(self.model.actions_)), n_symbols)
        hits = np.append(np.tile(is_hit[:n_symbols], n_actions), is_hit[n_symbols:])
        chains = {action: joint.chain(hits, n_actions * (actions == action)) for action in set(plan)}
        runs = [(chains[action], len(list(run))) for action, run in groupby(plan[:-1])]
        return joint.vectors @ joint.values([*runs, (chains[plan[-1]], within and within - len(plan) + 1)])
