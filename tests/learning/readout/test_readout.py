"""The read-out of ``PSRF(refine=True)``, its trees, and the baseline that has nothing else."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.ensemble import HistGradientBoostingRegressor

import psrf_hmm as ph
from psrf_hmm.learning.baselines.boosting import Boosting
from psrf_hmm.learning.baselines.ngram import Smoothing, fit_ngram
from psrf_hmm.learning.readout.boosting import Rows, choose_features, copy_trees, fit_booster
from psrf_hmm.learning.readout.fit import Candidate, Training, readout_stage
from psrf_hmm.models.ensemble.boosted import BoostedModel
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel
from psrf_hmm.sequences.splitting import Weighted


def cases(n, seed):
    """Return cases whose symbol is mostly "b" if just one of two columns is set, and the true loss."""
    rng, words, inputs = np.random.default_rng(seed), [], []
    teams = rng.choice(["red", "blue"], n)
    for team in teams:
        loads = rng.normal(size=9)
        is_b = ((loads[:8] > 0.3) != (team == "red")) != (rng.random(8) < 0.1)
        words.append(["ab"[each] for each in is_b.tolist()])
        inputs.append(pd.DataFrame({"load": loads}))
    data = ph.as_sequences(words, inputs=inputs, attributes=pd.DataFrame({"team": teams}))
    return data, -(0.1 * np.log(0.1) + 0.9 * np.log(0.9))


@pytest.fixture(scope="module")
def refined():
    return ph.PSRF(refine=True, terminates=True).fit(cases(250, 0)[0]).model_


@settings(derandomize=True, deadline=None, max_examples=5)
@given(st.integers(0, 10**6))
def test_our_kernel_predicts_what_scikit_learn_does(seed):
    rng = np.random.default_rng(seed)

    def rows(n, n_codes):
        chances = rng.uniform(0.1, 0.3, n)
        table = np.column_stack(
            [rng.normal(size=n), 7 * rng.integers(n_codes, size=n), np.ones(n), np.log(chances)]
        )
        table[:, :3][rng.random((n, 3)) < 0.2] = np.nan
        factors = 1 + (table[:, 0] > 0) * (table[:, 1] % 3 == 0) + np.isnan(table[:, 2])
        return Rows(table, rng.random(n) < chances * factors, chances, rng.uniform(1, 2, n), np.ones(n))

    train, new = rows(1500, 40), rows(500, 50)
    features = choose_features(train, np.array([0, 2, 3]), np.array([1]))
    booster = fit_booster(features, train, rows(500, 40), seed)
    trees, _ = copy_trees(booster, booster.n_iter_, features, train)
    assert set(trees.columns) == {-1, 0, 1, 2, 3}
    ours = trees.shifts(new.table[:, :3], new.chances[:, None])[:, 0]
    np.testing.assert_allclose(ours, np.log(booster.predict(new.for_booster(features)[0])), atol=1e-12)


def test_a_fit_stops_if_scikit_learn_predicts_otherwise_than_the_copied_trees(monkeypatch):
    predict = HistGradientBoostingRegressor.staged_predict
    monkeypatch.setattr(
        HistGradientBoostingRegressor, "staged_predict", lambda *given: (1.001 * y for y in predict(*given))
    )
    with pytest.raises(RuntimeError, match="trees copied from scikit-learn"):
        Boosting().fit(cases(100, 0)[0])


def test_trees_find_an_interaction_of_an_input_and_an_attribute(refined):
    test, truth = cases(200, 1)
    assert refined.surprise(test).mean() < truth + 0.06
    assert set(list(refined.importances)[:3]) == {"load", "team", "the model's prediction"}
    assert sum(refined.importances.values()) == pytest.approx(1)


def test_the_baseline_finds_it_too():
    test, truth = cases(200, 1)
    assert Boosting().fit(cases(250, 0)[0]).log_loss(test) < truth + 0.06


def test_bulk_scores_are_those_of_stepping_over_gaps_and_ends(refined):
    words = [list(word) for word in product(["a", "b", None], repeat=3)] + [[]]
    loads = [pd.DataFrame({"load": [1e300, np.nan, -1, 0.5][: len(word) + 1]}) for word in words]
    teams = pd.DataFrame({"team": ["red", "blue", "new", None] * 7})
    data = ph.as_sequences(words, alphabet="ab", inputs=loads, attributes=teams)
    refined = refined.informed
    stepped = []
    for word, rows, team in zip(words, loads, teams["team"], strict=True):
        stream = refined.filter(inputs=rows[:1], attributes={"team": team})
        for place, label in enumerate([*word, ph.END][: len(word) + refined.terminates_], 1):
            stepped += [stream.predict_next()] * (label is not None)
            if label is not ph.END:
                stream.update(label, rows[place : place + 1])
    np.testing.assert_allclose(refined.predict_each(data), stepped, atol=1e-10)


def test_streams_and_samples_follow_the_predictions(refined):
    known = {"inputs": pd.DataFrame({"load": [1.0]}), "attributes": {"team": "blue"}}
    first = refined.predict_next([], **known)
    assert first[1] > 0.75
    np.testing.assert_allclose(refined.filter(**known).predict_next(), first)
    drawn = refined.sample(300, 1, random_state=0, **known)
    assert binomtest(list(map(list, drawn)).count(["b"]), 300, first[1]).pvalue > 1e-4
    with pytest.raises(ph.InputError, match=r"load|team"):
        refined.predict_next("ab")


def test_a_saved_model_scores_the_same(refined, tmp_path):
    refined.save(tmp_path / "model")
    loaded, test = ph.load(tmp_path / "model"), cases(20, 1)[0]
    np.testing.assert_array_equal(loaded.log_prob(test), refined.log_prob(test))
    assert list(loaded.importances.items()) == list(refined.importances.items())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("roots", -1),
        ("roots", 10**6),
        ("events", 3),
        ("columns", -2),
        ("columns", 100),
        ("children", 0),
        ("children", 10**6),
        ("code_offsets", -1),
        ("code_offsets", 10**6),
        ("values", 1e308),
    ],
)
def test_damaged_trees_are_refused(refined, tmp_path, name, value):
    trees = refined.trees._replace(**{name: np.full_like(getattr(refined.trees, name), value)})
    damaged = BoostedModel(refined.mixture, refined.projection, trees, refined.importances)
    with pytest.raises(ph.InputError, match=f"would not load.*{name} are out of range"):
        damaged.save(tmp_path / "model")


def test_threads_change_nothing():
    train = cases(100, 0)[0]
    one, two = (Boosting(n_jobs=n_jobs).fit(train).model_ for n_jobs in (1, 2))
    assert all(map(np.array_equal, one.trees, two.trees))


def test_weights_count():
    """Two halves of the data follow opposite rules, and the heavier one wins."""
    data = cases(300, 0)[0]
    teams = data.attributes
    teams.loc[150:, "team"] = teams["team"][150:].map({"red": "blue", "blue": "red"})
    mixed = ph.as_sequences(list(data), inputs=data.inputs, attributes=teams)
    model = Boosting().fit(mixed, sample_weight=np.repeat([1, 0.05], 150))
    assert model.log_loss(cases(100, 1)[0]) < 0.45


def test_noise_gets_no_trees():
    rng = np.random.default_rng(0)
    noise = [rng.normal(size=(10, 3)) for _ in range(200)]
    data = ph.as_sequences(rng.integers(3, size=(200, 10)).tolist(), inputs=noise)
    assert not isinstance(ph.PSRF(refine=True).fit(data).model_, BoostedModel)


def test_a_rare_event_that_an_input_determines_does_not_overshoot():
    rng = np.random.default_rng(0)
    loads = rng.random((1500, 40, 1))
    words = np.where(loads[..., 0] > 0.99, 1, 0).tolist()
    model = Boosting(ph.state.Inputs()).fit(ph.as_sequences(words, inputs=list(loads)))
    assert model.predict_next([], inputs=np.array([[0.999]]))[1] > 0.4
    assert model.predict_next([], inputs=np.array([[0.5]]))[1] < 0.002


def test_trees_correct_the_common_events_of_a_large_alphabet():
    rng = np.random.default_rng(0)
    loads = rng.random((200, 10, 1))
    words = np.where(loads[..., 0] > 0.5, 299, rng.integers(299, size=(200, 10))).tolist()
    model = Boosting().fit(ph.as_sequences(words, alphabet=range(300), inputs=list(loads)))
    high, low = (model.predict_next([], inputs=np.array([[load]]))[299] for load in (0.9, 0.1))
    assert high > 0.6
    assert low < 0.1


def test_cells_are_corrected_where_an_ngram_recalls_near_duplicates():
    rng = np.random.default_rng(0)

    def words(n):
        letters = rng.integers(0, 4, (n, 40))
        letters[:, 30] = 0
        return letters

    def refit(sequences, weights):
        return [MixtureModel({"n-gram": ngram(sequences, weights)}, {"n-gram": 1})]

    def chance_of_the_fixed_letter(model, rows):
        return np.mean([model.predict_next(row[:30])[0] for row in rows.tolist()])

    originals = words(60)
    train = ph.as_sequences(np.vstack([originals, originals[:15]]).tolist())
    ngram = partial(fit_ngram, order=12, smoothing=Smoothing(1.0, (0.1,), (0.1,)))
    data, f = Weighted(train, np.ones(len(train))), ph.state.Position(40).bind(train)
    (recalling,) = refit(*data)
    model = readout_stage(Candidate(refit, lambda _: recalling), Training(data, f, rng, 1))
    tilted = TiltedModel(model.mixture, model.projection)
    new = words(100)
    assert chance_of_the_fixed_letter(recalling, originals) > 0.95
    assert chance_of_the_fixed_letter(recalling, new) < 0.4
    assert chance_of_the_fixed_letter(tilted, new) > 0.7
    assert model.log_loss(new.tolist()) < recalling.log_loss(new.tolist())


def told(n_columns, seed, change=lambda table: table, n=2000):
    """Return coin flips whose odds the last column sets. The true loss is about 0.37."""
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(n, n_columns))
    flips = (rng.random(n) < expit(3 * table[:, -1])).astype(int)
    return ph.as_sequences(flips, [20] * (n // 20), inputs=change(table))


def test_the_last_of_many_inputs_is_found():
    model = Boosting().fit(told(300, 0))
    assert model.log_loss(told(300, 1)) < 0.43
    assert next(iter(model.model_.importances)) == "299"


def test_the_last_of_many_inputs_is_found_where_it_only_makes_the_symbol_change():
    def switches(seed):
        table = np.random.default_rng(seed).normal(size=(2000, 260))
        return ph.as_sequences(np.cumsum(table[:, -1] > 0.7) % 2, inputs=table)

    f = ph.state.LastSymbols(1) + ph.state.Inputs()
    assert Boosting(f).fit(switches(0)).log_loss(switches(1)) < 0.35


def test_the_last_of_many_flags_gets_factors():
    model = Boosting(ph.state.Inputs()).fit(told(30, 0, lambda table: (table > 0).astype(int).astype(str)))
    assert "29 = 1" in model.f_._names(model.model_.projection.columns)


@pytest.mark.parametrize(("unit", "offset"), [(1, 1.7e9), (1e-3, -1e9), (1e-30, 0), (1e30, 0)])
def test_an_inputs_offset_and_unit_change_nothing(unit, offset):
    def loss(change):
        return Boosting(ph.state.Inputs()).fit(told(1, 0, change)).log_loss(told(1, 1, change))

    assert loss(lambda table: table * unit + offset) == pytest.approx(loss(np.asarray), abs=0.003)


@pytest.mark.parametrize("weight", [300, 1e200])
def test_a_few_heavy_sequences_are_much_evidence(weight):
    loads = np.linspace(0, 1, 6)
    data = ph.as_sequences([[0, 0], [1, 1]] * 3, attributes={"load": loads})
    model = Boosting(ph.state.Inputs()).fit(data[np.tile(np.arange(6), 5)], sample_weight=[weight] * 30)
    assert model.log_loss(data) < 0.05
