import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.main import get_command

import psrf_hmm as ph
from psrf_hmm.cli.data import read_data
from psrf_hmm.cli.flags import Layout
from psrf_hmm.cli.labels import matched
from psrf_hmm.cli.main import app
from psrf_hmm.cli.output import Style
from psrf_hmm.cli.sample_files import sample_text


@pytest.mark.parametrize("name", ["data.txt", "data.csv", "data.json"])
@pytest.mark.parametrize(
    "alphabet", [(-1, 0, 10), ("=on", "'off", "NA"), ("ER Triage", "a,b", "é"), ((0, 1), (1, 0), (1, 1))]
)
@pytest.mark.parametrize("length", [1, 6, None])
def test_fit_reads_what_sample_writes(run, saved, name, alphabet, length):
    expected = saved(alphabet, terminates=length is None).sample(30, length, random_state=4)
    run("sample", "model", "-n", 30, "--seed=4", "-o", name, *([f"--length={length}"] if length else []))
    report = run.json("fit", name, "-o", "again", "--learner=n-gram")
    assert (report["n_sequences"], report["n_symbols"]) == (30, len(expected.codes))
    assert set(map(str, ph.load("again").alphabet_)) == set(map(str, alphabet))
    assert list(matched(read_data(Path(name), Layout()).data, alphabet)) == list(expected)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.text("a1 ,\"'=\n\x1b>", min_size=1, max_size=3), max_size=4), min_size=1).filter(
        any
    ),
    st.sampled_from([Style(), Style(as_json=True), Style(as_csv=True)]),
)
def test_any_labels_come_back(tmp_path_factory, rows, style):
    sequences = ph.as_sequences([label for row in rows for label in row], list(map(len, rows)))
    path = tmp_path_factory.getbasetemp() / "sample"
    path.write_text(sample_text(sequences, style), encoding="utf-8")
    assert list(matched(read_data(path, Layout()).data, sequences.alphabet)) == rows


def test_plain_labels_are_lines_that_begin_with_the_prefix(run, saved):
    expected = saved().sample(3, 4, [2, 0], random_state=0)
    out = run("sample", "model", "-n", 3, "--length=4", "--prefix=2 0")
    assert [list(map(int, line.split())) for line in out.splitlines()] == list(expected)


def test_a_closed_pipe_ends_the_run_quietly(saved):
    saved()
    command = [Path(sys.executable).with_name("psrf-hmm"), "predict", "model"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_no_help_imports_the_library():
    code = (
        "import sys; from psrf_hmm.cli.main import app, main\n"
        "for command in app.registered_commands: assert main([command.callback.__name__, '--help']) == 0\n"
        "assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_a_write_that_fails_leaves_the_earlier_file(saved):
    saved()
    Path("data").write_text("earlier")
    code = (
        "import resource, sys, psrf_hmm as ph; from psrf_hmm.cli.main import main\n"
        "ph.load('model').sample(1, 1)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
        "sys.exit(main('sample model -n 100 --length 50 --csv -o data'.split()))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "error: data: File too large.\n")
    assert (Path("data").read_text(), len(list(Path().iterdir()))) == ("earlier", 2)


def test_the_manual_names_every_command_and_flag():
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
    for name, command in get_command(app).commands.items():
        assert f"| `{name}" in manual
        for flags in (each.opts for each in command.params if each.opts[0].startswith("-")):
            assert any(f"`{flag}" in manual for flag in flags), flags


def test_a_sample_reads_back_after_a_spreadsheet_or_a_formatter(run):
    Path("data.csv").write_text('"Sample";"Step";"Symbol"\r\n1;1; a b\r\n1;2;\'=c\r\n \r\n2;;\r\n')
    Path("data.json").write_text('{\n  "terminates": true,\n  "sequences": [["a b", "=c"], []]\n}')
    for name in ("data.csv", "data.json"):
        assert list(read_data(Path(name), Layout()).data) == [["a b", "=c"], []]


def test_output_is_utf_8_in_any_locale(saved, monkeypatch):
    saved("éяx")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [Path(sys.executable).with_name("psrf-hmm"), "predict", "model"]
    assert "я" in subprocess.check_output(command).decode("utf-8")
