import gzip
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.readers.files import join
from psrf_hmm.readers.options import Options
from psrf_hmm.readers.spool import spooled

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


@pytest.fixture
def read(tmp_path):
    def read(content, *arguments, name="data", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(ph.read_sequences(tmp_path / name, *arguments, **options))

    return read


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
    assert max(len(piece.codes) for piece, _ in pieces) <= n_symbols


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


@pytest.mark.parametrize(
    "times",
    [
        ["9", "10", "100"],
        ["9,5", "10,25", "1.000,5"],
        ["1700000000000000001", "1700000000000000002", "1700000000000000003"],
        ["2024-01-01 12:00+09:00", "2024-01-01T04:00:00Z", "2024-01-01 01:00-05:00"],
        ["2024-01-01 12:00 GMT+2", "2024-01-01 11:00 GMT+0", "2024-01-01 10:00 GMT-2"],
        ["2/1/2024", "13/1/2024", "1/2/2024"],
        ["1/2/2024 9:00 AM", "1/2/2024 1:00 PM", "1/13/2024 12:30 AM"],
        ["1/1/2024", "2/1/2024", "3/1/2024"],
        ["30 Dec 2023", "Jan 2, 2024", "1-Feb-24"],
        ["9:05", "10:00", "1:00 PM"],
    ],
    ids=str,
)
def test_events_sort_by_real_time_and_ties_keep_their_order(read, times):
    events = [(times[2], "d"), (times[1], "c"), (times[0], "a"), (times[1], "b")]
    content = "Export\n\nwho;at;what\n" + "".join(f"NA; {time} ;{symbol}\n;;\n" for time, symbol in events)
    assert read(content, id_column="who", symbol_column="what", order_column="at") == [list("acbd")]


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (["01/02/2024", "02/01/2024"], "day first"),
        (["13/02/2024", "02/13/2024"], "like the others"),
        (["1.250", "900"], "thousands"),
        (["2024-01-01 10:00", "2024-01-01 10:00Z"], "no time zone"),
        (["2024-01-01", "now"], "'now'"),
        (["2024-01-01 10:00 EST", "2024-01-01 10:00 PST"], "date_format="),
    ],
)
def test_times_are_not_guessed(read, times, cause):
    with pytest.raises(ph.InputError, match=cause):
        read(f"at;what\n{times[0]};a\n{times[1]};b\n", symbol_column="what", order_column="at")


def test_two_spellings_of_a_word_are_joined_if_equivalent_and_otherwise_pointed_out(read):
    assert read("caf\u00e9 cafe\u0301\n") == [["caf\u00e9"] * 2]
    with pytest.warns(ph.PsrfWarning, match="'Home' and the commoner 'home'"):
        assert read("page\nHome\n" + "home\n" * 9, symbol_column="page") == [["Home"] + ["home"] * 9]


def test_options_settle_what_a_table_leaves_open(read):
    log = "at,what\n01/02/2024,a\n02/01/2024,b\n"
    assert read(log, symbol_column="what", order_column="at", date_format="%d/%m/%Y") == [["b", "a"]]
    assert read(log, symbol_column="what", order_column="at", date_format="%m/%d/%Y") == [["a", "b"]]
    assert read("a\nb\n", "long", header=False) == [["a", "b"]]
    assert read("u,path\n1,a b\n2,c\n", "tokens", symbol_column="path") == [["a", "b"], ["c"]]
    wide = "id,t1,t2\n1,a,NA\n2,a,a\n"
    assert read(wide, missing="NA") == [["a"], ["a", "a"]]
    with pytest.warns(ph.PsrfWarning, match="missing="):
        assert read(wide) == [["a", "NA"], ["a", "a"]]


@pytest.mark.parametrize(
    "columns", ["p:r", "p,q,r", ["p", "q", "r"], slice("p", "r"), [1, 2, 3], slice(1, 4)]
)
def test_a_wide_frame_reads_as_its_file_does(read, columns):
    frame = pd.DataFrame({"id": ["x", "y"], "p": [1, 2], "q": [None, 1], "r": [2, None], "z": [0.5, 0.1]})
    expected = repr([[1, None, 2], [2, 1]])
    assert repr(list(ph.read_sequences(frame, columns=columns))) == expected
    assert repr(read(frame.to_csv(index=False), columns=columns)) == expected


def test_a_long_frame_reads_as_its_file_does(read):
    clocks_go_back = pd.to_datetime(["2024-10-27 01:10Z", "2024-10-27 00:00Z", "2024-10-27 00:50Z"])
    frame = pd.DataFrame(
        {"case": [5, 2, 5], "event": pd.Categorical(list("abc")), "time": clocks_go_back.tz_convert("CET")}
    )
    assert list(ph.read_sequences(frame)) == read(frame.to_csv(index=False)) == [["c", "a"], ["b"]]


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


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("place", range(3))
def test_a_column_of_strands_is_found_anywhere(read, separator, place):
    strands = ["ACGT" * 8, "GGCA" * 9, "TTAC" * 8]
    rows = [[*["EI", "name"][:place], strand, *["EI", "name"][place:]] for strand in strands]
    text = "\n".join(spelled(rows, separator))
    assert read(text) == list(map(list, strands))
    with pytest.raises(ph.InputError, match="header=False"):
        read(text.replace(strands[0], strands[0].lower()))


def test_what_the_eye_misses_is_pointed_out(read):
    with pytest.warns(ph.PsrfWarning, match="two symbols"):
        read("page\nmy cart\nmy\u00a0cart\n", symbol_column="page")
    with pytest.warns(ph.PsrfWarning, match="empty sequences: 3"):
        assert read("id,t1,t2\nx,a,b\nTotal,,\n", columns="t1:t2") == [["a", "b"], []]
    with pytest.raises(ph.InputError, match="'t2' comes after 't1'"):
        read("id,t1,t2\nx,a,b\n", columns="t2:t1")
    with pytest.raises(ph.InputError, match="keep_default_na=False"):
        ph.read_sequences(pd.DataFrame({"case": ["x", np.nan], "event": ["a", "b"]}))
