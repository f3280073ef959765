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
from psrf_hmm.learning.spectral.automatic_f import choose_f
from psrf_hmm.learning.spectral.methods.base import Method
from psrf_hmm.learning.spectral.options import Settings
from psrf_hmm.learning.spectral.search import Sample
from psrf_hmm.learning.spectral.streaming.samples import Head
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.repeats import ending_with
from psrf_hmm.sequences.splitting import Weighted
from psrf_hmm.state.chunks import bind_on, identical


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
    is_bound : bool
        False while f is bound to less data than the sample has.
    """

    method: Method
    counts: RunningCounts
    sample: Head
    reserve: Head | None = None
    selected: tuple[Settings, np.random.Generator] | None = None
    is_bound: bool = True

    @classmethod
    def begin(cls, method: Method, sequences: Sequences, weights: Floats) -> "Accumulator":
        """Count a first chunk. Settings are selected now only if the window lengths depend on them."""
        options, data = method.options, InMemory.tallied(sequences, weights)
        sample = fit.draw_sample(data, options)
        f = fit.bind(options.f, sample, data)
        settings = None
        if options.chooses_f:
            f, settings = choose_f(method, sample)
        elif not options.has_windows:
            settings = method.select(sample, f)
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
        ready = self if self.is_bound else self.rebound(self.sample)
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

    def rebound(self, sample: Head) -> "Accumulator":
        """Bind or choose f on ``sample``, and count again if it changes. Our sample must be all the data."""
        scheme, given, bound = self.counts.scheme, self.method.options.f, replace(self, is_bound=True)
        options, data, selected = self.method.options, sample.as_in_fit(self.alphabet), None
        f = None if given is None else bind_on(given, data.as_one)
        if options.chooses_f:
            drawn = Sample.of(data, sample.is_whole, options.cv, deepcopy(options.rng))
            f, settings = choose_f(self.method.with_windows(scheme.shape), drawn)
            selected = settings, drawn.rng
        if not identical(f, scheme.f):
            bound = bound.recounted(scheme._replace(f=f))
        return replace(bound, selected=selected or bound.selected)
