"""The nonlinear model of vectors that ``KernelPSR`` learns, built on random Fourier features."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Immutable
from psrf_hmm.errors import InputError, StateFunctionError
from psrf_hmm.models.parameters import as_numbers
from psrf_hmm.models.vectors.base import ReadoutModel
from psrf_hmm.sequences.vectors import as_vector_sequences
from psrf_hmm.state.records import TOLERANCE, missing_function, name_of
from psrf_hmm.storage.records import Fields, Record, Writer

HistoryFunction = Callable[[Floats], ArrayLike]


class Affine(NamedTuple):
    """Maps rows to ``(rows - centre) @ weights``."""

    centre: Floats
    weights: Floats

    def __call__(self, rows: Floats) -> Floats:
        return (rows - self.centre) @ self.weights


class Waves(NamedTuple):
    """Random Fourier features. A row becomes 1, the row itself, and a cosine for each wave."""

    frequencies: Floats
    phases: Floats

    def __call__(self, rows: Floats) -> Floats:
        cosines = np.cos(rows @ self.frequencies + self.phases)
        return np.concatenate([np.ones((*rows.shape[:-1], 1)), rows, cosines], axis=-1)


class Update(NamedTuple):
    """One step of the filter. The state stays between ``limits[0]`` and ``limits[1]``."""

    waves: Waves
    weights: Floats
    limits: Floats

    def __call__(self, state: Floats, known: Floats, observed: Floats) -> Floats:
        expected = self.waves(np.concatenate([state, known, observed], axis=-1)) @ self.weights
        return np.minimum(np.maximum(expected, self.limits[0]), self.limits[1])


class Outlook(NamedTuple):
    """How forecasts are read from the state and f.

    ``waves`` turns them into features. ``heads[i]`` maps the features to the observation i + 1 steps ahead,
    which is clipped to ``limits``. ``leap`` maps them to the features ``len(heads)`` steps later.
    """

    waves: Waves
    heads: Floats
    leap: Floats
    limits: Floats


class Known(NamedTuple):
    """The user's f and the scaling of its values. ``load`` checks f against its values along ``probe``."""

    f: HistoryFunction
    scaling: Affine
    probe: Floats
    probe_values: Floats


class KernelState(NamedTuple):
    """The predictive state, the scaled value of f, and the history if f needs it."""

    predictive: Floats
    known: Floats
    history: Floats


