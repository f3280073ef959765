import gzip

import pytest

import psrf_hmm as ph

pytestmark = pytest.mark.filterwarnings("error")


def attribute(key, value, inside=""):
    return f'<string key="{key}" value="{value}">{inside}</string>'


def event(name, more=""):
    return f"<event>{attribute('concept:name', name)}{more}</event>"


def log(*traces, before=""):
    body = "".join(f"<trace>{trace}</trace>" for trace in traces)
    return (
        f'<?xml version="1.0"?>\n<!-- x -->\n<log xmlns="http://www.xes-standard.org/">{before}{body}</log>'
    )


@pytest.fixture
def read(tmp_path):
    def read(content, name="data", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(ph.read_sequences(tmp_path / name, **options))

    return read


def test_a_trace_is_a_sequence_however_the_xml_is_written(read):
    text = log(event("open") + event("clos\u00e9"))
    prefixed = text.replace("xmlns", "xmlns:x")
    for tag in ("log", "trace", "event", "string"):
        prefixed = prefixed.replace(f"<{tag}", f"<x:{tag}").replace(f"</{tag}", f"</x:{tag}")
    latin = text.replace('"1.0"', '"1.0" encoding="ISO-8859-1"').encode("latin-1")
    for content in (text, prefixed, latin, gzip.compress(text.encode()), text.encode("utf-8-sig")):
        assert read(content) == [["open", "clos\u00e9"]]


@pytest.mark.parametrize("values", [["112", "10629"], ["250.1", "250.10"], ["NO", "NA"]])
def test_a_string_is_a_label_whatever_it_spells(tmp_path, values):
    number = '<int key="n" value="7"/>'
    (tmp_path / "log.xes").write_text(log("".join(event(x, attribute("code", x) + number) for x in values)))
    found = ph.read_sequences(tmp_path / "log.xes", input_columns="code,n")
    assert found[0] == values and {*map(type, found.alphabet)} == {str}
    assert found.inputs[0][1:].to_dict("list") == {"code": values, "n": [7, 7]}


def test_only_an_events_own_attributes_are_its_symbols(read):
    other = attribute("concept:name", "other")
    first = other + event("a &amp; b", attribute("note", "x", other)) + "<event/>" + event("c")
    text = log(first, event("NA") + other, before=f'<global scope="event">{other}</global>{other}')
    assert read(text) == [["a & b", None, "c"], ["NA"]]
    assert read(text, id_column="case:concept:name") == [["a & b", None, "c", "NA"]]


def test_events_are_sorted_and_stages_and_empty_traces_are_pointed_out(read):
    stages = log(
        "".join(event("a", attribute("lifecycle:transition", each)) for each in ("start", "complete"))
    )
    with pytest.warns(ph.PsrfWarning, match="complete, start"):
        assert read(stages) == [["a", "a"]]
    assert read(stages, symbol_column="concept:name+lifecycle:transition") == [["a+start", "a+complete"]]
    times = {"b": "2024-01-01T10:00:00.000+00:00", "a": "2024-01-01T11:00:00.000+02:00"}
    late = log("".join(event(name, attribute("time:timestamp", time)) for name, time in times.items()))
    assert read(late, order_column="") == [["b", "a"]]
    assert read(late) == read(late, order_column="time:timestamp") == [["a", "b"]]
    with pytest.warns(ph.PsrfWarning, match="1 of 2"):
        assert read(log("", event("a"))) == [["a"]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f'<!DOCTYPE log [<!ENTITY e "x">]><log><trace>{event("&e;")}</trace></log>', "DOCTYPE"),
        (log(event("a"))[:-9], "cut short"),
        (log(before=event("a")), "inside <log>"),
        (log(), "empty"),
        ("<html/>", "<html>"),
    ],
)
def test_what_is_not_a_whole_log_is_refused(read, content, cause):
    with pytest.raises(ph.InputError, match=cause):
        read(content, "data.xes")
