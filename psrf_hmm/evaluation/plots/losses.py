"""Pictures of held-out log-loss: by model, against fit time, and against the amount of data."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from psrf_hmm.evaluation.plots.drawing import (
    GREY,
    PLAIN,
    Entry,
    axes,
    ink,
    legend_above,
    legend_beside,
    say_empty,
)
from psrf_hmm.models.summary.wording import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NORMAL_95 = 1.96
_MOST_SIZE_TICKS = 7
_SHAPES = "os^DvPX*<>"
_FILLS = ("full", "none", "left")
_DASHES = ("-", "-.", ":", (0, (8, 2)), (0, (4, 1.5, 1, 1.5, 1, 1.5)))
_LINE_LENGTH = 32


def size_of_losses(table: pd.DataFrame) -> tuple[float, float]:
    """Return the inches that ``plot_losses`` needs."""
    return max(6.4, _size_with_legend(list(map(model_label, table.index)))[0]), 1.2 + 0.4 * len(table)


def plot_losses(table: pd.DataFrame, truth: float | None, ax: "Axes | None") -> "Axes":
    """Draw a row for each model of ``Comparison.table``, best on top."""
    ax = axes(ax, size_of_losses(table))
    rows, finite = np.arange(len(table)), np.isfinite(table["log_loss"].to_numpy())
    losses, errors = table.loc[finite, ["log_loss", "gap_se"]].to_numpy().T
    if len(losses):
        label = "95% interval of the gap" if np.isfinite(errors).any() else None
        style: dict[str, Any] = {"fmt": "o", "color": ink(), "markersize": 5, "capsize": 3}
        ax.errorbar(losses, rows[finite], xerr=_NORMAL_95 * errors, label=label, **style)
        ax.axvline(losses.min(), color=GREY, linestyle=":", label="best")
        if truth is not None:
            ax.axvline(truth, color=GREY, linestyle="--", label="truth")
        legend_above(ax)
        ax.ticklabel_format(axis="x", useOffset=False)
        ax.locator_params(axis="x", nbins=6)
    else:
        ax.set_xticks([])
    for row in rows[~finite]:
        why = _why_not_drawn(table.iloc[[row]])
        ax.text(0.98, row, why, transform=ax.get_yaxis_transform(), ha="right", va="center", style="italic")
    ax.set_yticks(rows, list(map(model_label, table.index)), **PLAIN)
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.set_xlabel("held-out log-loss (nats per event; lower is better)")
    ax.grid(axis="y", color=GREY, alpha=0.2)
    ax.set_axisbelow(True)
    return ax


def size_of_times(table: pd.DataFrame) -> tuple[float, float]:
    """Return the inches that ``plot_times`` needs."""
    return _size_with_legend([*_time_labels(table), "truth"])


def plot_times(table: pd.DataFrame, truth: float | None, ax: "Axes | None") -> "Axes":
    """Draw a mark for each model of ``Comparison.table``. One with no fit time is a horizontal line."""
    ax = axes(ax, size_of_times(table))
    entries: list[Entry] = []
    for number, (row, label) in enumerate(zip(table.itertuples(), _time_labels(table), strict=True)):
        style, line = _series_style(number), None
        if np.isfinite(row.log_loss) and np.isnan(row.fit_seconds):
            line = ax.axhline(row.log_loss, **style, clip_on=False)
        elif np.isfinite(row.log_loss):
            ax.errorbar(
                row.fit_seconds, row.log_loss, _NORMAL_95 * row.gap_se, fmt="none", color=GREY, capsize=3
            )
            style["linestyle"] = "none"
            (line,) = ax.plot(row.fit_seconds, row.log_loss, **style, zorder=3)
        entries.append((line, label))
    seconds = table.loc[np.isfinite(table["log_loss"]), "fit_seconds"].dropna()
    if len(seconds):
        ax.set_xscale("log")
        low, high = np.log10([seconds.min() / 1.3, seconds.max() * 1.3])
        ax.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))  # Only powers of ten are labelled.
        ax.xaxis.set_major_formatter("{x:,g}")
        ax.xaxis.set_minor_formatter("")
    else:
        ax.set_xticks([])
    ax.set_xlabel("fit time (seconds)")
    return _finish(ax, entries, truth)


def plot_curves(table: pd.DataFrame, unit: str, truth: float | None, ax: "Axes | None") -> "Axes":
    """Draw each model's mean over its rows of ``LearningCurve.table``, with bars from least to most."""
    runs = [rows for _, rows in table.groupby(pd.factorize(table["model"], use_na_sentinel=False)[0])]
    labels = [_with_note(rows["model"].iloc[0], _why_not_drawn(rows)) for rows in runs]
    ax = axes(ax, _size_with_legend([*labels, "truth"]))
    entries: list[Entry] = []
    for number, (rows, label) in enumerate(zip(runs, labels, strict=True)):
        by_size = rows.pivot(index="size", columns="repeat", values="log_loss")
        sizes, losses = by_size.index.to_numpy(), by_size.to_numpy()
        # One bad repeat leaves a hole, since the mean of the others would flatter the model.
        losses = np.where(np.isfinite(losses).all(axis=1, keepdims=True), losses, np.nan)
        line = None
        if not np.isnan(losses).all():
            ax.vlines(sizes, losses.min(axis=1), losses.max(axis=1), color=GREY)
            (line,) = ax.plot(sizes, losses.mean(axis=1), **_series_style(number), zorder=3)
        entries.append((line, label))
    ax.set_xscale("log")
    ax.set_xlim(sizes[0] / 1.2, sizes[-1] * 1.2)
    ticks = [sizes[0]]
    for size in sizes[1:]:
        if size / ticks[-1] >= (sizes[-1] / sizes[0]) ** (1 / _MOST_SIZE_TICKS):
            ticks.append(size)
    ax.set_xticks(ticks, [f"{size:,}" for size in ticks])
    ax.set_xticks([], minor=True)
    ax.set_xlabel(f"training {unit}")
    return _finish(ax, entries, truth)


