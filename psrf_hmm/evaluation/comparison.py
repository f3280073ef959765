"""Fitting and scoring several models on the same data."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from psrf_hmm.arrays import Seed, generator
from psrf_hmm.errors import InputError, NotFittedError
from psrf_hmm.evaluation.entrants import (
    Models,
    check_model,
    common_alphabet,
    common_terminates,
    name_models,
    needs_fitting,
)
from psrf_hmm.evaluation.progress import working_on
from psrf_hmm.evaluation.result import Comparison
from psrf_hmm.evaluation.scoring import HeldOut, Scores
from psrf_hmm.evaluation.timing import Stopwatch, a_little_of, rehearsal
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import train_test_split

_COLUMN_TYPES = {
    "log_loss": float,
    "gap": float,
    "gap_se": float,
    "excess": float,
    "perplexity": float,
    "accuracy": float,
    "fit_seconds": float,
    "score_seconds": float,
    "n_parameters": "Int64",
    "repaired": float,
    "error": object,
}


class _Outcome(NamedTuple):
    model: SequenceModel | None = None
    fit_seconds: float | None = None
    n_parameters: int | None = None
    scores: Scores | None = None
    error: str | None = None


def compare(
    models: Models,
    train: Any,
    test: Any = None,
    truth: SequenceModel | None = None,
    *,
    test_fraction: float = 0.2,
    random_state: Seed = 0,
) -> Comparison:
    """Fit learners on the same data, and rank them by log-loss on held-out data.

    Parameters
    ----------
    models : dict of name to SequenceModel, or list of SequenceModel
        An unfitted learner is cloned, and the clone is fitted with the labels of all the data and models as
        its alphabet. A fitted learner or any other model is scored as it is. One that fails gets a row that
        says why.
    train : sequences
        In any form that ``as_sequences`` reads. For hmmlearn's form, pass ``as_sequences(X, lengths)``.
    test : sequences, optional
        By default a part of ``train`` is held out: whole sequences, or blocks if there are few long ones.
    truth : SequenceModel, optional
        The model that generated the data. ``excess`` is measured from its log-loss.
    test_fraction : float
        The share of ``train`` to hold out when there is no ``test``.
    random_state : int, Generator or None
        The seed of that split. Learners keep their own seeds.

    Returns
    -------
    Comparison
        It prints as a table, best first, and has ``table``, ``models`` and ``plot()``.

    Raises
    ------
    InputError
        If endless and terminating models or data are mixed, if there is nothing to learn from or to predict,
        or if the test set is impossible under ``truth``.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> truth = ph.HMM([1, 0], [[0.1, 0.9], [0.9, 0.1]], [[0.9, 0.1], [0.1, 0.9]])
    >>> coin = ph.HMM([1], [[1]], [[0.5, 0.5]])
    >>> data = truth.sample(500, length=10, random_state=0)
    >>> result = ph.compare({"coin": coin, "n-gram": ph.NGram()}, data, truth=truth)
    >>> list(result.table.index)
    ['n-gram', 'coin']
    >>> print(f"{result.table.loc['coin', 'perplexity']:.2f}")
    2.00
    """
    named = name_models(models)
    train, test = _prepare_data(named, train, test, truth)
    if test is None:
        train, test = _split(train, test_fraction, random_state)
    if len(train) == 0 and any(map(needs_fitting, named.values())):
        raise InputError("There are no training sequences, so the learners cannot be fitted. Give more data.")
    held_out = HeldOut(test)
    truth_log_loss = None if truth is None else _score_truth(truth, held_out)

    outcomes = {}
    for number, (name, model) in enumerate(named.items(), start=1):
        with working_on(f"{name} ({number} of {len(named)})"):
            outcomes[name] = _run(model, train, held_out)

    table = _tabulate(outcomes, held_out, truth_log_loss)
    fitted = {name: kept for name in table.index if (kept := outcomes[name].model) is not None}
    return Comparison(table, fitted, held_out.n_events, bool(test.terminates), truth_log_loss)


def _prepare_data(
    named: dict[Hashable, SequenceModel], train: Any, test: Any, truth: SequenceModel | None
) -> tuple[Sequences, Sequences | None]:
    """Read the data, and give it the alphabet and the kind of process that everyone shares."""
    models = {f"model {name!r}": model for name, model in named.items()}
    if truth is not None:
        check_model(truth, "truth")
        if needs_fitting(truth):
            raise NotFittedError("truth is a learner that has not been fitted. Give the model of the data.")
        models = {"the truth": truth} | models
    declared = common_alphabet(models.values(), ())
    # Fractions are labels only where an alphabet lists them. Other labels need no declaring.
    has_fractions = any(isinstance(label, float) and not label.is_integer() for label in declared)
    listed = declared if has_fractions else None
    data = {"the training set": as_sequences(train, alphabet=listed)}
    if test is not None:
        data["the test set"] = as_sequences(test, alphabet=listed)
    alphabet = common_alphabet(models.values(), data.values())
    terminates = common_terminates(models, data)
    data = {part: sequences.recode(alphabet).with_terminates(terminates) for part, sequences in data.items()}
    return data["the training set"], data.get("the test set")


def _split(sequences: Sequences, test_fraction: float, random_state: Seed) -> tuple[Sequences, Sequences]:
    train, test = train_test_split(sequences, test_fraction, generator(random_state))
    if sequences.terminates and not test.terminates:
        raise InputError(
            "One sequence is most of the data, so no whole one can be held out to score its end. "
            "Give more sequences or a test set, or treat the process as endless."
        )
    return train, test


def _score_truth(truth: SequenceModel, held_out: HeldOut) -> float:
    log_loss = held_out.score(truth).log_loss
    if not np.isfinite(log_loss):
        raise InputError(
            "The test set has probability 0 under truth, so it did not come from that model. "
            "Check that their labels match, or leave truth out."
        )
    return log_loss


def _run(model: SequenceModel, train: Sequences, held_out: HeldOut) -> _Outcome:
    outcome = _Outcome()
    try:
        fit_seconds = None
        if needs_fitting(model):
            model, fit_seconds = _fit(model, train)
        outcome = _Outcome(model, fit_seconds, model.n_parameters_)
        with rehearsal():
            model._event_log_probs(a_little_of(held_out.sequences).recode(model.alphabet_))
        return outcome._replace(scores=held_out.score(model))
    except Exception as error:  # One learner's failure must not cost the others' results.
        return outcome._replace(error=f"{type(error).__name__}: {error}")


def _fit(learner: SequenceModel, train: Sequences) -> tuple[SequenceModel, float]:
    fresh = clone(learner).set_params(alphabet=train.alphabet, terminates=train.terminates)
    with rehearsal():
        stand_in = clone(fresh)
        if "max_iter" in stand_in.get_params():
            stand_in.set_params(max_iter=2)
        stand_in.fit(a_little_of(train))
    with Stopwatch() as watch:
        fresh.fit(train)
    return fresh, watch.seconds


def _tabulate(
    outcomes: dict[Hashable, _Outcome], held_out: HeldOut, truth_log_loss: float | None
) -> pd.DataFrame:
    scored = [outcome.scores for outcome in outcomes.values() if outcome.scores is not None]
    rows = []
    for _, fit_seconds, n_parameters, scores, error in outcomes.values():
        row = {"fit_seconds": fit_seconds, "n_parameters": n_parameters, "error": error}
        if scores is not None:
            gap, gap_se = held_out.gap(scores, best=min(scored, key=lambda other: other.log_loss))
            with np.errstate(over="ignore"):
                perplexity = np.exp(scores.log_loss)
            row |= {
                "log_loss": scores.log_loss,
                "gap": gap,
                "gap_se": gap_se,
                "excess": None if truth_log_loss is None else scores.log_loss - truth_log_loss,
                "perplexity": perplexity,
                "accuracy": scores.accuracy,
                "score_seconds": scores.seconds,
                "repaired": scores.repaired,
            }
        rows.append(row)
    names = pd.Index(list(outcomes), name="model", tupleize_cols=False)
    columns = {
        column: pd.Series([row.get(column) for row in rows], index=names, dtype=dtype)
        for column, dtype in _COLUMN_TYPES.items()
    }
    return pd.DataFrame(columns).sort_values("log_loss", kind="stable")
