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


def test_only_an_events_own_attributes_are_its_symbols(read):
    other = attribute("concept:name", "other")
    first = other + event("a &amp; b", attribute("note", "x", other)) + "<event/>" + event("c")
    text = log(first, event("NA") + other, before=f'<global scope="event">{other}</global>{other}')
    assert read(text) == [["a & b", None, "c"], ["NA"]]
    assert read(text, id_column="case:concept:name") == [["a & b", None, "c", "NA"]]


def test_stages_disorder_and_empty_traces_are_pointed_out(read):
    stages = log(
        "".join(event("a", attribute("lifecycle:transition", each)) for each in ("start", "complete"))
    )
    with pytest.warns(ph.PsrfWarning, match="complete, start"):
        assert read(stages) == [["a", "a"]]
    assert read(stages, symbol_column="concept:name+lifecycle:transition") == [["a+start", "a+complete"]]
    times = {"b": "2024-01-01T10:00:00.000+00:00", "a": "2024-01-01T11:00:00.000+02:00"}
    late = log("".join(event(name, attribute("time:timestamp", time)) for name, time in times.items()))
    with pytest.warns(ph.PsrfWarning, match="order_column='time:timestamp'"):
        assert read(late) == [["b", "a"]]
    assert read(late, order_column="time:timestamp") == [["a", "b"]]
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
