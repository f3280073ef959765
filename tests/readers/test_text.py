"""Lines, separators, FASTA and FASTQ."""

import gzip
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.readers.options import Options
from psrf_hmm.readers.spool import spooled
from psrf_hmm.sequences.joining import join

pytestmark = pytest.mark.filterwarnings("error")
QUICK = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def read(content, name="data", **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(content, encoding="utf-8")
        return list(ph.read_sequences(Path(folder, name), **options))


def read_in_pieces(content, options, n_symbols):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").write_bytes(gzip.compress(content.encode()))
        with spooled(Path(folder, "data"), options, Path(folder), lambda _: None, n_symbols) as spool:
            return list(join(list(spool.read())))


@pytest.mark.parametrize(
    ("separator", "between", "rows"),
    [
        ("-", "-", [["home", "work", "work"], ["work", "home"], ["home", "home", "work"]]),
        (">", " > ", [["mail", "search", "shop"], ["search", "shop"]]),
        (">", ">", [["paid search", "shop"], ["shop"]]),
        ("->", " -> ", [["log in", "pay"], ["log in", "help", "pay"]]),
        (" - ", " - ", [["log-in", "pay"], ["pay", "log-in"]]),
        ("_", "_", [["a", "b", "c"], ["c", "b", "a"]]),
        ("/", "/", [[1, 12, 3], [12, 1]]),
    ],
)
def test_a_separator_splits_lines_and_cells_and_is_proposed(separator, between, rows):
    lines = [between.join(map(str, row)) for row in rows]
    assert read("\n".join(lines), separator=separator) == rows
    with pytest.warns(ph.PsrfWarning, match=f"separator='{separator}'"):
        read("\n".join(lines))
    table = "who,path\n" + "".join(f"u{at},{line}\n" for at, line in enumerate(lines))
    assert read(table, separator=separator, symbol_column="path") == rows
    with pytest.raises(ph.InputError, match=r"symbol_column=|header="):
        read(table, separator=separator)


@pytest.mark.parametrize("separator", ["|", ";", ",", "\t", " | "])
@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("path\n{}\n{}", {"symbol_column": "path"}),
        ("{}\n{}", {"symbol_column": 0, "header": False}),
        ('id,path\n1,"{}"\n2,"{}"', {"symbol_column": "path"}),
        ("1;{}\n2;{}", {"symbol_column": 1, "header": False}),
    ],
)
def test_the_mark_between_steps_is_not_taken_for_the_one_between_cells(separator, layout, options):
    rows = [["log in", "b", "c"], ["b", "c", "b"]]
    layout = layout.replace(";", ",") if separator in ";\t" else layout
    assert read(layout.format(*map(separator.join, rows)), separator=separator, **options) == rows


@pytest.mark.parametrize(
    "content", ["AC-GT\nACG-T\n", "AC--GT\n-ACGT\n", "B-NP I-NP O\nO B-NP\n", "..-\n-.\n"]
)
def test_marks_that_are_symbols_get_no_warning(content):
    split = str.split if " " in content else list
    assert read(content) == list(map(split, content.splitlines()))


