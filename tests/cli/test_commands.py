import html
import json
import math
import re
import subprocess
import sys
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
    ranked = re.findall(r"^(\S+) +\d\.\d{4} ", out, re.MULTILINE)
    assert set(ranked) == {"PSR", "PSR-f", "PSR-refined", "Baum-Welch", "hmmlearn"}
    assert f"\n{ranked[0]} predicts best" in out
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


def test_options_reach_the_learners(run, cycle):
    flags = ["--states=4", "--restarts=2", "--seed=6", "--jobs=2", "--format=characters"]
    printed = run.json("compare", cycle, *flags, "--report=out.html")
    page = html.unescape(Path("out.html").read_text(encoding="utf-8"))
    learners = dict(re.findall(r"<dt>(.*?)</dt><dd><code>(.*?)</code>", page))
    assert set(learners) == LEARNERS
    assert all("random_state=6" in text and "n_jobs=2" in text for text in learners.values())
    assert "n_states=4" in learners["hmmlearn"]
    assert "n_restarts=2" in learners["hmmlearn"]
    assert printed["alphabet_size"] == len(set("[/b] =on"))


def test_the_seed_chooses_what_is_held_out(run):
    lines = ["a" * length + "b" for length in range(1, 41)]
    Path("data").write_text("\n".join(lines))
    printed = run.json("compare", "data", "--learner=n-gram", "--format=characters", "--seed=6")
    expected, other = (ph.compare([ph.NGram()], lines, random_state=seed).n_events for seed in (6, 0))
    assert printed["n_test_events"] == expected != other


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
def test_a_warning_is_one_line_and_total_failure_is_an_error(run, cycle):
    Path("failing_f.py").write_text(
        "import warnings\n"
        "def f(history):\n"
        "    warnings.warn('look\\nout')\n"
        "    raise RuntimeError('no luck')\n"
    )
    run("compare", cycle, "--learner=PSR-f,f-only", "--f=failing_f:f", status=1)
    *notices, error = run.err.splitlines()
    assert set(notices) == {"warning: look out"}
    assert error == f"error: Every learner failed on {cycle}. RuntimeError: no luck"


def test_an_interrupt_ends_the_run_quietly(run, cycle):
    Path("interrupted_f.py").write_text("def f(history):\n    raise KeyboardInterrupt\n")
    assert run("compare", cycle, "--f=interrupted_f:f", status=130) == ""


def test_the_installed_program_runs():
    program = Path(sys.executable).with_name("psrf-hmm")
    version = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
    assert version.stdout == f"psrf-hmm {ph.__version__}\n"
    assert subprocess.run([program, "dance"], capture_output=True).returncode == 2
