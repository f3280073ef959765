"""Streams and samples of refined and converted models, against bulk scoring and the three plain methods."""

import copy
import pickle
from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

import psrf_hmm as ph
from psrf_hmm import state
from psrf_hmm.models.ensemble.boosted import BoostedModel, Trees
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel
from psrf_hmm.models.outlook import OutlookModel
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.predictive.psr import PredictiveStateModel, Smoothing
from psrf_hmm.state.base import as_state_function

LABELS = ["a", "b", ph.OTHER]


class Balance(ph.StateFunction):
    """An f in Python, which refuses a fourth "b" in a row if it is strict."""

    def __init__(self, is_strict=False):
        self.is_strict = is_strict

    def initial(self):
        return 0

    def update(self, state, symbol):
        if self.is_strict and state == -3 and symbol == "b":
            raise RuntimeError("Too many")
        return state + (1 if symbol == "a" else -1)

    def value(self, state):
        return [state, state == 0]


def hmm(terminates, has_zeros=False):
    """With zeros, "b" cannot follow "b"."""
    moves, emissions = np.array([[0.6, 0.4], [0.3, 0.7]]), [[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]
    if has_zeros:
        moves, emissions = np.array([[0.5, 0.5], [1, 0]]), [[0.7, 0, 0.3], [0, 1, 0]]
    ends = np.array([0.4, 0.2]) * terminates
    return ph.HMM([0.5, 0.5], moves * (1 - ends[:, None]), emissions, LABELS, ends if terminates else None)


def projection(f, width, data, rng):
    """Use most entries of f, and clip them."""
    f = f.bind(data)
    columns = np.flatnonzero(rng.random(len(f.names())) < 0.8)
    limits = np.repeat([[-0.5], [1.2]], len(columns), axis=1)
    return Projection(f, columns, rng.normal(size=(len(columns), width)) * 0.3, limits)


def stumps(width, n_events, rng):
    """Return a tree with one test for each column of the table, and for the log-probability."""
    n = width + 1
    columns, values = np.full((n, 3), -1), rng.normal(size=(n, 3)) * 0.4
    columns[:, 0], values[:, 0] = np.arange(n), np.append(rng.uniform(0.1, 1.9, width), -1.1)
    children = np.repeat(3 * np.arange(n)[:, None] + [1, 2, 2], 3, axis=0)
    events, no_codes = rng.integers(n_events, size=n), np.zeros(3 * n + 1, int)
    return Trees(3 * np.arange(n), events, columns.ravel(), values.ravel(), children, no_codes, np.zeros(0))


@cache
def build(kind, terminates):
    rng, source, n_events = np.random.default_rng(0), hmm(terminates), 3 + terminates
    data = source.sample(30, None if terminates else 6, random_state=0)
    if kind.startswith("converted"):
        source = hmm(terminates, has_zeros=True)
        f = state.Predictions(source, [["a"]]) + (Balance() if "Python" in kind else state.Position(2))
        return ph.to_psr(source) if kind == "converted" else ph.to_psrf(source, f)
    f = (state.LastSymbols(2) + state.Constant()) * (state.Counts(0.3) + state.RunLength(2)) + state.Counts()
    f += state.Position(3) * state.RunningMean([1, 0.2, None], (1, 2)) * state.Belief(source)
    if "Python" in kind:
        f += Balance("strict" in kind) * state.Position(1) + state.Partition(len_parity)
    if "inputs" in kind:
        loads = [pd.DataFrame({"load": rng.normal(size=n + 1)}) for n in data.lengths]
        data, f = ph.as_sequences(data, inputs=loads), f + state.Inputs() * state.LastSymbols(1)
    smoothing = Smoothing(np.full(n_events, 1 / n_events), rng.random((3, 2)), 0.2, 0.1, 0.5)
    arrays = rng.random(2), rng.random((3, 2, 3)), rng.random((n_events, 3))
    spectral = PredictiveStateModel(
        LABELS, terminates, *arrays, projection=projection(f, 2, data, rng), smoothing=smoothing
    )
    if kind == "closed form":
        return spectral
    ngram = ph.NGram(3, terminates=terminates, alphabet=LABELS).fit(data).model_
    components = {"hmm": source, "spectral": spectral, "zeros": hmm(terminates, True), "n-gram": ngram}
    mixture = MixtureModel(components, dict(zip(components, [0.1, 0.4, 0.3, 0.2], strict=True)))
    if kind == "mixture":
        return mixture
    factors = projection(f, n_events, data, rng)
    if kind == "factors":
        return TiltedModel(mixture, factors)
    return BoostedModel(mixture, factors, stumps(len(factors.f._table_fields()), n_events, rng), {})


def len_parity(history):
    return len(history) % 2


REFINED = ["closed form", "mixture", "factors", "trees", "trees, Python"]
CONVERTED = ["converted", "converted, f", "converted, Python"]
BOTH = pytest.mark.parametrize("terminates", [False, True])


@BOTH
@pytest.mark.parametrize("kind", REFINED + CONVERTED)
@settings(derandomize=True, deadline=None, max_examples=3)
@given(st.lists(st.sampled_from(["a", "b", "new", None]), max_size=12))
def test_a_stream_agrees_with_the_history_and_with_advance(kind, terminates, more):
    model, history = build(kind, terminates), ["a", "new", "b", *"aaaaaaaa", *more, "b", "b", None, "a"]
    stream, plain, bulk = model.filter(), model.initial_state(), iter(model.predict_each([history]))
    for symbol in history:
        if symbol is not None:
            np.testing.assert_allclose(stream.predict_next(), next(bulk), atol=1e-9)
        stream, plain = stream.update(symbol), model.advance(plain, symbol)
        np.testing.assert_allclose(stream.predict_next(), model.next_distribution(plain), atol=1e-9)
        np.testing.assert_allclose(model.next_distribution(stream.state), stream.predict_next(), atol=1e-9)
    for steps in (1, 3):
        np.testing.assert_allclose(stream.predict_next(steps), model.predict_next(history, steps), atol=1e-9)


@pytest.mark.parametrize("kind", [*REFINED, *CONVERTED, "trees, inputs"])
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_of_a_stream_goes_its_own_way(kind, clone):
    model, known = build(kind, True), {"inputs": {"load": 0.5}} if "inputs" in kind else {}
    stream = model.filter(**known).update("a", **known)
    branch = clone(stream).update("b", **known)
    stream.update("a", **known)
    np.testing.assert_allclose(branch.predict_next(), model.predict_next("ab", **known), atol=1e-9)
    np.testing.assert_allclose(stream.predict_next(), model.predict_next("aa", **known), atol=1e-9)


def test_a_failed_update_leaves_the_stream_as_it_was():
    model = build("trees, strict Python", False)
    stream = model.filter().update("b").update("b").update("b")
    with pytest.raises(RuntimeError, match="Too many"):
        stream.update("b")
    with pytest.raises(ph.UnknownSymbolError):
        stream.update(0.5)
    np.testing.assert_allclose(stream.update("a").predict_next(), model.predict_next("bbba"), atol=1e-9)


def test_a_stream_refuses_nan_from_f():
    f = as_state_function(lambda history: [np.nan if len(history) == 2 else 1.0])
    stream = TiltedModel(build("mixture", False), Projection(f, [0], np.eye(1, 3))).filter().update("a")
    before = stream.predict_next()
    with pytest.raises(ph.StateFunctionError, match="NaN"):
        stream.update("a")
    np.testing.assert_array_equal(stream.predict_next(), before)


@BOTH
@pytest.mark.parametrize("kind", [*REFINED, "trees, inputs"])
def test_samples_follow_the_probabilities(kind, terminates):
    model, prefix, n = build(kind, terminates), ["b", None], 600 if "Python" in kind else 20_000
    loads = pd.DataFrame({"load": [0.0, 1.0, -1.0, 2.0, -2.0, 0.0]})
    known = {"inputs": loads} if "inputs" in kind else {}
    words = [
        (*prefix, *new) for size in range(0 if terminates else 3, 4) for new in product(LABELS, repeat=size)
    ]
    data = ph.as_sequences(words, alphabet=LABELS, inputs=[loads[: len(word) + 1] for word in words])
    chances = np.exp(np.where(data.lengths == 5, model.prefix_log_prob(data), model.log_prob(data)))
    counts = Counter(map(tuple, model.sample(n, 5, prefix, 0, **known)))
    assert chisquare([counts[word] for word in words], n * chances / chances.sum()).pvalue > 1e-3


@pytest.mark.parametrize("kind", ["trees", "trees, Python", "trees, inputs", "outlook"])
def test_a_batch_goes_on_from_many_histories_each_with_its_own_rows(kind):
    model, rng = build(kind.replace("outlook", "trees, inputs"), True), np.random.default_rng(0)
    model = OutlookModel(model, build("mixture", True)) if kind == "outlook" else model
    words = [["a", "b"], [], ["b", None, "a"]]
    tables = [pd.DataFrame({"load": rng.normal(size=len(word) + 1)}) for word in words]
    histories = ph.as_sequences(words, alphabet=LABELS, inputs=tables)
    expected = [model.chance_of("a", histories[[i]], within=4) for i in range(3)]
    np.testing.assert_allclose(model.chance_of_each("a", histories, within=4), expected)


@pytest.mark.parametrize("kind", ["closed form", "mixture", "trees"])
def test_stepping_by_hand_refuses_a_foreign_state(kind):
    with pytest.raises(ph.InputError, match="not one of this model"):
        build(kind, False).next_distribution(build("factors", False).initial_state())


def test_stepping_by_hand_refuses_to_ignore_the_inputs_of_a_read_out():
    model = TiltedModel(build("mixture", False), build("trees, inputs", False).projection)
    with pytest.raises(ph.InputError, match="'load'"):
        model.advance(model.initial_state(), "a")


@BOTH
@pytest.mark.parametrize("kind", ["closed form", "factors", "trees"])
def test_the_kernel_inverts_the_predictions_with_one_random_number_each(kind, terminates):
    """It outgrows its first array for samples that end."""
    model, n = build(kind, terminates), 500 if terminates and kind == "closed form" else 31
    drawn = model.sample(n, None if terminates else 12, random_state=1)
    bounds = model.predict_each(drawn).cumsum(axis=1)
    events = (bounds <= np.random.default_rng(1).random((len(bounds), 1))).sum(axis=1)
    np.testing.assert_array_equal(events[events < 3], drawn.codes)
    assert terminates == (np.count_nonzero(events == 3) == n)


def test_many_samples_with_an_f_in_python_run_until_they_end():
    model = build("trees, Python", True)
    lengths = np.minimum(model.sample(300, random_state=0).lengths, 2)
    short = np.exp([model.log_prob([[], ["a"]])[0], *model.log_prob([[label] for label in LABELS])])
    chances = np.array([short[0], short[1:].sum(), 1 - short.sum()])
    assert chisquare(np.bincount(lengths), 300 * chances).pvalue > 1e-3
