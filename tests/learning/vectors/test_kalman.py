"""The linear filter against a joint Gaussian and pykalman, and its learner against known systems."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pykalman import KalmanFilter
from scipy import linalg, stats

import psrf_hmm as ph
from psrf_hmm.models.vectors.linear import KalmanModel


def random_model(seed):
    rng = np.random.default_rng(seed)
    transition, observation, gain, root = (
        rng.normal(size=shape) for shape in [(3, 3), (2, 3), (3, 2), (2, 5)]
    )
    return KalmanModel(
        transition / 3, observation, gain / 4, root @ root.T, rng.normal(size=2), rng.normal(size=3)
    )


def joint_gaussian(model, length):
    """Write every observation as a linear function of the first state and the noises."""
    sources = np.eye(3 + 2 * length)
    state, centre, rows, means = sources[:3], np.zeros(3), [], []
    for noise in np.split(sources[3:], length):
        rows.append(model.observation @ state + noise)
        means.append(model.offset + model.observation @ centre)
        state, centre = model.transition @ state + model.gain @ noise, model.drift + model.transition @ centre
    mixing = np.vstack(rows)
    return np.concatenate(means), mixing @ linalg.block_diag(np.eye(3), *[model.noise] * length) @ mixing.T


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_forecasts_and_likelihood_are_those_of_the_joint_gaussian(seed, length):
    model, n = random_model(seed), 2 * length
    X, (mean, covariance) = model.sample(length, random_state=seed), joint_gaussian(model, length + 3)
    assert model.score(X) == pytest.approx(
        stats.multivariate_normal(mean[:n], covariance[:n, :n]).logpdf(X.ravel())
    )
    slope = covariance[n:, :n] @ np.linalg.inv(covariance[:n, :n])
    left = covariance[n:, n:] - slope @ covariance[:n, n:]
    np.testing.assert_allclose(
        model.forecast(X, 3).ravel(), mean[n:] + slope @ (X.ravel() - mean[:n]), atol=1e-8
    )
    blocks = [left[i : i + 2, i : i + 2] for i in (0, 2, 4)]
    np.testing.assert_allclose(model.forecast_covariance(X, 3), blocks, atol=1e-8)


def test_samples_have_the_joint_distribution():
    model, rng = random_model(0), np.random.default_rng(0)
    mean, covariance = joint_gaussian(model, 3)
    drawn = np.array([model.sample(3, random_state=rng).ravel() for _ in range(1500)])
    white = (drawn - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    np.testing.assert_allclose(white.T @ white / len(white), np.eye(6), atol=0.12)


def test_the_learned_filter_agrees_with_pykalman_on_the_true_system():
    transition = linalg.block_diag([[0.8, -0.5], [0.5, 0.8]], -0.7)
    observation = np.array([[1.0, 0.0, 0.5], [0.3, 1.0, -1.0]])
    peer = KalmanFilter(transition, observation, np.eye(3), np.eye(2) / 2, observation_offsets=[5.0, -3.0])
    rng = np.random.default_rng(0)
    states = rng.normal(size=(30_000, 3))
    for step in range(1, len(states)):
        states[step] += transition @ states[step - 1]
    X = states @ observation.T + [5, -3] + rng.normal(size=(len(states), 2)) / np.sqrt(2)
    learner, test = ph.SpectralKalman().fit(X[300:], lengths=[9700, 0, 20_000]), X[:300]

    assert learner.rank_ == 3
    np.testing.assert_allclose(learner.modes().eigenvalue, [0.8 + 0.5j, -0.7], atol=0.02)
    means, covariances = peer.filter(test)
    ahead, doubt = observation @ transition, transition @ covariances[-1] @ transition.T + np.eye(3)
    np.testing.assert_allclose(learner.forecast(test)[0], ahead @ means[-1] + [5, -3], atol=0.1)
    expected = observation @ doubt @ observation.T + np.eye(2) / 2
    np.testing.assert_allclose(learner.forecast_covariance(test)[0], expected, atol=0.1)
    later = peer.loglikelihood(test) - peer.loglikelihood(test[:20])  # The two start from different beliefs.
    assert learner.score(test) - learner.score(test[:20]) == pytest.approx(later, abs=2)


def test_modes_of_a_noiseless_ringdown_are_exact():
    time = np.arange(150) / 100
    X = np.exp(-0.03 * 2 * np.pi * 7 * time) * np.cos(2 * np.pi * 7 * np.sqrt(1 - 0.03**2) * time)
    learner = ph.SpectralKalman().fit(X[:100])
    modes = learner.modes(100)
    np.testing.assert_allclose([modes.frequency, modes.damping], [[7], [0.03]], rtol=1e-4)
    np.testing.assert_allclose(learner.forecast(X[:100], 50)[:, 0], X[100:], atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_slow_cycle_beside_a_fast_one_is_found(seed):
    turns = 2 * np.pi * np.arange(1000)
    X = np.sin(turns / 24) + np.sin(turns / 168) + np.random.default_rng(seed).normal(size=1000) / 5
    np.testing.assert_allclose(
        np.sort(1 / ph.SpectralKalman().fit(X).modes().frequency), [24, 168], rtol=0.02
    )


def test_stable_keeps_a_growing_oscillation_bounded_and_its_frequency():
    steps = np.arange(300)
    X = 1.01**steps * np.sin(0.5 * steps) + np.random.default_rng(0).normal(size=300) / 100
    free, forced = (ph.SpectralKalman(2, stable=stable).fit(X) for stable in (False, True))
    assert free.modes().damping[0] < 0 < forced.modes().damping[0]
    assert forced.modes().frequency == pytest.approx(0.5 / (2 * np.pi), rel=1e-3)
    assert np.abs(forced.forecast(X, 5000)).max() < 2 * np.abs(X).max()
    with pytest.raises(ph.InputError, match="stable=True"):
        free.forecast(X, 80_000)


def test_units_and_constant_columns_change_the_density_as_they_should():
    X, units = ph.datasets.wing_flutter(300), np.array([1e-9, 1, 1e12])
    changed = np.c_[X * units, np.full(300, 0.1)]
    learner = ph.SpectralKalman().fit(changed)
    assert learner.score(changed) == pytest.approx(ph.SpectralKalman().fit(X).score(X) - 300 * np.log(1e3))
    assert (learner.sample(5, random_state=0)[:, 3] == 0.1).all()
    assert learner.score(changed + np.eye(4)[3]) == -np.inf


@pytest.mark.parametrize("step", [0, 49])
def test_a_column_that_varies_only_at_an_end_counts_as_noise(step):
    flag = np.arange(1000) % 50 == step
    X, lengths = ph.datasets.wing_flutter(1000), [50] * 20
    plain, flagged = (
        ph.SpectralKalman(2, window=4).fit(data, lengths).score(data, lengths) for data in (X, np.c_[X, flag])
    )
    assert flagged - plain == pytest.approx(stats.norm(0, flag.std()).logpdf(flag).sum(), abs=20)
