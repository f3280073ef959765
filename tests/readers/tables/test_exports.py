"""Event logs as people export them."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import psrf_hmm as ph
from psrf_hmm.state import Inputs

APART = (
    "case,activity,date,time\n1,close,2024-01-02,16:00:00\n1,open,2024-01-02,09:00:00\n1,ask,2024-01-01,23:00"
)


@pytest.mark.parametrize("order", [None, "date,time", ["time", "date"], "date", "time"])
def test_a_date_and_a_time_may_stand_apart(read, tmp_path, order):
    assert read(APART, order_column=order) == [["ask", "open", "close"]]
    log = ph.read_sequences(tmp_path / "data", order_column=order, input_columns="time")
    assert log.inputs[0]["time"][2] == pd.Timestamp("2024-01-02 09:00")


@pytest.mark.parametrize("header", ["case,what,time", "Case ID,what,Datum", "session,what,created_at"])
def test_the_id_and_the_time_are_found_when_only_the_activity_is_named(read, header):
    text = f"{header}\n1,b,13.01.2024\n2,c,12.01.2024\n1,a,02.01.2024\n"
    assert read(text, symbol_column="what") == [["a", "b"], ["c"]]
    assert read(text, symbol_column="what", id_column="", order_column="") == [["b", "c", "a"]]


def test_usual_headers_and_an_id_that_only_counts_rows(read):
    assert read("CaseID,ActivityID,CompleteTimestamp\n1,8,2012-04-03 17:00\n1,1,2012-04-03 16:55") == [[1, 8]]
    assert read("id,page\n1,a\n2,b\n3,a\n", symbol_column="page") == [["a", "b", "a"]]


def test_a_time_in_doubt_is_pointed_out(read):
    with pytest.raises(ph.InputError, match=r"midnight.*order_column=''"):
        read("time,what\n23:58,a\n23:59,b\n00:01,c\n00:02,d\n", symbol_column="what")
    with pytest.raises(ph.InputError, match="different orders"):
        read(
            "due,paid,x\n2024-01-02,2024-02-03,a\n2024-01-01,2024-02-02,b\n2024-01-03,2024-02-01,c",
            symbol_column="x",
        )
    with pytest.warns(ph.PsrfWarning, match="runs backwards"):
        read("case,event,date\n1,c,2024-01-02\n1,b,2024-01-01\n1,a,2024-01-01\n")


def test_stages_in_a_table_are_as_in_xes(read):
    text = "case,activity,lifecycle:transition\n1,a,start\n1,a,complete\n"
    with pytest.warns(ph.PsrfWarning, match=r"symbol_column='activity\+lifecycle:transition'"):
        assert read(text) == [["a", "a"]]
    assert read(text, symbol_column="activity+lifecycle:transition") == [["a+start", "a+complete"]]


def fields(data):
    return Inputs().bind(data)._table(data).values


def test_waits_come_from_instants_and_hours_from_the_clock(tmp_path):
    written = ["2024-10-27T02:50+02:00", "2024-10-27T02:10+01:00"]
    zoned = pd.to_datetime(written, utc=True).tz_convert("Europe/Berlin")
    for times in (written, zoned, [*map(datetime.fromisoformat, written)]):
        log = pd.DataFrame({"case": 1, "activity": ["a", "b"], "time": times})
        log.to_csv(tmp_path / "log.csv", index=False)
        for source in (log, tmp_path / "log.csv"):
            data = ph.read_sequences(source, input_columns="time")
            assert fields(data[[0]])[2] == pytest.approx([np.log(1201), np.log(1201), 2, 6])
            assert ph.as_sequences(["ab"], inputs=data.inputs, ids=[1]) == data
    assert fields(ph.as_sequences(["ab"], inputs={"at": zoned}))[1] == pytest.approx(fields(data)[2])
    model = ph.FOnly(Inputs()).fit(data[[0] * 20])
    stream = model.filter().update("a", {"time": zoned[0]}).update("b", {"time": zoned[1]})
    assert stream.predict_next() == pytest.approx(model.predict_next(data))


def test_a_spreadsheets_day_numbers_have_waits_and_no_hour(tmp_path):
    log = pd.DataFrame({"case": 1, "activity": ["a", "b"], "time": [45321.375, 45323.5]})
    data = ph.read_sequences(log, input_columns="time")
    assert fields(data)[2] == pytest.approx([np.log(3.125)] * 2)
    ph.FOnly(Inputs()).fit(data[[0] * 20]).save(tmp_path / "model")
    model = ph.load(tmp_path / "model")
    stream = model.filter().update("a", {"time": 45321.375}).update("b", {"time": 45323.5})
    assert stream.predict_next() == pytest.approx(model.predict_next(data))


def test_a_missing_letter_is_a_gap_in_either_case(read):
    assert read(">x\nAnNc\n", missing=["n"]) == read(">x\nAnNc\n", missing="N") == [["A", None, None, "C"]]


def test_sepsis_with_only_its_activity_named(real_data):
    assert len(ph.read_sequences(real_data / "sepsis.csv", symbol_column="Activity")) == 1050


@pytest.mark.parametrize(("kind", "engine"), [("excel", "openpyxl"), ("parquet", "pyarrow")])
def test_spreadsheets_and_parquet_read_as_csv_does(tmp_path, monkeypatch, kind, engine):
    pytest.importorskip(engine)
    times = pd.to_datetime(["2024-01-02 09:30", "2024-01-02 00:00", "2024-01-01 08:00"])
    log = pd.DataFrame(
        {"case": ["NA", "NA", "007"], "activity": [2, 1, 2], "time": times, "x": [1.25, None, -99]}
    )
    path, options = (
        tmp_path / ("log.xlsx" if kind == "excel" else "log"),
        {"input_columns": "x,time", "missing": -99},
    )
    getattr(log.set_index("case"), f"to_{kind}")(path)
    log.to_csv(tmp_path / "log.csv", index=False)
    assert ph.read_sequences(path, **options) == ph.read_sequences(tmp_path / "log.csv", **options)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ph.InputError, match="not a whole"):
        ph.read_sequences(path)
    monkeypatch.setattr("psrf_hmm.readers.tables.frames.find_spec", lambda name: None)
    with pytest.raises(ph.InputError, match=f"pip install {engine}"):
        ph.read_sequences(path)


@pytest.mark.parametrize("notes", [("call 2 10:30 ok", "call 1 09:30 ok"), ("Set 2 21", "Set 1 20")])
def test_notes_are_not_taken_for_times(read, notes):
    assert read("case,what,note\n1,a,{}\n1,b,{}".format(*notes), symbol_column="what") == [["a", "b"]]
