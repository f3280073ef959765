"""Fitting and scoring several models on the same data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from psrf_hmm.arrays import Floats, Seed
from psrf_hmm.errors import Message, warn
from psrf_hmm.evaluation.comparison.preparation import Models, Named, name_models, prepare
from psrf_hmm.evaluation.comparison.printing import Result
from psrf_hmm.evaluation.comparison.running import HeldOut, Row, as_text, fault_notes, run, table_of
from psrf_hmm.evaluation.plots.losses import plot_losses, plot_times
from psrf_hmm.learning.baselines.boosting import Boosting
from psrf_hmm.learning.spectral.learners import PSRF
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.summary.parts_of_f import closed_form_with_f, read_out, unused_columns
from psrf_hmm.models.summary.wording import listed
from psrf_hmm.sequences.bins import Bins
from psrf_hmm.state.rows import column_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIZES = {"rank_": "rank {}", "n_states_": "{} states", "order_": "order {}"}
_STYLES = {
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
        Indexed by name, best first, unrounded: ``log_loss`` (nats per event), ``gap`` (over the best model),
        ``gap_se`` (its paired standard error), ``excess`` (over the truth), ``perplexity``, ``accuracy``,
        ``fit_seconds``, ``score_seconds``, ``n_parameters``, ``repaired`` (the share of predictions),
        ``error`` and ``chosen`` (sizes, and the use of f). A figure that does not apply is missing.
    models : dict of name to SequenceModel or VectorModel
        The fitted models, best first.
    n_events, terminates : int, bool
        How many symbols or steps were predicted, and whether the ends of sequences are among them.
    truth_log_loss, edges : float, tuple of an array for each column
        The log-loss of ``truth`` and the edges of ``bins``. Each is None if that was not given.
    """

    models: Named
    n_events: int
    terminates: bool
    truth_log_loss: float | None
    edges: tuple[Floats, ...] | None
    _failures: tuple[Message, ...]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each log-loss, with the 95% interval of its gap to the best, and return the axes.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> result = ph.compare([ph.NGram(1), ph.NGram(2)], ["abab", "abba", "baba"], ["abab", "baab"])
        >>> len(result.plot().get_yticks())
        2
        """
        return plot_losses(self.table, self.truth_log_loss, ax)

    def plot_time(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each log-loss against the time that its fit took, and return the axes.

        A model that was already fitted has no time, and is a horizontal line. Bars are as in ``plot``.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> result = ph.compare([ph.NGram(1), ph.NGram(2)], ["abab", "abba", "baba"], ["abab", "baab"])
        >>> result.plot_time().get_xscale()
        'log'
        """
        return plot_times(self.table, self.truth_log_loss, ax)


