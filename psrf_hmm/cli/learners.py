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
_ARGUMENTS = {
    flag_of(name): name for name in ("f", "rank", "n_states", "n_restarts", "emissions", "covariance_type")
}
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
# The learners of vectors. Each is Gaussian unless it takes --emissions.
VECTOR_LEARNERS = {
    "Baum-Welch": _Kind("VectorBaumWelch", (*_EM_FLAGS, "--emissions", "--covariance-type"), {}),
    "independent": _Kind("VectorBaumWelch", ("--emissions", "--covariance-type"), {"n_states": 1}),
    "hmmlearn": _Kind(
        "GaussianEM", (*_EM_FLAGS, "--covariance-type"), _PEER_DEFAULTS | {"covariance_type": "diag"}
    ),
    "Kalman": _Kind("SpectralKalman", ("--rank",), {}),
}


class Settings(NamedTuple):
    """The flags that only some learners take, in the order of ``_ARGUMENTS``. A flag left out is None."""

    f: str | None
    rank: int | None
    states: int | None
    restarts: int | None
    emissions: Any = None
    covariance_type: str | None = None


def choose(typed: Sequence[str], settings: Settings, kinds: dict[str, _Kind] = LEARNERS) -> list[str]:
    """Return the names in ``kinds`` that were typed, and refuse a flag that none of them uses."""
    names = list(dict.fromkeys(name for word in ",".join(typed).split(",") for name in _proper(word, kinds)))
    # --emissions also says that the file holds vectors, so it is never idle.
    for flag, value in zip(_ARGUMENTS, settings._replace(emissions=None), strict=True):
        users = [name for name, kind in kinds.items() if flag in kind.flags]
        if value is not None and not set(users) & set(names):
            other = f", or choose a --learner from {', '.join(users)}" if users else ""
            raise typer.BadParameter(
                f"it has no effect on {', '.join(names)}. Leave it out{other}.", param_hint=flag
            )
    return names


def _plain(typed: str) -> str:
    return "".join(filter(str.isalnum, typed.lower()))


def names_vector_learner(typed: Sequence[str]) -> bool:
    """Say whether a learner was typed that only vectors have."""
    own = map(_plain, VECTOR_LEARNERS.keys() - LEARNERS.keys())
    return not set(own).isdisjoint(map(_plain, ",".join(typed).split(",")))


def _proper(typed: str, kinds: dict[str, _Kind]) -> list[str]:
    if typed.strip().lower() == "all":
        return [name for name in kinds if name != "pomegranate" or find_spec(name)]
    for name in kinds:
        if _plain(name) == _plain(typed):
            return [name]
    why = (
        ""
        if kinds is LEARNERS
        else ", the learners of vectors. For symbols, give --symbol-column and no --emissions"
    )
    raise typer.BadParameter(f"{typed!r} is not one of {', '.join(kinds)}{why}.", param_hint="--learner")


def _given(kind: _Kind, settings: Settings) -> dict[str, Any]:
    return {
        argument: value
        for (flag, argument), value in zip(_ARGUMENTS.items(), settings, strict=True)
        if flag in kind.flags and value is not None
    }


def build_for_vectors(name: str, settings: Settings, **common: Any) -> Any:
    """Return the unfitted learner, with those of ``common`` that it takes. ``emissions`` is by column."""
    kind = VECTOR_LEARNERS[name]
    for column, emission in settings.emissions.items():
        if emission != "gaussian" and "--emissions" not in kind.flags:
            raise typer.BadParameter(
                f"{name} takes only gaussian columns, and {column!r} is {emission}. Leave it out, or "
                "choose --columns.",
                param_hint="--learner",
            )
    learner = getattr(ph, kind.class_name)(**(kind.defaults | _given(kind, settings)))
    return learner.set_params(**{key: common[key] for key in common.keys() & learner.get_params()})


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
    given = _given(kind, settings)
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
