"""What the two EM learners get from sharing one fit, and what a new kind of emission gets from its base."""

import numpy as np
import pytest
from scipy.stats import t as student

import psrf_hmm as ph
from psrf_hmm.models.emissions.distributions.parametric import Parametric
from psrf_hmm.models.emissions.ranges import POSITIVE, REAL
from psrf_hmm.sequences import repeats

STICKY = np.array([[0.9, 0.1], [0.2, 0.8]])
MIXED = ph.VectorHMM(
    [0.5, 0.5],
    STICKY,
    [
        {"kind": "gaussian", "means": [[0], [2]], "covariances": [1, 2]},
        {"kind": "poisson", "rates": [[1], [4]]},
    ],
)
ENDS = np.array([0.05, 0.25])
ENDING = ph.ControlledHMM(
    [0.7, 0.3],
    np.array([STICKY, STICKY[::-1]]) * (1 - ENDS[:, None]),
    [[[0.9, 0.1], [0.1, 0.9]], [[0.8, 0.2], [0.05, 0.95]]],
    ends=ENDS,
)


class Heavy(Parametric):
    """Student's t with 3 degrees of freedom, which is no exponential family."""

    kind, parameters = "heavy", {"locations": REAL, "scales": POSITIVE}

    def log_density(self, y, locations, scales):
        return -2 * np.log1p(((y - locations) / scales) ** 2 / 3) - np.log(scales * np.pi * 3**0.5 / 2)

    def guess(self, y, weights):
        return weights @ y, 1.0

    def law(self):
        return "t", {"df": np.full_like(self.scales, 3), "loc": self.locations, "scale": self.scales}


def test_a_new_kind_of_emission_fits_saves_summarises_and_plots(tmp_path):
    chain = 0.85 * np.eye(3) + 0.05
    truth = ph.VectorHMM(np.full(3, 1 / 3), chain, Heavy(None, [[-3], [0], [4]], [[1], [0.5], [2]]))
    X = truth.sample(1500, random_state=0)
    exact = student(3, truth.means, truth.channels[0].scales).logpdf(X.T)
    np.testing.assert_allclose(truth.channels[0].log_likelihoods(X), exact)
    X[::50] = np.nan
    learner = ph.VectorBaumWelch(emissions="heavy").fit(X)
    assert learner.score(X) > truth.score(X)
    np.testing.assert_allclose(np.sort(learner.means[:, 0]), [-3, 0, 4], atol=0.3)
    learner.save(tmp_path / "model.psrf")
    assert ph.load(tmp_path / "model.psrf").score(X) == learner.score(X)
    assert "±" in str(learner.summary())
    assert ph.plot_hmm(learner.model_) is not None
    assert len(learner.binned(3).alphabet_) == 3


def assert_same(one, other, names):
    for name in ("start", "transitions", *names):
        np.testing.assert_allclose(getattr(one, name), getattr(other, name), rtol=1e-7, atol=1e-10)


@pytest.fixture
def db(monkeypatch):
    """Dask's bags, with even a small one kept from being gathered into memory."""
    dask, bags = pytest.importorskip("dask"), pytest.importorskip("dask.bag")
    monkeypatch.setattr(repeats, "MOST_DISTINCT", 20)
    with dask.config.set(scheduler="synchronous"):
        yield bags


@pytest.mark.parametrize("init", [MIXED, "spectral"])
def test_measurements_take_weights_and_bags(init, db):
    parts, weights = [MIXED.sample(60, random_state=seed) for seed in range(6)], [1, 3, 0, 2, 1, 1]

    def fit(X, **options):
        return ph.VectorBaumWelch(2, {0: "gaussian", 1: "poisson"}, init=init).fit(X, **options)

    assert_same(fit(db.from_sequence(parts, npartitions=3)), fit(parts), ["means", "covariances"])
    repeated = [part for part, weight in zip(parts, weights, strict=True) for _ in range(weight)]
    expected = fit(repeated).score(repeated)
    assert fit(parts, sample_weight=weights).score(repeated) == pytest.approx(expected, abs=0.05)


def episodes(n, **options):
    rng = np.random.default_rng(0)
    return ENDING.sample(n, random_state=rng, actions=lambda *_: int(rng.integers(2)), **options)


def test_ends_are_learned_under_actions():
    data = episodes(1500)
    assert not data.lengths.all()
    learner = ph.BaumWelch(2, prior=1, n_restarts=1).fit(data)
    assert learner.score(data) > ENDING.score(data)
    np.testing.assert_allclose(np.sort(learner.ends), ENDS, atol=0.03)
    # At the maximum, no change to the ends raises the model's own score.
    best = ph.BaumWelch(init=learner.model_, prior=1, tol=1e-7, max_iter=500).fit(data).model_
    for ends in best.ends + 0.002 * np.vstack([np.eye(2), -np.eye(2)]):
        moves = best.transitions * ((1 - ends) / (1 - best.ends))[:, None]
        assert ph.ControlledHMM(best.start, moves, best.observations, ends=ends).score(data) < best.score(
            data
        )


def test_known_states_under_actions_give_the_frequencies_and_the_names():
    data, states = episodes(300, return_states=True)
    states = (
        np.concatenate(states) if isinstance(states, list) else np.asarray(getattr(states, "codes", states))
    )
    learner = ph.BaumWelch(prior=1).fit(data, states=np.array(["calm", "wild"])[states])
    counts = np.zeros((2, 2, 2))
    np.add.at(counts, (np.concatenate(data.actions).astype(int), states, data.codes), 1)
    np.testing.assert_allclose(learner.observations, counts / counts.sum(axis=2, keepdims=True))
    assert learner.model_.states == ("calm", "wild")


@pytest.mark.parametrize("init", [ENDING, "random"])
def test_actions_are_learned_from_a_bag(init, db):
    data = episodes(90)
    bag = db.from_sequence([data[:30], data[30:60], data[60:]], npartitions=3)
    fits = [ph.BaumWelch(2, init=init, max_iter=5).fit(X) for X in (bag, data)]
    assert_same(*fits, ["observations", "ends"])
