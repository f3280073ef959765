"""``fit`` on files that are read in many pieces."""

import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import psrf_hmm as ph
from psrf_hmm.readers.files import PIECE_SYMBOLS

M = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]], [9, 10, 11])


def write(n, length, last):
    rows = list(M.sample(n, length=length, random_state=0))
    rows[-1] += [last, "?", 9]
    Path("data").write_text("\n".join(" ".join(map(str, row)) for row in rows))


@pytest.mark.parametrize(
    ("n", "length", "last"),
    # A word makes strings of the numbers before it.
    [(1, 3000, 2), (100, 30, "word"), (1, PIECE_SYMBOLS + 99, "word"), (PIECE_SYMBOLS // 29, 30, 2)],
    ids=["one line", "many lines", "one line in pieces", "many lines in pieces"],
)
def test_the_model_is_that_of_the_whole_file(run, n, length, last):
    write(n, length, last)
    flags = ("--missing", "?", "--f", "LastSymbols(2) + Position", "--other", "--terminates")
    record = run.json("fit", "data", "-o", "model", *flags)
    assert (record["n_sequences"], record["n_symbols"]) == (n, n * length + 3)
    data = ph.read_sequences("data", missing="?")
    whole = ph.PSRF(ph.state.LastSymbols(2) + ph.state.Position(), unknown="other", terminates=True).fit(data)
    assert ph.load("model").alphabet_ == whole.alphabet_
    np.testing.assert_allclose(ph.load("model").log_prob(data), whole.log_prob(data))
    assert sorted(path.name for path in Path().iterdir()) == ["data", "model"]


def test_ctrl_c_leaves_the_earlier_file_and_no_other(run):
    def interrupt():
        with open("data", "wb", buffering=0) as pipe:
            pipe.write(b"a b " * 2**15)  # This is more than a pipe holds, so the command has begun to read.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    os.mkfifo("data")
    Path("model").write_text("earlier")
    threading.Thread(target=interrupt, daemon=True).start()
    run("fit", "data", "-o", "model", status=130)
    assert sorted(path.name for path in Path().iterdir()) == ["data", "model"]
    assert Path("model").read_text() == "earlier"


def test_a_huge_rank_is_refused_before_the_file_is_read_through(run):
    Path("data").write_bytes(b"a b c " * 1_000_000 + b"\0")
    message = run.error("fit", "data", "-o", "model", "--rank", 10**6)
    assert "Rank 1,000,000 with 3 symbols" in message
    assert "Lower the rank" in message
