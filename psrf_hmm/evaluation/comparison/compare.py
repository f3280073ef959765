"""Fitting and scoring several models on the same data."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Seed
from psrf_hmm.errors import InputError, warn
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
from psrf_hmm.evaluation.comparison.scoring import HeldOut, Scores, Units
from psrf_hmm.evaluation.comparison.vectors import HeldOutRows, are_of_vectors, prepare_rows
from psrf_hmm.sequences.ragged import Sequences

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
    truth: Any = None,
    *,
    test_fraction: float = 0.2,
    random_state: Seed = 0,
    boosting: bool = False,
) -> Comparison:
    """Fit learners on the same data, and rank them by log-loss on held-out data.

    Parameters
    ----------
    models : dict of name to model, or list of models
        All are a ``SequenceModel``, or all a ``VectorModel``, whose log-loss is for each step.
        An unfitted learner is cloned, and the clone is fitted with the labels of all the data and models as
        its alphabet. A fitted learner or any other model is scored as it is. One that fails gets a row that
        says why.
    train : sequences
        In any form that ``as_sequences`` reads. For hmmlearn's form, pass ``as_sequences(X, lengths)``.
        If they carry actions, every loss is of symbols given actions.
        Vectors are an array or a DataFrame with a row for each step, or a list of those.
    test : sequences, optional
        By default a part of ``train`` is held out: whole sequences, or blocks if there are few long ones.
    truth : SequenceModel or VectorModel, optional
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
    named = name_models(models, vectors=True)
    held_out: Units
    if are_of_vectors(named, truth):
        if boosting:
            raise InputError("boosting=True adds a model of symbols, and these are of vectors. Leave it out.")
        train, test = prepare_rows(named, train, test, test_fraction, random_state)
        held_out, symbols = HeldOutRows(test), None
    else:
        if boosting:
            named |= boosting_baselines(named)
        train, symbols = prepare_data(named, train, test, truth, test_fraction, random_state)
        held_out = HeldOut(symbols)
    true = None if truth is None else score_truth(truth, held_out)

    outcomes = {}
    for number, (name, model) in enumerate(named.items(), start=1):
        with working_on(f"{name} ({number} of {len(named)})"):
            outcomes[name] = run(model, train, held_out)

    table = _tabulate(outcomes, held_out, symbols, true)
    if caveat := _unlike_measures(outcomes, true):
        warn(caveat)
    return Comparison(
        table,
        models={name: kept for name in table.index if (kept := outcomes[name].model) is not None},
        n_events=held_out.n_events,
        terminates=symbols is not None and bool(symbols.terminates),
        truth_log_loss=None if true is None else true.log_loss,
        _failures=tuple(outcome.error for outcome in outcomes.values() if outcome.error),
        _step="step" if symbols is None else "symbol",
        _caveat=caveat,
    )


def _unlike_measures(outcomes: dict[Hashable, Outcome], true: Scores | None) -> str | None:
    """Say so if the losses are not all of the same thing, as when densities meet probabilities of counts."""
    groups: dict[str, list[str]] = {} if true is None else {true.measure: ["the truth"]}
    for name, outcome in outcomes.items():
        if outcome.scores is not None:
            groups.setdefault(outcome.scores.measure, []).append(str(name))
    if len(groups) < 2:
        return None
    kinds = "; ".join(f"{measure} from {', '.join(names)}" for measure, names in groups.items())
    return (
        f"These losses are not comparable: {kinds}. A density depends on the units, and a probability does "
        "not. Ranks, gaps and excesses are within each group."
    )


def _tabulate(
    outcomes: dict[Hashable, Outcome], held_out: Units, symbols: Sequences | None, true: Scores | None
) -> pd.DataFrame:
    scored = [outcome.scores for outcome in outcomes.values() if outcome.scores is not None]
    measures = list(dict.fromkeys(scores.measure for scores in scored))
    rows = []
    for model, fit_seconds, n_parameters, scores, error in outcomes.values():
        row = {"fit_seconds": fit_seconds, "n_parameters": n_parameters, "error": error and str(error)}
        if model is not None:
            row["chosen"] = describe_choices(model, symbols)
        if scores is not None:
            alike = [other for other in scored if other.measure == scores.measure]
            gap, gap_se = held_out.gap(scores, best=min(alike, key=lambda other: other.log_loss))
            with np.errstate(over="ignore"):
                perplexity = None if symbols is None else np.exp(scores.log_loss)
            row |= {
                "log_loss": scores.log_loss,
                "gap": gap,
                "gap_se": gap_se,
                "excess": scores.log_loss - true.log_loss
                if true and true.measure == scores.measure
                else None,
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
    groups = [
        measures.index(each.scores.measure) if each.scores else len(measures) for each in outcomes.values()
    ]
    return pd.DataFrame(columns).iloc[np.lexsort((columns["log_loss"], groups))]
