"""Held-out log-loss as the training data grows."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Seed, generator
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.evaluation.comparison.preparation import Models, name_models, prepare_data
from psrf_hmm.evaluation.comparison.printing import PrintsAsTable, scoring_note
from psrf_hmm.evaluation.comparison.running import run
from psrf_hmm.evaluation.comparison.scoring import HeldOut
from psrf_hmm.evaluation.events import Data
from psrf_hmm.evaluation.plots.losses import plot_curves
from psrf_hmm.limits import whole_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
_COLUMN_TYPES = {
    "model": object,
    "size": int,
    "repeat": int,
    "log_loss": float,
    "excess": float,
    "fit_seconds": float,
    "error": object,
}


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve(PrintsAsTable):
    """What ``learning_curve`` returns. It prints as a table of mean log-losses, in a terminal or a notebook.

    Attributes
    ----------
    table : DataFrame of shape (n_models * n_sizes * repeats, 7)
        A row for each fit, with ``model``, ``size``, ``repeat``, and ``compare``'s ``log_loss``, ``excess``,
        ``fit_seconds`` and ``error``.
    unit : {"sequences", "symbols"}
        What ``size`` counts.
    n_events, terminates, truth_log_loss
        As in the result of ``compare``.
    """

    table: pd.DataFrame
    unit: str
    n_events: int
    terminates: bool
    truth_log_loss: float | None
    _step: str = "symbol"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's mean log-loss by size, with bars that span the repeats, and return the axes.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> from matplotlib.figure import Figure
        >>> curve = ph.learning_curve([ph.NGram(2)], ["abab", "abba", "baba"] * 5, sizes=[3, 9])
        >>> curve.plot(Figure().subplots()).get_xlabel()
        'training sequences'
        """
        return plot_curves(self._runs(), self.unit, self.truth_log_loss, ax)

    def _runs(self) -> dict[Hashable, pd.DataFrame]:
        """Return each model's rows. pandas would not group by every kind of name, such as None."""
        places: dict[Hashable, list[int]] = {}
        for place, name in enumerate(self.table["model"]):
            places.setdefault(name, []).append(place)
        return {name: self.table.iloc[rows] for name, rows in places.items()}

    def _cells(self) -> list[list[str]]:
        rows = [[self.unit, *(f"{size:,}" for size in np.unique(self.table["size"]))]]
        for name, runs in self._runs().items():
            means = runs.pivot(index="size", columns="repeat", values="log_loss").to_numpy().mean(axis=1)
            rows.append([str(name), *("-" if np.isnan(mean) else f"{mean:.4f}" for mean in means)])
        return rows

    def _notes(self) -> list[str]:
        notes = [scoring_note(self.n_events, self.terminates, self.truth_log_loss, self._step)]
        if (repeats := self.table["repeat"].nunique()) > 1:
            notes.append(f"Each figure is the mean over {repeats} random draws of the training data.")
        for name, runs in self._runs().items():
            if np.isinf(runs["log_loss"]).any():
                notes.append(f"{name} gave probability 0 to something that happened.")
            if len(errors := runs["error"].dropna()):
                notes.append(f"{name} failed in {len(errors)} of {len(runs)}. {errors.iloc[0]}")
        return notes


