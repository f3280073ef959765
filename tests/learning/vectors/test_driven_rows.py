"""EM for measurements with an f: against enumeration, other forms of the same model, and published fits."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import psrf_hmm as ph
from psrf_hmm.errors import InputError
from psrf_hmm.state import Inputs, Lags, LastSymbols, Position


def simulated(n, seed=0):
    """A switching autoregression on x, whose chain follows w."""
    rng, y, state = np.random.default_rng(seed), np.zeros(n), 0
    x, w = rng.normal(size=(2, n))
    for t in range(1, n):
        state ^= rng.random() < 1 / (1 + np.exp(2.5 - w[t]))
        y[t] = (
            (0.0, 3.0)[state] + (0.7, 0.2)[state] * y[t - 1] + (1.0, -1.0)[state] * x[t] + rng.normal(0, 0.5)
        )
    return pd.DataFrame({"y": y, "x": x, "w": w, "team": rng.choice(["a", "b", "c"], n)})


FRAME = simulated(400)
Y = {"y": "gaussian"}
DRIVEN = {"emission_f": Lags(1) + Inputs("x"), "transition_f": ["w"]}


def fit(X=FRAME, k=2, emissions=Y, **options):
    return ph.VectorBaumWelch(k, emissions, **options).fit(X)


@pytest.fixture(scope="module")
def hmm():
    parts = [FRAME.iloc[at : at + 20] for at in range(0, 400, 20)]
    return fit(parts, start_f=["x"], **DRIVEN).model_


def chances(effects, z):
    return softmax(effects.intercepts + effects.coefficients @ np.atleast_1d(z), axis=1)


def path_logs(hmm, frame):
    """Each path over the rows after the first, and its joint log-likelihood."""
    (channel,), (y, x, w) = hmm.channels, frame[["y", "x", "w"]].to_numpy().T
    paths = np.array(list(product(range(2), repeat=len(y) - 1)))
    logs = np.log(chances(hmm.start_effects, x[1])[0, paths[:, 0]])
    for t, states in enumerate(paths.T, 1):
        if t > 1:
            logs += np.log(chances(hmm.transition_effects, w[t])[paths[:, t - 2], states])
        means = channel.intercepts[:, 0] + channel.coefficients[:, 0] @ [y[t - 1], x[t]]
        logs += np.nan_to_num(norm.logpdf(y[t], means, channel.spreads[:, 0]))[states]
    return paths, logs


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 390), st.integers(2, 7), st.sets(st.integers(0, 6), max_size=2))
def test_inference_matches_enumeration(hmm, first, n, blanks):
    frame = FRAME.iloc[first : first + n].copy()
    frame.iloc[[at for at in blanks if at < n], 0] = np.nan
    paths, logs = path_logs(hmm, frame)
    assert hmm.score(frame) == pytest.approx(logsumexp(logs), abs=1e-9)
    shares = softmax(logs) @ paths
    np.testing.assert_allclose(hmm.posteriors(frame)[:, 1], [shares[0], *shares], atol=1e-9)
    assert hmm.decode(frame).states.tolist() == [paths[logs.argmax(), 0], *paths[logs.argmax()]]
    stream = hmm.filter()
    for _, row in frame.iterrows():
        stream.update(row)
    coming = {"x": 0.3, "w": 1.0}
    np.testing.assert_allclose(stream.forecast(2, inputs=coming), hmm.forecast(frame, 2, inputs=coming))


def test_forecasts_are_exact_in_mean_and_variance(hmm):
    (channel,), history, coming = hmm.channels, FRAME.iloc[:50], FRAME.iloc[50:54]
    last, (a, b) = hmm.posteriors(history)[-1], channel.coefficients[:, 0].T
    paths = np.array(list(product(range(2), repeat=5)))
    weights, means, variances, expected = last[paths[:, 0]], history.y.iloc[-1], 0.0, []
    for step, row in enumerate(coming.itertuples()):
        before, now = paths[:, step], paths[:, step + 1]
        weights = weights * chances(hmm.transition_effects, row.w)[before, now]
        means = channel.intercepts[now, 0] + a[now] * means + b[now] * row.x
        variances = a[now] ** 2 * variances + channel.spreads[now, 0] ** 2
        mean = np.average(means, weights=weights)
        expected.append([mean, np.average(variances + (means - mean) ** 2, weights=weights)])
    found = hmm.forecast(history, 4, inputs=coming), hmm.forecast_covariance(history, 4, inputs=coming)[:, 0]
    np.testing.assert_allclose(np.hstack(found), expected)
    blank = pd.concat([history, coming.iloc[:3].assign(y=np.nan)])
    np.testing.assert_allclose(hmm.forecast(blank, inputs=coming.iloc[3:])[0, 0], expected[3][0])
    assert hmm.forecast_states(history, inputs={"w": 0}).sum() == pytest.approx(1)
    with pytest.raises(InputError, match="needs the coming values"):
        hmm.forecast(history)


@pytest.mark.parametrize("kind", ["bernoulli", "categorical", "poisson"])
@pytest.mark.parametrize("f", [Lags(2), LastSymbols(1)], ids=repr)
def test_discrete_forecasts_match_the_likelihood_of_every_future(kind, f):
    rows = np.random.default_rng(1).poisson(np.repeat([0.3, 1.0] * 3, 50)).clip(0, 1 + (kind != "bernoulli"))
    if kind == "poisson" and isinstance(f, LastSymbols):  # It would refuse a count that training lacked.
        f = Lags(1) + Position(cap=2)
    model = fit(rows, emissions=kind, emission_f=f, transition_f=Lags(1), max_iter=3, n_restarts=1).model_
    futures = np.array(
        list(product(range({"bernoulli": 2, "categorical": 3, "poisson": 14}[kind]), repeat=3))
    )
    weights = softmax(model.log_prob(np.hstack([np.tile(rows[:9], (len(futures), 1)), futures])[..., None]))
    np.testing.assert_allclose(model.forecast(rows[:9], 3)[:, 0], weights @ futures, rtol=1e-3)


def test_samples_follow_the_model(hmm):
    inputs = simulated(3000, 1)[["x", "w"]]
    rows, path = hmm.sample(3000, inputs=inputs, random_state=0, return_states=True)
    for state, channel in enumerate(hmm.channels * 2):
        at = np.flatnonzero(path[1:] == state) + 1
        design = np.column_stack([np.ones(len(at)), rows[at - 1], inputs.x[at]])
        expected = [channel.intercepts[state, 0], *channel.coefficients[state, 0]]
        np.testing.assert_allclose(np.linalg.lstsq(design, rows[at, 0])[0], expected, atol=0.1)
    moves = np.array(
        [chances(hmm.transition_effects, w)[state, 1] for state, w in zip(path, inputs.w[1:], strict=False)]
    )
    assert abs(np.corrcoef(path[1:] - moves, inputs.w[1:])[0, 1]) < 0.05


def test_a_forecast_that_is_not_linear_agrees_with_samples():
    model = fit(FRAME[["y"]], emission_f=Lags(1), transition_f=Lags(1)).model_
    state, rng = model._state_after(FRAME[:9]), np.random.default_rng(0)
    drawn = np.array([model.sample(2, state, rng)[1, 0] for _ in range(400)])
    assert abs(model.forecast(FRAME[:9], 2)[1, 0] - drawn.mean()) < 3 * drawn.std() / 20


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_one_state_is_a_vector_autoregression(covariance_type):
    rows = FRAME[["y", "x"]].to_numpy()
    learner = fit(rows, 1, "gaussian", covariance_type=covariance_type, emission_f=Lags(2), prior=1)
    design = np.column_stack([np.ones(398), rows[1:-1], rows[:-2]])
    weights = np.linalg.lstsq(design, rows[2:])[0]
    np.testing.assert_allclose(learner.channels[0].coefficients[0], weights[1:].T, atol=1e-8)
    first = np.concatenate([[1], rows[-1], rows[-2]]) @ weights
    np.testing.assert_allclose(
        learner.forecast(rows, 2), [first, np.concatenate([[1], first, rows[-1]]) @ weights]
    )
    assert learner.log_loss(rows) == pytest.approx(-learner.score(rows) / 398)
    assert learner.bic(rows) == pytest.approx(np.log(398) * learner.n_parameters_ - 2 * learner.score(rows))


def test_lags_are_the_shifted_column_without_the_first_row():
    shifted = FRAME.assign(before=FRAME.y.shift()).iloc[1:]
    by_hand = fit(shifted, emission_f=["before", "x"], transition_f=["w"], prior=1)
    assert fit(**DRIVEN, prior=1).score(FRAME) == pytest.approx(by_hand.score(shifted), abs=1e-3)


def test_units_and_offsets_do_not_matter():
    other = FRAME.assign(x=1e6 * FRAME.x + 3e9, w=1e-7 * FRAME.w - 1e-3)
    options = {
        "emission_f": Lags(1) + Inputs("x") * Inputs("team"),
        "transition_f": ["w", "team"],
        "tol": 1e-5,
    }
    assert fit(other, **options).score(other) == pytest.approx(fit(**options).score(FRAME), abs=1e-3)


class Jump(ph.StateFunction):
    """The last row's size, and the input x."""

    def initial(self):
        return 0.0, 0.0

    def update(self, state, symbol):
        return abs(symbol), state[1]

    def observe(self, state, inputs):
        return state[0], inputs["x"] or 0.0

    def value(self, state):
        return state


