"""Inputs and attributes on the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psrf_hmm as ph

FLAGS = ("--input-columns=team,time", "--input-columns=cost", "--attribute-columns=urgent")


@pytest.fixture
def log(run):
    """Write a log in which the attribute decides the first activity, and each team the next one."""
    rng = np.random.default_rng(0)
    rows = []
    for case in range(150):
        urgent, teams = rng.choice(["yes", "no"]), rng.choice(["desk", "lab"], 5)
        activities = [{"yes": "call", "no": "mail"}[urgent], *(f"{team} work" for team in teams[:-1])]
        for step, (activity, team) in enumerate(zip(activities, teams, strict=True)):
            rows.append((f"T{case}", activity, f"2024-03-0{step + 1} 09:00", team, rng.random(), urgent))
    pd.DataFrame(rows, columns=["case", "activity", "time", "team", "cost", "urgent"]).to_csv(
        "log.csv", index=False
    )
    return ph.read_sequences("log.csv", input_columns=["team", "time", "cost"], attribute_columns=["urgent"])


@pytest.mark.parametrize("flags", [(), ("--f=Inputs(['team', 'urgent']) * Position(2) + Counts",)])
def test_fit_score_and_predict_read_the_columns(run, log, flags):
    fitted = run.json("fit", "log.csv", "-o", "model", *FLAGS, *flags)
    assert fitted["learner"] == "PSR-f"
    assert {"team", "urgent"} <= set(fitted["columns"])
    loss = run.json("score", "model", "log.csv", *FLAGS)["log_loss"]
    assert loss == pytest.approx(ph.load("model").log_loss(log))
    assert loss < np.log(2) / 3
    predicted = run.json("predict", "model", "log.csv", "--top=1", *FLAGS)
    assert [row["symbol"] for row in predicted] == [f"{rows['team'].iloc[-1]} work" for rows in log.inputs]


def test_the_default_f_is_auto_for_a_file_that_is_streamed_too(run, log):
    expected = ph.PSRF().fit(ph.read_sequences("log.csv")).log_loss(log)
    for flag in ("--f=auto", "--learner=PSR-f"):
        run("fit", "log.csv", "-o", "model", flag)
        assert run.json("score", "model", "log.csv")["log_loss"] == pytest.approx(expected)


def test_a_model_says_which_columns_it_needs(run, log):
    ph.FOnly(ph.state.Inputs(["team", "urgent"])).fit(log._with(_reading=None)).save("model")
    assert "columns 'urgent'. log.csv does not show" in run.error("score", "model", "log.csv")
    assert "columns 'urgent'. " in run.error("predict", "model", "log.csv", "--input-columns=team")
    assert "give a FILE" in run.error("predict", "model", "--prefix=call")
    assert "columns 'team', 'urgent'. Sample it in Python" in run.error("sample", "model", "--length=3")


def test_a_model_names_its_own_columns_where_the_file_shows_when_they_are_known(run, log):
    for columns, flags in [(["team", "time"], []), (["team", "urgent"], ["--attribute-columns=urgent"])]:
        learner = ph.FOnly(ph.state.Inputs(columns)).fit(log._with(_reading=None))
        learner.save("model")
        assert run.json("score", "model", "log.csv", *flags)["log_prob"] == pytest.approx(learner.score(log))
    Path("wide.csv").write_text("id,sex,t1,t2\n" + "1,m,a,b\n2,f,b,a\n" * 5)
    wide = ph.read_sequences("wide.csv", columns="t1:t2", attribute_columns="sex")
    assert "The model needs the columns 'team', 'urgent'. " in run.error("score", "model", "wide.csv")
    (learner := ph.FOnly(ph.state.Inputs()).fit(wide._with(_reading=None))).save("model")
    scored = run.json("score", "model", "wide.csv", "--columns=t1:t2")
    assert scored["log_prob"] == pytest.approx(learner.score(wide))


def test_naming_several_attributes_in_one_flag_leaves_the_inputs_to_be_found(run, log):
    table = pd.read_csv("log.csv")
    table.assign(calm=table["urgent"]).to_csv("log.csv", index=False)
    attributes = "--attribute-columns=urgent,calm"
    run("fit", "log.csv", "-o", "model", "--learner=f-only", "--input-columns=team", attributes)
    score = ("score", "model", "log.csv", attributes)
    assert run.json(*score) == run.json(*score, "--input-columns=team")


def test_columns_that_go_unused_or_are_misnamed_are_pointed_out(run, log):
    run("fit", "log.csv", "-o", "model", "--learner=n-gram", *FLAGS)
    assert "uses no inputs or attributes, as n-gram reads only symbols" in run.err
    assert "in --input-columns instead" in run.error("compare", "log.csv", "--attribute-columns=team")


def test_compare_gives_the_columns_to_the_learners_that_take_f(run, log):
    rows = run.json("compare", "log.csv", "--learner=PSR-f,f-only,boosting,n-gram", *FLAGS)["models"]
    losses = {row["model"]: row["log_loss"] for row in rows}
    assert max(losses["PSR-f"], losses["f-only"], losses["boosting"]) < losses["n-gram"] / 3
