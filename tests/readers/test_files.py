import gzip
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.readers.options import Options
from psrf_hmm.readers.spool import spooled
from psrf_hmm.sequences.joining import join

QUICK = settings(max_examples=40, deadline=None, derandomize=True, database=None)
ROWS = st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=12), min_size=1, max_size=6)


def spelled(rows, separator):
    return [separator.join(map(str, row)) for row in rows]


WRITERS = {
    "tokens": lambda rows: spelled(rows, " \t"),
    "characters": lambda rows: spelled(rows, ""),
    "fasta": lambda rows: [
        line for row in spelled(rows, "") for line in (">a name; more", ";note", row[:5], row[5:])
    ],
    "spice": lambda rows: [f"{len(rows)} 10", *spelled([[len(row), *row] for row in rows], " ")],
    "wide": lambda rows: (
        "id;" + ";".join(f"t{t}" for t in range(12)),
        *spelled([[f"r{at}", *row] for at, row in enumerate(rows)], " ; "),
    ),
    "long": lambda rows: ["case,event"] + [f"{at},{symbol}" for at, row in enumerate(rows) for symbol in row],
}


def read_pieces(path, format="auto", *, n_symbols):
    """Read a file as `psrf-hmm fit` does, in smaller pieces."""
    with spooled(path, Options(format), path.parent, lambda _: None, n_symbols) as spool:
        return list(spool.read())


@pytest.mark.parametrize("format", WRITERS)
@QUICK
@given(rows=ROWS, n_symbols=st.integers(1, 30), end=st.sampled_from(["\n", "\r\n", " \n\n ", "\r"]))
def test_every_format_gives_back_the_same_labels_in_pieces_of_any_size(format, rows, n_symbols, end):
    content = end.join(WRITERS[format](rows)).encode("utf-8-sig")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        path.write_bytes(gzip.compress(content) if n_symbols % 2 else content)
        whole = ph.read_sequences(path, format)
        pieces = read_pieces(path, format, n_symbols=n_symbols)
    assert list(whole) == rows
    assert join(pieces) == whole
    assert all(piece.alphabet == whole.alphabet for piece, _ in pieces)
    assert format in ("long", "wide") or max(len(piece.codes) for piece, _ in pieces) <= n_symbols


@QUICK
@given(lines=st.lists(st.text("ab é\t", max_size=9)), n_symbols=st.integers(1, 9))
def test_spaces_inside_a_line_are_characters_wherever_a_piece_ends(lines, n_symbols):
    lines = ["a", *lines]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").write_text("\n".join(lines), encoding="utf-8")
        pieces = read_pieces(Path(folder, "data"), "characters", n_symbols=n_symbols)
    assert list(join(pieces)) == [list(line.strip()) for line in lines if line.strip()]


@QUICK
@given(rows=ROWS, n_symbols=st.integers(1, 30), order=st.sampled_from("CF"))
def test_an_array_keeps_its_gaps_and_drops_its_padding(rows, n_symbols, order):
    rows = [[None if symbol < 4 else symbol for symbol in row] + [7] for row in rows]
    array = np.array([row + [None] * (15 - len(row)) for row in rows], float, order=order)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "data.npy"), array)
        pieces = read_pieces(Path(folder, "data.npy"), n_symbols=n_symbols)
    assert list(join(pieces)) == rows
    assert max(len(piece.codes) for piece, _ in pieces) <= max(n_symbols, 15)


def test_arrays_of_other_shapes_and_types(tmp_path):
    path = tmp_path / "data.npy"
    for array, expected in [
        ([[3], [1]], [[3, 1]]),
        ([[[3], [-1]], [[1], [1]]], [[3], [1, 1]]),
        ([[b"ab", b""], [b"c", b"ab"]], [["ab"], ["c", "ab"]]),
    ]:
        np.save(path, np.array(array))
        assert list(ph.read_sequences(path, missing=-1)) == expected
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ph.InputError, match="cut short"):
        ph.read_sequences(path)
    np.save(path, np.array([[1], [1, 2]], object))
    with pytest.raises(ph.InputError, match="pickle"):
        ph.read_sequences(path)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a b\nb\n", [["a", "b"], ["b"]]),
        ("a , b c\nb , c\n", [["a", ",", "b", "c"], ["b", ",", "c"]]),
        ("abba\nab\n", [list("abba"), list("ab")]),
        ("10 2 2.0\n", [[10, 2, 2]]),
        ("007 7 a\n", [["007", "7", "a"]]),
        ("True False\n", [[True, False]]),
        ("1.000e+00 1.200e+01\n", [[1, 12]]),
        (">x\nacG\nT\n>empty\n>y\nA", [list("ACGT"), [], ["A"]]),
        ("2 5\n0\n2 4 1\n", [[], [4, 1]]),
        ("a,b,a\nb,,a\nb\n", [["a", "b", "a"], ["b", None, "a"], ["b"]]),
        ("Case ID\tActivity\nNA\tNA\nB\tlog in\nNA\tx\n", [["NA", "x"], ["log in"]]),
    ],
)
def test_the_format_and_the_types_are_recognised(read, content, expected):
    assert repr(read(content)) == repr(expected)


