"""Whole processes: with an empty compile cache, and again with a full one."""

import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import psrf_hmm as ph
from common import print_table
from speed_sections.bench import Bench

# Each fit, and how many times as long as hmmlearn's its first process may take.
FITS = {
    "PSR()": 1.7,
    "PSR(refine=True)": 3,
    "NGram()": None,
    "BaumWelch(10)": None,
    "PSRF(ph.state.LastSymbols(1))": None,
    "PSRF(ph.state.LastSymbols(1), refine=True)": None,
}
MOST_WHEN_WARM = 1
SHAPE, REPEATS = (1000, 5), 3

OURS = "import psrf_hmm as ph; model = ph.{fit}"
HMMLEARN = "from hmmlearn.hmm import CategoricalHMM; model = CategoricalHMM(10, implementation='scaling')"
PROGRAM = """
import numpy as np
{making}
rows = np.load({path!r})
X, lengths = rows.reshape(-1, 1), [rows.shape[1]] * len(rows)
print(model.fit(X, lengths).score(X, lengths))
"""


def first_processes(bench: Bench) -> None:
    compileall.compile_dir(Path(ph.__file__).parent, quiet=2)  # As pip does, unless the install is editable.
    data = bench.sample(bench.hmm(10), *SHAPE)
    fits = {"NGram()": None} if bench.quick else FITS
    rows, ours, hmmlearn = [], {fit: [] for fit in fits}, []
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "rows.npy"), data.rows)
        # They take turns, so that a slow spell of the machine falls on all.
        for fit in [*fits] * (1 if bench.quick else REPEATS):
            ours[fit].append(_cold_and_warm(bench, OURS.format(fit=fit), path))
            hmmlearn.append(_seconds(bench, HMMLEARN, path, folder))
    theirs = np.median(hmmlearn)
    for fit, most in fits.items():
        cold, warm = np.median(ours[fit], axis=0)
        for cache, seconds, target in (("empty", cold, most), ("full", warm, most and MOST_WHEN_WARM)):
            verdict = bench.verdict(f"{fit}, {cache} cache", seconds / theirs, target, at_most=True)
            rows.append([fit, cache, f"{seconds:.2f} s", f"{theirs:.2f} s", *verdict])
    print_table(
        f"The median time of a whole process that fits {data} symbols and scores them.\n"
        "hmmlearn has 10 states and 10 iterations.",
        ["learner", "cache", "ours", "hmmlearn", "ratio", "target", ""],
        rows,
    )


def _cold_and_warm(bench: Bench, making: str, path: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache:
        cold, compiled = _seconds(bench, making, path, cache), sorted(Path(cache).rglob("*.nbc"))
        warm = _seconds(bench, making, path, cache)
        if not compiled or compiled != sorted(Path(cache).rglob("*.nbc")):
            raise SystemExit(f"The first process should fill the cache, and the second add nothing: {making}")
    return cold, warm


def _seconds(bench: Bench, making: str, path: Path, cache: str) -> float:
    command = [sys.executable, "-c", PROGRAM.format(making=making, path=str(path))]
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}

    def clock() -> float:
        return sum(os.times()[2:4]) if bench.options.cpu_time else bench.clock()

    began = clock()
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    return clock() - began
