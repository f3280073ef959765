"""The learners that --learner names, and the flags that set them up."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option

import psrf_hmm as ph
from psrf_hmm.cli import flags
from psrf_hmm.cli.f_syntax import parse_f, parse_terms
from psrf_hmm.cli.flags import Group, Layout, Number, Text, count, flag_of, refuse, takes
from psrf_hmm.errors import InputError

_PLAIN_F = "LastSymbols(1) + Position()"  # For FOnly, which cannot choose an f.
_EM = ("n_states", "n_restarts")
DRIVING = ("transition_f", "emission_f", "start_f")
_OUR_EM = (*_EM, *DRIVING, "stationary_start")
_CHANNELS = ("emissions", "covariance_type", "n_mix")
_LAGS = re.compile(r"(^|[+*])[ (]*lags\b", re.IGNORECASE)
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
# With --bins, a name that both kinds have means the learner of measurements. Kalman has no bins.
BINNED_LEARNERS = LEARNERS | {name: kind for name, kind in VECTOR_LEARNERS.items() if name != "Kalman"}
NAMES = f"{', '.join(LEARNERS)}; for vectors, {', '.join(VECTOR_LEARNERS)}"


@dataclass(frozen=True)
class Settings(Group):
    """The flags that set a learner up. One that is left out is None."""

    f: flags.F = None
    rank: Annotated[Number, count("State size of a PSR or PSR-f. [default: auto]")] = None
    states: Annotated[Number, count("Hidden states for EM. [default: auto; 10 for the peers]")] = None
    restarts: Annotated[Number, count("Starts for EM. [default: 4; 3 for the peers]")] = None
    emissions: Annotated[
        Text, takes("KINDS", "Reads a step a row: a kind such as gaussian or poisson, or COLUMN=KIND,...")
    ] = None
    covariance_type: Annotated[Text, takes("NAME", "spherical, diag, full or tied. [default: diag]")] = None
    n_mix: Annotated[Number, count("Gaussians that each state mixes. [default: 1]")] = None
    transition_f: Annotated[Text, takes("F", "Drives EM's transitions: columns as A,B, or as --f.")] = None
    emission_f: Annotated[Text, takes("F", "Drives its emissions, as \"Lags(1) + Inputs('A')\".")] = None
    start_f: Annotated[Text, takes("F", "Drives its first state.")] = None
    stationary_start: Annotated[
        bool, Option("--stationary-start", help="Start its chain in the stationary distribution.")
    ] = False
    seed: flags.Seed = 0
    jobs: Annotated[int, count("Cores that a learner may use.")] = 1

    def given(self) -> dict[str, Any]:
        """Return the arguments that were typed and that only some learners take."""
        typed = vars(self) | {"n_states": self.states, "n_restarts": self.restarts}
        names = "f", "rank", *_OUR_EM, "covariance_type", "n_mix"
        return {name: typed[name] for name in names if typed[name] not in (None, False)}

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
            raise InputError("--truth has symbols. Leave out --emissions, --covariance-type and --n-mix.")
        return isinstance(truth, ph.VectorModel)
    is_asked |= any(_plain(name) in _names(typed) for name in VECTOR_LEARNERS.keys() - LEARNERS.keys())
    is_asked |= bool(_LAGS.search("+".join(getattr(settings, name) or "" for name in DRIVING)))
    return is_asked or (layout.given().keys() <= {"columns"} and holds_marks(file))


def choose(typed: Iterable[str], settings: Settings, of_vectors: bool = False, kinds: Any = None) -> Any:
    """Return the learners that were typed, and refuse a flag that none of them uses."""
    kinds, chosen = kinds or (VECTOR_LEARNERS if of_vectors else LEARNERS), dict[str, _Kind]()
    has_f = _plain(settings.f or "auto") != "auto"
    is_usable = {"pomegranate": find_spec("pomegranate"), "Baum-Welch-f": has_f}
    groups = {_plain(name): [name] for name in kinds} | {"all": [n for n in kinds if is_usable.get(n, True)]}
    for word in _names(typed):
        if word not in groups:
            why = ", the learners of vectors. Give --symbol-column and no --emissions, or use compare --bins"
            refuse("learner", f"{word!r} is not one of {', '.join(kinds)}{why * (kinds is VECTOR_LEARNERS)}.")
        chosen |= {name: kinds[name] for name in groups[word]}
    if "Baum-Welch-f" in chosen and not has_f:
        refuse("learner", "Baum-Welch-f cannot choose an f. Give one in --f.")
    for argument in settings.given():
        if chosen.keys().isdisjoint(users := [name for name in kinds if argument in kinds[name].takes]):
            other = f", or choose a --learner from {', '.join(users)}" if users else ""
            other = other or ", or give --transition-f or --emission-f" * (argument == "f")
            refuse(argument, f"it has no effect on {', '.join(chosen)}. Leave it out{other}.")
    return chosen


def _plain(typed: str) -> str:
    return "".join(filter(str.isalnum, typed.lower()))


def _names(typed: Iterable[str]) -> list[str]:
    return list(map(_plain, ",".join(typed).split(",")))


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
    typed = _typed_emissions(text).items()
    asked = {name: "any" for name, kind in typed if name and kind == "categorical"}
    return asked | {name: "number" for name, kind in typed if kind != "categorical"}


def _typed_emissions(text: str | None) -> dict[str, str]:
    from psrf_hmm.models.emissions.assembly import is_learnable, kind_of, learnable_kinds

    found = {}
    for column, _, name in (part.rpartition("=") for part in ([] if text is None else text.split(","))):
        if not is_learnable(kind := kind_of(name.strip().lower())):
            refuse("emissions", f"{name!r} is not one of {', '.join(learnable_kinds())}, or in scipy.stats.")
        found[column.strip()] = kind.kind
    return found


def build(
    name: str, kind: _Kind, settings: Settings, layout: Layout, alphabet: Any, emissions: Any, truth: Any
) -> Any:
    """Return the unfitted learner. Its f may refer to ``alphabet``, ``truth`` and the columns kept."""
    from psrf_hmm.learning.baselines.boosting import Boosting  # It is not among the public names.

    for column, emission in emissions.items():
        if emission != "gaussian" and "emissions" not in kind.takes:
            refuse("learner", f"{name} needs gaussians, and {column!r} is {emission}. Choose --columns.")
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
