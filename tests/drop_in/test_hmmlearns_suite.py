import os
import re
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_hmmlearns_own_tests_pass_on_our_classes(tmp_path):
    """They run in another process, since they change NumPy's settings and the plugin changes hmmlearn."""
    modules = [f"test_{kind}_hmm" for kind in ("categorical", "gaussian", "gmm", "multinomial", "poisson")]
    modules = [
        f"hmmlearn.tests.{name}" for name in (*modules, "test_gmm_hmm_new", "test_gmm_hmm_multisequence")
    ]
    options = ["-q", "-c", os.devnull, "-p", "no:cacheprovider", "-p", "swap_hmmlearn", "--disable-warnings"]
    options += ["-k", "not scaling"]  # Both of its implementations run the same code of ours.
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--pyargs", *modules],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [TESTS, TESTS.parent]))},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert re.search(r"\b11\d passed", finished.stdout)
