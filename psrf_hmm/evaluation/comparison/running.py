"""Fitting and scoring each model into a row of a table. Times leave out imports and compilation."""

import contextlib
import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from numba.core import event
from sklearn.base import clone

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import InputError, Message
from psrf_hmm.evaluation.comparison.preparation import needs_fitting
from psrf_hmm.evaluation.comparison.printing import working_on
from psrf_hmm.evaluation.events import Data, Events
from psrf_hmm.sequences.alphabet import OTHER
from psrf_hmm.sequences.ragged import Sequences

_WARM_UP_SEQUENCES, _WARM_UP_STEPS = 40, 400
_FEWEST_SEQUENCES = 10  # A sequence that holds over a tenth of the test set is cut into blocks.
_BLOCKS = 30
_SHORTEST_BLOCK = 20
_COLUMN_TYPES = dict.fromkeys(["model", "error", "chosen"], "object")
_COLUMN_TYPES |= {"size": "int64", "repeat": "int64", "n_parameters": "Int64"}  # The others are floats.

# The results of one fit, by column. ``model`` is the name, and ``fitted`` is the model itself.
Row = dict[str, Any]


def run(
    named: dict[Hashable, Any], training_sets: Callable[[], Iterable[Data]], score: Callable[[Any], Row]
) -> Iterator[Row]:
    """Score each model once for each training set, to which a clone is fitted if the model is unfitted."""
    for number, (name, model) in enumerate(named.items(), start=1):
        with working_on(f"{name} ({number} of {len(named)})"):
            for place, train in enumerate(training_sets()):
                row: Row = {"model": name}
                try:
                    row |= _fit(model, train, place == 0) if needs_fitting(model) else {"fitted": model}
                    row |= score(row["fitted"])
                except Exception as error:  # One learner's failure must not cost the others' results.
                    # Only the text is kept, since the traceback would keep the fit's arrays alive.
                    parts = error.parts if isinstance(error, Message) else [str(error)]
                    row["failure"] = Message(f"{type(error).__name__}: ", *parts)
                    row["error"] = str(row["failure"])
                yield row


def _fit(learner: Any, train: Data, is_first: bool) -> Row:
    """Fit a clone. The first time, a small, untimed fit comes before it."""
    fresh = clone(learner)
    if isinstance(train, Sequences):
        fresh.set_params(alphabet=train.alphabet, terminates=train.terminates)
    if is_first:
        with _warming_up():
            brief = {"max_iter": 2} if "max_iter" in fresh.get_params() else {}
            clone(fresh).set_params(**brief).fit(warm_up_sample(train))
    with Stopwatch() as watch:
        fresh.fit(train)
    return {"fitted": fresh, "fit_seconds": watch.seconds}


def table_of(rows: list[Row], columns: Iterable[str]) -> pd.DataFrame:
    """Return these columns of the rows. Unless ``model`` is among them, it is the index."""
    table = pd.DataFrame()
    for name in columns:
        table[name] = pd.Series([row.get(name) for row in rows], dtype=_COLUMN_TYPES.get(name, float))
    names = pd.Index([row["model"] for row in rows], name="model", tupleize_cols=False)
    return table if "model" in table else table.set_axis(names)


def cell(value: Any, style: str) -> str:
    """Write a figure, or a dash if it is missing."""
    return "-" if pd.isna(value) else format(value, style).rstrip(".")


