import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import joblib
import numpy as np
import pytest
from brute_force import random_parameters
from sklearn.base import clone

import psrf_hmm as ph
from psrf_hmm.kernels.threads import count_threads, map_threads

TRUTH = ph.datasets.random_hmm(4, 6)


@pytest.mark.parametrize(
    "learner",
    [
        ph.BaumWelch(init=ph.HMM(**random_parameters(0, 8, 6)), max_iter=5),
        ph.BaumWelch(8, n_restarts=1, max_iter=5),
        ph.PSR(),
        ph.PSRF(ph.state.LastSymbols(1)),
    ],
    ids=["EM", "search", "PSR", "PSRF"],
)
def test_results_do_not_depend_on_the_number_of_threads(learner):
    data = TRUTH.sample(500, length=80, random_state=0)  # EM uses one thread on much less.
    one, three = (clone(learner).set_params(n_jobs=n_jobs).fit(data).log_prob(data) for n_jobs in (1, 3))
    np.testing.assert_allclose(three, one, rtol=1e-8)


def test_n_jobs_means_what_it_does_in_scikit_learn():
    n_cores = joblib.cpu_count()
    assert [count_threads(n) for n in (None, 1, 5, -1, -2, -999)] == [
        1,
        1,
        5,
        n_cores,
        max(n_cores - 1, 1),
        1,
    ]
    with joblib.parallel_config(n_jobs=3):
        assert (count_threads(None), count_threads(1)) == (3, 1)
    for wrong in (0, 1.5, "2"):
        with pytest.raises(ValueError, match="n_jobs"):
            ph.PSR(n_jobs=wrong).fit(["abab"])


@pytest.mark.parametrize("n_jobs", [None, 1, 2])
def test_em_uses_as_many_threads_as_it_is_given_and_leaves_none(n_jobs):
    data, before = TRUTH.sample(3000, length=100, random_state=0), set(threading.enumerate())
    alive = {1}  # Each E-step starts its own threads, so count those that live at one time.
    threading.setprofile(lambda *_: alive.add(1 + len(set(threading.enumerate()) - before)))
    try:
        ph.BaumWelch(init=TRUTH, max_iter=1, n_jobs=n_jobs).fit(data)
    finally:
        threading.setprofile(None)
    assert max(alive) == (n_jobs or 1)
    assert set(threading.enumerate()) <= before


def test_the_threads_work_at_the_same_time():
    meeting = threading.Barrier(2, timeout=60)
    assert sorted(map_threads(lambda _: meeting.wait(), range(2), 2)) == [0, 1]


def test_work_comes_back_in_order_and_errors_reach_the_caller():
    assert map_threads(str, range(50), 3) == [str(number) for number in range(50)]
    for zero_at in (0, 1, 9):
        with pytest.raises(ZeroDivisionError):
            map_threads(lambda number, zero_at=zero_at: 1 / (number - zero_at), range(10), 3)


UNDER_FORK_AND_JOBLIB = """
import multiprocessing, warnings
import joblib, numpy as np
import psrf_hmm as ph
warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about forking after BLAS has started.
truth = ph.datasets.random_hmm(4, 6)
data = truth.sample(1000, length=100, random_state=0)
psr = ph.PSR(3, history_length=1, test_length=1).fit(data).model_

def work(data=data, truth=truth, psr=psr):
    return ph.BaumWelch(init=truth, max_iter=2, n_jobs=2).fit(data).score(data), psr.score(data)

here = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(work) == here
assert joblib.Parallel(2, backend="threading")(joblib.delayed(work)() for _ in range(4)) == [here] * 4
# Large arrays reach a worker as read-only maps of a file.
[there] = joblib.Parallel(2, max_nbytes=10_000)([joblib.delayed(work)(data, truth, psr)])
np.testing.assert_allclose(there, here, rtol=1e-12)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_kernels_run_after_fork_and_under_joblib():
    subprocess.run([sys.executable, "-c", UNDER_FORK_AND_JOBLIB], check=True, timeout=300)


COUNT_COMPILATIONS = """
from numba.core.event import install_recorder
import psrf_hmm as ph
hmm = ph.HMM([1], [[1]], [[0.25, 0.75]])
with install_recorder("numba:compile") as recorder:
    print(ph.__file__, hmm.next_distribution([1.0])[1], bool(recorder.buffer), sep="|")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache is found by XDG_CACHE_HOME")
def test_a_read_only_install_compiles_once_and_works_with_no_cache_at_all(tmp_path):
    package = tmp_path / "psrf_hmm"
    shutil.copytree(Path(ph.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the place of the cache's folder stops even root, as permissions would not.
    for kernels in (package / "kernels").rglob("__init__.py"):
        blocked = kernels.with_name("__pycache__")
        blocked.touch()

    def compiles(user_cache):
        environment = os.environ | {"XDG_CACHE_HOME": str(user_cache), "NUMBA_CACHE_DIR": ""}
        command = [sys.executable, "-W", "error", "-c", COUNT_COMPILATIONS]
        printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        path, answer, compiled = printed.strip().split("|")
        assert (Path(path).parent, answer) == (package, "0.75")
        return compiled == "True"

    assert [compiles(folder) for folder in (blocked, tmp_path / "home", tmp_path / "home")] == [
        True,
        True,
        False,
    ]
