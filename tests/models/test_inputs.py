import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import psrf_hmm as ph
from psrf_hmm import state
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.stepping import SteppingModel


class Load(ph.StateFunction):
    def __init__(self, gain=1.0):
        self.gain = gain

    def initial(self):
        return 0.0

    def update(self, state, symbol):
        return state / 2

    def observe(self, state, inputs):
        return state + self.gain * np.tanh(inputs["x"] or 0.0)

    def value(self, state):
        return [state, 1]


def cases(n, seed, gaps=0.0, labels="abc"):
    """Return sequences in which the team decides most symbols."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(3, 9, n)
    size = lengths.sum() + n
    red = rng.random(size) < 0.5
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**4, size=size).cumsum(), "s")
    table = pd.DataFrame(
        {"x": red + rng.normal(size=size), "team": np.where(red, "red", "blue"), "at": times}
    )
    symbols = np.where(rng.random(size) < 0.2, rng.choice(list(labels), size), np.where(red, "a", "c"))
    symbols = np.where(rng.random(size) < gaps, None, symbols)
    rows = [list(row[:-1]) for row in np.split(symbols, np.cumsum(lengths + 1)[:-1])]
    table = table.mask(rng.random(table.shape) < 0.1)
    return ph.as_sequences(rows, inputs=table, attributes={"age": rng.integers(20, 80, n)})


TRAIN, TEST = cases(300, 0), cases(6, 1, gaps=0.15)
F = state.Inputs() + state.LastSymbols(1) * state.Inputs("team") + state.Counts(0.5) + Load()
SETTINGS = {"rank": 3, "history_length": 1, "test_length": 1, "terminates": True}


@pytest.fixture(scope="module")
def psrf():
    return ph.PSRF(F, **SETTINGS).fit(TRAIN)


@pytest.fixture(scope="module", params=["PSRF", "FOnly", "mixture"])
def model(request, psrf):
    if request.param == "mixture":
        parts = {"f": psrf.model_.informed, "plain": ph.NGram(2, terminates=True).fit(TRAIN).model_}
        return MixtureModel(parts, {"f": 0.75, "plain": 0.25})
    return psrf if request.param == "PSRF" else ph.FOnly(F).fit(TRAIN)


def test_inputs_help(model):
    held_out = cases(100, 2)
    plain = ph.NGram(2, terminates=model.terminates_).fit(TRAIN)
    assert model.log_loss(held_out) < plain.log_loss(held_out) - 0.15


def test_every_way_of_predicting_agrees(model):
    fitted = getattr(model, "model_", model)
    np.testing.assert_allclose(
        fitted._step_log_probs(TEST), SteppingModel._step_log_probs(fitted, TEST), atol=1e-9
    )
    for i, (labels, table) in enumerate(zip(TEST, TEST.inputs, strict=True)):
        known, total = {"attributes": TEST.attributes.iloc[i]}, 0.0
        stream = model.filter(inputs=table.iloc[[0]], **known)
        for t, label in enumerate(labels):
            p = stream.predict_next()
            np.testing.assert_allclose(p, model.predict_next(labels[:t], inputs=table[: t + 1], **known))
            assert p.sum() == pytest.approx(1)
            total += np.log(p[:3].sum() if label is None else p["abc".index(label)])
            stream = pickle.loads(pickle.dumps(stream.update(label, inputs=table.iloc[t + 1])))
        assert total == pytest.approx(model.prefix_log_prob(TEST)[i])
        for steps in (1, 3):
            np.testing.assert_allclose(stream.predict_next(steps), model.predict_next(TEST[[i]], steps))
        assert model.top_k(labels, 1, inputs=table, **known)[0][1] == pytest.approx(
            stream.predict_next().max()
        )


def test_transform_gives_the_states_of_the_stream(psrf):
    table = TEST.inputs[0]
    stream = psrf.filter(inputs=table.iloc[0], attributes=TEST.attributes[:1])
    states = [stream.update(label, table.iloc[t + 1]).state.vector for t, label in enumerate(TEST[0])]
    np.testing.assert_allclose(psrf.transform(TEST[:1]), states, atol=1e-9)


RED, BLUE = ({"x": x, "team": team, "at": None} for x, team in ((1.0, "red"), (0.0, "blue")))
AGE = {"attributes": {"age": 50}}


def test_coming_steps_take_their_rows(model):
    stayed = model.predict_next("a", 3, inputs=[RED, RED, BLUE, BLUE], **AGE)
    assert stayed[2] > stayed[0]
    turned = model.predict_next("a", 3, inputs=[RED, RED, BLUE, RED], **AGE)
    assert turned[0] > turned[2]


def test_samples_follow_log_prob(model):
    drawn = list(model.sample(400, 4, "a", 0, inputs=[RED, RED, BLUE, BLUE], **AGE))
    likely = ph.as_sequences(["aacc"], inputs=[[RED, RED, BLUE, BLUE]], attributes={"age": [50]})
    expected = np.exp(-model.surprise(likely)[1:].sum())
    assert expected > 0.2
    assert drawn.count(list("aacc")) / 400 == pytest.approx(expected, abs=0.08)


def test_saving_keeps_the_model_and_checks_how_f_reads_inputs(model, tmp_path):
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(ph.load(tmp_path / "model", f=F).log_prob(TEST), model.log_prob(TEST))
    with pytest.raises(ph.StateFunctionError, match="not the function"):
        ph.load(tmp_path / "model", f=Load(2.0))


@pytest.mark.parametrize(
    "column", [pd.cut([1, 9] * 10, 2), pd.Categorical([1, 9] * 10)], ids=["cut", "numbers"]
)
def test_categories_need_not_be_text(column, tmp_path):
    ph.FOnly(state.Inputs()).fit(ph.as_sequences(["aa", "bb"] * 10, attributes={"c": column})).save(
        tmp_path / "m"
    )
    loaded = ph.load(tmp_path / "m")
    assert loaded.predict_next(attributes={"c": column[1]})[1] > 0.9
    assert loaded.filter(attributes={"c": column[0]}).predict_next()[0] > 0.9


def test_chunks_with_inputs_give_the_model_of_one_fit(psrf):
    chunked = clone(psrf).partial_fit(TRAIN[:150]).partial_fit(TRAIN[150:])
    np.testing.assert_allclose(chunked.log_prob(TEST), psrf.log_prob(TEST))


def both_ways(model, row):
    bulk = model.predict_next(inputs=row, **AGE)
    np.testing.assert_allclose(model.filter(inputs=row, **AGE).predict_next(), bulk)
    return bulk


def test_strange_values_give_sane_predictions(model):
    unknown = both_ways(model, RED | {"team": None})
    np.testing.assert_array_equal(both_ways(model, RED | {"team": "green"}), unknown)
    np.testing.assert_array_equal(both_ways(model, {"spare": "?", "at": None, "team": " ", "x": 1}), unknown)
    np.testing.assert_allclose(both_ways(model, RED | {"x": 1e308}), both_ways(model, RED | {"x": 50}))
    assert both_ways(model, RED | {"x": 1e308}).argmax() == 0


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (None, "'x'"),
        ({"x": 1, "at": None}, "'team'"),
        (RED | {"x": np.inf}, "'x'.*infinite"),
        (RED | {"team": 3}, "'team' holds a number.*category in training"),
        (RED | {"at": "noon"}, "'at' holds a category.*time in training"),
    ],
)
def test_bad_rows_are_refused_by_column(model, row, message):
    with pytest.raises(ph.InputError, match=message):
        model.predict_next(inputs=row, **AGE)
    with pytest.raises(ph.InputError, match=message):
        model.sample(1, 2, inputs=row, **AGE)
    stream = model.filter(inputs=RED, **AGE)
    with pytest.raises(ph.InputError, match=message):
        stream.update("a", inputs=row)
    np.testing.assert_allclose(stream.predict_next(), model.predict_next(inputs=RED, **AGE))


def test_a_model_that_needs_inputs_says_so(psrf):
    with pytest.raises(ph.InputError, match=r"'x'.*sequence 'ann' has no inputs"):
        psrf.log_prob(ph.as_sequences(["ab"], ids=["ann"]))
    with pytest.raises(ph.InputError, match="5 rows"):
        psrf.predict_next("ab", inputs=[RED] * 5, **AGE)
    with pytest.raises(ph.InputError, match="'x'"):
        ph.FOnly(Load()).fit(TRAIN).log_prob(["ab"])
    hmm = ph.HMM([1], [[1]], [[0.5, 0.5]])
    for call in (
        lambda: psrf.next_distribution(psrf.initial_state()),
        lambda: ph.to_hmm(psrf, 2),
        lambda: ph.to_psr(psrf),
        lambda: ph.to_psrf(hmm, state.Inputs("x")),
        lambda: ph.PSRF(state.Inputs("x")).fit_oracle(ph.HankelOracle(hmm)),
        lambda: state.Predictions(psrf, ["a"]),
    ):
        with pytest.raises(ph.InputError, match="the column 'x'"):
            call()


def test_other_models_ignore_inputs():
    plain = ph.PSR(**SETTINGS).fit(TRAIN)
    np.testing.assert_array_equal(plain.log_prob(TEST), plain.log_prob(list(TEST)))
    np.testing.assert_allclose(
        plain.filter(inputs=RED, **AGE).update("a", inputs=RED).predict_next(),
        plain.predict_next("a", inputs=RED, **AGE),
    )


def test_a_chunk_may_bring_a_new_symbol():
    rng = np.random.default_rng(0)
    chunks = [rng.choice(list(labels), n).tolist() for labels, n in (("bd", 260_000), ("abcd", 3000))]
    f = (state.Counts() + state.Constant()) * state.LastSymbols(1) + state.Counts(0.8)
    learner = ph.PSRF(f, rank=2, history_length=1, test_length=1)
    learner.partial_fit([chunks[0]]).partial_fit([chunks[1]], continues=True)
    whole = clone(learner).partial_fit(ph.as_sequences([chunks[0]], alphabet="abcd"))
    whole.partial_fit([chunks[1]], continues=True)
    np.testing.assert_allclose(learner.log_prob(["abdcb"]), whole.log_prob(["abdcb"]), rtol=1e-6)


def fitted_on_labels(labels):
    cases = ph.as_sequences([["a"], ["b"], ["c"]] * 20, attributes={"level": labels * 20})
    return ph.FOnly(state.Inputs(), random_state=0).fit(cases)


@pytest.mark.parametrize(
    ("labels", "cells"),
    [
        (["1", "2.5", "urgent"], [1, 2.5]),
        (["Yes", "no", "maybe"], [True, False]),
        (["7", "12", "007"], [7, 12]),
    ],
)
def test_a_number_matches_the_label_that_spells_it(labels, cells, tmp_path):
    model = fitted_on_labels(labels)
    (tmp_path / "log.csv").write_text(f"case,activity,level\nA,a,{labels[0]}\nB,b,{labels[1]}\nC,c,\n")
    log = ph.read_sequences(
        tmp_path / "log.csv", id_column="case", symbol_column="activity", attribute_columns=["level"]
    )
    expected = np.array([model.predict_next(attributes={"level": label}) for label in [*labels[:2], None]])
    assert expected[:2].argmax(axis=1).tolist() == [0, 1]
    np.testing.assert_allclose(model.log_prob(log.with_terminates(False)), np.log(expected.diagonal()))
    for cell, row in zip([*cells, 99], expected, strict=True):
        np.testing.assert_allclose(model.predict_next(attributes={"level": cell}), row)
        np.testing.assert_allclose(model.filter(attributes={"level": cell}).predict_next(), row)


def test_a_number_that_two_labels_spell_is_refused():
    with pytest.raises(ph.InputError, match=r"'level'.*'Yes' or 'yes'"):
        fitted_on_labels(["yes", "Yes", "maybe"]).predict_next(attributes={"level": True})
