import time
from types import SimpleNamespace

from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

import psrf_hmm as ph
from psrf_hmm.evaluation.comparison.running import Stopwatch, _warm_up


def test_time_in_the_compiler_is_left_out(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(event, "timer", lambda: clock.now)
    with Stopwatch() as watch:
        clock.now += 1
        with global_compiler_lock:
            clock.now += 30
        clock.now += 2
    assert watch.seconds == 3


def test_the_warm_up_is_small_whatever_the_shape_of_the_data():
    seen = []
    for data in [0, 1] * 5000, [[0, 1] * 50, []] * 500:
        _warm_up(seen.append, ph.as_sequences(data))
    assert list(map(list, seen)) == [[[0, 1] * 200], [[0, 1] * 5, []] * 20]