def compare(
    models: Models,
    train: Any,
    test: Any = None,
    truth: Any = None,
    *,
    bins: Bins | None = None,
    test_fraction: float = 0.2,
    random_state: Seed = 0,
    boosting: bool = False,
) -> Comparison:
    """Fit learners on the same data, and rank them by log-loss on held-out data.

    Parameters
    ----------
    models : dict of name to model, or list of models
        Without ``bins``, all are of symbols or all of vectors. An unfitted learner is cloned and fitted, with
        the labels of all the data and models. Any other is scored as it is. A failure's row says why.
    train : sequences
        In any form that ``as_sequences`` reads, or for vectors a table with a row for each step, or a list
        of those. If they carry actions, every loss is of symbols given actions.
    test : sequences, optional
        By default a part of ``train`` is held out: whole sequences, or blocks if there are few long ones.
    truth : SequenceModel or VectorModel, optional
        The model that generated the data. ``excess`` is measured from its log-loss.
    bins : int, edges, or a list with one of those or None for each column, optional
        Score all on the same cells, whose edges come from the training measurements. Learners of symbols are
        fitted to the cells. HMMs of measurements are fitted to those, and then binned, as ``truth`` is.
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

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> truth = ph.HMM([1, 0], [[0.1, 0.9], [0.9, 0.1]], [[0.9, 0.1], [0.1, 0.9]])
    >>> coin = ph.HMM([1], [[1]], [[0.5, 0.5]])
    >>> data = truth.sample(500, length=10, random_state=0)
    >>> result = ph.compare({"coin": coin, "n-gram": ph.NGram()}, data, truth=truth)
    >>> list(result.table.index)
    ['n-gram', 'coin']
    """
    named = name_models(models)
    named |= _boosting_baselines(named) if boosting else {}
    setup = prepare(named, train, test, truth, bins, test_fraction, random_state)
    held_out = HeldOut(setup)
    rows = list(run(setup, lambda: [setup.train], held_out.score))
    failed, scored = [row for row in rows if "error" in row], [row for row in rows if "error" not in row]
    groups: dict[str, list[Row]] = {row["measure"]: [] for row in scored}  # of losses that can be compared
    for row in sorted(scored, key=lambda row: row["log_loss"]):
        groups[row["measure"]].append(row)
    ranked = [row | held_out.gap(row, group[0]) for group in groups.values() for row in group] + failed
    fitted = {row["model"]: row["fitted"] for row in ranked if "fitted" in row}
    for row in ranked:
        if (model := row.get("fitted")) is not None:
            row["n_parameters"] = getattr(getattr(model, "model_", model), "n_parameters_", None)
            row["chosen"] = "; ".join(_choices(model, held_out.data)) or None
    table = table_of(ranked, [*_STYLES, "error", "chosen"])
    columns = [(title, table[name], style) for name, (title, style) in _STYLES.items() if table[name].count()]
    notes = [held_out.note(), *_notes(table, groups, held_out.truth), *fault_notes(ranked)]
    notes += [f"{name}: {chosen}." for name, chosen in table["chosen"].dropna().items()]
    facts = held_out.n_events, held_out.terminates, held_out.truth_log_loss
    edges = setup.cells.alphabet.edges if setup.cells else None
    failures = tuple(row["failure"] for row in failed)
    return Comparison(table, as_text(table.index, columns), notes, fitted, *facts, edges, failures)


def _boosting_baselines(named: Named) -> Named:
    """Return an unfitted baseline for each distinct f of the PSR-f learners, under a name that is free."""
    functions: Named = {}
    for name, model in named.items():
        if isinstance(model, PSRF) and model.f not in functions.values():
            functions[name] = model.f
    if len(functions) <= 1 and "boosting" not in named:
        return {"boosting": Boosting(*functions.values())}
    return {
        f"boosting on the f of {name}": Boosting(f) for name, f in (functions or {"PSRF()": "auto"}).items()
    }


def _notes(table: Any, groups: dict[str, list[Row]], truth: Row) -> Iterator[str]:
    """Say how to read the table. Warn if its losses are of different things."""
    groups = groups | {truth["measure"]: [truth, *groups.get(truth["measure"], ())]} if truth else groups
    if len(groups) > 1:
        kinds = (f"{what} from {', '.join(str(row['model']) for row in groups[what])}" for what in groups)
        warn(note := f"These losses are not comparable: {'; '.join(kinds)}. Each group is ranked by itself.")
        yield note
    if table["gap_se"].count():
        yield "A gap to the best of less than twice its standard error (s.e.) may be chance."
    elif table["log_loss"].count():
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
    if not isinstance(model, SequenceModel):
        return
    if hasattr(model, "f") and hasattr(model, "model_"):
        in_state = closed_form_with_f(model.model_)
        uses = [f"f = {in_state.projection.f!r} in the state"] if in_state else []
        uses += ["f in the read-out"] if read_out(model.model_) else []
        yield from uses or ["f went unused"]
    if unused := unused_columns(model, given := column_names(data)):
        which = "" if len(unused) == len(given) else f" {listed(list(map(repr, unused)), 5)}"
        yield f"the inputs{which} went unused"
    if data._actions is not None and model.actions_ is None:
        yield "the actions were ignored"
