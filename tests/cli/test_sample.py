import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.cli.data import read_data
from psrf_hmm.cli.labels import matched
from psrf_hmm.cli.layout import NO_LAYOUT
from psrf_hmm.cli.output import Style
from psrf_hmm.cli.sample_files import sample_text


@pytest.mark.parametrize("name", ["data.txt", "data.csv", "data.json"])
@pytest.mark.parametrize("alphabet", [(-1, 0, 10), ("=on", "'off", "NA"), ("ER Triage", "a,b", "é")])
@pytest.mark.parametrize("length", [1, 6, None])
def test_fit_reads_what_sample_writes(run, saved, name, alphabet, length):
    expected = saved(alphabet, terminates=length is None).sample(30, length, random_state=4)
    run("sample", "model", "-n", 30, "--seed=4", "-o", name, *([f"--length={length}"] if length else []))
    report = run.json("fit", name, "-o", "again", "--learner=n-gram")
    assert (report["n_sequences"], report["n_symbols"]) == (30, len(expected.codes))
    assert set(map(str, ph.load("again").alphabet_)) == set(map(str, alphabet))
    assert list(matched(read_data(Path(name), NO_LAYOUT), alphabet)) == list(expected)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.text("a1 ,\"'=\n\x1b>", min_size=1, max_size=3), max_size=4), min_size=1).filter(
        any
    ),
    st.sampled_from(Style),
)
def test_any_labels_come_back(tmp_path_factory, rows, style):
    sequences = ph.as_sequences([label for row in rows for label in row], list(map(len, rows)))
    path = tmp_path_factory.getbasetemp() / "sample"
    path.write_text(sample_text(sequences, style), encoding="utf-8")
    assert list(matched(read_data(path, NO_LAYOUT), sequences.alphabet)) == rows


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
