"""Reading an XES event log as a table with a row for each event. Its XML is never held whole."""

from dataclasses import replace
from io import BufferedIOBase
from typing import Any
from unicodedata import normalize
from xml.parsers import expat

import pandas as pd

from psrf_hmm.errors import InputError, warn
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.labels import Text
from psrf_hmm.readers.options import Options, refusal
from psrf_hmm.readers.tables.events import read_events
from psrf_hmm.readers.tables.table import Table
from psrf_hmm.sequences.ragged import Sequences

_TRACE = "trace number"  # A trace's name may be absent, or shared with another.
_CASE = "case:concept:name"
_BLOCK = 2**20
_BYTES_PER_CELL = 120


def read_xes(stream: BufferedIOBase, options: Options) -> Sequences:
    """Read the events as a long table that has a column for each attribute."""
    log, parser = _Log(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = log.start, lambda _: log.inside.pop()
    parser.StartDoctypeDeclHandler = _refuse_doctype  # Only a DOCTYPE can declare an entity or name a file.
    try:
        while block := stream.read(_BLOCK):
            parser.Parse(block)
            check_memory(_BYTES_PER_CELL * len(log.events) * len(log.keys), "The log so far", "Split it up.")
        parser.Parse(b"", True)
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:  # The last two are for unknown encodings.
        raise InputError(f"The XML is damaged or cut short ({error}). Export the log again.") from None
    if not log.events:
        return Sequences([], [0], ())
    if n_empty := len(log.traces) - len({event[_TRACE] for event in log.events}):
        warn(f"Traces without events are left out: {n_empty:,} of {len(log.traces):,}.")
    for event in log.events:  # A trace's attributes may follow its events.
        event.update(log.traces[event[_TRACE]])
    events = pd.DataFrame(log.events, index=range(1, len(log.events) + 1), dtype=object).fillna("")
    options = options.recalled(list(events))
    table = Table(events, replace(options, id_column=_TRACE) if options.id_column is None else options)
    sequences = read_events(table, usual_name="concept:name")
    if options.id_column is None and options.found.pop("id_column") and _CASE in events:
        return sequences._with(ids=table.ids(table.names.index(_CASE), events[_TRACE].to_numpy(int)))
    return sequences


class _Log:
    """Gathers events. The attributes of the log, its globals, and attributes of attributes are skipped."""

    def __init__(self) -> None:
        self.events: list[dict[str, Any]] = []
        self.traces: list[dict[str, str]] = []
        self.keys: set[str] = set()
        self.inside: list[str] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag, inside = tag.rpartition(":")[2], self.inside
        if not inside and tag != "log":
            raise refusal(f"XES starts with <log>, and this has <{tag[:40]}>. Give another `format=`.")
        if tag == "trace" and inside == ["log"]:
            self.traces.append({})
        elif tag == "event" and inside == ["log", "trace"]:
            self.events.append({_TRACE: len(self.traces) - 1})
        elif tag in ("trace", "event"):
            raise InputError(f"A <{tag}> is inside <{inside[-1][:40]}>. Export the log as traces of events.")
        elif "key" in attributes and "value" in attributes and inside[-1:] in (["event"], ["trace"]):
            key, value = attributes["key"], normalize("NFC", attributes["value"]).strip()
            cells, key = (self.events[-1], key) if inside[-1] == "event" else (self.traces[-1], f"case:{key}")
            cells[key] = Text(value) if tag in ("string", "id") else value
            self.keys.add(key)
        inside.append(tag)


def _refuse_doctype(*_: object) -> None:
    raise InputError("XES has no use for a <!DOCTYPE>, whose entities are never expanded. Remove it.")
