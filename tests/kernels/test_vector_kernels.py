"""The kernels against plain NumPy, at sizes on both sides of every width of vector and tile."""

import copy
import pickle
from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import psrf_hmm as ph
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.symbols import categorical_family, parameters_of
from psrf_hmm.models.predictive.classes import ClassModel
from psrf_hmm.models.predictive.psr import PredictiveStateModel, Smoothing

sizes = st.sampled_from([1, 2, 3, 4, 5, 8, 9, 16, 17, 25, 33, 57])
seeds = st.integers(0, 2**16)


def random_hmm(rng, k, n_symbols, sharpness=1):
    def rows(height, width):
        weights = rng.random((height, width)) ** sharpness + 1e-300
        return weights / weights.sum(axis=1, keepdims=True)

    moves = rows(k + 1, k + 1)
    return ph.HMM(moves[k, :k], moves[:k, :k], rows(k, n_symbols), ends=moves[:k, k], empty=moves[k, k])


def ragged(rng, n_symbols, lengths):
    return ph.Sequences(rng.integers(-1, n_symbols, sum(lengths)), np.cumsum([0, *lengths]), range(n_symbols))


def log_forward(hmm, sequence):
    if not sequence:
        return np.log(hmm.empty)
    logs, transitions = np.log(hmm.start), np.log(hmm.transitions)
    for symbol in sequence:
        emitted = logs if symbol is None else logs + np.log(hmm.emissions[:, symbol])
        logs = np.logaddexp.reduce(emitted[:, None] + transitions)
    return logsumexp(emitted + np.log(hmm.ends))


@given(
    seeds, sizes, st.lists(st.sampled_from([0, 1, 2, 5, 6, 150]), max_size=20), st.sampled_from([1, 60, 900])
)
def test_sequences_scored_side_by_side_get_their_own_scores(seed, k, lengths, sharpness):
    rng = np.random.default_rng(seed)
    with np.errstate(under="ignore"):
        hmm = random_hmm(rng, k, 30, sharpness)
    data = ragged(rng, 30, lengths)
    expected = [log_forward(hmm, sequence) for sequence in data]
    np.testing.assert_allclose(hmm.log_prob(data), expected, rtol=1e-10, atol=1e-12)


@given(seeds, sizes, st.lists(st.sampled_from([0, 1, 2, 5, 6, 150]), min_size=1, max_size=20))
def test_the_e_step_is_the_gradient_of_the_score(seed, k, lengths):
    rng = np.random.default_rng(seed)
    hmm, data = random_hmm(rng, k, 2), ragged(rng, 2, lengths).with_terminates(True)
    weights, model = rng.random(len(data)) + 0.1, parameters_of(hmm)
    e_step = EStep(categorical_family(data), data, weights)
    value, counts = e_step.expect(model)
    assert value == pytest.approx(weights @ hmm.log_prob(data), rel=1e-10)
    slopes, step = [rng.standard_normal(table.shape) for table in model], 1e-6
    ahead, behind = (
        e_step.log_likelihood(
            model._make(table * np.exp(by * s) for table, s in zip(model, slopes, strict=True))
        )
        for by in (step, -step)
    )
    expected = sum((table * slope).sum() for table, slope in zip(counts, slopes, strict=True))
    assert (ahead - behind) / (2 * step) == pytest.approx(expected, abs=1e-4)


def random_psr(rng, rank, n_symbols, terminates=False, lowest=-0.3):
    n_events = n_symbols + terminates
    smoothing = Smoothing(rng.dirichlet(np.ones(n_events)), rng.random((n_symbols, rank)), 0.05, 0.3, 0.7)
    shapes = rank, (n_symbols, rank, rank), (n_events, rank)
    tables = (rng.random(shape) + lowest for shape in shapes)
    return PredictiveStateModel(range(n_symbols), terminates, *tables, smoothing=smoothing)


