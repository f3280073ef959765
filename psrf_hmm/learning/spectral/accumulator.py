"""What a learner keeps between chunks, and how a chunk or another learner's counts are added to that."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.hankel.counted.running import RunningCounts, Scheme
from psrf_hmm.hankel.counted.spread import MOST_PIECES, Piece, joined
from psrf_hmm.hankel.counted.windows import WindowShape, check_growth
from psrf_hmm.learning.sources.base import InMemory
from psrf_hmm.learning.spectral import fit
from psrf_hmm.learning.spectral.methods.base import Method
from psrf_hmm.learning.spectral.methods.whitened_solver import check_rank
from psrf_hmm.learning.spectral.options import Options, Settings
from psrf_hmm.learning.spectral.search import Sample
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.joining import check_alike
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.repeats import ending_with, lightened, tallied
from psrf_hmm.sequences.splitting import Weighted, head, size_of
from psrf_hmm.state.chunks import bind_on, same_function, widened

_PROBE_POSITIONS = 1000
_AFRESH = "Set it back, or start again with fit or with a new learner."


@dataclass(frozen=True, eq=False)
class Head:
    """The first ``limit`` of the ``n_positions`` that have come so far. Gaps do not count."""

    limit: int
    n_positions: int = 0
    pieces: tuple[Piece, ...] = ()

    @property
    def is_whole(self) -> bool:
        return self.n_positions <= self.limit

    def add(self, data: Weighted, continues: bool = False) -> "Head":
        """Return the head after more data, whose alphabet has all the labels so far."""
        if not self.is_whole or not len(data.sequences):
            return self
        continues = continues and bool(self.pieces)
        piece = head(*data, self.limit - self.n_positions + 1)
        n_positions = self.n_positions + size_of(data.sequences) - continues
        grown = Head(self.limit, n_positions, (*self.pieces, Piece(piece, continues=continues)))
        if len(grown.pieces) < MOST_PIECES and grown.is_whole:
            return grown
        return replace(grown, pieces=(Piece(grown.joined(data.sequences.alphabet)),))

    def then(self, other: "Head", alphabet: Alphabet) -> "Head":
        """Return the head of our data followed by the other's."""
        if not self.is_whole or not other.pieces:
            return self
        n_positions = self.n_positions + other.n_positions
        if not other.is_whole:  # What it has dropped is lost, even if our limit is higher.
            n_positions = max(n_positions, self.limit + 1)
        return replace(self.add(other.joined(alphabet)), n_positions=n_positions)

    def joined(self, alphabet: Alphabet) -> Weighted:
        return head(*joined(self.pieces, alphabet), self.limit)

    def as_in_fit(self, alphabet: Alphabet) -> Weighted:
        """Return the data, with equal rows merged if it is all that there is."""
        data = self.joined(alphabet)
        return Weighted(*tallied(*data)) if self.is_whole else data

    def divided(self, divisor: float) -> "Head":
        """Return the head with every weight divided by this."""
        lighter = (
            Piece(Weighted(rows, lightened(weights, divisor)), rate, continues)
            for (rows, weights), rate, continues in self.pieces
        )
        return replace(self, pieces=tuple(lighter))

    def check_alike(self, sequences: Sequences) -> None:
        """Refuse data whose columns are not those of the data so far."""
        check_alike([*(piece.data.sequences for piece in self.pieces), sequences])


