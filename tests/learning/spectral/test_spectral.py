"""PSR and PSRF as users fit them."""

import inspect
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.learning.spectral.methods.shrinkage import shrink
from psrf_hmm.learning.subspaces import bottleneck

M = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])
ME = ph.HMM(M.start, M.transitions * [[0.9], [0.7]], M.emissions, ends=[0.1, 0.3])
HISTORIES = [word for length in range(4) for word in product(range(3), repeat=length)]
LAST = ph.state.LastSymbols(1)


def worst_error(model, truth):
    return max(np.abs(model.predict_next(h) - truth.predict_next(h)).max() for h in HISTORIES)


def excess(model, truth, length=5):
    test = truth.sample(3000, length=length, random_state=99)
    return model.log_loss(test) - truth.log_loss(test)


@pytest.mark.parametrize("truth", [M, ME], ids=["endless", "ending"])
@pytest.mark.parametrize(
    "learner",
    [
        ph.PSR(),
        ph.PSR(method="svd"),
        ph.PSR(method="direct"),
        ph.PSR(2, method="svd", statistics="prefixes"),
        ph.PSR(statistics="prefixes"),
        ph.PSR(method="direct", tests=[[0], [2]], histories=[[0], [2]]),
        ph.PSRF(LAST),
        ph.PSRF(LAST, method="svd"),
        ph.PSRF(LAST, method="angles"),
        ph.PSRF(ph.state.Constant(), method="direct"),
        ph.PSRF(ph.state.Constant(), tests=[[0]], projection=([[1, 0]], [[0, 1]])),
    ],
    ids=repr,
)
def test_every_method_approaches_the_truth(learner, truth):
    if truth.terminates_ and (learner.rank == 2 or learner.tests):
        truth = ph.OperatorModel([1, 0], 0.8 * M._linear_form().operators, ends=[0.2, 0.2])  # ME has rank 3.
    train = truth.sample(200_000, length=None if truth.terminates_ else 6, random_state=0)
    assert worst_error(learner.fit(train), truth) < 0.025


def test_error_keeps_falling_on_short_sequences():
    truth = ph.datasets.random_hmm(5, 6, random_state=3)
    errors = [
        excess(ph.PSR().fit(truth.sample(n, length=5, random_state=0)), truth) for n in (300, 5000, 100_000)
    ]
    assert errors[0] > 2 * errors[1] > 4 * errors[2]


def test_a_useful_f_helps_and_noise_does_no_harm():
    truth = ph.datasets.random_hmm(random_state=7)
    train = truth.sample(500, length=5, random_state=0)

    def noise(history):
        return np.random.default_rng([len(history), *history]).normal(size=10)

    plain = excess(ph.PSR().fit(train), truth)
    assert excess(ph.PSRF(ph.state.Belief(truth)).fit(train), truth) < 0.7 * plain
    assert excess(ph.PSRF(noise).fit(train), truth) < plain + 0.02


def test_an_invertible_transformation_of_f_changes_nothing():
    train, mixing = M.sample(500, length=8, random_state=0), np.array([[3.0, 1.0], [-200.0, 50.0]])

    def f(history):
        return np.array([np.cos(len(history)), history.count(0) + 0.5])

    plain, mixed = (ph.PSRF(g, n_relevant=2, rank=4).fit(train) for g in (f, lambda h: mixing @ f(h) + 7))
    assert worst_error(plain, mixed) < 1e-7


def test_labels_do_not_matter():
    rows = [[0, 1, 1, 2], [900, 17, 17, 40], ["home", "cart", "cart", "pay"]]
    scores = [ph.PSR().fit([row]).surprise([row]) for row in rows]
    np.testing.assert_allclose(scores[1:], [scores[0]] * 2, atol=1e-9)


def test_weights_count_as_copies():
    rows = list(M.sample(200, length=6, random_state=0))
    learner = ph.PSR(2, history_length=1, test_length=1, method="svd")
    weighted = learner.fit(rows, sample_weight=[3] * 100 + [1] * 100).model_
    copied = learner.fit(rows[:100] * 3 + rows[100:]).model_
    np.testing.assert_allclose(weighted.raw_weights([0, 2]), copied.raw_weights([0, 2]))


def test_one_long_sequence_with_gaps():
    symbols = np.array(M.sample(1, length=60_000, random_state=0)[0], float)
    symbols[np.random.default_rng(0).random(len(symbols)) < 0.1] = np.nan
    learner = ph.PSR().fit(symbols)
    for history in ([0, 0, 0, 0], [1, 2, 2, 2], [0, 0, 0, None]):
        np.testing.assert_allclose(learner.predict_next(history), M.predict_next(history), atol=0.03)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.text("abc", max_size=7), min_size=1, max_size=5).filter(any),
    st.booleans(),
    st.sampled_from([None, LAST, ph.state.Position() + ph.state.RunLength()]),
    st.lists(st.sampled_from(["a", "b", "c", None]), max_size=30),
)
def test_any_data_gives_distributions_and_the_stream_agrees(rows, terminates, f, history):
    options = {"alphabet": "abc", "terminates": terminates}
    learner = (ph.PSRF(f, **options) if f else ph.PSR(**options)).fit([list(row) for row in rows])
    stream, total = learner.filter(), 0.0
    for symbol in history:
        distribution = stream.predict_next()
        assert distribution.min() > 0
        assert distribution.sum() == pytest.approx(1)
        total += np.log(distribution[:3].sum() if symbol is None else distribution["abc".index(symbol)])
        stream.update(symbol)
    assert learner.prefix_log_prob([history])[0] == pytest.approx(total, abs=1e-6)


