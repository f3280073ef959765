"""The fit of ``PSR`` and ``PSRF``. Its steps are the numbered sections of docs/method.md."""

from copy import deepcopy
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.errors import TooLargeError, warn
from psrf_hmm.hankel.counted.basis import Basis
from psrf_hmm.hankel.counted.running import OverBudget, RunningCounts, Scheme
from psrf_hmm.hankel.counted.spread import SAMPLE_POSITIONS, more_typical
from psrf_hmm.hankel.counted.windows import WindowCounts, WindowShape, check_growth
from psrf_hmm.learning.importance import with_importances
from psrf_hmm.learning.outlook import with_outlook
from psrf_hmm.learning.sources.base import InMemory, Source
from psrf_hmm.learning.spectral.automatic_f import choose_f
from psrf_hmm.learning.spectral.methods.base import ClosedForm, Method
from psrf_hmm.learning.spectral.methods.whitened import Whitened
from psrf_hmm.learning.spectral.methods.whitened_solver import check_rank, operator_bytes
from psrf_hmm.learning.spectral.options import Options, Settings
from psrf_hmm.learning.spectral.search import Sample, Unsupported
from psrf_hmm.limits import memory_limit
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted
from psrf_hmm.state.automatic import stock_terms
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.chunks import bind_on

REFINEMENT_POSITIONS = 2_000_000
_MOST_SHUFFLED = 2**23  # sequences; a shuffle takes memory for each
BUDGET = 2e9  # bytes, for the counts of windows whose lengths are automatic
_TOLERANCE = 0.005  # the share of the held-out loss that shorter windows may cost


class Training(NamedTuple):
    """What the steps up to counting give. ``partial_fit`` goes on from it, and may put off the settings."""

    method: Method
    sample: Sample
    settings: Settings | None
    counts: RunningCounts
    reserve: Weighted | None  # the larger sample that refinement trains on


def fit(method: Method, data: Source, budget: float = np.inf) -> tuple[dict[str, Any], Training]:
    """Return the fitted attributes and their training. ``budget`` lowers the bytes for automatic windows."""
    options = method.options
    sample = draw_sample(data, options)
    for may_redraw in (True, False):
        f = bind(options.f, sample, data)
        f, settings = choose(method, sample, f)
        counts, settings = count_windows(data, method, settings, sample, f, budget)
        table = counts.total()
        if not may_redraw or (typical := redraw(sample, counts, table, options)) is None:
            break
        sample = typical
    training = Training(method, sample._replace(folds=[]), settings, counts, draw_reserve(data, options))
    return solve_and_refine(training, table), training


def draw_sample(data: Source, options: Options) -> Sample:
    """Step 1: take all the data if it is small, and refuse a request that could not fit in memory.

    The sample of large data is random sequences. With both window lengths given it is the beginning instead,
    which is the sample that ``partial_fit`` has. ``redraw`` replaces one that proves not to be typical.
    """
    check_rank(len(data.alphabet), options.rank or 1, data.n_positions)
    rng = deepcopy(options.rng)
    drawn = _draw(data, SAMPLE_POSITIONS, None if options.has_windows else rng)
    check_growth(drawn.sequences, data.n_positions, options.windows())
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
) -> tuple[RunningCounts, Settings]:
    """Step 4: count the data. Past the budget, shorten windows if that costs little, or skip positions."""
    budget = np.inf if method.options.has_windows else min(budget, BUDGET, memory_limit())
    least_loss, thinning = settings.loss, 1
    while True:
        # The operators share the budget, and their rank may yet grow by half.
        room = max(budget - operator_bytes(len(data.alphabet), 1.5 * settings.rank), budget / 2)
        empty = RunningCounts(Scheme(data.alphabet, settings.windows, f, thinning), room)
        try:
            counts = data.count(empty, method.options.n_threads).compacted()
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


def redraw(sample: Sample, counts: RunningCounts, table: WindowCounts, options: Options) -> Sample | None:
    """Return a sample from all over the data, if ``table`` shows that ours does not stand for it."""
    data = None if sample.is_whole else more_typical(sample.data, counts.spread, table)
    return None if data is None else Sample.of(data, False, options.cv, deepcopy(options.rng))


def solve_and_refine(training: Training, table: WindowCounts) -> dict[str, Any]:
    """Steps 5 and 6: turn the total counts into a model, and return the learner's fitted attributes."""
    method, sample, settings, counts, reserve = training
    options, f = method.options, counts.scheme.f
    assert settings is not None
    n_events = sample.data.sequences.lengths.max() + options.terminates
    if sample.is_whole and (options.test_length or 0) > n_events:
        raise Unsupported(f"Lower test_length: no sequence has more than {n_events} events.")
    closed_form = method.solve(table, settings, counts.size / counts.scheme.thinning / sample.size)
    closed_form = closed_form._replace(model=with_importances(closed_form.model, *sample.data))
    model, f = (closed_form.model, f) if reserve is None else refine(closed_form, method, reserve, sample, f)
    attributes, (sequences, weights) = describe(model, closed_form, options, f), reserve or sample.data

    def fit_blind(blind_f: StateFunction | None, steady: Sequences) -> SequenceModel:
        blind_f = None if options.chooses_f else blind_f
        plain = replace(options, rank=None, n_relevant=None, basis=Basis(), prefixes=False)
        blind = Whitened(plain).using(f=blind_f, chooses_f=blind_f is None)
        return fit(blind, InMemory(steady, weights))[0]["model_"]

    return attributes | {"model_": with_outlook(model, f, sequences, fit_blind)}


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


def _shorter(options: Options, windows: WindowShape) -> WindowShape | None:
    """Return the next shorter window, if the options leave a length open."""
    history = options.history_length is None and windows.history > 1
    test = options.test_length is None and windows.test > 1
    if history and (windows.history > windows.test or not test):
        return windows._replace(history=windows.history - 1)
    return windows._replace(test=windows.test - 1) if test else None