@dataclass(frozen=True, eq=False)
class Accumulator:
    """The steps of ``fit``, with counts that grow. It never changes, so a failed call loses nothing.

    Attributes
    ----------
    sample : Head
        The beginning of the data, on which settings are chosen.
    reserve : Head or None
        A longer stretch from the beginning of the data, on which ``refine`` trains.
    selected : (Settings, Generator) or None
        The settings, and the random generator's state after they were chosen. Both are dropped
        when the options, the sample or the alphabet change.
    is_chosen : bool
        False while f and the window lengths come from less data than the sample has.
    """

    method: Method
    counts: RunningCounts
    sample: Head
    reserve: Head | None = None
    selected: tuple[Settings, np.random.Generator] | None = None
    is_chosen: bool = True

    @classmethod
    def begin(cls, method: Method, sequences: Sequences, weights: Floats) -> "Accumulator":
        """Count a first chunk. Settings are selected now only if the window lengths depend on them."""
        options, data = method.options, InMemory.tallied(sequences, weights)
        sample = fit.draw_sample(data, options)
        f = fit.bind(options.f, sample, data)
        settings = None
        if options.chooses_f or not options.has_windows:
            f, settings = fit.choose(method, sample, f)
        windows = options.windows() if settings is None else settings.windows
        counts = RunningCounts(Scheme(data.alphabet, windows, f))
        counts = counts if sample.is_whole else data.count(counts, options.n_threads)
        training = fit.Training(method, sample, settings, counts, fit.draw_reserve(data, options))
        return cls.resume(training, data.last if sample.is_whole else None)

    @classmethod
    def resume(cls, training: fit.Training, last: Sequences | None) -> "Accumulator":
        """Go on from a fit. If its sample is all the data, that is counted, ending with the row ``last``."""
        method, (data, _, _, rng), settings, counts, reserve = training
        if last is not None:  # It was merged with the rows equal to it, and only it may go on.
            data = Weighted(*ending_with(data.as_one, last)._without_weights())
            counts, reserve = RunningCounts(counts.scheme).add(*data), reserve and data
        return cls(
            method,
            counts,
            Head(fit.SAMPLE_POSITIONS, counts.position, (Piece(data),)),
            reserve and Head(fit.REFINEMENT_POSITIONS, counts.position, (Piece(reserve),)),
            settings and (settings, rng),
        )

    @property
    def alphabet(self) -> Alphabet:
        return self.counts.scheme.alphabet

    def solve(self) -> tuple[dict[str, Any], fit.Training, "Accumulator"]:
        """Return the fitted attributes, their training, and an accumulator that keeps what was selected."""
        ready = self if self.is_chosen else self.rechosen(self.sample)
        options, counts, (alphabet, windows, f, _) = (
            ready.method.options,
            ready.counts.compacted(),
            ready.counts.scheme,
        )
        data, select = ready.sample.as_in_fit(alphabet), ready.method.with_windows(windows).select
        if ready.selected is None:
            sample = Sample.of(data, ready.sample.is_whole, options.cv, deepcopy(options.rng))
            settings = select(sample, f)
        else:
            settings, sample = ready.selected[0], Sample(data, ready.sample.is_whole, [], ready.selected[1])
        ready, table = replace(ready, counts=counts, selected=(settings, sample.rng)), counts.total()
        if typical := fit.redraw(sample, counts, table, options):  # The data cannot be counted again.
            sample, settings = typical, select(typical, f)
        reserve = None if ready.reserve is None else ready.reserve.as_in_fit(alphabet)
        training = fit.Training(ready.method, sample, settings, counts, reserve)
        return fit.solve_and_refine(training, table), training, ready

    def divided(self, divisor: float) -> "Accumulator":
        """Return the accumulator with every weight divided by this."""
        if divisor == 1:
            return self
        reserve = self.reserve and self.reserve.divided(divisor)
        return Accumulator(
            self.method,
            self.counts.divided(divisor),
            self.sample.divided(divisor),
            reserve,
            None,
            self.is_chosen,
        )

    def recounted(self, scheme: Scheme) -> "Accumulator":
        """Count again by another scheme. The sample must be all the data."""
        counts = RunningCounts(scheme, part_positions=self.counts.part_positions)
        if self.sample.pieces:
            counts = counts.add(*self.sample.joined(scheme.alphabet))
        return replace(self, counts=counts, selected=None)

    def rechosen(self, sample: Head) -> "Accumulator":
        """Choose f and any open windows on ``sample``, and count again if they change.

        Our own sample must be all the data.
        """
        scheme, options, selected = self.counts.scheme, self.method.options, None
        data = sample.as_in_fit(self.alphabet)
        f = None if options.f is None else bind_on(options.f, data.as_one)
        if options.chooses_f or not options.has_windows:
            drawn = Sample.of(data, sample.is_whole, options.cv, deepcopy(options.rng))
            f, settings = fit.choose(self.method, drawn, f)
            selected = settings, drawn.rng
        shape, chosen = selected[0].windows if selected else scheme.shape, replace(self, is_chosen=True)
        if shape != scheme.shape or not same_function(f, scheme.f):
            chosen = chosen.recounted(scheme._replace(shape=shape, f=f))
        return replace(chosen, selected=selected or chosen.selected)


