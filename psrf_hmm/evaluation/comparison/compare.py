"""Fitting and scoring several models on the same data."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Seed
from psrf_hmm.evaluation.comparison.choices import describe_choices
from psrf_hmm.evaluation.comparison.preparation import (
    Models,
    boosting_baselines,
    name_models,
    prepare_data,
)
from psrf_hmm.evaluation.comparison.progress import working_on
from psrf_hmm.evaluation.comparison.result import Comparison
from psrf_hmm.evaluation.comparison.running import Outcome, run, score_truth
from psrf_hmm.evaluation.comparison.scoring import HeldOut
from psrf_hmm.models.base import SequenceModel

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
    "chosen": object,
}


def compare(
    models: Models,
    train: Any,
    test: Any = None,
    truth: SequenceModel | None = None,
    *,
    test_fraction: float = 0.2,
    random_state: Seed = 0,
    boosting: bool = False,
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
    boosting : bool
        Add a row for gradient boosting on the f of each ``PSRF``, or on the automatic f if there is none. It
        has no learned state, so its gap shows what that state adds.

    Returns
    -------
    Comparison
        It prints as a table, best first, and has ``table``, ``models``, ``plot()`` and ``plot_time()``.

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
    if boosting:
        named |= boosting_baselines(named)
    train, test = prepare_data(named, train, test, truth, test_fraction, random_state)
    held_out = HeldOut(test)
    truth_log_loss = None if truth is None else score_truth(truth, held_out)

    outcomes = {}
    for number, (name, model) in enumerate(named.items(), start=1):
        with working_on(f"{name} ({number} of {len(named)})"):
            outcomes[name] = run(model, train, held_out)

    table = _tabulate(outcomes, held_out, truth_log_loss)
    fitted = {name: kept for name in table.index if (kept := outcomes[name].model) is not None}
    failures = tuple(outcome.error for outcome in outcomes.values() if outcome.error)
    return Comparison(table, fitted, held_out.n_events, bool(test.terminates), truth_log_loss, failures)


def _tabulate(
    outcomes: dict[Hashable, Outcome], held_out: HeldOut, truth_log_loss: float | None
) -> pd.DataFrame:
    scored = [outcome.scores for outcome in outcomes.values() if outcome.scores is not None]
    rows = []
    for model, fit_seconds, n_parameters, scores, error in outcomes.values():
        row = {"fit_seconds": fit_seconds, "n_parameters": n_parameters, "error": error and str(error)}
        if model is not None:
            row["chosen"] = describe_choices(model, held_out.sequences)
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
