"""Fitting, timing and scoring one model."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from psrf_hmm.errors import InputError, Message
from psrf_hmm.evaluation.comparison.preparation import Model, needs_fitting
from psrf_hmm.evaluation.comparison.scoring import Scores, Units
from psrf_hmm.evaluation.comparison.timing import Stopwatch, warm_up_sample, warming_up
from psrf_hmm.evaluation.comparison.vectors import first_rows
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.vectors import Rows


class Outcome(NamedTuple):
    """The results for one model. After an ``error``, those of the steps that were not reached are None."""

    model: Model | None = None
    fit_seconds: float | None = None
    n_parameters: int | None = None
    scores: Scores | None = None
    error: Message | None = None


def describe_failure(error: Exception) -> Message:
    """Return the error's class and text, without the traceback, which would keep the fit's arrays alive."""
    return Message(
        f"{type(error).__name__}: ", *(error.parts if isinstance(error, Message) else [str(error)])
    )


def score_truth(truth: Model, held_out: Units) -> Scores:
    """Return the scores of the truth, whose log-loss must be finite."""
    scores = held_out.score(truth)
    if not np.isfinite(scores.log_loss):
        raise InputError(
            "The test set has probability 0 under truth, so it did not come from that model. "
            "Check that their labels match, or leave truth out."
        )
    return scores


def run(model: Model, train: Sequences | Rows, held_out: Units, *, warm_up: bool = True) -> Outcome:
    """Fit a clone if ``model`` is unfitted, and score it. ``warm_up`` adds a small, untimed fit first."""
    outcome = Outcome()
    try:
        fit_seconds = None
        if needs_fitting(model):
            model, fit_seconds = _fit(model, train, warm_up)
        counted: Any = getattr(model, "model_", model) if isinstance(model, VectorModel) else model
        outcome = Outcome(model, fit_seconds, getattr(counted, "n_parameters_", None))
        with warming_up():
            held_out.warm_up(model)
        return outcome._replace(scores=held_out.score(model))
    except Exception as error:  # One learner's failure must not cost the others' results.
        return outcome._replace(error=describe_failure(error))


def _fit(learner: Model, train: Sequences | Rows, warm_up: bool) -> tuple[Model, float]:
    fresh = clone(learner)
    if isinstance(train, Sequences):
        fresh.set_params(alphabet=train.alphabet, terminates=train.terminates)
    if warm_up:
        with warming_up():
            trial = clone(fresh)
            if "max_iter" in trial.get_params():
                trial.set_params(max_iter=2)
            trial.fit(warm_up_sample(train) if isinstance(train, Sequences) else first_rows(train).table())
    data = [train] if isinstance(train, Sequences) else [train.table(), np.diff(train.offsets)]
    with Stopwatch() as watch:
        fresh.fit(*data)
    return fresh, watch.seconds
