"""Scoring candidate settings on held-out training data. Each method decides which candidates to try."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import NamedTuple, NoReturn

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.hankel.counted.windows import (
    FeatureValues,
    WindowCounts,
    WindowShape,
    count_windows,
    feature_values,
)
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.learning.spectral.controlled import Control
from psrf_hmm.learning.spectral.options import Options, Settings
from psrf_hmm.models.predictive.projection import keep_columns
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.repeats import excess, lightened
from psrf_hmm.sequences.splitting import Fold, Weighted, hold_out, scored_positions
from psrf_hmm.state.base import StateFunction, evaluate

LEAST_GAIN = 1e-3  # A larger model must lower the loss by this share of it.
WRONG_RANK_PENALTY = 100.0  # nats, for each step that a model is from the rank that was asked for
_LARGEST_FIRST_RANK = 48
_LARGEST_RANK = 180
_MOST_OPERATOR_ENTRIES = 1.2e7
_COMMON_COUNT, _COMMON_SHARE = 3.0, 5e-5  # A common window has at least both.
_MOST_COMMON, _BULK = 500, 0.5


class Unsupported(InputError):
    """These counts cannot give this model, though more data or other settings might."""


class Sample(NamedTuple):
    """The part of the training data on which settings are chosen.

    Attributes
    ----------
    is_whole : bool
        Whether it is all the data.
    folds : list of Fold
        Its splits into training and held-out data. Tiny data has none.
    rng : Generator
        As drawing and splitting the sample left it.
    """

    data: Weighted
    is_whole: bool
    folds: list[Fold]
    rng: np.random.Generator

    @classmethod
    def of(cls, data: Weighted, is_whole: bool, cv: int, rng: np.random.Generator) -> "Sample":
        """Split the data into as many of ``cv`` folds as hold out enough, or once if it is large."""
        sequences, weights = data = data._replace(weights=lightened(data.weights, excess(data.weights.sum())))
        # Sequences of negligible weight would make folds that have nothing to learn from.
        if (matters := weights > 1e-6 * min(weights.max(initial=0), 1.0)).sum() < len(weights):
            sequences, weights = sequences[matters], weights[matters]
        return cls(data, is_whole, hold_out(sequences, weights, cv, rng, enough=3_000, most=16_000), rng)

    @property
    def size(self) -> float:
        """The weighted number of positions."""
        return float(self.data.weights @ (self.data.sequences.lengths + 1))


class Solver(ABC):
    """Makes models from one table of counts, and keeps the decompositions that their settings share."""

    frequencies: Floats  # the smoothed share of each event
    n_constants = 0  # entries of the state that stand in for a constant entry of f

    @abstractmethod
    def model(self, settings: Settings) -> PredictiveStateModel:
        """Return the model of these settings, or a smaller one if the counts support no more."""

    def check_size(self, model: PredictiveStateModel, options: Options, windows: WindowShape) -> None:
        """Refuse a model that is not of the size that was asked for."""
        if options.rank is not None and model.rank_ != options.rank:
            raise Unsupported(
                Argument("rank"),
                f" is {options.rank}, but with tests of {windows.test} and histories of {windows.history} "
                f"symbols {'these data support at most' if model.rank_ < options.rank else 'it must be'} "
                f"{model.rank_}. Change it, leave it as 'auto', or use more data or other strings.",
            )
        if options.n_relevant is not None and model.n_relevant_ + self.n_constants < options.n_relevant:
            raise Unsupported(
                f"n_relevant is {options.n_relevant}, but f has only {model.n_relevant_} directions that "
                "bear on these data. Lower it, or leave it as 'auto'."
            )


def refuse_empty_counts(windows: WindowShape) -> NoReturn:
    """Explain why no window could be used."""
    raise Unsupported(
        f"No sequence has {windows.test + 1} observed symbols in a row, which a symbol and a test after it "
        "need. Use shorter tests or longer sequences, or ",
        Argument("terminates", True),
        " if they are whole.",
    )


class Trial:
    """One fold, with the values of f, the counts and the solvers that candidates share on it."""

    def __init__(self, fold: Fold, f: StateFunction | None, control: Control | None) -> None:
        self.fold, self.f, self.control = fold, f, control
        self.held_out_f = None if f is None else evaluate(f, fold.held_out)
        self.scored, self.weights = scored_positions(fold.held_out, fold.held_out_weights)
        self.events = fold.held_out.events()[self.scored]
        self.counts: dict[WindowShape, WindowCounts] = {}
        self.solvers: dict[tuple[WindowShape, bool, float], Solver] = {}

    @cached_property
    def train_f(self) -> FeatureValues | None:
        return None if self.f is None else feature_values(self.f, self.fold.train)

    def counted(self, windows: WindowShape) -> WindowCounts:
        """Return the counts of the training side."""
        if windows not in self.counts:
            self.counts[windows] = count_windows(*self.fold[:2], windows, self.train_f)
        return self.counts[windows]

    def losses(self, model: PredictiveStateModel, frequencies: Floats, floors: Floats) -> Floats:
        """Return the total held-out loss under each floor, from one pass of a model that has none."""
        f_values = model.projection and keep_columns(self.held_out_f, model.projection.columns)
        run = model._run(self.fold.held_out, "" if self.control is None else "states", f_values)
        hits, totals, shares = run.hits[self.scored], run.totals[self.scored], frequencies[self.events]
        unusable = ~np.isfinite(totals)
        hits[unusable] = totals[unusable] = 0.0
        log_probs = np.log((hits + floors[:, None] * shares) / (totals + floors[:, None]))
        if self.control is not None:
            weights = model._distributions(run.states[self.scored]) * totals[:, None]
            log_probs -= self.control.action_log_probs(weights, self.events, frequencies, floors)
        return -log_probs @ self.weights


class SizeLimits(NamedTuple):
    """The rank and directions of f that a search begins with, and the rank that it may grow to."""

    n_relevant: int
    rank: int
    highest_rank: float
    affordable_rank: int  # for data that shows how large a rank it needs


def size_limits(options: Options, sample: Sample) -> SizeLimits:
    """Return limits that grow with the data, and keep the operators of a large alphabet small."""
    affordable = np.sqrt(_MOST_OPERATOR_ENTRIES / len(sample.data.sequences.alphabet))
    highest = min(_LARGEST_RANK, affordable)
    first = max(min(sample.size**0.35, _LARGEST_FIRST_RANK, highest), 4)
    half = round(first / 2) if options.rank is None else options.rank // 2
    n_relevant = half if options.n_relevant is None else options.n_relevant
    return SizeLimits(n_relevant, options.rank or round(first) + n_relevant, highest, int(affordable))


def _solver_key(settings: Settings) -> tuple[WindowShape, bool, float]:
    return settings.windows, settings.with_ends, settings.decay


class Search:
    """Cross-validation on the folds of a sample. ``make_solver`` takes counts and settings."""

    def __init__(
        self, options: Options, make_solver: Callable[..., Solver], sample: Sample, f: StateFunction | None
    ) -> None:
        self.options, self._make_solver = options, make_solver
        self._trials = [Trial(fold, f, options.control) for fold in sample.folds]
        self._floors = np.geomspace(min(1e-3, 1 / sample.size), 3.0, 12)
        self._scores: dict[tuple[object, ...], Settings] = {}

    def score(self, settings: Settings) -> Settings:
        """Return the settings with their best floor, and their held-out loss under it."""
        key = settings._replace(floor=0.0, loss=0.0)
        if key not in self._scores:
            by_fold = map_threads(partial(self._losses, key), self._trials, self.options.n_threads)
            total, weight = np.sum(by_fold, axis=0), sum(trial.weights.sum() for trial in self._trials)
            floor = float(self._floors[total.argmin()])
            self._scores[key] = settings._replace(floor=floor, loss=total.min() / max(weight, 1e-300))
        return self._scores[key]

    def walk(
        self, best: Settings, candidates: Iterable[Settings], least_gain: float = 0.0, patience: int = 0
    ) -> Settings:
        """Try the candidates in turn, until more than ``patience`` in a row fail to beat the best so far."""
        misses = 0
        for candidate in candidates:
            scored = self.score(candidate)
            if scored.loss < best.loss * (1 - least_gain):
                best, misses = scored, 0
            elif best.loss < WRONG_RANK_PENALTY and (misses := misses + 1) > patience:
                break
            self._forget_all_but(best, candidate)
        self._forget_all_but(best)
        return best

    def first_model(self, settings: Settings) -> PredictiveStateModel:
        """Return the model of the first fold, which shows what size the counts support."""
        return self._solver(self._trials[0], settings).model(settings)

    def n_common(self, windows: WindowShape) -> int:
        """Return how many windows are common, or 0 unless they are few and make up most of the data."""
        counts = self._trials[0].counted(windows).counts
        common = counts[counts >= max(_COMMON_COUNT, _COMMON_SHARE * counts.sum())]
        return len(common) if len(common) <= _MOST_COMMON and common.sum() >= _BULK * counts.sum() else 0

    @cached_property
    def untested_share(self) -> float:
        """Return the share of positions where a sequence is cut and f has a value that no event follows.

        If sequences are cut just where f enters cells that never precede an event, as ``LastSymbols(2)`` does
        after two symbols, longer sequences will live in those cells.
        """
        trial = self._trials[0]
        train, held_out = trial.fold.train, trial.fold.held_out
        if self.options.terminates or trial.train_f is None or trial.held_out_f is None:
            return 0.0
        _, columns, values = trial.train_f
        is_seen = abs(values).T @ (train.events() < len(train.alphabet)) > 0
        is_new = np.diff(trial.held_out_f.indptr) > np.diff(
            keep_columns(trial.held_out_f, columns[is_seen]).indptr
        )
        is_cut = held_out.events() == len(held_out.alphabet)
        weights = np.repeat(trial.fold.held_out_weights, held_out.lengths + 1)
        at_cuts, inside = (np.average(is_new, weights=weights * where) for where in (is_cut, ~is_cut))
        return float(max(at_cuts - inside, 0.0) * np.average(is_cut, weights=weights))

    def _losses(self, settings: Settings, trial: Trial) -> Floats:
        try:
            solver = self._solver(trial, settings)
            model = solver.model(settings)
        except Unsupported:
            return np.full(len(self._floors), np.inf)
        losses = trial.losses(model, solver.frequencies, self._floors)
        try:
            solver.check_size(model, self.options, settings.windows)
        except Unsupported:  # All the data may yet support the size, but settings that do so now come first.
            penalty = WRONG_RANK_PENALTY * (1 + abs((self.options.rank or 0) - model.rank_))
            losses += penalty * trial.weights.sum()
        return losses

    def _solver(self, trial: Trial, settings: Settings) -> Solver:
        if (key := _solver_key(settings)) not in trial.solvers:
            trial.solvers[key] = self._make_solver(trial.counted(settings.windows), settings)
        return trial.solvers[key]

    def _forget_all_but(self, *kept: Settings) -> None:
        keys, windows = set(map(_solver_key, kept)), {one.windows for one in kept}
        for trial in self._trials:
            trial.counts = {key: counts for key, counts in trial.counts.items() if key in windows}
            trial.solvers = {key: solver for key, solver in trial.solvers.items() if key in keys}
