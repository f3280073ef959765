"""What the stock state functions share."""

import copy
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory
from psrf_hmm.state.base import StateFunction

_SHORT_CUTS = {
    *("_program", "_step_through", "_values_from", "_is_dense", "_dense_values", "_state_after"),
    *("_table", "_table_row", "_entry_names", "_n_entries", "_most_nonzeros"),
}


class Stock(StateFunction):
    """A built-in f. Two are equal if their attributes are, and ``bind`` returns a changed copy."""

    def __init_subclass__(cls) -> None:
        # A user's subclass that redefines a step must not inherit fast forms of the old definition.
        is_ours = cls.__module__.startswith(f"{__package__}.")
        if {"initial", "update", "observe", "value"} & vars(cls).keys() and not is_ours:
            for name in _SHORT_CUTS - vars(cls).keys():
                setattr(cls, name, getattr(StateFunction, name))

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        ours, theirs = vars(self), vars(other)
        return ours.keys() == theirs.keys() and all(_same(ours[name], theirs[name]) for name in ours)

    def __hash__(self) -> int:
        return hash(type(self))

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _unbound(self, missing: str, remedy: str) -> InputError:
        return InputError(
            f"{self!r} does not know its {missing} yet. A learner settles that in fit; to use it on its "
            f"own, call f.bind(X) first, or {remedy}."
        )


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f")
    if isinstance(ours, dict) and isinstance(theirs, dict):  # Order sets the columns.
        return list(ours.items()) == list(theirs.items())
    return type(ours) is type(theirs) and bool(ours == theirs)


def one_hot(cell: int, width: int) -> Floats:
    """Return a vector of zeros with a 1 at ``cell``."""
    if width > 2**20:
        check_memory(
            8 * width, f"One dense value of f, of length {width:,},", "Use f.values, which is sparse."
        )
    vector = np.zeros(width)
    vector[cell] = 1.0
    return vector
