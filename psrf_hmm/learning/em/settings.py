"""Checking the settings that every EM learner has."""

from collections.abc import Collection, Mapping
from math import inf
from numbers import Integral, Real
from typing import Any

from psrf_hmm.errors import InputError

_LEAST = {"n_states": 1, "n_restarts": 1, "max_iter": 1, "tol": 0, "prior": 1}


def check_settings(settings: Mapping[str, Any], may_be_auto: Collection[str] = ()) -> None:
    """Name the first setting that is out of its range."""
    for name, least in _LEAST.items():
        value, is_whole = settings[name], name not in ("tol", "prior")
        if name in may_be_auto and isinstance(value, str) and value == "auto":
            continue
        is_number = isinstance(value, Integral if is_whole else Real) and not isinstance(value, bool)
        if not is_number or not least <= value < inf:
            kind, other = "whole" if is_whole else "finite", ", or 'auto'" * (name in may_be_auto)
            raise InputError(f"{name} is {value!r}. Give a {kind} number of at least {least}{other}.")
