"""The fit of ``PSR`` and ``PSRF``. Each line of ``fit`` is a step of docs/method.md."""

from copy import deepcopy
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.errors import TooLargeError, warn
from psrf_hmm.hankel.counted import windows
from psrf_hmm.hankel.counted.running import OverBudget, RunningCounts
from psrf_hmm.hankel.counted.spread import SAMPLE_POSITIONS, more_typical
from psrf_hmm.hankel.counted.totals import Scheme
from psrf_hmm.hankel.counted.windows import WindowShape
from psrf_hmm.learning.importance import with_importances
from psrf_hmm.learning.sources.base import Source
from psrf_hmm.learning.spectral.automatic_f import choose_f
from psrf_hmm.learning.spectral.methods.base import ClosedForm, Method
from psrf_hmm.learning.spectral.methods.whitened_solver import check_rank, operator_bytes
from psrf_hmm.learning.spectral.options import Options, Settings
from psrf_hmm.learning.spectral.search import Sample, Unsupported
from psrf_hmm.limits import memory_limit
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.splitting import Weighted
from psrf_hmm.state.automatic import stock_terms
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.chunks import bind_on

REFINEMENT_POSITIONS = 2_000_000
_MOST_SHUFFLED = 2**23  # sequences; a shuffle takes memory for each
BUDGET = 2e9  # bytes, for the counts of windows whose lengths are automatic
_TOLERANCE = 0.005  # the share of the held-out loss that shorter windows may cost


def fit(method: Method, data: Source, budget: float = np.inf) -> "Fit":
    """Learn a model of ``data``. ``budget`` lowers the bytes that counts of automatic windows may take."""
    options = method.options
    sample = draw_sample(data, options)
    for may_redraw in (True, False):
        f = bind(options.f, sample, data)
        f, settings = choose(method, sample, f)
        counts, settings = count_windows(data, method, settings, sample, f, budget)
        if not may_redraw or (typical := redraw(sample, counts, options)) is None:
            break
        sample = typical
    closed_form = _solve(method, counts, settings, sample)
    reserve = draw_reserve(data, options)
    model, final_f = (
        (closed_form.model, f) if reserve is None else refine(closed_form, method, reserve, sample, f)
    )
    training = Training(method, f, settings, sample._replace(folds=[]), reserve, counts.running)
    return Fit(describe(model, closed_form, options, final_f), training)


class Training(NamedTuple):
    """What a fit leaves for ``partial_fit`` to go on from. It has no counts if the sample is all the data."""

    method: Method
    f: StateFunction | None
    settings: Settings | None
    sample: Sample
    reserve: Weighted | None
    counts: RunningCounts | None


class Fit(NamedTuple):
    """The learner's fitted attributes, and the training that led to them."""

    attributes: dict[str, Any]
    training: Training


class Counts(NamedTuple):
    """The windows of all the data.

    Attributes
    ----------
    size : float
        The weighted number of positions that were counted.
    longest : int
        The length of the longest sequence.
    running : RunningCounts or None
        The same counts in a form that can be added to, if the data was counted in parts.
    """

    table: windows.WindowCounts
    size: float
    longest: int
    running: RunningCounts | None = None

    @classmethod
    def of(cls, running: RunningCounts) -> "Counts":
        running = running.compacted()
        return cls(running.total(), running.size / running.scheme.thinning, running.longest, running)


def draw_sample(data: Source, options: Options) -> Sample:
    """Step 1: take all the data if it is small, and refuse a request that could not fit in memory.

    The sample of large data is random sequences. With both window lengths given it is the beginning instead,
    which is the sample that ``partial_fit`` has. ``redraw`` replaces one that proves not to be typical.
    """
    check_rank(len(data.alphabet), options.rank or 1, data.n_positions)
    rng = deepcopy(options.rng)
    drawn = _draw(data, SAMPLE_POSITIONS, None if options.has_windows else rng)
    windows.check_growth(drawn.sequences, data.n_positions, options.windows())
    return Sample.of(drawn, data.n_positions <= SAMPLE_POSITIONS, options.cv, rng)


def draw_reserve(data: Source, options: Options) -> Weighted | None:
    """Return the larger sample that refinement trains on, or None without ``refine``."""
    return _draw(data, REFINEMENT_POSITIONS, deepcopy(options.rng)) if options.refine else None


def _draw(data: Source, n_positions: int, rng: np.random.Generator | None) -> Weighted:
    count = min(data.n_sequences, n_positions)
    if rng is None or data.n_positions <= n_positions:
        order = np.arange(count)
    elif data.n_sequences <= _MOST_SHUFFLED:
        order = rng.permutation(data.n_sequences)[:count]
    else:
        order = rng.choice(data.n_sequences, count, replace=False)
    return data.take(order, n_positions)


def bind(f: StateFunction | None, sample: Sample, data: Source) -> StateFunction | None:
    """Step 2: fix whatever f takes from the training data, such as its alphabet or a cap."""
    return None if f is None else bind_on(f, sample.data.as_one, data.everything)


def choose(method: Method, sample: Sample, f: StateFunction | None) -> tuple[StateFunction | None, Settings]:
    """Step 3: choose the settings that are open on held-out data, and f too if it is automatic."""
    return choose_f(method, sample) if method.options.chooses_f else (f, method.select(sample, f))


