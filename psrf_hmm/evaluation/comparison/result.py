"""The result of a comparison, as a table and as pictures."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from psrf_hmm.errors import Message
from psrf_hmm.evaluation.comparison.printing import PrintsAsTable, scoring_note
from psrf_hmm.evaluation.plots.losses import plot_losses, plot_times

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
class Comparison(PrintsAsTable):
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

    table: pd.DataFrame
    models: dict[Hashable, Any]
    n_events: int
    terminates: bool
    truth_log_loss: float | None
    _failures: tuple[Message, ...] = ()
    _step: str = "symbol"
    _caveat: str | None = None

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

    def _cells(self) -> list[list[str]]:
        """Return the headings, then a row for each model. Columns that apply to none are left out."""
        columns = [["model", *map(str, self.table.index)]]
        for column, (heading, style) in _HEADINGS_AND_FORMATS.items():
            values = self.table[column]
            if values.notna().any():
                cells = ["-" if pd.isna(value) else format(value, style).rstrip(".") for value in values]
                columns.append([heading, *cells])
        return [list(row) for row in zip(*columns, strict=True)]

    def _notes(self) -> list[str]:
        notes = [scoring_note(self.n_events, self.terminates, self.truth_log_loss, self._step)]
        notes += filter(None, [self._caveat])
        if self.table["gap_se"].notna().any():
            notes.append("A gap to the best of less than twice its standard error (s.e.) may be chance.")
        elif (self.table["log_loss"] < float("inf")).any():
            notes.append("That is too little data for a standard error, so any gap may be chance.")
        if (self.table["repaired"] > 0).any():
            notes.append(_REPAIRED)
        for name in self.table.index[self.table["log_loss"] == float("inf")]:
            notes.append(f"{name} gave probability 0 to something that happened.")
        notes += [f"{name} failed. {error}" for name, error in self.table["error"].dropna().items()]
        notes += [f"{name}: {chosen}." for name, chosen in self.table["chosen"].dropna().items()]
        return notes
