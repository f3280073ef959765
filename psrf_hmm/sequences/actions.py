"""The actions and known states that steps carry, and the pairs ``(action, symbol)`` that learners see."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Codes, frozen
from psrf_hmm.errors import InputError
from psrf_hmm.sequences.alphabet import Alphabet, sorted_labels, translated


@dataclass(frozen=True, eq=False)
class StepLabels:
    """A label for each step of some sequences, as its place in an alphabet, or -1 if it is not known."""

    codes: Codes
    alphabet: Alphabet

    def __post_init__(self) -> None:
        vars(self).update(codes=frozen(self.codes, np.int32), alphabet=Alphabet(self.alphabet))

    def __getitem__(self, key: Any) -> Self:
        return type(self)(self.codes[key], self.alphabet)

    def labels(self) -> list[Any]:
        """Return the labels as one flat list, if all are known."""
        return list(map(self.alphabet.__getitem__, self.codes.tolist()))

    def recode(self, alphabet: Iterable[Any]) -> Self:
        """Return the same labels in another alphabet, which must cover those that occur."""
        known = Alphabet(alphabet)
        if known == self.alphabet:
            return self
        return type(self)(translated(self.codes, self.alphabet, partial(action_code, known=known)), known)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Put labels end to end, in an alphabet that covers them all."""
        known = parts[0].alphabet
        if any(part.alphabet != known for part in parts):
            known = Alphabet(sorted_labels({label for part in parts for label in part.alphabet}))
        return cls(np.concatenate([part.recode(known).codes for part in parts]), known)


def action_code(action: Any, known: Alphabet) -> int:
    """Return the place of an action among the known ones, or refuse it."""
    if action not in known:
        raise InputError(
            f"The action {action!r} is not among the known actions {known.shown()}. "
            "Correct it, or fit on data in which it was taken."
        )
    return known.code(action)


def pair_alphabet(actions: Iterable[Any], symbols: Iterable[Any]) -> Alphabet:
    """Return the pairs ``(action, symbol)``, in the order ``action * n_symbols + symbol``."""
    return Alphabet(product(actions, symbols))
