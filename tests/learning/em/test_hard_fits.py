"""Data on which EM is easily misled: local optima, gaps, rounding and repeats."""

import numpy as np
import pytest

import psrf_hmm as ph

STICKY = [[0.98, 0.02], [0.02, 0.98]]
COINS = ph.HMM([0.5, 0.5], STICKY, [[0.9, 0.1], [0.1, 0.9]])
LEVELS = ph.VectorHMM([0.5, 0.5], STICKY, {"kind": "gaussian", "means": [[0], [3]], "covariances": [1, 1]})


@pytest.mark.parametrize("seed", [2, 3, 6])
def test_regimes_of_volatility_are_found(seed):
    chain = [[0.96, 0.04, 0], [0.02, 0.96, 0.02], [0, 0.26, 0.74]]
    channel = {"kind": "gaussian", "means": [[1], [0.7], [-3]], "covariances": [[5], [17], [55]]}
    truth = ph.VectorHMM(np.full(3, 1 / 3), chain, channel)
    X = truth.sample(750, random_state=seed)
    reference = ph.VectorBaumWelch(init=truth, prior=1).fit(X)
    assert ph.VectorBaumWelch(3, prior=1).fit(X).score(X) > reference.score(X) - 1


@pytest.mark.parametrize("seed", [83, 96, 112])
def test_a_rare_state_of_a_sparse_chain_is_kept(seed):
    truth = ph.datasets.random_hmm(random_state=seed)
    X = truth.sample(100, length=100, random_state=0)
    assert ph.BaumWelch(10, prior=1).fit(X).score(X) > ph.BaumWelch(init=truth, prior=1).fit(X).score(X) - 1


def with_gaps(values, layout, gap):
    """Return the values after a long run of gaps, or with all but a few of them blanked."""
    if layout == "run":
        return np.append(np.full(200_000, gap), values[:3000])
    steps = np.arange(len(values))
    is_seen = steps % 15 == 0 if layout == "regular" else np.random.default_rng(0).random(len(steps)) < 0.07
    return np.where(is_seen, values, gap)


@pytest.mark.parametrize("layout", ["run", "regular", "scattered"])
def test_symbols_are_learned_from_mostly_gaps(layout):
    codes = with_gaps(COINS.sample(1, length=20_000, random_state=0).codes, layout, -1)
    X = ph.Sequences(codes, [0, len(codes)], COINS.alphabet_, False)
    assert ph.BaumWelch(2, max_iter=3).fit(X).score(X) > COINS.score(X) - 2


@pytest.mark.parametrize("layout", ["run", "regular", "scattered"])
def test_measurements_are_learned_from_mostly_gaps(layout):
    X = with_gaps(LEVELS.sample(20_000, random_state=0)[:, 0], layout, np.nan)
    assert ph.VectorBaumWelch(2, max_iter=3).fit(X).score(X) > LEVELS.score(X) - 2


@pytest.mark.parametrize(
    ("spread", "step", "n_columns", "options"),
    [(3, 1, 1, {}), (0.5, 1, 1, {}), (0.2, 0.1, 1, {"prior": 1}), (1, 1, 2, {"covariance_type": "full"})],
)
def test_rounded_noise_gets_one_state(spread, step, n_columns, options):
    X = 7.3 + step * np.rint(np.random.default_rng(0).normal(0, spread / step, (3000, n_columns)))
    assert ph.VectorBaumWelch(**options).fit(X).n_states_ == 1


def test_rounded_changes_get_no_state_but_a_value_that_lasts_does():
    rng = np.random.default_rng(0)
    noise, is_on = rng.normal(size=3000), np.arange(3000) // 100 % 2
    price_changes = np.diff(np.round(100 + np.cumsum(0.03 * noise), 2))  # Equal but for their last bits.
    columns = price_changes, is_on * (5 + noise)
    assert [ph.VectorBaumWelch().fit(X).n_states_ for X in columns] == [1, 2]


def test_rounded_regimes_get_a_state_each():
    assert ph.VectorBaumWelch().fit(np.rint(LEVELS.sample(3000, random_state=0))).n_states_ == 2


@pytest.mark.parametrize("scale", [None, 1e12, 1e300])
def test_routes_that_repeat_are_learned(scale):
    rng = np.random.default_rng(0)
    routes = [rng.permutation(10).tolist() for _ in range(8)]
    taken = rng.integers(8, size=3000)
    cases, learner = [routes[i] for i in taken], ph.BaumWelch(terminates=True)
    learner.fit(cases) if scale is None else learner.fit(routes, sample_weight=scale * np.bincount(taken))
    assert learner.log_loss(cases) == pytest.approx(np.log(8) / 11, abs=0.01)
