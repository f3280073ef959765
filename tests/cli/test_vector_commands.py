import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import psrf_hmm as ph

CHANNELS = [
    {"kind": "gaussian", "means": [[0], [4]], "covariances": [1, 0.25]},
    {"kind": "poisson", "rates": [[1], [5]]},
    {"kind": "categorical", "probabilities": [[0.9, 0.1], [0.3, 0.7]], "labels": ["no", "yes"]},
]
HMM = ph.VectorHMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], CHANNELS, columns=["x", "n", "ok"])


@pytest.fixture
def frame(run):
    """Save the model as "model", and ten of its sequences as "data.csv"."""
    HMM.save("model")
    run("sample", "model", "--length=40", "-o", "data.csv")
    return pd.read_csv("data.csv")


def test_score_equals_the_library_with_columns_in_any_order(run, frame):
    frame.loc[3, "x"] = np.nan
    frame.assign(day="2020-01-01").iloc[:, ::-1].to_csv("data.csv", index=False)
    expected = HMM.log_prob(frame, [40] * 10)
    assert run.json("score", "model", "data.csv")["log_loss"] == pytest.approx(-expected.sum() / 400)
    rows = run.json("score", "model", "data.csv", "--per=sequence")
    assert [row["log_prob"] for row in rows] == pytest.approx(expected)
    step = run.json("score", "model", "data.csv", "--per=step")[41]
    surprise = HMM.score(frame[40:41]) - HMM.score(frame[40:42])
    assert step == {"sequence": 2, "step": 2, "surprise": pytest.approx(surprise), "id": 2}


def test_score_names_the_columns_that_it_needs(run, frame):
    frame.drop(columns="n").to_csv("data.csv", index=False)
    assert "columns 'x', 'n', 'ok'" in run.error("score", "model", "data.csv")


@pytest.mark.parametrize(
    ("flag", "kind"), [("--n-mix=2", "gaussian_mixture"), ("--emissions=multinomial", "multinomial")]
)
def test_mixtures_and_multinomials_are_fitted_scored_and_sampled(run, flag, kind):
    X = np.random.default_rng(0).multinomial(40, np.repeat([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]], 50, axis=0))
    pd.DataFrame(X, columns=[*"abc"]).to_csv("data.csv", index=False)
    run("fit", "data.csv", "-o", "fitted", flag, "--states=2", "--restarts=1")
    model = ph.load("fitted")
    assert [channel.kind for channel in model.channels] == [kind]
    assert run.json("score", "fitted", "data.csv")["log_prob"] == pytest.approx(model.score(X))
    run("sample", "fitted", "--length=99", "-o", "drawn.csv")
    assert pd.read_csv("drawn.csv").b.mean() == pytest.approx(12, abs=1)


def test_fit_recovers_what_was_sampled(run, frame):
    facts = run.json("fit", "data.csv", "-o", "fitted", "--emissions=n=poisson", "--states=2")
    assert (facts["n_sequences"], facts["n_steps"]) == (10, 400)
    assert facts["emissions"] == ["gaussian", "poisson", "bernoulli"]
    assert np.sort(ph.load("fitted").means, axis=0) == pytest.approx(HMM.means, abs=0.35)
    assert run.json("score", "fitted", "data.csv")["log_prob"] > HMM.score(frame, [40] * 10)


def test_compare_takes_its_kinds_from_the_truth(run, frame):
    found = run.json("compare", "data.csv", "--truth=model", "--states=2", "--report=page.html")
    best, independent = found["models"]
    assert (best["model"], found["n_test_events"]) == ("Baum-Welch", 80)
    assert abs(best["excess"]) < 0.2 < independent["excess"]
    assert "as gaussian, poisson, categorical" in Path("page.html").read_text()


def test_gaussian_columns_are_compared_with_the_peers(run, frame):
    rows = run.json(
        "compare", "data.csv", "--columns=x", "--emissions=gaussian", "--states=2", "--restarts=1"
    )["models"]
    assert [row["model"] for row in rows[2:]] == ["Kalman", "independent"]
    assert rows[1]["log_loss"] == pytest.approx(rows[0]["log_loss"], abs=0.03)


def test_a_weight_counts_a_sequence_that_many_times(run):
    Path("data.csv").write_text("case,x,w\na,0.5,3\na,1.5,\nb,4.5,1\nb,5.5,1\n")
    flags = ["--id-column=case", "--weight-column=w", "--emissions=gaussian", "--learner=independent"]
    assert run.json("fit", "data.csv", "-o", "model", *flags)["columns"] == ["x"]
    assert ph.load("model").means.item() == pytest.approx((3 * 1 + 5) / 4)


def test_marks_are_bernoulli_and_2_is_missing(run):
    Path("marks.gz").write_bytes(gzip.compress(b"cell\tchr1\na\tb\n" + b"1\t0\n1\t2\n0\t1\n1\t0\n" * 100))
    facts = run.json("fit", "marks.gz", "-o", "model", "--states=1")
    assert (facts["emissions"], facts["n_missing"]) == (["bernoulli"] * 2, 100)
    assert ph.load("model").means[0] == pytest.approx([3 / 4, 1 / 3], abs=0.01)
    ph.HMM([1], [[1]], [[0.5, 0.5]]).save("coin")
    assert "--emissions bernoulli" in run.error("score", "coin", "marks.gz")