def _finish(ax: "Axes", entries: list[Entry], truth: float | None) -> "Axes":
    if all(line is None for line, _ in entries):
        say_empty(ax, "no finite loss")
    else:
        ax.ticklabel_format(axis="y", useOffset=False)
        if truth is not None:
            entries.append((ax.axhline(truth, color=GREY, linestyle="--", label="truth"), "truth"))
        ax.autoscale(axis="y")  # A level line near the edge would otherwise get no margin.
    ax.set_ylabel("held-out log-loss (nats per event)")
    legend_beside(ax, entries)
    return ax


def _time_labels(table: pd.DataFrame) -> list[str]:
    return [
        _with_note(name, _why_not_drawn(table.iloc[[row]]) or ("came fitted" if np.isnan(seconds) else ""))
        for row, (name, seconds) in enumerate(table["fit_seconds"].items())
    ]


def _with_note(name: object, note: str) -> str:
    label = model_label(name)
    return label + ("\n" if len(label) > 15 else " ") + f"({note})" if note else label


def _why_not_drawn(runs: pd.DataFrame) -> str:
    """Say why some of a model's runs cannot be drawn, or return ``""``."""
    counts = {"failed": runs["error"].notna().sum(), "infinite loss": np.isinf(runs["log_loss"]).sum()}
    return ", ".join(
        what if count == len(runs) else f"{what} in {count} of {len(runs)}"
        for what, count in counts.items()
        if count
    )


def _series_style(number: int) -> dict[str, Any]:
    """Return the marker and dashes of a series. The first thirty all differ."""
    return {
        "color": ink(),
        "marker": _SHAPES[number % len(_SHAPES)],
        "fillstyle": _FILLS[number % len(_FILLS)],
        "markersize": 7,
        "linestyle": _DASHES[number % len(_DASHES)],
        "linewidth": 1.1,
    }


def model_label(name: object) -> str:
    """Return a model's name on one line or two."""
    text = shortened(name, 2 * _LINE_LENGTH)
    lines = textwrap.wrap(text, _LINE_LENGTH)
    return "\n".join(lines if len(lines) <= 2 else [text[:_LINE_LENGTH], text[_LINE_LENGTH:]])


def _size_with_legend(labels: Sequence[str]) -> tuple[float, float]:
    """Return the size of a figure that has room for these labels beside the plot."""
    lines = "\n".join(labels).split("\n")
    return 5.8 + 0.09 * max(map(len, lines)), max(3.8, 0.6 + 0.17 * len(lines) + 0.08 * len(labels))