def test_an_f_of_ones_own_sees_rows_and_inputs_and_is_saved(tmp_path):
    learner = fit(emission_f=Jump(), prior=1)
    by_hand = FRAME.assign(size=FRAME.y.abs().shift(fill_value=0))
    assert learner.score(FRAME) == pytest.approx(
        fit(by_hand, emission_f=["size", "x"], prior=1).score(by_hand)
    )
    learner.save(tmp_path / "own")
    assert ph.load(tmp_path / "own", f=Jump()).score(FRAME) == learner.score(FRAME)


def test_it_is_a_full_model(hmm, tmp_path):
    hmm.save(tmp_path / "model")
    for copy in ph.load(tmp_path / "model"), pickle.loads(pickle.dumps(hmm)):
        assert copy.score(FRAME) == hmm.score(FRAME) and copy.n_parameters_ == 1 * 2 + 2 * 2 + 2 * 4
    assert all(name in str(hmm.summary()) for name in ("y lag 1", "Lags(1)", "Inputs(['w'])"))
    assert hmm.segments(FRAME).length.sum() == 400
    assert ph.plot_states(hmm, FRAME, ax=Figure().subplots()) and ph.plot_hmm(hmm, ax=Figure().subplots())
    assert ph.VectorBaumWelch(init=hmm, prior=1).fit(FRAME).score(FRAME) > hmm.score(FRAME)
    for export in ph.to_hmmlearn, lambda model: model.binned(4):
        with pytest.raises((InputError, TypeError), match="cannot hold the f"):
            export(hmm)
    with pytest.raises(InputError, match="another model's f"):
        ph.VectorHMM(hmm.start, hmm.transitions, hmm.channels)