@given(seeds, sizes, sizes)
def test_the_predictive_filter_follows_its_formula(seed, rank, n_symbols):
    rng = np.random.default_rng(seed)
    model, symbols = random_psr(rng, rank, n_symbols), rng.integers(n_symbols, size=12)
    smoothing, state, stream, losses = model.smoothing, model.start, model.filter(), []
    for symbol in symbols:
        raw = np.maximum(model.readout @ state, 0)
        doubt = smoothing.caution * (raw - model.readout @ state).sum()
        floor, damping = smoothing.floor + doubt, smoothing.damping + doubt
        expected = (raw + floor * smoothing.frequencies) / (raw.sum() + floor)
        np.testing.assert_allclose(stream.predict_next(), expected, rtol=1e-6)
        losses.append(-np.log(expected[symbol]))
        pull, fallback = damping * smoothing.frequencies[symbol], smoothing.fallbacks[symbol]
        moved = (model.operators[symbol] @ state + pull * fallback) / (raw[symbol] + pull)
        state = moved if raw[symbol] > 0 else fallback
        stream.update(symbol)
    np.testing.assert_allclose(model.surprise(symbols), losses, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("classes", [None, [2, 0, 3, 2, 1, 3]])
def test_every_path_applies_the_caution_alike(classes, terminates, tmp_path):
    rng = np.random.default_rng(3)
    model = random_psr(rng, 5, 6, terminates, lowest=-0.5)
    if classes:
        tables = model.start, model.operators[:2], model.readout[: 4 + terminates]
        classes = np.array(classes + [4] * terminates)
        model = ClassModel(range(6), terminates, *tables, classes=classes, smoothing=model.smoothing)
    model.save(tmp_path / "model")
    data, stream, rows = ragged(rng, 6, [60]), ph.load(tmp_path / "model").filter(), []
    for symbol in data[0]:
        rows.append(stream.predict_next())
        stream.update(symbol)
    rows, codes = np.array(rows), data.codes
    chances = np.where(codes < 0, rows[:, :6].sum(axis=1), rows[np.arange(60), codes])
    np.testing.assert_allclose(model._step_log_probs(data)[:-1], np.log(chances), atol=1e-9)
    np.testing.assert_allclose(np.vstack(list(model._distribution_blocks(data, 7)))[:-1], rows)
    np.testing.assert_array_equal(model._best_guesses(data)[:-1], rows.argmax(axis=1))
    careless = model._smoothed(model.smoothing.frequencies, 0.05, 0.3)
    assert abs(careless.score(data) - model.score(data)) > 0.1

    prefix, pairs = data[0][:9], list(product(range(6), repeat=2))
    drawn = Counter(tuple(row[9:]) for row in model.sample(20_000, 11, prefix=prefix, random_state=0))
    for a, b in pairs:
        expected = 20_000 * model.predict_next(prefix)[a] * model.predict_next([*prefix, a])[b]
        assert abs(drawn[a, b] - expected) < 5 * np.sqrt(expected) + 1


@pytest.mark.parametrize("n_symbols", [1, 7, 8, 24, 25, 100])
@pytest.mark.parametrize("make", [random_hmm, random_psr])
def test_samples_follow_the_predictions(make, n_symbols):
    model, n = make(np.random.default_rng(n_symbols), 30, n_symbols), 40_000
    samples = model.sample(n, length=2, prefix=[0], random_state=0)
    events = np.where(samples.lengths == 2, samples.codes[samples.offsets[1:] - 1], n_symbols)
    expected = n * model.predict_next([0])
    assert (np.abs(np.bincount(events, minlength=len(expected)) - expected) < 5 * np.sqrt(expected) + 1).all()


def test_a_sample_that_outgrows_its_array_goes_on_from_the_same_state():
    cycle = ["aaaaaab" * n for n in range(1, 30)]
    learner = ph.PSRF(ph.state.RunLength(), terminates=True).fit(cycle)
    samples, rng = learner.sample(100, random_state=0), np.random.default_rng(0)
    assert len(samples.codes) > 4096
    assert list(samples) == [learner.sample(1, random_state=rng)[0] for _ in range(100)]


@pytest.mark.parametrize("f", [ph.state.RunLength(), lambda history: [history[-3:].count("a"), 1.0]])
def test_a_compiled_stream_agrees_with_the_filter_and_can_branch(f):
    learner = ph.PSRF(f, n_relevant=1).fit(["aaab" * 9, "aab" * 9] * 5)
    history, stream = [*"aaba", None, "a"], learner.filter()
    for symbol in history:
        stream.update(symbol)
    branches = [copy.copy(stream), copy.deepcopy(stream)]
    if isinstance(f, ph.StateFunction):
        branches.append(pickle.loads(pickle.dumps(stream)))
    for branch in branches:
        np.testing.assert_allclose(branch.update("b").predict_next(), learner.predict_next([*history, "b"]))
    np.testing.assert_allclose(stream.state.vector, learner.transform([history])[-1], atol=1e-12)


def test_the_state_of_another_model_is_refused():
    small, large = (random_psr(np.random.default_rng(0), rank, 3) for rank in (2, 40))
    with pytest.raises(ValueError, match="not one of this model"):
        large.advance(small.initial_state(), 0)
