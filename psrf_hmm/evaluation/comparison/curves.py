"""Held-out log-loss as the training data grows."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from psrf_hmm.arrays import Seed, generator
from psrf_hmm.errors import InputError
from psrf_hmm.evaluation.comparison.preparation import Models, name_models, prepare
from psrf_hmm.evaluation.comparison.printing import Result
from psrf_hmm.evaluation.comparison.running import HeldOut, as_text, fault_notes, run, table_of
from psrf_hmm.evaluation.events import Data
from psrf_hmm.evaluation.plots.losses import plot_curves
from psrf_hmm.limits import whole_number
from psrf_hmm.sequences.bins import Bins

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve(Result):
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

    unit: str
    n_events: int
    terminates: bool
    truth_log_loss: float | None

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's mean log-loss by size, with bars that span the repeats, and return the axes.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> curve = ph.learning_curve([ph.NGram(2)], ["abab", "abba", "baba"] * 5, sizes=[3, 9])
        >>> curve.plot().get_xlabel()
        'training sequences'
        """
        return plot_curves(self.table, self.unit, self.truth_log_loss, ax)


def learning_curve(
    models: Models,
    train: Any,
    test: Any = None,
    truth: Any = None,
    *,
    bins: Bins | None = None,
    sizes: Iterable[int] | None = None,
    unit: Literal["sequences", "symbols"] = "sequences",
    repeats: int = 3,
    test_fraction: float = 0.2,
    random_state: Seed = 0,
) -> LearningCurve:
    """Fit learners on more and more of the training data, and score them all on one test set.

    Parameters
    ----------
    models, train, test, truth, bins, test_fraction
        As for ``compare``.
    sizes : iterable of int, optional
        How much to train on. By default five sizes, which double up to all of the training data.
    unit : {"sequences", "symbols"}
        What ``sizes`` count. "symbols" cuts sequences, also of rows, and suits a few long, endless ones.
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
    setup = prepare(named, train, test, truth, bins, test_fraction, rng)
    sizes, held_out = _checked_sizes(sizes, unit, setup.train), HeldOut(setup)
    seeds, plan = rng.integers(2**63, size=repeats), list(product(sizes, range(repeats)))
    rows = list(
        run(setup, lambda: (_draw(setup.train, n, unit, seeds[at]) for n, at in plan), held_out.score)
    )
    for row, (size, repeat) in zip(rows, plan * len(named), strict=True):
        row.update(size=size, repeat=repeat)
    table = table_of(rows, ["model", "size", "repeat", "log_loss", "excess", "fit_seconds", "error"])
    means = table["log_loss"].to_numpy().reshape(len(named), len(sizes), repeats).mean(axis=2)
    cells = as_text(named, [(f"{size:,}", means[:, at], ".4f") for at, size in enumerate(sizes)], unit)
    averaged = [f"Each figure is the mean over {repeats} random draws of the training data."] * (repeats > 1)
    facts = unit, held_out.n_events, held_out.terminates, held_out.truth_log_loss
    return LearningCurve(table, cells, [held_out.note(), *averaged, *fault_notes(rows)], *facts)


def _checked_sizes(sizes: Iterable[int] | None, unit: str, train: Data) -> list[int]:
    if unit not in ("sequences", "symbols"):
        raise InputError(f"unit is {unit!r}. Give 'sequences' or 'symbols'.")
    if unit == "symbols" and train.terminates:
        raise InputError("These sequences terminate, and a cut is not an end. Leave unit='sequences'.")
    available = len(train) if unit == "sequences" else int(train.offsets[-1])
    sizes = [max(round(available / 2**halvings), 1) for halvings in range(5)] if sizes is None else sizes
    checked = sorted({whole_number(size, "A size") for size in sizes} if isinstance(sizes, Iterable) else ())
    if not checked:
        raise InputError(f"sizes is {sizes!r}. Give a list of numbers of {unit} that is not empty.")
    if available < max(checked[-1], 2):
        raise InputError(
            f"sizes goes up to {checked[-1]:,}, and there are {available:,} training {unit}. Give smaller "
            "sizes, more data or, for one long sequence, unit='symbols'."
        )
    return checked


def _draw(train: Data, size: int, unit: str, seed: int) -> Data:
    """Return random sequences. To reach a number of symbols, the last is cut short."""
    rng = generator(int(seed))
    order = rng.permutation(len(train))
    if unit == "sequences":
        return train[order[:size]]
    starts, lengths = train.offsets[order], train.lengths[order]
    if lengths[0] > size:  # Always taking its beginning would make the repeats on one sequence the same.
        starts[0] += rng.integers(lengths[0] - size + 1)
    taken = np.minimum(lengths, size - (np.cumsum(lengths) - lengths))
    return train._pieces(starts[taken > 0], taken[taken > 0], order[taken > 0])
