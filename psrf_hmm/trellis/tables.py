"""The trellis: all that inference knows of an HMM and its data."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices, frozen
from psrf_hmm.kernels.hmm.likelihoods import fill_rows
from psrf_hmm.kernels.hmm.products import bands_of
from psrf_hmm.kernels.scratch import Scratch
from psrf_hmm.kernels.simd.rows import padded, zero_rows
from psrf_hmm.kernels.simd.vector_writer import LANES
from psrf_hmm.trellis.layout import BLOCK, PIECE, Block, Layout, Steps

# No product of three chances of at least this size underflows.
SAFE = 1e-100
NO_CODES, _NO_PEAKS = frozen((), np.int32), np.empty(0)


def is_safe(chances: Floats) -> bool:
    """Say whether each of these chances is 0 or at least ``SAFE``."""
    return bool(np.count_nonzero(chances) == np.count_nonzero(chances >= SAFE))


@np.errstate(divide="ignore")
def log(chances: Floats) -> Floats:
    """Return the logarithms, with -inf for 0 and no warning."""
    return np.log(chances, order="C")


class Matrices:
    """A stack of transition matrices, of shape (n, k, k), in each form that a kernel takes.

    A row may sum to less than 1, by the chance of ending.
    """

    def __init__(self, stack: Floats) -> None:
        self.stack = stack

    def __reduce__(self) -> tuple[Any, ...]:
        return Matrices, (self.stack,)  # A copy of an aligned array is not aligned.

    @cached_property
    def forward(self) -> tuple[Floats, Indices]:
        return padded(self.stack.reshape(-1, self.stack.shape[1])), bands_of(self.stack)

    @cached_property
    def backward(self) -> tuple[Floats, Indices]:
        return padded(self.stack.mT.reshape(-1, self.stack.shape[1])), bands_of(self.stack.mT)

    @cached_property
    def logs(self) -> tuple[Floats, Floats]:
        return log(self.stack), log(self.stack.mT)

    @cached_property
    def padded_logs(self) -> Floats:
        return padded(self.logs[0].reshape(-1, self.stack.shape[1]))

    @cached_property
    def are_safe(self) -> bool:
        return is_safe(self.stack)


class Table:
    """Rows of likelihoods that many steps share, such as one for each symbol.

    ``values`` (n_codes, k) are probabilities or, if they ``are_logs``, any log-likelihoods.
    """

    def __init__(self, values: Floats, are_logs: bool = False) -> None:
        self.values, self.are_logs = values, are_logs

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.values, self.are_logs)

    @cached_property
    def peaks(self) -> Floats:
        """The logarithm of what each row is divided by, and last that of a gap."""
        peaks = np.append(self.values.max(axis=1), 0.0)
        return np.where(peaks > -np.inf, peaks, 0.0)

    @cached_property
    def plain(self) -> Floats:
        """Padded rows, after a first one for a gap."""
        return self._rows(np.exp(self.values - self.peaks[:-1, None]) if self.are_logs else self.values, 1.0)

    @cached_property
    def logs(self) -> Floats:
        """The same in logarithms."""
        return self._rows(self.values - self.peaks[:-1, None] if self.are_logs else log(self.values), 0.0)

    @cached_property
    def has_exact_zeros(self) -> bool:
        """Whether it has zeros, and no other number that is small enough to become one."""
        return not (self.are_logs or self.values.all()) and is_safe(self.values)

    @staticmethod
    def _rows(values: Floats, gap: float) -> Floats:
        rows, k = zero_rows(len(values) + 1, values.shape[1]), values.shape[1]
        rows[0, :k], rows[1:, :k] = gap, values
        return rows


class Trellis(NamedTuple):
    """A hidden chain of k states, and what the data says of them.

    Attributes
    ----------
    layout : Layout
        The sequences, whose steps lie end to end.
    start : ndarray of shape (k,), or (n_sequences, k) if the layout has ``own_starts``
    transitions : Matrices, or a function
        The function computes a matrix for the transition into each of n steps: shape (n, k, k).
    likelihoods : Table, or a function
        The function computes the log-likelihood of each of n steps in each state: shape (k, n). Like that of
        the transitions, it gets a block of steps at a time, in any order and perhaps in several threads.
    codes : read-only array of int32, shape (n_steps,), optional
        Each step's row of the table, or -1 for a gap.
    choices : read-only array of int32, shape (n_steps,), optional
        Which of several matrices leads into each step.
    ends : ndarray, optional
        The chance of ending after each state, if ends are scored. Its shapes are those of ``start``.
    moves_first : bool
        Whether ``start`` is the state before the first step, which then begins with a transition.
    empty : float, or ndarray of shape (n_sequences,)
        The chance of ending at once. It is for the caller, since inference scores an empty sequence 0.
    last_choices : array of shape (n_sequences,), optional
        The matrix that would follow each last step. If they are given, equal ones have equal ``ends``.
    """

    layout: Layout
    start: Floats
    transitions: Matrices | Callable[[Steps], Floats]
    likelihoods: Table | Callable[[Steps], Floats]
    codes: Codes | None = None
    choices: Codes | None = None
    ends: Floats | None = None
    moves_first: bool = False
    empty: Any = 0.0
    last_choices: Codes | None = None

    @property
    def n_states(self) -> int:
        return self.start.shape[-1]

    @property
    def block(self) -> int:
        """How many steps to take at a time. They are fewer if each has a large matrix of its own."""
        is_fixed = isinstance(self.transitions, Matrices)
        return BLOCK if is_fixed else min(max(16 * BLOCK // self.n_states**2, PIECE), BLOCK)

    def transitions_of(self, block: Block) -> tuple[Matrices, Codes]:
        """Return the matrices of a block, and which one leads into each of its steps."""
        if not isinstance(self.transitions, Matrices):
            return Matrices(self.transitions(block.steps)), counting(block.n_steps)[1:]
        return self.transitions, NO_CODES if self.choices is None else _at(self.choices, block.steps)

    def moves_into(self, steps: slice) -> tuple[Floats, Indices]:
        """Return a stack of matrices, and the place there of the one that leads into each of these steps."""
        if not isinstance(self.transitions, Matrices):
            return (stack := self.transitions(steps)), np.arange(len(stack))
        choices = np.broadcast_to(0 if self.choices is None else self.choices, self.layout.n_steps)
        return self.transitions.stack, choices[steps].astype(np.int64)

    def likelihoods_of(self, block: Block, as_logs: bool, scratch: Scratch) -> tuple[Codes, Floats, Floats]:
        """Return the codes, the rows of likelihoods and their peaks, as the kernels take them."""
        if isinstance(self.likelihoods, Table):
            assert self.codes is not None
            table, codes = self.likelihoods, _at(self.codes, block.steps)
            peaks = table.peaks.take(codes) if table.are_logs else _NO_PEAKS
            return codes, table.logs if as_logs else table.plain, peaks
        n, logs = block.n_steps, np.ascontiguousarray(self.likelihoods(block.steps), np.float64)
        rows, peaks = scratch.array("likelihoods", n + LANES, len(logs)), scratch.array("peaks", n)
        fill_rows(logs, as_logs, rows, peaks[None])
        return counting(n), rows, peaks

    def messages(self, n_cuts: int, n_starts: int) -> Floats:
        """Return a padded table of messages. Those at the cuts know nothing yet."""
        k = self.n_states
        messages = np.zeros((2 * (n_cuts + n_starts), k + -k % LANES))
        if n_cuts:
            messages[: 2 * n_cuts : 2, :k], messages[1 : 2 * n_cuts : 2, :k] = 1 / k, 1.0
        if n_starts:
            messages[2 * n_cuts :: 2, :k] = self.start
            messages[2 * n_cuts + 1 :: 2, :k] = 1.0 if self.ends is None else self.ends
        return messages


def _at(codes: Codes, steps: Steps) -> Codes:
    part = codes[steps]
    part.setflags(write=False)  # A kernel would be compiled again for writable codes.
    return part


@lru_cache(maxsize=32)
def counting(n: int) -> Codes:
    """Return -1, 0, 1, ..., which are the codes of steps that each have a row of their own."""
    return frozen(np.arange(-1, n), np.int32)
