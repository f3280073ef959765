"""Fitting and scoring each model into a row of a table. Times leave out imports and compilation."""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from numba.core import event
from sklearn.base import clone

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import InputError, Message
from psrf_hmm.evaluation.comparison.preparation import Setup, needs_fitting
from psrf_hmm.evaluation.comparison.printing import one_line, working_on
from psrf_hmm.evaluation.events import Data, Events
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.alphabet import OTHER
from psrf_hmm.sequences.ragged import Sequences

_WARM_UP_SEQUENCES, _WARM_UP_STEPS = 40, 400
_FEWEST_SEQUENCES = 10  # A sequence that holds over a tenth of the test set is cut into blocks.
_BLOCKS = 30
_SHORTEST_BLOCK = 20
_TYPES = dict.fromkeys(["model", "error", "chosen"], "object")
_TYPES |= {"size": "int64", "repeat": "int64", "n_parameters": "Int64"}  # The others are floats.

# The results of one fit, by column. ``model`` is the name, and ``fitted`` is the model itself.
Row = dict[str, Any]


def run(setup: Setup, draws: Callable[[], Iterable[Data]], score: Callable[[Any], Row]) -> Iterator[Row]:
    """Score each model once for each draw of training data, to which a clone is fitted if it is unfitted."""
    for number, (name, model) in enumerate(setup.named.items(), start=1):
        with working_on(f"{name} ({number} of {len(setup.named)})"):
            for place, train in enumerate(draws()):
                row: Row = {"model": name}
                try:
                    row |= (
                        _fit(model, train, setup, place == 0) if needs_fitting(model) else {"fitted": model}
                    )
                    row |= score(row["fitted"])
                except Exception as error:  # One learner's failure must not cost the others' results.
                    # Only the text is kept, since the traceback would keep the fit's arrays alive.
                    parts = error.parts if isinstance(error, Message) else [str(error)]
                    row["failure"] = Message(f"{type(error).__name__}: ", *parts)
                    row["error"] = str(row["failure"])
                yield row


def _fit(learner: Any, train: Any, setup: Setup, is_first: bool) -> Row:
    """Fit a clone. The first time, a small, untimed fit comes before it."""
    fresh = clone(learner)
    if not isinstance(learner, VectorModel):
        train = setup.cells.of(train) if setup.cells else train
        fresh.set_params(alphabet=train.alphabet, terminates=bool(train.terminates))
    if is_first:
        brief = {"max_iter": 2} if "max_iter" in fresh.get_params() else {}
        _warm_up(clone(fresh).set_params(**brief).fit, train)
    with Stopwatch() as watch:
        fresh.fit(train)
    return {"fitted": fresh, "fit_seconds": watch.seconds}


def _warm_up(task: Callable[[Data], Any], data: Data) -> None:
    """Run a task on the beginnings of a few sequences, to load modules and workers. Nothing else counts."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        few = data[:_WARM_UP_SEQUENCES]
        task(few._pieces(few.offsets[:-1], np.minimum(few.lengths, _WARM_UP_STEPS // len(few)), slice(None)))


def table_of(rows: list[Row], columns: Iterable[str]) -> pd.DataFrame:
    """Return these columns of the rows. Unless ``model`` is among them, it is the index."""
    cells = {
        name: pd.Series([row.get(name) for row in rows], dtype=_TYPES.get(name, float)) for name in columns
    }
    names = pd.Index([row["model"] for row in rows], name="model", tupleize_cols=False)
    return pd.DataFrame(cells) if "model" in cells else pd.DataFrame(cells).set_axis(names)


def as_text(names: Iterable[Any], columns: Iterable[tuple[str, Any, str]], corner: str = "model") -> Any:
    """Return a DataFrame of text, given each column's heading, figures and format. A dash is no figure."""
    cells = {
        heading: ["-" if pd.isna(figure) else format(figure, style).rstrip(".") for figure in figures]
        for heading, figures, style in columns
    }
    return pd.DataFrame(cells, list(map(one_line, names))).rename_axis(columns=corner)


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


