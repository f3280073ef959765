"""The flags that give EM an f."""

import numpy as np
import pandas as pd
import pytest

import psrf_hmm as ph
from psrf_hmm.state import Inputs, Lags


@pytest.fixture
def frame(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200), "team": rng.choice(["red", "blue"], 200)})
    table["y"] = np.repeat([0, 4, 0, 4], 50) + table.x + rng.normal(0, 0.3, 200)
    table.to_csv("rows.csv", index=False)
    return table


def test_a_model_of_vectors_remembers_its_inputs(run, frame):
    flags = "--emission-f", "lags + Inputs('x')", "--transition-f", "team", "--states", 2
    facts = run.json("fit", "rows.csv", "-o", "model", *flags)
    assert (facts["columns"], facts["inputs"]) == (["y"], ["team", "x"])
    assert facts["emission_f"] == "Lags(1) + Inputs(['x'])"
    ours = ph.VectorBaumWelch(2, emission_f=Lags(1) + Inputs("x"), transition_f="team").fit(frame)
    scored = run.json("score", "model", "rows.csv")
    assert scored["n_events"] == 199 and scored["log_prob"] == pytest.approx(ours.score(frame))
    assert sum(row["length"] for row in run.json("decode", "model", "rows.csv")) == 200
    assert "y lag 1" in run("inspect", "model") and run.json("inspect", "model")["n_states"] == 2
    (worst,) = run.json("score", "model", "rows.csv", "--worst", 1)
    at = worst["step"] - 1
    assert worst["expected y"] == pytest.approx(ours.forecast(frame[:at], inputs=frame[at : at + 1])[0, 0])

    assert "last rows of each sequence" in run.error("predict", "model", "rows.csv")
    frame.assign(y=frame.y[:198]).to_csv("open.csv", index=False)
    expected = ours.forecast(frame[:198], 2, inputs=frame[198:])[:, 0]
    assert [row["y"] for row in run.json("predict", "model", "open.csv")] == pytest.approx(expected)
    frame[["y"]].to_csv("bare.csv", index=False)
    assert "'team', 'x'" in run.error("score", "model", "bare.csv")
    assert "in Python" in run.error("sample", "model", "--length", 3)
    assert "cannot hold the f" in run.error("convert", "model", "-o", "bins", "--bins", 4)


def test_lags_alone_and_a_stationary_start(run, frame):
    flags = "--columns", "y,team", "--emission-f", "Lags(2)", "--stationary-start", "--states", 2
    run("fit", "rows.csv", "-o", "model", *flags)
    model = ph.load("model")
    np.testing.assert_allclose(model.start @ model.transitions, model.start)
    assert len(run.json("sample", "model", "--length", 3, "-n", 2)) == 6
    rows = run.json("predict", "model", "rows.csv", "--steps", 2)
    assert rows[1]["team=red"] == pytest.approx(model.forecast(frame, 2)[1, 1])


def test_columns_that_cannot_be_inputs_are_named(run, frame):
    fit = "fit", "rows.csv", "-o", "model", "--emissions", "gaussian"
    assert "'rain'" in run.error(*fit, "--transition-f", "rain")
    assert "'x' is modelled" in run.error(*fit, "--columns", "x,y", "--emission-f", "x")


def test_compare_scores_every_learner_on_the_same_rows(run, frame):
    flags = "--columns", "y", "--emission-f", "Lags(2) + Inputs('x')", "--states", 2
    found = run.json("compare", "rows.csv", *flags, "--learner", "Baum-Welch,Kalman")
    assert found["n_test_events"] == 38 and found["models"][0]["model"] == "Baum-Welch"


def test_compare_gives_one_f_to_em_and_to_psr_f(run):
    walks = np.random.default_rng(0).integers(3, size=(60, 12)).cumsum(axis=1) % 4
    np.savetxt("walks.txt", walks, "%d")
    flags = "--f", "LastSymbols(1)", "--states", 1, "--learner", "PSR-f,Baum-Welch-f,Baum-Welch"
    losses = {row["model"]: row["log_loss"] for row in run.json("compare", "walks.txt", *flags)["models"]}
    assert max(losses["PSR-f"], losses["Baum-Welch-f"]) < np.log(3) + 0.1 < losses["Baum-Welch"]
    run("compare", "walks.txt", "--learner", "Baum-Welch-f", status=2)
    assert "Give one in --f" in " ".join(run.err.split())


def test_an_event_log_drives_an_hmm_of_symbols(run):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"case": np.arange(400) // 10, "size": rng.normal(size=40).repeat(10)})
    log.assign(activity=np.where(log["size"] + rng.normal(size=400) > 0, "a", "b")).to_csv(
        "log.csv", index=False
    )
    flags = "--attribute-columns", "size", "--emission-f", "size", "--states", 1, "--stationary-start"
    facts = run.json("fit", "log.csv", "-o", "model", *flags)
    assert (facts["learner"], facts["emission_f"], facts["columns"]) == (
        "Baum-Welch",
        "Inputs(['size'])",
        ["size"],
    )
    assert run.json("score", "model", "log.csv")["log_loss"] < 0.6
    assert len(run.json("decode", "model", "log.csv")) == 40 and "size" in run("inspect", "model")
    assert len(run.json("predict", "model", "log.csv", "--top", 1)) == 40
