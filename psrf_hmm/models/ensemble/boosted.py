"""A mixture whose predictions are corrected by boosted trees that read a state function.

The trees are flat arrays, which need no boosting library to load or to score.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices, frozen
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.kernels.trees import BLOCK, FEWEST_TOGETHER, LEAF, add_trees, add_trees_together
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel, tilt
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.stepping import first_positions
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state.batch import FeatureBatch, FeaturePlan
from psrf_hmm.storage.records import Fields, Record, Writer

_CELLS_AT_ONCE = 2**22
_LARGEST_LEAF = 1e6


class Trees(NamedTuple):
    """Trees that each add to the log-probability of one event.

    Attributes
    ----------
    roots, events : ndarray of shape (n_trees,)
        Each tree's first node, and the event that it corrects. Its nodes run up to the next tree's.
    columns : ndarray of shape (n_nodes,)
        The column of the table that a node tests, or -1 at a leaf. The column after the table's last is the
        event's log-probability before the trees.
    values : ndarray of shape (n_nodes,)
        A leaf's value, or the threshold of a test of a number.
    children : ndarray of shape (n_nodes, 3)
        The next node if the test holds, if it fails, and if the value is not known. All come after the node.
    code_offsets, codes : ndarray of shape (n_nodes + 1,) and (n_codes,)
        Each node's rising list of codes. The test is "one of these" or, with none, "at most the threshold".
    """

    roots: Indices
    events: Indices
    columns: Indices
    values: Floats
    children: Indices
    code_offsets: Indices
    codes: Floats

    def shifts(self, table: Floats, distributions: Floats) -> Floats:
        """Return what the trees add to the logarithms of ``distributions``, of shape (n_rows, n_events)."""
        with np.errstate(divide="ignore"):
            cells = np.ascontiguousarray(np.concatenate([table.T, np.log(distributions.T)]))
        shifts = np.zeros(distributions.shape[::-1])
        trees: Any = tuple(self)
        if len(table) < FEWEST_TOGETHER:
            add_trees(trees, cells, shifts)
        else:
            largest = int(np.diff(self.roots, append=len(self.columns)).max(initial=0))
            add_trees_together(trees, cells, shifts, zero_rows(largest, BLOCK))
        return shifts.T


def join_trees(parts: Sequence[Trees]) -> Trees:
    """Return the trees of one or more parts, with read-only arrays."""
    starts = offsets_of([len(part.columns) for part in parts])
    moved = [
        part._replace(
            roots=part.roots + start, children=part.children + start, code_offsets=np.diff(part.code_offsets)
        )
        for part, start in zip(parts, starts, strict=False)
    ]
    joined = Trees(*map(np.concatenate, zip(*moved, strict=True)))
    joined = joined._replace(code_offsets=offsets_of(joined.code_offsets))
    return Trees(*(frozen(array, array.dtype) for array in joined))


def restore_trees(record: Record, width: int, n_events: int) -> Trees:
    """Return the trees of a record, for a table of ``width`` columns. The kernel follows links unchecked."""
    roots, columns = (record.array(name, None, dtype=np.int64) for name in ("roots", "columns"))
    n_nodes = len(columns)
    trees = Trees(
        roots,
        record.array("events", len(roots), dtype=np.int64),
        columns,
        record.array("values", n_nodes),
        record.array("children", n_nodes, 3, dtype=np.int64),
        record.array("code_offsets", n_nodes + 1, dtype=np.int64),
        record.array("codes", None),
    )
    earliest, offsets = np.arange(1, n_nodes + 1) * (columns != LEAF), trees.code_offsets
    record.require((np.diff(roots, prepend=-1, append=n_nodes) > 0).all(), "roots are out of range")
    latest = np.append(roots, n_nodes)[roots.searchsorted(np.arange(n_nodes), "right")] - 1
    for name, array, low, high in (
        ("events", trees.events, 0, n_events - 1),
        ("columns", columns, LEAF, width),
        ("values", trees.values[columns == LEAF], -_LARGEST_LEAF, _LARGEST_LEAF),
        ("children", trees.children, earliest[:, None], np.where(columns == LEAF, n_nodes, latest)[:, None]),
        ("code_offsets", offsets, np.append(0, offsets[:-1]), len(trees.codes)),
    ):
        record.require(((array >= low) & (array <= high)).all(), f"{name} are out of range")
    record.require(offsets[-1] == len(trees.codes), "some codes belong to no node")
    falls = np.flatnonzero(trees.codes[1:] <= trees.codes[:-1]) + 1
    record.require(np.isin(falls, offsets).all(), "the codes of a node do not rise")
    return trees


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

    def _forest(self, f: FeatureBatch) -> Any:
        slots, shifts = (
            np.array(f.plan.table_slots, np.int64),
            np.zeros((self.projection.weights.shape[1], 1)),
        )
        cells = np.zeros((len(slots) + len(shifts), 1))
        return tuple(self.trees), f.memories, slots, cells, shifts, shifts.reshape(1, -1)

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

    def _tables(self, sequences: Sequences) -> Iterator[Floats]:
        """Yield the table for runs of whole sequences, since for all of them it might not fit in memory."""
        runs = first_positions(sequences) * len(self._course.table_slots) // _CELLS_AT_ONCE
        for start, stop in pairwise([*np.flatnonzero(np.diff(runs, prepend=-1)).tolist(), len(sequences)]):
            yield self.projection.f._table(sequences[start:stop]).values

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        tables, rows = self._tables(sequences), None
        for block in super()._distribution_blocks(sequences, size):
            rows = next(tables) if rows is None else rows
            while len(rows) < len(block):
                rows = np.vstack([rows, next(tables)])
            yield self._boosted(block, rows[: len(block)])
            rows = rows[len(block) :]

    def __repr__(self) -> str:
        return f"BoostedModel({self.mixture!r}, f={self.projection.f!r}, {len(self.trees.roots)} trees)"

    def _to_record(self, writer: Writer) -> Fields:
        importances = [{"name": name, "share": share} for name, share in self.importances.items()]
        return {**super()._to_record(writer), "trees": self.trees._asdict(), "importances": importances}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        tilted = TiltedModel._from_record(record)
        f, n_events = tilted.projection.f, tilted.projection.weights.shape[1]
        trees = restore_trees(record.part("trees"), len(f._table_fields()), n_events)
        importances = {part.value("name", str): part.number("share") for part in record.parts("importances")}
        return cls(tilted.mixture, tilted.projection, trees, importances)
