import csv
import os
from itertools import groupby
from pathlib import Path

import pytest

import psrf_hmm as ph

STICKY = [[0.9, 0.1], [0.1, 0.9]]
BASES = [[0.49, 0.01, 0.01, 0.49], [0.01, 0.49, 0.49, 0.01]]
GENOME = ph.HMM([0.5, 0.5], STICKY, BASES, "ACGT", states=["AT rich", "=GC"])


@pytest.fixture
def genome(run):
    GENOME.save("model")
    Path("data.fa").write_text(">007 first\nNNATnn\nNTAgcg\r\nCCG\n>empty\n>NA\tsecond\nGGCCATAT\n")


def test_bed_counts_every_letter_of_the_record(run, genome):
    bed = "007\t0\t9\tAT rich\n007\t9\t15\t=GC\nNA\t0\t4\t=GC\nNA\t4\t8\tAT rich\n"
    assert run("decode", "model", "data.fa", "--missing=N", "--bed") == bed
    assert run("decode", "model", "data.fa", "--missing=N", "-o", "runs.BED") == ""
    assert Path("runs.BED").read_text() == bed


def test_csv_keeps_names_as_text(run, genome):
    assert list(csv.reader(run("decode", "model", "data.fa", "--missing=N").splitlines()))[:3] == [
        ["id", "state", "start", "end", "length"],
        ["007", "AT rich", "0", "9", "9"],
        ["007", "'=GC", "9", "15", "6"],
    ]


def test_sequences_without_ids_are_numbered_as_score_numbers_them(run, genome):
    Path("lines").write_text("ATAT\nGCGC\n")
    assert [row["id"] for row in run.json("decode", "model", "lines")] == [1, 2]
    assert "BED needs a name" in run.error("decode", "model", "lines", "--bed")


def test_numbers_are_decoded_as_hmmlearn_decodes_them(run):
    from hmmlearn.hmm import GaussianHMM

    peer = GaussianHMM(2)
    peer.n_features, peer.startprob_, peer.transmat_ = 1, [0.5, 0.5], STICKY
    peer.means_, peer.covars_ = [[0.0], [3.0]], [[1.0], [1.0]]
    model = ph.from_hmmlearn(peer)
    model.save("model")
    series = {name: model.sample(40, random_state=seed) for seed, name in enumerate(["NA", "007"])}
    Path("data.csv").write_text("id,x\n" + "".join(f"{n},{x}\n" for n in series for x in series[n].ravel()))
    assert [(row["id"], row["state"], row["length"]) for row in run.json("decode", "model", "data.csv")] == [
        (name, state, len(list(steps)))
        for name in series
        for state, steps in groupby(peer.predict(series[name]))
    ]


def test_a_failure_or_an_input_is_never_written_over(run, genome):
    Path("runs.bed").write_text("earlier")
    assert "name it in --missing" in run.error("decode", "model", "data.fa", "-o", "runs.bed")
    for source in ("model", "data.fa"):
        assert "is the input" in run.error("decode", "model", "data.fa", "--missing=N", "-o", source)
    assert Path("runs.bed").read_text() == "earlier"
    assert set(os.listdir()) == {"model", "data.fa", "runs.bed"}


def test_a_model_without_hidden_states_gets_the_remedy(run, genome):
    ph.NGram(1).fit(["ACGT"]).save("model")
    assert "--learner Baum-Welch, or run convert --to HMM" in run.error("decode", "model", "data.fa")
