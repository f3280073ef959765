"""What the comparison scripts share: options, intervals, tables and a description of the machine."""

import argparse
import platform
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import psrf_hmm as ph
from psrf_hmm.kernels.threads import count_cores

N_JOBS = 2
DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def make_parser(
    description: str | None, learners: Iterable[str], *, data: bool = False
) -> argparse.ArgumentParser:
    """Return a parser of ``--quick``, ``--learners`` and, for scripts that read files, ``--data``."""
    names = list(learners)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a small run, to check that the script works")
    parser.add_argument(
        "--learners", nargs="+", choices=names, default=names, metavar="NAME", help=f"from: {' '.join(names)}"
    )
    if data:
        parser.add_argument(
            "--data",
            type=Path,
            default=DEFAULT_DATA,
            help="the folder of data files (default: ../shared/data)",
        )
    return parser


def find_data(folder: Path, name: str, source: str) -> Path | None:
    """Return the path of a data file or, if it is absent, say where to get it."""
    path = folder / name
    if path.exists():
        return path
    print(f"Skipped: {path} is absent. To make it, download {source}. --data names another folder.\n")
    return None


def hmmlearn_em(n_states: int, n_restarts: int, quick: bool) -> ph.SequenceModel:
    """Return the peer as every comparison runs it."""
    return ph.HmmlearnEM(
        n_states, n_restarts=n_restarts, max_iter=3 if quick else 100, tol=0.01, n_jobs=N_JOBS
    )


def measure(
    learners: Mapping[str, ph.SequenceModel],
    train: ph.Sequences,
    test: ph.Sequences,
    truth: ph.SequenceModel | None = None,
) -> pd.DataFrame:
    """Return ``compare``'s table in the order of ``learners``. A failure stops the script."""
    table = ph.compare(learners, train, test, truth).table
    for name, error in table["error"].dropna().items():
        raise SystemExit(f"{name} failed. {error}")
    return table.loc[list(learners)]


def mean_and_interval(values: Iterable[float], digits: int = 4) -> str:
    """Format the mean of independent trials with the half-width of its 95% Student interval."""
    trials = np.array(list(values), dtype=float)
    mean = f"{trials.mean():.{digits}f}"
    if len(trials) < 2 or not np.isfinite(trials).all():
        return mean
    return f"{mean} ± {stats.t.ppf(0.975, len(trials) - 1) * stats.sem(trials):.{digits}f}"


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table whose columns also line up as plain text."""
    body = list(rows)
    widths = [max(3, *map(len, column)) for column in zip(headings, *body, strict=True)]
    print(f"{title}\n")
    for row in [headings, ["-" * width for width in widths], *body]:
        print(f"| {' | '.join(map(str.ljust, row, widths))} |")
    print(flush=True)


def print_machine(quick: bool) -> None:
    """Print what the figures depend on."""
    packages = ", ".join(f"{name} {version(name)}" for name in ("psrf-hmm", "numpy", "numba", "hmmlearn"))
    print(f"{_processor()}, {count_cores()} cores, {platform.system()}; n_jobs={N_JOBS} for every learner")
    print(f"Python {platform.python_version()}, {packages}")
    if quick:
        print("Quick mode: little data, and EM is cut short. These figures are not results.")
    print(flush=True)


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
