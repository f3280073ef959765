import csv
from pathlib import Path

import psrf_hmm as ph


def test_text_is_quoted_and_reads_back(run):
    labels = ["a;=2+2", ' b"', "=c"]
    ph.NGram().fit([labels * 3]).model_.save("model")
    assert '"a;=2+2"' in run("predict", "model", "--csv")
    run("sample", "model", "-n", 3, "--length", 9, "-o", "data.csv")
    rows = list(csv.reader(Path("data.csv").read_text().splitlines(), quoting=csv.QUOTE_NONNUMERIC))
    assert {row[2] for row in rows[1:]} == {"a;=2+2", ' b"', "'=c"}
    assert run.json("fit", "data.csv", "-o", "again", "--learner=n-gram")["n_symbols"] == 27
    assert set(ph.load("again").alphabet_) == set(labels)


def test_the_separator_is_a_flag(run):
    Path("data").write_text("home-work-work\nwork-home\nhome-home-work")
    assert run.json("fit", "data", "-o", "model", "--learner=n-gram", "--separator=-")["n_symbols"] == 8
