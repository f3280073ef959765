"""A large alphabet, whose rare symbols share rows of the readout."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

import psrf_hmm as ph
from psrf_hmm.models.predictive.classes import ClassModel
from psrf_hmm.models.predictive.psr import PredictiveStateModel, Smoothing


def cycle(power, ends=None):
    """Each of four states has its own 250 labels, and mostly leads to the next state."""
    emissions = np.kron(np.eye(4), np.arange(1, 251) ** -power)
    moves = (0.8 * np.roll(np.eye(4), 1, axis=1) + 0.05) * (1 - (ends or 0))
    return ph.HMM([0.25] * 4, moves, emissions / emissions[0].sum(), ends=ends and [ends] * 4)


@pytest.fixture(scope="module", params=["endless", "ending", "with f"])
def model(request):
    if request.param == "ending":
        return ph.PSR(5).fit(cycle(1.0, 0.05).sample(400, random_state=0)).model_
    learner = (
        ph.PSR(5) if request.param == "endless" else ph.PSRF(ph.state.LastSymbols(1), n_relevant=2, rank=6)
    )
    return learner.fit(cycle(1.0).sample(160, 50, random_state=0)).model_


@pytest.fixture(scope="module")
def rows():
    drawn = cycle(0.7).sample(6, 30, random_state=1).codes.reshape(6, 30).tolist()
    drawn[0][5] = drawn[0][6] = drawn[1][20] = None
    return [*drawn, []]


def spelled_out(model):
    parts = model.alphabet_, model.terminates_, model.start, model.operators, model.readout
    return PredictiveStateModel(*parts, projection=model.projection, smoothing=model.smoothing)


def test_classes_act_as_the_operators_that_they_report(model, rows):
    plain = spelled_out(model)
    assert model.operators.shape == (1000, len(model.start), model.rank_)
    assert model.n_parameters_ < plain.n_parameters_ / 2
    assert_allclose(model.log_prob(rows), plain.log_prob(rows))
    assert_allclose(model.transform(rows), plain.transform(rows), atol=1e-9)
    coded = cycle(0.7).sample(6, 30, random_state=1)
    assert_array_equal(model._best_guesses(coded), plain._best_guesses(coded))
    assert_allclose(model._final_distributions(coded), plain._final_distributions(coded))
    for row in rows:
        assert_allclose(model.raw_weights(row), plain.raw_weights(row), atol=1e-12)
        assert_allclose(model.predict_next(row, steps=2), plain.predict_next(row, steps=2))


def test_scores_and_streams_match_plain_stepping(model, rows):
    plain = spelled_out(model)
    state, stream, total = plain.initial_state(), model.filter(), 0.0
    for symbol in rows[2]:
        expected = plain.next_distribution(state)
        assert_allclose(stream.predict_next(), expected)
        total += np.log(expected[symbol])
        state = plain.advance(state, symbol)
        stream.update(symbol)
    total += np.log(plain.next_distribution(state)[-1]) if model.terminates_ else 0.0
    assert model.log_prob([rows[2]])[0] == pytest.approx(total)


def test_samples_follow_the_predictions(model):
    drawn = model.sample(60_000, 2, random_state=0)
    pairs = drawn.codes[drawn.offsets[:-1][drawn.lengths == 2, None] + [0, 1]]
    firsts = drawn.codes[drawn.offsets[:-1][drawn.lengths > 0]]
    expected = model.predict_next()[:1000]
    assert (
        chisquare(np.bincount(firsts, minlength=1000), len(firsts) * expected / expected.sum()).pvalue > 1e-3
    )
    # The state after a rare symbol is that symbol's own.
    rare = pairs[pairs[:, 0] % 250 > 100][:1500]
    by_state = sum(
        model.predict_next([first])[:1000].reshape(4, 250).sum(axis=1)[(first // 250 + 1) % 4]
        for first in rare[:, 0]
    )
    followed = np.mean(rare[:, 1] // 250 == (rare[:, 0] // 250 + 1) % 4)
    assert followed == pytest.approx(by_state / len(rare) / (0.95 if model.terminates_ else 1), abs=0.05)


def test_it_reloads_exactly(model, rows, tmp_path):
    model.save(tmp_path / "model")
    for copy in ph.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.log_prob(rows), model.log_prob(rows))
        assert_array_equal(copy.operators, model.operators)


def test_structure_is_found_when_every_label_is_rare():
    truth = cycle(0.0)
    train, test = truth.sample(400, 50, random_state=0), truth.sample(100, 50, random_state=1)
    assert np.log(1000) - truth.log_loss(test) > 0.7
    # A readout and an operator for each label leave an excess of 0.35.
    assert ph.PSR().fit(train).log_loss(test) < truth.log_loss(test) + 0.25


def test_partial_fit_takes_new_symbols_past_the_size_of_a_small_alphabet():
    rows = cycle(0.5).sample(120, 50, random_state=0).codes.reshape(120, 50).tolist()
    options = {"rank": 4, "history_length": 1, "test_length": 1}
    learner = ph.PSR(**options).partial_fit(rows[:10])
    assert len(learner.predict_next()) < 500
    learner.partial_fit(rows[10:])
    assert len(learner.predict_next()) == len(np.unique(rows)) > 900
    assert learner.log_loss(rows) == pytest.approx(ph.PSR(**options).fit(rows).log_loss(rows), abs=0.01)


@pytest.mark.parametrize("classes", [[0, 1, 1], [0, 0, 1, 2], [0, 1, 2, 2], [0, 1, 1, 3], [-1, 0, 1, 2]])
def test_classes_out_of_order_are_refused(classes):
    smoothing = Smoothing(np.full(4, 0.25), np.ones((3, 1)), 0.1, 0.1)
    with pytest.raises(ph.InputError, match="classes must number"):
        ClassModel(
            "abc", True, [1], [[[0.3]]], [[0.3], [0.5], [0.2]], classes=np.array(classes), smoothing=smoothing
        )
