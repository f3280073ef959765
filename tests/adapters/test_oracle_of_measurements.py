import numpy as np
import pytest
from hmmlearn import hmm
from scipy.stats import multivariate_normal, poisson

import psrf_hmm as ph

START, MOVES = np.array([0.6, 0.4]), np.array([[0.7, 0.3], [0.2, 0.8]])
MEANS, COVARIANCES = np.array([[0.0, 0], [2, 1]]), np.array([[[1, 0.9], [0.9, 1]], [[2, -1], [-1, 1]]])


def theirs():
    model = hmm.GaussianHMM(2, covariance_type="full")
    model.startprob_, model.transmat_, model.means_, model.covars_ = START, MOVES, MEANS, COVARIANCES
    return model


@pytest.mark.parametrize("form", [theirs, lambda: ph.from_hmmlearn(theirs())])
def test_the_three_calls_give_the_probabilities_of_the_cells(form):
    corner = [multivariate_normal(*state).cdf([1, 0.5]) for state in zip(MEANS, COVARIANCES, strict=True)]
    expected, bins, twice = START * corner @ MOVES @ corner, [[1], [0.5]], [[("<1", "<0.5")] * 2]
    oracle = ph.HankelOracle(form(), bins=bins)
    assert (oracle.rank(), oracle.block(twice, [[]]).item()) == (2, pytest.approx(expected, abs=1e-5))
    psrf = ph.to_psrf(form(), ph.state.Predictions(oracle.model, [twice[0][:1]]), bins=bins)
    assert psrf.n_relevant_ == 1
    for converted in psrf, ph.to_psr(form(), bins=bins):
        cells = converted.source.discretize(np.zeros((2, 2)))
        assert np.exp(converted.score(cells)) == pytest.approx(expected, abs=1e-5)


def test_without_bins_the_error_shows_the_call():
    learner = ph.VectorBaumWelch(2, n_restarts=1).fit(theirs().sample(200, random_state=0)[0])
    for model in theirs(), learner, learner.model_:
        with pytest.raises(ph.InputTypeError, match=r"HankelOracle\(model, bins=8\)"):
            ph.HankelOracle(model)
        with pytest.raises(ph.InputTypeError, match=r"to_psr\(model, bins=8\)"):
            ph.to_psr(model)
        with pytest.raises(ph.InputTypeError, match=r"to_psrf\(model, f, bins=8\)"):
            ph.to_psrf(model, ph.state.Constant())
        assert len(ph.HankelOracle(model, bins=8).model.alphabet_) == 64


def test_a_pomegranate_model_keeps_its_ends():
    pytest.importorskip("pomegranate")
    from pomegranate.distributions import Poisson
    from pomegranate.hmm import DenseHMM

    model = DenseHMM([Poisson([1.0]), Poisson([4.0])], edges=MOVES * 0.9, starts=START, ends=[0.1, 0.1])
    with pytest.raises(ph.InputTypeError, match=r"to_psr\(model, bins=8\)"):
        ph.to_psr(model)
    chance = np.exp(ph.to_psr(model, bins=[2]).score([["0..1"]]))
    assert chance == pytest.approx(0.1 * START @ poisson.cdf(1, [1, 4]), rel=1e-5)


@pytest.mark.parametrize("bins", [None, 4])
def test_what_has_no_bins_is_refused(bins):
    rows = theirs().sample(200, random_state=0)[0]
    with pytest.raises(ph.InputError, match="cannot hold the f"):
        ph.to_psr(ph.VectorBaumWelch(1, emission_f=ph.state.Lags(1)).fit(rows), bins=bins)
    with pytest.raises(ph.InputTypeError, match="no HMM"):
        ph.HankelOracle(ph.SpectralKalman().fit(rows), bins=bins)


def test_symbols_and_too_many_cells_are_refused(endless_hmm):
    with pytest.raises(ph.InputError, match="nothing to bin"):
        ph.HankelOracle(endless_hmm, bins=4)
    with pytest.raises(ph.TooLargeError, match="1,000,000 cells"):
        ph.HankelOracle(theirs(), bins=1000)
    assert ph.HankelOracle(theirs(), bins=150).rank() == 2


def test_data_may_have_more_cells_than_an_oracle():
    assert len(ph.as_sequences(np.random.default_rng(0).normal(size=(50, 8)), bins=4).alphabet) == 4**8
