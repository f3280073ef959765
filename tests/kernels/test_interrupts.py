"""Ctrl-C reaches a call while it is still inside its kernel."""

import signal
import sys
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

import psrf_hmm as ph
from psrf_hmm.models.predictive.psr import PredictiveStateModel

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="There is no interval timer.")

K = 200


@contextmanager
def on_signals(handler):
    earlier = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 1e-3, 1e-3)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)


def raising_inside(caller, error=KeyboardInterrupt):
    """Raise at the third signal that one instruction of ``caller`` takes.

    Signals that wait are merged, so a kernel that does not look for them takes only one, as it returns.
    """
    places = []

    def handler(_, frame):
        if frame.f_code.co_name == caller:
            places.append(frame.f_lasti)
            if places.count(frame.f_lasti) == 3:
                raise error

    return on_signals(handler)


@cache
def model(kind):
    rng = np.random.default_rng(0)
    hmm = ph.HMM(np.full(K, 1 / K), rng.dirichlet(np.ones(K), K), rng.dirichlet(np.ones(2), K))
    operators = hmm.emissions.T[:, :, None] * hmm.transitions
    if kind == "operator":
        return ph.OperatorModel(hmm.start, operators)
    if kind == "psr":
        return PredictiveStateModel([0, 1], False, hmm.start, operators.mT, operators.sum(axis=2))
    if kind == "ngram":
        return ph.NGram(12).fit(symbols(10**4))
    if kind == "belief":
        return ph.FOnly(ph.state.Belief(hmm)).fit(symbols(20))
    return hmm


def symbols(n):
    return ph.Sequences(np.random.default_rng(0).integers(2, size=n, dtype=np.int32), [0, n], [0, 1])


@pytest.mark.parametrize(
    ("kind", "method", "length", "caller"),
    [
        ("hmm", "log_prob", 10**6, "_block"),
        ("hmm", "decode", 10**5, "best_paths"),
        ("hmm", "posteriors", 2 * 10**5, "_block"),
        ("hmm", "transform", 10**5, "_run"),
        ("hmm", "surprise", 2 * 10**5, "_block"),
        ("hmm", "predict_next", 10**6, "_run"),
        ("operator", "log_prob", 10**6, "_run"),
        ("psr", "log_prob", 10**6, "_run"),
        ("ngram", "log_prob", 10**7, "_trace"),
        ("belief", "log_prob", 10**5, "_fill"),
    ],
)
def test_a_long_sequence_can_be_interrupted(kind, method, length, caller):
    call, short, long = getattr(model(kind), method), symbols(5), symbols(length)
    before = call(short)
    with pytest.raises(KeyboardInterrupt), raising_inside(caller):
        call(long)
    np.testing.assert_equal(call(short), before)


@pytest.mark.parametrize(
    ("kind", "length", "caller"),
    [
        ("hmm", 2 * 10**7, "run_sampler"),
        ("operator", 10**6, "run_sampler"),
        ("psr", 10**6, "run_sampler"),
    ],
)
def test_sampling_can_be_interrupted(kind, length, caller):
    before = model(kind).sample(1, 5, random_state=0)
    with pytest.raises(KeyboardInterrupt), raising_inside(caller):
        model(kind).sample(1, length)
    assert model(kind).sample(1, 5, random_state=0) == before


@pytest.mark.parametrize(("kind", "caller"), [("hmm", "_block"), ("operator", "_run"), ("psr", "_run")])
def test_a_handlers_own_error_arrives_and_no_array_is_kept(kind, caller):
    long = symbols(2 * 10**5)
    model(kind).surprise(symbols(5))
    references = sys.getrefcount(long.codes)
    with pytest.raises(TimeoutError), raising_inside(caller, TimeoutError):
        model(kind).surprise(long)
    after = sys.getrefcount(long.codes)
    assert after == references


def test_a_handler_that_returns_changes_nothing():
    data, frames = symbols(20_000), []
    expected = model("hmm").surprise(data)
    with on_signals(lambda _, frame: frames.append(frame.f_code.co_name)):
        found = model("hmm").surprise(data)
    assert frames.count("_block") > 1
    np.testing.assert_array_equal(found, expected)
