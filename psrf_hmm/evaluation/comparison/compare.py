"""Fitting and scoring several models on the same data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Seed
from psrf_hmm.errors import warn
from psrf_hmm.evaluation.comparison.preparation import Models, boosting_baselines, name_models, prepare_data
from psrf_hmm.evaluation.comparison.result import Comparison
from psrf_hmm.evaluation.comparison.running import Outcome, run
from psrf_hmm.evaluation.comparison.scoring import HeldOut, Scores
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.summary.parts_of_f import closed_form_with_f, read_out, unused_columns
from psrf_hmm.models.summary.wording import listed
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import column_names

_SIZES = {"rank_": "rank {}", "n_states_": "{} states", "order_": "order {}"}
_NAMES_SHOWN = 5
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
    named = name_models(models)
    if boosting:
        named |= boosting_baselines(named)
    train, test = prepare_data(named, train, test, truth, test_fraction, random_state)
    held_out = HeldOut(test, truth)
    outcomes = list(run(named, lambda: [train], held_out.score))
    if caveat := _unlike_measures(outcomes, held_out.truth):
        warn(caveat)
    ranked = _ranked(outcomes)
    rows = [_row(outcome, ranked, held_out) for outcome in ranked]
    names = pd.Index([outcome.name for outcome in ranked], name="model", tupleize_cols=False)
    columns = {
        column: pd.Series([row.get(column) for row in rows], index=names, dtype=dtype)
        for column, dtype in _COLUMN_TYPES.items()
    }
    return Comparison(
        pd.DataFrame(columns),
        models={outcome.name: outcome.model for outcome in ranked if outcome.model is not None},
        n_events=held_out.n_events,
        terminates=held_out.terminates,
        truth_log_loss=held_out.truth.log_loss if held_out.truth else None,
        _failures=tuple(outcome.failure for outcome in outcomes if outcome.failure),
        _step=held_out.step,
        _caveat=caveat,
    )


def _unlike_measures(outcomes: list[Outcome], true: Scores | None) -> str | None:
    """Say so if the losses are not all of the same thing, as when densities meet probabilities of counts."""
    groups: dict[str, list[str]] = {} if true is None else {true.measure: ["the truth"]}
    for outcome in outcomes:
        if outcome.scores is not None:
            groups.setdefault(outcome.scores.measure, []).append(str(outcome.name))
    if len(groups) < 2:
        return None
    kinds = "; ".join(f"{measure} from {', '.join(names)}" for measure, names in groups.items())
    return (
        f"These losses are not comparable: {kinds}. A density depends on the units, and a probability does "
        "not. Ranks, gaps and excesses are within each group."
    )


def _ranked(outcomes: list[Outcome]) -> list[Outcome]:
    """Order the models by log-loss within each measure, and put those that failed last."""
    scored = [each for each in outcomes if each.scores]
    measures = [each.scores.measure for each in scored]
    scored.sort(key=lambda each: (measures.index(each.scores.measure), each.scores.log_loss))
    return scored + [each for each in outcomes if not each.scores]


def _row(outcome: Outcome, ranked: list[Outcome], held_out: HeldOut) -> dict[str, Any]:
    model, scores = outcome.model, outcome.scores
    symbols = held_out.data if isinstance(held_out.data, Sequences) else None
    row: dict[str, Any] = {"fit_seconds": outcome.fit_seconds, "error": outcome.error}
    if model is not None:
        row["n_parameters"] = getattr(getattr(model, "model_", model), "n_parameters_", None)
        row["chosen"] = _describe_choices(model, symbols)
    if scores is not None:
        best = next(each.scores for each in ranked if each.scores.measure == scores.measure)
        row["gap"], row["gap_se"] = held_out.gap(scores, best)
        row |= scores._asdict() | {"excess": held_out.excess(scores), "score_seconds": scores.seconds}
        with np.errstate(over="ignore"):
            row["perplexity"] = None if symbols is None else np.exp(scores.log_loss)
    return row


def _describe_choices(model: Any, data: Sequences | None) -> str | None:
    """Return the sizes, the shares of a refined model and the use of f, inputs and actions, or None."""
    uses = [] if data is None else [*_use_of_f(model), *_unused_columns(model, data)]
    if data is not None and data._actions is not None and model.actions_ is None:
        uses.append("the actions were ignored")
    return "; ".join([*_sizes(model), *uses]) or None


def _sizes(model: SequenceModel) -> Iterator[str]:
    sizes = (text.format(getattr(model, name)) for name, text in _SIZES.items() if hasattr(model, name))
    yield from ("1 state" if size == "1 states" else size for size in sizes)
    if hasattr(model, "history_length_") and hasattr(model, "test_length_"):
        yield f"histories of {model.history_length_} and tests of {model.test_length_}"
    if shares := getattr(model, "components_", None):
        yield ", ".join(f"{share:.0%} {name}" for name, share in shares.items())


def _use_of_f(learner: SequenceModel) -> Iterator[str]:
    if not (hasattr(learner, "f") and hasattr(learner, "model_")):
        return
    in_state, in_readout = closed_form_with_f(learner.model_), read_out(learner.model_)
    if in_state:
        yield f"f = {in_state.projection.f!r} in the state"
    if in_readout:
        yield "f in the read-out"
    if not (in_state or in_readout):
        yield "f went unused"


def _unused_columns(model: SequenceModel, data: Sequences) -> Iterator[str]:
    given = column_names(data)
    unused = unused_columns(model, given)
    if unused and len(unused) == len(given):
        yield "the inputs went unused"
    elif unused:
        yield f"the inputs {listed(list(map(repr, unused)), _NAMES_SHOWN)} went unused"