@QUICK
@given(
    rows=st.lists(st.lists(st.sampled_from(["a", "b c", None]), max_size=6), min_size=1, max_size=4),
    separator=st.sampled_from(["-", "->", "::", "\t"]),
    n_padding=st.integers(0, 3),
    n_symbols=st.integers(1, 12),
)
def test_blank_steps_are_gaps_or_padding_wherever_a_piece_ends(rows, separator, n_padding, n_symbols):
    rows = [[*row, "z"] for row in rows]
    content = "\r\n".join(separator.join(step or " " for step in row) + separator * n_padding for row in rows)
    assert read_in_pieces(content, Options("tokens", separator=separator), n_symbols) == rows


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("first\tthen\tweight\nA\tB\t1.5\nB\tA\t0.25\n", {}, "header"),
        ("ax home cart pay\nbq home help\nzk cart home cart home pay\n", {}, "like an id"),
        ("path\na>b\nb>a\n", {"separator": ">", "name": "data.csv"}, "header"),
        ("id,path\n1,a > b\n2,b > a\n", {"symbol_column": "path", "format": "tokens"}, "separator='>'"),
        ("id,path\n1,a-b-c\n2,b-a-a\n", {"symbol_column": "path"}, "separator='-'"),
        ("log in>pay\nlog\u00a0in>pay\n", {"separator": ">"}, "two symbols"),
        ("path\na|b|c\nb|c\n", {"separator": "|", "name": "data.csv"}, "header"),
        ("u1>a>b\nu2>c\nu3>d>a\n", {"separator": ">"}, "like an id"),
        ("A A B 1.5\nB B A 2\nA B 2.75\n", {}, "like a weight.*weight_column="),
        ("first,then,last,weight\n1,2,1,2\n2,2,1,1\n1,1,2,2\n", {}, "stand out.*'weight'"),
        ("a-b\n", {"separator": ">"}, "not in the first lines"),
        (">a\nACGT\n5 ACGT\n", {}, "numbering"),
    ],
)
def test_what_is_probably_not_a_symbol_is_pointed_out(content, options, cause):
    with pytest.warns(ph.PsrfWarning, match=cause):
        read(content, **options)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("cellA\tchr1\nm1\tm2\tm3\n0\t0\t1\n0\t1\t1\n1\t0\t0\n0\t0\t0", {}, "3 channels"),
        ("CLUSTAL W\n\na ACGT\nb AC-T\n", {}, "alignment"),
        ("0.5\n1.5\n", {}, "one symbol"),
        ("a b", {"separator": ""}, "between two steps"),
        ("a b", {"separator": ";", "id_column": 0}, "id_column="),
        ("a b", {"separator": "-", "format": "fasta"}, "format='fasta'"),
        ("@r\nACGT\n+\nIII", {}, "at its end"),
        ("@r\nACGT\n+\nIIIII\n@s\nA\n+\nI", {}, "line 5"),
        ("@r\nACGT\n@s\nA\n+\nI", {"name": "data.fq"}, "line 3"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(content, options, cause):
    with pytest.raises(ph.InputError, match=cause):
        read(content, **options)


@pytest.mark.parametrize("name", ["data", "data.afa"])
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (">a\n----------\nACGT\n>b\nACGTACGTAC\nACGT", ["----------ACGT", "ACGTACGTACACGT"]),
        (">a\n..a.c\n>b\nAC??~", ["..A.C", "AC??~"]),
        (">a\nACGT\n# note\n>b\nAC", ["ACGT", "AC"]),
        ("# x > y\n" * 9 + ">a #1\n; note\nACGT\n", ["ACGT"]),
        ("@r1\nACGTAC\n+\nIIIIFF\n@r2\nGGTACA\n+\n@IFFII", ["ACGTAC", "GGTACA"]),
    ],
)
def test_records_are_recognised(content, expected, name):
    name = name.replace("afa", "fq") if content[0] == "@" else name
    assert read(content, name) == list(map(list, expected))
    assert read_in_pieces(content, Options(), 3) == list(map(list, expected))


@QUICK
@given(
    reads=st.lists(st.text("ACGTN", max_size=9), max_size=4),
    quality=st.sampled_from("@+>#I"),
    width=st.integers(1, 9),
    n_symbols=st.integers(1, 12),
)
def test_fastq_may_be_wrapped_and_have_any_qualities(reads, quality, width, n_symbols):
    def wrapped(text):
        return "\n".join(text[at : at + width] for at in range(0, len(text), width))

    reads = [*reads, "AC"]
    content = "".join(f"@r 1\n{wrapped(each)}\n+r 1\n{wrapped(quality * len(each))}\n" for each in reads)
    assert read_in_pieces(content, Options(), n_symbols) == list(map(list, reads))


@pytest.mark.parametrize(
    ("layout", "options"),
    [("a {} b", {"format": "tokens"}), ("{}-b", {"separator": "-", "format": "tokens"}), (">{}\nAC", {})],
)
def test_the_limit_on_a_token_is_the_stated_one(layout, options):
    options = options or {"format": "fasta"}
    assert len(read(layout.format("x" * 1_048_576), **options)) == 1
    with pytest.raises(ph.InputError, match="over 1,048,576"):
        read(layout.format("x" * 1_048_577), **options)


def test_a_spool_past_32_megabytes_goes_to_disk_and_reads_back(tmp_path):
    codes = np.random.default_rng(0).integers(0, 300, 2**20)
    piece = ph.Sequences(codes, [0, len(codes)], range(300))
    (tmp_path / "data").write_text("0 1\n")
    with spooled(tmp_path / "data", Options(), tmp_path, lambda _: None) as spool:
        assert spool._store.name is None
        for _ in range(17):  # Two bytes a symbol. Parsing as much text would be slow.
            spool.write(ph.Sequences(piece.codes, piece.offsets, list(map(str, range(300)))), False)
        spool.finish()
        assert spool._store.name is not None
        first, *rest = spool.read()
        assert list(first[0]) == [[0, 1]]
        assert [each == piece for each, _ in rest] == [True] * 17
        assert [path.name for path in tmp_path.iterdir()] == ["data"]
