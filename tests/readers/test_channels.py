import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import psrf_hmm as ph
from psrf_hmm.readers.channels import read_channels
from psrf_hmm.readers.options import Options

TABLE = "series,rt,corr\n1,6.5,cor\n2,5.25,inc\n1,,inc\n2,-7,\n"
MARKS = "cell\tchr1\nm1\tm2\n0\t1\n2\t0\n"


@pytest.fixture
def steps(tmp_path):
    def read(content, **options):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_channels(tmp_path / "file", Options(**options, is_measured=True))

    return read


def cells(found):
    return found.frame.astype(object).where(found.frame.notna(), None).to_numpy().tolist()


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        TABLE.replace(",", ";").replace(".", ","),
        "\ufeff" + TABLE.replace(",", "\t").replace("\n", "\r\n"),
        "A title\n\n" + TABLE.replace(",,", ",NA,") + ",,\n",
        '"","series","rt","corr"\n"1",1,6.5,"cor"\n"2",2,5.25,"inc"\n"3",1,NA,"inc"\n"4",2,-7,""\n',
        gzip.compress(TABLE.encode(), mtime=0),
    ],
    ids=["plain", "decimal comma", "Windows", "title", "R", "gzip"],
)
def test_a_table_reads_the_same_however_it_is_saved(steps, content):
    found = steps(content)
    assert cells(found) == [[6.5, "cor"], [None, "inc"], [5.25, "inc"], [-7, None]]
    assert (found.lengths.tolist(), found.kinds) == ([2, 2], {"rt": "gaussian", "corr": "categorical"})


@pytest.mark.parametrize("content", ["1.5,2\n3.5,4\n", "0,1\n1.5,2\n3.5,4\n", "1.5e0 2\n3.5 4\n"])
def test_numbers_need_no_names(steps, content):
    assert cells(steps(content)) == [[1.5, 2], [3.5, 4]]


def test_columns_are_chosen_and_rows_sorted(steps):
    found = steps("day,x,y\n2020-01-02,1,yes\n2020-01-01,2,no\n", order_column="day", columns="y,x")
    assert (cells(found), found.kinds) == ([[0, 2], [1, 1]], {"y": "bernoulli", "x": "gaussian"})


@pytest.mark.parametrize("content", ["log return\n1\n\n3\n\n", "x,y\n1,1\n,\n\n3,3\n,\n"])
def test_a_blank_step_keeps_its_place(steps, content):
    with pytest.warns(ph.PsrfWarning, match="Row 3 is blank"):
        assert [row[0] for row in cells(steps(content))] == [1, None, 3]


@pytest.mark.parametrize(
    ("last", "message"), [("Total,9,cor", "Row 42 is read as a seq"), ("2,9,COR", "'COR'")]
)
def test_a_stray_row_or_spelling_gets_a_warning(steps, last, message):
    with pytest.warns(ph.PsrfWarning, match=message):
        steps("id,x,corr\n" + "1,5,cor\n2,6,cor\n" * 20 + last)


def test_a_counter_gets_a_warning(steps):
    with pytest.warns(ph.PsrfWarning, match="'t' rises"):
        steps("t,x\n" + "".join(f"{t},{t % 3}\n" for t in range(20)))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20, derandomize=True)
@given(
    arrays(int, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 2)),
    st.sampled_from(["\n", "\r\n"]),
)
def test_joined_files_of_marks_read_back(steps, values, end):
    text = f"cell\tchr1{end}" + pd.DataFrame(values).add_prefix("m").to_csv(
        sep="\t", index=False, lineterminator=end
    )
    found = steps(text + text.replace("chr1", "chr2").rstrip())
    np.testing.assert_array_equal(found.frame, np.tile(np.where(values == 2, np.nan, values), (2, 1)))
    assert found.lengths.tolist() == [len(values)] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,y\n", "empty"),
        ("x,x\n1,2\n", "Several columns"),
        ("x,y\n1,2\n3,inf\n", "row 3.*infinite"),
        ("day,born,x\n2020-01-01,1990-01-01,1\n", "order_column="),
        ("id,x\n1,2\n,3\n", "Row 3 has nothing"),
        ("subject,session,x\n1,1,2\n", "id_column="),
        ("0,1\n1,1\n0,0\n", "header=False"),
        (MARKS + "0\t3\n", "Row 5"),
        (MARKS + "0\n1\t1\t1\n", "Row 5"),
        (MARKS + "01\n", "Row 5"),
        (MARKS + MARKS.replace("m2", "m3"), "Row 5.*same marks"),
    ],
)
def test_a_bad_file_names_the_cause(steps, content, message):
    with pytest.raises(ph.InputError, match=message):
        steps(content)


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("when", "13.01.24|14.01.24|01.02.24"),
        ("when", "3. März 2024|1. Mai 2024|2. Okt. 2024"),
        ("when", "3 janv. 2024|1 févr. 2024|2 août 2024"),
        ("when", "2024年1月2日|2024年1月10日|2024年2月1日"),
        ("when", "2023M12|2024M01|2024M02"),
        ("when", "20240102|20240103|20240201"),
        ("when", "2024-01-02 23:00|2024-01-02 24:00|2024-01-03 01:00"),
        ("open_time", "1704103200000|1704189600000|1704189700000"),
        ("Datum;Uhrzeit", "13.01.2024;9:00|13.01.2024;10:00|13.01.2024;11:00"),
        ("<DATE>;<TIME>", "20240112;130000|20240113;090000|20240113;130000"),
        ("Year;Month", "2024;Jan|2024;Feb|2024;Apr"),
        ("Year;Month;Day;Hour", "2024;Jan;2;3|2024;Jan;2;10|2024;Feb;1;1"),
        ("Day;Time", "1;10:00|2;9:00|2;9:30"),
        ("Year;Quarter", "2023;Q4|2024;Q1|2024;Q2"),
        ("index;Unnamed: 0.1;Date", "2;7;2024-01-01|1;8;2024-01-02|0;9;2024-01-03"),
    ],
)
def test_the_time_is_found_however_it_is_written(steps, header, times):
    rows = [f"{time};{at}" for at, time in enumerate(times.split("|"))]
    assert cells(steps("\n".join([f"{header};x", *rows[::-1]]))) == [[0], [1], [2]]


@pytest.mark.parametrize("times", ["Feb-24|Jan-24", "2024-W02|2024-W01", "Feb 1 09:00:00|Jan 5 10:00:02"])
def test_a_time_that_cannot_be_read_is_not_passed_over(steps, times):
    with pytest.raises(ph.InputError, match=r"date_format=.*order_column=''"):
        steps("when,x\n{},1\n{},2".format(*times.split("|")), columns="x")


def test_series_that_are_interleaved_are_parted_or_pointed_out(steps):
    rows = "\n2024-01-01,A,1\n2024-01-01,B,8\n2024-01-02,A,2\n2024-01-02,B,9"
    assert cells(steps("Date,Ticker,x" + rows)) == [[1], [2], [8], [9]]
    with pytest.warns(ph.PsrfWarning, match="several series"):
        steps("Date,Fund,x" + rows, columns="x")