class HeldOut:
    """A test set, divided into units that are taken to be independent. It holds the scores of any truth."""

    def __init__(self, setup: Setup) -> None:
        self._test, self._cells, truth = setup.test, setup.cells, setup.truth
        self.data = data = self._cells.of(setup.test) if self._cells else setup.test
        self.terminates = bool(data.terminates)
        self._events = Events(data, self.terminates, filter(None, [truth, *setup.named.values()]))
        self.n_events = int(self._events.scored.sum())
        if not self.n_events:
            what = "symbol" if isinstance(data, Sequences) else "value"
            raise InputError(f"The test set holds no {what} to predict. Give more data, or a test set.")
        sizes = np.diff(self._events.bounds)
        self._starts = _unit_starts(sizes[sizes > 0])
        self._unit_events = np.add.reduceat(self._events.scored, self._starts, dtype=np.int64)
        self.truth: Row = {}
        if truth is not None:
            self.truth = self.score(self._cells.truth if self._cells else truth) | {"model": "the truth"}
        self.truth_log_loss = self.truth.get("log_loss")
        if self.truth_log_loss == np.inf:
            raise InputError(
                "The test set has probability 0 under truth. Check its labels, or leave truth out."
            )

    def score(self, model: Any) -> Row:
        """Score a fitted model. Two losses can be compared only if they have the same ``measure``."""
        events, data = self._events, self.data
        if self._cells:
            model, binned = self._cells.model_of(model)
            events = Events(data := binned(self._test), self.terminates)
        _warm_up(lambda few: Events(few, self.terminates).losses(model), data)
        with Stopwatch() as watch:
            losses = events.losses(model)
        row: Row = {"score_seconds": watch.seconds, "measure": ""}
        if isinstance(data, Sequences):
            sequences, n_lumped = data.recode(model.alphabet_), len({*data.alphabet} - {*model.alphabet_})
            right = (model._best_guesses(sequences) == sequences.events()) & events.scored
            if OTHER in model.alphabet_ and n_lumped > 1:
                # "Some other label" is an easier thing to predict, so its probability is shared out.
                lumped = sequences.events() == model.alphabet_.index(OTHER)
                losses, right = losses + lumped * np.log(n_lumped), right & ~lumped
            row["accuracy"] = right.sum() / self.n_events
            row["repaired"] = model._count_repairs(sequences) / self.n_events
            with np.errstate(over="ignore"):
                row["perplexity"] = np.exp(losses.sum() / self.n_events)
        else:
            row["measure"] = _measure(getattr(model, "model_", model), data.names)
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
        step = "symbol" if isinstance(self._test, Sequences) else "step"
        one, many = ("symbol or end", "symbols and ends") if self.terminates else (step, f"{step}s")
        events = f"{self.n_events:,} held-out {one if self.n_events == 1 else many}"
        truth = f" The truth scores {self.truth_log_loss:.4f}." if self.truth else ""
        cells = f", each in one of {len(self._cells.alphabet):,} cells" if self._cells else ""
        return f"Log-loss is in nats, averaged over {events}{cells}.{truth}"


def _unit_starts(sizes: Indices) -> Indices:
    """Return the first position of each unit, given the number of positions of each sequence."""
    starts, block = np.cumsum(sizes) - sizes, max(sizes.sum() // _BLOCKS, _SHORTEST_BLOCK)
    long = np.flatnonzero(sizes * _FEWEST_SEQUENCES > sizes.sum())
    cuts = [starts[at] + np.linspace(0, sizes[at], sizes[at] // block, endpoint=False)[1:] for at in long]
    return np.sort(np.concatenate([starts, *cuts])).astype(np.int64)


def _measure(model: Any, given: tuple[Any, ...] | None) -> str:
    """Say which columns a model gives densities of, and which probabilities."""
    order = list(given or range(model.n_features_in_))
    names = (given and getattr(model, "columns", None)) or order
    counted = [
        names[at] for part in getattr(model, "channels", ()) if part.is_discrete for at in part.columns
    ]
    groups = {"densities": {*names} - {*counted}, "probabilities": counted}
    listed = {
        what: ", ".join(repr(name) for name in order if name in group) for what, group in groups.items()
    }
    return " and ".join(f"{what} of column {columns}" for what, columns in listed.items() if columns)
