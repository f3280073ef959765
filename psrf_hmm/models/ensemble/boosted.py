"""A mixture whose predictions are corrected by boosted trees that read a state function."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel, tilt
from psrf_hmm.models.ensemble.trees import Trees, restore_trees
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.stepping import first_positions, last_positions
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import FeatureBatch, FeaturePlan
from psrf_hmm.storage.records import Fields, Record, Writer

_CELLS_AT_ONCE = 2**22


class BoostedModel(TiltedModel):
    """A ``TiltedModel`` to whose log-probabilities trees add, having seen them and the table of f.

    Attributes
    ----------
    mixture, projection, components, weights
        As for ``TiltedModel``. The projection holds f, and may use none of its entries.
    trees : Trees
    importances : mapping of name to float
        Each column's share of the trees' gain on the training data, largest first. Unused ones are left out.
    """

    _record_kind = "boosted"
    trees: Trees
    importances: Mapping[str, float]

    def __init__(
        self, mixture: MixtureModel, projection: Projection, trees: Trees, importances: Mapping[str, float]
    ) -> None:
        super().__init__(mixture, projection)
        self._set(trees=trees, importances=dict(importances))

    @property
    def n_parameters_(self) -> int:
        return super().n_parameters_ + len(self.trees.values)

    def next_distribution(self, state: tuple[Any, Any]) -> Floats:
        """Return the probability of each label, then of the end if the model terminates."""
        row = self.projection.f._table_row(state[1])
        return self._boosted(super().next_distribution(state)[None], row[None])[0]

    def _boosted(self, distributions: Floats, table: Floats) -> Floats:
        return tilt(distributions, self.trees.shifts(table, distributions))

    @property
    def _cost(self) -> float:
        return super()._cost + 5.0 * len(self.trees.roots)

    def _corrected(self, distributions: Floats, f: FeatureBatch) -> Floats:
        return self._boosted(super()._corrected(distributions, f), f.table())

    @cached_property
    def _course(self) -> FeaturePlan:
        return FeaturePlan(self.projection.f, self.alphabet_, with_table=True)

    def _tables(self, sequences: Sequences) -> Iterator[tuple[Sequences, Floats]]:
        """Yield runs of whole sequences with their table, which for all of them might not fit in memory."""
        f = self.projection.f
        runs = first_positions(sequences) * len(self._course.table_slots) // _CELLS_AT_ONCE
        starts = np.flatnonzero(np.diff(runs, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(sequences)], strict=False):
            yield (run := sequences[start:stop]), f._table(run).values

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        tables, rows = (table for _, table in self._tables(sequences)), None
        for block in super()._distribution_blocks(sequences, size):
            rows = next(tables) if rows is None else rows
            while len(rows) < len(block):
                rows = np.vstack([rows, next(tables)])
            yield self._boosted(block, rows[: len(block)])
            rows = rows[len(block) :]

    def _final_distributions(self, sequences: Sequences) -> Floats:
        distributions = super()._final_distributions(sequences)
        rows = [table[last_positions(run)] for run, table in self._tables(sequences)]
        return self._boosted(distributions, np.vstack(rows)) if rows else distributions

    def __repr__(self) -> str:
        return f"BoostedModel({self.mixture!r}, f={self.projection.f!r}, {len(self.trees.roots)} trees)"

    def _to_record(self, writer: Writer) -> Fields:
        importances = [{"name": name, "share": share} for name, share in self.importances.items()]
        return {**super()._to_record(writer), "trees": self.trees._asdict(), "importances": importances}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        tilted = TiltedModel._from_record(record)
        f, n_events = tilted.projection.f, tilted.projection.weights.shape[1]
        trees = restore_trees(record.part("trees"), len(f._table_row(f.initial())), n_events)
        importances = {part.value("name", str): part.number("share") for part in record.parts("importances")}
        return cls(tilted.mixture, tilted.projection, trees, importances)