def test_not_ending_at_a_gap_is_scored():
    learner = ph.PSR().fit(ME.sample(20_000, random_state=0))
    rows = [[0, None, 2], [None, None, 1], [2, None]]
    np.testing.assert_allclose(learner.log_prob(rows), ME.log_prob(rows), atol=0.1)
    np.testing.assert_allclose(learner.prefix_log_prob(rows), ME.prefix_log_prob(rows), atol=0.1)


@pytest.mark.parametrize("f", [LAST, lambda history: [len(history) % 2]])
def test_samples_follow_the_model(f):
    learner = ph.PSRF(f, n_relevant=1).fit(ME.sample(500, random_state=0))
    drawn = list(learner.sample(3000, prefix=[0], random_state=0))
    for string in ([0], [0, 1], [0, 2, 2]):
        chance = np.exp(learner.log_prob([string, []])[0] - learner.prefix_log_prob([[0], []])[0])
        assert drawn.count(string) / 3000 == pytest.approx(chance, abs=0.025)


def test_a_cycle_is_found():
    cycle = [[0, 1, 2] * 4] * 5
    assert ph.PSR().fit(cycle).log_loss(cycle) < 0.1


def test_negative_weights_are_repaired_and_counted():
    words = ["aaa", "aab", "abb", "bab"]
    learner = ph.PSR(2, method="svd").fit(words)
    histories = [word for length in range(4) for word in product("ab", repeat=length)]
    negative = [h for h in histories if learner.model_.raw_weights(h).min() < -1e-6]
    assert negative
    assert learner.predict_next(negative[0]).min() > 0
    assert learner._count_repairs(ph.as_sequences([[*negative[0], "a"], []], alphabet="ab")) > 0
    assert ph.PSR(2).fit(words).rank_ == 2


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (ph.PSR(50), "rank is 50, but with tests .* these data support at most"),
        (ph.PSR(50, method="svd"), "support at most"),
        (ph.PSR(0), "rank is 0"),
        (ph.PSR(method="angles"), "method is 'angles'"),
        (ph.PSR(test_length=20), "no sequence has more than"),
        (ph.PSR(refine="yes"), "Give True or False"),
        (ph.PSR(history_length=10**9), "limit is 1,000"),
        (ph.PSR(tests=[[0], [0]]), "twice"),
        (ph.PSR(method="direct", tests=[[0]], histories=[[0], [1]]), "square"),
        (ph.PSRF(LAST, n_relevant=9), "f has only"),
        (ph.PSRF(LAST, n_relevant=3, rank=2), "Raise rank"),
        (ph.PSRF(lambda history: [np.nan]), "NaN"),
        (ph.PSRF(lambda history: [1.0, *history]), "same length"),
        (ph.PSRF(lambda history: [1e200 * len(history)]), "Rescale"),
    ],
)
def test_impossible_settings_name_their_cause(learner, message):
    with pytest.raises(ph.InputError, match=message):
        learner.fit(M.sample(10, length=4, random_state=0))


def test_shrinkage_acts_on_the_canonical_correlations():
    rng = np.random.default_rng(0)
    past = rng.normal(size=(50, 4))
    future = past[:, :3] * [2, 0.3, 0] + rng.normal(size=(50, 3))
    roots = [np.linalg.cholesky(part.T @ part) for part in (future, past)]
    left, values, right = np.linalg.svd(
        np.linalg.solve(roots[0], future.T @ past) @ np.linalg.inv(roots[1]).T, False
    )
    expected = roots[0] @ (left * values**5 / (values**4 + (1.8**2 * 3.5 / 50) ** 2)) @ right @ roots[1].T
    scatters = ((a.T @ b)[None] for a, b in ((future, past), (future, future), (past, past)))
    np.testing.assert_allclose(shrink(*scatters, np.array([50.0]), np.ones(3), np.inf)[0], expected)


@pytest.mark.parametrize("shape", [(20, 300), (300, 200)])
def test_the_bottleneck_finds_the_leading_singular_triples(shape):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(shape[0], 4)) @ rng.normal(size=(4, shape[1])) + 0.01 * rng.normal(size=shape)
    found = bottleneck(matrix, 4)
    left, values, right = np.linalg.svd(matrix)
    np.testing.assert_allclose(
        found.left * found.values @ found.right.T, left[:, :4] * values[:4] @ right[:4], atol=1e-6
    )


