import os
import shutil
import subprocess
import sys
from pathlib import Path

import psrf_hmm as ph

HELPER = "from psrf_hmm.kernels.compiler import inlined\n@inlined\ndef helper(): return {}\n"
CALLER = """
from psrf_hmm.kernels.compiler import kernel
from psrf_hmm.kernels.helper import helper
@kernel
def caller(): return helper()
"""
RUN = "from psrf_hmm.kernels.caller import caller; print(caller(), len(caller.stats.cache_hits))"


def test_the_cache_lapses_when_a_helper_in_another_file_changes_and_only_then(tmp_path):
    kernels = tmp_path / "psrf_hmm" / "kernels"
    shutil.copytree(Path(ph.__file__).parent, kernels.parent, ignore=shutil.ignore_patterns("__pycache__"))

    def answer_and_hits(value):
        (kernels / "caller.py").write_text(CALLER)
        (kernels / "helper.py").write_text(HELPER.format(value))
        environment = os.environ | {"NUMBA_CACHE_DIR": ""}
        return subprocess.check_output([sys.executable, "-Bc", RUN], cwd=tmp_path, env=environment).split()

    assert [answer_and_hits(value) for value in (1, 1, 2)] == [[b"1", b"0"], [b"1", b"1"], [b"2", b"0"]]