def test_predict_and_inspect(run, frame):
    row = run.json("predict", "model", "data.csv", "--steps=2")[3]
    assert (row["sequence"], row["ahead"]) == (2, 2)
    assert [row["x"], row["n"], row["ok=yes"]] == pytest.approx(HMM.forecast(frame[40:80], 2)[1])
    assert run.json("predict", "model")[0]["x"] == pytest.approx(2)
    facts = run.json("inspect", "model")
    assert (facts["from 1"], facts["mean n"], facts["sd x"]) == ([0.2, 0.8], [1, 5], [1, 0.5])


def test_the_forecast_of_an_angle_is_its_circular_mean(run):
    angles = {"kind": "von_mises", "directions": [[3], [-3]], "concentrations": [[5], [5]]}
    ph.VectorHMM([0.5, 0.5], np.eye(2), angles, columns=["turn"]).save("model")
    assert abs(run.json("predict", "model")[0]["turn"]) == pytest.approx(np.pi)


def test_a_kind_may_come_from_scipy(run, frame):
    flags = "--columns=x", "--emissions=laplace", "--learner=independent"
    assert run.json("fit", "data.csv", "-o", "fitted", *flags)["emissions"] == ["laplace"]
    for emissions in stats.laplace, {"x": stats.laplace}:
        assert "object at" not in str(ph.VectorBaumWelch(1, emissions=emissions).fit(frame[["x"]]).summary())


def test_a_kalman_model_is_fitted_scored_and_sampled(run, frame):
    run("fit", "data.csv", "-o", "linear", "--learner=kalman", "--columns=x,n")
    expected = ph.load("linear").score(frame[["x", "n"]], [40] * 10)
    assert run.json("score", "linear", "data.csv", "--columns=x,n")["log_prob"] == pytest.approx(expected)
    assert len(run.json("sample", "linear", "-n2", "--length=3")) == 6


def test_convert_bins_a_saved_model(run):
    ph.VectorHMM(HMM.start, HMM.transitions, CHANNELS[0]).save("model")
    assert run.json("convert", "model", "-o", "copy")["model"] == "VectorHMM"
    assert "--bins" in run.error("convert", "model", "-o", "psr", "--to=PSR")
    assert run.json("convert", "model", "-o", "psr", "--to=PSR", "--bins=4")["alphabet_size"] == 4


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("fit data.csv -o m --emissions=normal", 2, "not one of bernoulli"),
        ("fit data.csv -o m --emissions=y=poisson", 1, "no column 'y'"),
        ("fit data.csv -o m --emissions=poisson", 1, "'x'"),
        ("fit data.csv -o m --emissions=gaussian --covariance-type=round", 1, "round"),
        ("fit data.csv -o m --emissions=gaussian --learner=PSR", 2, "learners of vectors"),
        ("fit data.csv -o m --emissions=gaussian --terminates", 2, "--terminates"),
        ("fit data.csv -o m --emissions=gaussian --f=Position", 2, "no effect"),
        ("fit data.csv -o m --learner=Kalman", 2, "'ok' is bernoulli"),
        ("score model data.csv --symbol-column=ok", 2, "--symbol-column"),
        ("predict model --prefix=a", 2, "--prefix"),
        ("sample model", 1, "--length"),
    ],
)
def test_a_wrong_command_names_the_cause(run, frame, command, status, message):
    run(*command.split(), status=status)
    assert message in run.err


def test_compare_with_bins_ranks_both_kinds_of_learner_as_python_does(run):
    pair = {"kind": "gaussian", "means": [[0, 0], [3, 1]], "covariances": [[[1, 0.7], [0.7, 1]]] * 2}
    truth = ph.VectorHMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], pair)
    truth.save("truth")
    np.savetxt(
        "rows.csv", rows := truth.sample(400, random_state=0), delimiter=",", header="x,y", comments=""
    )
    typed = "compare", "rows.csv", "--bins=3", "--states=2", "--restarts=1"
    printed = run.json(*typed, "--truth=truth", "--f=Belief(model)")
    losses = {row["model"]: row["log_loss"] for row in printed["models"] if not row["error"]}
    assert set(losses) == {"PSR", "PSR-f", "n-gram", "hmmlearn", "Baum-Welch"}
    expected = ph.compare([ph.NGram()], rows, truth=truth, bins=3)
    assert losses["n-gram"] == pytest.approx(expected.table["log_loss"].item())
    assert printed["truth_log_loss"] == pytest.approx(expected.truth_log_loss)
    assert printed["edges"] == [each.tolist() for each in expected.edges]
    assert "--bins '[8, None]'" in run.error("compare", "rows.csv", "--bins=1000")
    assert run.json("convert", "truth", "-o", "psr", "--to=PSR", "--bins=3")["alphabet_size"] == 9
