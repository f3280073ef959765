from pathlib import Path

import pytest

import psrf_hmm as ph
from psrf_hmm.cli.f_syntax import parse_f
from psrf_hmm.state import Counts, LastSymbols, Position, RunningMean

MODULE = """
def parity(history):
    return [1, len(history) % 2]

def last(history):
    return history[-1:]

def broken(history):
    return 1 / 0
"""


@pytest.mark.parametrize(
    ("text", "f"),
    [
        ("LastSymbols(2)", LastSymbols(2)),
        (" last_symbols+position(cap=3) ", LastSymbols() + Position(3)),
        ("Counts(0.5) + LastSymbols * Position(3)", Counts(0.5) + LastSymbols() * Position(3)),
        ("(Counts + Position(3)) * LastSymbols", (Counts() + Position(3)) * LastSymbols()),
        ("RunningMean({0:-1.5, '1':None}, (1, 2))", RunningMean({"0": -1.5, "1": None}, (1, 2))),
        ("RunningMean({'0':1, 1:None, 'a:b+c':2})", RunningMean({"0": 1, "1": None})),
    ],
)
def test_text_names_the_same_f_as_python(text, f):
    data = ph.as_sequences(["0110", "101"])
    assert (parse_f(text, data.alphabet).values(data) != f.values(data)).nnz == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "cannot be read"),
        ("LastSymbols(", "cannot be read"),
        ("Last(1)", "Last is not one of"),
        ("LastSymbols(1, 2)", "too many"),
        ("Position * 2", "not one of"),
        ("LastSymbols(open('made', 'w'))", "not a number"),
        ("open('made', 'w')", "open is not one of"),
        ("absent:f", "cannot import f from absent"),
        ("Belief(model)", "no model here"),
    ],
)
def test_anything_else_is_refused_unevaluated(run, text, cause):
    with pytest.raises(ph.InputError, match=f"^--f .*{cause}"):
        parse_f(text)
    assert not Path("made").exists()


def test_an_f_of_ones_own_comes_from_the_current_folder(run):
    Path("my_features.py").write_text(MODULE)
    Path("data").write_text("a b a b a\n" * 20)
    f = "--f=my_features:parity + Partition(my_features:last)"
    run("fit", "data", "-o", "model", "--learner=f-only", f)
    assert "--f" in run.error("predict", "model")
    assert run.json("predict", "model", "--prefix=a", f)[0]["symbol"] == "b"
    assert "division by zero" in run.error("fit", "data", "-o", "model", "--f=my_features:broken")