class KernelModel(Immutable, ReadoutModel):
    """A nonlinear filter whose state is the expected features of the future. ``KernelPSR`` learns one."""

    _record_kind = "kernel"
    rank_: int
    _coordinates: Affine
    _update: Update
    _outlook: Outlook
    _back: Floats
    _known: Known | None

    def __init__(
        self, coordinates: Affine, update: Update, outlook: Outlook, back: Floats, known: Known | None = None
    ) -> None:
        self._set(_coordinates=coordinates, _update=update, _outlook=outlook, _back=back, _known=known)
        self._set(n_features_in_=back.shape[1], rank_=update.weights.shape[1])
        self._heads, self._leap = self._outlook.heads, self._outlook.leap

    def __repr__(self) -> str:
        return f"KernelModel(rank={self.rank_}, n_features={self.n_features_in_})"

    def initial_state(self) -> KernelState:
        n_known = len(self._outlook.waves.frequencies) - self.rank_
        return KernelState(np.zeros(self.rank_), np.zeros(n_known), np.empty((0, self.n_features_in_)))

    def advance(self, state: KernelState, observation: Floats) -> KernelState:
        history = state.history if self._known is None else np.vstack([state.history, observation])
        return self._step(state, observation, history)

    def _step(self, state: KernelState, observation: Floats, history: Floats) -> KernelState:
        predictive = self._update(state.predictive, state.known, self._coordinates(observation))
        if self._known is None:
            return KernelState(predictive, state.known, state.history)
        f, scaling, *_ = self._known
        return KernelState(predictive, scaling(evaluate(f, history, len(scaling.centre))), history)

    def _states(self, rows: Floats) -> Iterator[KernelState]:
        state = self.initial_state()
        yield state
        for step, row in enumerate(rows):  # f gets views of the rows, whereas advance must copy them.
            state = self._step(state, row, rows[: step + 1])
            yield state

    def _observations(self, coordinates: Floats) -> Floats:
        return self._coordinates.centre + coordinates.clip(*self._outlook.limits) @ self._back

    def _summary(self, state: KernelState) -> Floats:
        return self._outlook.waves(np.concatenate([state.predictive, state.known]))

    def score(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return minus the mean squared error of the forecasts one step ahead, over all rows and columns."""
        errors = [
            np.square(row - forecast).mean()
            for rows in as_vector_sequences(X, lengths, self.n_features_in_)
            for row, forecast in zip(rows, self._forecasts(rows, [1]), strict=False)
        ]
        if not errors:
            raise InputError("X holds nothing to predict. Give at least one row.")
        return -float(np.mean(errors))

    def _to_record(self, writer: Writer) -> Fields:
        if known := self._known:
            writer.custom.append(known.f)
        return {
            "coordinates": self._coordinates._asdict(),
            "back": self._back,
            "window": len(self._heads),
            "update": _fields(self._update),
            "outlook": _fields(self._outlook),
            "f": known and {"name": name_of(known.f), **_fields(known)},
        }

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        back = record.filled("back", None, None)
        c, d = back.shape
        known = _restore_known(record.part("f"), d) if record.has("f") else None
        m = len(known.scaling.centre) if known else 0

        part = record.part("update")
        limits = _restore_limits(part, None)
        k = limits.shape[1]
        waves, size = _restore_waves(part, k + m + c)
        update = Update(waves, part.array("weights", size, k), limits)

        part = record.part("outlook")
        waves, size = _restore_waves(part, k + m)
        heads = part.array("heads", record.count("window", 1), size, c)
        outlook = Outlook(waves, heads, part.array("leap", size, size), _restore_limits(part, c))
        return cls(_restore_affine(record.part("coordinates"), d, c), update, outlook, back, known)


def along(f: HistoryFunction, rows: Floats, size: int) -> Floats:
    """Return f's value after each row: shape (n_steps, size)."""
    return np.array([evaluate(f, rows[: step + 1], size) for step in range(len(rows))])


def evaluate(f: HistoryFunction, history: Floats, size: int | None = None) -> Floats:
    """Return f's finite vector for a history, which f cannot change."""
    view = history.view()
    view.flags.writeable = False
    value = f(view)
    try:
        return as_numbers([value] if np.isscalar(value) else value, "its value", (size or "n_values",))  # type: ignore[arg-type]
    except InputError as error:
        raise StateFunctionError(f"f fails on a history of {len(history)} steps: {error}") from None


def _fields(part: Any) -> Fields:
    """Return the arrays of a part, with those of its own parts."""
    inner = next(value._asdict() for value in part if hasattr(value, "_asdict"))
    return inner | {name: value for name, value in part._asdict().items() if isinstance(value, np.ndarray)}


def _restore_affine(record: Record, n_inputs: int, n_outputs: int) -> Affine:
    return Affine(record.array("centre", n_inputs), record.array("weights", n_inputs, n_outputs))


def _restore_limits(record: Record, size: int | None) -> Floats:
    limits = record.filled("limits", 2, size)
    record.require((limits[0] <= limits[1]).all(), "limits are the wrong way round")
    return limits


def _restore_waves(record: Record, n_inputs: int) -> tuple[Waves, int]:
    """Return the waves, and how many features they give."""
    phases = record.array("phases", None)
    return Waves(record.array("frequencies", n_inputs, len(phases)), phases), 1 + n_inputs + len(phases)


def _restore_known(record: Record, n_features: int) -> Known:
    name, probe = record.value("name", str), record.filled("probe", None, n_features)
    stored = record.filled("probe_values", len(probe), None)
    scaling = _restore_affine(record, stored.shape[1], stored.shape[1])
    if not record.custom:
        raise missing_function(name)
    f = next((function for function in record.custom if name_of(function) == name), record.custom[0])
    try:
        values = along(f, probe, stored.shape[1])
    except Exception as error:
        fault = f"it raised {error!r}"
    else:
        wrong = np.argwhere(np.abs(values - stored) > TOLERANCE * np.abs(stored).max(axis=0))
        if not len(wrong):
            return Known(f, scaling, probe, stored)
        row, column = wrong[0]
        fault = f"after {row + 1} steps it gives {values[row, column]:.9g}, not {stored[row, column]:.9g}"
    raise StateFunctionError(
        f"f is not the function {name!r} that this model was saved with: {fault}. Pass the same f, which "
        "must depend on the history alone."
    )
