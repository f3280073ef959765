"""What the scripts of the paper's figures share: the paper's tuning protocol, trials, tables and pictures."""

import argparse
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import track
from scipy import stats
from threadpoolctl import threadpool_limits

import psrf_hmm as ph
from common import base_parser, em_settings, mean_and_interval, positive, print_table
from psrf_hmm.hankel.counted.basis import Basis, hankel_statistics
from psrf_hmm.hankel.counted.windows import WindowShape, count_windows, feature_values
from psrf_hmm.learning.spectral.methods.algorithms import DEFAULT_F_SCALE, angles_model
from psrf_hmm.learning.spectral.methods.paper import Matrices
from psrf_hmm.models.predictive.projection import keep_columns
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.splitting import hold_out, scored_positions
from psrf_hmm.state.base import evaluate

N_TEST = 1000
# The paper does not say how negative predictions are repaired, so each result is found in two ways. A floor
# is the weight of the symbol frequencies in a prediction, against about 1 for the model.
TUNED, FIXED = "tuned floor", "floor 0.001"
FLOORS = {TUNED: 10 ** np.arange(-4, 1, 0.5), FIXED: np.array([1e-3])}
DEFAULT, HMMLEARN = "default PSR-f", "hmmlearn"

Solve = Callable[..., PredictiveStateModel]


class Result(NamedTuple):
    """One measurement of one trial. ``x`` is None for a curve that does not depend on it."""

    panel: str
    curve: str
    x: int | None
    value: float
    repair: str | None = None


class Design(NamedTuple):
    """The paper's T and H: all tests up to ``window.test``, and histories from ``shortest_history`` up."""

    window: WindowShape
    shortest_history: int

    def histories(self, train: ph.Sequences) -> list[tuple[int, ...]]:
        """Return H, less the prefixes that were never seen, whose columns would be 0."""
        lengths = range(self.shortest_history, self.window.history + 1)
        if not self.window.prefixes:
            return [h for n in lengths for h in itertools.product(range(len(train.alphabet)), repeat=n)]
        rows = train.codes.reshape(len(train), -1).tolist()
        return sorted({tuple(row[:n]) for row in rows for n in lengths})

    def solver(self, train: ph.Sequences, f: ph.StateFunction, max_rank: int) -> Solve:
        """Return Algorithm 3 as a function of k and d. With d = 0 it is standard spectral learning."""
        counted = count_windows(train, np.ones(len(train)), self.window, feature_values(f, train))
        statistics = hankel_statistics(counted, Basis(0.0, histories=self.histories(train)), with_ends=False)
        P = Matrices.of(statistics, max_rank)
        # The paper divides counts by the number of sequences and we by that of positions, so λ is rescaled.
        f_scale = DEFAULT_F_SCALE / (self.window.history + 1 if self.window.prefixes else 1)
        return lambda rank, n_relevant: angles_model(P, rank, n_relevant, f_scale)


class Tuning:
    """Chooses a setting and a floor by cross-validation on ``train``, then solves all of it.

    ``prepare`` takes training sequences, and returns a function from a setting's entries to a model.
    Held-out sequences are scored on their first ``length`` symbols, which should be as many as in the test.
    """

    def __init__(
        self,
        prepare: Callable[[ph.Sequences], Solve],
        train: ph.Sequences,
        n_folds: int,
        f: ph.StateFunction | None = None,
        length: int | None = None,
    ) -> None:
        length = length or int(train.lengths.max())
        self._solve, self._frequencies = cache(prepare(train)), _frequencies(train)
        self._folds = [
            (prepare(fold.train), _Scorer(heads(fold.held_out, length), _frequencies(fold.train), f))
            for fold in hold_out(train, np.ones(len(train)), n_folds, np.random.default_rng(0))
        ]
        self._losses: dict[tuple[Any, ...], dict[str, np.ndarray]] = {}

    def losses(self, setting: tuple[Any, ...]) -> dict[str, np.ndarray]:
        """Return the total held-out loss under each floor of each repair."""
        if setting not in self._losses:
            parts = [score(solve(*setting)) for solve, score in self._folds]
            self._losses[setting] = {repair: sum(part[repair] for part in parts) for repair in FLOORS}
        return self._losses[setting]

    def best(self, settings: Sequence[tuple[Any, ...]], repair: str) -> PredictiveStateModel:
        losses = np.array([self.losses(setting)[repair] for setting in settings])
        row, column = np.unravel_index(losses.argmin(), losses.shape)
        return self._solve(*settings[row])._smoothed(self._frequencies, FLOORS[repair][column], 0.0)


