"""The library's messages name Python arguments in Python, and flags on the command line."""

import pickle
from pathlib import Path

import pytest

import psrf_hmm as ph


@pytest.mark.parametrize(
    ("content", "python", "flags"),
    [
        ("a\nb\na\n", "give format='long' and header=False.", "give --format long and --no-header."),
        ("[[1, 2]]", "use as_sequences, or give format=.", "Write a sequence a line, or give --format."),
        ("0.5 1.5\n", "or list them in alphabet=.", "Put the values into bins first."),
        (
            "case,event,time\n1,a,01/02/2020\n1,b,02/01/2020\n",
            "as in date_format='%d/%m/%Y %H:%M' or",
            "as in --date-format '%d/%m/%Y %H:%M' or",
        ),
    ],
)
def test_an_error_about_a_file_is_worded_for_each_user(run, content, python, flags):
    Path("format=x").write_text(content)
    with pytest.raises(ph.InputError, match=r"^format=x: ") as caught:
        ph.read_sequences("format=x")
    assert python in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    message = run.error("fit", "format=x", "-o", "model", "--learner=n-gram")
    assert message.startswith("error: format=x: ")
    assert flags in message


@pytest.mark.filterwarnings("default")
def test_a_warning_names_a_flag(run):
    Path("data.csv").write_text("t1,t2,t3\n" + "a,b,NA\nb,a,a\n" * 6)
    run("fit", "data.csv", "-o", "model", "--learner=n-gram", "--columns=t1:t3")
    assert run.err.endswith("If it pads, give --missing NA.\n")


def test_an_argument_inside_f_is_not_taken_for_a_flag(run):
    ph.FOnly(lambda history: [1.0, len(history) % 2]).fit(["abab", "abba"]).save("model")
    assert run.error("sample", "model").endswith(": --f module:function.\n")
    assert "': n is -1." in run.error("sample", "model", "--f=LastSymbols(-1)")


def test_the_failure_of_every_learner_names_a_flag(run):
    Path("data").write_text("a b a b\nb a b b\n" * 10)
    assert "--rank is 99" in run.error("compare", "data", "--learner=PSR", "--rank=99")
