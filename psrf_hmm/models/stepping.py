"""The three methods that a model must implement, and plain Python loops over whole sequences that use them.

The library's own models override the loops with kernels. A sequence of L symbols has L + 1 positions: one
before each symbol, and one after the last.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.errors import Argument, InputError, InputTypeError
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.linear_form import LinearForm
from psrf_hmm.models.parameters import ROUNDING
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import Row, check_columns, rows_of

# The most steps that a Python loop looks ahead or samples for, which take a few seconds.
MOST_STEPS = 100_000


def last_positions(sequences: Sequences) -> Indices:
    """Return the position after the last symbol of each sequence."""
    return sequences.offsets[1:] + np.arange(len(sequences))


def first_positions(sequences: Sequences) -> Indices:
    """Return the position before the first symbol of each sequence."""
    return sequences.offsets[:-1] + np.arange(len(sequences))


def unended_sample() -> InputError:
    """Return the error for a sample that a Python loop has given up."""
    return InputError(f"A sample had not ended after {MOST_STEPS} symbols. Give ", Argument("length"), ".")


class SteppingModel(ABC):
    """The base of ``SequenceModel``. Every ``Sequences`` passed here is already in the model's alphabet."""

    alphabet_: Any
    terminates_: bool = False
    actions_: Alphabet | None = None

    @abstractmethod
    def initial_state(self) -> Any:
        """Return the state before any symbol."""

    @abstractmethod
    def next_distribution(self, state: Any) -> Any:
        """Return the probability of each label in ``alphabet_``, then of the end if ``terminates_``."""

    @abstractmethod
    def advance(self, state: Any, symbol: Any) -> Any:
        """Return the state after the label ``symbol``, and leave ``state`` as it was."""

    @property
    def n_parameters_(self) -> int | None:
        """The number of free parameters, or ``None`` if the model does not say."""
        return None

    @property
    def _alphabet(self) -> Alphabet:
        labels = self.alphabet_
        return labels if isinstance(labels, Alphabet) else Alphabet(labels)

    @property
    def _block_size(self) -> int:
        """How many distributions to hold at a time."""
        return max(2**16 // len(self.alphabet_), 64)

    def _linear_form(self) -> LinearForm | None:
        """The model as one matrix for each symbol, if it has that form."""
        return None

    def _input_names(self) -> tuple[str, ...]:
        """The columns that the model needs. If there are none, ``_observe`` is never called."""
        return ()

    def _observe(self, state: Any, inputs: Mapping[str, Any]) -> Any:
        """The state once a position's row is known. It is called once at each, before the prediction."""
        return state

    def _count_repairs(self, sequences: Sequences) -> int:
        """How many predictions had to be corrected, as by clipping a negative weight, to be distributions."""
        return 0

    def _distribution(self, state: Any) -> Floats:
        """Call ``next_distribution`` and check the result, since a user may have written it."""
        distribution = np.asarray(self.next_distribution(state), dtype=np.float64)
        n_events = len(self.alphabet_) + bool(self.terminates_)
        if distribution.shape != (n_events,):
            raise InputError(
                f"{type(self).__name__}.next_distribution returned shape {distribution.shape}. Return "
                f"{n_events} numbers: one for each label, and one more for the end only if terminates_."
            )
        total = distribution.sum()
        if not (distribution.min() >= 0 and abs(total - 1) <= ROUNDING):
            raise InputError(
                f"{type(self).__name__}.next_distribution returned {distribution}. "
                "Return finite numbers that are not negative and sum to 1."
            )
        return distribution / total

    def _advance_gap(self, state: Any) -> Any:
        """The state after a symbol that was not observed. The likeliest one stands in for it."""
        symbols = self._distribution(state)[: len(self.alphabet_)]
        if not symbols.any():
            return self.initial_state()
        return self.advance(state, self._alphabet[int(symbols.argmax())])

    def _step(self, state: Any, code: int) -> Any:
        """The state after any code. ``advance`` never gets a gap, or a symbol of probability 0."""
        if code == GAP:
            return self._advance_gap(state)
        if self._distribution(state)[code] == 0:
            state = self.initial_state()
            if self._distribution(state)[code] == 0:
                return state
        return self.advance(state, self._alphabet[code])

    def _walk(self, sequences: Sequences) -> Iterator[Any]:
        """Yield the state at every position."""
        check_columns(self._input_names(), sequences)
        rows = rows_of(sequences) if self._input_names() else None
        for begin, end in zip(sequences.offsets[:-1], sequences.offsets[1:], strict=True):
            state = self.initial_state()
            for code in (None, *sequences.codes[begin:end].tolist()):
                state = state if code is None else self._step(state, code)
                state = state if rows is None else self._observe(state, next(rows))
                yield state

    def _final_state(self, history: Sequences) -> Any:
        return deque(self._walk(history), maxlen=1)[0]

    def _observe_ahead(self, state: Any, rows: Sequence[Row], step: int) -> Any:
        """Observe the row ``step`` positions after the first of ``rows``. The last row holds."""
        return self._observe(state, rows[min(step, len(rows) - 1)]) if rows else state

    def _look_ahead(self, state: Any, steps: int) -> Floats:
        """The distribution of the event ``steps`` ahead, where the end means "ended by then"."""
        return self._step_ahead(state, steps, ())

    def _step_ahead(self, state: Any, steps: int, rows: Sequence[Row]) -> Floats:
        """The same by stepping over gaps, given any rows of inputs from the state's own position on."""
        if whole_number(steps, "steps") > MOST_STEPS:
            raise InputError(f"steps is {steps}. This model looks at most {MOST_STEPS} steps ahead.")
        going = 1.0
        for step in range(1, steps):
            if self.terminates_:
                going *= 1 - self._distribution(state)[-1]
            state = self._observe_ahead(self._advance_gap(state), rows, step)
        distribution = going * self._distribution(state)
        distribution[-1] += 1 - going
        return distribution

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        """The log-probability of the event at each position, shape (n_positions,).

        The event at a gap is that the sequence did not end. An endless model's last position gets 0.
        """
        n_symbols = len(self.alphabet_)
        log_probs = np.zeros(sequences.n_positions)
        steps = zip(sequences.events().tolist(), self._walk(sequences), strict=True)
        for position, (event, state) in enumerate(steps):
            if event == GAP and self.terminates_:
                log_probs[position] = _log(self._distribution(state)[:n_symbols].sum())
            elif event != GAP and (event < n_symbols or self.terminates_):
                log_probs[position] = _log(self._distribution(state)[event])
        return log_probs

    def _event_log_probs(self, sequences: Sequences) -> Floats:
        """``_step_log_probs``, with the term of each gap added to that of the next observed event."""
        log_probs = self._step_log_probs(sequences)
        if not sequences.has_gaps:
            return log_probs
        observed, charged = np.flatnonzero(sequences.events() != GAP), np.zeros_like(log_probs)
        firsts = np.append(0, observed[:-1] + 1)
        charged[observed] = np.add.reduceat(log_probs, firsts) if self.terminates_ else log_probs[observed]
        return charged

    def _log_probs(self, sequences: Sequences, with_ends: bool) -> Floats:
        log_probs = self._step_log_probs(sequences)
        if not with_ends:
            log_probs[last_positions(sequences)] = 0.0
        return np.add.reduceat(log_probs, first_positions(sequences))

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        """Yield the distribution at every position, ``size`` rows at a time."""
        states = self._walk(sequences)
        while block := [self._distribution(state) for state in islice(states, size)]:
            yield np.array(block)

    def _scored_distributions(self, sequences: Sequences, with_ends: bool) -> Floats:
        """The distribution before each observed symbol, and before each end if ``with_ends``."""
        is_scored = sequences.events() != GAP
        is_scored[last_positions(sequences)] = with_ends
        shape = int(is_scored.sum()), len(self.alphabet_) + bool(self.terminates_)
        check_memory(8 * shape[0] * shape[1], "The predictions", "Pass fewer sequences at a time.")
        rows, seen, filled = np.empty(shape), 0, 0
        for block in self._distribution_blocks(sequences, self._block_size) if len(rows) else ():
            scored = block[is_scored[seen : seen + len(block)]]
            rows[filled : filled + len(scored)] = scored
            seen, filled = seen + len(block), filled + len(scored)
        return rows

    def _best_guesses(self, sequences: Sequences) -> Codes:
        blocks = self._distribution_blocks(sequences, self._block_size)
        return np.concatenate([np.zeros(0, int), *(block.argmax(axis=1) for block in blocks)]).astype(
            np.int32
        )

    def _final_distributions(self, sequences: Sequences) -> Floats:
        rows = [self._distribution(self._final_state(sequences[i : i + 1])) for i in range(len(sequences))]
        return np.reshape(rows, (len(sequences), len(self.alphabet_) + bool(self.terminates_)))

    def _states(self, sequences: Sequences) -> Floats:
        width = self._state_vector(self.initial_state()).size
        check_memory(8 * width * sequences.n_positions, "The states", "Pass fewer sequences at a time.")
        states = np.empty((sequences.n_positions, width))
        for position, state in enumerate(self._walk(sequences)):
            states[position] = self._state_vector(state, width)
        return states

    def _state_vector(self, state: Any, width: int | None = None) -> Floats:
        try:
            vector = np.asarray(state).ravel()
        except ValueError:
            vector = np.array([None])
        if vector.dtype.kind not in "biuf" or width not in (None, vector.size):
            raise InputTypeError(
                f"A state of {type(self).__name__} is {state!r}. transform needs states that are "
                "numbers, or vectors of one length."
            )
        return vector.astype(np.float64)

    def _sample(self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator) -> Sequences:
        """Draw ``n`` continuations of ``prefix``, without it, of at most ``length`` new symbols each."""
        return self._sample_by_steps(n, length, prefix, rng, ())

    def _sample_by_steps(
        self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator, rows: Sequence[Row]
    ) -> Sequences:
        """The same, given any rows of inputs from the position after ``prefix`` on."""
        alphabet = self._alphabet
        start = self._final_state(prefix)
        codes: list[int] = []
        offsets = np.zeros(n + 1, np.int64)
        for i in range(n):
            state = start
            for step in range(MOST_STEPS if length is None else length):
                bounds = self._distribution(state).cumsum()
                code = int(bounds.searchsorted(rng.random() * bounds[-1], side="right"))
                if code == len(alphabet):
                    break
                codes.append(code)
                state = self._observe_ahead(self.advance(state, alphabet[code]), rows, step + 1)
            else:
                if length is None:
                    raise unended_sample()
            offsets[i + 1] = len(codes)
        return Sequences(np.array(codes, np.int32), offsets, alphabet)


def _log(probability: float) -> float:
    return float(np.log(probability)) if probability > 0 else -np.inf
