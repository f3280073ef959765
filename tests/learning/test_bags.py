"""Fitting a Dask bag, on a cluster of two worker processes and with the other schedulers."""

import logging
import os
import tracemalloc
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone

import psrf_hmm as ph
from psrf_hmm.learning.sources import bags
from psrf_hmm.learning.sources.base import SAMPLE_POSITIONS, InMemory
from psrf_hmm.learning.spectral import fit
from psrf_hmm.sequences import repeats

dask = pytest.importorskip("dask")
bag = pytest.importorskip("dask.bag")
distributed = pytest.importorskip("distributed")

M = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]], "bcd")
ROWS = [*M.sample(150, length=12, random_state=0), [], ["b", None, "c"], ["a", "b", "a"]]
FIXED = {"history_length": 2, "test_length": 2}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # Its health checks, on any free port.
    folder = str(tmp_path_factory.mktemp("workers"))
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=folder, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def on_workers(monkeypatch):
    """Take the path of large and varied data, which is neither merged nor brought to the client."""
    monkeypatch.setattr(repeats, "MOST_DISTINCT", 0)
    monkeypatch.setattr(bags.Bag, "compacted", lambda _: None)


def assert_same_model(ours, theirs):
    assert (ours.alphabet_, ours.rank_, ours.smoothing_) == (
        theirs.alphabet_,
        theirs.rank_,
        theirs.smoothing_,
    )
    np.testing.assert_allclose(ours.log_prob(ROWS), theirs.log_prob(ROWS), rtol=1e-7)