class _Scorer:
    """The loss of held-out sequences under every floor, from one pass of the filter."""

    def __init__(self, held_out: ph.Sequences, frequencies: np.ndarray, f: ph.StateFunction | None) -> None:
        self.held_out, self.f_values = held_out, None if f is None else evaluate(f, held_out)
        self.scored = scored_positions(held_out, np.ones(len(held_out)))[0]
        self.shares = frequencies[held_out.codes]

    def __call__(self, model: PredictiveStateModel) -> dict[str, np.ndarray]:
        f_values = model.projection and keep_columns(self.f_values, model.projection.columns)
        run = model._run(self.held_out, f_values=f_values)
        hits, totals = run.hits[self.scored], run.totals[self.scored]
        return {
            repair: -np.log((hits + np.outer(floors, self.shares)) / (totals + floors[:, None])).sum(axis=1)
            for repair, floors in FLOORS.items()
        }


def heads(sequences: ph.Sequences, length: int) -> ph.Sequences:
    """Return the first ``length`` symbols of each sequence."""
    return sequences._pieces(sequences.offsets[:-1], np.minimum(sequences.lengths, length), slice(None))


def _frequencies(train: ph.Sequences) -> np.ndarray:
    counts = np.bincount(train.codes, minlength=len(train.alphabet)) + 0.5
    return counts / counts.sum()


def sizes_at(ranks: Iterable[int], most_relevant: int) -> list[tuple[int, int]]:
    """Return every k and d that Algorithm 3 allows at these ranks."""
    return [(rank, d) for rank in ranks for d in range(min(rank, most_relevant) + 1)]


def extra_learners(
    f: ph.StateFunction | None, n_states: int, seed: int, options: argparse.Namespace
) -> dict[str, ph.SequenceModel]:
    """Return the learners that are not the paper's. hmmlearn, which is slow, joins only the first trials."""
    learners = {"default PSR": ph.PSR()} if f is None else {DEFAULT: ph.PSRF(f)}
    if seed - options.seed < options.hmmlearn_trials:
        learners[HMMLEARN] = ph.HmmlearnEM(n_states, **em_settings(5, options.quick))
    return {name: learner.set_params(n_jobs=1, random_state=seed) for name, learner in learners.items()}


def figure_parser(description: str | None, hmmlearn_trials: int) -> argparse.ArgumentParser:
    """Return a parser of the options that all figures have."""
    parser = base_parser(description)
    parser.add_argument("--trials", type=positive, default=100, help="(default: 100)")
    parser.add_argument(
        "--hmmlearn-trials",
        type=int,
        default=hmmlearn_trials,
        metavar="N",
        help=f"how many of the trials hmmlearn joins (default: {hmmlearn_trials})",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("build", "figures"),
        help="the folder for the picture and for a CSV file of every trial (default: build/figures)",
    )
    return parser


def output_path(options: argparse.Namespace, name: str, suffix: str) -> Path:
    return options.out / f"figure-{name}{'-quick' * options.quick}{suffix}"


