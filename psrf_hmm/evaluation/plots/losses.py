"""Pictures of held-out log-loss: by model, against fit time, and against the amount of data."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

import psrf_hmm.evaluation.plots.drawing as drawing
from psrf_hmm.evaluation.plots.drawing import GREY, PLAIN, Axes, Entry, axes, ink
from psrf_hmm.models.summary.wording import shortened

_DASHES = ("-", "-.", ":", (0, (8, 2)), (0, (4, 1.5, 1, 1.5, 1, 1.5)))
_LINE_LENGTH = 32


def size_for(names: Iterable[Any]) -> tuple[float, float]:
    """Return the inches of a picture of these models, with room for their names and a note on each."""
    lines = [line for name in names for line in model_label(name).split("\n")]
    return 5.8 + 0.09 * max(16, *map(len, lines)), max(3.6, 1.2 + 0.36 * len(lines))


def plot_losses(table: pd.DataFrame, truth: float | None, ax: Axes | None) -> Axes:
    """Draw a row for each model of ``Comparison.table``, best on top."""
    ax = axes(ax, size_for(table.index))
    rows, finite = np.arange(len(table)), np.isfinite(table["log_loss"].to_numpy())
    losses, errors = table.loc[finite, ["log_loss", "gap_se"]].to_numpy().T
    if len(losses):
        label = "95% interval of the gap" if np.isfinite(errors).any() else None
        ax.errorbar(losses, rows[finite], None, 1.96 * errors, "o", label=label, c=ink(), ms=5, capsize=3)
        ax.axvline(losses.min(), color=GREY, linestyle=":", label="best")
        if truth is not None:
            ax.axvline(truth, color=GREY, linestyle="--", label="truth")
        ax.ticklabel_format(axis="x", useOffset=False)
        ax.locator_params(axis="x", nbins=6)
    else:
        ax.set_xticks([])
    for row in rows[~finite]:
        why = _why_not_drawn(table.iloc[[row]])
        ax.text(0.98, row, why, transform=ax.get_yaxis_transform(), ha="right", va="center", style="italic")
    ax.set_yticks(rows, list(map(model_label, table.index)), **PLAIN)
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel="held-out log-loss (nats per event; lower is better)")
    ax.grid(axis="y", color=GREY, alpha=0.2)
    return drawing.legend_above(ax)


def plot_times(table: pd.DataFrame, truth: float | None, ax: Axes | None) -> Axes:
    """Draw a mark for each model of ``Comparison.table``. One with no fit time is a horizontal line."""
    ax, entries = axes(ax, size_for(table.index)), []
    for number, name in enumerate(table.index):
        seconds, loss, error = table[["fit_seconds", "log_loss", "gap_se"]].iloc[number]
        line, note = None, _why_not_drawn(table.iloc[[number]])
        if np.isfinite(loss) and np.isnan(seconds):
            line, note = ax.axhline(loss, **_style(number), clip_on=False), "came fitted"
        elif np.isfinite(loss):
            ax.errorbar(seconds, loss, 1.96 * error, fmt="none", color=GREY, capsize=3)
            (line,) = ax.plot(seconds, loss, **_style(number, "none"))
        entries.append((line, model_label(name, note)))
    return _finish(ax, entries, truth, table["fit_seconds"].dropna(), "fit time (seconds)")


def plot_curves(table: pd.DataFrame, unit: str, truth: float | None, ax: Axes | None) -> Axes:
    """Draw each model's mean over its rows of ``LearningCurve.table``, with bars from least to most."""
    codes, names = pd.factorize(table["model"], use_na_sentinel=False)
    ax, entries = axes(ax, size_for(names)), []
    for number, name in enumerate(names):
        runs, line = table[codes == number], None
        losses = runs.pivot(index="size", columns="repeat", values="log_loss")
        # One bad repeat leaves a hole, since the mean of the others would flatter the model.
        losses.loc[~np.isfinite(losses).all(axis=1)] = np.nan
        if losses.notna().any(axis=None):
            ax.vlines(losses.index, losses.min(axis=1), losses.max(axis=1), color=GREY)
            (line,) = ax.plot(losses.mean(axis=1), **_style(number))
        entries.append((line, model_label(name, _why_not_drawn(runs))))
    return _finish(ax, entries, truth, table["size"], f"training {unit}")


def _finish(ax: Axes, entries: list[Entry], truth: float | None, along: pd.Series, label: str) -> Axes:
    ax.set(xlabel=label, ylabel="held-out log-loss (nats per event)", xticks=[])
    if all(line is None for line, _ in entries):
        drawing.say_empty(ax, "no finite loss")
    else:
        if len(along):
            ax.set(xscale="log", xlim=(along.min() / 1.6, along.max() * 1.6))
            ax.locator_params("x", subs=[1, 2, 5] if along.max() < 100 * along.min() else [1])
            ax.xaxis.set_major_formatter("{x:,.12g}")
            ax.xaxis.set_minor_formatter("")
        if truth is not None:
            entries.append((ax.axhline(truth, color=GREY, linestyle="--", label="truth"), "truth"))
        ax.ticklabel_format(axis="y", useOffset=False)
        ax.autoscale(axis="y")  # A level line near the edge would otherwise get no margin.
    drawing.legend_beside(ax, entries)
    return ax


def _why_not_drawn(runs: pd.DataFrame) -> str:
    """Say why some of a model's runs cannot be drawn, or return ``""``."""
    counts = {"failed": runs["error"].notna().sum(), "infinite loss": np.isinf(runs["log_loss"]).sum()}
    return ", ".join(what + f" in {n} of {len(runs)}" * int(n < len(runs)) for what, n in counts.items() if n)


def _style(number: int, dashes: Any = None) -> dict[str, Any]:
    """Return the marker and dashes of a series. The first thirty all differ."""
    marks = {"marker": "os^DvPX*<>"[number % 10], "fillstyle": ("full", "none", "left")[number % 3], "ms": 7}
    return marks | {"color": ink(), "ls": dashes or _DASHES[number % 5], "lw": 1.1, "zorder": 3}


def model_label(name: object, note: str = "") -> str:
    """Return a model's name on one line or two, and then any note."""
    text = shortened(name, 2 * _LINE_LENGTH)
    lines = textwrap.wrap(text, _LINE_LENGTH)
    label = "\n".join(lines if len(lines) <= 2 else [text[:_LINE_LENGTH], text[_LINE_LENGTH:]])
    return label + ("\n" if len(label) > 15 else " ") + f"({note})" if note else label
