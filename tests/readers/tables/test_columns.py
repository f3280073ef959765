"""Ids, attributes and inputs, in each layout of table."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph

LOG = "case,activity,time,team,age\nb,x,3,,\na,x,1,red,30\nb,y,2,blue,41\na,y,5,,\na,z,7,green,30.0\n"


@pytest.fixture
def read(tmp_path):
    def read(content, *arguments, name="data.csv", **options):
        (tmp_path / name).write_text(content)
        return ph.read_sequences(tmp_path / name, *arguments, **options)

    return read


def cells(column):
    return [None if pd.isna(cell) else cell for cell in column]


def inputs_of(sequences, name):
    return [cells(rows[name]) for rows in sequences.inputs]


def test_a_log_keeps_ids_attributes_and_inputs(read, tmp_path):
    log = read("Tickets\n" + LOG, input_columns="team,TIME", attribute_columns="age")
    assert (list(log), log.ids) == ([["y", "x"], ["x", "y", "z"]], ("b", "a"))
    assert log.attributes.to_dict("list") == {"age": [41, 30]}
    assert inputs_of(log, "team") == [[None, "blue", "blue"], [None, "red", "red", "green"]]
    assert cells(log.inputs[1]["time"].diff().dt.total_seconds()) == [None, None, 4, 2]
    frame = pd.read_csv(tmp_path / "data.csv", skiprows=1)
    for table in (frame, frame.convert_dtypes(), frame.set_index(["case", "team"])):
        columns = {"id_column": "case", "symbol_column": "activity", "order_column": "time"}
        assert (
            ph.read_sequences(table, **columns, input_columns=["team", "time"], attribute_columns="age")
            == log
        )


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4), st.none() | st.integers(0, 9)), min_size=1))
def test_an_input_is_the_latest_cell_of_an_earlier_event_of_its_case(rows):
    frame = pd.DataFrame(rows, columns=["case", "time", "level"]).assign(activity="a")
    log = ph.read_sequences(frame, input_columns=["level"])
    assert log.ids == tuple(dict.fromkeys(row[0] for row in rows))
    for case, found in zip(log.ids, inputs_of(log, "level"), strict=True):
        expected = [None]
        for _, _, level in sorted((row for row in rows if row[0] == case), key=lambda row: row[1]):
            expected.append(expected[-1] if level is None else level)
        assert found == expected


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("1,5|NA|-2|#N/A", [1.5, None, -2, None]),
        ("1.5|#DIV/0!|1e3|?", [1.5, None, 1000, None]),
        ("1.250,5|900", [1250.5, 900]),
        ("Yes|no| TRUE |False|NA|", [1, 0, 1, 0, None, None]),
        ("EU|NA|", ["EU", "NA", None]),
        ("007|12", ["007", "12"]),
        ("F|F", ["F", "F"]),
        ("|NA", [None, None]),
        ("4|-99|-99.0|unknown", [4, None, None, None]),
        ("13/02/2024|01/03/2024|NA", [pd.Timestamp("2024-02-13"), pd.Timestamp("2024-03-01"), None]),
        (
            "30 Mar 2024 9:00 +0100|31 Mar 2024 9:00 -0500",
            [*map(pd.Timestamp, ["2024-03-30 8:00Z", "2024-03-31 14:00Z"])],
        ),
        ("$7.5|-$1,250.25", [7.5, -1250.25]),
    ],
)
def test_cells_are_read_as_people_write_them(read, written, expected):
    text = "t1;t2;extra\n" + "".join(f"a;b;{cell}\n" for cell in written.split("|"))
    people = read(text, attribute_columns=["extra"], missing=[-99, "unknown"])
    assert cells(people.attributes["extra"]) == expected


def test_a_date_format_settles_a_time_that_is_kept(read):
    text = "id,t1,t2,joined\n1,a,b,01/02/2024 09:00 +0100\n2,b,a,03/02/2024 10:00 +0200\n"
    with pytest.raises(ph.InputError, match=r"'joined' is ambiguous.*date_format="):
        read(text, attribute_columns="joined")
    people = read(text, attribute_columns="joined", date_format="%d/%m/%Y %H:%M %z")
    assert [*map(str, people.attributes["joined"])] == [
        "2024-02-01 09:00:00+01:00",
        "2024-02-03 10:00:00+02:00",
    ]


@pytest.mark.parametrize(
    "written", [[1704103200, 1704189600], [1704103200_000, 1704189600_000], [20240101, 20240102]]
)
def test_numbers_that_order_events_are_times(written):
    frame = pd.DataFrame({"case": 1, "activity": "a", "time": written})
    times = ph.read_sequences(frame, input_columns="time").inputs[0]["time"]
    assert (times[1].day_name(), times[2] - times[1]) == ("Monday", pd.Timedelta(days=1))


@pytest.mark.parametrize("cell", ["<5", "7.5%", "7.5 kg", "1.2M", "oops"])
def test_an_odd_cell_among_numbers_is_named(read, cell):
    text = f"t1,t2,crp\na,b,7\nb,a,21\na,a,{cell}\n"
    with pytest.raises(
        ph.InputError, match=rf"row 4, '{cell}' in the column 'crp'.*missing=.*category_columns="
    ):
        read(text, attribute_columns="crp")
    assert cells(read(text, attribute_columns="crp", missing=cell).attributes["crp"]) == [7, 21, None]
    assert cells(read(text, attribute_columns="crp", category_columns="crp").attributes["crp"]) == [
        "7",
        "21",
        cell,
    ]


@pytest.mark.parametrize("labels", [["1.2.3", "1.10.0", "2.0"], ["10.0.0.1", "192.168.1.20", "8.8.8.8"]])
def test_versions_and_addresses_are_categories(read, labels):
    text = "t1,t2,client\n" + "".join(f"a,b,{label}\n" for label in labels)
    assert cells(read(text, attribute_columns="client").attributes["client"]) == labels


def test_an_attribute_that_is_written_late_is_pointed_out(read):
    with pytest.warns(ph.PsrfWarning, match=r"'outcome' is mostly filled in after.*input_columns="):
        log = read(
            "case,activity,outcome\n1,a,\n1,b,won\n2,a,\n2,c,lost\n",
            attribute_columns="outcome",
            id_column=0,
            symbol_column=1,
        )
    assert cells(log.attributes["outcome"]) == ["won", "lost"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LOG, {"attribute_columns": "team"}, r"'team' changes within.* 'a', in row 6.*input_columns="),
        (LOG, {"attribute_columns": "age", "input_columns": "age"}, "cannot be in both"),
        (LOG, {"input_columns": ["taem"]}, r"no column 'taem'. Give input_columns= one of"),
        (
            LOG.replace("41", "-inf"),
            {"input_columns": "age"},
            r"row 4, '-inf' in the column 'age' is infinite",
        ),
        ("t1;t2;x\na;b;1.250\nb;a;900\n", {"attribute_columns": "x"}, "decimal mark or a separator"),
        ("t1,t2,x\na,b,1\nb,a,2\n", {"input_columns": "x"}, "Name the columns in attribute_columns="),
        ("t1,t2,x,x\na,b,1,1\nb,a,2,2\n", {"attribute_columns": [2, 3], "header": True}, "Several columns"),
        (
            "path,x\na>b,1\n",
            {"symbol_column": 0, "separator": ">", "attribute_columns": "path"},
            "give them away",
        ),
        (
            "id,begin,end,state\n1,1,2,a\n",
            {"format": "spells", "input_columns": "end"},
            "when each spell ends",
        ),
        (">a\nACGT\n", {"format": "fasta", "attribute_columns": "x"}, "has no meaning with format='fasta'"),
    ],
)
def test_columns_that_cannot_be_kept_are_refused(read, text, options, message):
    with pytest.raises(ph.InputError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,sex,t1,t2,age\n7,f,a,b,30\n,,,,\n9,m,b,,\n", {}),
        ("id,sex,t1,t2,age\n7,f,a,b,30\n9,m,b,,\n", {"columns": "sex:age"}),
        ("id,sex,path,age\n7,f,a>b,30\n9,m,b,\n", {"symbol_column": "path", "separator": ">"}),
        ("id,begin,end,state,sex,age\n7,2,2,b,f,\n9,1,1,b,m,\n7,1,1,a,f,30\n", {"format": "spells"}),
    ],
)
def test_every_layout_has_ids_and_attributes(read, text, options):
    people = read(text, attribute_columns=["sex", "age"], **options)
    assert (list(people), people.ids) == ([["a", "b"], ["b"]], (7, 9))
    assert [cells(people.attributes[name]) for name in ("sex", "age")] == [["f", "m"], [30, None]]


def test_the_cells_of_a_spell_are_known_after_its_first_step(read):
    text = "id,begin,end,state,pay\n1,5,6,work,9\n2,1,1,work,4\n1,1,2,school,0\n"
    people = read(text, "spells", input_columns="pay")
    assert inputs_of(people, "pay") == [[None, 0, 0, 0, 0, 9, 9], [None, 4]]


def test_xes_keeps_the_names_and_attributes_of_traces(read):
    event = '<event><string key="concept:name" value="a"/><float key="org:cost" value="{}"/></event>'
    trace = '<trace><string key="concept:name" value="{}"/><boolean key="vip" value="{}"/>{}</trace>'
    traces = trace.format("p", "true", event.format(1.5) + event.format(2)) + trace.format(
        "q", "false", event.format(3)
    )
    log = read(f"<log>{traces}</log>", name="log.xes", input_columns="org:cost", attribute_columns="case:vip")
    assert (log.ids, cells(log.attributes["case:vip"])) == (("p", "q"), [1, 0])
    assert inputs_of(log, "org:cost") == [[None, 1.5, 2], [None, 3]]


@pytest.mark.parametrize("size", [1, 3, 7, 2**20])
@pytest.mark.parametrize(
    "text",
    [
        "; not >this\n>r#1/2 a gene\nAC\nGT\n>empty\n> 7\nA\n",
        "@r#1/2 a gene\nACGT\n+r#1/2\n@>II\n@empty\n\n+\n\n@7\nA\n+\nI\n",
    ],
)
def test_records_keep_the_first_word_of_their_names_however_the_file_is_cut(read, monkeypatch, text, size):
    monkeypatch.setattr("psrf_hmm.readers.files.PIECE_SYMBOLS", size)
    records = read(text, name="reads")
    assert (list(map("".join, records)), records.ids) == (["ACGT", "", "A"], ("r#1/2", "empty", "7"))
