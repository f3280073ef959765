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
    with pytest.raises(ph.InputTypeError, match="OperatorModel"):
        ph.to_hmmlearn(ph.OperatorModel([1], [[[1]]]))
    with pytest.raises((ph.InputTypeError, ph.NotFittedError), match="fit"):
        ph.to_hmmlearn(ph.HmmlearnEM(2))
