"""Fitting, timing and scoring one model."""

from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from psrf_hmm.errors import InputError, Message
from psrf_hmm.evaluation.comparison.preparation import needs_fitting
from psrf_hmm.evaluation.comparison.scoring import HeldOut, Scores
from psrf_hmm.evaluation.comparison.timing import Stopwatch, warm_up_sample, warming_up
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.ragged import Sequences


class Outcome(NamedTuple):
    """The results for one model. After an ``error``, those of the steps that were not reached are None."""

    model: SequenceModel | None = None
    fit_seconds: float | None = None
    n_parameters: int | None = None
    scores: Scores | None = None
    error: Message | None = None


def describe_failure(error: Exception) -> Message:
    """Return the error's class and text, without the traceback, which would keep the fit's arrays alive."""
    return Message(
        f"{type(error).__name__}: ", *(error.parts if isinstance(error, Message) else [str(error)])
    )


def score_truth(truth: SequenceModel, held_out: HeldOut) -> float:
    """Return the log-loss of the truth, which must be finite."""
    log_loss = held_out.score(truth).log_loss
    if not np.isfinite(log_loss):
        raise InputError(
            "The test set has probability 0 under truth, so it did not come from that model. "
            "Check that their labels match, or leave truth out."
        )
    return log_loss


def run(model: SequenceModel, train: Sequences, held_out: HeldOut, *, warm_up: bool = True) -> Outcome:
    """Fit a clone if ``model`` is unfitted, and score it. ``warm_up`` adds a small, untimed fit first."""
    outcome = Outcome()
    try:
        fit_seconds = None
        if needs_fitting(model):
            model, fit_seconds = _fit(model, train, warm_up)
        outcome = Outcome(model, fit_seconds, model.n_parameters_)
        with warming_up():
            model._event_log_probs(warm_up_sample(held_out.sequences).recode(model.alphabet_))
        return outcome._replace(scores=held_out.score(model))
    except Exception as error:  # One learner's failure must not cost the others' results.
        return outcome._replace(error=describe_failure(error))


def _fit(learner: SequenceModel, train: Sequences, warm_up: bool) -> tuple[SequenceModel, float]:
    fresh = clone(learner).set_params(alphabet=train.alphabet, terminates=train.terminates)
    if warm_up:
        with warming_up():
            trial = clone(fresh)
            if "max_iter" in trial.get_params():
                trial.set_params(max_iter=2)
            trial.fit(warm_up_sample(train))
    with Stopwatch() as watch:
        fresh.fit(train)
    return fresh, watch.seconds
