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
