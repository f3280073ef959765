from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psrf_hmm as ph

POMDP = """discount: 0.9
values: reward
states: left right
actions: listen open
observations: hear-left hear-right
T: listen
identity
T: open
uniform
O: listen
0.85 0.15
0.15 0.85
O: open
uniform
"""
COLUMNS = ("--id-column", "case", "--symbol-column", "heard", "--action-column", "did")
AFTER_ONE = 0.85**2 + 0.15**2


@pytest.fixture
def log(run):
    """Write a POMDP and a log of it, and return the log as sequences."""
    Path("tiger.pomdp").write_text(POMDP)
    rng, rows = np.random.default_rng(0), []
    for case in range(400):
        side = rng.integers(2)
        for listens in rng.random(6) < 0.7:
            heard = side ^ (rng.random() < (0.15 if listens else 0.5))
            rows.append((case, "listen" if listens else "open", ("hear-left", "hear-right")[heard]))
            side = side if listens else rng.integers(2)
    pd.DataFrame(rows, columns=["case", "did", "heard"]).to_csv("log.csv", index=False)
    return ph.read_sequences("log.csv", id_column="case", symbol_column="heard", action_column="did")


def test_fit_and_score_agree_with_python(run, log):
    assert run.json("fit", "log.csv", "-o", "model", *COLUMNS)["actions"] == ["listen", "open"]
    scored = run.json("score", "model", "log.csv", *COLUMNS)
    assert scored["log_prob"] == pytest.approx(ph.PSR().fit(log).score(log))
    assert run.json("score", "model", "log.csv") == scored
    assert "--action-column" in run.error("score", "model", "log.csv", "--action-column=")


def test_compare_takes_a_pomdp_file_as_the_truth(run, log):
    found = run.json("compare", "log.csv", *COLUMNS, "--truth", "tiger.pomdp", "--learner", "PSR,n-gram")
    assert found["truth_log_loss"] < np.log(2) - 0.03
    assert [abs(row["excess"]) < 0.04 for row in found["models"]] == [True, True]


@pytest.mark.parametrize(("plan", "chance"), [("listen", AFTER_ONE), ("open", 0.5), ("open listen", 0.5)])
def test_predict_follows_the_plan(run, log, plan, chance):
    Path("one.csv").write_text("case,did,heard\n1,listen,hear-left\n")
    for history in (("--prefix", "hear-left", "--prefix-actions", "listen"), ("one.csv", *COLUMNS)):
        first = run.json("predict", "tiger.pomdp", *history, "--actions", plan)[0]
        assert first["probability"] == pytest.approx(chance)


@pytest.mark.parametrize("name", ["drawn.txt", "drawn.csv", "drawn.json"])
def test_a_sample_reads_back_with_its_actions(run, log, name):
    prefix = ("--prefix", "hear-left", "--prefix-actions", "listen")
    run("sample", "tiger.pomdp", *prefix, "--actions", "listen open", "-n", 30, "-o", name)
    rows = run.json("score", "tiger.pomdp", name, "--per", "sequence")
    assert {row["n_events"] for row in rows} == {3}
    chances = sorted({round(4 * np.exp(row["log_prob"]), 9) for row in rows})
    assert chances == pytest.approx([1 - AFTER_ONE, AFTER_ONE])


def test_actions_that_are_lacking_unknown_or_idle_are_refused(run, log, saved):
    assert "--actions" in run.error("predict", "tiger.pomdp")
    assert "--actions" in run.error("sample", "tiger.pomdp", "--length", 3)
    assert "'jump'" in run.error("predict", "tiger.pomdp", "--actions", "jump")
    assert "--prefix-actions" in run.error(
        "predict", "tiger.pomdp", "--prefix", "hear-left", "--actions", "open"
    )
    saved()
    assert "has no actions" in run.error("predict", "model", "--actions", "open")


def test_a_pomdp_is_decoded_and_its_worst_case_found_given_the_actions(run, log):
    Path("two.csv").write_text(
        "case,did,heard\na,listen,hear-left\nb,listen,hear-right\nb,listen,hear-left\n"
    )
    assert run.json("decode", "tiger.pomdp", "two.csv", *COLUMNS)[0]["state"] == "left"
    (row,) = run.json("score", "tiger.pomdp", "two.csv", *COLUMNS, "--worst=1")
    assert (row["id"], row["step"], row["expected"]) == ("b", 2, "hear-right")
    assert row["expected_probability"] == pytest.approx(AFTER_ONE)


def test_a_pomdp_is_inspected_and_converted(run, log):
    assert run.json("inspect", "tiger.pomdp")["hankel_rank"] == 2
    assert run.json("convert", "tiger.pomdp", "-o", "model", "--to", "PSR")["rank"] == 2
    history = ("--prefix", "hear-left", "--prefix-actions", "listen", "--actions", "listen")
    assert run.json("predict", "model", *history)[0]["probability"] == pytest.approx(AFTER_ONE)
    assert "takes actions" in run.error("convert", "tiger.pomdp", "-o", "model", "--to", "HMM")
