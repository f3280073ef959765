"""The learners that --learner names, and the flags that set them up."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer import Option

import psrf_hmm as ph
from psrf_hmm.cli import flags
from psrf_hmm.cli.f_syntax import parse_f, parse_terms
from psrf_hmm.cli.flags import Group, Layout, flag_of
from psrf_hmm.errors import InputError

_PLAIN_F = "LastSymbols(1) + Position()"  # For FOnly, which cannot choose an f.
_EMISSIONS: tuple[str, ...] = ("gaussian", "poisson", "bernoulli", "categorical", "multinomial")
_EMISSIONS += ("gamma", "lognormal", "von_mises", "student_t", "negative_binomial")
_EM = ("n_states", "n_restarts")
DRIVING = ("transition_f", "emission_f", "start_f")
_OUR_EM = (*_EM, *DRIVING, "stationary_start")
_CHANNELS = ("emissions", "covariance_type", "n_mix")
_PEER_DEFAULTS = {"n_states": 10, "n_restarts": 3}


class _Kind(NamedTuple):
    """A learner's class, the arguments that flags may set, and defaults that differ from its own."""

    class_name: str
    takes: tuple[str, ...]
    defaults: dict[str, Any]


LEARNERS = {
    "PSR": _Kind("PSR", ("rank",), {}),
    "PSR-refined": _Kind("PSR", ("rank",), {"refine": True}),
    "PSR-f": _Kind("PSRF", ("f", "rank"), {}),
    "PSR-f-refined": _Kind("PSRF", ("f", "rank"), {"refine": True}),
    "f-only": _Kind("FOnly", ("f",), {}),
    "boosting": _Kind("Boosting", ("f",), {}),
    "n-gram": _Kind("NGram", (), {}),
    "Baum-Welch": _Kind("BaumWelch", _OUR_EM, {}),
    "Baum-Welch-f": _Kind("BaumWelch", ("f", *_OUR_EM), {}),
    "hmmlearn": _Kind("HmmlearnEM", _EM, _PEER_DEFAULTS),
    "pomegranate": _Kind("PomegranateEM", _EM, _PEER_DEFAULTS),
}
# The learners of vectors. Each is Gaussian unless it takes --emissions.
VECTOR_LEARNERS = {
    "Baum-Welch": _Kind("VectorBaumWelch", (*_OUR_EM, *_CHANNELS), {}),
    "independent": _Kind("VectorBaumWelch", (*_CHANNELS, "emission_f"), {"n_states": 1}),
    "hmmlearn": _Kind("GaussianEM", (*_EM, "covariance_type"), _PEER_DEFAULTS | {"covariance_type": "diag"}),
    "Kalman": _Kind("SpectralKalman", ("rank",), {}),
}
NAMES = f"{', '.join(LEARNERS)}; for vectors, {', '.join(VECTOR_LEARNERS)}"


@dataclass(frozen=True)
class Settings(Group):
    """The flags that set a learner up. One that is left out is None."""

    f: flags.F = None
    rank: Annotated[
        int | None, Option(min=1, metavar="N", help="State size of a PSR or PSR-f. [default: auto]")
    ] = None
    states: Annotated[
        int | None, Option(min=1, metavar="N", help="Hidden states for EM. [default: auto; 10 for the peers]")
    ] = None
    restarts: Annotated[
        int | None, Option(min=1, metavar="N", help="Starts for EM. [default: 4; 3 for the peers]")
    ] = None
    emissions: Annotated[
        str | None,
        Option(metavar="KINDS", help=f"Reads a step a row: {', '.join(_EMISSIONS)}, or COLUMN=KIND,..."),
    ] = None
    covariance_type: Annotated[
        str | None,
        Option(metavar="NAME", help="spherical, diag, full or tied, for Gaussians. [default: diag]"),
    ] = None
    n_mix: Annotated[
        int | None, Option(min=1, metavar="N", help="Gaussians that each state mixes. [default: 1]")
    ] = None
    transition_f: Annotated[
        str | None, Option(metavar="F", help="Drives Baum-Welch's transitions: columns as A,B, or as --f.")
    ] = None
    emission_f: Annotated[
        str | None, Option(metavar="F", help="Drives its emissions, as \"Lags(1) + Inputs('A')\".")
    ] = None
    start_f: Annotated[str | None, Option(metavar="F", help="Drives its first state.")] = None
    stationary_start: Annotated[
        bool, Option("--stationary-start", help="Start Baum-Welch's chain in its stationary distribution.")
    ] = False
    seed: flags.Seed = 0
    jobs: Annotated[int, Option(min=1, metavar="N", help="Cores that a learner may use.")] = 1

    def given(self) -> dict[str, Any]:
        """Return the arguments that were typed and that only some learners take."""
        sizes = {"f": self.f, "rank": self.rank, "n_states": self.states, "n_restarts": self.restarts}
        arguments = sizes | {"covariance_type": self.covariance_type, "n_mix": self.n_mix}
        arguments |= {name: getattr(self, name) or None for name in (*DRIVING, "stationary_start")}
        return {name: value for name, value in arguments.items() if value is not None}

    @property
    def drives_em(self) -> bool:
        """Whether a flag was typed that only our EM takes."""
        return not self.given().keys().isdisjoint(set(_OUR_EM) - set(_EM))

    def inputs(self) -> list[str]:
        """Return the columns that the functions of an EM of vectors name."""
        typed = (parse_terms(text, flag_of(name)) for name, text in self.given().items() if name in DRIVING)
        return [column for f in typed for column in f._input_names() if column]


