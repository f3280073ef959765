"""Checking the settings that every EM learner has."""

from collections.abc import Collection, Mapping
from math import inf
from numbers import Real
from typing import Any

from psrf_hmm.errors import Argument, InputError
from psrf_hmm.limits import whole_number, whole_number_or_auto


def check_settings(settings: Mapping[str, Any], may_be_auto: Collection[str] = ()) -> None:
    """Raise an error that names the first setting that is out of its range."""
    for name in ("n_states", "n_restarts", "max_iter"):
        (whole_number_or_auto if name in may_be_auto else whole_number)(settings[name], name)
    for name, least in (("tol", 0), ("prior", 1)):
        value = settings[name]
        if name in may_be_auto and isinstance(value, str) and value == "auto":
            continue
        if isinstance(value, bool) or not isinstance(value, Real) or not least <= settings[name] < inf:
            other = ", or 'auto'" if name in may_be_auto else ""
            raise InputError(
                Argument(name), f" is {value!r}. Give a finite number of at least {least}{other}."
            )
