"""Rows that arrive one by one, with their blanks, give the predictions that the file gives."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import psrf_hmm as ph
from psrf_hmm.state import Inputs, LastSymbols

COLUMNS = {"input_columns": ["level", "team", "seen"], "attribute_columns": ["age"]}


def events(n_cases, seed, teams=("red", "blue")):
    """Return a log whose activity follows the last level that was given, in cells that are mostly blank."""
    rng, rows = np.random.default_rng(seed), np.arange(6 * n_cases)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**5, size=len(rows)).cumsum(), "s")
    cells = {"level": rng.normal(size=len(rows)), "team": rng.choice(teams, len(rows)), "seen": times}
    log = pd.DataFrame(cells).mask(rng.random((len(rows), 3)) < 0.6)
    is_high = log["level"].groupby(rows // 6).ffill().shift() > 0
    ages = np.where(rows % 6, np.nan, rng.integers(20, 80, len(rows)))
    return log.assign(case=rows // 6, time=rows, activity=np.where(is_high, "a", "b"), age=ages)


def live(model, log, attributes, case="case", activity="activity"):
    chances = []
    for _, rows in log.groupby(case, sort=False):
        stream = model.filter(attributes=rows[attributes].bfill().iloc[0])
        chances.append(stream.predict_next())
        chances += [stream.update(row[activity], row).predict_next() for row in rows.to_dict("records")]
    return np.array(chances)


@pytest.mark.parametrize("learner", [ph.FOnly(Inputs()), ph.PSRF(Inputs(), refine=True)])
def test_raw_rows_give_the_predictions_of_the_file(learner, tmp_path):
    model = clone(learner).set_params(terminates=True).fit(ph.read_sequences(events(100, 0), **COLUMNS))
    model.save(tmp_path / "model")
    test = events(10, 1, ("red", "blue", "new"))
    expected = model.predict_each(ph.read_sequences(test, **COLUMNS))
    for each in (model, ph.load(tmp_path / "model")):
        np.testing.assert_allclose(live(each, test, ["age"]), expected, atol=1e-9)
    raw = test[:6][COLUMNS["input_columns"]].reindex(range(-1, 6))
    given = model.predict_next(list(test["activity"][:6]), inputs=raw, attributes={"age": test["age"][0]})
    np.testing.assert_allclose(given, expected[6], atol=1e-9)


def test_a_blank_stays_unknown_if_it_did_in_training():
    data = ph.as_sequences(["ab"] * 30, inputs={"x": [1, None] * 30})
    stream = ph.FOnly(Inputs()).fit(data).filter(inputs={"x": 1})
    assert stream.update("a", {"x": None}).predict_next()[1] > 0.9


def test_an_open_case_of_a_log_is_as_likely_to_end_as_any():
    rng = np.random.default_rng(0)
    cases = np.repeat(np.arange(700), rng.geometric(0.2, 700))
    times = pd.to_datetime(rng.integers(1, 10**4, len(cases)).cumsum(), unit="s")
    noise = {"activity": rng.choice(["a", "b"], len(cases)), "x": rng.normal(size=len(cases))}
    log = pd.DataFrame({"case": cases, "time": times, **noise})
    model = ph.FOnly(Inputs() + LastSymbols(1), terminates=True)
    model.fit(ph.read_sequences(log, input_columns=["x", "time"]))
    opened = ph.read_sequences(log[:300].groupby("case").head(2), input_columns=["x", "time"])
    ends = [model.predict_next(opened[[i]])[-1] for i in range(len(opened))]
    assert np.mean(ends) == pytest.approx(0.2, abs=0.04)


def test_raw_rows_of_sepsis(real_data):
    log = pd.read_csv(real_data / "sepsis_attributes.csv.gz", parse_dates=["Complete Timestamp"])[:2000]
    attributes, inputs = ["Age", "Infusion"], ["Complete Timestamp", "Leucocytes", "CRP", "LacticAcid"]
    log = log.dropna(subset="Case ID")
    data = ph.read_sequences(log, attribute_columns=attributes, input_columns=inputs)
    model = ph.FOnly(Inputs(), terminates=True).fit(data)
    chances = live(model, log, attributes, "Case ID", "Activity")
    np.testing.assert_allclose(chances, model.predict_each(data), atol=1e-9)
