"""Settings for the tests and the docstring examples alike."""

import os
from importlib.util import find_spec
from pathlib import Path

collect_ignore_glob = [] if find_spec("pomegranate") else ["psrf_hmm/adapters/*pomegranate*.py"]


def pytest_configure():
    # The workers of pytest-xdist inherit these. Idle threads that spin would take each other's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_terminal_summary(terminalreporter):
    """List the skipped tests in the file that SKIPPED_TESTS names, so that ``pytest @FILE`` can run them."""
    if path := os.environ.get("SKIPPED_TESTS"):
        skipped = {report.nodeid for report in terminalreporter.stats.get("skipped", [])}
        Path(path).write_text("".join(f"{name}\n" for name in sorted(skipped)))
