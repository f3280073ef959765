"""What the sections share: data, a stopwatch, and a record of the targets."""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import psrf_hmm as ph
from common import N_JOBS

N_SYMBOLS = 20
SHAPES = ((12_800, 5), (1_024, 200), (1, 200_000))
QUICK_SHRINKAGE = 100


class Timed(NamedTuple):
    seconds: float
    answer: Any


class Data(NamedTuple):
    """Sequences of one length, as rows."""

    rows: np.ndarray

    @property
    def flat(self) -> tuple[np.ndarray, np.ndarray]:
        """hmmlearn's form: a row for each step, and the lengths."""
        n, length = self.rows.shape[:2]
        return self.rows.reshape(n * length, -1), np.full(n, length)

    def __str__(self) -> str:
        return f"{len(self.rows):,} × {self.rows.shape[1]:,}"


class Bench:
    def __init__(self, options: argparse.Namespace, clock: Callable[[], float]) -> None:
        self.options, self.clock = options, clock
        self.quick, self.threads = options.quick, 1
        self.with_pomegranate = not options.no_pomegranate and find_spec("pomegranate") is not None
        self.missed: list[str] = []

    def hmm(self, n_states: int, draw: int = 0) -> ph.HMM:
        """Return a model with no zeros, whose samples share few prefixes."""
        rng = np.random.default_rng([self.options.seed, n_states, draw])
        sizes = (n_states, None), (n_states, n_states), (N_SYMBOLS, n_states)
        return ph.HMM(*(rng.dirichlet(np.ones(width), height) for width, height in sizes))

    def sample(self, model: ph.SequenceModel, n: int, length: int, draw: int = 0) -> Data:
        if self.quick:
            n, length = (n // QUICK_SHRINKAGE, length) if n > 1 else (1, length // QUICK_SHRINKAGE)
        codes = model.sample(n, length=length, random_state=self.options.seed + draw).codes
        return Data(codes.astype(np.int64).reshape(n, length))

    def each_shape(self, model: ph.SequenceModel) -> Iterator[Data]:
        return (self.sample(model, *shape) for shape in SHAPES)

    def time(self, work: Callable[[], Any], per: int = 1) -> Timed:
        """Return the best time of the calls that fit in a second or so, divided by ``per``."""
        readings: list[float] = []
        while len(readings) < 2 or (not self.quick and sum(readings[1:]) < 1.0 and len(readings) < 200):
            began = self.clock()
            answer = work()
            readings.append(self.clock() - began)
        return Timed(min(readings) / per, answer)

    def gain(self, work: Callable[[int], ArrayLike]) -> float:
        """Return how many times as fast ``work(n_jobs)`` is on ``N_JOBS`` threads as on one, by the wall."""
        wall = Bench(self.options, time.perf_counter)
        alone, shared = (wall.time(partial(work, n_jobs)) for n_jobs in (1, N_JOBS))
        check_agreement(f"The answer on {N_JOBS} threads", shared.answer, alone.answer, 1e-9)
        return alone.seconds / shared.seconds

    def outside(self, python: Path, task: str, **arrays: ArrayLike) -> Timed:
        """Run a task of outside.py in another environment."""
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "input.npz"), **arrays)
            command = [python, "-I", Path(__file__).with_name("outside.py"), task, path, self.clock.__name__]
            finished = subprocess.run(command, capture_output=True, text=True, check=False)
        if finished.returncode:
            raise SystemExit(f"{task} failed under {python}:\n{finished.stderr}")
        return Timed(*json.loads(finished.stdout.splitlines()[-1]))

    def verdict(self, work: str, value: float, target: float | None, at_most: bool = False) -> list[str]:
        """Return the cells for a ratio or a time, its target if it has one, and whether that is met."""
        figure = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        if target is None:
            return [figure, "", ""]
        is_met = value <= target if at_most else value >= target
        if not is_met:
            self.missed.append(work)
        outcome = "" if self.quick else "met" if is_met else "MISSED"
        return [figure, f"{'≤' if at_most else '≥'} {target:g}", outcome]


def check_agreement(what: str, ours: ArrayLike, theirs: ArrayLike, tolerance: float) -> None:
    difference = np.abs(np.subtract(ours, theirs)).max() / np.abs(theirs).max()
    if not difference <= tolerance:
        raise SystemExit(f"{what}: the answers differ by {difference:.2g}, and may by {tolerance:.2g}.")


def duration(timed: Timed | None) -> str:
    if timed is None:
        return "-"
    for scale, unit in ((1, "s"), (1e3, "ms"), (1e6, "µs")):
        if timed.seconds * scale >= 0.9995:
            return f"{timed.seconds * scale:.3g} {unit}"
    return f"{timed.seconds * 1e9:.3g} ns"
