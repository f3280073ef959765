"""Following one sequence as its symbols arrive."""

from typing import Any

from psrf_hmm.arrays import Floats
from psrf_hmm.models.stepping import SteppingModel
from psrf_hmm.state.rows import Row, read_row


class Stream:
    """A model's state, kept up to date one symbol at a time. ``model.filter()`` makes one.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> stream = ph.HMM([1, 0], [[0, 1], [1, 0]], [[1, 0], [0, 1]], alphabet="ab").filter()
    >>> stream.update("a").predict_next()
    array([0., 1.])
    """

    def __init__(self, model: SteppingModel) -> None:
        self._model = model
        self._alphabet = model._alphabet
        self._state = model.initial_state()

    @property
    def state(self) -> Any:
        """The model's state after the symbols so far."""
        return self._state

    def update(self, symbol: Any, inputs: Any = None) -> "Stream":
        """Read one label, or ``None`` for a symbol that was not observed, and return the stream.

        ``inputs`` is the row for the next prediction. A model that reads no inputs ignores it.
        """
        self._state = self._model._step(self._state, self._alphabet.code(symbol))
        return self

    def predict_next(self, steps: int = 1) -> Floats:
        """Return what ``SequenceModel.predict_next`` does for the symbols so far."""
        return self._model._look_ahead(self.state, steps)


class InputStream(Stream):
    """The stream of a model that reads inputs. A row that is refused leaves it as it was."""

    def __init__(self, model: SteppingModel, inputs: Any, attributes: Any) -> None:
        super().__init__(model)
        self._names = model._input_names()
        self._attributes = read_row(attributes, "attributes", self._names)
        self._observe(self._state, inputs)

    def update(self, symbol: Any, inputs: Any = None) -> Stream:
        self._observe(self._model._step(self._state, self._alphabet.code(symbol)), inputs)
        return self

    def predict_next(self, steps: int = 1) -> Floats:
        return self._model._step_ahead(self._state, steps, [self._row])

    def _observe(self, state: Any, inputs: Any) -> None:
        row = Row(self._attributes | read_row(inputs, "inputs", self._names), "this step of the stream")
        self._state, self._row = self._model._observe(state, row), row