def empty_like(kept: Accumulator, method: Method) -> Accumulator:
    """Return an empty accumulator, for another learner's method, with the same scheme."""
    _check_agreement(method, kept, "Give both learners the same.")
    return Accumulator(method, RunningCounts(kept.counts.scheme), Head(kept.sample.limit))


def with_method(kept: Accumulator, method: Method, alphabet: Alphabet) -> Accumulator:
    """Return the accumulator for the learner's present settings, and for an alphabet that may have grown."""
    _check_agreement(method, kept, _AFRESH)
    reserve, sample = kept.reserve if method.options.refine else None, kept.sample
    if method.options.refine and reserve is None:  # Of the data so far, only the sample is left.
        reserve = Head(fit.REFINEMENT_POSITIONS, min(sample.n_positions, sample.limit), sample.pieces)
    selected = kept.selected if method == kept.method else None
    return _widened(replace(kept, method=method, reserve=reserve, selected=selected), alphabet)


def add_chunk(kept: Accumulator, sequences: Sequences, continues: bool) -> Accumulator:
    """Return the accumulator with more sequences, which are in its alphabet."""
    data = Weighted(*sequences._without_weights())
    kept.sample.check_alike(sequences)
    sample = kept.sample.add(data, continues)
    check_rank(len(kept.alphabet), kept.method.options.rank or 1, sample.n_positions)
    check_growth(head(*data, sample.limit).sequences, sequences.n_positions, kept.counts.scheme.shape)
    kept = _before_growing(kept, sample)
    counts = kept.counts.add(*data, continues, kept.method.options.n_threads)
    reserve = kept.reserve and kept.reserve.add(data, continues)
    return replace(kept, counts=counts, sample=sample, reserve=reserve)


def merged(ours: Accumulator, theirs: Accumulator) -> Accumulator:
    """Return the accumulator of our data followed by theirs. Ours already has the labels of both."""
    alphabet = ours.alphabet
    _check_agreement(ours.method, theirs, "Give both learners the same.")
    _check_windows(theirs.method.options, ours.counts.scheme.shape, "Give both learners the same.")
    theirs = _widened(theirs, alphabet)
    ours.sample.check_alike(theirs.sample.joined(alphabet).sequences)
    sample = ours.sample.then(theirs.sample, alphabet)
    ours = _before_growing(ours, sample)
    if difference := _difference(ours.counts.scheme, theirs):
        if theirs.sample.is_whole:
            theirs = theirs.recounted(ours.counts.scheme)
        elif ours.sample.is_whole:
            ours = ours.recounted(theirs.counts.scheme)
        else:
            raise InputError(f"The two learners' counts do not add up, because {difference}")
    reserve = ours.reserve and ours.reserve.then(theirs.reserve or theirs.sample, alphabet)
    return replace(ours, counts=ours.counts.then(theirs.counts), sample=sample, reserve=reserve)


def _before_growing(kept: Accumulator, sample: Head) -> Accumulator:
    """Put off choosing f and the windows until the sample is full, since its data can be counted again."""
    if sample is kept.sample:
        return kept
    kept = replace(kept, selected=None, is_chosen=False)
    return kept if sample.is_whole else kept.rechosen(sample)


