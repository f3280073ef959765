"""Binding f when data comes in chunks, and binding it again when a chunk brings new labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import FromCallable, StateFunction, Sum, evaluate
from psrf_hmm.state.resuming import Cursor, width_of
from psrf_hmm.state.stock.base import Stock
from psrf_hmm.state.stock.one_hot import LastSymbols, Position, RunLength
from psrf_hmm.state.stock.partition import Partition


def bind_on(f: StateFunction, sample: Sequences, everything: Sequences | None = None) -> StateFunction:
    """Bind f to ``everything`` if given, or else to ``sample``. Automatic caps always use the sample."""
    if everything is None:
        return f.bind(sample)
    bound = [term.bind(sample if type(term) in (Position, RunLength) else everything) for term in f._terms()]
    return _like(f, bound)


def widened(given: StateFunction, bound: StateFunction, alphabet: Alphabet) -> StateFunction | None:
    """Return ``bound`` for a larger alphabet, or None if a user's own ``bind`` might depend on it."""
    nothing, terms = Sequences([], [0], alphabet), list[StateFunction]()
    for original, term in zip(given._terms(), bound._terms(), strict=False):
        if type(original) is LastSymbols:
            terms.append(original.bind(nothing))
        elif _is_ours(original) or type(original).bind is StateFunction.bind:
            terms.append(term.bind(nothing))
        else:
            return None
    return _like(given, terms)


def moved_columns(old: StateFunction, new: StateFunction, columns: Indices) -> Indices:
    """Return the columns of ``new``, which is ``old`` widened, that mean the same as these."""
    moved, old_first, new_first = columns.copy(), 0, 0
    for before, after in zip(old._terms(), new._terms(), strict=True):
        inside = (columns >= old_first) & (columns < old_first + width_of(before))
        cells = columns[inside] - old_first
        if type(before) is LastSymbols and type(after) is LastSymbols:
            digits, places = _new_digits(before, after), np.arange(before.n)
            old_digits = cells[:, None] // len(digits) ** places % len(digits)
            cells = digits[old_digits] @ (len(after._labels()) + 1) ** places
        moved[inside] = new_first + cells
        old_first, new_first = old_first + width_of(before), new_first + width_of(after)
    return moved


def moved_cursor(cursor: Cursor, new: StateFunction, alphabet: Alphabet) -> Cursor:
    """Return the same place in a sequence for ``new``, which is the cursor's f widened."""

    def moved(before: StateFunction, after: StateFunction, state: Any) -> Any:
        if type(before) is LastSymbols and type(after) is LastSymbols:
            return _new_digits(before, after)[state.astype(np.int64)].astype(float)
        if type(before) is RunLength and state[0]:
            return np.array([state[0], alphabet.code(cursor.passed.alphabet[int(state[1])])], float)
        return state

    states = tuple(map(moved, cursor.f._terms(), new._terms(), cursor.states))
    return Cursor(new, states, Sequences([], [0, 0], alphabet))


def identical(ours: StateFunction | None, theirs: StateFunction | None) -> bool:
    """Say whether two functions are certainly the same. A user's own ``==`` is not relied on."""
    if ours is None or theirs is None:
        return ours is theirs
    return len(ours._terms()) == len(theirs._terms()) and all(
        one is other or (_is_ours(one) and one == other)
        for one, other in zip(ours._terms(), theirs._terms(), strict=True)
    )


def same_function(ours: StateFunction, theirs: StateFunction, probe: Sequences) -> bool:
    """Say whether two bound functions agree. Code cannot be compared, so it is tried on ``probe``."""

    def agree(one: StateFunction, other: StateFunction) -> bool:
        if identical(one, other):
            return True
        if one._program() is not None and _is_ours(one):
            return False
        if isinstance(one, Partition) and isinstance(other, Partition) and one.cells != other.cells:
            return False
        values, others = evaluate(one, probe), evaluate(other, probe)
        return values.shape == others.shape and bool(abs(values - others).max() <= 1e-9 * abs(values).max())

    return len(ours._terms()) == len(theirs._terms()) and all(map(agree, ours._terms(), theirs._terms()))


def _is_ours(term: StateFunction) -> bool:
    return isinstance(term, Stock | FromCallable) and type(term).__module__.startswith(f"{__package__}.")


def _like(f: StateFunction, terms: Sequence[StateFunction]) -> StateFunction:
    return Sum(tuple(terms)) if isinstance(f, Sum) else terms[0]


def _new_digits(before: LastSymbols, after: LastSymbols) -> Indices:
    labels = after._labels()
    return np.array([*map(labels.code, before._labels()), len(labels)])
