import json
import sys

import pytest

import psrf_hmm as ph
from psrf_hmm.cli.main import main


class Shell:
    """Runs the program in a folder of its own, and checks its exit status."""

    def __init__(self, capsys):
        self.capsys, self.err = capsys, ""

    def __call__(self, *arguments, status=0):
        found = main(list(map(str, arguments)))
        out, self.err = self.capsys.readouterr()
        assert found == status, self.err
        return out

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"), parse_constant=pytest.fail)

    def error(self, *arguments):
        assert (self(*arguments, status=1), self.err.count("\n")) == ("", 1)
        return self.err


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return Shell(capsys)


@pytest.fixture
def saved(run):
    """Return a function that saves a small HMM, with the given three labels, in the file "model"."""

    def save(alphabet=(0, 1, 2), terminates=False):
        moves, ending = [[0.7, 0.3], [0.2, 0.8]], {}
        if terminates:
            moves, ending = [[0.5, 0.3], [0.2, 0.6]], {"ends": [0.2, 0.2], "empty": 0.2}
        start = [0.5, 0.3] if terminates else [0.6, 0.4]
        hmm = ph.HMM(start, moves, [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]], alphabet, **ending)
        hmm.save("model")
        return hmm

    return save
