"""The learners that --learner names."""

from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

import psrf_hmm as ph
from psrf_hmm.cli.f_syntax import parse_f
from psrf_hmm.cli.flags import flag_of

if TYPE_CHECKING:
    from psrf_hmm.learning.estimator import Learner
    from psrf_hmm.models.base import SequenceModel

_PLAIN_F = "LastSymbols(1) + Position()"  # For FOnly, which cannot choose an f.
_ARGUMENTS = {flag_of(name): name for name in ("f", "rank", "n_states", "n_restarts")}
_EM_FLAGS = ("--states", "--restarts")
_PEER_DEFAULTS = {"n_states": 10, "n_restarts": 3}


class _Kind(NamedTuple):
    class_name: str
    flags: tuple[str, ...]
    defaults: dict[str, Any]


LEARNERS = {
    "PSR": _Kind("PSR", ("--rank",), {}),
    "PSR-refined": _Kind("PSR", ("--rank",), {"refine": True}),
    "PSR-f": _Kind("PSRF", ("--f", "--rank"), {}),
    "PSR-f-refined": _Kind("PSRF", ("--f", "--rank"), {"refine": True}),
    "f-only": _Kind("FOnly", ("--f",), {}),
    "boosting": _Kind("Boosting", ("--f",), {}),
    "n-gram": _Kind("NGram", (), {}),
    "Baum-Welch": _Kind("BaumWelch", _EM_FLAGS, {}),
    "hmmlearn": _Kind("HmmlearnEM", _EM_FLAGS, _PEER_DEFAULTS),
    "pomegranate": _Kind("PomegranateEM", _EM_FLAGS, _PEER_DEFAULTS),
}


class Settings(NamedTuple):
    """The flags that only some learners take, in the order of ``_ARGUMENTS``. A flag left out is None."""

    f: str | None
    rank: int | None
    states: int | None
    restarts: int | None


def choose(typed: Sequence[str], settings: Settings) -> list[str]:
    """Return the names in ``LEARNERS`` that were typed, and refuse a flag that none of them uses."""
    names = list(dict.fromkeys(name for word in ",".join(typed).split(",") for name in _proper(word)))
    for flag, value in zip(_ARGUMENTS, settings, strict=True):
        users = [name for name, kind in LEARNERS.items() if flag in kind.flags]
        if value is not None and not set(users) & set(names):
            raise typer.BadParameter(
                f"it has no effect on {', '.join(names)}. Leave it out, or choose a --learner from "
                f"{', '.join(users)}.",
                param_hint=flag,
            )
    return names


def _proper(typed: str) -> list[str]:
    if typed.strip().lower() == "all":
        return [name for name in LEARNERS if name != "pomegranate" or find_spec(name)]
    for name in LEARNERS:
        if name.lower().replace("-", "") == "".join(filter(str.isalnum, typed.lower())):
            return [name]
    raise typer.BadParameter(f"{typed!r} is not one of {', '.join(LEARNERS)}.", param_hint="--learner")


def build(
    name: str,
    settings: Settings,
    alphabet: Iterable[Any],
    truth: "SequenceModel | None",
    has_columns: bool,
    **common: Any,
) -> "Learner":
    """Return the unfitted learner. ``alphabet``, ``truth`` and any columns are what its f may refer to."""
    kind = LEARNERS[name]
    given: dict[str, Any] = {
        argument: value
        for (flag, argument), value in zip(_ARGUMENTS.items(), settings, strict=True)
        if flag in kind.flags and value is not None
    }
    if "--f" in kind.flags:
        text = given.pop("f", "auto")
        if text.strip().lower() != "auto":
            given["f"] = parse_f(text, alphabet, truth)
        elif kind.class_name == "FOnly":
            given["f"] = parse_f(_PLAIN_F + " + Inputs()" * has_columns)
    if name == "boosting":  # It is not among the package's public names.
        from psrf_hmm.learning.baselines.boosting import Boosting

        return Boosting(**given, **common)
    return getattr(ph, kind.class_name)(**(kind.defaults | given), **common)