def test_weights_bags_and_short_sequences(hmm, bag_of):
    parts = [FRAME.iloc[:150], FRAME.iloc[150:300], FRAME.iloc[300:301]]
    learner = ph.VectorBaumWelch(init=hmm, prior=1, max_iter=3)
    twice = learner.fit(parts[:1] * 2 + parts[1:2]).score(FRAME)
    assert learner.fit(parts, sample_weight=[2, 1, 1]).score(FRAME) == pytest.approx(twice, abs=0.01)
    assert "1 no longer than the lags" in str(learner.summary())
    assert abs(learner.log_prob(parts)[2]) < 1e-14 and learner.posteriors(parts).shape == (301, 2)
    whole = learner.fit(parts).score(FRAME)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("psrf_hmm.sequences.repeats.MOST_DISTINCT", 10)  # So that it stays in its partitions.
        assert learner.fit(bag_of(parts, npartitions=2)).score(FRAME) == pytest.approx(whole)


def test_known_states_and_zeros_of_init():
    states = (np.arange(400) >= 200).astype(int)
    learner = ph.VectorBaumWelch(2, Y, emission_f=Lags(1), prior=1).fit(FRAME, states=states)
    slope = np.polyfit(FRAME.y[199:-1], FRAME.y[200:], 1)[0]
    assert learner.channels[0].coefficients[1, 0, 0] == pytest.approx(slope)
    channel = {"kind": "gaussian", "means": [[0], [3]], "covariances": [1, 1]}
    init = ph.VectorHMM([1, 0], [[0.9, 0.1], [0, 1]], channel, columns=["y"])
    assert fit(init=init, **DRIVEN).transitions[1, 0] == 0


