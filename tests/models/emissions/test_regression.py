"""Channels whose location follows terms, against statsmodels and the true parameters."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

import psrf_hmm as ph
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Family
from psrf_hmm.learning.em.iterate import updates
from psrf_hmm.learning.em.rows import RowEmissions
from psrf_hmm.learning.em.search import search
from psrf_hmm.learning.em.transitions import Transitions
from psrf_hmm.models.emissions import Categorical
from psrf_hmm.models.emissions.assembly import channel_fields, kind_of, read_channel
from psrf_hmm.models.emissions.regression import regressed
from psrf_hmm.models.emissions.regression.logit import logit_chances, logit_quadratic
from psrf_hmm.sequences.vectors import read_rows
from psrf_hmm.storage.records import Record

DRAWS = {
    "gaussian": lambda rng, eta: rng.normal(eta, 0.5),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "bernoulli": lambda rng, eta: rng.random(len(eta)) < special.expit(eta),
    "categorical": lambda rng, eta: (eta[:, None] * [0, 1, -1] + rng.gumbel(size=(len(eta), 3))).argmax(
        axis=1
    ),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
    "negative_binomial": lambda rng, eta: rng.poisson(rng.gamma(3, np.exp(eta) / 3)),
    "lognormal": lambda rng, eta: rng.lognormal(eta, 0.5),
    "student_t": lambda rng, eta: eta + 0.5 * rng.standard_t(3, len(eta)),
    "von_mises": lambda rng, eta: rng.vonmises(eta, 5),
    "weibull_min": lambda rng, eta: np.exp(eta) * rng.weibull(2, len(eta)),
}


def fit(kind, y, z, k=1, form="diag", seed=0, is_accelerated=True, prior=1e-50):
    """Return the channels that EM finds, and the log-likelihood at each of its last updates."""
    data, weights = read_rows(np.column_stack([y, z]), None), np.ones(1)
    columns = list(range(data.rows.shape[1] - z.shape[1]))
    blanks = kind_of(kind).blanks(columns, {0: range(3)}, {"covariance_type": form})
    emissions = RowEmissions(
        [part for blank in blanks for part in regressed(blank, z.shape[1])], data.rows, False
    )
    family, values = Family(Transitions(False), emissions), []
    start = search(family, data, weights, np.random.default_rng(seed), k, pseudocount=prior)
    maximise = lambda counts: family.maximise(counts, family.flat_prior(counts, prior))  # noqa: E731
    for last in updates(EStep(family, data, weights).expect, maximise, start, is_accelerated):
        values.append(last.value)
        if last.change < 1e-6 or len(values) == 200:
            break
    return emissions.with_table(last.model.emissions), values


def one_state(kind, n=400, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(n, 2))
    return DRAWS[kind](rng, 0.5 + z @ [0.8, -0.4]).astype(float), z


@pytest.mark.parametrize("kind", list(DRAWS)[:6])
def test_one_state_agrees_with_statsmodels(kind):
    sm, (y, z) = pytest.importorskip("statsmodels.api"), one_state(kind)
    peer = {
        "gaussian": sm.OLS,
        "poisson": lambda *data: sm.GLM(*data, sm.families.Poisson()),
        "bernoulli": lambda *data: sm.GLM(*data, sm.families.Binomial()),
        "categorical": sm.MNLogit,
        "gamma": lambda *data: sm.GLM(*data, sm.families.Gamma(sm.families.links.Log())),
        "negative_binomial": sm.NegativeBinomial,
    }[kind](y[10:], sm.add_constant(z[10:])).fit(**({} if kind == "gaussian" else {"disp": 0}))
    y[:10] = np.nan
    (channel,), values = fit(kind, y, z)
    found = np.column_stack([channel.intercepts[0], channel.coefficients[0]])
    np.testing.assert_allclose(found, np.atleast_2d(peer.params[:3].T), atol=2e-4)
    assert values[-1] > peer.llf if kind == "gamma" else values[-1] == pytest.approx(peer.llf, abs=1e-4)


@pytest.mark.parametrize("kind", DRAWS)
def test_units_offsets_and_collinear_terms_change_nothing(kind):
    y, z = one_state(kind)
    (plain,), values = fit(kind, y, z)
    z = np.column_stack([z[:, 0] * 1e-9, z[:, 1] * 1e4 + 1e9, z.sum(axis=1), np.full(len(z), 0.1)])
    (channel,), others = fit(kind, y, z)
    assert others[-1] == pytest.approx(values[-1], abs=1e-4)
    np.testing.assert_allclose(plain.coefficients[0, 0], [0.8, -0.4], atol=0.3)
    channel, states = read_channel(Record(channel_fields(channel), {}, [])), np.zeros(len(z), int)
    assert channel.log_likelihoods(np.column_stack([y, z])).sum() == pytest.approx(values[-1], abs=1e-4)
    rng = np.random.default_rng(0)
    for rows in (y[:, None], channel.sample(states, rng, z)):
        below, at, _ = channel.given(z, states).tails(rows)
        assert stats.kstest((below + at * rng.random(at.shape)).ravel(), "uniform").pvalue > 0.001


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "categorical", "student_t"])
def test_states_that_differ_only_in_their_slopes_are_found(kind):
    rng = np.random.default_rng(0)
    z, signs = rng.normal(size=(1000, 1)), np.repeat(np.tile([1, -1], 10), 50)
    (channel,), _ = fit(kind, DRAWS[kind](rng, 1.5 * signs * z[:, 0]), z, 2)
    np.testing.assert_allclose(np.sort(channel.coefficients[:, 0, 0]), [-1.5, 1.5], atol=0.4)


@pytest.mark.parametrize("form", ["spherical", "diag", "full", "tied"])
def test_a_vector_regression_with_gaps_climbs_to_a_maximum(form):
    rng = np.random.default_rng(0)
    z, signs = rng.normal(size=(400, 2)), np.repeat([1, -1, 1, -1], 100)[:, None]
    y = signs * (z @ [[2, 0], [1, -3]]) + rng.multivariate_normal([0, 5], [[1, 0.6], [0.6, 1]], 400)
    y[rng.random(y.shape) < 0.2] = np.nan
    (channel,), values = fit("gaussian", y, z, 2, form, is_accelerated=False)
    assert np.diff(values).min() > -1e-9 and channel.base.covariance_type == form
    np.testing.assert_allclose(abs(channel.coefficients), [[[2, 1], [0, 3]]] * 2, atol=0.3)
    np.testing.assert_allclose(channel.full_covariances[:, 0, 1], 0.6 * (form in ("full", "tied")), atol=0.25)


@pytest.mark.parametrize("kind", ["bernoulli", "poisson"])
def test_perfect_separation_stays_finite(kind):
    z = np.random.default_rng(0).normal(size=(200, 1))
    y, z = 1.0 * (z > 1), z if kind == "bernoulli" else 1.0 * (z > 1)
    (channel,), values = fit(kind, y, z, is_accelerated=False)
    assert np.diff(values).min() > -1e-7
    np.testing.assert_allclose(channel.given(z, np.zeros(200, int)).means, y, atol=0.01)


def test_a_prior_is_a_ridge_on_the_slopes():
    z = stats.zscore(np.random.default_rng(0).normal(size=(200, 1)))
    (channel,), _ = fit("bernoulli", z > 0, z, is_accelerated=False, prior=8)
    # Each label's slope is half of the log-odds' and has a precision of 2. The intercept is free.
    peer = LogisticRegression(C=1, tol=1e-8).fit(z, z[:, 0] > 0)
    assert channel.coefficients.item() == pytest.approx(peer.coef_.item(), abs=0.01)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10_000))
def test_a_logits_step_never_loses_and_keeps_its_zeros(seed):
    rng, allowed = np.random.default_rng(seed), np.array([[True, True, True], [True, False, True]])
    design = np.vstack([np.ones(300), rng.standard_t(2, (2, 300))])
    weights, coefficients = rng.random((2, 3, 300)) * allowed[..., None], rng.normal(0, 3, (2, 3, 3))

    def logs(coefficients):
        return special.log_softmax(np.where(allowed[..., None], coefficients @ design, -1e100), axis=1)

    np.testing.assert_allclose(
        logit_chances(coefficients, design, allowed), np.exp(logs(coefficients)), atol=1e-13
    )
    for _ in range(60):
        found, before = logit_quadratic(coefficients, design, weights, allowed), logs(coefficients)
        coefficients = found.step().reshape(2, 3, 3)
        assert (weights * (logs(coefficients) - before)).sum() > -1e-7
    assert abs(found.gradient).max() < 1e-6


def test_a_regression_begins_as_its_base_and_keeps_impossible_labels():
    base, rows = Categorical(0, [[0, 0.4, 0.6], [0.5, 0.5, 0]]), np.array([[0, 3.0], [1, -2], [2, 9]])
    emissions = RowEmissions(regressed(base, 1), rows, False)
    (channel,) = emissions.with_table(emissions.table())
    np.testing.assert_allclose(channel.log_likelihoods(rows), base.log_likelihoods(rows))


def test_a_multinomial_cannot_follow_terms():
    hmm = ph.VectorHMM([1], [[1]], {"kind": "multinomial", "probabilities": [[0.5, 0.5]], "n_trials": 2})
    with pytest.raises(ValueError, match="cannot follow inputs"):
        regressed(hmm.channels[0], 1)
