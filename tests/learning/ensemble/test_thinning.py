"""The thinned automata and HMMs of ``refine=True``."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.arrays import normalised_rows
from psrf_hmm.learning.em.family import Parameters
from psrf_hmm.learning.ensemble.mixture import mixture_weights
from psrf_hmm.learning.ensemble.thinning import BeamEStep, family_of, with_end


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_the_beam_counts_what_enumeration_does(seed, is_automaton, terminates):
    rng, k = np.random.default_rng(seed), 3
    data = ph.as_sequences([[1, None, 0], []], alphabet=range(2)).with_terminates(terminates)
    rows = normalised_rows(rng.uniform(0.3, 1, (k * (3 if is_automaton else 1) + 1, k)))
    emissions = normalised_rows(rng.uniform(0.3, 1, (k, 3)))
    moves, emitted, value = np.zeros(rows.shape), np.zeros((k, 4)), 0.0
    last, likelihoods = 2 if terminates else -1, np.column_stack([emissions, np.ones(k)])
    for codes, weight in (np.array([1, -1, 0, last]), 2.0), (np.array([last]), 0.5):
        paths = np.array(list(np.ndindex((k,) * len(codes))))
        sources = np.insert(paths[:, :-1] + k * (codes[:-1] % 3) * is_automaton, 0, -1, axis=1)
        chances = (rows[sources, paths] * likelihoods[paths, codes]).prod(axis=1, keepdims=True)
        value += weight * np.log(chances.sum())
        np.add.at(moves, (sources, paths), weight * chances / chances.sum())
        np.add.at(emitted, (paths, codes), weight * chances / chances.sum())
    e_step = BeamEStep(family_of(data.alphabet, is_automaton), *with_end(data, np.array([2.0, 0.5])))
    found, counts = e_step.expect(Parameters(np.column_stack([rows, np.zeros(len(rows))]), emissions))
    assert found == pytest.approx(value)
    np.testing.assert_allclose(counts.transitions[:, :-1], moves, atol=1e-12)
    np.testing.assert_allclose(counts.emissions, emitted[:, :-1], atol=1e-12)


@pytest.fixture(scope="module")
def machine():
    """A deterministic automaton of 8 states, and the model that is refined from its strings."""
    rng, k = np.random.default_rng(0), 8
    chances = 0.04 + 0.8 * rng.dirichlet(np.full(5, 0.7), k)
    targets = np.array([rng.permutation(k) for _ in range(4)])
    truth = ph.OperatorModel(np.eye(k)[0], np.eye(k)[targets] * chances.T[:4, :, None], ends=chances[:, 4])
    train = truth.sample(6000, random_state=0)
    return truth, train, ph.PSR(refine=True).fit(train).model_


def test_a_deterministic_machine_comes_out_deterministic(machine):
    truth, train, refined = machine
    name = max(refined.weights, key=refined.weights.get)
    assert name.startswith("automaton")
    test = truth.sample(5000, random_state=1)
    assert np.vstack(refined.components[name].posteriors(test[:200])).max(axis=1).mean() > 0.97
    closed_form = ph.PSR().fit(train)
    excesses = [model.log_loss(test) - truth.log_loss(test) for model in (refined, closed_form)]
    assert excesses[0] < excesses[1] / 2
    assert max(refined.gains, key=refined.gains.get) == "automaton"


def test_a_mixture_with_an_automaton_saves_streams_samples_and_looks_ahead(machine, tmp_path):
    truth, train, refined = machine
    refined.save(tmp_path / "model")
    loaded, stream = ph.load(tmp_path / "model"), refined.filter()
    assert loaded.gains == refined.gains
    np.testing.assert_array_equal(loaded.log_prob(train[:50]), refined.log_prob(train[:50]))
    for symbol in (0, None, 2):
        stream.update(symbol)
    np.testing.assert_allclose(stream.predict_next(), refined.predict_next([0, None, 2]))
    assert refined.sample(5000, random_state=0).lengths.mean() == pytest.approx(
        train.lengths.mean(), rel=0.06
    )
    wanted = truth.chance_of_each(1, train[:20], within=8)
    np.testing.assert_allclose(refined.chance_of_each(1, train[:20], within=8), wanted, atol=0.03)


def test_the_weights_tell_apart_models_that_are_nearly_the_same():
    chances = np.array([[0.51, 0.49], [0.5, 0.5], [0.52, 0.48]])
    assert mixture_weights(chances, np.array([5e4, 5e4]))[1] > 0.95
