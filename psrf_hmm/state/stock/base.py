"""What the stock state functions share."""

import copy
from abc import abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.features import CODES, FeatureProgram, advance_features, read_features
from psrf_hmm.sequences.alphabet import OTHER, Alphabet
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.programs import check_size
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer

_SHORT_CUTS = {"_is_compiled", "_values", "_state_after", "_n_entries", "_most_nonzeros", "_entry_names"}
_SHORT_CUTS |= {"_one_hot_name", "_names", "_table_fields", "_table_values", "_table_row"}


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

    _saved: tuple[str, ...] = ()  # The arguments of the constructor, if a file holds just those.

    @abstractmethod
    def _compile(self) -> FeatureProgram:
        """Return the instruction, which reads the codes that ``_code`` gives."""

    def _code(self, label: Any) -> int:
        return 0

    @cached_property
    def _instruction(self) -> FeatureProgram:  # type: ignore[override]
        return self._compile()

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).pop("_instruction", None)
        super().__setattr__(name, value)

    def initial(self) -> Any:
        return self._instruction.start.copy()

    def update(self, state: Any, symbol: Any) -> Any:
        advance_features(*self._instruction[:2], memory := self._checked(state), self._code(symbol))
        return memory

    def value(self, state: Any) -> Floats:
        instructions, _, _, width, room = self._instruction
        columns, values, vector = np.empty(room, np.int64), np.empty(room), zeros(width)
        found = read_features(instructions, self._checked(state), columns, values)
        vector[columns[:found]] = values[:found]
        return vector

    def _checked(self, state: Any) -> Floats:
        """Return a copy of a state, which a kernel can use without reaching past it."""
        if np.shape(state) != self._instruction.start.shape:
            raise InputError(f"This is not a state of {self!r}. Begin with initial(), and use update.")
        return np.array(state, float)

    def _is_compiled(self) -> bool:
        return True

    def _to_record(self, writer: Writer) -> Fields:
        fields = {name: getattr(self, name) for name in self._saved}
        return fields | ({"alphabet": describe_labels(fields["alphabet"])} if "alphabet" in fields else {})

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        def read(name: str) -> Any:
            if name == "decay":
                return record.number(name) if record.has(name) else None
            return record.alphabet() if name == "alphabet" else record.count(name)

        return cls(**{name: read(name) for name in cls._saved})


class Labelled(Compiled):
    """A compiled f with an alphabet of its own, to which its program translates the codes of the data."""

    alphabet: Alphabet | None

    def bind(self, sequences: Sequences) -> Self:
        return self._with(alphabet=as_sequences(sequences).alphabet) if self.alphabet is None else self

    def _labels(self) -> Alphabet:
        if self.alphabet is None:
            raise self._unbound("alphabet", "give it the labels")
        return self.alphabet

    def _code(self, label: Any) -> int:
        """Return f's own code for a label. An unknown one has the code after the last."""
        labels = self._labels()
        return labels.code(label) if label in labels or OTHER in labels else len(labels)

    def _program(self, alphabet: Alphabet) -> FeatureProgram:
        program = super()._program(alphabet)
        if not self._is_compiled():
            return program
        instructions, codes = program.instructions.copy(), [*map(self._code, alphabet)]
        instructions[0, CODES] = len(program.numbers)
        return program._replace(instructions=instructions, numbers=np.append(program.numbers, codes))


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f")
    if isinstance(ours, dict) and isinstance(theirs, dict):  # Order sets the columns.
        return list(ours.items()) == list(theirs.items())
    return type(ours) is type(theirs) and bool(ours == theirs)


def zeros(width: int) -> Floats:
    """Return the zeros in which one value of f is written."""
    if width > 2**20:
        check_size(width, 1)
    return np.zeros(width)