def test_a_file_is_read_in_the_labels_of_a_model(read):
    assert read("1 2\n2 2 1\n", alphabet=["1", "2", "x"]) == [["1", "2"], ["2", "2", "1"]]
    assert read("1 x 0.5\n", alphabet=[1, "x", 0.5]) == [[1, "x", 0.5]]
    assert read("12\n1\n", alphabet=[1, 12]) == [[12], [1]]
    assert read("12\n1\n", alphabet=[1, 2]) == [[1, 2], [1]]
    assert read("a b\n", alphabet="ab ") == [["a", " ", "b"]]
    assert read("1 9\n", alphabet=[1, ph.OTHER]) == [[1, ph.OTHER]]
    with pytest.raises(ph.UnknownSymbolError, match="'x'"):
        read("1 x\n", alphabet=[1])


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (" \n", {}, "empty"),
        ("a b".encode("utf-16"), {}, "UTF-8"),
        (gzip.compress(b"a b c", mtime=0)[:-6], {}, "gzip"),
        ("a\nb\na\n", {}, "one symbol"),
        ("My data\n" + "ACGT\n" * 9, {}, "title"),
        ("My data\n>x\nACGT\n", {}, "title"),
        ("0.5 1.5\n", {}, "measurement"),
        ("3 2\n1 0\n", {"format": "spice"}, "declares 3"),
        ("2 2\n2 0\n1 0\n", {"format": "spice"}, "sequence 1 "),
        ("2 2\n1 0\n2 0", {"format": "spice"}, "sequence 2 "),
        ("1 2\n1 2\n", {"format": "spice"}, "past the alphabet"),
        ("1 99999999999999\n1 2\n", {"format": "spice"}, "GB"),
        ("a b", {"format": "npy"}, "np.save"),
        ("a b", {"format": "csv"}, "format="),
        ("a b", {"format": "fasta", "id_column": 0}, "id_column="),
        ("u,v\n1,\n", {"symbol_column": "v"}, "all blank"),
        ("a,b\nc,d\n", {}, "header="),
        ("1,2,2\n3,3,3\n", {}, "header="),
        ("u,v\n1,a\n", {"symbol_column": "w"}, "'u', 'v'"),
        ("u,v\n1,a,b\n", {"symbol_column": "v"}, "Row 2 has 3 cells"),
        ('u,v\n"1,a\n2,b\n', {"symbol_column": "v"}, "Row 2 has a quote"),
        ("u,v\n1,a\n,b\n", {"id_column": "u", "symbol_column": "v"}, "Row 3 has nothing"),
        ("age,t1,t2\n" + "30,a,b\n31,b,a\n" * 6, {}, "columns='t1:t2'"),
    ],
)
def test_what_is_broken_or_ambiguous_is_refused_with_its_cause(read, content, options, cause):
    with pytest.raises(ph.InputError, match=cause):
        read(content, **options)


def test_two_spellings_of_a_word_are_joined_if_equivalent_and_otherwise_pointed_out(read):
    assert read("caf\u00e9 cafe\u0301\n") == [["caf\u00e9"] * 2]
    with pytest.warns(ph.PsrfWarning, match="'Home' and the commoner 'home'"):
        assert read("page\nHome\n" + "home\n" * 9, symbol_column="page") == [["Home"] + ["home"] * 9]


def test_real_files_match_plain_readings(real_data):
    log = pd.read_csv(real_data / "sepsis.csv", sep=";", keep_default_na=False)
    cases = [
        case.sort_values(log.columns[2], kind="stable") for _, case in log.groupby("Case ID", sort=False)
    ]
    assert list(ph.read_sequences(real_data / "sepsis.csv")) == [list(case["Activity"]) for case in cases]
    months = pd.read_csv(real_data / "mvad.csv").loc[:, "Jul.93":"Jun.99"]
    assert (
        list(ph.read_sequences(real_data / "mvad.csv", columns="Jul.93:Jun.99")) == months.to_numpy().tolist()
    )
    for name, rows_of in {
        "pos_tags.txt": lambda lines: [line.split() for line in lines],
        "splice.data": lambda lines: [list(line.split()[-1]) for line in lines],
        "lambda_virus.fa": lambda lines: [list("".join(lines[1:]))],
        "spice/11.spice.train": lambda lines: [list(map(int, line.split()[1:])) for line in lines[1:]],
    }.items():
        assert list(ph.read_sequences(real_data / name)) == rows_of(
            (real_data / name).read_text().splitlines()
        )
