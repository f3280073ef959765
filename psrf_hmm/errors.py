"""The errors and warnings that the library raises."""

import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple


class Argument(NamedTuple):
    """A Python argument or function that a message mentions, which the command line shows as its flag.

    ``Argument("rank")`` reads ``rank``, ``Argument("format", "long")`` reads ``format='long'``, and
    ``Argument("columns", ...)`` reads ``columns=``. ``text`` replaces that wording.
    """

    name: str
    value: Any = None
    text: str | None = None

    def __str__(self) -> str:
        if self.text is not None:
            return self.text
        if self.value is None:
            return self.name
        return f"{self.name}=" if self.value is ... else f"{self.name}={self.value!r}"


class Advice(NamedTuple):
    """A remedy that only Python users can follow, and what the command line says in its place."""

    python: str
    command_line: str = ""

    def __str__(self) -> str:
        return self.python


Part = str | Argument | Advice


class Message(Exception):
    """An error or warning whose text is joined from ``parts``, so that it knows the arguments it names."""

    def __init__(self, *parts: Part) -> None:
        self.parts = parts
        super().__init__(self.worded(str))

    def worded(self, spell: Callable[[Argument | Advice], str]) -> str:
        """Return the text, with each argument and piece of advice as ``spell`` writes it."""
        return "".join(
            spell(part) if isinstance(part, Argument | Advice) else str(part) for part in self.parts
        )


class InputError(Message, ValueError):
    """An argument has a value that cannot be used."""


class InputTypeError(Message, TypeError):
    """An argument is of a kind that cannot be used."""


class NotWholeError(InputError, InputTypeError):
    """An argument is not a whole number. It can be caught as a ``TypeError`` or as a ``ValueError``."""


class UnknownSymbolError(InputError):
    """A sequence holds a label that is not in the alphabet."""


class StateFunctionError(InputError):
    """A state function returned something other than a finite vector of fixed length."""


class TooLargeError(InputError):
    """A request would need more memory than the machine has."""


class NotFittedError(ValueError, AttributeError):
    """A learner was used before ``fit``. It has the bases of scikit-learn's error of that name."""


class PsrfWarning(Message, UserWarning):
    """The result is valid, but may not be what the user meant."""


def warn(*parts: Part) -> None:
    """Warn at the first caller outside the library."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("psrf_hmm."):
        frame, level = frame.f_back, level + 1
    warnings.warn(PsrfWarning(*parts), stacklevel=level)


def warn_unused(name: str, when: str) -> None:
    """Warn that an argument which the user set makes no difference."""
    warn(Argument(name), f" has no effect {when}. Leave it out.")
