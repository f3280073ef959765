import numpy as np
import pandas as pd
import pytest

import psrf_hmm as ph


def spelled(rows, separator):
    return [separator.join(row) for row in rows]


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


@pytest.mark.parametrize("separator", ",\t;")
@pytest.mark.parametrize("closing", ['"y"', '5"', '"y'])
def test_a_stray_quote_is_named_by_its_line(read, separator, closing):
    with pytest.raises(ph.InputError, match=r"Row 2 .*quote"):
        read(
            f'id,event,note\n1,a,"big\n1,b,x\n1,c,{closing}\n2,a,z'.replace(",", separator),
            id_column="id",
            symbol_column="event",
        )


@pytest.mark.parametrize(
    "note", ['"two\nlines"', '"Hi,\nred, green, blue" ', '"big" one', '5" disk', '"a ""b"", c"']
)
def test_quotes_that_swallow_nothing_are_read(read, note):
    text = f"id,event,note\n1,a,{note}\n1,b,x\n2,a,z"
    assert read(text, id_column="id", symbol_column="event") == [["a", "b"], ["a"]]
