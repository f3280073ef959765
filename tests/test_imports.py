import subprocess
import sys

import pytest

HEAVY = {"numba", "scipy", "sklearn", "pandas", "matplotlib", "hmmlearn", "pomegranate", "torch"}


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import psrf_hmm", HEAVY | {"numpy"}),
        (
            "from psrf_hmm.cli.main import main; main(['--help']); main(['compare', '--help'])",
            HEAVY | {"numpy"},
        ),
        ("from psrf_hmm import HMM, as_sequences, state", HEAVY - {"numba", "scipy"}),
        ("from psrf_hmm import PSRF, VectorBaumWelch, SequenceClassifier", {"psrf_hmm.models.summary"}),
    ],
    ids=["package", "help", "models", "summaries"],
)
def test_nothing_heavy_is_imported_before_it_is_needed(code, unwanted):
    imported = run(f"{code}; import sys; print(*sys.modules, file=sys.stderr)").stderr.split()
    assert "psrf_hmm" in imported
    assert not unwanted.intersection(imported)


def test_resolving_every_public_name_is_silent_and_needs_no_extra():
    finished = run(
        "import sys; from psrf_hmm import *\n"
        "assert not {'torch', 'pomegranate', 'matplotlib'} & set(sys.modules)"
    )
    assert (finished.stdout, finished.stderr) == ("", "")
