"""The model of symbols given actions that any model of (action, symbol) pairs implies."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress, count
from typing import Any, Literal, Self

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Immutable, Seed, generator
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.limits import whole_number
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.chances import chance_within, event_code
from psrf_hmm.models.completions import likeliest
from psrf_hmm.models.controlled.branches import PlannedBranches
from psrf_hmm.models.controlled.plans import Policy, action_codes, drawn, is_plan, no_actions_error, read_plan
from psrf_hmm.models.controlled.stepping import ConditionedSteps
from psrf_hmm.models.controlled.stream import ControlledStream
from psrf_hmm.models.histories import with_inputs
from psrf_hmm.models.stepping import MOST_STEPS
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.convert import as_history
from psrf_hmm.sequences.pairs import pair_alphabet
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state.rows import Row
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer

# Takes the action of each sample that has not ended, and draws the event that follows it.
Responder = Callable[[Codes], Codes]

# What a model of pairs may report that is just as true given the actions.
_SHARED = ("rank_", "n_relevant_", "operators", "readout", "start")


class ConditionedModel(Immutable, ConditionedSteps):
    """A model of pairs, conditioned on the action: P(o | h, a) = joint(a, o | h) / joint(a | h).

    Action t is taken, and then symbol t is seen. Any end is predicted before the action is chosen.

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

    def __init__(self, joint: SequenceModel, actions: Iterable[Any], symbols: Iterable[Any]) -> None:
        actions, symbols = Alphabet(actions), Alphabet(symbols)
        sizes_agree = len(joint.alphabet_) == len(actions) * len(symbols)
        if (
            joint.actions_ is not None
            or not sizes_agree
            or joint._alphabet != pair_alphabet(actions, symbols)
        ):
            raise InputError("The labels of joint must be every (action, symbol), listed action by action.")
        self._set(joint=joint, actions_=actions, alphabet_=symbols, terminates_=bool(joint.terminates_))

    def __getattr__(self, name: str) -> Any:
        if name in _SHARED and type(self) is ConditionedModel:
            return getattr(self.joint, name)
        return object.__getattribute__(self, name)  # It fails again, with the original error.

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.actions_)} actions, from {self.joint!r}>"

    def predict_next(
        self,
        history: Any = (),
        steps: int = 1,
        *,
        inputs: Any = None,
        attributes: Any = None,
        action: Any = None,
        actions: Any = None,
    ) -> Floats:
        """Return the distribution of the symbol after ``action``, or after the last action of a plan.

        Parameters
        ----------
        history, steps, inputs, attributes
            As in ``SequenceModel.predict_next``.
        action : label, or list of labels
            The action at every coming step, or a plan with one for each. A plan's length sets ``steps``.
        actions : list of labels, optional
            The action before each symbol of ``history``. A ``Sequences`` may bring its own.

        Returns
        -------
        ndarray of shape (n_symbols,), or (n_symbols + 1,) if the model terminates
        """
        sequence, rows = self._history(history, actions), list[Row]()
        if names := self._input_names():
            sequence, rows = self._with_inputs(sequence, inputs, attributes, names)
        return self._foresee(self._final_state(sequence), action, steps, rows)

    def top_k(
        self,
        history: Any = (),
        k: int = 5,
        *,
        inputs: Any = None,
        attributes: Any = None,
        action: Any = None,
        actions: Any = None,
    ) -> list[tuple[Any, float]]:
        """Return the ``k`` likeliest labels with their probabilities. See ``predict_next`` for the rest."""
        known = {"inputs": inputs, "attributes": attributes, "action": action, "actions": actions}
        return self._top_labels(self.predict_next(history, **known), whole_number(k, "k"))

    def complete(
        self,
        history: Any = (),
        *,
        k: int = 1,
        length: int | None = None,
        inputs: Any = None,
        attributes: Any = None,
        action: Any = None,
        actions: Any = None,
    ) -> list[tuple[list[Any], float]]:
        """Return the ``k`` likeliest ways for a history to go on, as ``SequenceModel.complete`` does.

        ``action`` and ``actions`` are as in ``predict_next``. A plan sets ``length``.
        """
        sequence = self._history(history, actions)
        if length is None and is_plan(action, self.actions_):
            length = len(sequence.codes) + len(action)
        new = self._n_to_add(length, len(sequence.codes), "history")
        return likeliest(self._planned(sequence, inputs, attributes, action, new), sequence, k, new)

    def chance_of(
        self,
        symbol: Any,
        history: Any = (),
        *,
        within: int,
        inputs: Any = None,
        attributes: Any = None,
        action: Any = None,
        actions: Any = None,
    ) -> float:
        """Return the probability that ``symbol`` occurs soon, as ``SequenceModel.chance_of`` does.

        ``action`` and ``actions`` are as in ``predict_next``. A plan has ``within`` actions.
        """
        code, within = event_code(self, symbol), whole_number(within, "within", 0)
        branches = self._planned(self._history(history, actions), inputs, attributes, action, within)
        return chance_within(branches, len(self.alphabet_), code, within)

    def _planned(
        self, history: Sequences, inputs: Any, attributes: Any, action: Any, new: int | None
    ) -> PlannedBranches:
        if is_plan(action, self.actions_) and len(action) != new:
            raise InputError(
                f"action lists {len(action)} actions, and {new} steps are to come. Give one for each step."
            )
        rows = list[Row]()
        if names := self._input_names():
            history, rows = self._with_inputs(history, inputs, attributes, names)
        return PlannedBranches.after(
            self, history, rows, read_plan(action, 1, self.actions_) if new != 0 else [0]
        )

    def filter(self, *, inputs: Any = None, attributes: Any = None) -> ControlledStream:
        """Return a stream, with ``update(symbol, action=)``, ``predict_next(action=)`` and ``state``."""
        return ControlledStream(self, self.advance, self._foresee, inputs, attributes)

    def sample(
        self,
        n: int = 1,
        length: int | None = None,
        prefix: Any = (),
        random_state: Seed = None,
        *,
        inputs: Any = None,
        attributes: Any = None,
        actions: Any = None,
        return_states: Literal[False] = False,
    ) -> Sequences:
        """Draw sequences, which carry the actions that were taken.

        Parameters
        ----------
        n, length, prefix, random_state, inputs, attributes, return_states
            As in ``SequenceModel.sample``.
        actions : list, callable, dict or "uniform"
            A list has an action for each symbol, and sets ``length``. It leaves out those that ``prefix``
            carries. A function takes the history, as a tuple of ``(action, symbol)``, and returns an action
            or probabilities: a list in the order of ``actions_``, or a dict. A dict of probabilities, or
            ``"uniform"``, holds at every step.

        Returns
        -------
        Sequences
        """
        self._refuse_states(return_states)
        n, policy = whole_number(n, "n", 0), Policy(actions, self.actions_)
        history = as_history(prefix, self.alphabet_)
        given = len(history.codes)
        if policy.plan is not None:
            if history._actions is not None:
                policy.plan = np.append(self._action_codes(history), policy.plan)
            length = max(len(policy.plan), given) if length is None else whole_number(length, "length", 0)
            if len(policy.plan) != length:
                raise InputError(
                    Argument("actions"),
                    f" covers {len(policy.plan)} steps, and a sample has {length}. Give one for each symbol.",
                )
            history = self._with_actions(history, policy.plan[:given])
        new, rows = self._n_to_draw(n, length, given, 32), list[Row]()
        if names := self._input_names():
            history, rows = self._with_inputs(history, inputs, attributes, names)
        rng = generator(random_state)
        steps = self._draw_steps(n, new, history, policy, self._responder(n, history, rows, rng), rng)

        lengths = np.full(n, given)
        for going, _, _ in steps:
            lengths[going] += 1
        offsets = offsets_of(lengths)
        taken, seen = np.empty((2, offsets[-1]), np.int32)
        heads = offsets[:-1, None] + np.arange(given)
        taken[heads], seen[heads] = self._action_codes(history), history.codes
        for position, (going, chosen, events) in enumerate(steps, given):
            places = offsets[going] + position
            taken[places], seen[places] = chosen, events
        return self._with_actions(Sequences(seen, offsets, self.alphabet_, length is None), taken)

    def _draw_steps(
        self,
        n: int,
        new: int | None,
        prefix: Sequences,
        policy: Policy,
        respond: Responder,
        rng: np.random.Generator,
    ) -> list[tuple[Any, Codes, Codes]]:
        """Return, for each step, the samples that got a symbol, their actions and their symbols."""
        begun = zip(self._action_codes(prefix).tolist(), prefix[0], strict=True)
        histories = (
            [tuple((self.actions_[code], symbol) for code, symbol in begun)] * n * policy.reads_history
        )
        pairs, n_symbols = pair_alphabet(self.actions_, self.alphabet_), len(self.alphabet_)
        going, steps = np.arange(n), []
        for step in count():
            if step == new or not len(going):
                break
            if new is None and step == MOST_STEPS:
                raise InputError(
                    f"A sample had not ended after {MOST_STEPS} symbols. Give ", Argument("length"), "."
                )
            chosen = policy.choose(len(prefix.codes) + step, len(going), histories, rng)
            events = respond(chosen)
            if not (goes := events < n_symbols).all():
                going, chosen, events = going[goes], chosen[goes], events[goes]
                histories = list(compress(histories, goes))
            if policy.reads_history:
                codes = (chosen * n_symbols + events).tolist()
                histories = [(*history, pairs[code]) for history, code in zip(histories, codes, strict=True)]
            steps.append((going, chosen, events))
        return steps

    def _responder(
        self, n: int, prefix: Sequences, rows: Sequence[Row], rng: np.random.Generator
    ) -> Responder:
        # Samples with the same history share one state, so each distinct history is filtered once.
        states, places, steps = [self._final_state(prefix)], np.zeros(n, np.int64), count(1)
        n_symbols, n_pairs = len(self.alphabet_), len(self.joint.alphabet_)

        def respond(actions: Codes) -> Codes:
            nonlocal states, places
            cases, case_of = np.unique(places * len(self.actions_) + actions, return_inverse=True)
            owners, codes = np.divmod(cases, len(self.actions_))
            chances = [
                self._distribution_after(states[owner], code)
                for owner, code in zip(owners.tolist(), codes.tolist(), strict=True)
            ]
            events, step = drawn(np.array(chances)[case_of], rng), next(steps)
            keys = (places * n_pairs + actions * n_symbols + events)[events < n_symbols]
            keys, places = np.unique(keys, return_inverse=True)
            states = [
                self._observe_ahead(self.joint._step(states[key // n_pairs], key % n_pairs), rows, step)
                for key in keys.tolist()
            ]
            return events

        return respond

    def _history(self, history: Any, actions: Any) -> Sequences:
        sequence = as_history(history, self.alphabet_)
        if actions is None:
            if sequence._actions is None and len(sequence.codes):
                raise no_actions_error("Give actions=, with the action before each symbol of the history.")
            return sequence
        codes = action_codes(actions, self.actions_)
        if len(codes) != len(sequence.codes):
            raise InputError(
                Argument("actions"),
                f" holds {len(codes)} actions, and the history has {len(sequence.codes)} symbols. Give one "
                "for each symbol, and the coming ones as action=.",
            )
        return self._with_actions(sequence, codes)

    def _with_inputs(
        self, history: Sequences, inputs: Any, attributes: Any, names: tuple[str, ...]
    ) -> tuple[Sequences, list[Row]]:
        whole, rows = with_inputs(history._with(_actions=None), inputs, attributes, names, None)
        return self._with_actions(whole, self._action_codes(history)), rows

    def _to_record(self, writer: Writer) -> Fields:
        return {
            "joint": writer.record(self.joint),
            "actions": describe_labels(self.actions_),
            "alphabet": describe_labels(self.alphabet_),
        }

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        return cls(record.part("joint").build(SequenceModel), record.alphabet("actions"), record.alphabet())
