"""What the comparison scripts share: options, intervals, tables and a description of the machine."""

import argparse
import platform
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone

import psrf_hmm as ph
from psrf_hmm.adapters.restarts import RestartedEM
from psrf_hmm.kernels.threads import count_cores

N_JOBS = 2  # for peers, and where the gain from threads is measured. Our learners keep their default of 1.
DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def base_parser(
    description: str | None, seed: str = "the first trial's seed; the next add 1 each"
) -> argparse.ArgumentParser:
    """Return a parser of ``--quick`` and ``--seed``, whose help is ``seed``."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a small run, to check that the script works")
    parser.add_argument("--seed", type=int, default=0, help=seed)
    return parser


def make_parser(
    description: str | None, learners: Iterable[str], *, data: bool = False
) -> argparse.ArgumentParser:
    """Return a parser with ``--learners`` too, and ``--data`` for scripts that read files."""
    names = list(learners)
    usual = [name for name in names if not name.startswith("pomegranate")]
    parser = base_parser(description)
    parser.add_argument(
        "--learners",
        nargs="+",
        choices=names,
        default=usual,
        metavar="NAME",
        help=f"from: {' '.join(names)} (default: those that need no extra)",
    )
    if data:
        parser.add_argument(
            "--data",
            type=Path,
            default=DEFAULT_DATA,
            help="the folder of data files (default: ../shared/data)",
        )
    return parser


def positive(text: str) -> int:
    """Read an option that counts something."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def find_data(folder: Path, name: str, source: str) -> Path | None:
    """Return the path of a data file or, if it is absent, say where to get it."""
    path = folder / name
    if path.exists():
        return path
    print(f"Skipped: {path} is absent. To make it, download {source}. --data names another folder.\n")
    return None


def em_settings(n_restarts: int, quick: bool) -> dict[str, float]:
    """Return the settings with which every comparison runs a peer's EM."""
    return {"n_restarts": n_restarts, "max_iter": 3 if quick else 100, "tol": 0.01}


def prepared(learner: ph.SequenceModel, seed: int) -> ph.SequenceModel:
    """Return a seeded copy of a learner. A peer gets ``N_JOBS`` cores, and ours keep their one thread."""
    is_peer = isinstance(learner, RestartedEM)
    return clone(learner).set_params(n_jobs=N_JOBS if is_peer else None, random_state=seed)


def measure(
    learners: Mapping[str, ph.SequenceModel],
    train: ph.Sequences,
    test: ph.Sequences,
    truth: ph.SequenceModel | None = None,
    *,
    seed: int,
) -> pd.DataFrame:
    """Return ``compare``'s table in the order given. A failure stops the script."""
    seeded = {name: prepared(learner, seed) for name, learner in learners.items()}
    table = ph.compare(seeded, train, test, truth).table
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


def print_machine(options: argparse.Namespace, peer_jobs: int = N_JOBS) -> None:
    """Print what the figures depend on."""
    packages = ", ".join(f"{name} {version(name)}" for name in ("psrf-hmm", "numpy", "numba", "hmmlearn"))
    print(f"{_processor()}, {count_cores()} cores, {platform.system()}")
    print(
        f"Unless a table says otherwise, our learners have their default of 1 thread, and peers {peer_jobs}."
    )
    print(f"Python {platform.python_version()}, {packages}; first seed {options.seed}")
    if options.quick:
        print("Quick mode: little data, and EM is cut short. These figures are not results.")
    print(flush=True)


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
