"""Fitting, timing and scoring one model."""

from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from psrf_hmm.errors import InputError
from psrf_hmm.evaluation.comparison.entrants import needs_fitting
from psrf_hmm.evaluation.comparison.scoring import HeldOut, Scores
from psrf_hmm.evaluation.comparison.timing import Stopwatch, a_little_of, rehearsal
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.ragged import Sequences


class Outcome(NamedTuple):
    """As much as was done before any ``error``."""

    model: SequenceModel | None = None
    fit_seconds: float | None = None
    n_parameters: int | None = None
    scores: Scores | None = None
    error: str | None = None


def score_truth(truth: SequenceModel, held_out: HeldOut) -> float:
    """Return the log-loss of the truth, which must be finite."""
    log_loss = held_out.score(truth).log_loss
    if not np.isfinite(log_loss):
        raise InputError(
            "The test set has probability 0 under truth, so it did not come from that model. "
            "Check that their labels match, or leave truth out."
        )
    return log_loss


def run(model: SequenceModel, train: Sequences, held_out: HeldOut, *, rehearse: bool = True) -> Outcome:
    """Fit a clone if ``model`` is unfitted, and score it. Only a first run needs to ``rehearse`` the fit."""
    outcome = Outcome()
    try:
        fit_seconds = None
        if needs_fitting(model):
            model, fit_seconds = _fit(model, train, rehearse)
        outcome = Outcome(model, fit_seconds, model.n_parameters_)
        with rehearsal():
            model._event_log_probs(a_little_of(held_out.sequences).recode(model.alphabet_))
        return outcome._replace(scores=held_out.score(model))
    except Exception as error:  # One learner's failure must not cost the others' results.
        return outcome._replace(error=f"{type(error).__name__}: {error}")


def _fit(learner: SequenceModel, train: Sequences, rehearse: bool) -> tuple[SequenceModel, float]:
    fresh = clone(learner).set_params(alphabet=train.alphabet, terminates=train.terminates)
    if rehearse:
        with rehearsal():
            stand_in = clone(fresh)
            if "max_iter" in stand_in.get_params():
                stand_in.set_params(max_iter=2)
            stand_in.fit(a_little_of(train))
    with Stopwatch() as watch:
        fresh.fit(train)
    return fresh, watch.seconds
