"""What the comparisons on vectors share: options, a timed fit and a score."""

import argparse
import time

import numpy as np

import psrf_hmm as ph
from common import _processor, base_parser, positive


def make_parser(description: str | None, trials: int) -> argparse.ArgumentParser:
    """Return a parser of the options that these scripts have in common."""
    parser = base_parser(description)
    parser.add_argument("--trials", type=positive, default=trials, help=f"data sets (default: {trials})")
    return parser


def print_setting(options: argparse.Namespace) -> range:
    """Print what the figures depend on, and return the trials' seeds."""
    print(f"{_processor()}; psrf-hmm {ph.__version__}, numpy {np.__version__}; first seed {options.seed}")
    if options.quick:
        print("Quick mode: little data, and small models. These figures are not results.")
    print(flush=True)
    return range(options.seed, options.seed + (1 if options.quick else options.trials))


def timed_fit(learner: ph.VectorModel, train: np.ndarray) -> tuple[ph.VectorModel, float]:
    """Return the fitted learner, and the CPU time that all threads spent on the fit."""
    began = time.process_time()
    return learner.fit(train), time.process_time() - began


def squared_error(model: ph.VectorModel, test: np.ndarray, horizon: int) -> float:
    """Return a fitted model's mean squared error in the units of the data. A failure stops the script."""
    row = ph.compare_forecasts({"model": model}, test, test, horizon, standardize=False).table.loc["model"]
    if np.isnan(row["mse"]):
        raise SystemExit(row["error"])
    return row["mse"]