@pytest.mark.parametrize(
    ("learner", "is_large"),
    [
        (ph.PSR(terminates=True), True),
        (ph.PSRF(ph.state.LastSymbols(1) + ph.state.Position(), **FIXED, unknown="other"), True),
        (ph.PSR(**FIXED, refine=True, alphabet="dcba"), False),
    ],
    ids=["automatic", "f", "refined"],
)
def test_a_bag_gives_the_model_of_a_list(client, learner, is_large):
    more = M.sample(fit.SAMPLE_POSITIONS // 200, length=200, random_state=1) if is_large else []
    rows = [*more, *ROWS]
    ours, theirs = clone(learner).fit(bag.from_sequence(rows, npartitions=7)), clone(learner).fit(rows)
    assert_same_model(ours, theirs)
    for each in (ours, theirs):
        each.set_params(refine=False).partial_fit("dcdc", continues=True)
    assert_same_model(ours, theirs)


def in_bag(n_partitions):
    data = bags.Bag(bag.from_sequence(ROWS, npartitions=n_partitions))
    data.survey(ph.as_sequences, lambda blank, _: blank)
    return data


def assert_same_fit(ours, theirs):
    assert (ours["rank_"], ours["smoothing_"]) == (theirs["rank_"], theirs["smoothing_"])
    assert ours["model_"].alphabet_ == theirs["model_"].alphabet_
    np.testing.assert_allclose(ours["model_"].log_prob(ROWS), theirs["model_"].log_prob(ROWS), rtol=1e-7)


def test_a_bag_past_the_budget_is_thinned_as_a_list_is(client, monkeypatch):
    monkeypatch.setattr(bags, "_FIRST_BATCH", 100)
    in_list = InMemory(ph.as_sequences(ROWS).with_terminates(False), np.ones(len(ROWS)))
    method = ph.PSR(test_length=4)._method(in_list.alphabet, False)
    with pytest.warns(ph.PsrfWarning, match="One position in"):
        ours, theirs = (fit.fit(method, data, 60_000) for data in (in_bag(3), in_list))
    assert_same_fit(ours[0], theirs[0])


def test_empty_partitions_and_those_of_lone_numbers(client):
    parts = [[[0], [1]], [], [np.array([1]), np.array([2])], [[0, 1, 2, 0, 1, 2]]]
    ours = ph.PSR().fit(bag.from_sequence(parts, npartitions=4).flatten())
    theirs = ph.PSR().fit([[0], [1], [1], [2], [0, 1, 2, 0, 1, 2]])
    np.testing.assert_allclose(ours.predict_next([0]), theirs.predict_next([0]))


@pytest.mark.parametrize("new", [ph.PSR, ph.BaumWelch, ph.NGram])
def test_bags_that_cannot_be_used(client, new):
    with pytest.raises(ph.InputTypeError, match="Make each item a list"):
        new().fit(bag.from_sequence([0, 1, 0]))
    with pytest.raises(ph.InputError, match="training data is empty"):
        new().fit(bag.from_sequence([[], []]))
    with pytest.raises(ph.InputError, match="other data when it was read again"):
        new().fit(bag.from_sequence([0]).map(lambda _: [1] * (1 + int.from_bytes(os.urandom(2)))))
    with pytest.raises(ph.InputError, match="other data when it was read again"):
        new().fit(bag.from_sequence([0]).map(lambda _: [os.urandom(8).hex()] * 9))
    with pytest.raises(ph.InputError, match="sample_weight only as a bag"):
        new().fit(bag.from_sequence(ROWS), sample_weight=np.ones(len(ROWS)))
    if new is not ph.BaumWelch:
        with pytest.raises(ph.InputError, match="takes no actions"):
            new().fit(bag.from_sequence([ph.as_sequences(["ab"], actions=["xy"])]))


def test_what_only_one_learner_could_ask_of_a_bag(client):
    rows = bag.from_sequence(["ab", "ba"], npartitions=2)
    with pytest.raises(ph.InputError, match="states only as a bag"):
        ph.BaumWelch().fit(rows, states=["xy", "yx"])
    with pytest.raises(ph.InputError, match="probability 0"):
        ph.BaumWelch(init=ph.HMM([1, 0], [[0, 1], [1, 0]], np.eye(2), "ab")).fit(rows)
    with pytest.raises(ph.TooLargeError, match="fewer states"):
        ph.BaumWelch(10**6).fit(rows)
    with pytest.raises(ph.InputTypeError, match="merge it"):
        ph.PSR().partial_fit(bag.from_sequence(ROWS))


def test_a_worker_may_die_while_it_counts(client, tmp_path, on_workers, monkeypatch):
    def mortal(history, marker, driver):
        if history == ("a", "b") and os.getpid() != driver and not os.path.exists(marker):
            open(marker, "x").close()
            os._exit(1)
        return [len(history) % 2]

    client.wait_for_workers(2)
    learner = ph.PSRF(
        partial(mortal, marker=str(tmp_path / "died"), driver=os.getpid()), **FIXED, n_relevant=1
    )
    monkeypatch.setattr(
        fit, "SAMPLE_POSITIONS", 1000
    )  # Data that fits in the sample is counted on the driver.
    ours = vars(clone(learner).fit(bag.from_sequence(ROWS, npartitions=9)))
    assert (tmp_path / "died").exists()
    assert_same_fit(ours, vars(learner.fit(ROWS)))
    client.wait_for_workers(2, timeout=60)


def uneven(rows):
    """A bag with an empty partition, one of empty sequences alone, and one that has a label to itself."""
    parts = [rows[:40], [], rows[40:41], rows[41:-3], rows[-3:-2], rows[-2:]]
    return bag.from_sequence(parts, npartitions=len(parts)).flatten()


def assert_same_predictions(ours, theirs, rows=ROWS):
    for name in ("alphabet_", "terminates_", "order_", "n_states_", "n_iter_", "_census_"):
        assert getattr(ours, name, None) == getattr(theirs, name, None)
    np.testing.assert_allclose(ours.log_prob(rows), theirs.log_prob(rows), rtol=1e-8, atol=1e-12)


LEFT_TO_RIGHT = ph.HMM(
    [0.99, 0], [[0.7, 0.2], [0, 0.8]], [[0.1, 0.2, 0.3, 0.4], [0.25] * 4], "dcba", ends=[0.1, 0.2], empty=0.01
)
COUNTERS = {
    "EM": ph.BaumWelch(max_iter=3),
    "EM with ends": ph.BaumWelch(2, terminates=True, unknown="other", max_iter=2, prior=2),
    "EM from a model": ph.BaumWelch(init=LEFT_TO_RIGHT, fixed="start", max_iter=3),
    "n-gram": ph.NGram(),
    "n-gram with ends": ph.NGram(4, terminates=True, alphabet="cb", unknown="other"),
}


@pytest.mark.parametrize(
    ("name", "n_copies"), [*((name, 1) for name in COUNTERS), ("EM with ends", 3), ("n-gram with ends", 3)]
)
def test_em_and_n_grams_give_the_model_of_a_list(client, on_workers, name, n_copies):
    rows = ROWS * n_copies
    assert_same_predictions(clone(COUNTERS[name]).fit(uneven(rows)), clone(COUNTERS[name]).fit(rows))


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_the_other_schedulers(scheduler, on_workers):
    learner = COUNTERS["EM from a model"]
    with dask.config.set({"scheduler": scheduler, "num_workers": 1 + (scheduler == "threads")}):
        assert_same_predictions(clone(learner).fit(uneven(ROWS)), clone(learner).fit(ROWS))


def noted(part, folder):
    """Return some rows, and note which process read them."""
    with (folder / str(os.getpid())).open("a") as file:
        file.write(".")
    return ROWS[part::4]


def test_em_keeps_its_partitions_on_the_workers(client, on_workers, tmp_path):
    rows = bag.from_sequence(range(4), npartitions=4).map(noted, tmp_path).flatten()
    assert ph.BaumWelch(init=LEFT_TO_RIGHT, max_iter=5, tol=0).fit(rows).n_iter_ == 5
    reads = {int(file.name): len(file.read_text()) for file in tmp_path.iterdir()}
    assert set(reads) <= set(client.run(os.getpid).values())
    assert sum(reads.values()) == 4 * 2  # The survey, and EM.


def large(part, length=200, n_symbols=SAMPLE_POSITIONS // 3):
    return M.sample(n_symbols // length, length, random_state=part)


@pytest.mark.parametrize(
    ("learner", "seeds", "length"),
    [
        (ph.NGram(), [0, 1, 2, 3], 200),
        (ph.NGram(3), [0, 1, 0, 1], 100_000),
        (ph.BaumWelch(2, init="random", n_restarts=1, max_iter=2), [0, 1, 2, 3], 100_000),
    ],
    ids=["n-gram", "repeats", "EM"],
)
def test_past_the_sample_the_model_is_still_that_of_a_list(client, learner, seeds, length):
    parts = [large(seed, length) for seed in seeds]
    whole = ph.as_sequences([row for part in parts for row in part.codes.reshape(-1, length)])
    assert whole.n_positions > SAMPLE_POSITIONS
    ours = clone(learner).fit(bag.from_sequence(seeds, npartitions=4).map(large, length))
    theirs = clone(learner).fit(ph.Sequences(whole.codes, whole.offsets, "bcd"))
    assert_same_predictions(ours, theirs, ROWS[:150])


@pytest.mark.parametrize("learner", [ph.PSR(**FIXED), ph.NGram(3)], ids=["PSR", "n-gram"])
@pytest.mark.parametrize(("n_rows", "scale"), [(30, 1e300), (1400, 1)])
def test_a_bag_carries_weights(learner, n_rows, scale):
    rows = M.sample(n_rows, 220, random_state=0)
    rows = ph.Sequences(rows.codes, rows.offsets, rows.alphabet, weights=np.arange(n_rows) % 9 * scale)
    ours = clone(learner).fit(bag.from_sequence([rows[:20], rows[20:]], npartitions=2))
    np.testing.assert_allclose(ours.log_prob(rows[:9]), clone(learner).fit(rows).log_prob(rows[:9]))


def test_the_client_holds_counts_and_not_the_data(client):
    n_parts, learner = 4, ph.BaumWelch(init=M, max_iter=1)
    rows = bag.from_sequence(range(n_parts), npartitions=n_parts).map(large, 200, SAMPLE_POSITIONS)
    tracemalloc.start()
    try:
        learner.fit(rows)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * SAMPLE_POSITIONS  # The codes of one partition.
    np.testing.assert_allclose(learner.transitions, M.transitions, atol=0.002)
