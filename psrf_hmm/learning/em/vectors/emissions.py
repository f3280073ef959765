"""Emissions of rows: several channels side by side, and their E-step."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.kernels.hmm.densities import IMPOSSIBLE
from psrf_hmm.learning.em.family import Family, Parameters
from psrf_hmm.learning.em.vectors.base import Direct
from psrf_hmm.learning.em.vectors.expectation import RowEStep
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.ragged import Sequences

_BLOCK = 2048  # rows
# A direct E-step has much to do before its first row, so it gets this many at once.
_DIRECT_ROWS = 65_536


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

    def rounding_gain(self, parameters: Floats, counts: Floats) -> float:
        return float(sum(self.each("rounding_gain", [parameters, counts])))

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
        self._emissions, self._known = emissions, known
        self._direct: list[tuple[Any, slice]] = []
        self._tabled: list[tuple[Any, slice]] = []
        for part, span in zip(emissions.parts, emissions.spans, strict=True):
            (self._direct if part.direct(emissions.rows[:1]) else self._tabled).append((part, span))
        super().__init__(family, sequences, weights, n_threads, _DIRECT_ROWS if self._direct else 1)
        codes, row_weights = map(np.concatenate, zip(*self._sheets, strict=True))
        rows = np.take(emissions.rows, codes, axis=0)
        self._n_rows, self._n_own_sheets = len(rows), len(self._sheets)
        self._base = sum(part.base(rows, row_weights) for part in emissions.parts)
        self._varies, is_complete = np.zeros(emissions.width, bool), ~np.isnan(row_weights @ rows)
        for part, span in self._tabled:
            self._varies[span] = ~part.always_one(is_complete)
        # Each statistic's row of sums. Those that are always 1 share the first, and direct ones are last.
        self._columns = np.cumsum(self._varies) * self._varies
        self.n_symbols = self._n_tabled = 1 + int(self._varies.sum())
        for part, span in self._direct:
            self._columns[span] = self.n_symbols + np.arange(part.width)
            self.n_symbols += part.width
        check_memory(
            8 * len(rows) * self._n_tabled,
            f"EM with {self._n_tabled:,} statistics for each of {len(rows):,} rows",
            "Use fewer rows, columns or categories.",
        )
        self._sheet_directs: list[list[Direct]] = []
        self._prepare(self._short)

    @property
    def n_statistics(self) -> int:
        return self._emissions.width

    def emission_nanoseconds(self, n_states: int) -> float:
        tabled = self._n_rows * n_states * (3 + 0.2 * self._n_tabled)
        directs = chain.from_iterable(self._sheet_directs[: self._n_own_sheets])
        others = sum(direct.nanoseconds(n_states) for direct in directs)
        return 2e5 + 5e4 * len(self._emissions.parts) + tabled + others

    def _tabulate(self, rows: Indices) -> Floats:
        values, table = np.take(self._emissions.rows, rows, axis=0), np.ones((len(rows), self._n_tabled))
        self._sheet_directs.append([part.direct(values) for part, _ in self._direct])
        for first in range(0, len(rows), _BLOCK):
            block = slice(first, first + _BLOCK)
            for part, span in self._tabled:
                varies = self._varies[span]
                table[block, self._columns[span][varies]] = part.statistics(values[block])[:, varies]
        return table

    def _others(self, sheet: int, model: Parameters) -> Floats:
        rows, directs = self._sheets[sheet].rows, zip(self._sheet_directs[sheet], self._direct, strict=True)
        others = [direct.log_likelihoods(model.emissions[:, span]) for direct, (_, span) in directs]
        if self._known is not None:
            known = self._known[rows, None]
            others.append(np.where((known < 0) | (known == np.arange(model.n_states)), 0.0, IMPOSSIBLE))
        return sum(others[1:], others[0]) if others else np.empty((len(rows), 0))

    def _use_posteriors(self, sheet: int, model: Parameters, posteriors: Floats, sums: Floats) -> None:
        for direct, (_, span) in zip(self._sheet_directs[sheet], self._direct, strict=True):
            sums[self._columns[span], : model.n_states] += direct.counts(
                model.emissions[:, span], posteriors
            ).T

    def _run(self, model: Parameters, wants_counts: bool) -> tuple[float, Floats]:
        value, sums = super()._run(model, wants_counts)
        return value + self._base, sums

    def _emission_table(self, model: Parameters) -> Floats:
        table = np.zeros((self.n_symbols, model.n_states))
        for part, span in self._tabled:
            np.add.at(table, self._columns[span], part.coefficients(model.emissions[:, span]).T)
        return table

    def _emission_counts(self, model: Parameters, sums: Floats) -> Floats:
        return sums.T.take(self._columns, axis=1)
