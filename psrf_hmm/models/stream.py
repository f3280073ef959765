"""Following one sequence as its symbols arrive."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.models.stepping import SteppingModel
from psrf_hmm.state.rows import Row, read_row, with_attributes


class Stream:
    """A model's state, kept up to date one symbol at a time. ``model.filter()`` makes one.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> stream = ph.HMM([1, 0], [[0, 1], [1, 0]], [[1, 0], [0, 1]], alphabet="ab").filter()
    >>> stream.update("a").predict_next()
    array([0., 1.])
    """

    _may_fail = True  # Whether ``_move`` can run a user's code.

    def __init__(self, model: SteppingModel, row: Row | None = None) -> None:
        self._model = model
        self._alphabet = model._alphabet
        self._state = model.initial_state() if row is None else model._observe(model.initial_state(), row)

    @property
    def state(self) -> Any:
        """The model's state after the symbols so far."""
        return self._state

    def update(self, symbol: Any, inputs: Any = None) -> "Stream":
        """Read one label, or ``None`` for a symbol that was not observed, and return the stream.

        ``inputs`` is the row for the next prediction. A model that reads no inputs ignores it.
        """
        self._move(self._alphabet.code(symbol), None)
        return self

    def predict_next(self, steps: int = 1) -> Floats:
        """Return what ``SequenceModel.predict_next`` does for the symbols so far."""
        return self._model._look_ahead(self.state, steps)

    def _move(self, code: int, row: Row | None) -> None:
        """Read a code, and then any inputs for the next prediction. If this fails, nothing has changed."""
        state = self._model._step(self._state, code)
        self._state = state if row is None else self._model._observe(state, row)

    def _predict(self, out: Floats) -> None:
        """Write the distribution of the next event."""
        out[:] = self._model._look_ahead(self._state, 1)


class InPlaceStream(Stream):
    """A stream whose kernels move its state in place.

    A subclass writes ``state``, ``_move`` and ``_predict``. Its constructor copies the state that it is
    given, and ``_arguments`` returns that constructor's arguments.
    """

    _may_fail = False

    def __init__(self, model: SteppingModel) -> None:
        self._model, self._alphabet = model, model._alphabet
        self._n_events = len(self._alphabet) + bool(model.terminates_)

    def _arguments(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments()

    def predict_next(self, steps: int = 1) -> Floats:
        if type(steps) is not int or steps != 1:
            return super().predict_next(steps)
        self._predict(distribution := np.empty(self._n_events))
        return distribution


class InputStream(Stream):
    """The stream of a model that reads inputs. A row that is refused leaves it as it was."""

    def __init__(
        self, model: SteppingModel, start: Callable[[Row], Stream], inputs: Any, attributes: Any
    ) -> None:
        self._model, self._alphabet, self._names = model, model._alphabet, model._input_names()
        self._attributes = read_row(attributes, "attributes", self._names)
        self._row = self._read(inputs)
        self._inner = start(self._row)

    def __copy__(self) -> Stream:
        branch = object.__new__(InputStream)
        vars(branch).update(vars(self), _inner=copy(self._inner))
        return branch

    @property
    def state(self) -> Any:
        return self._inner.state

    def update(self, symbol: Any, inputs: Any = None) -> Stream:
        self._inner._move(self._alphabet.code(symbol), row := self._read(inputs))
        self._row = row
        return self

    def predict_next(self, steps: int = 1) -> Floats:
        if type(steps) is int and steps == 1:
            return self._inner.predict_next()
        return self._model._step_ahead(self.state, steps, [self._row])

    def _read(self, inputs: Any) -> Row:
        cells = read_row(inputs, "inputs", self._names)
        return Row(with_attributes(cells, self._attributes), "this step of the stream")
