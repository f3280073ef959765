from datetime import datetime

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph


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
        ["2024:01:05 10:15:00", "2024:02:01 09:30:00", "2024:03:01 08:00:00"],
        ["2024-01-01 10:00:00,100", "2024-01-01 10:00:00,200", "2024-01-01 10:00:00,31"],
        ["31-Dec-70", "01-Jan-80", "01-Jan-01"],
        ["31/12/70", "01/01/80", "01/01/24"],
        ["Nov 2023", "2024-Jan", "2024Q2"],
        ["Fri Jan  5 10:00:00 2024", "Monday, 8th January 2024 9 am", "01FEB2024:08:00:00"],
        ["20240105T101500Z", "05/Jan/2024:09:16:00 -0100", "2024-01-05 10:17:00 +0000 UTC"],
        ["10:00 5 Jan 2024", "2024-01-06 - 09:00", "1st of February 2024"],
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
        (["2024-01-01 10-15", "2024-01-01 10-20"], "date_format="),
        (["2024-01-01 10.15", "2024-01-01 10.20"], "date_format="),
        (["2024-01-01 10h15", "run 2024"], "date_format="),
        (["2024-01-01 10:15-20", "2024-01-01 10:15-25"], "date_format="),
        (["2024-13-01", "2024-14-01"], "date_format="),
        (["31-Dec-65", "01-Jan-80"], "4-digit years"),
        (["12.2023", "01.2024"], "date_format="),
        (["31122023", "01012024"], "date_format="),
        (["2024-01-01", "now"], "'now'"),
        (["2024-01-01 10:00 EST", "2024-01-01 10:00 PST"], "date_format="),
    ],
)
def test_times_are_not_guessed(read, times, cause):
    with pytest.raises(ph.InputError, match=cause):
        read(f"at;what\n{times[0]};a\n{times[1]};b\n", symbol_column="what", order_column="at")


@pytest.mark.parametrize(
    "shape",
    [
        "%Y/%m/%d %H:%M:%S",
        "%d %B %Y %I:%M:%S %p",
        "%b %d, %Y, %H:%M:%S",
        "%Y%m%dT%H%M%S",
        "%a %b %d %H:%M:%S %Y",
    ],
)
@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(times=st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)), min_size=2, max_size=8))
def test_written_times_sort_as_the_times_do(shape, times):
    times = [time.replace(microsecond=0) for time in times]
    frame = pd.DataFrame({"at": [time.strftime(shape) for time in times], "what": range(len(times))})
    found = ph.read_sequences(frame, symbol_column="what", order_column="at")
    assert found[0] == sorted(range(len(times)), key=times.__getitem__)
