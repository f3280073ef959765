"""Fitting and scoring each model, and timing its work without the imports and compilation of a first call."""

import contextlib
import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numba.core import event
from sklearn.base import clone

from psrf_hmm.errors import Message
from psrf_hmm.evaluation.comparison.preparation import needs_fitting
from psrf_hmm.evaluation.comparison.printing import working_on
from psrf_hmm.evaluation.events import Data
from psrf_hmm.sequences.ragged import Sequences

_WARM_UP_SEQUENCES, _WARM_UP_STEPS = 40, 400


class Outcome(NamedTuple):
    """The results of one fit. After a ``failure``, those of the steps that were not reached are None."""

    name: Hashable
    model: Any = None
    fit_seconds: float | None = None
    scores: Any = None
    failure: Message | None = None

    @property
    def error(self) -> str | None:
        return None if self.failure is None else str(self.failure)


def run(
    named: dict[Hashable, Any], training_sets: Callable[[], Iterable[Data]], score: Callable[[Any], Any]
) -> Iterator[Outcome]:
    """Score each model once for each training set, to which a clone is fitted if the model is unfitted."""
    for number, (name, model) in enumerate(named.items(), start=1):
        with working_on(f"{name} ({number} of {len(named)})"):
            for place, train in enumerate(training_sets()):
                outcome = Outcome(name)
                try:
                    fitted = _fit(model, train, warm_up=place == 0) if needs_fitting(model) else (model, None)
                    outcome = Outcome(name, *fitted)
                    outcome = outcome._replace(scores=score(outcome.model))
                except Exception as error:  # One learner's failure must not cost the others' results.
                    # Only the text is kept, since the traceback would keep the fit's arrays alive.
                    parts = error.parts if isinstance(error, Message) else [str(error)]
                    outcome = outcome._replace(failure=Message(f"{type(error).__name__}: ", *parts))
                yield outcome


def _fit(learner: Any, train: Data, warm_up: bool) -> tuple[Any, float]:
    """Return a fitted clone, and the seconds that it took. ``warm_up`` adds a small, untimed fit first."""
    fresh = clone(learner)
    if isinstance(train, Sequences):
        fresh.set_params(alphabet=train.alphabet, terminates=train.terminates)
    if warm_up:
        with warming_up():
            trial = clone(fresh)
            if "max_iter" in trial.get_params():
                trial.set_params(max_iter=2)
            trial.fit(warm_up_sample(train))
    with Stopwatch() as watch:
        fresh.fit(train)
    return fresh, watch.seconds


class Stopwatch:
    """A context that sets ``seconds``: wall time, less what Numba spent compiling or loading kernels."""

    seconds: float

    def __enter__(self) -> Self:
        self._compiling = event.TimingListener()
        event.register("numba:compiler_lock", self._compiling)
        self._began = time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        self.seconds = time.perf_counter() - self._began
        event.unregister("numba:compiler_lock", self._compiling)
        if self._compiling.done:
            self.seconds -= self._compiling.duration


@contextlib.contextmanager
def warming_up() -> Iterator[None]:
    """Ignore the warnings and errors of a small run whose only purpose is to load modules and workers."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        yield


def warm_up_sample(sequences: Data) -> Data:
    """Return the beginnings of the first few sequences."""
    few = sequences[:_WARM_UP_SEQUENCES]
    return few._pieces(few.offsets[:-1], np.minimum(few.lengths, _WARM_UP_STEPS // len(few)), slice(None))
