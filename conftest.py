"""Settings for the tests and the docstring examples alike."""

import os
from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("pomegranate") else ["psrf_hmm/adapters/pomegranate/*.py"]


def pytest_configure():
    # The workers of pytest-xdist inherit these. Idle threads that spin would take each other's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
