"""``fit`` on files that are read in many pieces."""

import signal
from pathlib import Path

import numpy as np
import pytest

import psrf_hmm as ph
from psrf_hmm.cli import streaming
from psrf_hmm.hankel.counted import running
from psrf_hmm.learning.spectral import fit
from psrf_hmm.readers import files, spool

M = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]], [9, 10, 11])


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(files, "PIECE_SYMBOLS", 700)
    monkeypatch.setattr(spool, "_MOST_IN_MEMORY", 1000)
    monkeypatch.setattr(streaming, "_MOST_AT_HAND", 0)
    monkeypatch.setattr(fit, "SAMPLE_POSITIONS", 600)


def write(n, length, last):
    rows = list(M.sample(n, length=length, random_state=0))
    rows[-1] += [last, "?", 9]
    Path("data").write_text("\n".join(" ".join(map(str, row)) for row in rows))


@pytest.mark.parametrize(("n", "length"), [(1, 3000), (100, 30)], ids=["one line", "many"])
@pytest.mark.parametrize("last", [2, "word"])  # A word makes strings of the numbers before it.
def test_the_model_is_that_of_the_whole_file(run, n, length, last):
    write(n, length, last)
    flags = ("--missing", "?", "--f", "LastSymbols(2) + Position", "--other", "--terminates")
    record = run.json("fit", "data", "-o", "model", *flags)
    assert (record["n_sequences"], record["n_symbols"]) == (n, 3003)
    data = ph.read_sequences("data", missing="?")
    whole = ph.PSRF(ph.state.LastSymbols(2) + ph.state.Position(), unknown="other", terminates=True).fit(data)
    assert ph.load("model").alphabet_ == whole.alphabet_
    np.testing.assert_allclose(ph.load("model").log_prob(data), whole.log_prob(data))
    assert sorted(path.name for path in Path().iterdir()) == ["data", "model"]


def test_ctrl_c_leaves_the_earlier_file_and_no_other(run, monkeypatch):
    write(1, 3000, 2)
    Path("model").write_text("earlier")
    monkeypatch.setattr(running, "count_windows", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    run("fit", "data", "-o", "model", status=130)
    assert sorted(path.name for path in Path().iterdir()) == ["data", "model"]
    assert Path("model").read_text() == "earlier"


def test_a_huge_rank_is_refused_before_the_file_is_read_through(run):
    Path("data").write_bytes(b"a b c " * 300_000 + b"\0")
    message = run.error("fit", "data", "-o", "model", "--rank", 10**6)
    assert "Rank 1,000,000 with 3 symbols" in message
    assert "Lower the rank" in message
