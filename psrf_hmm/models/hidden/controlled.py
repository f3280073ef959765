"""The hidden Markov model whose moves and symbols depend on an action: a POMDP."""

from collections.abc import Iterable
from functools import cached_property
from operator import length_hint
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Codes, Floats, Seed, generator
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.batch import Future
from psrf_hmm.models.controlled.conditioned import ConditionedModel
from psrf_hmm.models.drawing import Responder
from psrf_hmm.models.hidden.chain import Evidence, SymbolChain, state_names
from psrf_hmm.models.hidden.paths import draw_posterior_paths
from psrf_hmm.models.linear.operator import OperatorModel
from psrf_hmm.models.parameters import (
    as_alphabet,
    as_names,
    as_numbers,
    as_probabilities,
    as_stacked_distributions,
    precision_of,
)
from psrf_hmm.sequences.actions import pair_alphabet
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.convert import as_history
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer
from psrf_hmm.trellis.tables import Table


class ControlledHMM(SymbolChain, ConditionedModel):
    """An immutable POMDP. An action moves the hidden state, and then the new state emits a symbol.

    Every score is of symbols given actions. Its state, as ``transform`` and ``filter`` give it, is the
    belief in the hidden state before the next action. ``decode``, ``segments`` and ``posteriors`` tell of the
    state that emitted each symbol, which is the one that its action led to.

    Parameters
    ----------
    start : array-like of shape (n_states,)
        The distribution of the state before the first action.
    transitions : array-like of shape (n_actions, n_states, n_states)
        ``transitions[a, i, j]`` is the probability that action a moves state i to state j.
    observations : array-like of shape (n_actions, n_states, n_symbols)
        ``observations[a, j, o]`` is the probability of seeing o once action a has led to state j.
    alphabet, actions, states : sequence of labels, optional
        The names of the symbols, actions and hidden states. By default 0, 1, 2, ...
    ends : array-like of shape (n_states,), optional
        The chance of ending in each state, before the next action is chosen, and so also before the first.
        With its entry of ``ends``, each row of ``transitions`` sums to 1. Without it the process is endless.
    rewards : array-like of shape (n_actions, n_states, n_states, n_symbols), optional
        By action, state, next state and symbol. An axis of size 1 holds for all.
    discount : float, optional
        Like ``rewards``, it is kept for a planner, and no prediction uses it.

    Examples
    --------
    One action listens to a tiger behind one of two doors, and the other hides it anew:

    >>> even = np.full((2, 2), 0.5)
    >>> hearing = [[0.85, 0.15], [0.15, 0.85]]
    >>> tiger = ControlledHMM([0.5, 0.5], [np.eye(2), even], [hearing, even], actions=["listen", "open"])
    >>> tiger.predict_next([0], actions=["listen"], action="listen")
    array([0.745, 0.255])
    """

    _record_kind = "controlled_hmm"
    _moves_first = True
    observations: Floats
    n_states: int
    states: Alphabet
    discount: float | None
    _rewards: Floats | None

    def __init__(
        self,
        start: ArrayLike,
        transitions: ArrayLike,
        observations: ArrayLike,
        alphabet: Iterable[Any] | None = None,
        actions: Iterable[Any] | None = None,
        states: Iterable[Any] | None = None,
        *,
        ends: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        discount: float | None = None,
    ) -> None:
        self._precision = precision_of(transitions, observations)
        start = as_stacked_distributions(start, "start", ("n_states",))
        k = len(start)
        stops = None if ends is None else as_probabilities(ends, "ends", (k,))
        transitions = as_stacked_distributions(transitions, "transitions", ("n_actions", k, k), stops)
        n_actions = len(transitions)
        observations = as_stacked_distributions(observations, "observations", (n_actions, k, "n_symbols"))
        if rewards is not None:
            rewards = as_numbers(rewards, "rewards", ("n_actions", "n_states", "n_states", "n_symbols"))
            shape = (*transitions.shape, observations.shape[2])
            if any(size not in (1, whole) for size, whole in zip(rewards.shape, shape, strict=True)):
                raise InputError(f"rewards has shape {rewards.shape}. Give {shape}, or 1 for any axis.")
        self._set(
            start=start,
            transitions=transitions,
            observations=observations,
            n_states=k,
            states=state_names(states, k),
            alphabet_=as_alphabet(alphabet, observations.shape[2], "observations"),
            actions_=Alphabet(
                range(n_actions) if actions is None else as_names(actions, n_actions, "actions")
            ),
            ends=stops,
            terminates_=stops is not None,
            _empty=0.0 if stops is None else float(start @ stops),
            discount=None if discount is None else float(as_numbers(discount, "discount", ())),
            _rewards=rewards,
        )

    @cached_property
    def joint(self) -> OperatorModel:  # type: ignore[override]
        """The process of (action, symbol) pairs when every action is equally likely."""
        n_actions, k, n_symbols = self.observations.shape
        check_memory(
            32 * n_actions * n_symbols * k**2,
            f"A matrix of {k:,} states for each action and symbol",
            "Merge states or symbols.",
        )
        operators = np.einsum("aij,ajo->aoij", self.transitions, self.observations / n_actions)
        labels = pair_alphabet(self.actions_, self.alphabet_)
        joint = OperatorModel(self.start, operators.reshape(-1, k, k), labels, self.ends)
        joint._precision = self._precision
        return joint

    @property
    def rewards(self) -> Floats | None:
        """The reward by action, state, next state and symbol, or ``None`` if none were given."""
        shape = (*self.transitions.shape, len(self.alphabet_))
        return None if self._rewards is None else np.broadcast_to(self._rewards, shape)

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters, zeros included."""
        n_actions, k, n_symbols = self.observations.shape
        return k - 1 + n_actions * k * (k - 1 + n_symbols - 1) + k * self.terminates_

    def __repr__(self) -> str:
        n_actions, k, n_symbols = self.observations.shape
        kind = ", terminating" if self.terminates_ else ""
        return f"<{type(self).__name__}: {k} states, {n_actions} actions, {n_symbols} symbols{kind}>"

    @cached_property
    def _table(self) -> Table:
        return Table(self.observations.mT.reshape(-1, self.n_states))

    def _evidence(self, sequences: Sequences) -> Evidence:
        actions = self._action_codes(sequences)
        pairs = actions * len(self.alphabet_) + sequences.codes
        if sequences.has_gaps:
            pairs[sequences.codes == GAP] = GAP
        return self._table, pairs, actions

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
        return_states: bool = False,
    ) -> Any:
        """Draw sequences as ``ConditionedModel.sample`` does. ``return_states`` is as in ``HMM.sample``."""
        rng = generator(random_state)
        if not return_states:
            return super().sample(n, length, prefix, rng, actions=actions)
        n = whole_number(n, "n", 0)
        n_steps = length_hint(actions) if length is None else whole_number(length, "length", 0)
        check_memory(24 * n * n_steps * self.n_states, "The hidden states", "Lower ", Argument("n"), ".")
        samples = super().sample(n, length, prefix, rng, actions=actions)
        self._check_prefix(samples[:1])
        lasts = np.ones((n, self.n_states))
        if self.ends is not None:
            if length is None and not samples.terminates:  # A plan set it, and follows any prefix's actions.
                history = as_history(prefix, self.alphabet_)
                n_steps += 0 if history._actions is None else len(history.codes)
            lasts[(samples.lengths < n_steps) | bool(samples.terminates)] = self.ends
        # A policy sees no hidden state, so the paths can be drawn afterwards, given the samples.
        return samples, draw_posterior_paths(self._trellis(samples), np.arange(n), lasts, rng)

    def _input_names(self) -> tuple[str, ...]:
        return ()

    def _responder(self, n: int, prefix: Sequences, future: Future, rng: np.random.Generator) -> Responder:
        belief = self._batch(prefix, None).state() if len(prefix.codes) else self.start
        hidden: Any = rng.choice(self.n_states, n, p=belief / belief.sum())
        k, ends = self.n_states, np.zeros(self.n_states) if self.ends is None else self.ends
        moves = _Table(np.insert(self.transitions, k, ends, axis=2))
        emissions = _Table(self.observations)

        def respond(actions: Codes) -> Codes:
            nonlocal hidden
            following = moves.draw(actions * k + hidden, rng)
            goes, events = following < k, np.full(len(actions), len(self.alphabet_), np.int32)
            hidden = following[goes]
            events[goes] = emissions.draw(actions[goes] * k + hidden, rng)
            return events

        return respond

    def _to_record(self, writer: Writer) -> Fields:
        return {
            "alphabet": describe_labels(self.alphabet_),
            "actions": describe_labels(self.actions_),
            "states": describe_labels(self.states),
            "start": self.start,
            "transitions": self.transitions,
            "observations": self.observations,
            "rewards": self._rewards,
            "discount": self.discount,
            "precision": self._precision,
        } | ({} if self.ends is None else {"ends": self.ends})

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        model = cls(
            record.array("start", None),
            record.array("transitions", None, None, None),
            record.array("observations", None, None, None),
            record.alphabet(),
            record.alphabet("actions"),
            record.alphabet("states"),
            ends=record.array("ends", None) if "ends" in record.fields else None,
            rewards=record.array("rewards", None, None, None, None) if record.has("rewards") else None,
            discount=record.value("discount", float) if record.has("discount") else None,
        )
        model._precision = record.number("precision")
        return model


class _Table:
    """Many distributions in one sorted array of whole numbers, so that one search draws from any of them."""

    def __init__(self, distributions: Floats) -> None:
        sums = distributions.reshape(-1, distributions.shape[-1]).cumsum(axis=1)
        self._width, self._scale = sums.shape[1], 2**62 // len(sums)
        bounds = np.minimum((sums / sums[:, -1:] * self._scale).astype(np.int64), self._scale)
        bounds[sums == sums[:, -1:]] = self._scale
        self._bounds = (bounds + self._scale * np.arange(len(sums))[:, None]).ravel()

    def draw(self, rows: Any, rng: np.random.Generator) -> Codes:
        targets = rows.astype(np.int64) * self._scale + rng.integers(self._scale, size=len(rows))
        return (self._bounds.searchsorted(targets, side="right") % self._width).astype(np.int32)