def run_trials(
    trial: Callable[[int], Iterator[Result]], name: str, options: argparse.Namespace
) -> pd.DataFrame:
    """Return, and save, the results of every seed."""
    options.out.mkdir(parents=True, exist_ok=True)
    if options.quick:
        print("Quick mode: little data, and EM is cut short. These figures are not results.\n")
    seeds = range(options.seed, options.seed + (2 if options.quick else options.trials))
    console = Console(stderr=True)
    with threadpool_limits(1):  # The matrices are too small to share between threads.
        rows = [
            (seed, *result)
            for seed in track(seeds, "Trials", console=console, disable=not console.is_terminal)
            for result in trial(seed)
        ]
    results = pd.DataFrame(rows, columns=["seed", *Result._fields]).astype({"x": "Int64"})
    results.to_csv(output_path(options, name, ".csv"), index=False)
    return results


def curves_of(results: pd.DataFrame, panel: str, repair: str = TUNED) -> dict[str, pd.DataFrame]:
    """Return a table for each curve, with a row for each seed and a column for each x."""
    chosen = results[(results["panel"] == panel) & (results["repair"].fillna(repair) == repair)]
    xs = sorted(chosen["x"].dropna().unique())
    return {
        curve: pd.DataFrame(dict.fromkeys(xs, rows.set_index("seed")["value"]))
        if rows["x"].isna().all()
        else rows.pivot(index="seed", columns="x", values="value")
        for curve, rows in chosen.groupby("curve", sort=False)
    }


def print_results(
    results: pd.DataFrame, measure: str, x_name: str, gaps: Iterable[tuple[str, str]], digits: int = 3
) -> None:
    """Print each panel under each repair. A gap is the mean of the differences within trials."""
    for panel, repair in itertools.product(results["panel"].unique(), FLOORS):
        curves = curves_of(results, panel, repair)
        curves |= {f"{one} − {other}": curves[one] - curves[other] for one, other in gaps}
        print_table(
            f"{panel}, {repair}: {measure}, with 95% intervals",
            [x_name, *map(str, next(iter(curves.values()))), "trials"],
            [
                [name, *(mean_and_interval(table[x], digits) for x in table), str(len(table))]
                for name, table in curves.items()
            ],
        )


def half_width(trials: pd.DataFrame) -> pd.Series:
    """Return half of the 95% Student interval of each column's mean."""
    return stats.t.ppf(0.975, max(len(trials) - 1, 1)) * trials.sem().fillna(0.0)


# The paper's curves are black and ours are grey. Markers and dashes tell them apart.
_PAPER_STYLES = [("o", "-", "black"), ("s", "-", "white"), ("^", "--", "white"), ("x", ":", "black")]
_EXTRA_STYLES = [("D", "-", "0.55"), ("v", "-.", "white")]


def draw_curves(ax: Axes, curves: Mapping[str, pd.DataFrame], paper: Sequence[str]) -> None:
    """Draw the named curves of the paper and the extra ones, each nudged so that error bars stay apart."""
    extras = [name for name in curves if name.startswith("default") or name == HMMLEARN]
    styles = [(name, "black", *style) for name, style in zip(paper, _PAPER_STYLES, strict=False)]
    styles += [(name, "0.55", *style) for name, style in zip(extras, _EXTRA_STYLES, strict=False)]
    xs = curves[paper[0]].columns.to_numpy(float)
    for place, (name, colour, marker, dashes, fill) in enumerate(styles):
        ax.errorbar(
            xs + 0.012 * np.ptp(xs) * (place - (len(styles) - 1) / 2),
            curves[name].mean(),
            half_width(curves[name]),
            label=name,
            color=colour,
            marker=marker,
            linestyle=dashes,
            markerfacecolor=fill,
            markersize=4.5,
            linewidth=1,
            capsize=2,
        )
    ax.set_xticks(xs)


def save_picture(figure: Figure, name: str, options: argparse.Namespace) -> None:
    """Save a picture, with the legend of its first axes below it."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    path = output_path(options, name, ".png")
    figure.savefig(path, dpi=90)
    print(f"Wrote {path} and {path.with_suffix('.csv')}")
