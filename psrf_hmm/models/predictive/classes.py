"""A PSR or PSR-f on a large alphabet, whose rare symbols share rows of the readout."""

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory
from psrf_hmm.models.predictive.psr import PredictiveStateModel, Smoothing
from psrf_hmm.storage.records import Fields, Record, Writer


class ClassModel(PredictiveStateModel):
    """What ``PSR`` and ``PSRF`` learn when many symbols are rare.

    The raw weight of a class is split among its symbols by their frequencies, and the state after a rare
    symbol is its fallback. ``operators`` and ``readout`` spell this out for every symbol, but the filter
    does not use them, so a step costs only the frequent symbols and the classes.

    Parameters
    ----------
    alphabet, terminates, start, smoothing, **others
        As for ``PredictiveStateModel``, but ``smoothing`` is required.
    operators : array of shape (n_own, n_updated, rank)
        Those of the frequent symbols.
    readout : array of shape (n_rows, rank)
        A row for each frequent symbol, then for each class, and last for the end.
    classes : ndarray of shape (n_events,)
        Each event's row of ``readout``.
    """

    _record_kind = "predictive_classes"
    smoothing: Smoothing
    _classes: Indices

    def __init__(self, *arguments: Any, classes: Indices, smoothing: Smoothing, **others: Any) -> None:
        self._set(_classes=np.asarray(classes, np.int64))
        super().__init__(*arguments, smoothing=smoothing, **others)
        tables = self._filter
        rare = np.flatnonzero(self._classes[: len(self.alphabet_)] >= tables.n_own)
        members = csr_array(
            (tables.splits[rare], (self._classes[rare], rare)), (len(tables.leaders), len(tables.resets))
        )
        tables.moves[-self.rank_ :] += tables.readout @ (members @ tables.resets)  # A gap may be rare too.

    def _layout(self, n_own: int) -> tuple[int, Indices, Floats, Indices]:
        classes, frequencies = np.array(self._classes), self.smoothing.frequencies
        is_sound = classes.shape == frequencies.shape and 0 <= classes.min() <= classes.max() < len(classes)
        if is_sound:
            sizes = np.bincount(classes)
            is_sound = sizes.all() and (sizes[:n_own] == 1).all()
            is_sound &= n_own < len(sizes) - self.terminates_
            is_sound &= not self.terminates_ or (classes[-1] == len(sizes) - 1 and sizes[-1] == 1)
        if not is_sound:
            raise InputError("classes must number the frequent symbols, then the classes, and then the end.")
        splits = frequencies / sum_by(classes, frequencies)[classes]
        order = np.argsort(-splits, kind="stable")
        return n_own, classes, splits, np.sort(order[np.unique(classes[order], return_index=True)[1]])

    def _by_event(self, weights: Floats) -> Floats:
        return weights[..., self._classes] * self._filter.splits

    @property
    def operators(self) -> Floats:
        """``B_o``, of shape (n_symbols, n_updated, rank). They are built at each use."""
        tables, rows = self._filter, self._classes[: len(self.alphabet_)]
        check_memory(8 * tables.fallbacks.size * self.rank_, "An operator for each symbol", "Lower the rank.")
        operators = tables.fallbacks[:-1, :, None] * self.readout[: len(rows), None, :]
        operators[rows < tables.n_own] = tables.operators[rows[rows < tables.n_own]]
        operators.flags.writeable = False
        return operators

    @property
    def n_parameters_(self) -> int:
        """Each rare symbol adds its fallback and its share of its class."""
        return super().n_parameters_ + (len(self.alphabet_) - self._filter.n_own) * (len(self.start) + 1)

    def _to_record(self, writer: Writer) -> Fields:
        return {**super()._to_record(writer), "classes": self._classes}

    @classmethod
    def _from_record(cls, record: Record, **more: Any) -> Self:
        record.require(record.has("smoothing"), "smoothing is missing")
        return super()._from_record(record, classes=record.array("classes", None, dtype=np.int64))
