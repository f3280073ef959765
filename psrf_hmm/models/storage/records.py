"""Records: what a model or a state function is in a file, and checked access to their fields."""

import math
import reprlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.models.storage.archive import Damaged
from psrf_hmm.models.storage.labels import describe_label, restore_label
from psrf_hmm.sequences.alphabet import Alphabet

Fields = dict[str, Any]


class Kind(NamedTuple):
    """How one class is saved. Once released, its ``name`` and the meaning of its fields never change.

    ``describe`` returns JSON values and arrays. ``restore`` must refuse whatever a kernel cannot take.
    """

    name: str
    cls: type
    describe: Callable[[Any, "Writer"], Fields]
    restore: Callable[["Record"], Any]


class UnknownKind(InputError):
    """A record is of a kind that a later release added."""


class ForeignModel(InputTypeError):
    """A model is of a class that has no kind."""


@dataclass
class Writer:
    """Describes models, and notes in ``custom`` the user's functions that the file will not hold."""

    kinds: Sequence[Kind]
    custom: list[Any] = field(default_factory=list)

    def model(self, model: Any) -> Fields:
        """Return the record of a model, or of a learner's fitted model."""
        if hasattr(model, "_fitted_model"):
            model = model._fitted_model()
        for kind in self.kinds:
            if type(model) is kind.cls:  # A subclass would come back without its own behaviour.
                return {"kind": kind.name, **kind.describe(model, self)}
        raise ForeignModel(
            f"{type(model).__name__} is not one of psrf-hmm's own classes, and a model file holds no code, "
            "so it cannot be saved. Save its parameters yourself. "
            "For symbols, an HMM or OperatorModel may hold them."
        )


def describe_labels(labels: Iterable[Any]) -> list[Any]:
    """Return labels as JSON."""
    return [describe_label(label) for label in labels]


@dataclass(frozen=True)
class Record:
    """The fields of one record, each checked as it is read. ``custom`` holds the user's functions."""

    fields: Any
    kinds: Sequence[Kind]
    custom: Sequence[Any]
    place: str = "model"
    used: list[Any] = field(default_factory=list)

    def require(self, condition: Any, fault: str) -> None:
        """Refuse the file unless ``condition`` holds."""
        if not condition:
            raise Damaged(f"in {self.place}, {fault}")

    def value(self, name: str, *types: type) -> Any:
        """Return a field of one of the given types."""
        self.require(type(self.fields) is dict and name in self.fields, f"{name} is missing")
        value = self.fields[name]
        if types and type(value) not in types:
            self.require(False, f"{name} is {reprlib.repr(value)}")
        return value

    def has(self, name: str) -> bool:
        """Say whether a field that may be null has a value."""
        return self.value(name) is not None

    def count(self, name: str, least: int = 0) -> int:
        """Return an integer that fits in 64 bits."""
        value = self.value(name, int)
        self.require(least <= value < 2**63, f"{name} is out of range")
        return value

    def number(self, name: str) -> float:
        """Return a finite number that is not negative."""
        value = float(self.value(name, float, int))
        self.require(0 <= value < math.inf, f"{name} is {value}")
        return value

    def array(self, name: str, *shape: int | None, dtype: type = np.float64, finite: bool = True) -> Any:
        """Return an array of the given shape, in which None stands for any size."""
        array = self.value(name, np.ndarray)
        self.require(array.dtype.name == np.dtype(dtype).name, f"{name} holds {array.dtype.name}")
        fits = array.ndim == len(shape) and all(
            m in (None, n) for m, n in zip(shape, array.shape, strict=True)
        )
        self.require(fits, f"{name} has shape {array.shape}, which does not fit the rest")
        self.require(not finite or np.isfinite(array).all(), f"{name} holds NaN or infinity")
        return array

    def labels(self, name: str) -> list[Any]:
        """Return a list of labels."""
        return [restore_label(entry) for entry in self.value(name, list)]

    def alphabet(self, name: str = "alphabet") -> Alphabet:
        """Return at least one label, all distinct."""
        alphabet = Alphabet(self.labels(name))
        self.require(alphabet, f"{name} is empty")
        return alphabet

    def part(self, name: str) -> "Record":
        """Return a record within this one."""
        return replace(self, fields=self.value(name, dict), place=f"{self.place}.{name}")

    def parts(self, name: str) -> list["Record"]:
        """Return at least one record within this one."""
        entries = self.value(name, list)
        self.require(entries, f"{name} is empty")
        return [
            replace(self, fields=entry, place=f"{self.place}.{name}[{i}]") for i, entry in enumerate(entries)
        ]

    def model(self, base: type = object) -> Any:
        """Return the model that this record describes, which must be an instance of ``base``."""
        name = self.value("kind", str)
        for kind in self.kinds:
            if kind.name == name:
                self.require(issubclass(kind.cls, base), f"a model of kind {name!r} cannot stand")
                return kind.restore(self)
        raise UnknownKind(f"a model of kind {name!r}")
