import numpy as np
import pytest
from brute_force import all_strings, random_parameters, sum_over_paths

import psrf_hmm as ph

STRINGS = all_strings(3, 3, shortest=3)
BATCH = np.array(STRINGS)[:, :, None]


def test_hmmlearn_scores_the_same_and_fits_on_from_there():
    parameters = random_parameters(0, 3, 3)
    peer = ph.to_hmmlearn(ph.HMM(**parameters))
    expected = [sum_over_paths(string, **parameters) for string in STRINGS]
    np.testing.assert_allclose(np.exp([peer.score(column) for column in BATCH]), expected, rtol=1e-12)
    peer.fit(BATCH.reshape(-1, 1), [3] * len(BATCH))
    assert peer.monitor_.history[0] == pytest.approx(np.log(expected).sum())


@pytest.mark.parametrize("terminates", [False, True])
def test_pomegranate_scores_the_same_and_the_model_comes_back(terminates):
    pytest.importorskip("pomegranate")
    parameters = random_parameters(0, 3, 3, terminates)
    peer = ph.to_pomegranate(ph.HMM(**parameters))
    expected = np.log([sum_over_paths(string, **parameters) for string in STRINGS])
    np.testing.assert_allclose(peer.log_probability(BATCH), expected, rtol=1e-12)
    np.testing.assert_allclose(ph.from_pomegranate(peer).log_prob(STRINGS), expected, rtol=1e-12)


def test_losing_the_empty_sequence_is_reported():
    pytest.importorskip("pomegranate")
    model = ph.HMM([0.5], [[0.5]], [[0.2, 0.3, 0.5]], ends=[0.5], empty=0.5)
    with pytest.warns(ph.PsrfWarning, match=r"higher by 0\.693"):
        peer = ph.to_pomegranate(model)
    np.testing.assert_allclose(peer.log_probability(BATCH), model.log_prob(STRINGS) + np.log(2))


def test_a_fitted_learner_stands_for_its_hmm():
    learner = ph.HmmlearnEM(2, n_restarts=1, max_iter=2).fit(STRINGS)
    assert ph.to_hmmlearn(learner).score(BATCH[5]) == pytest.approx(learner.score(BATCH[5]))


def test_what_hmmlearn_cannot_hold_is_refused(ending_hmm):
    with pytest.raises(ph.InputError, match="to_pomegranate"):
        ph.to_hmmlearn(ending_hmm)
    with pytest.raises(ph.InputTypeError, match=r"OperatorModel.*ph\.to_hmm\("):
        ph.to_hmmlearn(ph.OperatorModel([1], [[[1]]]))


@pytest.mark.parametrize("export", [ph.to_hmmlearn, ph.to_pomegranate])
def test_what_is_no_hmm_is_refused_with_the_way_out(export):
    with pytest.raises(ph.InputTypeError, match=r"This NGram.*ph\.to_hmm\("):
        export(ph.NGram(2).fit(STRINGS))
    with pytest.raises(ph.NotFittedError, match="fit"):
        export(ph.HmmlearnEM(2))
    with pytest.raises(ph.InputTypeError, match="not a model of ours"):
        export("model.json")


def test_a_binned_model_goes_out_as_one_of_bin_numbers():
    model = ph.BinnedHMM(**random_parameters(0, 2, 3), edges=[[0, 1]])
    with pytest.warns(ph.PsrfWarning, match=r"discretize.*codes"):
        peer = ph.to_hmmlearn(model)
    binned = model.discretize([0.5, -2.0, 7.0])
    assert peer.score(binned.codes[:, None]) == pytest.approx(model.score(binned))


def test_zeros_and_single_states_survive_the_way_to_pomegranate():
    pytest.importorskip("pomegranate")
    left_to_right = ph.HMM(
        [1, 0], [[0.5, 0.5], [0, 0.75]], [[0.2, 0.3, 0.5], [0.5, 0.4, 0.1]], ends=[0, 0.25]
    )
    for model in (left_to_right, ph.HMM([1], [[1]], [[0.2, 0.3, 0.5]])):
        peer = ph.to_pomegranate(model)
        np.testing.assert_allclose(peer.log_probability(BATCH), model.log_prob(STRINGS), rtol=1e-12)
        assert ph.from_pomegranate(peer).terminates_ == model.terminates_


def test_an_exact_conversion_goes_out_as_its_source(endless_hmm):
    assert np.exp(ph.to_hmmlearn(ph.to_psr(endless_hmm)).score([[0], [1], [2]])) == pytest.approx(0.0401)
