"""fit, score, predict, convert, inspect and compare --truth, against the library and hmmlearn."""

import csv
import gzip
import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM, GaussianHMM
from scipy.stats import norm

import psrf_hmm as ph
from psrf_hmm.cli.learners import LEARNERS, Settings, choose

LINES = ["a b a b c", "b a b c", "a b c c", "c a b"] * 10


@pytest.fixture
def peer():
    model = CategoricalHMM(2, n_features=3)
    model.startprob_, model.transmat_ = np.array([0.6, 0.4]), np.array([[0.7, 0.3], [0.2, 0.8]])
    model.emissionprob_ = np.array([[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])
    return model


@pytest.mark.parametrize(
    ("flags", "learner"),
    [
        (["--rank=2", "--terminates"], ph.PSR(2, terminates=True)),
        (["--f=RunLength(2)"], ph.PSRF(ph.state.RunLength(2))),
        (["--learner=psr-refined"], ph.PSR(refine=True)),
        (["--learner=f-only", "--f=Position"], ph.FOnly(ph.state.Position())),
        (["--learner=ngram", "--other"], ph.NGram(unknown="other")),
        (["--learner=baum-welch", "--states=2", "--seed=3"], ph.BaumWelch(2, random_state=3)),
    ],
)
def test_fit_saves_what_the_library_would_learn(run, flags, learner):
    Path("data").write_text("\n".join(LINES))
    assert run.json("fit", "data", "-o", "model", *flags)["n_sequences"] == 40
    data = [line.split() for line in LINES]
    assert run.json("score", "model", "data")["log_loss"] == pytest.approx(learner.fit(data).log_loss(data))
    assert run.json("inspect", "model")["alphabet"][:3] == ["a", "b", "c"]


@pytest.mark.parametrize(("name", "learner"), [("PSR", ph.PSR), ("n-gram", ph.NGram)])
def test_a_column_of_weights_reaches_the_fit(run, name, learner):
    Path("wide.csv").write_text("t1,t2,t3,w\na,a,b,15\nb,b,a,0.25\na,b,b,2.75\n")
    run("fit", "wide.csv", "-o", "model", "--learner", name, "--weight-column=w")
    rows = [list("aab"), list("bba"), list("abb")]
    expected = learner(random_state=0).fit(rows, sample_weight=[15, 0.25, 2.75])
    assert ph.load("model").log_prob(rows) == pytest.approx(expected.log_prob(rows))


def test_tables_are_read_by_their_columns(run, saved):
    hmm = saved("abc")
    Path("long.csv").write_text("who;what;when\nx;b;2\ny;c;1\nx;a;1\n")
    Path("wide.csv").write_text("id,t1,t2,t3\nx,a,b,\ny,c,,\n")
    for flags in (
        ["long.csv", "--id-column=who", "--symbol-column=what", "--order-column=when"],
        ["wide.csv", "--columns=t1:t3"],
        ["wide.csv", "--columns=t1, t2"],
    ):
        assert run.json("score", "model", *flags)["log_prob"] == pytest.approx(hmm.score(["ab", "c"]))
    assert "--header or --no-header" in run.error("score", "model", "long.csv")


@pytest.mark.parametrize("alphabet", [(0, 1, 2), "012", (0, "1", 2)])
def test_labels_match_whether_numbers_or_strings(run, saved, peer, alphabet):
    saved(alphabet)
    Path("data").write_text("0 1 2\n2 2\n")
    expected = [peer.score([[0], [1], [2]]), peer.score([[2], [2]])]
    rows = run.json("score", "model", "data", "--per=sequence")
    assert [row["log_prob"] for row in rows] == pytest.approx(expected)
    steps = run.json("score", "model", "data", "--per=symbol")
    assert sum(row["surprise"] for row in steps if row["sequence"] == 2) == pytest.approx(-expected[1])
    best = {"symbol": alphabet[2], "probability": pytest.approx(np.exp(peer.score([[2]] * 3) - expected[1]))}
    for prefix in ("2 2", "22"):
        assert run.json("predict", "model", "--prefix", prefix, "--top=1") == [best]
    assert run.json("predict", "model", "data", "--top=1")[1] == {"sequence": 2} | best


def test_ends_are_scored_and_predicted(run, saved):
    hmm = saved(["ER Triage", "it's", "CRP"], terminates=True)
    Path("data").write_text("CRP it's\n")
    data = [["CRP", "it's"]]
    assert run.json("score", "model", "data")["log_loss"] == pytest.approx(hmm.log_loss(data))
    prefixes = run.json("score", "model", "data", "--no-terminates")
    assert prefixes["log_loss"] == pytest.approx(-hmm.prefix_log_prob(data)[0] / 2)
    for typed, history in [("ER Triage", ["ER Triage"]), ('"ER Triage" CRP', ["ER Triage", "CRP"])]:
        rows = run.json("predict", "model", "--prefix", typed, "--steps=2")
        assert {row["symbol"]: row["probability"] for row in rows} == dict(
            zip([*hmm.alphabet_, "<end>"], hmm.predict_next(history, 2), strict=True)
        )


def test_errors_name_flags_and_leave_labels_alone(run, saved):
    saved()
    assert run.error("sample", "model").endswith("Give --length.\n")
    message = run.error("predict", "model", "--prefix", "0 bins=")
    assert "'bins='" in message
    assert "--other" in message


def test_the_impossible_is_strict_json(run):
    ph.HMM([1], [[1]], [[1, 0]], "ab").save("model")
    Path("data").write_text("ab\n")
    assert run.json("score", "model", "data")["log_prob"] == "-Infinity"


def test_labels_stay_text(run, saved):
    saved(["=1+1", "\x1b[2J[b]x", -1])
    assert r"\x1b[2J[b]x" in run("predict", "model")
    cells = {row[0] for row in csv.reader(run("predict", "model", "--csv").splitlines())}
    assert cells == {"symbol", "'=1+1", r"\x1b[2J[b]x", "-1"}
    assert "\x1b" not in run("inspect", "model") + run("sample", "model", "--length=5")


@pytest.mark.parametrize("compress", [0, 3, ("gzip", 1)])
def test_a_peer_converts_to_every_form(run, peer, compress):
    joblib.dump(peer, "peer", compress=compress)
    for flags in ([], ["--to=psr"], ["--to=hmm"], ["--to=psr-f", "--f=Predictions(model, [['a']])"]):
        report = run.json("convert", "peer", "-o", "model", "--trust-pickle", "--alphabet=a b c", *flags)
        assert ph.load("model").score("abca") == pytest.approx(peer.score([[0], [1], [2], [0]]))
    assert (report["rank"], report["n_relevant"]) == (2, 1)


class _Marker:
    def __reduce__(self):
        return Path("opened").touch, ()


def test_a_pickle_is_opened_only_on_trust(run):
    Path("model").write_bytes(pickle.dumps(_Marker()))
    for command in (["inspect"], ["convert", "-o", "out"], ["compare", "data", "--truth"]):
        assert "--trust-pickle" in run.error(*command, "model")
    assert not Path("opened").exists()
    assert "holds a NoneType" in run.error("inspect", "model", "--trust-pickle")
    assert Path("opened").exists()


def test_pomegranate_json_needs_no_trust(run):
    emitting = {"name": "DiscreteDistribution", "dtype": "str", "parameters": [{"a": 0.25, "b": 0.75}]}
    states = [{"name": name, "distribution": None, "weight": 1.0} for name in ("s", "start", "end")]
    states[0]["distribution"] = emitting
    model = {"class": "HiddenMarkovModel", "states": states, "edges": [[1, 0, 1.0], [0, 0, 1.0]]}
    Path("old.json").write_text(json.dumps(model | {"start_index": 1, "end_index": 2, "silent_index": 1}))
    run("convert", "old.json", "-o", "model")
    assert run.json("predict", "model")[0] == {"symbol": "b", "probability": pytest.approx(0.75)}


def test_a_gaussian_model_is_binned_and_scores_raw_data(run):
    peer = GaussianHMM(1)
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = [1.0], [[1.0]], np.zeros((1, 1)), [[1.0]]
    Path("peer.pkl").write_bytes(pickle.dumps(peer))
    assert run.json("inspect", "peer.pkl", "--trust-pickle")["model"] == "VectorHMM"
    run("convert", "peer.pkl", "-o", "model", "--trust-pickle", "--bins", "-1,0.5")
    Path("raw").write_text("-1.7 0.93 2.25\n")
    expected = norm.logcdf(-1) + 2 * norm.logsf(0.5)
    assert run.json("score", "model", "raw")["log_prob"] == pytest.approx(expected)
    np.save("raw.npy", [-1.7, np.nan, 0.93, 2.25])
    run("convert", "model", "-o", "psr", "--to=psr")
    for model in ("model", "psr"):
        assert run.json("score", model, "raw.npy")["log_prob"] == pytest.approx(expected)
        assert len(run.json("predict", model, "--prefix", "0.25 3")) == 3


def test_a_learned_model_becomes_an_hmm(run):
    ph.NGram(2).fit([line.split() for line in LINES]).save("model")
    assert "--states" in run.error("convert", "model", "-o", "hmm", "--to=hmm")
    ph.PSR().fit([line.split() for line in LINES]).save("psr")
    assert "--to HMM" in run.error("convert", "psr", "-o", "hmm", "--to=psr")
    assert run.json("convert", "model", "-o", "hmm", "--to=hmm", "--states=1")["divergence"] > 0.1
    assert ph.load("hmm").n_states == 1


def test_inspect_gives_the_rank_and_the_relevance_of_f(run, saved):
    saved()
    report = run.json("inspect", "model", "--f=Belief(model)")
    assert (report["hankel_rank"], report["rank_relevant"], report["alphabet"]) == (2, 2, [0, 1, 2])
    assert report["explained"] == pytest.approx(1)


def test_inspect_prints_the_summary_with_every_label_and_the_rank(run, saved):
    hmm = saved()
    assert run("inspect", "model") == f"{hmm.summary()}\n\nExact Hankel matrix\n  hankel_rank  2\n"
    labels = [f"label{number:02}" for number in range(40)]
    ph.NGram(1).fit([labels]).save("model")
    text = run("inspect", "model")
    assert [text.count(label) for label in labels] == [1] * 40


def test_compare_measures_the_chosen_learners_from_the_truth(run, saved):
    saved("012")
    run("sample", "model", "-n", 100, "--length=5", "-o", "data")
    command = ["compare", "data", "--truth=model", "--learner=psr,n-gram", "--learner=PSR-f-refined"]
    report = run.json(*command, "--f=Predictions(model, [[0]])")
    assert {row["model"]: row["log_loss"] - row["excess"] for row in report["models"]} == dict.fromkeys(
        ["PSR", "n-gram", "PSR-f-refined"], pytest.approx(report["truth_log_loss"])
    )
    rows = list(csv.DictReader(run(*command[:-1], "--csv").splitlines()))
    assert [row["error"] for row in rows] == ["", ""]
    assert "--no-terminates" in run.error(*command, "--terminates")


def test_an_n_gram_has_a_rank_and_an_exact_form(run):
    ngram = ph.NGram(2).fit([line.split() for line in LINES])
    ngram.save("model")
    assert run.json("inspect", "model", "--f=LastSymbols(1)")["explained"] == pytest.approx(1)
    run("convert", "model", "-o", "psr", "--to=psr")
    assert ph.load("psr").score("abcca") == pytest.approx(ngram.score("abcca"))


def test_what_torch_saved_is_a_pickle_too(run, ending_hmm):
    torch = pytest.importorskip("torch")
    torch.save(ph.to_pomegranate(ending_hmm), "model.pt")
    assert "--trust-pickle" in run.error("inspect", "model.pt")
    run("convert", "model.pt", "-o", "model", "--trust-pickle")
    assert np.exp(ph.load("model").score([0, 1, 2])) == pytest.approx(0.00744366)


@pytest.mark.parametrize("content", [b"x y z", gzip.compress(b"a b c", mtime=0)])
def test_data_in_the_place_of_a_model_is_not_called_a_pickle(run, content):
    Path("data").write_bytes(content)
    assert "not a psrf-hmm model file" in run.error("inspect", "data")


def test_slips_are_named(run, saved):
    saved(["ER Triage", "CRP", "x"])
    assert '"ER Triage"' in run.error("predict", "model", "--prefix=ER Triage CRP")
    for flag, cause in [("--alphabet=a,b,c", "spaces"), ("--f=Position", "--to PSR-f")]:
        run("convert", "model", "-o", "out", flag, status=2)
        assert cause in run.err
    assert list(choose(["ALL"], Settings()))[:8] == list(LEARNERS)[:8]
