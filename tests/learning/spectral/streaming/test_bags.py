"""Fitting a Dask bag on a cluster of two worker processes."""

import logging
import os
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone

import psrf_hmm as ph
from psrf_hmm.learning.spectral import fit
from psrf_hmm.learning.spectral.streaming import bags
from psrf_hmm.learning.spectral.streaming.accumulator import Accumulator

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


def in_bag(n_partitions, **options):
    rows = bag.from_sequence(ROWS, npartitions=n_partitions)
    found = bags.survey(rows, None)
    return bags.InBag(rows, found.sizes, found.alphabet, False, **options)


def assert_same_fit(ours, theirs):
    assert (ours["rank_"], ours["smoothing_"]) == (theirs["rank_"], theirs["smoothing_"])
    assert ours["model_"].alphabet_ == theirs["model_"].alphabet_
    np.testing.assert_allclose(ours["model_"].log_prob(ROWS), theirs["model_"].log_prob(ROWS), rtol=1e-7)


def test_a_bag_past_the_budget_is_thinned_as_a_list_is(client):
    in_list = fit.InMemory(ph.as_sequences(ROWS).with_terminates(False), np.ones(len(ROWS)))
    method = ph.PSR(test_length=4)._method(in_list.alphabet, False)
    with pytest.warns(ph.PsrfWarning, match="One position in"):
        ours, theirs = (fit.fit(method, data, 60_000) for data in (in_bag(3, first_batch=100), in_list))
    assert_same_fit(ours.attributes, theirs.attributes)


def test_empty_partitions_and_those_of_lone_numbers(client):
    parts = [[[0], [1]], [], [np.array([1]), np.array([2])], [[0, 1, 2, 0, 1, 2]]]
    ours = ph.PSR().fit(bag.from_sequence(parts, npartitions=4).flatten())
    theirs = ph.PSR().fit([[0], [1], [1], [2], [0, 1, 2, 0, 1, 2]])
    np.testing.assert_allclose(ours.predict_next([0]), theirs.predict_next([0]))


def test_bags_that_cannot_be_used(client):
    with pytest.raises(ph.InputTypeError, match="Make each item a list"):
        ph.PSR().fit(bag.from_sequence([0, 1, 0]))
    with pytest.raises(ph.InputError, match="training data is empty"):
        ph.PSR().fit(bag.from_sequence([[], []]))
    with pytest.raises(ph.InputError, match="other data when it was read again"):
        ph.PSR().fit(bag.from_sequence([0]).map(lambda _: [1] * (1 + int.from_bytes(os.urandom(2)))))
    with pytest.raises(ph.InputError, match="other data when it was read again"):
        ph.PSR().fit(bag.from_sequence([0]).map(lambda _: [os.urandom(8).hex()] * 9))
    with pytest.raises(ph.InputError, match="neither lengths nor sample_weight"):
        ph.PSR().fit(bag.from_sequence(ROWS), sample_weight=np.ones(len(ROWS)))
    with pytest.raises(ph.InputTypeError, match="merge it"):
        ph.PSR().partial_fit(bag.from_sequence(ROWS))


def test_a_worker_may_die_while_it_counts(client, tmp_path):
    def mortal(history, marker, driver):
        if history == ("a", "b") and os.getpid() != driver and not os.path.exists(marker):
            open(marker, "x").close()
            os._exit(1)
        return [len(history) % 2]

    client.wait_for_workers(2)
    learner = ph.PSRF(
        partial(mortal, marker=str(tmp_path / "died"), driver=os.getpid()), **FIXED, n_relevant=1
    )
    data = in_bag(9)  # fit would count so little data on the driver. An accumulator asks the workers.
    ours, _ = Accumulator.begin(learner._method(data.alphabet, False), data).solve()
    assert (tmp_path / "died").exists()
    assert_same_fit(ours, vars(learner.fit(ROWS)))
    client.wait_for_workers(2, timeout=60)
