"""The labels of a process, and their integer codes."""

from collections.abc import Callable, Iterable
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes
from psrf_hmm.errors import Advice, InputError, InputTypeError, Part, UnknownSymbolError

GAP = -1
_LABELS_SHOWN = 8


class Mark(Enum):
    """The library's special labels. They equal no label of a user's, and keep their identity when pickled."""

    OTHER = "other"
    END = "end"

    def __repr__(self) -> str:
        return f"<{self.value}>"

    __str__ = __repr__


OTHER = Mark.OTHER
END = Mark.END


def is_gap(label: Any) -> bool:
    """Say whether ``label`` means "not observed": None, NaN, or a missing value of pandas or NumPy."""
    if isinstance(label, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(label != label)
    return label is None or type(label).__name__ in ("NAType", "NaTType", "MaskedConstant")


def plain_label(label: Any) -> Any:
    """Return ``label`` with Python's scalars in place of NumPy's, and whole floats as integers."""
    if isinstance(label, np.generic) and label.dtype.kind not in "mM":
        label = label.item()
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return tuple(map(plain_label, label)) if type(label) is tuple else label


def sorted_labels(labels: Iterable[Any]) -> list[Any]:
    """Sort labels. Where Python cannot compare them, numbers come first, then strings, then tuples."""
    labels = sorted(labels, key=_sort_key)
    try:
        return sorted(labels)
    except TypeError:
        return labels


def _sort_key(label: Any) -> tuple[Any, ...]:
    if isinstance(label, Real):
        return (0, label)
    if isinstance(label, str):
        return (1, label)
    if isinstance(label, tuple):
        return (2, tuple(map(_sort_key, label)))
    return (4 if label is OTHER else 3, type(label).__name__, repr(label))


class Alphabet(tuple[Any, ...]):
    """The distinct labels of a process, in column order: a tuple that also equals a list of them.

    Parameters
    ----------
    labels : iterable of hashable
        Kept in the order given. A set is sorted.

    Examples
    --------
    >>> alphabet = Alphabet(["rain", "sun"])
    >>> alphabet.code("sun"), alphabet.code(None), alphabet == ["rain", "sun"]
    (1, -1, True)
    """

    _codes: dict[Any, int]
    is_range: bool  # Whether every label is its own code.

    def __new__(cls, labels: Iterable[Any]) -> "Alphabet":
        if isinstance(labels, Alphabet):
            return labels
        if not isinstance(labels, Iterable):
            raise InputTypeError(f"alphabet is {labels!r}. List its labels, such as range(4) or 'ACGT'.")
        if isinstance(labels, set | frozenset):
            labels = sorted_labels(labels)
        labels = labels.tolist() if hasattr(labels, "tolist") else labels
        self = super().__new__(cls, map(plain_label, labels))
        self._codes = {}
        for code, label in enumerate(self):
            if is_gap(label) or label is END:
                raise InputError(f"An alphabet cannot hold {label!r}, which marks a gap or an end. Drop it.")
            try:
                if self._codes.setdefault(label, code) != code:
                    raise InputError(f"The alphabet holds {label!r} twice. List each label once.")
            except TypeError:
                raise unhashable_error(label) from None
        self.is_range = all(type(label) is int and label == code for code, label in enumerate(self))
        return self

    def code(self, label: Any) -> int:
        """Return the column of ``label``: ``GAP`` if it is missing, that of ``OTHER`` if it is unknown."""
        try:
            code = self._codes.get(label)
        except TypeError:
            raise unhashable_error(label) from None
        if code is not None or is_gap(label):
            return GAP if code is None else code
        label = plain_label(label)
        if isinstance(label, float) and label not in self._codes:
            raise UnknownSymbolError(*fraction_message(label))
        code = self._codes.get(label, self._codes.get(OTHER))
        if code is None:
            raise UnknownSymbolError(
                f"The symbol {label!r} is not in the alphabet {self.shown()}. ",
                Advice(
                    "Fit with an alphabet= that lists it, or with unknown='other'.",
                    "Correct it, or fit with --other.",
                ),
            )
        return code

    def shown(self) -> str:
        """List the first few labels, for a message."""
        return f"[{', '.join(map(repr, self[:_LABELS_SHOWN]))}{', ...' * (len(self) > _LABELS_SHOWN)}]"

    def __contains__(self, label: object) -> bool:
        try:
            return label in self._codes
        except TypeError:
            return False

    def __eq__(self, other: object) -> bool:
        return self is other or tuple.__eq__(self, tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return tuple.__ne__(self, tuple(other) if isinstance(other, list) else other)

    __hash__ = tuple.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return Alphabet, (tuple(self),)


def fraction_message(label: float) -> tuple[Part, ...]:
    """Explain why a measurement is not a symbol."""
    return (
        f"The value {label!r} is not a whole number, so it looks like a measurement and not a symbol. Put "
        "the values into bins first",
        Advice(
            " (np.digitize, or discretize on a model loaded with bins=), or list them in alphabet=",
            ". To learn a model of the numbers themselves, fit or compare with --emissions gaussian",
        ),
        ".",
    )


def check_parts(label: Any) -> None:
    """Refuse a tuple that holds NaN. It equals no other tuple, so each would be a label of its own."""
    if isinstance(label, tuple) and _holds_nan(label):
        raise InputError(
            f"The label {label!r} has a missing part. Write None for the whole step if it was not observed, "
            "or give the part a value of its own, such as 'missing'."
        )


def _holds_nan(part: Any) -> bool:
    return any(map(_holds_nan, part)) if isinstance(part, tuple) else part is not None and is_gap(part)


def unhashable_error(label: Any) -> InputTypeError:
    """Explain why a list or an array is not a symbol."""
    return InputTypeError(
        f"A symbol must be hashable, and a {type(label).__name__} is not. Check how deeply the sequences "
        "are nested; for a symbol with several parts, use a tuple."
    )


def translated(codes: Codes, labels: Alphabet, code_of: Callable[[Any], int]) -> Codes:
    """Return ``code_of(label)`` in place of each code. It is asked only of the labels that occur."""
    occurs = np.zeros(len(labels) + 1, bool)  # GAP is -1, so it indexes the extra last cell.
    occurs[codes] = True
    table, used = np.full(len(occurs), GAP, np.int32), np.flatnonzero(occurs[:-1])
    table[used] = [code_of(labels[code]) for code in used]
    return table[codes]


def union(ours: Alphabet, theirs: Alphabet) -> Alphabet:
    """Return the labels of both. A sorted alphabet stays sorted, and any other grows at its end."""
    new = [label for label in theirs if label not in ours]
    if not new:
        return ours
    old = [label for label in ours if label is not OTHER]
    labels = old + [label for label in new if label is not OTHER]
    labels = sorted_labels(labels) if old == sorted_labels(old) else labels
    return Alphabet(labels + [OTHER] * (OTHER in ours or OTHER in theirs))