def _widened(kept: Accumulator, alphabet: Alphabet) -> Accumulator:
    scheme, given = kept.counts.scheme, kept.method.options.f
    if alphabet == scheme.alphabet:
        return kept
    if kept.method.options.chooses_f:
        given = scheme.f
    if lost := [label for label in scheme.alphabet if label not in alphabet]:
        raise InputError(
            f"{lost[0]!r} is in the alphabet of the counts, but not in alphabet=. List it there."
        )
    f = None if given is None or scheme.f is None else widened(given, scheme.f, alphabet)
    if f is not None or given is None:
        return replace(
            kept, counts=kept.counts.widened(scheme._replace(alphabet=alphabet, f=f)), selected=None
        )
    if not kept.sample.is_whole:
        new = [label for label in alphabet if label not in scheme.alphabet] or alphabet
        raise InputError(
            f"The symbol {new[0]!r} is new, and {given!r} was bound to an alphabet without it. Start again, "
            "and list every symbol in the learner's alphabet=."
        )
    sample = kept.sample.joined(alphabet).as_one if kept.sample.pieces else Sequences([], [0], alphabet)
    return kept.recounted(scheme._replace(alphabet=alphabet, f=bind_on(given, sample)))


def _check_agreement(method: Method, kept: Accumulator, remedy: str) -> None:
    """Refuse settings that differ from those with which the counts were taken."""
    options, counted = method.options, kept.method.options
    _check_windows(options, kept.counts.scheme.shape, remedy)
    if options.terminates != counted.terminates:
        raise InputError(
            f"terminates is {options.terminates} here, but {counted.terminates} in the counts. {remedy}"
        )
    if options.chooses_f != counted.chooses_f:
        ours, theirs = ("auto" if each.chooses_f else each.f for each in (options, counted))
        raise InputError(f"f is {ours!r} here, but {theirs!r} in the counts. {remedy}")
    if same_function(options.f, counted.f):
        return
    probe = _probe(kept)
    if (
        options.f is None
        or counted.f is None
        or not same_function(options.f.bind(probe), counted.f.bind(probe), probe)
    ):
        raise InputError(f"f is {options.f!r} here, but a different {counted.f!r} in the counts. {remedy}")


def _check_windows(options: Options, shape: WindowShape, remedy: str) -> None:
    names = ("windows", "prefixes")
    for name, given, counted in (
        ("history_length", options.history_length, shape.history),
        ("test_length", options.test_length, shape.test),
        ("statistics", names[options.prefixes], names[shape.prefixes]),
    ):
        if given not in (None, counted):
            raise InputError(f"{name} is {given!r}, but the counts were taken with {counted!r}. {remedy}")


def _difference(scheme: Scheme, theirs: Accumulator) -> str | None:
    _, shape, f, thinning = theirs.counts.scheme
    if scheme.shape != shape:
        return (
            f"they chose windows of {scheme.shape[:2]} and {shape[:2]}. Give both the same "
            "history_length and test_length."
        )
    if scheme.thinning != thinning:
        return "they counted different shares of their data. Give both history_length and test_length."
    if theirs.method.options.chooses_f and not same_function(scheme.f, f):
        return (
            f"each chose an f for its own data: {scheme.f!r} and {f!r}. Give both the same f, such as the "
            "f_ of a fit to a sample, or use PSR."
        )
    if scheme.f is not None and f is not None and not same_function(scheme.f, f, _probe(theirs)):
        return (
            f"each fitted f to its own data: {scheme.f!r} and {f!r}. Give f its cap= or cells=, or give both "
            "the same f.bind(sample)."
        )
    return None


def _probe(kept: Accumulator) -> Sequences:
    return head(*kept.sample.joined(kept.alphabet), _PROBE_POSITIONS).sequences
