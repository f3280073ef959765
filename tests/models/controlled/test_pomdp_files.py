"""Every form of Cassandra's format, against arrays written out in full."""

import gzip

import numpy as np
import pytest

import psrf_hmm as ph

HEAD = "states: L R T\nactions: stay go\nobservations: 2\n"
BODY = "T: * identity\nO: * uniform\n"
WHOLE = f"""# A comment: with a colon
discount : 0.95 values: cost
{HEAD}start: 0.5 .25 2.5e-1
T:* uniform
T: stay
identity
T: go : L reset  # back to the start
T: 1 : R
0 0.5
0.5
T: go : T : * 0
T:go:T:R 1
O: *
1 0  0.2 0.8  0.6 0.4
O: go : 0 uniform
O: go : T : 0 0.1
O: go : T : 1 0.9
R: * : * : * : * 1
R: go : R : * : * -2
R: stay : L : T 3 4
R: stay : T
1 2 3 4 5 6
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "a.pomdp").write_bytes(text if isinstance(text, bytes) else text.encode())
        return ph.read_pomdp(tmp_path / "a.pomdp")

    return read


@pytest.mark.parametrize(
    "text",
    [WHOLE, "\ufeff" + WHOLE.replace("\n", "\r\n"), gzip.compress(WHOLE.encode())],
    ids=["plain", "windows", "gzip"],
)
def test_every_form_of_entry(read, text, tmp_path):
    read(text).save(tmp_path / "saved")
    model = ph.load(tmp_path / "saved")
    assert (model.states, model.actions_, model.alphabet_) == (list("LRT"), ["stay", "go"], [0, 1])
    assert (model.start.tolist(), model.discount) == ([0.5, 0.25, 0.25], 0.95)
    np.testing.assert_allclose(model.transitions, [np.eye(3), [[0.5, 0.25, 0.25], [0, 0.5, 0.5], [0, 1, 0]]])
    np.testing.assert_allclose(
        model.observations, [[[1, 0], [0.2, 0.8], [0.6, 0.4]], [[0.5, 0.5], [0.2, 0.8], [0.1, 0.9]]]
    )
    costs = np.ones((2, 3, 3, 2))
    costs[1, 1], costs[0, 0, 2], costs[0, 2] = -2, [3, 4], [[1, 2], [3, 4], [5, 6]]
    np.testing.assert_array_equal(model.rewards, -costs)


@pytest.mark.parametrize(
    ("line", "weights"),
    [
        ("", [1, 1, 1]),
        ("start: uniform", [1, 1, 1]),
        ("start: R", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: 1 0 0", [1, 0, 0]),
        ("start include: L 2", [1, 0, 1]),
        ("start  exclude : L", [0, 1, 1]),
    ],
)
def test_every_form_of_start(read, line, weights):
    assert read(f"{HEAD}{line}\n{BODY}").start == pytest.approx(np.divide(weights, sum(weights)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + BODY + "T: jump identity", "Line 6: 'jump' is not one of the actions"),
        (HEAD + BODY + "T: go : 3 uniform", "Line 6: '3' is not one of the states"),
        (HEAD + BODY + "T: go : L : R 0.5", "Line 6: the row 'T: go : L'.* 1.5"),
        (HEAD + BODY + "O: go\n1 0\n1 1\n0 1", "Line 8: the row 'O: go : R'"),
        (HEAD + BODY + "O: go : L 1", "Line 6: O is followed by 1 numbers. Give 2"),
        (HEAD + BODY + "O: go : L\n-1 2", "Line 7: -1 is out of range"),
        (HEAD + BODY + "O: go identity", "Line 6: 'identity'"),
        (HEAD + BODY + "R: go : L : L : 0 nan", "Line 6: 'nan'"),
        (HEAD + BODY + "R: go 1", "Line 6: R has 1 fields"),
        (HEAD + BODY + "Q: go 1", "Line 6: 'Q' is not a keyword"),
        (HEAD + BODY + "T:", "Line 6: nothing follows"),
        (HEAD + "start: 0.5 0.2 0.2", "Line 4: start sums to 0.9"),
        (HEAD + "start exclude: *", "Line 4: every state"),
        (HEAD + "states: 2", "Line 4: states are declared a second time"),
        (HEAD + "T: * identity", "No line gives the row 'O: stay : L'"),
        ("states: a a", "Line 1: 'a' cannot name"),
        ("states: 2\nT: * identity", "Line 2: T needs 'actions:'"),
        ("\nstates: 99999999999", "Line 2: .* GB"),
        ("some words", "Line 1: 'some'"),
        ("", "no line 'actions:'"),
    ],
    ids=range(20),
)
def test_errors_name_the_line(read, text, message):
    with pytest.raises(ph.InputError, match=f"a.pomdp: .*{message}"):
        read(text)
