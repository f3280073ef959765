"""Saving and rebuilding objects through records, which are dicts of JSON values and arrays.

A class that can be saved has ``_record_kind``, ``_to_record`` and ``_from_record``, as docs/saving.md says.
"""

import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from psrf_hmm.errors import InputError, InputTypeError, StateFunctionError, TooLargeError
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.storage.archive import Damaged, FilePath, as_path, read_archive, write_archive
from psrf_hmm.storage.labels import restore_label

Fields = dict[str, Any]
_REMEMBERING = "with_reading"  # The kind of a record that holds a model, and how its data file was read.
_READING: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("format", "separator", "date_format", "decimal"), (str,)),
    **dict.fromkeys((f"{role}_column" for role in ("id", "symbol", "action", "weight")), (str, int)),
    **dict.fromkeys((f"{role}_columns" for role in ("input", "attribute", "category")), (str, int, list)),
    **dict.fromkeys(("order_column", "columns"), (str, int, list)),
    **{"header": (bool,), "missing": (list,), "spellings": (list,)},
}


def is_storable(instance: object) -> bool:
    """Say whether an object's own class has a kind. A subclass would load as its base, so it has none."""
    return "_record_kind" in vars(type(instance))


class UnknownKind(InputError):
    """A record is of a kind that a later release added."""


class ForeignModel(InputTypeError):
    """A model is of a class that cannot be saved, such as a user's own."""


@dataclass
class Writer:
    """Makes records. It notes the classes that it meets, and the user's functions, which no file holds."""

    kinds: dict[str, Any] = field(default_factory=dict)
    custom: list[Any] = field(default_factory=list)

    def record(self, instance: Any) -> Fields:
        """Return the record of an object that has a kind, or of a learner's fitted model."""
        if hasattr(instance, "_fitted_model"):
            instance = instance._fitted_model()
        if not is_storable(instance):
            raise ForeignModel(
                f"{type(instance).__name__} is not one of psrf-hmm's own classes, and a model file holds no "
                "code, so it cannot be saved. Save its parameters yourself, or in an HMM or OperatorModel."
            )
        self.kinds[instance._record_kind] = type(instance)
        return {"kind": instance._record_kind, **instance._to_record(self)}


@dataclass(frozen=True)
class Record:
    """The fields of one record, each checked as it is read.

    ``custom`` holds the functions that the user passed to ``load``, and ``used`` those matched so far.
    ``place`` says where the record is in the file, for error messages.
    """

    fields: Any
    kinds: Mapping[str, Any]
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

    def optional(self, name: str, default: Any) -> Any:
        """Return a field of the type of ``default``, or ``default`` if the record lacks it."""
        return self.value(name, type(default)) if name in self.fields else default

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
        pairs = zip(shape, array.shape, strict=False)
        fits = array.ndim == len(shape) and all(size in (None, found) for size, found in pairs)
        self.require(fits, f"{name} has shape {array.shape}, which does not fit the rest")
        self.require(not finite or np.isfinite(array).all(), f"{name} holds NaN or infinity")
        return array

    def filled(self, name: str, *shape: int | None) -> Any:
        """Return an array of floats, as ``array`` does, that is not empty."""
        array = self.array(name, *shape)
        self.require(array.size, f"{name} is empty")
        return array

    def labels(self, name: str) -> list[Any]:
        """Return a list of labels."""
        return [restore_label(entry) for entry in self.value(name, list)]

    def alphabet(self, name: str = "alphabet") -> Alphabet:
        """Return an alphabet, which must not be empty."""
        alphabet = Alphabet(self.labels(name))
        self.require(alphabet, f"{name} is empty")
        return alphabet

    def part(self, name: str) -> "Record":
        """Return a record within this one."""
        return replace(self, fields=self.value(name, dict), place=f"{self.place}.{name}")

    def parts(self, name: str) -> list["Record"]:
        """Return a list of records within this one, which must not be empty."""
        entries = self.value(name, list)
        self.require(entries, f"{name} is empty")
        return [replace(self, fields=own, place=f"{self.place}.{name}[{i}]") for i, own in enumerate(entries)]

    def build(self, base: type = object, noun: str = "model") -> Any:
        """Return the object that this record describes, which must be an instance of ``base``."""
        name = self.value("kind", str)
        if name not in self.kinds:
            raise UnknownKind(f"a {noun} of kind {name!r}")
        self.require(issubclass(self.kinds[name], base), f"a {noun} of kind {name!r} is not allowed")
        return self.kinds[name]._from_record(self)


def remembering(model: Any, reading: Mapping[str, Any] | None) -> Any:
    """Return the model, which now knows the options that its data file was read with."""
    vars(model)["_reading"] = dict(reading or {})
    return model


def write_model(model: Any, path: FilePath) -> None:
    """Write a model's record to ``path``, after checking that the model can be rebuilt from it."""
    path, writer = as_path(path), Writer()
    fields = writer.record(model)
    if reading := getattr(getattr(model, "model_", model), "_reading", None):
        fields = {"kind": _REMEMBERING, "reading": dict(reading), "model": fields}
    try:
        _rebuild(fields, writer.kinds, writer.custom, object)
    except (Damaged, StateFunctionError) as error:
        raise InputError(f"Nothing was saved, because the file would not load: {error}") from None
    write_archive(path, fields)


def read_model(path: FilePath, classes: Iterable[Any], custom: list[Any], base: type) -> Any:
    """Return the instance of ``base`` in a file, built from ``classes`` and the ``custom`` functions."""
    path, kinds = as_path(path), {cls._record_kind: cls for cls in classes}
    try:
        return _rebuild(read_archive(path), kinds, custom, base)
    except Damaged as error:
        raise InputError(f"{path} is damaged: {error}. Copy it afresh, or save the model again.") from None
    except UnknownKind as error:
        raise InputError(f"{path} holds {error}, from a newer release. Upgrade psrf-hmm.") from None


def _rebuild(fields: Any, kinds: Mapping[str, Any], custom: list[Any], base: type) -> Any:
    try:
        with np.errstate(all="ignore"):
            record = Record(fields, kinds, custom)
            if record.value("kind") != _REMEMBERING:
                return record.build(base)
            for name, value in (reading := record.part("reading")).fields.items():
                if name not in _READING:
                    raise UnknownKind(f"the option {name!r}")
                cells = value if type(reading.value(name, *_READING[name])) is list else []
                allowed = str, *_READING[name]
                reading.require(all(isinstance(cell, allowed) for cell in cells), f"{name} is no option")
            return remembering(record.part("model").build(base), reading.fields)
    except (StateFunctionError, TooLargeError, UnknownKind):
        raise
    except (ValueError, TypeError, OverflowError, RecursionError) as error:  # A constructor refused them.
        raise Damaged(f"its parameters are not those of a model ({error})") from None
