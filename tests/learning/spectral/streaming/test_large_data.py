"""Data past a budget, requests past the memory, and interrupts."""

import os
import signal
import threading
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import psrf_hmm as ph
from psrf_hmm.hankel.counted.running import RunningCounts, Scheme
from psrf_hmm.hankel.counted.windows import WindowShape
from psrf_hmm.learning.sources.base import InMemory, InPieces
from psrf_hmm.learning.spectral import fit

M = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])
FIXED = {"history_length": 2, "test_length": 2}


def noise(n_symbols, n_positions, seed=0):
    codes = np.random.default_rng(seed).integers(n_symbols, size=n_positions - 1)
    return ph.Sequences(codes, [0, len(codes)], range(n_symbols), False)


def pieces_of(sequences, cuts):
    """Cut the codes at ``cuts``, and yield ``(piece, continues)``."""
    bounds = sorted({0, len(sequences.codes), *(cut % len(sequences.codes) for cut in cuts)})
    for start, stop in pairwise(bounds):
        offsets = np.unique(np.clip(sequences.offsets, start, stop)) - start
        piece = ph.Sequences(sequences.codes[start:stop], offsets, sequences.alphabet)
        yield piece, start not in sequences.offsets


@given(
    st.lists(st.text("abc", min_size=1, max_size=12), min_size=1, max_size=8),
    st.lists(st.integers(0, 99), max_size=9),
    st.integers(1, 40),
    st.randoms(use_true_random=False),
)
def test_a_sample_of_pieces_is_that_of_the_whole(rows, cuts, limit, random):
    sequences = ph.as_sequences([*map(list, rows), ["a", "b"]])
    order = random.sample(range(len(sequences)), random.randint(1, len(sequences)))
    corpus = InPieces(lambda: pieces_of(sequences, cuts), sequences[:0], len(sequences), 0)
    expected, room = [], limit
    for index in order:
        expected += [sequences[index][: room - 1]] * (room > 0)
        room -= len(sequences[index]) + 1
    assert list(corpus.take(np.array(order), limit).sequences) == expected


@given(st.lists(st.integers(0, 999), max_size=6))
def test_thinning_counts_the_same_positions_however_the_data_is_cut(cuts):
    sequences = M.sample(8, length=24, random_state=0)
    scheme = Scheme(sequences.alphabet, WindowShape(2, 1), None, thinning=4)
    counts, found = RunningCounts(scheme), Counter()
    for piece, continues in pieces_of(sequences, cuts):
        counts = counts.add(piece, np.ones(len(piece)), continues)
    for window, count in zip(counts.total().tokens.tolist(), counts.total().counts, strict=True):
        found[tuple(window)] += count
    windows = [tuple([-3, -3, *row, -2, -2][t : t + 4]) for row in sequences for t in range(25)]
    golden = (5**0.5 - 1) / 2
    assert found == Counter(window for at, window in enumerate(windows) if at * golden % 1 < 1 / 4)


def fit_within(budget, rows):
    """Return the fitted attributes of ``PSR()``, and its table of counts."""
    data = ph.as_sequences(rows).with_terminates(False)
    attributes, training = fit.fit(
        ph.PSR()._method(data.alphabet, False), InMemory(data, np.ones(len(data))), budget
    )
    return attributes, training.counts.total()


def test_windows_that_matter_are_kept_and_the_data_is_thinned():
    rng = np.random.default_rng(0)
    rows = np.tile(rng.integers(4, size=(2000, 2)), 15)  # Each symbol repeats the one before the last.
    rows = np.where(rng.random(rows.shape) < 0.25, rng.integers(4, size=rows.shape), rows)
    budget = ph.PSR(history_length=2, test_length=2).fit(rows)._so_far().counts.total().n_bytes * 0.9
    with pytest.warns(ph.PsrfWarning, match=r"One position in \d+ was counted"):
        fitted, table = fit_within(budget, rows)
    assert 0.2 * budget < table.n_bytes < 1.01 * budget
    assert (
        fitted["model_"].log_loss(rows)
        < ph.PSR(history_length=2, test_length=1).fit(rows).log_loss(rows) - 0.05
    )


