"""Fitting and scoring several models on the same data."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Seed
from psrf_hmm.errors import Message, warn
from psrf_hmm.evaluation.comparison.preparation import Models, boosting_baselines, name_models, prepare_data
from psrf_hmm.evaluation.comparison.printing import Result
from psrf_hmm.evaluation.comparison.running import HeldOut, Row, cell, fault_notes, run, table_of
from psrf_hmm.evaluation.plots.losses import plot_losses, plot_times
from psrf_hmm.models.summary.parts_of_f import closed_form_with_f, read_out, unused_columns
from psrf_hmm.models.summary.wording import listed
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import column_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIZES = {"rank_": "rank {}", "n_states_": "{} states", "order_": "order {}"}
_NAMES_SHOWN = 5
_HEADINGS_AND_FORMATS = {
    "log_loss": ("log-loss", ".4f"),
    "gap": ("gap", ".4f"),
    "gap_se": ("s.e.", ".4f"),
    "excess": ("excess", "z.4f"),
    "perplexity": ("perplexity", "#.4g"),
    "accuracy": ("accuracy", ".1%"),
    "fit_seconds": ("fit s", ".3f"),
    "score_seconds": ("score s", ".4f"),
    "n_parameters": ("params", ","),
    "repaired": ("repaired", ".1%"),
}
_REPAIRED = (
    "Repaired is how often a prediction had a negative weight, however tiny, that was set to 0. "
    "A high share is no fault in itself: judge by the log-loss, which is measured after the repair."
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """What ``compare`` returns. It prints as a table, in a terminal or a notebook.

    Attributes
    ----------
    table : DataFrame of shape (n_models, 12)
        Indexed by name, best first, unrounded. The columns are ``log_loss`` (nats per event), ``gap`` (over
        the best model), ``gap_se`` (its paired standard error), ``excess`` (over the truth), ``perplexity``,
        ``accuracy``, ``fit_seconds``, ``score_seconds``, ``n_parameters``, ``repaired`` (the share of
        predictions), ``error`` and ``chosen`` (sizes, and the use of f and inputs, in words). A figure that
        does not apply is missing.
    models : dict of name to SequenceModel or VectorModel
        The fitted models, best first.
    n_events : int
        How many symbols, and ends if ``terminates``, were predicted. For vectors, how many steps.
    terminates : bool
        Whether the ends of sequences were scored.
    truth_log_loss : float or None
        The log-loss of the truth, if one was given.
    """

    models: dict[Hashable, Any]
    n_events: int
    terminates: bool
    truth_log_loss: float | None
    _failures: tuple[Message, ...]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each log-loss, with the 95% interval of its gap to the best, and return the axes.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> from matplotlib.figure import Figure
        >>> result = ph.compare([ph.NGram(1), ph.NGram(2)], ["abab", "abba", "baba"], ["abab", "baab"])
        >>> ax = result.plot(Figure().subplots())
        >>> len(ax.get_yticks())
        2
        """
        return plot_losses(self.table, self.truth_log_loss, ax)

    def plot_time(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each log-loss against the time that its fit took, and return the axes.

        A model that was already fitted has no time, and is a horizontal line. Bars are as in ``plot``.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> from matplotlib.figure import Figure
        >>> result = ph.compare([ph.NGram(1), ph.NGram(2)], ["abab", "abba", "baba"], ["abab", "baab"])
        >>> result.plot_time(Figure().subplots()).get_xscale()
        'log'
        """
        return plot_times(self.table, self.truth_log_loss, ax)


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
    held_out = HeldOut(test, truth, named.values())
    rows = list(run(named, lambda: [train], held_out.score))
    failed = [row for row in rows if "error" in row]
    groups = _by_measure([row for row in rows if "error" not in row])
    ranked = [row | held_out.gap(row, group[0]) for group in groups.values() for row in group] + failed
    fitted = {row["model"]: row["fitted"] for row in ranked if "fitted" in row}
    for row in ranked:
        if (model := row.get("fitted")) is not None:
            row["n_parameters"] = getattr(getattr(model, "model_", model), "n_parameters_", None)
            row["chosen"] = "; ".join(_choices(model, test)) or None
    table = table_of(ranked, [*_HEADINGS_AND_FORMATS, "error", "chosen"])
    notes = [held_out.note(), *_unlike_measures(groups, held_out.truth), *_notes(table), *fault_notes(ranked)]
    notes += [f"{name}: {chosen}." for name, chosen in table["chosen"].dropna().items()]
    facts = held_out.n_events, held_out.terminates, held_out.truth_log_loss
    return Comparison(table, _cells(table), notes, fitted, *facts, tuple(row["failure"] for row in failed))


def _by_measure(rows: list[Row]) -> dict[str, list[Row]]:
    """Group the rows whose losses can be compared, and put the best of each group first."""
    by_loss = sorted(rows, key=lambda row: row["log_loss"])
    return {row["measure"]: [each for each in by_loss if each["measure"] == row["measure"]] for row in rows}


def _unlike_measures(groups: dict[str, list[Row]], truth: Row) -> list[str]:
    """Warn, and return a note, if the losses are of different things, such as densities and probabilities."""
    if truth:
        groups = groups | {truth["measure"]: [truth, *groups.get(truth["measure"], ())]}
    if len(groups) < 2:
        return []
    kinds = (f"{what} from {', '.join(str(row['model']) for row in rows)}" for what, rows in groups.items())
    note = (
        f"These losses are not comparable: {'; '.join(kinds)}. A density depends on the units, and a "
        "probability does not. Ranks, gaps and excesses are within each group."
    )
    warn(note)
    return [note]


def _cells(table: pd.DataFrame) -> list[list[str]]:
    """Write the table as text, without the columns that apply to no model."""
    columns = [["model", *map(str, table.index)]]
    for column, (heading, style) in _HEADINGS_AND_FORMATS.items():
        if table[column].notna().any():
            columns.append([heading, *(cell(value, style) for value in table[column])])
    return [list(row) for row in zip(*columns, strict=True)]


def _notes(table: pd.DataFrame) -> Iterator[str]:
    if table["gap_se"].notna().any():
        yield "A gap to the best of less than twice its standard error (s.e.) may be chance."
    elif np.isfinite(table["log_loss"]).any():
        yield "That is too little data for a standard error, so any gap may be chance."
    if (table["repaired"] > 0).any():
        yield _REPAIRED


def _choices(model: Any, data: Any) -> Iterator[str]:
    """Yield in words a model's sizes, the shares of its components, and its use of f, inputs and actions."""
    sizes = (text.format(getattr(model, name)) for name, text in _SIZES.items() if hasattr(model, name))
    yield from ("1 state" if size == "1 states" else size for size in sizes)
    if hasattr(model, "history_length_") and hasattr(model, "test_length_"):
        yield f"histories of {model.history_length_} and tests of {model.test_length_}"
    if shares := getattr(model, "components_", None):
        yield ", ".join(f"{share:.0%} {name}" for name, share in shares.items())
    if not isinstance(data, Sequences):
        return
    if hasattr(model, "f") and hasattr(model, "model_"):
        in_state = closed_form_with_f(model.model_)
        uses = [f"f = {in_state.projection.f!r} in the state"] if in_state else []
        uses += ["f in the read-out"] if read_out(model.model_) else []
        yield from uses or ["f went unused"]
    if unused := unused_columns(model, given := column_names(data)):
        which = "" if len(unused) == len(given) else f" {listed(list(map(repr, unused)), _NAMES_SHOWN)}"
        yield f"the inputs{which} went unused"
    if data._actions is not None and model.actions_ is None:
        yield "the actions were ignored"
