import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import psrf_hmm as ph

HELPER = "from psrf_hmm.kernels.compiler import inlined\n@inlined\ndef helper(): return {}\n"
CALLER = """
from psrf_hmm.kernels.compiler import kernel
from psrf_hmm.kernels.helper import helper
@kernel
def caller(): return helper()
"""
RUN = "from psrf_hmm.kernels.caller import caller; print(caller(), len(caller.stats.cache_hits))"
# The script is told which feature the host has. Its kernel is compiled only for the generic processor.
ON_HOST = """
import sys
from numba.core import codegen, config
codegen.get_host_cpu_features = lambda: sys.argv[1]
from psrf_hmm.kernels.compiler import kernel
from psrf_hmm.kernels.simd.vector_writer import LANES
@kernel
def compiled_width(): return LANES
print(LANES, *((compiled_width(), len(compiled_width.stats.cache_hits)) if config.CPU_NAME else ()))
"""


def test_the_width_of_a_vector_follows_the_target_so_a_portable_cache_suits_every_host(tmp_path):
    (script := tmp_path / "script.py").write_text(ON_HOST)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment["NUMBA_CACHE_DIR"] = str(tmp_path)

    def printed(feature, **target):
        return subprocess.check_output([sys.executable, script, feature], env=environment | target).split()

    assert printed("+avx512f") == [b"8"]
    assert printed("+avx512f", NUMBA_CPU_NAME="generic") == [b"4", b"4", b"0"]
    assert printed("-avx512f", NUMBA_CPU_NAME="generic") == [b"4", b"4", b"1"]


def test_a_psr_pickled_with_another_width_of_vector_scores_the_same(endless_hmm):
    X = endless_hmm.sample(50, length=10, random_state=0)
    model = ph.PSR(2, history_length=1, test_length=1).fit(X).model_
    tables, score = model._filter, model.score(X)
    narrow = {"moves": tables.moves[:, :2], "weighing": tables.readout, "resets": tables.fallbacks}
    model._set(_filter=tables._replace(**narrow))
    opened = pickle.loads(pickle.dumps(model))
    assert all(getattr(opened._filter, name).shape == getattr(tables, name).shape for name in narrow)
    assert opened.score(X) == score


def test_the_cache_lapses_when_a_helper_in_another_file_changes_and_only_then(tmp_path):
    kernels = tmp_path / "psrf_hmm" / "kernels"
    shutil.copytree(Path(ph.__file__).parent, kernels.parent, ignore=shutil.ignore_patterns("__pycache__"))

    def answer_and_hits(value):
        (kernels / "caller.py").write_text(CALLER)
        (kernels / "helper.py").write_text(HELPER.format(value))
        environment = os.environ | {"NUMBA_CACHE_DIR": ""}
        return subprocess.check_output([sys.executable, "-Bc", RUN], cwd=tmp_path, env=environment).split()

    assert [answer_and_hits(value) for value in (1, 1, 2)] == [[b"1", b"0"], [b"1", b"1"], [b"2", b"0"]]


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="There are no pseudo-terminals.")
def test_a_terminal_is_told_once_of_a_first_compile_and_not_of_a_full_cache(tmp_path):
    program = "from psrf_hmm.kernels.compiler import kernel\n"
    program += "".join(f"@kernel\ndef {name}(): return 1\n{name}()\n" for name in ("one", "other"))
    (script := tmp_path / "script.py").write_text(program)

    def shown():
        screen, terminal = os.openpty()
        with open(screen, "rb", 0) as reader, open(terminal, "wb", 0) as writer:
            environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
            subprocess.run([sys.executable, script], stderr=writer, env=environment, check=True)
            writer.write(b"end\n")
            return list(iter(reader.readline, b"end\r\n"))

    (notice,) = shown()
    assert b"compiling" in notice
    assert shown() == []
