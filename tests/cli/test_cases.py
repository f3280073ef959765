"""Ids, and the most surprising sequences, in score and predict."""

import csv
from pathlib import Path

import numpy as np
import pytest

import psrf_hmm as ph

CASES = {"NA": "aab", "007": "aaca", "=1+1": "c", "7": "ccccccac"}
CHANNELS = [
    {"kind": "gaussian", "means": [[0], [4]], "covariances": [0.01, 1]},
    {"kind": "categorical", "probabilities": [[0.9, 0.1], [0.3, 0.7]], "labels": ["low", "high"]},
]
VECTORS = ph.VectorHMM([0.8, 0.2], [[0.9, 0.1], [0.2, 0.8]], CHANNELS, columns=["x", "kind"])
LAYOUTS = {
    "log.csv": "case,activity\n" + "".join(f"{name},{x}\n" for name in CASES for x in CASES[name]),
    "records.fa": "".join(f">{name} a description\n{symbols}\n" for name, symbols in CASES.items()),
    "wide.csv": "id,t1,t2,t3,t4,t5,t6,t7,t8\n" + "".join(f"{x},{','.join(CASES[x])}\n" for x in CASES),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_ids_are_a_last_column_and_stay_text(run, saved, name):
    saved("abc")
    Path(name).write_text(LAYOUTS[name])
    Path("bare").write_text("\n".join(CASES.values()))
    for command, *flags in (["score", "--per=sequence"], ["score", "--per=symbol"], ["predict", "--top=2"]):
        named, bare = (run.json(command, "model", file, *flags) for file in (name, "bare"))
        assert [[*row.items()] for row in named] == [
            [*row.items(), ("id", list(CASES)[row["sequence"] - 1])] for row in bare
        ]
    rows = csv.reader(run("predict", "model", name, "--top=1", "--csv").splitlines())
    assert [row[-1] for row in rows] == ["id", "NA", "007", "'=1+1", "7"]


@pytest.mark.parametrize(("command", "ends"), [("score", [ph.END]), ("predict", [])])
def test_the_worst_agree_with_one_prediction_at_a_time(run, saved, command, ends):
    hmm = saved("abc", terminates=True)
    Path("log.csv").write_text(LAYOUTS["log.csv"])
    expected = []
    for name, symbols in CASES.items():
        events = [*symbols, *ends]
        chances = [dict(hmm.top_k(list(symbols[:step]))) for step in range(len(events))]
        losses = [-np.log(row[event]) for row, event in zip(chances, events, strict=True)]
        step = int(np.argmax(losses))
        row = {"id": name, "n_events": len(events), "log_loss": np.mean(losses), "step": step + 1}
        row |= {"symbol": str(events[step]), "surprise": losses[step]}
        row["expected"], row["expected_probability"] = hmm.top_k(list(symbols[:step]))[0]
        if command == "predict":
            row["next"], row["next_probability"] = hmm.top_k(list(symbols))[0]
        expected.append(row)
    expected.sort(key=lambda row: -row["log_loss"])
    found = run.json(command, "model", "log.csv", "--worst", 10**30)
    assert [{key: row[key] for key in expected[0]} for row in found] == list(map(pytest.approx, expected))
    assert run.json(command, "model", "log.csv", "--worst=2") == found[:2]
    assert ("<end>" in [row["symbol"] for row in found]) == bool(ends)


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("flag", ["--top=1", "--steps=2", "--chance-of=b", "--worst=9"])
def test_an_unknown_activity_names_its_case_and_the_others_are_answered(run, saved, flag):
    saved("abc", terminates=True)
    Path("clean.csv").write_text("case,activity\nx,a\nx,b\nz,c\nz,a\n")
    Path("log.csv").write_text("case,activity\nx,a\nx,b\ny,a\ny,new\nz,c\nz,a\n")
    clean, found = (run.json("predict", "model", name, flag) for name in ("clean.csv", "log.csv"))
    assert "'y'" in run.err and "'new'" in run.err
    assert [row for row in found if row["id"] != "y"] == [
        pytest.approx(row | {"sequence": "xyz".index(row["id"]) + 1}) for row in clean
    ]
    assert all(set(row.values()) == {2, None, "y"} for row in found if row["id"] == "y")
    ph.NGram(1, unknown="other", terminates=True).fit(["abc"]).save("model")
    assert all(None not in row.values() for row in run.json("predict", "model", "log.csv", flag))


def test_the_impossible_is_worst_and_a_gap_is_never_at_fault(run):
    ph.HMM([1], [[1]], [[1, 0]], "ab").save("model")
    Path("data").write_text("? ?\n? a\na ? b\n")
    rows = run.json("score", "model", "data", "--missing=?", "--worst=5")
    assert [(row["sequence"], row["step"], row["surprise"]) for row in rows] == [
        (3, 3, "Infinity"),
        (2, 2, 0),
    ]
    Path("data").write_text("? ?\n")
    assert run.json("predict", "model", "data", "--missing=?", "--worst=5") == []


def test_vectors_have_ids_and_a_row_at_fault(run):
    VECTORS.save("model")
    Path("data.csv").write_text("kind,series,x\nlow,NA,0\n,NA,\nlow,007,0.1\n,007,9\nhigh,007,4\n")
    assert [row["id"] for row in run.json("score", "model", "data.csv", "--per=sequence")] == ["NA", "007"]
    assert [row["id"] for row in run.json("predict", "model", "data.csv")] == ["NA", "007"]
    worst, best = run.json("predict", "model", "data.csv", "--worst=2")
    rows = [[0.1, "low"], [9, None], [4, "high"]]
    assert worst == pytest.approx(
        {"sequence": 2, "n_events": 3, "log_loss": VECTORS.log_loss(rows), "step": 2, "id": "007"}
        | {"surprise": VECTORS.score(rows[:1]) - VECTORS.score(rows[:2]), "seen x": 9, "seen kind": None}
        | {"expected x": VECTORS.forecast(rows[:1])[0, 0], "expected kind": "low"}
        | {"next x": VECTORS.forecast(rows)[0, 0], "next kind": "high"}
    )
    assert best["step"] == 1
    assert best["surprise"] < 0  # The blank row, whose surprise is 0, is no event.


def test_worst_needs_a_file_and_has_a_row_for_each_sequence(run, saved):
    saved()
    for command in (["predict", "model"], ["score", "model", "data", "--per=symbol"]):
        run(*command, "--worst=1", status=2)
        assert "--worst" in run.err
