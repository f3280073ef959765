"""What the stock state functions share."""

import copy
from abc import abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.features import (
    CODES,
    LAST_SYMBOLS,
    OPERATION,
    FeatureProgram,
    advance_features,
    follow_histories,
    read_features,
)
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction

_SHORT_CUTS = {
    *("_is_compiled", "_is_bounded", "_is_dense", "_program", "_values", "_values_from", "_state_after"),
    *("_table", "_table_holds_codes", "_table_names", "_table_values", "_table_row"),
    *("_entry_names", "_one_hot_name", "_n_entries", "_most_nonzeros"),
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
        ours, theirs = self.__getstate__(), other.__getstate__()
        return ours.keys() == theirs.keys() and all(_same(ours[name], theirs[name]) for name in ours)

    def __hash__(self) -> int:
        return hash(type(self))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_instruction"}

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _unbound(self, missing: str, remedy: str) -> InputError:
        return InputError(
            f"{self!r} does not know its {missing} yet. A learner settles that in fit; to use it on its "
            f"own, call f.bind(X) first, or {remedy}."
        )


class Compiled(Stock):
    """A stock f that one instruction of ``kernels.features`` defines. Its state is the memory."""

    @abstractmethod
    def _compile(self) -> FeatureProgram:
        """Return the instruction, which reads the codes that ``_code`` gives."""

    def _code(self, label: Any) -> int:
        """Return f's own code for a label. An f that does not override this reads the codes of the data."""
        return 0

    @cached_property
    def _instruction(self) -> FeatureProgram:
        return self._compile()

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).pop("_instruction", None)
        super().__setattr__(name, value)

    def initial(self) -> Any:
        return self._instruction.start.copy()

    def update(self, state: Any, symbol: Any) -> Any:
        return self._advanced(state, self._code(symbol))

    def value(self, state: Any) -> Floats:
        instructions, _, _, width, room = self._instruction
        columns, values, vector = np.empty(room, np.int64), np.empty(room), zeros(width)
        found = read_features(instructions, self._checked(state), columns, values)
        vector[columns[:found]] = values[:found]
        return vector

    def _advanced(self, state: Floats, code: int) -> Floats:
        advance_features(*self._instruction[:2], memory := self._checked(state), code)
        return memory

    def _checked(self, state: Any) -> Floats:
        """Return a copy of a state, which a kernel can use without reaching past it."""
        if np.shape(state) != self._instruction.start.shape:
            raise InputError(f"This is not a state of {self!r}. Begin with initial(), and use update.")
        return np.array(state, float)

    def _is_compiled(self) -> bool:
        return True

    def _is_bounded(self) -> bool:
        return self._is_compiled()

    def _is_dense(self) -> bool:
        return self._is_compiled() and self._instruction.instructions[0, OPERATION] > LAST_SYMBOLS

    def _program(self, alphabet: Alphabet, with_table: bool = False) -> FeatureProgram:
        if not self._is_compiled():
            return super()._program(alphabet)
        program = self._instruction
        if type(self)._code is Compiled._code:
            return program
        instructions, codes = program.instructions.copy(), [*map(self._code, alphabet)]
        instructions[0, CODES] = len(program.numbers)
        return program._replace(instructions=instructions, numbers=np.append(program.numbers, codes))

    def _state_of(self, memory: Floats, alphabet: Alphabet) -> Any:
        """Undo ``_memory_of``."""
        return memory

    def _state_after(self, state: Any, history: Sequences) -> Any:
        if not self._is_compiled():
            return super()._state_after(state, history)
        memories = np.array([self._memory_of(state, history.alphabet)])
        follow_histories(*self._program(history.alphabet)[:2], memories, history.codes, history.offsets)
        return self._state_of(memories[0], history.alphabet)

    def _table_row(self, state: Any) -> Floats:
        return state if self._one_hot_name else super()._table_row(state)

    def _n_entries(self) -> int:
        return self._instruction.width if self._is_compiled() else super()._n_entries()

    def _most_nonzeros(self) -> int:
        return self._instruction.max_nonzeros if self._is_compiled() else super()._most_nonzeros()


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f")
    if isinstance(ours, dict) and isinstance(theirs, dict):  # Order sets the columns.
        return list(ours.items()) == list(theirs.items())
    return type(ours) is type(theirs) and bool(ours == theirs)


def zeros(width: int) -> Floats:
    """Return the zeros in which one value of f is written."""
    if width > 2**20:
        check_memory(
            8 * width, f"One dense value of f, of length {width:,},", "Use f.values, which is sparse."
        )
    return np.zeros(width)
