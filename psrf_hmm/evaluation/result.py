"""The result of a comparison, as text and as HTML."""

from collections.abc import Hashable
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import pandas as pd
from rich.cells import cell_len

from psrf_hmm.evaluation.plots import plot_comparison
from psrf_hmm.models.base import SequenceModel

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


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What ``compare`` returns. It prints as a table, in a terminal or a notebook.

    Attributes
    ----------
    table : DataFrame of shape (n_models, 11)
        Indexed by name, best first, unrounded. The columns are ``log_loss`` (nats per event), ``gap`` (over
        the best model), ``gap_se`` (its paired standard error), ``excess`` (over the truth), ``perplexity``,
        ``accuracy``, ``fit_seconds``, ``score_seconds``, ``n_parameters``, ``repaired`` (the share of
        predictions) and ``error``. A figure that does not apply is missing.
    models : dict of name to SequenceModel
        The fitted models, best first.
    n_events : int
        How many symbols, and ends if ``terminates``, were predicted.
    terminates : bool
        Whether the ends of sequences were scored.
    truth_log_loss : float or None
        The log-loss of the truth, if one was given.
    """

    table: pd.DataFrame
    models: dict[Hashable, SequenceModel]
    n_events: int
    terminates: bool
    truth_log_loss: float | None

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
        return plot_comparison(self.table, ax)

    def __repr__(self) -> str:
        rows = self._cells()
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name + " " * (widths[0] - cell_len(name)), *map(str.rjust, figures, widths[1:])])
            for name, *figures in rows
        ]
        return "\n".join([*lines, "", *self._notes()])

    def _repr_html_(self) -> str:
        headings, *rows = ([escape(cell) for cell in row] for row in self._cells())
        head = "".join(f"<th>{heading}</th>" for heading in headings)
        body = "".join(
            f"<tr><th>{name}</th>{''.join(f'<td>{figure}</td>' for figure in figures)}</tr>"
            for name, *figures in rows
        )
        notes = "<br>".join(map(escape, self._notes()))
        # The classes stop a notebook from typesetting a name that holds dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table><p>{notes}</p></div>"
        )

    def _cells(self) -> list[list[str]]:
        """Return the headings, then a row for each model. Columns that apply to none are left out."""
        columns = [["model", *map(_one_line, self.table.index)]]
        for column, (heading, style) in _HEADINGS_AND_FORMATS.items():
            values = self.table[column]
            if values.notna().any():
                cells = ["-" if pd.isna(value) else format(value, style).rstrip(".") for value in values]
                columns.append([heading, *cells])
        return [list(row) for row in zip(*columns, strict=True)]

    def _notes(self) -> list[str]:
        events = "symbols and ends" if self.terminates else "symbols"
        truth = "" if self.truth_log_loss is None else f" The truth scores {self.truth_log_loss:.4f}."
        notes = [f"Log-loss is in nats, averaged over {self.n_events:,} held-out {events}.{truth}"]
        if self.table["gap_se"].notna().any():
            notes.append("A gap to the best of less than twice its standard error (s.e.) may be chance.")
        elif (self.table["log_loss"] < float("inf")).any():
            notes.append("That is too little data for a standard error, so any gap may be chance.")
        for name in self.table.index[self.table["log_loss"] == float("inf")]:
            notes.append(f"{name} gave probability 0 to something that happened.")
        notes += [f"{name} failed. {error}" for name, error in self.table["error"].dropna().items()]
        return [_one_line(note) for note in notes]


def _one_line(text: object) -> str:
    return " ".join(str(text).split())
