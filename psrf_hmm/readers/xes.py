"""Reading an XES event log as a table with a row for each event. Its XML is never held whole."""

from dataclasses import replace
from io import BufferedIOBase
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
    log = _Log()
    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = log.start, log.end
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
    events = pd.DataFrame(log.events, index=range(1, len(log.events) + 1), dtype=object).fillna("")
    if log.n_empty:
        warn(f"Traces without events are left out: {log.n_empty:,} of {log.n_traces:,}.")
    if events.empty:
        return Sequences([], [0], ())
    options = options.recalled(list(events))
    table = Table(events, replace(options, id_column=_TRACE) if options.id_column is None else options)
    sequences = read_events(table, usual_name="concept:name")
    if options.id_column is None:
        del options.found["id_column"]
        if _CASE in events:
            return sequences._with(ids=table.ids(table.names.index(_CASE), pd.factorize(events[_TRACE])[0]))
    return sequences


class _Log:
    """Gathers events. The attributes of the log, its globals, and attributes of attributes are skipped."""

    def __init__(self) -> None:
        self.events: list[dict[str, str]] = []
        self.keys: set[str] = set()
        self.n_traces = self.n_empty = self._first_event = 0
        self._trace: dict[str, str] = {}
        self._open: list[str] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag, inside = tag.rpartition(":")[2], self._open
        if not inside and tag != "log":
            raise refusal(f"XES starts with <log>, and this has <{tag[:40]}>. Give another `format=`.")
        if tag == "trace" and inside == ["log"]:
            self.n_traces += 1
            self._trace, self._first_event = {_TRACE: str(self.n_traces)}, len(self.events)
        elif tag == "event" and inside == ["log", "trace"]:
            self.events.append({})
        elif tag in ("trace", "event"):
            raise InputError(f"A <{tag}> is inside <{inside[-1][:40]}>. Export the log as traces of events.")
        elif "key" in attributes and "value" in attributes:
            key, value = attributes["key"], normalize("NFC", attributes["value"]).strip()
            value = Text(value) if tag in ("string", "id") else value
            if inside == ["log", "trace", "event"]:
                self.events[-1][key] = value
                self.keys.add(key)
            elif inside == ["log", "trace"]:
                self._trace[f"case:{key}"] = value
        inside.append(tag)

    def end(self, _: str) -> None:
        if self._open.pop() == "trace":  # Its attributes may follow its events.
            self.n_empty += self._first_event == len(self.events)
            self.keys.update(self._trace)
            for event in self.events[self._first_event :]:
                event.update(self._trace)


def _refuse_doctype(*_: object) -> None:
    raise InputError("XES has no use for a <!DOCTYPE>, whose entities are never expanded. Remove it.")
