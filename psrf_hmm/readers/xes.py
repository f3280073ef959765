"""Reading an XES event log as a table with a row for each event. Its XML is never held whole."""

from dataclasses import replace
from io import BufferedIOBase
from unicodedata import normalize
from xml.parsers import expat

import numpy as np
import pandas as pd

from psrf_hmm.errors import Argument, InputError, warn
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.options import FORMAT, Options
from psrf_hmm.readers.tables.cells import encoded
from psrf_hmm.readers.tables.columns import with_ids
from psrf_hmm.readers.tables.frames import read_frame
from psrf_hmm.sequences.ragged import Sequences

_TRACE = "trace number"  # A trace's name may be absent, or shared with another.
_NAME, _TIME, _STAGE = "concept:name", "time:timestamp", "lifecycle:transition"
_CASE = f"case:{_NAME}"
_STAGED_NAME = f"{_NAME}+{_STAGE}"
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
    if _NAME in events and _STAGE in events:
        events[_STAGED_NAME] = (events[_NAME] + "+" + events[_STAGE]).str.removesuffix("+")
    if options.symbol_column is None:
        _warn_of_stages(events)
        options = replace(options, symbol_column=_NAME)
    if options.order_column is None:
        _warn_of_disorder(events)
    id_column = _TRACE if options.id_column is None else options.id_column
    sequences = read_frame(events, replace(options, format="long", id_column=id_column))
    if options.id_column is None and _CASE in events:
        return with_ids(sequences, events[_CASE], encoded(events[_TRACE]).codes.astype(np.int64))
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
            raise InputError(f"XES starts with <log>, and this has <{tag[:40]}>. Give another ", FORMAT, ".")
        if tag == "trace" and inside == ["log"]:
            self.n_traces += 1
            self._trace, self._first_event = {_TRACE: str(self.n_traces)}, len(self.events)
        elif tag == "event" and inside == ["log", "trace"]:
            self.events.append({})
        elif tag in ("trace", "event"):
            raise InputError(f"A <{tag}> is inside <{inside[-1][:40]}>. Export the log as traces of events.")
        elif "key" in attributes and "value" in attributes:
            key, value = attributes["key"], normalize("NFC", attributes["value"])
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


def _warn_of_stages(events: pd.DataFrame) -> None:
    if _STAGED_NAME in events and len(stages := set(events[_STAGE].str.lower()) - {""}) > 1:
        warn(
            f"The events are of several stages ({', '.join(sorted(stages)[:5])}), so an activity is read "
            "once for each. To tell them apart, give ",
            Argument("symbol_column", _STAGED_NAME),
            ". To read them alike, give ",
            Argument("symbol_column", _NAME),
            ".",
        )


def _warn_of_disorder(events: pd.DataFrame) -> None:
    if _TIME in events:
        times = pd.to_datetime(events[_TIME], format="ISO8601", utc=True, errors="coerce").dropna()
        is_early = times.groupby(events[_TRACE]).diff() < pd.Timedelta(0)
        if is_early.any():
            warn(
                f"Event {is_early.idxmax()} is earlier than the one before it, and events keep the order of "
                "the file. To sort them, give ",
                Argument("order_column", _TIME),
                ".",
            )
