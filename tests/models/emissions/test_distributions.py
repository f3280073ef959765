"""The kinds that Newton's method fits, against SciPy's densities and fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import psrf_hmm as ph

CHAIN = [0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]]
KINDS = {
    "gamma": ({"nonzero_means": [1, 9], "shapes": [2, 5]}, stats.gamma([2, 5], scale=[0.5, 1.8])),
    "lognormal": ({"medians": [1, 9], "sigmas": [0.7, 0.3]}, stats.lognorm([0.7, 0.3], scale=[1, 9])),
    "von_mises": ({"directions": [3, 0], "concentrations": [4, 2]}, stats.vonmises([4, 2], [3, 0])),
    "student_t": (
        {"locations": [0, 8], "scales": [1, 2], "degrees": [1, 5]},
        stats.t([1, 5], [0, 8], [1, 2]),
    ),
    "negative_binomial": ({"rates": [2, 30], "shapes": [2, 10]}, stats.nbinom([2, 10], [0.5, 0.25])),
    "weibull_min": ({"scale": [1, 9], "c": [1.5, 4]}, stats.weibull_min([1.5, 4], scale=[1, 9])),
    "binom": ({"p": [0.2, 0.8], "n": [9, 9]}, stats.binom(9, [0.2, 0.8])),
}


def model_of(kind, **changes):
    return ph.VectorHMM(*CHAIN, {"kind": kind, **KINDS[kind][0], **changes})


def logs_of(law, X):
    return law.logpmf(X) if hasattr(law, "pmf") else law.logpdf(X)


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_scores_fits_saves_summarises_and_bins(kind, tmp_path):
    truth = model_of(kind)
    X = truth.sample(600, random_state=0)
    np.testing.assert_allclose(truth.channels[0].log_likelihoods(X).T, logs_of(KINDS[kind][1], X), 1e-10)
    X[::20] = np.nan
    fitted = ph.VectorBaumWelch(2, kind, prior=1).fit(X).model_
    assert 0 < fitted.score(X) - truth.score(X) < 12
    fitted.save(tmp_path / "model.psrf")
    assert ph.load(tmp_path / "model.psrf").score(X) == pickle.loads(pickle.dumps(fitted)).score(X)
    assert all(name in str(fitted.summary()) for name in KINDS[kind][0])
    binned, (rows, path) = truth.binned(3), truth.sample(20_000, random_state=1, return_states=True)
    shares = pd.crosstab(path, binned.discretize(rows).codes, normalize="index")
    np.testing.assert_allclose(shares, binned.emissions, atol=0.02)


@pytest.mark.parametrize(
    ("emissions", "law", "fixed"),
    [
        ("gamma", stats.gamma(0.3, scale=1e-8), {"floc": 0}),
        ("lognormal", stats.lognorm(3, scale=1e6), {"floc": 0}),
        ("von_mises", stats.vonmises(300, 3.1), {"fscale": 1}),
        ("student_t", stats.t(1.5, 1e4, 0.1), {"loc": 1e4, "scale": 0.1}),
        (stats.weibull_min, stats.weibull_min(0.6, scale=50), {"floc": 0}),
        ({0: stats.beta}, stats.beta(0.5, 3), {"floc": 0, "fscale": 1}),
        ("gengamma", stats.gengamma(4, 3, scale=7), {"floc": 0}),
        ("rel_breitwigner", stats.rel_breitwigner(30), {"floc": 0}),
        ("laplace", stats.laplace(3, 2), {}),
        ("genextreme", stats.genextreme(0.2, 5, 2), {}),
    ],
)
def test_one_state_reaches_scipys_fit(emissions, law, fixed):
    y = law.rvs(400, random_state=0)
    best = law.dist.logpdf(y, *law.dist.fit(y, **fixed)).sum()
    assert ph.VectorBaumWelch(1, emissions, prior=1).fit(y).score(y) == pytest.approx(best, abs=1e-3)


def test_a_shape_is_found_on_either_side_of_0():
    law = stats.gengamma(1, -1, scale=7)
    y = law.rvs(400, random_state=0)
    assert ph.VectorBaumWelch(1, "gengamma", prior=1).fit(y).score(y) > law.logpdf(y).sum()


@pytest.mark.parametrize(
    "law",
    [stats.uniform(), stats.truncnorm(-1, 2), stats.loguniform(1, 9), stats.pareto(2), stats.dweibull(2)],
)
def test_a_density_that_derivatives_cannot_follow_is_refused(law):
    with pytest.raises(ph.InputError, match=f"cannot fit {law.dist.name}.*jumps"):
        ph.VectorBaumWelch(1, law.dist).fit(law.rvs(100, random_state=0))


def test_a_fit_that_leaves_values_outside_its_support_is_refused():
    y = stats.truncweibull_min(2.5, 0.25, 1.75).rvs(200, random_state=0)
    with pytest.raises(ph.InputError, match="cannot fit truncweibull_min"):
        ph.VectorBaumWelch(1, "truncweibull_min", prior=1).fit(y)


def test_such_a_density_can_be_held_fixed():
    truth = ph.VectorHMM(*CHAIN, {"kind": "uniform", "loc": [0, 1], "scale": [2, 2]})
    X = truth.sample(200, random_state=0)
    assert ph.VectorBaumWelch(init=truth, fixed="emissions", prior=1).fit(X).score(X) > truth.score(X)


def test_a_whole_shape_that_is_no_end_of_the_support_comes_from_init():
    y = stats.erlang(3, scale=2).rvs(100, random_state=0)
    with pytest.raises(ph.InputError, match=r"whole numbers.*init"):
        ph.VectorBaumWelch(1, "erlang").fit(y)
    init = ph.VectorHMM([1], [[1]], {"kind": "erlang", "scale": [1], "a": [3]})
    assert ph.VectorBaumWelch(init=init, prior=1).fit(y).means.item() == pytest.approx(y.mean(), rel=1e-3)


def test_one_negative_binomial_state_reaches_the_maximum():
    y = stats.nbinom(0.7, 0.01).rvs(400, random_state=0)
    best = optimize.minimize_scalar(
        lambda n: -stats.nbinom.logpmf(y, n, n / (n + y.mean())).sum(), bounds=(0.1, 5)
    )
    assert ph.VectorBaumWelch(1, "negative_binomial", prior=1).fit(y).score(y) == pytest.approx(-best.fun)


@pytest.mark.parametrize("kind", ["gamma", "lognormal"])
def test_a_mass_at_zero_is_fitted_only_where_there_are_zeros(kind):
    truth = model_of(kind, zeros=[0.3, 0.0])
    X = truth.sample(2000, random_state=0)
    assert truth.means[0, 0] == pytest.approx(0.7 * KINDS[kind][1].mean()[0])
    np.testing.assert_allclose(np.array(truth.channels[0].tails(np.zeros(1)))[:, 0, 0], [0, 0.3, 0.7])
    with_zeros, without = (ph.VectorBaumWelch(1, kind, prior=1).fit(rows) for rows in (X, X[X > 0]))
    assert with_zeros.channels[0].zeros.item() == pytest.approx(np.mean(X == 0))
    assert (with_zeros.n_parameters_, without.n_parameters_) == (3, 2)
    with pytest.warns(ph.PsrfWarning, match=r"holds 0 in row 1.*no mass at 0"):
        assert without.score([1.0, 0.0]) == -np.inf


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=2, deadline=None)
@given(seed=st.integers(0, 1000))
def test_the_likelihood_never_falls_from_a_poor_start(kind, seed):
    rng, X = np.random.default_rng(seed), model_of(kind).sample(100, random_state=seed)
    fitted = {name: values for name, values in KINDS[kind][0].items() if name not in ("p", "n")}
    model = model_of(kind, **{name: each * rng.lognormal(0, 1.5, 2) for name, each in fitted.items()})
    for _ in range(5):
        before, model = model.score(X), ph.VectorBaumWelch(init=model, prior=1, max_iter=1).fit(X).model_
        assert model.score(X) >= before - 1e-7


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_few_known_states_name_the_states(order):
    X, path = model_of("gamma").sample(400, random_state=0, return_states=True)
    known = [order[state] if step % 10 == 0 else None for step, state in enumerate(path)]
    means = ph.VectorBaumWelch(2, "gamma").fit(X, states=known).means[order, 0]
    np.testing.assert_allclose(means, [1, 9], rtol=0.15)


def test_angles_from_0_to_2_pi_stay_there():
    y = stats.vonmises(5, -1).rvs(300, random_state=0) % (2 * np.pi)
    fitted = ph.VectorBaumWelch(1, "von_mises").fit(y)
    assert fitted.means.item() == pytest.approx(2 * np.pi - 1, abs=0.1)
    assert fitted.sample(100, random_state=0).min() >= 0


def test_rounded_values_get_no_states_of_their_own():
    y = np.ceil(np.random.default_rng(0).gamma(4, 1, 500))
    assert ph.VectorBaumWelch(emissions="lognormal").fit(y).channels[0].spreads.min() > 0.39


@pytest.mark.parametrize(
    ("kind", "value"), [("gamma", -0.5), ("von_mises", 170), ("negative_binomial", 1.5), ("weibull_min", 0)]
)
def test_a_value_outside_the_support_is_named(kind, value):
    with pytest.raises(ValueError, match=f"'step' holds {value} in row 1"):
        ph.VectorBaumWelch(1, {"step": kind}).fit(pd.DataFrame({"step": [1, value, 2]}))


@pytest.mark.parametrize(
    "emissions", ["fit", "__class__", stats.norm(0, 1), stats.multivariate_normal, "randint"]
)
def test_what_is_no_distribution_to_fit_is_refused(emissions):
    with pytest.raises(ValueError, match="distribution"):
        ph.VectorBaumWelch(1, emissions).fit([1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    "changes", [{"shapes": [0, 1]}, {"shapes": [-1, 1]}, {"zeros": [0, 2]}, {"rate": [1, 1]}]
)
def test_bad_parameters_are_refused(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        model_of("gamma", **changes)


@pytest.mark.parametrize(
    "channel",
    [
        {"kind": "gaussian", "means": [[0], [2]], "covariances": [1, 4]},
        {"kind": "gaussian_mixture", "weights": [[0.2, 0.8]] * 2, "means": [[[0], [2]], [[1], [-1]]]}
        | {"covariances": np.ones((2, 2, 1, 1))},
        {"kind": "poisson", "rates": [[0], [2]]},
        {"kind": "bernoulli", "probabilities": [[0.1], [0.7]]},
        {"kind": "categorical", "probabilities": [[0.1, 0.3, 0.6], [0.5, 0.0, 0.5]]},
        {"kind": "multinomial", "probabilities": [[0.1, 0.9], [0.5, 0.5]], "n_trials": 3},
    ],
)
def test_the_older_kinds_have_distribution_functions(channel):
    (channel,) = ph.VectorHMM(*CHAIN, channel).channels
    drawn = channel.sample(np.tile([0, 1], 10_000), np.random.default_rng(0)).reshape(10_000, 2, -1)
    shares = [(np.sign(drawn - 1) == side).mean(axis=0) for side in (-1, 0, 1)]
    np.testing.assert_allclose(channel.tails(np.ones(1)), shares, atol=0.02)
    assert np.isnan(channel.tails(np.full(1, np.nan)).below).all()


@pytest.mark.parametrize("name", ["Gamma", "Exponential", "LogNormal", "StudentT"])
def test_pomegranates_states_import_exactly(name):
    distributions = pytest.importorskip("pomegranate.distributions")
    from pomegranate.hmm import DenseHMM

    rng = np.random.default_rng(0)
    firsts = {"StudentT": [3]}.get(name, [])
    options = {"covariance_type": "diag"} if name == "LogNormal" else {}
    arrays = rng.uniform(0.5, 3, (2, 1 if name == "Exponential" else 2, 2))
    states = [getattr(distributions, name)(*firsts, *own, **options) for own in arrays]
    theirs, X = (
        DenseHMM(states, np.array(CHAIN[1]), np.array(CHAIN[0]), np.ones(2)).double(),
        rng.gamma(2, 1, (9, 2)),
    )
    ours = ph.from_pomegranate(theirs).score(X)
    # pomegranate's LogNormal gives the density of the logarithms.
    expected = theirs.log_probability(X[None]).item() - (name == "LogNormal") * np.log(X).sum()
    assert ours == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("seed", [0, 1])
def test_real_data_reaches_the_published_fits(real_data, seed):
    returns, options = pd.read_csv(real_data / "dax.csv")[["logreturn"]], {"prior": 1, "random_state": seed}
    dax = ph.VectorBaumWelch(3, "student_t", stationary_start=True, **options).fit(returns)
    assert dax.score(returns) == pytest.approx(17650.024, abs=0.01)
    tracks = [track for _, track in pd.read_csv(real_data / "elk.csv").groupby("ID")]
    elk = ph.VectorBaumWelch(2, {"step": "gamma", "angle": "von_mises"}, transition_f=["water"], **options)
    assert elk.fit(tracks).score(tracks) == pytest.approx(-1887.446, abs=0.01)