def test_groups_and_comparisons():
    parts = [
        simulated(60, seed).assign(x=lambda frame, seed=seed: frame.x * (-1) ** seed) for seed in range(6)
    ]
    learner = ph.VectorBaumWelch(2, Y, emission_f=Lags(1) + Inputs("x"), n_restarts=1)
    assert ph.SequenceClassifier(learner).fit(parts, [0, 1] * 3).score(parts, [0, 1] * 3) == 1
    assert len(ph.SequenceClusters(learner, 2, max_iter=2).fit(parts).predict(parts)) == 6
    dated = FRAME.assign(day=pd.date_range("2020", periods=400))
    models = {
        "plain": ph.VectorBaumWelch(2, Y),
        "lags": learner,
        "days": ph.VectorBaumWelch(1, Y, emission_f="day"),
    }
    with pytest.warns(UserWarning, match="is constant"):
        result = ph.compare(models, dated[:300], dated[300:])
    assert result.n_events == 99 and result.table.index[0] == "lags" and result.table.error.isna().all()


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (FRAME, {"transition_f": ["rain"]}, "reads the column 'rain'"),
        (FRAME.assign(w=np.inf), {"transition_f": ["w"]}, "'w' of inputs is infinite"),
        (FRAME, {"emission_f": ["y"]}, "'y' is modelled"),
        (FRAME[["y"]], {"emission_f": ["y"], "emissions": "gaussian"}, "'y' is modelled"),
        (FRAME.y.to_numpy(), {"start_f": ["x"], "emissions": "gaussian"}, "no named columns"),
        (FRAME, {"emission_f": LastSymbols(1)}, "Use state.Lags"),
        (FRAME[:3], {"emission_f": Lags(3)}, "fewer lags"),
        (FRAME, {"emission_f": Lags(10**12)}, "fewer lags"),
    ],
)
def test_bad_input_is_named(X, options, message):
    with pytest.raises(InputError, match=message):
        fit(X, **options)


def test_named_columns_are_inputs_and_a_blank_is_not_known():
    learner = fit(FRAME[["y", "x", "team"]], emissions="gaussian", emission_f=["x"], transition_f="team")
    assert learner.columns == ("y",) and learner.transition_effects.terms.is_one_hot
    blank, typical = FRAME.assign(x=np.nan, team="new"), FRAME.assign(x=FRAME.x.mean(), team=None)
    assert learner.score(blank) == pytest.approx(learner.score(typical))
    with pytest.raises(InputError, match="only VectorBaumWelch"):
        ph.PSRF(Lags(1)).fit(["abab"])


@pytest.mark.parametrize("prior", [1, "auto"])
def test_separation_is_finite_and_named(prior):
    frame = FRAME.assign(y=FRAME.x > 0)
    with pytest.warns(UserWarning, match="separation by 'x':"):
        learner = fit(frame, 1, {"y": "bernoulli"}, emission_f=["w", "x"], prior=prior)
    assert np.isfinite(learner.channels[0].coefficients).all() and learner.log_loss(frame) < 0.2


