"""All that a spectral learner keeps of its data: the counts, and a sample on which to choose settings."""

import warnings
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from psrf_hmm.errors import InputError, PsrfWarning, TooLargeError
from psrf_hmm.hankel.counted.adding import Scheme
from psrf_hmm.hankel.counted.running import OverBudget, RunningCounts
from psrf_hmm.hankel.counted.windows import (
    WindowCounts,
    WindowShape,
    check_windows,
    count_windows,
    most_windows,
    window_bytes,
)
from psrf_hmm.kernels.psr.counting import N_MARKS
from psrf_hmm.learning.spectral.closed_form import ClosedForm, choose_recipe, solve
from psrf_hmm.learning.spectral.methods.whitened import check_rank, operator_bytes
from psrf_hmm.learning.spectral.options import Request
from psrf_hmm.learning.spectral.solving import Recipe
from psrf_hmm.learning.spectral.streaming.corpus import Corpus
from psrf_hmm.learning.spectral.streaming.samples import Head
from psrf_hmm.limits import memory_limit
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.splitting import Weighted, head
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.rebinding import bind_on, identical

SAMPLE_POSITIONS = 250_000
RESERVE_POSITIONS = 2_000_000
BUDGET = 2e9  # bytes, for the counts of windows whose lengths are ours to choose
_TOLERANCE = 0.005  # of the held-out loss, which shorter windows may cost
_UNLIKE = 0.25  # total variation, between the shares of the symbols in the sample and in all the data
_PROBE_TOKENS = 2**22
_MOST_SHUFFLED = 2**23  # sequences; a shuffle takes memory for each


class Job(NamedTuple):
    """A learner's settings at one call. ``f`` is not bound, and ``rng`` is never advanced."""

    request: Request
    f: StateFunction | None
    rng: np.random.Generator
    n_threads: int


class Choice(NamedTuple):
    """The result of a search, and the generator as the search left it."""

    recipe: Recipe
    rng: np.random.Generator


@dataclass(frozen=True, eq=False)
class Tally:
    """Counts, and the samples that go with them. It never changes, so a failure loses nothing.

    Attributes
    ----------
    sample : Head
        For choosing settings.
    reserve : Head or None
        A larger sample, for ``refine``.
    choice : Choice or None
        It holds while the job, the sample and the alphabet stay the same.
    is_bound : bool
        False while f is bound to less data than the sample now has.
    """

    job: Job
    counts: RunningCounts
    sample: Head
    reserve: Head | None = None
    choice: Choice | None = None
    is_bound: bool = True

    @property
    def alphabet(self) -> Alphabet:
        return self.counts.scheme.alphabet

    def recounted(self, scheme: Scheme) -> "Tally":
        """Count again by another scheme. The sample must be all the data."""
        counts = RunningCounts(scheme)
        if self.sample.pieces:
            counts = counts.add(*self.sample.joined(scheme.alphabet))
        return replace(self, counts=counts, choice=None)

    def rebound(self, sample: Head) -> "Tally":
        """Bind f to ``sample``, and count again if that changes it. Our own sample must be all the data."""
        scheme, bound = self.counts.scheme, replace(self, is_bound=True)
        f = self.job.f and bind_on(self.job.f, sample.joined(self.alphabet).sequences)
        return bound if identical(f, scheme.f) else bound.recounted(scheme._replace(f=f))

    def chosen(self) -> tuple["Tally", Choice]:
        """Return the tally ready to solve, with f bound and one table, and the choice of every setting."""
        tally = self if self.is_bound else self.rebound(self.sample)
        (request, _, rng, n_threads), (alphabet, shape, f, _) = tally.job, tally.counts.scheme
        _check_test_length(request, tally.counts.longest)
        choice = tally.choice
        if choice is None:
            rng, sample = deepcopy(rng), tally.sample.joined(alphabet)
            choice = Choice(
                choose_recipe(_with_windows(request, shape), *sample, f, rng, n_threads).recipe, rng
            )
        return replace(tally, counts=tally.counts.compacted(), choice=choice), choice

    def solve(self, recipe: Recipe) -> ClosedForm:
        size = self.counts.size / self.counts.scheme.thinning
        request, counted, sample = self.job.request, self.counts.total(), self.sample.joined(self.alphabet)
        if request.rank is None and not (self.sample.is_whole or request.prefixes):
            _warn_if_unlike(sample, counted)
        return solve(request, counted, recipe, sample, size)


def start_tally(job: Job, corpus: Corpus, budget: float) -> Tally:
    """Choose the windows that the job leaves open, and count. Such counts keep within ``budget``."""
    request, rng = job.request, deepcopy(job.rng)
    check_rank(len(corpus.alphabet), request.rank or 1, corpus.n_positions)
    shape = WindowShape(request.history_length or 1, request.test_length or 1, request.prefixes)
    is_given = bool(request.history_length and request.test_length)
    sample = _sample(corpus, SAMPLE_POSITIONS, None if is_given else rng)  # Files are often sorted.
    data = sample.joined(corpus.alphabet)
    check_growth(data, corpus.n_positions, shape)
    f, choice = job.f and bind_on(job.f, data.sequences, corpus.everything), None
    scheme = Scheme(corpus.alphabet, shape, f)
    if is_given:
        counts = corpus.count(RunningCounts(scheme), job.n_threads)
    else:
        counts, choice = _count_within(job._replace(rng=rng), corpus, data, scheme, budget)
    reserve = _sample(corpus, RESERVE_POSITIONS, deepcopy(job.rng)) if request.refine else None
    return Tally(job, counts, sample, reserve, choice)


