"""The hidden Markov model whose moves and symbols depend on an action: a POMDP."""

from collections.abc import Iterable
from functools import cached_property
from operator import length_hint
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models import parameters
from psrf_hmm.models.batch import Future
from psrf_hmm.models.controlled.conditioned import ConditionedModel
from psrf_hmm.models.drawing import Request
from psrf_hmm.models.hidden.chain import Evidence, SymbolChain, state_names
from psrf_hmm.models.hidden.paths import paths_of_samples
from psrf_hmm.models.linear.operator import OperatorModel
from psrf_hmm.models.parameters import as_alphabet, as_distributions, as_names, as_numbers, as_probabilities
from psrf_hmm.models.plans import Responder
from psrf_hmm.sequences.actions import pair_alphabet
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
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
        self._precision = parameters.precision_of(transitions, observations)
        start = as_distributions(start, "start", ("n_states",))
        k = len(start)
        stops = None if ends is None else as_probabilities(ends, "ends", (k,))
        transitions = as_distributions(transitions, "transitions", ("n_actions", k, k), stops)
        n_actions = len(transitions)
        actions = range(n_actions) if actions is None else as_names(actions, n_actions, "actions")
        observations = as_distributions(observations, "observations", (n_actions, k, "n_symbols"))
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
            actions_=Alphabet(actions),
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
        what = f"A matrix of {k:,} states for each action and symbol"
        check_memory(32 * n_actions * n_symbols * k**2, what, "Merge states or symbols.")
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

    def _samples_and_states(self, request: Request) -> tuple[Sequences, Indices]:
        """A policy sees no hidden state, so the paths can be drawn afterwards, given the samples."""
        _, length, prefix, rng, *_, actions = request
        if length is None:  # A plan sets it, and follows any actions of the prefix.
            length = length_hint(actions) + len(prefix.codes) * (prefix._actions is not None)
        n_cells = request.n * whole_number(length, "length", 0) * self.n_states
        check_memory(24 * n_cells, "The hidden states", "Lower ", Argument("n"), ".")
        samples = self._samples(request)
        has_ended = (samples.lengths < length) | bool(samples.terminates)
        return samples, paths_of_samples(self, samples, has_ended, rng)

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
        names = "alphabet_ actions_ states start transitions observations _rewards discount _precision"
        return parameters.fields_of(self, names + " ends" * self.terminates_)

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        given = parameters.saved_arrays(record, start=1, transitions=3, observations=3, rewards=4)
        given |= {name: record.alphabet(name) for name in ("alphabet", "actions", "states")}
        given["ends"] = record.array("ends", None) if "ends" in record.fields else None
        model = cls(**given, discount=record.value("discount", float, type(None)))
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