def test_an_unbounded_f_is_not_followed_far_past_its_training_range():
    truth = ph.HMM([0.9, 0.1], [[0.8, 0.2], [0.1, 0.9]], [[0.8, 0.2], [0.3, 0.7]])
    psrf = ph.PSRF(lambda history: [len(history)], n_relevant=1).fit(truth.sample(500, 5, random_state=0))
    long = truth.sample(1, length=1000, random_state=1)
    assert psrf.log_loss(long) < truth.log_loss(long) + 0.1
    stream = psrf.filter()
    for symbol in long[0]:
        stream.update(symbol)
    np.testing.assert_allclose(stream.predict_next(), psrf.predict_next(long[0]))


def test_relevance_tells_useful_directions_from_noise():
    def noise(history):
        return np.random.default_rng([len(history), *history]).normal(size=2)

    train = M.sample(2000, length=12, random_state=0)
    relevance = ph.PSRF(ph.state.Predictions(M, [[0]]) + noise, rank=4).fit(train).relevance_
    assert 0.7 < relevance[0] <= 1
    assert relevance[1:].sum() < 0.15


def test_the_spectrum_drops_at_the_true_rank():
    values = ph.PSR(method="svd", test_length=2, history_length=2).fit(M.sample(50_000, 6, random_state=0))
    assert values.singular_values_[1] > 5 * values.singular_values_[2]


@pytest.mark.parametrize("setting", [{"alphabet": [2, 1, 0]}, {"terminates": True}, {"unknown": "other"}])
def test_fit_oracle_refuses_settings_that_it_cannot_honour(setting):
    with pytest.raises(ph.InputError, match=f"Leave {next(iter(setting))} out"):
        ph.PSR(**setting).fit_oracle(ph.HankelOracle(M))


def test_cuts_that_did_not_help_short_windows_are_tried_again_on_longer_ones(real_data):
    log = ph.read_sequences(real_data / "sepsis.csv", id_column="Case ID", symbol_column="Activity")
    is_test = np.arange(len(log)) % 5 == 4
    train, test = log[~is_test], log[is_test]
    psrf = ph.PSRF(ph.state.LastSymbols(1) + ph.state.Position(), random_state=2).fit(train)
    assert psrf.log_loss(test) < ph.NGram().fit(train).log_loss(test) + 0.05


@pytest.mark.parametrize("method", ["svd", "direct"])
def test_relevance_does_not_depend_on_how_much_the_papers_methods_keep(method):
    def noise(history):
        return np.random.default_rng([len(history), *history]).normal()

    train = M.sample(2000, length=12, random_state=0)
    useless, whole_state = (
        ph.PSRF(f, method=method, rank=1).fit(train).relevance_[0]
        for f in (noise, ph.state.Predictions(M, [[0]]))
    )
    assert useless < 0.1
    assert 0.9 < whole_state <= 1


@pytest.mark.parametrize(
    ("learner", "name"),
    [
        (ph.PSR(histories=[[0], [1]], history_length=3), "history_length"),
        (ph.PSR(tests=[[0], [1]], test_length=1), "test_length"),
        (ph.PSRF(LAST, f_scale="junk"), "f_scale"),
        (ph.PSRF(LAST, method="svd", f_scale=3), "f_scale"),
        (ph.PSRF(ph.state.Constant(), method="svd", tests=[[0]], projection=([[1, 0]], [[0, 1]])), "method"),
        (ph.BaumWelch(init=M, n_restarts=17), "n_restarts"),
    ],
)
def test_a_setting_with_no_effect_is_reported_and_changes_nothing(learner, name):
    train = M.sample(50, length=6, random_state=0)
    with pytest.warns(ph.PsrfWarning, match=f"^{name} has no effect"):
        scores = learner.fit(train).log_prob(train)
    default = inspect.signature(type(learner)).parameters[name].default
    np.testing.assert_array_equal(learner.set_params(**{name: default}).fit(train).log_prob(train), scores)


def test_an_oracle_leaves_nothing_to_refine():
    with pytest.warns(ph.PsrfWarning, match="refine has no effect"):
        assert worst_error(ph.PSR(refine=True).fit_oracle(ph.HankelOracle(M)), M) < 1e-9


@pytest.mark.parametrize("method", ["svd", "direct"])
def test_tests_that_never_occur_are_refused(method):
    with pytest.raises(ph.InputError, match="None of the tests"):
        ph.PSR(method=method, tests=[[0, 0]]).fit([[0, 1, 2] * 5] * 5)


def test_smoothing_shrinks_as_data_outgrows_the_sample():
    data = M.sample(10_000, length=99, random_state=0)  # Four times the 250,000 positions of the sample.
    sample, whole = (ph.PSR(history_length=2, test_length=1).fit(X).smoothing_ for X in (data[:2500], data))
    divisors = {"ridge": 4**0.75, "damping": 2, "floor": 2}
    assert whole == pytest.approx({name: value / divisors[name] for name, value in sample.items()})


def test_looking_at_a_learner_neither_solves_nor_raises():
    learner = ph.PSR(3, history_length=2, test_length=2).partial_fit(["aaaa"])  # Solving it would fail.
    assert "rank=3" in repr(learner)
    assert "PSR" in learner._repr_html_()
    assert not any(hasattr(learner, name) for name in ("decode", "rank_", "model_", "n_parameters_"))
