"""The two records of a spectral fit: the options that the user gave, and the settings that were chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import nan
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import fresh_generator
from psrf_hmm.errors import Argument, InputError, InputTypeError, warn_unused
from psrf_hmm.hankel.counted.basis import Basis, Strings
from psrf_hmm.hankel.counted.window_features import Features, HashedFeatures
from psrf_hmm.hankel.counted.windows import WindowShape
from psrf_hmm.hankel.exact.oracle import as_tests
from psrf_hmm.kernels.threads import count_threads
from psrf_hmm.learning.spectral.controlled import Control
from psrf_hmm.limits import whole_number, whole_number_or_auto
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.state.base import StateFunction, as_state_function

LONGEST_WINDOW = 1000


@dataclass(frozen=True)
class Options:
    """The arguments of ``PSR`` or ``PSRF``, checked, with symbols as codes and None for "auto".

    Equal options lead to the same settings for the same data and f. ``f`` is not bound yet, and is None
    if the fit ``chooses_f``. ``rng`` is copied before each use. With a ``control``, the symbols are pairs
    of action and symbol.
    """

    rank: int | None
    n_relevant: int | None
    history_length: int | None
    test_length: int | None
    basis: Basis
    prefixes: bool
    terminates: bool
    cv: int
    refine: bool
    chooses_f: bool
    f: StateFunction | None = field(compare=False)
    rng: np.random.Generator = field(compare=False)
    n_threads: int = field(compare=False)
    control: Control | None = None

    @property
    def has_windows(self) -> bool:
        """Whether both window lengths are given."""
        return self.history_length is not None and self.test_length is not None

    @property
    def has_basis(self) -> bool:
        """Whether both the tests and the histories are given."""
        return self.basis.tests is not None and self.basis.histories is not None

    def windows(self, history: int = 1, test: int = 1) -> WindowShape:
        """Return the given window lengths, with these in place of the automatic ones."""
        return WindowShape(self.history_length or history, self.test_length or test, self.prefixes)


class Settings(NamedTuple):
    """Every choice that one closed-form model depends on.

    Attributes
    ----------
    with_ends : bool
        Whether the end of a sequence counts as an event in the statistics, even if it is never predicted.
    n_relevant, rank : int
        Upper bounds, unless the user gave them.
    ridge, damping, floor, caution : float
        The smoothing, which docs/method.md defines.
    loss : float
        The held-out loss of these settings, once the search has scored them.
    n_classes : int
        The most classes that the rare symbols of a large alphabet fall into.
    trust : float
        Below 1, the directions of f count as noisy readings, which correlate this much with the true ones.
    foreseen : float
        The share of f's effect that the updated state is taken to hold already. An input that arrives after
        the update is not foreseen.
    decay : float
        What each further symbol multiplies the weight of a string by. Long strings are many, and at full
        weight their noise drowns the short ones.
    """

    windows: WindowShape
    with_ends: bool
    n_relevant: int
    rank: int
    ridge: float = 0.0
    damping: float = 0.0
    floor: float = 0.1
    loss: float = nan
    n_classes: int = 64
    trust: float = 1.0
    foreseen: float = 1.0
    decay: float = 0.9
    caution: float = 0.0

    def scaled(self, growth: float) -> "Settings":
        """Return the settings for ``growth`` times as much data, which needs less smoothing."""
        damping = self.damping / min(growth, 8) ** 0.5  # It also covers bias, which no data reduces.
        return self._replace(ridge=self.ridge / growth**0.75, damping=damping, floor=self.floor / growth**0.5)


def read_options(given: Mapping[str, Any], alphabet: Alphabet, terminates: bool) -> Options:
    """Check the constructor arguments that all methods share."""
    if given["statistics"] not in ("windows", "prefixes"):
        raise InputError(f"statistics is {given['statistics']!r}. Give 'windows' or 'prefixes'.")
    if given["refine"] not in (True, False):
        raise InputError(f"refine is {given['refine']!r}. Give True or False.")
    rank = whole_number_or_auto(given["rank"], "rank")
    n_relevant = whole_number_or_auto(given.get("n_relevant", 0), "n_relevant", 0)
    if rank is not None and n_relevant is not None and n_relevant > rank:
        raise InputError(
            f"n_relevant is {n_relevant}, but ",
            Argument("rank"),
            f", which counts those directions too, is {rank}. Raise rank.",
        )
    chooses_f = isinstance(given.get("f"), str) and given["f"] == "auto"
    if chooses_f and (n_relevant is not None or given["projection"] is not None):
        raise InputError(
            f"{'projection' if n_relevant is None else 'n_relevant'} describes a particular f, but f is "
            "'auto'. Give an f, such as state.Position(), or leave that argument out."
        )
    tests = _strings(given, "tests", alphabet, may_end=terminates)
    histories = _strings(given, "histories", alphabet, may_end=False)
    on_tests = _features(given, "test_features", "tests")
    on_histories = _features(given, "history_features", "histories")
    return Options(
        rank=rank,
        n_relevant=n_relevant,
        history_length=_length(given, "history_length", "histories", histories),
        test_length=_length(given, "test_length", "tests", tests),
        basis=Basis(tests=tests, histories=histories, test_features=on_tests, history_features=on_histories),
        prefixes=given["statistics"] == "prefixes",
        terminates=terminates,
        cv=whole_number(given["cv"], "cv", 2),
        refine=bool(given["refine"]),
        chooses_f=chooses_f,
        f=as_state_function(given["f"]) if "f" in given and not chooses_f else None,
        rng=fresh_generator(given["random_state"]),
        n_threads=count_threads(given["n_jobs"]),
    )


def _features(given: Mapping[str, Any], name: str, replaced: str) -> Features | None:
    if (features := given[name]) is None:
        return None
    if not (callable(features) or isinstance(features, HashedFeatures)) or isinstance(features, type):
        raise InputTypeError(
            f"{name} is {features!r}. Give HashedFeatures(), or a function from labels to a vector."
        )
    if given[replaced] is not None:
        raise InputError(f"{name} takes the place of {replaced}. Give only one of the two.")
    return features


def _length(given: Mapping[str, Any], name: str, strings_name: str, strings: Strings | None) -> int | None:
    length = whole_number_or_auto(given[name], name)
    if strings is not None:
        if length is not None:
            warn_unused(name, f"beside {strings_name}, the longest of which sets the length")
        length = max(1, *map(len, strings))
    if length is not None and length > LONGEST_WINDOW:
        raise InputError(
            f"{name} is {length:,}, and the limit is {LONGEST_WINDOW:,}. Lower it; 2 to 6 suit most data."
        )
    return length


def _strings(given: Mapping[str, Any], name: str, alphabet: Alphabet, may_end: bool) -> Strings | None:
    if (listed := given[name]) is None:
        return None
    strings = as_tests(listed, alphabet, may_end)
    if not strings or len(set(strings)) < len(strings):
        raise InputError(f"{name} is empty or lists a sequence twice. List each once, or leave {name} out.")
    return strings
