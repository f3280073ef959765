import pickle
import warnings

import numpy as np
import pytest
from brute_force import all_strings, random_parameters

import psrf_hmm as ph
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.state import Belief, Constant, LastSymbols, Predictions, RunningMean


def sticky(seed, stay):
    parameters = random_parameters(seed, 5, 6)
    return ph.HMM(**{**parameters, "transitions": stay * np.eye(5) + (1 - stay) * parameters["transitions"]})


def quietly(hmm, f):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ph.PsrfWarning)
        return ph.to_psrf(hmm, f), " ".join(str(warning.message) for warning in caught)


def worst_error(converted, hmm, length=10_000):
    """Of the bare predictive filter, which cannot fall back on the source."""
    parts = converted.start, converted.operators, converted.readout
    bare = PredictiveStateModel(hmm.alphabet_, False, *parts, projection=converted.projection)
    sample = hmm.sample(2, length, random_state=7)
    return np.abs(bare.transform(sample) @ bare.readout.T - hmm.transform(sample) @ hmm.emissions).max()


@pytest.mark.parametrize("stay", [0, 0.9, 0.999])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["relevant", "irrelevant", "mixed"])
def test_predictions_hold_over_ten_thousand_steps(kind, seed, stay):
    hmm = sticky(seed, stay)
    relevant, irrelevant = Predictions(hmm, [[0], [1]]), RunningMean(range(6), [1, 2])
    f = {"relevant": relevant, "irrelevant": irrelevant, "mixed": relevant + irrelevant}[kind]
    converted, said = quietly(hmm, f)
    assert worst_error(converted, hmm) < 1e-8
    assert converted.operators.shape == (6, 5 - converted.n_relevant_, 5)
    if kind == "irrelevant":
        assert converted.n_relevant_ == 0
        assert "constant" in said
    else:
        assert (converted.n_relevant_ < 2) == ("lowered" in said)
        assert converted.n_relevant_ == 2 or stay > 0


def test_drift_lowers_d_with_a_warning():
    rng = np.random.default_rng(10)
    transitions = 0.999 * np.eye(5) + 0.001 * rng.dirichlet(np.ones(5), 5)
    hmm = ph.HMM(np.ones(5) / 5, transitions, rng.dirichlet(np.full(4, 0.4), 5))
    with pytest.warns(ph.PsrfWarning, match="lowered"):
        converted = ph.to_psrf(hmm, Predictions(hmm, [[0], [1]]))
    assert converted.n_relevant_ < 2
    assert worst_error(converted, hmm) < 1e-8


def test_a_constant_warns_and_a_whole_state_leaves_nothing_to_update(endless_hmm):
    for f in (Constant(), LastSymbols(1)):
        with pytest.warns(ph.PsrfWarning, match="constant"):
            assert worst_error(ph.to_psrf(endless_hmm, f), endless_hmm) < 1e-12
    whole = ph.to_psrf(endless_hmm, Belief(endless_hmm))
    assert (whole.n_relevant_, whole.operators.size) == (2, 0)
    assert worst_error(whole, endless_hmm) < 1e-12


def test_a_plain_callable(endless_hmm):
    converted = ph.to_psrf(endless_hmm, lambda history: endless_hmm.predict_next(history)[:1])
    assert converted.n_relevant_ == 1
    assert worst_error(converted, endless_hmm, 200) < 1e-12


def test_two_hundred_states():
    hmm = ph.datasets.random_hmm(200, 20, topology="ring")
    converted = ph.to_psr(hmm)
    assert converted.rank_ == 200
    assert worst_error(converted, hmm, 2000) < 1e-8


def test_rank_is_chosen_by_prediction_error():
    emissions = np.array([[0.5, 0.5], [0.5 + 5e-7, 0.5 - 5e-7]], np.float32)
    hmm = ph.HMM([1, 0], [[0.1, 0.9], [0.9, 0.1]], emissions)
    assert ph.HankelOracle(hmm).rank() == 1
    assert ph.to_psr(hmm).rank_ == 2
    assert worst_error(ph.to_psr(hmm), hmm) < 1e-12


@pytest.fixture(scope="module", params=["ending", "sparse"])
def pair(request):
    if request.param == "ending":
        hmm = ph.HMM(**random_parameters(1, 3, 4, terminates=True))
    else:
        hmm = ph.datasets.random_hmm(4, 4, n_successors=2, n_emissions=2, random_state=1)
    converted = ph.to_psrf(hmm, Predictions(hmm, ph.datasets.independent_tests(hmm, 2)))
    return hmm, pickle.loads(pickle.dumps(converted))


def test_every_short_string_scores_as_in_the_source(pair):
    hmm, converted = pair
    strings = [[None if code == 4 else code for code in string] for string in all_strings(5, 3)]
    assert np.isinf(hmm.log_prob(strings)).any()
    for string in strings:
        sequence = ph.as_sequences(string, [len(string)], alphabet=hmm.alphabet_)
        assert converted.log_prob(sequence) == pytest.approx(hmm.log_prob(sequence))
        assert converted.prefix_log_prob(sequence) == pytest.approx(hmm.prefix_log_prob(sequence))
        stream = converted.filter()
        for label in string:
            stream.update(label)
        assert stream.predict_next() == pytest.approx(hmm.predict_next(string))
        for steps in (1, 3):
            assert converted.predict_next(string, steps) == pytest.approx(hmm.predict_next(string, steps))


def test_the_worked_cases(endless_hmm, ending_hmm):
    converted = ph.to_psrf(endless_hmm, Predictions(endless_hmm, [[0]]))
    assert np.exp(converted.log_prob([[0, None, 2], [0, 1, 2, 2]])) == pytest.approx([0.1155, 0.018341])
    assert converted.predict_next([0], steps=2) == pytest.approx([0.308235, 0.352059, 0.339706], abs=1e-6)
    assert np.exp(ph.to_psr(ending_hmm).log_prob([[0, 1, 2]])) == pytest.approx(0.00744366)


def test_the_very_rare_is_not_impossible():
    hmm = ph.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [[0.3, 0.7, 1e-30], [0.8, 0.2, 0]])
    converted = ph.to_psrf(hmm, Predictions(hmm, [[0]]))
    assert converted.log_prob([[0, 2, 1]]) == pytest.approx(hmm.log_prob([[0, 2, 1]]))
