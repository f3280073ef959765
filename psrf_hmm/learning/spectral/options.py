"""The settings of a spectral learner, checked and in codes. None means that the data decides."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.hankel.counted.window_features import Features, HashedFeatures
from psrf_hmm.learning.spectral.methods.paper import DEFAULT_F_SCALE
from psrf_hmm.sequences.alphabet import END, Alphabet
from psrf_hmm.sequences.convert import as_strings
from psrf_hmm.validation import whole_number

Strings = list[tuple[int, ...]]

LONGEST_WINDOW = 1000


class Request(NamedTuple):
    method: str
    rank: int | None
    n_relevant: int | None
    history_length: int | None
    test_length: int | None
    tests: Strings | None
    histories: Strings | None
    prefixes: bool
    f_scale: float
    projection: Sequence[Any] | None
    terminates: bool
    cv: int
    refine: bool
    test_features: Features | None
    history_features: Features | None


def read_request(settings: Mapping[str, Any], alphabet: Alphabet, terminates: bool) -> Request:
    """Check the constructor arguments of ``PSR`` or ``PSRF``."""
    has_f, method = "f" in settings, settings["method"]
    methods = ("whitened", "svd", "direct") + ("angles",) * has_f
    if method not in methods:
        raise InputError(f"method is {method!r}. Give one of {', '.join(map(repr, methods))}.")
    if settings["statistics"] not in ("windows", "prefixes"):
        raise InputError(f"statistics is {settings['statistics']!r}. Give 'windows' or 'prefixes'.")
    if settings["refine"] not in (True, False):
        raise InputError(f"refine is {settings['refine']!r}. Give True or False.")
    rank, n_relevant = _size(settings, "rank", 1), _size(settings, "n_relevant", 0) if has_f else 0
    if rank is not None and n_relevant is not None and n_relevant > rank:
        raise InputError(
            f"n_relevant is {n_relevant}, but rank, which counts those directions too, is {rank}. Raise rank."
        )
    projection = settings.get("projection")
    if has_f and n_relevant is not None and (method in ("svd", "direct") or projection is not None):
        raise InputError(
            "n_relevant applies only to method='whitened' and 'angles', without a projection. "
            "Leave it as 'auto'."
        )
    tests = _strings(settings, "tests", alphabet, terminates)
    histories = _strings(settings, "histories", alphabet, False)
    if projection is not None and (
        tests is None or not isinstance(projection, tuple | list) or len(projection) != 2
    ):
        raise InputError(
            "projection is a pair (U_T, U_f), and needs tests= to say what each row of U_T means."
        )
    return Request(
        method if projection is None else "projected",
        rank,
        n_relevant,
        _length(settings, "history_length", histories),
        _length(settings, "test_length", tests),
        tests,
        histories,
        settings["statistics"] == "prefixes",
        settings.get("f_scale", DEFAULT_F_SCALE),
        projection,
        terminates,
        whole_number(settings["cv"], "cv", 2),
        bool(settings["refine"]),
        _features(settings, "test_features", "tests"),
        _features(settings, "history_features", "histories"),
    )


def _features(settings: Mapping[str, Any], name: str, replaced: str) -> Features | None:
    features = settings.get(name)
    if features is None:
        return None
    if not (callable(features) or isinstance(features, HashedFeatures)) or isinstance(features, type):
        raise InputTypeError(
            f"{name} is {features!r}. Give HashedFeatures(), or a function from labels to a vector."
        )
    if settings[replaced] is not None:
        raise InputError(f"{name} takes the place of {replaced}. Give only one of the two.")
    return features


def _size(settings: Mapping[str, Any], name: str, least: int) -> int | None:
    value = settings[name]
    return None if isinstance(value, str) and value == "auto" else whole_number(value, name, least)


def _length(settings: Mapping[str, Any], name: str, strings: Strings | None) -> int | None:
    length = _size(settings, name, 1)
    if strings is not None:
        length = max(1, *map(len, strings))
    if length is not None and length > LONGEST_WINDOW:
        raise InputError(
            f"{name} is {length:,}, and the limit is {LONGEST_WINDOW:,}. Lower it; 2 to 6 suit most data."
        )
    return length


def _strings(settings: Mapping[str, Any], name: str, alphabet: Alphabet, may_end: bool) -> Strings | None:
    given = settings[name]
    if given is None:
        return None
    if not isinstance(given, list | tuple):
        strings = as_strings(given, alphabet)
    else:
        ends = [
            may_end and isinstance(one, list | tuple) and len(one) > 0 and one[-1] is END for one in given
        ]
        bodies = as_strings(
            [one[:-1] if end else one for one, end in zip(given, ends, strict=True)], alphabet
        )
        strings = [body + (len(alphabet),) * end for body, end in zip(bodies, ends, strict=True)]
    if not strings or len(set(strings)) < len(strings):
        raise InputError(f"{name} is empty or lists a sequence twice. List each once, or leave {name} out.")
    return strings