def _count_within(
    job: Job, corpus: Corpus, sample: Weighted, scheme: Scheme, budget: float
) -> tuple[RunningCounts, Choice]:
    """Choose windows and count. Past the budget, shorten them if that costs little, or thin the data."""

    def search(request: Request) -> tuple[float, Choice]:
        rng = deepcopy(job.rng)  # Every search holds out the same data.
        loss, recipe = choose_recipe(request, *sample, scheme.f, rng, job.n_threads)
        return loss, Choice(recipe, rng)

    (least, choice), thinning = search(job.request), 1
    while True:
        # The operators share the budget, and their rank may yet grow by half.
        room = max(budget - operator_bytes(len(scheme.alphabet), 1.5 * choice.recipe.rank), budget / 2)
        empty = RunningCounts(scheme._replace(shape=choice.recipe.shape, thinning=thinning), room)
        try:
            counts = corpus.count(empty, job.n_threads)
            break
        except OverBudget:
            shorter = _shorter(job.request, choice.recipe.shape) if thinning == 1 else None
        loss, other = search(_with_windows(job.request, shorter)) if shorter else (np.inf, choice)
        if loss <= least * (1 + _TOLERANCE):
            choice = other
        elif (thinning := 2 * thinning) > corpus.n_positions:
            raise TooLargeError(f"The sums of f take more than {budget / 1e9:.3g} GB. Make f shorter.")
    if thinning > 1:
        warnings.warn(
            f"One position in {thinning:,} was counted, evenly through the data, to keep the counts within "
            f"{budget / 1e9:.3g} GB. A learner that is given history_length and test_length counts them all.",
            PsrfWarning,
            stacklevel=2,
        )
    return replace(counts, budget=np.inf), choice


def _with_windows(request: Request, shape: WindowShape) -> Request:
    return request._replace(history_length=shape.history, test_length=shape.test)


def check_growth(sample: Weighted, n_positions: int, shape: WindowShape) -> None:
    """Refuse, before counting, windows that ``n_positions`` like the sample would have too many of."""
    n_symbols = len(sample.sequences.alphabet)
    check_windows(most_windows(sample.sequences.n_positions, n_symbols, shape), shape)
    most = most_windows(n_positions, n_symbols, shape)
    if window_bytes(most, shape) > memory_limit():
        probe = head(*sample, _PROBE_TOKENS // shape.width).sequences
        counts = count_windows(probe, np.ones(len(probe)), shape).counts
        # Their number grows as a power of the data, which is the share of them that were seen once.
        growth = (n_positions / probe.n_positions) ** (np.sum(counts == 1) / max(len(counts), 1))
        check_windows(min(most, round(len(counts) * growth)), shape)


def _sample(corpus: Corpus, limit: int, rng: np.random.Generator | None) -> Head:
    """Return all the data if it is within ``limit``, and else random sequences or the first ones."""
    count = min(corpus.n_sequences, limit)
    if rng is None or corpus.n_positions <= limit:
        order = np.arange(count)
    elif corpus.n_sequences <= _MOST_SHUFFLED:
        order = rng.permutation(corpus.n_sequences)[:count]
    else:
        order = rng.choice(corpus.n_sequences, count, replace=False)
    return Head(limit, corpus.n_positions, ((corpus.take(order, limit), False),))


def _warn_if_unlike(sample: Weighted, counted: WindowCounts) -> None:
    """Sorted or drifting data can give a rank that suits only its beginning."""
    sequences, n_symbols = sample.sequences, len(counted.alphabet)
    ours, theirs = (
        np.bincount(codes + N_MARKS, weights, N_MARKS + n_symbols)[N_MARKS:]
        for codes, weights in (
            (sequences.codes, np.repeat(sample.weights, sequences.lengths)),
            (counted.tokens[:, counted.shape.history], counted.counts),
        )
    )
    if not (ours.any() and theirs.any()):
        return
    distance = np.abs(ours / ours.sum() - theirs / theirs.sum()).sum() / 2
    if distance > _UNLIKE + np.sqrt(n_symbols / len(sequences.codes)):  # The root bounds chance.
        warnings.warn(
            f"The rank was chosen on {sequences.n_positions:,} positions whose symbols are unlike those of "
            "the whole data, so it may be far too low. Shuffle the sequences, or give rank.",
            PsrfWarning,
            stacklevel=2,
        )


def _shorter(request: Request, shape: WindowShape) -> WindowShape | None:
    """Return the next shorter window, if the request leaves one open."""
    history = request.history_length is None and shape.history > 1
    test = request.test_length is None and shape.test > 1
    if history and (shape.history > shape.test or not test):
        return shape._replace(history=shape.history - 1)
    return shape._replace(test=shape.test - 1) if test else None


def _check_test_length(request: Request, longest: int) -> None:
    if (request.test_length or 0) > (n_events := longest + request.terminates):
        raise InputError(
            f"test_length is {request.test_length}, but no sequence has more than {n_events} events. "
            "Lower it."
        )
