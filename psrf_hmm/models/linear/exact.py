"""The base class of ``HMM`` and ``OperatorModel``, which filters, scores and samples exactly, in kernels."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Immutable
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.kernels.hmm import filtering
from psrf_hmm.limits import check_memory
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.linear.batch import LinearBatch
from psrf_hmm.models.parameters import as_numbers, as_probabilities
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import Rows

# A kernel with its model bound: (length, rng, codes, offsets, first, written) -> (complete, written).
Sampler = Callable[..., tuple[int, int]]


class Tables(NamedTuple):
    """A model as the filtering kernels take it. Their module says what the tables mean."""

    restart: Floats
    readout: Floats
    gates: Floats
    moves: Floats
    noise: Floats


class Walk(NamedTuple):
    """What a pass over sequences gave. Arrays that were not asked for are empty."""

    log_probs: Floats
    guesses: Codes
    states: Floats
    finals: Floats
    repairs: int


def run(sequences: Sequences, start: Floats, tables: Tables, terminates: bool, *wanted: str) -> Walk:
    """Filter ``sequences``, keeping the fields of ``Walk`` that are named in ``wanted``."""

    def rows(output: str) -> int:
        return (output in wanted) * (len(sequences) if output == "finals" else sequences.n_positions)

    k = len(start)
    check_memory(8 * k * (rows("states") + rows("finals")), "The states", "Pass fewer sequences.")
    outputs = (
        np.empty(rows("log_probs")),
        np.empty(rows("guesses"), np.int32),
        np.empty((rows("states"), k)),
        np.empty((rows("finals"), k)),
    )
    repairs = filtering.walk(sequences.codes, sequences.offsets, start, *tables, terminates, *outputs)
    return Walk(*outputs, repairs)


class ExactModel(Immutable, SequenceModel):
    """A linear model. It sums exactly over the symbols that a gap or a look ahead skips."""

    alphabet_: Alphabet
    _start: Floats
    _tables: Tables

    @abstractmethod
    def _gap_operator(self) -> Floats:
        """The sum of every symbol's operator, shape (k, k)."""

    @abstractmethod
    def _sampler(self, state: Floats) -> Sampler:
        """A kernel that draws continuations from ``state``."""

    def initial_state(self) -> Floats:
        """Return the state before any symbol, shape (state_size,)."""
        return self._start.copy()

    def next_distribution(self, state: Any) -> Floats:
        """Return the probability of each label in ``alphabet_``, then of the end if ``terminates_``."""
        return self._distribution(self._checked_state(state))

    def advance(self, state: Any, symbol: Any) -> Floats:
        """Return the state after the label ``symbol``, shape (state_size,)."""
        return self._step(self._checked_state(state), self.alphabet_.code(symbol))

    def _checked_state(self, state: Any) -> Floats:
        """The kernels would turn anything into a distribution, so a caller's state is checked first."""
        as_vector = as_numbers if len(self._tables.noise) else as_probabilities
        vector = as_vector(state, "state", self._start.shape)
        if not self._tables.readout[-2:].sum(axis=0) @ vector > 0:
            raise InputError("This state has no probability. Begin with initial_state(), and use advance.")
        return vector

    def _plain(self, states: Floats) -> Floats:
        """The kernels store very small entries as logarithms. Turn those into probabilities, in place."""
        if not len(self._tables.noise):
            with np.errstate(under="ignore"):
                np.exp(states, out=states, where=states < 0)
        return states

    def _scratch(self) -> Floats:
        return np.empty(len(self._start) + len(self.alphabet_) + 1)

    def _step(self, state: Any, code: int) -> Floats:
        state = np.array(state, dtype=np.float64)
        filtering.step(state, code, *self._tables, self._scratch())
        return self._plain(state)

    def _distribution(self, state: Any) -> Floats:
        distribution = np.empty(len(self.alphabet_) + self.terminates_)
        state = np.array(state, dtype=np.float64)  # A read-only array would compile the kernel again.
        filtering.predict(state, self._tables.readout, self._tables.noise, distribution)
        return distribution

    def _run(self, sequences: Sequences, *wanted: str) -> Walk:
        return run(sequences, self._start, self._tables, self.terminates_, *wanted)

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        return self._run(sequences, "log_probs").log_probs

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        states, readout = (
            self._states(sequences),
            self._tables.readout[: len(self.alphabet_) + self.terminates_],
        )
        for first in range(0, len(states), size):
            block = states[first : first + size]
            # With negative entries, the kernel clips and normalises as it does when it scores.
            yield self._predictions(block) if len(self._tables.noise) else block @ readout.T

    def _predictions(self, states: Floats) -> Floats:
        return LinearBatch(self, states).predict()

    def _best_guesses(self, sequences: Sequences) -> Codes:
        return self._run(sequences, "guesses").guesses

    def _states(self, sequences: Sequences) -> Floats:
        return self._plain(self._run(sequences, "states").states)

    def _final_state(self, history: Sequences) -> Floats:
        return self._plain(self._run(history, "finals").finals[0])

    def _final_distributions(self, sequences: Sequences) -> Floats:
        shape = len(sequences), len(self.alphabet_) + self.terminates_
        check_memory(8 * shape[0] * shape[1], "The predictions", "Pass fewer sequences.")
        return self._predictions(self._run(sequences, "finals").finals)

    def _batch(self, histories: Sequences, rows: Rows) -> LinearBatch:
        if not len(histories.codes):
            return LinearBatch(self, self._start[None].repeat(len(histories), axis=0))
        return LinearBatch(self, self._run(histories, "finals").finals)

    def _expected_length(self, state: Floats) -> float:
        """The mean number of symbols still to come, from the first 2**40 steps."""
        power, going = self._gap_operator(), self._tables.readout[-1]
        total = going
        with np.errstate(all="ignore"):
            for _ in range(40):
                total, power = total + power @ total, power @ power
            if not abs(state @ power @ going) < 1e-12:
                raise InputError(
                    "This model can reach states from which it never ends. Give ", Argument("length"), "."
                )
        return max(float(state @ total), 0.0)

    def _sample(self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator) -> Sequences:
        state = self._final_state(prefix)
        draw = self._sampler(state)
        size = n * length if length is not None else int(1.1 * n * self._expected_length(state)) + 16
        longest = np.iinfo(np.int64).max if length is None else min(length, size)
        codes, offsets = np.empty(0, np.int32), np.zeros(n + 1, np.int64)
        complete = written = 0
        while complete < n:
            check_memory(
                12 * size,
                "The sample",
                "Lower ",
                Argument("n"),
                ", or give a shorter ",
                Argument("length"),
                ".",
            )
            codes, earlier = np.empty(size, np.int32), codes
            codes[:written] = earlier
            complete, written = draw(longest, rng, codes, offsets, complete, written)
            size *= 2
        return Sequences(codes[:written], offsets, self.alphabet_)
