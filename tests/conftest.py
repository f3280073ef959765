import signal
from pathlib import Path

import pytest
from hypothesis import settings

import psrf_hmm as ph

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore Ctrl-C.


@pytest.fixture
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not here")
    return folder


@pytest.fixture
def bag_of():
    """Dask's ``from_sequence``, whose bags are computed in this process."""
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        yield pytest.importorskip("dask.bag").from_sequence


@pytest.fixture
def endless_hmm():
    return ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])


@pytest.fixture
def ending_hmm():
    return ph.HMM(
        [0.6, 0.4], [[0.63, 0.27], [0.14, 0.56]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]], ends=[0.1, 0.3]
    )
