"""f on data that comes in chunks: going on in a sequence, and binding again when new labels come."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state.base import Combination, FromCallable, Product, StateFunction, Sum, evaluate
from psrf_hmm.state.programs import run_table
from psrf_hmm.state.stock.base import Stock
from psrf_hmm.state.stock.inputs import Inputs
from psrf_hmm.state.stock.one_hot import LastSymbols, Partition, Position, RunLength
from psrf_hmm.state.stock.totals import Counts

_MOST_DENSE_COUNTS = 64


@dataclass(frozen=True, eq=False)
class Cursor:
    """The state of a bound f after it has read the one sequence in ``passed``, starting from ``before``.

    Most sequences are never continued, so the states are worked out only when they are asked for.
    """

    f: StateFunction
    before: tuple[Any] | None
    passed: Sequences

    @cached_property
    def states(self) -> tuple[Any]:
        """The state, in a tuple since a user's own may be None."""
        return (self.f._state_after(self.before[0] if self.before else self.f.initial(), self.passed),)

    def values(self, sequences: Sequences) -> csr_array:
        """Return f at every position, if the first sequence goes on from here and the others are new."""
        return evaluate(self.f, sequences, *self.states)


def has_bulk_form(f: StateFunction) -> bool:
    """Say whether a user wrote ``values``, which is fast but takes only whole sequences."""
    return any(type(leaf).values is not StateFunction.values for leaf in f._leaves())


def comes_dense(f: StateFunction) -> bool:
    """Say whether a bound f is quicker to evaluate as a dense array than as a sparse matrix."""
    return f._is_compiled() and not has_bulk_form(f) and all(map(_is_dense, f._terms()))


def _is_dense(term: StateFunction) -> bool:
    if isinstance(term, Counts):
        return term._n_entries() <= min(2 * term._most_nonzeros(), _MOST_DENSE_COUNTS)
    return not (isinstance(term, Combination) or term._one_hot_name)


def dense_values(f: StateFunction, sequences: Sequences, cursor: Cursor | None) -> Floats:
    """Return f at every position, if it ``comes_dense``. The first sequence goes on from any cursor."""
    program = f._program(sequences.alphabet)
    memory = program.start if cursor is None else f._memory_of(cursor.states[0], sequences.alphabet)
    return run_table(program, sequences, memory)


def entries_per_position(f: StateFunction) -> int:
    """Estimate the memory needed to evaluate a bound f at one position, in entries of a sparse matrix."""
    return (f._n_entries() + 1) // 2 if comes_dense(f) else f._most_nonzeros()  # Half an entry is its column.


def bind_on(f: StateFunction, sample: Sequences, everything: Sequences | None = None) -> StateFunction:
    """Bind f to ``everything`` if given, or else to ``sample``. Automatic caps always use the sample."""
    data = sample if everything is None else everything
    return f._mapped(lambda leaf: leaf.bind(sample if type(leaf) in (Position, RunLength) else data))


def widened(given: StateFunction, bound: StateFunction, alphabet: Alphabet) -> StateFunction | None:
    """Return ``bound`` for a larger alphabet, or None if a user's own ``bind`` might depend on it."""
    if not all(_is_ours(leaf) or type(leaf).bind is StateFunction.bind for leaf in given._leaves()):
        return None
    pairs = zip(given._leaves(), bound._leaves(), strict=True)
    leaves = (unbound if type(unbound) in (LastSymbols, Counts) else leaf for unbound, leaf in pairs)
    return given._mapped(lambda _: next(leaves)).bind(Sequences([], [0], alphabet))


def moved_columns(old: StateFunction, new: StateFunction, columns: Indices) -> Indices:
    """Return the columns of ``new``, which is ``old`` widened, that mean the same as these."""
    if isinstance(old, Sum) and isinstance(new, Sum):
        starts = offsets_of([term._n_entries() for term in new.terms])
        rising, places = np.unique(columns, return_inverse=True)
        parts = zip(old._by_term(rising), new.terms, starts, strict=False)
        moved = [first + moved_columns(before, after, own) for (before, own), after, first in parts]
        return np.concatenate(moved)[places]
    if isinstance(old, Product) and isinstance(new, Product):
        left, right = map(moved_columns, old.terms, new.terms, np.divmod(columns, old.terms[1]._n_entries()))
        return left * new.terms[1]._n_entries() + right
    if type(old) is LastSymbols and type(new) is LastSymbols:
        digits = _new_digits(old, new)[old._digits(columns)]
        return digits @ (len(new._labels()) + 1) ** np.arange(old.n)[::-1]
    if type(old) is Counts and type(new) is Counts:
        return _new_digits(old, new)[columns]
    return columns


def moved_cursor(cursor: Cursor, new: StateFunction, alphabet: Alphabet) -> Cursor:
    """Return the same place in a sequence for ``new``, which is the cursor's f widened."""

    def moved(before: StateFunction, after: StateFunction, state: Any) -> Any:
        if isinstance(before, Combination) and isinstance(after, Combination):
            return tuple(map(moved, before.terms, after.terms, state))
        if type(before) is LastSymbols and type(after) is LastSymbols:
            return _new_digits(before, after)[state.astype(np.int64)].astype(float)
        if type(before) is Counts and type(after) is Counts:
            return after._widened(state, _new_digits(before, after)[:-1])
        return state

    return Cursor(new, (moved(cursor.f, new, cursor.states[0]),), Sequences([], [0, 0], alphabet))


def same_function(ours: Any, theirs: Any, probe: Sequences | None = None) -> bool:
    """Say whether two functions, or None, certainly agree. A user's own is tried on any ``probe``."""
    if isinstance(ours, Combination) and isinstance(theirs, Combination):
        is_alike = type(ours) is type(theirs) and len(ours.terms) == len(theirs.terms)
        return is_alike and all(map(partial(same_function, probe=probe), ours.terms, theirs.terms))
    if ours is theirs or (_is_ours(ours) and ours == theirs):  # A user's own == is not relied on.
        return True
    holds_no_code = _is_ours(ours) and (ours._is_compiled() or type(ours) is Inputs)
    if probe is None or holds_no_code or len(ours._terms()) != len(theirs._terms()):
        return False
    if isinstance(ours, Partition) and isinstance(theirs, Partition) and ours.cells != theirs.cells:
        return False
    values, others = evaluate(ours, probe), evaluate(theirs, probe)
    return values.shape == others.shape and bool(abs(values - others).max() <= 1e-9 * abs(values).max())


def _is_ours(term: StateFunction) -> bool:
    return isinstance(term, Stock | FromCallable) and type(term).__module__.startswith(f"{__package__}.")


def _new_digits(before: LastSymbols | Counts, after: LastSymbols | Counts) -> Indices:
    """Return the new place of each label, and lastly that of the start mark."""
    labels = after._labels()
    return np.array([*map(labels.code, before._labels()), len(labels)])
