"""Emissions of rows: several channels side by side, and their E-step."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.kernels.hmm.densities import IMPOSSIBLE
from psrf_hmm.learning.em.family import Family, Parameters
from psrf_hmm.learning.em.vectors.expectation import RowEStep
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.ragged import Sequences


class VectorEmissions:
    """The ``Emissions`` of independent channels. Parameters and counts hold those of each ``part`` in turn.

    ``rows`` is the table that codes index. Each part is a ``ChannelFamily`` with the M-step's methods.
    """

    def __init__(self, parts: list[Any], rows: Floats) -> None:
        self.parts, self.rows = parts, rows
        stops = np.cumsum([part.width for part in parts]).tolist()
        self.spans = [slice(stop - part.width, stop) for part, stop in zip(parts, stops, strict=True)]
        self.width: int = stops[-1]

    def each(self, method: str, tables: Iterable[Floats], *others: Any) -> list[Any]:
        """Call a method of every part, on its own columns of the ``tables``."""
        return [
            getattr(part, method)(*(table[..., span] for table in tables), *others)
            for part, span in zip(self.parts, self.spans, strict=True)
        ]

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        return np.hstack(self.each("maximise", [counts, prior]))

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        return np.hstack(self.each("pooled_prior", [counts], strength))

    def flat_prior(self, counts: Floats, pseudocount: float) -> Floats:
        return np.hstack(self.each("flat_prior", [counts], pseudocount))

    def learned_prior(self, counts: Floats) -> Floats:
        return np.hstack(self.each("learned_prior", [counts]))

    def optimism(self, counts: Floats) -> float:
        return float(sum(self.each("optimism", [counts])))

    def extrapolate(self, before: Floats, after: Floats, momentum: float) -> Floats:
        return np.hstack(self.each("extrapolate", [before, after], momentum))

    def jitter(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        return np.hstack(self.each("jitter", [parameters], rng))

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        return np.hstack(self.each("split", [counts], origins, is_twin, rng))

    def merge_losses(self, counts: Floats) -> Floats:
        return np.sum(self.each("merge_losses", [counts]), axis=0)


class VectorEStep(RowEStep):
    """The E-step of ``emissions``. ``known`` has the hidden state of each of their rows, or -1."""

    def __init__(
        self,
        emissions: VectorEmissions,
        known: Indices | None,
        family: Family,
        sequences: Sequences,
        weights: Floats,
        n_threads: int = 1,
    ) -> None:
        self._emissions = emissions
        super().__init__(family, sequences, weights, n_threads)
        rows, self._known = emissions.rows[self.rows], None if known is None else known[self.rows]
        self._base = float(self.row_weights @ sum(part.base(rows) for part in emissions.parts))
        self._direct, tables = [], [np.ones((len(rows), 1))]
        # Each statistic's column in the table. Those that are 1 in every row share the first.
        self._places, n_columns = np.zeros(emissions.width, np.int64), 1
        self._is_tabled = np.zeros(emissions.width, bool)
        for part, span in zip(emissions.parts, emissions.spans, strict=True):
            if direct := part.direct(rows):
                self._direct.append((direct, span))
                continue
            check_memory(
                24 * len(rows) * (n_columns + part.width),
                f"EM with {n_columns + part.width:,} statistics for each of {len(rows):,} distinct rows",
                "Use fewer rows, columns or categories.",
            )
            statistics = part.statistics(rows)
            varies = (statistics != 1).any(axis=0)
            tables.append(statistics[:, varies])
            self._places[span][varies], self._is_tabled[span] = n_columns + np.arange(varies.sum()), True
            n_columns += varies.sum()
        self._statistics = np.ascontiguousarray(np.hstack(tables))

    @property
    def n_statistics(self) -> int:
        return self._emissions.width

    def emission_nanoseconds(self, n_states: int) -> float:
        widths = np.array([span.stop - span.start for _, span in self._direct])
        per_cell = 1 + 0.1 * self._statistics.shape[1] + float((3 * widths**0.5 + 0.1 * widths).sum())
        return 4e4 * len(self._emissions.parts) + self.n_symbols * n_states * per_cell

    def _fill_likelihoods(self, model: Parameters, likelihoods: Floats) -> float:
        k, others = model.n_states, [d.log_likelihoods(model.emissions[:, span]) for d, span in self._direct]
        if self._known is not None:
            known = self._known[:, None]
            others.append(np.where((known < 0) | (known == np.arange(k)), 0.0, IMPOSSIBLE))
        coefficients = np.zeros((self._statistics.shape[1], k))
        for part, span in zip(self._emissions.parts, self._emissions.spans, strict=True):
            if self._is_tabled[span.start]:
                np.add.at(coefficients, self._places[span], part.coefficients(model.emissions[:, span]).T)
        summed = sum(others[1:], others[0]) if others else np.empty((0, 0))
        return self._base + self._fill(self._statistics, coefficients, summed, likelihoods)

    def _emission_counts(self, model: Parameters, posteriors: Floats) -> Floats:
        k = model.n_states
        found = [direct.counts(model.emissions[:, span], posteriors[:, :k]) for direct, span in self._direct]
        counts = np.ascontiguousarray(self._drain(self._statistics, posteriors, k)[self._places].T)
        for own, (_, span) in zip(found, self._direct, strict=True):
            counts[:, span] = own
        return counts
