import json
import math
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import psrf_hmm as ph
from psrf_hmm.cli.main import main
from psrf_hmm.cli.output import print_json

SMALL = ["--states", "2", "--restarts", "1"]
LEARNERS = {"PSR", "PSR-f", "n-gram", "hmmlearn"}


@pytest.fixture
def cycle(tmp_path):
    path = tmp_path / "cycle.txt"
    path.write_text("[/b] =on [/b] =on [/b] =on\n" * 50)
    return str(path)


def strict_json(text):
    return json.loads(text, parse_constant=lambda constant: pytest.fail(f"{constant} is not JSON"))


def test_demo_shows_the_three_uses(capsys):
    assert main(["demo"]) == 0
    out, err = capsys.readouterr()
    assert err == ""
    assert re.findall(r"^(\d)\. ", out, re.MULTILINE) == ["1", "2", "3"]
    assert set(re.findall(r"^(\S+) +\d\.\d{4} ", out, re.MULTILINE)) == {"PSR", "PSR-f", "hmmlearn"}
    assert float(re.search(r"off by more than (\S+)\.$", out)[1]) < 1e-8


def test_compare_prints_a_table(cycle, capsys):
    assert main(["compare", cycle, *SMALL]) == 0
    out, err = capsys.readouterr()
    assert err == ""
    assert out.startswith("Sequences: 50. Symbols: 300. Distinct symbols: 2.")
    losses = dict(re.findall(r"^(\S+) +(\d\.\d{4}) ", out, re.MULTILINE))
    assert set(losses) == LEARNERS
    assert float(losses["PSR"]) < 0.05


@pytest.mark.parametrize(("options", "n_events"), [([], 60), (["--terminates"], 70)])
def test_compare_prints_json(cycle, capsys, options, n_events):
    assert main(["compare", cycle, "--json", *SMALL, *options]) == 0
    report = strict_json(capsys.readouterr().out)
    assert (report["n_test_events"], report["terminates"]) == (n_events, bool(options))
    assert {row["model"]: (row["error"], row["excess"]) for row in report["models"]} == dict.fromkeys(
        LEARNERS, (None, None)
    )
    losses = [row["log_loss"] for row in report["models"]]
    assert losses == sorted(losses)


def test_options_reach_the_learners(cycle, monkeypatch):
    calls = []

    def record(learners, sequences, truth, random_state):
        calls.append((learners, sequences, random_state))
        raise ph.InputError("enough")

    monkeypatch.setattr(ph, "compare", record)
    main(["compare", cycle, "--states=4", "--restarts=5", "--seed=6", "--jobs=2", "--format=characters"])
    ((learners, sequences, seed),) = calls
    assert (learners["hmmlearn"].n_states, learners["hmmlearn"].n_restarts, seed) == (4, 5, 6)
    assert {(learner.random_state, learner.n_jobs) for learner in learners.values()} == {(6, 2)}
    assert "[" in sequences.alphabet


def test_json_keeps_infinity_apart_from_missing(capsys):
    print_json({"losses": [math.inf, math.nan, 0.1 + 0.2]})
    assert strict_json(capsys.readouterr().out) == {"losses": ["Infinity", None, 0.1 + 0.2]}


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["compare", "[bold]absent.txt"], 1, "[bold]absent.txt"),
        (["compare", "."], 1, "."),
        (["compare", "empty.txt"], 1, "empty.txt"),
        (["compare", "binary.txt"], 1, "UTF-8"),
        (["compare", "table.csv", "--format=xls"], 1, "--format one of"),
        (["compare", "empty.txt", "--states", "0"], 2, "--states"),
        (["compare"], 2, "FILE"),
        (["compare", "empty.txt", "--learner", "PSR,lstm"], 2, "'lstm' is not one of PSR,"),
        (["compare", "empty.txt", "--learner", "PSR", "--states", "2"], 2, "no effect on PSR"),
        (["compare", "empty.txt", "--json", "--csv"], 2, "not both"),
        (["compare", "\x1b[2Jabsent"], 1, r"\x1b[2Jabsent"),
        (["fit", "table.csv", "-o", "./table.csv"], 1, "is the input"),
        (["fit", "empty.txt", "-o", "absent/model"], 1, "cannot be written"),
        (["fit", "empty.txt", "-o", "."], 1, "not a file"),
        (["sample", "empty.txt", "-o", "empty.txt"], 1, "is the input"),
        (["convert", "empty.txt", "-o", "empty.txt"], 1, "is the input"),
        (["convert", "empty.txt", "-o", "model", "--to", "psr-f"], 2, "--f"),
        (["convert", "empty.txt", "-o", "model", "--bins", "many"], 2, "--bins"),
        (["inspect", "table.csv"], 1, "table.csv"),
        (["[/dance]"], 2, "[/dance]"),
    ],
)
def test_an_error_is_one_line(arguments, status, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("empty.txt").touch()
    Path("table.csv").write_text("a,b,c\nb,c,a\n")
    Path("binary.txt").write_bytes(b"a \xff\xfe b\n")
    assert main(arguments) == status
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("error: ")
    assert cause in err


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line_and_total_failure_is_an_error(cycle, monkeypatch, capsys):
    def fail(self, X):
        warnings.warn("look\nout", ph.PsrfWarning, stacklevel=1)
        raise RuntimeError("no luck")

    for learner in (ph.PSR, ph.PSRF, ph.NGram, ph.HmmlearnEM):
        monkeypatch.setattr(learner, "fit", fail)
    assert main(["compare", cycle]) == 1
    *notices, error = capsys.readouterr().err.splitlines()
    assert set(notices) == {"warning: look out"}
    assert error == f"error: Every learner failed on {cycle}. RuntimeError: no luck"


def test_an_interrupt_ends_the_run_quietly(cycle, monkeypatch, capsys):
    def interrupt(self, X):
        raise KeyboardInterrupt

    monkeypatch.setattr(ph.PSR, "fit", interrupt)
    assert main(["compare", cycle]) == 130
    assert capsys.readouterr().out == ""


def test_the_installed_program_runs():
    program = Path(sys.executable).with_name("psrf-hmm")
    version = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
    assert version.stdout == f"psrf-hmm {ph.__version__}\n"
    assert subprocess.run([program, "dance"], capture_output=True).returncode == 2
