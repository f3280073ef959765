"""Pictures of comparisons, in black and white."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NORMAL_95 = 1.96


def plot_comparison(table: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """Draw a row for each model of ``Comparison.table``, best on top, and return the axes."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(6.4, 1.4 + 0.4 * len(table)), layout="constrained")
    rows = np.arange(len(table))
    finite = np.isfinite(table["log_loss"].to_numpy())
    drawn = table[finite]
    if len(drawn):
        ax.errorbar(
            drawn["log_loss"].to_numpy(),
            rows[finite],
            xerr=_NORMAL_95 * drawn["gap_se"].to_numpy(),
            fmt="o",
            color="black",
            markersize=5,
            capsize=3,
            label="95% interval of the gap",
        )
        best = drawn.loc[drawn["log_loss"] == drawn["log_loss"].min()].iloc[0]
        ax.axvline(best["log_loss"], color="0.4", linestyle=":", label="best")
        if pd.notna(best["excess"]):
            ax.axvline(best["log_loss"] - best["excess"], color="black", linestyle="--", label="truth")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    for row in rows[~finite]:
        reason = "failed" if pd.notna(table["error"].iloc[row]) else "infinite loss"
        ax.text(
            0.98, row, reason, transform=ax.get_yaxis_transform(), ha="right", va="center", style="italic"
        )
    ax.set_yticks(rows, [str(name) for name in table.index], parse_math=False)
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.set_xlabel("held-out log-loss (nats per event; lower is better)")
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    return ax
