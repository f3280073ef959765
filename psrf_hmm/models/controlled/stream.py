"""Following one sequence as its actions and symbols arrive."""

from collections.abc import Callable
from typing import Any

from psrf_hmm.arrays import Floats
from psrf_hmm.models.stepping import SteppingModel
from psrf_hmm.models.stream import Stream
from psrf_hmm.state.rows import LastingRow, Row, are_attributes, read_row, with_attributes


class ControlledStream(Stream):
    """The stream of a controlled model. A step that is refused leaves it as it was."""

    def __init__(
        self,
        model: SteppingModel,
        advance: Callable[..., Any],
        foresee: Callable[..., Floats],
        inputs: Any,
        attributes: Any,
    ) -> None:
        super().__init__(model)
        self._advance, self._foresee, self._names = advance, foresee, model._input_names()
        self._attributes = read_row(attributes, "attributes", self._names) if self._names else {}
        self._rows: list[Row] = []
        self._observe(self._state, inputs)

    def update(self, symbol: Any, inputs: Any = None, *, action: Any = None) -> "ControlledStream":
        """Read the symbol that followed ``action``, or ``None`` if it was not observed."""
        self._observe(self._advance(self._state, symbol, action), inputs)
        return self

    def predict_next(self, steps: int = 1, *, action: Any = None) -> Floats:
        """Return what the model's ``predict_next`` does for the steps so far."""
        return self._foresee(self._state, action, steps, self._rows)

    def _observe(self, state: Any, inputs: Any) -> None:
        if self._names:
            cells = read_row(inputs, "inputs", self._names)
            kind = LastingRow if are_attributes(self._names, cells, self._attributes) else Row
            row = kind(with_attributes(cells, self._attributes), "this step of the stream")
            state, self._rows = self._model._observe(state, row), [row]
        self._state = state