def learning_curve(
    models: Models,
    train: Any,
    test: Any = None,
    truth: Any = None,
    *,
    sizes: Iterable[int] | None = None,
    unit: Literal["sequences", "symbols"] = "sequences",
    repeats: int = 3,
    test_fraction: float = 0.2,
    random_state: Seed = 0,
) -> LearningCurve:
    """Fit learners on more and more of the training data, and score them all on one test set.

    Parameters
    ----------
    models, train, test, truth, test_fraction
        As for ``compare``.
    sizes : iterable of int, optional
        How much to train on. By default five sizes, which double up to all of the training data.
    unit : {"sequences", "symbols"}
        What ``sizes`` count. "symbols" cuts sequences, and so suits a few long ones of an endless process.
        For vectors, it counts rows.
    repeats : int
        How many random draws of each size to fit. All the learners get the same draws.
    random_state : int, Generator or None
        The seed of the split and of the draws. Learners keep their own seeds.

    Returns
    -------
    LearningCurve
        It prints as a table of means, and has ``table``, with a row for each fit, and ``plot()``.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> data = ph.datasets.random_hmm(3, 4).sample(250, length=10, random_state=0)
    >>> curve = ph.learning_curve({"bigram": ph.NGram(2)}, data, sizes=[2, 200])
    >>> few, many = curve.table.groupby("size")["log_loss"].mean()
    >>> few > many
    True
    """
    named, repeats, rng = name_models(models), whole_number(repeats, "repeats"), generator(random_state)
    train, test = prepare_data(named, train, test, truth, test_fraction, rng)
    sizes = _checked_sizes(sizes, unit, train)
    held_out, seeds = HeldOut(test, truth), rng.integers(2**63, size=repeats)
    plan = list(product(sizes, range(repeats)))

    def draws() -> Iterator[Data]:
        return (_draw(train, size, unit, np.random.default_rng(seeds[repeat])) for size, repeat in plan)

    rows = []
    for outcome, (size, repeat) in zip(run(named, draws, held_out.score), plan * len(named), strict=True):
        losses = (
            (outcome.scores.log_loss, held_out.excess(outcome.scores)) if outcome.scores else (None, None)
        )
        rows.append((outcome.name, size, repeat, *losses, outcome.fit_seconds, outcome.error))
    table = pd.DataFrame(rows, columns=list(_COLUMN_TYPES), dtype=object).astype(_COLUMN_TYPES)
    true_loss = held_out.truth.log_loss if held_out.truth else None
    return LearningCurve(table, unit, held_out.n_events, held_out.terminates, true_loss, held_out.step)


def _checked_sizes(sizes: Iterable[int] | None, unit: str, train: Data) -> list[int]:
    if unit not in ("sequences", "symbols"):
        raise InputError(f"unit is {unit!r}. Give 'sequences' or 'symbols'.")
    if unit == "symbols" and train.terminates:
        raise InputError("These sequences terminate, and a cut is not an end. Leave unit='sequences'.")
    available = len(train) if unit == "sequences" else int(train.offsets[-1])
    if available < 2:
        raise InputError(
            f"A curve needs at least 2 training {unit}, and there is {available or 'none'}. "
            "Give more data or, for one long sequence, unit='symbols'."
        )
    if sizes is None:
        sizes = [max(round(available * share), 1) for share in _DEFAULT_SHARES]
    if isinstance(sizes, str) or not isinstance(sizes, Iterable):
        raise InputTypeError(f"sizes is {sizes!r}. Give a list of numbers of {unit}, such as [10, 100].")
    checked = sorted({whole_number(size, "A size") for size in sizes})
    if not checked:
        raise InputError(f"sizes is empty. Give numbers of {unit}, or leave it out.")
    if checked[-1] > available:
        raise InputError(
            f"sizes goes up to {checked[-1]:,}, and there are {available:,} training {unit}, not counting "
            "any that are held out. Give smaller sizes, or more data."
        )
    return checked


def _draw(train: Data, size: int, unit: str, rng: np.random.Generator) -> Data:
    """Return random sequences. To reach a number of symbols, the last is cut short."""
    order = rng.permutation(len(train))
    if unit == "sequences":
        return train[order[:size]]
    starts, lengths = train.offsets[order], train.lengths[order]
    if lengths[0] > size:  # Always taking its beginning would make the repeats on one sequence the same.
        starts[0] += rng.integers(lengths[0] - size + 1)
    taken = np.minimum(lengths, size - (np.cumsum(lengths) - lengths))
    return train._pieces(starts[taken > 0], taken[taken > 0], order[taken > 0])
