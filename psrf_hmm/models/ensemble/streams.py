"""The stream of a refined model, which is those of its parts."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.refined import correct
from psrf_hmm.models.stepping import SteppingModel
from psrf_hmm.models.stream import InPlaceStream, Stream
from psrf_hmm.state.batch import FeatureBatch
from psrf_hmm.state.rows import Row


class MixedStream(InPlaceStream):
    """Each component's stream, and its weight. At most one of them may fail."""

    def __init__(self, model: SteppingModel, parts: Sequence[Stream], weights: Floats) -> None:
        super().__init__(model)
        self._parts, self._weights = list(map(copy, parts)), weights
        self._may_fail = any(part._may_fail for part in parts)
        # The one that may fail moves first, so that the others have not moved if it does.
        self._moves = [part._move for part in sorted(self._parts, key=lambda part: not part._may_fail)]
        self._table = np.empty((len(parts), self._n_events))
        self._predictions = [(part._predict, row) for part, row in zip(self._parts, self._table, strict=True)]

    def _arguments(self) -> tuple[Any, ...]:
        return self._model, self._parts, self._weights

    @property
    def state(self) -> tuple[Any, ...]:
        return tuple(part.state for part in self._parts)

    def _move(self, code: int, row: Row | None) -> None:
        for move in self._moves:
            move(code, row)

    def _predict(self, out: Floats) -> None:
        for predict, row in self._predictions:
            predict(row)
        self._weights.dot(self._table, out)


class CorrectedStream(InPlaceStream):
    """A mixture's stream and f. ``readout`` turns a follower of f into the arguments of ``correct``."""

    def __init__(
        self,
        model: SteppingModel,
        mixture: Stream,
        follower: FeatureBatch,
        readout: Callable[[FeatureBatch], tuple[Any, ...]],
    ) -> None:
        super().__init__(model)
        self._mixture, self._follower, self._readout = copy(mixture), copy(follower), readout
        self._may_fail = mixture._may_fail or bool(follower.plan.given)
        self._arrays = readout(self._follower)

    def _arguments(self) -> tuple[Any, ...]:
        return self._model, self._mixture, self._follower, self._readout

    @property
    def state(self) -> tuple[Any, Any]:
        return self._mixture.state, self._follower.state()

    def _move(self, code: int, row: Row | None) -> None:
        follower = self._follower
        pending = follower.pending(code, row) if self._may_fail else None
        self._mixture._move(code, row)
        if pending:
            follower.commit(pending)
        follower.advance_compiled(code)

    def _predict(self, out: Floats) -> None:
        self._mixture._predict(out)
        correct(out, *self._arrays)
