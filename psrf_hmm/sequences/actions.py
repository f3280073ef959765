"""The action that was taken before each symbol."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, frozen
from psrf_hmm.errors import InputError
from psrf_hmm.sequences.alphabet import Alphabet, sorted_labels

_ACTIONS_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Actions:
    """An action for each of ``Sequences.codes``, as its place in an alphabet. None is missing."""

    codes: Codes
    alphabet: Alphabet

    def __post_init__(self) -> None:
        vars(self).update(codes=frozen(self.codes, np.int32), alphabet=Alphabet(self.alphabet))

    def __getitem__(self, key: Any) -> "Actions":
        return Actions(self.codes[key], self.alphabet)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Actions):
            return NotImplemented
        return self.alphabet == other.alphabet and np.array_equal(self.codes, other.codes)

    def labels(self) -> list[Any]:
        """Return the actions as one flat list."""
        return list(map(self.alphabet.__getitem__, self.codes.tolist()))

    def recode(self, alphabet: Iterable[Any]) -> "Actions":
        """Return the same actions in another alphabet, which must cover those that occur."""
        known = Alphabet(alphabet)
        if known == self.alphabet:
            return self
        table = np.zeros(len(self.alphabet), np.int32)
        for code in np.flatnonzero(np.bincount(self.codes)):
            table[code] = action_code(self.alphabet[code], known)
        return Actions(table[self.codes], known)

    @staticmethod
    def joined(parts: Sequence["Actions"]) -> "Actions":
        """Put actions end to end, in an alphabet that covers them all."""
        known = parts[0].alphabet
        if any(part.alphabet != known for part in parts):
            known = Alphabet(sorted_labels({label for part in parts for label in part.alphabet}))
        return Actions(np.concatenate([part.recode(known).codes for part in parts]), known)


def action_code(action: Any, known: Alphabet) -> int:
    """Return the place of an action among the known ones, or refuse it."""
    if action not in known:
        shown = ", ".join(map(repr, known[:_ACTIONS_SHOWN])) + ", ..." * (len(known) > _ACTIONS_SHOWN)
        raise InputError(
            f"The action {action!r} is not among the known actions [{shown}]. "
            "Correct it, or fit on data in which it was taken."
        )
    return known.code(action)
