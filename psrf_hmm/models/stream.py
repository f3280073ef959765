"""Following one sequence as its symbols arrive."""

from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.models.batch import FIRST, NO_CONTEXT, Context, Future
from psrf_hmm.models.plans import read_action, read_steps
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import LastingRow, Row, are_attributes, read_row, with_attributes


class Stream:
    """A model's state, kept up to date one symbol at a time. ``model.filter()`` makes one.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> stream = ph.HMM([1, 0], [[0, 1], [1, 0]], [[1, 0], [0, 1]], alphabet="ab").filter()
    >>> stream.update("a").predict_next()
    array([0., 1.])
    """

    def __init__(self, model: Any, inputs: Any = None, attributes: Any = None) -> None:
        self._alphabet, self._actions, self._names = model._alphabet, model.actions_, model._input_names()
        self._row: Row | None = None
        if names := self._names:
            self._attributes = read_row(attributes, "attributes", names)
            self._lasts = are_attributes(names, read_row(inputs, "inputs", names), self._attributes)
            self._row = self._read(inputs)
        self._batch = model._batch(Sequences([], [0, 0], self._alphabet), self._row)
        self._code, self._may_fail = np.zeros(1, np.int64), self._batch.may_fail
        self._is_plain = not (names or self._may_fail) and self._actions is None

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _batch=self._batch.take(FIRST), _code=self._code.copy())
        return other

    @property
    def state(self) -> Any:
        """The model's state after the symbols so far."""
        return self._batch.state()

    def update(self, symbol: Any, inputs: Any = None, *, action: Any = None) -> Self:
        """Read one label, or ``None`` for a symbol that was not observed, and return the stream.

        ``inputs`` is the row for the next prediction. A model that reads no inputs ignores it. A controlled
        model needs the ``action`` that came before the symbol. A step that is refused changes nothing.
        """
        self._code[0] = self._alphabet.code(symbol)
        if self._is_plain and action is None:
            self._batch.advance(self._code, NO_CONTEXT)
            return self
        row = self._read(inputs) if self._names else None
        context = Context(read_action(action, self._actions), row)
        before = self._batch.take(FIRST) if self._may_fail else self._batch
        try:
            self._batch.advance(self._code, context)
        except BaseException:
            self._batch = before
            raise
        self._row = row
        return self

    def predict_next(self, steps: int = 1, *, action: Any = None) -> Floats:
        """Return what the model's ``predict_next`` does for the symbols so far."""
        if type(steps) is int and steps == 1 and action is None and self._actions is None:
            return self._batch.predict()[0]
        steps, plan = read_steps(action, self._actions, steps)
        if steps == 1:
            return self._batch.predict(*plan)[0]
        return self._batch.look_ahead(steps, Future.of([] if self._row is None else [[self._row]], plan))

    def _read(self, inputs: Any) -> Row:
        cells = with_attributes(read_row(inputs, "inputs", self._names), self._attributes)
        return (LastingRow if self._lasts else Row)(cells, "this step of the stream")