def test_windows_that_matter_little_are_shortened():
    truth = ph.HMM([0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]], [[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]])
    train = truth.sample(200, length=100, random_state=0)
    free = ph.PSR().fit(train)
    fitted, table = fit_within(0.9 * fit_within(np.inf, train)[1].n_bytes, train)
    assert fitted["history_length_"] + fitted["test_length_"] == free.history_length_ + free.test_length_ - 1
    assert table.counts.sum() == train.n_positions


def test_temporary_memory_does_not_grow_with_the_data():
    little, data = noise(3, 20_000), noise(3, 2_500_000)
    f = (ph.state.LastSymbols(1) + ph.state.RunLength()).bind(little)
    empty = RunningCounts(Scheme(data.alphabet, WindowShape(2, 2), f), part_positions=2**13)
    empty.add(little, np.ones(1), n_threads=2).total()
    tracemalloc.start()
    try:
        table = empty.add(data, np.ones(1), n_threads=2).total()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < data.codes.nbytes
    assert table.counts.sum() == data.n_positions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 50_000}, r"Rank 50,000 with 20 symbols would need about .* GB.* Lower the rank"),
        ({"history_length": 900}, r"windows of 902 symbols would need about .* GB.* Lower history_length"),
        ({"history_length": 12, "test_length": 12}, r"windows of 25 symbols would need about .* GB"),
    ],
    ids=["rank", "sample", "growth"],
)
@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_huge_requests_are_refused_before_counting(monkeypatch, options, message, call):
    monkeypatch.setattr(os, "sysconf", lambda name: 2**15)  # A machine of one gigabyte.
    learner = ph.PSRF(lambda _: pytest.fail("The data was counted."), **options)
    with pytest.raises(ph.TooLargeError, match=message):
        getattr(learner, call)(noise(20, 1_000_000))


def test_long_windows_pass_if_few_of_them_differ(monkeypatch):
    monkeypatch.setattr(os, "sysconf", lambda name: 2**15)
    cycle = np.arange(1_000_000) % 20
    assert ph.PSR(history_length=12, test_length=12).partial_fit(cycle)._so_far().counts.total().n_bytes < 1e6


def test_counts_that_outgrow_the_memory_are_refused_and_kept(monkeypatch):
    learner = ph.PSR(history_length=4, test_length=4).partial_fit(noise(20, 3000))
    monkeypatch.setattr(os, "sysconf", lambda name: 2**11)
    with pytest.raises(ph.TooLargeError, match=r"would need about .* lower history_length"):
        learner.partial_fit(noise(20, 3000, seed=1))
    assert learner._so_far().counts.size == 3000


@pytest.mark.parametrize("n_threads", [1, 2])
def test_ctrl_c_stops_after_the_parts_in_hand(n_threads):
    data, calls = noise(3, 10_000), []

    class Interrupted(Scheme):
        def chosen(self, first, count):  # This is asked once for each part.
            calls.append(first)
            if len(calls) > 4 and calls[4] == first:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    empty = RunningCounts(Interrupted(data.alphabet, WindowShape(2, 2), None), part_positions=100)
    with pytest.raises(KeyboardInterrupt):
        empty.add(data, np.ones(1), n_threads=n_threads)
    assert len(calls) <= 6


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_ctrl_c_keeps_the_model(n_jobs, call):
    def interrupted(history):
        if len(history) == 600:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return [len(history) % 2]

    learner = ph.PSRF(interrupted, **FIXED, n_jobs=n_jobs).fit(noise(3, 500))
    model = learner.model_
    with pytest.raises(KeyboardInterrupt):
        getattr(learner, call)(noise(3, 1000))
    assert (learner.model_, learner._so_far().counts.size) == (model, 500)


def test_fits_that_overlap_give_blas_its_threads_back(request):
    first_began, second_began = threading.Event(), threading.Event()

    def early(history):
        first_began.set()
        return [second_began.wait(60)]

    def late(history):
        second_began.set()
        return [first.result(60) is None]

    def elsewhere(call, *arguments):  # While the thread that set a limit lives, no other can set one.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(call, *arguments).result()

    limit = elsewhere(threadpool_limits, 2, "blas")
    request.addfinalizer(lambda: elsewhere(limit.restore_original_limits))
    before = threadpool_info()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ph.PSRF(early, **FIXED).partial_fit, "abab")
        first_began.wait(60)
        ph.PSRF(late, **FIXED).partial_fit("abab")
    assert threadpool_info()[: len(before)] == before