def count_windows(
    data: Source, method: Method, settings: Settings, sample: Sample, f: StateFunction | None, budget: float
) -> tuple[Counts, Settings]:
    """Step 4: count all the data. The settings come back changed if the budget called for shorter windows."""
    budget = np.inf if method.options.has_windows else min(budget, BUDGET, memory_limit())
    if sample.is_whole:
        table = windows.count_with_f(*sample.data, settings.windows, f)
        if table.n_bytes <= budget / 2:  # The operators are never given more than the other half.
            return Counts(table, sample.size, int(sample.data.sequences.lengths.max())), settings
    running, settings = count_within_budget(data, method, settings, sample, f, budget)
    return Counts.of(running), settings


def redraw(sample: Sample, counts: Counts, options: Options) -> Sample | None:
    """Return a sample from all over the data, if the counts show that ours does not stand for it."""
    if sample.is_whole or counts.running is None:
        return None
    data = more_typical(sample.data, counts.running.spread, counts.table)
    return None if data is None else Sample.of(data, False, options.cv, deepcopy(options.rng))


def solve(method: Method, counts: Counts, settings: Settings, sample: Sample) -> ClosedForm:
    """Step 5 for data that cannot be counted again, so that a new sample changes neither windows nor f."""
    if counts.running is not None and (typical := redraw(sample, counts, method.options)) is not None:
        _, shape, f, _ = counts.running.scheme
        sample, settings = typical, method.with_windows(shape).select(typical, f)
    return _solve(method, counts, settings, sample)


def _solve(method: Method, counts: Counts, settings: Settings, sample: Sample) -> ClosedForm:
    """Step 5: turn the counts into a model, with less smoothing if they are of more data than the sample."""
    options = method.options
    if (options.test_length or 0) > (n_events := counts.longest + options.terminates):
        raise Unsupported(
            f"test_length is {options.test_length}, but no sequence has more than {n_events} events. "
            "Lower it."
        )
    solved = method.solve(counts.table, settings, sample, counts.size / sample.size)
    if solved.model.projection is None:
        return solved
    return solved._replace(model=with_importances(solved.model, *sample.data))


def refine(
    closed_form: ClosedForm, method: Method, data: Weighted, sample: Sample, f: StateFunction | None
) -> tuple[SequenceModel, StateFunction | None]:
    """Step 6: return the model after the stages of ``learning.ensemble``, and the f that they saw."""
    from psrf_hmm.learning.ensemble import refinement  # It imports EM, which a plain fit does not need.

    options, refit = method.options, partial(method.refit, closed_form.settings, f)
    # The read-out finds for itself what matters, so it sees every stock term. With actions there is none.
    if options.chooses_f and options.control is None:
        f = bind_on(reduce(add, stock_terms(data.sequences).values()), sample.data.as_one, data.as_one)
    rng = deepcopy(sample.rng)
    n_actions = 1 if options.control is None else options.control.n_actions
    model = refinement.refine(
        closed_form.model, refit, f, *data, options.cv, rng, options.n_threads, n_actions
    )
    return model, f


def describe(
    model: SequenceModel, closed_form: ClosedForm, options: Options, f: StateFunction | None
) -> dict[str, Any]:
    """Return the fitted attributes of a learner. Those that do not apply are left out."""
    settings = closed_form.settings
    attributes = {
        "model_": model,
        "rank_": closed_form.model.rank_,
        "n_relevant_": closed_form.model.n_relevant_,
        "history_length_": settings.windows.history,
        "test_length_": settings.windows.test,
        "smoothing_": {"ridge": float(settings.ridge), "damping": settings.damping, "floor": settings.floor},
        "singular_values_": closed_form.singular_values,
        "relevance_": closed_form.relevance,
        "_loadings_": closed_form.loadings,
        "components_": None if model is closed_form.model else dict(model.weights),  # type: ignore[attr-defined]
    }
    attributes = {name: value for name, value in attributes.items() if value is not None}
    if options.chooses_f or f is not None:
        attributes |= {"f_": f, "f_terms_": () if f is None else tuple(map(repr, f._terms()))}
    return attributes


def count_within_budget(
    data: Source, method: Method, settings: Settings, sample: Sample, f: StateFunction | None, budget: float
) -> tuple[RunningCounts, Settings]:
    """Count in parts. Past the budget, shorten the windows if that costs little, or else skip positions."""
    least_loss, thinning = settings.loss, 1
    while True:
        # The operators share the budget, and their rank may yet grow by half.
        room = max(budget - operator_bytes(len(data.alphabet), 1.5 * settings.rank), budget / 2)
        empty = RunningCounts(Scheme(data.alphabet, settings.windows, f, thinning), room)
        try:
            counts = data.count(empty, method.options.n_threads)
            break
        except OverBudget:
            shorter = _shorter(method.options, settings.windows) if thinning == 1 else None
        other = None if shorter is None else method.with_windows(shorter).select(sample, f)
        if other is not None and other.loss <= least_loss * (1 + _TOLERANCE):
            settings = other
        elif (thinning := 2 * thinning) > data.n_positions:
            raise TooLargeError(f"The sums of f take more than {budget / 1e9:.3g} GB. Make f shorter.")
    if thinning > 1:
        warn(
            f"One position in {thinning:,} was counted, evenly through the data, to keep the counts within "
            f"{budget / 1e9:.3g} GB. A learner that is given history_length and test_length counts them all."
        )
    return replace(counts, budget=np.inf), settings


def _shorter(options: Options, windows: WindowShape) -> WindowShape | None:
    """Return the next shorter window, if the options leave a length open."""
    history = options.history_length is None and windows.history > 1
    test = options.test_length is None and windows.test > 1
    if history and (windows.history > windows.test or not test):
        return windows._replace(history=windows.history - 1)
    return windows._replace(test=windows.test - 1) if test else None
