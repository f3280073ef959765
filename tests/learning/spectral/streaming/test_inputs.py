"""Data with inputs and attributes gives the same model in chunks, merged or in a bag as in memory."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import psrf_hmm as ph
from psrf_hmm import state
from psrf_hmm.hankel.counted.running import RunningCounts, Scheme
from psrf_hmm.hankel.counted.windows import WindowShape

FIXED = {"history_length": 1, "test_length": 1}


class Total(state.StateFunction):
    """The sum of x so far, which is wrong if a row is read twice or missed."""

    def initial(self):
        return 0.0

    def update(self, total, symbol):
        return total

    def observe(self, total, inputs):
        return total + (inputs["x"] or 0.0)

    def value(self, total):
        return [np.sin(total)]


FUNCTIONS = [state.Inputs(), state.Inputs(["x", "age"]) * state.LastSymbols(1) + state.Counts() + Total()]


def cases(lengths):
    """The team is blank at first. Later come new teams, and a new symbol, that sort before the old ones."""
    rng, made, start = np.random.default_rng(0), [], 0
    for at, length in enumerate(lengths):
        x, era = rng.normal(size=length + 1), 3 * (start + np.arange(length + 1)) // (sum(lengths) + 1)
        teams = [rng.choice([[None], ["y", "z"], ["a", "z"]][now]) for now in era]
        times = pd.to_datetime(rng.integers(9000, size=length + 1).cumsum(), unit="s")
        labels = np.where(x + rng.normal(size=length + 1) / 2 > 0, "c", np.where(era == 2, "a", "b"))
        labels = [None if rng.random() < 0.02 else str(label) for label in labels[:-1]]
        made.append((labels, pd.DataFrame({"x": x, "team": teams, "at": times}), at % 5))
        start += length
    return made


def read(made):
    labels, inputs, ages = zip(*made, strict=True)
    return ph.as_sequences(labels, inputs=inputs, attributes={"age": ages})


def assert_same_model(ours, theirs, X):
    np.testing.assert_allclose(ours.log_prob(X), theirs.log_prob(X), rtol=1e-6)
    assert theirs.score(X) > ph.PSR(**FIXED, terminates=theirs.terminates_).fit(X).score(X) + 20


@pytest.mark.parametrize("f", FUNCTIONS, ids=repr)
def test_chunks_and_merges_give_the_model_of_fit(f):
    made = cases([0, *range(5, 45)])
    whole, chunks = read(made), [read(made[start:stop]) for start, stop in pairwise([0, 15, 30, 41])]
    expected = ph.PSRF(f, **FIXED, terminates=True).fit(whole)
    chunked, merged = ph.PSRF(f, **FIXED, terminates=True), ph.PSRF(f, **FIXED, terminates=True)
    for chunk in chunks:
        chunked.partial_fit(chunk).partial_fit([])
        merged.merge(pickle.loads(pickle.dumps(ph.PSRF(f, **FIXED, terminates=True).partial_fit(chunk))))
    assert_same_model(chunked, expected, whole)
    assert_same_model(merged, expected, whole)


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize("f", FUNCTIONS, ids=repr)
def test_a_sequence_may_be_split_anywhere(f, is_bound):
    [(labels, inputs, age)] = made = cases([900])
    whole = read(made)
    f = f.bind(whole) if is_bound else f  # A bound f is never counted again from the sample.
    learner = ph.PSRF(f, **FIXED)
    for start, stop in pairwise([0, 0, 1, 200, 201, 201, 500, 900]):
        rows = inputs[start : stop + (stop > 300)]
        learner.partial_fit(read([(labels[start:stop], rows, age)]) if stop else [], continues=True)
    assert_same_model(learner, ph.PSRF(f, **FIXED).fit(whole), whole)


@pytest.mark.parametrize("f", FUNCTIONS, ids=repr)
def test_counting_in_parts_reads_the_right_rows(f):
    whole = read(cases([40, 0, 3, 25]))
    scheme = Scheme(whole.alphabet, WindowShape(2, 1), f.bind(whole))

    def sums(part_positions):
        counts = RunningCounts(scheme, part_positions=part_positions).add(whole, np.arange(1.0, 5)).total()
        totals = {}
        for window, row in zip(
            counts.tokens.tolist(), csr_array(counts.features.sums).toarray(), strict=True
        ):
            totals[tuple(window)] = totals.get(tuple(window), 0) + row
        return [totals[window] for window in sorted(totals)]

    for size in (2, 7):
        np.testing.assert_allclose(sums(size), sums(1000), atol=1e-12)


def test_a_bag_of_sequences_gives_the_model_of_fit():
    dask, bag = pytest.importorskip("dask"), pytest.importorskip("dask.bag")
    made = cases(range(5, 45))
    whole = read(made).with_terminates(True)
    items = [read(made[at : at + 5]).with_terminates(True) for at in range(0, 40, 5)]
    with dask.config.set(scheduler="synchronous"):
        ours = ph.PSRF(state.Inputs(), **FIXED).fit(bag.from_sequence(items, npartitions=3))
        with pytest.raises(ph.InputError, match="Some sequences in the bag terminate"):
            ph.PSR().fit(bag.from_sequence([items[0], items[1].with_terminates(False)]))
    assert_same_model(ours, ph.PSRF(state.Inputs(), **FIXED).fit(whole), whole)


def test_a_chunk_that_does_not_fit_is_refused_and_nothing_is_lost():
    [(labels, inputs, age)] = made = cases([900])
    learner = ph.PSRF(state.Inputs(), **FIXED).partial_fit(read(made))
    for chunk, message in (
        ([labels], "of inputs is .*in one part"),
        (read([(labels, inputs.drop(columns="x"), age)]), "'x' of inputs is .*in one part"),
        (read([(labels, inputs.assign(x="text"), age)]), "'x' of inputs is a .* in one part"),
        (read([(labels, inputs, age + 1)]), "attribute 'age' of sequence 0 is 1.0, and was 0.0"),
    ):
        with pytest.raises(ph.InputError, match=message):
            learner.partial_fit(chunk, continues=True)
    with pytest.raises(ph.InputError, match=r"of inputs is .*in one part"):
        ph.PSR(**FIXED).fit(read(made)).merge(ph.PSR(**FIXED).fit([labels]))
    assert_same_model(learner, ph.PSRF(state.Inputs(), **FIXED).fit(read(made)), read(made))


def test_an_automatic_f_finds_the_inputs_in_chunks():
    made = cases(range(5, 45))
    whole, learner = read(made), ph.PSRF(**FIXED)
    for start, stop in pairwise([0, 15, 30, 40]):
        learner.partial_fit(read(made[start:stop]))
    assert_same_model(learner, ph.PSRF(**FIXED).fit(whole), whole)
