"""What a learner keeps between chunks: the counts so far, and the samples that the other steps need."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.hankel.counted.running import RunningCounts
from psrf_hmm.hankel.counted.totals import Scheme
from psrf_hmm.learning.sources.base import InMemory
from psrf_hmm.learning.spectral import fit
from psrf_hmm.learning.spectral.methods.base import Method
from psrf_hmm.learning.spectral.options import Settings
from psrf_hmm.learning.spectral.search import Sample
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.joining import check_alike, join
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.repeats import ending_with, lightened, tallied
from psrf_hmm.sequences.splitting import Weighted, head, size_of
from psrf_hmm.state.chunks import bind_on, identical

_MOST_PIECES = 64


@dataclass(frozen=True, eq=False)
class Head:
    """The first ``limit`` positions of data in pieces, of ``n_positions`` so far. Gaps do not count."""

    limit: int
    n_positions: int = 0
    pieces: tuple[tuple[Weighted, bool], ...] = ()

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
        grown = Head(self.limit, n_positions, (*self.pieces, (piece, continues)))
        if len(grown.pieces) < _MOST_PIECES and grown.is_whole:
            return grown
        return replace(grown, pieces=((grown.joined(data.sequences.alphabet), False),))

    def then(self, other: "Head", alphabet: Alphabet) -> "Head":
        """Return the head of our data followed by the other's."""
        if not self.is_whole or not other.pieces:
            return self
        n_positions = self.n_positions + other.n_positions
        if not other.is_whole:  # What it has dropped is lost, even if our limit is higher.
            n_positions = max(n_positions, self.limit + 1)
        return replace(self.add(other.joined(alphabet)), n_positions=n_positions)

    def joined(self, alphabet: Alphabet) -> Weighted:
        whole: Sequences = join([(piece.as_one.recode(alphabet), goes_on) for piece, goes_on in self.pieces])
        return head(*whole._without_weights(), self.limit)

    def as_in_fit(self, alphabet: Alphabet) -> Weighted:
        """Return the data, with equal rows merged if it is all that there is."""
        data = self.joined(alphabet)
        return Weighted(*tallied(*data)) if self.is_whole else data

    def divided(self, divisor: float) -> "Head":
        """Return the head with every weight divided by this."""
        pieces = (
            (Weighted(rows, lightened(weights, divisor)), flag) for (rows, weights), flag in self.pieces
        )
        return replace(self, pieces=tuple(pieces))

    def check_alike(self, sequences: Sequences) -> None:
        """Refuse data whose columns are not those of the data so far."""
        check_alike([*(piece.sequences for piece, _ in self.pieces), sequences])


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
        if not sample.is_whole:
            counts = data.count(counts, options.n_threads)
        training = fit.Training(method, f, settings, sample, fit.draw_reserve(data, options), counts)
        return cls.resume(training, data.last if sample.is_whole else None)

    @classmethod
    def resume(cls, training: fit.Training, last: Sequences | None) -> "Accumulator":
        """Go on from a fit. ``last`` is its last row, which can go on even if it was merged."""
        method, f, settings, sample, reserve, counts = training
        data = sample.data
        if last is not None:
            data = Weighted(*ending_with(data.as_one, last)._without_weights())
            reserve = reserve and data
        if counts is None:
            assert settings is not None
            counts = RunningCounts(Scheme(data.sequences.alphabet, settings.windows, f))
        if sample.is_whole:
            counts = RunningCounts(counts.scheme).add(*data)
        return cls(
            method,
            counts,
            Head(fit.SAMPLE_POSITIONS, counts.position, ((data, False),)),
            None if reserve is None else Head(fit.REFINEMENT_POSITIONS, counts.position, ((reserve, False),)),
            None if settings is None else (settings, sample.rng),
        )

    @property
    def alphabet(self) -> Alphabet:
        return self.counts.scheme.alphabet

    def solve(self) -> tuple[dict[str, Any], "Accumulator"]:
        """Return the learner's fitted attributes, and an accumulator that remembers what was selected."""
        ready = self if self.is_chosen else self.rechosen(self.sample)
        method, (alphabet, windows, f, _) = ready.method, ready.counts.scheme
        data = ready.sample.as_in_fit(alphabet)
        if ready.selected is None:
            rng = deepcopy(method.options.rng)
            sample = Sample.of(data, ready.sample.is_whole, method.options.cv, rng)
            settings = method.with_windows(windows).select(sample, f)
        else:
            settings, rng = ready.selected
            sample = Sample(data, ready.sample.is_whole, [], rng)
        running = ready.counts.compacted()
        closed_form = fit.solve(method, fit.Counts.of(running), settings, sample)
        model: SequenceModel = closed_form.model
        if method.options.refine:
            model, f = fit.refine(
                closed_form, method, (ready.reserve or ready.sample).as_in_fit(alphabet), sample, f
            )
        return fit.describe(model, closed_form, method.options, f), replace(
            ready, counts=running, selected=(settings, rng)
        )

    def divided(self, divisor: float) -> "Accumulator":
        """Return the accumulator with every weight divided by this."""
        if divisor == 1:
            return self
        counts, tail = self.counts, self.counts.tail
        counts = replace(
            counts,
            tables=tuple(table.divided(divisor) for table in counts.tables),
            ending=tuple(table.divided(divisor) for table in counts.ending),
            tail=tail and tail._replace(weight=tail.weight / divisor),
            size=counts.size / divisor,
            spread=counts.spread.divided(divisor),
        )
        reserve = self.reserve and self.reserve.divided(divisor)
        return replace(
            self, counts=counts, sample=self.sample.divided(divisor), reserve=reserve, selected=None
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
        if shape != scheme.shape or not identical(f, scheme.f):
            chosen = chosen.recounted(scheme._replace(shape=shape, f=f))
        return replace(chosen, selected=selected or chosen.selected)