RATE = {"emissions": {"fedfunds": "gaussian"}, "covariance_type": "tied", "stationary_start": True}
RESPONSES, COUNTS = {"rt": "gaussian", "corr": "categorical"}, {"k": 3, "emissions": {"count": "poisson"}}


@pytest.mark.parametrize(
    ("name", "first", "options", "published"),
    [
        ("fedfunds", 0, RATE, -508.63592),
        ("fedfunds", 0, RATE | {"emission_f": Lags(1)}, -264.71069),
        ("fedfunds", 3, RATE | {"emission_f": Lags(1) + Inputs(["ogap", "inf"])}, -229.25614),
        ("speed", 0, {"emissions": RESPONSES, "transition_f": ["previous"]}, -248.9722),
        ("speed", 0, {"emissions": RESPONSES, "transition_f": ["Pacc"]}, -247.8915),
        ("psid", 0, {"emissions": dict.fromkeys(["Y1Fertility", "Y2Employment"], "bernoulli")}, -6782.13),
        ("earthquakes", 0, COUNTS, -328.5275),
        ("earthquakes", 0, COUNTS | {"stationary_start": True}, -329.4603),
    ],
)
def test_published_fits(real_data, name, first, options, published):
    frame, lengths, options = pd.read_csv(real_data / f"{name}.csv").iloc[first:], None, {"k": 2} | options
    if name == "speed":
        frame["previous"], lengths = frame.groupby("series").Pacc.shift(), frame.groupby("series").size()
    if name == "psid":
        options["start_f"] = options["transition_f"] = list(frame.columns[4:])
        lengths = frame.groupby("id").size()
    learner = ph.VectorBaumWelch(options.pop("k"), prior=1, **options).fit(frame, lengths)
    assert learner.score(frame, lengths) == pytest.approx(published, abs=0.01)


@pytest.mark.parametrize("seed", [0, 2])
def test_three_regimes_pass_the_best_fit_in_the_tests_of_statsmodels(real_data, seed):
    frame, f = pd.read_csv(real_data / "fedfunds.csv").iloc[3:], Lags(1) + Inputs(["ogap", "inf"])
    assert fit(frame, 3, **RATE, emission_f=f, prior=1, random_state=seed).score(frame) > -182.27188


def test_the_last_count_may_be_one_that_training_lacked():
    counts = np.random.default_rng(0).poisson(1, 200).clip(0, 2)
    fit = ph.VectorBaumWelch(1, emissions="poisson", emission_f=ph.state.LastSymbols(1), prior=1).fit(counts)
    assert fit.forecast([9, 1], 2)[0] == pytest.approx(counts[1:][counts[:-1] == 1].mean(), rel=1e-3)
    assert np.isfinite(fit.score([0, 9, 1]))


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_columns_that_are_numbered_may_be_inputs(order):
    numbered = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)))
    named = numbered.rename(columns=dict(zip(order, "xy", strict=True)))
    found = ph.VectorBaumWelch(1, emission_f=order[:1]).fit(numbered).score(numbered)
    assert found == pytest.approx(ph.VectorBaumWelch(1, emission_f=["x"]).fit(named).score(named))


def test_a_product_on_the_transitions_does_not_depend_on_an_offset():
    rng = np.random.default_rng(0)
    x, w, noise = rng.normal(size=(3, 600))
    hidden = np.cumsum(rng.random(600) < 1 / (1 + np.exp(2 - 1.5 * x * w))) % 2
    near = pd.DataFrame({"y": 5 * hidden + noise, "x": x, "w": w})
    far, f = near.assign(x=3 * x + 2000), ph.state.Inputs("x") * ph.state.Inputs("w")
    one, other = (ph.VectorBaumWelch(2, transition_f=f, n_restarts=1).fit(X) for X in (near, far))
    assert other.score(far) == pytest.approx(one.score(near), abs=1e-3)
    assert 3 * other.transition_effects.coefficients[0, 1, 2] == pytest.approx(1.5, abs=0.6)
    again = ph.VectorBaumWelch(2, init=other.model_, max_iter=1).fit(far)
    assert again.score(far) == pytest.approx(other.score(far), abs=0.5)
