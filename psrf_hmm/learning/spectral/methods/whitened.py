"""The default method, and its search, which changes one setting at a time while the held-out loss falls."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from psrf_hmm.hankel.counted.basis import hankel_statistics
from psrf_hmm.hankel.counted.windows import WindowCounts, WindowShape
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.spectral.methods.base import ClosedForm, Method, Ranks, directions_to_try
from psrf_hmm.learning.spectral.methods.shrinkage import MANY_SYMBOLS
from psrf_hmm.learning.spectral.methods.whitened_solver import N_REPORTED, WhitenedSolver
from psrf_hmm.learning.spectral.options import Options, Settings
from psrf_hmm.learning.spectral.search import (
    LEAST_GAIN,
    WRONG_RANK_PENALTY,
    Sample,
    Search,
    refuse_empty_counts,
    size_limits,
)
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.state.base import StateFunction

_WINDOWS = ((1, 1), (2, 1), (3, 2), (4, 3), (6, 4), (9, 6), (13, 9))
_ROUTE_WINDOWS = (6, 13, 30)
_CLEAR_GAIN, _CRAMPED = 0.05, 0.25  # shares of the loss
_FEW_CUT_OFF = 0.02  # Losing a smaller share of the windows at the ends of sequences biases little.
_AMPLE_POSITIONS = 100_000
_UNTESTED_COST = 0.5  # f must lower the loss by this much of the share of positions where it is untested.
_TRUSTS, _FORESEEN = (1.0, 0.7), (0.9, 0.75, 0.5, 0.25, 0.0)
_STOCK_NOISE = 20.0  # Stock entries are about 1 in size, so one ridge penalty suits them all.
_MORE_CLASSES, _MOST_CLASSES = 256, 2048


class Whitened(Method):
    """Regularised spectral learning on whitened statistics, which docs/method.md derives."""

    takes_n_relevant = True

    def select(self, sample: Sample, f: StateFunction | None) -> Settings:
        if self.options.chooses_f:
            plain = self.using(n_relevant=0, chooses_f=False).select(sample, None)
            return plain if f is None or not sample.folds else self.add_f(sample, f, plain)
        options, lengths = self.options, sample.data.sequences.lengths
        limits = size_limits(options, sample)
        # A history as long as the sequences would learn where they were cut, and fail on longer ones.
        pairs = [pair for pair in _WINDOWS if options.terminates or pair[0] < max(lengths.max(), 2)]
        ladder = list(dict.fromkeys(options.windows(*pair) for pair in pairs))
        is_sparse = len(sample.data.sequences.alphabet) > 6 or sample.size < 500
        start = ladder.index(options.windows(*pairs[: 2 if is_sparse else 3][-1]))
        # Sequences that stop at different lengths may stop for a reason, even where ends are not predicted.
        with_ends = bool(options.terminates or np.ptp(lengths) > 0 or lengths.max() <= 2 * ladder[start].test)
        # Sequences cut after two symbols cannot test the state's memory, so it starts out damped away.
        ridge, damping = 0.3 / np.sqrt(sample.size), 0.03 if options.terminates or lengths.max() > 2 else 30.0
        first = Settings(ladder[start], with_ends, *limits[:2], ridge, damping, caution=1.0)
        if not sample.folds:
            return first._replace(windows=ladder[0])

        search = Search(
            options, partial(self.solver, n_relevant=first.n_relevant, rank=first.rank), sample, f
        )
        best = search.score(first)
        if with_ends and not options.terminates:
            best = search.walk(best, [first._replace(with_ends=False)], -LEAST_GAIN)
        # Longer tests lose more windows at the ends of sequences, so counting ends as events may then pay.
        cut_matters = _FEW_CUT_OFF * np.average(lengths, weights=sample.data.weights) if with_ends else np.inf
        # More data leaves less to gain, and measures a gain better.
        gain = LEAST_GAIN * float(np.clip(_AMPLE_POSITIONS / sample.size, 0.4, 1.0))
        lengthen = partial(_lengthen, search, ladder, cut_matters, gain)
        initial, best = best, lengthen(best)
        if best is initial:
            best = search.walk(best, [best._replace(windows=windows) for windows in ladder[:start][::-1]])
        if f is not None and f._reads_inputs():
            best = _tune_foreseen(search, best)
        noisy, best = best, _tune_directions(search, best)
        if best.loss < noisy.loss * (1 - LEAST_GAIN):  # Needless directions may have hidden a gain.
            best = lengthen(best)
        if not best.n_relevant and options.n_relevant is None and search.untested_share > _FEW_CUT_OFF:
            return self.select(sample, None)  # The settings so far were chosen to suit f.
        if len(sample.data.sequences.alphabet) > MANY_SYMBOLS:
            best = search.walk(best, [best._replace(n_classes=_MORE_CLASSES)])
        best = _tune(search, _tune(search, best, "ridge"), "caution")
        while options.rank is None and np.isfinite(best.loss):
            smaller, best = best, search.walk(best, *_other_ranks(search, best, limits.highest_rank))
            # Windows that were compared at far too low a rank had no room for what the longer ones add.
            if best.rank <= smaller.rank or best.loss > smaller.loss * (1 - _CRAMPED):
                break
            higher = (round(best.rank * 1.5**step) for step in range(1, 6))
            affordable = [best._replace(rank=rank) for rank in higher if rank <= limits.affordable_rank]
            shorter = search.walk(best, affordable, _CRAMPED)
            best = lengthen(shorter)
            if best is shorter:
                break
        best = _try_routes(search, best, int(lengths.max()), limits.affordable_rank)
        best = _tune(search, best, "damping")
        if best.n_classes == _MORE_CLASSES:  # The most classes come last, since they slow every candidate.
            best = search.walk(best, [best._replace(n_classes=_MOST_CLASSES)], LEAST_GAIN)
        return best

    def add_f(self, sample: Sample, f: StateFunction, plain: Settings) -> Settings:
        most = size_limits(self.options, sample).n_relevant
        start = _with_directions(self.options, plain, most)
        search = Search(self.options, partial(self.solver, n_relevant=most, rank=start.rank), sample, f)
        if not np.isfinite(search.score(start).loss):
            return search.score(start)
        start = _with_directions(self.options, start, search.first_model(start).n_relevant_)
        tried = [_tune_foreseen(search, start._replace(trust=trust)) for trust in _TRUSTS]
        best = min(tried, key=lambda each: each.loss)
        if best.loss < plain.loss:
            best = _tune(search, _tune(search, best, "damping"), "ridge")
        return best._replace(loss=best.loss * (1 + _UNTESTED_COST * search.untested_share))

    def solver(self, counts: WindowCounts, settings: Settings, n_relevant: int, rank: int) -> WhitenedSolver:
        options, with_ends = self.options, settings.with_ends
        if options.control is not None:  # Weighted counts are as noisy as fewer plain ones.
            counts = counts.divided(options.control.inflation ** (counts.shape.test + 1))
        least = float(np.clip(np.sqrt(counts.counts.sum()) / 12, 1.5, 8))  # Rarer strings are mostly noise.
        basis = options.basis._replace(least_count=least, standardize=True)
        statistics = hankel_statistics(counts, basis, with_ends) or refuse_empty_counts(counts.shape)
        f_noise = _STOCK_NOISE * options.chooses_f
        return WhitenedSolver(
            statistics, n_relevant, options.terminates, f_noise, settings.decay, options.control
        )

    def solve(self, counts: WindowCounts, settings: Settings, growth: float) -> ClosedForm:
        final = settings.scaled(growth)
        if self.options.rank is None:
            final = final._replace(rank=round(settings.rank * np.clip(growth**0.25, 1.0, 1.5)))
        solver = self.solver(counts, final, max(final.n_relevant, N_REPORTED), final.rank)
        model = solver.model(final)
        solver.check_size(model, self.options, final.windows)
        size = final.n_relevant, final.rank, final.trust
        relevance = () if counts.features is None else solver.relevance(*size)
        return ClosedForm(model, final, solver.decomposition(*size).spectrum, *relevance)

    def solve_exact(self, statistics: HankelStatistics, ranks: Ranks) -> Iterator[PredictiveStateModel]:
        given = self.options.rank
        room = ranks.model if given is None else given - 1  # The state always holds a constant.
        for d in directions_to_try(self.options, ranks.relevant_beside_constant, room):
            rank = given or ranks.model + d + 1
            solver = WhitenedSolver(statistics, min(d, rank - 1), statistics.terminates)
            yield solver.decomposition(d, rank).model(rank)


def _lengthen(
    search: Search, ladder: list[WindowShape], cut_matters: float, gain: float, best: Settings
) -> Settings:
    """Try longer windows while they ``gain`` enough. Past ``cut_matters``, also try ends as events."""
    for windows in ladder[ladder.index(best.windows) + 1 :]:
        shorter, longer = best, best._replace(windows=windows)
        best = search.walk(best, [longer], gain)
        if not longer.with_ends and windows.test > cut_matters:
            best = search.walk(best, [longer._replace(with_ends=True)], gain)
        if best is shorter and best.loss < WRONG_RANK_PENALTY:
            break
    return best


def _try_routes(search: Search, best: Settings, longest: int, highest: int) -> Settings:
    """Where a few long windows make up most of the data, try them at full weight, with a state for each.

    Routes that share a stretch are told apart only by windows that span it and a rank that holds them all,
    so no change of one setting leads there. Their counts have little noise, and are cheap to solve.
    """
    options, found = search.options, list[Settings]()
    if not search.n_common(best.windows):  # Longer windows are more varied still.
        return best
    reach = longest if options.terminates else max(longest - 1, 1)
    for windows in dict.fromkeys(options.windows(*[min(length, reach)] * 2) for length in _ROUTE_WINDOWS):
        if not (n_common := search.n_common(windows)):
            return best
        rank = options.rank or min(best.n_relevant + n_common + 1, highest)
        found.append(best._replace(windows=windows, with_ends=True, rank=rank, decay=1.0))
    # Such windows learn where sequences were cut, which no held-out loss holds against them.
    chosen = search.walk(best, found, LEAST_GAIN if options.terminates else _CLEAR_GAIN, patience=len(found))
    return best if chosen is best else _tune(search, chosen, "ridge")


def _tune(search: Search, best: Settings, name: str) -> Settings:
    """Divide one setting by 3 while that helps, or else multiply it."""

    def scaled(factor: float) -> Iterator[Settings]:
        return (best._replace(**{name: getattr(best, name) * factor**step}) for step in range(1, 5))

    lower = search.walk(best, scaled(1 / 3), 3e-5)
    return search.walk(best, scaled(3.0), 3e-5) if lower is best else lower


def _tune_foreseen(search: Search, start: Settings) -> Settings:
    return search.walk(search.score(start), [start._replace(foreseen=share) for share in _FORESEEN])


def _with_directions(options: Options, settings: Settings, count: int) -> Settings:
    rank = options.rank or settings.rank - settings.n_relevant + count
    return settings._replace(n_relevant=count, rank=rank)


def _tune_directions(search: Search, start: Settings) -> Settings:
    """Try all the directions that f has, a third of them, a ninth, and none."""
    if search.options.n_relevant is not None or not np.isfinite(start.loss):
        return start
    with_directions = partial(_with_directions, search.options, start)
    found = search.first_model(start).n_relevant_
    best = search.score(with_directions(found))
    best = search.walk(best, (with_directions(found // 3**step) for step in (1, 2) if found >= 3**step))
    return search.walk(best, [with_directions(0)], -_UNTESTED_COST * search.untested_share)


def _other_ranks(search: Search, best: Settings, highest: float) -> tuple[Iterator[Settings], float, int]:
    """Return higher or lower ranks to try, with the least gain and the patience to try them with."""
    size = search.first_model(best).rank_ - best.n_relevant

    def resized(factor: float) -> Iterator[Settings]:
        ranks = dict.fromkeys(best.n_relevant + int(size * factor**step) for step in range(1, 12))
        return (best._replace(rank=rank) for rank in ranks if best.n_relevant < rank <= highest)

    # Lower ranks cost next to nothing to try, and show whether a higher one could pay.
    if search.score(next(resized(0.7), best)).loss > best.loss * (1 + 2 * LEAST_GAIN):
        return resized(1.5), LEAST_GAIN, 0
    # With actions, rare ones make the loss noisy, so a near tie goes to the lower rank.
    return resized(0.7), 0.0 if search.options.control is None else -LEAST_GAIN / 2, 1
