"""The time to import, to compile with an empty cache, and to start again with a full one."""

import json
import os
import subprocess
import sys
import tempfile

from common import print_table
from speed_sections.bench import Bench

FITS = {
    "NGram": "ph.NGram().fit(X)",
    "PSR": "ph.PSR().fit(X)",
    "PSRF": "ph.PSRF(ph.state.LastSymbols(1)).fit(X)",
    "BaumWelch": "ph.BaumWelch(3).fit(X)",
    "PSRF, refined": "ph.PSRF(ph.state.LastSymbols(1), refine=True).fit(X)",
}
MOST_IMPORT_SECONDS, MOST_COMPILE_SECONDS = 1, 20

PROGRAM = """
import json, time
began = time.{clock}()
import psrf_hmm as ph
imported = time.{clock}()
import numpy as np
from numba.core.event import install_recorder
X = np.random.default_rng(0).integers(4, size=(50, 20))
with install_recorder("numba:compile") as recorder:
    {fit}
print(json.dumps([imported - began, time.{clock}() - began, len(recorder.buffer) // 2]))
"""


def importing_and_compiling(bench: Bench) -> None:
    rows, import_seconds = [], []
    fits = {"HMM.log_prob": "ph.datasets.random_hmm().log_prob(X)"} if bench.quick else FITS
    for name, fit in fits.items():
        with tempfile.TemporaryDirectory() as cache:
            (imported, first, n_first), (_, second, n_second) = (_run(bench, fit, cache) for _ in range(2))
        if not n_first:
            raise SystemExit(f"{name} compiled nothing with an empty cache, so this measures nothing.")
        import_seconds.append(imported)
        for work, value, most in (
            (f"{name}: the whole first process (s)", first, MOST_COMPILE_SECONDS),
            (f"{name}: functions compiled by the second, of {second:.1f} s", n_second, 0),
        ):
            rows.append([work, *bench.verdict(work, value, most, at_most=True)])
    work = "import psrf_hmm (s)"
    rows.insert(0, [work, *bench.verdict(work, max(import_seconds), MOST_IMPORT_SECONDS, at_most=True)])
    print_table("Starting with an empty cache", ["work", "measured", "target", ""], rows)


def _run(bench: Bench, fit: str, cache: str) -> list[float]:
    command = [sys.executable, "-c", PROGRAM.format(fit=fit, clock=bench.clock.__name__)]
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