def wants_vectors(file: Path, layout: Layout, typed: Sequence[str], settings: Settings, truth: Any) -> bool:
    """Say whether the truth or the flags ask for a model of vectors, or the file is meant for one."""
    from psrf_hmm.readers.files import holds_marks

    is_asked = (settings.emissions, settings.covariance_type, settings.n_mix) != (None,) * 3
    if truth is not None:
        if is_asked and not isinstance(truth, ph.VectorModel):
            raise InputError(
                "--truth is a model of symbols. Leave out --emissions, --covariance-type and --n-mix."
            )
        return isinstance(truth, ph.VectorModel)
    own = set(map(_plain, VECTOR_LEARNERS.keys() - LEARNERS.keys()))
    is_named = not own.isdisjoint(map(_plain, ",".join(typed).split(",")))
    is_named |= any(
        re.search(r"(^|[+*])[ (]*lags\b", getattr(settings, name) or "", re.I) for name in DRIVING
    )
    return is_asked or is_named or (layout.given().keys() <= {"columns"} and holds_marks(file))


def choose(typed: Iterable[str], settings: Settings, of_vectors: bool = False) -> dict[str, _Kind]:
    """Return the learners that were typed, and refuse a flag that none of them uses."""
    kinds = VECTOR_LEARNERS if of_vectors else LEARNERS
    chosen = {name: kinds[name] for word in ",".join(typed).split(",") for name in _proper(word, kinds)}
    if "Baum-Welch-f" in chosen and (settings.f or "auto").strip().lower() == "auto":
        if "all" not in map(_plain, ",".join(typed).split(",")):
            raise typer.BadParameter(
                "Baum-Welch-f cannot choose an f. Give one in --f.", param_hint="--learner"
            )
        del chosen["Baum-Welch-f"]
    for argument in settings.given():
        users = [name for name, kind in kinds.items() if argument in kind.takes]
        if chosen.keys().isdisjoint(users):
            other = f", or choose a --learner from {', '.join(users)}" if users else ""
            other = other or ", or give --transition-f or --emission-f" * (argument == "f")
            raise typer.BadParameter(
                f"it has no effect on {', '.join(chosen)}. Leave it out{other}.", param_hint=flag_of(argument)
            )
    return chosen


def _plain(typed: str) -> str:
    return "".join(filter(str.isalnum, typed.lower()))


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


def emissions_of(text: str | None, suited: dict[str, str] | None, truth: Any = None) -> dict[str, str]:
    """Return each column's kind: the one in --emissions, or else the truth's, or else the ``suited`` one.

    A kind by itself is for the columns of numbers that are not named. A file of symbols has no columns.
    """
    if suited is None:
        return {}
    from psrf_hmm.readers.names import place_of

    names, kinds, named = list(suited), dict(suited), {}
    numbers = [name for name in names if kinds[name] == "gaussian"]
    numbers = numbers or [name for name in names if kinds[name] != "categorical"]
    is_as_wide = len(names) == getattr(truth, "n_features_in_", 0)
    for channel in getattr(truth, "channels", ()) if is_as_wide else ():
        for place in channel.columns:
            kinds[(truth.columns or names)[place]] = channel.kind.removesuffix("_mixture")
    for column, kind in _typed_emissions(text).items():
        if column:
            named[names[place_of(column, names, "emissions")]] = kind
        else:
            kinds |= dict.fromkeys(numbers, kind)
    return kinds | named


def asked_kinds(text: str | None) -> dict[str, str]:
    """Return what --emissions asks the columns to hold, for ``read_channels``."""
    kinds = {
        name: "any" if kind == "categorical" else "number" for name, kind in _typed_emissions(text).items()
    }
    return {name: kind for name, kind in kinds.items() if name or kind == "number"}


def _typed_emissions(text: str | None) -> dict[str, str]:
    parts = [part.rpartition("=") for part in text.split(",")] if text is not None else []
    kinds = {column.strip(): kind.strip().lower() for column, _, kind in parts}
    for typed in set(kinds.values()).difference(_EMISSIONS):
        raise typer.BadParameter(
            f"{typed!r} is not one of {', '.join(_EMISSIONS)}. Give one of those, or COLUMN=KIND,...",
            param_hint="--emissions",
        )
    return kinds


def build(
    name: str,
    kind: _Kind,
    settings: Settings,
    layout: Layout,
    alphabet: Iterable[Any],
    emissions: dict[str, str],
    truth: Any = None,
) -> Any:
    """Return the unfitted learner. Its f may refer to ``alphabet``, ``truth`` and the columns kept."""
    from psrf_hmm.learning.baselines.boosting import Boosting  # It is not among the public names.

    for column, emission in emissions.items():
        if emission != "gaussian" and "emissions" not in kind.takes:
            raise typer.BadParameter(
                f"{name} takes only gaussian columns, and {column!r} is {emission}. Leave it out, or "
                "choose --columns.",
                param_hint="--learner",
            )
    typed: dict[str, Any] = settings.given() | {"emissions": emissions}
    arguments = kind.defaults | {key: typed[key] for key in kind.takes if key in typed}
    for key in arguments.keys() & DRIVING:
        arguments[key] = parse_terms(arguments[key], flag_of(key), alphabet, truth)
    if kind.class_name == "BaumWelch" and "f" in arguments:
        arguments = dict.fromkeys(DRIVING[:2], parse_f(arguments.pop("f"), alphabet, truth)) | arguments
    elif (text := arguments.pop("f", "auto")).strip().lower() != "auto":
        arguments["f"] = parse_f(text, alphabet, truth)
    elif kind.class_name == "FOnly":
        arguments["f"] = parse_f(_PLAIN_F + " + Inputs()" * layout.keeps_columns)
    learner = (Boosting if kind.class_name == "Boosting" else getattr(ph, kind.class_name))(**arguments)
    common = {"n_jobs": settings.jobs, "random_state": settings.seed}
    return learner.set_params(**{key: common[key] for key in common.keys() & learner.get_params()})
