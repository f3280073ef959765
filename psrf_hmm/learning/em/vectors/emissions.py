"""Emissions of rows: several channels side by side, and their E-step."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.kernels.hmm.densities import IMPOSSIBLE
from psrf_hmm.learning.em.family import Family, Parameters
from psrf_hmm.learning.em.vectors.expectation import RowEStep
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.ragged import Sequences

_BLOCK = 2048  # rows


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

    def _joined(self, tables: list[Floats]) -> Floats:
        return tables[0] if len(tables) == 1 else np.hstack(tables)

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        return self._joined(self.each("maximise", [counts, prior]))

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        return self._joined(self.each("pooled_prior", [counts], strength))

    def flat_prior(self, counts: Floats, pseudocount: float) -> Floats:
        return self._joined(self.each("flat_prior", [counts], pseudocount))

    def learned_prior(self, counts: Floats) -> Floats:
        return self._joined(self.each("learned_prior", [counts]))

    def optimism(self, counts: Floats) -> float:
        return float(sum(self.each("optimism", [counts])))

    def extrapolate(self, before: Floats, after: Floats, momentum: float) -> Floats:
        return self._joined(self.each("extrapolate", [before, after], momentum))

    def jitter(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        return self._joined(self.each("jitter", [parameters], rng))

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        return self._joined(self.each("split", [counts], origins, is_twin, rng))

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
        rows = np.take(emissions.rows, self.rows, axis=0)
        self._known = None if known is None else known[self.rows]
        self._base = sum(part.base(rows, self.row_weights) for part in emissions.parts)
        self._direct, self._tabled = [], []
        varies, is_complete = np.zeros(emissions.width, bool), ~np.isnan(self.row_weights @ rows)
        for part, span in zip(emissions.parts, emissions.spans, strict=True):
            if direct := part.direct(rows):
                self._direct.append((direct, span))
            else:
                self._tabled.append((part, span))
                varies[span] = ~part.always_one(is_complete)
        # Each statistic's column in the table. Those that are 1 in every row share the first.
        self._places, n_columns = np.cumsum(varies) * varies, 1 + int(varies.sum())
        check_memory(
            8 * len(rows) * n_columns,
            f"EM with {n_columns:,} statistics for each of {len(rows):,} rows",
            "Use fewer rows, columns or categories.",
        )
        table = np.empty((len(rows), n_columns))
        for first in range(0, len(rows), _BLOCK):
            block = slice(first, first + _BLOCK)
            table[block, 0] = 1.0
            for part, span in self._tabled:
                table[block, self._places[span][varies[span]]] = part.statistics(rows[block])[:, varies[span]]
        self._set_statistics(table)

    @property
    def n_statistics(self) -> int:
        return self._emissions.width

    def emission_nanoseconds(self, n_states: int) -> float:
        tabled = len(self.rows) * n_states * (3 + 0.2 * self.n_symbols)
        others = sum(direct.nanoseconds(n_states) for direct, _ in self._direct)
        return 2e5 + 5e4 * len(self._emissions.parts) + tabled + others

    def _run(self, model: Parameters, wants_counts: bool) -> tuple[float, Floats]:
        k, others = model.n_states, [d.log_likelihoods(model.emissions[:, span]) for d, span in self._direct]
        if self._known is not None:
            known = self._known[:, None]
            others.append(np.where((known < 0) | (known == np.arange(k)), 0.0, IMPOSSIBLE))
        if others:
            self._others = sum(others[1:], others[0])
        if self._direct:
            self._posteriors = np.empty((len(self.rows), k))
        value, sums = super()._run(model, wants_counts)
        return value + self._base, sums

    def _emission_table(self, model: Parameters) -> Floats:
        table = np.zeros((self.n_symbols, model.n_states))
        for part, span in self._tabled:
            np.add.at(table, self._places[span], part.coefficients(model.emissions[:, span]).T)
        return table

    def _emission_counts(self, model: Parameters, sums: Floats) -> Floats:
        counts = sums.T.take(self._places, axis=1)
        for direct, span in self._direct:
            counts[:, span] = direct.counts(model.emissions[:, span], cast(Floats, self._posteriors))
        return counts
