"""Checking an argument that must be a whole number."""

from numbers import Integral

from psrf_hmm.errors import Argument, InputError, NotWholeError


def whole_number(value: object, name: str, least: int = 1, alternative: str = "") -> int:
    """Return ``value`` as an integer of at least ``least``, or raise an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        error: type[InputError] = NotWholeError
    elif int(value) < least:
        error, value = InputError, int(value)
    else:
        return int(value)
    raise error(Argument(name), f" is {value!r}. Give a whole number of at least {least}{alternative}.")


def whole_number_or_auto(value: object, name: str, least: int = 1) -> int | None:
    """Return None for ``"auto"``, and otherwise do as ``whole_number``."""
    if isinstance(value, str) and value == "auto":
        return None
    return whole_number(value, name, least, ", or 'auto'")
