"""Binding f when data comes in chunks, and binding it again when a chunk brings new labels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import Combination, FromCallable, Product, StateFunction, Sum, evaluate
from psrf_hmm.state.resuming import Cursor
from psrf_hmm.state.stock.base import Stock
from psrf_hmm.state.stock.counts import Counts
from psrf_hmm.state.stock.inputs import Inputs
from psrf_hmm.state.stock.one_hot import LastSymbols, Position, RunLength
from psrf_hmm.state.stock.partition import Partition


def bind_on(f: StateFunction, sample: Sequences, everything: Sequences | None = None) -> StateFunction:
    """Bind f to ``everything`` if given, or else to ``sample``. Automatic caps always use the sample."""
    if isinstance(f, Combination):
        return type(f)(tuple(bind_on(term, sample, everything) for term in f.terms))
    return f.bind(sample if everything is None or type(f) in (Position, RunLength) else everything)


def widened(given: StateFunction, bound: StateFunction, alphabet: Alphabet) -> StateFunction | None:
    """Return ``bound`` for a larger alphabet, or None if a user's own ``bind`` might depend on it."""
    if isinstance(given, Combination) and isinstance(bound, Combination):
        terms = [widened(*pair, alphabet) for pair in zip(given.terms, bound.terms, strict=True)]
        kept = tuple(term for term in terms if term is not None)
        return type(given)(kept) if len(kept) == len(terms) else None
    nothing = Sequences([], [0], alphabet)
    if type(given) in (LastSymbols, Counts):
        return given.bind(nothing)
    return bound.bind(nothing) if _is_ours(given) or type(given).bind is StateFunction.bind else None


def moved_columns(old: StateFunction, new: StateFunction, columns: Indices) -> Indices:
    """Return the columns of ``new``, which is ``old`` widened, that mean the same as these."""
    if isinstance(old, Sum) and isinstance(new, Sum):
        moved, old_first, new_first = columns.copy(), 0, 0
        for before, after in zip(old.terms, new.terms, strict=True):
            inside = (columns >= old_first) & (columns < old_first + before._n_entries())
            moved[inside] = new_first + moved_columns(before, after, columns[inside] - old_first)
            old_first, new_first = old_first + before._n_entries(), new_first + after._n_entries()
        return moved
    if isinstance(old, Product) and isinstance(new, Product):
        left, right = map(moved_columns, old.terms, new.terms, np.divmod(columns, old.terms[1]._n_entries()))
        return left * new.terms[1]._n_entries() + right
    if type(old) is LastSymbols and type(new) is LastSymbols:
        return (
            _new_digits(old, new)[old._digits(columns)] @ (len(new._labels()) + 1) ** np.arange(old.n)[::-1]
        )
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
            (counts, ages), places = after.initial(), _new_digits(before, after)[:-1]
            counts[places], ages[places] = state
            return counts, ages
        if type(before) is RunLength and state[0]:
            return np.array([state[0], alphabet.code(cursor.passed.alphabet[int(state[1])])], float)
        return state

    states = tuple(map(moved, cursor.f._terms(), new._terms(), cursor.states))
    return Cursor(new, states, Sequences([], [0, 0], alphabet))


def identical(ours: StateFunction | None, theirs: StateFunction | None) -> bool:
    """Say whether two functions are certainly the same. A user's own ``==`` is not relied on."""
    if isinstance(ours, Combination) and isinstance(theirs, Combination):
        return _term_by_term(ours, theirs, identical)
    return ours is theirs or (ours is not None and _is_ours(ours) and ours == theirs)


def same_function(ours: StateFunction, theirs: StateFunction, probe: Sequences) -> bool:
    """Say whether two bound functions agree. Code cannot be compared, so it is tried on ``probe``."""
    if isinstance(ours, Combination) and isinstance(theirs, Combination):
        return _term_by_term(ours, theirs, partial(same_function, probe=probe))
    if identical(ours, theirs):
        return True
    if len(ours._terms()) != len(theirs._terms()) or type(ours) in (Counts, Inputs):
        return False
    if ours._program() is not None and _is_ours(ours):
        return False
    if isinstance(ours, Partition) and isinstance(theirs, Partition) and ours.cells != theirs.cells:
        return False
    values, others = evaluate(ours, probe), evaluate(theirs, probe)
    return values.shape == others.shape and bool(abs(values - others).max() <= 1e-9 * abs(values).max())


def _term_by_term(ours: Combination, theirs: Combination, agree: Callable[..., bool]) -> bool:
    is_alike = type(ours) is type(theirs) and len(ours.terms) == len(theirs.terms)
    return is_alike and all(map(agree, ours.terms, theirs.terms))


def _is_ours(term: StateFunction) -> bool:
    return isinstance(term, Stock | FromCallable) and type(term).__module__.startswith(f"{__package__}.")


def _new_digits(before: LastSymbols | Counts, after: LastSymbols | Counts) -> Indices:
    """Return the new place of each label, and lastly that of the start mark."""
    labels = after._labels()
    return np.array([*map(labels.code, before._labels()), len(labels)])
