"""Looking ahead past the inputs that are known, on logs whose true risks are known."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import psrf_hmm as ph
from psrf_hmm import state

RATES = {"small": 0.2, "large": 0.7}
BEGUN = ["submit", "screen"]


def loans(n=600):
    """One clerk does the first two events. After that, the row shows who does the next."""
    rng, cases, clerks = np.random.default_rng(0), [], []
    sizes = np.resize(list(RATES), n)
    for size, level in zip(sizes, np.linspace(0, 1, n), strict=True):
        verdict = "approved" if level < RATES[size] else "refused"
        cases.append([*BEGUN, *["check"] * (1 + len(cases) % 3), verdict])
        clerks += ["robot"] * 2 + [f"{event} desk" for event in cases[-1][2:]] + ["archive"]
    log = ph.as_sequences(cases, inputs={"clerk": clerks}, attributes={"size": sizes})
    return log[rng.permutation(n)].with_terminates(True)


class Desk(ph.StateFunction):
    def initial(self):
        return [0.0] * 4

    def update(self, state, symbol):
        return state

    def observe(self, state, inputs):
        desks = [inputs["clerk"].startswith(name) for name in ("robot", "check", "approved")]
        return [*desks, inputs["size"] == "large"]

    def value(self, state):
        return state


LOG = loans()
F = state.Inputs("clerk") + state.LastSymbols(1) * state.Inputs("size")
FITS = {
    "closed form": lambda: ph.PSRF(F).fit(LOG),
    "refined": lambda: ph.PSRF(refine=True).fit(LOG),
    "chunks": lambda: (
        ph.PSRF(F, history_length=3, test_length=2).partial_fit(LOG[:300]).partial_fit(LOG[300:])
    ),
    "f only": lambda: ph.FOnly(F).fit(LOG),
    "own f": lambda: ph.PSRF(Desk() + state.LastSymbols(1) * state.Inputs("size")).fit(LOG),
}


@pytest.fixture(scope="module", params=FITS)
def model(request):
    return FITS[request.param]()


def known(size, *clerks):
    return {"inputs": {"clerk": ["robot", "robot", *clerks]}, "attributes": {"size": size}}


@pytest.mark.parametrize("size", RATES)
def test_risks_come_true_past_the_known_rows(model, size):
    rate, given = RATES[size], known(size)
    assert model.chance_of("approved", BEGUN[:1], within=25, **given) == pytest.approx(rate, abs=0.05)
    for n, length in ((60, 25), (1000, None)):  # One by one, and in a batch.
        drawn = model.sample(n, length, BEGUN[:1], 0, **given)
        assert np.mean(["approved" in case for case in drawn]) == pytest.approx(rate, abs=0.04 + n**-0.5)
    ((best, chance),) = model.complete(BEGUN[:1], **given)
    assert best[-1] == ("approved" if rate > 0.5 else "refused")
    assert chance == pytest.approx(max(rate, 1 - rate) / 3, abs=0.06)
    later = model.predict_next(BEGUN[:1], 4, **given)
    assert later[model.alphabet_.index("approved")] == pytest.approx(rate / 3, abs=0.05)


def test_each_open_case_brings_its_own_rows(model):
    rows = [known("small", "check desk", "approved desk"), known("large"), known("small", "refused desk")]
    cases = ph.as_sequences(
        [[*BEGUN, "check"], BEGUN, BEGUN],
        inputs=[each["inputs"] for each in rows],
        attributes={"size": ["small", "large", "small"]},
    )
    for within, error in ((3, 1e-9), (None, 0.02)):
        expected = [model.chance_of("approved", cases[[i]], within=within) for i in range(3)]
        np.testing.assert_allclose(
            model.chance_of_each("approved", cases, within=within), expected, atol=error
        )
    assert expected[1] == pytest.approx(RATES["large"], abs=0.05)


def test_a_row_that_is_left_out_is_not_read_as_a_blank(model):
    given, blind = known("small"), model.model_.blind
    whole = ph.as_sequences([BEGUN], inputs=[given["inputs"]], attributes={"size": ["small"]})
    expected = blind.complete(whole, k=3)
    assert model.complete(BEGUN, k=3, **given) == model.complete(whole, k=3) == expected
    drawn = model.sample(200, 9, BEGUN, 0, **given)
    assert np.mean(["approved" in case for case in drawn]) == pytest.approx(0.2, abs=0.08)


def test_a_stream_looks_ahead_as_the_model_does(model):
    stream = model.filter(inputs={"clerk": "robot"}, attributes={"size": "small"})
    stream.update("submit", {"clerk": "robot"})
    expected = model.predict_next(BEGUN[:1], 4, **known("small"))
    for each in (stream, copy.copy(stream), pickle.loads(pickle.dumps(stream))):
        np.testing.assert_allclose(each.predict_next(4), expected, atol=1e-9)


def test_given_rows_count_and_then_the_blind_model_goes_on(model):
    given = known("small", "check desk", "approved desk")
    assert model.chance_of("approved", BEGUN, within=5, **given) > 0.6
    case = [*BEGUN, "check", "approved"]
    whole = ph.as_sequences(
        [case],
        inputs=[known("small", "check desk", "approved desk", "archive")["inputs"]],
        attributes={"size": ["small"]},
    )
    ending = model.model_.blind.predict_next(whole)[-1]
    found = {tuple(events): chance for events, chance in model.complete(BEGUN, k=3, **given)}
    assert found[tuple(case)] == pytest.approx(np.exp(-model.surprise(whole)[2:].sum()) * ending)


def test_a_saved_model_looks_ahead_alike(model, tmp_path):
    model.save(tmp_path / "model")
    answers = [
        each.complete(BEGUN[:1], k=3, **known("large"))
        for each in (model, ph.load(tmp_path / "model", Desk()))
    ]
    assert answers[0] == answers[1]


def test_a_file_without_a_blind_model_uses_its_mixture_or_warns(model, tmp_path):
    model.model_.informed.save(tmp_path / "model")
    loaded = ph.load(tmp_path / "model", Desk())
    np.testing.assert_array_equal(loaded.log_prob(LOG[:3]), model.log_prob(LOG[:3]))
    loaded.chance_of("approved", BEGUN[:1], within=1, **known("small"))
    if getattr(model, "refine", False):
        risk = loaded.chance_of("approved", BEGUN[:1], within=25, **known("small"))
        assert risk == pytest.approx(np.mean([*RATES.values()]), abs=0.03)
    else:
        with pytest.warns(UserWarning, match="Fit the model again"):
            loaded.chance_of("approved", BEGUN[:1], within=3, **known("small"))


def test_an_input_that_never_changes_counts_as_an_attribute():
    tables = [
        table.assign(size=[None, *[size] * (len(table) - 1)])
        for table, size in zip(LOG.inputs, LOG.attributes["size"], strict=True)
    ]
    model = ph.PSRF(F, terminates=True).fit(ph.as_sequences(list(LOG), inputs=tables))
    for size, rate in RATES.items():
        rows = pd.DataFrame({"clerk": "robot", "size": [None, size]})
        assert model.chance_of("approved", BEGUN[:1], within=25, inputs=rows) == pytest.approx(rate, abs=0.09)
    assert model.chance_of("approved", within=25, inputs=rows[:1]) == pytest.approx(0.45, abs=0.15)


@pytest.mark.parametrize("n_rows", [1, 2])
def test_risks_come_true_with_no_attribute(n_rows):
    model, rows = ph.PSRF(state.Inputs("clerk")).fit(LOG), {"clerk": ["robot"] * n_rows}
    assert model.chance_of("approved", BEGUN[:1], within=25, inputs=rows) == pytest.approx(0.45, abs=0.04)
    drawn = model.sample(60, 25, BEGUN[:1], 0, inputs=rows)
    assert np.mean(["approved" in case for case in drawn]) == pytest.approx(0.45, abs=0.17)


def test_a_model_with_actions_looks_ahead(tmp_path):
    log = ph.as_sequences(LOG, actions=np.random.default_rng(0).choice(["x", "y"], len(LOG.codes)))
    ph.PSRF(F).fit(log).save(tmp_path / "model")
    model, given = ph.load(tmp_path / "model"), known("large")
    risk = model.chance_of("approved", BEGUN[:1], within=8, actions=["x"], action="y", **given)
    assert risk == pytest.approx(0.7, abs=0.1)
    drawn = model.sample(300, 9, BEGUN[:1], 0, actions=["x", *"y" * 8], **given)
    assert np.mean(["approved" in case for case in drawn]) == pytest.approx(risk, abs=0.08)
    stream = model.filter(inputs={"clerk": "robot"}, attributes=given["attributes"])
    later = stream.update("submit", {"clerk": "robot"}, action="x").predict_next(4, action="y")
    assert later[model.alphabet_.index("approved")] == pytest.approx(0.7 / 3, abs=0.08)


def test_a_misspelt_outcome_is_refused():
    model = ph.NGram(2, unknown="other").fit([["open", "pay"]] * 20)
    with pytest.raises(ph.UnknownSymbolError, match=r"'pya'.*nearest is 'pay'"):
        model.chance_of("pya", ["open"], within=2)
    for ask in (
        lambda: state.Predictions(model, [["open", "pya"]]),
        lambda: ph.PSR(tests=[["pya"]], unknown="other").fit([["open", "pay"]]),
    ):
        with pytest.raises(ph.UnknownSymbolError, match="'pya'"):
            ask()
    assert model.chance_of(ph.OTHER, ["opne"], within=1) == pytest.approx(model.predict_next(["opne"])[-1])
