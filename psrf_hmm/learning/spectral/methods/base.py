"""What a method provides: a search for its settings, a solver for counts, and one for exact statistics."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.hankel.counted.windows import WindowCounts, WindowShape, count_windows, feature_values
from psrf_hmm.hankel.exact.relevance import Loadings
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.spectral.options import Options, Settings
from psrf_hmm.learning.spectral.search import Sample, Solver, Unsupported
from psrf_hmm.learning.subspaces import ROUNDING, dense, unit_rows
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction


class Ranks(NamedTuple):
    """Ranks of ``P_T,H`` and ``P_f,H``."""

    model: int  # rank(M)
    joint: int  # rank(M) + rank(f) - rank(f; M)
    relevant: int  # rank(f; M)
    relevant_beside_constant: int


def find_ranks(statistics: HankelStatistics) -> Ranks:
    """Return the ranks of statistics that have no noise."""
    tests, f = dense(statistics.hankel), dense(statistics.feature_hankel)
    one = statistics.weights @ statistics.histories
    model, joint = _joint_rank(tests), _joint_rank(tests, f)
    if not model:
        raise InputError("None of the tests can follow any of the histories. Give others, or leave them out.")
    shared_with_constant = _joint_rank(f, one) + _joint_rank(tests, one) - _joint_rank(tests, f, one)
    return Ranks(model, joint, model + _joint_rank(f) - joint, shared_with_constant - 1)


def check_supported(rank: int, supported: int) -> None:
    """Refuse a rank above the one that the statistics support."""
    if rank > supported:
        raise InputError(
            Argument("rank"),
            f" is {rank}, but these statistics support at most {supported}. Lower it, leave it as 'auto', "
            "or use more data or longer tests and histories.",
        )


def _joint_rank(*blocks: Floats) -> int:
    rows = unit_rows(np.vstack(blocks))
    return int(np.linalg.matrix_rank(rows, tol=ROUNDING * np.linalg.norm(rows))) if len(rows) else 0


class ClosedForm(NamedTuple):
    """A solved model, with its final settings and the learner's ``singular_values_`` and ``relevance_``."""

    model: PredictiveStateModel
    settings: Settings
    singular_values: Floats
    relevance: Floats | None = None
    loadings: Loadings | None = None  # Of the directions in ``relevance``.


@dataclass(frozen=True)
class Method(ABC):
    """One way to turn Hankel statistics into a model. ``fit`` and ``fit_oracle`` use the same object."""

    options: Options

    takes_n_relevant: ClassVar[bool] = False
    needs_long_tests: ClassVar[bool] = False  # to be exact on a model that mixes slowly
    may_be_approximate: ClassVar[bool] = False  # on exact statistics, even with no rank given

    @abstractmethod
    def select(self, sample: Sample, f: StateFunction | None) -> Settings:
        """Choose whatever the options leave open, by the loss on the sample's folds."""

    @abstractmethod
    def solver(self, counts: WindowCounts, settings: Settings, n_relevant: int, rank: int) -> Solver:
        """Return a solver of these counts, read as ``settings`` say, for models of up to about that size."""

    @abstractmethod
    def solve(self, counts: WindowCounts, settings: Settings, growth: float) -> ClosedForm:
        """Solve counts of ``growth`` times as much data as the sample on which settings were chosen."""

    @abstractmethod
    def solve_exact(self, statistics: HankelStatistics, ranks: Ranks) -> Iterator[PredictiveStateModel]:
        """Yield the model that the theorems call for, and then any fallbacks that rely less on f."""

    def add_f(self, sample: Sample, f: StateFunction, plain: Settings) -> Settings:
        """Choose the settings for f. A method may save time by starting from ``plain``, chosen for no f."""
        return self.select(sample, f)

    def refit(
        self, settings: Settings, f: StateFunction | None, sequences: Sequences, weights: Floats
    ) -> PredictiveStateModel | None:
        """Return the model of these settings for other data, or None if that data cannot support them."""
        values = None if f is None else feature_values(f, sequences)
        counts = count_windows(sequences, weights, settings.windows, values)
        try:
            return self.solver(counts, settings, settings.n_relevant, settings.rank).model(settings)
        except Unsupported:
            return None

    def using(self, **changes: Any) -> Self:
        """Return the same method with other options."""
        return replace(self, options=replace(self.options, **changes))

    def with_windows(self, windows: WindowShape) -> Self:
        """Return the same method with these window lengths fixed."""
        return self.using(history_length=windows.history, test_length=windows.test)


def directions_to_try(options: Options, relevant: int, room: int) -> Iterable[int]:
    """Return the given ``n_relevant``, or else each number from the most that fit in ``room`` down to 0."""
    if options.n_relevant is None:
        return range(max(min(relevant, room), 0), -1, -1)
    if options.rank is not None and options.n_relevant > room:
        raise InputError(
            f"n_relevant is {options.n_relevant}, but rank {options.rank} has room for {room}. Lower it."
        )
    return [options.n_relevant]