def fault_notes(rows: list[Row]) -> Iterator[str]:
    """Say which models had an infinite loss, and which failed."""
    for name in dict.fromkeys(row["model"] for row in rows):
        own = [row for row in rows if row["model"] is name]
        if any(row.get("log_loss") == np.inf for row in own):
            yield f"{name} gave probability 0 to something that happened."
        if errors := [row["error"] for row in own if "error" in row]:
            yield f"{name} failed{f' in {len(errors)} of {len(own)}' * (len(own) > 1)}. {errors[0]}"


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
def _warming_up() -> Iterator[None]:
    """Ignore the warnings and errors of a small run whose only purpose is to load modules and workers."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        yield


def warm_up_sample(sequences: Data) -> Data:
    """Return the beginnings of the first few sequences."""
    few = sequences[:_WARM_UP_SEQUENCES]
    return few._pieces(few.offsets[:-1], np.minimum(few.lengths, _WARM_UP_STEPS // len(few)), slice(None))


class HeldOut:
    """A test set, divided into units that are taken to be independent. It holds the scores of any truth."""

    def __init__(self, data: Data, truth: Any, models: Iterable[Any] = ()) -> None:
        self.data, self.terminates = data, bool(data.terminates)
        self._events = Events(data, self.terminates, models if truth is None else [truth, *models])
        self.n_events = int(self._events.scored.sum())
        if not self.n_events:
            what = "symbol" if isinstance(data, Sequences) else "value"
            raise InputError(f"The test set holds no {what} to predict. Give more data, or a test set.")
        sizes = np.diff(self._events.bounds)
        self._starts = _unit_starts(sizes[sizes > 0])
        self._unit_events = np.add.reduceat(self._events.scored, self._starts, dtype=np.int64)
        self.truth: Row = {}
        if truth is not None:
            self.truth = self.score(truth) | {"model": "the truth"}
        self.truth_log_loss = self.truth.get("log_loss")
        if self.truth_log_loss == np.inf:
            raise InputError(
                "The test set has probability 0 under truth, so it did not come from that model. "
                "Check that their labels match, or leave truth out."
            )

    def score(self, model: Any) -> Row:
        """Score a fitted model. Two losses can be compared only if they have the same ``measure``."""
        with _warming_up():
            Events(warm_up_sample(self.data), self.terminates).losses(model)
        with Stopwatch() as watch:
            losses = self._events.losses(model)
        row: Row = {"score_seconds": watch.seconds, "measure": ""}
        if isinstance(self.data, Sequences):
            sequences = self.data.recode(model.alphabet_)
            events = sequences.events()
            right = (model._best_guesses(sequences) == events) & self._events.scored
            n_lumped = len(set(self.data.alphabet) - set(model.alphabet_))
            if OTHER in model.alphabet_ and n_lumped > 1:
                # "Some other label" is an easier thing to predict, so its probability is shared out.
                lumped = events == model.alphabet_.index(OTHER)
                losses[lumped] += np.log(n_lumped)
                right &= ~lumped
            row["accuracy"] = right.sum() / self.n_events
            row["repaired"] = model._count_repairs(sequences) / self.n_events
            with np.errstate(over="ignore"):
                row["perplexity"] = np.exp(losses.sum() / self.n_events)
        else:
            row["measure"] = _measure(getattr(model, "model_", model), self.data.names)
        row["unit_losses"] = np.add.reduceat(losses, self._starts)
        row["log_loss"] = float(row["unit_losses"].sum()) / self.n_events
        if self.truth.get("measure") == row["measure"]:
            row["excess"] = row["log_loss"] - self.truth_log_loss
        return row

    def gap(self, row: Row, best: Row) -> Row:
        """Return the log-loss over the best, with its paired standard error if there is one."""
        gap = np.inf if row["log_loss"] == np.inf else row["log_loss"] - best["log_loss"]
        n_units = np.count_nonzero(self._unit_events)
        if n_units < 2 or gap == np.inf:
            return {"gap": gap}
        # The gap is a ratio of two sums over units, so this is the delta method's variance.
        residuals = row["unit_losses"] - best["unit_losses"] - gap * self._unit_events
        variance = residuals @ residuals * n_units / (n_units - 1)
        return {"gap": gap, "gap_se": np.sqrt(variance) / self.n_events}

    def note(self) -> str:
        """Say what the log-losses were measured on."""
        step = "symbol" if isinstance(self.data, Sequences) else "step"
        one, many = ("symbol or end", "symbols and ends") if self.terminates else (step, f"{step}s")
        events = f"{self.n_events:,} held-out {one if self.n_events == 1 else many}"
        truth = f" The truth scores {self.truth_log_loss:.4f}." if self.truth else ""
        return f"Log-loss is in nats, averaged over {events}.{truth}"


def _unit_starts(sizes: Indices) -> Indices:
    """Return the first position of each unit, given the number of positions of each sequence."""
    total = int(sizes.sum())
    starts = np.cumsum(sizes) - sizes
    block = max(total // _BLOCKS, _SHORTEST_BLOCK)
    cuts = [
        np.linspace(starts[index], starts[index] + sizes[index], sizes[index] // block, endpoint=False)[1:]
        for index in np.flatnonzero(sizes * _FEWEST_SEQUENCES > total)
    ]
    return np.sort(np.concatenate([starts, *cuts])).astype(np.int64)


def _measure(model: Any, given: tuple[Any, ...] | None) -> str:
    """Say which columns a model gives densities of, and which probabilities."""
    order = list(given or range(model.n_features_in_))
    names = (given and getattr(model, "columns", None)) or order
    counted = {
        place
        for channel in getattr(model, "channels", ())
        if channel.is_discrete
        for place in channel.columns
    }
    groups = {
        "densities": [name for place, name in enumerate(names) if place not in counted],
        "probabilities": [names[place] for place in counted],
    }
    return " and ".join(
        f"{what} of column{'s' * (len(group) > 1)} {', '.join(map(repr, sorted(group, key=order.index)))}"
        for what, group in groups.items()
        if group
    )
