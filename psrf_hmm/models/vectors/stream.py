"""Following an HMM of rows one row at a time. Beliefs are logarithms, which stay exact after any outlier."""

from typing import Any, NamedTuple, Self

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.models.parameters import as_distributions
from psrf_hmm.models.vectors.base import VectorStream
from psrf_hmm.state.rows import Row, read_row
from psrf_hmm.trellis.tables import log


class State(NamedTuple):
    """The log-probability of each hidden state: at the next row or, if the model has an f, at the last.

    ``point`` is what its functions know. If some lag is missing, ``anchor`` is the last state that had them
    all, and ``since`` has each later row with its inputs. A forecast goes through those again.
    """

    logs: Floats
    point: Any = None
    attributes: Any = ()
    anchor: "State | None" = None
    since: tuple[tuple[Floats, Row], ...] = ()

    @classmethod
    @np.errstate(under="ignore")
    def of(cls, log_weights: Floats, *rest: Any) -> "State":
        return cls(log_weights - np.logaddexp.reduce(log_weights), *rest)


class _StreamRow(Row):
    def __missing__(self, name: str) -> Any:
        raise InputError(f"The model reads {name!r}. Give it in inputs=, or in the row's Series or dict.")


class HiddenStream(VectorStream):
    """The stream of a ``VectorHMM``. Without an f, its ``state`` is the belief in the next hidden state."""

    _model: Any

    def __init__(self, model: Any, state: Any) -> None:
        if not isinstance(state, State):
            state = State(log(as_distributions(state, "state", (model.n_states,))))
        self._model, self._state = model, state

    @property
    @np.errstate(under="ignore")
    def state(self) -> Any:
        return self._state if self._state.point else np.exp(self._state.logs)

    def update(self, observation: Any, inputs: Any = None) -> Self:
        """Read one row, and return the stream. Any inputs are in ``inputs``, or in its Series or dict."""
        model, columns, names = self._model, self._model.columns, self._model._input_names()
        cells = read_row(inputs, "inputs", names)
        if columns and hasattr(observation, "keys") and [*observation.keys()] != [*range(len(columns))]:
            for name in [name for name in columns if name not in observation][:1]:
                raise InputError(f"observation lacks the column {name!r}. Give it, or None if it is missing.")
            cells = read_row(observation, "observation", names) | cells
            observation = [observation[name] for name in columns]
        self._check(observation)
        table = [list(observation) if np.ndim(observation) else [observation]]
        row = model._telling(model._read_modelled(table, None, "observation").rows)[0]
        self._state = model._advanced(
            self._state, row, _StreamRow(dict(self._state.attributes) | cells, "observation")
        )
        return self

    def forecast(self, steps: int = 1, *, inputs: Any = None) -> Floats:
        """Return what the model's ``forecast`` does for the rows so far."""
        return self._model.forecast(self._state, steps, inputs=inputs)


@np.errstate(over="ignore")
def updated(logs: Floats, log_likelihoods: Floats) -> Floats:
    """Return log-weights after a row. An impossible one is read again from equal weights, which may stay."""
    if (peak := log_likelihoods.max()) == -np.inf:
        return np.zeros(len(logs))
    own = log_likelihoods - peak  # An outlier's size would swamp the belief.
    return joint - joint.max() if (joint := own + logs).max() > -np.inf else own
